"""Summaries of data, and its distinct values."""

from typing import Any

import numpy as np

from anabranch._core import Array, asarray, normalize_axes, prim, product, promote
from anabranch.numpy._elementwise import ceil, clip, conj, floor, isnan, real, sqrt, where
from anabranch.numpy._reductions import any, max, mean, min, searchsorted, sort, sum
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
)

# fmt: off
__all__ = [
    "average", "bincount", "corrcoef", "cov", "histogram", "isin", "median", "nanmax", "nanmean",
    "nanmin", "nansum", "percentile", "ptp", "quantile", "trapezoid", "unique",
]
# fmt: on


def average(x: Any, axis: Any = None, weights: Any = None) -> Array:
    if weights is None:
        return mean(x, axis)
    x, weights = promote(x, weights, inexact=True)
    if weights.ndim == 1 < x.ndim:
        weights = moveaxis(expand_dims(weights, range(1, x.ndim)), 0, axis)
    return sum(x * weights, axis) / sum(broadcast_to(weights, x.shape), axis)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def nansum(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return sum(where(isnan(x), 0, x), axis, keepdims=keepdims)


def nanmean(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return nansum(x, axis, keepdims) / sum(~isnan(x), axis, keepdims=keepdims)


def nanmax(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    x = asarray(x)
    if x.dtype.kind != "f":
        return max(x, axis, keepdims)
    greatest = max(where(isnan(x), -np.inf, x), axis, keepdims)
    return asarray(where(any(~isnan(x), axis, keepdims), greatest, np.nan))


def nanmin(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    x = asarray(x)
    return -nanmax(-x, axis, keepdims) if x.dtype.kind == "f" else min(x, axis, keepdims)


def quantile(x: Any, q: Any, axis: Any = None) -> Array:
    """Interpolates linearly between the two nearest elements."""
    (x,) = promote(x, inexact=True)
    axes = normalize_axes(axis, x.ndim)
    x = moveaxis(x, axes, range(len(axes)))
    x = sort(x.reshape(product(x.shape[: len(axes)]), *x.shape[len(axes) :]), 0)
    position = asarray(q, np.float64) * (x.shape[0] - 1)
    low, high = (prim("gather<axis=0>", x, f(position).astype(np.int64)) for f in (floor, ceil))
    fraction = expand_dims(position - floor(position), range(position.ndim, low.ndim))
    between = where(low == high, low, low + (high - low) * fraction.astype(x.dtype))
    return asarray(where(isnan(x[-1]), np.nan, between))


def percentile(x: Any, q: Any, axis: Any = None) -> Array:
    return quantile(x, asarray(q) / 100, axis)


def median(x: Any, axis: Any = None) -> Array:
    return quantile(x, 0.5, axis)


def cov(x: Any, y: Any = None, rowvar: bool = True, *, ddof: int = 1) -> Array:
    parts = [it for it in (x, y) if it is not None]
    rows = concatenate([atleast_2d(it if rowvar else asarray(it).T) for it in parts])
    deviations = rows - mean(rows, 1, keepdims=True)
    return squeeze(deviations @ conj(deviations.T) / (rows.shape[1] - ddof))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    covariance = atleast_2d(cov(x, y, rowvar))
    scales = sqrt(real(diagonal(covariance)))
    return squeeze(covariance / scales / scales[:, None])


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = moveaxis(y, axis, -1)
    widths = dx if x is None else diff(x if ndim(x) == 1 else moveaxis(x, axis, -1))
    return sum((y[..., 1:] + y[..., :-1]) * widths / 2, -1)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    """The length depends on the data."""
    x = asarray(x, np.int64)
    weights = ones_like(x) if weights is None else asarray(weights, np.float64)
    length = clip(max(x) + 1, minlength)
    return prim("scatter<add, axis=0>", zeros(length, weights.dtype), x, weights)


def histogram(
    x: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> tuple[Array, Array]:
    """The count in each bin, and the edges. The last bin includes its right edge."""
    x = ravel(x)
    if ndim(bins) == 0:
        low, high = promote(*(range or (min(x), max(x))), inexact=True)
        margin = where(low == high, 0.5, 0)
        bins = linspace(low - margin, high + margin, bins + 1)
    edges = asarray(bins)
    count = edges.shape[0] - 1
    chosen = where(x == edges[-1], count, searchsorted(edges, x, "right")) - 1
    weights = ones(x.shape, np.int64) if weights is None else ravel(weights)
    return prim(
        "scatter<add, axis=0, lenient>", zeros(count, weights.dtype), chosen, weights
    ), edges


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
