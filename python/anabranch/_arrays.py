"""Conversions for the values that the native module cannot take as they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def refuse_masked(value: Any) -> None:
    """Converting a masked array, alone or in a list, would bring back the elements it hides."""
    if isinstance(value, list | tuple):
        if any(issubclass(it, list | tuple | np.ndarray) for it in set(map(type, value))):
            for element in value:
                refuse_masked(element)
    elif type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise TypeError("the array has masked elements; use .filled(value) or .compressed() first")


def numbers(value: Any, dtype: str) -> NDArray[Any]:
    """A contiguous array of `dtype`. Floats may be rounded; no other value may change."""
    given, wanted = np.asarray(value), np.dtype(dtype)
    if given.dtype.kind == "O":
        given = np.array(given.tolist())
    if given.dtype.kind in "SUT":
        raise TypeError("the value is a string")
    if given.dtype.kind in "OMm" or given.dtype.names:
        raise TypeError(f"the value is not an array of numbers: {value!r:.60}")
    if given.dtype.kind == "c" and wanted.kind != "c":
        raise TypeError("the value is complex")
    with np.errstate(all="ignore"):
        converted = given.astype(wanted, order="C").view(wanted)
        if wanted.kind not in "fc" and (changed := converted != given).any():
            raise ValueError(f"that type cannot hold {given[changed].flat[0]}")
    return converted


def strings(value: Any) -> tuple[tuple[int, ...], list[bytes]]:
    """The shape, and the elements in row-major order. Text is encoded as UTF-8."""
    given = np.asarray(value, dtype=object)
    elements = given.ravel().tolist()
    for element in elements:
        if not isinstance(element, bytes | str):
            raise TypeError(f"the value holds {type(element).__name__}, not bytes or str")
    return given.shape, [it.encode() if isinstance(it, str) else it for it in elements]
