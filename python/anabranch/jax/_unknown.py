"""The route for a primitive that has no rule, or whose rule refuses its parameters.

Most that libraries define are written in JAX, as their lowering or their implementation, and are
traced through that. JAX itself runs any other, in a callback that `explain()` reports. Either way
the derivative is the primitive's own.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax._src.core import subjaxprs
from jax._src.interpreters import mlir
from jax.extend import core

import anabranch as ab
from anabranch.jax._callbacks import call_back
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._equations import alone, signature
from anabranch.jax._translate import ROUTES, evaluate, retrace, settings_of
from anabranch.jax._types import to_jax, unsupported


class _State(threading.local):
    may_call_back = True


_state = _State()


@contextlib.contextmanager
def without_calling_back() -> Iterator[None]:
    """Inside, what only JAX can run is an error."""
    outer, _state.may_call_back = _state.may_call_back, False
    try:
        yield
    finally:
        _state.may_call_back = outer


def _route(eqn: Any, args: Sequence[ab.Array], refusal: ab.Error | None) -> list[ab.Array]:
    def run(args: Sequence[ab.Array]) -> list[ab.Array]:
        if refusal is None and (jaxpr := _expansion(_Equation(eqn))):
            return evaluate(jaxpr, args)
        cause = refusal or unsupported(f"the JAX primitive '{eqn.primitive.name}'")
        return run_in_jax(eqn, args, cause)

    return jax_derivative(eqn, args, run)


ROUTES["unknown"] = _route


class _Equation:
    """Equal to another that has the same expansion."""

    def __init__(self, eqn: Any) -> None:
        self.eqn, self._key = eqn, (signature(eqn), eqn.ctx, jax.config.jax_enable_x64)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: Any) -> bool:
        return bool(self._key == other._key)


@functools.lru_cache(256)
def _expansion(equation: _Equation) -> Any:
    """The jaxpr of the primitive's definition, if that is in JAX and in terms of others."""
    eqn = equation.eqn
    written = [_function_in(lowering) for lowering in _lowerings(eqn.primitive)]
    # An implementation would have its effects while it is traced.
    for definition in filter(None, [*written, None if eqn.effects else eqn.primitive.impl]):
        try:
            jaxpr = retrace(functools.partial(_apply, definition, eqn.params), eqn, eqn.invars)
        except Exception:  # It needs its operands' elements, as code in NumPy does.
            continue
        types = [(aval.shape, aval.dtype) for aval in jaxpr.out_avals]
        fits = types == [(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        if fits and not _repeats(jaxpr.jaxpr, eqn):
            return jaxpr
    return None


def _apply(definition: Any, params: Any, *args: Any) -> Any:
    return definition(*args, **params)


def _lowerings(primitive: Any) -> list[Any]:
    tables = mlir._platform_specific_lowerings["cpu"], mlir._lowerings
    return [table[primitive].rule for table in tables if primitive in table]


def _function_in(lowering: Any) -> Any:
    """The JAX function of which `mlir.lower_fun` made a lowering, if it did."""
    if getattr(lowering, "__code__", None) is not mlir.lower_fun(abs).__code__:
        return None
    return inspect.getclosurevars(lowering).nonlocals["fun"]


def _repeats(jaxpr: Any, eqn: Any) -> bool:
    is_same = (it.primitive is eqn.primitive and it.params == eqn.params for it in jaxpr.eqns)
    return any(is_same) or any(_repeats(inner, eqn) for inner in subjaxprs(jaxpr))


def run_in_jax(eqn: Any, args: Sequence[ab.Array], cause: ab.Error) -> list[ab.Array]:
    if not _state.may_call_back:
        raise cause
    function = core.jaxpr_as_fun(alone(eqn))
    function = jax.jit(function) if _lowerings(eqn.primitive) else function

    def call(arrays: list[Any]) -> Any:
        with settings_of(eqn):
            return function(*map(to_jax, arrays, (var.aval for var in eqn.invars)))

    return call_back(eqn, args, call, acts=bool(eqn.effects), stands_in=f"JAX, as {cause}")
