"""Times each primitive at each dtype beside JAX, alone and in a loop, and prints the worst first.

The two take turns in one process. A result that differs from JAX's is an error, not a time.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import anabranch.jax

Function = Callable[..., Any]

DTYPES = """bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64
    complex64 complex128""".split()  # noqa: SIM905
TRIPS = 8

UNARY = """neg abs sign bitwise_not floor ceil round sqrt rsqrt exp expm1 log log1p cbrt sin cos tan
    asin acos atan sinh cosh tanh asinh atanh logistic erf erfc erf_inv lgamma digamma real
    population_count clz""".split()  # noqa: SIM905
BINARY = """add sub mul div rem pow max min atan2 bitwise_and bitwise_xor shift_left
    shift_right_logical shift_right_arithmetic eq lt matmul""".split()  # noqa: SIM905

# Each takes two square matrices and a permutation of their rows.
OPERATIONS: dict[str, Function] = {
    **{name: partial(lambda f, x, y, i: f(x), getattr(lax, name)) for name in UNARY},
    **{
        name: partial(lambda f, x, y, i: f(x, y), getattr(lax, name, jnp.matmul)) for name in BINARY
    },
    "select": lambda x, y, i: jnp.where(i % 3 == 0, x, y),
    "to_float32": lambda x, y, i: x.real.astype(np.float32),
    "to_int32": lambda x, y, i: x.real.astype(np.int32),
    "transpose": lambda x, y, i: x.T,
    "reverse": lambda x, y, i: x[:, ::-1],
    "strided_slice": lambda x, y, i: x[::2, ::2],
    "concatenate": lambda x, y, i: jnp.concatenate([x, y], 1),
    "pad": lambda x, y, i: jnp.pad(x, 3),
    "gather_rows": lambda x, y, i: x[i],
    "gather_columns": lambda x, y, i: x[:, i],
    "gather_elements": lambda x, y, i: x[i[:, None], i],
    "scatter_rows": lambda x, y, i: x.at[i].set(y),
    "scatter_add": lambda x, y, i: x.at[i[:, None], i].add(y),
    "scatter_max": lambda x, y, i: x.at[i].max(y),
    "sum_rows": lambda x, y, i: x.sum(1, x.dtype),
    "sum_columns": lambda x, y, i: x.sum(0, x.dtype),
    "max_rows": lambda x, y, i: x.max(1),
    "argmax": lambda x, y, i: x.argmax(1),
    "cumsum": lambda x, y, i: lax.cumsum(x, 1),
    "cummax": lambda x, y, i: lax.cummax(x, 0),
    "sort": lambda x, y, i: lax.sort(x),
    "top_k": lambda x, y, i: lax.top_k(x, 8)[0],
    "softmax": lambda x, y, i: jax.nn.softmax(lax.sin(x)),
    "window_sum": lambda x, y, i: lax.reduce_window(
        x, x.dtype.type(0), lax.add, (3, 3), (1, 1), "SAME"
    ),
    "convolution": lambda x, y, i: lax.conv(x[None, None], y[None, None, :3, :3], (1, 1), "SAME"),
    "fft": lambda x, y, i: lax.fft(lax.conj(lax.complex(x, y)), "FFT", x.shape[1:]),
}


def looped(operation: Function, x: Any, y: Any, rows: Any) -> Any:
    """Each trip takes other operands, so that nothing is invariant."""

    def step(state: Any, _: Any) -> tuple[Any, None]:
        x, y, _ = state
        return (y, x, operation(x, y, rows)), None

    like = jax.eval_shape(operation, x, y, rows)
    return lax.scan(step, (x, y, jnp.zeros(like.shape, like.dtype)), length=TRIPS)[0][2]


def operands(dtype: Any, side: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)

    def matrix() -> Any:
        x = rng.uniform(0.1, 0.9, (side, side))
        if jnp.issubdtype(dtype, jnp.complexfloating):
            x = x + 1j * x[::-1]
        return (
            x > 0.5 if dtype == np.bool_ else x if jnp.issubdtype(dtype, jnp.inexact) else x * 7 + 1
        ).astype(dtype)

    return matrix(), matrix(), rng.permutation(side).astype(np.int32)


def least_seconds(call: Function, budget: float) -> float:
    best, end = np.inf, time.perf_counter() + budget
    while (start := time.perf_counter()) < end or best == np.inf:
        call()
        best = min(best, time.perf_counter() - start)
    return best


def measure(
    function: Function, values: tuple[Any, ...], budget: float
) -> tuple[float, float, bool]:
    """The seconds of a call there and here, and whether `explain()` has anything to say."""
    theirs, ours, placed = jax.jit(function), anabranch.jax.jit(function), jax.device_put(values)
    expected, actual = np.asarray(theirs(*placed)), np.asarray(ours(*values))
    rough = expected.dtype.itemsize == 2 and jnp.issubdtype(expected.dtype, jnp.floating)
    expected, actual = expected.astype(complex), actual.astype(complex)
    np.testing.assert_allclose(
        actual, expected, atol=np.abs(expected).max() * (0.1 if rough else 1e-4)
    )
    there = least_seconds(lambda: theirs(*placed).block_until_ready(), budget)
    return there, least_seconds(lambda: ours(*values), budget), bool(ours.explain())


def cases(args: argparse.Namespace) -> Iterator[tuple[str, Function, tuple[Any, ...]]]:
    for dtype in args.dtypes:
        values = operands(jnp.dtype(dtype), args.side)
        for name in args.only:
            try:
                jax.jit(OPERATIONS[name]).lower(*values)
            except (TypeError, ValueError, NotImplementedError):
                continue  # JAX does not define it on this dtype
            forms = {"alone": OPERATIONS[name], "in a loop": partial(looped, OPERATIONS[name])}
            for form in list(forms)[: 1 if args.alone else 2]:
                yield f"{name} | {dtype} | {form}", forms[form], values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=OPERATIONS, default=list(OPERATIONS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--side", type=int, default=256, help="of the square operands")
    parser.add_argument("--seconds", type=float, default=0.02, help="to time each call for")
    parser.add_argument("--alone", action="store_true", help="leave out the loops")
    parser.add_argument("--rows", type=int, default=40, help="how many of the worst to print")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    rows, failures = [], []
    for label, function, values in cases(args):
        try:
            rows.append((label, *measure(function, values, args.seconds)))
        except (AssertionError, anabranch.Error, jax.errors.JaxRuntimeError) as error:
            failures.append(f"{label}: {' '.join(str(error).split())[:200]}")
    rows.sort(key=lambda row: row[1] / row[2])
    print("| Operation | Dtype | Form | jax.jit ms | anabranch.jax ms | Speed-up | Explained |")
    print("|---|---|---|---:|---:|---:|---|")
    for label, there, here, explained in rows[: args.rows]:
        times = f"{there * 1e3:.3g} | {here * 1e3:.3g} | {there / here:.2f}"
        print(f"| {label} | {times} | {'yes' if explained else ''} |")
    speedups = [there / here for _, there, here, _ in rows]
    slow, mean = sum(it < 0.5 for it in speedups), statistics.geometric_mean(speedups)
    print(f"\nGeometric mean of {len(rows)} speed-ups: {mean:.2f}. Under 0.5: {slow}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
