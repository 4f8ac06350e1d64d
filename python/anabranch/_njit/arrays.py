"""NumPy's arrays, as views of flat buffers: making them, and reading and writing them whole."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._control import cond
from anabranch._core import Array, apply
from anabranch._dtypes import DType
from anabranch._native import Prim
from anabranch._njit import heap
from anabranch._njit.bounds import narrowed
from anabranch._njit.numbers import both, integer, item_of, negation, operate, select, times
from anabranch._njit.run import UnsupportedError, refuse, require, run
from anabranch._njit.values import (
    INT,
    SIZES,
    Buffer,
    Layout,
    Scalar,
    View,
    is_same,
    scalar,
)

_SHARED = (
    "njit does not support writing to this array, which NumPy would share with an element of a"
    " list or with a rearranged array; store or rearrange a .copy() instead"
)


def operand(x: Any) -> Any:
    """An integer, as `anabranch.numpy` takes it."""
    return x.array if isinstance(x, Scalar) else x


def size_of(shape: Sequence[Any]) -> Any:
    return shape[0] if len(shape) == 1 else narrowed(functools.reduce(times, shape, 1), SIZES)


def packed_strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(size_of(shape[axis + 1 :]) for axis in range(len(shape)))


def shape_of(x: Array) -> tuple[Any, ...]:
    return tuple(n if isinstance(n, int) else scalar(n._item, INT, True, SIZES) for n in x.shape)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(is_same, a, b))


def _buffer(x: Array, shape: tuple[Any, ...], is_shared: Any = False) -> Buffer:
    x = Array._of(x._item)
    return Buffer(x if x.ndim == 1 else x.reshape(-1), is_shared, (shape, x))


def new(x: Array, shape: tuple[Any, ...] | None = None, *, is_shared: bool = False) -> View:
    """A new array with the elements of `x`."""
    shape = shape_of(x) if shape is None else shape
    cell = heap.new(_buffer(x, shape, is_shared))
    return View(cell, x.dtype, shape, packed_strides(shape), 0, Layout.WHOLE)


def result(x: Array, *, is_shared: bool = False) -> Any:
    """What NumPy gives for `x`: a number if it has no axes."""
    return new(x, is_shared=is_shared) if x.ndim else scalar(x._item, x.dtype, False)


def filled(shape: Any, value: Array) -> View:
    sizes = []
    for size in map(integer, shape):
        require(operate("greater_equal", size, 0), ValueError, "negative dimensions:", size)
        is_size = not isinstance(size, Scalar) or (
            size.bounds[0] >= 0 and size.bounds[1] <= SIZES[1]
        )
        sizes.append(size if is_size else narrowed(size, SIZES))
    return new(anp.broadcast_to(value, [operand(it) for it in sizes]), tuple(sizes))


def share(view: View) -> Array:
    """The elements, for a copy that NumPy would not make. Later writes are then refused."""
    heap.write(view.cell, heap.read(view.cell)._replace(is_shared=True))
    return read(view)


@dataclass(frozen=True)
class Sliced:
    parent: View
    axis: int
    start: Any
    length: Any
    step: int

    def read(self, whole: Array) -> Array:
        cut = Prim.slice(self.axis, self.step)
        return apply(cut, whole, operand(self.start), operand(self.length))

    def written(self, part: Array) -> Array:
        update = Prim.update_slice("set", self.axis, self.step)
        return apply(update, read(self.parent), part, operand(self.start))


@dataclass(frozen=True)
class Transposed:
    parent: View
    order: tuple[int, ...]

    def read(self, whole: Array) -> Array:
        return anp.transpose(whole, self.order)

    def written(self, part: Array) -> Array:
        return anp.transpose(part, np.argsort(self.order).tolist())


@dataclass(frozen=True)
class Reshaped:
    parent: View
    shape: tuple[Any, ...]

    def read(self, whole: Array) -> Array:
        return _in_shape(whole, self.shape)

    def written(self, part: Array) -> Array:
        return _in_shape(part, self.parent.shape)


def _in_shape(x: Array, shape: Sequence[Any]) -> Array:
    if x.ndim == len(shape) == 1 and isinstance(shape[0], Scalar):
        return x
    return x.reshape([operand(it) for it in shape])


def _positions(view: View) -> Array:
    """Where each element is in the buffer."""
    positions = anp.asarray(operand(view.offset), INT)
    for size, stride in zip(view.shape, view.strides, strict=True):
        steps = apply(Prim.iota("int64"), operand(size)) * operand(stride)
        positions = anp.expand_dims(positions, -1) + steps
    return positions


def _step(view: View) -> int | None:
    """The distance between neighbours in row-major order, if it is one constant."""
    if view.layout >= Layout.CONTIGUOUS:
        return 1
    is_line = view.ndim == 1 and isinstance(view.strides[0], int)
    return view.strides[0] or None if is_line else None


def read(view: View) -> Array:
    buffer: Buffer = heap.read(view.cell)
    if view.layout == Layout.WHOLE:
        if buffer.shaped and same_shape(buffer.shaped[0], view.shape):
            return buffer.shaped[1]
        return _in_shape(buffer.flat, view.shape)
    if step := _step(view):
        span = operand(view.offset), operand(size_of(view.shape))
        return _in_shape(apply(Prim.slice(0, step), buffer.flat, *span), view.shape)
    if view.source:
        part: Array = view.source.read(read(view.source.parent))
        return part
    return apply(Prim.gather(0), buffer.flat, _positions(view))


def writable(view: View) -> Array:
    buffer: Buffer = heap.read(view.cell)
    if buffer.is_shared is True:
        refuse(*_SHARED.removeprefix("njit does not support ").split("; "))
    require(negation(buffer.is_shared), UnsupportedError, _SHARED)
    return buffer.flat


def write(view: View, values: Array) -> None:
    """`values` has the view's dtype and shape."""
    flat = writable(view)
    if view.layout == Layout.WHOLE:
        return heap.write(view.cell, _buffer(values, view.shape))
    if step := _step(view):
        update = Prim.update_slice("set", 0, step)
        flat = apply(update, flat, _buffer(values, ()).flat, operand(view.offset))
    elif view.source:
        return write(view.source.parent, view.source.written(values))
    else:
        flat = apply(Prim.scatter("set", 0), flat, _positions(view), values)
    heap.write(view.cell, Buffer(flat))


def broadcast(values: Any, dtype: DType, shape: Sequence[Any]) -> Array:
    """A number or an `Array`, as it is stored into a part of this dtype and shape."""
    array = Array._of(item_of(values, dtype))
    if array.ndim > len(shape):
        array = array.reshape(array.shape[array.ndim - len(shape) :])
    sizes = [operand(it) for it in shape]
    if array.ndim < len(shape) or not any(isinstance(it, Scalar) for it in shape):
        return anp.broadcast_to(array, sizes)
    # Sizes that only the run knows mostly agree, and then nothing need be copied.
    agree = (operate("equal", *pair) for pair in zip(shape_of(array), shape, strict=True))
    fits = operand(functools.reduce(both, agree))
    fitted: Array = cond(fits, lambda: array, lambda: anp.broadcast_to(array, sizes))
    return fitted


def transposed(view: View, order: Sequence[int]) -> View:
    if list(order) == list(range(view.ndim)):
        return view
    shape, strides = (tuple(sizes[i] for i in order) for sizes in (view.shape, view.strides))
    source = Transposed(view, tuple(order))
    return replace(view, shape=shape, strides=strides, layout=Layout.STRIDED, source=source)


def reshaped(view: View, shape: Sequence[Any]) -> View:
    sizes, total = [integer(it) for it in shape], size_of(view.shape)
    for axis in [axis for axis, size in enumerate(sizes) if is_same(size, -1)][:1]:
        others = size_of([*sizes[:axis], *sizes[axis + 1 :]])
        divisor = select(operate("equal", others, 0), 1, others)
        sizes[axis] = operate("floor_divide", total, divisor)
    for size in sizes:
        require(operate("greater_equal", size, 0), ValueError, "negative dimensions:", size)
    fits = operate("equal", functools.reduce(times, sizes, 1), total)
    require(fits, ValueError, "cannot reshape an array of size", total)
    if view.layout == Layout.STRIDED or view.cell in run.conversion.unpacked:
        # NumPy gives a view or a copy, as the strides turn out.
        view = new(share(view), view.shape, is_shared=True)
    shape = tuple(narrowed(size, SIZES) for size in sizes)
    return replace(view, shape=shape, strides=packed_strides(shape), source=None)
