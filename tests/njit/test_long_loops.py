"""Random loops that are long enough for slices, lanes and guards. NJIT_SEEDS tries more of them."""

import os
import random

import numpy as np
import pytest
from agreement import agree, loaded

COLUMNS = ["j"] * 8 + ["j + 1", "j - 1", "j + k", "k", "(j + k) % n", "n - 1 - j", "2 * j", "j - k"]
ROWS = ["i"] * 4 + ["i - 1", "k", "0"]
RANGES = ["n", "n", "1, n - 1", "k, n", "n // 2", "n - 2, -1, -1", "n - k"]


def source(seed):
    pick = random.Random(seed).choice

    def element(columns=COLUMNS):
        name = pick("abxyy")
        return f"{name}[{pick(ROWS) + ', ' if name in 'ab' else ''}{pick(columns)}]"

    def term():
        return pick([element(), element(), element(), f"({element()} - j)", "0.5"])

    def write(target):
        return f"{target} {pick(['=', '=', '+='])} 0.5 * {term()} {pick('+-')} {term()}"

    def statement():
        target = element(["j"] * 12 + COLUMNS)
        test = pick([f"{term()} > {term()}", "j > 0", "j + 1 < n", f"{target} < 0"])
        return pick(
            [
                [write(target)],
                [write(target), write(target)],
                [f"if {test}:", "    " + write(target)],
                [f"if {test}:", "    " + write(target), "else:", "    " + write(target)],
                [
                    "s = 0.0",
                    f"for m in range({pick(['k', '5', 'j % 7'])}):",
                    f"    s += x[{pick(['m', 'j + m', 'm - k', 'j - m'])}] * b[{pick(ROWS)}, m]",
                    f"{target} = s",
                ],
            ]
        )

    body = [line for _ in range(pick([1, 1, 2])) for line in statement()]
    return "\n".join(
        [
            "def function(a, b, x, y, n, k):",
            "    for i in range(len(a)):",
            f"        for j in range({pick(RANGES)}):",
            *(" " * 12 + line for line in body),
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("NJIT_SEEDS", 24))))
def test_a_generated_loop_agrees_with_cpython(seed, tmp_path):
    function, rng = loaded(tmp_path / "generated.py", source(seed)), np.random.default_rng(seed)

    def arguments(size, n, k):
        return *(rng.normal(size=shape) for shape in [(5, size), (5, size), size, size]), n, k

    sizes = [(70, 70, 0), (70, 70, 3), (150, 70, 2), (150, 70, -1), (150, 41, 4), (70, 71, 1)]
    agree(function, *(arguments(*it) for it in sizes))
