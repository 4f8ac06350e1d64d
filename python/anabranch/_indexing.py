"""NumPy's indexing, for reading and for functional updates. An index out of range is an error."""

from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import (
    Array,
    apply,
    asarray,
    product,
    promote,
    require,
    static_if_known,
)
from anabranch._dtypes import is_of_wider_kind, kind
from anabranch._native import Prim

_ALL = slice(None)


def _is_all(part: Any) -> bool:
    return isinstance(part, slice) and all(n is None for n in (part.start, part.stop, part.step))


def _parts(x: Array, index: Any) -> list[Any]:
    """Slices, None and integer arrays. An Ellipsis stays only to keep index arrays apart."""
    parts: list[Any] = []
    masks: list[tuple[Array, Any]] = []
    for part in index if isinstance(index, tuple) else (index,):
        if part is None or part is Ellipsis or isinstance(part, slice):
            parts.append(part)
            continue
        array = asarray(part, np.int64 if isinstance(part, list) and not part else None)
        if kind(array.dtype) not in "biu" or (array.dtype == bool and array.ndim == 0):
            raise IndexError(f"cannot index with a {array._item.type}")
        if array.dtype == bool:
            positions = anp.nonzero(array)
            masks += zip(positions, array.shape, strict=True)
            parts += positions
        else:
            parts.append(array if array.dtype in (np.int32, np.int64) else array.astype(np.int64))
    spare = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    if spare < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of {x.ndim} dimensions")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [_ALL] * spare or parts[at : at + 1]
    axes = [part for part in parts if part is not None and part is not Ellipsis]
    for positions_along, size in masks:
        actual = next(x.shape[i] for i, part in enumerate(axes) if part is positions_along)
        require(size == actual, "a mask does not have the shape of the array", size, actual)
    return parts


def _span(part: slice, size: Any) -> tuple[Any, Any, int]:
    """The first position, the length and the stride."""
    start, stop = (None if n is None else static_if_known(n) for n in (part.start, part.stop))
    stride = 1 if part.step is None else part.step.__index__()
    if not any(isinstance(n, Array) for n in (start, stop, size)):
        positions = range(size)[start:stop:stride]
        return positions.start, len(positions), stride
    low, high = (0, size) if stride > 0 else (-1, size - 1)

    def bound(n: Any, default: Any) -> Any:
        return default if n is None else anp.clip(anp.where(n < 0, n + size, n), low, high)

    first, end = (low, high) if stride > 0 else (high, low)
    first, end = bound(start, first), bound(stop, end)
    return first, anp.maximum(-((first - end) // stride), 0), stride


def _wrapped(index: Array, size: Any) -> Any:
    """What stays negative is out of range, and is reported as it was given."""
    index = index.astype(np.int64) if isinstance(size, Array) else index
    return anp.where((index < 0) & (index >= -size), index + size, index)


def _flat(indices: list[Array], sizes: tuple[Any, ...]) -> Any:
    """The positions in several axes, as positions in those axes merged."""
    if len(indices) == 1:
        return _wrapped(indices[0], sizes[0])
    flat = asarray(0, np.int64)
    for index, size in zip(indices, sizes, strict=True):
        position = _wrapped(index, size)
        require(
            (position >= 0) & (position < size),
            "an index is out of range for its size:",
            index,
            size,
        )
        flat = flat * size + position
    return flat


def read(x: Array, index: Any) -> Array:
    return _read(x, _parts(x, index))


def _read(x: Array, parts: list[Any]) -> Array:
    picked: dict[int, Array] = {}
    axis, weak = 0, x._weak
    for part in parts:
        if part is None:
            x = anp.expand_dims(x, axis)
        elif isinstance(part, Array):
            picked[axis] = part
        elif part is not Ellipsis and not _is_all(part):
            start, length, stride = _span(part, x.shape[axis])
            x = apply(Prim.slice(axis, stride), x, start, length)
        axis += part is not Ellipsis
    places = [i for i, part in enumerate(parts) if isinstance(part, Array)]
    together = not places or places[-1] - places[0] == len(places) - 1
    if all(index.ndim == 0 for index in picked.values()):
        for gone, (axis, index) in enumerate(picked.items()):
            x = apply(Prim.gather(axis - gone), x, _wrapped(index, x.shape[axis - gone]))
    else:
        first, count = min(picked) if together else 0, len(picked)
        x = anp.moveaxis(x, list(picked), range(first, first + count))
        before, sizes, after = (
            x.shape[:first],
            x.shape[first : first + count],
            x.shape[first + count :],
        )
        merged = x.reshape((*before, product(sizes), *after))
        x = apply(Prim.gather(first), merged, _flat(list(picked.values()), sizes))
    return Array._of(x._item, weak)


class Updates:
    """`x.at`, which takes an index."""

    def __init__(self, x: Array) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> "Update":
        return Update(self._x, index)


class Update:
    """`x.at[index]`. Each method gives a new array. Repeated indices are all applied, in order."""

    def __init__(self, x: Array, index: Any) -> None:
        self._x, self._index = x, index

    def get(self) -> Array:
        return self._x[self._index]

    def set(self, values: Any) -> Array:
        return self._apply("set", values)

    def add(self, values: Any) -> Array:
        return self._apply("add", values)

    def subtract(self, values: Any) -> Array:
        return self._apply("add", -promote(values, self._x)[0])

    def multiply(self, values: Any) -> Array:
        return self._apply("mul", values)

    def divide(self, values: Any) -> Array:
        return self._x / anp.ones_like(self._x).at[self._index].multiply(values)

    def max(self, values: Any) -> Array:
        return self._apply("max", values)

    def min(self, values: Any) -> Array:
        return self._apply("min", values)

    def _apply(self, combine: str, values: Any) -> Array:
        x, dtype = self._x, asarray(values).dtype
        if is_of_wider_kind(dtype, x.dtype):
            raise TypeError(f"cannot store {dtype} in an array of {x.dtype}; use .astype")
        values = asarray(values, x.dtype)
        if x.dtype == bool and combine != "set":
            counts = Update(x.astype(np.int8), self._index)
            return (counts.max if combine in ("add", "max") else counts.min)(values).astype(bool)
        return _update(x, _parts(x, self._index), combine, values)


def _update(x: Array, parts: list[Any], combine: str, values: Array) -> Array:
    chosen = [axis for axis, part in enumerate(parts) if not _is_all(part)] or [0]
    axis, count = chosen[0], len(chosen)
    part = parts[axis] if len(parts) == x.ndim > 0 else None
    if isinstance(part, slice) and count == 1:
        start, length, stride = _span(part, x.shape[axis])
        values = anp.broadcast_to(values, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
        return apply(Prim.update_slice(combine, axis, stride), x, values, start)
    indices = parts[axis : axis + count]
    if part is not None and all(isinstance(index, Array) for index in indices):
        before, sizes, after = x.shape[:axis], x.shape[axis : axis + count], x.shape[axis + count :]
        flat = _flat(indices, sizes)
        values = anp.broadcast_to(values, (*before, *flat.shape, *after))
        merged = x.reshape((*before, product(sizes), *after))
        return apply(Prim.scatter(combine, axis), merged, flat, values).reshape(x.shape)
    if part is not None and all(not isinstance(it, Array) or it.ndim == 0 for it in parts):
        # Takes out the block along the first axis, updates that, and puts it back.
        outer = [*parts[: axis + 1], *[_ALL] * (x.ndim - axis - 1)]
        inner = [*parts[:axis], *[_ALL] * isinstance(part, slice), *parts[axis + 1 :]]
        return _update(x, outer, "set", _update(_read(x, outer), inner, combine, values))
    positions = _read(anp.arange(x.size).reshape(x.shape), parts)
    values = anp.broadcast_to(values, positions.shape)
    return apply(Prim.scatter(combine, 0), x.ravel(), positions, values).reshape(x.shape)
