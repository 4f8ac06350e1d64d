"""Arrays that stay on a GPU, and programs that need nothing from the host."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from placed import moved

import anabranch as ab
import anabranch.jax as aj
from anabranch import numpy as anp

pytestmark = pytest.mark.usefixtures("gpu")

X = np.linspace(0, 1, 10_000, dtype=np.float32)


@pytest.mark.parametrize("device", ["gpu", ""])
@pytest.mark.parametrize("jit", [ab.jit, aj.jit])
def test_chained_calls_move_nothing(jit, device):
    def step(state, weights):
        return {"x": state["x"] * 0.5 + weights, "n": state["n"] + 1}, weights

    f, expected = jit(step, device=device, strict=True), {"x": X, "n": np.int32(0)}
    state, weights = ab.device_put((expected, X), "gpu")
    for _ in range(50):
        state, weights = f(state, weights)
        expected = step(expected, X)[0]
    assert moved(f.placement()) == 0
    assert {state["x"].device, state["n"].device, weights.device} == {"/device:GPU:0"}
    np.testing.assert_allclose(np.asarray(state["x"]), expected["x"], rtol=1e-6)
    assert int(state["n"]) == 50


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint32", "float32", "int64", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 30)])
def test_an_array_comes_back_as_it_went(dtype, shape):
    x = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    there = ab.device_put(x, "gpu")
    assert (there.dtype, there.shape) == (x.dtype, x.shape)
    copies = ab.jit(lambda x: x.T)(there).T, ab.device_put(there, "cpu"), there
    for copy in (*copies, pickle.loads(pickle.dumps(there))):
        np.testing.assert_array_equal(np.asarray(copy), x, strict=True)


def test_a_call_leaves_its_argument_as_it_was():
    fill = ab.jit(lambda x: ab.fori_loop(0, 100, lambda i, x: x.at[i].set(-1.0), x))
    x = ab.device_put(X, "gpu")
    assert np.asarray(fill(x))[:101].tolist() == [-1] * 100 + [X[100]]
    np.testing.assert_array_equal(np.asarray(x), X)


def test_host_arguments_mix_with_those_on_the_card():
    f = ab.jit(lambda x, y: (x + y, 3), device="gpu")
    total, constant = f(ab.device_put(X, "gpu"), X)
    assert X.nbytes <= moved(f.placement()) < 2 * X.nbytes
    np.testing.assert_array_equal(np.asarray(total), 2 * X)
    assert int(constant) == 3
    assert type(f(X, X)[0]) is ab.Array


def test_a_function_on_the_cpu_fetches_its_argument_and_says_so():
    f = ab.jit(lambda x: x + 1, device="cpu")
    np.testing.assert_array_equal(f(ab.device_put(X, "gpu")), X + 1)
    assert moved(f.placement()) == X.nbytes


def test_it_is_an_array_like_any_other():
    x = ab.device_put(X, "gpu")
    np.testing.assert_array_equal(x[::2] * 2, X[::2] * 2)
    np.testing.assert_array_equal(ab.grad(lambda x: anp.sum(x * x))(x), 2 * X)
    np.testing.assert_array_equal(ab.jit(lambda y: y + x)(X), 2 * X)


def test_a_failed_check_gives_no_array():
    f = ab.jit(lambda x, i: x[i], device="gpu")
    with pytest.raises(ab.Error, match="20000"):
        f(*ab.device_put((X, np.full(100, 20_000)), "gpu"))


@pytest.mark.parametrize(
    ("x", "device", "message"),
    [
        (X.astype(np.float16), "gpu", "the GPU has no float16"),
        (X, "gpu:99", "there is no GPU 99"),
        (X, "/job:worker/task:1/gpu:0", "of this process"),
    ],
)
def test_what_cannot_be_put_is_named(x, device, message):
    with pytest.raises(ab.Error, match=message):
        ab.device_put(x, device)


def test_a_batched_rejection_sampler_and_a_sort_stay_on_the_card():
    def sample(key):
        def draw(state):
            key, point = jax.random.split(state[0])
            return key, jax.random.uniform(point, (2,), minval=-1)

        return lax.while_loop(lambda s: s[1] @ s[1] > 0.5, draw, (key, jnp.ones(2)))[1][0]

    def sorted_samples(key):
        return jnp.sort(jax.vmap(sample)(jax.random.split(key, 3000)))

    f, key = aj.jit(sorted_samples, device="gpu", strict=True), jax.random.key(1)
    np.testing.assert_allclose(f(key), jax.jit(sorted_samples)(key), atol=1e-6)
    assert f.explain() == []
    assert f.placement()["gpu_waits"] < 5


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: jnp.argsort(x, axis=0),
        lambda x: lax.top_k(x, 5),
        lambda x: jnp.searchsorted(jnp.sort(x[0]), x, method="sort"),
        lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 1), lax.cumlogsumexp(x, 1)),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 3), (2, 2), "SAME"),
        jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 2), "VALID").sum()),
        lambda x: x + jax.random.normal(jax.random.key(x.argmax()), x.shape),
        lambda x: jax.random.permutation(jax.random.key(x.argmax()), x),
    ],
)
def test_kernels_give_jax_results_with_no_help_from_the_host(fun):
    x = np.random.default_rng(0).normal(size=(40, 70)).astype(np.float32)
    ours = aj.jit(fun, device="gpu", strict=True)(x)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(jax.jit(fun)(x)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


def test_a_variable_that_calls_update_stays_on_the_card():
    total = ab.Variable(X)
    add = ab.jit(lambda step: total.assign(total.value + step), device="gpu", strict=True)
    for _ in range(50):
        add(1.0)
    assert moved(add.placement()) < 2 * X.nbytes
    np.testing.assert_allclose(total.value, X + 50, rtol=1e-6)


def solved(a, b):
    return jax.scipy.linalg.solve_triangular(a, b, lower=False, trans=1, unit_diagonal=True)


LINEAR_ALGEBRA = {
    "cholesky": lambda a, b: jnp.linalg.cholesky(a @ a.mT + jnp.eye(9)),
    "not positive": lambda a, b: jnp.linalg.cholesky(a + a.mT),
    "triangular": solved,
    "lu": lambda a, b: (lax.linalg.lu(a), lax.linalg.lu(b), lax.linalg.lu(b.mT)),
    "solve": jnp.linalg.solve,
    "determinants": lambda a, b: (jnp.linalg.det(a), jnp.linalg.slogdet(a)),
    "gradient": jax.grad(lambda a, b: jnp.linalg.solve(a + 9 * jnp.eye(9), b).sum()),
}


@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_elimination_runs_on_the_card(name):
    rng = np.random.default_rng(0)
    args = [rng.normal(size=(2, 9, columns)).astype(np.float32) for columns in (9, 4)]
    got = aj.jit(LINEAR_ALGEBRA[name], device="gpu", strict=True)(*args)
    for ours, theirs in zip(*map(jax.tree.leaves, (got, LINEAR_ALGEBRA[name](*args))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("length", [1, 7, 64, 2 * 3 * 37, 2048])
def test_fourier_transforms_run_on_the_card(length):
    def filtered(x):
        spectrum = jnp.fft.fft(x * (1 + 2j))
        back = jnp.fft.ifft(spectrum * 1j)
        smooth = jnp.fft.irfft(jnp.fft.rfft(x) * jnp.exp(1j * x[:, :1]), length)
        return abs(spectrum), back.real, back.imag, smooth

    x = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32)
    got = aj.jit(filtered, device="gpu", strict=True)(x)
    for ours, theirs in zip(got, filtered(x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())
