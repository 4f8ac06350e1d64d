"""Linear algebra for small matrices, in ordinary traced code that has derivatives of any order.

Leading axes are a batch. A singular matrix gives infinities or NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._control import fori_loop, map
from anabranch._core import Array, prim, promote
from anabranch._tree import tree_map

__all__ = ["cholesky", "det", "inv", "norm", "slogdet", "solve"]

_MAX_UNROLLED = 6


def _each_column(size: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    if size > _MAX_UNROLLED:
        return fori_loop(0, size, step, state)
    for column in range(size):
        state = step(column, state)
    return state


def _each_matrix(f: Callable[..., Any], *matrices: Any) -> Any:
    xs = promote(*matrices, inexact=True)
    if xs[0].ndim < 2 or xs[0].shape[-1] != xs[0].shape[-2]:
        raise ValueError(f"expected square matrices, got shape {xs[0].shape}")
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in xs))
    if not batch:
        return f(*xs)
    flat = [anp.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in xs]
    return tree_map(lambda y: y.reshape(batch + y.shape[1:]), map(lambda row: f(*row), flat))


def _eliminate(augmented: Array) -> tuple[Array, Array, Array]:
    """Gauss-Jordan with row exchanges: the reduced matrix, the pivots, the permutation's sign."""
    size = augmented.shape[0]
    rows = anp.arange(size)

    def step(k: Any, state: Any) -> Any:
        m, pivots, sign = state
        best = anp.maximum(anp.argmax(anp.where(rows >= k, abs(m[:, k]), -1)), k)
        row, is_k = prim("gather<axis=0>", m, best), (rows == k)[:, None]
        m = anp.where((rows == best)[:, None], m[k], m)
        pivot = row[k]
        # A zero pivot must leave the later ones finite, so that the determinant is zero.
        unit = row / anp.where(pivot == 0, 1, pivot)
        m = anp.where(is_k, unit, m - m[:, k, None] * unit)
        return m, anp.where(rows == k, pivot, pivots), anp.where(best == k, sign, -sign)

    start = augmented, anp.zeros(size, augmented.dtype), anp.ones((), augmented.dtype)
    result: tuple[Array, Array, Array] = _each_column(size, step, start)
    return result


def solve(a: Any, b: Any) -> Any:
    def one(a: Array, b: Array) -> Any:
        reduced, pivots, _ = _eliminate(anp.concatenate([a, b], 1))
        return anp.where(anp.any(pivots == 0), np.nan, reduced[:, a.shape[0] :])

    return (
        _each_matrix(one, a, anp.expand_dims(b, 1))[..., 0]
        if anp.ndim(b) == 1
        else _each_matrix(one, a, b)
    )


def inv(a: Any) -> Any:
    return solve(a, anp.eye(anp.shape(a)[-1], dtype=anp.result_type(a)))


def det(a: Any) -> Any:
    _, pivots, sign = _each_matrix(_eliminate, a)
    return sign * anp.prod(pivots, -1)


def slogdet(a: Any) -> tuple[Any, Any]:
    _, pivots, sign = _each_matrix(_eliminate, a)
    return sign * anp.prod(anp.sign(pivots), -1), anp.sum(anp.log(abs(pivots)), -1)


def cholesky(a: Any) -> Any:
    """The lower factor of the symmetric part of `a`."""

    def one(a: Array) -> Any:
        rows = anp.arange(a.shape[0])

        def step(k: Any, state: Any) -> Any:
            rest, factor = state
            column = anp.where(rows >= k, rest[:, k], 0) / anp.sqrt(rest[k, k])
            return rest - anp.outer(column, anp.conj(column)), anp.where(
                rows == k, column[:, None], factor
            )

        return _each_column(a.shape[0], step, ((a + anp.conj(a.T)) / 2, anp.zeros_like(a)))[1]

    return _each_matrix(one, a)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Any norm of vectors, or the Frobenius norm of matrices."""
    sizes = abs(promote(x, inexact=True)[0])
    if ord in (None, "fro"):
        return anp.sqrt(anp.sum(sizes * sizes, axis, keepdims=keepdims))
    if (sizes.ndim if axis is None else np.size(axis)) != 1:
        raise ValueError(f"the matrix norm of order {ord} is not supported")
    if np.isinf(ord):
        return (anp.max if ord > 0 else anp.min)(sizes, axis, keepdims)
    if ord == 0:
        return anp.sum(sizes != 0, axis, sizes.dtype, keepdims)
    return anp.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)
