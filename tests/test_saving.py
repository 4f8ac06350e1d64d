"""TensorFlow reads what anabranch writes."""

import pytest
import tensorflow as tf
from google.protobuf import text_format

import anabranch as ab

v1 = tf.compat.v1


def test_both_forms_of_a_graph_are_the_original(collatz_path, tmp_path):
    original = text_format.Parse(collatz_path.read_text(), v1.GraphDef())
    model = ab.load(collatz_path)
    model.save(tmp_path / "graph.pb")
    model.save(tmp_path / "graph.pbtxt")
    assert v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes()) == original
    assert text_format.Parse((tmp_path / "graph.pbtxt").read_text(), v1.GraphDef()) == original


def test_a_session_model_keeps_its_variables_and_assets(fixtures, tmp_path):
    ab.load(fixtures / "session_model").save(tmp_path / "copy")
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "copy"), clear_devices=True)
        assert session.run("found:0", {"row:0": 150}).tolist() == [450.5, 452.5, 454.5]
        assert session.run("ids:0", {"word:0": ["branch"]}).tolist() == [1]
        assert session.run("labels/Read/ReadVariableOp:0").tolist() == [b"left", b""]


def test_an_object_model_keeps_its_objects(fixtures, tmp_path):
    ab.load(fixtures / "object_model").save(tmp_path / "copy")
    module = tf.saved_model.load(str(tmp_path / "copy"))
    assert module.rate.numpy().tolist() == [2, 3]
    assert module.grow(tf.ones(2))["trips"] == 5


@pytest.mark.parametrize("as_text", [False, True])
def test_a_mutable_table_is_restored(tmp_path, as_text):
    with tf.Graph().as_default(), v1.Session() as session:
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
        tf.identity(table.lookup(tf.constant([7, 8], tf.int64)) * v1.Variable(2.0), "found")
        session.run([table.insert([7], [1.5]), v1.global_variables_initializer()])
        builder = v1.saved_model.Builder(str(tmp_path / "original"))
        builder.add_meta_graph_and_variables(session, ["serve"])
        builder.save(as_text)
    ab.load(tmp_path / "original").save(tmp_path / "copy")
    for name in ["original", "copy"]:
        assert ab.Session(ab.load(tmp_path / name)).run("found:0").tolist() == [3, -2]
