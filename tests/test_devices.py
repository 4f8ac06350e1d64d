"""Placement and partitioned runs, on the CPU's devices."""

import functools
import runpy
import signal
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from placed import build, devices_of, moved, on
from tensorflow.core.protobuf import saved_model_pb2

import anabranch as ab
import anabranch.numpy as anp

v1 = tf.compat.v1
X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)
CPU0, CPU1, CPU2 = (f"/device:CPU:{index}" for index in range(3))
both_forms = pytest.mark.parametrize("v2", [False, True])
pytestmark = pytest.mark.filterwarnings("error:some nodes run")


def run(model, fetches="y", **options):
    """The results for X, and the placement report."""
    call = ab.Session(model, **options).compile(fetches, "x")
    return call(X), call.placement()


def renamed(tmp_path, device):
    """A model whose one op has a device that TensorFlow's Python would not let through."""

    def function(x):
        y = tf.sin(x, "sin")
        y.op._set_device_from_string(device)
        return y

    return build(tmp_path, function, X)


def across(x):
    """A loop with a branch, on three devices."""

    def step(i, y):
        y = on("/cpu:1", tf.matmul)(y, x, False, False)
        left, right = on("/cpu:2", lambda: tf.tanh(y, "tanh")), lambda: tf.sin(y, "sin")
        return i + 1, tf.cond(tf.equal(i % 2, 0), left, right)

    return tf.while_loop(lambda i, _: i < 6, step, (0, x))[1]


@pytest.mark.parametrize(
    "name", ["/cpu:1", "CPU:1", "/device:cpu:1", "/job:localhost/replica:0/task:0/device:CPU:1"]
)
def test_every_spelling_names_one_device(tmp_path, name):
    (y,), report = run(renamed(tmp_path, name), strict=True)
    np.testing.assert_allclose(y, np.sin(X), 1e-6)
    assert (devices_of(report, "sin"), report["transfers"]) == ({CPU1}, [])


def test_a_malformed_name_is_refused_unless_devices_are_ignored(tmp_path):
    model = renamed(tmp_path, "/cpu:one")
    with pytest.raises(ab.Error, match="'/cpu:one' is not a device name") as raised:
        run(model)
    assert (raised.value.code, raised.value.node) == ("InvalidArgument", "sin")
    assert devices_of(run(model, ignore_devices=True)[1], "sin") == {CPU0}
    with pytest.raises(ab.Error, match="not a device name"), ab.device("/gpus:0"):
        pass


@pytest.mark.parametrize("name", ["/device:TPU:0", "/job:worker/task:1"])
def test_a_missing_device_warns_once_or_is_refused(tmp_path, name):
    model = build(tmp_path, on(name, lambda x: tf.cos(tf.sin(x, "sin"))), X)
    session = ab.Session(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for fetch in "y", "sin", "y":
            session.run(fetch, {"x": X})
    assert [name in str(warning.message) for warning in caught] == [True]
    report = session.compile("y", "x").placement()
    assert (devices_of(report), len(report["warnings"])) == ({CPU0}, 1)
    with pytest.raises(ab.Error, match=f"no device '{name}'") as raised:
        run(model, strict=True)
    assert raised.value.node == "sin"


def test_the_first_cpu_is_the_default_device(tmp_path):
    model = build(tmp_path, lambda x: tf.cos(on("/device:CPU:*", tf.sin)(on(CPU0, tf.exp)(x))), X)
    report = run(model, strict=True)[1]
    assert (devices_of(report), report["transfers"]) == ({CPU0}, [])


def test_too_many_devices_are_refused():
    def scattered(x):
        for index in range(1025):
            with ab.device(f"/cpu:{index}"):
                x = anp.sin(x)
        return x

    with pytest.raises(ab.Error, match="over 1024 devices"):
        ab.jit(scattered)(X)


def test_colocation_outlives_the_node_that_it_names(tmp_path):
    def function(x):
        anchor, y = on("/cpu:1", tf.exp)(x), tf.sin(x, "sin")
        group = tf.compat.v1.AttrValue(list={"s": [b"loc:@" + anchor.op.name.encode()]})
        y.op._set_attr("_class", group)
        return tf.cos(y, "cos")

    model = build(tmp_path, function, X)
    for version in model, model.functionalize(["x", "y"]), model.optimize(["x", "y"]):
        report = run(version)[1]
        assert (devices_of(report, "sin"), devices_of(report, "cos")) == ({CPU1}, {CPU0})


def placed_if(tmp_path):
    """An If on a device, whose branches' nodes name none, but for one."""

    def function(x):
        def then():
            return on("/cpu:2", tf.tanh)(tf.sin(x, "sin"), "tanh")

        y = tf.cond(
            on("/cpu:1", lambda: x[0, 0] < 0)(), then, lambda: tf.cos(x, "cos"), name="cond"
        )
        x.graph.get_operation_by_name("cond")._set_device(CPU1)
        return y

    return build(tmp_path, function, X)


def test_a_lowered_ifs_nodes_all_sit_on_its_device(tmp_path):
    model = placed_if(tmp_path)
    lowered = model.lower(["x", "y"])
    lowered.save(tmp_path / "lowered.pb")
    graph = v1.GraphDef.FromString((tmp_path / "lowered.pb").read_bytes())
    ours = [it for it in graph.node if it.name.startswith("cond") and it.name != "cond/Identity"]
    assert {"Switch", "Merge", "Sin", "Cos"} <= {node.op for node in ours}
    assert {node.device for node in ours if node.op != "Tanh"} == {CPU1}
    for version in model, lowered, lowered.functionalize(["x", "y"]), model.optimize(["x", "y"]):
        (y,), report = run(version)
        np.testing.assert_allclose(y, np.tanh(np.sin(X)), 1e-6)
        assert [devices_of(report, it) for it in ("sin", "cos", "tanh")] == [{CPU1}, {CPU1}, {CPU2}]


def test_a_body_takes_the_rest_of_a_partial_name_from_its_call(tmp_path):
    inner = tf.function(on("/device:CPU:*", lambda x: tf.sin(x, "sin")))

    def function(x):
        y = inner(x)
        y.op._set_device("/cpu:2")
        return y

    assert devices_of(run(build(tmp_path, function, X))[1], "sin") == {CPU2}


@both_forms
def test_a_loop_across_devices_and_its_gradients_keep_their_results_and_places(tmp_path, v2):
    model = build(tmp_path, across, X, v2)
    fetches = ["y", *model.add_gradients("y", "x")]
    fetches += model.add_gradients(fetches[1], "x")
    expected, plain = run(model, fetches, ignore_devices=True)
    assert (devices_of(plain), plain["transfers"]) == ({CPU0}, [])
    model.save(tmp_path / "exported.pb")
    for version in model, ab.load(tmp_path / "exported.pb"):
        results, report = run(version, fetches)
        np.testing.assert_allclose(results, expected, 1e-4, 1e-4)
        for op, device in ("matmul", CPU1), ("tanh", CPU2), ("sin", CPU0), ("cos", CPU0):
            assert devices_of(report, op) == {device}, op


@both_forms
def test_only_predicates_and_crossing_values_are_exchanged(tmp_path, v2):
    report = run(build(tmp_path, across, X, v2))[1]
    # Of six products, three go to each branch. The results of all but the last come back.
    assert moved(report, CPU1, CPU2) + moved(report, CPU1, CPU0) == 6 * X.nbytes
    assert moved(report) < 16 * X.nbytes


def test_a_tape_stays_with_its_device():
    def loss(x, trips):
        step = ab.jit(lambda _, y: anp.sin(y), device="/cpu:1")
        return anp.sum(ab.fori_loop(0, trips, step, x))

    slope = ab.jit(ab.grad(loss))
    slope(X, 100)
    # The loop's values go there and back once; each trip costs only its predicate and its index.
    assert moved(slope.placement()) < 4 * X.nbytes + 100 * 24


def test_equal_work_on_two_devices_is_not_merged(tmp_path):
    model = build(tmp_path, lambda x: tf.sin(x, "a") * on("/cpu:1", tf.sin)(x, "b"), X)
    report = run(model)[1]
    assert (devices_of(report, "a"), devices_of(report, "b")) == ({CPU0}, {CPU1})
    assert report["transfers"] == [
        {"node": "mul", "from": CPU1, "to": CPU0, "count": 1, "bytes": X.nbytes}
    ]


@both_forms
def test_an_assertion_that_holds_moves_none_of_its_data(tmp_path, v2):
    def function(x):
        data = on("/cpu:1", tf.exp)(x)
        with tf.control_dependencies([tf.Assert(x[0, 0] < 0, [data], name="check")]):
            return on("/cpu:1", tf.sin)(data)

    call = ab.Session(build(tmp_path, function, X, v2)).compile("y", "x")
    call(X)
    assert moved(call.placement()) <= 1
    with pytest.raises(ab.Error, match=r"2\.718"):
        call(-X)
    assert moved(call.placement(), CPU1, CPU0) == X.nbytes


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_stays_on_its_device(tmp_path, use_resource):
    def function(x):
        with tf.device("/cpu:1"):
            table = v1.Variable(
                np.zeros((1000, 8, 8), "f"), name="table", use_resource=use_resource
            )
        with tf.control_dependencies([v1.scatter_add(table, [3], x[None])]):
            rows = table if use_resource else tf.convert_to_tensor(table)
            return v1.nn.embedding_lookup(rows, 3) * 2

    session = ab.Session(build(tmp_path, function, X))
    session.run([], targets="table/Assign")
    call = session.compile("y", "x")
    np.testing.assert_allclose([call(X), call(X)], [[2 * X], [4 * X]])
    assert moved(call.placement()) <= 4 * X.nbytes


def endless(x):
    return tf.while_loop(lambda y: y[0, 0] < 9, lambda y: [tf.sin(y)], [x])[0]


def test_a_failure_on_one_device_stops_an_endless_loop_on_another(tmp_path):
    def function(x):
        bad = on("/cpu:2", lambda: tf.gather(x, tf.cast(x[0, 0], tf.int32) - 5, name="bad"))()
        return on("/cpu:1", endless)(x) + bad

    with pytest.raises(ab.Error) as raised:
        run(build(tmp_path, function, X))
    assert (raised.value.code, raised.value.node) == ("InvalidArgument", "bad")


def test_a_timeout_and_ctrl_c_stop_every_device(tmp_path):
    model = build(tmp_path, lambda x: on("/cpu:1", endless)(x) + on("/cpu:2", endless)(-x), X)
    call = ab.Session(model).compile("y", "x")
    with pytest.raises(ab.Error) as raised:
        call(X, timeout=0.05)
    assert raised.value.code == "DeadlineExceeded"
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        call(X)


def test_traced_blocks_nest_and_a_function_is_compiled_for_each(tmp_path):
    f = ab.jit(anp.sin)
    f(X)
    with ab.device("/cpu:2"), ab.device("/job:localhost"):
        f(X)
    assert devices_of(f.placement()) == {CPU0, CPU2}
    with ab.device("/job:worker/task:1"), ab.device("/cpu:1"):
        weights = ab.Variable(X, "weights")
    ab.export(lambda x: x * weights.value, X).save(tmp_path / "model")
    saved = saved_model_pb2.SavedModel.FromString((tmp_path / "model/saved_model.pb").read_bytes())
    handles = [it for it in saved.meta_graphs[0].graph_def.node if it.op == "VarHandleOp"]
    assert [it.device for it in handles] == ["/job:worker/task:1/device:CPU:1"]


def test_a_function_that_is_called_often_keeps_its_devices(tmp_path):
    def many(function):
        return tf.function(lambda x: functools.reduce(lambda y, _: function(y), range(6), x))

    inner = tf.function(lambda x: tf.cos(on("/cpu:1", tf.sin)(x, "sin"), "cos"))
    report = run(build(tmp_path, many(many(many(inner))), X))[1]
    assert (devices_of(report, "sin"), devices_of(report, "cos")) == ({CPU1}, {CPU0})


RECURSION = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "again" input: "x" device: "/cpu:2" }
library { function {
  signature {
    name: "again" input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT }
  }
  node_def {
    name: "check" op: "CheckNumerics" input: "x" device: "/cpu:1"
    attr { key: "T" value { type: DT_FLOAT } } attr { key: "message" value { s: "" } }
  }
  node_def { name: "rest" op: "again" input: "check:output:0" }
  ret { key: "y" value: "rest:y:0" }
} }
"""


def test_a_recursive_function_cannot_span_devices_and_says_so(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(RECURSION)
    model = ab.load(tmp_path / "graph.pbtxt")
    with pytest.warns(RuntimeWarning, match="'again' is recursive"), pytest.raises(ab.Error):
        run(model)
    with pytest.raises(ab.Error, match="cannot span devices"):
        run(model, strict=True)


class Silence(Exception):
    pass


def first_task_alone(model, **options):
    """What task 0 sends, by channel, before it first has to wait for task 1."""
    sent = {}

    def send(_, channel, message):
        sent.setdefault(channel, []).append(message)

    def receive(*_):
        raise Silence

    task = ab._native.Task(model, 0, 2, **options)
    with pytest.raises(Silence):
        task.run(["y"], ["x"], [X], [], send, receive, ab._native.Stop())
    return sent


def pipeline(parallel_iterations):
    def function(x):
        def step(i, y, total):
            return i + 1, tf.sin(y), on("/job:worker/task:1", tf.add)(total, y)

        loop = tf.while_loop(
            lambda i, *_: i < 100, step, (0, x, x), parallel_iterations=parallel_iterations
        )
        return loop[2]

    return function


@both_forms
@pytest.mark.parametrize("limit", [1, 7])
def test_a_device_gets_ahead_by_parallel_iterations(tmp_path, v2, limit):
    sent = first_task_alone(build(tmp_path, pipeline(limit), X, v2))
    assert max(map(len, sent.values())) == limit


def test_tasks_that_split_differently_refuse_to_run(tmp_path):
    (agenda,) = first_task_alone(build(tmp_path, pipeline(2), X))[0]
    other = ab._native.Task(build(tmp_path, pipeline(3), X), 1, 2)
    with pytest.raises(ab.Error, match="split the graph differently") as raised:
        other.run(["y"], ["x"], [X], [], print, lambda *_: agenda, ab._native.Stop())
    assert raised.value.code == "FailedPrecondition"


def test_the_convolution_benchmark_gives_equal_results(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["devices.py", "--side", "8", "--repeats", "1"])
    runpy.run_path(str(Path(__file__).parent.parent / "benches/devices.py"), run_name="__main__")
    assert "| cpu + cpu | unrolled |" in capsys.readouterr().out
