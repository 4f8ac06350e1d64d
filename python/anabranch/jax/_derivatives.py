"""Gives an equation the derivative that JAX takes of it.

That serves the user's own rules, and the primitives whose derivative here would be another at a
tie, a kink or a pole. The derivative of `max(x, y)`, for one, is the jaxpr of `jax.vjp` of that one
equation, translated like any other.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core

import anabranch as ab
from anabranch import numpy as anp
from anabranch._dtypes import is_inexact
from anabranch._native import Item, Tracer
from anabranch._state import items, like
from anabranch.jax._activity import gradients, varies
from anabranch.jax._translate import Derivative, Run, evaluate, retrace
from anabranch.jax._types import held_dtype


def jax_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    """`run(args)`, differentiated as JAX differentiates `eqn`."""
    return _differentiated(eqn, args, run, takes_values=False)


def jax_derivative_if(differs: Callable[[Any], Any]) -> Derivative:
    """For a primitive whose own derivative is JAX's unless `differs` holds of the equation."""
    return lambda eqn, args, run: jax_derivative(eqn, args, run) if differs(eqn) else run(args)


def custom_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    """Likewise, but as in JAX the rule also gives the values of a call that is differentiated."""
    return _differentiated(eqn, args, run, takes_values=True)


def _differentiated(
    eqn: Any, args: Sequence[ab.Array], run: Run, takes_values: bool
) -> list[ab.Array]:
    # What a user's function closes over comes first, and its rule gives no derivative by that.
    closed_over = eqn.params.get("num_consts", eqn.params.get("num_callee_consts", 0))
    varied = tuple(i for i in range(closed_over, len(args)) if varies(args[i]))
    outputs = [i for i, var in enumerate(eqn.outvars) if is_inexact(held_dtype(var.aval.dtype))]
    if not varied or not outputs or Tracer.derivative_order() <= gradients.orders_served:
        return run(args)
    key = eqn.primitive, tuple(eqn.params.items()), tuple(var.aval for var in eqn.invars), varied
    if key not in gradients.derivatives:
        gradients.derivatives[key] = _values_and_cotangents(eqn, varied, outputs)
    both, count = gradients.derivatives[key], len(eqn.outvars)
    inputs = Tracer.custom_inputs(items(args[i] for i in varied))
    args = _replaced(args, varied, map(ab.Array._of, inputs))

    def backward(cotangents: list[Item]) -> list[Item]:
        # JAX's cotangent of a complex number is the conjugate of ours.
        seeds = [anp.conj(seed) for seed in like([results[i] for i in outputs], cotangents)]
        return items(map(anp.conj, evaluate(both, [*args, *seeds], slice(count, None))))

    with _serving_an_order():
        no_seeds = [None] * len(outputs)
        results = evaluate(both, [*args, *no_seeds], slice(count)) if takes_values else run(args)
        marked = Tracer.custom_vjp(items(results[i] for i in outputs), inputs, backward)
    return _replaced(results, outputs, map(ab.Array._of, marked))


@contextlib.contextmanager
def _serving_an_order() -> Iterator[None]:
    """A derivative may hold the primitive that it is of. Each level of that serves one order."""
    gradients.orders_served += 1
    try:
        yield
    finally:
        gradients.orders_served -= 1


def _values_and_cotangents(eqn: Any, varied: Sequence[int], outputs: Sequence[int]) -> Any:
    """A jaxpr from the operands and cotangents of `outputs` to results and those of `varied`."""
    operands, results = ([core.Var(var.aval) for var in it] for it in (eqn.invars, eqn.outvars))
    names = core.DebugInfo("derivative", eqn.primitive.name, None, None)
    only = eqn.replace(invars=operands, outvars=results)
    alone = core.ClosedJaxpr(core.Jaxpr([], operands, results, [only], eqn.effects, names), [])

    def both(*given: Any) -> Any:
        args, seeds = given[: len(operands)], given[len(operands) :]

        def apply(*xs: Any) -> Any:
            ys = core.jaxpr_as_fun(alone)(*_replaced(args, varied, xs))
            return tuple(ys[i] for i in outputs), ys

        _, pull_back, ys = jax.vjp(apply, *(args[i] for i in varied), has_aux=True)
        return ys, pull_back(seeds)

    return retrace(both, eqn, [*operands, *(results[i] for i in outputs)])


def _replaced(values: Sequence[Any], positions: Sequence[int], others: Any) -> list[Any]:
    given = dict(zip(positions, others, strict=True))
    return [given.get(*pair) for pair in enumerate(values)]
