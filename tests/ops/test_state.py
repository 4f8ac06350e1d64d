"""Tables, quantized variables and private resources: in checkpoints, and from call to call."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from pairs import Pair, opened

import anabranch as ab

v1, raw, lookup = tf.compat.v1, tf.raw_ops, tf.lookup.experimental
QUANTIZED = [tf.qint8, tf.quint8, tf.qint32]
NUMBERS = np.arange(-20, 30) * 16 + 3


def through_a_checkpoint(graph, change, observed, folder):
    """What each side sees in a checkpoint that the other saved after `change`."""
    with graph.as_default():
        saver = v1.train.Saver(sharded=True).saver_def
    ours, theirs = opened(graph, allow_files=folder), v1.Session(graph=graph)
    for name, writer, reader in [
        ("ours", ours, theirs),
        ("theirs", theirs, opened(graph, allow_files=folder)),
    ]:
        path = {saver.filename_tensor_name: str(folder / name)}
        for op in change:
            writer.run([], targets=[op.name]) if writer is ours else writer.run(op)
        writer.run(saver.save_tensor_name, path)
        if reader is theirs:
            reader.run(saver.restore_op_name, path)
        else:
            reader.run([], path, targets=[saver.restore_op_name])
        yield reader.run(observed.name)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("keys", [NUMBERS, NUMBERS.astype(np.int32), NUMBERS.astype(bytes)])
@pytest.mark.parametrize("default", [-1.0, [-1.0, -1.0]])
def test_tables_pass_through_checkpoints_both_ways(is_dense, keys, default, tmp_path):
    if keys.dtype == np.int32 and (default != -1 or is_dense):
        keys = keys.astype(np.int64) << 33
    values = np.multiply.outer(np.arange(len(keys)), -np.float32(default)).astype(np.float32)
    with tf.Graph().as_default() as graph:
        keys = tf.constant(keys)
        types = keys.dtype, tf.float32, default
        if is_dense:
            table = lookup.DenseHashTable(*types, keys[0], keys[1], initial_num_buckets=4, name="t")
        else:
            table = lookup.MutableHashTable(*types, name="t")
        change = [table.insert(keys[2:], values[2:]), table.remove(keys[2:9])]
        found = table.lookup(keys[2:])
    values[2:9] = -1
    for seen in through_a_checkpoint(graph, change, found, tmp_path):
        np.testing.assert_array_equal(seen, values[2:])


def test_a_dense_table_exports_its_buckets():
    def exported(keys):
        table = lookup.DenseHashTable(tf.int64, tf.int64, 0, -1, -2, initial_num_buckets=4)
        with tf.control_dependencies([table.insert(keys, 2 * keys)]):
            return list(table.export())

    assert Pair(exported, tf.int64).check(np.int64([3, 11, 19, 4, -7]))
    assert not Pair(exported, tf.int64).check(np.int64([3, -2]))


def quantized(dtype):
    return tf.constant(np.array([1, 2, 100], dtype.as_numpy_dtype), dtype)


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantized_variables_pass_through_checkpoints_both_ways(dtype, tmp_path):
    with tf.Graph().as_default() as graph:
        variable = v1.Variable(quantized(dtype), name="q")
        value = raw.Dequantize(input=variable, min_range=0.0, max_range=1e9, mode="SCALED")
    theirs, ours = through_a_checkpoint(graph, [variable.initializer], value, tmp_path)
    np.testing.assert_allclose(ours, theirs, 1e-6)
    assert (
        tf.train.load_checkpoint(str(tmp_path / "ours")).get_variable_to_dtype_map()["q"] == dtype
    )


def saved(module, folder, **options):
    tf.saved_model.save(module, folder, module.f, tf.saved_model.SaveOptions(**options))
    return ab.load(folder)


def result_in_tensorflow(folder):
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        return session.run(signature["serving_default"].outputs["output_0"].name)


@pytest.mark.parametrize("rewrite", [lambda model: model, ab.Model.optimize, ab.Model.freeze])
def test_a_saved_model_keeps_a_quantized_variable(rewrite, tmp_path):
    module = tf.Module()
    module.q = tf.Variable(quantized(tf.qint8), trainable=False)
    module.f = tf.function(lambda: tf.quantization.dequantize(module.q, -1.0, 1.0), [])
    rewrite(saved(module, tmp_path / "a")).save(tmp_path / "b")
    np.testing.assert_allclose(result_in_tensorflow(tmp_path / "b"), module.f())


@pytest.mark.parametrize("with_tables", [False, True])
def test_a_saved_model_without_a_saver_is_restored_from_its_objects(with_tables, tmp_path):
    module, key = tf.Module(), tf.constant([7], tf.int64)
    # All three are named "Variable".
    module.variables_ = [tf.Variable(2.0), tf.Variable(3.0), tf.Variable(5.0)]
    module.tables = [
        lookup.MutableHashTable(tf.int64, tf.float32, 0.0),
        lookup.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2, initial_num_buckets=8),
    ][: 2 * with_tables]
    for table in module.tables:
        table.insert(key, [100.0])
    a, _, c = module.variables_
    module.f = tf.function(lambda: c - a + sum(it.lookup(key)[0] for it in module.tables), [])
    model = saved(module, tmp_path / "a", experimental_skip_saver=True)
    model.save(tmp_path / "b")
    for copy in [model, pickle.loads(pickle.dumps(model)), ab.load(tmp_path / "b")]:
        assert ab.Session(copy).signature()()["output_0"] == module.f()
    assert result_in_tensorflow(tmp_path / "b") == module.f()


def table_size(key, **sharing):
    table = raw.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, **sharing, name="it")
    raw.LookupTableInsertV2(table_handle=table, keys=np.int64([key]), values=np.int64([0]))
    return raw.LookupTableSizeV2(table_handle=table)


def queue_size(key, **sharing):
    queue = raw.FIFOQueueV2(component_types=[tf.int64], **sharing, name="it")
    raw.QueueEnqueueV2(handle=queue, components=[np.int64(key)])
    return raw.QueueSizeV2(handle=queue)


@pytest.mark.parametrize("size", [table_size, queue_size])
@pytest.mark.parametrize("names", [("", ""), ("it", ""), ("it", "it")])
def test_functions_share_only_the_resources_that_they_name(size, names):
    def sizes():
        first = tf.function(lambda: size(1, shared_name=names[0]))()
        with tf.control_dependencies([first]):
            return first, tf.function(lambda: size(2, shared_name=names[1]))()

    pair = Pair(sizes)
    assert pair.check() and pair.check()
