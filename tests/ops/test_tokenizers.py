"""TensorFlow Text's ops give what `scripts/make_text_fixture.py` recorded from it."""

import gzip
from pathlib import Path

import numpy as np
import tensorflow as tf
from pairs import opened

FIXTURE = Path(__file__).parents[1] / "fixtures" / "tokenizers.pb.gz"


def test_tokenizers():
    graph = tf.compat.v1.GraphDef.FromString(gzip.decompress(FIXTURE.read_bytes()))
    names = [node.name.removeprefix("got/") for node in graph.node if node.name.startswith("got/")]
    session = opened(graph)
    session.run([], targets=["init"])
    got, expected = (
        session.run([f"{side}/{it}:0" for it in names]) for side in ("got", "expected")
    )
    assert len(names) > 50
    for name, ours, theirs in zip(names, got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, name, strict=True)
