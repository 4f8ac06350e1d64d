"""NumPy's functions. The makers and views of arrays are here; the rest are `anabranch.numpy`'s."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import Array, normalize_axes, normalize_axis
from anabranch._njit import (
    arrays,
    calls,
    heap,
    indexing,
    iteration,
    lists,
    numbers,
    operators,
    recipes,
)
from anabranch._njit.bounds import is_below
from anabranch._njit.operators import as_array
from anabranch._njit.run import UnsupportedError, refuse, require
from anabranch._njit.values import (
    Layout,
    ListRef,
    Scalar,
    View,
    is_number,
    is_same,
    type_of,
)

Function = Callable[..., Any]

# fmt: off
_MAY_SHARE = {
    "array_split", "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_to", "diagonal",
    "imag", "matrix_transpose", "real", "split", "unstack",
}
"""NumPy gives views where we give copies."""
_PROMOTING = {
    "append", "clip", "column_stack", "concat", "concatenate", "convolve", "correlate", "cross",
    "dot", "hstack", "inner", "kron", "outer", "solve", "stack", "vdot", "vstack",
}
"""In `anabranch.numpy` an integer array would not widen a float one."""
# fmt: on


def _plain(x: Any, read: Function = arrays.read) -> Any:
    """As `anabranch.numpy` takes it."""
    if isinstance(x, View):
        return read(x)
    if isinstance(x, ListRef):
        content = heap.read(x.cell)
        return as_array(x) if isinstance(content, lists.Grown) else list(_plain(content, read))
    if isinstance(x, tuple):
        return lists.rebuilt(x, (_plain(it, read) for it in lists.columns(x)))
    return as_array(x) if isinstance(x, iteration.Range) else arrays.operand(x)


def _converted(x: Any, is_shared: bool = False) -> Any:
    if isinstance(x, Array):
        return arrays.result(x, is_shared=is_shared)
    if isinstance(x, list):
        return lists.new(_converted(tuple(x), is_shared))
    if isinstance(x, tuple):
        return lists.rebuilt(x, (_converted(it, is_shared) for it in lists.columns(x)))
    return x


def through_arrays(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A function of `Array`s."""
    return _converted(function(*_plain(args), **{key: _plain(it) for key, it in kwargs.items()}))


def _sharing(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _converted(function(*_plain(args, arrays.share), **kwargs), is_shared=True)


def _promoting(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    def promoted(xs: Any) -> list[Any]:
        given = [x.dtype for x in xs if isinstance(x, Array) and not x._weak]
        return [
            x.astype(np.result_type(*given))
            if isinstance(x, Array) and not x._weak
            else type(x)(promoted(x))
            if isinstance(x, tuple | list)
            else x
            for x in xs
        ]

    return through_arrays(lambda *xs, **named: function(*promoted(xs), **named), *args, **kwargs)


def _ufunc(ufunc: np.ufunc, *args: Any, out: Any = None) -> Any:
    args, out = args[: ufunc.nin], args[ufunc.nin] if len(args) > ufunc.nin else out
    if all(is_number(x) and not isinstance(x, Scalar) for x in args):
        result = numbers.known(ufunc, *args)
    else:
        result = operators.ufunc(ufunc.__name__, *args)
    return result if out is None else operators.store(out, result)


def _shape(shape: Any) -> list[Any]:
    return [shape] if is_number(shape) else iteration.known(shape)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> View:
    return arrays.filled(_shape(shape), as_array(fill_value, dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> View:
    x = asarray(x)
    return full(
        x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype
    )


def _filler(value: int) -> Function:
    def fill(shape: Any, dtype: Any = None) -> View:
        return full(shape, value, float if dtype is None else dtype)

    return fill


def _filler_like(value: int) -> Function:
    def fill(x: Any, dtype: Any = None, *, shape: Any = None) -> View:
        return full_like(x, value, dtype, shape=shape)

    return fill


def array(x: Any, dtype: Any = None) -> View:
    return arrays.new(as_array(x, dtype), x.shape if isinstance(x, View) else None)


def asarray(x: Any, dtype: Any = None) -> View:
    return x if isinstance(x, View) and (dtype is None or x.dtype == dtype) else array(x, dtype)


def ascontiguousarray(x: Any, dtype: Any = None) -> View:
    x = asarray(x, dtype)
    return x if x.layout > Layout.STRIDED else arrays.reshaped(x, x.shape)


def arange(*args: Any, dtype: Any = None) -> View:
    args, dtype = args[:3], args[3] if len(args) > 3 else dtype
    values = functools.partial(anp.arange, dtype=dtype)(*map(arrays.operand, args))
    has_size = len(args) == 1 and type_of(args[0])[0].kind == "i" and is_below(-1, args[0])
    return arrays.new(values, (numbers.integer(args[0]),) if has_size else None)


def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> View:
    if not isinstance(num, Scalar):
        return arrays.new(
            anp.linspace(as_array(start, float), as_array(stop, float), num, endpoint)
        )
    first, last = (as_array(operators.as_number(it), float) for it in (start, stop))
    count = arrays.filled([num], first).shape[0].array
    steps, k = anp.maximum(count - int(endpoint), 1), anp.arange(count)
    points = k.astype(float) * ((last - first) / steps) + first
    return arrays.new(anp.where(k == steps, last, points))


def reshape(x: Any, *shape: Any) -> View:
    return arrays.reshaped(asarray(x), _shape(shape[0]) if len(shape) == 1 else shape)


def transpose(x: Any, *axes: Any) -> View:
    x = asarray(x)
    order = axes[0] if len(axes) == 1 and not is_number(axes[0]) else axes
    order = normalize_axes(iteration.known(order), x.ndim) if order else range(x.ndim)[::-1]
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return arrays.transposed(x, order)


def _permuting(function: Function) -> Function:
    def permute(x: View, *args: Any) -> View:
        return transpose(x, function(np.empty(range(x.ndim)), *args).shape)

    return permute


def flip(x: View, axis: Any = None) -> View:
    axes = normalize_axes(axis, x.ndim)
    steps = (-1 if it in axes else None for it in range(x.ndim))
    return indexing.part_of(x, tuple(slice(None, None, step) for step in steps))


def expand_dims(x: View, axis: int) -> View:
    return indexing.part_of(x, (*[slice(None)] * normalize_axis(axis, x.ndim + 1), None))


def squeeze(x: View, axis: Any = None) -> View:
    for size in x.shape if axis is None else ():
        if isinstance(size, Scalar):
            message = "njit does not support a rank that the run decides; give squeeze its axis"
            require(numbers.operate("not_equal", size, 1), UnsupportedError, message)
    units = [i for i, size in enumerate(x.shape) if is_same(size, 1)]
    axes = units if axis is None else normalize_axes(axis, x.ndim)
    for size in (x.shape[i] for i in axes):
        require(
            numbers.operate("equal", size, 1), ValueError, "cannot squeeze an axis of size", size
        )
    return indexing.part_of(x, tuple(0 if i in axes else slice(None) for i in range(x.ndim)))


def diag(x: Any, k: int = 0) -> Any:
    x = asarray(x)
    return calls.call(recipes.diagonal_matrix, x, k) if x.ndim == 1 else _sharing(anp.diag, x, k)


def where(condition: Any, *choices: Any) -> Any:
    if choices:
        dtype, _ = numbers.common_type(
            [type_of(x) if is_number(x) else (as_array(x).dtype, False) for x in choices]
        )
        choices = tuple(arrays.new(as_array(x, dtype)) for x in choices)
    return through_arrays(anp.where, condition, *choices)


def dot(a: Any, b: Any) -> Any:
    is_product = all(isinstance(x, View) and x.ndim in (1, 2) for x in (a, b))
    return operators.ufunc("matmul", a, b) if is_product else _promoting(anp.dot, a, b)


def _ordering(function: Function) -> Function:
    def order(x: Any, axis: Any = -1, kind: Any = None) -> Any:
        """Ours is always stable."""
        return through_arrays(function, x, axis)

    return order


def fill_diagonal(x: View, value: Any) -> None:
    if x.ndim != 2:
        refuse("fill_diagonal on other than a matrix", "write a loop")
    size, stride = numbers.extreme(*x.shape, greatest=False), numbers.plus(*x.strides)
    operators.set_item(
        View(x.cell, x.dtype, (size,), (stride,), x.offset, Layout.STRIDED), ..., value
    )


def cast(dtype: Any, x: Any = 0) -> Any:
    """`np.float32(x)` and the like."""
    if not is_number(x):
        return asarray(x, dtype)
    if not isinstance(x, Scalar):
        return numbers.known(dtype, x)
    is_truncated = x.dtype.kind == "f" and x.weak and np.dtype(dtype).kind in "iu"
    return numbers.convert(numbers.truncated(x) if is_truncated else x, np.dtype(dtype))


OWN: dict[str, Function] = {
    **{it.__name__: it for it in (full, full_like, array, asarray, ascontiguousarray, arange)},
    **{it.__name__: it for it in (linspace, reshape, transpose, flip, expand_dims, diag, where)},
    **{name: _filler(int(name == "ones")) for name in ("zeros", "empty", "ones")},
    **{f"{name}_like": _filler_like(int(name == "ones")) for name in ("zeros", "empty", "ones")},
    **{name: _permuting(getattr(np, name)) for name in ("swapaxes", "moveaxis")},
    **{name: _ordering(getattr(anp, name)) for name in ("sort", "argsort")},
    "dot": dot,
    "squeeze": squeeze,
    "fill_diagonal": fill_diagonal,
    "copy": array,
    "copyto": lambda target, values: operators.store(target, values) and None,
    "ravel": lambda x: reshape(x, -1),
    "flipud": lambda x: flip(x, 0),
    "fliplr": lambda x: flip(x, 1),
    "shape": lambda x: asarray(x).shape,
    "ndim": lambda x: asarray(x).ndim,
    "size": lambda x: arrays.size_of(asarray(x).shape),
    "ndindex": iteration.positions,
    "ndenumerate": iteration.indexed,
}


def counterparts() -> dict[Any, Function]:
    """By NumPy's function."""
    found: dict[Any, Function] = {}
    for theirs, ours in ((np, anp), (np.linalg, anp.linalg), (np.fft, anp.fft)):
        for name, function in vars(ours).items():
            original = vars(theirs).get(name)
            if name.startswith("_") or not callable(original) or isinstance(original, type):
                continue
            if isinstance(original, np.ufunc) and original.nout == 1:
                found[original] = functools.partial(_ufunc, original)
                continue
            way = _sharing if name in _MAY_SHARE else _promoting if name in _PROMOTING else None
            found[original] = functools.partial(way or through_arrays, function)
    for dtype in {np.dtype(code).type for code in "?bhilqBHILQefdFD"}:
        found[dtype] = functools.partial(cast, dtype)
    return found | {getattr(np, name): function for name, function in OWN.items()}
