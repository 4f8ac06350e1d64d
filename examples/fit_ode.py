"""Fits the four rates of a predator-prey model by differentiating through its adaptive solver.

The graph in predator_prey.pb has no gradients, and nothing bounds the number of its steps. Second
derivatives come from differentiating the gradient again, which allows Newton's method.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import anabranch as ab

Array = NDArray[np.float64]
TRUE_RATES = np.array([1.1, 0.9, 0.6, 0.4])
START, GAPS = np.array([1.0, 1.0]), np.full(20, 0.25)


def fit(guess: Array) -> Array:
    model = ab.load(Path(__file__).with_name("predator_prey.pb"))
    [gradient] = model.add_gradients(ys=["loss:0"], xs=["rates:0"])
    [curvature] = model.add_gradients(ys=[gradient], xs=["rates:0"], seeds=["direction:0"])
    session = ab.Session(model)

    feeds = {"start:0": START, "gaps:0": GAPS}
    path = session.run("path:0", {**feeds, "rates:0": TRUE_RATES})
    feeds["observed:0"] = path + np.random.default_rng(0).normal(0, 0.01, path.shape)

    def at(rates: Array, name: str, direction: Array = guess) -> Array:
        return session.run(name, {**feeds, "rates:0": rates, "direction:0": direction})

    rates, damping = guess, 1.0
    for step in range(40):
        loss, slope = at(rates, "loss:0"), at(rates, gradient)
        print(f"step {step:2}  loss {loss:.6f}  rates {rates.round(4)}")
        if np.abs(slope).max() < 1e-6:
            break
        hessian = np.stack([at(rates, curvature, row) for row in np.eye(4)])
        values, vectors = np.linalg.eigh(hessian)
        trial = rates - vectors @ (slope @ vectors / (np.abs(values) + damping))
        improves = at(trial, "loss:0") < loss
        rates, damping = (trial, damping / 4) if improves else (rates, damping * 4)
    return rates


if __name__ == "__main__":
    print("fitted", fit(np.array([0.8, 0.6, 0.5, 0.5])).round(2), "true", TRUE_RATES)
