"""The few operations that the workloads need, spelled for TensorFlow and for JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Array = Any
State = tuple[Array, ...]


@dataclass(frozen=True)
class Dialect:
    np: Any
    """A module with NumPy's everyday functions."""
    sigmoid: Callable[[Array], Array]
    convolve: Callable[[Array, Array], Array]
    stop_gradient: Callable[[Array], Array]
    cond: Callable[[Array, Callable[[], State], Callable[[], State]], State]
    repeat: Callable[[Callable[..., Array], Callable[..., State], State], State]
    """A loop whose condition and body take the state as separate arguments."""
    scan: Callable[[Callable[[State, Array], State], State, Array], State]
    """Every state after the first, stacked."""
    map: Callable[[Callable[[Array], Array], Array, str], Array]
    """Takes the function, the rows and the dtype of a result."""


def tensorflow() -> Dialect:
    import tensorflow as tf

    class Functions:
        abs, tanh, sqrt, stack, where = map(
            staticmethod, (tf.abs, tf.tanh, tf.sqrt, tf.stack, tf.where)
        )
        maximum, minimum, pad, zeros_like = map(
            staticmethod, (tf.maximum, tf.minimum, tf.pad, tf.zeros_like)
        )
        sum, max, split, argmax = map(
            staticmethod, (tf.reduce_sum, tf.reduce_max, tf.split, tf.argmax)
        )
        asarray = staticmethod(tf.constant)

    def scan(step: Callable[[State, Array], State], start: State, rows: Array) -> State:
        def body(t: Array, state: State, kept: Sequence[Any]) -> tuple[Any, ...]:
            state = step(state, rows[t])
            return t + 1, state, [array.write(t, x) for array, x in zip(kept, state, strict=True)]

        count = rows.shape[0]
        kept = [tf.TensorArray(x.dtype, count, element_shape=x.shape) for x in start]
        end = tf.while_loop(
            lambda t, *_: t < count, body, (0, start, kept), maximum_iterations=count
        )
        return tuple(array.stack() for array in end[2])

    return Dialect(
        np=Functions,
        sigmoid=tf.sigmoid,
        convolve=lambda image, kernel: tf.nn.conv2d(image, kernel, 1, "SAME"),
        stop_gradient=tf.stop_gradient,
        cond=tf.cond,
        repeat=tf.while_loop,
        scan=scan,
        map=lambda f, rows, dtype: tf.map_fn(f, rows, fn_output_signature=tf.as_dtype(dtype)),
    )


def jax() -> Dialect:
    import jax.numpy as jnp
    from jax import lax, nn

    def convolve(image: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=layout)

    def scan(step: Callable[[State, Array], State], start: State, rows: Array) -> State:
        stacked: State = lax.scan(lambda state, row: (step(state, row),) * 2, start, rows)[1]
        return stacked

    return Dialect(
        np=jnp,
        sigmoid=nn.sigmoid,
        convolve=convolve,
        stop_gradient=lax.stop_gradient,
        cond=lax.cond,
        repeat=lambda go, body, start: lax.while_loop(lambda s: go(*s), lambda s: body(*s), start),
        scan=scan,
        map=lambda f, rows, _: lax.map(f, rows),
    )
