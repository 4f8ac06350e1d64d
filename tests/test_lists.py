"""TensorArrays and lists fail where TensorFlow's do, in every form and on both engines."""

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab

v1, raw = tf.compat.v1, tf.raw_ops
X = np.array([1.0, 2, 3, 4])


def repeat(step, state, start=0):
    return tf.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, step(i, s)), (start, state))[1]


def new(x, size=4, **options):
    return tf.TensorArray(x.dtype, size, element_shape=[], **options)


def writes(x, at):
    return repeat(lambda i, a: a.write(at[i], x[i]), new(x)).stack()


def growing_writes(x, at):
    return repeat(lambda i, a: a.write(at[i], x[i]), new(x, 0, dynamic_size=True)).stack()


def writes_in_a_branch(x, at):
    def step(i, a):
        return tf.cond(i < 2, lambda: a.write(at[i], x[i]), lambda: a)

    return repeat(step, new(x)).stack()


def reads(x, at):
    rows = new(x).unstack(x)
    return repeat(lambda i, total: total * rows.read(at[i]), x)


def scatters(x, at):
    return tf.cond(x[0] > 0, lambda: new(x).scatter(at, x[:3]).gather([0, 1, 2, 3]), lambda: x)


def gathers(x, at):
    rows = new(x).unstack(x)
    return tf.cond(x[0] > 0, lambda: rows.gather(at), lambda: x[:3])


def write_before_the_loop(x, at):
    rows = new(x).write(at[0] - at[1] + 1, x[3])
    return repeat(lambda i, a: a.write(i, x[i]), rows, start=1).stack()


def build(program, path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x, at = v1.placeholder(tf.float64, [4], "x"), v1.placeholder(tf.int32, [3], "at")
            tf.identity(program(x, at), "y")
    finally:
        v1.enable_control_flow_v2()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return ab.load(path)


def on_tensorflow(path, feeds):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run("y:0", feeds)


@pytest.mark.parametrize(
    "program",
    [writes, growing_writes, writes_in_a_branch, reads, scatters, gathers, write_before_the_loop],
)
def test_an_index_that_happens_to_repeat_is_an_error(program, tmp_path):
    path, other = tmp_path / "graph.pb", tmp_path / "functional.pb"
    good, bad = ({"x:0": X, "at:0": np.int32(at)} for at in ([1, 2, 0], [1, 1, 0]))
    model = build(program, path)
    model.functionalize().save(other)
    [gradient] = model.add_gradients("y", "x")
    expected = on_tensorflow(path, good)
    np.testing.assert_array_equal(on_tensorflow(other, good), expected)
    for graph in (path, other):
        with pytest.raises(tf.errors.InvalidArgumentError, match="TensorArray"):
            on_tensorflow(graph, bad)
    for form, fetches in [(model, ["y:0"]), (model, ["y:0", gradient]), (ab.load(other), ["y:0"])]:
        session = ab.Session(form)
        np.testing.assert_array_equal(session.run(fetches, good)[0], expected)
        with pytest.raises(ab.Error, match="TensorArray") as error:
            session.run(fetches, bad)
        assert error.value.code == "InvalidArgument"


def test_an_element_cannot_be_written_after_it_is_read(tmp_path):
    def program(x, _):
        def step(i, a):
            return a.write(i, a.read(i + 1) + x[i])

        return repeat(step, new(x, clear_after_read=False)).stack()

    model, feeds = build(program, tmp_path / "graph.pb"), {"x:0": X}
    with pytest.raises(tf.errors.InvalidArgumentError, match="TensorArray"):
        on_tensorflow(tmp_path / "graph.pb", feeds)
    with pytest.raises(ab.Error, match="TensorArray"):
        ab.Session(model).run("y:0", feeds)


def interleaved(x, _):
    return repeat(lambda i, a: a.write(2 * i, x[i]).write(2 * i + 1, -x[i]), new(x, 6)).stack()


def both_arms(x, _):
    def step(i, a):
        return tf.cond(x[i] > 1, lambda: a.write(i, x[i]), lambda: a.write(i, x[0]))

    return repeat(step, new(x)).stack()


def recurrence(x, _):
    rows = new(x, clear_after_read=False).write(0, x[0])
    return repeat(lambda i, a: a.write(i + 1, a.read(i) * a.read(0)), rows).stack()


@pytest.mark.parametrize(
    "program",
    [
        lambda x, _: tf.map_fn(tf.sin, x),
        lambda x, _: tf.scan(tf.add, x),
        lambda x, at: tf.scan(tf.add, x[: at[0]], reverse=True),
        lambda x, at: tf.foldr(tf.add, x[: at[0]]),
        lambda x, at: repeat(lambda i, a: a.write(at[0] - i, x[i]), new(x)).stack(),
        interleaved,
        both_arms,
        recurrence,
    ],
)
def test_counters_need_no_checks(program, tmp_path):
    build(program, tmp_path / "graph.pb").functionalize().save(tmp_path / "graph.pbtxt")
    text = (tmp_path / "graph.pbtxt").read_text()
    assert "TensorList" in text
    assert "element of the TensorArray" not in text


def pushes(handle, x):
    return repeat(lambda _, held: raw.TensorListPushBack(input_handle=held, tensor=x), handle)


def empty(shape, limit, dtype=tf.float64):
    return raw.EmptyTensorList(element_shape=shape, max_num_elements=limit, element_dtype=dtype)


def stack(handle, shape=-1):
    return raw.TensorListStack(input_handle=handle, element_shape=shape, element_dtype=tf.float64)


def limit_of_a_stored_list(x, n):
    outer = raw.TensorListPushBack(input_handle=empty(-1, -1, tf.variant), tensor=empty([4], n[0]))
    item = {"index": n[0] * 0, "element_shape": -1, "element_dtype": tf.variant}
    return stack(pushes(raw.TensorListGetItem(input_handle=outer, **item), x))


@pytest.mark.parametrize("engine", ["native", "interpreter"])
@pytest.mark.parametrize(
    "program",
    [
        lambda x, n: stack(pushes(empty(n[:1], -1), x)),
        lambda x, n: stack(pushes(empty(-1, n[0]), x)),
        lambda x, n: stack(pushes(empty(-1, -1), x), n[:1]),
        lambda x, n: stack(pushes(raw.TensorListFromTensor(tensor=[x], element_shape=n[:1]), x)),
        limit_of_a_stored_list,
    ],
)
def test_shapes_and_limits_that_are_fed_hold(program, engine, tmp_path):
    path = tmp_path / "graph.pb"
    good, bad = ({"x:0": X, "at:0": np.int32([n, 0, 0])} for n in (4, 2))
    session = ab.Session(build(program, path), engine=engine)
    np.testing.assert_array_equal(session.run("y:0", good), on_tensorflow(path, good))
    with pytest.raises(tf.errors.InvalidArgumentError):
        on_tensorflow(path, bad)
    with pytest.raises(ab.Error, match="TensorList"):
        session.run("y:0", bad)
