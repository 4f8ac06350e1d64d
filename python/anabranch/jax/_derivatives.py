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
from anabranch._native import Item, Tracer
from anabranch._state import items, like
from anabranch.jax._activity import gradients, repeating, varying_operands
from anabranch.jax._equations import alone, signature
from anabranch.jax._translate import Derivative, Run, evaluate, retrace
from anabranch.jax._types import has_derivative


def jax_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    """`run(args)`, differentiated as JAX differentiates `eqn`."""
    return _differentiated(eqn, args, run, takes_values=False)


def jax_derivative_if(differs: Callable[[Any], Any]) -> Derivative:
    """For a primitive whose own derivative is JAX's unless `differs` holds of the equation."""
    return lambda eqn, args, run: jax_derivative(eqn, args, run) if differs(eqn) else run(args)


def custom_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    """Likewise, but as in JAX the rule also gives the values of a call that is differentiated."""
    return _differentiated(eqn, args, run, takes_values=True)


def recomputed_derivative(eqn: Any, args: Sequence[ab.Array], run: Run) -> list[ab.Array]:
    """`run(args)`, of which a gradient keeps only `args` and computes the rest again."""
    varied, outputs = _positions(eqn, args)
    if not varied:
        return run(args)

    def pull_back(args: Sequence[ab.Array], seeds: list[ab.Array]) -> Any:
        def differentiated(*xs: ab.Array) -> list[ab.Array]:
            results = run(replaced(args, varied, xs))
            return [results[i] for i in outputs]

        with repeating():
            return ab.vjp(differentiated, *(args[i] for i in varied))[1](seeds)

    return _with_pullback(args, varied, outputs, run, pull_back)


def _positions(eqn: Any, args: Sequence[ab.Array]) -> tuple[tuple[int, ...], list[int]]:
    """Those of the operands and of the results that a derivative passes through, if one does."""
    if not gradients.are_open:
        return (), []
    # What a user's function closes over comes first, and its rule gives no derivative by that.
    closed_over = eqn.params.get("num_consts", eqn.params.get("num_callee_consts", 0))
    flags = varying_operands(eqn, args)
    varied = tuple(i for i in range(closed_over, len(args)) if flags[i])
    outputs = [i for i, var in enumerate(eqn.outvars) if has_derivative(var.aval.dtype)]
    if not varied or not outputs or Tracer.derivative_order() <= gradients.orders_served:
        return (), []
    return varied, outputs


def _differentiated(
    eqn: Any, args: Sequence[ab.Array], run: Run, takes_values: bool
) -> list[ab.Array]:
    varied, outputs = _positions(eqn, args)
    if not varied:
        return run(args)
    if (key := (signature(eqn), varied)) not in gradients.answers:
        gradients.answers[key] = _values_and_cotangents(eqn, varied, outputs)
    both, count = gradients.answers[key], len(eqn.outvars)

    def values(args: Sequence[ab.Array]) -> list[ab.Array]:
        return evaluate(both, [*args, *[None] * len(outputs)], slice(count))

    def pull_back(args: Sequence[ab.Array], seeds: list[ab.Array]) -> Any:
        # JAX's cotangent of a complex number is the conjugate of ours.
        return map(anp.conj, evaluate(both, [*args, *map(anp.conj, seeds)], slice(count, None)))

    with _serving_an_order():
        # A further derivative follows the values that a rule gives, which may call the function.
        forward = values if takes_values else run
        return _with_pullback(args, varied, outputs, forward, pull_back, once=takes_values)


def _with_pullback(
    args: Sequence[ab.Array],
    varied: Sequence[int],
    outputs: Sequence[int],
    run: Run,
    pull_back: Callable[[Sequence[ab.Array], list[ab.Array]], Any],
    once: bool = False,
) -> list[ab.Array]:
    inputs = Tracer.custom_inputs(items(args[i] for i in varied))
    args = replaced(args, varied, map(ab.Array._of, inputs))
    results = run(args)
    marked = [results[i] for i in outputs]

    def backward(cotangents: list[Item]) -> list[Item]:
        return items(pull_back(args, like(marked, cotangents)))

    marks = Tracer.custom_vjp(items(marked), inputs, backward, once)
    return replaced(results, outputs, map(ab.Array._of, marks))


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
    operands, function = eqn.invars, core.jaxpr_as_fun(alone(eqn))

    def both(*given: Any) -> Any:
        args, seeds = given[: len(operands)], given[len(operands) :]

        def apply(*xs: Any) -> Any:
            ys = function(*replaced(args, varied, xs))
            return tuple(ys[i] for i in outputs), ys

        _, pull_back, ys = jax.vjp(apply, *(args[i] for i in varied), has_aux=True)
        return ys, pull_back(seeds)

    return retrace(both, eqn, [*operands, *(eqn.outvars[i] for i in outputs)])


def replaced(values: Sequence[Any], positions: Sequence[int], others: Any) -> list[Any]:
    given = dict(zip(positions, others, strict=True))
    return [given.get(*pair) for pair in enumerate(values)]
