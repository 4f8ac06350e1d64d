"""Rules for products and convolutions."""

from typing import Any

import jax
import numpy as np

from anabranch import numpy as anp
from anabranch._core import apply
from anabranch._dtypes import is_inexact
from anabranch._native import Library
from anabranch.jax._derivatives import jax_derivative_if
from anabranch.jax._translate import rule
from anabranch.jax._types import unsupported, widened
from anabranch.jax._windows import spread

_Preset = jax.lax.DotAlgorithmPreset


def _names_algorithm(precision: Any) -> bool:
    """Any other precision only allows less than the full one, which is always used."""
    return isinstance(precision, jax.lax.DotAlgorithm | _Preset) and precision != _Preset.DEFAULT


def _factors(a: Any, b: Any, result: Any, precision: Any) -> tuple[Any, Any]:
    """The operands in the dtype to multiply them in, for a result of the dtype `result`."""
    if isinstance(precision, jax.lax.DotAlgorithm):
        raise unsupported(f"the precision {precision}")
    if _names_algorithm(precision):
        a, b = (
            x if x.dtype in allowed else x.astype(allowed[0])
            for x, allowed in (
                (a, precision.supported_lhs_types or [a.dtype]),
                (b, precision.supported_rhs_types or [b.dtype]),
            )
        )
        return a.astype(precision.accumulation_type), b.astype(precision.accumulation_type)
    # XLA takes bfloat16 to be the wider of the two, for its range.
    if a.dtype != b.dtype or (a.dtype, result) == (np.float16, jax.dtypes.bfloat16):
        a, b = a.astype(result), b.astype(result)
    # A narrower result is rounded once, at the end.
    if is_inexact(a.dtype) and a.dtype != result:
        a, b = widened(a), widened(b)
        result = np.result_type(a.dtype, result) if result.kind in "fc" else a.dtype
    dtype = np.int32 if result.kind == "b" else result
    return a.astype(dtype), b.astype(dtype)


def _rounds(eqn: Any) -> bool:
    """Whether the products of JAX's derivative round their operands."""
    size = eqn.outvars[0].aval.dtype.itemsize
    narrows = any(var.aval.dtype.itemsize > size for var in eqn.invars)
    return narrows or _names_algorithm(eqn.params["precision"])


@rule("dot_general", derivative=jax_derivative_if(_rounds))
def _dot(a: Any, b: Any, *, eqn: Any, dimension_numbers: Any, precision: Any) -> Any:
    summed, shared = (list(zip(*pair, strict=True)) for pair in dimension_numbers)
    factors = _factors(a, b, eqn.outvars[0].aval.dtype, precision)
    return apply(Library.contract(summed, shared), *factors)


@rule("conv_general_dilated", derivative=jax_derivative_if(_rounds))
def _conv(
    image: Any,
    kernel: Any,
    *,
    eqn: Any,
    dimension_numbers: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any,
    rhs_dilation: Any,
    batch_group_count: int,
    precision: Any,
) -> Any:
    (n, c, *axes), (o, i, *taps), (batch, channels, *positions) = dimension_numbers
    result = eqn.outvars[0].aval
    if 0 in (*result.shape, *kernel.shape):
        return anp.zeros(result.shape, result.dtype)
    # JAX gives a convolution no algorithm, even where one is asked for.
    image, kernel = _factors(image, kernel, result.dtype, None)
    image, kernel = image.transpose([n, *axes, c]), kernel.transpose([*taps, i, o])
    if batch_group_count > 1:
        # Groups of examples become groups of channels.
        image = anp.concatenate(anp.split(image, batch_group_count), -1)
    zero = anp.zeros((), image.dtype)
    image, margins = spread(image, zero, [(0, 0), *padding, (0, 0)], [1, *lhs_dilation, 1])
    steps = zip(window_strides, rhs_dilation, margins[1:-1], strict=True)
    sums = apply(Library.convolve(list(steps)), image, kernel)
    return anp.moveaxis(sums, range(image.ndim), [batch, *positions, channels])
