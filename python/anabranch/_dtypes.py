"""What kind of number a dtype holds. NumPy does not know that bfloat16 is a float, so ask here."""

import functools
from typing import Any

import numpy as np

DType = np.dtype[Any]

_KINDS_BY_WIDTH = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@functools.cache
def kind(dtype: DType) -> str:
    """NumPy's letter for it: b, i, u, f or c, or another if it holds no numbers."""
    return "f" if dtype.name == "bfloat16" else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or complex one, and so has derivatives."""
    return kind(dtype) in "fc"


def is_of_wider_kind(dtype: DType, other: DType) -> bool:
    """In the order bool, integer, float, complex."""
    return _KINDS_BY_WIDTH[kind(dtype)] > _KINDS_BY_WIDTH[kind(other)]


def working(dtype: DType) -> DType:
    """The dtype for the steps of a formula, which in 16 bits would overflow or lose most digits."""
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize == 2 else dtype


def largest(dtype: DType) -> float:
    """The greatest finite float."""
    infinity = np.array(np.inf, dtype)
    return float((infinity.view(f"u{dtype.itemsize}") - np.uint8(1)).view(dtype))


def common(strong: list[DType], weak: list[DType]) -> DType:
    """NumPy's promotion of arrays and Python numbers, except that integers widen no float."""
    strong = list(dict.fromkeys([dtype for dtype in strong if is_inexact(dtype)] or strong))
    if not strong:
        return np.result_type(*weak)
    dtype = strong[0] if len(strong) == 1 else np.result_type(*map(working, strong))
    for number in weak:
        if is_of_wider_kind(number, dtype):
            dtype = np.result_type(working(dtype), np.complex64) if is_float(dtype) else number
    return dtype
