"""Rules for the primitives that slide a window: convolution and pooling."""

import functools
import itertools
from typing import Any

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import prim
from anabranch._native import Tracer
from anabranch.jax._movement import pad
from anabranch.jax._translate import elementwise, rule


@rule("conv_general_dilated")
def _conv(image: Any, kernel: Any, *, eqn: Any, dimension_numbers: Any, **params: Any) -> Any:
    (n, c, *axes), (o, i, *taps), (batch, channels, *positions) = dimension_numbers
    dtype, groups = eqn.outvars[0].aval.dtype, params["batch_group_count"]
    image = image.astype(dtype).transpose([n, *axes, c])
    kernel = kernel.astype(dtype).transpose([*taps, i, o])
    if groups > 1:
        # Groups of examples become groups of channels.
        image = anp.concatenate(anp.split(image, groups), -1)
    padding = [(int(low), int(high)) for low, high in params["padding"]]
    gaps = zip(padding, params["lhs_dilation"], strict=True)
    cuts = [(min(low, 0), min(high, 0), gap - 1) for (low, high), gap in gaps]
    image = pad(image, anp.zeros((), dtype), padding_config=[(0, 0, 0), *cuts, (0, 0, 0)])
    margins = [(max(low, 0), max(high, 0)) for low, high in padding]
    steps = zip(params["window_strides"], params["rhs_dilation"], margins, strict=True)
    result = _convolve(image, kernel, [(int(stride), int(gap), m) for stride, gap, m in steps])
    return anp.moveaxis(result, range(image.ndim), [batch, *positions, channels])


def _convolve(image: Any, kernel: Any, axes: list[tuple[int, int, tuple[int, int]]]) -> Any:
    """Channels are last. Each spatial axis has a stride, a dilation and its padding."""
    if len(axes) < 2:
        return _convolve(image[:, None], kernel[None], [(1, 1, (0, 0)), *axes])[:, 0]
    if len(axes) == 2:
        strides, dilations, margins = map(list, zip(*axes, strict=True))
        padding = [n for margin in margins for n in margin]
        spec = f"strides={strides}, dilations={dilations}, padding={padding}"
        return prim(f"conv<{spec}>", image, kernel)
    # A further axis is a sum over its taps, with its positions as part of the batch.
    stride, gap, margin = axes[0]
    image = anp.pad(image, [(0, 0), margin, *[(0, 0)] * (image.ndim - 2)])
    count = max((image.shape[1] - (len(kernel) - 1) * gap - 1) // stride + 1, 0)
    total: Any = 0
    for tap, weights in enumerate(kernel):
        planes = prim(f"slice<axis=1, stride={stride}>", image, tap * gap, count)
        total += _convolve(planes.reshape(len(image) * count, *image.shape[2:]), weights, axes[1:])
    return total.reshape(len(image), count, *total.shape[1:])


class _Sliding:
    """The windows of a pooling whose result has this shape."""

    def __init__(self, shape: Any, params: dict[str, Any]) -> None:
        ones = [1] * len(shape)
        gaps = zip(params["padding"], params.get("base_dilation", ones), strict=True)
        self.margins = [(*edges, gap - 1) for edges, gap in gaps]
        self.sizes, self.gaps = params["window_dimensions"], params.get("window_dilation", ones)
        self.strides, self.shape = params["window_strides"], shape

    def along(self, x: Any, axis: int, tap: int) -> Any:
        name = f"slice<axis={axis}, stride={self.strides[axis]}>"
        return prim(name, x, int(tap * self.gaps[axis]), self.shape[axis])

    def taps(self, x: Any, filler: Any) -> list[Any]:
        """For each place in a window, in row-major order, what all the windows have there."""
        x = pad(x, filler, padding_config=self.margins)
        return [
            functools.reduce(lambda part, pair: self.along(part, *pair), enumerate(place), x)
            for place in itertools.product(*map(range, self.sizes))
        ]

    def selected(self, values: Any, by: Any, select_prim: Any) -> Any:
        """From each window of `values`, the element where that of `by` has its first extreme."""
        filler = _identity("max" if select_prim.name == "ge" else "min", by)
        keys, choices = self.taps(by, filler), self.taps(values, anp.zeros((), values.dtype))
        best, result = keys[0], choices[0]
        for key, choice in zip(keys[1:], choices[1:], strict=True):
            stays = prim(select_prim.name, best, key)
            best, result = anp.where(stays, best, key), anp.where(stays, result, choice)
        return result


def _identity(op: str, x: Any) -> Any:
    return prim(f"reduce<{op}, axes=[0]>", anp.zeros(0, x.dtype))


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(x: Any, *, eqn: Any, **params: Any) -> Any:
    op = eqn.primitive.name.removeprefix("reduce_window_")
    windows = _Sliding(eqn.outvars[0].aval.shape, params)
    combine = functools.partial(prim, "add" if op == "sum" else op)
    if op != "sum" and Tracer.derivative_order():
        # The order of the taps decides which of two equal elements gets the derivative.
        return functools.reduce(combine, windows.taps(x, _identity(op, x)))
    x = pad(x, _identity(op, x), padding_config=windows.margins)
    for axis, size in enumerate(windows.sizes):
        x = functools.reduce(combine, [windows.along(x, axis, tap) for tap in range(size)])
    return x


@rule("reduce_window")
def _reduce_window(*args: Any, eqn: Any, jaxpr: Any, consts: Any, **params: Any) -> Any:
    windows, count = _Sliding(eqn.outvars[0].aval.shape, params), len(args) // 2
    results = [anp.broadcast_to(init, windows.shape) for init in args[count:]]
    for taps in zip(*map(windows.taps, args[:count], args[count:]), strict=True):
        results = elementwise(jaxpr, [*results, *taps], consts)
    return results


@rule("select_and_gather_add")
def _select_and_gather(values: Any, by: Any, *, eqn: Any, select_prim: Any, **params: Any) -> Any:
    return _Sliding(eqn.outvars[0].aval.shape, params).selected(values, by, select_prim)


@rule("select_and_scatter_add")
def _select_and_scatter(source: Any, by: Any, *, select_prim: Any, **params: Any) -> Any:
    windows = _Sliding(source.shape, params)
    return ab.vjp(lambda x: windows.selected(x, by, select_prim), anp.zeros_like(by))[1](source)[0]
