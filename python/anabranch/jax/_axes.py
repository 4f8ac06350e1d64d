"""Rules for named axes. `vmap` has given its own a position, and a mesh here has one device."""

from typing import Any

import jax

from anabranch import numpy as anp
from anabranch.jax._derivatives import jax_derivative, jax_derivative_if
from anabranch.jax._translate import evaluate, in_jax, rule
from anabranch.jax._types import unsupported
from anabranch.jax._unknown import run_in_jax


@rule(
    "shard_map", derivative=jax_derivative_if(lambda it: it.params["mesh"].size > 1), is_call=True
)
def _shard_map(*args: Any, eqn: Any, jaxpr: Any, mesh: Any) -> Any:
    if mesh.size > 1:
        return run_in_jax(eqn, args, unsupported("a mesh of several devices"))
    return evaluate(jaxpr, args)


_REDUCTIONS = {"pmax": jax.lax.reduce_max, "pmin": jax.lax.reduce_min}


@rule("psum", "psum_invariant")
@rule("pmax", "pmin", derivative=jax_derivative)
def _all_reduce(x: Any, *, eqn: Any, axes: Any) -> Any:
    reduce = _REDUCTIONS.get(eqn.primitive.name, jax.lax.reduce_sum)
    positions = [axis % x.ndim for axis in axes if isinstance(axis, int)]
    return in_jax(lambda x: reduce(x, positions), eqn, [x])[0] if positions else x


@rule("axis_index")
def _axis_index() -> Any:
    return 0


@rule("pvary", "all_gather", "all_gather_invariant", "all_to_all", "reduce_scatter")
def _among_one(x: Any, *, eqn: Any) -> Any:
    return x.reshape(eqn.outvars[0].aval.shape)


@rule("ppermute")
def _permute(x: Any, *, perm: Any) -> Any:
    return x if perm else anp.zeros_like(x)
