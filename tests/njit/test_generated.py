"""Random functions against CPython. NJIT_SEEDS=1000 tries more of them."""

import contextlib
import itertools
import os

import numpy as np
import pytest
from agreement import agree, loaded
from generated import source

import anabranch as ab


def arguments(rng, n):
    floats = [rng.normal(size=shape) for shape in (n, n, (n, n))]
    return *floats, rng.integers(-3, 6, n), int(rng.integers(-2, 5)), rng.normal()


@pytest.mark.parametrize("seed", range(int(os.environ.get("NJIT_SEEDS", 24))))
def test_a_generated_function_agrees_with_cpython(seed, tmp_path):
    function, rng = loaded(tmp_path / "generated.py", source(seed)), np.random.default_rng(seed)
    calls = [arguments(rng, n) for n in (4, 5, 6, 6, 7, 9)]
    # Where a Python number and NumPy's meet, the variable is NumPy's on both paths.
    assert agree(function, *calls, types=False).compilations == 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("NJIT_SEEDS", 24)) // 4))
def test_its_gradient_agrees_with_differences(seed, tmp_path):
    rng = np.random.default_rng(seed)
    (a, *rest), step = arguments(rng, 6), 1e-7 * rng.normal(size=6)
    for attempt in itertools.count(1000 * seed):
        # A root has no derivative at zero, which these functions often reach.
        text = source(attempt).replace("math.sqrt(", "math.sin(")
        loss = scored(loaded(tmp_path / f"generated_{attempt}.py", text))
        with contextlib.suppress(IndexError, KeyError, AssertionError):
            expected = (loss(a + step, *rest) - loss(a - step, *rest)) / 2
            break
    gradient = ab.jit(ab.grad(ab.njit(loss)))(a, *rest)
    assert np.vdot(gradient, step) == pytest.approx(expected, rel=1e-4, abs=1e-12)


def scored(function):
    def loss(a, b, m, c, i, x):
        a, m = a.copy(), m.copy()
        _, x, u, _ = function(a, b.copy(), m, c.copy(), i, x)
        return x + (u * u).sum() + (a * m[0]).sum()

    return loss
