"""Switch/Merge programs, with TensorFlow's own gradients inside, run natively and convert."""

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab

v1 = tf.compat.v1
DATAFLOW = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "ControlTrigger"}
ARRAYS = {"TensorArrayV3", "StackV2"}
ROWS = np.linspace(-1, 2, 12).reshape(4, 3)


def repeat(n, step, value):
    return tf.while_loop(lambda i, _: i < n, lambda i, v: (i + 1, step(i, v)), (0, value))[1]


def is_even(n):
    return tf.equal(n % 2, 0)


def squares(rows):
    return tf.map_fn(tf.square, rows)


def loop_in_branch_in_loop(x, n):
    def step(i, v):
        return tf.cond(
            is_even(i), lambda: repeat(i + 1, lambda _, u: tf.sin(u * x), v), lambda: v * x
        )

    return repeat(n, step, x)


def map_in_map(x, n):
    return tf.map_fn(lambda row: squares(row) * x[n], x)


def map_in_branch_in_loop(x, n):
    return repeat(n, lambda i, v: tf.cond(is_even(i), lambda: squares(v), lambda: tf.sin(v)), x)


def array_of_a_trip_read_in_branches(x, n):
    def step(i, v):
        rows = tf.TensorArray(x.dtype, 4, clear_after_read=False).unstack(v)
        first = tf.cond(is_even(i), lambda: rows.read(i), lambda: x[0])
        return v * tf.cond(i > 0, lambda: rows.read(2) + rows.read(i), lambda: first) + first

    return repeat(n, step, x)


def array_written_in_branch(x, n):
    def step(i, rows):
        return tf.cond(is_even(i), lambda: rows.write(i, x[i] ** 2), lambda: rows.write(i, x[0]))

    return repeat(n + 1, step, tf.TensorArray(x.dtype, 0, dynamic_size=True)).stack()


def array_read_back_in_its_loop(x, n):
    rows = tf.TensorArray(x.dtype, n + 1, clear_after_read=False).write(0, x[0])
    return repeat(n, lambda i, a: a.write(i + 1, a.read(i) * a.read(0) + x[i]), rows).stack()


def repeated_gather(x, n):
    rows = tf.TensorArray(x.dtype, 4, clear_after_read=False).unstack(x)
    return repeat(n, lambda i, v: v * rows.gather([i, 1, 1, 3]), x)


def pieces_of_unequal_length(x, n):
    pieces = tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False)
    return repeat(n + 1, lambda i, a: a.write(i, tf.sin(x[: i + 1])), pieces).concat()


def split_and_partly_read(x, n):
    pieces = tf.TensorArray(x.dtype, 3, infer_shape=False).split(x, [1, 2, 1])
    return repeat(n, lambda i, v: v * tf.reduce_sum(pieces.read(i)), x)


def body_uses_value_of_test(x, n):
    shared = []

    def test(i, v):
        shared.append(tf.sin(v))
        return (i < n) & (tf.reduce_sum(shared[0]) < 100)

    return tf.while_loop(test, lambda i, v: (i + 1, v * shared[0]), (0, x))[1], False


def loop_in_test(x, n):
    def test(i, _):
        return repeat(i, lambda j, total: total + j + 1, 0) < n

    return tf.while_loop(test, lambda i, v: (i + 1, tf.sin(v) * x), (0, x))[1]


def gradient_inside_loop(x, n):
    def step(_, v):
        v = tf.identity(v)
        return tf.stop_gradient(tf.gradients(tf.scan(lambda a, b: tf.sin(a * b), v), v)[0]) + x

    return repeat(n, step, x)


def second_derivative_of_branches(x, n):
    y = tf.case([(n < 1, lambda: x**3), (n < 3, lambda: tf.sin(x) * x)], lambda: tf.exp(x))
    return tf.gradients(y, x)[0]


def reference_variable_read_and_assigned(x, n):
    total = v1.Variable(np.ones(3), use_resource=False)

    def step(i, v):
        update = tf.cond(is_even(i), lambda: v1.assign_add(total, v[i]), lambda: v[i])
        with tf.control_dependencies([update]):
            return v * total

    return repeat(n, step, x), False


PROGRAMS = [
    loop_in_branch_in_loop,
    map_in_map,
    map_in_branch_in_loop,
    array_of_a_trip_read_in_branches,
    array_written_in_branch,
    array_read_back_in_its_loop,
    repeated_gather,
    pieces_of_unequal_length,
    split_and_partly_read,
    body_uses_value_of_test,
    loop_in_test,
    gradient_inside_loop,
    second_derivative_of_branches,
    reference_variable_read_and_assigned,
]


@pytest.fixture(autouse=True)
def dataflow_form():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def build(program):
    with tf.Graph().as_default() as graph:
        x, n = v1.placeholder(tf.float64, ROWS.shape, "x"), v1.placeholder(tf.int32, [], "n")
        result = program(x, n)
        y, has_gradient = result if isinstance(result, tuple) else (result, True)
        tf.identity(y, "y")
        tf.identity(tf.gradients(tf.sin(y), x)[0] if has_gradient else x, "dx")
        v1.variables_initializer(v1.global_variables(), "init")
    return graph.as_graph_def()


def results(run):
    run([], {}, ["init"])
    return [run(["y:0", "dx:0"], {"x:0": ROWS, "n:0": np.int32(n)}, []) for n in (0, 1, 3)]


def results_in_tensorflow(graph):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(graph, name="")
        return results(lambda fetches, feeds, targets: session.run([fetches, targets], feeds)[0])


def results_without_fallback(model):
    session = ab.Session(model)

    def run(fetches, feeds, targets):
        call = session.compile(fetches=fetches, feeds=list(feeds), targets=targets)
        values = call(*feeds.values())
        assert call.fallbacks == []
        return values

    return results(run)


def assert_close(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-9)
        np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
def test_results_are_kept(program, tmp_path):
    graph, path = build(program), tmp_path / "graph.pb"
    expected = results_in_tensorflow(graph)
    path.write_bytes(graph.SerializeToString())
    model = ab.load(path)

    functional = model.functionalize()
    functional.save(path)
    graph = v1.GraphDef.FromString(path.read_bytes())
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    assert not {node.op for nodes in bodies for node in nodes} & (DATAFLOW | ARRAYS)
    assert_close(results_in_tensorflow(graph), expected)
    assert_close(results_without_fallback(model), expected)
    assert_close(results_without_fallback(functional), expected)


def written_twice(x, n):
    return repeat(n, lambda i, a: a.write(0, x[i]), tf.TensorArray(x.dtype, 1)).stack()


def read_on_every_trip(x, n):
    rows = tf.TensorArray(x.dtype, 4).unstack(x)
    return repeat(n, lambda _, v: v * rows.read(1), x)


def stacked_after_being_read(x, n):
    rows = tf.TensorArray(x.dtype, 4).unstack(x)
    with tf.control_dependencies([repeat(n, lambda i, v: v * rows.read(i), x)]):
        return rows.stack()


@pytest.mark.parametrize("program", [written_twice, read_on_every_trip, stacked_after_being_read])
def test_an_element_that_is_used_up_is_an_error(program, tmp_path):
    graph, path = build(lambda x, n: (program(x, n), False)), tmp_path / "graph.pb"
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"already been written|twice"):
        results_in_tensorflow(graph)
    path.write_bytes(graph.SerializeToString())
    with pytest.raises(ab.Error, match="TensorArray") as error:
        ab.Session(ab.load(path)).run(["y:0"], {"x:0": ROWS, "n:0": np.int32(3)})
    assert error.value.code == "InvalidArgument"


def test_a_feed_that_a_rewrite_would_ignore_is_refused(tmp_path):
    with tf.Graph().as_default() as graph:
        x, scale = v1.placeholder(tf.float64, [], "x"), tf.constant(2.0, tf.float64, name="scale")
        tf.identity(tf.cond(x > 0, lambda: tf.sin(x, "inner") * scale**2, lambda: x), "y")
    path, keep = tmp_path / "graph.pb", ["x:0", "y:0", "cond/inner:0"]
    path.write_bytes(graph.as_graph_def().SerializeToString())
    model = ab.load(path)
    functional = model.functionalize(keep)
    functional.save(path)
    for rewritten, name in [(ab.load(path), "cond/inner:0"), (model.optimize(), "scale:0")]:
        session = ab.Session(rewritten)
        assert session.run([name], {"x:0": 1.0}) == ab.Session(model).run([name], {"x:0": 1.0})
        with pytest.raises(ab.Error, match=f"cannot feed '{name.removesuffix(':0')}"):
            session.run(["y:0"], {"x:0": 1.0, name: 3.0})
    kept = ab.Session(model.optimize(["x:0", "y:0", "scale:0"]))
    assert kept.run(["y:0"], {"x:0": 1.0, "scale:0": 3.0}) == pytest.approx([9 * np.sin(1)])
