"""Ordering elements, and searching among ordered ones. NaN comes last."""

from typing import Any

import numpy as np

from anabranch._control import while_loop
from anabranch._core import Array, asarray, op, prim, promote, require, static_if_known
from anabranch._dtypes import is_float, kind, working
from anabranch.numpy._elementwise import clip, isfinite, isnan, reals, where
from anabranch.numpy._reductions import on_axis
from anabranch.numpy._shapes import moveaxis, zeros

__all__ = ["argsort", "interp", "searchsorted", "sort", "top_k"]


def top_k(x: Any, k: Any) -> tuple[Array, Array]:
    """The `k` greatest along the last axis, greatest first, and their int32 positions."""
    x = asarray(x)
    keys = x.astype(np.int32) if x.dtype == bool else x
    values, positions = op("TopKV2", keys, asarray(static_if_known(k), np.int32))
    return values.astype(x.dtype), positions


def argsort(x: Any, axis: int | None = -1) -> Array:
    """Equal elements keep their order."""
    x, axis = on_axis(x, axis)
    if is_float(x.dtype):
        # Flipping all but the sign of a negative float's bits orders it as an integer.
        bits = prim("bitcast<int64>", where(x == 0, 0, x).astype(np.float64))
        x = where(isnan(x), 2**63 - 1, where(bits < 0, bits ^ (2**63 - 1), bits))
    keys = moveaxis(x, axis, -1)
    return moveaxis(top_k(~keys, keys.shape[-1])[1], -1, axis).astype(np.int64)


def sort(x: Any, axis: int | None = -1) -> Array:
    x, axis = on_axis(x, axis)
    line = moveaxis(x, axis, -1)
    last = line.ndim - 1
    return moveaxis(prim(f"gather<axis={last}, batch_dims={last}>", line, argsort(line)), -1, axis)


def searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    a, v = asarray(a), asarray(v)
    if side not in ("left", "right"):
        raise ValueError(f"unknown side '{side}'; choose 'left' or 'right'")
    if a.ndim != 1:
        raise ValueError(f"cannot search in an array of {a.ndim} dimensions")
    if "c" in (kind(a.dtype), kind(v.dtype)):
        raise TypeError(f"{promote(a, v)[0].dtype} has no order")
    v = v.astype(v.dtype)

    def halve(state: Any) -> Any:
        below, step = state
        probe = below + step
        element = prim("gather<axis=0, lenient>", a, probe - 1)
        is_before = ~(element >= v) & ~isnan(element) if side == "left" else element <= v
        passed = (probe <= a.shape[0]) & (is_before if side == "left" else is_before | isnan(v))
        return where(passed, probe, below), where(step > 1, (step + 1) // 2, 0)

    start = zeros(v.shape, np.int64), asarray(a.shape[0])
    return asarray(while_loop(lambda state: state[1] > 0, halve, start)[0])


def interp(x: Any, xp: Any, fp: Any) -> Array:
    dtype = promote(x, xp, fp, inexact=True)[0].dtype
    fp = asarray(fp, working(dtype))
    x, xp = (asarray(it, np.finfo(fp.dtype).dtype) for it in (*reals(x), *reals(xp)))
    if fp.ndim != 1:
        raise ValueError(f"cannot interpolate in an array of {fp.ndim} dimensions")
    count = xp.shape[0]
    require(count == fp.shape[0], "xp and fp differ in length:", count, fp.shape[0])
    right = clip(searchsorted(xp, x, "right"), 1, count - 1)
    x0, x1, y0, y1 = xp[right - 1], xp[right], fp[right - 1], fp[right]
    slope = (y1 - y0) / where(x1 > x0, x1 - x0, 1)
    # The line is drawn from a point that x is at, or else from one whose value is finite.
    from_right = (x >= x1) | ((x > x0) & ~isfinite(y0))
    start, height = where(from_right, x1, x0), where(from_right, y1, y0)
    is_flat = ~isfinite(slope) & ((x == start) | (y0 == y1))
    inside = height + where(is_flat, 0, slope) * (clip(x, x0, x1) - start)
    return asarray(where(x < xp[0], fp[0], inside), dtype)
