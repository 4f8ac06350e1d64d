"""Every tensor op agrees with TensorFlow."""

import pytest
from cases import CASES, FAMILIES
from harness import Graph, assert_same, case, check, floats, ops_of, runs
from pairs import opened

import anabranch as ab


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
    assert len(FAMILIES) > 300
    assert set(FAMILIES) - set().union(*map(ops_of, CASES)) == {"TopK"}


def test_an_unknown_word_in_an_attr_is_refused(tmp_path):
    graph = Graph(case("BiasAddGrad", floats(2, 3, 4)))
    definition = graph.graph.as_graph_def()
    definition.node[-1].attr["data_format"].s = b"nchw"
    with pytest.raises(ab.Error, match=r"'data_format' cannot be 'nchw'.*'NHWC', 'NCHW'"):
        opened(definition).run("op:0", graph.arrays)
