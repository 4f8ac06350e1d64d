"""Fits the damping of a Van der Pol oscillator, through a solver that chooses its own steps.

Writes the observations and the fitted curve to ode_fit.svg.
"""

from pathlib import Path
from typing import Any

import numpy as np

import anabranch as ab
import anabranch.numpy as anp

TIMES = np.linspace(0, 8, 41)


def field(y: ab.Array, mu: ab.Array) -> ab.Array:
    return anp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


def advance(y: ab.Array, span: ab.Array, mu: ab.Array) -> Any:
    """Heun's method, with Euler's as its error estimate."""

    def attempt(state: Any) -> Any:
        left, h, y = state
        h = anp.minimum(h, left)
        first = field(y, mu)
        second = field(y + h * first, mu)
        error = ab.stop_gradient(abs(h / 2 * (second - first)).max() / 1e-4)
        left, y = ab.cond(
            error <= 1, lambda: (left - h, y + h / 2 * (first + second)), lambda: (left, y)
        )
        return left, h * anp.clip(0.9 / anp.sqrt(error), 0.2, 5), y

    return ab.while_loop(lambda state: state[0] > 0, attempt, (span, span, y))[2]


@ab.jit
def positions(mu: ab.Array) -> Any:
    def step(y: ab.Array, span: ab.Array) -> Any:
        y = advance(y, span, mu)
        return y, y[0]

    return ab.scan(step, anp.array([2.0, 0.0]), np.diff(TIMES))[1]


def plot(observed: Any, fitted: Any) -> str:
    def points(values: Any) -> list[tuple[float, float]]:
        return list(zip(60 * TIMES[1:], 120 - 50 * np.asarray(values), strict=True))

    dots = "".join(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3"/>' for x, y in points(observed))
    line = " ".join(f"{x:.0f},{y:.0f}" for x, y in points(fitted))
    curve = f'<polyline points="{line}" fill="none" stroke="crimson"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 500 240">{dots}{curve}</svg>'


if __name__ == "__main__":
    observed = positions(1.5) + 0.05 * anp.random.normal(anp.random.key(0), len(TIMES) - 1)
    slope = ab.jit(ab.grad(lambda mu: anp.mean((positions(mu) - observed) ** 2)))
    mu = 0.5
    for _ in range(60):
        mu -= 0.3 * float(slope(mu))
    print(f"damping: fitted {mu:.3f}, true 1.5")
    Path("ode_fit.svg").write_text(plot(observed, positions(mu)))
    assert abs(mu - 1.5) < 0.05
