"""Functions of each element."""

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch._core import (
    Array,
    apply,
    asarray,
    bounded,
    bounds,
    elementwise,
    fits,
    promote,
    surely_fits,
)
from anabranch._dtypes import DType, is_float, is_inexact, kind, largest, working
from anabranch._native import Library, Prim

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


Unary = Callable[[Any], Array]
Binary = Callable[[Any, Any], Array]

_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "max": max, "min": min,
}  # fmt: skip
"""The primitives whose extremes are at the extremes of their operands."""


def _numbers(*xs: Any) -> list[Array]:
    """Promotes, and counts in int8 with bools alone, as NumPy does."""
    return [x.astype(np.int8) if x.dtype == bool else x for x in promote(*xs)]


def _inexact(*xs: Any) -> list[Array]:
    return promote(*xs, inexact=True)


def reals(*xs: Any) -> list[Array]:
    """Promotes to a float, for what would otherwise drop an imaginary part."""
    floats = _inexact(*xs)
    if not is_float(floats[0].dtype):
        raise TypeError(f"expected real numbers, got a {floats[0]._item.type}")
    return floats


def _unary(name: str, convert: Callable[..., list[Array]] = _inexact) -> Unary:
    def function(x: Any, /) -> Array:
        (x,) = convert(x)
        return elementwise(name, x, weak=x._weak)

    return function


def _binary(name: str, convert: Callable[..., list[Array]] = promote) -> Binary:
    def function(x: Any, y: Any, /) -> Array:
        x, y = convert(x, y)
        result = elementwise(
            _ON_BOOLS.get(name, name) if x.dtype == bool else name, x, y, weak=x._weak
        )
        if name in _MONOTONIC and (xs := bounds(x)) and (ys := bounds(y)):
            return bounded(result, [_MONOTONIC[name](a, b) for a in xs for b in ys])
        return result

    return function


def _truths(*xs: Any) -> list[Array]:
    return [asarray(x, bool) for x in xs]


def _rounding(name: str) -> Unary:
    def function(x: Any, /) -> Array:
        x = asarray(x)
        return _unary(name)(x) if is_inexact(x.dtype) else x

    return function


def _comparison(name: str) -> Binary:
    def function(x: Any, y: Any, /) -> Array:
        """Neither operand is wrapped around or rounded to fit the dtype of the other."""
        x, y = asarray(x), asarray(y)
        if _may_wrap(x, y.dtype):
            return with_outliers(x.astype(np.int64), y, lambda a, b: elementwise(name, a, b))
        if _may_wrap(y, x.dtype):
            return with_outliers(y.astype(np.int64), x, lambda b, a: elementwise(name, a, b))
        return elementwise(name, *promote(_unrounded(x, y), _unrounded(y, x)))

    def with_outliers(wide: Array, other: Array, compare: Binary) -> Array:
        # What lies outside a dtype's range compares with all of that as it does with zero.
        inside = compare(wide.astype(other.dtype), other)
        return apply(Prim.select(), fits(wide, other.dtype), inside, compare(wide, 0))

    return function


def _may_wrap(x: Array, dtype: DType) -> bool:
    """Whether promotion cannot be trusted to keep `x` exact beside an array of `dtype`."""
    return not surely_fits(x, dtype) if x._weak else kind(x.dtype) == "i" and dtype == np.uint64


def _unrounded(x: Array, other: Array) -> Array:
    """Integers that meet floats, in a float that NumPy would choose for them."""
    if kind(x.dtype) in "iu" and is_inexact(other.dtype) and not (x._weak or other._weak):
        return x.astype(np.result_type(x.dtype, np.float32))
    return x


def in_working_precision(formula: Callable[..., Any], *xs: Any) -> Array:
    """`formula` on the promoted floats, with its steps in at least float32."""
    xs = tuple(_inexact(*xs))
    dtype = xs[0].dtype
    if working(dtype) == dtype:
        return asarray(formula(*xs))
    return asarray(formula(*(x.astype(np.float32) for x in xs)), dtype)


def _on_parts(f: Unary, x: Array) -> Array:
    """`f` on a float, or on both parts of a complex number."""
    if kind(x.dtype) != "c":
        return f(x)
    return elementwise("complex", f(real(x)), f(imag(x)), weak=x._weak)


sqrt, cbrt, exp, expm1, log, log1p = map(_unary, ("sqrt", "cbrt", "exp", "expm1", "log", "log1p"))
sin, cos, tan, sinh, cosh, tanh = map(_unary, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
arcsin, arccos, arctan = asin, acos, atan = tuple(map(_unary, ("asin", "acos", "atan")))
arcsinh, arccosh, arctanh = asinh, acosh, atanh = tuple(map(_unary, ("asinh", "acosh", "atanh")))
sigmoid, softplus, erf, erfc, fabs = map(_unary, ("sigmoid", "softplus", "erf", "erfc", "abs"))
negative, relu, invert = (_unary(name, promote) for name in ("neg", "relu", "not"))
floor, ceil = map(_rounding, ("floor", "ceil"))
add, subtract, multiply, maximum, minimum = map(_binary, ("add", "sub", "mul", "max", "min"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("and", "or", "xor"))
floor_divide, fmod, left_shift, right_shift = (
    _binary(name, _numbers) for name in ("floor_div", "rem", "shl", "shr")
)
divide = true_divide = _binary("div", _inexact)
arctan2 = atan2 = _binary("atan2", _inexact)
equal, not_equal, less, less_equal, greater, greater_equal = map(
    _comparison, ("eq", "ne", "lt", "le", "gt", "ge")
)
logical_and, logical_or, logical_xor = (_binary(name, _truths) for name in ("and", "or", "xor"))
logical_not = _unary("not", _truths)


def abs(x: Any, /) -> Array:
    x = asarray(x)
    return x if x.dtype == bool else elementwise("abs", x, weak=x._weak)


def sign(x: Any, /) -> Array:
    signs = _unary("sign", promote)(x)
    # Adding zero turns -0 into 0.
    return signs + 0 if is_float(signs.dtype) else signs


def rint(x: Any, /) -> Array:
    return _on_parts(_unary("round"), *_inexact(x))


def mod(x: Any, y: Any, /) -> Array:
    """The remainder has the sign of `y`, even if it is zero."""
    rest = _binary("floor_mod", _numbers)(x, y)
    if not is_float(rest.dtype):
        return rest
    return asarray(where(less(y, 0), -(0 - rest), rest + 0))


def power(x: Any, y: Any, /) -> Array:
    """A small whole exponent is multiplied out, so every derivative is finite at 0."""
    if type(y) is float and y == 0.5:
        return sqrt(x)
    if type(y) is not int or not 1 <= y <= 8:
        return _binary("pow", _numbers)(x, y)
    x = promote(x, y)[0]
    if y > 2 and working(x.dtype) != x.dtype:
        return in_working_precision(lambda x: power(x, y), x)
    if y == 1:
        return asarray(x)
    half = power(x, y // 2)
    return half * half * x if y % 2 else half * half


absolute, remainder, pow = abs, mod, power


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        from anabranch.numpy import nonzero

        return nonzero(condition)
    x, y = promote(x, y)
    result = apply(Prim.select(), asarray(condition, bool), x, y, weak=x._weak)
    return bounded(result, xs + ys) if (xs := bounds(x)) and (ys := bounds(y)) else result


def clip(x: Any, min: Any = None, max: Any = None, out: None = None) -> Array:
    refuse_out(out)
    x = asarray(x) if min is None else maximum(x, min)
    return asarray(x) if max is None else minimum(x, max)


def refuse_out(out: None) -> None:
    """NumPy's functions pass `out=None` to an array's methods, so those take it."""
    if out is not None:
        raise TypeError("arrays are immutable, so `out` must be None; give later arguments by name")


def round(x: Any, decimals: int = 0, out: None = None) -> Array:
    refuse_out(out)
    x, decimals = asarray(x), operator.index(decimals)
    if decimals >= 0 and not is_inexact(x.dtype):
        return asarray(x)
    if decimals == 0:
        return rint(x)
    scale = 10.0 ** builtins.abs(decimals)

    def rounded(x: Array) -> Array:
        if decimals < 0:
            return rint(x / scale) * scale
        # What is too large to scale has no digits there.
        return asarray(where(isinf(x * scale), x, rint(x * scale) / scale))

    return in_working_precision(functools.partial(_on_parts, rounded), x).astype(x.dtype)


def trunc(x: Any, /) -> Array:
    return asarray(where(less(x, 0), ceil(x), floor(x)))


def square(x: Any, /) -> Array:
    return multiply(*_numbers(x, x))


def reciprocal(x: Any, /) -> Array:
    """That of an integer is an integer, rounded towards zero."""
    return _binary("div")(1, *_numbers(x))


def exp2(x: Any, /) -> Array:
    return power(2.0, x)


def _logarithm(base: int) -> Unary:
    def function(x: Any, /) -> Array:
        (x,) = _inexact(x)
        if is_float(x.dtype):
            return _unary(f"log{base}")(x)
        return _on_parts(lambda part: part / math.log(base), log(x))

    return function


log2, log10 = _logarithm(2), _logarithm(10)


def logaddexp(x: Any, y: Any, /) -> Array:
    def formula(x: Array, y: Array) -> Any:
        first = x >= y
        high, low = where(first, x, y), where(first, y, x)
        return high + softplus(where(isinf(high) & (low == high), -np.inf, low - high))

    return in_working_precision(formula, x, y)


def hypot(x: Any, y: Any, /) -> Array:
    return in_working_precision(lambda x, y: abs(elementwise("complex", x, y, weak=x._weak)), x, y)


def isnan(x: Any, /) -> Array:
    return not_equal(x, x)


def isinf(x: Any, /) -> Array:
    x = asarray(x)
    return isinf(real(x)) | isinf(imag(x)) if kind(x.dtype) == "c" else equal(fabs(x), np.inf)


def isfinite(x: Any, /) -> Array:
    x = asarray(x)
    return isfinite(real(x)) & isfinite(imag(x)) if kind(x.dtype) == "c" else less(fabs(x), np.inf)


def isclose(
    x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    x, y = asarray(x), asarray(y)
    x, y = _inexact(_unrounded(x, y), _unrounded(y, x))
    close = equal(x, y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    def replaced(x: Array) -> Array:
        high = largest(x.dtype) if posinf is None else posinf
        low = -largest(x.dtype) if neginf is None else neginf
        fillers = [asarray(filler, x.dtype) for filler in (nan, high, low)]
        return select([isnan(x), x == np.inf, x == -np.inf], fillers, x)

    x = asarray(x)
    return _on_parts(replaced, x) if is_inexact(x.dtype) else asarray(x)


def real(x: Any) -> Array:
    x = asarray(x)
    return elementwise("real", x, weak=x._weak) if kind(x.dtype) == "c" else asarray(x)


def imag(x: Any) -> Array:
    x = asarray(x)
    return apply(
        Prim.elementwise("imag") if kind(x.dtype) == "c" else Prim.zeros_like(), x, weak=x._weak
    )


def conj(x: Any, /) -> Array:
    x = asarray(x)
    return elementwise("conj", x, weak=x._weak) if kind(x.dtype) == "c" else asarray(x)


conjugate = conj


def angle(x: Any) -> Array:
    return arctan2(imag(x), real(x))


def copy(x: Any) -> Array:
    """Another object, so that what an `njit` function writes to one does not show in the other."""
    x = asarray(x)
    return Array._of(x._item, x._weak)


def divmod(x: Any, y: Any, /) -> tuple[Array, Array]:
    return floor_divide(x, y), mod(x, y)


def fmax(x: Any, y: Any, /) -> Array:
    return asarray(where(isnan(y) | greater_equal(x, y), x, y))


def fmin(x: Any, y: Any, /) -> Array:
    return asarray(where(isnan(y) | less_equal(x, y), x, y))


def signbit(x: Any, /) -> Array:
    (x,) = reals(x)
    return apply(Prim.bitcast(f"int{8 * x.dtype.itemsize}"), x) < 0


def copysign(x: Any, y: Any, /) -> Array:
    x, y = _inexact(x, y)
    return asarray(where(signbit(x) == signbit(y), x, -x))


def heaviside(x: Any, at_zero: Any, /) -> Array:
    x, at_zero = _inexact(x, at_zero)
    return asarray(where(x == 0, at_zero, maximum(sign(x), 0)))


def sinc(x: Any) -> Array:
    def formula(x: Array) -> Any:
        turned = x * math.pi
        # Near zero the series keeps the derivatives right.
        near = abs(turned) < 1e-4
        small, far = where(near, turned, 0), where(near, 1, turned)
        return where(near, 1 - small**2 / 6 + small**4 / 120, sin(far) / far)

    return in_working_precision(formula, x)


def deg2rad(x: Any, /) -> Array:
    return in_working_precision(lambda x: x * (math.pi / 180), x)


def rad2deg(x: Any, /) -> Array:
    return in_working_precision(lambda x: x * (180 / math.pi), x)


def lgamma(x: Any) -> Array:
    """The logarithm of the size of the gamma function."""
    return apply(Library.special("log_gamma"), *reals(x))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    result, *choices = promote(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result
