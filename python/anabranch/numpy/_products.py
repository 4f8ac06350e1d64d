"""Products of vectors, matrices and tensors."""

from collections.abc import Sequence
from typing import Any

from anabranch._core import Array, asarray, normalize_axes, prim, product, promote, require
from anabranch.numpy._elementwise import conj, multiply
from anabranch.numpy._reductions import reduce, sum
from anabranch.numpy._shapes import (
    broadcast_to,
    diagonal,
    expand_dims,
    ndim,
    pad,
    ravel,
    squeeze,
    stack,
    transpose,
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
    return squeeze(_matrix_product(left, right), added)


def _matrix_product(a: Array, b: Array) -> Array:
    if a.dtype == bool:
        return prim("matmul", a.astype("float32"), b.astype("float32")) > 0
    return prim("matmul", a, b)


def _contract(
    a: Array, b: Array, summed: Sequence[Sequence[int]], shared: Sequence[Sequence[int]]
) -> Array:
    """Each of `summed` and `shared` pairs axes of `a` with axes of `b`. The shared come first."""
    for i, j in zip(*summed, strict=True):
        if isinstance(a.shape[i], int) and isinstance(b.shape[j], int) and a.shape[i] != b.shape[j]:
            raise ValueError(f"cannot contract axis {i} of {a.shape} with axis {j} of {b.shape}")
    free = [
        [i for i in range(x.ndim) if i not in (*summed[side], *shared[side])]
        for side, x in enumerate((a, b))
    ]

    def matrices(
        x: Array, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]
    ) -> Array:
        sizes = [x.shape[i] for i in batch] + [
            product([x.shape[i] for i in axes]) for axes in (rows, columns)
        ]
        return transpose(x, [*batch, *rows, *columns]).reshape(sizes)

    result = _matrix_product(
        matrices(a, shared[0], free[0], summed[0]),
        matrices(b, shared[1], summed[1], free[1]),
    )
    return result.reshape(
        [*result.shape[:-2], *(a.shape[i] for i in free[0]), *(b.shape[i] for i in free[1])]
    )


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = promote(a, b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = normalize_axes(ours, a.ndim), normalize_axes(theirs, b.ndim)
    return _contract(a, b, (ours, theirs), ((), ()))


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
    result = p[0] + prim("zeros_like", x)
    for coefficient in p[1:]:
        result = result * x + coefficient
    return asarray(result)


def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    signal, taps = sorted(promote(ravel(a), ravel(v)), key=len, reverse=True)
    if signal.dtype == bool:
        return convolve(signal.astype("float32"), taps.astype("float32"), mode) > 0
    spare = len(taps) - 1
    margins = {"full": (spare, spare), "same": (spare - spare // 2, spare // 2), "valid": (0, 0)}
    if mode not in margins:
        raise ValueError(f"unknown mode '{mode}'; choose 'full', 'same' or 'valid'")
    image, kernel = pad(signal, margins[mode]).reshape(1, 1, -1, 1), taps[::-1].reshape(1, -1, 1, 1)
    return ravel(
        prim("conv<strides=[1, 1], dilations=[1, 1], padding=[0, 0, 0, 0]>", image, kernel)
    )


def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = ravel(a), ravel(v)
    if len(a) < len(v):
        return conj(correlate(v, a, mode)[::-1])
    return convolve(a, conj(v)[::-1], mode)


def _stretched(a: Array, b: Array, pairs: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Along each pair of axes, a size of 1 is broadcast to the other."""
    ours, theirs = list(a.shape), list(b.shape)
    for i, j in zip(*pairs, strict=True):
        if isinstance(ours[i], int) and isinstance(theirs[j], int) and 1 in (ours[i], theirs[j]):
            ours[i] = theirs[j] = ours[i] * theirs[j]
    return broadcast_to(a, ours), broadcast_to(b, theirs)


def einsum(subscripts: str, *operands: Any) -> Array:
    """The operands are contracted from left to right."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    arrays, terms = promote(*operands), inputs.split(",")
    spare = [x.ndim - len(term.replace("...", "")) for x, term in zip(arrays, terms, strict=True)]
    digits = "0123456789"[: max(spare)]
    terms = [
        term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, spare, strict=True)
    ]
    if any(len(term) != x.ndim for term, x in zip(terms, arrays, strict=True)):
        raise ValueError(f"the subscripts '{subscripts}' do not fit the operands")
    once = sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1)
    output = output.replace("...", digits) if arrow else digits + "".join(once)

    def reduced(x: Array, term: str, needed: str) -> tuple[Array, str]:
        while repeated := next((c for c in term if term.count(c) > 1), ""):
            i, j = term.index(repeated), term.index(repeated, term.index(repeated) + 1)
            require(x.shape[i] == x.shape[j], f"the axes '{repeated}' differ in size")
            x = diagonal(x, 0, i, j)
            term = term.replace(repeated, "", 2) + repeated
        gone = [i for i, c in enumerate(term) if c not in needed]
        x = reduce("max" if x.dtype == bool else "sum", x, gone)
        return x, "".join(c for c in term if c in needed)

    result, held = reduced(arrays[0], terms[0], output + "".join(terms[1:]))
    for i in range(1, len(terms)):
        later = output + "".join(terms[i + 1 :])
        x, term = reduced(arrays[i], terms[i], later + held)
        summed, shared = (
            [c for c in held if c in term and (c in later) == kept] for kept in (False, True)
        )
        axes = [
            [[labels.index(c) for c in group] for labels in (held, term)]
            for group in (summed, shared)
        ]
        result = _contract(*_stretched(result, x, axes[0]), *axes)
        held = "".join(shared + [c for c in held + term if c not in summed + shared])
    return asarray(transpose(result, [held.index(c) for c in output]))
