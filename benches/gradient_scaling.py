"""How the time and memory of a loop's gradient grow with its trips.

TensorFlow builds the graphs, in a process of its own so that it does not count as memory used.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from compare import least_seconds

import anabranch as ab
import anabranch.numpy as anp

STATE, CHECKPOINTS, SCALARS = 4096, 100, 60


def write_graphs(folder: Path) -> None:
    import tensorflow as tf

    def row_update(x: tf.Tensor, n: tf.Tensor) -> tf.Tensor:
        def step(i: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            row = tf.tanh(tf.gather(table, i) + x)
            return i + 1, tf.tensor_scatter_nd_update(table, [[i + 1]], [row])

        return tf.while_loop(lambda i, _: i < n, step, (0, tf.zeros([n + 1, 16])))[1]

    def wide_state(x: tf.Tensor, n: tf.Tensor) -> tf.Tensor:
        def step(i: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return i + 1, state + 1e-5 * tf.tanh(state)

        return tf.while_loop(lambda i, _: i < n, step, (0, x))[1]

    for build, width in ((row_update, 16), (wide_state, STATE)):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [width], "x")
            tf.reduce_sum(build(x, tf.compat.v1.placeholder(tf.int32, [], "n")), name="y")
        (folder / f"{build.__name__}.pb").write_bytes(graph.as_graph_def().SerializeToString())


def timer(path: Path, width: int, checkpoints: int | None) -> Callable[[int], tuple[float, float]]:
    """Gives the best seconds of the forward run and of the gradient, for a number of trips."""
    model = ab.load(path)
    gradient = model.add_gradients(["y:0"], ["x:0"], checkpoints=checkpoints)
    session, x = ab.Session(model, threads=1), np.linspace(-1, 1, width, dtype=np.float32)
    calls = [session.compile(fetches, ["x:0", "n:0"]) for fetches in (["y:0"], gradient)]

    def seconds(call: ab.Call, trips: int) -> float:
        start = time.process_time()
        call(x, trips)
        return time.process_time() - start

    def best(trips: int) -> tuple[float, float]:
        forward, backward = (min(seconds(call, trips) for _ in range(4)) for call in calls)
        return forward, backward

    return best


def linear_time(folder: Path, trips: int) -> str:
    best = timer(folder / "row_update.pb", 16, None)
    (_, short), (_, long) = best(trips // 10), best(trips)
    return (
        f"one row of a table a trip: the gradient takes {short * 1e3:.1f} ms at {trips // 10} trips"
        f" and {long * 1e3:.1f} ms at {trips}, {long / short:.1f} times as long"
    )


def bounded_memory(folder: Path, trips: int) -> str:
    forward, backward = timer(folder / "wide_state.pb", STATE, CHECKPOINTS)(trips)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{trips} trips over {STATE} floats with checkpoints={CHECKPOINTS}: the gradient takes"
        f" {backward:.2f} s, {backward / forward:.1f} times the forward run,"
        f" and the whole process peaks at {peak:.0f} MB"
    )


def slowdown(loss: Callable[..., Any], trips: int) -> str:
    args = np.linspace(0.1, 0.6, SCALARS), np.sin(np.arange(trips))
    calls = [partial(ab.jit(f), *args) for f in (loss, ab.grad(loss))]
    rounds = [[least_seconds(call, 0.1) for call in calls] for _ in range(4)]
    forward, backward = map(min, zip(*rounds, strict=True))
    return f"the gradient takes {backward / forward:.1f} times the forward run's {forward:.2g} s"


def many_scalars(activation: Callable[[Any], Any], rates: Any, inputs: Any) -> Any:
    def step(state: list[Any], x: Any) -> tuple[list[Any], None]:
        return [
            activation(rates[i] * y + 0.3 * state[i - 1] + x) for i, y in enumerate(state)
        ], None

    return sum(ab.scan(step, list(rates), inputs)[0])


def nested_loops(rates: Any, inputs: Any) -> Any:
    def step(y: Any, x: Any) -> tuple[Any, None]:
        target = 2 + x + rates[0] * y
        return ab.while_loop(
            lambda root: abs(root * root - target) > 1e-9,
            lambda root: (root + target / root) / 2,
            y,
        ), None

    return ab.scan(step, rates[1], inputs)[0]


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=100_000)
    trips = parser.parse_args().trips
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_graphs, Path(folder))
        for measure in (linear_time, bounded_memory):
            print(in_new_process(measure, Path(folder), trips))
    # Last, since a new process inherits this one's peak of memory.
    for name, activation in (("tanh", anp.tanh), ("linear", lambda y: 0.5 * y)):
        for count in (trips // 100, trips // 5):
            cost = slowdown(partial(many_scalars, activation), count)
            print(f"{SCALARS} separate scalars, a {name} body, {count} trips: {cost}")
    print(f"Newton's method on each of {trips // 5} trips: {slowdown(nested_loops, trips // 5)}")


if __name__ == "__main__":
    main()
