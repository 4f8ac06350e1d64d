"""Rules for the primitives that compute."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import op, prim
from anabranch._native import Tracer
from anabranch.jax._translate import RULES, elementwise, in_jax, rule
from anabranch.numpy._products import _contract


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


def _tensorflow(name: str) -> Callable[..., Any]:
    return lambda *args: op(name, *args)[0]


def _sharing_ties(choose: Callable[..., Any]) -> Callable[..., Any]:
    """On a tie JAX gives half of the derivative to each operand."""

    def function(x: Any, y: Any) -> Any:
        if Tracer.derivative_order() == 0 or x.dtype.kind != "f":
            return choose(x, y)
        return anp.where(x == y, 0.5 * x + 0.5 * y, choose(x, y))

    return function


def _abs(x: Any) -> Any:
    """At zero JAX's derivative is 1."""
    return (
        anp.where(x == 0, x, abs(x))
        if Tracer.derivative_order() and x.dtype.kind == "f"
        else abs(x)
    )


def _shift(name: str, kind: str) -> Callable[..., Any]:
    """A count of the width or more shifts every bit out."""

    def function(x: Any, count: Any) -> Any:
        bits = 8 * x.dtype.itemsize
        if name == "shr" and kind == "int" and x.dtype.kind == "i" and count._item.is_known:
            return x >> anp.where(count < 0, bits, count)
        y, n = (prim(f"bitcast<{kind}{bits}>", it) for it in (x, count))
        beyond = y >> (bits - 1) if (name, kind) == ("shr", "int") else 0
        return prim(
            f"bitcast<{x.dtype}>", anp.where((n >= 0) & (n < bits), prim(name, y, n), beyond)
        )

    return function


def _erf_inv(y: Any) -> Any:
    """Halley's method, from Winitzki's approximation."""
    sign = anp.where(y < 0, -1, anp.ones_like(y))
    size = y * sign
    log = anp.log1p(-(ab.stop_gradient(size) ** 2))
    middle = 2 / (math.pi * 0.147) + log / 2
    x = anp.sqrt(anp.maximum(anp.sqrt(middle**2 - log / 0.147) - middle, 0))
    for _ in range(3 if y.dtype == np.float64 else 2):
        miss = anp.where(size < 0.5, anp.erf(x) - size, (1 - size) - prim("erfc", x))
        x = x - miss / (2 / math.sqrt(math.pi) * anp.exp(-x * x) + x * miss)
    return sign * anp.where(size == 1, np.inf, x)


def _dividing(name: str) -> Callable[..., Any]:
    """JAX's own functions divide integers by zero and then discard what that gives."""

    def function(x: Any, y: Any) -> Any:
        if x.dtype.kind not in "iu" or (y._item.is_known and y._item.numpy().all()):
            return prim(name, x, y)
        by_zero = x if name == "rem" else ~anp.zeros((), x.dtype)
        return anp.where(y == 0, by_zero, prim(name, x, anp.where(y == 0, 1, y)))

    return function


def _clamp(low: Any, x: Any, high: Any) -> Any:
    """At a bound JAX's derivative is zero."""
    clamped = anp.clip(x, low, high)
    if Tracer.derivative_order() == 0:
        return clamped
    return anp.where((x == low) | (x == high), ab.stop_gradient(clamped), clamped)


def _leading_zeros(x: Any) -> Any:
    bits = 8 * x.dtype.itemsize
    for step in range(bits.bit_length() - 1):
        x = x | (x >> (1 << step))
    return bits - op("PopulationCount", x)[0]


_TENSORFLOW = {
    "bessel_i0e": "BesselI0e",
    "bessel_i1e": "BesselI1e",
    "digamma": "Digamma",
    "igamma": "Igamma",
    "igamma_grad_a": "IgammaGradA",
    "igammac": "Igammac",
    "lgamma": "Lgamma",
    "nextafter": "NextAfter",
    "polygamma": "Polygamma",
    "population_count": "PopulationCount",
    "regularized_incomplete_beta": "Betainc",
    "zeta": "Zeta",
}
_SAME_NAME = """neg sign floor ceil exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh erf erfc real imag conj complex not and or xor add sub mul
    atan2 eq ne lt le gt ge stop_gradient"""
_OTHERS: dict[str, Callable[..., Any]] = {
    "abs": _abs,
    "add_any": anp.add,
    "cbrt": anp.cbrt,
    "clamp": _clamp,
    "clz": _leading_zeros,
    "div": _dividing("div"),
    "eq_to": lambda x, y: (x == y) | (anp.isnan(x) & anp.isnan(y)),
    "erf_inv": _erf_inv,
    "exp2": anp.exp2,
    "is_finite": anp.isfinite,
    "le_to": lambda x, y: (x <= y) | anp.isnan(y),
    "log2": anp.log2,
    "logistic": anp.sigmoid,
    "lt_to": lambda x, y: ~((x >= y) | anp.isnan(x)),
    "max": _sharing_ties(anp.maximum),
    "min": _sharing_ties(anp.minimum),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "pow": anp.power,
    "rem": _dividing("rem"),
    "shift_left": _shift("shl", "int"),
    "shift_right_arithmetic": _shift("shr", "int"),
    "shift_right_logical": _shift("shr", "uint"),
    "square": anp.square,
}
RULES.update({name: _plain(functools.partial(prim, name)) for name in _SAME_NAME.split()})
RULES.update({name: _plain(function) for name, function in _OTHERS.items()})
RULES.update({name: _plain(_tensorflow(theirs)) for name, theirs in _TENSORFLOW.items()})
# The result of every rule is converted to the dtype that JAX expects of it.
_IDENTITIES = "convert_element_type copy name reshard sharding_constraint random_clone"
RULES.update(dict.fromkeys(_IDENTITIES.split(), _plain(lambda x: x)))
RULES.update(dict.fromkeys(["device_put", "optimization_barrier"], _plain(lambda *xs: xs)))


@rule("bitcast_convert_type")
def _bitcast(x: Any, *, new_dtype: Any, **_: Any) -> Any:
    if np.dtype(new_dtype).itemsize == x.dtype.itemsize:
        return prim(f"bitcast<{np.dtype(new_dtype)}>", x)
    return op("Bitcast", x, type=np.dtype(new_dtype).name)[0]


@rule("reduce_precision")
def _reduce_precision(x: Any, *, exponent_bits: int, mantissa_bits: int, **_: Any) -> Any:
    info, exact = jax.numpy.finfo(x.dtype), ab.stop_gradient(x)
    if mantissa_bits >= info.nmant and exponent_bits >= info.nexp:
        return x
    bits = prim(f"bitcast<int{info.bits}>", exact)
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped << dropped
    rounded = prim(f"bitcast<{x.dtype}>", bits)
    if exponent_bits < info.nexp:
        top = 2.0 ** (2 ** (exponent_bits - 1))
        rounded = anp.where(abs(rounded) >= top, rounded * np.inf, rounded)
        rounded = anp.where(abs(rounded) < 4 / top, rounded * 0, rounded)
    return anp.where(anp.isfinite(x), rounded + (x - exact), x)


@rule("integer_pow")
def _integer_pow(x: Any, *, y: int, **_: Any) -> Any:
    return anp.ones_like(x) if y == 0 else x**y if y > 0 else 1 / x**-y


@rule("round")
def _round(x: Any, *, rounding_method: Any, **_: Any) -> Any:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return anp.rint(x)
    return anp.where(abs(x - anp.trunc(x)) == 0.5, x + anp.sign(x) / 2, anp.rint(x))


@rule("select_n")
def _select(which: Any, *cases: Any, **_: Any) -> Any:
    result = cases[0]
    for i, case in enumerate(cases[1:], 1):
        result = anp.where(which if which.dtype == bool else which >= i, case, result)
    return result


@rule("reduce_sum", "reduce_prod", "reduce_max", "reduce_min")
def _reduce(x: Any, *, eqn: Any, axes: Any, **_: Any) -> Any:
    kind = eqn.primitive.name.removeprefix("reduce_")
    return prim(f"reduce<{kind}, axes={sorted(map(int, axes))}>", x)


@rule("reduce_or", "reduce_and", "reduce_xor")
def _reduce_bits(x: Any, *, eqn: Any, axes: Any, **_: Any) -> Any:
    kind = eqn.primitive.name.removeprefix("reduce_")
    if x.dtype == bool and kind != "xor":
        return (anp.any if kind == "or" else anp.all)(x, axes)
    identity = ~anp.zeros((), x.dtype) if kind == "and" else anp.zeros((), x.dtype)
    return _by_halves(lambda pair: [prim(kind, *pair)], [x], [identity], axes)[0]


@rule("reduce")
def _reduce_by(*args: Any, jaxpr: Any, dimensions: Any, **_: Any) -> Any:
    count = len(args) // 2
    return _by_halves(functools.partial(elementwise, jaxpr), args[:count], args[count:], dimensions)


def _by_halves(combine: Callable[[list[Any]], Any], xs: Any, identities: Any, axes: Any) -> Any:
    """`combine` takes the left operands and then the right ones."""
    xs = [anp.moveaxis(x, sorted(axes), range(len(axes))) for x in xs]
    count, rest = math.prod(xs[0].shape[: len(axes)]), xs[0].shape[len(axes) :]
    total = 1 << count.bit_length()
    xs = [
        anp.concatenate([x.reshape(count, *rest), anp.full((total - count, *rest), identity)])
        for x, identity in zip(xs, identities, strict=True)
    ]
    while len(xs[0]) > 1:
        xs = combine([x[start::2] for start in (0, 1) for x in xs])
    return [x[0] for x in xs]


@rule("cumlogsumexp")
def _cumlogsumexp(x: Any, *, eqn: Any, axis: int, reverse: bool, **_: Any) -> Any:
    scan = functools.partial(
        jax.lax.associative_scan, jax.numpy.logaddexp, reverse=reverse, axis=axis
    )
    return in_jax(scan, eqn, [x])[0]


@rule("argmax", "argmin")
def _position(x: Any, *, eqn: Any, axes: Any, index_dtype: Any, **_: Any) -> Any:
    kind, rest = eqn.primitive.name[3:], f"axis={axes[0]}, {np.dtype(index_dtype)}"
    best = prim(f"arg_reduce<{kind}, {rest}>", x)
    if x.dtype.kind != "f":
        return best
    # In JAX a NaN wins.
    spoilt = anp.isnan(getattr(anp, kind)(x, axes))
    return ab.cond(
        spoilt.any(),
        lambda: anp.where(spoilt, prim(f"arg_reduce<max, {rest}>", anp.isnan(x)), best),
        lambda: best,
    )


@rule("cumsum", "cumprod", "cummax", "cummin")
def _cumulative(x: Any, *, eqn: Any, axis: int, reverse: bool, **_: Any) -> Any:
    return prim(f"cumulative<{eqn.primitive.name[3:]}, axis={axis}{', reverse' * reverse}>", x)


@rule("dot_general")
def _dot(a: Any, b: Any, *, eqn: Any, dimension_numbers: Any, **_: Any) -> Any:
    dtype = eqn.outvars[0].aval.dtype
    dtype = np.int32 if dtype.kind == "b" else dtype
    summed, shared = ([list(map(int, axes)) for axes in pair] for pair in dimension_numbers)
    return _contract(a.astype(dtype), b.astype(dtype), summed, shared)


@rule("sort")
def _sort(*operands: Any, dimension: int, num_keys: int, **_: Any) -> Any:
    lines = [anp.moveaxis(x, dimension, -1) for x in operands]
    last = lines[0].ndim - 1
    for key in reversed(range(num_keys)):
        order = anp.argsort(lines[key])
        lines = [prim(f"gather<axis={last}, batch_dims={last}>", line, order) for line in lines]
    return [anp.moveaxis(line, -1, dimension) for line in lines]


@rule("top_k")
def _top_k(x: Any, *, k: int, axis: int = -1, **_: Any) -> Any:
    return [anp.moveaxis(part, -1, axis) for part in anp.top_k(anp.moveaxis(x, axis, -1), k)]


@rule("approx_top_k")
def _approx_top_k(x: Any, *, eqn: Any, reduction_dimension: int, is_max_k: bool, **_: Any) -> Any:
    k, axis = eqn.outvars[0].aval.shape[reduction_dimension], reduction_dimension
    values, positions = _top_k(x if is_max_k else -x, k=k, axis=axis)
    return values if is_max_k else -values, positions
