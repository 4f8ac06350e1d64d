"""Rules for arithmetic, comparisons and conversions."""

import functools
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import apply, elementwise
from anabranch._dtypes import is_float
from anabranch._native import Library, Prim
from anabranch.jax._derivatives import jax_derivative, jax_derivative_if
from anabranch.jax._translate import Function, rule
from anabranch.jax._types import unsupported, widened


def _primitive(name: str) -> Function:
    return lambda *args: elementwise(name, *args)


def _approximated(function: Function) -> Function:
    """The rule for a function of which JAX may ask some accuracy."""

    def translated(x: Any, *, accuracy: Any = None) -> Any:
        if accuracy is jax.lax.AccuracyMode.HIGHEST:
            return function(x.astype(np.float64 if is_float(x.dtype) else np.complex128))
        if accuracy not in (None, jax.lax.AccuracyMode.DEFAULT):
            raise unsupported("an accuracy that is given as a tolerance")
        return function(x)

    return translated


# For the highest accuracy JAX has formulas that do not cancel.
_derivative_by_accuracy = jax_derivative_if(lambda eqn: eqn.params["accuracy"])


_SAME_NAME = """neg sign floor ceil atan atanh sinh cosh erf erfc real imag complex not and or xor
    add sub"""
for _name in _SAME_NAME.split():
    rule(_name)(_primitive(_name))
for _name in "abs", "asin", "acos", "asinh", "acosh":
    rule(_name, derivative=jax_derivative)(_primitive(_name))
for _name in "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh":
    rule(_name, derivative=_derivative_by_accuracy)(_approximated(_primitive(_name)))
rule("logistic", derivative=_derivative_by_accuracy)(_approximated(_primitive("sigmoid")))
rule("exp2")(_approximated(lambda x: elementwise("pow", anp.asarray(2, x.dtype), x)))
rule("log2")(_approximated(anp.log2))
rule("rsqrt", derivative=jax_derivative)(_approximated(_primitive("rsqrt")))
rule("cbrt", derivative=jax_derivative)(_approximated(_primitive("cbrt")))
rule("stop_gradient")(lambda x: apply(Prim.stop_gradient(), x))
rule("add_any")(_primitive("add"))
rule("square")(lambda x: x * x)
rule("one_minus_square")(lambda x: (1 + x) * (1 - x))
rule("is_finite")(lambda x: anp.isfinite(widened(x)))
rule("population_count")(lambda x: apply(Library.population_count(), x))
rule("clz")(lambda x: apply(Library.leading_zeros(), x))
# The result of every rule is converted to the dtype that JAX expects of it.
rule("copy", "name", "reshard", "sharding_constraint")(lambda x: x)
rule("device_put", "optimization_barrier")(lambda *xs: xs)
rule("conj")(lambda x: anp.conj(x))


@rule("atan2", derivative=jax_derivative)
def _atan2(y: Any, x: Any) -> Any:
    if x.dtype.kind != "c":
        return elementwise("atan2", y, x)
    return anp.log((x + y * 1j) / anp.sqrt(x * x + y * y)) * -1j


@rule("convert_element_type")
def _convert(x: Any, *, new_dtype: Any) -> Any:
    """Even whether a complex number is true goes by its real part."""
    return x.real if np.dtype(new_dtype).kind == "b" else x


def bits_of(x: Any) -> Any:
    """A real number's bits as a signed integer."""
    return apply(Prim.bitcast(f"int{8 * x.dtype.itemsize}"), ab.stop_gradient(x))


def total_order(x: Any) -> Any:
    """Integers in the order of `x`. There -0 is below 0, and a NaN beyond its sign's infinity."""
    if not is_float(x.dtype):
        return x.astype(np.int32) if x.dtype == bool else x
    bits = bits_of(x)
    return anp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _comparison(name: str) -> Function:
    """In float32 a subnormal bfloat16 counts as zero, as it does to XLA."""
    return lambda *xs: elementwise(
        name, *(widened(x) if x.dtype == jax.dtypes.bfloat16 else x for x in xs)
    )


def _in_total_order(name: str) -> Function:
    return lambda x, y: elementwise(name, total_order(x), total_order(y))


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    rule(_name)(_comparison(_name))
for _name in "eq", "le", "lt":
    rule(f"{_name}_to")(_in_total_order(_name))


@rule("mul")
def _mul(x: Any, y: Any, *, out_dtype: Any = None) -> Any:
    return x * y if out_dtype is None else x.astype(out_dtype) * y.astype(out_dtype)


@rule("div")
@rule("rem", derivative=jax_derivative)
def _divide(x: Any, y: Any, *, eqn: Any) -> Any:
    """JAX's own functions divide integers by zero and then discard what that gives."""
    name = eqn.primitive.name
    if x.dtype.kind not in "iu" or (y._item.is_known and y._item.numpy().all()):
        return elementwise(name, x, y)
    by_zero = x if name == "rem" else ~anp.zeros((), x.dtype)
    return anp.where(y == 0, by_zero, elementwise(name, x, anp.where(y == 0, 1, y)))


def extreme(kind: str, x: Any, y: Any) -> Any:
    """The "max" or "min". Complex numbers are ordered by their real parts first."""
    if x.dtype == bool:
        return x | y if kind == "max" else x & y
    if x.dtype.kind != "c":
        return elementwise(kind, x, y)
    beats = functools.partial(elementwise, "gt" if kind == "max" else "lt")
    wins = anp.where(x.real == y.real, beats(x.imag, y.imag), beats(x.real, y.real))
    return anp.where(wins, x, y)


def _with_ordered_zeros(kind: str, x: Any, y: Any) -> Any:
    """The extreme, where -0 is less than 0."""
    if not is_float(x.dtype):
        return extreme(kind, x, y)
    # Against a constant, as in a ReLU, there is a cheaper way.
    for known in (it._item.numpy() for it in (x, y) if it._item.is_known):
        if known.all():
            return elementwise(kind, x, y)
        if kind == "max" and not np.signbit(known).any():
            return elementwise(kind, x, y) + 0
    tied = elementwise("and" if kind == "max" else "or", bits_of(x), bits_of(y))
    return anp.where(x == y, apply(Prim.bitcast(x.dtype.name), tied), elementwise(kind, x, y))


@rule("max", "min", derivative=jax_derivative)
def _extreme(x: Any, y: Any, *, eqn: Any) -> Any:
    return _with_ordered_zeros(eqn.primitive.name, x, y)


@rule("clamp", derivative=jax_derivative)
def _clamp(low: Any, x: Any, high: Any) -> Any:
    return _with_ordered_zeros("min", _with_ordered_zeros("max", x, low), high)


@rule("pow", derivative=jax_derivative)
def _pow(x: Any, y: Any) -> Any:
    return elementwise("pow", x, y.astype(x.dtype))


@rule("integer_pow", derivative=jax_derivative_if(lambda eqn: eqn.params["y"] < 0))
def _integer_pow(x: Any, *, y: int) -> Any:
    """By repeated squaring."""
    if y <= 0:
        one = anp.ones_like(x)
        return one if y == 0 else elementwise("div", one, _integer_pow(x, y=-y))
    if y == 1:
        return x
    even = _integer_pow(x * x, y=y // 2)
    return x * even if y % 2 else even


@rule("round")
def _round(x: Any, *, rounding_method: Any) -> Any:
    x = widened(ab.stop_gradient(x))
    to_even = elementwise("round", x)
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return to_even
    return anp.where(abs(x - to_even) == 0.5, x + elementwise("sign", x) / 2, to_even)


@rule("nextafter", derivative=jax_derivative)
def _next_after(x: Any, y: Any) -> Any:
    return apply(Library.next_after(), x, y)


@rule("select_n")
def _select(which: Any, *cases: Any) -> Any:
    result = cases[0]
    for i, case in enumerate(cases[1:], 1):
        result = anp.where(which if which.dtype == bool else which >= i, case, result)
    return result


def _shift_right(kind: str) -> Function:
    """The IR shifts by the signedness of the dtype, and JAX by the primitive."""

    def function(x: Any, count: Any) -> Any:
        read_as = Prim.bitcast(f"{kind}{8 * x.dtype.itemsize}")
        shifted = elementwise("shr", apply(read_as, x), apply(read_as, count))
        return apply(Prim.bitcast(x.dtype.name), shifted)

    return function


rule("shift_left")(_primitive("shl"))
rule("shift_right_arithmetic")(_shift_right("int"))
rule("shift_right_logical")(_shift_right("uint"))


@rule("bitcast_convert_type")
def _bitcast(x: Any, *, new_dtype: Any) -> Any:
    return apply(Library.reinterpret(np.dtype(new_dtype).name), ab.stop_gradient(x))


@rule("reduce_precision", derivative=jax_derivative)
def _reduce_precision(x: Any, *, exponent_bits: int, mantissa_bits: int) -> Any:
    info = jax.numpy.finfo(x.dtype)
    if mantissa_bits >= info.nmant and exponent_bits >= info.nexp:
        return x
    bits = bits_of(x)
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped << dropped
    x, rounded = widened(x), widened(apply(Prim.bitcast(x.dtype.name), bits))
    if exponent_bits < info.nexp:
        top = 2.0 ** (2 ** (exponent_bits - 1))
        rounded = anp.where(abs(rounded) >= top, rounded * np.inf, rounded)
        rounded = anp.where(abs(rounded) < 4 / top, rounded * 0, rounded)
    return anp.where(anp.isnan(x), x, rounded)
