"""Gradients agree with eager TensorFlow: natively, as saved for TensorFlow, and as read back."""

import runpy

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab

v1 = tf.compat.v1
X = np.array([[0.3, -0.7, 0.5], [0.9, 0.2, -0.4]])


def branch_in_loop(x):
    def step(total, y):
        y = tf.cond(total < 1.5, lambda: tf.sin(y) * x, lambda: tf.nn.softmax(y + x))
        return total + 0.5 + tf.reduce_max(y) ** 2, y

    return tf.while_loop(lambda total, _: total < 3, step, (tf.zeros([], x.dtype), x))[1] ** 2


def nested_lists(x):
    def outer(carry, row):
        return tf.reduce_sum(tf.map_fn(lambda a: tf.tanh(a * carry), row)) + row * carry

    return tf.scan(outer, x, x[0])


def growing(x):
    def step(i, rows):
        return i + 1, tf.concat([rows, tf.sigmoid(rows[-1:] * x[i])], 0)

    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.square(tf.while_loop(lambda i, _: i < 2, step, (0, x), shapes)[1])


def indexing(x):
    picked = tf.gather(x, [[2, 2], [0, 1]], batch_dims=1) * tf.gather(x, [1, 1], axis=1)
    updated = tf.tensor_scatter_nd_update(x, [[0, 1], [1, 2]], picked[0])
    return tf.math.cumprod(tf.pad(updated[:, ::-1], [[1, 0], [0, 0]], constant_values=2), 1)


def switch(x):
    branches = [lambda k=k: tf.sin(tf.matmul(x, x * k, transpose_a=True)) for k in range(12)]
    return tf.switch_case(tf.cast(x[1, 0] * 4, tf.int32), branches)


def convolutions(x):
    image = tf.reshape(tf.tile(x, [3, 2]), [1, 3, 4, 3])
    deep = tf.nn.depthwise_conv2d(image, tf.reshape(x, [1, 2, 3, 1]), [1, 1, 1, 1], "SAME")
    return tf.tanh(tf.nn.conv2d(deep, tf.reshape(x, [2, 1, 3, 1]), 1, "VALID"))


def build(path, function, v2=True):
    """Loads the graph in which `function` takes the placeholder x to y."""
    (v1.enable_control_flow_v2 if v2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            tf.identity(function(v1.placeholder(tf.float64, [None, 3], "x")), "y")
    finally:
        v1.enable_control_flow_v2()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return ab.load(path)


def on_tensorflow(model, path, fetches, feeds, first=()):
    model.save(path)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        session.run(list(first))
        return session.run(fetches, feeds)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.pb"


@pytest.mark.parametrize(
    ("function", "v2", "checkpoints"),
    [
        (branch_in_loop, False, None),
        (branch_in_loop, True, 2),
        (nested_lists, False, None),
        (nested_lists, True, 1),
        (growing, True, None),
        (indexing, True, None),
        (switch, True, None),
        (convolutions, True, None),
    ],
)
def test_first_and_second_derivatives(path, function, v2, checkpoints):
    def gradient(at):
        x = tf.constant(at)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tf.convert_to_tensor(tape.gradient(y, x)).numpy()

    # The Hessian is symmetric, so its column sums are the change in the gradient along ones.
    expected = [gradient(X), (gradient(X + 1e-6) - gradient(X - 1e-6)) / 2e-6]
    model = build(path, function, v2)
    names = model.add_gradients("y", "x", checkpoints)
    names += model.add_gradients(names, "x", checkpoints)
    feeds = {"x:0": X}
    np.testing.assert_allclose(ab.Session(model).run(names, feeds), expected, 1e-6, 1e-7)
    np.testing.assert_allclose(on_tensorflow(model, path, names, feeds), expected, 1e-6, 1e-7)
    saved = ab.load(path)
    again = [names[0], *saved.add_gradients(names[0], "x")]
    np.testing.assert_allclose(ab.Session(saved).run(again, feeds), expected, 1e-6, 1e-7)


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_interior_tensors_and_seeds(path, use_resource):
    def function(x):
        v1.placeholder(tf.float64, [3], "seed")
        v1.placeholder(tf.float64, [2], "unused")
        w = v1.Variable(np.array([1.0, 2.0, 3.0]), name="w", use_resource=use_resource)
        hidden = tf.multiply(x, w, "hidden")
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * w), (0, hidden))[1]

    model, w, seed = build(path, function, v2=False), np.array([1.0, 2, 3]), np.array([1.0, 0, 2])
    names = model.add_gradients("y", ["w", "hidden", "x", "unused"], seeds="seed")
    feeds = {"x:0": X, "seed:0": seed, "unused:0": [5, 5]}
    expected = [3 * seed * w**2 * X.sum(0), [seed * w**2] * 2, [seed * w**3] * 2, [0, 0]]
    session = ab.Session(model)
    session.run([], targets=["w/Assign"])
    for got in session.run(names, feeds), on_tensorflow(model, path, names, feeds, ["w/Assign"]):
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("checkpoints", [None, 1])
def test_a_result_and_its_gradient_share_their_random_draws(path, checkpoints):
    def function(x):
        def step(i, y):
            return i + 1, y * tf.random.uniform(tf.shape(y), 1, 2, tf.float64)

        return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]

    model = build(path, function)
    fetches, feeds = ["y:0", *model.add_gradients("y", "x", checkpoints)], {"x:0": X}
    for y, slope in (
        ab.Session(model).run(fetches, feeds),
        on_tensorflow(model, path, fetches, feeds),
    ):
        np.testing.assert_allclose(slope * X, y)


def test_rewrites_keep_a_gradient_by_a_constant(path):
    model = build(path, lambda x: tf.constant(2.0, tf.float64, name="c") ** 3 * x)
    names = model.add_gradients("y", "c")
    for rewrite in model.functionalize, model.lower, model.optimize, model.freeze:
        np.testing.assert_allclose(
            ab.Session(rewrite(names)).run(names, {"x:0": X}), [12 * X.sum()]
        )


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ({"ys": "y", "xs": "z"}, "NotFound", "cannot differentiate by 'z'"),
        ({"ys": "y", "xs": "count"}, "InvalidArgument", "it is int32"),
        ({"ys": "y", "xs": []}, "InvalidArgument", "at least one"),
        ({"ys": "y", "xs": "x", "checkpoints": -1}, "InvalidArgument", "at least 1"),
        ({"ys": "y", "xs": "x", "seeds": ["x", "x"]}, "InvalidArgument", "one for each"),
        ({"ys": "y", "xs": "while/mul"}, "InvalidArgument", "loop"),
        ({"ys": "blocked", "xs": "x"}, "NotFound", "node 'blocked'"),
        ({"ys": "dequeued", "xs": "x"}, "NotFound", "node 'dequeued'"),
    ],
)
def test_a_refused_request_leaves_the_model_as_it_was(path, arguments, code, cause):
    def function(x):
        tf.raw_ops.PreventGradient(input=x, name="blocked")
        queue = tf.queue.FIFOQueue(1, x.dtype)
        with tf.control_dependencies([queue.enqueue(x)]):
            queue.dequeue(name="dequeued")
        start = (tf.size(x, name="count"), x)
        return tf.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, y * y), start)[1]

    model = build(path, function, v2=False)
    before = repr(model)
    with pytest.raises(ab.Error, match=cause) as raised:
        model.add_gradients(**arguments)
    assert (raised.value.code, repr(model)) == (code, before)


def test_the_example_finds_the_rates(collatz_path):
    example = runpy.run_path(str(collatz_path.with_name("fit_ode.py")))
    fitted = example["fit"](np.array([0.8, 0.6, 0.5, 0.5]))
    np.testing.assert_allclose(fitted, example["TRUE_RATES"], atol=0.02)
