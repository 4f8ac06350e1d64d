"""A JAX primitive that stands for a gradient, so that it is taken here and not by JAX."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import batching

import anabranch as ab
from anabranch import numpy as anp
from anabranch._derivatives import by_arguments, split_aux
from anabranch._dtypes import is_float, is_inexact
from anabranch.jax._activity import differentiating
from anabranch.jax._translate import evaluate, rule
from anabranch.jax._types import held_dtype

# Its jaxpr takes `varied` operands last, and its first result is the one to differentiate. It gives
# the jaxpr's results and then the gradients.
_GRADIENT = core.Primitive("anabranch_gradient")
_GRADIENT.multiple_results = True
_GRADIENT.def_abstract_eval(
    lambda *avals, jaxpr, varied: [
        *(var.aval for var in jaxpr.outvars),
        *avals[len(avals) - varied :],
    ]
)


def _batched(operands: Any, axes: Any, **params: Any) -> Any:
    def one(rows: dict[int, Any]) -> Any:
        return _GRADIENT.bind(*(rows.get(*pair) for pair in enumerate(operands)), **params)

    mapped = {
        i: jax.numpy.moveaxis(operands[i], axis, 0)
        for i, axis in enumerate(axes)
        if axis is not None
    }
    results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


batching.primitive_batchers[_GRADIENT] = _batched


@rule(_GRADIENT.name)
def _gradient(*args: Any, jaxpr: Any, varied: int) -> Any:
    fixed = args[: len(args) - varied]

    def scalar(xs: list[Any]) -> Any:
        results = evaluate(jaxpr, [*fixed, *xs])
        return results[0], results

    with differentiating(fixed):
        gradients, results = ab.grad(scalar, has_aux=True)(list(args[len(fixed) :]))
    # JAX's cotangent of a complex number is the conjugate of ours.
    return results + [anp.conj(gradient) for gradient in gradients]


def staged_value_and_grad(fun: Callable[..., Any], argnums: Any, has_aux: bool) -> Any:
    """What `jax.value_and_grad` gives, for use in a function that is translated."""

    def both(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = by_arguments(fun, argnums, args, kwargs)
        xs, tree = jax.tree.flatten(chosen)
        for aval in map(jax.typeof, xs):
            if not is_inexact(held_dtype(aval.dtype)):
                raise TypeError(f"cannot differentiate by a {aval}; pass an array of floats")
        trace = jax.make_jaxpr(lambda x: split_aux(partial(x), has_aux), return_shape=True)
        closed, shapes = trace(chosen)
        y = shapes[0]
        if not isinstance(y, jax.ShapeDtypeStruct) or y.shape or not is_float(held_dtype(y.dtype)):
            raise TypeError(f"a gradient needs a function that gives one float scalar, not {y}")
        # What the function closes over may be traced, so it must be among the operands.
        inner = closed.jaxpr
        names = core.DebugInfo("gradient", _GRADIENT.name, None, None)
        jaxpr = core.Jaxpr(
            [], [*inner.constvars, *inner.invars], inner.outvars, inner.eqns, inner.effects, names
        )
        results = _GRADIENT.bind(*closed.consts, *xs, jaxpr=jaxpr, varied=len(xs))
        count = len(closed.out_avals)
        value, aux = jax.tree.structure(shapes).unflatten(results[:count])
        return ((value, aux) if has_aux else value), tree.unflatten(results[count:])

    return both
