"""Gradients of JAX functions that are taken here and not by JAX."""

from collections.abc import Callable
from typing import Any

import jax
from jax._src.core import subjaxprs
from jax.extend import core

import anabranch as ab
from anabranch import numpy as anp
from anabranch._derivatives import by_arguments, split_aux
from anabranch.jax._activity import differentiating
from anabranch.jax._call import Arrays, Program
from anabranch.jax._references import is_reference, without_own_references
from anabranch.jax._translate import evaluate
from anabranch.jax._types import has_derivative


def staged_value_and_grad(fun: Callable[..., Any], argnums: Any, has_aux: bool) -> Any:
    """What `jax.value_and_grad` gives, for use in a function that JAX traces."""

    def both(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = by_arguments(fun, argnums, args, kwargs)
        xs, tree = jax.tree.flatten(chosen)
        for aval in map(jax.typeof, xs):
            if not has_derivative(aval.dtype):
                raise TypeError(f"cannot differentiate by a {aval}; pass an array of floats")

        def pair(x: Any) -> Any:
            return split_aux(partial(x), has_aux)

        closed, shapes = jax.make_jaxpr(pair, return_shape=True)(chosen)
        y = shapes[0]
        is_scalar = isinstance(y, jax.ShapeDtypeStruct) and not y.shape
        if not is_scalar or not jax.dtypes.issubdtype(y.dtype, jax.numpy.floating):
            raise TypeError(f"a gradient needs a function that gives one float scalar, not {y}")
        if program := _gradient_of(closed):
            results, count = program(*closed.consts, *xs), len(closed.out_avals)
            value, aux = jax.tree.structure(shapes).unflatten(results[:count])
            gradient = tree.unflatten(results[count:])
        else:
            (value, aux), gradient = _in_jax(pair, chosen)
        return ((value, aux) if has_aux else value), gradient

    return both


def _gradient_of(closed: Any) -> Program | None:
    """From the constants and the arguments to the results and the gradients of the first.

    None if that takes JAX, as the function changes references from outside, or has a rule that
    closes over one of its values. JAX runs such a rule only while it traces the function.
    """
    if any(is_reference(var.aval) for var in closed.jaxpr.constvars):
        return None
    # What the function closes over may be traced, so it must be among the operands.
    inner, fixed = closed.jaxpr, len(closed.consts)
    names = core.DebugInfo("gradient", inner.debug_info.func_src_info, None, None)
    params = [*inner.constvars, *inner.invars]
    opened = core.Jaxpr([], params, inner.outvars, inner.eqns, inner.effects, names)
    jaxpr = without_own_references(core.ClosedJaxpr(opened, []))
    answers: dict[Any, Any] = {}

    def gradient(args: Arrays) -> Any:
        def scalar(xs: Arrays) -> Any:
            results = evaluate(jaxpr, [*args[:fixed], *xs])
            return results[0], results

        with differentiating(args[:fixed], answers):
            gradients, results = ab.grad(scalar, has_aux=True)(args[fixed:])
        # JAX's cotangent of a complex number is the conjugate of ours.
        return results + [anp.conj(gradient) for gradient in gradients]

    program = Program(gradient, jaxpr.in_avals, jaxpr.out_avals + closed.in_avals, jaxpr.effects)
    try:
        _ = _has_custom_rules(inner, set()) and program.executable
    except (jax.errors.UnexpectedTracerError, jax.errors.TracerArrayConversionError):
        return None
    return program


def _has_custom_rules(jaxpr: Any, seen: set[Any]) -> bool:
    """Those of JAX's own functions, such as `relu`, close over nothing."""

    def is_custom(eqn: Any) -> bool:
        if eqn.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
            return False
        file = eqn.params["call_jaxpr"].jaxpr.debug_info.func_filename
        return not (file or "").startswith(jax.__path__[0] + "/")

    seen.add(jaxpr)
    inner = (it for it in subjaxprs(jaxpr) if it not in seen)
    return any(map(is_custom, jaxpr.eqns)) or any(_has_custom_rules(it, seen) for it in inner)


def _in_jax(pair: Callable[[Any], Any], x: Any) -> Any:
    """JAX applies the rules. If it cannot reverse a loop, its forward mode is reversed here."""
    try:
        return jax.value_and_grad(pair, has_aux=True)(x)
    except ValueError as error:
        if "while_loop" not in str(error):
            raise

    def slope(direction: Any) -> Any:
        value, tangent, aux = jax.jvp(pair, (x,), (direction,), has_aux=True)
        return tangent, (value, aux)

    zeros = jax.tree.map(jax.numpy.zeros_like, x)
    (_, results), gradient = staged_value_and_grad(slope, 0, has_aux=True)(zeros)
    return results, gradient
