"""TensorFlow imports and runs what `export` and saved gradients write."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab
from anabranch._core import apply
from anabranch._native import Library, Prim

v1 = tf.compat.v1
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
IR = Path(__file__).parent.parent / "crates/core/ir/src"
SOURCE = (IR / "prim.rs").read_text() + (IR / "elementwise.rs").read_text()


def members(enum):
    """The names in one of the IR's tables, so that a new primitive cannot be left out."""
    table = re.search(rf"^    {enum} {{(.*?)}}$", SOURCE, re.MULTILINE | re.DOTALL)[1]
    return re.findall(r'= "(\w+)"', table)


def uses(x, y):
    """A name, a primitive and its operands, given two arrays of shape [2, 3]."""
    one, wide = np.int64(1), apply(Prim.concat(0), x, y)
    image = apply(Prim.reshape(), wide, np.array([1, 2, 3, 2]))
    three = apply(Prim.gather(0), y, np.array([1, 0, 1]))
    yield from ((name, Prim.elementwise(name), x) for name in members("Unary"))
    for name in members("Binary") + members("Compare"):
        yield name, Prim.elementwise(name), x, y
    yield from ((f"to_{dtype}", Prim.cast(dtype), y) for dtype in DTYPES)
    yield from ((f"as_{dtype}", Prim.bitcast(dtype), y) for dtype in INTEGERS)
    for op in members("Reduction"):
        yield f"reduce_{op}", Prim.reduce(op, [1]), x
        yield f"arg_{op}", Prim.arg_reduce(op, 1, "int32"), x
        yield f"running_{op}", Prim.cumulative(op, 1), x
        yield f"exclusive_{op}", Prim.cumulative(op, 0, reverse=True, exclusive=True), x
    for combine in members("Combine"):
        yield f"scatter_{combine}", Prim.scatter(combine, 0), x, np.array([1, 0]), y
        yield f"lenient_{combine}", Prim.scatter(combine, 0, True), x, np.array([1, 5, 0]), three
        yield f"update_{combine}", Prim.update_slice(combine, 0, 2), wide, y, one
    if x.dtype != bool:
        yield from (("matmul", Library.contract([(axis, axis)], []), x, y) for axis in (0, 1))
        yield "batch_matmul", Library.contract([(3, 3)], [(0, 0), (1, 1)]), image, image
    yield from (("softmax", Prim.softmax(log), x) for log in (False, True))
    yield "zeros_like", Prim.zeros_like(), x
    yield "transpose", Prim.transpose([1, 0]), x
    yield "select", Prim.select(), np.array([True, False, True]), x, y
    yield "broadcast", Prim.broadcast(), x, np.array([2, 2, 3])
    yield "pad", Library.pad([(1, 0, 0), (0, 2, 0)]), x, np.ones((), x.dtype)
    yield "reverse", Prim.slice(1, -1), x, one + 1, one + 1
    yield "slice", Prim.slice(1), x, one, one
    yield "gather", Prim.gather(1, lenient=True), x, np.array([2, 7, -1])
    yield "non_zero", Prim.non_zero(), apply(Prim.reshape(), x, np.array([-1]))


def of_derivatives(x, y):
    """A convolution, and the primitives that only derivatives make: its two, and their sums."""

    def convolved(image, weights):
        slides = [(1, 1, (0, 0)), (1, 1, (1, 1))]
        return apply(Library.convolve(slides), image, weights) + image + weights[0, 0, 0]

    wide = apply(Prim.concat(0), x, y)
    result, pullback = ab.vjp(convolved, wide.reshape(1, 2, 3, 2), wide.reshape(1, 3, 2, 2))
    return dict(zip(["conv", "by_image", "by_filter"], [result, *pullback(result)], strict=True))


def every_result(x, y):
    results = of_derivatives(x, y) if x.dtype.name in FLOATS else {}
    for number, (name, op, *operands) in enumerate(uses(x, y)):
        try:
            results[f"n{number}_{name}"] = apply(op, *operands)
        except (ab.Error, TypeError):
            continue  # The primitive is not defined on this dtype.
    return results


def samples(name):
    dtype = tf.as_dtype(name).as_numpy_dtype
    if name in INTEGERS:
        low, high = np.iinfo(name).min, np.iinfo(name).max
        return np.array([[low, 0, high], [3, low + 7, 2]], dtype), np.array(
            [[3, 1, 2], [high, 5, 70]], dtype
        )
    x, y = np.array([[0.5, 0, -1.75], [3, -0.25, 2]]), np.array([[1.5, 2, 0.5], [1, 3, 0.75]])
    return (x + 0.5j * y if "complex" in name else x).astype(dtype), y.astype(dtype)


def on_tensorflow(model, path, fetches, feeds):
    model.save(path)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run(fetches, feeds)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_primitive_runs_in_tensorflow(dtype, tmp_path):
    x, y = samples(dtype)

    expected = ab.jit(every_result, engine="interpreter")(x, y)
    assert len(expected) > 40
    fetches = {name: f"{name}:0" for name in expected}
    got = on_tensorflow(
        ab.export(every_result, x, y), tmp_path / "m.pb", fetches, {"x:0": x, "y:0": y}
    )
    tolerance = {"float16": 4e-3, "bfloat16": 4e-2}.get(dtype, 1e-5)

    def agree(ours, theirs):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return False
        if ours.dtype.kind in "biu":
            return np.array_equal(ours, theirs)
        wide = [array.astype(complex) for array in (ours, theirs)]
        return np.allclose(*wide, tolerance, tolerance, equal_nan=True)

    pairs = {name: (np.asarray(value), got[name]) for name, value in expected.items()}
    assert {name: pair for name, pair in pairs.items() if not agree(*pair)} == {}


def ragged(values):
    return tf.RaggedTensor.from_row_lengths(values, [1, 0, 3])


def rows_as_weights(x):
    rows = ragged(tf.constant([1.0, 2, 3, 4], x.dtype))
    return tf.map_fn(lambda row: tf.sin(x * tf.reduce_sum(row)), rows, fn_output_signature=x.dtype)


def rows_as_indices(x):
    def bag(row):
        return tf.tanh(tf.reduce_sum(tf.gather(x, row), 0))

    return tf.map_fn(bag, ragged(tf.constant([3, 0, 2, 0])), fn_output_signature=x.dtype)


def rows_of_ragged_rows(x):
    def each(function, rows):
        return tf.map_fn(function, rows, fn_output_signature=x.dtype)

    def bag(row):
        return tf.reduce_sum(tf.gather(x, row) ** 2)

    ids = tf.ragged.constant([[[0], [1, 3]], [[2, 2]]])
    return each(lambda rows: tf.sin(tf.reduce_sum(each(bag, rows))), ids)


def differentiated_rows(x):
    def total(row):
        return tf.reduce_sum(tf.sin(row), 0) ** 2

    return tf.map_fn(total, ragged(x), fn_output_signature=x.dtype)


def ragged_results(x):
    spec = tf.RaggedTensorSpec([None, 2], x.dtype, ragged_rank=0)
    return tf.map_fn(lambda row: row * row, ragged(x), fn_output_signature=spec).values ** 2


def sparse_rows(x):
    batch = tf.sparse.from_dense(tf.constant(np.arange(16.0).reshape(2, 2, 4) % 3))

    def product(a):
        return tf.sin(tf.sparse.sparse_dense_matmul(a, x))

    return tf.map_fn(product, batch, fn_output_signature=x.dtype)


@pytest.mark.parametrize(
    "function",
    [
        rows_as_weights,
        rows_as_indices,
        rows_of_ragged_rows,
        differentiated_rows,
        ragged_results,
        sparse_rows,
    ],
)
def test_gradients_through_ragged_and_sparse_rows(function, tmp_path):
    feeds, path = {"x:0": np.linspace(-1, 2, 8).reshape(4, 2)}, tmp_path / "m.pb"
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(feeds["x:0"]))
        y = function(x)
    expected = tf.convert_to_tensor(tape.gradient(y, x))
    with tf.Graph().as_default() as graph:
        tf.identity(function(v1.placeholder(tf.float64, [4, 2], "x")), "y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    model = ab.load(path)
    [name] = model.add_gradients("y", "x")
    np.testing.assert_allclose(ab.Session(model).run(name, feeds), expected)
    np.testing.assert_allclose(on_tensorflow(model, path, name, feeds), expected)
    np.testing.assert_allclose(ab.Session(ab.load(path)).run(name, feeds), expected)
