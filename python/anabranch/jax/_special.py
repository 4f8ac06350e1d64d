"""Rules for special functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import apply
from anabranch._native import Library
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import Function, rule
from anabranch.jax._types import widened


def _special(name: str, function: str) -> Callable[[Function], Function]:
    """Makes a rule of a function that mends the result where JAX's edge cases are others."""

    def register(mend: Function) -> Function:
        @rule(name, derivative=jax_derivative)
        def translated(*args: Any) -> Any:
            xs = [widened(x) for x in args]
            return mend(apply(Library.special(function), *xs), *xs)

        return mend

    return register


_special("lgamma", "log_gamma")(lambda result, x: result)
_special("digamma", "digamma")(lambda result, x: anp.where(x == 0, np.nan, result))
_special("bessel_i0e", "bessel_i0e")(lambda result, x: result)
_special("bessel_i1e", "bessel_i1e")(lambda result, x: anp.where(x == 0, x, result))
_special("igamma_grad_a", "lower_gamma_slope")(
    lambda result, a, x: anp.where((x == np.inf) | ((x == 0) & ~(a > 0)), np.nan, result)
)


def _outside_gamma(a: Any, x: Any) -> Any:
    return ~((a >= 0) & (x >= 0)) | ((a == 0) & (x == 0))


@_special("igamma", "lower_gamma")
def _lower_gamma(result: Any, a: Any, x: Any) -> Any:
    undefined = _outside_gamma(a, x) | ((a == 0) & (x < 1))
    return anp.select([undefined, (a == 0) | (x == np.inf)], [np.nan, 1], result)


@_special("igammac", "upper_gamma")
def _upper_gamma(result: Any, a: Any, x: Any) -> Any:
    return anp.select([_outside_gamma(a, x), (a == 0) | (x == np.inf)], [np.nan, 0], result)


@_special("regularized_incomplete_beta", "incomplete_beta")
def _beta(result: Any, a: Any, b: Any, x: Any) -> Any:
    """In the limits of the parameters, all of the distribution lies at one end."""
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    outside = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | (at_zero & at_one)
    steps = [(x > 0).astype(x.dtype), (x == 1).astype(x.dtype)]
    return anp.select([outside, at_zero, at_one], [np.nan, *steps], result)


def _is_pole(q: Any) -> Any:
    return (q <= 0) & (q == anp.floor(q))


@_special("zeta", "zeta")
def _zeta(result: Any, s: Any, q: Any) -> Any:
    """At a pole of an odd order the two sides disagree."""
    pole = anp.where(anp.fmod(s, 2) == 0, np.inf, anp.asarray(np.nan, s.dtype))
    undefined = (q == np.inf) | ((s == np.inf) & (q <= 1))
    return anp.select([s == 1, _is_pole(q), undefined], [np.inf, pole, np.nan], result)


@_special("polygamma", "polygamma")
def _polygamma(result: Any, n: Any, x: Any) -> Any:
    undefined = (_is_pole(x) & (anp.fmod(n, 2) == 0)) | ((x == np.inf) & (n > 0))
    return anp.where(undefined, np.nan, result)


rule("erf_inv")(lambda x: apply(Library.special("inverse_erf"), x))
