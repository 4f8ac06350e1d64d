"""A gradient that a model overrides is TensorFlow's, or an error that names the node."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab

v1 = tf.compat.v1
X = np.array([0.4, -1.3, 2.2])


@tf.custom_gradient
def reverse(x):
    return tf.identity(x), lambda g: -g


@tf.custom_gradient
def skewed_exp(x):
    """Its gradient captures the argument and a value from inside."""
    e = tf.exp(x / 4)
    return e, lambda g: g * e * tf.cos(x)


@tf.custom_gradient
def constant_with_slope(x):
    return tf.constant(X), lambda g: 3 * g


@tf.custom_gradient
def two_results(x, count, ignored):
    return (x * x, x + ignored), lambda g, h: (g - 2 * h, None, None)


def in_loop_and_branch(_, x):
    def step(i, h):
        return i + 1, tf.cond(i % 2 == 0, lambda: skewed_exp(h), lambda: reverse(h * h))

    return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]


def in_nested_functions(_, x):
    inner = tf.function(skewed_exp)
    return tf.function(lambda x: inner(inner(x)) * x)(tf.sin(x))


def capturing_from_outside(_, x):
    scale = tf.sin(x)
    scaled = tf.custom_gradient(lambda h: (h * h, lambda g: g * scale))

    def branch(h):
        return tf.switch_case(tf.cast(h[0] > 0, tf.int32), [lambda: h, lambda: scaled(h)])

    return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, branch(h)), (0, x))[1]


def with_variables(module, x):
    @tf.custom_gradient
    def weighted(x):
        return x * module.weight, lambda g, variables: (g * x * module.weight, [g])

    return weighted(tf.cos(x))


def variable_of_the_gradient_alone(module, x):
    return tf.custom_gradient(lambda x: (x * 2, lambda g: -module.rate * g))(x * x)


PROGRAMS = [
    lambda _, x: reverse(x * x),
    lambda _, x: tf.nn.silu(x) * x,
    lambda _, x: tf.square(constant_with_slope(x * x)) * x,
    lambda _, x: tf.multiply(*two_results(tf.sin(x), tf.constant(2), x)),
    lambda _, x: tf.recompute_grad(lambda x: tf.tanh(x) * x)(x),
    in_loop_and_branch,
    in_nested_functions,
    capturing_from_outside,
    with_variables,
    variable_of_the_gradient_alone,
]


def saved(program, folder, **options):
    """The model, the names of its input and output, and the function that was saved."""
    module = tf.Module()
    # The names collide on purpose.
    module.weight, module.rate = tf.Variable(X + 3, name="v"), tf.Variable(X / 2, name="v")
    spec = tf.TensorSpec([3], tf.float64, "x")
    module.f = tf.function(lambda x: {"y": program(module, x)}, input_signature=[spec])
    tf.saved_model.save(module, folder, module.f, tf.saved_model.SaveOptions(**options))
    model = ab.load(folder)
    signature = model.signatures["serving_default"]
    return model, signature["inputs"]["x"][0], signature["outputs"]["y"][0], module


def in_tensorflow(folder, fetches, feeds):
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        return session.run(fetches, feeds)


def eager_gradient(program, module):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(X))
        y = program(module, x)
    return y.numpy(), tape.gradient(y, x).numpy()


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_stored_gradient_is_used_after_every_rewrite(program, tmp_path):
    model, x, y, module = saved(program, tmp_path / "a")
    value, gradient = eager_gradient(program, module)
    model.save(tmp_path / "b")
    smallest = model.freeze([x, y]).optimize([x, y]).lower([x, y])
    smallest.save(tmp_path / "c.pb")
    smallest.save(tmp_path / "c")
    np.testing.assert_allclose(in_tensorflow(tmp_path / "c", y, {x: X}), value)
    forms = [model.lower().functionalize(), model.optimize(), pickle.loads(pickle.dumps(model))]
    for form in [*forms, ab.load(tmp_path / "b"), ab.load(tmp_path / "c.pb"), model]:
        [name] = form.add_gradients([y], [x])
        np.testing.assert_allclose(ab.Session(form).run([y, name], {x: X}), [value, gradient])
    model.save(tmp_path / "d")
    np.testing.assert_allclose(in_tensorflow(tmp_path / "d", name, {x: X}), gradient)


def test_second_derivative_and_gradient_by_a_variable(tmp_path):
    def program(module, x):
        return skewed_exp(with_variables(module, x))

    model, x, y, module = saved(program, tmp_path)
    session = ab.Session(model)
    [weight] = [v for v in ("v", "v_1") if session.run(f"{v}/Read/ReadVariableOp:0")[0] > 3]
    names = model.add_gradients([y], [x, weight])
    names += model.add_gradients(names[:1], [x])
    with tf.Graph().as_default(), v1.Session() as reference:
        module.weight = v1.Variable(X + 3, use_resource=True)
        fed = tf.constant(X)
        first = tf.gradients(program(module, fed), [fed, module.weight])
        reference.run(module.weight.initializer)
        expected = reference.run(first + tf.gradients(first[0], fed))
    np.testing.assert_allclose(ab.Session(model).run(names, {x: X}), expected)


def test_tensorflow_still_loads_the_gradient_of_a_model_that_was_saved_again(tmp_path):
    model, _, _, module = saved(in_nested_functions, tmp_path / "a")
    model.save(tmp_path / "b")
    loaded = tf.saved_model.load(tmp_path / "b")
    got = eager_gradient(lambda _, x: loaded.f(x)["y"], None)
    np.testing.assert_allclose(got, eager_gradient(in_nested_functions, module))


def test_a_gradient_that_was_not_stored_is_refused(tmp_path):
    model, x, y, _ = saved(in_loop_and_branch, tmp_path, experimental_custom_gradients=False)
    for form in [model.optimize(), model.lower(), model]:
        with pytest.raises(ab.Error, match=r"IdentityN.*CustomGradient-") as error:
            form.add_gradients([y], [x])
        assert error.value.code == "NotFound"


def test_tensorflows_own_custom_gradients_need_not_be_stored(tmp_path):
    def program(_, x):
        return tf.nn.silu(tf.tanh(x), 2.0)

    model, x, y, module = saved(program, tmp_path, experimental_custom_gradients=False)
    for form in [model.optimize([x, y]), model]:
        [name] = form.add_gradients([y], [x])
        expected = eager_gradient(program, module)[1]
        np.testing.assert_allclose(ab.Session(form).run(name, {x: X}), expected)


def overridden(path, overrides, op):
    """The graph of a loop that applies `op` under `overrides`, and of a sum beside it."""

    def step(i, h, carried):
        with graph.gradient_override_map(overrides):
            return i + 1, op(h * 1.5) * h, op(carried)

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float64, [3], "x")
        with graph.gradient_override_map(overrides):
            beside = op(x)
        _, h, carried = tf.while_loop(lambda i, *_: i < 3, step, (0, x, x))
        tf.identity(h + carried + beside, "y")
        tf.multiply(tf.stop_gradient(beside), x, "z")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return graph, ab.load(path)


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    ("overrides", "op"), [({"Identity": "Neg"}, tf.identity), ({"Round": "Identity"}, tf.round)]
)
def test_an_override_that_needs_no_program_is_honoured(tmp_path, overrides, op, functional):
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        graph, model = overridden(tmp_path / "graph.pb", overrides, op)
        with graph.as_default(), v1.Session() as session:
            x, y = map(graph.get_tensor_by_name, ["x:0", "y:0"])
            expected = session.run(tf.gradients(y, x), {x: X})
    finally:
        v1.enable_control_flow_v2()
    for form in [model.optimize(["x", "y"]), model.lower(), model.functionalize(), model]:
        names = form.add_gradients(["y"], ["x"])
        np.testing.assert_allclose(ab.Session(form).run(names, {"x:0": X}), expected)


def test_an_unknown_override_matters_only_on_the_path(tmp_path):
    _, model = overridden(tmp_path / "graph.pb", {"Floor": "Guided"}, tf.floor)
    with pytest.raises(ab.Error, match=r"Floor.*'Guided'"):
        model.add_gradients(["y"], ["x"])
    [name] = model.add_gradients(["z"], ["x"])
    np.testing.assert_array_equal(ab.Session(model).run(name, {"x:0": X}), np.floor(X))
    model.save(tmp_path / "saved")
    np.testing.assert_array_equal(in_tensorflow(tmp_path / "saved", name, {"x:0": X}), np.floor(X))


def test_lowering_does_not_drop_the_override_of_a_branch(tmp_path):
    def choose(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x)

    _, model = overridden(tmp_path / "graph.pb", {"StatelessIf": "Guided"}, choose)
    with pytest.raises(ab.Error, match="override 'Guided'"):
        model.lower()
