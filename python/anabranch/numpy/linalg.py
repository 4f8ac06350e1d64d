"""Linear algebra for small matrices, with derivatives of any order.

Leading axes are a batch. A singular matrix gives infinities or NaN. Eigenvectors and singular
vectors may have other signs than NumPy's.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._control import fori_loop, map
from anabranch._core import Array, op, prim, promote
from anabranch._tree import tree_map
from anabranch.numpy._elementwise import in_working_precision

# fmt: off
__all__ = [
    "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_power", "norm", "pinv", "qr",
    "slogdet", "solve", "solve_triangular", "svd",
]
# fmt: on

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
        sizes = anp.where(rows >= k, abs(m[:, k]), -1)
        best = anp.maximum(prim("arg_reduce<max, axis=0, int64>", sizes), k)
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

    return _solving(one, a, b)


def solve_triangular(a: Any, b: Any, *, lower: bool = False) -> Any:
    """Reads only that triangle of `a`."""

    def one(a: Array, b: Array) -> Any:
        size, rows = a.shape[0], anp.arange(a.shape[0])[:, None]

        def step(i: Any, x: Any) -> Any:
            k = i if lower else size - 1 - i
            pending, known = rows > k if lower else rows < k, x[k] / a[k, k]
            factors = anp.where(pending, a[:, k, None], 0)
            return anp.where(rows == k, known, anp.where(pending, x - factors * known, x))

        return _each_column(size, step, b)

    return _solving(one, a, b)


def _solving(one: Callable[[Array, Array], Any], a: Any, b: Any) -> Any:
    if anp.ndim(b) == 1:
        return _each_matrix(one, a, anp.expand_dims(b, 1))[..., 0]
    return _each_matrix(one, a, b)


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


def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"unknown mode '{mode}'; choose 'reduced', 'complete' or 'r'")
    (a,) = promote(a, inexact=True)
    rows, columns = a.shape[-2:]
    if rows < columns:
        # The kernel has a derivative only if R is square.
        q, r = op("Qr", a[..., :rows])
        r = anp.concatenate([r, anp.conj(q.mT) @ a[..., rows:]], -1)
    else:
        q, r = op("Qr", a, full_matrices=mode == "complete")
    return r if mode == "r" else (q, r)


def eigh(a: Any) -> tuple[Any, Any]:
    """The eigenvalues, in increasing order, and the eigenvectors of the symmetric part of `a`."""
    (a,) = promote(a, inexact=True)
    values, vectors = op("SelfAdjointEigV2", (a + anp.conj(a.mT)) / 2)
    return anp.real(values), vectors


def eigvalsh(a: Any) -> Any:
    return eigh(a)[0]


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    (a,) = promote(a, inexact=True)
    full = full_matrices and a.shape[-2] != a.shape[-1]
    values, u, v = op("Svd", a, full_matrices=full, compute_uv=compute_uv)
    return (u, anp.real(values), anp.conj(v.mT)) if compute_uv else anp.real(values)


def _pseudo_inverse(a: Any, rcond: Any) -> tuple[Any, Any, Any]:
    """Also gives the rank and the singular values."""
    u, values, vh = svd(a, full_matrices=False)
    rcond = float(np.finfo(values.dtype).eps) * max(anp.shape(a)[-2:]) if rcond is None else rcond
    kept = values > rcond * values[..., :1]
    scales = anp.where(kept, 1 / anp.where(kept, values, 1), 0)
    return anp.conj(u * scales[..., None, :] @ vh).mT, kept.sum(-1), values


def pinv(a: Any, rcond: Any = None) -> Any:
    return _pseudo_inverse(a, rcond)[0]


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The solution, the squared residual of each column, the rank and the singular values."""
    inverse, rank, values = _pseudo_inverse(a, rcond)
    x = inverse @ b
    misses = abs(anp.matmul(a, x) - b)
    return x, anp.atleast_1d(anp.sum(misses * misses, 0)), rank, values


def matrix_power(a: Any, n: int) -> Any:
    a, n = anp.asarray(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected square matrices, got shape {a.shape}")
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else anp.broadcast_to(anp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return in_working_precision(lambda x: _norm(x, ord, axis, keepdims), x)


def _norm(x: Array, ord: Any, axis: Any, keepdims: bool) -> Any:
    sizes = abs(x)
    if ord in (None, "fro"):
        return anp.sqrt(anp.sum(sizes * sizes, axis, keepdims=keepdims))
    if (sizes.ndim if axis is None else np.size(axis)) != 1:
        axes = (0, 1) if axis is None else axis
        result = _matrix_norm(anp.moveaxis(x, axes, (-2, -1)), ord)
        return anp.expand_dims(result, axes) if keepdims else result
    if np.isinf(ord):
        return _extreme(sizes, ord, axis, keepdims)
    if ord == 0:
        return anp.sum(sizes != 0, axis, sizes.dtype, keepdims=keepdims)
    return anp.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / float(ord))


def _matrix_norm(x: Array, ord: Any) -> Any:
    if ord == "nuc":
        return svd(x, compute_uv=False).sum(-1)
    if abs(ord) not in (1, 2, np.inf):
        raise ValueError(f"there is no matrix norm of order {ord}")
    sizes = (
        svd(x, compute_uv=False)
        if abs(ord) == 2
        else abs(*promote(x, inexact=True)).sum(-2 if abs(ord) == 1 else -1)
    )
    return _extreme(sizes, ord, -1, False)


def _extreme(sizes: Array, ord: Any, axis: Any, keepdims: bool) -> Array:
    if ord > 0:
        return anp.max(sizes, axis, keepdims=keepdims, initial=0)
    return anp.min(sizes, axis, keepdims=keepdims)
