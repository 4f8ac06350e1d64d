"""Arithmetic on which the references differ, and sums that are long enough to drift."""

import jax
import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab
import anabranch.jax
import anabranch.numpy as anp

ENGINES = ["native", "interpreter"]


def model_of(build, x, folder):
    with tf.Graph().as_default() as graph:
        tf.identity(build(tf.compat.v1.placeholder(x.dtype, x.shape, "x")), "y")
    want = tf.compat.v1.Session(graph=graph).run("y:0", {"x:0": x})
    return ab.load(tf.io.write_graph(graph, str(folder), "graph.pb", as_text=False)), want


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 300_000])
def test_a_tensorflow_model_flushes_subnormals(engine, dtype, size, tmp_path):
    tiny = np.finfo(dtype).tiny

    def build(x):
        halvings = tf.while_loop(lambda x, n: x > 0, lambda x, n: (x / 2, n + 1), (x[0], 0))[1]
        folded = tf.constant(tiny) * 0.25
        return tf.cast(x * 0.25 > 0, tf.int32) + 10 * tf.cast(folded > 0, tf.int32) + 100 * halvings

    x = np.full(size, 2 * tiny, dtype)
    model, want = model_of(build, x, tmp_path)
    for form in model, model.optimize(keep=["x:0", "y:0"]):
        got = ab.Session(form, engine=engine, threads=2).run("y:0", {"x:0": x})
        np.testing.assert_array_equal(got, want)
    assert tiny / 4 > 0, "the caller's thread keeps its own mode"


@pytest.mark.parametrize("size", [1, 300_000])
def test_jax_flushes_subnormals_and_numpy_keeps_them(size):
    x = np.full(size, np.finfo(np.float32).tiny)

    def f(x):
        return x * 0.25 > 0

    np.testing.assert_array_equal(anabranch.jax.jit(f)(x), jax.jit(f)(x))
    np.testing.assert_array_equal(ab.jit(f)(x), f(x))
    assert f(x).all() and not jax.jit(f)(x).any()


def test_tensorflow_clamps_shifts_and_floors_the_rounded_quotient(tmp_path):
    cases = [
        (lambda n: tf.bitwise.left_shift(np.int32(3), n), np.int32([-1, 0, 31, 32, 99])),
        (lambda n: tf.bitwise.right_shift(np.uint8(200), n), np.uint8([0, 7, 8, 255])),
        (lambda x: x // 0.1, np.float64([1, 6, -1])),
    ]
    for build, x in cases:
        model, want = model_of(build, x, tmp_path)
        np.testing.assert_array_equal(ab.Session(model).run("y:0", {"x:0": x}), want)


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "float32", "float64"])
def test_shifts_and_floor_division_are_numpys_also_when_exported(dtype, copies):
    if dtype.startswith("float"):
        x = np.array([1, 6, -1, 0, 1e30, -3, 5, 7.5], dtype)
        y = np.array([0.1, 0.1, 0.1, -2, 7, np.inf, 0, -2.5], dtype)

        def f(x, y):
            return [x // y]
    else:
        x = np.array([1, -1, -8, 100, -100, 5, 5, 5]).astype(dtype)
        y = np.array([0, 7, 8, 31, 32, 63, 64, -1]).astype(dtype)

        def f(x, y):
            return [x << y, x >> y]

    x, y = np.tile(x, copies), np.tile(y, copies)
    with np.errstate(all="ignore"):
        want = f(x, y)
    np.testing.assert_array_equal(ab.jit(f)(x, y), want)
    exported = ab.Session(ab.export(f, x, y)).signature()(x=x, y=y)
    np.testing.assert_array_equal(list(exported.values()), want)


SUMS = {
    "fused": lambda x: (x * x).sum() * 10,
    "plain": lambda x: x.sum(),
    "columns": lambda x: x.reshape(-1, 2).sum(0)[0] * 2,
    "fused columns": lambda x: (x * x).reshape(-1, 2).sum(0)[0] * 20,
    "short rows": lambda x: (x.reshape(-1, 5)[:, :4] + 0).sum() * 1.25,
    "dot": lambda x: x @ x * 10,
    "running": lambda x: anp.cumsum(x[:500_000])[-1] * 40,
}


@pytest.mark.parametrize("name", SUMS)
def test_long_float32_sums_do_not_drift(name):
    x = np.full(20_000_000, 0.1, np.float32)
    np.testing.assert_allclose(ab.jit(SUMS[name], threads=1)(x), 2e6, rtol=2e-5)


def test_a_long_sum_that_overflows_is_infinite():
    assert ab.jit(lambda x: (x * 2).sum())(np.full(100_000, 1e37, np.float32)) == np.inf
