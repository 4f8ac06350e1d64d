"""Every tensor op agrees with TensorFlow."""

import re
from pathlib import Path

import array_cases
import data_cases
import dtype_cases
import image_cases
import math_cases
import nn_cases
import pytest
from harness import Graph, assert_same, case, check, floats, ops_of, runs

MODULES = [math_cases, array_cases, nn_cases, image_cases, data_cases, dtype_cases]
CASES = [case for module in MODULES for case in module.CASES]


@pytest.mark.parametrize("case", CASES, ids=[case.name + "-fails" * case.fails for case in CASES])
def test_op(case, tmp_path):
    check(case, tmp_path)


def test_the_first_top_k_is_the_second(tmp_path):
    """TensorFlow can no longer run the first."""
    x = floats(3, 5)
    second = Graph(case("TopKV2", x, 2))
    expected = second.reference(second.outputs)
    for run, label in runs(Graph(case("TopK", x, k=2)), tmp_path):
        assert_same(run(), expected, label)


def test_every_tensor_op_has_a_case():
    table = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    listed = set(re.findall(r"`(\w+)`", table.split("| Elementwise math |")[1]))
    assert len(listed) > 300
    assert listed - set().union(*map(ops_of, CASES)) == {"TopK"}
