"""Functions of NumPy that `anabranch.numpy` lacks, or has only for known sizes."""

from typing import Any

import numpy as np

converted_by_njit = True


def _vector(x: Any) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise NotImplementedError("njit supports this function only on vectors")
    return x


def array_equal(a: Any, b: Any) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    return a.ndim == b.ndim and a.shape == b.shape and bool(np.all(a == b))


def delete(arr: Any, obj: Any) -> Any:
    stays = np.ones(np.size(arr), bool)
    stays[obj] = False
    return np.ravel(arr)[stays]


def insert(arr: Any, obj: Any, values: Any) -> Any:
    arr, at = _vector(arr), int(obj)
    if not -len(arr) <= at <= len(arr):
        raise IndexError("the index is out of bounds")
    return np.concatenate((arr[:at], np.array(values, arr.dtype).flatten(), arr[at:]))


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = _vector(bins)
    side: Any = "left" if right else "right"
    if np.all(bins[1:] >= bins[:-1]):
        return np.searchsorted(bins, x, side)
    if not np.all(bins[1:] <= bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - np.searchsorted(bins[::-1], x, side)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _vector(a), _vector(v)
    if len(a) == 0 or len(v) == 0 or mode not in ("full", "same", "valid"):
        raise ValueError("convolve needs two vectors with elements, and a mode that it knows")
    full = np.zeros(len(a) + len(v) - 1, (a[:0] * v[:0]).dtype)
    for k in range(len(v)):
        full[k : k + len(a)] += a * v[k : k + 1]
    short = min(len(a), len(v)) - 1
    start = 0 if mode == "full" else short // 2 if mode == "same" else short
    return full[
        start : len(full) - (0 if mode == "full" else short - start * (mode == "same"))
    ].copy()


def diagonal_matrix(v: Any, k: int) -> Any:
    result = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
    for i in range(len(v)):
        result[i + max(-k, 0), i + max(k, 0)] = v[i]
    return result
