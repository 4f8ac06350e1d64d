"""Runs unmodified JAX functions here, by translating their jaxprs.

Arguments and results are JAX's pytrees, and results hold NumPy arrays. Unlike in JAX, reverse mode
works through `lax.while_loop`, and integer division by zero is an error.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

import anabranch as ab
from anabranch import numpy as anp
from anabranch._tree import Static
from anabranch.jax import _arithmetic, _movement, _random  # noqa: F401 (they add their rules)
from anabranch.jax._translate import evaluate, from_jax, to_jax

__all__ = ["grad", "jit", "value_and_grad"]

_Flat = Callable[[Static, list[ab.Array]], tuple[Static, list[ab.Array]]]
"""A function from the tree and the types of its arguments, and their leaves, to the same of its
result."""


class _Function:
    def __init__(self, flat: _Flat, original: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, original, updated=())
        self.flat, self._compiled = flat, ab.jit(flat, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        avals = tuple([jax.typeof(leaf) for leaf in leaves])
        form, results = self._compiled(Static((tree, avals)), list(map(from_jax, leaves, avals)))
        return jax.tree.unflatten(form.value[0], map(to_jax, results, form.value[1]))


def _flat(fun: Callable[..., Any]) -> _Flat:
    if isinstance(fun, _Function):
        return fun.flat

    def translated(form: Static, leaves: list[ab.Array]) -> tuple[Static, list[ab.Array]]:
        tree, avals = form.value
        examples = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
        trace = jax.make_jaxpr(lambda args, kwargs: fun(*args, **kwargs), return_shape=True)
        jaxpr, results = trace(*jax.tree.unflatten(tree, examples))
        return Static((jax.tree.structure(results), tuple(jaxpr.out_avals))), evaluate(
            jaxpr, leaves
        )

    return translated


def jit(fun: Callable[..., Any], *, device: str = "", strict: bool = False) -> Callable[..., Any]:
    """Compiles a JAX function, or one that this module made, for each type of its arguments.

    `device` and `strict` are those of `anabranch.jit`.
    """
    return _Function(_flat(fun), fun, device=device, strict=strict)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `jax.value_and_grad`, and compiled."""
    return _derivative(fun, argnums, has_aux, lambda value, gradient: (value, gradient))


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `jax.grad`, and compiled."""
    return _derivative(
        fun, argnums, has_aux, lambda value, gradient: (gradient, value[1]) if has_aux else gradient
    )


def _derivative(
    fun: Callable[..., Any], argnums: Any, has_aux: bool, arrange: Callable[[Any, Any], Any]
) -> _Function:
    flat = _flat(fun)

    def derived(form: Static, leaves: list[ab.Array]) -> tuple[Static, list[ab.Array]]:
        tree, avals = form.value
        args = jax.tree.unflatten(tree, range(len(leaves)))[0]
        chosen, by = jax.tree.flatten(
            args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
        )

        def scalar(xs: list[ab.Array]) -> Any:
            varied = dict(zip(chosen, xs, strict=True))
            of, results = flat(form, [varied.get(*pair) for pair in enumerate(leaves)])
            whole = jax.tree.unflatten(of.value[0], results)
            if has_aux and not (isinstance(whole, tuple | list) and len(whole) == 2):
                raise TypeError("with has_aux, the function must return a pair: (value, aux)")
            return whole[0] if has_aux else whole, (of, results)

        (_, (of, results)), gradients = ab.value_and_grad(scalar, has_aux=True)(
            [leaves[i] for i in chosen]
        )
        # JAX's cotangent of a complex number is the conjugate of ours.
        outputs = results + [anp.conj(gradient) for gradient in gradients]
        types = [*of.value[1], *(avals[i] for i in chosen)]
        value = jax.tree.unflatten(of.value[0], range(len(results)))
        order, shape = jax.tree.flatten(
            arrange(value, jax.tree.unflatten(by, range(len(results), len(outputs))))
        )
        return Static((shape, tuple(types[i] for i in order))), [outputs[i] for i in order]

    return _Function(derived, fun)
