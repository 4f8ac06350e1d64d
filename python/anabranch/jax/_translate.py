"""Evaluates a jaxpr on traced arrays, with a rule for each primitive."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src.source_info_util import user_frames
from jax.extend import core

import anabranch as ab
from anabranch import numpy as anp
from anabranch._source import replaying
from anabranch.jax._activity import hold_constant, varies
from anabranch.jax._parameters import check_parameters
from anabranch.jax._types import from_jax, held_dtype, unsupported

__all__ = ["RULES", "evaluate", "in_jax", "on_each_element", "retrace", "rule", "unsupported"]

Function = Callable[..., Any]
Run = Callable[[Sequence[ab.Array]], list[ab.Array]]
Derivative = Callable[[Any, Sequence[ab.Array], Run], list[ab.Array]]
"""Gives the results of an equation on some operands, with a derivative other than their own."""


@dataclasses.dataclass
class Rule:
    """`function` takes the operands, and by keyword the parameters that it honours.

    It also gets the equation if it asks for `eqn`. Its results are converted to JAX's dtypes.
    """

    function: Function
    derivative: Derivative | None
    reads: Sequence[str]
    """Further parameters that it honours, by way of the equation."""

    @functools.cached_property
    def _keywords(self) -> tuple[set[str], bool]:
        """Those that it names, and whether it takes others."""
        own = inspect.signature(self.function).parameters.values()
        named = {it.name for it in own if it.kind is it.KEYWORD_ONLY}
        return named, any(it.kind is it.VAR_KEYWORD for it in own)

    def apply(self, eqn: Any, args: Sequence[ab.Array]) -> list[ab.Array]:
        named, takes_others = self._keywords
        check_parameters(eqn.primitive.name, eqn.params, {*named, *self.reads})
        offered = {**eqn.params, "eqn": eqn}
        keywords = {key: it for key, it in offered.items() if takes_others or key in named}
        dtypes = [held_dtype(var.aval.dtype) for var in eqn.outvars]

        def run(args: Sequence[ab.Array]) -> list[ab.Array]:
            results = self.function(*args, **keywords)
            results = results if eqn.primitive.multiple_results else [results]
            return [anp.asarray(*pair) for pair in zip(results, dtypes, strict=True)]

        return self.derivative(eqn, args, run) if self.derivative else run(args)


RULES: dict[str, Rule] = {}


def rule(
    *names: str, derivative: Derivative | None = None, reads: Sequence[str] = ()
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, derivative, reads)))
        return function

    return register


def evaluate(jaxpr: Any, args: Sequence[Any], wanted: slice = slice(None)) -> list[ab.Array]:
    """The `wanted` results of a jaxpr, closed or not."""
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

    for eqn in _needed(jaxpr.eqns, jaxpr.outvars[wanted]):
        name = eqn.primitive.name
        if name not in RULES:
            raise unsupported(f"the JAX primitive '{name}'")
        operands = [read(var) for var in eqn.invars]
        frames = user_frames(eqn.source_info.traceback)
        with replaying((frame.file_name, frame.start_line) for frame in frames):
            results = RULES[name].apply(eqn, operands)
        if name == "stop_gradient" or not any(map(varies, operands)):
            hold_constant(results)
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars[wanted]]


def _needed(eqns: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    # By identity, since a literal has no hash.
    live, kept = set(map(id, results)), []
    for eqn in reversed(eqns):
        if eqn.effects or not live.isdisjoint(map(id, eqn.outvars)):
            live.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def retrace(f: Function, eqn: Any, variables: Sequence[Any]) -> Any:
    """The jaxpr of `f` on values like `variables`, under the settings that `eqn` was made with."""
    avals = [var.aval for var in variables]
    examples = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
    # An equation does not record that it was traced inside `jax.enable_x64`, but its types show it.
    wide = {"int64", "uint64", "float64", "complex128"}
    is_x64 = any(str(var.aval.dtype) in wide for var in (*eqn.invars, *eqn.outvars))
    with eqn.ctx.manager, jax.enable_x64(is_x64 or jax.config.jax_enable_x64):
        return jax.make_jaxpr(f)(*examples)


def in_jax(f: Function, eqn: Any, args: Sequence[ab.Array]) -> list[ab.Array]:
    """The results of the JAX function `f` on the operands of `eqn`."""
    return evaluate(retrace(f, eqn, eqn.invars), args)


def on_each_element(jaxpr: Any, args: Sequence[ab.Array], consts: Any = ()) -> list[ab.Array]:
    """The results of a jaxpr on scalars, for each element of arrays of one shape."""
    closed = jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else core.ClosedJaxpr(jaxpr, consts)
    results = ab.vmap(functools.partial(evaluate, closed))([x.ravel() for x in args])
    return [result.reshape(args[0].shape) for result in results]
