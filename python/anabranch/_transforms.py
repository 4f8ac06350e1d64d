"""Functions from functions: compiled, mapped or exported. They compose freely."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from anabranch import _control, _tree
from anabranch import numpy as anp
from anabranch._core import Array, shape_tuple
from anabranch._devices import first_device, where_it_is, wrapped
from anabranch._native import Compiled, Item, Model, Traced, Tracer
from anabranch._pickling import Jitted
from anabranch._state import Form, items, leaves, like

Function = Callable[..., Any]
Argnums = int | Sequence[int]

MAX_COMPILED = 64
"""How many combinations of argument types a function stays compiled for."""


def _remember(latest: dict[Any, Any], key: Any, value: Any) -> None:
    for old in list(latest)[: 1 - MAX_COMPILED]:
        latest.pop(old, None)
    latest[key] = value


class Versions(dict[Any, tuple[Compiled, Any]]):
    """A function's latest compiled traces by what they depend on, with what rebuilds results."""

    def add(self, key: Any, code: Compiled, form: Any) -> tuple[Compiled, Any]:
        _remember(self, key, (code, form))
        return code, form

    def all(self) -> list[Compiled]:
        return [code for code, _ in list(self.values())]


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 <= timeout < math.inf:
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout}")


def jit(
    fun: Function | None = None,
    *,
    static_argnums: Argnums = (),
    static_argnames: str | Sequence[str] = (),
    engine: str = "native",
    threads: int | None = None,
    device: str = "",
    strict: bool = False,
    timeout: float | None = None,
    profile: bool = False,
) -> Function:
    """Compiles `fun` when it is first called with each combination of dtypes and shapes.

    What `fun` reads from outside, except variables, is fixed then, for its derivatives too.
    Static arguments reach it as they are, and each value of theirs is compiled for separately.
    It runs as if inside `with device(...)`. If `strict`, it is an error that a device is missing or
    has no kernel for an operation. A call that takes over `timeout` seconds fails.

    The result's `explain()` lists what is off the fast path, its `placement()` reports devices and
    transfers, and with `profile` its `profile()` says where the time went.
    """
    remake = functools.partial(
        jit,
        static_argnums=static_argnums,
        static_argnames=static_argnames,
        engine=engine,
        threads=threads,
        device=device,
        strict=strict,
        timeout=timeout,
        profile=profile,
    )
    if fun is None:
        return remake
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    if engine not in ("native", "interpreter"):
        raise ValueError(f"unknown engine '{engine}'; choose 'native' or 'interpreter'")
    check_timeout(timeout)
    statics = static_keys(fun, static_argnums, static_argnames)
    known = Versions()

    first_traces: dict[Any, tuple[Traced, Form]] = {}

    def hidden(key: int | str, value: Any) -> Any:
        return _tree.Static(value) if key in statics else value

    def shown(key: int | str, value: Any) -> Any:
        return value.value if key in statics else value

    def trace(
        key: Any, given: list[Any], structure: _tree.Structure, place: str
    ) -> tuple[Traced, Form]:
        results = Form()

        def body(params: list[Item]) -> list[Item]:
            args, kwargs = _tree.unflatten(structure, like(given, params))
            positional = [shown(*pair) for pair in enumerate(args)]
            with _control.device(place):
                return results.flatten(
                    fun(*positional, **{key: shown(key, it) for key, it in kwargs.items()})
                )

        traced, first = Traced(body, items(given)), first_traces.get(key)
        if first and first[0].replaces(traced, body):
            return first
        if not first and traced.is_lasting:
            _remember(first_traces, key, (traced, results))
        return traced, results

    def compiled(*args: Any, **kwargs: Any) -> Any:
        if statics:
            args = tuple(hidden(*pair) for pair in enumerate(args))
            kwargs = {key: hidden(key, value) for key, value in kwargs.items()}
        is_nested = Tracer.is_tracing()
        given, structure = leaves((args, kwargs), borrow=not is_nested)
        gpu = "" if is_nested else first_device(given)
        if gpu:
            given = [x._of(where_it_is(x), x._weak) for x in given]
        # Without a device of its own, a function runs where its arguments are.
        place = device or ("" if Tracer.device() else gpu)
        key = structure, Tracer.device(), place, tuple([(x._item.type, x._weak) for x in given])
        if not is_nested and (found := known.get(key)):
            return _results(found[1], found[0](items(given)), gpu)
        traced, results = trace(key, given, structure, place)
        if is_nested:
            return results.take(traced(items(given)))
        code = Compiled(
            traced,
            interpreted=engine == "interpreter",
            strict=strict,
            threads=threads,
            timeout=timeout,
            profile=profile,
        )
        known.add(key, code, results)
        return _results(results, code(items(given)), gpu)

    return Jitted(compiled).made_by(remake, fun, known.all)


def _results(form: Form, new: list[Item], gpu: str) -> Any:
    if not gpu:
        return form.take(new)
    pairs = zip(like(form.leaves, new), new, strict=True)
    placed = [x if item.gpu is None else wrapped(item, x._weak) for x, item in pairs]
    return _tree.unflatten(form.structure, placed)


def static_keys(fun: Function, numbers: Argnums, names: str | Sequence[str]) -> set[int | str]:
    """An argument is static whether it is given by position or by name."""
    keys: set[int | str] = {*shape_tuple(numbers), *([names] if isinstance(names, str) else names)}
    for pair in enumerate(inspect.signature(fun).parameters if keys else ()):
        keys.update(pair if keys.intersection(pair) else ())
    return keys


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`fun` on each slice of its arguments along `in_axes`, where None shares an argument.

    Each slice takes only its own branches and its own number of trips.
    """

    @functools.wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given, structure = _tree.flatten((args, kwargs))
        axes = _tree.spread((in_axes, 0), structure)
        xs = {i: anp.moveaxis(given[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
        ys = _control.Rows()

        def body(rows: list[Item]) -> list[Item]:
            sliced = dict(zip(xs, like(list(xs.values()), rows), strict=True))
            args, kwargs = _tree.unflatten(
                structure, [sliced.get(*pair) for pair in enumerate(given)]
            )
            return ys.give(fun(*args, **kwargs))

        if not xs:
            raise ValueError("vmap needs at least one argument to map over")
        results = Tracer.vmap(body, items(xs.values()))
        pairs = zip(like(ys.leaves, results), _tree.spread(out_axes, ys.structure), strict=True)
        return _tree.unflatten(
            ys.structure,
            [_unmapped(y) if axis is None else anp.moveaxis(y, 0, axis) for y, axis in pairs],
        )

    return mapped


def _unmapped(rows: Array) -> Array:
    first = rows[0]
    same = (rows == first) | (anp.isnan(rows) & anp.isnan(first))
    _control.check(same, "a result whose out_axes is None differs between the slices")
    return first


def export(fun: Function, *examples: Any) -> Model:
    """A model that computes `fun` on arrays like `examples`, as the signature serving_default.

    Its inputs are named after the parameters of `fun`. Its outputs are `output`, or `output_0` and
    so on for a tuple, or the keys of a dict.
    """
    xs = Form(examples)
    names = []
    for name, value in inspect.signature(fun).bind(*examples).arguments.items():
        names += _tree.paths(_tree.flatten(value)[1], name)

    def body(params: list[Item]) -> tuple[list[Item], list[str]]:
        result = fun(*xs.take(params))
        ys, prefix = Form(result), "output_" if isinstance(result, dict) else ""
        paths = _tree.paths(ys.structure, "output")
        return items(ys.leaves), [_node_name(path.removeprefix(prefix)) for path in paths]

    return Tracer.export(body, [_node_name(name) for name in names], items(xs.leaves))


def _node_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", "_", text).lstrip("_") or "unnamed"
