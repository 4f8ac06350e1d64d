"""Functions of each element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch._core import Array, asarray, op, prim, promote

# fmt: off
__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "angle", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_or", "bitwise_xor", "cbrt", "ceil", "clip", "conj", "conjugate", "copy", "copysign",
    "cos", "cosh", "deg2rad", "divide", "divmod", "equal", "erf", "erfc", "exp", "exp2", "expm1",
    "fabs", "floor", "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal",
    "heaviside", "hypot", "imag", "invert", "isclose", "isfinite", "isinf", "isnan", "left_shift",
    "less", "less_equal", "lgamma", "log", "log1p", "log2", "log10", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply",
    "nan_to_num", "negative", "not_equal", "pow", "power", "rad2deg", "real", "reciprocal", "relu",
    "remainder", "right_shift", "rint", "round", "select", "sigmoid", "sign", "signbit", "sin",
    "sinc", "sinh", "softplus", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc",
    "where",
]
# fmt: on


def _primitive(
    name: str, inexact: bool = False, on_bools: str | None = None
) -> Callable[..., Array]:
    def function(*args: Any) -> Array:
        xs = promote(*args, inexact=inexact)
        return prim(on_bools if on_bools and xs[0].dtype == bool else name, *xs, weak=xs[0]._weak)

    return function


def _rounding(name: str) -> Callable[[Any], Array]:
    return lambda x: asarray(x) if asarray(x).dtype.kind in "biu" else _primitive(name)(x)


def _comparison(name: str) -> Callable[[Any, Any], Array]:
    return lambda x, y: prim(name, *promote(x, y))


def _logical(name: str) -> Callable[..., Array]:
    return lambda *args: prim(name, *(asarray(x, bool) for x in args))


sqrt, exp, expm1, log, log1p = (
    _primitive(name, True) for name in ("sqrt", "exp", "expm1", "log", "log1p")
)
sin, cos, tan, sinh, cosh, tanh = (
    _primitive(name, True) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
)
arcsin, arccos, arctan, arctan2 = (
    _primitive(name, True) for name in ("asin", "acos", "atan", "atan2")
)
arcsinh, arccosh, arctanh = (_primitive(name, True) for name in ("asinh", "acosh", "atanh"))
sigmoid, softplus, erf, erfc = (
    _primitive(name, True) for name in ("sigmoid", "softplus", "erf", "erfc")
)
negative, abs, sign, relu, invert = map(_primitive, ("neg", "abs", "sign", "relu", "not"))
floor, ceil, rint = map(_rounding, ("floor", "ceil", "round"))
add, multiply = _primitive("add", on_bools="or"), _primitive("mul", on_bools="and")
maximum, minimum = _primitive("max", on_bools="or"), _primitive("min", on_bools="and")
subtract, floor_divide, mod, fmod = map(_primitive, ("sub", "floor_div", "floor_mod", "rem"))
divide = true_divide = _primitive("div", True)
bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift = map(
    _primitive, ("and", "or", "xor", "shl", "shr")
)
equal, not_equal, less, less_equal, greater, greater_equal = map(
    _comparison, ("eq", "ne", "lt", "le", "gt", "ge")
)
logical_and, logical_or, logical_xor, logical_not = map(_logical, ("and", "or", "xor", "not"))
absolute, fabs, remainder = abs, _primitive("abs", True), mod
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh


def power(x: Any, y: Any) -> Array:
    """A small whole exponent is multiplied out, so every derivative is finite at 0."""
    if type(y) is not int or not 1 <= y <= 8:
        return _primitive("pow")(x, y)
    if y == 1:
        return promote(x, y)[0]
    half = power(x, y // 2)
    return half * half * x if y % 2 else half * half


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        from anabranch.numpy import nonzero

        return nonzero(condition)
    x, y = promote(x, y)
    return prim("select", asarray(condition, bool), x, y, weak=x._weak)


def clip(x: Any, min: Any = None, max: Any = None) -> Array:
    x = asarray(x) if min is None else maximum(x, min)
    return asarray(x) if max is None else minimum(x, max)


def round(x: Any, decimals: int = 0) -> Array:
    x = asarray(x)
    if decimals == 0 or (decimals > 0 and x.dtype.kind in "biu"):
        return rint(x)
    if decimals < 0:
        return asarray(rint(x / 10.0**-decimals) * 10.0**-decimals, x.dtype)
    return divide(rint(x * 10.0**decimals), 10.0**decimals)


def trunc(x: Any) -> Array:
    return asarray(where(less(x, 0), ceil(x), floor(x)))


def square(x: Any) -> Array:
    return multiply(x, x)


def reciprocal(x: Any) -> Array:
    return divide(1, x)


def exp2(x: Any) -> Array:
    return power(2.0, x)


def log2(x: Any) -> Array:
    return log(x) / math.log(2)


def log10(x: Any) -> Array:
    return log(x) / math.log(10)


def logaddexp(x: Any, y: Any) -> Array:
    x, y = promote(x, y, inexact=True)
    first = x >= y
    high, low = where(first, x, y), where(first, y, x)
    return asarray(high + softplus(where(isinf(high), -np.inf, low - high)))


def hypot(x: Any, y: Any) -> Array:
    return abs(prim("complex", *promote(x, y, inexact=True)))


def isnan(x: Any) -> Array:
    return not_equal(x, x)


def isinf(x: Any) -> Array:
    return equal(abs(x), np.inf)


def isfinite(x: Any) -> Array:
    return less(abs(x), np.inf)


def isclose(x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    return equal(x, y) | (isfinite(y) & (abs(subtract(x, y)) <= atol + rtol * abs(y)))


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = asarray(x)
    if x.dtype.kind in "biu":
        return asarray(x)
    high = np.finfo(x.dtype).max if posinf is None else posinf
    low = np.finfo(x.dtype).min if neginf is None else neginf
    return select([isnan(x), x == np.inf, x == -np.inf], [nan, high, low], x)


def real(x: Any) -> Array:
    return prim("real", x) if asarray(x).dtype.kind == "c" else asarray(x)


def imag(x: Any) -> Array:
    return prim("imag" if asarray(x).dtype.kind == "c" else "zeros_like", x)


def conj(x: Any) -> Array:
    return prim("conj", x) if asarray(x).dtype.kind == "c" else asarray(x)


conjugate, pow = conj, power


def angle(x: Any) -> Array:
    return arctan2(imag(x), real(x))


def copy(x: Any) -> Array:
    return asarray(x)


def divmod(x: Any, y: Any) -> tuple[Array, Array]:
    return floor_divide(x, y), mod(x, y)


def fmax(x: Any, y: Any) -> Array:
    return asarray(where(isnan(y) | greater_equal(x, y), x, y))


def fmin(x: Any, y: Any) -> Array:
    return asarray(where(isnan(y) | less_equal(x, y), x, y))


def signbit(x: Any) -> Array:
    (x,) = promote(x, inexact=True)
    return prim(f"bitcast<int{8 * x.dtype.itemsize}>", x) < 0


def copysign(x: Any, y: Any) -> Array:
    x, y = promote(x, y, inexact=True)
    return asarray(where(signbit(x) == signbit(y), x, -x))


def cbrt(x: Any) -> Array:
    return copysign(fabs(x) ** (1 / 3), x)


def heaviside(x: Any, at_zero: Any) -> Array:
    x, at_zero = promote(x, at_zero, inexact=True)
    return asarray(where(x == 0, at_zero, maximum(sign(x), 0)))


def sinc(x: Any) -> Array:
    turned = multiply(promote(x, inexact=True)[0], math.pi)
    # Near zero the series keeps the derivatives right.
    near = abs(turned) < 1e-4
    far = where(near, 1, turned)
    return asarray(where(near, 1 - turned**2 / 6 + turned**4 / 120, sin(far) / far))


def deg2rad(x: Any) -> Array:
    return multiply(x, math.pi / 180)


def rad2deg(x: Any) -> Array:
    return multiply(x, 180 / math.pi)


def lgamma(x: Any) -> Array:
    """The logarithm of the size of the gamma function."""
    return op("Lgamma", *promote(x, inexact=True))[0]


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return asarray(default)
