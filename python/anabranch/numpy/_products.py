"""Products of vectors, matrices and tensors."""

from typing import Any

from anabranch._core import Array, apply, asarray, normalize_axes, promote
from anabranch._native import Library, Op, Prim
from anabranch.numpy._elementwise import conj, multiply
from anabranch.numpy._reductions import sum
from anabranch.numpy._shapes import (
    diagonal,
    expand_dims,
    ndim,
    ravel,
    squeeze,
    stack,
    unstack,
)

# fmt: off
__all__ = [
    "convolve", "correlate", "cross", "dot", "einsum", "inner", "kron", "matmul", "outer",
    "polyval", "tensordot", "trace", "vdot",
]
# fmt: on


def matmul(a: Any, b: Any) -> Array:
    a, b = promote(a, b)
    added = [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
    left, right = expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b
    return squeeze(_sum_products(Prim.matmul(), left, right), added)


def _sum_products(op: Op, *factors: Array) -> Array:
    """Of bools, this is whether any product is true."""
    if factors[0].dtype == bool:
        return apply(op, *(x.astype("float32") for x in factors)) > 0
    return apply(op, *factors)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = promote(a, b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = normalize_axes(ours, a.ndim), normalize_axes(theirs, b.ndim)
    pairs = list(zip(ours, theirs, strict=True))
    for i, j in pairs:
        if isinstance(a.shape[i], int) and isinstance(b.shape[j], int) and a.shape[i] != b.shape[j]:
            raise ValueError(f"cannot contract axis {i} of {a.shape} with axis {j} of {b.shape}")
    return _sum_products(Library.contract(pairs, ()), a, b)


def dot(a: Any, b: Any) -> Array:
    return tensordot(a, b, (-1, -min(ndim(b), 2))) if ndim(a) and ndim(b) else multiply(a, b)


def inner(a: Any, b: Any) -> Array:
    return tensordot(a, b, (-1, -1)) if ndim(a) and ndim(b) else multiply(a, b)


def vdot(a: Any, b: Any) -> Array:
    return matmul(conj(ravel(a)), ravel(b))


def outer(a: Any, b: Any) -> Array:
    return ravel(a)[:, None] * ravel(b)


def cross(a: Any, b: Any) -> Array:
    (x, y, z), (u, v, w) = unstack(a, -1), unstack(b, -1)
    return stack([y * w - z * v, z * u - x * w, x * v - y * u], -1)


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return sum(diagonal(x, offset, axis1, axis2), -1)


def kron(a: Any, b: Any) -> Array:
    rank = max(ndim(a), ndim(b))
    a, b = (expand_dims(x, range(rank - ndim(x))) for x in (a, b))
    pairs = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return pairs.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def polyval(p: Any, x: Any) -> Array:
    p, x = promote(p, x)
    result = p[0] + apply(Prim.zeros_like(), x)
    for coefficient in p[1:]:
        result = result * x + coefficient
    return asarray(result)


def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    signal, taps = sorted(promote(ravel(a), ravel(v)), key=len, reverse=True)
    spare = len(taps) - 1
    margins = {"full": (spare, spare), "same": (spare - spare // 2, spare // 2), "valid": (0, 0)}
    if mode not in margins:
        raise ValueError(f"unknown mode '{mode}'; choose 'full', 'same' or 'valid'")
    sliding = Library.convolve([(1, 1, margins[mode])])
    return ravel(_sum_products(sliding, signal.reshape(1, -1, 1), taps[::-1].reshape(-1, 1, 1)))


def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = ravel(a), ravel(v)
    if len(a) < len(v):
        return conj(correlate(v, a, mode)[::-1])
    return convolve(a, conj(v)[::-1], mode)


def einsum(subscripts: str, *operands: Any) -> Array:
    """The operands are contracted from left to right."""
    return _sum_products(Library.einsum(subscripts), *promote(*operands))
