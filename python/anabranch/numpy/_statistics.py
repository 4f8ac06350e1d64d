"""Summaries of data, and its distinct values."""

import builtins
from typing import Any

import numpy as np

from anabranch._core import (
    Array,
    apply,
    asarray,
    normalize_axes,
    product,
    promote,
    require,
    static_if_known,
    wide_integers,
)
from anabranch._dtypes import is_float, kind
from anabranch._native import Prim
from anabranch.numpy._elementwise import (
    ceil,
    clip,
    conj,
    floor,
    in_working_precision,
    isfinite,
    isnan,
    maximum,
    real,
    sqrt,
    where,
)
from anabranch.numpy._reductions import any, max, mean, min, reduce, sum
from anabranch.numpy._shapes import (
    atleast_2d,
    broadcast_to,
    concatenate,
    diagonal,
    diff,
    expand_dims,
    flatnonzero,
    linspace,
    moveaxis,
    ndim,
    ones,
    ones_like,
    ravel,
    squeeze,
    zeros,
    zeros_like,
)
from anabranch.numpy._sorting import searchsorted, sort

# fmt: off
__all__ = [
    "average", "bincount", "corrcoef", "cov", "histogram", "isin", "median", "nanmax", "nanmean",
    "nanmin", "nansum", "percentile", "ptp", "quantile", "trapezoid", "unique",
]
# fmt: on


def average(x: Any, axis: Any = None, weights: Any = None) -> Array:
    def formula(x: Array, weights: Array) -> Array:
        if weights.ndim != x.ndim:
            axes = normalize_axes(axis, x.ndim)
            weights = expand_dims(weights, range(weights.ndim, x.ndim))
            weights = moveaxis(weights, range(len(axes)), axes)
        return sum(x * weights, axis) / sum(broadcast_to(weights, x.shape), axis)

    return mean(x, axis) if weights is None else in_working_precision(formula, x, weights)


def ptp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def nansum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return sum(where(isnan(x), zeros_like(x), x), axis, dtype, keepdims=keepdims)


def nanmean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return mean(x, axis, dtype, keepdims=keepdims, where=~isnan(x))


def nanmax(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    if not is_float(x.dtype):
        return max(x, axis, keepdims=keepdims)
    greatest = max(where(isnan(x), -np.inf, x), axis, keepdims=keepdims)
    return asarray(where(any(~isnan(x), axis, keepdims=keepdims), greatest, np.nan))


def nanmin(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    if not is_float(x.dtype):
        return min(x, axis, keepdims=keepdims)
    return -nanmax(-x, axis, keepdims=keepdims)


def _sorted_rows(x: Array, axis: Any) -> Array:
    """`x` with those axes merged into its first, and sorted along that."""
    axes = normalize_axes(axis, x.ndim)
    x = moveaxis(x, axes, range(len(axes)))
    return sort(x.reshape(product(x.shape[: len(axes)]), *x.shape[len(axes) :]), 0)


def quantile(x: Any, q: Any, axis: Any = None) -> Array:
    """Interpolates linearly between the two nearest elements."""
    q = asarray(q, np.float64)
    require((q >= 0) & (q <= 1), "a quantile is not between 0 and 1:", q)

    def formula(x: Array) -> Any:
        x = _sorted_rows(x, axis)
        position = q * (x.shape[0] - 1)
        low, high = (apply(Prim.gather(0), x, f(position).astype(np.int64)) for f in (floor, ceil))
        fraction = expand_dims(position - floor(position), range(position.ndim, low.ndim))
        fraction, gap = fraction.astype(x.dtype), high - low
        between = where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
        # Unlike the gap, a weighted sum neither overflows nor subtracts infinities.
        between = where(isfinite(gap), between, low * (1 - fraction) + high * fraction)
        return where(isnan(x[-1]), np.nan, where(fraction == 0, low, between))

    return in_working_precision(formula, x)


def percentile(x: Any, q: Any, axis: Any = None) -> Array:
    return quantile(x, asarray(q, np.float64) / 100, axis)


def median(x: Any, axis: Any = None) -> Array:
    x = _sorted_rows(promote(x, inexact=True)[0], axis)
    count = x.shape[0]
    return asarray(where(isnan(x[-1]), np.nan, mean(x[(count - 1) // 2 : count // 2 + 1], 0)))


def _observations(x: Any, y: Any, rowvar: bool) -> Array:
    """A row for each variable."""
    parts = [asarray(it) for it in (x, y) if it is not None]
    if builtins.any(part.ndim > 2 for part in parts):
        raise ValueError("observations are a vector or a matrix")
    return concatenate([atleast_2d(part if rowvar else part.T) for part in parts])


def cov(x: Any, y: Any = None, rowvar: bool = True, *, ddof: int = 1) -> Array:
    def formula(rows: Array) -> Array:
        deviations = rows - mean(rows, 1, keepdims=True)
        freedom = maximum(rows.shape[1] - static_if_known(ddof), 0)
        return squeeze(deviations @ conj(deviations.T) / freedom)

    return in_working_precision(formula, _observations(x, y, rowvar))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    def formula(rows: Array) -> Array:
        covariance = atleast_2d(cov(rows))
        scales = sqrt(real(diagonal(covariance)))
        ratios = squeeze(covariance / scales / scales[:, None])
        return ratios if kind(ratios.dtype) == "c" else clip(ratios, -1, 1)

    return in_working_precision(formula, _observations(x, y, rowvar))


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = moveaxis(y, axis, -1)
    widths = dx if x is None else diff(x if ndim(x) == 1 else moveaxis(x, axis, -1))
    return sum((y[..., 1:] + y[..., :-1]) * widths / 2, -1)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    """The length depends on the data."""
    x = wide_integers(x)
    if x.ndim != 1:
        raise ValueError(f"bincount takes a vector, not an array of {x.ndim} dimensions")
    weights = ones_like(x) if weights is None else asarray(weights, np.float64)
    length = clip(reduce("max", x, None) + 1, static_if_known(minlength))
    return apply(Prim.scatter("add", 0), zeros(length, weights.dtype), x, weights)


def histogram(
    x: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> tuple[Array, Array]:
    """The count in each bin, and the edges. The last bin includes its right edge."""
    x = ravel(x)
    if ndim(bins) == 0:
        low, high = range if range is not None else _extent(x)
        low, high, _ = promote(low, high, zeros((), x.dtype), inexact=True)
        is_valid = isfinite(low) & isfinite(high) & (low <= high)
        require(is_valid, "a histogram cannot range between", low, high)
        if bins < 1:
            raise ValueError(f"a histogram cannot have {bins} bins")
        margin = where(low == high, 0.5, 0)
        bins = linspace(low - margin, high + margin, static_if_known(bins) + 1)
    edges = asarray(bins)
    require(edges[:-1] <= edges[1:], "the edges of a histogram do not increase:", edges)
    count = edges.shape[0] - 1
    chosen = where(x == edges[-1], count, searchsorted(edges, x, "right")) - 1
    weights = ones(x.shape, np.int64) if weights is None else ravel(weights)
    return apply(
        Prim.scatter("add", 0, lenient=True), zeros(count, weights.dtype), chosen, weights
    ), edges


def _extent(x: Array) -> tuple[Array, Array]:
    is_empty = x.shape[0] == 0
    return where(is_empty, 0, reduce("min", x, None)), where(is_empty, 1, reduce("max", x, None))


def isin(x: Any, values: Any) -> Array:
    return any(asarray(x)[..., None] == ravel(values), -1)


def unique(x: Any, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The distinct elements in order. Their number depends on the data."""
    ordered = sort(x, None)
    differs = (ordered[1:] != ordered[:-1]) & ~isnan(ordered[:-1])
    starts = flatnonzero(concatenate([ones_like(ordered[:1], bool), differs]))
    results = [ordered[starts]]
    if return_inverse:
        results.append(clip(searchsorted(results[0], x), None, starts.shape[0] - 1))
    if return_counts:
        results.append(diff(concatenate([starts, ravel(ordered.shape[0])])))
    return tuple(results) if len(results) > 1 else results[0]
