"""Batches as `jax.vmap` leaves them: loops that are taken apart, and axes that are moved."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jax.config.update("jax_enable_x64", True)

from test_jax import assert_same  # noqa: E402

import anabranch.jax as abj  # noqa: E402

jnp, lax = jax.numpy, jax.lax
rng = np.random.default_rng(0)
W, WEIGHTS = rng.normal(size=(3, 3)), rng.normal(size=(3, 40))


def position(x):
    return (x.sum() * 7).astype(int) % 3


def inner_loop(x):
    return lax.while_loop(lambda y: y.sum() < 3, lambda y: abs(y) * 1.5 + 0.1, x)


# Each takes and gives one example, of the shape (3, 3).
STEPS = {
    "products": lambda x: x @ x.T + W @ x + jnp.outer(x[0], x[1]) + x[2] @ x[2] + x[0] @ W,
    "reductions": lambda x: x / (1 + x.max(0) ** 2) + x.sum(1, keepdims=True) + x.argmin(1),
    "running": lambda x: x.cumsum(0) + jax.nn.softmax(x) + jax.nn.relu(x),
    "pieces": lambda x: jnp.concatenate([x[::-1, 1:], jnp.pad(x[1:, :1], [(1, 0), (0, 0)])], 1),
    "reshapes": lambda x: jnp.roll(x.ravel(), 2).reshape(3, 3).T + jnp.stack([x[1], x[0], x[1]], 1),
    "picks": lambda x: x.at[position(x)].set(x[:, position(x.T**2)]).at[0, position(x)].add(1.0),
    "shared picks": lambda x: (
        x[np.array([2, 0, 0])].at[:, 1].mul(2.0) + jnp.asarray(W)[position(x)]
    ),
    "solves": lambda x: jnp.linalg.solve(x @ x.T + jnp.eye(3), x) + jnp.sort(x),
    "branches": lambda x: lax.cond(x[0, 0] > 0, jnp.sin, jnp.transpose, x),
    "scan": lambda x: lax.scan(lambda c, r: (c * r + 1, c), x[0], x)[1],
    "loops": lambda x: inner_loop(x) + jax.vmap(inner_loop)(x),
    "weights": lambda x: jnp.tanh(x @ WEIGHTS) @ WEIGHTS.T / 9,
}


def iterated(step, x):
    def body(state):
        return state[0] + 1, jnp.tanh(step(state[1]) + x)

    return lax.while_loop(lambda state: state[0] < 1 + 2 * x[0, 0], body, (0, x))[1]


@pytest.mark.parametrize("name", STEPS)
def test_a_batch_gives_what_it_gives_in_jax(name):
    def f(xs):
        apart = jax.vmap(lambda x: iterated(STEPS[name], x), 1)(xs.swapaxes(0, 1))
        together = lax.fori_loop(0, 2, lambda _, xs: jnp.tanh(jax.vmap(STEPS[name])(xs)), xs)
        return apart, together

    def slope(xs):
        return jax.jvp(lambda xs: sum(map(jnp.sum, f(xs))), (xs,), (direction,))[1]

    xs, direction = rng.normal(size=(2, 19, 3, 3))
    assert_same(abj.jit(f)(xs), jax.jit(f)(xs))
    gradient = abj.grad(lambda xs: sum(map(jnp.sum, f(xs))))(xs)
    np.testing.assert_allclose(np.vdot(gradient, direction), jax.jit(slope)(xs), 1e-6)


def shrink(x):
    return lax.while_loop(lambda h: h > 1, lambda h: jnp.sqrt(h - 1), x)


def test_an_example_that_has_finished_leaks_no_nan():
    def f(xs, scale):
        def one(x):
            return lax.while_loop(lambda h: h > 1, lambda h: jnp.sqrt((h - 1) * scale), x)

        return jax.vmap(jax.vmap(one))(xs).sum()

    xs = np.array([[0.5, 3.0], [40.0, 0.1]])
    assert_same(abj.grad(f, (0, 1))(xs, 0.5), jax.jacfwd(f, (0, 1))(xs, 0.5))


def test_each_example_takes_only_its_own_trips():
    f = abj.jit(jax.vmap(shrink), profile=True)
    f(np.linspace(0, 1e9, 100))
    (trips,) = [int(it.split()[3]) for it in f.profile().splitlines() if "(while)" in it][:1]
    assert (trips, f.explain()) == (100, [])


def test_examples_that_see_each_other_stay_together():
    def one(x):
        return lax.while_loop(lambda h: h < 9, lambda h: h + lax.pmean(h, "i"), x)

    f = jax.vmap(one, axis_name="i")
    assert_same(abj.jit(f)(np.array([1.0, 2.0, 8.0])), f(np.array([1.0, 2.0, 8.0])))


def test_short_axes_are_held_first():
    def step(_, points):
        return points + 0.1 * points / jnp.linalg.norm(points, axis=1, keepdims=True)

    f, points = abj.jit(lambda x: lax.fori_loop(0, 9, step, x), profile=True), rng.random((999, 3))
    assert_same(f(points), lax.fori_loop(0, 9, step, points))
    assert "float64[3,999]" in f.profile()


def test_a_cache_that_is_read_transposed_is_carried_so():
    def decode(queries):
        def step(i, state):
            cache = lax.dynamic_update_slice_in_dim(state[0], state[1][:, None], i, 1)
            return cache, jnp.tanh(jnp.einsum("bhd,bthd->bht", state[1], cache))

        return lax.fori_loop(0, 32, step, (jnp.zeros((2, 32, 3, 32)), queries))

    f, queries = abj.jit(decode, profile=True), rng.normal(size=(2, 3, 32)) / 8
    assert_same(f(queries), decode(queries))
    runs = [
        it.split()[2] for it in f.profile().splitlines() if "(transpose: float64[2,3,32,32" in it
    ]
    assert set(runs) <= {"1"}
