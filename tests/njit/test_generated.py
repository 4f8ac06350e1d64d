"""Random functions against CPython. NJIT_SEEDS=1000 tries more of them."""

import os

import numpy as np
import pytest
from agreement import agree, loaded
from generated import source


def arguments(rng, n):
    floats = [rng.normal(size=shape) for shape in (n, n, (n, n))]
    return *floats, rng.integers(-3, 6, n), int(rng.integers(-2, 5)), rng.normal()


@pytest.mark.parametrize("seed", range(int(os.environ.get("NJIT_SEEDS", 24))))
def test_a_generated_function_agrees_with_cpython(seed, tmp_path):
    function, rng = loaded(tmp_path / "generated.py", source(seed)), np.random.default_rng(seed)
    calls = [arguments(rng, n) for n in (4, 5, 6, 6, 7, 9)]
    # Where a Python number and NumPy's meet, the variable is NumPy's on both paths.
    assert agree(function, *calls, types=False).compilations == 1
