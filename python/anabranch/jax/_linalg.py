"""Rules for factorisations and Fourier transforms."""

from typing import Any

import jax

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import apply, apply_all
from anabranch._native import Library
from anabranch.jax._derivatives import jax_derivative_if
from anabranch.jax._translate import rule
from anabranch.jax._types import unsupported

rule("cholesky")(lambda a: apply(Library.cholesky(), a))
rule("lu")(lambda a: apply_all(Library.lu(), a))
rule("tridiagonal_solve")(lambda *args: apply(Library.tridiagonal_solve(), *args))


@rule("triangular_solve")
def _triangular_solve(
    a: Any,
    b: Any,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Any:
    """A solve from the right is the transpose of one from the left."""
    adjoint = bool(transpose_a) == bool(left_side)
    a = anp.conj(a) if bool(conjugate_a) != adjoint else a
    op = Library.substitute(bool(lower), adjoint, bool(unit_diagonal))
    return apply(op, a, b) if left_side else apply(op, a, b.mT).mT


@rule("lu_pivots_to_permutation")
def _permutation(pivots: Any, *, permutation_size: int) -> Any:
    if pivots.ndim > 1:
        return ab.map(lambda row: _permutation(row, permutation_size=permutation_size), pivots)

    def exchange(k: Any, order: Any) -> Any:
        return order.at[k].set(order[pivots[k]]).at[pivots[k]].set(order[k])

    return ab.fori_loop(0, len(pivots), exchange, anp.arange(permutation_size))


@rule("qr")
def _qr(a: Any, *, pivoting: bool, full_matrices: bool) -> Any:
    if pivoting:
        raise unsupported("a QR factorisation with pivoting")
    return apply_all(Library.qr(bool(full_matrices)), a)


@rule("eigh", derivative=jax_derivative_if(lambda eqn: not eqn.params["lower"]))
def _eigh(a: Any, *, lower: bool, subset_by_index: Any) -> Any:
    values, vectors = apply_all(Library.eigen(vectors=True), a if lower else anp.conj(a.mT))
    kept = slice(*subset_by_index or [None])
    return vectors[..., kept], values[..., kept]


@rule("svd")
def _svd(a: Any, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any) -> Any:
    if subset_by_index not in (None, (0, min(a.shape[-2:]))):
        raise unsupported("a partial singular value decomposition")
    return apply_all(Library.svd(bool(compute_uv), bool(full_matrices)), a)


@rule("fft")
def _fft(x: Any, *, fft_type: Any, fft_lengths: Any) -> Any:
    """A real signal is transformed first along the last axis, and made again last."""
    kind, last = jax.lax.FftType(fft_type).name, x.ndim - 1
    axes = range(x.ndim - len(fft_lengths), last if "R" in kind else x.ndim)
    if kind == "RFFT":
        x = apply(Library.real_fft(last), x)
    for axis in axes:
        x = apply(Library.fft(axis, inverse=kind[0] == "I"), x)
    return apply(Library.inverse_real_fft(last), x, int(fft_lengths[-1])) if kind == "IRFFT" else x
