#!/usr/bin/env python3
"""Writes the example models and the files that tests read. Needs TensorFlow."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


def collatz() -> None:
    """A branch inside a loop, in Switch/Merge form. It never ends for n = 0."""

    def step(n: tf.Tensor, steps: tf.Tensor, peak: tf.Tensor) -> tuple[tf.Tensor, ...]:
        n = tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1, name="parity")
        return n, steps + 1, tf.maximum(peak, n)

    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        n = v1.placeholder(tf.int64, [], "n")
        _, steps, peak = tf.while_loop(lambda n, *_: tf.not_equal(n, 1), step, (n, 0, n))
        tf.identity(steps, "steps")
        tf.identity(peak, "peak")
    v1.enable_control_flow_v2()
    (ROOT / "examples" / "collatz.pbtxt").write_text(str(graph.as_graph_def()))


def predator_prey() -> None:
    """The Lotka-Volterra equations by an adaptive Bogacki-Shampine solver, and a squared error."""

    def field(y: tf.Tensor) -> tf.Tensor:
        return y * (rates[:2] * [1, -1] + rates[2:] * [-1, 1] * y[::-1])

    def attempt(left: tf.Tensor, h: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, ...]:
        h = tf.minimum(h, left)
        k1 = field(y)
        k2 = field(y + h / 2 * k1)
        k3 = field(y + 3 * h / 4 * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * field(new)) / 72
        ratio = tf.stop_gradient(tf.reduce_max(tf.abs(error))) / 1e-7
        left, y = tf.cond(ratio <= 1, lambda: (left - h, new), lambda: (left, y))
        return left, h * tf.clip_by_value(0.9 * ratio ** (-1 / 3), 0.2, 5.0), y

    def advance(y: tf.Tensor, gap: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda left, *_: left > 0, attempt, (gap, gap / 10, y))[2]

    with tf.Graph().as_default() as graph:
        rates = v1.placeholder(tf.float64, [4], "rates")
        v1.placeholder(tf.float64, [4], "direction")  # the seed of a Hessian-vector product
        start = v1.placeholder(tf.float64, [2], "start")
        gaps = v1.placeholder(tf.float64, [None], "gaps")
        observed = v1.placeholder(tf.float64, [None, 2], "observed")
        path = tf.identity(tf.scan(advance, gaps, start), "path")
        tf.reduce_mean(tf.square(path - observed), name="loss")
    encoded = graph.as_graph_def().SerializeToString(deterministic=True)
    (ROOT / "examples" / "predator_prey.pb").write_bytes(encoded)


def page_rank() -> None:
    """A SavedModel with a variable, whose loop runs until the ranks of 64 pages settle."""

    class Ranker(tf.Module):
        def __init__(self) -> None:
            pages = np.arange(64)
            links = np.eye(64)[(pages + 1) % 64] + np.eye(64)[pages * pages % 61]
            self.links = tf.Variable(links / 2, name="links")

        @tf.function(input_signature=[tf.TensorSpec([], tf.float64, "damping")])
        def rank(self, damping: tf.Tensor) -> dict[str, tf.Tensor]:
            def step(ranks: tf.Tensor, _: tf.Tensor, steps: tf.Tensor) -> tuple[tf.Tensor, ...]:
                new = damping * tf.linalg.matvec(self.links, ranks, True) + (1 - damping) / 64
                return new, tf.reduce_max(tf.abs(new - ranks)), steps + 1

            start = (tf.fill([64], np.float64(1 / 64)), np.float64(1), 0)
            ranks, _, steps = tf.while_loop(lambda _, change, __: change > 1e-9, step, start)
            return {"best": tf.math.top_k(ranks, 3).indices, "steps": steps}

    module = Ranker()
    tf.saved_model.save(module, str(ROOT / "examples" / "page_rank"), module.rank)


def dtypes() -> None:
    """For each dtype: constants stored in each of three ways, and an input that is echoed."""
    names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32"
    with tf.Graph().as_default() as graph:
        for name in [*names.split(), "float64", "complex64", "complex128", "string"]:
            dtype = tf.as_dtype(name)
            values = np.array([0, 1, 100]).astype("S" if name == "string" else dtype.as_numpy_dtype)
            tf.constant(values, dtype, name=f"{name}/dense")
            tf.constant(values[2], dtype, name=f"{name}/scalar")
            tf.constant(values[2], dtype, [3], name=f"{name}/repeated")
            tf.identity(v1.placeholder(dtype, None, f"{name}/in"), f"{name}/out")
    (FIXTURES / "dtypes.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))


def session_model() -> None:
    """Two graphs, two shards, a partitioned variable, a reference variable and an asset."""
    vocabulary = Path("words.txt")
    vocabulary.write_text("river\nbranch\n")
    config = v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        table = v1.get_variable(
            "table",
            initializer=tf.reshape(tf.range(600.0), [200, 3]),
            partitioner=v1.fixed_size_partitioner(2),
        )
        with tf.device("/cpu:1"):
            bias = v1.Variable([0.5, 1.5, 2.5], name="bias", use_resource=False)
        v1.Variable([b"left", b""], name="labels", trainable=False)
        row = v1.placeholder(tf.int32, [], "row")
        found = tf.add(tf.gather(tf.concat(list(table), 0), row), bias, "found")
        v1.assign_add(bias, tf.ones(3), name="bump")
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(sharded=True)
        saver.save(session, "./model.ckpt", write_state=False)
        (FIXTURES / "checkpoint").mkdir()
        for file in Path().glob("model.ckpt.*"):
            shutil.copy(file, FIXTURES / "checkpoint")

        word = v1.placeholder(tf.string, [None], "word")
        lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        ids = tf.identity(tf.lookup.StaticHashTable(lines, -1).lookup(word), "ids")
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"row": row}, {"y": found}),
            "lookup": v1.saved_model.predict_signature_def({"word": word}, {"ids": ids}),
        }
        shared = {
            "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            "main_op": v1.tables_initializer(),
            "saver": saver,
        }
        builder = v1.saved_model.Builder(str(FIXTURES / "session_model"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, **shared)
        builder.add_meta_graph(["train", "cpu"], saver=saver)
        builder.save()


def object_model() -> None:
    """A `tf.Module` whose signature has a loop, and whose variables are restored by a function."""

    class Grower(tf.Module):
        def __init__(self) -> None:
            self.rate = tf.Variable([2.0, 3.0], name="rate")
            self.limit = tf.Variable(100.0, name="limit")

        @tf.function(input_signature=[tf.TensorSpec([2], tf.float32, "x")])
        def grow(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
            x, trips = tf.while_loop(
                lambda x, _: tf.reduce_sum(x) < self.limit,
                lambda x, trips: (x * self.rate, trips + 1),
                (x, 0),
            )
            return {"y": x, "trips": trips}

    module = Grower()
    tf.saved_model.save(module, str(FIXTURES / "object_model"), module.grow)


def arrays() -> None:
    """One matrix in the forms in which NumPy saves it."""
    matrix = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.savez_compressed(
        FIXTURES / "arrays.npz",
        plain=matrix,
        fortran=np.asfortranarray(matrix),
        big_endian=matrix.astype(">f4"),
        bytes=np.array([b"river", "é".encode()]),
        text=np.array(["river", "é"]),
    )


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir(parents=True)
    collatz()
    predator_prey()
    page_rank()
    dtypes()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        session_model()
    object_model()
    arrays()


if __name__ == "__main__":
    main()
