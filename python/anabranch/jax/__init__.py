"""Runs unmodified JAX functions here, by translating their jaxprs.

Arguments and results are JAX's pytrees, and results hold NumPy arrays. Unlike in JAX, reverse mode
works through `lax.while_loop`. A function made here may be called by a JAX function that is itself
run here.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.config import trace_context

import anabranch as ab
from anabranch._core import from_host
from anabranch._native import Compiled, Item, Traced, Tracer
from anabranch._pickling import Jitted
from anabranch._state import items
from anabranch._transforms import Versions, check_timeout, static_keys
from anabranch._tree import Static

# Importing them adds their rules.
from anabranch.jax import (  # noqa: F401
    _control,
    _elementwise,
    _linalg,
    _movement,
    _products,
    _random,
    _reductions,
    _special,
    _windows,
)
from anabranch.jax._gradient import staged_value_and_grad
from anabranch.jax._translate import evaluate
from anabranch.jax._types import from_jax, to_jax

__all__ = ["grad", "jit", "value_and_grad"]

_tracing = threading.local()


@jax.tree_util.register_static
class _Fixed(Static):
    """A static argument, which JAX takes as part of the tree."""


class _Function:
    """Compiles `fun`, whose arguments are all trees of arrays."""

    def __init__(self, fun: Callable[..., Any], device: str = "", **options: Any) -> None:
        self._fun, self._device, self._options = fun, device, options
        self.known = Versions()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        if getattr(_tracing, "active", False) or any(
            isinstance(x, jax.core.Tracer) for x in leaves
        ):
            return self._fun(*args, **kwargs)
        avals = tuple([_type_of(leaf) for leaf in leaves])
        inputs = [
            from_host(from_jax(*pair), borrow=True)._item
            for pair in zip(leaves, avals, strict=True)
        ]
        # The context holds each of JAX's settings that tracing depends on.
        key = tree, avals, trace_context(), Tracer.device()
        code, form = self.known.get(key) or self.known.add(key, *self._compile(tree, avals, inputs))
        return form[0].unflatten(map(to_jax, code.numpy(inputs), form[1]))

    def _compile(self, tree: Any, avals: Any, inputs: list[Item]) -> tuple[Compiled, Any]:
        """Also gives the tree and the types of the result."""

        def call(args: Any, kwargs: Any) -> Any:
            return self._fun(*args, **kwargs)

        def body(params: list[Item]) -> list[Item]:
            with ab.device(self._device):
                return items(evaluate(jaxpr, [ab.Array._of(param) for param in params]))

        examples = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
        _tracing.active = True
        try:
            jaxpr, shapes = jax.make_jaxpr(call, return_shape=True)(*tree.unflatten(examples))
        finally:
            _tracing.active = False
        code = Compiled(Traced.general(body, inputs), flushes_subnormals=True, **self._options)
        return code, (jax.tree.structure(shapes), jaxpr.out_avals)


def _on_statics(
    f: Callable[[Any], Any], statics: set[int | str], fun: Callable[..., Any]
) -> Callable[..., Any]:
    """`fun`, with `f` applied first to each static argument."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return fun(
            *(f(x) if {i, i - len(args)} & statics else x for i, x in enumerate(args)),
            **{key: f(x) if key in statics else x for key, x in kwargs.items()},
        )

    return call


def _type_of(leaf: Any) -> Any:
    """Asking JAX takes longer than a small call."""
    if type(leaf) is np.ndarray:
        return _array_type(leaf.shape, leaf.dtype, jax.config.jax_enable_x64)
    return jax.typeof(leaf)


@functools.lru_cache(1024)
def _array_type(shape: tuple[int, ...], dtype: Any, _is_x64: bool) -> Any:
    return jax.typeof(np.broadcast_to(np.zeros((), dtype), shape))


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "",
    strict: bool = False,
    timeout: float | None = None,
    profile: bool = False,
) -> Callable[..., Any]:
    """Compiles a JAX function for each type of its arguments, and each value of the static ones.

    The other options, and the result's reports, are those of `anabranch.jit`.
    """
    remake = functools.partial(
        jit,
        static_argnums=static_argnums,
        static_argnames=static_argnames,
        device=device,
        strict=strict,
        timeout=timeout,
        profile=profile,
    )
    if fun is None:
        return remake
    check_timeout(timeout)
    statics = static_keys(fun, static_argnums, static_argnames)
    # JAX keeps the traces, so a call inside another function sees the closure that one outside saw.
    traced = jax.jit(_on_statics(lambda fixed: fixed.value, statics, fun))
    compiled = _Function(traced, device, strict=strict, timeout=timeout, profile=profile)
    hiding = _on_statics(_Fixed, statics, compiled)
    return Jitted(hiding if statics else compiled).made_by(remake, fun, compiled.known.all)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `jax.value_and_grad`, and compiled."""
    remake = functools.partial(value_and_grad, argnums=argnums, has_aux=has_aux)
    compiled = _Function(staged_value_and_grad(fun, argnums, has_aux))
    return Jitted(compiled).made_by(remake, fun, compiled.known.all)


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `jax.grad`, and compiled."""
    both = staged_value_and_grad(fun, argnums, has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    remake = functools.partial(grad, argnums=argnums, has_aux=has_aux)
    compiled = _Function(gradient)
    return Jitted(compiled).made_by(remake, fun, compiled.known.all)
