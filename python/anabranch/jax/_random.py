"""Rules for random keys. Any generator but the default one is traced through its own code."""

import functools
import math
from typing import Any

import jax
import numpy as np

from anabranch import numpy as anp
from anabranch._core import apply, apply_all, elementwise
from anabranch._native import Library, Prim
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import in_jax, rule
from anabranch.jax._types import held_dtype, words_in
from anabranch.numpy.random import _counters, _words


def _joined(high: Any, low: Any) -> Any:
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


def _is_default(var: Any) -> bool:
    return bool(var.aval.dtype._impl.name == "threefry2x32")


def _draws_by_counting(eqn: Any) -> bool:
    return _is_default(eqn.invars[0]) and eqn.ctx.threefry_partitionable


def _implemented(eqn: Any, *args: Any) -> Any:
    return in_jax(functools.partial(eqn.primitive.impl, **eqn.params), eqn, args)[0]


def _by_generator(eqn: Any, function: Any, *args: Any) -> Any:
    """`function` takes the generator, one key's words, and an element of each other operand."""
    impl, result = eqn.invars[0].aval.dtype._impl, eqn.outvars[0].aval
    shape = np.broadcast_shapes(*(var.aval.shape for var in eqn.invars))

    def for_all(*operands: Any) -> Any:
        keys, *rest = (jax.numpy.broadcast_to(x, shape) for x in operands)
        mapped = functools.partial(function, impl)
        for _ in shape:
            mapped = jax.vmap(mapped)
        words = mapped(jax.random.key_data(keys), *rest)
        return words if words.dtype == result.dtype else jax.random.wrap_key_data(words, impl=impl)

    return in_jax(for_all, eqn, args)[0]


def _draw(keys: Any, shape: Any) -> Any:
    keys = anp.expand_dims(keys, range(keys.ndim, keys.ndim + len(shape)))
    return apply_all(Library.threefry(), *_words(keys), *_words(_counters(shape)))


@rule("threefry2x32")
def _hash(*words: Any) -> Any:
    return apply_all(Library.threefry(), *words)


@rule("iota_2x32_shape")
def _counter_words(*, shape: Any) -> Any:
    return _words(_counters(shape))


@rule("random_seed")
def _seed(seed: Any, *, eqn: Any, impl: Any) -> Any:
    if _is_default(eqn.outvars[0]):
        return seed.astype(np.uint64 if seed.dtype.itemsize == 8 else np.uint32)

    def seeded(seeds: Any) -> Any:
        words = jax.vmap(impl.seed)(seeds.ravel()).reshape(seeds.shape + impl.key_shape)
        return jax.random.wrap_key_data(words, impl=impl)

    return in_jax(seeded, eqn, [seed])[0]


@rule("random_wrap")
def _wrap(given: Any, *, eqn: Any) -> Any:
    keys = eqn.outvars[0].aval
    words = list(anp.unstack(given.reshape(*keys.shape, words_in(keys.dtype)), -1))
    words += [anp.zeros(keys.shape, np.uint32)] * (4 - len(words))
    if held_dtype(keys.dtype) == np.uint64:
        return _joined(*words[:2])
    parts = (apply(Prim.bitcast("float64"), _joined(*words[i : i + 2])) for i in (0, 2))
    return elementwise("complex", *parts)


@rule("random_unwrap")
def _unwrap(keys: Any, *, eqn: Any) -> Any:
    pairs = [keys]
    if keys.dtype != np.uint64:
        pairs = [apply(Prim.bitcast("uint64"), part) for part in (keys.real, keys.imag)]
    words, shape = [word for pair in pairs for word in _words(pair)], eqn.outvars[0].aval.shape
    return anp.stack(words[: math.prod(shape[keys.ndim :])], -1).reshape(shape)


@rule("random_clone")
def _clone(keys: Any) -> Any:
    return keys


@rule("random_split")
def _split(keys: Any, *, eqn: Any, shape: Any) -> Any:
    if _draws_by_counting(eqn):
        return _joined(*_draw(keys, shape))
    return _by_generator(eqn, lambda impl, key: impl.split(key, shape), keys)


@rule("random_fold_in")
def _fold_in(keys: Any, data: Any, *, eqn: Any) -> Any:
    if not _is_default(eqn.invars[0]):
        return _by_generator(eqn, lambda impl, key, data: impl.fold_in(key, data), keys, data)
    return _joined(*apply_all(Library.threefry(), *_words(keys), *_words(data.astype(np.uint32))))


@rule("random_bits")
def _bits(keys: Any, *, eqn: Any, shape: Any, bit_width: int) -> Any:
    if not _draws_by_counting(eqn):
        return _by_generator(eqn, lambda impl, key: impl.random_bits(key, bit_width, shape), keys)
    high, low = _draw(keys, shape)
    return _joined(high, low) if bit_width == 64 else high ^ low


@rule("random_gamma", derivative=jax_derivative, reads=["log_space"])
def _gamma(*args: Any, eqn: Any) -> Any:
    """JAX's own sampler is a loop of ordinary primitives."""
    return _implemented(eqn, *args)
