"""`Model.optimize`, with TensorFlow running what it writes."""

import pytest
import tensorflow as tf

import anabranch as ab


def test_an_assertion_that_only_an_output_of_a_branch_needs_survives(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.int32, [], "x")
        with tf.control_dependencies([tf.Assert(x > 0, [tf.cast(x, tf.float32)])]):
            tf.constant(7, name="y")
    (tmp_path / "in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    ab.load(tmp_path / "in.pb").optimize(keep=["x:0", "y:0"]).save(tmp_path / "out.pb")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        optimized = tf.compat.v1.GraphDef.FromString((tmp_path / "out.pb").read_bytes())
        tf.import_graph_def(optimized, name="")
        assert session.run("y:0", {"x:0": 1}) == 7
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run("y:0", {"x:0": -1})
