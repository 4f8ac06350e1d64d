"""Half-precision floats and unsigned integers. Each case runs many ops, to keep the cases few."""

import numpy as np
import tensorflow as tf
from harness import between, case, rng, words

raw = tf.raw_ops


def movements(x, y):
    order = tf.constant([2, 0, 2])
    return [
        tf.concat([x, y], 1),
        tf.transpose(x),
        tf.gather(x, order),
        x[::-1, 1::2],
        tf.where(x < y, x, y),
        tf.pad(x, [[1, 0], [0, 2]]),
        tf.tensor_scatter_nd_update(x, [[1]], y[:1]),
        tf.map_fn(lambda row: row * row, x),
        tf.scan(tf.maximum, x),
    ]


def apply_all(names, *inputs):
    return [getattr(tf.math, name)(*inputs) for name in words(names)]


def in_dtype(program):
    """The program on inputs cast to a dtype, with its outputs in one that NumPy has."""

    def cast(x, y, dtype):
        outputs = program(tf.cast(x, dtype), tf.cast(y, dtype))
        return [tf.cast(z, tf.float16) if z.dtype == tf.bfloat16 else z for z in outputs]

    cast.__name__ = program.__name__
    return cast


def half_arithmetic(x, y):
    unary = (
        "abs ceil floor exp log log1p sqrt rsqrt sin cos tanh sigmoid erf square sign reciprocal"
    )
    binary = "add subtract multiply divide pow maximum minimum squared_difference less equal"
    return [*apply_all(unary, x), *apply_all(binary, x, y), tf.round(x), tf.add_n([x, y, x])]


def half_layers(x, y):
    image, reductions = (
        tf.reshape(x, [1, 4, 3, 2]),
        "reduce_sum reduce_mean reduce_max argmax cumsum",
    )
    return [
        *apply_all(reductions, x, 1),
        tf.matmul(x, y, transpose_b=True),
        tf.nn.softmax(x),
        tf.nn.relu(x - y),
        tf.nn.bias_add(x, y[0]),
        tf.nn.conv2d(image, tf.reshape(y, [2, 2, 2, 3]), 1, "SAME"),
        tf.nn.max_pool2d(image, 2, 1, "VALID"),
        tf.nn.avg_pool2d(image, 2, 1, "VALID"),
        tf.math.top_k(x, 2).values,
        tf.math.unsorted_segment_sum(x, [1, 0, 1, 1], 2),
        tf.cast(x * 20, tf.int32) // 64,
    ]


def unsigned_arithmetic(x, y):
    binary = "add subtract multiply floordiv floormod maximum minimum less greater_equal equal"
    bitwise = [tf.bitwise.bitwise_xor(x, y), tf.bitwise.invert(x), tf.bitwise.right_shift(x, y % 8)]
    return [
        *apply_all(binary, x, y),
        *apply_all("reduce_sum reduce_prod reduce_max reduce_min cumsum", x, 1),
        *bitwise,
        tf.bitwise.left_shift(x, y % 8),
        raw.TruncateDiv(x=x, y=y),
        tf.square(x),
        tf.math.top_k(x, 2).indices,
        tf.cast(x, tf.int8),
        tf.cast(x, tf.int64),
        tf.cast(x, tf.float64),
    ]


def unsigned(dtype):
    """Numbers from the whole range, so that sums wrap and the top bit is often set."""
    kind = dtype.as_numpy_dtype
    return [rng.integers(1, np.iinfo(kind).max, (4, 6), kind) for _ in range(2)]


CASES = [
    *(
        case(
            in_dtype(program), between(0.3, 2, 4, 6), between(0.3, 2, 4, 6), dtype=dtype, grad=False
        )
        for dtype in (tf.float16, tf.bfloat16)
        for program in (half_arithmetic, half_layers, movements)
    ),
    *(
        case(in_dtype(program), *unsigned(dtype), dtype=dtype)
        for dtype in (tf.uint8, tf.uint16, tf.uint32, tf.uint64)
        for program in (unsigned_arithmetic, movements)
    ),
]
