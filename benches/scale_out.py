"""Times `anabranch.ray`: two workers against one, and what a message between tasks costs.

Run it with benches/run-ray, which keeps Ray off the network.
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray

import anabranch as ab
import anabranch.ray
from anabranch import numpy as anp

BATCH = 1024
FILES = 8
STEP = 1e-4


def medians(repeats: int, *jobs: Callable[[], Any]) -> list[float]:
    """The jobs take turns, so that a change in the machine's speed falls on each of them."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, times in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds]


def period(stiffness: Any, start: Any) -> Any:
    """How long a pendulum takes to reach the bottom, in a number of trips that varies."""

    def step(state: Any) -> Any:
        angle, speed, elapsed = state
        speed = speed - STEP * stiffness * anp.sin(angle)
        return angle + STEP * speed, speed, elapsed + STEP

    angle, speed, elapsed = ab.while_loop(lambda it: it[0] > 0, step, (start, 0 * start, 0 * start))
    return elapsed - angle / speed


def scoring(rows: int, repeats: int, folder: Path) -> None:
    starts = np.random.default_rng(0).uniform(0.1, 3.0, rows)
    model = ab.export(lambda start: ab.map(lambda it: period(1.0, it), start), starts[:BATCH])
    for part, values in enumerate(np.array_split(starts, FILES)):
        pq.write_table(pa.table({"start": values}), folder / f"{part}.parquet")
    files, written = sorted(folder.iterdir()), []

    def on_ray(workers: int, files: list[Path] = files) -> None:
        written.append(tempfile.mkdtemp(dir=folder))
        anabranch.ray.predict(files, model, workers=workers).write_parquet(written[-1])

    run, results = ab.Session(model, threads=1).signature(), []
    batches = starts.reshape(-1, BATCH)
    [alone] = medians(1, lambda: results.extend(run(start=it)["output"] for it in batches))
    [first] = medians(1, lambda: on_ray(2, files[:2]))
    del written[0]
    one, two = medians(repeats, lambda: on_ray(1), lambda: on_ray(2))
    expected = np.sort(np.concatenate(results))
    for path in written:
        np.testing.assert_array_equal(np.sort(pq.read_table(path)["output"]), expected)
    print(f"predict, {rows:,} rows from Parquet to Parquet")
    print(f"  starting Ray, and a quarter of the rows {first:6.2f} s")
    print(f"  one thread without Ray or files         {alone:6.2f} s")
    print(f"  one worker                              {one:6.2f} s")
    print(f"  two workers                             {two:6.2f} s  {one / two:.2f} times as fast")


def gradients(rows: int, repeats: int) -> None:
    def loss(stiffness: Any, starts: Any) -> Any:
        return anp.sum(ab.map(lambda it: period(stiffness, it), starts) ** 2)

    starts = np.random.default_rng(0).uniform(0.1, 3.0, rows)
    one, two = (anabranch.ray.value_and_grad(loss, workers=workers) for workers in (1, 2))
    np.testing.assert_allclose(one(1.0, starts), two(1.0, starts), 1e-9)
    slow, fast = medians(repeats, lambda: one(1.0, starts), lambda: two(1.0, starts))
    [overhead] = medians(50, lambda: two(1.0, starts[:2]))
    print(f"value_and_grad, {rows:,} rows")
    print(f"  one worker  {slow:6.2f} s")
    print(f"  two workers {fast:6.2f} s  {slow / fast:.2f} times as fast")
    print(f"  a call with two rows {overhead * 1e3:.1f} ms")


def messages(repeats: int) -> None:
    """A value goes to the other task and comes back on each trip, so that nothing overlaps."""

    def ping_pong(x: Any, trips: Any) -> Any:
        def trip(_: Any, x: Any) -> Any:
            with ab.device("/job:worker/task:1"):
                x = x + 1
            return -x

        with ab.device("/job:worker/task:0"):
            return ab.fori_loop(0, trips, trip, x)[0]

    print("a loop across two tasks")
    with anabranch.ray.Cluster(workers=2) as cluster:
        for size, trips in [(1, 500), (16_384, 500), (262_144, 100)]:
            x = np.zeros(size, np.float32)
            run = ab.Session(ab.export(ping_pong, x, 0), cluster=cluster).signature()
            assert run(x=x, trips=3)["output"] == -1
            jobs = [lambda n=n, run=run, x=x: run(x=x, trips=n) for n in (0, trips)]
            empty, full = medians(repeats, *jobs)
            trip = (full - empty) / trips * 1e3
            print(f"  {x.nbytes:>9,} bytes: {trip / 2:.2f} ms each way, {empty * 1e3:.1f} ms a run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=256, help=f"of {BATCH} rows, to score")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not os.environ.get("ANABRANCH_ISOLATED"):
        parser.error("run benches/run-ray instead")
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        scoring(options.batches * BATCH, options.repeats, Path(folder))
    gradients(options.batches * 4, options.repeats)
    messages(options.repeats)


if __name__ == "__main__":
    main()
