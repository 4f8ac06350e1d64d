"""The route for an equation on floats of 8 bits or fewer, or integers of under 8.

Its rule computes in the dtypes that hold those, and then each result is rounded or wraps around.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import apply
from anabranch._dtypes import is_float
from anabranch._native import Library
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import ROUTES, Rule
from anabranch.jax._types import has_derivative, held_dtype, is_narrow, unsupported

_SEE_BITS = """bitcast_convert_type clz nextafter population_count reduce_precision
    shift_right_logical""".split()  # noqa: SIM905


def _route(eqn: Any, args: Sequence[ab.Array], rule: Rule) -> list[ab.Array]:
    if eqn.primitive.name in _SEE_BITS:
        raise unsupported(f"the JAX primitive '{eqn.primitive.name}' on so narrow a dtype")

    def run(args: Sequence[ab.Array]) -> list[ab.Array]:
        pairs = zip(rule.unconverted(eqn, args), eqn.outvars, strict=True)
        return [_narrowed(anp.asarray(result), var.aval.dtype) for result, var in pairs]

    return jax_derivative(eqn, args, run)


ROUTES["narrow"] = _route


def _narrowed(x: ab.Array, dtype: Any) -> ab.Array:
    held = held_dtype(dtype)
    if not is_narrow(dtype):
        return x.astype(held)
    if has_derivative(dtype):
        if jax.numpy.finfo(dtype).nmant == 0:
            raise unsupported(f"arithmetic in {dtype}")
        wide = x if x.dtype == np.float64 else x.astype(held)
        return apply(Library.round_to(*_format(dtype)), wide).astype(held)
    limits = jax.numpy.iinfo(dtype)
    if is_float(x.dtype):
        return anp.clip(x.astype(np.int32), limits.min, limits.max).astype(held)
    spare = 8 - limits.bits
    wrapped: ab.Array = x.astype(held) << spare >> spare
    return wrapped


def _format(dtype: Any) -> tuple[int, int, float, float, bool]:
    info = jax.numpy.finfo(dtype)
    with np.errstate(all="ignore"):
        overflow, zero = np.array([np.inf, -0.0], np.float32).astype(dtype).astype(np.float32)
    return info.nmant, info.minexp, float(info.max), float(overflow), bool(np.signbit(zero))
