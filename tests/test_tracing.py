"""Programs written directly: each must mean the same run at once, compiled and interpreted."""

import dataclasses
import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab
import anabranch.numpy as anp

ROOT = Path(__file__).parent.parent
MODES = {
    "eager": lambda f: f,
    "jit": ab.jit,
    "interpreter": functools.partial(ab.jit, engine="interpreter"),
}


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def power(x, **options):
    """x multiplied by itself until the product reaches 100."""
    return ab.while_loop(lambda y: y < 100, lambda y: y * x, x, **options)


def test_derivatives_of_a_loop_to_third_order(mode):
    f = power
    for expected in (125, 75, 30, 6):
        assert float(mode(f)(5.0)) == expected
        f = ab.grad(f)


def test_checkpoints_leave_the_gradient_as_it_is(mode):
    gradient = mode(ab.grad(lambda x: power(x, checkpoints=3)))(1.1)
    assert_allclose(gradient, 49 * 1.1**48)


def test_everything_nests(mode):
    inner = ab.jit(lambda x: ab.cond(x > 2, lambda: ab.grad(anp.sin)(x), lambda: x**2))

    def f(x):
        return ab.fori_loop(0, 2, lambda i, y: y + ab.switch(i, [inner, ab.grad(inner)], x), 0.0)

    assert_allclose(
        mode(ab.value_and_grad(f))(3.0), (np.cos(3) - np.sin(3), -np.sin(3) - np.cos(3))
    )
    assert_allclose(mode(ab.grad(ab.jit(f)))(1.0), 4)


def test_scan_takes_trees_and_runs_backwards(mode):
    @dataclasses.dataclass
    class State:
        total: object
        count: object

    def step(state, x):
        return State(state.total + x["a"], state.count + 1), (state.total, None)

    xs = {"a": np.float32([1, 2, 4])}
    state, (before, nothing) = mode(lambda xs: ab.scan(step, State(0.0, 0), xs, reverse=True))(xs)
    assert (float(state.total), int(state.count), nothing) == (7, 3, None)
    assert_array_equal(np.asarray(before), np.float32([6, 4, 0]), strict=True)
    assert mode(lambda xs: ab.map(anp.sin, xs))(np.zeros((0, 2))).shape == (0, 2)


def test_a_python_number_takes_the_dtype_that_it_meets():
    x = np.float32(2)
    assert ab.jit(lambda x: ab.cond(x > 0, lambda: 0, lambda: x))(x).dtype == np.float32
    assert ab.jit(lambda x: ab.fori_loop(0, 3, lambda i, y: y + i * x, 0))(x).dtype == np.float32


def test_vmap_takes_only_each_elements_own_path(mode):
    def f(x):
        # From 0 the loop would never end, and the logarithm's derivative would be infinite.
        return ab.cond(x > 0, lambda: anp.log(power(x)), lambda: x)

    xs = np.array([0.0, 5.0, 11.0, -1.0])
    assert_allclose(mode(ab.vmap(ab.grad(f)))(xs), [1, 3 / 5, 2 / 11, 1])
    assert_allclose(mode(ab.grad(lambda xs: ab.vmap(f)(xs).sum()))(xs), [1, 3 / 5, 2 / 11, 1])


def test_vmap_of_straight_line_code_agrees_with_a_loop(mode):
    rng = np.random.default_rng(0)
    w, xs, picks = rng.normal(size=(3, 3)), rng.normal(size=(3, 5)), np.array([0, 2, 1, 1, 0])

    def f(w, x, i):
        y = anp.concatenate([anp.tanh(w @ x), x @ w, w[i]]).at[i].add(x[i])
        return anp.pad(y, 1).cumsum().reshape(1, -1).T * y[1:4].max() + anp.argmax(x), w

    actual, shared = mode(ab.vmap(f, in_axes=(None, 1, 0), out_axes=(1, 0)))(w, xs, picks)
    assert_allclose(
        actual,
        np.stack(
            [f(anp.asarray(w), anp.asarray(x), i)[0] for x, i in zip(xs.T, picks, strict=True)], 1
        ),
    )
    assert shared.shape == (5, 3, 3)


def test_jvp_vjp_jacobian_and_hessian(mode):
    x, matrix = np.array([1.0, 2.0]), np.array([[2.0, 1.0], [0.0, 3.0], [1.0, 1.0]])

    def f(x):
        return matrix @ x**2

    jacobian = matrix * 2 * x
    assert_allclose(mode(ab.jacobian(f))(x), jacobian)
    assert_allclose(mode(lambda x: ab.jvp(f, (x,), (x,))[1])(x), jacobian @ x)
    assert_allclose(mode(lambda x: ab.vjp(f, x)[1](anp.ones(3))[0])(x), jacobian.sum(0))
    assert_allclose(mode(ab.hessian(lambda x: f(x).sum()))(x), np.diag(2 * matrix.sum(0)))


def test_custom_vjp_serves_each_order(mode):
    @ab.custom_vjp
    def exp(x):
        return ab.stop_gradient(anp.exp(x))

    exp.defvjp(lambda x: (exp(x), exp(x)), lambda y, g: (2 * y * g,))
    assert_allclose(mode(ab.grad(exp))(0.0), 2)
    assert_allclose(mode(ab.grad(ab.grad(exp)))(0.0), 4)


def test_sizes_may_depend_on_the_data(mode):
    def f(x):
        def step(state):
            rest, kept = state
            return rest[rest < rest.max() / 2], kept.push(rest.max())

        kept = ab.while_loop(lambda state: state[0].size > 0, step, (x, ab.List()))[1]
        return kept.stack()

    x = np.array([8.0, 3.0, 5.0, 1.0])
    assert_array_equal(mode(f)(x), [8, 3, 1])
    assert_array_equal(mode(ab.grad(lambda x: (f(x) ** 2).sum()))(x), [16, 6, 0, 2])


def test_effects_happen_once_and_in_order(mode):
    v = ab.Variable(1.0)

    def f(x):
        v.assign(v.value * ab.stop_gradient(x))
        ab.cond(x > 0, lambda: v.assign_add(1), lambda: None)
        return v.value * x

    assert_allclose(mode(ab.value_and_grad(f))(3.0), (12, 4))
    assert float(v.value) == 4
    pull_back = ab.vjp(f, 1.0)[1]
    assert (float(pull_back(1.0)[0]), float(v.value)) == (5, 5)


def test_a_derivative_through_a_variable_is_an_error(mode):
    v = ab.Variable(1.0)

    def logs(x):
        y = v.value * x
        v.assign(y)
        return y

    assert float(mode(ab.grad(logs))(3.0)) == 1
    with pytest.raises(ab.Error, match="assigned to a variable and read back"):
        mode(ab.grad(lambda x: ab.fori_loop(0, 2, lambda i, y: y + logs(x), 0.0)))(3.0)
    with pytest.raises(ab.Error, match="assigned to a variable and read back"):
        mode(lambda x: ab.vjp(lambda x: logs(x) + v.value, x)[1](1.0))(3.0)
    with pytest.raises(ab.Error, match="by a variable"):
        mode(lambda x: ab.jvp(lambda v: v.value * x, (v,), (x,)))(3.0)


def test_a_custom_vjp_may_close_only_over_what_is_not_differentiated(mode):
    def f(x, scale):
        scaled = ab.custom_vjp(lambda y: y * scale)
        scaled.defvjp(lambda y: (y * scale, None), lambda _, g: (g * scale,))
        return scaled(-x)

    assert float(mode(ab.grad(f))(2.0, 3.0)) == -3
    for wrong in (ab.grad(f, 1), ab.grad(lambda x, _: f(x, x))):
        with pytest.raises(ab.Error, match="not among its arguments"):
            mode(wrong)(2.0, 3.0)


def test_derivatives_take_and_give_lists(mode):
    def f(x):
        (kept,) = ab.vjp(lambda xs: xs.stack().prod(), ab.List([x, 3.0]))[1](1.0)
        return kept.stack(), ab.jvp(lambda y: ab.List([y, y * y]), (x,), (1.0,))[1].stack()

    assert_array_equal(mode(f)(2.0), [[3, 2], [1, 4]])


def test_a_compiled_pullback_does_not_run_its_function_again(tmp_path):
    def f(x):
        y, pull_back = ab.vjp(power, x)
        return y + pull_back(y)[0]

    assert float(ab.jit(ab.grad(f))(5.0)) == 75 + 15 * 5**4
    ab.export(f, 5.0).save(tmp_path / "model.pbtxt")
    assert len(re.findall(r'op: "\w*While"', (tmp_path / "model.pbtxt").read_text())) == 2


def test_tapes_of_many_scalars_and_of_nested_loops():
    def f(x):
        def step(state, row):
            grown = ab.while_loop(lambda y: y < 3, lambda y: y * (1.2 + row**2), state[0] ** 2 + 1)
            more = ab.cond(
                row > 0.5,
                lambda: ab.fori_loop(0, 3, lambda i, y: anp.sin(y * grown), state[1]),
                lambda: power(3 + state[2]) / 100,
            )
            return [anp.sin(state[i] * state[i - 1] + row) for i in range(7)] + [more], None

        return sum(ab.scan(step, list(x), x)[0])

    x = np.linspace(0.1, 1.7, 8)
    for derivative in (ab.grad(f), ab.grad(lambda x: ab.grad(f)(x).sum())):
        assert_allclose(ab.jit(derivative)(x), ab.jit(derivative, engine="interpreter")(x))


def test_vmap_batches_a_loop_whose_examples_share_weights(tmp_path):
    rng = np.random.default_rng(0)
    w, xs = rng.normal(size=(9, 9)) / 3, rng.normal(size=(5, 4, 9))

    def f(w, rows):
        def step(h, x):
            h = ab.cond(w[0, 0] > 0, lambda: anp.tanh(h @ w + x), lambda: w[0])
            return h, anp.convolve(h, w[1, :2]) * x[0]

        return (ab.scan(step, anp.zeros(9), rows)[1] ** 2).sum()

    for g in (f, ab.grad(f, 1)):
        batched = ab.vmap(g, in_axes=(None, 0))
        assert_allclose(ab.jit(batched)(w, xs), [ab.jit(g)(w, rows) for rows in xs])
    total = ab.jit(ab.grad(lambda w: ab.vmap(lambda rows: f(w, rows))(xs).sum()))(w)
    assert_allclose(total, sum(ab.jit(ab.grad(f))(w, rows) for rows in xs))
    ab.export(ab.vmap(f, in_axes=(None, 0)), w, xs).save(tmp_path / "model.pbtxt")
    assert len(re.findall(r'op: "\w*While"', (tmp_path / "model.pbtxt").read_text())) == 1


def test_check_fails_with_its_data_and_only_then_computes_it(mode):
    def f(x):
        ab.check(x > 0, "not positive:", x, lambda: anp.arange(3)[x])
        return x

    assert int(mode(f)(7)) == 7
    with pytest.raises(ab.Error, match=r"not positive: \[-1\] \[2\]"):
        mode(f)(-1)


def test_a_value_cannot_leave_its_branch():
    def f(x):
        made = []
        ab.cond(x > 0, lambda: made.append(x + 1), lambda: None)
        return made[0] * 2

    line = f.__code__.co_firstlineno
    with pytest.raises(
        ab.Error, match=rf"a branch at test_tracing.py:{line + 2} .* at test_tracing.py:{line + 3}"
    ):
        ab.jit(f)(1.0)


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda x: 1 if x > 0 else 2, "anabranch.cond"),
        (lambda x: ab.cond(x > 0, lambda: (x, x), lambda: x), "same containers"),
        (lambda x: ab.cond(x > 0, lambda: x.astype(int), lambda: x), ".astype"),
        (
            lambda x: ab.while_loop(lambda y: y.sum() < 1, lambda y: y + anp.ones(2, x.dtype), x),
            "broadcast",
        ),
        (lambda x: ab.grad(lambda y: y * anp.ones(2))(x), "one float scalar"),
        (lambda x: power(x, checkpoints=0), "at least 1"),
        (lambda x: ab.vmap(lambda y: x * y, out_axes=None)(anp.arange(2)), "differs between"),
        (lambda x: anp.einsum("ij,ij", anp.ones((2, 3)), anp.ones((3, 2))), "cannot contract"),
        (lambda x: np.sin(x), "anabranch.numpy"),
    ],
)
def test_mistakes_say_what_to_write(f, advice):
    with pytest.raises((TypeError, ValueError, ab.Error), match=advice):
        ab.jit(f)(np.float32(1))


def test_values_can_be_seen_while_a_gradient_is_taken():
    seen = []

    def f(x):
        seen.append(f"{x * 2:.1f}")
        return x * x if x > 0 else -x

    assert (float(ab.grad(f)(3.0)), seen) == (6, ["6.0"])
    with pytest.raises(TypeError, match="lose its derivative"):
        ab.grad(lambda x: float(x) * x)(3.0)


def test_jit_traces_once_for_each_type_and_static_value():
    traces = []
    f = ab.jit(lambda x, n: traces.append(n) or x * n, static_argnames="n")
    x = np.ones(2)
    results = [f(x, 2), f(x + 1, 2), f(x, 3), f(np.ones(3), 3)]
    x[:] = 9
    assert (traces, [float(y[0]) for y in results]) == ([2, 3, 3], [2, 4, 3, 3])
    assert_array_equal(np.from_dlpack(results[0]), [2, 2])


def test_an_exported_model_runs_and_has_gradients(tmp_path):
    scale = ab.Variable(2.0, name="scale")
    ab.export(lambda x: {"y": power(x) * scale.value}, 5.0).save(tmp_path / "model")
    model = ab.load(tmp_path / "model")
    assert ab.Session(model).signature()(x=11.0)["y"] == 242
    gradients = model.add_gradients(ys=["y:0"], xs=["x:0"])
    assert ab.Session(model).run(gradients, {"x:0": 5.0}) == [150]


def test_an_exported_model_keeps_its_devices(tmp_path):
    def f(x):
        with ab.device("/cpu:1"):
            y = anp.sin(x)
        return np.float64(2) * y

    ab.export(f, 1.0).save(tmp_path / "model.pbtxt")
    nodes = (tmp_path / "model.pbtxt").read_text().split("node {")
    assert ['op: "Sin"' in node for node in nodes if "/cpu:1" in node] == [True]


@pytest.mark.parametrize("name", ["ode_fit", "kalman", "beam_search"])
def test_the_examples_run(name, tmp_path, monkeypatch):
    # Each example asserts its own outcome.
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
