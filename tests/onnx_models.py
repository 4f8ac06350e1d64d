"""ONNX models from their text form, and ONNX Runtime as their oracle."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import anabranch as ab

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=21, **weights):
    domains = f'"" : {opset}, "ai.onnx.ml" : 3, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]>\n{text}")
    tensors = (onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def write(folder, text, opset=21, **weights):
    path = folder / "model.onnx"
    onnx.save(parse(text, opset, **weights), path)
    return path


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def oracle(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def assert_same(actual, expected, tolerance=1e-4):
    for got, want in zip(actual, expected, strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def compare(path, *runs, engine="native"):
    """Checks each of `runs`, which are feeds, and gives the call that made them."""
    reference = oracle(path)
    fetches = [output.name for output in reference.get_outputs()]
    call = ab.Session(ab.load(path), engine).compile(fetches, list(runs[0]))
    for feeds in runs:
        feeds = {name: np.asarray(value) for name, value in feeds.items()}
        assert_same(call(*feeds.values()), reference.run(fetches, feeds))
    return call
