"""Rules for the primitives that reduce a sliding window."""

import functools
from typing import Any

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import apply, apply_all
from anabranch._native import Library
from anabranch.jax._elementwise import extreme
from anabranch.jax._reductions import identity
from anabranch.jax._translate import on_each_element, rule
from anabranch.jax._types import widened


def spread(x: Any, fill: Any, padding: Any, dilation: Any) -> tuple[Any, list[Any]]:
    """`x` dilated and cut, and the padding that is left for the window to add."""
    gaps = zip(padding, dilation, strict=True)
    # One side's cut may reach into the other's padding.
    early = [(*(edges if min(edges) < 0 else (0, 0)), gap - 1) for edges, gap in gaps]
    return apply(Library.pad(early), x, fill), [(0, 0) if min(it) < 0 else it for it in padding]


class _Window:
    """The window of an equation."""

    def __init__(self, eqn: Any) -> None:
        self.sizes, strides, self._padding = (eqn.params[name] for name in _WINDOW[:3])
        self._dilation, gaps = (eqn.params.get(name, [1] * len(strides)) for name in _WINDOW[3:])
        self._steps = strides, gaps

    def over(self, x: Any, fill: Any) -> tuple[Any, list[Any]]:
        """What the library takes for `x`, and the slides."""
        x, padding = spread(x, fill, self._padding, self._dilation)
        return x, list(zip(*self._steps, padding, strict=True))

    def taps(self, x: Any, fill: Any) -> list[Any]:
        x, slides = self.over(x, fill)
        return apply_all(Library.taps(self.sizes, slides), x, fill)

    def select(self, values: Any, keys: Any, select_prim: Any) -> Any:
        """From each window of `values`, the element where that of `keys` has its first extreme."""
        fill = identity("max" if select_prim.name == "ge" else "min", keys.dtype)
        keys, slides = self.over(keys, fill)
        values, _ = self.over(values, anp.zeros((), values.dtype))
        op = Library.select_in_windows(select_prim.name, self.sizes, slides)
        return apply(op, keys, fill, values)


_WINDOW = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min", reads=_WINDOW)
def _pool(x: Any, *, eqn: Any) -> Any:
    kind, window = eqn.primitive.name.removeprefix("reduce_window_"), _Window(eqn)
    if 0 in (shape := eqn.outvars[0].aval.shape):
        return anp.zeros(shape, x.dtype)
    x = widened(x) if kind == "sum" else x
    fill = identity(kind, x.dtype)
    if kind != "sum" and x.dtype.kind == "c":
        return functools.reduce(functools.partial(extreme, kind), window.taps(x, fill))
    x, slides = window.over(x, fill)
    return apply(Library.pool(kind, window.sizes, slides), x, fill)


@rule("reduce_window", reads=_WINDOW)
def _reduce_window(*args: Any, eqn: Any, jaxpr: Any, consts: Any) -> Any:
    shape, count = eqn.outvars[0].aval.shape, len(args) // 2
    results = [anp.broadcast_to(init, shape) for init in args[count:]]
    if 0 in shape:
        return results
    window = _Window(eqn)
    # XLA passes over padding and gaps, which shows if the initial value is no identity.
    inside = window.taps(anp.ones(args[0].shape, bool), anp.asarray(False))
    for is_inside, *taps in zip(inside, *map(window.taps, args[:count], args[count:]), strict=True):
        new = on_each_element(jaxpr, [*results, *taps], consts)
        results = [anp.where(is_inside, *pair) for pair in zip(new, results, strict=True)]
    return results


@rule("select_and_gather_add", reads=_WINDOW)
def _select_and_gather(values: Any, keys: Any, *, eqn: Any, select_prim: Any) -> Any:
    if 0 in (shape := eqn.outvars[0].aval.shape):
        return anp.zeros(shape, values.dtype)
    return _Window(eqn).select(values, keys, select_prim)


@rule("select_and_scatter_add", reads=_WINDOW)
def _select_and_scatter(source: Any, keys: Any, *, eqn: Any, select_prim: Any) -> Any:
    source = widened(source)
    zeros = anp.zeros(keys.shape, source.dtype)
    if 0 in source.shape:
        return zeros
    return ab.vjp(lambda x: _Window(eqn).select(x, keys, select_prim), zeros)[1](source)[0]
