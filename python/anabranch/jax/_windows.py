"""Rules for the primitives that reduce a sliding window."""

import dataclasses
import functools
import itertools
from typing import Any

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import prim
from anabranch.jax._activity import varies
from anabranch.jax._elementwise import extreme
from anabranch.jax._movement import pad
from anabranch.jax._reductions import identity
from anabranch.jax._translate import elementwise, rule
from anabranch.jax._types import widened


@dataclasses.dataclass
class _Sliding:
    """The windows of a pooling whose result has this shape."""

    shape: Any
    sizes: Any
    strides: Any
    padding: Any
    base_dilation: Any
    window_dilation: Any

    def padded(self, x: Any, filler: Any) -> Any:
        gaps = zip(self.padding, self.base_dilation, strict=True)
        return pad(x, filler, padding_config=[(*edges, gap - 1) for edges, gap in gaps])

    def along(self, x: Any, axis: int, tap: int) -> Any:
        start = int(tap * self.window_dilation[axis]) if self.shape[axis] else 0
        return prim(f"slice<axis={axis}, stride={self.strides[axis]}>", x, start, self.shape[axis])

    def taps(self, x: Any, filler: Any) -> list[Any]:
        """For each place in a window, in row-major order, what all the windows have there."""
        x = self.padded(x, filler)
        return [
            functools.reduce(lambda part, pair: self.along(part, *pair), enumerate(place), x)
            for place in itertools.product(*map(range, self.sizes))
        ]

    def selected(self, values: Any, by: Any, select_prim: Any) -> Any:
        """From each window of `values`, the element where that of `by` has its first extreme."""
        filler = identity("max" if select_prim.name == "ge" else "min", by.dtype)
        keys, choices = self.taps(by, filler), self.taps(values, anp.zeros((), values.dtype))
        best, result = keys[0], choices[0]
        for key, choice in zip(keys[1:], choices[1:], strict=True):
            stays = prim(select_prim.name, best, key)
            best, result = anp.where(stays, best, key), anp.where(stays, result, choice)
        return result


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(
    x: Any,
    *,
    eqn: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any,
    window_dilation: Any,
) -> Any:
    kind, shape = eqn.primitive.name.removeprefix("reduce_window_"), eqn.outvars[0].aval.shape
    windows = _Sliding(
        shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    combine = anp.add if kind == "sum" else functools.partial(extreme, kind)
    if kind != "sum" and varies(x):
        # The order of the taps decides which of two equal elements gets the derivative.
        return functools.reduce(combine, windows.taps(x, identity(kind, x.dtype)))
    x = widened(x) if kind == "sum" else x
    x = windows.padded(x, identity(kind, x.dtype))
    for axis, size in enumerate(windows.sizes):
        x = functools.reduce(combine, [windows.along(x, axis, tap) for tap in range(size)])
    return x


@rule("reduce_window")
def _reduce_window(
    *args: Any,
    eqn: Any,
    jaxpr: Any,
    consts: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any,
    window_dilation: Any,
) -> Any:
    shape, count = eqn.outvars[0].aval.shape, len(args) // 2
    windows = _Sliding(
        shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    results = [anp.broadcast_to(init, shape) for init in args[count:]]
    for taps in zip(*map(windows.taps, args[:count], args[count:]), strict=True):
        results = elementwise(jaxpr, [*results, *taps], consts)
    return results


@rule("select_and_gather_add")
def _select_and_gather(
    values: Any,
    by: Any,
    *,
    eqn: Any,
    select_prim: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any,
    window_dilation: Any,
) -> Any:
    shape = eqn.outvars[0].aval.shape
    windows = _Sliding(
        shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    return windows.selected(values, by, select_prim)


@rule("select_and_scatter_add")
def _select_and_scatter(
    source: Any,
    by: Any,
    *,
    select_prim: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
) -> Any:
    ones, source = [1] * by.ndim, widened(source)
    windows = _Sliding(source.shape, window_dimensions, window_strides, padding, ones, ones)
    zeros = anp.zeros(by.shape, source.dtype)
    return ab.vjp(lambda x: windows.selected(x, by, select_prim), zeros)[1](source)[0]
