"""Functions that combine the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch._core import (
    Array,
    apply,
    asarray,
    normalize_axes,
    normalize_axis,
    product,
    promote,
    require,
)
from anabranch._dtypes import is_float, is_inexact, kind, working
from anabranch._native import Prim
from anabranch.numpy._elementwise import (
    abs,
    exp,
    in_working_precision,
    isclose,
    isfinite,
    isnan,
    log,
    maximum,
    minimum,
    refuse_out,
    sqrt,
    where,
)
from anabranch.numpy._shapes import broadcast_to, expand_dims, moveaxis, ravel, zeros

# fmt: off
__all__ = [
    "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "array_equal", "count_nonzero",
    "cumprod", "cumsum", "log_softmax", "logsumexp", "max", "mean", "min", "prod", "softmax", "std",
    "sum", "var",
]
# fmt: on


def reduce(name: str, x: Array, axis: Any, keepdims: bool = False) -> Array:
    """Of no elements this is the identity, which for max and min is an extreme of the dtype."""
    axes = sorted(normalize_axes(axis, x.ndim))
    result = apply(Prim.reduce(name, axes), x, weak=x._weak)
    return expand_dims(result, axes) if keepdims else result


def _summable(x: Any, dtype: Any) -> Array:
    """As in NumPy, bools and integers are summed in 64 bits."""
    wide = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(kind(asarray(x).dtype))
    return asarray(x, wide if dtype is None else dtype)


def _masked(x: Array, mask: Any, filler: Any) -> Array:
    return x if mask is True else where(broadcast_to(mask, x.shape), x, filler)


def _count(x: Array, axis: Any) -> Any:
    return product([x.shape[i] for i in normalize_axes(axis, x.ndim)])


def _total(name: str, identity: int) -> Callable[..., Array]:
    def function(
        x: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Array:
        refuse_out(out)
        return reduce(name, _masked(_summable(x, dtype), where, identity), axis, keepdims)

    return function


def _extreme(name: str) -> Callable[..., Array]:
    def function(
        x: Any,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        *,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        refuse_out(out)
        x = asarray(x)
        if initial is None:
            if where is not True:
                raise ValueError(f"a {name} with `where` needs `initial`")
            require(_count(x, axis) > 0, f"a {name} of no elements needs `initial`")
            return reduce(name, x, axis, keepdims)
        if where is not True:
            x = _masked(x, where, reduce(name, zeros(0, x.dtype), 0))
        choose = maximum if name == "max" else minimum
        return choose(reduce(name, x, axis, keepdims), asarray(initial, x.dtype))

    return function


sum, prod = _total("sum", 0), _total("prod", 1)
max, min = amax, amin = _extreme("max"), _extreme("min")


def any(x: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Array:
    refuse_out(out)
    return reduce("max", asarray(x, bool), axis, keepdims)


def all(x: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Array:
    refuse_out(out)
    return reduce("min", asarray(x, bool), axis, keepdims)


def count_nonzero(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(asarray(x, bool), axis, keepdims=keepdims)


def _averaged(formula: Callable[[Array], Any], x: Any, dtype: Any) -> Array:
    """`formula` on floats, in the precision of `dtype` if there is one."""
    if dtype is None:
        return in_working_precision(formula, x)
    if not is_inexact(np.dtype(dtype)):
        raise TypeError(f"an average is a float, not {np.dtype(dtype)}; convert it with .astype")
    return asarray(formula(asarray(x, working(np.dtype(dtype)))), dtype)


def mean(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    def formula(x: Array) -> Any:
        total = sum(x, axis, keepdims=keepdims, where=where)
        if where is True:
            return total / _count(x, axis)
        return total / count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims)

    refuse_out(out)
    return _averaged(formula, x, dtype)


def _spread(finish: Callable[[Array], Array]) -> Callable[..., Array]:
    def function(
        x: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: int = 0,
        keepdims: bool = False,
    ) -> Array:
        def formula(x: Array) -> Any:
            deviations = x - mean(x, axis, keepdims=True)
            deviations = abs(deviations) if kind(x.dtype) == "c" else deviations
            freedom = maximum(_count(x, axis) - asarray(ddof, float), 0).astype(deviations.dtype)
            return finish(sum(deviations**2, axis, keepdims=keepdims) / freedom)

        refuse_out(out)
        if dtype is not None and kind(asarray(x).dtype) == "c":
            raise TypeError("the spread of complex numbers takes no dtype")
        return _averaged(formula, x, dtype)

    return function


var, std = _spread(asarray), _spread(sqrt)


def allclose(
    x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return all(isclose(x, y, rtol, atol, equal_nan))


def array_equal(x: Any, y: Any) -> Array:
    x, y = asarray(x), asarray(y)
    return all(x == y) if x.shape == y.shape else asarray(False)


def on_axis(x: Any, axis: int | None) -> tuple[Array, int]:
    """Without an axis, `x` is flattened."""
    return (ravel(x), 0) if axis is None else (asarray(x), normalize_axis(axis, asarray(x).ndim))


def _position(name: str, winner: int) -> Callable[..., Array]:
    def function(
        x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False
    ) -> Array:
        refuse_out(out)
        line, along = on_axis(x, axis)
        if is_float(line.dtype):
            # The first NaN wins, but the primitive passes over it.
            has_nan = isnan(reduce(name, line, along, keepdims=True))
            line = where(isnan(line), winner, where(has_nan, 0, line))
        result = apply(Prim.arg_reduce(name, along, "int64"), line)
        return expand_dims(result, normalize_axes(axis, asarray(x).ndim)) if keepdims else result

    return function


def _running(name: str) -> Callable[..., Array]:
    def function(x: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        refuse_out(out)
        x, axis = on_axis(_summable(x, dtype), axis)
        return apply(Prim.cumulative(name, axis), x)

    return function


argmax, argmin = _position("max", 1), _position("min", -1)
cumsum, cumprod = _running("sum"), _running("prod")


def softmax(x: Any, axis: int = -1) -> Array:
    return moveaxis(
        apply(Prim.softmax(log=False), moveaxis(promote(x, inexact=True)[0], axis, -1)), -1, axis
    )


def log_softmax(x: Any, axis: int = -1) -> Array:
    return moveaxis(
        apply(Prim.softmax(log=True), moveaxis(promote(x, inexact=True)[0], axis, -1)), -1, axis
    )


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    def formula(x: Array) -> Any:
        top = Array._of(reduce("max", x, axis, keepdims=True)._item.stop_gradient())
        top = where(isfinite(top), top, 0)
        total = log(sum(exp(x - top), axis, keepdims=keepdims))
        return total + top.reshape(total.shape)

    return in_working_precision(formula, x)
