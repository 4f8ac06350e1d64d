"""What saved models hold besides arithmetic: pipelines, generators, files and more."""

import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from harness import assert_same, floats, i32, ints
from pairs import opened

import anabranch as ab

v1, raw, Dataset = tf.compat.v1, tf.raw_ops, tf.data.Dataset


def saved(folder, function, module=None):
    """A function without inputs, as it runs here from a SavedModel and as it runs in TensorFlow."""
    module = module or tf.Module()
    module.f = tf.function(lambda: tf.nest.flatten(function()), input_signature=[])
    tf.saved_model.save(module, folder, signatures=module.f)
    signature = ab.Session(ab.load(folder), allow_files=folder).signature()
    theirs = module.f.get_concrete_function()
    return lambda: [
        (got := signature())["output_0"],
        *(got[f"output_{i}"] for i in range(1, len(got))),
    ], theirs


def flattened(dataset):
    """All numbers in order, with -1 after each element."""
    step = lambda all_, x: tf.concat([all_, tf.reshape(tf.cast(x, tf.int64), [-1]), [-1]], 0)  # noqa: E731
    return dataset.reduce(tf.zeros([0], tf.int64), step)


def test_pipelines_give_tensorflows_elements_in_its_order(tmp_path):
    def pipelines():
        numbers = Dataset.range(11)
        ragged = Dataset.from_tensor_slices(tf.ragged.range([2, 0, 3]))
        windows = [
            numbers.window(*it) for it in [(3, 2, 1, True), (3, 5, 2, False), (2, 1, 3, True)]
        ]
        datasets = [
            numbers.shuffle(4, seed=1).repeat(3),
            numbers.shuffle(20, seed=2, reshuffle_each_iteration=False).repeat(2),
            numbers.shuffle(5, seed=3).cache().repeat(2),
            numbers.map(tf.range).padded_batch(4, padding_values=np.int64(7)),
            numbers.map(tf.range).padded_batch(3, [12], drop_remainder=True),
            *(it.flat_map(lambda window: window.batch(9)) for it in windows),
            numbers.interleave(lambda n: Dataset.range(n % 4).map(lambda k: 10 * n + k), 3, 2),
            numbers.shard(3, 1).enumerate().map(tf.multiply),
            numbers.map(lambda n: n * n % 7).unique(),
            numbers.batch(4, num_parallel_calls=2).apply(
                tf.data.experimental.assert_cardinality(3)
            ),
            ragged.batch(2).map(lambda rows: rows.to_tensor()),
        ]
        return [flattened(it) for it in datasets], [it.cardinality() for it in windows]

    ours, theirs = saved(tmp_path, pipelines)
    assert_same(ours(), theirs(), "pipelines")


def test_a_generator_draws_tensorflows_numbers_from_call_to_call(tmp_path):
    module = tf.Module()
    generator = module.generator = tf.random.Generator.from_seed(6)
    counts, chances = [5.0, 400, 90, 0, 7], [[0.3, 0.4, 0.97, 0.5, 1], [0.8, 0.7, 0.01, 0, 0.5]]
    lows, highs = np.array([-2, -0.5, 3, -np.inf]), np.array([1, 0.4, 9, -1])

    def draws():
        state = {"resource": generator.state.handle, "algorithm": 1, "shape": [3]}
        return (
            generator.binomial([6, 2, 5], counts, chances),
            raw.StatefulStandardNormalV2(**state),
            raw.StatefulUniformInt(**state, minval=2, maxval=90),
            tf.random.stateless_binomial([3, 2, 5], [1, 2], counts, chances),
            [
                tf.random.stateless_parameterized_truncated_normal(
                    [2, 4], [1, 2], dtype(0), dtype(1), dtype(lows), dtype(highs)
                )
                for dtype in (np.float32, np.float64)
            ],
            raw.ParameterizedTruncatedNormal(
                shape=[4, 2],
                means=0.0,
                stdevs=1.0,
                minvals=np.float32(lows),
                maxvals=np.float32(highs),
                seed=1,
            ),
            generator.uniform([2]),
        )

    ours, theirs = saved(tmp_path, draws, module)
    for call in range(2):
        assert_same(ours(), theirs(), f"call {call}")


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_rounds_as_tensorflow_does(name, tmp_path):
    dtype = getattr(tf.dtypes.experimental, name)
    halves = np.arange(0, 1 << 16, 16, dtype=np.uint16).view(np.float16).astype(np.float32)

    def rounded():
        narrow = tf.cast(halves, dtype)
        return [
            tf.cast(it, tf.float32)
            for it in (narrow, tf.constant(1.5, dtype), tf.constant([2, -3], dtype))
        ]

    ours, theirs = saved(tmp_path, rounded)
    for got, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_array_equal(got, expected)
    with tf.Graph().as_default() as graph:
        tf.equal(*[tf.cast(halves, dtype)] * 2, name="same")
    with pytest.raises(ab.Error, match=f"Equal does not take {name}"):
        opened(graph).run("same:0")


def test_save_and_restore_share_files_with_tensorflow(tmp_path):
    x, words = floats(4, 3), tf.constant([b"a", b"bc"])

    def save(name):
        parts = {"tensor_names": ["x", "x", "words"], "data": [x[:1], x[1:], words.numpy()]}
        slices = ["4 3 0,1:-", "4 3 1,3:-", ""]
        return raw.SaveSlices(filename=str(tmp_path / name), shapes_and_slices=slices, **parts)

    def restore(name):
        file = {"file_pattern": str(tmp_path / name)}
        part = raw.RestoreSlice(**file, tensor_name="x", shape_and_slice="4 3 -:1,2", dt=tf.float32)
        return part, raw.Restore(**file, tensor_name="words", dt=tf.string)

    save("theirs")
    with tf.Graph().as_default() as graph:
        saving, restored = save("ours").name, [y.name for y in restore("theirs")]
    for fetches, targets in (restored, []), ([], [saving]):
        with pytest.raises(ab.Error, match="allow"):
            opened(graph).run(fetches, targets=targets)
    results = opened(graph, allow_files=tmp_path).run(restored, targets=[saving])
    for seen in results, [y.numpy() for y in restore("ours")]:
        assert_same(seen, [x[:, 1:], words.numpy()], "restored")


def test_functions_are_the_signatures_of_a_model_that_has_none(tmp_path):
    module, offset = tf.Module(), tf.constant([1.0, 2.0])
    module.w = tf.Variable(3.0)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    module.scale = tf.function(
        lambda X: {"y": X * module.w + offset, "b": -X}, [tf.TensorSpec([2])]
    )
    module.find = tf.function(lambda key: module.table[key], [tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, tmp_path)
    session = ab.Session(ab.load(tmp_path))
    scaled = session.signature("scale")(X=[1.0, 2.0])
    assert {key: y.tolist() for key, y in scaled.items()} == {"y": [4, 8], "b": [-1, -2]}
    assert session.signature("find")(key=["b", "a"])["output_0"].tolist() == [-1, 7]


@pytest.mark.parametrize(
    ("mode", "order"), [("lstm", [0, 1, 2, 3]), ("gru", [1, 0, 2]), ("rnn_tanh", [0])]
)
def test_cudnn_layers_are_those_of_keras(mode, order):
    """Two layers in both directions, on examples of different lengths."""
    x, lengths = floats(2, 4, 3), i32([4, 2])
    kind = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU, "rnn_tanh": keras.layers.SimpleRNN}[
        mode
    ]
    layers = [
        keras.layers.Bidirectional(kind(5, return_sequences=True, unroll=True)) for _ in range(2)
    ]
    matrices, biases = [], []
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(x))
        examples = [watched[at : at + 1, :length] for at, length in enumerate(lengths)]
        for layer in layers:
            layer.build(examples[0].shape)
            layer.set_weights([floats(*it.shape) / 2 for it in layer.weights])
            examples = [layer(it) for it in examples]
            for side in layer.forward_layer, layer.backward_layer:
                kernel, recurrent, bias = side.get_weights()
                bias = bias if bias.ndim == 2 else np.stack([bias / 2] * 2)
                gates = lambda it: [np.split(it, len(order))[gate] for gate in order]  # noqa: E731
                matrices += gates(kernel.T) + gates(recurrent.T)
                biases += gates(bias[0]) + gates(bias[1])
        y = tf.concat([tf.pad(it, [[0, 0], [0, 4 - it.shape[1]], [0, 0]]) for it in examples], 0)
    with tf.Graph().as_default() as graph:
        options = {"rnn_mode": mode, "direction": "bidirectional"}
        sizes = {"num_layers": 2, "num_units": 5, "input_size": 3}
        params = raw.CudnnRNNCanonicalToParams(**sizes, weights=matrices, biases=biases, **options)
        again = raw.CudnnRNNParamsToCanonical(
            **sizes, params=params, num_params=len(biases), **options
        )
        fed, zeros = v1.placeholder(tf.float32, x.shape, "x"), np.zeros((2, 4, 5), "f")
        state = {"input_h": zeros, "input_c": zeros, "sequence_lengths": lengths}
        output = raw.CudnnRNNV3(input=fed, params=params, time_major=False, **state, **options)[0]
        fetches = [output, *tf.gradients(output, fed), *again.weights, *again.biases]
    results = opened(graph).run([it.name for it in fetches], {"x:0": x})
    assert_same(results, [y, tape.gradient(y, watched), *matrices, *biases], mode)


def test_tflite_takes_a_list_whose_batch_the_input_fixes(tmp_path):
    def running_sums(x):
        def step(at, total, sums):
            return at + 1, total + x[:, at], sums.write(at, total + x[:, at])

        start = [0, x[:, 0] * 0, tf.TensorArray(tf.float32, 3, element_shape=[None, 2])]
        return tf.identity(tf.while_loop(lambda at, *_: at < 3, step, start)[2].stack(), "y")

    with tf.Graph().as_default() as graph:
        running_sums(v1.placeholder(tf.float32, [None, 3, 2], "x"))
    definition, x = graph.as_graph_def(), floats(4, 3, 2)
    definition.node[0].attr["shape"].shape.dim[0].size = len(x)
    source = tf.io.write_graph(definition, str(tmp_path), "graph.pb", as_text=False)
    fixed = ab.load(source).optimize(keep=["y"])
    fixed.save(tmp_path / "fixed.pb")
    converter = v1.lite.TFLiteConverter.from_frozen_graph(str(tmp_path / "fixed.pb"), ["x"], ["y"])
    assert converter.convert()
    np.testing.assert_allclose(
        ab.Session(fixed).run("y:0", {"x:0": x}), x.cumsum(1).swapaxes(0, 1), 1e-5
    )


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
def test_weights_take_memory_once_and_outlive_their_files(tmp_path):
    module, x = tf.Module(), ints(0, 3, 4, 4096).astype("f")
    module.w = tf.Variable(weights := ints(0, 3, 4096, 3072).astype("f"))
    module.f = tf.function(lambda x: x @ module.w, [tf.TensorSpec(x.shape)])
    tf.saved_model.save(module, tmp_path, signatures=module.f)
    before = resident_bytes()
    model = ab.load(tmp_path)
    for shard in (tmp_path / "variables").iterdir():
        shutil.copyfile(tmp_path / "saved_model.pb", shard)
    signature = ab.Session(model).signature()
    result = signature(x=x)["output_0"]
    assert resident_bytes() - before < 1.6 * weights.nbytes
    np.testing.assert_array_equal(result, x @ weights)
