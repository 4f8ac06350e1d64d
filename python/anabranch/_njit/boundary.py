"""Arguments on their way into a converted function, and results on their way out."""

import functools
from collections.abc import Callable, Hashable, Iterator, MutableSequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from anabranch._core import Array, asarray
from anabranch._njit import arrays, calls, hashing, heap, iteration, lists
from anabranch._njit.frames import present
from anabranch._njit.run import UnsupportedError, refuse, run
from anabranch._njit.tables import Dict, Set
from anabranch._njit.values import (
    PYTHON_DTYPES,
    Layout,
    ListRef,
    Maybe,
    Scalar,
    View,
    is_number,
    kind_name,
    scalar,
    type_of,
)
from anabranch._state import List

Builder = Callable[["Outcome"], Any]


class Arguments:
    """Some values, as the arrays that compiled code takes and a `key` for all else about them."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.given: list[Any] = []
        """Each number, array or list, as the caller has it."""
        self.arrays: list[Any] = []
        self.key = tuple(map(self.add, values))

    def add(self, x: Any) -> Any:
        kind = type(x)
        if kind in PYTHON_DTYPES:
            return self._leaf(x, x, ("number", PYTHON_DTYPES[kind], True))
        if isinstance(x, np.ndarray | Array | MutableSequence):
            for i, earlier in enumerate(self.given):
                if earlier is x:
                    return "again", i
        if isinstance(x, np.ndarray | np.generic) and not isinstance(x, str):
            if x.dtype.kind not in "biufc" or isinstance(x, np.ma.MaskedArray | np.matrix):
                raise TypeError(
                    f"njit takes plain arrays of numbers, not a {kind.__name__} of {x.dtype}"
                )
            dtype = x.dtype.newbyteorder("=") if not x.dtype.isnative else x.dtype
            if isinstance(x, np.generic):
                return self._leaf(x, np.asarray(x), ("number", dtype, False))
            return self._leaf(x, x, ("array", dtype, x.ndim, x.flags.c_contiguous))
        if isinstance(x, Array):
            key = ("array", x.dtype, x.ndim, True) if x.ndim else ("number", x.dtype, x._weak)
            return self._leaf(x, x, key)
        if isinstance(x, tuple):
            return "tuple", kind, tuple(map(self.add, x))
        if isinstance(x, MutableSequence):
            return self._list(x)
        if isinstance(x, int | float):
            return self.add(int(x) if isinstance(x, int) else float(x))
        if hasattr(x, "__array__") and not isinstance(x, type):
            return self.add(np.asarray(x))
        if not isinstance(x, Hashable):
            raise TypeError(f"njit cannot take a {kind.__name__}; pass its parts as a named tuple")
        return "constant", kind, x

    def _leaf(self, given: Any, array: Any, key: Any) -> Any:
        self.given.append(given)
        self.arrays.append(array)
        return key

    def _list(self, x: MutableSequence[Any]) -> Any:
        kinds = set(map(type, x))
        if not x or not all(issubclass(it, int | float | complex | np.number) for it in kinds):
            parts = tuple(map(self.add, x))
            return self._leaf(x, 0, ("list", parts))
        array = np.array(list(x))
        return self._leaf(x, array, ("numbers", array.dtype, kinds <= PYTHON_DTYPES.keys()))


def received(key: Any, params: Iterator[Array], made: list[Any]) -> Any:
    """The value that `key` describes. Each leaf is also added to `made`."""
    kind, *details = key
    if kind == "again":
        return made[details[0]]
    if kind == "constant":
        return run.conversion.outside.value(details[1])
    if kind == "tuple":
        parts = [received(it, params, made) for it in details[1]]
        return details[0](*parts) if hasattr(details[0], "_fields") else tuple(parts)
    if kind == "list":
        value: Any = ListRef(heap.new(tuple(received(it, params, made) for it in details[0])))
        next(params)
    elif kind == "numbers":
        value = lists.of_array(next(params), details[1])
    elif kind == "number":
        value = scalar(next(params)._item, *details)
    else:
        value = arrays.new(next(params))
        if not details[2]:
            run.conversion.unpacked.add(value.cell)
    made.append(value)
    return value


def is_changed(value: Any, before: Any) -> bool:
    """Whether an argument may have been written since its cell held `before`."""
    if not isinstance(value, View | ListRef):
        return False
    after = heap.read(value.cell)
    return after.flat is not before.flat if isinstance(value, View) else after is not before


class Outcome:
    """One call's arguments and the arrays that it gave."""

    def __init__(self, given: list[Any], results: list[Any]) -> None:
        self.given, self.results = given, results
        self.lists: dict[Any, list[Any]] = {}


class Exports:
    """Collects the arrays that compiled code must give, for the builders that it hands out."""

    def __init__(self, arguments: list[Any]) -> None:
        self.arrays: list[Array] = []
        self._arguments, self._buffers = arguments, dict[Any, Builder]()

    def _add(self, array: Array) -> Builder:
        position = len(self.arrays)
        self.arrays.append(array)
        return lambda outcome: outcome.results[position]

    def of(self, x: Any) -> Builder:
        if isinstance(x, Scalar | Array):
            get = self._add(x.array if isinstance(x, Scalar) else x)
            is_weak = isinstance(x, Scalar) and x.weak
            return (lambda it: get(it).item()) if is_weak else (lambda it: get(it)[()])
        if isinstance(x, Set):
            members = self.of(iteration.in_any_order(x))
            return lambda it: set(members(it))
        if isinstance(x, Dict):
            entries = self.of(calls.call(hashing.items, x))
            return lambda it: dict(entries(it))
        if isinstance(x, tuple):
            parts, make = [self.of(it) for it in x], getattr(x, "_make", tuple)
            return lambda it: make([part(it) for part in parts])
        if isinstance(x, Maybe):
            is_present, value = self.of(x.is_present), self.of(x.value)
            return lambda it: value(it) if is_present(it) else None
        if isinstance(x, View | ListRef):
            return self._view(x) if isinstance(x, View) else self._list(x)
        if hasattr(x, "is_local") or isinstance(x, slice):
            refuse(f"returning {kind_name(x)}", "return numbers, arrays, lists or tuples")
        return lambda _: x

    def _origin(self, x: View | ListRef) -> Builder:
        """Gives the position of the argument that has the same cell, or None."""
        flags = [
            (i, self.of(flag))
            for i, it in enumerate(self._arguments)
            if isinstance(it, View | ListRef)
            and (flag := heap.are_same(x.cell, it.cell)) is not False
        ]
        return lambda it: next((i for i, flag in flags if flag(it)), None)

    def _flat(self, view: View) -> Builder:
        if view.cell not in self._buffers:
            own = self._add(heap.read(view.cell).flat)
            twins = [
                (self.of(flag), get)
                for cell, get in self._buffers.items()
                if (flag := heap.are_same(view.cell, cell)) is not False
            ]
            self._buffers[view.cell] = lambda it: next((g for f, g in twins if f(it)), own)(it)
        return self._buffers[view.cell]

    def _view(self, view: View) -> Builder:
        origin, flat, shape = self._origin(view), self._flat(view), self.of(view.shape)
        place = None if view.layout == Layout.WHOLE else self.of((view.offset, view.strides))

        def build(outcome: Outcome) -> Any:
            base, sizes, argument = flat(outcome), shape(outcome), origin(outcome)
            offset, strides = place(outcome) if place else (0, None)
            if argument is not None and isinstance(given := outcome.given[argument], np.ndarray):
                is_whole = not place or (offset, strides) == (0, arrays.packed_strides(sizes))
                if is_whole and given.shape == sizes:
                    return given
                base = given.reshape(-1)
            if strides is None:
                return base if len(sizes) == 1 else base.reshape(sizes)
            return as_strided(base[max(offset, 0) :], sizes, [it * base.itemsize for it in strides])

        return build

    def _list(self, ref: ListRef) -> Builder:
        origin, elements = self._origin(ref), self.elements(ref)

        def build(outcome: Outcome) -> Any:
            if (argument := origin(outcome)) is not None:
                return outcome.given[argument]
            return outcome.lists.setdefault(ref.cell, elements(outcome))

        return build

    def elements(self, ref: ListRef) -> Builder:
        content = heap.read(ref.cell)
        if not isinstance(content, lists.Grown):
            known = self.of(content)
            return lambda it: list(known(it))
        columns = [
            self._column(*pair)
            for pair in zip(lists.columns(content.element), content.columns, strict=True)
        ]
        if not isinstance(content.element, tuple):
            return columns[0]
        rebuilt = functools.partial(lists.rebuilt, content.element)
        return lambda it: [
            rebuilt(iter(row)) for row in zip(*(get(it) for get in columns), strict=True)
        ]

    def _column(self, column: lists.Column, item: Any) -> Builder:
        if not column.rank:
            get = self._add(lists.stacked(column, item))
            return lambda it: get(it).tolist() if column.weak else list(get(it))
        flat, shapes = map(self._add, lists.flattened(column, item))

        def build(outcome: Outcome) -> Any:
            parts = np.split(flat(outcome), shapes(outcome).prod(1).cumsum())
            return [
                part.reshape(shape) for part, shape in zip(parts, shapes(outcome), strict=False)
            ]

        return build

    def update(self, position: int) -> Callable[[Outcome], None]:
        """What brings the caller's argument up to date."""
        value = self._arguments[position]
        get = self._flat(value) if isinstance(value, View) else self.elements(value)

        def write(outcome: Outcome) -> None:
            given, new = outcome.given[position], get(outcome)
            if isinstance(given, Array):
                given._item = asarray(new.reshape(given.shape))._item
            elif isinstance(given, np.ndarray):
                new = new.reshape(given.shape)
                if given.flags.writeable or not np.array_equal(given, new, equal_nan=True):
                    given[...] = new
            else:
                given.clear()
                given.extend(new)

        return write


def traced(x: Any) -> Any:
    """A result, for the transformation around the function."""
    x = present(x)
    if isinstance(x, View):
        return Array._of(arrays.read(x)._item)
    if isinstance(x, tuple) and not isinstance(x, Dict):
        return getattr(x, "_make", tuple)(map(traced, x))
    if isinstance(x, ListRef):
        content = heap.read(x.cell)
        if not isinstance(content, lists.Grown):
            return list(map(traced, content))
        if isinstance(content.element, tuple):
            refuse("returning a list of tuples to jit, grad or vmap", "return np.array() of it")
        return List._of(content.columns[0])
    if is_number(x):
        dtype, is_weak = type_of(x)
        return Array._of(
            x.item if isinstance(x, Scalar) else asarray(x)._item, is_weak and dtype.kind != "b"
        )
    if x is not None:
        refuse(f"returning {kind_name(x)} to jit, grad or vmap", "return numbers and arrays")
    return None


def require_apart(given: list[Any], written: list[int], name: str) -> None:
    """Each array is a buffer of its own here, so a write would not show in one that overlaps."""
    for i in written:
        for other in given if isinstance(given[i], np.ndarray) else ():
            if (
                other is not given[i]
                and isinstance(other, np.ndarray)
                and np.shares_memory(given[i], other)
            ):
                raise UnsupportedError(
                    f"{name} writes to an array that overlaps another of its arguments or globals;"
                    " pass a copy, or pass the whole array and slice it inside"
                )
