"""Ordering elements, and searching among ordered ones. NaN comes last."""

from typing import Any

import numpy as np

from anabranch._core import (
    Array,
    apply,
    apply_all,
    asarray,
    promote,
    require,
    static_if_known,
)
from anabranch._dtypes import kind, working
from anabranch._native import Library
from anabranch.numpy._elementwise import clip, isfinite, reals, where
from anabranch.numpy._reductions import on_axis
from anabranch.numpy._shapes import moveaxis

__all__ = ["argsort", "interp", "searchsorted", "sort", "top_k"]


def top_k(x: Any, k: Any) -> tuple[Array, Array]:
    """The `k` greatest along the last axis, greatest first, and their int32 positions."""
    values, positions = apply_all(Library.top(), x, static_if_known(k))
    return values, positions.astype(np.int32)


def argsort(x: Any, axis: int | None = -1) -> Array:
    """Equal elements keep their order."""
    x, axis = on_axis(x, axis)
    return moveaxis(apply(Library.argsort(), moveaxis(x, axis, -1)), -1, axis)


def sort(x: Any, axis: int | None = -1) -> Array:
    x, axis = on_axis(x, axis)
    line = moveaxis(x, axis, -1)
    return moveaxis(apply(Library.take(), line, argsort(line)), -1, axis)


def searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    a, v = asarray(a), asarray(v)
    if side not in ("left", "right"):
        raise ValueError(f"unknown side '{side}'; choose 'left' or 'right'")
    if a.ndim != 1:
        raise ValueError(f"cannot search in an array of {a.ndim} dimensions")
    if "c" in (kind(a.dtype), kind(v.dtype)):
        raise TypeError(f"{promote(a, v)[0].dtype} has no order")
    dtype = np.result_type(working(a.dtype), working(v.dtype))
    places = apply(Library.search(side == "right"), a.astype(dtype), v.astype(dtype).ravel())
    return places.reshape(v.shape)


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
