"""Traced functions written as ONNX, which ONNX Runtime and anabranch itself then run."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, floats, oracle, write

import anabranch as ab
import anabranch.numpy as anp

X, N = floats(3, 4), np.int32(3)
ODD = np.float32([np.nan, -np.inf, np.inf, -0.0, 2.5, -3e9, 3e9, 1e-9])


def nested_loops(x, n):
    def outer(i, x):
        inner = ab.fori_loop(0, i + 1, lambda _, y: anp.sin(y) * x, x)
        return ab.cond(inner.sum() > 0, lambda: inner, lambda: anp.tanh(inner))

    return ab.fori_loop(0, n, outer, x).sum()


def one_loop(x, n):
    return ab.fori_loop(0, n, lambda _, y: anp.sin(y), x).sum()


def nested_branches(x, depth=8):
    """Deep enough for its gradient to pass values on in lists of mixed type."""
    deeper = nested_branches if depth else lambda y, _: y
    return ab.cond(x > -1, lambda: deeper(anp.sin(x), depth - 1) * x, lambda: x)


def choice(x, n):
    return [ab.switch(n - k, [anp.sin, anp.cos, anp.exp], x) for k in range(1, 4)]


def doubles(x):
    functions = [
        "tan",
        "sinh",
        "cosh",
        "arcsinh",
        "arctanh",
        "arcsin",
        "arccos",
        "arctan",
        "expm1",
        "log1p",
    ]
    return [getattr(anp, name)(x) for name in functions] + [
        anp.arctan2(x, x[::-1]),
        anp.arccosh(x + 2),
    ]


def integers(x):
    y = x[::-1]
    return [
        x // y,
        x % y,
        x**3,
        -x,
        x >> (y & 7),
        x << (y & 7),
        ~x ^ y,
        x.max(),
        anp.cumsum(x),
        anp.where(x < y, x, y),
    ]


def indexing(x, n):
    picks = anp.array([2, 0, 2])
    updated = x.at[picks].add(x), x.at[:, ::2].set(1.0), x.at[n - 2].add(2.0)
    return [*updated, x[::-1, picks], anp.sort(x, axis=0), anp.cumprod(x, axis=1), x @ x.T]


CASES = {
    "loops": (nested_loops, X, N),
    "gradient": (ab.grad(nested_loops), X, N),
    "gradient of no trips": (ab.grad(nested_loops), X, np.int32(0)),
    "second gradient": (ab.grad(lambda x, n: ab.grad(one_loop)(x, n).sum()), X, N),
    "gradient of branches": (ab.grad(lambda x: nested_branches(x)), np.float32(1.2)),
    "scan": (lambda x: ab.scan(lambda c, row: (c + row, c * row), x[0], x), X),
    "switch": (choice, X, N),
    "doubles": (doubles, np.float64([-0.9, -1e-12, 0, 0.3, 0.99])),
    "complex inside": (lambda x, n: abs(ab.fori_loop(0, n, lambda _, z: z * z + x, x * 1j)), X, N),
    "hypot's gradient": (ab.grad(lambda x: anp.hypot(x, x[::-1]).sum()), X),
    "halves": (lambda x: (anp.exp(x) * x).sum(0), X.astype(np.float16)),
    "indexing": (indexing, X, N),
    "indexing's gradient": (ab.grad(lambda x, n: sum((y * y).sum() for y in indexing(x, n))), X, N),
    "not finite": (
        lambda x: (x.astype("int32"), x.max(), anp.argsort(x), x % 2, anp.expm1(x)),
        ODD,
    ),
    **{
        kind: (integers, np.array([-100, 7, -3, 101]).astype(kind))
        for kind in ("int8", "uint16", "uint32", "int64", "uint64")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_traced_function_runs_the_same_from_its_file(tmp_path, name):
    function, *args = CASES[name]
    path, model = tmp_path / "model.onnx", ab.export(function, *args)
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    reference = oracle(path)
    feeds = {it.name: np.asarray(arg) for it, arg in zip(reference.get_inputs(), args, strict=True)}
    expected = ab.jit(function, engine="interpreter")(*args)
    expected = expected if isinstance(expected, list | tuple) else [expected]
    tolerance = {"doubles": 1e-12, "halves": 1e-2}.get(name, 1e-4)
    assert_same(reference.run(None, feeds), expected, tolerance)
    fetches = [output.name for output in reference.get_outputs()]
    assert_same(ab.Session(ab.load(path), "interpreter").run(fetches, feeds), expected, tolerance)


def test_a_tape_is_a_scan_output(tmp_path):
    ab.export(ab.grad(one_loop), X, N).save(tmp_path / "model.onnx")
    forward = next(
        it for it in onnx.load(tmp_path / "model.onnx").graph.node if it.op_type == "Loop"
    )
    assert len(forward.output) > len(forward.input) - 2
    assert "Concat" not in {node.op_type for node in forward.attribute[0].g.node}


def test_the_gradients_of_convolutions_are_written(tmp_path):
    text = """g (float[N, 4, 5, 5] x) => (float[N, 2, ?, ?] y) {
      c = Conv<group = 2, strides = [2, 1], pads = [1, 0, 1, 1]>(x, w)
      y = MaxPool<kernel_shape = [2, 2]>(c)
    }"""
    model, feeds = ab.load(write(tmp_path, text, w=floats(2, 2, 3, 2))), {"x": floats(2, 4, 5, 5)}
    names = ["y", *model.add_gradients("y", ["x", "w"])]
    model.save(tmp_path / "out.onnx")
    assert_same(
        oracle(tmp_path / "out.onnx").run(names, feeds), ab.Session(model).run(names, feeds)
    )


def test_a_failed_check_stops_the_run(tmp_path):
    def checked(x):
        ab.check(x > 0, "x must be positive")
        return x

    ab.export(checked, np.float32(1)).save(tmp_path / "model.onnx")
    session = oracle(tmp_path / "model.onnx")
    assert session.run(None, {"x": np.array(2, np.float32)}) == [2]
    with pytest.raises(Exception, match="x must be positive"):
        session.run(None, {"x": np.array(-2, np.float32)})


@pytest.mark.parametrize("index", [-9, -4, 3, 9])
def test_an_index_out_of_range_stops_the_run(index, tmp_path):
    ab.export(lambda x, i: x[i], X, N).save(tmp_path / "model.onnx")
    session = oracle(tmp_path / "model.onnx")
    assert_same(session.run(None, {"x": X, "i": np.array(-3, np.int32)}), [X[-3]])
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"x": X, "i": np.array(index, np.int32)})


def test_a_variable_is_written_as_its_value_unless_it_changes(tmp_path):
    path, v = tmp_path / "model.onnx", ab.Variable(np.float32(5))
    ab.export(lambda x: x * v.value, X).save(path)
    before = path.read_bytes()
    assert_same(oracle(path).run(None, {"x": X}), [X * 5])
    with pytest.raises(ab.Error, match="write to a variable"):
        ab.export(lambda x: (v.assign(x.sum()), x)[1], X).save(path)
    assert path.read_bytes() == before


def test_a_saved_model_is_written_by_its_signature(tmp_path):
    v = ab.Variable(np.float32(2))
    ab.export(lambda x, n: one_loop(x * v.value, n), X, N).save(tmp_path / "saved")
    model, expected = ab.load(tmp_path / "saved"), [one_loop(X * 2, N)]
    model.save(tmp_path / "model.onnx")
    assert_same(
        oracle(tmp_path / "model.onnx").run(["output"], {"x": X, "n": np.array(N)}), expected
    )
    assert_same(ab.as_function(model)(X, N), expected)


def test_what_onnx_lacks_is_named_and_leaves_no_file(tmp_path):
    with pytest.raises(ab.Error, match="svd cannot be written as ONNX"):
        ab.export(lambda x: anp.linalg.svd(x)[1], X).save(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
