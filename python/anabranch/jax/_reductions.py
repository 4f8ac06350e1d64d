"""Rules for the primitives that combine or order the elements along axes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch import numpy as anp
from anabranch._core import apply, elementwise
from anabranch._dtypes import is_float
from anabranch._native import Library, Prim
from anabranch.jax._derivatives import jax_derivative, jax_derivative_if
from anabranch.jax._elementwise import extreme, total_order
from anabranch.jax._translate import in_jax, on_each_element, rule
from anabranch.jax._types import widened


def identity(kind: str, dtype: Any) -> Any:
    """What the "sum", "prod", "max" or "min" of no elements is."""
    real = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    return apply(Prim.reduce(kind, [0]), anp.zeros(0, real)).astype(dtype)


@rule("reduce_sum", "reduce_prod")
@rule(
    "reduce_max",
    "reduce_min",
    derivative=jax_derivative_if(lambda eqn: eqn.outvars[0].aval.dtype.kind == "c"),
)
def _reduce(x: Any, *, eqn: Any, axes: Any) -> Any:
    kind = eqn.primitive.name.removeprefix("reduce_")
    if x.dtype.kind == "c" and kind in ("max", "min"):
        start = identity(kind, x.dtype)
        return _by_halves(lambda pair: [extreme(kind, *pair)], [x], [start], axes)[0]
    return apply(Prim.reduce(kind, sorted(map(int, axes))), x)


@rule("reduce_or", "reduce_and", "reduce_xor")
def _reduce_bits(x: Any, *, eqn: Any, axes: Any) -> Any:
    kind = eqn.primitive.name.removeprefix("reduce_")
    if x.dtype == bool and kind != "xor":
        return (anp.any if kind == "or" else anp.all)(x, axes)
    start = ~anp.zeros((), x.dtype) if kind == "and" else anp.zeros((), x.dtype)
    return _by_halves(lambda pair: [elementwise(kind, *pair)], [x], [start], axes)[0]


@rule("reduce", derivative=jax_derivative)
def _reduce_by(*args: Any, jaxpr: Any, dimensions: Any) -> Any:
    count = len(args) // 2
    return _by_halves(
        functools.partial(on_each_element, jaxpr), args[:count], args[count:], dimensions
    )


def _by_halves(combine: Callable[[list[Any]], Any], xs: Any, starts: Any, axes: Any) -> Any:
    """Uses `starts` once. `combine` takes the left operands and then the right ones."""
    xs = [anp.moveaxis(x, sorted(axes), range(len(axes))) for x in xs]
    count, rest = math.prod(xs[0].shape[: len(axes)]), xs[0].shape[len(axes) :]
    xs = [x.reshape(count, *rest) for x in xs]
    totals, last_ones = [anp.full((1, *rest), start) for start in starts], []
    while count:
        if count % 2:
            last_ones.append([x[-1:] for x in xs])
        count //= 2
        xs = combine([x[side : 2 * count : 2] for side in (0, 1) for x in xs]) if count else xs
    for later in reversed(last_ones):
        totals = combine([*totals, *later])
    return [total[0] for total in totals]


@rule("argmax", "argmin")
def _position(x: Any, *, eqn: Any, axes: Any, index_dtype: Any) -> Any:
    kind, x = eqn.primitive.name[3:], ab.stop_gradient(x)
    dtype = "int64" if np.dtype(index_dtype).itemsize == 8 else "int32"
    if is_float(x.dtype):
        # In JAX a NaN wins, and the two zeros tie.
        keys = total_order(widened(x) + 0)
        limits = np.iinfo(keys.dtype)
        x = anp.where(anp.isnan(x), limits.max if kind == "max" else limits.min, keys)
    return apply(Prim.arg_reduce(kind, axes[0], dtype), x)


@rule("cumsum")
@rule("cumprod", "cummax", "cummin", derivative=jax_derivative)
def _cumulative(x: Any, *, eqn: Any, axis: int, reverse: bool) -> Any:
    kind = eqn.primitive.name[3:]
    if x.dtype.kind == "c" and kind in ("max", "min"):
        return _scanned(getattr(jax.lax, kind), x, eqn)
    return apply(Prim.cumulative(kind, axis, bool(reverse)), x)


@rule("cumlogsumexp")
def _cumlogsumexp(x: Any, *, eqn: Any, axis: int, reverse: bool) -> Any:
    return _scanned(jax.numpy.logaddexp, x, eqn)


def _scanned(combine: Callable[..., Any], x: Any, eqn: Any) -> Any:
    return in_jax(functools.partial(jax.lax.associative_scan, combine, **eqn.params), eqn, [x])[0]


@rule("sort")
def _sort(*operands: Any, dimension: int, num_keys: int) -> Any:
    lines = [anp.moveaxis(x, dimension, -1) for x in operands]
    parts = [(x.real, x.imag) if x.dtype.kind == "c" else (x,) for x in lines[:num_keys]]
    order = apply(Library.argsort(), *itertools.chain(*parts))
    return [anp.moveaxis(apply(Library.take(), line, order), -1, dimension) for line in lines]


def _best(x: Any, k: int, axis: int, greatest: bool) -> Any:
    line = anp.moveaxis(x, axis, -1)
    keys = total_order(line)
    positions = anp.top_k(keys if greatest else ~keys, k)[1]
    return [
        anp.moveaxis(part, -1, axis) for part in (apply(Library.take(), line, positions), positions)
    ]


@rule("top_k")
def _top_k(x: Any, *, k: int, axis: int = -1) -> Any:
    return _best(x, k, axis, greatest=True)


@rule("approx_top_k")
def _approx_top_k(x: Any, *, eqn: Any, reduction_dimension: int, is_max_k: bool) -> Any:
    k = eqn.outvars[0].aval.shape[reduction_dimension]
    return _best(x, k, reduction_dimension, is_max_k)
