"""Rules for JAX's default random generator. A key is one uint64, its first word high."""

import functools
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch.jax._translate import in_jax, require_threefry, rule, with_jax_derivative
from anabranch.numpy.random import _counters, _threefry, _words


def _joined(high: Any, low: Any) -> Any:
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


def _draw(keys: Any, shape: Any) -> Any:
    keys = anp.expand_dims(keys, range(keys.ndim, keys.ndim + len(shape)))
    return _threefry(*_words(keys), *_words(_counters(shape)))


@rule("threefry2x32")
def _hash(*words: Any, **_: Any) -> Any:
    return _threefry(*words)


@rule("random_seed")
def _seed(seed: Any, *, eqn: Any, **_: Any) -> Any:
    require_threefry(eqn.outvars[0].aval)
    return seed.astype(np.uint64 if seed.dtype.itemsize == 8 else np.uint32)


@rule("random_wrap")
def _wrap(words: Any, *, eqn: Any, **_: Any) -> Any:
    require_threefry(eqn.outvars[0].aval)
    return _joined(*anp.unstack(words, -1))


@rule("random_unwrap")
def _unwrap(keys: Any, **_: Any) -> Any:
    return anp.stack(_words(keys), -1)


@rule("random_split")
def _split(keys: Any, *, shape: Any, **_: Any) -> Any:
    return _joined(*_draw(keys, shape))


@rule("random_fold_in")
def _fold_in(keys: Any, data: Any, **_: Any) -> Any:
    return _joined(*_threefry(*_words(keys), *_words(data.astype(np.uint32))))


@rule("random_bits")
def _bits(keys: Any, *, shape: Any, bit_width: int, **_: Any) -> Any:
    high, low = _draw(keys, shape)
    return _joined(high, low) if bit_width == 64 else high ^ low


@rule("random_gamma")
def _gamma(*args: Any, eqn: Any, **params: Any) -> Any:
    """JAX's own sampler is a loop of ordinary primitives."""
    sample = functools.partial(in_jax, functools.partial(eqn.primitive.impl, **params), eqn)
    return with_jax_derivative(eqn, args, sample, 0)[0]
