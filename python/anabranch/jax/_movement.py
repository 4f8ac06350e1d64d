"""Rules for the primitives that move elements. JAX clamps or drops an index out of range."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import prim, product
from anabranch.jax._activity import varies
from anabranch.jax._derivatives import jax_derivative, jax_derivative_if
from anabranch.jax._translate import rule
from anabranch.jax._types import filler, unsupported


@rule("reshape")
def _reshape(x: Any, *, new_sizes: Any, dimensions: Any) -> Any:
    return (x if dimensions is None else anp.transpose(x, dimensions)).reshape(new_sizes)


@rule("squeeze")
def _squeeze(x: Any, *, dimensions: Any) -> Any:
    return anp.squeeze(x, dimensions)


@rule("broadcast_in_dim")
def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any) -> Any:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return anp.broadcast_to(anp.expand_dims(x, added), shape)


@rule("iota")
def _iota(*, shape: Any, dimension: int, dtype: Any) -> Any:
    line = prim(f"iota<{np.dtype(dtype)}>", int(shape[dimension]))
    return _broadcast(line, shape=shape, broadcast_dimensions=[dimension])


@rule("empty", "empty2")
def _empty(*, eqn: Any) -> Any:
    return anp.zeros(eqn.outvars[0].aval.shape, bool)


@rule("transpose")
def _transpose(x: Any, *, permutation: Any) -> Any:
    return anp.transpose(x, permutation)


@rule("rev")
def _reverse(x: Any, *, dimensions: Any) -> Any:
    return anp.flip(x, dimensions)


@rule("concatenate")
def _concatenate(*parts: Any, dimension: int) -> Any:
    return anp.concatenate(parts, dimension)


@rule("stack")
def _stack(*parts: Any, axis: int) -> Any:
    return anp.stack(parts, axis)


@rule("unstack")
def _unstack(x: Any, *, axis: int) -> Any:
    return anp.unstack(x, axis)


@rule("split")
def _split(x: Any, *, sizes: Any, axis: int) -> Any:
    return anp.split(x, np.cumsum(sizes)[:-1].tolist(), axis)


@rule("tile")
def _tile(x: Any, *, reps: Any) -> Any:
    return anp.tile(x, reps)


@rule("slice")
def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


@rule("pad")
def pad(x: Any, value: Any, *, padding_config: Any) -> Any:
    for axis, (_low, _high, gap) in enumerate(padding_config):
        if gap and x.shape[axis]:
            shape = (*x.shape[:axis], x.shape[axis] * (gap + 1) - gap, *x.shape[axis + 1 :])
            x = prim(
                f"update_slice<set, axis={axis}, stride={gap + 1}>", anp.full(shape, value), x, 0
            )
    low, high = ([max(int(config[side]), 0) for config in padding_config] for side in (0, 1))
    x = prim(f"pad<low={low}, high={high}>", x, value)
    return x[tuple(slice(max(-low, 0), min(high, 0) or None) for low, high, _gap in padding_config)]


def _index(start: Any) -> Any:
    """`start` in a dtype that the IR indexes by."""
    if start.dtype == np.uint64:
        start = anp.minimum(start, np.iinfo(np.int64).max)
    return start if start.dtype == np.int32 else start.astype(np.int64)


def _clamped(start: Any, room: int) -> Any:
    return anp.clip(_index(start), 0, room)


@rule("dynamic_slice")
def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Any) -> Any:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            x = prim(f"slice<axis={axis}>", x, _clamped(start, x.shape[axis] - size), int(size))
    return x


@rule("dynamic_update_slice")
def _dynamic_update_slice(x: Any, update: Any, *starts: Any) -> Any:
    axis = next((axis for axis in range(x.ndim) if x.shape[axis] != update.shape[axis]), None)
    if axis is None:
        return update
    start = _clamped(starts[axis], x.shape[axis] - update.shape[axis])
    block = _dynamic_update_slice(
        prim(f"slice<axis={axis}>", x, start, update.shape[axis]), update, *starts
    )
    return prim(f"update_slice<set, axis={axis}>", x, block, start)


class _Windows:
    """The windows of an operand that a gather reads or a scatter writes.

    The axes that a window does not span whole are `picked`. Moved to the front and merged, they are
    indexed by `positions`, whose axes are those of the batch and then the picked ones of a window.
    """

    def __init__(
        self, shape: Any, sizes: Sequence[int], indices: Any, numbers: Sequence[Any]
    ) -> None:
        window_axes, collapsed, indexed, batching, batching_of_indices = numbers
        kept = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batching)]
        self.picked = [
            axis for axis in range(len(shape)) if axis not in kept or sizes[axis] != shape[axis]
        ]
        self.whole = [axis for axis in range(len(shape)) if axis not in self.picked]
        partial = [axis for axis in self.picked if axis in kept]
        batch = indices.shape[:-1]
        rank = len(batch) + len(partial)

        def counting(size: int, axis: int) -> Any:
            return anp.arange(size).reshape([size if i == axis else 1 for i in range(rank)])

        if product([shape[axis] for axis in self.picked]) > np.iinfo(np.int32).max:
            indices = _index(indices).astype(np.int64)
        starts, self.inside = {}, anp.asarray(True)
        for axis, start in zip(indexed, anp.unstack(indices, -1), strict=True):
            start = anp.expand_dims(_index(start), range(len(batch), rank))
            starts[axis] = _clamped(start, shape[axis] - sizes[axis])
            self.inside &= starts[axis] == start
        for axis, own in zip(batching, batching_of_indices, strict=True):
            starts[axis] = counting(batch[own], own)
        positions = anp.asarray(0)
        for axis in self.picked:
            offset = counting(sizes[axis], len(batch) + partial.index(axis)) if axis in kept else 0
            positions = positions * int(shape[axis]) + starts.get(axis, 0) + offset
        self.positions = anp.broadcast_to(positions, (*batch, *(sizes[axis] for axis in partial)))
        self.merged_shape = (
            product([shape[axis] for axis in self.picked]),
            *(shape[axis] for axis in self.whole),
        )
        batch_axes = [axis for axis in range(len(batch) + len(kept)) if axis not in window_axes]
        self.layout = batch_axes + [window_axes[kept.index(axis)] for axis in partial + self.whole]
        """Where JAX has each axis of what `positions` pick."""

    def merged(self, x: Any) -> Any:
        return anp.transpose(x, self.picked + self.whole).reshape(self.merged_shape)


def _mode_name(mode: Any) -> Any:
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise unsupported(f"indexing in the mode {mode.name}")
    return mode.name


@rule("gather")
def _gather(
    x: Any,
    indices: Any,
    *,
    eqn: Any,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any,
) -> Any:
    windows = _Windows(x.shape, slice_sizes, indices, dimension_numbers)
    mode = _mode_name(mode)
    if len(windows.picked) == 1:
        # Gathering in place spares transposing the whole operand.
        axis, rank = windows.picked[0], windows.positions.ndim
        picked = anp.moveaxis(
            prim(f"gather<axis={axis}>", x, windows.positions),
            range(axis, axis + rank),
            range(rank),
        )
    else:
        picked = prim("gather<axis=0>", windows.merged(x), windows.positions)
    inside = anp.expand_dims(windows.inside, range(windows.inside.ndim, picked.ndim))
    if mode == "FILL_OR_DROP":
        picked = anp.where(inside, picked, anp.asarray(filler(fill_value, eqn.outvars[0].aval)))
    elif mode != "CLIP" and varies(x):
        # JAX reads at a clamped index, but drops the derivative.
        picked = anp.where(inside, picked, ab.stop_gradient(picked))
    return anp.moveaxis(picked, range(picked.ndim), windows.layout)


@rule("scatter")
def _scatter_set(*args: Any, eqn: Any, dimension_numbers: Any, mode: Any, update_jaxpr: Any) -> Any:
    if update_jaxpr is not None:
        raise unsupported("a scatter that applies a function")
    return _scatter(*args, eqn=eqn, dimension_numbers=dimension_numbers, mode=mode)


@rule("scatter-add", "scatter-sub")
@rule("scatter-mul", derivative=jax_derivative_if(lambda eqn: eqn.params["unique_indices"]))
@rule("scatter-max", "scatter-min", derivative=jax_derivative)
def _scatter(
    x: Any, indices: Any, updates: Any, *, eqn: Any, dimension_numbers: Any, mode: Any
) -> Any:
    combine = eqn.primitive.name[len("scatter-") :] or "set"
    if x.dtype == bool and combine != "set":
        combine = {"add": "max", "mul": "min"}.get(combine, combine)
        x, updates = x.astype(np.int32), updates.astype(np.int32)
    window_axes, inserted, _indexed, batching, _of_indices = dimension_numbers
    spans = (updates.shape[axis] for axis in window_axes)
    sizes = [1 if axis in (*inserted, *batching) else next(spans) for axis in range(x.ndim)]
    windows = _Windows(x.shape, sizes, indices, dimension_numbers)
    positions = (
        windows.positions
        if _mode_name(mode) == "CLIP"
        else anp.where(windows.inside, windows.positions, -1)
    )
    updates = anp.transpose(-updates if combine == "sub" else updates, windows.layout)
    result = prim(
        f"scatter<{combine.replace('sub', 'add')}, axis=0, lenient>",
        windows.merged(x),
        positions,
        updates,
    )
    order = windows.picked + windows.whole
    return anp.moveaxis(result.reshape([x.shape[axis] for axis in order]), range(x.ndim), order)
