"""Evaluates a jaxpr on traced arrays, with a rule for each primitive."""

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax._src.source_info_util import user_frames
from jax.extend import core

import anabranch as ab
from anabranch import numpy as anp
from anabranch._source import replaying
from anabranch.jax._activity import gradients, mark_constants
from anabranch.jax._parameters import check_parameters
from anabranch.jax._references import without_own_references
from anabranch.jax._types import from_jax, held_dtype, is_narrow, unsupported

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
    is_call: bool
    """Whether it only runs other code, and so computes nothing itself."""

    @functools.cached_property
    def _keywords(self) -> set[str]:
        own = inspect.signature(self.function).parameters.values()
        return {it.name for it in own if it.kind is it.KEYWORD_ONLY}

    @functools.cached_property
    def _honoured(self) -> set[str]:
        return {*self._keywords, *self.reads}

    def unconverted(self, eqn: Any, args: Sequence[ab.Array]) -> Any:
        check_parameters(eqn.primitive.name, eqn.params, self._honoured)
        offered = {**eqn.params, "eqn": eqn}
        results = self.function(*args, **{key: offered[key] for key in self._keywords & {*offered}})
        return results if eqn.primitive.multiple_results else [results]

    def apply(self, eqn: Any, args: Sequence[ab.Array]) -> list[ab.Array]:
        def run(args: Sequence[ab.Array]) -> list[ab.Array]:
            pairs = zip(self.unconverted(eqn, args), eqn.outvars, strict=True)
            return [anp.asarray(result, held_dtype(var.aval.dtype)) for result, var in pairs]

        return self.derivative(eqn, args, run) if self.derivative else run(args)


RULES: dict[str, Rule] = {}

ROUTES: dict[str, Function] = {}
"""The ways for an equation on "narrow" dtypes, and for one that is "unknown" to the rules."""


def rule(
    *names: str,
    derivative: Derivative | None = None,
    reads: Sequence[str] = (),
    is_call: bool = False,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, derivative, reads, is_call)))
        return function

    return register


@functools.lru_cache(1024)
def rule_for(primitive: Any) -> Rule | None:
    """A library may give a primitive of its own the name of one of JAX's."""
    is_theirs = primitive.name in RULES and primitive not in _own_primitives(len(sys.modules))
    return None if is_theirs else RULES.get(primitive.name)


@functools.lru_cache(1)
def _own_primitives(_modules_loaded: int) -> set[Any]:
    own = [it for name, it in [*sys.modules.items()] if name.startswith(("jax.", "anabranch."))]
    return {
        it for module in own for it in vars(module).values() if core.Primitive in type(it).__mro__
    }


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
            anp.asarray(from_jax(var.val, var.aval)) if type(var) is core.Literal else values[var]
        )

    for eqn in _needed(jaxpr.eqns, jaxpr.outvars[wanted]):
        operands = [read(var) for var in eqn.invars]
        frames = user_frames(eqn.source_info.traceback)
        with replaying((frame.file_name, frame.start_line) for frame in frames):
            results = _apply(eqn, operands)
        if gradients.are_open:
            mark_constants(eqn, operands, results)
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars[wanted]]


def _apply(eqn: Any, args: Sequence[ab.Array]) -> Any:
    found = rule_for(eqn.primitive)
    if found is None:
        return ROUTES["unknown"](eqn, args, None)
    if found.is_call:
        return found.apply(eqn, args)
    try:
        if any(is_narrow(var.aval.dtype) for var in (*eqn.invars, *eqn.outvars)):
            return ROUTES["narrow"](eqn, args, found)
        return found.apply(eqn, args)
    except ab.Error as refusal:
        if refusal.code != "Unimplemented":
            raise
        return ROUTES["unknown"](eqn, args, refusal)


def _needed(eqns: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    # By identity, since a literal has no hash.
    live, kept = set(map(id, results)), []
    for eqn in reversed(eqns):
        if eqn.effects or not live.isdisjoint(map(id, eqn.outvars)):
            live.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


@contextlib.contextmanager
def settings_of(eqn: Any) -> Iterator[None]:
    """Those of JAX's that `eqn` was made with."""
    # An equation does not record that it was traced inside `jax.enable_x64`, but its types show it.
    wide = {"int64", "uint64", "float64", "complex128"}
    is_x64 = any(str(var.aval.dtype) in wide for var in (*eqn.invars, *eqn.outvars))
    with eqn.ctx.manager, jax.enable_x64(is_x64 or jax.config.jax_enable_x64):
        yield


def examples_of(avals: Sequence[Any]) -> list[Any]:
    return [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]


def retrace(f: Function, eqn: Any, variables: Sequence[Any]) -> Any:
    """The jaxpr of `f` on values like `variables`, under the settings that `eqn` was made with."""
    with settings_of(eqn):
        examples = examples_of([var.aval for var in variables])
        return without_own_references(jax.make_jaxpr(f)(*examples))


def in_jax(f: Function, eqn: Any, args: Sequence[ab.Array]) -> list[ab.Array]:
    """The results of the JAX function `f` on the operands of `eqn`."""
    # The user's strictness is about their own code.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        jaxpr = retrace(f, eqn, eqn.invars)
    return evaluate(jaxpr, args)


def on_each_element(jaxpr: Any, args: Sequence[ab.Array], consts: Any = ()) -> list[ab.Array]:
    """The results of a jaxpr on scalars, for each element of arrays of one shape."""
    closed = jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else core.ClosedJaxpr(jaxpr, consts)
    results = ab.vmap(functools.partial(evaluate, closed))([x.ravel() for x in args])
    return [result.reshape(args[0].shape) for result in results]
