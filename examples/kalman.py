"""Learns a sensor's noise by Newton's method on a Kalman filter's likelihood."""

from typing import Any

import numpy as np

import anabranch as ab
import anabranch.numpy as anp

MOTION = np.array([[1.0, 1.0], [0.0, 1.0]])
DRIFT = np.diag([0.0, 0.01])


def surprise(log_variance: ab.Array, readings: ab.Array) -> Any:
    """The negative log likelihood, up to a constant. A NaN is a missing reading."""

    def correct(mean: ab.Array, cov: ab.Array, reading: ab.Array) -> Any:
        miss, spread = reading - mean[0], cov[0, 0] + anp.exp(log_variance)
        gain = cov[:, 0] / spread
        state = mean + gain * miss, cov - anp.outer(gain, cov[0])
        return state, (anp.log(spread) + miss**2 / spread) / 2

    def step(state: Any, reading: ab.Array) -> Any:
        mean, cov = MOTION @ state[0], MOTION @ state[1] @ MOTION.T + DRIFT
        return ab.cond(
            anp.isnan(reading), lambda: ((mean, cov), 0.0), lambda: correct(mean, cov, reading)
        )

    return ab.scan(step, (anp.zeros(2), anp.eye(2)), readings)[1].sum()


@ab.jit
def newton_step(log_variance: ab.Array, readings: ab.Array) -> Any:
    slope, curvature = ab.value_and_grad(ab.grad(surprise))(log_variance, readings)
    return log_variance - slope / curvature


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    readings = rng.normal(0, 0.1, 2000).cumsum().cumsum() + rng.normal(0, 2, 2000)
    readings[::7] = np.nan
    log_variance = anp.zeros(())
    for _ in range(8):
        log_variance = newton_step(log_variance, readings)
    noise = anp.exp(log_variance / 2)
    print(f"noise: learnt {noise:.3f}, true 2")
    assert abs(noise - 2) < 0.1
