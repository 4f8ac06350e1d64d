"""A gradient over a batch, as one Ray task for each shard.

The shards depend only on the batch's length and the number of workers, and are summed first to
last, so the result does not depend on where they ran, how long they took or what was retried.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import ray
from ray import cloudpickle

import anabranch as ab
from anabranch import _tree
from anabranch._core import asarray, normalize_axis, shape_tuple
from anabranch._pickling import MAX_RECEIVED
from anabranch.ray._lease import lease, under
from anabranch.ray._runtime import Deadline, connect, error, gather, positive

Function = Callable[..., Any]

RETRIES = 3
"""How often a shard is run again after its worker has died."""


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    *,
    workers: int,
    in_axes: Any = "auto",
    reduction: Literal["sum", "mean"] = "sum",
    timeout: float | None = None,
    address: str | None = None,
) -> Function:
    """`anabranch.value_and_grad`, with the batch split into `workers` shards.

    `fun` gives the sum of a loss over the rows that it is given, or with `reduction="mean"` their
    mean. The arguments in `argnums`, scalars and keyword arguments go whole to every shard, and
    the rest are split along their first axis, unless `in_axes` says otherwise as it does in `vmap`.
    """
    positive("workers", workers)
    if reduction not in ("sum", "mean"):
        raise error("InvalidArgument", f"unknown reduction '{reduction}'; choose 'sum' or 'mean'")

    @functools.cache
    def pickled() -> bytes:
        # Once, so that what `fun` reads from outside is the same on a worker that joins later.
        return bytes(cloudpickle.dumps(ab.jit(ab.value_and_grad(fun, argnums), threads=1)))

    @functools.wraps(fun)
    def both(*args: Any, **kwargs: Any) -> Any:
        chosen = shape_tuple(argnums)
        if not all(-len(args) <= position < len(args) for position in chosen):
            raise TypeError(f"cannot differentiate by argument {argnums} of {len(args)}")
        leaves, structure = _tree.flatten(args)
        axes = _axes(args, in_axes, {position % len(args) for position in chosen})
        batch = {i: np.asarray(leaves[i]) for i, axis in enumerate(axes) if axis is not None}
        bounds = _bounds({x.shape[axes[i]] for i, x in batch.items()}, workers)
        whole = [None if i in batch else leaf for i, leaf in enumerate(leaves)]
        # Ray would wrap a failure to pickle, and it needs no cluster to find one.
        shared = pickled(), cloudpickle.dumps((structure, whole, kwargs))

        connect(address)
        deadline, shared_ref = Deadline(timeout), ray.put(shared)
        shards = (
            {i: x[(*[slice(None)] * axes[i], rows)] for i, x in batch.items()} for rows in bounds
        )
        with lease() as key:
            refs = [_run_shard.remote(key, shared_ref, shard) for shard in shards]
            results = gather(refs, deadline, "shard ")

        split = _tree.unflatten(structure, [-1 if axis is None else axis for axis in axes])
        split = split[argnums] if isinstance(argnums, int) else tuple(split[i] for i in chosen)
        total = bounds[-1].stop if reduction == "mean" else 0
        weights = [(rows.stop - rows.start) / total if total else 1 for rows in bounds]
        return _tree.tree_map(functools.partial(_combine, weights), (-1, split), *results)

    return both


def _axes(args: Sequence[Any], in_axes: Any, chosen: set[int]) -> list[Any]:
    """For each leaf of `args`, the axis to split it along, or None."""
    if in_axes == "auto":
        return [
            None if position in chosen or np.ndim(leaf) == 0 else 0
            for position, arg in enumerate(args)
            for leaf in _tree.flatten(arg)[0]
        ]
    leaves, structure = _tree.flatten(args)
    pairs = zip(_tree.spread(in_axes, structure), leaves, strict=True)
    return [None if axis is None else normalize_axis(axis, np.ndim(x)) for axis, x in pairs]


def _bounds(lengths: set[int], workers: int) -> list[slice]:
    """Consecutive rows for each shard. None is empty, unless the batch is."""
    if not lengths:
        raise ValueError("there is no batch to split: pass its arrays after the parameters")
    if len(lengths) > 1:
        raise ValueError(
            f"the arrays of the batch have different lengths, {sorted(lengths)}; give in_axes, with"
            " None for what every shard needs whole"
        )
    [length] = lengths
    shards = max(1, min(workers, length))
    edges = [length * i // shards for i in range(shards + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _combine(weights: Sequence[float], axis: int, *parts: Any) -> Any:
    """The gradient by something that was split is joined again. Anything else is summed."""
    parts = tuple(
        x if weight == 1 else x * weight for x, weight in zip(parts, weights, strict=True)
    )
    whole = functools.reduce(np.add, parts) if axis < 0 else np.concatenate(parts, axis)
    return asarray(whole, np.asarray(parts[0]).dtype)


@functools.lru_cache(MAX_RECEIVED)
def _function(pickled: bytes) -> Any:
    return cloudpickle.loads(pickled)


@ray.remote(num_cpus=1, max_retries=RETRIES)
def _run_shard(key: bytes, shared: tuple[bytes, bytes], shard: dict[int, Any]) -> Any:
    structure, whole, kwargs = cloudpickle.loads(shared[1])
    args = _tree.unflatten(structure, [shard.get(*pair) for pair in enumerate(whole)])
    with contextlib.suppress(KeyboardInterrupt), under(key):
        return _tree.tree_map(np.asarray, _function(shared[0])(*args, **kwargs))
    raise error("Cancelled", "the shard was interrupted")
