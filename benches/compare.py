"""Times anabranch beside TensorFlow, XLA and JAX, and prints a Markdown table.

Each engine has a process of its own, and they run one after another. A result that differs from
TensorFlow's is an error, not a time.
"""

import argparse
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import dialects
import numpy as np
from workloads import WORKLOADS, Workload

Call = Callable[[], Sequence[Any]]
PEERS = ("tensorflow", "xla", "jax")
ENGINES = (*PEERS, "anabranch")


@dataclass(frozen=True)
class Measurement:
    first: float
    steady: float
    results: list[Any]


def tensorflow_call(workload: Workload, values: list[Any], path: Path, xla: bool) -> Call:
    import tensorflow as tf

    def program(*args: Any) -> list[Any]:
        y = workload.program(dialects.tensorflow(), *args)
        return [y, *(tf.gradients(y, [args[i] for i in workload.wrt]) if workload.wrt else [])]

    def placeholders() -> list[Any]:
        return [tf.compat.v1.placeholder(v.dtype, v.shape, f"x{i}") for i, v in enumerate(values)]

    if not xla:
        with tf.Graph().as_default() as forward:
            tf.identity(workload.program(dialects.tensorflow(), *placeholders()), "y")
        path.write_bytes(forward.as_graph_def().SerializeToString())
    with tf.Graph().as_default() as graph:
        args = placeholders()
        ys = (tf.function(program, jit_compile=True, autograph=False) if xla else program)(*args)
        ys = [tf.convert_to_tensor(y) for y in ys]
    return partial(tf.compat.v1.Session(graph=graph).make_callable(ys, args), *values)


def jax_call(workload: Workload, values: list[Any], _: Path) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    program = partial(workload.program, dialects.jax())
    compiled = jax.jit(jax.value_and_grad(program, workload.wrt) if workload.wrt else program)
    args = jax.device_put(values)
    if workload.wrt:
        return lambda: jax.tree.leaves(jax.block_until_ready(compiled(*args)))
    return lambda: [compiled(*args).block_until_ready()]


def anabranch_call(workload: Workload, values: list[Any], path: Path) -> Call:
    import anabranch as ab

    model, feeds = ab.load(path), [f"x{i}:0" for i in range(len(values))]
    gradients = (
        model.add_gradients(["y:0"], [feeds[i] for i in workload.wrt]) if workload.wrt else []
    )
    return partial(ab.Session(model).compile(["y:0", *gradients], feeds), *values)


def least_seconds(call: Callable[[], Any], duration: float) -> float:
    """The time of the best call among those that start within `duration`."""
    least, end = math.inf, perf_counter() + duration
    while (start := perf_counter()) < end:
        call()
        least = min(least, perf_counter() - start)
    return least


def measure(engine: str, names: list[str], seed: int, folder: Path) -> dict[str, Measurement]:
    """Leaves out the workloads that a peer cannot compile."""
    __import__("tensorflow" if engine == "xla" else engine)
    build = {"jax": jax_call, "anabranch": anabranch_call}.get(
        engine, partial(tensorflow_call, xla=engine == "xla")
    )
    measurements = {}
    for name in names:
        values = WORKLOADS[name].arguments(np.random.default_rng(seed))
        start = perf_counter()
        try:
            call = build(WORKLOADS[name], values, folder / f"{name}.pb")
            results = [np.asarray(result) for result in call()]
        except Exception:
            if engine in ("tensorflow", "anabranch"):
                raise
            continue
        first = perf_counter() - start
        measurements[name] = Measurement(first, least_seconds(call, 0.5), results)
    return measurements


def check(name: str, engine: str, got: list[Any], expected: list[Any]) -> None:
    for a, b in zip(got, expected, strict=True):
        # A point on the very edge of a fractal may escape a step later if a product is fused.
        agree = np.abs(a - b) <= (1e-3 * np.abs(b).max() if b.dtype.kind == "f" else 0)
        if agree.mean() < (0.999 if name == "julia" else 1):
            raise SystemExit(f"{name}: {engine} gives a different result")


def chart(speedups: dict[str, float]) -> str:
    """Bars on a logarithmic scale, with a line where the two are level."""
    left, doubling, height = 190, 70, 24 * len(speedups) + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18">Speed of anabranch over the fastest peer (logarithmic)</text>',
    ]
    for row, (name, speedup) in enumerate(speedups.items()):
        y, end = 30 + 24 * row, left + doubling * math.log2(speedup)
        parts += [
            f'<text x="10" y="{y + 14}">{name}</text>',
            f'<rect x="{min(left, end):.0f}" y="{y}" width="{abs(end - left):.0f}" '
            'height="18" fill="#2a7ab0"/>',
            f'<text x="{max(left, end) + 6:.0f}" y="{y + 14}">{speedup:.1f}x</text>',
        ]
    return "\n".join([*parts, f'<path d="M{left} 26V{height - 8}" stroke="black"/>', "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for engine in ENGINES:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                times[engine] = process.submit(
                    measure, engine, args.only, args.seed, Path(folder)
                ).result()

    header = [
        "Workload",
        "Program",
        *(f"{e} ms" for e in ENGINES),
        "Speed-up",
        "First call, speed-up",
    ]
    print("| " + " | ".join(header) + " |\n|---|---|" + "---:|" * (len(header) - 2))
    speedups = {}
    for name in args.only:
        row = {engine: times[engine][name] for engine in ENGINES if name in times[engine]}
        for engine, measurement in row.items():
            check(name, engine, measurement.results, row["tensorflow"].results)
        ours = row["anabranch"]
        speedup = min(row[peer].steady for peer in PEERS if peer in row) / ours.steady
        compilers = [row[peer].first for peer in ("xla", "jax") if peer in row]
        if compilers:  # Beating only an op-by-op executor would swamp the mean.
            speedups[name] = speedup
        cells = [f"{row[e].steady * 1e3:.3g}" if e in row else "cannot" for e in ENGINES]
        cells += [
            f"{speedup:.1f}",
            f"{min(compilers) / ours.first:.0f}" if compilers else "-",
        ]
        print(f"| {name} | {WORKLOADS[name].about} | " + " | ".join(cells) + " |")
    if speedups:
        mean = statistics.geometric_mean(speedups.values())
        print(f"\nGeometric mean of the speed-ups, where XLA or JAX can compile: {mean:.1f}")
    if args.chart:
        args.chart.write_text(chart(speedups))


if __name__ == "__main__":
    main()
