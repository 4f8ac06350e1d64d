"""Derivatives of any order, in both modes, and rules of the user's own."""

import functools
import inspect
import threading
from collections.abc import Sequence
from typing import Any

from anabranch import _tree
from anabranch import numpy as anp
from anabranch._core import Array, Leaf, asarray, shape_tuple
from anabranch._dtypes import is_inexact, kind
from anabranch._native import Item, Tracer
from anabranch._state import Form, items, leaves
from anabranch._transforms import Argnums, Function, vmap


def by_arguments(
    fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any
) -> tuple[Function, Any]:
    """`fun` as a function of one tree, that of the chosen arguments, and that tree."""
    positions = shape_tuple(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"cannot differentiate by argument {argnums} of {len(args)}")
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"an argument is repeated in argnums {argnums}")

    def partial(chosen: Any) -> Any:
        full = list(args)
        for position, value in zip(
            positions, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            full[position] = value
        return fun(*full, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in positions)
    return partial, chosen


def _by(fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any) -> tuple[Function, Any]:
    partial, chosen = by_arguments(fun, argnums, args, kwargs)
    for x in leaves(chosen)[0]:
        if isinstance(x, Array) and not is_inexact(x.dtype):
            raise TypeError(f"cannot differentiate by a {x._item.type}; pass an array of floats")
    return partial, chosen


def split_aux(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux, the function must return a pair: (value, aux)")
    return result if has_aux else (result, None)


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The value of `fun`, a float scalar, and its gradient, from one run."""

    @functools.wraps(fun)
    def both(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _by(fun, argnums, args, kwargs)
        xs, y, aux = Form(chosen), Form(), Form()

        def body(params: list[Item]) -> tuple[list[Item], list[Item]]:
            value, extra = split_aux(partial(xs.take(params)), has_aux)
            return y.flatten(value), aux.flatten(extra)

        results = Tracer.derive(body, items(xs.leaves), None, False)
        value, extra = y.take(results), aux.take(results)
        return ((value, extra) if has_aux else value), xs.take(results)

    return both


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that gives a float scalar."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def _tangents(form: Form, tree: Any, of: str) -> list[Item]:
    """A Python number takes the dtype of its primal, and an integer's tangent is ignored."""
    given = _tree.leaves_like(form.structure, tree, of)

    def converted(x: Any, tangent: Any) -> Any:
        if not isinstance(x, Array) or not is_inexact(x.dtype):
            return tangent if isinstance(tangent, Leaf) else asarray(0)
        tangent = asarray(tangent)
        return tangent.astype(x.dtype) if tangent._weak or x._weak else tangent

    return items(map(converted, form.leaves, given))


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """The result of `fun` at `primals`, and its derivative in the direction `tangents`."""
    xs, ys, aux = Form(tuple(primals)), Form(), Form()

    def body(params: list[Item]) -> tuple[list[Item], list[Item]]:
        value, extra = split_aux(fun(*xs.take(params)), has_aux)
        return ys.flatten(value), aux.flatten(extra)

    results = Tracer.derive(
        body, items(xs.leaves), _tangents(xs, tuple(tangents), "the primal"), True
    )
    value, extra = ys.take(results), aux.take(results)
    return (value, ys.take(results), extra)[: 2 + has_aux]


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """The result of `fun`, and the map from its cotangent to those of `primals`.

    Under `jit`, in the same branch or body, the map reverses that run of `fun`. Elsewhere it
    computes `fun` again, without repeating its effects.
    """
    xs, ys, aux = Form(primals), Form(), Form()

    def body(params: list[Item]) -> list[Item]:
        value, extra = split_aux(fun(*xs.take(params)), has_aux)
        return ys.flatten(value) + aux.flatten(extra)

    def pull_back(cotangent: Any) -> Any:
        return xs.take(pullback(_tangents(ys, cotangent, "the result")))

    results, pullback = Tracer.vjp(body, items(xs.leaves))
    return (ys.take(results), pull_back, aux.take(results))[: 2 + has_aux]


def jacobian(fun: Function, argnums: Argnums = 0) -> Function:
    """The derivative of each element of the result by each of the argument's, in that order."""

    @functools.wraps(fun)
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _by(fun, argnums, args, kwargs)
        value, pull_back = vjp(partial, chosen)
        ys, structure = _tree.flatten(value)
        if "c" in _kinds(ys) and "f" in _kinds(chosen):
            raise TypeError(
                "a Jacobian by real numbers needs a real result; take its two parts separately"
            )

        def rows(y: Array) -> Any:
            def row(position: Array) -> Any:
                one_hot = (anp.arange(y.size) == position).astype(y.dtype).reshape(y.shape)
                seeds = [one_hot if other is y else anp.zeros_like(other) for other in ys]
                return pull_back(_tree.unflatten(structure, seeds))[0]

            stacked = vmap(row)(anp.arange(y.size))
            return _tree.tree_map(lambda dx: dx.reshape(y.shape + dx.shape[1:]), stacked)

        return _tree.unflatten(structure, [rows(y) for y in ys])

    return derivatives


def _kinds(tree: Any) -> set[str]:
    return {kind(x.dtype) for x in leaves(tree)[0] if isinstance(x, Array)}


def hessian(fun: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives."""
    return jacobian(jacobian(fun, argnums), argnums)


def stop_gradient(x: Any) -> Any:
    """The same values, through which no derivative passes."""
    form = Form(x)
    return form.take([item.stop_gradient() for item in items(form.leaves)])


class _PerThread(threading.local):
    def __reduce__(self) -> Any:
        return _PerThread, ()


class custom_vjp:
    """A function whose derivative `defvjp` gives.

    It is an error if its result depends on a differentiated value that is not an argument.
    """

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self._fun, self._fixed = fun, sorted(nondiff_argnums)
        self._rules: tuple[Function, Function] | None = None
        self._calls = _PerThread()

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd` gives the result and what `bwd` needs. `bwd` takes the arguments that are not
        differentiated, that, and the result's cotangent. It gives one for each other argument."""
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if kwargs.keys() & bound.kwargs.keys():
                raise TypeError("a custom_vjp function cannot take keyword-only arguments")
            args = bound.args
        # The rules may call this function. Each level of that serves one order of derivative.
        depth = getattr(self._calls, "depth", 0)
        if Tracer.derivative_order() <= depth:
            return self._fun(*args)
        if self._rules is None:
            raise TypeError("a custom_vjp function is differentiated before its defvjp is called")
        self._calls.depth = depth + 1
        try:
            return self._with_rules(*self._rules, args)
        finally:
            self._calls.depth = depth

    def _with_rules(self, fwd: Function, bwd: Function, args: Sequence[Any]) -> Any:
        xs = Form([arg for i, arg in enumerate(args) if i not in self._fixed])
        inputs = Tracer.custom_inputs(items(xs.leaves))
        free = xs.take(list(inputs))
        fixed = {
            i: stop_gradient(args[i]) if isinstance(args[i], Array) else args[i]
            for i in self._fixed
        }
        rest = iter(free)
        value, saved = fwd(*(fixed[i] if i in fixed else next(rest) for i in range(len(args))))
        ys = Form(value)

        def backward(cotangents: list[Item]) -> list[Item]:
            given = bwd(*fixed.values(), saved, ys.take(cotangents))
            if not isinstance(given, tuple | list) or len(given) != len(free):
                raise TypeError(f"the backward function must return a tuple of {len(free)} values")
            pairs = zip(free, given, strict=True)
            full = [_tree.tree_map(anp.zeros_like, x) if dx is None else dx for x, dx in pairs]
            return _tangents(xs, full, "the arguments")

        return ys.take(Tracer.custom_vjp(items(ys.leaves), inputs, backward))
