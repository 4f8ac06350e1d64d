"""Rules for calls, branches and loops."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

import anabranch as ab
from anabranch import numpy as anp
from anabranch.jax._activity import hold_unless, varies, varying_results
from anabranch.jax._derivatives import custom_derivative, jax_derivative, recomputed_derivative
from anabranch.jax._equations import scan_counts
from anabranch.jax._translate import Run, evaluate, in_jax, rule


def _checkpoint_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    """A policy lets a gradient keep some values. Unless that is all of them, none is kept."""
    keeps_all = eqn.params["policy"] is jax.checkpoint_policies.everything_saveable
    return run(args) if keeps_all else recomputed_derivative(eqn, args, run)


@rule("jit", "composite", "closed_call", "call", "eval_jaxpr", is_call=True)
@rule("remat2", derivative=_checkpoint_derivative, is_call=True)
def _call(*args: Any, jaxpr: Any = None, call_jaxpr: Any = None) -> Any:
    """Which name the body has differs between primitives, and between releases of JAX."""
    return evaluate(call_jaxpr if jaxpr is None else jaxpr, args)


@rule("custom_jvp_call", "custom_vjp_call", derivative=custom_derivative, is_call=True)
def _custom_call(*args: Any, call_jaxpr: Any, num_consts: int) -> Any:
    return evaluate(call_jaxpr, args)


@rule("custom_vmap_call", is_call=True)
def _custom_vmap_call(*args: Any, call: Any) -> Any:
    return evaluate(call, args)


@rule("linear_call", derivative=jax_derivative, is_call=True)
def _linear_call(*args: Any, callee: Any, num_callee_consts: int) -> Any:
    return evaluate(callee, args)


@rule("custom_linear_solve", derivative=jax_derivative, is_call=True)
def _custom_linear_solve(*args: Any, const_lengths: Any, jaxprs: Any) -> Any:
    start = const_lengths.matvec + const_lengths.vecmat
    constants = args[start : start + const_lengths.solve]
    return evaluate(jaxprs.solve, [*constants, *args[sum(const_lengths) :]])


_EXPANDED_PLAINLY = "CheckpointName", "Einsum", "Nonzero", "RematTraced", "Scan3", "SearchSorted"
"""The high-level operations whose derivative is that of what they expand to."""


def _high_level_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    is_plain = type(eqn.params["_prim"]).__name__ in _EXPANDED_PLAINLY
    return run(args) if is_plain else custom_derivative(eqn, args, run)


@rule("call_hi_primitive", derivative=_high_level_derivative, is_call=True)
def _expanded(*args: Any, eqn: Any, _prim: Any) -> Any:
    return in_jax(functools.partial(eqn.primitive.to_lojax, _prim=_prim), eqn, args)


@rule("cond", is_call=True)
def _cond(index: Any, *args: Any, branches: Any, branches_platforms: Any = None) -> Any:
    if branches_platforms:
        index = _platform_index(platforms=branches_platforms)
    return ab.switch(index, [functools.partial(evaluate, branch, args) for branch in branches])


@rule("platform_index")
def _platform_index(*, platforms: Any) -> Any:
    """The CPU's branch, or else the default one."""
    own = [i for i, names in enumerate(platforms) if names and "cpu" in names]
    return own[0] if own else platforms.index(None)


@rule("while", is_call=True)
def _while(
    *args: Any, eqn: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> Any:
    for_cond, for_body = args[:cond_nconsts], args[cond_nconsts : cond_nconsts + body_nconsts]
    varied = varying_results(eqn, args)

    def going(state: list[Any]) -> Any:
        return evaluate(cond_jaxpr, [*for_cond, *state])[0]

    def step(state: list[Any]) -> Any:
        hold_unless(varied, state)
        return evaluate(body_jaxpr, [*for_body, *state])

    init = list(args[cond_nconsts + body_nconsts :])
    if not cond_jaxpr.out_avals[0].shape:
        return ab.while_loop(going, step, init)

    # Under vmap each element has its own condition, and keeps its state once that fails. The
    # compiler knows a loop of this form, and runs it for each element apart.
    def masked_step(both: Any) -> Any:
        active, state = both
        following = step(state)
        masks = (anp.expand_dims(active, range(active.ndim, x.ndim)) for x in state)
        return active & going(following), list(map(anp.where, masks, following, state))

    return ab.while_loop(lambda both: anp.any(both[0]), masked_step, (going(init), init))[1]


@rule("scan", reads=["num_consts", "num_carry", "ft_in"], is_call=True)
def _scan(*args: Any, eqn: Any, jaxpr: Any, length: int, reverse: bool) -> Any:
    (num_consts, num_carry), varied = scan_counts(eqn), varying_results(eqn, args)
    init, xs = list(args[num_consts : num_consts + num_carry]), list(args[num_consts + num_carry :])

    def step(state: list[Any], rows: list[Any]) -> Any:
        hold_unless(varied, state)
        hold_unless(map(varies, xs), rows)
        results = evaluate(jaxpr, [*args[:num_consts], *state, *rows])
        return results[:num_carry], results[num_carry:]

    state, outputs = ab.scan(step, init, xs, length, reverse)
    return state + outputs
