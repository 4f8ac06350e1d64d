"""Rules for JAX's default random generator. A key is one uint64, its first word high."""

import functools
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import apply_all
from anabranch._native import Library
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import in_jax, rule
from anabranch.jax._types import unsupported
from anabranch.numpy.random import _counters, _words


def _joined(high: Any, low: Any) -> Any:
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


def _draw(keys: Any, shape: Any, eqn: Any) -> Any:
    if not eqn.ctx.threefry_partitionable:
        raise unsupported("drawing random numbers without jax_threefry_partitionable")
    keys = anp.expand_dims(keys, range(keys.ndim, keys.ndim + len(shape)))
    return apply_all(Library.threefry(), *_words(keys), *_words(_counters(shape)))


@rule("threefry2x32")
def _hash(*words: Any) -> Any:
    return apply_all(Library.threefry(), *words)


@rule("random_seed")
def _seed(seed: Any) -> Any:
    return seed.astype(np.uint64 if seed.dtype.itemsize == 8 else np.uint32)


@rule("random_wrap")
def _wrap(words: Any) -> Any:
    return _joined(*anp.unstack(words, -1))


@rule("random_unwrap")
def _unwrap(keys: Any) -> Any:
    return anp.stack(_words(keys), -1)


@rule("random_clone")
def _clone(keys: Any) -> Any:
    return keys


@rule("random_split")
def _split(keys: Any, *, eqn: Any, shape: Any) -> Any:
    return _joined(*_draw(keys, shape, eqn))


@rule("random_fold_in")
def _fold_in(keys: Any, data: Any) -> Any:
    return _joined(*apply_all(Library.threefry(), *_words(keys), *_words(data.astype(np.uint32))))


@rule("random_bits")
def _bits(keys: Any, *, eqn: Any, shape: Any, bit_width: int) -> Any:
    high, low = _draw(keys, shape, eqn)
    return _joined(high, low) if bit_width == 64 else high ^ low


@rule("random_gamma", derivative=jax_derivative)
def _gamma(*args: Any, eqn: Any, log_space: bool) -> Any:
    """JAX's own sampler is a loop of ordinary primitives."""
    return in_jax(functools.partial(eqn.primitive.impl, log_space=log_space), eqn, args)[0]
