"""The benchmark's programs, each written once for every framework. All weights are arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from dialects import Array, Dialect, State

Random = np.random.Generator


@dataclass(frozen=True)
class Workload:
    about: str
    program: Callable[..., Array]
    """Takes a dialect and the arguments."""
    arguments: Callable[[Random], list[Array]]
    wrt: tuple[int, ...] = ()
    """If set, the result is followed by its gradients by these arguments."""


def weights(rng: Random, *shape: int) -> Array:
    return (rng.normal(size=shape) / np.prod(shape[:-1]) ** 0.5).astype(np.float32)


def julia(d: Dialect, points: Array, c: Array) -> Array:
    def escape_time(z: Array) -> Array:
        def inside(n: Array, x: Array, y: Array) -> Array:
            return (n < 300) & (x * x + y * y < 4)

        def square(n: Array, x: Array, y: Array) -> State:
            return n + 1, (x - y) * (x + y) + c[0], (x + x) * y + c[1]

        return d.repeat(inside, square, (d.np.asarray(0, "int32"), z[0], z[1]))[0]

    return d.map(escape_time, points, "int32")


def predator_prey(d: Dialect, start: Array, rates: Array) -> Array:
    """Heun's method, with the step chosen by its difference from Euler's."""

    def slope(y: Array) -> Array:
        meetings = y[0] * y[1]
        return d.np.stack([rates[0] * y[0] - meetings, meetings - rates[1] * y[1]])

    def attempt(t: Array, h: Array, y: Array) -> State:
        h = d.np.minimum(h, 20 - t)
        first = slope(y)
        second = slope(y + h * first)
        excess = d.stop_gradient(h * d.np.max(d.np.abs(second - first)) / 2e-5)
        t, y = d.cond(excess < 1, lambda: (t + h, y + h / 2 * (first + second)), lambda: (t, y))
        return t, d.stop_gradient(h * 0.9 / d.np.sqrt(excess + 0.01)), y

    zero, step = d.np.asarray(0.0, "float64"), d.np.asarray(0.01, "float64")
    return d.np.sum(d.repeat(lambda t, *_: t < 20, attempt, (zero, step, start))[2])


def heat(d: Dialect, source: Array) -> Array:
    """Jacobi sweeps over a plate that loses heat, until they change little."""

    def sweep(_: Array, u: Array) -> State:
        p = d.np.pad(u, [[1, 1], [1, 1]])
        new = (source + p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]) / 4.1
        return d.np.max(d.np.abs(new - u)), new

    start = d.np.asarray(1.0, "float64"), source
    return d.repeat(lambda change, _: change > 1e-7, sweep, start)[1]


def best_path(d: Dialect, scores: Array, moves: Array) -> Array:
    """The forward pass of Viterbi decoding: each state's best predecessor at each step."""

    def step(state: State, score: Array) -> State:
        arrivals = state[0][:, None] + moves
        return d.np.max(arrivals, 0) + score, d.np.argmax(arrivals, 0)

    return d.scan(step, (scores[0], d.np.argmax(moves, 0)), scores)[1]


def lstm(d: Dialect, inputs: Array, w: Array, u: Array, start: Array) -> Array:
    def step(state: State, x: Array) -> State:
        keep, admit, show, news = d.np.split(x @ w + state[0] @ u, 4, 1)
        cell = d.sigmoid(keep) * state[1] + d.sigmoid(admit) * d.np.tanh(news)
        return d.sigmoid(show) * d.np.tanh(cell), cell

    outputs = d.scan(step, (start, d.np.zeros_like(start)), inputs)[0]
    return d.np.sum(outputs * outputs)


def lstm_arguments(rng: Random, steps: int, batch: int, units: int) -> list[Array]:
    inputs = rng.normal(size=(steps, batch, 48)).astype(np.float32)
    return [
        inputs,
        weights(rng, 48, 4 * units),
        weights(rng, units, 4 * units),
        weights(rng, batch, units),
    ]


def convolutions(d: Dialect, image: Array, kernel: Array, unrolled: bool) -> Array:
    if unrolled:
        for _ in range(8):
            image = d.convolve(image, kernel)
        return image
    start = d.np.asarray(0, "int32"), image
    return d.repeat(lambda n, _: n < 8, lambda n, x: (n + 1, d.convolve(x, kernel)), start)[1]


def images(rng: Random) -> list[Array]:
    return [rng.normal(size=(2, 40, 40, 32)).astype(np.float32), weights(rng, 3, 3, 32, 32)]


def populations(rng: Random) -> list[Array]:
    return [rng.uniform(1.5, 2, 2), rng.uniform(0.9, 1.1, 2)]


WORKLOADS = {
    "julia": Workload(
        "Escape times of 6,000 points: a map over a scalar loop",
        julia,
        lambda rng: [rng.uniform(-1.2, 1.2, (6000, 2)), np.array([-0.12, 0.74])],
    ),
    "ode": Workload("An adaptive solver on two variables", predator_prey, populations),
    "ode_grad": Workload(
        "Its gradient by the start and the rates", predator_prey, populations, (0, 1)
    ),
    "heat": Workload(
        "A 100 x 100 stencil, to a tolerance", heat, lambda rng: [rng.normal(size=(100, 100))]
    ),
    "best_path": Workload(
        "Viterbi steps: 48 states, 800 steps",
        best_path,
        lambda rng: [weights(rng, 800, 48), weights(rng, 48, 48)],
    ),
    "lstm": Workload(
        "Batch 1, 96 units, 300 steps", lstm, partial(lstm_arguments, steps=300, batch=1, units=96)
    ),
    "lstm_grad": Workload(
        "Gradient by the weights: batch 24, 192 units, 60 steps",
        lstm,
        partial(lstm_arguments, steps=60, batch=24, units=192),
        (1, 2),
    ),
    "conv_loop": Workload(
        "Eight 3 x 3 convolutions in a loop", partial(convolutions, unrolled=False), images
    ),
    "conv_unrolled": Workload(
        "The same without a loop", partial(convolutions, unrolled=True), images
    ),
    "call": Workload(
        "One addition: the cost of a call", lambda _, x: x + x, lambda rng: [rng.normal(size=2)]
    ),
}
