"""Which values the gradients being traced may depend on.

JAX asks for a derivative rule only by such operands, and some rules are refused by the others. A
value counts as varying unless it is known not to.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jax._src.interpreters.ad import jvp_jaxpr
from jax.extend import core

import anabranch as ab
from anabranch._dtypes import is_inexact
from anabranch._native import Item
from anabranch.jax._equations import alone, scan_counts, signature
from anabranch.jax._types import has_derivative

Flags = tuple[bool, ...]


class _Gradients(threading.local):
    """What is kept while the outermost gradient is traced."""

    def __init__(self) -> None:
        self.are_open = False
        self.constants: dict[int, Item] = {}
        """By identity, which holding them keeps unique."""
        self.answers: dict[Any, Any] = {}
        """What has been worked out about jaxprs, since an unrolled loop asks the same often."""
        self.orders_served = 0
        self.is_repeating = False
        """Whether the code being traced has already run, so that it must not print again."""


gradients = _Gradients()


@contextlib.contextmanager
def differentiating(others: Iterable[ab.Array], answers: Any = None) -> Iterator[None]:
    """Around a gradient whose function also reads `others`. `answers` is a dict that lasts."""
    if gradients.are_open:
        yield
        return
    gradients.are_open, gradients.answers = True, {} if answers is None else answers
    try:
        hold_constant(others)
        yield
    finally:
        gradients.are_open, gradients.constants, gradients.answers = False, {}, {}


@contextlib.contextmanager
def repeating() -> Iterator[None]:
    outer, gradients.is_repeating = gradients.is_repeating, True
    try:
        yield
    finally:
        gradients.is_repeating = outer


def varies(x: ab.Array) -> bool:
    return (
        gradients.are_open
        and x._item.is_traced
        and id(x._item) not in gradients.constants
        and is_inexact(x.dtype)
    )


def hold_constant(values: Iterable[ab.Array]) -> None:
    if gradients.are_open:
        gradients.constants.update((id(x._item), x._item) for x in values)


def hold_unless(flags: Iterable[bool], values: Iterable[ab.Array]) -> None:
    hold_constant(x for x, flag in zip(values, flags, strict=False) if not flag)


def varying_operands(eqn: Any, args: Sequence[ab.Array]) -> Flags:
    pairs = zip(eqn.invars, args, strict=True)
    return tuple(varies(x) and has_derivative(var.aval.dtype) for var, x in pairs)


def varying_results(eqn: Any, args: Sequence[ab.Array]) -> Flags:
    return _through_equation(eqn, varying_operands(eqn, args))


def mark_constants(eqn: Any, args: Sequence[ab.Array], results: Sequence[ab.Array]) -> None:
    # A result that is one of the operands stays what that is.
    given = {id(x._item) for x in args}
    pairs = zip(results, varying_results(eqn, args), strict=True)
    hold_constant(x for x, flag in pairs if not flag and id(x._item) not in given)


def _through_equation(eqn: Any, operands: Flags) -> Flags:
    name, params, count = eqn.primitive.name, eqn.params, len(eqn.outvars)
    if not any(operands) or (name == "stop_gradient" and not params):
        return (False,) * count
    if name in ("jit", "remat2") and "jaxpr" in params:
        return _through_jaxpr(params["jaxpr"], operands)
    if name == "cond" and "branches" in params:
        branches = [_through_jaxpr(branch, operands[1:]) for branch in params["branches"]]
        return tuple(map(any, zip(*branches, strict=True)))
    if name == "while" and "body_jaxpr" in params:
        body_operands = operands[params["cond_nconsts"] :]
        return _through_loop(params["body_jaxpr"], body_operands, params["body_nconsts"], count)
    if name == "scan" and "jaxpr" in params:
        return _through_loop(params["jaxpr"], operands, *scan_counts(eqn))
    if name == "custom_jvp_call" and count > 1 and params["symbolic_zeros"]:
        # The rule says which of its results have no tangent.
        key = "tangents", signature(eqn), operands
        if key not in gradients.answers:
            gradients.answers[key] = tuple(jvp_jaxpr(alone(eqn), operands, False)[1])
        return tuple(gradients.answers[key])
    return tuple(has_derivative(var.aval.dtype) for var in eqn.outvars)


def _through_jaxpr(jaxpr: Any, params: Flags) -> Flags:
    jaxpr = jaxpr.jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else jaxpr
    if (key := (jaxpr, params)) not in gradients.answers:
        varied = {id(var) for var, flag in zip(jaxpr.invars, params, strict=True) if flag}
        for eqn in jaxpr.eqns:
            flags = _through_equation(eqn, tuple(id(var) in varied for var in eqn.invars))
            varied.update(id(var) for var, flag in zip(eqn.outvars, flags, strict=True) if flag)
        gradients.answers[key] = tuple(id(var) in varied for var in jaxpr.outvars)
    return tuple(gradients.answers[key])


def _through_loop(body: Any, params: Flags, first: int, count: int) -> Flags:
    """The state is `count` parameters from `first`. Each round but the last adds one of them."""
    state = params[first : first + count]
    while True:
        results = _through_jaxpr(body, params[:first] + state + params[first + count :])
        wider = tuple(a or b for a, b in zip(state, results, strict=False))
        if wider == state:
            return state + results[count:]
        state = wider
