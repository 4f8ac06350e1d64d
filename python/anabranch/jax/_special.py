"""Rules for special functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import op, prim
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import Function, rule
from anabranch.jax._types import widened


def _special(name: str, tensorflow_op: str) -> Callable[[Function], Function]:
    """Makes a rule of a function that mends the op's result where JAX's edge cases are others."""

    def register(mend: Function) -> Function:
        @rule(name, derivative=jax_derivative)
        def translated(*args: Any) -> Any:
            xs = [widened(x) for x in args]
            return mend(op(tensorflow_op, *xs)[0], *xs)

        return mend

    return register


_special("lgamma", "Lgamma")(lambda result, x: result)
_special("digamma", "Digamma")(lambda result, x: result)
_special("bessel_i0e", "BesselI0e")(lambda result, x: result)
_special("bessel_i1e", "BesselI1e")(lambda result, x: anp.where(x == 0, x, result))
_special("igamma_grad_a", "IgammaGradA")(
    lambda result, a, x: anp.where(x == np.inf, np.nan, result)
)


def _outside_gamma(a: Any, x: Any) -> Any:

    return ~((a >= 0) & (x >= 0)) | ((a == 0) & (x == 0))


@_special("igamma", "Igamma")
def _lower_gamma(result: Any, a: Any, x: Any) -> Any:
    undefined = _outside_gamma(a, x) | ((a == 0) & (x < 1))
    return anp.select([undefined, (a == 0) | (x == np.inf)], [np.nan, 1], result)


@_special("igammac", "Igammac")
def _upper_gamma(result: Any, a: Any, x: Any) -> Any:
    return anp.select([_outside_gamma(a, x), (a == 0) | (x == np.inf)], [np.nan, 0], result)


@_special("regularized_incomplete_beta", "Betainc")
def _beta(result: Any, a: Any, b: Any, x: Any) -> Any:
    """In the limits of the parameters, all of the distribution lies at one end."""
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    outside = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | (at_zero & at_one)
    steps = [(x > 0).astype(x.dtype), (x == 1).astype(x.dtype)]
    return anp.select([outside, at_zero, at_one], [np.nan, *steps], result)


def _is_pole(q: Any) -> Any:
    return (q <= 0) & (q == anp.floor(q))


@_special("zeta", "Zeta")
def _zeta(result: Any, s: Any, q: Any) -> Any:
    """At a pole of an odd order the two sides disagree."""
    pole = anp.where(anp.fmod(s, 2) == 0, np.inf, anp.asarray(np.nan, s.dtype))
    undefined = (q == np.inf) | ((s == np.inf) & (q <= 1))
    return anp.select([s == 1, _is_pole(q), undefined], [np.inf, pole, np.nan], result)


@_special("polygamma", "Polygamma")
def _polygamma(result: Any, n: Any, x: Any) -> Any:
    undefined = (_is_pole(x) & (anp.fmod(n, 2) == 0)) | ((x == np.inf) & (n > 0))
    return anp.where(undefined, np.nan, result)


@rule("erf_inv", derivative=jax_derivative)
def _erf_inv(y: Any) -> Any:
    """Halley's method, from Winitzki's approximation."""
    y = widened(y)
    size = abs(y)
    log = anp.log1p(-(size**2))
    middle = 2 / (math.pi * 0.147) + log / 2
    x = anp.sqrt(anp.maximum(anp.sqrt(middle**2 - log / 0.147) - middle, 0))
    for _ in range(3 if y.dtype == np.float64 else 2):
        miss = anp.where(size < 0.5, anp.erf(x) - size, (1 - size) - prim("erfc", x))
        x = x - miss / (2 / math.sqrt(math.pi) * anp.exp(-x * x) + x * miss)
    return prim("sign", y) * anp.where(size == 1, np.inf, x)
