"""Python's lists.

While its length is known a list is a tuple of values. Once paths with different lengths meet, it is
`Grown`: one of the tracer's lists for each number or array in an element.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._control import fori_loop
from anabranch._core import Array, apply, asarray
from anabranch._dtypes import DType
from anabranch._native import Item, Op, Prim, Tracer
from anabranch._njit import arrays, heap, indexing, numbers
from anabranch._njit.run import fail, refuse, require
from anabranch._njit.values import (
    INT,
    SIZES,
    ListRef,
    Scalar,
    View,
    is_number,
    kind_name,
    scalar,
    type_of,
)
from anabranch._state import List

MAX_UNROLLED = 16
"""A longer list of numbers is `Grown` from the start."""


@dataclass(frozen=True)
class Column:
    """The type of a number, or of an array if it has a rank. An element is a tree of tuples."""

    dtype: DType
    weak: bool
    rank: int = 0


@dataclass(frozen=True, eq=False)
class Grown:
    element: Any
    columns: tuple[Item, ...]


def columns(tree: Any) -> list[Any]:
    return [it for part in tree for it in columns(part)] if isinstance(tree, tuple) else [tree]


def rebuilt(model: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(model, tuple):
        return next(leaves)
    parts = [rebuilt(part, leaves) for part in model]
    return tuple(parts) if type(model) is tuple else type(model)(*parts)


def _element_of(value: Any) -> Any:
    def column(it: Any) -> Column:
        if isinstance(it, View) and it.ndim:
            return Column(it.dtype, False, it.ndim)
        if not is_number(it):
            advice = "keep numbers, arrays or tuples in it; for a table use a 2-d array"
            refuse(f"{kind_name(it)} in a list whose length the run decides", advice)
        return Column(*type_of(it))

    return rebuilt(value, map(column, columns(value)))


def _joined(elements: Sequence[Any]) -> Any:
    def column(*all: Column) -> Column:
        if any(it.rank or all[0].rank for it in all) and len(set(all)) > 1:
            refuse("a list of arrays of several dtypes or ranks", "convert them to one")
        return Column(*numbers.common_type([(it.dtype, it.weak) for it in all]), all[0].rank)

    elements = list(dict.fromkeys(elements))
    if len({repr(rebuilt(it, itertools.repeat(0))) for it in elements}) != 1 or not columns(
        elements[0]
    ):
        refuse("a list with elements of several kinds", "use one list for each kind")
    return rebuilt(elements[0], map(column, *map(columns, elements)))


def common_element(contents: Sequence[Any], *others: Any) -> Any:
    of_grown = [it.element for it in contents if isinstance(it, Grown)]
    of_known = [_element_of(x) for it in contents if not isinstance(it, Grown) for x in it]
    return _joined([*of_grown, *of_known, *others])


def _apply(op: Op, *args: Any) -> Item:
    items = [it if isinstance(it, Item) else numbers.item_of(it, INT) for it in args]
    return Tracer.apply(op, items)[0]


def stacked(column: Column, item: Item) -> Array:
    return Array._of(_apply(Prim.list_stack(column.dtype.name), item, -1))


def of_rows(element: Any, stacks: Sequence[Array]) -> Grown:
    return Grown(element, tuple(_apply(Prim.list_from_tensor(), it._item, -1) for it in stacks))


def stacks(content: Grown) -> list[Array]:
    return list(map(stacked, columns(content.element), content.columns))


def _parts(value: Any, element: Any) -> list[Item]:
    return [
        arrays.share(it)._item if column.rank else numbers.item_of(it, column.dtype)
        for it, column in zip(columns(value), columns(element), strict=True)
    ]


def grown(content: Any, element: Any = None) -> Grown:
    """The same list, with elements of this type."""
    element = common_element([content]) if element is None else element
    wanted = columns(element)
    if isinstance(content, Grown):
        items = (
            item
            if old.dtype == new.dtype
            else of_rows(new, [stacked(old, item).astype(new.dtype)]).columns[0]
            for item, old, new in zip(
                content.columns, columns(content.element), wanted, strict=True
            )
        )
        return Grown(element, tuple(items))
    if content and all(is_number(it) and not isinstance(it, Scalar) for it in content):
        return of_rows(element, [asarray(np.array(content, element.dtype))])
    empty = (_apply(Prim.list_new(it.dtype.name, [0] * it.rank), 0, -1, -1) for it in wanted)
    result = Grown(element, tuple(empty))
    for value in content:
        result = _pushed(result, value)
    return result


def _pushed(content: Grown, value: Any) -> Grown:
    pairs = zip(content.columns, _parts(value, content.element), strict=True)
    return Grown(content.element, tuple(_apply(Prim.list_push(), *pair) for pair in pairs))


def _value(element: Any, items: Sequence[Item]) -> Any:
    def leaf(column: Column, item: Item) -> Any:
        if column.rank:
            return arrays.new(Array._of(item), is_shared=True)
        return scalar(item, column.dtype, column.weak)

    return rebuilt(element, map(leaf, columns(element), items))


def new(content: Any) -> ListRef:
    is_long = not isinstance(content, Grown) and len(content) > MAX_UNROLLED
    is_uniform = is_long and all(map(is_number, content)) and len(set(map(type_of, content))) == 1
    return ListRef(heap.new(grown(content) if is_uniform else content))


def of_array(x: Array, weak: bool) -> ListRef:
    return new(of_rows(Column(x.dtype, weak), [x]))


def repeated(content: Any, times: Any) -> ListRef:
    """`content * times`."""
    if not isinstance(content, Grown) and not isinstance(times, Scalar):
        return new(content * times)
    content, times = grown(content), arrays.operand(numbers.extreme(times, 0, greatest=True))
    if any(column.rank for column in columns(content.element)):
        refuse("repeating a list of arrays", "use an array with one more axis")
    return new(of_rows(content.element, [anp.tile(it, times) for it in stacks(content)]))


def length(ref: ListRef) -> Any:
    content = heap.read(ref.cell)
    if not isinstance(content, Grown):
        return len(content)
    return scalar(_apply(Prim.list_len(), content.columns[0]), INT, True, SIZES)


def _fitted(content: Any, value: Any) -> Grown:
    return grown(content, common_element([content, (value,)]))


def append(ref: ListRef, value: Any) -> None:
    content = heap.read(ref.cell)
    is_grown = isinstance(content, Grown)
    heap.write(ref.cell, _pushed(_fitted(content, value), value) if is_grown else (*content, value))


def get(ref: ListRef, index: Any) -> Any:
    content, place = heap.read(ref.cell), indexing.position(index, length(ref))
    if not isinstance(content, Grown):
        if not isinstance(place, Scalar):
            return content[place]
        if not content:
            fail(IndexError, "list index out of range")
        content = grown(content)
    pairs = zip(columns(content.element), content.columns, strict=True)
    items = [_apply(Prim.list_get(column.dtype.name), item, place, -1) for column, item in pairs]
    return _value(content.element, items)


def put(ref: ListRef, index: Any, value: Any) -> None:
    content, place = heap.read(ref.cell), indexing.position(index, length(ref))
    if not isinstance(content, Grown) and not isinstance(place, Scalar):
        return heap.write(ref.cell, (*content[:place], value, *content[place + 1 :]))
    content = _fitted(content, value)
    pairs = zip(content.columns, _parts(value, content.element), strict=True)
    items = tuple(_apply(Prim.list_set(), item, place, part) for item, part in pairs)
    heap.write(ref.cell, Grown(content.element, items))


def pop_last(ref: ListRef) -> Any:
    require(numbers.truth(length(ref)), IndexError, "pop from empty list")
    content = heap.read(ref.cell)
    if not isinstance(content, Grown):
        heap.write(ref.cell, content[:-1])
        return content[-1]
    pairs = [
        Tracer.apply(Prim.list_pop(column.dtype.name), [item, numbers.item_of(-1, INT)])
        for column, item in zip(columns(content.element), content.columns, strict=True)
    ]
    heap.write(ref.cell, Grown(content.element, tuple(rest for rest, _ in pairs)))
    return _value(content.element, [last for _, last in pairs])


def clear(ref: ListRef) -> None:
    heap.read(ref.cell)
    heap.write(ref.cell, ())


def copied(ref: ListRef) -> ListRef:
    return ListRef(heap.new(heap.read(ref.cell)))


def flattened(column: Column, item: Item) -> tuple[Array, Array]:
    """All the elements of a list of arrays, which may differ in shape, and a row for each shape."""
    arrays = List._of(item)

    def add(k: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        shape = apply(Prim.shape(), arrays[k])[None]
        return anp.append(so_far[0], arrays[k]), anp.concatenate([so_far[1], shape])

    empty = anp.zeros(0, column.dtype), anp.zeros((0, column.rank), INT)
    flat, shapes = fori_loop(0, arrays.length, add, empty)
    return flat, shapes
