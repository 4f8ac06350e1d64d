"""Single ops against ONNX Runtime, with fixed sizes and with sizes known only at run time."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, compare, floats, oracle, parse, write

import anabranch as ab


def ints(*values):
    return np.int64(values)


def bytes_of(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


IMAGE, STEPS, MATRIX = floats(2, 4, 7, 6), floats(5, 3, 4), floats(6, 4)
F32 = np.float32
LENGTHS = np.int32([5, 2, 0])
TREES = """nodes_treeids = [0, 0, 0, 0, 0, 1, 1, 1], nodes_nodeids = [0, 1, 2, 3, 4, 0, 1, 2],
  nodes_featureids = [0, 0, 2, 0, 0, 3, 0, 0],
  nodes_values = [0.0, 0.0, 0.3, 0.0, 0.0, -0.2, 0.0, 0.0],
  nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
  nodes_truenodeids = [1, 0, 3, 0, 0, 1, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0, 2, 0, 0],
  V_treeids = [0, 0, 0, 1, 1], V_nodeids = [1, 3, 4, 1, 2]"""
CLASSES = "ai.onnx.ml.TreeEnsembleClassifier<" + TREES.replace("V_", "class_")
LINEAR = "coefficients = [1.0, 2.0, 3.0, 4.0, -1.0, 0.5, 0.0, 2.0], intercepts = [0.5, -0.5]"

# The nodes, which give `y` and perhaps `z` and `t` from `x`; `x`; and the other inputs.
CASES = [
    (
        'c = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 1]>(x, w, b) r = Relu(c) '
        "s = Mul(r, k) "
        "n = BatchNormalization(s, b, b, b, v) j = Concat<axis = 1>(n, r) y = GlobalAveragePool(j) "
        "z, t = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(j)",
        IMAGE,
        dict(w=floats(6, 2, 2, 3), b=floats(6), k=floats(6, 1, 1), v=floats(6) ** 2),
    ),
    (
        "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 2], output_padding ="
        " [1, 1]>(x, w)",
        IMAGE,
        dict(w=floats(4, 3, 3, 2)),
    ),
    (
        'y = ConvTranspose<strides = [2], auto_pad = "SAME_UPPER">(x, w)',
        STEPS,
        dict(w=floats(3, 2, 3)),
    ),
    (
        "y = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], strides = [2, 2], "
        "ceil_mode = 1, count_include_pad = 1>(x)",
        IMAGE,
        {},
    ),
    (
        'y = Resize<mode = "cubic">(x, "", s) z = Resize(x, "", s)',
        IMAGE,
        dict(s=F32([1, 1, 1.5, 0.6])),
    ),
    ('y = Resize<mode = "linear", antialias = 1>(x, "", "", s)', IMAGE, dict(s=ints(2, 4, 3, 4))),
    (
        'y = GridSample<mode = "cubic", padding_mode = "reflection">(x, g) z = GridSample(x, g)',
        IMAGE,
        dict(g=floats(2, 3, 3, 2)),
    ),
    (
        "y = RoiAlign<output_height = 2, output_width = 3>(x, r, i) z = "
        'RoiAlign<sampling_ratio = 2, mode = "max">(x, r, i)',
        IMAGE,
        dict(r=F32([[0, 1, 5, 6], [2, 2, 3, 9]]), i=ints(1, 0)),
    ),
    (
        'y = Pad<mode = "reflect">(x, p) z = Pad(x, p) t = Pad<mode = "wrap">(x, p)',
        MATRIX,
        dict(p=ints(2, -1, 3, 1)),
    ),
    (
        "y = Slice(x, s, e, a, k)",
        IMAGE,
        dict(s=ints(-2, 1), e=ints(-99, 2**63 - 1), a=ints(2, -1), k=ints(-2, 2)),
    ),
    (
        "y = Reshape(x, s) z = Expand(x, e) t = Tile(x, r)",
        MATRIX,
        dict(s=ints(0, -1, 2), e=ints(2, 1, 1), r=ints(2, 3)),
    ),
    (
        'y = ScatterND<reduction = "add">(x, i, u) z = GatherND(x, i)',
        STEPS,
        dict(i=ints([-1, 0], [2, -2]), u=floats(2, 4)),
    ),
    (
        'y = ScatterElements<axis = 1, reduction = "max">(x, i, u) z = GatherElements(x, i)',
        MATRIX,
        dict(i=ints([-1, 0], [2, 2]), u=floats(2, 2)),
    ),
    (
        "y, z = TopK<axis = 0, largest = 0>(x, k) t = ArgMax<select_last_index = 1>(x)",
        MATRIX.round(),
        dict(k=ints(3)),
    ),
    ("y, z, t = Unique<sorted = 0>(x)", MATRIX.round(), {}),
    (
        "y = LayerNormalization<axis = 1>(x, s) z = ReduceLogSumExp(x, a) t = Softmax<axis = 0>(x)",
        STEPS,
        dict(s=floats(3, 4), a=ints(-1, 0)),
    ),
    (
        'y, z, t = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, b, n, "", "", p)',
        STEPS,
        dict(w=floats(2, 8, 4), r=floats(2, 8, 2), b=floats(2, 16), n=LENGTHS, p=floats(2, 6)),
    ),
    (
        'y, z = GRU<hidden_size = 2, linear_before_reset = 1, direction = "reverse">(x, w, r,'
        " b, n)",
        STEPS,
        dict(w=floats(1, 6, 4), r=floats(1, 6, 2), b=floats(1, 12), n=LENGTHS),
    ),
    (
        'y, z = GRU<hidden_size = 2, clip = 0.5, activations = ["HardSigmoid", "Softsign"], '
        "activation_alpha = [0.3], activation_beta = [0.4]>(x, w, r, b)",
        STEPS,
        dict(w=floats(1, 6, 4), r=floats(1, 6, 2), b=floats(1, 12)),
    ),
    *(
        (
            "y, z, t = com.microsoft.DynamicQuantizeLSTM<hidden_size = 2, "
            'direction = "bidirectional">(x, w, r, b, "", "", "", "", s, p, s, p)',
            STEPS,
            dict(
                w=bytes_of(np.int8, 2, 4, 8) // 2,
                r=bytes_of(np.int8, 2, 2, 8) // 2,
                b=floats(2, 16),
            )
            | dict(s=abs(floats(*grid)) / 100, p=np.zeros(grid, np.int8)),
        )
        for grid in [(2,), (2, 8)]
    ),
    (
        "y = STFT(x, s, w) z = DFT<onesided = 1>(x, n)",
        floats(2, 16, 1),
        dict(s=np.int64(3), w=floats(8), n=np.int64(8)),
    ),
    (
        "y = MatMulInteger(x, w, a)",
        bytes_of(np.uint8, 3, 1100),
        dict(w=bytes_of(np.uint8, 1100, 5), a=np.uint8(3)),
    ),
    (
        "y = QuantizeLinear<axis = 0>(x, s, p) z = DequantizeLinear<axis = 0>(y, s, p)",
        MATRIX,
        dict(s=abs(floats(6)) / 50, p=bytes_of(np.int8, 6)),
    ),
    (
        "q = QuantizeLinear<output_dtype = 22, block_size = 3, axis = 0>(x, s) y = "
        "DequantizeLinear<block_size = 3, axis = 0>(q, s)",
        MATRIX,
        dict(s=abs(floats(2, 4)) / 5),
    ),
    ("q = Cast<to = 17>(x) y = Cast<to = 1>(q)", MATRIX * 300, {}),
    (
        "y = com.microsoft.FastGelu(x, b) z = com.microsoft.SkipLayerNormalization(x, x, b, b)",
        STEPS,
        dict(b=floats(4)),
    ),
    (
        "y, z = "
        + CLASSES
        + ", class_ids = [0, 1, 2, 1, 0], class_weights = [0.5, 0.4, 0.7, 0.2, 0.3], "
        "classlabels_int64s = [7, 8, 9]>(x)",
        MATRIX,
        {},
    ),
    (
        "y, z = "
        + CLASSES
        + ", class_ids = [0, 0, 0, 0, 0], class_weights = [0.1, 0.4, 0.0, 0.2, 0.5], "
        "classlabels_int64s = [0, 1]>(x)",
        MATRIX,
        {},
    ),
    (
        "y, z = "
        + CLASSES
        + ", class_ids = [0, 0, 0, 0, 0], class_weights = [-1.0, 0.4, 0.1, -0.2, 0.5], "
        'classlabels_int64s = [0, 1], base_values = [0.05], post_transform = "LOGISTIC">(x)',
        MATRIX,
        {},
    ),
    (
        "y = ai.onnx.ml.TreeEnsembleRegressor<"
        + TREES.replace("V_", "target_")
        + ", target_ids = [0, 0, 0, 0, 0], target_weights = [1.0, 2.0, 3.0, 4.0, 5.0], "
        'n_targets = 1, aggregate_function = "AVERAGE">(x)',
        MATRIX,
        {},
    ),
    (
        f"y, z = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_ints = [3, 5], "
        'post_transform = "LOGISTIC">(x) t = ai.onnx.ml.Normalizer<norm = "L1">(z)',
        MATRIX,
        {},
    ),
    (
        "y = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 4], values_floats = [0.5, 2.0], "
        "default_float = 9.0>(x) z = ai.onnx.ml.OneHotEncoder<cats_int64s = [4, 2]>(x)",
        ints(4, 2, 1),
        {},
    ),
]


def model_of(nodes, x, weights):
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model = parse(f"g () => () {{ {nodes} }}", **weights)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", kind, None))
    given = {name for node in model.graph.node for name in node.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "yzt" if name in given)
    return model


@pytest.mark.parametrize(("nodes", "x", "weights"), CASES, ids=[case[0][:40] for case in CASES])
def test_an_op_agrees_with_onnx_runtime(tmp_path, nodes, x, weights):
    path, model = tmp_path / "model.onnx", model_of(nodes, x, weights)
    onnx.save(model, path)
    assert compare(path, {"x": x}).explain() == []

    # Now the sizes of `x` and all the weights are fed.
    model.graph.input[0].name = "flat"
    model.graph.input.append(onnx.helper.make_tensor_value_info("sizes", 7, [x.ndim]))
    model.graph.node.insert(0, onnx.helper.make_node("Reshape", ["flat", "sizes"], ["x"]))
    onnx.save(model, path)
    feeds, reference = {"flat": x.ravel(), "sizes": ints(*x.shape)}, oracle(path)
    fetches = [output.name for output in model.graph.output]
    results = ab.Session(ab.load(path), "interpreter").run(fetches, feeds | weights)
    assert_same(results, reference.run(fetches, feeds))


def test_float16_arithmetic_is_rounded_once(tmp_path):
    text = "g (float16 x) => (float16 y) { sum = Add(x, one) y = Sub(sum, one) }"
    session = ab.Session(ab.load(write(tmp_path, text, one=np.float16(1))))
    assert session.run("y", {"x": 2**-12}) == 2**-12


def test_the_faint_bins_of_a_windowed_frame_have_a_phase(tmp_path):
    text = "g (float[1, 20, 1] x) => (float[1, 1, 11, 2] y) { y = STFT(x, step, window) }"
    window = F32(np.hanning(21)[:-1])
    session = ab.Session(ab.load(write(tmp_path, text, step=np.int64(5), window=window)))
    real, imaginary = session.run("y", {"x": np.full((1, 20, 1), 0.3, F32)})[0, 0].T
    exact = np.fft.rfft(np.float64(F32(0.3)) * window.astype(float))
    np.testing.assert_allclose(real + 1j * imaginary, exact, rtol=1e-5, atol=1e-14)


def test_an_index_out_of_range_names_its_node(tmp_path):
    text = "g (int64[1] i) => (float[1] y) { [pick] y = Gather(w, i) }"
    with pytest.raises(ab.Error, match=r"pick.*out of range"):
        ab.Session(ab.load(write(tmp_path, text, w=floats(3)))).run("y", {"i": [-4]})


def test_seeded_draws_differ_between_runs_but_not_between_sessions(tmp_path):
    text = "g () => (float[4000] y) { y = RandomNormal<shape = [4000], mean = 3.0, seed = 1.0>() }"
    model = ab.load(write(tmp_path, text))
    session = ab.Session(model)
    first, second = session.run("y"), session.run("y")
    assert (first.mean(), first.std()) == pytest.approx((3, 1), abs=0.1)
    assert (first != second).any()
    assert (first == ab.Session(model).run("y")).all()
