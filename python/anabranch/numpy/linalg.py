"""Linear algebra, with derivatives of any order.

Leading axes are a batch. Where NumPy raises LinAlgError, as on solving with a singular matrix, the
error is `anabranch.Error`. Eigenvectors and singular vectors may have other signs than NumPy's.
"""

import operator
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import Array, apply, apply_all, promote, require
from anabranch._dtypes import working
from anabranch._native import Library, Op
from anabranch.numpy._elementwise import in_working_precision

# fmt: off
__all__ = [
    "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_power", "norm", "pinv", "qr",
    "slogdet", "solve", "solve_triangular", "svd",
]
# fmt: on

# fmt: off
__all__ = [
    "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_power", "norm", "pinv", "qr",
    "slogdet", "solve", "solve_triangular", "svd",
]
# fmt: on


def _square(a: Any, *others: Any) -> list[Array]:
    xs = promote(a, *others, inexact=True)
    if xs[0].ndim < 2 or (xs[0].shape[-1] == xs[0].shape[-2]) is False:
        raise ValueError(f"expected square matrices, got shape {xs[0].shape}")
    return xs


def _solving(op: Op, a: Any, b: Any) -> Array:
    a, b = _square(a, b)
    return apply(op, a, b[:, None])[..., 0] if b.ndim == 1 else apply(op, a, b)


def solve(a: Any, b: Any) -> Any:
    return _solving(Library.solve(), a, b)


def solve_triangular(a: Any, b: Any, *, lower: bool = False) -> Any:
    """Reads only that triangle of `a`."""
    x = _solving(Library.substitute(lower), a, b)
    require(anp.diagonal(a, 0, -2, -1) != 0, "the matrix is not invertible")
    return x


def inv(a: Any) -> Any:
    (a,) = _square(a)
    return solve(a, anp.eye(a.shape[-1], dtype=a.dtype))


def det(a: Any) -> Any:
    return apply(Library.determinant(), *_square(a))


def slogdet(a: Any) -> tuple[Any, Any]:
    sign, log = apply_all(Library.log_determinant(), *_square(a))
    return sign, log


def _self_adjoint(a: Any) -> Array:
    return apply(Library.taken_as_self_adjoint(), *_square(a))


def cholesky(a: Any) -> Any:
    """The lower factor. It reads the lower triangle, and its gradient is symmetric."""
    a = _self_adjoint(a)
    factor = apply(Library.cholesky(), a)
    is_positive = ~anp.isnan(factor).any((-2, -1)) | anp.isnan(a).any((-2, -1))
    require(is_positive, "the matrix is not positive definite")
    return factor


def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"unknown mode '{mode}'; choose 'reduced', 'complete' or 'r'")
    q, r = apply_all(Library.qr(full=mode == "complete"), *promote(a, inexact=True))
    return r if mode == "r" else (q, r)


def eigh(a: Any) -> tuple[Any, Any]:
    """The eigenvalues, in increasing order, and the eigenvectors.

    It reads the lower triangle, and its gradient is symmetric.
    """
    values, vectors = apply_all(Library.eigen(vectors=True), _self_adjoint(a))
    return values, vectors


def eigvalsh(a: Any) -> Any:
    return apply(Library.eigen(vectors=False), _self_adjoint(a))


def _without_nan(a: Any) -> Array:
    (x,) = promote(a, inexact=True)
    require(x == x, "a matrix that holds NaN has no singular values")
    return x


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    values, *vectors = apply_all(
        Library.svd(bool(compute_uv), bool(full_matrices)), _without_nan(a)
    )
    return (vectors[0], values, vectors[1]) if compute_uv else values


def _pseudo_inverse(a: Array, rcond: Any) -> tuple[Any, Any, Any]:
    """Also gives the rank and the singular values."""
    real = anp.real(a).dtype
    if rcond is None:
        rcond = anp.maximum(*a.shape[-2:]) * float(np.finfo(working(real)).eps)
    cutoff = anp.asarray(rcond, real)
    inverse, values = apply_all(Library.pseudo_inverse(), a, cutoff)
    return inverse, (values > cutoff[..., None] * values[..., :1]).sum(-1), values


def pinv(a: Any, rcond: Any = None) -> Any:
    return _pseudo_inverse(_without_nan(a), rcond)[0]


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The solution, the squared residual of each column, the rank and the singular values."""
    inverse, rank, values = _pseudo_inverse(_without_nan(a), rcond)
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
