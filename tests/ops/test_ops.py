"""Every tensor op agrees with TensorFlow."""

import re
from pathlib import Path

import array_cases
import data_cases
import math_cases
import nn_cases
import pytest
from harness import check, ops_of

CASES = [*math_cases.CASES, *array_cases.CASES, *nn_cases.CASES, *data_cases.CASES]


@pytest.mark.parametrize("case", CASES, ids=[case.name + "-fails" * case.fails for case in CASES])
def test_op(case, tmp_path):
    check(case, tmp_path)


def test_every_tensor_op_has_a_case():
    table = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    listed = set(re.findall(r"`(\w+)`", table.split("| Elementwise math |")[1]))
    assert len(listed) > 300
    assert listed - set().union(*map(ops_of, CASES)) == set()
