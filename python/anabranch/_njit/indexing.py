"""Subscripts of arrays. Integers and slices give views, and arrays of indices give copies."""

from dataclasses import replace
from typing import Any

from anabranch import numpy as anp
from anabranch._core import Array, apply
from anabranch._native import Prim, Tracer
from anabranch._njit import arrays, heap
from anabranch._njit.bounds import below, is_below, narrowed
from anabranch._njit.numbers import (
    convert,
    elementwise,
    extreme,
    integer,
    item_of,
    minus,
    operate,
    plus,
    require_within,
    select,
    times,
    truncated,
)
from anabranch._njit.run import Cell, fail, refuse, require, run
from anabranch._njit.values import (
    BOOL,
    COUNTED,
    INT,
    SIZES,
    Buffer,
    Layout,
    Scalar,
    View,
    bounds_of,
    is_number,
    is_same,
    scalar,
    type_of,
)

_GATHER, _SCATTER, _KEEP = Prim.gather(0), Prim.scatter("set", 0), Prim.keep()
_UNSIGNED = anp.dtype("uint64")


def position(index: Any, size: Any, *, is_checked_later: bool = False) -> Any:
    """`index` counted from the start. The run fails unless it is in range."""
    key = index if isinstance(index, Scalar) else int(index), size
    if key in run.positions:
        return run.positions[key]
    place = index = integer(index)
    if bounds_of(index)[0] < 0:
        place = select(operate("less", index, 0), plus(index, size), index)
    if is_checked_later:
        return place
    message = "an index is out of bounds for its size:"
    if not isinstance(place, Scalar) and not isinstance(size, Scalar):
        require(0 <= place < size, IndexError, message, index, size)
    elif bounds_of(index)[0] < 0 or not is_below(index, size):
        # A negative one is then larger than any size.
        pair = [Array._of(item_of(it, INT)).astype(_UNSIGNED) for it in (place, size)]
        require(scalar(elementwise("less", pair)[0], BOOL, True), IndexError, message, index, size)
    place = narrowed(place, SIZES, below(size) if isinstance(size, Scalar) else None)
    run.positions[key] = place
    return place


def span(part: slice, size: Any) -> tuple[Any, Any, Any]:
    """The first position, the length and the step of a slice."""
    start, stop, step = (
        it if it is None else integer(it) for it in (part.start, part.stop, part.step)
    )
    step = 1 if step is None else step
    require(operate("not_equal", step, 0), ValueError, "slice step cannot be zero")
    falls = operate("less", step, 0)
    low, high = select(falls, -1, 0), select(falls, minus(size, 1), size)

    def clipped(n: Any) -> Any:
        if bounds_of(n)[0] < 0:
            n = select(operate("less", n, 0), extreme(plus(n, size), low, greatest=True), n)
        return narrowed(
            n if is_below(n, size) else extreme(n, high, greatest=False), (-1, SIZES[1])
        )

    first = select(falls, high, low) if start is None else clipped(start)
    end = select(falls, low, high) if stop is None else clipped(stop)
    return first, count(first, end, step), step


def count(start: Any, stop: Any, step: Any) -> Any:
    """The length of a range."""
    if is_same(step, 1) or is_same(step, -1):
        steps = minus(stop, start) if step == 1 else minus(start, stop)
    else:
        steps = minus(0, operate("floor_divide", minus(start, stop), step, wraps=True))
    return steps if bounds_of(steps)[0] >= 0 else extreme(steps, 0, greatest=True)


def _without(sizes: tuple[Any, ...], axis: int, *instead: Any) -> tuple[Any, ...]:
    return (*sizes[:axis], *instead, *sizes[axis + 1 :])


def _picked(view: View, axis: int, index: Any) -> View:
    offset = plus(view.offset, times(position(index, view.shape[axis]), view.strides[axis]))
    layout = min(view.layout, Layout.STRIDED if axis else Layout.CONTIGUOUS)
    shape, strides = _without(view.shape, axis), _without(view.strides, axis)
    return View(view.cell, view.dtype, shape, strides, offset, layout)


def _sliced(view: View, axis: int, part: slice) -> View:
    bounds = part.start, part.stop, part.step
    if all(it is None for it in bounds):
        return view
    start, length, step = span(part, view.shape[axis])
    length, stride = narrowed(length, SIZES), view.strides[axis]
    is_packed = axis == 0 and is_same(step, 1)
    # With traced bounds the parent may be far larger than the part.
    is_cut = not any(isinstance(it, Scalar) for it in bounds)
    return replace(
        view,
        shape=_without(view.shape, axis, length),
        strides=_without(view.strides, axis, times(stride, step)),
        offset=plus(view.offset, times(start, stride)),
        layout=min(view.layout, Layout.CONTIGUOUS if is_packed else Layout.STRIDED),
        source=arrays.Sliced(view, axis, start, length, step) if is_cut else None,
    )


def _expanded(view: View, axis: int) -> View:
    shape = (*view.shape[:axis], 1, *view.shape[axis:])
    strides = (*view.strides[:axis], 0, *view.strides[axis:])
    return replace(view, shape=shape, strides=strides, source=arrays.Reshaped(view, shape))


def part_of(view: View, parts: tuple[Any, ...]) -> View:
    """Basic indexing."""
    spare, axis = view.ndim - sum(it is not None and it is not Ellipsis for it in parts), 0
    if spare < 0:
        fail(IndexError, f"too many indices for an array of {view.ndim} dimensions")
    for part in parts:
        if part is Ellipsis:
            axis += spare
        elif part is None or isinstance(part, slice):
            view = _expanded(view, axis) if part is None else _sliced(view, axis, part)
            axis += 1
        elif is_number(part) and type_of(part)[0] != BOOL:
            view = _picked(view, axis, part)
        else:
            refuse("this kind of index", "use integers, slices, or arrays of integers or bools")
    return view


def _element(view: View, parts: tuple[Any, ...]) -> Any:
    """Where in the buffer the element is, if `parts` name just one."""
    is_integer = (is_number(it) and type_of(it)[0].kind in "iu" for it in parts)
    if len(parts) != view.ndim or not all(is_integer):
        return None
    offset = view.offset
    for axis, (index, size, stride) in enumerate(zip(parts, view.shape, view.strides, strict=True)):
        # The buffer's own check serves for the first axis of a whole array.
        is_tame = view.ndim == 1 or max(map(abs, bounds_of(index))) <= COUNTED
        is_traced = isinstance(index, Scalar) or isinstance(size, Scalar)
        is_checked = axis == 0 and view.layout == Layout.WHOLE and is_tame and is_traced
        offset = plus(offset, times(position(index, size, is_checked_later=is_checked), stride))
    return offset


def _is_advanced(parts: tuple[Any, ...]) -> bool:
    return any(isinstance(part, Array) for part in parts)


def _plain(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """The index as `Array` takes it."""

    def plain(part: Any) -> Any:
        if isinstance(part, slice):
            return slice(*map(arrays.operand, (part.start, part.stop, part.step)))
        return arrays.operand(part)

    return tuple(map(plain, parts))


def _lent(view: View, parts: tuple[Any, ...]) -> Cell | None:
    """The variable that stands for this element during a trip of a `prange` loop."""
    content = run.state[view.cell]
    is_lent = isinstance(content, heap.Lent) and view.layout == Layout.WHOLE and view.ndim == 1
    return content.element if is_lent and len(parts) == 1 and parts[0] is content.index else None


def read(view: View, parts: tuple[Any, ...]) -> Any:
    """Arrays among `parts` are `Array`s."""
    if variable := _lent(view, parts):
        return run.state[variable]
    if (offset := _element(view, parts)) is not None:
        element = Tracer.apply(_GATHER, [heap.read(view.cell).flat._item, item_of(offset, INT)])
        Tracer.apply(_KEEP, element)
        return scalar(element[0], view.dtype, False)
    if _is_advanced(parts):
        return arrays.result(arrays.read(view)[_plain(parts)])
    return part_of(view, parts)


def stored(value: Any, dtype: Any) -> Any:
    """A number, as an element of this dtype."""
    kind = type_of(value)[0].kind
    if kind == "c" and dtype.kind not in "cb":
        refuse(f"storing a complex number in an array of {dtype}", "store its .real")
    if kind == "f" and dtype.kind in "iu" and dtype != _UNSIGNED:
        value = truncated(value)
    elif isinstance(value, Scalar) and kind in "iu" and dtype.kind == "i":
        require_within(value, dtype)
    return convert(value, dtype)


def write(view: View, parts: tuple[Any, ...], values: Any) -> None:
    """`values` is a number or an `Array`."""
    if is_number(values):
        values = stored(values, view.dtype)
        if variable := _lent(view, parts):
            return run.state.update({variable: values})
        if (offset := _element(view, parts)) is not None:
            operands = (
                arrays.writable(view)._item,
                item_of(offset, INT),
                item_of(values, view.dtype),
            )
            return heap.write(view.cell, Buffer(Array._of(Tracer.apply(_SCATTER, [*operands])[0])))
    if not _is_advanced(parts):
        part = part_of(view, parts)
        return arrays.write(part, arrays.broadcast(values, view.dtype, part.shape))
    whole, values = arrays.read(view), Array._of(item_of(values, view.dtype))
    mask = parts[0]
    if len(parts) == 1 and mask.dtype == bool and mask.ndim == view.ndim and not values.ndim:
        for ours, theirs in zip(view.shape, arrays.shape_of(mask), strict=True):
            message = "a mask does not have the shape of the array:"
            require(operate("equal", ours, theirs), IndexError, message, theirs, ours)
        return arrays.write(view, apply(Prim.select(), mask, values, whole))
    arrays.write(view, whole.at[_plain(parts)].set(values))
