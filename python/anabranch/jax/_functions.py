"""JAX functions that run here: their trees, their static arguments, and when they are traced."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.config import trace_context

import anabranch as ab
from anabranch import numpy as anp
from anabranch._devices import DeviceArray, first_device
from anabranch._native import Traced, Tracer
from anabranch._pickling import Jitted
from anabranch._state import items
from anabranch._transforms import Versions, check_timeout, static_keys
from anabranch._tree import Static
from anabranch.jax._activity import differentiating
from anabranch.jax._executable import Executable
from anabranch.jax._gradient import staged_value_and_grad
from anabranch.jax._references import is_reference, with_references_as_arrays
from anabranch.jax._translate import evaluate
from anabranch.jax._types import from_jax, held_dtype, to_jax


class _Tracing(threading.local):
    is_active = False


_tracing = _Tracing()


@jax.tree_util.register_static
class _Fixed(Static):
    """A static argument, which JAX takes as part of the tree."""


class _Function:
    """Compiles `fun`, whose arguments are all trees of arrays."""

    def __init__(self, fun: Callable[..., Any], device: str = "", **options: Any) -> None:
        self._fun, self._device, self._options = fun, device, options
        self.known = Versions()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _tracing.is_active:
            return self._fun(*args, **kwargs)
        leaves, tree = jax.tree_util.default_registry.flatten((args, kwargs))
        # Asking JAX for a type takes longer than a small call.
        types = [(x.shape, x.dtype) if type(x) is np.ndarray else _type_of(x) for x in leaves]
        # The context holds each of JAX's settings that tracing depends on.
        key = tree, trace_context(), Tracer.device(), *types
        if found := self.known.get(key):
            return found[1](leaves)
        if any(isinstance(x, jax.core.Tracer) for x in leaves):
            return self._for_jax(*args, **kwargs)
        if any(ty is None for ty in types):
            return self._inline(tree, leaves)
        return self.known.add(key, *self._compile(tree, leaves))[1](leaves)

    @functools.cached_property
    def _for_jax(self) -> Any:
        """What JAX's own transformations get."""
        return self._fun if isinstance(self._fun, jax.stages.Wrapped) else jax.jit(self._fun)

    def _trace(self, tree: Any, leaves: list[Any]) -> tuple[Any, Any]:
        """The jaxpr, and the tree of the results."""

        def call(args: Any, kwargs: Any) -> Any:
            return self._fun(*args, **kwargs)

        _tracing.is_active = True
        try:
            jaxpr, shapes = jax.make_jaxpr(call, return_shape=True)(*tree.unflatten(leaves))
        finally:
            _tracing.is_active = False
        return jaxpr, jax.tree.structure(shapes)

    def _compile(self, tree: Any, leaves: list[Any]) -> tuple[Any, Callable[[list[Any]], Any]]:
        """The code, and the function from leaves like these to the result."""
        gpu = first_device(leaves)
        jaxpr, results = self._trace(tree, [_example(x) for x in leaves])
        jaxpr, references = with_references_as_arrays(jaxpr)

        def body(args: list[ab.Array]) -> list[ab.Array]:
            with ab.device(self._device or ("" if Tracer.device() else gpu)):
                return evaluate(jaxpr, args)

        run = Executable(body, jaxpr.in_avals, jaxpr.out_avals, to_jax, **self._options)
        plain = run.on_device if gpu else run
        call = references.around(plain) if references else plain
        return run.code, lambda leaves: results.unflatten(call(leaves))

    def _inline(self, tree: Any, leaves: list[Any]) -> Any:
        """Makes the function part of one of `anabranch`'s own, whose arrays it takes and gives."""

        def body(params: list[Any]) -> list[Any]:
            arrays = [ab.Array._of(param) for param in params]
            pairs = zip(arrays, leaves, strict=True)
            with differentiating(x for x, leaf in pairs if not _is_traced(leaf)):
                return items(evaluate(jaxpr, arrays))

        jaxpr, results = self._trace(tree, [_example(x) for x in leaves])
        args = [
            anp.asarray(x if isinstance(x, ab.Array) else from_jax(x, aval), held_dtype(aval.dtype))
            for x, aval in zip(leaves, jaxpr.in_avals, strict=True)
        ]
        return results.unflatten(map(ab.Array._of, Traced(body, items(args))(items(args))))


def _example(leaf: Any) -> Any:
    """What JAX traces with in place of one of our arrays."""
    if not isinstance(leaf, ab.Array):
        return leaf
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
    return jax.ShapeDtypeStruct(leaf.shape, dtype, weak_type=leaf._weak)


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, ab.Array) and leaf._item.is_traced


def _type_of(leaf: Any) -> Any:
    """None for what is being traced, since nothing is compiled for that."""
    if isinstance(leaf, DeviceArray):
        return leaf.shape, leaf.dtype, leaf._weak, leaf.device
    if isinstance(leaf, jax.core.Tracer | ab.Array):
        return None
    aval = jax.typeof(leaf)
    # Without a weak type, an array of JAX's shares the code of one of NumPy's.
    return aval if is_reference(aval) or aval.weak_type else (aval.shape, aval.dtype)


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
