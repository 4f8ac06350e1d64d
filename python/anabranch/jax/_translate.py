"""Evaluates a jaxpr on traced arrays, with a rule for each primitive. Here are those of control."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

import anabranch as ab
from anabranch import numpy as anp
from anabranch._native import Item, Tracer
from anabranch._state import items, like

Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}
"""Each takes a primitive's operands, and its parameters by keyword, with the equation as `eqn`."""

_backward = threading.local()


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def unsupported(what: str) -> ab.Error:
    error = ab.Error(f"{what} is not supported")
    error.code = "Unimplemented"
    return error


def from_jax(value: Any, aval: Any) -> Any:
    """A random key becomes one uint64, so that whatever moves elements also moves keys."""
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        require_threefry(aval)
        words = np.asarray(jax.random.key_data(value), np.uint64)
        return np.asarray(words[..., 0] << np.uint64(32) | words[..., 1])
    return np.asarray(value, aval.dtype)


def to_jax(result: Item, aval: Any) -> Any:
    value = result.numpy()
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(
            np.stack([value >> 32, value], -1).astype(np.uint32), impl="threefry2x32"
        )
    return value


def require_threefry(key: Any) -> None:
    if str(key.dtype) != "key<fry>" or not jax.config.jax_threefry_partitionable:
        raise unsupported("a random generator other than the default, partitionable threefry2x32,")


def evaluate(jaxpr: Any, args: Sequence[ab.Array]) -> list[ab.Array]:
    """The results of a jaxpr, closed or not."""
    values = {}
    if isinstance(jaxpr, core.ClosedJaxpr):
        for var, const in zip(jaxpr.jaxpr.constvars, jaxpr.consts, strict=True):
            values[var] = anp.asarray(from_jax(const, var.aval))
        jaxpr = jaxpr.jaxpr
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> ab.Array:
        return (
            anp.asarray(from_jax(var.val, var.aval))
            if isinstance(var, core.Literal)
            else values[var]
        )

    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        if name not in RULES:
            raise unsupported(f"the JAX primitive '{name}'")
        results = RULES[name](*map(read, eqn.invars), eqn=eqn, **eqn.params)
        for var, result in zip(
            eqn.outvars, results if eqn.primitive.multiple_results else [results], strict=True
        ):
            is_key = jax.dtypes.issubdtype(var.aval.dtype, jax.dtypes.prng_key)
            values[var] = anp.asarray(result, np.uint64 if is_key else var.aval.dtype)
    return [read(var) for var in jaxpr.outvars]


def in_jax(f: Rule, eqn: Any, args: Sequence[ab.Array]) -> list[ab.Array]:
    """The results of the JAX function `f` on the operands of `eqn`."""
    return evaluate(jax.make_jaxpr(f)(*_examples(eqn.invars)), args)


def _examples(variables: Sequence[Any]) -> list[Any]:
    return [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in variables]


def elementwise(jaxpr: Any, args: Sequence[ab.Array], consts: Any = ()) -> list[ab.Array]:
    """The results of a jaxpr on scalars, for each element of arrays of one shape."""
    closed = jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else core.ClosedJaxpr(jaxpr, consts)
    results = ab.vmap(functools.partial(evaluate, closed))([x.ravel() for x in args])
    return [result.reshape(args[0].shape) for result in results]


@rule("jit", "pjit", "remat2", "checkpoint", "composite")
def _call(*args: Any, jaxpr: Any, **_: Any) -> Any:
    return evaluate(jaxpr, args)


@rule("closed_call", "core_call", "eval_jaxpr")
def _closed_call(*args: Any, call_jaxpr: Any, **_: Any) -> Any:
    return evaluate(call_jaxpr, args)


@rule("custom_vmap_call")
def _custom_vmap_call(*args: Any, call: Any, **_: Any) -> Any:
    return evaluate(call, args)


@rule("linear_call")
def _linear_call(*args: Any, eqn: Any, callee: Any, num_callee_consts: int, **_: Any) -> Any:
    return with_jax_derivative(eqn, args, functools.partial(evaluate, callee), num_callee_consts)


@rule("cond")
def _cond(index: Any, *args: Any, branches: Any, branches_platforms: Any = None, **_: Any) -> Any:
    if branches_platforms:
        index = _platform_index(platforms=branches_platforms)
    return ab.switch(index, [functools.partial(evaluate, branch) for branch in branches], args)


@rule("platform_index")
def _platform_index(*, platforms: Any, **_: Any) -> Any:
    """The default branch, if there is one, is the one without calls to a platform's libraries."""
    return (
        platforms.index(None)
        if None in platforms
        else next(i for i, names in enumerate(platforms) if "cpu" in names)
    )


@rule("while")
def _while(
    *args: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int, **_: Any
) -> Any:
    for_cond, for_body = args[:cond_nconsts], args[cond_nconsts : cond_nconsts + body_nconsts]

    def going(state: list[Any]) -> Any:
        return evaluate(cond_jaxpr, [*for_cond, *state])[0]

    def step(state: list[Any]) -> Any:
        following = evaluate(body_jaxpr, [*for_body, *state])
        if not cond_jaxpr.out_avals[0].shape:
            return following
        # Under vmap each element has its own condition, and keeps its state once that fails.
        active = going(state)
        masks = (anp.expand_dims(active, range(active.ndim, x.ndim)) for x in state)
        return list(map(anp.where, masks, following, state))

    return ab.while_loop(
        lambda state: anp.any(going(state)), step, list(args[cond_nconsts + body_nconsts :])
    )


@rule("scan")
def _scan(*args: Any, jaxpr: Any, length: int, reverse: bool, **params: Any) -> Any:
    if "ft_in" in params:  # JAX 0.11
        num_consts, num_carry, _ = (len(list(it)) for it in params["ft_in"].update(args).unpack())
    else:
        num_consts, num_carry = params["num_consts"], params["num_carry"]

    def step(state: list[Any], rows: list[Any]) -> Any:
        results = evaluate(jaxpr, [*args[:num_consts], *state, *rows])
        return results[:num_carry], results[num_carry:]

    rest = list(args[num_consts:])
    state, outputs = ab.scan(step, rest[:num_carry], rest[num_carry:], length, reverse)
    return state + outputs


@rule("custom_jvp_call", "custom_vjp_call")
def _custom_call(*args: Any, eqn: Any, call_jaxpr: Any, num_consts: int, **_: Any) -> Any:
    return with_jax_derivative(eqn, args, functools.partial(evaluate, call_jaxpr), num_consts)


_EXPANDED_PLAINLY = "CheckpointName", "Einsum", "Nonzero", "RematTraced", "Scan3", "SearchSorted"
"""The high-level operations whose derivative is that of what they expand to."""


@rule("call_hi_primitive")
def _expanded(*args: Any, eqn: Any, _prim: Any) -> Any:
    run = functools.partial(in_jax, functools.partial(eqn.primitive.to_lojax, _prim=_prim), eqn)
    if type(_prim).__name__ in _EXPANDED_PLAINLY:
        return run(args)
    return with_jax_derivative(eqn, args, run, 0)


@rule("custom_linear_solve")
def _custom_linear_solve(*args: Any, eqn: Any, const_lengths: Any, jaxprs: Any, **_: Any) -> Any:
    start = const_lengths.matvec + const_lengths.vecmat

    def solve(args: Sequence[Any]) -> Any:
        constants = args[start : start + const_lengths.solve]
        return evaluate(jaxprs.solve, [*constants, *args[sum(const_lengths) :]])

    return with_jax_derivative(eqn, args, solve, 0)


def with_jax_derivative(eqn: Any, args: Sequence[Any], run: Rule, constants: int) -> Any:
    """`run(args)`, with the derivative that JAX takes of `eqn` by all but its first operands."""
    # That derivative may hold the same primitive. Each level of that serves one order.
    depth = getattr(_backward, "depth", 0)
    varied = [
        i
        for i in range(constants, len(args))
        if args[i].dtype.kind in "fc" and args[i]._item.is_traced
    ]
    outputs = [
        i for i, var in enumerate(eqn.outvars) if jax.dtypes.issubdtype(var.aval.dtype, np.inexact)
    ]
    if Tracer.derivative_order() <= depth or not varied or not outputs:
        return run(args)
    args = [
        *args[:constants],
        *like(args[constants:], Tracer.custom_inputs(items(args[constants:]))),
    ]
    results = run(args)

    def pull_back(operands: list[Any], cotangents: list[Any]) -> Any:
        def apply(*xs: Any) -> Any:
            given = dict(zip(varied, xs, strict=True))
            ys = core.jaxpr_as_fun(alone)(*(given.get(*pair) for pair in enumerate(operands)))
            return [ys[i] for i in outputs]

        return jax.vjp(apply, *(operands[i] for i in varied))[1](cotangents)

    def backward(cotangents: list[Any]) -> Any:
        seeds = [anp.conj(seed) for seed in like([results[i] for i in outputs], cotangents)]
        return items(map(anp.conj, evaluate(derivative, [*args, *seeds])))

    operands, produced = (
        [core.Var(var.aval) for var in group] for group in (eqn.invars, eqn.outvars)
    )
    names = core.DebugInfo("derivative", eqn.primitive.name, None, None)
    only = eqn.replace(invars=operands, outvars=produced)
    alone = core.ClosedJaxpr(core.Jaxpr([], operands, produced, [only], eqn.effects, names), [])
    derivative = jax.make_jaxpr(pull_back)(
        _examples(operands), _examples([produced[i] for i in outputs])
    )
    _backward.depth = depth + 1
    try:
        marked = Tracer.custom_vjp(
            items(results[i] for i in outputs), items(args[i] for i in varied), backward
        )
    finally:
        _backward.depth = depth
    replaced = dict(zip(outputs, map(ab.Array._of, marked), strict=True))
    return [replaced.get(*pair) for pair in enumerate(results)]
