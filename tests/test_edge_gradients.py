"""Derivatives at zeros, kinks and poles."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry, ops

import anabranch as ab
import anabranch.numpy as anp
from anabranch._core import apply
from anabranch._native import Prim

v1 = tf.compat.v1
OPS = (Path(__file__).parent.parent / "docs/ops.md").read_text().rpartition("\n## ")[2]
EDGES = [0.0, 1, -1, 0.5, -2, 6, 800, -800]


def elementwise_ops():
    """Each op that we run and TensorFlow differentiates, if it takes one or two floats alone."""
    for name in sorted(set(re.findall(r"\b[A-Z]\w+", OPS))):
        op = op_def_registry.get(name)
        required = op and [attr.name for attr in op.attr if not attr.HasField("default_value")]
        if not op or required not in ([], ["T"]) or name not in ops.gradient_registry.list():
            continue
        is_plain = all(
            arg.type_attr == "T" and not arg.is_ref for arg in [*op.input_arg, *op.output_arg]
        )
        if (
            is_plain
            and not op.is_stateful
            and len(op.input_arg) in (1, 2)
            and len(op.output_arg) == 1
        ):
            yield name, [arg.name for arg in op.input_arg]


def test_gradients_are_tensorflows_wherever_those_are_finite(tmp_path):
    columns = np.array(list(itertools.product(EDGES, EDGES, [0.0, 1.5]))).T
    feeds = dict(zip(["x:0", "y:0", "seed:0"], columns, strict=True))
    *xs, seed = map(tf.constant, columns)
    wrong, compared = [], 0
    for name, args in elementwise_ops():

        def op(xs):
            return getattr(tf.raw_ops, name)(**dict(zip(args, xs)), name="z")  # noqa: B023, B905

        try:
            with tf.GradientTape() as tape:
                tape.watch(xs)
                z = tf.ensure_shape(op(xs), seed.shape)
            theirs = np.array(tape.gradient(z, xs, seed, unconnected_gradients="zero"))
        except (AttributeError, TypeError, ValueError, LookupError, tf.errors.OpError):
            continue  # It is not an op on vectors of floats.
        with tf.Graph().as_default() as graph:
            op([v1.placeholder(tf.float64, seed.shape, feed[:-2]) for feed in feeds])
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        model = ab.load(tmp_path / "graph.pb")
        names = model.add_gradients(["z"], ["x", "y"], seeds=["seed"])
        ours = np.array(ab.Session(model, engine="interpreter").run(names, feeds))
        differs = np.isfinite(theirs) & ~np.isclose(ours, theirs, 1e-6, 1e-12) & ~np.isnan(z)
        compared += 1
        for i, j in np.argwhere(differs):
            wrong.append(f"{name} by input {i} at {columns[:, j]}: {ours[i, j]}, {theirs[i, j]}")
    assert compared > 50
    assert not wrong, "\n".join(wrong)


def exact_derivatives(function, x, order):
    """Those of a function that is linear in each element, for which differences are exact."""
    if order == 0:
        return np.asarray(function(x))

    def at(x):
        return exact_derivatives(function, x, order - 1)

    return np.array([at(x + step) - at(x) for step in np.eye(len(x))])


def scattered_product(x):
    return apply(Prim.scatter("mul", 0), x[:1] * np.ones(2), np.array([0, 1, 0, 0]), x[1:])


@pytest.mark.parametrize(
    "product",
    [
        anp.prod,
        anp.cumprod,
        lambda x: apply(Prim.cumulative("prod", 0, reverse=True, exclusive=True), x),
        scattered_product,
    ],
)
def test_higher_derivatives_of_products_with_zeros(product):
    function = ab.jit(lambda x: (y := product(x).ravel()) @ np.arange(1.0, len(y) + 1))
    third = ab.jit(ab.hessian(lambda x, v: ab.grad(function)(x) @ v))
    first, second = ab.jit(ab.grad(function)), ab.jit(ab.hessian(function))
    direction = np.array([1.0, -2, 3, 5, 7])
    for x in np.array([[2.0, 3, 5, 7, 4], [2, 0, 5, 7, 4], [2, 0, 5, 0, 4], [3, 0, 2, 0, 0]]):
        np.testing.assert_allclose(first(x), exact_derivatives(function, x, 1), atol=1e-9)
        np.testing.assert_allclose(second(x), exact_derivatives(function, x, 2), atol=1e-9)
        expected = exact_derivatives(function, x, 3) @ direction
        np.testing.assert_allclose(third(x, direction), expected, atol=1e-9)
