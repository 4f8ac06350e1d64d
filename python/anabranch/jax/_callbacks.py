"""Rules for the primitives that call Python. All calls happen in program order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.interpreters.pxla import batched_device_put

import anabranch as ab
from anabranch._native import Tracer
from anabranch._state import items
from anabranch.jax._activity import gradients
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import rule
from anabranch.jax._types import from_jax, is_held_as_it_is, is_key, layout_of, to_jax


def call_back(
    eqn: Any, args: Sequence[ab.Array], f: Callable[[list[Any]], Any], **options: Any
) -> list[ab.Array]:
    """The results of `eqn`, which `f` gives from the operands as they are held."""
    name, avals = eqn.primitive.name, [var.aval for var in eqn.outvars]

    def checked(result: Any, aval: Any) -> Any:
        given = result if is_key(aval.dtype) else np.asarray(result)
        dtypes = given.dtype, jax.dtypes.canonicalize_dtype(given.dtype, allow_extended_dtype=True)
        if given.shape != aval.shape or aval.dtype not in dtypes:
            raise RuntimeError(f"a {name} gave {given.dtype}{list(given.shape)}, not {aval}")
        return from_jax(given, aval)

    def call(arrays: list[Any]) -> list[Any]:
        results = f(arrays)
        if len(results) != len(avals):
            raise RuntimeError(f"a {name} gave {len(results)} arrays, not {len(avals)}")
        return list(map(checked, results, avals))

    results = Tracer.callback(name, call, items(args), [*map(layout_of, avals)], **options)
    return [ab.Array._of(result) for result in results]


@functools.cache
def _host() -> Any:
    device = jax.local_devices(backend="cpu")[0]
    return device, jax.sharding.SingleDeviceSharding(device)


def _on_jax_arrays(f: Callable[..., Any], eqn: Any) -> Callable[[list[Any]], Any]:
    """A callback gets JAX's arrays. `device_put` would take many times as long to make them."""
    device, sharding = _host()
    avals = [jax.core.ShapedArray(var.aval.shape, var.aval.dtype) for var in eqn.invars]

    def array(x: Any, aval: Any) -> Any:
        if not is_held_as_it_is(aval):
            return to_jax(x, aval)
        return batched_device_put(aval, sharding, [x], [device], enable_x64=True)

    return lambda arrays: f(*map(array, arrays, avals))


@rule("pure_callback", "io_callback", derivative=jax_derivative, is_call=True)
def _callback(*args: Any, eqn: Any, callback: Any) -> Any:
    return call_back(eqn, args, _on_jax_arrays(callback, eqn), acts=bool(eqn.effects))


def _show(f: Callable[..., Any], eqn: Any, args: Sequence[ab.Array]) -> Any:
    show = _on_jax_arrays(f, eqn)

    def call(arrays: list[Any]) -> Any:
        show(arrays)
        return []

    return [] if gradients.is_repeating else call_back(eqn, args, call, acts=True)


@rule("debug_callback", is_call=True)
def _debug_callback(*args: Any, eqn: Any, callback: Any) -> Any:
    return _show(callback, eqn, args)


rule("dce_sink", reads=["prevent_mlir_dce"])(lambda *_: [])

_PRINTING = "fmt", "has_placeholders", "in_tree", "logging_record", "np_printoptions", "static_args"


@rule("debug_print", "check", reads=(*_PRINTING, "err_tree", "debug"), is_call=True)
def _as_implemented(*args: Any, eqn: Any) -> Any:
    """A `debug_check` counts only under `checkify`, which leaves none of these."""
    implementation = functools.partial(eqn.primitive.impl, **eqn.params)
    return [] if eqn.params.get("debug") else _show(implementation, eqn, args)
