"""A session whose two tasks are on different nodes, against one in this process."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
import tensorflow as tf

import anabranch as ab
import anabranch.ray

pytestmark = pytest.mark.usefixtures("two_nodes")

v1 = tf.compat.v1
X = np.array([0.3, -1.2, 2.0])


def task(index):
    return tf.device(f"/job:worker/task:{index}")


def build():
    x, n = v1.placeholder(tf.float64, [None], "x"), v1.placeholder(tf.int64, [], "n")
    with task(1):
        weight = tf.Variable(1.5, dtype=tf.float64, name="weight")
        count = tf.Variable(0, name="count")
        tf.identity(count.assign_add(1), "counted")

    def on(index, f):
        with task(index):
            return f()

    def body(i, h):
        h = on(1, lambda: tf.tanh(h * weight))
        return i + 1, on(0, lambda: tf.cond(i % 2 > 0, lambda: h + x, lambda: on(1, lambda: h * x)))

    with task(0):
        branch = tf.cond(n > 2, lambda: on(1, lambda: tf.sin(x) * weight), lambda: x * x)
        loop = tf.while_loop(lambda i, h: i < n, body, [tf.constant(0, tf.int64), x])[1]
        y = tf.add(branch, loop, "y")
    with task(1):
        with tf.control_dependencies([tf.Assert(x[0] < 9, ["x is too large"], name="small")]):
            checked = tf.identity(y)
        tf.strings.join([tf.as_string(n), " trips"], name="text")
    with task(0):
        tf.negative(checked, "checked")
    for name, gradient in zip(["dx", "dw"], tf.gradients(y, [x, weight]), strict=True):
        tf.identity(gradient, name)
    v1.global_variables_initializer()


def load(style, folder):
    with tf.Graph().as_default() as graph:
        (v1.disable_control_flow_v2 if style == "dataflow" else v1.enable_control_flow_v2)()
        try:
            build()
        finally:
            v1.enable_control_flow_v2()
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = ab.load(folder / "graph.pb")
    return model, model.add_gradients("y", ["x", "weight"])


def opened(model, **options):
    session = ab.Session(model, **options)
    session.run([], targets="init")
    return session


def homes(session):
    """The address and the process of each task."""
    where = lambda _: (ray.util.get_node_ip_address(), os.getpid())  # noqa: E731
    return ray.get([actor.__ray_call__.remote(where) for actor in session._tasks._actors])


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}")


@pytest.fixture(scope="module")
def cluster():
    with anabranch.ray.Cluster(workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load("functional", tmp_path_factory.mktemp("model"))[0]


@pytest.fixture(scope="module")
def session(model, cluster):
    return opened(model, cluster=cluster)


@pytest.mark.parametrize("style", ["functional", "dataflow"])
def test_a_cond_a_loop_and_their_gradients_span_two_nodes(style, cluster, tmp_path, eventually):
    model, added = load(style, tmp_path)
    spread, single = opened(model, cluster=cluster), opened(model, ignore_devices=True)
    addresses, processes = zip(*homes(spread), strict=True)
    assert len(set(addresses)) == 2
    for fetches in (["y", "text"], ["dx", "dw"], added):
        call = spread.compile(fetches, ["x", "n"])
        assert call.fallbacks == []
        for x, n in [(X, 0), (X, 2), (X, 25), (X[:2], 3)]:
            for got, expected in zip(
                call(x, n), single.run(fetches, {"x": x, "n": n}), strict=True
            ):
                assert got.flags.writeable
                if got.dtype == object:
                    assert got.tolist() == expected.tolist()
                else:
                    np.testing.assert_allclose(got, expected, 1e-12, strict=True)
        assert call.placement()["transfers"]

    del spread, call
    gc.collect()
    eventually(lambda: not any(map(is_alive, processes)))


def test_a_traced_loop_reports_each_transfer_once(cluster):
    def there_and_back(x, trips):
        def trip(_, x):
            with ab.device("/job:worker/task:1"):
                x = x + 1
            return 2 * x

        return ab.fori_loop(0, trips, trip, x)

    x = np.zeros(50_000)
    run = ab.Session(ab.export(there_and_back, x, 0), cluster=cluster).signature()
    np.testing.assert_array_equal(run(x=x, trips=5)["output"], x + 62)
    assert sum(it["bytes"] for it in run.placement()["transfers"]) // x.nbytes == 2 * 5


def test_a_missing_task_gets_one_warning(model):
    with anabranch.ray.Cluster(workers=1) as cluster, pytest.warns(RuntimeWarning) as caught:
        session = opened(model, cluster=cluster)
        assert session.run("y", {"x": X, "n": 0}).tolist() == (X * X + X).tolist()
    assert ["task:1" in str(it.message) for it in caught] == [True]


def test_threads_share_a_session_whose_variable_lasts(session):
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: int(session.run("counted")), range(20))
    assert sorted(counts) == list(range(1, 21))


def test_a_failure_on_one_task_stops_both_and_leaves_the_session_usable(session):
    for _ in range(3):
        with pytest.raises(ab.Error, match="x is too large") as caught:
            session.run("checked", {"x": X + 10, "n": 5})
        assert caught.value.code == "InvalidArgument"
        assert "small" in caught.value.node
        assert session.run("checked", {"x": X, "n": 0}).tolist() == (-X * X - X).tolist()


def test_mistakes_are_reported_as_in_one_process(session, model):
    single = opened(model, ignore_devices=True)
    for mistake in [
        lambda it: it.compile("nothing"),
        lambda it: it.run("y", {"x": X}),
        lambda it: it.run("y", {"x": "text", "n": 1}),
        lambda it: it.compile("y", ["x", "n"])(X),
        lambda it: it.run("y", {"x": X, "n": 1}, timeout=-1),
        lambda it: it.signature("nothing"),
    ]:
        with pytest.raises(ab.Error) as expected:
            mistake(single)
        with pytest.raises(ab.Error) as got:
            mistake(session)
        assert got.value.code == expected.value.code


def test_a_timeout_and_ctrl_c_stop_every_task(session):
    call = session.compile("y", ["x", "n"])
    with pytest.raises(ab.Error) as caught:
        call(X, 2**60, timeout=0.5)
    assert caught.value.code == "DeadlineExceeded"
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call(X, 2**60)
    assert call(X, 0)[0].tolist() == (X * X + X).tolist()


def test_a_saved_model_opens_with_its_tables_until_the_cluster_closes(fixtures, eventually):
    with anabranch.ray.Cluster(workers=2) as cluster:
        session = ab.Session(ab.load(fixtures / "session_model"), cluster=cluster)
        assert session.signature("lookup")(word=["branch", "sea"])["ids"].tolist() == [1, -1]
        assert session.signature()(row=1)["y"].tolist() == [3.5, 5.5, 7.5]
        processes = [pid for _, pid in homes(session)]
    eventually(lambda: not any(map(is_alive, processes)))
    with pytest.raises(ab.Error, match="cluster has been closed"):
        session.run("found", {"row": 1})


def test_a_task_killed_in_a_loop_is_unavailable(model, cluster, eventually):
    session = opened(model, cluster=cluster)
    (_, survivor), (_, victim) = homes(session)
    call = session.compile("y", ["x", "n"])
    call(X, 1)
    threading.Timer(0.5, os.kill, (victim, signal.SIGKILL)).start()
    for trips in (2**60, 1):
        with pytest.raises(ab.Error, match="/job:worker/task:1 was lost") as caught:
            call(X, trips, timeout=20)
        assert caught.value.code == "Unavailable"
    eventually(lambda: not is_alive(survivor))
