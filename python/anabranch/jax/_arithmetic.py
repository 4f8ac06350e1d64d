"""Rules for the primitives that compute."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import prim
from anabranch._native import Tracer
from anabranch.jax._movement import pad
from anabranch.jax._translate import RULES, rule, unsupported
from anabranch.numpy._products import _contract


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


def _tensorflow(name: str) -> Callable[..., Any]:
    return lambda *args: ab.Array._of(Tracer.op(name, [arg._item for arg in args])[0])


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


_SAME_NAME = """neg sign floor ceil exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh erf erfc real imag conj complex not and or xor add sub mul div rem
    atan2 eq ne lt le gt ge stop_gradient"""
_OTHERS: dict[str, Callable[..., Any]] = {
    "abs": _abs,
    "add_any": anp.add,
    "cbrt": lambda x: anp.sign(x) * abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: anp.clip(x, low, high),
    "digamma": _tensorflow("Digamma"),
    "eq_to": lambda x, y: (x == y) | (anp.isnan(x) & anp.isnan(y)),
    "erf_inv": _erf_inv,
    "exp2": anp.exp2,
    "is_finite": anp.isfinite,
    "le_to": lambda x, y: (x <= y) | anp.isnan(y),
    "lgamma": _tensorflow("Lgamma"),
    "logistic": anp.sigmoid,
    "lt_to": lambda x, y: ~((x >= y) | anp.isnan(x)),
    "max": _sharing_ties(anp.maximum),
    "min": _sharing_ties(anp.minimum),
    "pow": anp.power,
    "shift_left": _shift("shl", "int"),
    "shift_right_arithmetic": _shift("shr", "int"),
    "shift_right_logical": _shift("shr", "uint"),
    "square": anp.square,
}
RULES.update({name: _plain(functools.partial(prim, name)) for name in _SAME_NAME.split()})
RULES.update({name: _plain(function) for name, function in _OTHERS.items()})
# The result of every rule is converted to the dtype that JAX expects of it.
_IDENTITIES = "convert_element_type copy name sharding_constraint random_clone"
RULES.update(dict.fromkeys(_IDENTITIES.split(), _plain(lambda x: x)))
RULES.update(dict.fromkeys(["device_put", "optimization_barrier"], _plain(lambda *xs: xs)))


@rule("bitcast_convert_type")
def _bitcast(x: Any, *, new_dtype: Any, **_: Any) -> Any:
    if np.dtype(new_dtype).itemsize != x.dtype.itemsize:
        raise unsupported("bitcast_convert_type between different widths")
    return prim(f"bitcast<{np.dtype(new_dtype)}>", x)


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


@rule("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_or", "reduce_and")
def _reduce(x: Any, *, eqn: Any, axes: Any, **_: Any) -> Any:
    op = eqn.primitive.name.removeprefix("reduce_")
    if op in ("or", "and") and x.dtype != bool:
        raise unsupported(f"reduce_{op} of integers")
    return prim(
        f"reduce<{ {'or': 'max', 'and': 'min'}.get(op, op) }, axes={sorted(map(int, axes))}>", x
    )


@rule("argmax", "argmin")
def _position(x: Any, *, eqn: Any, axes: Any, index_dtype: Any, **_: Any) -> Any:
    op, rest = eqn.primitive.name[3:], f"axis={axes[0]}, {np.dtype(index_dtype)}"
    best = prim(f"arg_reduce<{op}, {rest}>", x)
    if x.dtype.kind != "f":
        return best
    # In JAX a NaN wins.
    spoilt = anp.isnan(getattr(anp, op)(x, axes))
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


@rule("conv_general_dilated")
def _conv(image: Any, kernel: Any, *, eqn: Any, dimension_numbers: Any, **params: Any) -> Any:
    spatial = image.ndim - 2
    if not 1 <= spatial <= 2 or params["batch_group_count"] != 1:
        raise unsupported("a convolution with batch groups, or with neither 1 nor 2 spatial axes,")
    (n, c, *axes), (o, i, *taps), (batch, channels, *positions) = dimension_numbers
    dtype, missing = eqn.outvars[0].aval.dtype, 2 - spatial
    image = anp.expand_dims(image.astype(dtype).transpose([n, *axes, c]), range(1, 1 + missing))
    kernel = anp.expand_dims(kernel.astype(dtype).transpose([*taps, i, o]), range(missing))
    strides, dilations, spread = (
        [1] * missing + [int(n) for n in params[key]]
        for key in ("window_strides", "rhs_dilation", "lhs_dilation")
    )
    padding = [(0, 0)] * missing + [(int(low), int(high)) for low, high in params["padding"]]
    cuts = [
        (min(low, 0), min(high, 0), gap - 1)
        for (low, high), gap in zip(padding, spread, strict=True)
    ]
    image = pad(image, anp.zeros((), dtype), padding_config=[(0, 0, 0), *cuts, (0, 0, 0)])
    margins = [max(n, 0) for pair in padding for n in pair]
    result = prim(
        f"conv<strides={strides}, dilations={dilations}, padding={margins}>", image, kernel
    )
    return anp.moveaxis(
        anp.squeeze(result, range(1, 1 + missing)),
        range(spatial + 2),
        [batch, *positions, channels],
    )


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _reduce_window(x: Any, *, eqn: Any, **params: Any) -> Any:
    op = eqn.primitive.name.removeprefix("reduce_window_")
    margins = [
        (*edges, gap - 1)
        for edges, gap in zip(params["padding"], params["base_dilation"], strict=True)
    ]
    x = pad(x, prim(f"reduce<{op}, axes=[0]>", anp.zeros(0, x.dtype)), padding_config=margins)
    windows = zip(
        params["window_dimensions"],
        params["window_dilation"],
        params["window_strides"],
        eqn.outvars[0].aval.shape,
        strict=True,
    )
    for axis, (size, gap, stride, count) in enumerate(windows):
        parts = (
            prim(f"slice<axis={axis}, stride={stride}>", x, tap * gap, count) for tap in range(size)
        )
        x = functools.reduce(functools.partial(prim, "add" if op == "sum" else op), list(parts))
    return x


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


@rule("cholesky")
def _cholesky(a: Any, **_: Any) -> Any:
    return anp.linalg.cholesky(a)


@rule("triangular_solve")
def _triangular_solve(a: Any, b: Any, *, left_side: bool, lower: bool, **params: Any) -> Any:
    unit = int(params["unit_diagonal"])
    a = (anp.tril(a, -unit) if lower else anp.triu(a, unit)) + unit * anp.eye(
        a.shape[-1], dtype=a.dtype
    )
    a = anp.conj(a) if params["conjugate_a"] else a
    a = a.mT if params["transpose_a"] else a
    return anp.linalg.solve(a, b) if left_side else anp.linalg.solve(a.mT, b.mT).mT


@rule("lu")
def _lu(a: Any, **_: Any) -> Any:
    if a.ndim > 2:
        return ab.map(_lu, a)
    rows, columns = anp.arange(a.shape[0]), anp.arange(a.shape[1])

    def step(state: Any, k: Any) -> Any:
        best = anp.maximum(anp.argmax(anp.where(rows >= k, abs(state[0][:, k]), -1)), k)
        exchanged = anp.where(rows == k, best, anp.where(rows == best, k, rows))
        m, order = state[0][exchanged], state[1][exchanged]
        factors = anp.where(rows > k, m[:, k] / anp.where(m[k, k] == 0, 1, m[k, k]), 0)[:, None]
        m = anp.where(
            (columns == k) & (rows > k)[:, None],
            factors,
            m - factors * anp.where(columns > k, m[k], 0),
        )
        return (m, order), best

    (factored, order), pivots = ab.scan(step, (a, rows), anp.arange(min(a.shape)))
    return factored, pivots, order
