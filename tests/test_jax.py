"""JAX functions run here, and random programs written here, against JAX itself."""

import pickle
import random

import numpy as np
import pytest

import anabranch as ab
import anabranch.numpy as anp

jax = pytest.importorskip("jax")
jax.config.update("jax_enable_x64", True)

import anabranch.jax as abj  # noqa: E402
from anabranch.jax._translate import evaluate  # noqa: E402

jnp, lax = jax.numpy, jax.lax
X = np.random.default_rng(0).normal(size=(4, 4))


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))


def picks(x):
    return (x[0] * 4).astype(int) + jnp.array([0, 9, -2, 1])


FUNCTIONS = {
    "activations": lambda x: jax.nn.softmax(jax.nn.relu(x)) + jax.nn.gelu(x) + jax.nn.softplus(x),
    "ties": lambda x: jnp.maximum(x - x[0], 0) + abs(x - x[1]) + jnp.round(x) + x % 0.7,
    "custom_vjp": lambda x: 3 * clipped(x),
    "scan": lambda x: lax.scan(lambda c, r: (jnp.tanh(c @ x + r), c), x[0], x, reverse=True)[1],
    "cond": lambda x: lax.map(lambda r: lax.switch(r.argmax(), [jnp.sin, jnp.cos, jnp.exp], r), x),
    "remat": jax.checkpoint(lambda x: jnp.einsum("ij,kj,il->lik", x, x, x)),
    "gather": lambda x: x[picks(x)] + x[picks(x), picks(x)] + x[1:3, picks(x)].sum(0),
    "fill": lambda x: (
        jnp.take(x, picks(x), axis=1, fill_value=7) + jnp.take_along_axis(x, x.argsort(0), 0)
    ),
    "scatter": lambda x: (
        x.at[picks(x)].add(x).at[1:3, picks(x)[0]].set(2.0).at[0, picks(x)].max(x[1])
    ),
    "windows": lambda x: jax.vmap(lambda i: lax.dynamic_slice(x, (i, 1), (2, 2)))(picks(x)),
    "update": lambda x: lax.dynamic_update_slice(x, x[:2, :3] ** 2, picks(x)[:2]),
    "pad": lambda x: lax.pad(x[::-1], 1.0, [(1, -1, 1), (-1, 2, 0)]).cumsum(1),
    "conv": lambda x: lax.conv_transpose(x[None], x.reshape(2, 4, 2), (2,), "SAME"),
    "pool": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 1), "SAME"),
    "sort": lambda x: jnp.sort(x, 0) + lax.top_k(x, 1)[0] + jnp.searchsorted(jnp.sort(x[0]), x),
    "linalg": lambda x: (
        jnp.linalg.solve(x, x[0]) + jnp.linalg.cholesky(x @ x.T) + jnp.linalg.det(x)
    ),
    "factors": lambda x: jnp.linalg.qr(x)[0] + jnp.linalg.pinv(x) + jnp.linalg.eigvalsh(x),
    "triangles": lambda x: (
        lax.linalg.triangular_solve(x, x**2, transpose_a=True, unit_diagonal=True)
        + lax.linalg.tridiagonal_solve(x[0].at[0].set(0), x[1], x[2].at[3].set(0), x)
    ),
    "fft": lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2) + abs(jnp.fft.fftn(x)),
    "special": lambda x: lax.igamma(x**2 + 1, abs(x)) + lax.bessel_i0e(x) + lax.cumlogsumexp(x),
    "reduce": lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b, [0]) + jnp.clip(x, x[0], 9),
    "bits": lambda x: (
        (x * lax.clz(jnp.gcd(picks(x), 6)) + jnp.bitwise_xor.reduce(picks(x)) / 9)
        + lax.reduce_precision(lax.stop_gradient(x) * 200, 4, 3).clip(-300, 300)
    ),
    "inner_gradient": jax.grad(
        lambda x: (
            (lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (1, 2), "SAME") ** 3).sum()
            + lax.conv_general_dilated(
                x[None], x[:, None, :2], (1,), "SAME", feature_group_count=4
            ).var()
            + lax.cond(x[0, 0] > 0, lambda: jnp.sin(x).prod(), lambda: x.sum())
        )
    ),
    "conv3d": lambda x: jax.scipy.signal.convolve(x.reshape(2, 2, 4), x[:2].reshape(2, 2, 2)),
    "random": lambda x: (
        x
        * jax.vmap(
            lambda key: (
                jax.random.normal(jax.random.fold_in(key, 5), (4,))
                + jax.random.randint(key, (4,), 0, 9)
            )
        )(jax.random.split(jax.random.key(3), 4))
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_jax(name):
    def loss(x):
        y = FUNCTIONS[name](x)
        return jnp.sin(y).sum(), {"y": y}

    assert_same(
        abj.value_and_grad(loss, has_aux=True)(X),
        jax.jit(jax.value_and_grad(loss, has_aux=True))(X),
    )


def test_reverse_mode_goes_through_while_loop():
    def power(x):
        return lax.while_loop(lambda y: y < 100, lambda y: y * x, x)

    assert abj.jit(abj.grad(abj.grad(power)))(5.0) == 30
    assert_same(abj.jit(jax.vmap(power))(np.array([5.0, 11.0])), np.array([125.0, 121.0]))


def test_our_functions_nest_inside_jax_ones():
    @abj.jit(static_argnames="steps")
    def descend(x, limit, steps):
        slope = abj.grad(lambda x: lax.while_loop(lambda y: y < limit, lambda y: y * x, x))
        for _ in range(steps):
            x = x - jax.vmap(slope)(x) / 1000
        return x

    assert_same(descend(np.array([5.0, 11.0]), 100, 1), np.array([4.925, 10.978]))
    assert_same(descend(np.array([5.0]), 20, steps=2), np.array([4.99 - 0.00998]))


def test_our_functions_pickle():
    copy = pickle.loads(pickle.dumps(abj.jit(abj.grad(abs))))
    assert_same(copy(-2.0), np.array(-1.0))


def test_rejection_samplers_draw_what_jax_draws():
    def draw(key, rate):
        return jax.random.gamma(key, rate), jax.random.poisson(key, rate)

    assert_same(
        abj.jit(draw)(jax.random.key(1), X[0] ** 2), jax.jit(draw)(jax.random.key(1), X[0] ** 2)
    )


def test_keys_pass_in_and_out_and_match_our_own():
    key = jax.random.key(7)
    assert_same(
        jax.random.key_data(abj.jit(jax.random.split)(key)),
        jax.random.key_data(jax.random.split(key)),
    )
    for dtype in (np.float32, np.float64):
        assert_same(
            np.asarray(anp.random.uniform(anp.random.key(7), (3,), dtype)),
            jax.random.uniform(key, (3,), dtype),
        )


def test_a_parameter_that_a_rule_does_not_know_is_left_to_jax():
    def later_jax(x):
        closed = jax.make_jaxpr(lax.neg)(X)
        (eqn,) = closed.eqns
        jaxpr = closed.jaxpr.replace(eqns=[eqn.replace(params={"saturating": True})])
        return evaluate(jaxpr, [anp.asarray(x)])

    f = ab.jit(lambda x: later_jax(x)[0])
    np.testing.assert_array_equal(f(X), -X)
    [miss] = f.explain()
    assert "called back into JAX" in miss and "saturating" in miss


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: lax.bitcast_convert_type(x.astype(jnp.float8_e5m2), np.int8), "narrow"),
        (lambda x: x.at[0].apply(jnp.sin), "applies a function"),
        (
            lambda x: lax.linalg.tridiagonal_solve(*x[:3], x, perturb_singular=True),
            "perturb_singular",
        ),
    ],
)
def test_what_cannot_be_honoured_is_called_back_and_named(function, named):
    ours = abj.jit(function)
    assert_same(ours(X), jax.jit(function)(X))
    assert named in ours.explain()[0]


def test_a_derivative_that_jax_refuses_is_not_zero():
    def beta(a, x):
        return lax.map(lambda a: lax.betainc(a * 2, 2.0, x), a).sum()

    assert_same(abj.grad(beta, 1)(X[0] ** 2, 0.5), jax.grad(beta, 1)(X[0] ** 2, 0.5))
    with pytest.raises(ValueError, match="Betainc gradient"):
        abj.grad(beta)(X[0] ** 2, 0.5)


def test_second_derivatives_follow_jax_at_ties_and_through_rules():
    def f(x):
        return jnp.maximum(x**2, 1) * abs(x - 1) + jax.nn.softplus(x) ** 2 + clipped(x**3) ** 2

    xs = np.array([-1.0, 0, 1, 2])
    ours = abj.jit(jax.vmap(abj.grad(abj.grad(f))))
    assert_same(ours(xs), jax.jit(jax.vmap(jax.grad(jax.grad(f))))(xs))


@pytest.mark.parametrize(
    ("setting", "function"),
    [
        (lambda: jax.enable_x64(False), lambda x: jnp.ones(1) / 3 * x),
        (lambda: jax.default_matmul_precision("F16_F16_F16"), lambda x: (x + 2048) @ x),
    ],
)
def test_a_change_of_settings_compiles_again(setting, function):
    x, ours = np.ones((16, 16), np.float32), abj.jit(function)
    before = ours(x)
    with setting():
        assert_same(ours(x), jax.jit(function)(x))
        assert ours(x).tobytes() != before.tobytes()
    assert_same(ours(x), before)


def test_settings_inside_a_function_hold_for_its_derivative_and_its_draws():
    def precise(x):
        with jax.enable_x64(True):
            return (jnp.maximum(x.astype(float) + 1e-12, 1) * 3).astype(x.dtype)

    def draw(key):
        with jax.threefry_partitionable(False):
            return jax.random.bits(key, (3,))

    with jax.enable_x64(False):
        assert abj.grad(precise)(1.0) == 3
    assert_same(abj.jit(draw)(jax.random.key(0)), jax.jit(draw)(jax.random.key(0)))


def test_arguments_that_trace_differently_do_not_share_a_program():
    scaled = abj.jit(lambda x, by: x * by)
    for by in 2.0, np.float64(2), np.array(2.0), 2, True:
        assert scaled(np.float32(1), by).dtype == jax.jit(jnp.multiply)(np.float32(1), by).dtype
    fixed = abj.jit(lambda x, by: x * by[0] if by[0] > 0 else 1 / (x * by[0]), static_argnums=-1)
    for by, expected in (2, np.int8(2)), (2.0, 2.0), (0.0, np.inf), (-0.0, -np.inf):
        assert_same(fixed(np.int8(1), (by,)), np.array(expected))


def test_a_function_and_its_gradient_agree_about_a_closure():
    weights = np.ones(3)
    f = abj.jit(lambda x: x * float(weights.sum()))
    f(1.0)
    weights[:] = 2
    assert f(1.0) == abj.grad(f)(1.0) == 3


def test_an_inner_function_gets_jax_arrays():
    last = abj.jit(lambda table: table[9])
    assert abj.jit(lambda x: x + last(np.arange(3)))(1) == 3


def test_the_cotangent_of_an_integer_passes_out():
    slope = abj.jit(jax.grad(lambda n, x: n * x, (0, 1), allow_int=True))(3, 1.0)
    assert (slope[0].dtype, slope[1]) == (jax.dtypes.float0, 3)


def random_function(rng, depth):
    """A function of a library of arrays, one of control flow, and two vectors."""
    kind = rng.randrange(7 if depth else 3)
    f, g = (random_function(rng, depth - 1) if kind >= 3 else None for _ in range(2))
    a, i = rng.uniform(-1, 1), rng.randrange(3)

    def repeat(xp, cf, x, y):
        def body(state):
            return state[0] + 0.3 + state[1][i] ** 2, xp.tanh(f(xp, cf, state[1], y))

        return cf.while_loop(lambda state: state[0] < 1, body, (0.0, x))[1]

    def scan(xp, cf, x, y):
        last, outputs = cf.scan(lambda c, row: (xp.sin(f(xp, cf, c, x * row)), c[i]), x, y)
        return last + outputs

    return [
        lambda xp, cf, x, y: xp.sin(a * x + y[i]),
        lambda xp, cf, x, y: xp.where(x > a, x * y, xp.cos(y)).at[i].add(x @ y),
        lambda xp, cf, x, y: xp.tanh(xp.outer(x, y).sum(0) + y[::-1]),
        lambda xp, cf, x, y: g(xp, cf, f(xp, cf, x, y), x),
        lambda xp, cf, x, y: cf.cond(x[i] > a, lambda: f(xp, cf, x, y), lambda: g(xp, cf, y, x)),
        repeat,
        scan,
    ][kind]


def losses(seed):
    f = random_function(random.Random(seed), 2)
    return lambda x: f(anp, ab, x[0, :3], x[1, :3]).sum(), lambda x: f(
        jnp, lax, x[0, :3], x[1, :3]
    ).sum()


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_agree_everywhere(seed):
    ours, theirs = losses(seed)
    expected = jax.jit(lambda x: (theirs(x), jax.jacfwd(theirs)(x)))(X)
    both = ab.value_and_grad(ours)
    for run in (both, ab.jit(both), ab.jit(both, engine="interpreter"), abj.value_and_grad(theirs)):
        assert_same(tuple(map(np.asarray, run(X))), expected)


def test_tensorflow_agrees_on_exported_random_programs(tmp_path):
    tf = pytest.importorskip("tensorflow")
    for seed in range(12):
        both = ab.value_and_grad(losses(seed)[0])
        ab.export(both, X).save(tmp_path / str(seed))
        results = tf.saved_model.load(str(tmp_path / str(seed))).signatures["serving_default"](x=X)
        assert_same(
            [results[f"output_{i}"].numpy() for i in range(2)], list(map(np.asarray, both(X)))
        )
