"""Random numbers as pure functions of a key, so they are the same compiled or not.

Keys, bits and uniform numbers are those of JAX's default generator, Threefry-2x32.
"""

from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import (
    Array,
    apply_all,
    asarray,
    product,
    require,
    shape_tuple,
    wide_integers,
)
from anabranch._native import Library

# fmt: off
__all__ = [
    "bernoulli", "categorical", "choice", "exponential", "fold_in", "gumbel", "key",
    "multivariate_normal", "normal", "permutation", "randint", "split", "uniform",
]
# fmt: on

# fmt: off
__all__ = [
    "bernoulli", "categorical", "choice", "exponential", "fold_in", "gumbel", "key",
    "multivariate_normal", "normal", "permutation", "randint", "split", "uniform",
]
# fmt: on


def _words(n: Any) -> tuple[Array, Array]:
    n = asarray(n, np.int64)
    return (n >> 32).astype(np.uint32), n.astype(np.uint32)


def _draw(key: Any, counters: Any) -> list[Array]:
    key = asarray(key)
    if key.dtype != np.uint32 or key.shape != (2,):
        raise TypeError(f"expected a key from random.key or random.split, got a {key._item.type}")
    return apply_all(Library.threefry(), key[0], key[1], *_words(counters))


def _counters(shape: Any) -> Array:
    return anp.arange(product(shape_tuple(shape))).reshape(shape_tuple(shape))


def key(seed: Any) -> Array:
    """The key for an integer."""
    return anp.stack(_words(seed))


def split(key: Any, num: Any = 2) -> Array:
    """New keys, as rows."""
    return anp.stack(_draw(key, _counters(num)), -1)


def fold_in(key: Any, data: Any) -> Array:
    """The key that belongs to an integer, such as the number of a trip."""
    return anp.stack(_draw(key, asarray(data).astype(np.uint32)))


def uniform(
    key: Any, shape: Any = (), dtype: Any = float, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Floats from `minval` up to, but not including, `maxval`."""
    high, low = _draw(key, _counters(shape))
    if np.dtype(dtype) == np.float64:
        whole = (high.astype(np.int64) << 20) | (low.astype(np.int64) >> 12)
    elif np.dtype(dtype) == np.float32:
        whole = (high ^ low) >> 9
    else:
        raise TypeError(f"uniform numbers are float32 or float64, not {np.dtype(dtype)}")
    minval, maxval = asarray(minval, dtype), asarray(maxval, dtype)
    return asarray(whole.astype(dtype) * np.finfo(dtype).eps * (maxval - minval) + minval)


def exponential(key: Any, shape: Any = (), dtype: Any = float) -> Array:
    """Exponential draws with a mean of 1."""
    return -anp.log1p(-uniform(key, shape, dtype))


def normal(key: Any, shape: Any = (), dtype: Any = float) -> Array:
    """Standard normal draws."""
    radius, angle = split(key)
    return anp.sqrt(2 * exponential(radius, shape, dtype)) * anp.cos(
        uniform(angle, shape, dtype, 0, 2 * np.pi)
    )


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Array:
    """Bools that are true with the probability `p`."""
    return asarray(uniform(key, anp.shape(p) if shape is None else shape) < p)


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = int) -> Array:
    """As in JAX, the bounds are clipped to the dtype, and an empty range gives `minval`."""
    limits = np.iinfo(dtype)
    least, end = limits.min, min(limits.max + 1, 2**63 - 1)
    minval = anp.clip(wide_integers(minval), least, end - 1)
    maxval = anp.clip(wide_integers(maxval), minval + 1, end)
    high, low = (word.astype(np.uint64) for word in _draw(key, _counters(shape)))
    span = (maxval - minval).astype(np.uint64)
    return asarray(((((high << 32) | low) % span).astype(np.int64) + minval).astype(dtype))


def gumbel(key: Any, shape: Any = (), dtype: Any = float) -> Array:
    """Standard Gumbel draws."""
    return -anp.log(exponential(key, shape, dtype))


def categorical(key: Any, logits: Any, axis: int = -1, shape: Any = None) -> Array:
    """Indices along `axis`, with the probabilities `softmax(logits)`."""
    logits = anp.moveaxis(logits, axis, -1)
    shape = logits.shape[:-1] if shape is None else shape_tuple(shape)
    return anp.argmax(logits + gumbel(key, (*shape, logits.shape[-1])), -1)


def multivariate_normal(key: Any, mean: Any, cov: Any, shape: Any = ()) -> Array:
    """Normal vectors. `cov` must be positive definite."""
    factor = anp.linalg.cholesky(cov)
    draws = normal(key, (*shape_tuple(shape), factor.shape[-1]), factor.dtype)
    return asarray(mean + draws @ factor.T)


def choice(key: Any, x: Any, shape: Any = (), replace: bool = True, p: Any = None) -> Any:
    """Rows of `x`, or of `arange(x)` if it is a number, with the probabilities `p`."""
    x = anp.arange(x) if anp.ndim(x) == 0 else asarray(x)
    p = anp.ones(x.shape[0]) if p is None else asarray(p)
    require(p.shape[0] == x.shape[0], "there is not one probability for each row")
    if not replace:
        scores = anp.log(p) + gumbel(key, x.shape[0])
        return x[anp.top_k(scores, product(shape_tuple(shape)))[1].reshape(shape_tuple(shape))]
    totals = p.cumsum()
    return x[anp.searchsorted(totals, totals[-1] * (1 - uniform(key, shape)))]


def permutation(key: Any, x: Any) -> Array:
    """The rows of `x` in a random order, or those of `arange(x)` if it is a number."""
    x = anp.arange(x) if anp.ndim(x) == 0 else asarray(x)
    return asarray(x[anp.argsort(uniform(key, x.shape[0]))])
