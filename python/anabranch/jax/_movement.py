"""Rules for the primitives that move elements. JAX clamps or drops an index out of range."""

from typing import Any

import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import apply, apply_all
from anabranch._native import Library, Prim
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
    line = apply(Prim.iota(np.dtype(dtype).name), int(shape[dimension]))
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
def _pad(x: Any, value: Any, *, padding_config: Any) -> Any:
    return apply(Library.pad([tuple(config) for config in padding_config]), x, value)


_FEW_ELEMENTS = 16


def _as_picks(x: Any, sizes: Any, starts: Any) -> tuple[Any, Any] | None:
    """The axes and the indices of a gather for a tiny block. Slices would copy whole rows."""
    cut = [axis for axis in range(x.ndim) if sizes[axis] != x.shape[axis]]
    if len(cut) < 2 or not 0 < np.prod(sizes) <= _FEW_ELEMENTS:
        return None
    return [list(range(x.ndim)), [], cut, [], []], anp.stack([starts[axis] for axis in cut])


@rule("dynamic_slice")
def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Any) -> Any:
    if picks := _as_picks(x, slice_sizes, starts):
        return apply_all(Library.gather(picks[0], slice_sizes), x, picks[1])[0]
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            x = apply(
                Prim.slice(axis),
                x,
                apply(Library.clamped_start(), start, int(size), x.shape[axis]),
                int(size),
            )
    return x


@rule("dynamic_update_slice")
def _dynamic_update_slice(x: Any, update: Any, *starts: Any) -> Any:
    axis = next((axis for axis in range(x.ndim) if x.shape[axis] != update.shape[axis]), None)
    if axis is None:
        return update
    if picks := _as_picks(x, update.shape, starts):
        return apply(Library.scatter("set", picks[0], True), x, picks[1], update)
    start = apply(Library.clamped_start(), starts[axis], update.shape[axis], x.shape[axis])
    block = _dynamic_update_slice(
        apply(Prim.slice(axis), x, start, update.shape[axis]), update, *starts
    )
    return apply(Prim.update_slice("set", axis), x, block, start)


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
    picked, inside = apply_all(Library.gather(dimension_numbers, slice_sizes), x, indices)
    mode = _mode_name(mode)
    if mode == "FILL_OR_DROP":
        picked = anp.where(inside, picked, anp.asarray(filler(fill_value, eqn.outvars[0].aval)))
    elif mode != "CLIP" and varies(x):
        # JAX reads at a clamped index, but drops the derivative.
        picked = anp.where(inside, picked, ab.stop_gradient(picked))
    return picked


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
        x, updates = x.astype(np.uint8), updates.astype(np.uint8)
    if x.dtype.kind == "c" and combine in ("max", "min"):
        raise unsupported(f"a scattered {combine} of complex numbers")
    op = Library.scatter(
        combine.replace("sub", "add"), dimension_numbers, _mode_name(mode) == "CLIP"
    )
    return apply(op, x, indices, -updates if combine == "sub" else updates)
