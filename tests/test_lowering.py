"""Lowering and the other rewrites keep what a model means."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab

v1 = tf.compat.v1


def load(graph, path):
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return ab.load(path)


def on_tensorflow(model, folder, fetches, feeds):
    model.save(folder)
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        return [session.run(fetches, feed) for feed in feeds]


@pytest.mark.parametrize("dtype", [tf.bool, tf.int32, tf.float32, tf.string])
def test_predicates_of_any_shape(dtype, tmp_path):
    scalar, anything = tf.TensorSpec([]), tf.TensorSpec(None, dtype)

    def concrete(function, *specs):
        return tf.function(function).get_concrete_function(*specs)

    with tf.Graph().as_default() as graph:
        p, x = tf.identity(v1.placeholder(dtype, None, "p")), tf.constant(1.0)
        sin, cos = concrete(tf.sin, scalar), concrete(tf.cos, scalar)
        choice = tf.raw_ops.If(cond=p, input=[x], Tout=[x.dtype], then_branch=sin, else_branch=cos)
        test = concrete(lambda p, x: tf.identity(p), anything, scalar)
        body = concrete(lambda p, x: (tf.reshape(p, [-1])[1:], x + 1), anything, scalar)
        loop = tf.raw_ops.While(input=[p, x], cond=test, body=body)
        tf.stack([choice[0], loop[1]], name="y")
    zero, other = (b"", b"a") if dtype == tf.string else (0, 1)
    values = [zero, other, [], [zero], [[zero, zero]]]
    feeds = [{"p:0": np.array(value, dtype.as_numpy_dtype)} for value in values]
    with v1.Session(graph=graph) as session:
        expected = [session.run("y:0", feed) for feed in feeds]
    model = load(graph, tmp_path / "graph.pb")
    for form in [model, model.lower(), model.optimize().lower().functionalize()]:
        session = ab.Session(form)
        np.testing.assert_allclose([session.run("y:0", feed) for feed in feeds], expected, 1e-6)
    np.testing.assert_allclose(on_tensorflow(model.lower(), tmp_path / "m", "y:0", feeds), expected)


def test_what_xla_compiles_keeps_its_loops(tmp_path):
    shared = tf.function(lambda x: tf.while_loop(lambda x: x < 10, lambda x: [x * 3], [x])[0])
    compiled = tf.function(lambda x: tf.cond(x > 0, lambda: shared(x), lambda: x), jit_compile=True)
    module = tf.Module()

    def outer(x):
        return {"y": tf.cond(x < 5, lambda: compiled(x), lambda: x) + shared(x + 1)}

    module.f = tf.function(outer, input_signature=[tf.TensorSpec([], name="x")])
    tf.saved_model.save(module, tmp_path / "a", module.f)
    model = ab.load(tmp_path / "a")
    signature = model.signatures["serving_default"]
    x, y = signature["inputs"]["x"][0], signature["outputs"]["y"][0]
    for number, form in enumerate([model.lower(), model.freeze().optimize().lower([x, y])]):
        assert on_tensorflow(form, tmp_path / str(number), y, [{x: 1}, {x: 6}]) == [45, 27]


def test_default_outputs_stay_what_they_were(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        grown = tf.while_loop(lambda y: y < 9, lambda y: [y * x], [tf.identity(x)])[0]
        tf.cond(x > 0, lambda: grown, lambda: -x, name="choice")
        tf.sin(x, "twin"), tf.sin(x, "other_twin"), tf.add(tf.exp(1.0), 2.0, "folded")
    model, path = load(graph, tmp_path / "graph.pb"), tmp_path / "out.pb"

    def results(form):
        form.save(path)
        command = [sys.executable, "-m", "anabranch", "run", path, "-i", "x=2", "--json"]
        return json.loads(subprocess.check_output(command))

    expected = results(model)
    assert {"twin:0", "other_twin:0", "folded:0"} < set(expected)
    for form in [model.lower(), model.optimize(), model.lower().functionalize().optimize()]:
        assert results(form) == expected
