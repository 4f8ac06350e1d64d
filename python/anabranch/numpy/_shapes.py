"""Making arrays, and rearranging their elements."""

import builtins
import itertools
import operator
from typing import Any

import numpy as np

from anabranch._core import (
    Array,
    apply,
    asarray,
    normalize_axes,
    normalize_axis,
    product,
    promote,
    require,
    shape_operand,
    shape_tuple,
    static_if_known,
    wide_integers,
)
from anabranch._dtypes import is_inexact, working
from anabranch._native import Library, Prim
from anabranch.numpy._elementwise import (
    ceil,
    floor,
    in_working_precision,
    isfinite,
    maximum,
    minimum,
    where,
)

# fmt: off
__all__ = [
    "append", "arange", "argwhere", "array_split", "atleast_1d", "atleast_2d", "block",
    "broadcast_arrays", "broadcast_to", "column_stack", "concat", "concatenate", "diag", "diagonal",
    "diff", "empty", "empty_like", "expand_dims", "eye", "flatnonzero", "flip", "fliplr", "flipud",
    "full", "full_like", "hstack", "identity", "linspace", "logspace", "matrix_transpose",
    "meshgrid", "moveaxis", "ndim", "nonzero", "ones", "ones_like", "pad", "ravel", "repeat",
    "reshape", "roll", "shape", "size", "split", "squeeze", "stack", "swapaxes", "take",
    "take_along_axis", "tile", "transpose", "tri", "tril", "triu", "unravel_index", "unstack",
    "vstack", "zeros", "zeros_like",
]
# fmt: on


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    return apply(Prim.broadcast(), asarray(fill_value, dtype), shape_operand(shape))


def zeros(shape: Any, dtype: Any = float) -> Array:
    return full(shape, 0, np.dtype(dtype))


def ones(shape: Any, dtype: Any = float) -> Array:
    return full(shape, 1, np.dtype(dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Array:
    x = asarray(x)
    filled = full(x.shape, fill_value, x.dtype if dtype is None else dtype)
    return Array._of(filled._item, x._weak and dtype is None)


def zeros_like(x: Any, dtype: Any = None) -> Array:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Array:
    return full_like(x, 1, dtype)


empty, empty_like = zeros, zeros_like


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    """The bounds may be traced, and the length then depends on the data."""
    start, stop = (0, start) if stop is None else (start, stop)
    given = [asarray(x) for x in (start, stop, 1 if step is None else step)]
    if any(is_inexact(x.dtype) for x in given):
        start, stop, step = promote(*given)
        count = ceil(in_working_precision(lambda a, b, c: (b - a) / c, start, stop, step))
        require(isfinite(count), "arange cannot count from, to and by", start, stop, step)
    else:
        for x in given:
            require(x.dtype != np.uint64 or x <= 2**63 - 1, "arange counts in int64, not to", x)
        start, stop, step = wide = [wide_integers(x) for x in given]
        is_known = all(x._item.is_known for x in wide)
        count = asarray(len(range(*wide))) if is_known else -((start - stop) // step)
    dtype = start.dtype if dtype is None else np.dtype(dtype)
    # As in NumPy, the first two elements are converted, and the others follow from them.
    first, second = (x.astype(working(dtype)) for x in (start, start + step))
    positions = apply(Prim.iota(first.dtype.name), maximum(count, 0).astype(np.int64))
    return asarray(positions * (second - first) + first, dtype)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Array:
    num = operator.index(num)
    steps = builtins.max(num - bool(endpoint), 1)

    def points(start: Array, stop: Array) -> Any:
        start, stop = broadcast_arrays(start, stop)
        positions = apply(Prim.iota("int64"), num).reshape((num, *[1] * start.ndim))
        span = stop - start
        step = span / steps
        offsets = where(step == 0, positions.astype(span.dtype) / steps * span, positions * step)
        return where(positions == steps, stop, offsets + start)

    result = in_working_precision(points, start, stop)
    return asarray(result if dtype is None or is_inexact(np.dtype(dtype)) else floor(result), dtype)


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Array:
    def points(start: Array, stop: Array, base: Array) -> Any:
        start, stop, base = broadcast_arrays(start, stop, base)
        return base ** linspace(start, stop, num, endpoint)

    return asarray(in_working_precision(points, start, stop, base), dtype)


def tri(n: Any, m: Any = None, k: int = 0, dtype: Any = float) -> Array:
    return (_positions(n)[:, None] + k >= _positions(n if m is None else m)).astype(dtype)


def eye(n: Any, m: Any = None, k: int = 0, dtype: Any = float) -> Array:
    return (_positions(n)[:, None] + k == _positions(n if m is None else m)).astype(dtype)


def _positions(count: Any) -> Array:
    return apply(Prim.iota("int64"), static_if_known(count))


def identity(n: Any, dtype: Any = float) -> Array:
    return eye(n, dtype=dtype)


def shape(x: Any) -> tuple[Any, ...]:
    return asarray(x).shape


def ndim(x: Any) -> int:
    return asarray(x).ndim


def size(x: Any) -> Any:
    return asarray(x).size


def reshape(x: Any, shape: Any) -> Array:
    return asarray(x).reshape(shape)


def ravel(x: Any) -> Array:
    return reshape(x, -1)


def broadcast_to(x: Any, shape: Any) -> Array:
    return apply(Prim.broadcast(), x, shape_operand(shape), weak=asarray(x)._weak)


def broadcast_arrays(*xs: Any) -> list[Array]:
    common = builtins.sum((zeros(shape(x), bool) for x in xs), zeros((), bool)).shape
    return [broadcast_to(x, common) for x in xs]


def transpose(x: Any, axes: Any = None) -> Array:
    x = asarray(x)
    order = list(range(x.ndim))[::-1] if axes is None else normalize_axes(axes, x.ndim)
    return apply(Prim.transpose(order), x, weak=x._weak)


def moveaxis(x: Any, source: Any, destination: Any) -> Array:
    sources, destinations = normalize_axes(source, ndim(x)), normalize_axes(destination, ndim(x))
    order = [axis for axis in range(ndim(x)) if axis not in sources]
    for to, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(to, axis)
    return transpose(x, order)


def swapaxes(x: Any, axis1: int, axis2: int) -> Array:
    order = list(range(ndim(x)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, order)


def matrix_transpose(x: Any) -> Array:
    return swapaxes(x, -1, -2)


def expand_dims(x: Any, axis: Any) -> Array:
    sizes = list(shape(x))
    for new in sorted(normalize_axes(axis, len(sizes) + len(shape_tuple(axis)))):
        sizes.insert(new, 1)
    return reshape(x, sizes)


def squeeze(x: Any, axis: Any = None) -> Array:
    sizes = shape(x)
    units = [i for i, size in enumerate(sizes) if isinstance(size, int) and size == 1]
    gone = units if axis is None else normalize_axes(axis, len(sizes))
    for i in gone:
        require(sizes[i] == 1, "cannot squeeze out an axis of size", sizes[i])
    return reshape(x, [size for i, size in enumerate(sizes) if i not in gone])


def atleast_1d(x: Any) -> Array:
    return expand_dims(x, range(1 - ndim(x)))


def atleast_2d(x: Any) -> Array:
    return expand_dims(x, range(2 - ndim(x)))


def concatenate(arrays: Any, axis: int | None = 0) -> Array:
    if axis is None:
        return concatenate([ravel(x) for x in arrays])
    parts = promote(*arrays)
    return apply(Prim.concat(normalize_axis(axis, parts[0].ndim)), *parts)


concat = concatenate


def stack(arrays: Any, axis: int = 0) -> Array:
    return concatenate([expand_dims(x, axis) for x in arrays], axis)


def hstack(arrays: Any) -> Array:
    parts = [atleast_1d(x) for x in arrays]
    return concatenate(parts, int(parts[0].ndim > 1))


def vstack(arrays: Any) -> Array:
    return concatenate([atleast_2d(x) for x in arrays])


def column_stack(arrays: Any) -> Array:
    return concatenate([x if ndim(x) > 1 else reshape(x, (-1, 1)) for x in arrays], 1)


def block(arrays: Any) -> Array:
    """The innermost lists are joined along the last axis, and so on outwards."""

    def depth(tree: Any) -> int:
        return 1 + depth(tree[0]) if isinstance(tree, list) else 0

    if not isinstance(arrays, list):
        return asarray(arrays)
    parts = [block(part) for part in arrays]
    rank = builtins.max(depth(arrays), *(part.ndim for part in parts))
    return concatenate([expand_dims(x, range(rank - x.ndim)) for x in parts], -depth(arrays))


def append(x: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate([x, values], axis)


def _along(x: Any, axis: int, index: Any) -> Array:
    return asarray(x)[(*[slice(None)] * normalize_axis(axis, ndim(x)), index)]


def unstack(x: Any, axis: int = 0) -> tuple[Array, ...]:
    return tuple(_along(x, axis, i) for i in range(shape(x)[axis]))


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts, total = indices_or_sections, shape(x)[axis]
    if ndim(cuts) == 0:
        cuts = _sections(cuts)
        if total % cuts:
            raise ValueError(f"cannot split {total} positions into {cuts} equal parts")
        cuts = [total // cuts * i for i in range(1, cuts)]
    return [_along(x, axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    sections = _sections(indices_or_sections)
    each, spare = divmod(shape(x)[axis], sections)
    return split(x, [each * i + builtins.min(i, spare) for i in range(1, sections)], axis)


def _sections(count: Any) -> int:
    if count <= 0:
        raise ValueError(f"cannot split an array into {count} parts")
    return operator.index(count)


def take(x: Any, indices: Any, axis: int | None = None) -> Array:
    if not isinstance(indices, Array) or indices.dtype == bool:
        indices = wide_integers(indices)
    return ravel(x)[indices] if axis is None else _along(x, axis, indices)


def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Array:
    grid = list(meshgrid(*map(arange, shape(x)), indexing="ij", sparse=True))
    grid[axis] = indices = asarray(indices)
    if indices.ndim != ndim(x) or indices.dtype == bool:
        raise ValueError(f"cannot take a {indices._item.type} along an axis of {shape(x)}")
    return asarray(x)[tuple(grid)]


def meshgrid(*xs: Any, indexing: str = "xy", sparse: bool = False) -> list[Array]:
    axes = list(range(len(xs)))
    if indexing not in ("xy", "ij"):
        raise ValueError(f"unknown indexing '{indexing}'; choose 'xy' or 'ij'")
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        reshape(x, [size(x) if i == own else 1 for i in sorted(axes)])
        for x, own in zip(xs, axes, strict=True)
    ]
    return lines if sparse else broadcast_arrays(*lines)


def nonzero(x: Any) -> tuple[Array, ...]:
    """The positions along each axis. Their number depends on the data."""
    if ndim(x) == 0:
        raise ValueError("a scalar has no positions; use atleast_1d first")
    return _unraveled(flatnonzero(x), shape(x))


def flatnonzero(x: Any) -> Array:
    return apply(Prim.non_zero(), ravel(asarray(x, bool)))


def argwhere(x: Any) -> Array:
    return stack(nonzero(x), 1)


def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    flat, sizes = wide_integers(indices), shape_tuple(shape)
    require((flat >= 0) & (flat < product(sizes)), "an index is out of range:", flat)
    return _unraveled(flat, sizes)


def _unraveled(rest: Array, sizes: tuple[Any, ...]) -> tuple[Array, ...]:
    positions = []
    for size in sizes[:0:-1]:
        rest, position = divmod(rest, maximum(size, 1))
        positions.append(position)
    return rest, *positions[::-1]


def flipud(x: Any) -> Array:
    return flip(x, 0)


def fliplr(x: Any) -> Array:
    return flip(x, 1)


def flip(x: Any, axis: Any = None) -> Array:
    axes = normalize_axes(axis, ndim(x))
    return asarray(x)[tuple(slice(None, None, -1 if i in axes else None) for i in range(ndim(x)))]


def roll(x: Any, shift: Any, axis: int | None = None) -> Array:
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(shape(x))
    total = shape(x)[axis]
    cut = static_if_known(-wide_integers(shift) % maximum(total, 1))
    if not isinstance(cut, int):
        return take(x, (arange(total) + cut) % total, axis)
    return concatenate(split(x, [cut], axis)[::-1], axis)


def tile(x: Any, reps: Any) -> Array:
    counts = shape_tuple(reps)
    x = expand_dims(x, range(len(counts) - ndim(x)))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    tiled = broadcast_to(
        expand_dims(x, range(0, 2 * x.ndim, 2)), [n for pair in pairs for n in pair]
    )
    return tiled.reshape([count * size for count, size in pairs])


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Array:
    x, axis = (ravel(x), 0) if axis is None else (x, axis)
    count, repeats = shape(x)[axis], wide_integers(repeats)
    require(repeats >= 0, "cannot repeat an element a negative number of times:", repeats)
    if repeats.ndim <= 1 and all(isinstance(n, int) and n == 1 for n in repeats.shape):
        repeats = reshape(repeats, ())
        return take(x, arange(count * repeats) // maximum(repeats, 1), axis)
    from anabranch.numpy import searchsorted

    repeats = broadcast_to(repeats, count)
    return take(x, searchsorted(repeats.cumsum(), arange(repeats.sum()), "right"), axis)


def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    x = asarray(x)
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if (widths < 0).any():
        raise ValueError(f"pad_width must not be negative, but is {pad_width}")
    if mode == "constant":
        low, high = widths.T.tolist()
        return apply(
            Library.pad([(*pair, 0) for pair in zip(low, high, strict=True)]),
            x,
            asarray(constant_values, x.dtype),
        )
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise ValueError(f"padding mode '{mode}' is not supported")
    for axis, width in enumerate(widths):
        x = take(x, np.pad(np.arange(x.shape[axis]), width, mode), axis)  # type: ignore[call-overload]
    return asarray(x)


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    offset = operator.index(offset)
    x = moveaxis(x, (axis1, axis2), (-2, -1))[
        ..., builtins.max(-offset, 0) :, builtins.max(offset, 0) :
    ]
    positions = arange(minimum(*x.shape[-2:]))
    return asarray(x[..., positions, positions])


def diag(x: Any, k: int = 0) -> Array:
    if ndim(x) == 2:
        return diagonal(x, k)
    if ndim(x) != 1:
        raise ValueError(f"diag takes a vector or a matrix, not an array of {ndim(x)} dimensions")
    k = operator.index(k)
    x = pad(x, (builtins.max(k, 0), builtins.max(-k, 0)))
    return asarray(where(eye(x.shape[0], k=k, dtype=bool), x, zeros((), x.dtype)))


def tril(x: Any, k: int = 0) -> Array:
    rows, columns = shape(x)[-2:]
    return asarray(where(tri(rows, columns, k, bool), x, zeros((), asarray(x).dtype)))


def triu(x: Any, k: int = 0) -> Array:
    return matrix_transpose(tril(matrix_transpose(x), -static_if_known(k)))


def diff(x: Any, n: int = 1, axis: int = -1) -> Array:
    if n < 0:
        raise ValueError(f"there is no difference of order {n}")
    difference = operator.ne if asarray(x).dtype == bool else operator.sub
    for _ in range(n):
        x = difference(_along(x, axis, slice(1, None)), _along(x, axis, slice(None, -1)))
    return asarray(x)
