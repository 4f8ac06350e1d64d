"""A JAX primitive that stands for a function on our arrays.

Each of JAX's transformations turns it into another such function, so they all compose with ours.
Translation runs the function in place, and XLA calls its compiled code.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import callback, dispatch, effects
from jax._src.core import physical_aval
from jax._src.interpreters import ad, batching, mlir
from jax.extend import core

import anabranch as ab
from anabranch import numpy as anp
from anabranch.jax._activity import differentiating, repeating
from anabranch.jax._derivatives import replaced
from anabranch.jax._executable import Executable
from anabranch.jax._translate import rule
from anabranch.jax._types import has_derivative, to_xla

Arrays = list[ab.Array]


@dataclasses.dataclass(eq=False)
class Program:
    function: Callable[[Arrays], Arrays]
    takes: Sequence[Any]
    gives: Sequence[Any]
    effects: Any = frozenset()

    @functools.cached_property
    def executable(self) -> Executable:
        return Executable(self.function, self.takes, self.gives, to_xla)

    @property
    def outputs(self) -> list[int]:
        """The positions of the results that have derivatives."""
        return [i for i, aval in enumerate(self.gives) if has_derivative(aval.dtype)]

    def __call__(self, *args: Any) -> Any:
        return CALL.bind(*args, program=self)

    def __repr__(self) -> str:
        return self.function.__name__

    def derived(
        self, varied: Sequence[int], takes: Sequence[Any], gives: Sequence[Any], derive: Any
    ) -> "Program":
        """`derive` gets the function of the `varied` arguments, those, and seeds like `takes`."""

        def derivative(given: Arrays) -> Arrays:
            args, seeds = given[: len(self.takes)], given[len(self.takes) :]

            def partial(xs: Arrays) -> Arrays:
                results = self.function(replaced(args, varied, xs))
                return [results[i] for i in self.outputs]

            with differentiating(x for i, x in enumerate(args) if i not in varied), repeating():
                return list(derive(partial, [args[i] for i in varied], seeds))

        return Program(derivative, [*self.takes, *takes], gives)


CALL = core.Primitive("anabranch_call")
CALL.multiple_results = True
CALL.def_effectful_abstract_eval(lambda *_, program: (list(program.gives), program.effects))
dispatch.simple_impl(CALL)


@rule(CALL.name, is_call=True)
def _inline(*args: Any, program: Program) -> Arrays:
    return program.function(list(args))


def _forward(primals: Any, tangents: Any, *, program: Program) -> Any:
    varied = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    slopes = program.derived(
        varied,
        [program.takes[i] for i in varied],
        [program.gives[i] for i in program.outputs],
        lambda f, xs, seeds: ab.jvp(f, (xs,), (seeds,))[1],
    )(*primals, *(tangents[i] for i in varied))
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in program.gives]
    return program(*primals), replaced(zeros, program.outputs, slopes)


def _transposed(cotangents: Any, *args: Any, program: Program) -> Any:
    """The derivative of a linear function is the same everywhere, so it is taken at zero."""
    linear = [i for i, arg in enumerate(args) if ad.is_undefined_primal(arg)]
    avals = [program.takes[i] for i in linear]
    results = program.derived(
        linear,
        [program.gives[i] for i in program.outputs],
        avals,
        # JAX's cotangent of a complex number is the conjugate of ours.
        lambda f, xs, seeds: map(anp.conj, ab.vjp(f, xs)[1]([*map(anp.conj, seeds)])[0]),
    )(
        *replaced(args, linear, map(ad.zeros_like_aval, avals)),
        *(ad.instantiate_zeros(cotangents[i]) for i in program.outputs),
    )
    return replaced([None] * len(args), linear, results)


def _batched(args: Any, axes: Any, *, program: Program) -> Any:
    size = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)

    def mapped(xs: Arrays) -> Any:
        return ab.vmap(program.function, (list(axes),))(xs)

    gives = [jax.core.ShapedArray((size, *a.shape), a.dtype, a.weak_type) for a in program.gives]
    return Program(mapped, [*map(jax.typeof, args)], gives, program.effects)(*args), [0] * len(
        gives
    )


def _lowered(ctx: Any, *args: Any, program: Program) -> Any:
    run = program.executable
    takes, gives = ([*map(physical_aval, avals)] for avals in (ctx.avals_in, ctx.avals_out))
    # The one call has all the effects, so one token keeps them in order with other programs'.
    ordered = next(iter(effects.ordered_effects.filter_in(program.effects)), None)
    results, token, _ = callback.emit_python_callback(
        ctx.replace(avals_in=takes, avals_out=gives),
        lambda *arrays: run(arrays),
        ctx.tokens_in.get(ordered) if ordered else None,
        list(args),
        takes,
        gives,
        has_side_effect=bool(program.effects),
        returns_token=bool(ordered),
    )
    ctx.set_tokens_out(
        ctx.tokens_in.update_tokens(mlir.TokenSet({ordered: token} if ordered else {}))
    )
    return results


ad.primitive_jvps[CALL] = _forward
ad.primitive_transposes[CALL] = _transposed
batching.primitive_batchers[CALL] = _batched
mlir.register_lowering(CALL, _lowered, cacheable=False)
