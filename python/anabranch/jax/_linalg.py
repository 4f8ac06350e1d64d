"""Rules for factorisations and Fourier transforms."""

from typing import Any

import jax

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import op
from anabranch.jax._translate import rule, unsupported


@rule("cholesky")
def _cholesky(a: Any, **_: Any) -> Any:
    return anp.linalg.cholesky(a)


@rule("triangular_solve")
def _triangular_solve(a: Any, b: Any, *, left_side: bool, lower: bool, **params: Any) -> Any:
    if params["unit_diagonal"]:
        a = anp.where(anp.eye(a.shape[-1], dtype=bool), 1, a)
    a = anp.conj(a) if params["conjugate_a"] else a
    if params["transpose_a"] == left_side:
        a, lower = a.mT, not lower
    if left_side:
        return anp.linalg.solve_triangular(a, b, lower=lower)
    return anp.linalg.solve_triangular(a, b.mT, lower=lower).mT


@rule("lu")
def _lu(a: Any, **_: Any) -> Any:
    if a.ndim > 2:
        return ab.map(_lu, a)
    rows, columns = anp.arange(a.shape[0]), anp.arange(a.shape[1])

    def step(state: Any, k: Any) -> Any:
        best = anp.maximum(anp.argmax(anp.where(rows >= k, abs(state[0][:, k]), -1)), k)
        exchanged = anp.where(rows == k, best, anp.where(rows == best, k, rows))
        m, order = state[0][exchanged], state[1][exchanged]
        factors = anp.where(rows > k, m[:, k] / anp.where(m[k, k] == 0, 1, m[k, k]), 0)[:, None]
        m = anp.where(
            (columns == k) & (rows > k)[:, None],
            factors,
            m - factors * anp.where(columns > k, m[k], 0),
        )
        return (m, order), best

    (factored, order), pivots = ab.scan(step, (a, rows), anp.arange(min(a.shape)))
    return factored, pivots, order


@rule("lu_pivots_to_permutation")
def _permutation(pivots: Any, *, permutation_size: int, **_: Any) -> Any:
    if pivots.ndim > 1:
        return ab.map(lambda row: _permutation(row, permutation_size=permutation_size), pivots)

    def exchange(k: Any, order: Any) -> Any:
        return order.at[k].set(order[pivots[k]]).at[pivots[k]].set(order[k])

    return ab.fori_loop(0, len(pivots), exchange, anp.arange(permutation_size))


@rule("tridiagonal_solve")
def _tridiagonal_solve(below: Any, diagonal: Any, above: Any, b: Any, **_: Any) -> Any:
    """Elimination with row exchanges, which gives each row a second element above the diagonal."""

    def eliminate(held: Any, fresh: Any) -> Any:
        exchange = abs(fresh[0]) > abs(held[0])
        pivot, other = (
            [anp.where(exchange, y, x) for x, y in zip(*rows, strict=True)]
            for rows in ((held, fresh), (fresh, held))
        )
        rest = [x - other[0] / pivot[0] * y for x, y in zip(other[1:], pivot[1:], strict=True)]
        return [*rest[:2], zero, rest[2]], pivot

    def substitute(known: Any, row: Any) -> Any:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / row[0]
        return (x, known[0]), x

    bands = [anp.moveaxis(band, -1, 0)[..., None] for band in (below, diagonal, above)]
    rows = [*bands, anp.moveaxis(b, -2, 0)]
    zero = anp.zeros_like(bands[0][0])
    first = [rows[1][0], rows[2][0], zero, rows[3][0]]
    last, pivots = ab.scan(eliminate, first, [row[1:] for row in rows])
    end = last[3] / last[0]
    solved = ab.scan(substitute, (end, anp.zeros_like(end)), pivots, reverse=True)[1]
    return anp.moveaxis(anp.concatenate([solved, end[None]]), 0, -2)


@rule("qr")
def _qr(a: Any, *, pivoting: bool, full_matrices: bool, **_: Any) -> Any:
    if pivoting:
        raise unsupported("a QR factorisation with pivoting")
    return anp.linalg.qr(a, "complete" if full_matrices else "reduced")


@rule("eigh")
def _eigh(a: Any, *, lower: bool, subset_by_index: Any, **_: Any) -> Any:
    values, vectors = op("SelfAdjointEigV2", a if lower else anp.conj(a.mT))
    kept = slice(*subset_by_index or [None])
    return vectors[..., kept], anp.real(values)[..., kept]


@rule("svd")
def _svd(a: Any, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, **_: Any) -> Any:
    if subset_by_index not in (None, (0, min(a.shape[-2:]))):
        raise unsupported("a partial singular value decomposition")
    if not compute_uv:
        return [anp.linalg.svd(a, compute_uv=False)]
    u, values, vh = anp.linalg.svd(a, full_matrices)
    return values, u, vh


@rule("fft")
def _fft(x: Any, *, fft_type: Any, fft_lengths: Any, **_: Any) -> Any:
    kind, others = jax.lax.FftType(fft_type).name.lower(), range(-len(fft_lengths), -1)
    last, across = getattr(anp.fft, kind), anp.fft.ifft if kind[0] == "i" else anp.fft.fft
    # A real signal is transformed first along the last axis, and made again last.
    x = x if kind == "irfft" else last(x, fft_lengths[-1])
    for axis in others:
        x = across(x, axis=axis)
    return last(x, fft_lengths[-1]) if kind == "irfft" else x
