"""Functions that combine or order the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch._core import (
    Array,
    asarray,
    normalize_axes,
    normalize_axis,
    op,
    prim,
    product,
    promote,
)
from anabranch.numpy._elementwise import (
    abs,
    clip,
    exp,
    isclose,
    isfinite,
    isnan,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from anabranch.numpy._shapes import expand_dims, moveaxis, ravel, shape, zeros

# fmt: off
__all__ = [
    "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "argsort", "array_equal",
    "count_nonzero", "cumprod", "cumsum", "interp", "log_softmax", "logsumexp", "max", "mean",
    "min", "prod", "searchsorted", "softmax", "sort", "std", "sum", "top_k", "var",
]
# fmt: on


def _reduce(kind: str, x: Array, axis: Any, keepdims: bool) -> Array:
    axes = sorted(normalize_axes(axis, x.ndim))
    result = prim(f"reduce<{kind}, axes={axes}>", x, weak=x._weak)
    return expand_dims(result, axes) if keepdims else result


def _summable(x: Any, dtype: Any) -> Array:
    """As in NumPy, bools and integers are summed in 64 bits."""
    wide = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(asarray(x).dtype.kind)
    return asarray(x, wide if dtype is None else dtype)


def _masked(x: Array, mask: Any, filler: Any) -> Array:
    return x if mask is True else where(mask, x, filler)


def sum(
    x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    return _reduce("sum", _masked(_summable(x, dtype), where, 0), axis, keepdims)


def prod(
    x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    return _reduce("prod", _masked(_summable(x, dtype), where, 1), axis, keepdims)


def _extreme(kind: str) -> Callable[..., Array]:
    def function(
        x: Any, axis: Any = None, keepdims: bool = False, *, initial: Any = None, where: Any = True
    ) -> Array:
        """Of no elements, and with no `initial`, this is the opposite extreme of the dtype."""
        x = asarray(x)
        if where is not True:
            x = _masked(x, where, _reduce(kind, zeros(0, x.dtype), 0, False))
        result = _reduce(kind, x, axis, keepdims)
        return (
            result if initial is None else (maximum if kind == "max" else minimum)(result, initial)
        )

    return function


max, min = _extreme("max"), _extreme("min")
amax, amin = max, min


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return max(asarray(x, bool), axis, keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return min(asarray(x, bool), axis, keepdims)


def count_nonzero(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return sum(asarray(x, bool), axis, keepdims=keepdims)


def _count(x: Array, axis: Any) -> Any:
    return product([x.shape[i] for i in normalize_axes(axis, x.ndim)])


def mean(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    (x,) = promote(x, inexact=True)
    count = (
        _count(x, axis)
        if where is True
        else sum(zeros(x.shape, bool) | where, axis, keepdims=keepdims)
    )
    return asarray(sum(x, axis, keepdims=keepdims, where=where) / count)


def var(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Array:
    deviations = x - mean(x, axis, keepdims=True)
    deviations = abs(deviations) if deviations.dtype.kind == "c" else deviations
    return asarray(sum(deviations**2, axis, keepdims=keepdims) / (_count(deviations, axis) - ddof))


def std(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Array:
    return sqrt(var(x, axis, ddof, keepdims))


def allclose(x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    return all(isclose(x, y, rtol, atol))


def array_equal(x: Any, y: Any) -> Array:
    x, y = asarray(x), asarray(y)
    return all(x == y) if x.shape == y.shape else asarray(False)


def _on_axis(x: Any, axis: int | None) -> tuple[Array, int]:
    return (ravel(x), 0) if axis is None else (asarray(x), normalize_axis(axis, asarray(x).ndim))


def _position(kind: str) -> Callable[..., Array]:
    def function(x: Any, axis: int | None = None, keepdims: bool = False) -> Array:
        """Unlike NumPy's, this passes over NaN."""
        line, along = _on_axis(x, axis)
        result = prim(f"arg_reduce<{kind}, axis={along}, int64>", line)
        return expand_dims(result, normalize_axes(axis, asarray(x).ndim)) if keepdims else result

    return function


def _running(kind: str) -> Callable[..., Array]:
    def function(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
        x, axis = _on_axis(_summable(x, dtype), axis)
        return prim(f"cumulative<{kind}, axis={axis}>", x)

    return function


argmax, argmin = _position("max"), _position("min")
cumsum, cumprod = _running("sum"), _running("prod")


def softmax(x: Any, axis: int = -1) -> Array:
    return moveaxis(prim("softmax", moveaxis(x, axis, -1)), -1, axis)


def log_softmax(x: Any, axis: int = -1) -> Array:
    return moveaxis(prim("log_softmax", moveaxis(x, axis, -1)), -1, axis)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    top = Array._of(max(x, axis, keepdims=True)._item.stop_gradient())
    top = where(isfinite(top), top, 0)
    total = log(sum(exp(x - top), axis, keepdims=keepdims))
    return asarray(total + top.reshape(total.shape))


def top_k(x: Any, k: Any) -> tuple[Array, Array]:
    """The `k` greatest along the last axis, greatest first, and their int32 positions."""
    values, positions = op("TopKV2", x, asarray(k, np.int32))
    return values, positions


def argsort(x: Any, axis: int | None = -1) -> Array:
    """Equal elements keep their order, and NaN comes last."""
    x, axis = _on_axis(x, axis)
    if x.dtype.kind == "f":
        # Flipping all but the sign of a negative float's bits orders it as an integer.
        bits = prim("bitcast<int64>", where(x == 0, 0, x).astype(np.float64))
        x = where(isnan(x), 2**63 - 1, where(bits < 0, bits ^ (2**63 - 1), bits))
    keys = moveaxis(x.astype(np.int32) if x.dtype == bool else x, axis, -1)
    return moveaxis(top_k(~keys, keys.shape[-1])[1], -1, axis).astype(np.int64)


def sort(x: Any, axis: int | None = -1) -> Array:
    x, axis = _on_axis(x, axis)
    line = moveaxis(x, axis, -1)
    last = line.ndim - 1
    return moveaxis(prim(f"gather<axis={last}, batch_dims={last}>", line, argsort(line)), -1, axis)


def searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    from anabranch._control import while_loop

    a, v = promote(a, v)

    def halve(state: Any) -> Any:
        below, step = state
        probe = below + step
        element = prim("gather<axis=0, lenient>", a, probe - 1)
        passed = (probe <= a.shape[0]) & (element < v if side == "left" else element <= v)
        return where(passed, probe, below), where(step > 1, (step + 1) // 2, 0)

    start = asarray(isnan(v), np.int64) * a.shape[0], asarray(a.shape[0])
    return asarray(while_loop(lambda state: state[1] > 0, halve, start)[0])


def interp(x: Any, xp: Any, fp: Any) -> Array:
    x, xp, fp = promote(x, xp, fp, inexact=True)
    right = clip(searchsorted(xp, x, "right"), 1, shape(xp)[0] - 1)
    width = xp[right] - xp[right - 1]
    fraction = where(
        width > 0, clip((x - xp[right - 1]) / where(width > 0, width, 1), 0, 1), x >= xp[right]
    )
    return asarray(fp[right - 1] + fraction * (fp[right] - fp[right - 1]))
