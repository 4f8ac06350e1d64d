"""How JAX's values are held here, and what cannot be.

A random key is held as one element, so that whatever moves elements also moves keys: a uint64 with
its first word high or, if it has more than two words, a complex128 with the bits of two of those.
Floats and integers of under 16 and 8 bits are held as float32 and as bytes.
"""

import functools
import math
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch._dtypes import working


def unsupported(what: str) -> ab.Error:
    error = ab.Error(f"{what} is not supported")
    error.code = "Unimplemented"
    return error


def is_key(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def words_in(key_dtype: Any) -> int:
    return math.prod(key_dtype._impl.key_shape)


@functools.cache
def is_narrow(dtype: Any) -> bool:
    is_foreign = isinstance(dtype, np.dtype) and dtype.type.__module__ != "numpy"
    return is_foreign and dtype != jax.dtypes.bfloat16


@functools.cache
def has_derivative(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, np.inexact))


@functools.cache
def held_dtype(dtype: Any) -> Any:
    if is_key(dtype) and words_in(dtype) <= 4:
        return np.dtype(np.uint64 if words_in(dtype) <= 2 else np.complex128)
    if not isinstance(dtype, np.dtype):
        raise unsupported(f"the dtype {dtype}")
    if dtype == jax.dtypes.float0:
        return np.dtype(bool)
    if is_narrow(dtype):
        integer = np.int8 if jax.dtypes.issubdtype(dtype, np.signedinteger) else np.uint8
        return np.dtype(np.float32 if has_derivative(dtype) else integer)
    return dtype


def layout_of(aval: Any) -> tuple[str, tuple[int, ...]]:
    if not isinstance(aval, jax.core.ShapedArray):
        raise unsupported(f"a value of the type {aval}")
    return held_dtype(aval.dtype).name, aval.shape


def is_held_as_it_is(aval: Any) -> bool:
    return held_dtype(aval.dtype) is aval.dtype


def from_jax(value: Any, aval: Any) -> Any:
    """Keys may also be given as their words."""
    dtype = held_dtype(aval.dtype)
    if is_key(aval.dtype):
        words, count = np.zeros((*aval.shape, dtype.itemsize // 4), np.uint32), words_in(aval.dtype)
        given = np.asarray(getattr(value, "_base_array", value))
        words[..., :count] = given.reshape(*aval.shape, count)
        return _exchanged(words).view(dtype)[..., 0]
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, dtype)
    return np.asarray(np.asarray(value, aval.dtype), dtype)


def _exchanged(words: Any) -> Any:
    """Pairs of words in the other order, since the low half of a uint64 comes first in memory."""
    return np.ascontiguousarray(words[..., np.arange(words.shape[-1]) ^ 1])


def filler(value: Any, aval: Any) -> Any:
    """An element of `aval` to pad with. A number stands for the key that has it as each word."""
    if is_key(aval.dtype) and not is_key(jax.typeof(value).dtype):
        value = np.full(words_in(aval.dtype), value, np.uint32)
    return from_jax(value, aval.update(shape=()))


def to_xla(value: Any, aval: Any) -> Any:
    """A NumPy array as XLA holds the value. That of keys has their words."""
    if is_key(aval.dtype):
        words = _exchanged(np.ascontiguousarray(value[..., None]).view(np.uint32))
        return words[..., : words_in(aval.dtype)].reshape(aval.shape + aval.dtype._impl.key_shape)
    return value.astype(aval.dtype) if is_narrow(aval.dtype) else value


def to_jax(value: Any, aval: Any) -> Any:
    if is_key(aval.dtype):
        return jax.random.wrap_key_data(to_xla(value, aval), impl=aval.dtype._impl)
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    return to_xla(value, aval)


def widened(x: ab.Array) -> ab.Array:
    """A 16-bit float as a float32, in which XLA computes what takes several steps."""
    return x.astype(working(x.dtype))
