"""Times the workloads' JAX functions under `jax.jit` and `anabranch.jax`, as a Markdown table.

The two take turns in one process. A result that differs from JAX's is an error, not a time.
"""

import argparse
import statistics
from functools import partial

import dialects
import jax
import numpy as np
from compare import check, least_seconds
from workloads import WORKLOADS, Workload

import anabranch.jax

ROUNDS = 3


def measure(name: str, workload: Workload, seed: int) -> tuple[float, float] | None:
    """The seconds of a call there and here, or None if JAX cannot differentiate the workload."""
    values = workload.arguments(np.random.default_rng(seed))
    program, placed = partial(workload.program, dialects.jax()), jax.device_put(values)
    if workload.wrt:
        theirs = jax.jit(jax.value_and_grad(program, workload.wrt))
        ours = anabranch.jax.value_and_grad(program, workload.wrt)
    else:
        theirs, ours = jax.jit(program), anabranch.jax.jit(program)
    try:
        expected = [np.asarray(leaf) for leaf in jax.tree.leaves(theirs(*placed))]
    except ValueError:
        return None
    check(name, "anabranch.jax", jax.tree.leaves(ours(*values)), expected)
    calls = lambda: jax.block_until_ready(theirs(*placed)), lambda: ours(*values)
    rounds = [[least_seconds(call, 0.2) for call in calls] for _ in range(ROUNDS)]
    there, here = map(min, zip(*rounds, strict=True))
    return there, here


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    print("| Workload | jax.jit ms | anabranch.jax ms | Speed-up |\n|---|---:|---:|---:|")
    speedups = []
    for name in args.only:
        if times := measure(name, WORKLOADS[name], args.seed):
            there, here = times
            speedups.append(there / here)
            print(f"| {name} | {there * 1e3:.3g} | {here * 1e3:.3g} | {there / here:.1f} |")
    if speedups:
        print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.1f}")


if __name__ == "__main__":
    main()
