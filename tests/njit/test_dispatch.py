"""What `njit` promises besides its results: refusals, compiling once, and composing."""

import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from agreement import loaded

import anabranch as ab
import anabranch.numpy as anp

SCALE, TABLE = 2, np.arange(4.0)


@ab.njit
def warped(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            cost[i + 1, j + 1] = (x - y) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]


def halvings(x):
    parts, u, v = [], x.copy(), np.empty_like(x)
    while True:
        for i in range(len(u)):
            v[i] = math.sin(u[i - 1]) * u[i] / 2
        u, v = v, u
        if np.abs(u).max() < 1e-3:
            return sum(parts) + np.array(parts)[0]
        parts.append(u[0] * u[1:].sum())


def differences(f, x):
    steps = 1e-6 * np.eye(len(x))
    return np.array([(f(x + step) - f(x - step)) / 2e-6 for step in steps])


def test_a_new_length_does_not_compile_again():
    total = ab.njit(lambda m, n: m.sum() * n)
    assert [total(np.ones((n, n + 1)), n) for n in range(30)] == [
        n * n * (n + 1) for n in range(30)
    ]
    assert total.compilations == 1
    assert total.explain() == []


@pytest.mark.parametrize("function", [lambda x: warped(x, TABLE), ab.njit(halvings)])
def test_derivatives_match_differences(function):
    x = np.array([0.9, 1.7, 2.2, 1.1, 2.9])
    expected = differences(function, x)
    for gradient in (ab.grad(function), ab.jit(ab.grad(function)), ab.jit(ab.jacfwd(function))):
        np.testing.assert_allclose(gradient(x), expected, rtol=1e-6, atol=1e-8)


def test_it_maps_and_calls_transformed_functions():
    rows = np.random.default_rng(0).normal(size=(5, 3))
    expected = [warped.py_func(row, TABLE) for row in rows]
    for mapped in (ab.vmap(warped, (0, None)), ab.jit(ab.vmap(warped, (0, None)))):
        np.testing.assert_allclose(mapped(rows, TABLE), expected)

    @ab.njit
    def descend(x):
        for _ in range(9):
            x -= 0.1 * ab.grad(warped)(x, TABLE)
        return warped(x, TABLE)

    assert descend(rows[0]) < expected[0] / 2


def test_the_derivative_of_element_writes_copies_no_array():
    """A copy for each trip would be 320 GB."""

    @ab.njit
    def smoothed(x):
        y = np.zeros(len(x))
        for i in range(1, len(x)):
            if x[i] > 0:
                y[i] = y[i - 1] * x[i] + x[i]
        return y.sum()

    gradient = ab.jit(ab.grad(smoothed), timeout=60)(np.full(200_000, 0.5))
    assert float(gradient[1000]) == pytest.approx(4)


def test_a_transformation_sees_writes_to_its_own_arrays():
    @ab.njit
    def square(x, out):
        for i in range(len(x)):
            out[i] = x[i] ** 2

    def loss(x):
        out = anp.zeros(4)
        untouched = out.copy()
        square(x, out)
        return out.sum() + untouched.sum()

    np.testing.assert_array_equal(ab.jit(ab.grad(loss))(TABLE), 2 * TABLE)
    with pytest.raises(TypeError, match="writing to the caller's NumPy array"):
        ab.jit(lambda x: square(x, np.zeros(4)))(TABLE)


def test_overlapping_arguments_are_refused_if_one_is_written():
    @ab.njit
    def add(a, b):
        for i in range(len(a)):
            a[i] += b[i]
        return a

    x = np.arange(6.0)
    assert add(x, x) is x
    add(x[::2], x[1::2])
    assert x.tolist() == [2, 2, 10, 6, 18, 10]
    with pytest.raises(
        TypeError, match=r"test_dispatch.py:\d+: add writes to an array that overlaps"
    ):
        add(x[1:], x[:-1])


def test_globals_are_read_at_each_call(monkeypatch):
    table = np.ones(3)
    scaled = ab.njit(lambda: SCALE * table.sum())
    assert scaled() == 6
    table[0] = 2
    assert scaled() == 8
    monkeypatch.setitem(globals(), "SCALE", 10)
    assert scaled() == 40


def test_it_shares_the_stream_of_numpy():
    draw = ab.njit(lambda: (np.random.randn(), np.random.random()))
    streams = []
    for function in (draw, draw.py_func):
        np.random.seed(3)
        streams.append([(function(), np.random.randint(9)) for _ in range(500)])
    assert streams[0] == streams[1]
    with pytest.raises(ab.Error, match=r"np\.random\.seed in the function"):
        ab.jit(draw)()


def test_exceptions_keep_their_class_and_say_where():
    class TooLarge(Exception):
        pass

    @ab.njit
    def checked(a, i):
        if i > 9:
            raise TooLarge("over nine", 9)
        if i < -9:
            raise ValueError(f"{i} is too small")
        return a[i] + i * 2**62

    with pytest.raises(TooLarge) as caught:
        checked(TABLE, 10)
    assert caught.value.args == ("over nine", 9)
    with pytest.raises(ValueError, match=r"^-10 is too small"):
        checked(TABLE, -10)
    with pytest.raises(IndexError, match=r"test_dispatch.py:\d+"):
        checked(TABLE, 4)
    with pytest.raises(OverflowError, match="does not fit 64 bits"):
        checked(TABLE, 2)


def test_it_prints(capsys):
    def report(a):
        for i in range(len(a)):
            print(i, f"{a[i]:.2f}", a[:i], (i > 0, "x"), sep="|")

    report(TABLE)
    expected = capsys.readouterr().out
    ab.njit(report)(TABLE)
    assert capsys.readouterr().out == expected


def test_it_pickles():
    assert pickle.loads(pickle.dumps(warped)) is warped
    assert pickle.loads(pickle.dumps(ab.njit(halvings))).py_func is halvings


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("try: pass\n    except ValueError: pass", "`try` statement; test the condition"),
        ("yield n", "a generator; append to a list"),
        (
            "return function(a, n - 1) if n else 0",
            "recursion whose depth the run decides; use a loop",
        ),
        ("return open('x')", "calling io.open"),
        ("return a if n else 0.0", "a 1-d array of float64 and a number|a number .* and a 1-d"),
        ("global np; np = 1", "assigning to 'np' outside the function"),
        ("a.real.shape = 3", "assigning to an attribute"),
        ("b = [a for _ in range(n)]; b[0][0] = 1", "writing to this array.*copy"),
        ("b = [a for _ in range(n)]; a[0] = 1", "writing to this array.*copy"),
        ("np.broadcast_to(a, (2, 4)); a[0] = 1", "writing to this array.*copy"),
        ("return (-1.0 * n) ** 0.5", "a power is complex"),
        ("a += 1j", "storing complex128 in place of float64"),
    ],
)
def test_a_refusal_names_the_line_and_the_remedy(body, words, tmp_path):
    text = f"import numpy as np\ndef function(a, n):\n    {body}\n"
    with pytest.raises(TypeError, match=words) as caught:
        ab.njit(loaded(tmp_path / "refused.py", text))(np.ones(4), 2)
    assert re.search(r"refused\.py:3\b", str(caught.value))


def test_a_function_without_source_is_refused():
    with pytest.raises(TypeError, match="cannot find the source of <lambda>; define it in a file"):
        ab.njit(eval("lambda: 1"))


def test_the_example_in_the_manual_prints_what_it_says(tmp_path, capsys):
    manual = (Path(__file__).parents[2] / "docs/njit.md").read_text()
    example = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0]
    loaded(tmp_path / "example.py", example + "function = None")
    assert capsys.readouterr().out.splitlines() == re.findall(r"\)  # (.*)", example)


def test_the_gradient_of_three_nested_loops_keeps_no_list_of_lists():
    @ab.njit
    def chained(a):
        out = np.zeros_like(a)
        for i in range(len(a)):
            for j in range(len(a)):
                for k in range(j + 1):
                    out[i, j] = np.sin(out[i, j]) + a[i, k] * a[k, j]
        return out.sum()

    a, step = np.random.default_rng(0).normal(size=(2, 7, 7))
    gradient = ab.jit(ab.grad(chained))
    difference = (chained.py_func(a + 1e-6 * step) - chained.py_func(a - 1e-6 * step)) / 2e-6
    assert np.vdot(gradient(a), step) == pytest.approx(difference, rel=1e-6)
    assert not [line for line in gradient.explain() if "list<list" in line]
