"""Makes `jax.jit` compile here.

JAX still traces, transforms, caches and dispatches. Only what it hands to XLA changes: one call of
our code, in place of the jaxpr. So `jit`'s arguments and the arrays that it returns stay JAX's own.
"""

import functools
import os
import warnings
from typing import Any

import jax
from jax._src.core import new_jaxpr_eqn, subjaxprs
from jax._src.interpreters import mlir
from jax.extend import core

from anabranch.jax._call import CALL, Program
from anabranch.jax._translate import evaluate
from anabranch.jax._types import unsupported
from anabranch.jax._unknown import without_calling_back

_lower_for_xla = mlir.lower_jaxpr_to_module


def install() -> None:
    """From now on `jax.jit` compiles here, inside libraries too.

    A function that cannot run here goes to XLA, with one warning that says why.
    """
    _lower_with(_lower)


def uninstall() -> None:
    """Gives `jax.jit` back to XLA."""
    _lower_with(_lower_for_xla)


def _lower_with(lower: Any) -> None:
    if mlir.lower_jaxpr_to_module is not lower:
        mlir.lower_jaxpr_to_module = lower
        jax.clear_caches()


def _lower(name: str, jaxpr: Any, **options: Any) -> Any:
    if not options["lowering_parameters"].for_export and _is_program(jaxpr.jaxpr):
        try:
            _check_target(**options)
            jaxpr = _as_one_call(jaxpr)
        except Exception as error:
            _warn_once(f"{name} runs on XLA and not on anabranch: {error}".splitlines()[0])
    return _lower_for_xla(name, jaxpr, **options)


def _is_program(jaxpr: Any) -> bool:
    """JAX also compiles each operation that runs outside `jit`. Of those, only loops come here."""
    is_jaxs = (jaxpr.debug_info.func_filename or "").startswith(jax.__path__[0] + os.sep)
    return _has_loop(jaxpr) if is_jaxs else bool(jaxpr.eqns)


def _has_loop(jaxpr: Any) -> bool:
    is_loop = (eqn.primitive.name in ("while", "scan") for eqn in jaxpr.eqns)
    return any(is_loop) or any(map(_has_loop, subjaxprs(jaxpr)))


def _check_target(*, platforms: Any, num_partitions: int, num_const_args: int, **_: Any) -> None:
    if list(platforms) != ["cpu"]:
        raise unsupported(f"JAX's platform {', '.join(platforms)}")
    if num_partitions > 1:
        raise unsupported("sharding over several devices")
    if num_const_args:
        raise unsupported("the setting jax_use_simplified_jaxpr_constants")


def _as_one_call(closed: Any) -> Any:
    takes, gives = closed.in_avals, closed.out_avals
    program = Program(lambda args: evaluate(closed, args), takes, gives, closed.effects)
    with without_calling_back():
        _ = program.executable
    params, results = ([core.Var(aval) for aval in avals] for avals in (takes, gives))
    call = new_jaxpr_eqn(params, results, CALL, {"program": program}, closed.effects)
    jaxpr = core.Jaxpr([], params, results, [call], closed.effects, closed.jaxpr.debug_info)
    return core.ClosedJaxpr(jaxpr, [])


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
