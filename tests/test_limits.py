"""The timeout and the memory budget hold on every engine, and a hardened system gets its answer."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab
import anabranch.numpy as anp

v1, ops = tf.compat.v1, tf.raw_ops
BUDGET = 20_000_000


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("engine", ["native", "interpreter"])
def test_a_timeout_stops_straight_line_code(engine):
    def chain(x):
        for _ in range(300):
            x = anp.tanh(x @ x)
        return x

    # The interpreter takes far longer for each op.
    x = np.ones((1000, 1000) if engine == "native" else (100, 100))
    call = ab.Session(ab.export(chain, x), engine).compile("output", "x")
    # A first call may spend all its time compiling.
    for _ in range(2):
        with pytest.raises(ab.Error) as caught:
            call(x, timeout=0.05)
        assert caught.value.code == "DeadlineExceeded"


def test_a_timeout_stops_an_init_op(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        y = tf.while_loop(lambda i: i >= 0, lambda i: [i * i], [1])[0]
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], main_op=tf.debugging.assert_positive(y)
        )
        builder.save()
    command = [sys.executable, "-m", "anabranch", "run", tmp_path / "model", "--timeout", "0.1"]
    done = subprocess.run([*command, "-f", y.name], capture_output=True, text=True, timeout=600)
    assert "DeadlineExceeded" in done.stderr and "opening the session" in done.stderr


def forever(step, state=0):
    """A loop that does not end before memory does."""
    invariant = tf.TensorShape(None)

    def body(i, state):
        return i + 1, step(i, state)

    return tf.while_loop(lambda i, _: i >= 0, body, [0, state], [invariant, invariant])[1]


def after(effect, value):
    with tf.control_dependencies([effect]):
        return tf.identity(value)


def row(i):
    return tf.fill([5000 + i % 2], i)


def ragged_list():
    def push(i, items):
        return ops.TensorListPushBack(input_handle=items, tensor=row(i))

    empty = ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.int32)
    last = ops.TensorListPopBack(
        input_handle=forever(push, empty), element_shape=-1, element_dtype=tf.int32
    )
    return last[1]


def queue():
    items = tf.queue.FIFOQueue(-1, tf.int32)
    tf.size(items.dequeue(), name="dequeued")
    return forever(lambda i, n: after(items.enqueue(row(i)), n))


def table():
    entries = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0)
    keys = tf.range(100)
    return forever(lambda i, n: after(entries.insert(100 * i + keys, keys), n))


def tape():
    x = v1.placeholder_with_default(1.0, ())
    y = forever(lambda i, y: tf.reduce_sum(tf.sin(y * tf.cast(row(i), tf.float32))), x)
    return tf.gradients(y, x)[0]


GROWTH = {
    "ragged_list": ragged_list,
    "added_string": lambda: forever(lambda _, s: s + s, "ab"),
    "joined_string": lambda: forever(lambda _, s: tf.strings.join([s, s]), "ab"),
    "repeated_string": lambda: tf.fill([50_000], "a" * 50_000),
    "gathered_string": lambda: tf.gather(["a" * 50_000], tf.zeros(50_000, tf.int32)),
    "queue": queue,
    "table": table,
    "tape": tape,
}

GROW = """
import resource, sys
import anabranch as ab

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
path, engine, name = sys.argv[1:]
session, before = ab.Session(ab.load(path), engine, threads=1), peak()
try:
    session.run("grown")
except ab.Error as error:
    print(error.code, peak() - before)
if name == "queue":
    assert session.run("dequeued") == 5000
"""


@pytest.mark.parametrize("engine", ["native", "interpreter"])
@pytest.mark.parametrize("name", GROWTH)
def test_what_grows_stops_near_the_budget(name, engine, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.identity(GROWTH[name](), "grown")
    path = tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    code, grown = python(GROW, path, engine, name, ANABRANCH_MEMORY_BYTES=str(BUDGET)).split()
    assert code == "ResourceExhausted"
    assert int(grown) < 4 * BUDGET


def test_results_and_freed_memory_do_not_count():
    script = """
import anabranch as ab, numpy as np
x = np.ones(200_000)
for engine in ("native", "interpreter"):
    call = ab.Session(ab.export(lambda x: -x, x), engine).compile("output", "x")
    kept = [call(x) for _ in range(30)]
"""
    python(script, ANABRANCH_MEMORY_BYTES=str(BUDGET))


HARDENED = """
import ctypes, sys, warnings
import anabranch as ab

PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0):
    print("unavailable")
    sys.exit()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert ab.jit(lambda x: x * 2)(3.0) == 6
    call = ab.Session(ab.load(sys.argv[1]), strict=True).compile("steps", "n")
    assert call(27) == [111] and call(6) == [8]
told = [str(it.message) for it in caught] + call.fallbacks + call.explain()
assert ["interpreter" in it and "executable memory" in it for it in told] == [True] * 4, told
"""


def test_without_executable_memory_the_interpreter_runs(collatz_path):
    if python(HARDENED, collatz_path):
        pytest.skip("this kernel cannot refuse executable memory")
