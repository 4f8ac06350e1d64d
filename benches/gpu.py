"""Times the same JAX functions under JAX and under anabranch on one GPU, and prints a table.

Both get the same source, and their arguments and results are on the card. A result that differs
from JAX's is an error, not a time.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import dialects
import numpy as np
import workloads
from dialects import Array, Dialect, State
from workloads import Random, Workload

# The Dormand-Prince pair: each stage's weights, the last being the step's, and the error's.
STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def mandelbrot(d: Dialect, points: Array) -> Array:
    def escape_time(c: Array) -> Array:
        def inside(n: Array, x: Array, y: Array) -> Array:
            return (n < 1000) & (x * x + y * y < 4)

        def square(n: Array, x: Array, y: Array) -> State:
            return n + 1, x * x - y * y + c[0], 2 * x * y + c[1]

        return d.repeat(inside, square, (d.np.asarray(0, "int32"), c[0], c[1]))[0]

    return d.map(escape_time, points, "int32")


def oscillators(d: Dialect, dampings: Array) -> Array:
    def solve(damping: Array) -> Array:
        def slope(y: Array) -> Array:
            return d.np.stack([y[1], damping * (1 - y[0] * y[0]) * y[1] - y[0]])

        def attempt(t: Array, h: Array, y: Array) -> State:
            h, slopes = d.np.minimum(h, 10 - t), [slope(y)]
            for stage in STAGES:
                new = y + h * sum(w * k for w, k in zip(stage, slopes, strict=True) if w)
                slopes.append(slope(new))
            error = h * sum(w * k for w, k in zip(ERROR, slopes, strict=True) if w)
            excess = d.np.max(d.np.abs(error)) / 1e-5
            h_next = h * d.np.minimum(4.0, 0.9 * (excess + 1e-6) ** -0.2)
            return d.np.where(excess < 1, t + h, t), h_next, d.np.where(excess < 1, new, y)

        start = (d.np.asarray(x, "float32") for x in (0, 0.01, [2, 0]))
        return d.repeat(lambda t, *_: t < 10, attempt, tuple(start))[2][0]

    return d.map(solve, dampings, "float32")


def floats(rng: Random, low: Any, high: Any, *shape: int) -> list[Array]:
    return [rng.uniform(low, high, shape).astype(np.float32)]


def lstm(steps: int, batch: int, units: int, wrt: tuple[int, ...] = ()) -> Workload:
    arguments = partial(workloads.lstm_arguments, steps=steps, batch=batch, units=units)
    about = f"Batch {batch}, {units} units, {steps} steps"
    return Workload(about, workloads.lstm, arguments, wrt)


WORKLOADS = {
    "mandelbrot": Workload(
        "A million points, up to 1,000 trips",
        mandelbrot,
        lambda rng: floats(rng, [-2, -1.2], [0.6, 1.2], 1_000_000, 2),
    ),
    "oscillators": Workload(
        "A million adaptive Runge-Kutta solves",
        oscillators,
        lambda rng: floats(rng, 0.1, 8, 1_000_000),
    ),
    "heat": Workload(
        "A 500 x 500 float64 stencil, to a tolerance",
        workloads.heat,
        lambda rng: [rng.normal(size=(500, 500))],
    ),
    "lstm": lstm(200, 1, 128),
    "lstm_batch": lstm(200, 64, 512),
    "lstm_grad": lstm(200, 64, 512, (1, 2)),
    "conv_loop": Workload(
        "Eight 3 x 3 convolutions of 8 x 64 x 64 x 64",
        partial(workloads.convolutions, unrolled=False),
        lambda rng: [*floats(rng, -1, 1, 8, 64, 64, 64), workloads.weights(rng, 3, 3, 64, 64)],
    ),
}


def timed(call: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, and the milliseconds of the first call and of the median later one."""
    start = perf_counter()
    result, times, end = call(), [perf_counter() - start], perf_counter() + 0.7
    while (start := perf_counter()) < end or len(times) < 4:
        call()
        times.append(perf_counter() - start)
    return result, times[0] * 1e3, statistics.median(times[1:]) * 1e3


def row(name: str, seed: int) -> str:
    import jax

    import anabranch.jax

    workload = WORKLOADS[name]
    values = workload.arguments(np.random.default_rng(seed))
    batched = replace(dialects.jax(), map=lambda f, rows, _: jax.vmap(f)(rows))
    theirs = ours = partial(workload.program, batched)
    if workload.wrt:
        theirs, ours = jax.grad(theirs, workload.wrt), anabranch.jax.grad(ours, workload.wrt)
    theirs, ours = jax.jit(theirs), anabranch.jax.jit(ours, device="gpu", strict=True)

    their_values, our_values = jax.device_put(values), anabranch.device_put(values, "gpu")
    expected, their_first, their_time = timed(lambda: jax.block_until_ready(theirs(*their_values)))
    # A call of ours returns when the card has finished.
    results, first, time = timed(lambda: ours(*our_values))
    for pair in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        a, b = map(np.asarray, pair)
        # Rounding moves the points on a fractal's edge, and the solves that end in a jump.
        agree = np.abs(a - b) <= (2e-3 * np.abs(b).max() if b.dtype.kind == "f" else 0)
        if agree.mean() < (0.99 if workload.program in (mandelbrot, oscillators) else 1):
            raise SystemExit(f"{name}: only {agree.mean():.2%} of the results agree with JAX's")
    cells = [f"{ms:.3g}" for ms in (their_time, time)]
    cells += [f"{their_time / time:.1f}", f"{their_first / first:.1f}"]
    return f"| {name} | {workload.about} | " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    # By default JAX would multiply with 10 bits of each float32's 23.
    jax.config.update("jax_default_matmul_precision", "highest")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    header = ["JAX ms", "anabranch ms", "Speed-up", "First call, speed-up"]
    print("| Workload | Program | " + " | ".join(header) + " |\n|---|---|" + "---:|" * len(header))
    for name in args.only:
        print(row(name, args.seed), flush=True)


if __name__ == "__main__":
    main()
