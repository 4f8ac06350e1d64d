"""What runs on the GPU, what crosses to it and how often it is waited for, all by count."""

import itertools
import json
import operator
import os
import subprocess
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from placed import build, devices_of, moved, on

import anabranch as ab
import anabranch.numpy as anp

CPU, GPU = "/device:CPU:0", "/device:GPU:0"
X = np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64)
pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error:some nodes run")]


def run(model, fetches="y", feeds=None, **options):
    """The results, which are checked against the CPU's, and the placement report."""
    feeds = feeds or {"x": X}
    expected = ab.Session(model, ignore_devices=True).compile(fetches, list(feeds))(*feeds.values())
    call = ab.Session(model, **options).compile(fetches, list(feeds))
    for ours, theirs in zip(call(*feeds.values()), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4)
    return call.placement()


def assert_floats_are_computed_on_the_gpu(report, *ops):
    floats = [it for it in report["nodes"] if it["dtype"] == "float32"]
    # These only say what a value on the host is, before it goes to the device.
    views = {"reshape", "refine", "read"}
    assert [it for it in floats if it["device"] != GPU and it["op"] not in views] == []
    assert {it["op"] for it in floats} >= set(ops)


@pytest.mark.parametrize("layer", [keras.layers.GRU, keras.layers.LSTM])
def test_a_recurrent_models_arithmetic_is_on_the_gpu(tmp_path, layer):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input([12, 8]), layer(16), keras.layers.Dense(4, "softmax")])
    network.export(tmp_path / "model", verbose=False)
    model = ab.load(tmp_path / "model")
    ends = model.signatures["serving_default"]
    ((x, *_),), ((y, *_),) = ends["inputs"].values(), ends["outputs"].values()
    report = run(model, y, {x: X[:3, :96].reshape(2, 12, 8)}, device="gpu", strict=True)
    assert_floats_are_computed_on_the_gpu(report, "matmul", "tanh", "sigmoid")


@pytest.mark.parametrize("name", ["kws_gru", "lib_keras_lstm"])
def test_a_conformance_models_arithmetic_is_on_the_gpu(name):
    folder = Path(os.environ.get("CONFORMANCE_CASES", "."), "cases", "models", name)
    if not folder.exists():
        pytest.skip("CONFORMANCE_CASES does not hold this model")
    case, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
    first = case["runs"][0]
    feeds = {name: data[key] for name, key in first["feeds"].items()}
    model = ab.load(folder / case["model"])
    report = run(model, first["fetches"], feeds, device="gpu", strict=True)
    assert_floats_are_computed_on_the_gpu(report, "matmul", "tanh", "sigmoid")


@pytest.mark.parametrize("v2", [False, True])
def test_a_nested_conds_second_derivative_is_on_the_gpu(tmp_path, v2):
    def function(x):
        def inner():
            return tf.cond(x[1, 1] < 0, lambda: tf.sin(x) * x, lambda: tf.exp(x))

        return tf.cond(x[0, 0] < 0, inner, lambda: x * x * x)

    model = build(tmp_path, on("/gpu:0", function), X, v2)
    curvature = model.add_gradients(model.add_gradients("y", "x"), "x")
    report = run(model, curvature, strict=True)
    assert_floats_are_computed_on_the_gpu(report, "sin", "cos", "mul")
    assert moved(report, GPU, CPU) < X.nbytes + 64


def test_a_lowered_ifs_nodes_all_run_on_its_gpu(tmp_path):
    def function(x):
        y = tf.cond(on(GPU, lambda: x[0, 0] < 0)(), lambda: tf.sin(x), lambda: x, name="cond")
        x.graph.get_operation_by_name("cond")._set_device(GPU)
        return y

    report = run(build(tmp_path, function, X).lower(["x", "y"]), strict=True)
    assert devices_of(report, "sin") == {GPU}


@pytest.mark.parametrize("where", ["/cpu:0", "/gpu:0"])
def test_an_assertion_that_holds_leaves_its_data_on_the_gpu(tmp_path, where):
    def function(x):
        data = tf.exp(x)
        check = on(where, tf.Assert)(tf.reduce_min(data) < 1, [data])
        with tf.control_dependencies([check]):
            return tf.reduce_sum(data)

    call = ab.Session(build(tmp_path, function, X), device="gpu", strict=True).compile("y", "x")
    call(X)
    assert 0 < moved(call.placement(), GPU, CPU) < 64
    with pytest.raises(ab.Error, match=r"2\.718"):
        call(np.ones_like(X))


def test_an_assertion_that_fails_on_the_gpu_stops_a_later_write_on_the_cpu(tmp_path):
    def function(x):
        count = tf.compat.v1.Variable(0.0, name="count", use_resource=True)
        with tf.device("/gpu:0"):
            check = tf.Assert(tf.reduce_min(x) < 0, ["no negative"])
        with tf.control_dependencies([check]):
            return count.assign_add(1)

    session = ab.Session(build(tmp_path, function, X))
    session.run([], targets="count/Assign")
    with pytest.raises(ab.Error, match="no negative"):
        session.run("y", {"x": abs(X)})
    assert session.run("y", {"x": X}) == 1


def test_a_thousand_trips_wait_at_most_fifty_times():
    def grow(x):
        def step(state):
            return state[0] + 1, state[1] + 1

        return ab.while_loop(lambda state: anp.max(state[1]) < 1000.5, step, (0, x))

    f = ab.jit(grow, device="gpu", strict=True)
    trips, y = f(X)
    assert int(trips) == 1000
    np.testing.assert_allclose(y, X + 1000, 1e-5)
    report = f.placement()
    assert 0 < report["gpu_waits"] <= 50
    assert moved(report) < 3 * X.nbytes


def test_a_shader_loop_takes_a_million_trips():
    def walk(limit):
        def step(state):
            return state[0] + 1, (state[1] * 5 + 1) % 65537

        return ab.while_loop(lambda state: state[0] < limit, step, (0, 1))[1]

    limits = np.array([1_000_000, 0, 7, 70_000], np.int32)
    f = ab.jit(ab.vmap(walk), device="gpu", strict=True)
    assert f(limits).tolist() == ab.jit(ab.vmap(walk))(limits).tolist()
    report = f.placement()
    assert GPU in devices_of(report)
    assert 0 < report["gpu_waits"] < 1000


@pytest.mark.parametrize("v2", [False, True])
def test_a_loop_and_its_gradient_span_the_cpu_and_the_gpu(tmp_path, v2):
    def function(x):
        def step(i, y):
            return i + 1, tf.sin(on("/gpu:0", tf.matmul)(y, x) / 16)

        return tf.while_loop(lambda i, _: i < 5, step, (0, x))[1]

    model = build(tmp_path, function, X, v2)
    report = run(model, ["y", *model.add_gradients("y", "x")], strict=True)
    for op, device in ("matmul", GPU), ("sin", CPU), ("cos", CPU):
        assert devices_of(report, op) == {device}, op


def test_an_op_with_no_kernel_warns_once_or_is_refused(tmp_path):
    def function(x):
        return tf.strings.to_number(tf.as_string(x[0] * 2, name="text")) + 1

    model = build(tmp_path, function, X)
    session = ab.Session(model, device="gpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.testing.assert_allclose(session.run("y", {"x": X}), X[0] * 2 + 1, atol=1e-5)
        session.run("text", {"x": X})
    assert ["'text'" in str(warning.message) for warning in caught] == [True]
    assert devices_of(session.compile("y", "x").placement(), "text") == {CPU}
    with pytest.raises(ab.Error, match="strict") as raised:
        ab.Session(model, device="gpu", strict=True).run("y", {"x": X})
    assert raised.value.node == "text"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_driver_is_loaded_until_a_program_needs_a_gpu():
    program = """
import anabranch as ab
for device in "cpu", "gpu":
    ab.jit(lambda x: x + x, device=device)(1.0)
    print("libvulkan" in open("/proc/self/maps").read())
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["False", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_is_told_that_it_cannot_use_the_gpu():
    program = """
import os, signal
import anabranch as ab
double = ab.jit(lambda x: x + x, device="gpu")
double(1.0)
if os.fork() == 0:
    signal.alarm(60)
    try:
        double(1.0)
    except ab.Error as error:
        print("spawn" in str(error))
    print(float(ab.jit(lambda x: x * x, device="gpu")(3.0)))
else:
    print(os.wait()[1], float(double(2.0)))
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["True", "9.0", "0", "4.0"]


def test_a_gpu_that_is_missing_is_the_cpu(tmp_path):
    with pytest.warns(RuntimeWarning, match="GPU:99"):
        assert devices_of(run(build(tmp_path, on("/gpu:99", tf.sin), X))) == {CPU}


def shuffled_loop(seed):
    """A loop whose state holds numbers, a table of rows and a list, in a random order."""
    rng = np.random.default_rng(seed)
    width, kinds = rng.choice([1, 3, 80]), ["a", "b", "count", "table", "list"]
    names = list(rng.permutation(kinds)[: rng.integers(3, 6)])
    is_map, is_counted, branches, nests, backwards = rng.random(5) < [0.3, 0.7, 0.5, 0.3, 0.3]

    def f(xs):
        def step(state):
            i, *rest = state
            old = dict(zip(names, rest, strict=True))
            y = xs[i] if is_map else xs[i] + old.get("a", 1) * old.get("b", 0.5)
            if branches:
                y = ab.cond(xs[i, 0] > 0, anp.sin, lambda y: y / 2, y)
            if nests:
                y = ab.fori_loop(0, (abs(xs[i, 0]) * 3).astype("int32"), lambda _, y: y / 2 + 1, y)
            make = {
                "a": lambda a: a if is_map else anp.tanh(y),
                "b": lambda b: b if is_map else old.get("a", b) - y / 4,
                "count": lambda count: count + (xs[i, 0] > 0.5).astype("int32"),
                "table": lambda table: table.at[6 - i if backwards else i].set(y + 1),
                "list": lambda items: items.push(y * 2),
            }
            return [i + 1, *(make[name](old[name]) for name in names)]

        def goes_on(state):
            return state[0] < 7 if is_counted else (state[0] < 6) & (xs[state[0], 0] < 1.2)

        start = {"a": xs[0], "b": xs[1], "count": anp.asarray(3, "int32"), "table": xs * 0}
        start["list"] = ab.List([xs[2]])
        end = ab.while_loop(goes_on, step, [0, *(start[name] for name in names)])
        return [it.stack() if isinstance(it, ab.List) else it for it in end]

    return f, rng.normal(size=(7, width)).astype(np.float32)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANABRANCH_LOOPS", 16))))
def test_loops_with_their_state_in_any_order_agree_with_the_interpreter(seed):
    f, xs = shuffled_loop(seed)

    def gradient(xs):
        return ab.grad(lambda xs: sum((it * it).sum() for it in f(xs)) + xs.sum())(xs)

    for function in [f, lambda xs: [gradient(xs)]]:
        expected = ab.jit(function, engine="interpreter")(xs)
        for ours, theirs in zip(ab.jit(function, device="gpu")(xs), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("source", "target"), list(itertools.permutations(["int32", "uint32", "int64", "uint64"], 2))
)
def test_a_cast_and_the_comparison_after_it_survive_the_drivers_compiler(source, target):
    def f(x):
        pair = x.astype(target), anp.asarray(3, target)
        tests = operator.lt, operator.ge, operator.eq, anp.maximum
        return [test(*operands) for test in tests for operands in (pair, pair[::-1])]

    x = np.arange(-50, 50).astype(source)
    np.testing.assert_equal(
        [np.asarray(it) for it in ab.jit(f, device="gpu")(x)], [np.asarray(it) for it in f(x)]
    )
