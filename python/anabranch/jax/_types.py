"""How JAX's values are held here, and what cannot be."""

import functools
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch._dtypes import working


def unsupported(what: str) -> ab.Error:
    error = ab.Error(f"{what} is not supported")
    error.code = "Unimplemented"
    return error


def _is_key(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


@functools.cache
def held_dtype(dtype: Any) -> Any:
    """A random key is one uint64, so that whatever moves elements also moves keys."""
    if str(dtype) == "key<fry>":
        return np.dtype(np.uint64)
    if dtype == jax.dtypes.float0:
        return np.dtype(bool)
    if dtype != jax.dtypes.bfloat16 and dtype.type.__module__ != "numpy":
        raise unsupported(f"the dtype {dtype}")
    return dtype


def from_jax(value: Any, aval: Any) -> Any:
    dtype = held_dtype(aval.dtype)
    if _is_key(aval.dtype):
        words = np.asarray(jax.random.key_data(value), dtype)
        return np.asarray(words[..., 0] << np.uint64(32) | words[..., 1])
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, dtype)
    return np.asarray(value, dtype)


def filler(value: Any, aval: Any) -> Any:
    """An element of `aval` to pad with. A number stands for the key that has it as each word."""
    if _is_key(aval.dtype) and not _is_key(jax.typeof(value).dtype):
        return np.uint64(int(value) << 32 | int(value))
    return from_jax(value, aval)


def to_jax(value: Any, aval: Any) -> Any:
    if _is_key(aval.dtype):
        return jax.random.wrap_key_data(
            np.stack([value >> 32, value], -1).astype(np.uint32), impl="threefry2x32"
        )
    return np.zeros(aval.shape, aval.dtype) if aval.dtype == jax.dtypes.float0 else value


def widened(x: ab.Array) -> ab.Array:
    """A 16-bit float as a float32, in which XLA computes what takes several steps."""
    return x.astype(working(x.dtype))
