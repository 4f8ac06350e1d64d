"""Callbacks, forward rules and Jacobians in the package's own API."""

import numpy as np
import pytest

import anabranch as ab
import anabranch.numpy as anp


def noisy(x):
    def step(y):
        ab.print("y is {}, not {other}", y, other=[0, x][1])
        return y * x

    return ab.while_loop(lambda y: y < 5, step, x)


def through_a_pullback(f):
    return lambda x: ab.vjp(f, x)[1](1.0)[0]


@pytest.mark.parametrize("derive", [ab.grad, through_a_pullback, ab.jacfwd])
@pytest.mark.parametrize("inner", [lambda f: f, ab.jit], ids=["", "inner_jit"])
@pytest.mark.parametrize("outer", [lambda f: f, ab.jit], ids=["", "outer_jit"])
def test_a_derivative_prints_once(derive, inner, outer, capsys):
    assert float(outer(derive(inner(noisy)))(2.0)) == 12
    assert capsys.readouterr().out == "y is 2.0, not 2.0\ny is 4.0, not 2.0\n"


def test_a_callback_takes_and_gives_trees_for_each_example_in_turn():
    seen = []

    def split(pair):
        seen.append(pair["x"].item())
        return np.modf(pair["x"] * pair["by"])

    f = ab.jit(ab.vmap(lambda x: ab.callback(split, (x, x), {"x": x, "by": 2})))
    assert [it.tolist() for it in f(np.array([0.75, 1.25]))] == [[0.5, 0.5], [1, 2]]
    assert seen == [0.75, 1.25]


def test_only_a_pure_callback_is_left_out():
    calls = []
    for pure in (True, False):
        ab.jit(lambda x, pure=pure: [ab.callback(lambda: calls.append(pure), None, pure=pure), x])(
            1
        )
    assert calls == [False]


def test_a_callback_keeps_subnormals_and_its_exception():
    with pytest.raises(KeyError):
        ab.jit(lambda x: ab.callback(lambda _: {}[0], x, x))(1.0)
    with pytest.raises(ab.Error, match=r"gave a float64\[2\], not a float64\[\]"):
        ab.jit(lambda x: ab.callback(lambda _: np.zeros(2), x, x))(1.0)
    assert float(ab.jit(lambda x: ab.callback(lambda x: x / 1e10, x, x))(1e-300)) > 0


@pytest.mark.parametrize("around", [lambda f: f, ab.jit])
def test_a_callback_has_only_the_derivative_that_it_is_given(around):
    def sine(x):
        return ab.callback(np.sin, x, x, pure=True)

    with pytest.raises(ab.Error, match="no derivative"):
        around(ab.grad(sine))(1.0)
    smooth = ab.custom_jvp(lambda x: sine(ab.stop_gradient(x)))
    smooth.defjvp(lambda p, t: (smooth(p[0]), smooth(p[0] + np.pi / 2) * t[0]))
    np.testing.assert_allclose(around(ab.grad(ab.grad(smooth)))(1.0), -np.sin(1))
    np.testing.assert_allclose(
        around(lambda x: ab.jvp(smooth, (x,), (2.0,))[1])(1.0), 2 * np.cos(1)
    )


def test_forward_rules_may_call_each_other_and_fix_arguments():
    sin, cos = ab.custom_jvp(lambda k, x: anp.sin(x), [0]), ab.custom_jvp(lambda x: anp.cos(x))
    sin.defjvp(lambda k, p, t: (sin(k, p[0]), k * cos(p[0]) * t[0]))
    cos.defjvp(lambda p, t: (cos(p[0]), -sin(1.0, p[0]) * t[0]))
    np.testing.assert_allclose(ab.jit(ab.grad(ab.grad(lambda x: sin(3.0, x))))(1.0), -3 * np.sin(1))


@pytest.mark.parametrize("around", [lambda f: f, ab.jit])
def test_both_jacobians_agree(around):
    def f(a, b):
        return {"product": a @ b["x"], "total": anp.sum(a * a) * b["y"]}

    args = np.arange(6.0).reshape(2, 3), {"x": np.array([1.0, -2.0, 3.0]), "y": 2.0}
    forward, reverse = (around(it(f, (0, 1)))(*args) for it in (ab.jacfwd, ab.jacrev))
    ab.tree_map(np.testing.assert_array_equal, forward, reverse)
    assert forward["product"][0].shape == (2, 2, 3)
