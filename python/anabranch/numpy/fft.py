"""Discrete Fourier transforms along one axis."""

import operator
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import Array, apply, promote, require, static_if_known
from anabranch._dtypes import working
from anabranch._native import Library, Op
from anabranch.numpy._elementwise import reals

__all__ = ["fft", "fftfreq", "ifft", "irfft", "rfft", "rfftfreq"]

__all__ = ["fft", "fftfreq", "ifft", "irfft", "rfft", "rfftfreq"]


def _lines(x: Any, n: int | None, axis: int) -> Array:
    """`x` with `axis` last, and cut or padded to `n`."""
    (x,) = promote(x, inexact=True)
    x = anp.moveaxis(x.astype(working(x.dtype)), axis, -1)
    if n is None:
        require(x.shape[-1] > 0, "a Fourier transform needs at least one point")
        return anp.asarray(x)
    n = _points(n)
    return anp.pad(x[..., :n], [*[(0, 0)] * (x.ndim - 1), (0, max(n - x.shape[-1], 0))])


def _points(n: int) -> int:
    if n < 1:
        raise ValueError(f"a Fourier transform needs at least one point, not {n}")
    return operator.index(n)


def _complex(x: Array) -> Array:
    return x.astype(np.result_type(x.dtype, np.complex64))


def _transformed(op: Op, axis: int, lines: Array, *others: Any) -> Array:
    return anp.moveaxis(apply(op, lines, *others), -1, axis)


def fft(x: Any, n: int | None = None, axis: int = -1) -> Array:
    x = _complex(_lines(x, n, axis))
    return _transformed(Library.fft(x.ndim - 1, inverse=False), axis, x)


def ifft(x: Any, n: int | None = None, axis: int = -1) -> Array:
    x = _complex(_lines(x, n, axis))
    return _transformed(Library.fft(x.ndim - 1, inverse=True), axis, x)


def rfft(x: Any, n: int | None = None, axis: int = -1) -> Array:
    x = _lines(reals(x)[0], n, axis)
    return _transformed(Library.real_fft(x.ndim - 1), axis, x)


def irfft(x: Any, n: int | None = None, axis: int = -1) -> Array:
    x = _complex(_lines(x, None if n is None else _points(n) // 2 + 1, axis))
    require(n is not None or x.shape[-1] > 1, "a Fourier transform needs at least one point")
    length = 2 * (x.shape[-1] - 1) if n is None else operator.index(n)
    return _transformed(Library.inverse_real_fft(x.ndim - 1), axis, x, length)


def fftfreq(n: Any, d: Any = 1.0) -> Array:
    n = static_if_known(n)
    return anp.divide((anp.arange(n) + n // 2) % n - n // 2, n * d)


def rfftfreq(n: Any, d: Any = 1.0) -> Array:
    n = static_if_known(n)
    return anp.divide(anp.arange(n // 2 + 1), n * d)
