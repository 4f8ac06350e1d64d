"""Sessions under load: many threads, many shapes, many sessions, and requests past the limits."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from test_import import load

import anabranch as ab

v1 = tf.compat.v1
MEGABYTE = 1 << 20


@pytest.fixture
def model(tmp_path):
    with tf.Graph().as_default() as graph:
        x, count = v1.placeholder(tf.float32, [None], "x"), tf.Variable(0, name="count")
        tf.identity(tf.foldl(lambda total, item: total + item, x, 0.0), "total")
        tf.add(x, x, "doubled")
        tf.group(count.assign_add(1), name="increment")
        tf.identity(count, "value")
        queue = tf.queue.FIFOQueue(2, tf.float32)
        queue.enqueue(x, "put")
        queue.dequeue("take")
        tf.reduce_sum(tf.random.uniform(v1.placeholder(tf.int64, [2], "size")), name="noise")
    return load(graph, tmp_path)


def growth(step, times):
    """How many bytes the process grows by in `times` steps, in the better of two rounds."""
    statm = Path("/proc/self/statm")
    if not statm.exists():
        pytest.skip("needs /proc")
    sizes = []
    for steps in (times // 10, times, times):
        for i in range(steps):
            step(i)
        sizes.append(int(statm.read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))
    return min(np.diff(sizes))


def test_threads_lose_no_update_and_get_their_own_answers(model):
    session = ab.Session(model)
    session.run([], targets=["count/Assign"])

    def work(n):
        return session.run(["total:0"], {"x:0": np.ones(n % 50, "f")}, ["increment"])[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(2000))) == [n % 50 for n in range(2000)]
    assert session.run(["value:0"]) == [2000]


def test_a_queue_makes_threads_wait_for_each_other(model):
    session = ab.Session(model)
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(lambda: [session.run(["take:0"])[0].item() for _ in range(20)])
        for n in range(20):
            session.run([], {"x:0": np.float32([n])}, ["put"])
    assert taken.result() == list(range(20))
    with pytest.raises(ab.Error) as error:
        session.run(["take:0"], timeout=0.05)
    assert error.value.code == "DeadlineExceeded"


def test_changing_shapes_leave_memory_flat(model):
    call = ab.Session(model).compile(["total:0"], ["x:0"])
    assert growth(lambda i: call(np.ones(i % 997, "f")), 10_000) < 2 * MEGABYTE


def test_dropped_sessions_leave_memory_flat(model):
    feeds = {"x:0": np.ones(3, "f")}
    assert growth(lambda _: ab.Session(model).run(["doubled:0"], feeds), 1000) < MEGABYTE


@pytest.mark.parametrize("engine", ["native", "interpreter"])
@pytest.mark.parametrize("side", [1 << 22, 1 << 40])
def test_an_absurd_allocation_is_refused(model, engine, side):
    with pytest.raises(ab.Error) as error:
        ab.Session(model, engine=engine).run(["noise:0"], {"size:0": np.int64([side, side])})
    assert error.value.code == "ResourceExhausted"
