"""Functions that use Numba's own names, and its stream of random numbers."""

import math

import numba
import numpy as np
from agreement import agree, assert_same

import anabranch as ab

X = np.random.default_rng(0).random(300)


@numba.njit
def bell(x, width=2.0):
    return math.exp(-x * x / width)


def densities(x, count):
    out, total, above = np.ones(count, np.float64), 1.0, 0
    for i in numba.prange(count):
        if i % 3:
            for it in x[:5]:
                out[i] += bell(i / count - it)
        else:
            out[i] = -1
            continue
        total += out[i]
        above += int(out[i] > 5)
    return out, total, above


def test_prange_with_elements_and_totals_agrees_and_has_a_gradient():
    compiled = agree(densities, (X, 0), (X, 3), (X, 70_000), rtol=1e-12, types=False)
    assert compiled.explain() == []
    step = 1e-6 * np.eye(len(X))[2]
    expected = (densities(X + step, 50)[1] - densities(X - step, 50)[1]) / 2e-6
    assert_same(np.asarray(ab.grad(lambda x: compiled(x, 50)[1])(X))[2], expected, 1e-6)


def test_prange_with_dependent_trips_gives_what_cpython_does():
    def running(x, n):
        out, total = np.zeros(len(x)), 0.0
        before = out[:-1]
        for i in numba.prange(1, len(x)):
            out[i] = before[i - 1] + x[i]
        for i in numba.prange(n):
            total += np.float32(x[i])
            x[i] = 0
        return out, total

    agree(running, (X, 9), (X, 301))


def test_a_seed_gives_the_stream_of_numba():
    def draws(seed):
        np.random.seed(seed)
        out = np.empty((700, 3))
        for row in out:
            row[0], row[1], row[2] = np.random.random(), np.random.randn(), np.random.randint(0, 37)
        return out

    assert_same(ab.njit(draws)(11), numba.njit(draws)(11), 1e-14)
