"""If, Loop, Scan, functions, sequences and optionals, and derivatives through them."""

import pickle

import numpy as np
import pytest
from onnx_models import assert_same, compare, floats, oracle, write

import anabranch as ab

LOOP = """
g (int64 limit, bool starts, float[2] x) => (float[2] y, float[?, 2] ys) {
  ten = Constant<value = float {10}>()
  y, ys = Loop(%s, x) <body = b (int64 i, bool c, float[2] v)
      => (bool go, float[2] w, float[2] row) {
    w = Add(v, x)
    row = Mul(w, w)
    top = ReduceMax<keepdims = 0>(w)
    go = Less(top, ten)
  }>
}"""

SCAN = """
g (float[N, 3] h0, float[N, T, 3] x) => (float[N, 3] h, float[N, 3, T] hs) {
  h, hs = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
    scan_output_axes = [-1], scan_output_directions = [1],
    body = b (float[N, 3] old, float[N, 3] row) => (float[N, 3] new, float[N, 3] out) {
      product = MatMul(old, w)
      sum = Add(product, row)
      new = Tanh(sum)
      out = Neg(new)
  }>
}"""


def loop_feeds(limit=100, starts=True):
    return {"limit": np.int64(limit), "starts": starts, "x": np.float32([1, 2])}


@pytest.mark.parametrize("ends", ["limit, starts", 'limit, ""', '"", starts', '"", ""'])
def test_a_loop_ends_by_its_count_or_its_condition(tmp_path, ends):
    runs = [loop_feeds(), loop_feeds(2), loop_feeds(0), loop_feeds(-1), loop_feeds(starts=False)]
    assert compare(write(tmp_path, LOOP % ends), *runs).explain() == []


def test_a_carry_may_change_its_shape_and_branches_may_differ_in_theirs(tmp_path):
    text = """
    g (int64 n, float[1] x) => (float[?] y) {
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool go, float[?] w) {
        go = Identity(c)
        two = Constant<value = int64 {2}>()
        rest = Mod(i, two)
        odd = Cast<to = 9>(rest)
        w = If(odd) <then_branch = t () => (float[?] a) { a = Concat<axis = 0>(v, v) },
                     else_branch = e () => (float[?] b) { b = Concat<axis = 0>(x, v) }>
      }>
    }"""
    compare(write(tmp_path, text), *({"n": np.int64(n), "x": floats(1)} for n in (0, 1, 5)))


def test_a_branch_that_is_not_taken_may_be_wrong(tmp_path):
    text = """
    g (bool p, float[?] x) => (float[?] y) {
      y = If(p) <then_branch = t () => (float[?] a) { [misfit] a = Add(x, w) },
                 else_branch = e () => (float[?] b) { b = Neg(x) }>
    }"""
    session = ab.Session(ab.load(write(tmp_path, text, w=floats(3))))
    assert session.run("y", {"p": False, "x": [1, 2]}).tolist() == [-1, -2]
    with pytest.raises(ab.Error, match="misfit"):
        session.run("y", {"p": True, "x": [1, 2]})


def test_a_scan_stays_native_when_its_sizes_keep_changing(tmp_path):
    runs = ({"h0": floats(n, 3), "x": floats(n, n + 1, 3)} for n in range(1, 7))
    assert compare(write(tmp_path, SCAN, w=floats(3, 3)), *runs).explain() == []


def test_a_scan_of_no_rows_gives_none(tmp_path):
    session = ab.Session(ab.load(write(tmp_path, SCAN, w=floats(3, 3))))
    h, hs = session.run(["h", "hs"], {"h0": floats(2, 3), "x": floats(2, 0, 3)})
    assert_same([h, hs], [floats(2, 3), floats(2, 3, 0)])


def test_deep_loops_are_traced_in_polynomial_time(tmp_path):
    body = "y0 = Add(x0, one)"
    for depth in range(1, 25):
        x, y = f"x{depth - 1}", f"y{depth - 1}"
        body = f"""y{depth}, rows{depth} = Loop(once, "", x{depth}) <body = b{depth}
          (int64 i{x}, bool c{x}, float {x}) => (bool c{x}, float {y}, float {x}) {{ {body} }}>"""
    text = f"g (float x24) => (float y24) {{ {body} }}"
    path = write(tmp_path, text, once=np.int64(1), one=np.float32(1))
    assert ab.Session(ab.load(path), "interpreter").run("y24", {"x24": 2}) == 3


def test_functions_take_attributes_and_call_each_other(tmp_path):
    text = """
    g (float[3] x) => (float[3] y, float[3] z) {
      y = local.Twice<slope = 0.5>(x)
      z = local.Leak(x)
    }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Twice <slope> (a) => (c) { b = local.Leak<s: float = @slope>(a)  c = Add(b, b) }
    <domain: "local", opset_import: ["" : 21]>
    Leak <s: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }"""
    y, z = ab.Session(ab.load(write(tmp_path, text))).run(["y", "z"], {"x": [-4, 0, 1]})
    assert (y.tolist(), z.tolist()) == ([-4, 0, 2], [-1, 0, 1])


def test_sequences(tmp_path):
    text = """
    g (float[N, 2] x, int64 n, int64 at)
        => (float[?, 2] y, int64 len, float[?, 2] z, float[?, ?] s) {
      parts = SplitToSequence(x, two)
      more = Loop(n, "", parts) <body = b (int64 i, bool c, seq(float[?, 2]) old)
          => (bool c, seq(float[?, 2]) new) {
        new = SequenceInsert(old, x, at)
      }>
      fewer = SequenceErase(more, at)
      negated = SequenceMap(fewer) <body = m (float[?, 2] a) => (float[?, 2] b) { b = Neg(a) }>
      y = ConcatFromSequence<axis = 0>(negated)
      len = SequenceLength(more)
      z = SequenceAt(more, at)
      rows = SplitToSequence<keepdims = 0>(x)
      s = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
    }"""
    runs = (
        {"x": floats(5, 2), "n": np.int64(n), "at": np.int64(at)} for n, at in [(0, 0), (3, -2)]
    )
    compare(write(tmp_path, text, two=np.int64(2)), *runs)


def test_an_optional_input_may_be_left_out(tmp_path):
    text = """
    g (optional(float[2]) x) => (float[2] y) {
      given = OptionalHasElement(x)
      y = If(given) <then_branch = t () => (float[2] a) { a = OptionalGetElement(x) },
                     else_branch = e () => (float[2] b) { b = Identity(w) }>
    }"""
    session = ab.Session(ab.load(write(tmp_path, text, w=np.float32([5, 6]))))
    assert session.run("y").tolist() == [5, 6]
    assert session.run("y", {"x": [1, 2]}).tolist() == [1, 2]


def test_gradients_of_any_order_go_through_a_loop_and_into_a_file(tmp_path):
    model = ab.load(write(tmp_path, LOOP % "limit, starts"))
    [first] = model.add_gradients(["ys"], ["x"])
    [second] = model.add_gradients([first], ["x"])
    # The rows are (2x)^2 to (5x)^2.
    expected = [np.float32([108, 216]), np.float32([108, 108])]
    copy = pickle.loads(pickle.dumps(model))
    assert_same(ab.Session(copy).run([first, second], loop_feeds()), expected)
    model.save(tmp_path / "gradients.onnx")
    feeds = {name: np.asarray(value) for name, value in loop_feeds().items()}
    assert_same(oracle(tmp_path / "gradients.onnx").run([first, second], feeds), expected)


def test_a_gradient_by_a_weight_agrees_with_differences(tmp_path):
    w, step = floats(3, 3) / 2, floats(3, 3, seed=1) / 200
    model = ab.load(write(tmp_path, SCAN, w=w))
    [by_w] = model.add_gradients(["hs"], ["w"])
    session = ab.Session(model)
    for n in range(1, 6):
        feeds = {"h0": floats(n, 3), "x": floats(n, 4, 3)}
        up, down = (session.run("hs", {**feeds, "w": it}).sum() for it in (w + step, w - step))
        assert (session.run(by_w, feeds) * step).sum() == pytest.approx((up - down) / 2, abs=2e-4)


def test_a_model_as_a_function_is_mapped_and_differentiated(tmp_path):
    f = ab.as_function(ab.load(write(tmp_path, LOOP % '"", ""')), ["x"], ["y"])
    xs = np.float32([[1, 2], [4, 1], [20, 0]])
    assert_same([ab.vmap(lambda x: f(x)[0])(xs)], [xs * np.float32([[5], [3], [2]])])
    slopes = ab.vmap(ab.grad(lambda x: f(x)[0].sum()))(xs)
    assert np.asarray(slopes).tolist() == [[5, 5], [3, 3], [2, 2]]
    with pytest.raises(ab.Error, match=r"'x' must be float32\[2\]"):
        f(xs)


def test_a_scan_runs_on_the_gpu(tmp_path, gpu):
    path = write(tmp_path, SCAN, w=floats(3, 3))
    feeds = {"h0": floats(2, 3), "x": floats(2, 4, 3)}
    session = ab.Session(ab.load(path), device="gpu", strict=True)
    assert_same(session.run(["h", "hs"], feeds), oracle(path).run(None, feeds))
