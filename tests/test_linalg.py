"""Dense linear algebra against NumPy, JAX and TensorFlow, in values and derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import lax

import anabranch as ab
import anabranch.jax as abj
import anabranch.numpy as anp

jax.config.update("jax_enable_x64", True)

# Unrolled, eliminated by rows, and faer's blocks.
SIZES = [3, 8, 20]


def matrix(rows, columns=None, dtype=np.float64, batch=()):
    rng = np.random.default_rng(rows)
    parts = rng.normal(size=(2, *batch, rows, columns or rows))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def gram(a):
    return a @ adjoint(a) + np.eye(a.shape[-2], dtype=a.dtype)


def assert_close(ours, theirs, tolerance=1e-8):
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        scale = np.abs(y[np.isfinite(y)]).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale)


def squares(parts):
    """What does not depend on the signs of vectors."""
    return [(part * part.conj()).real for part in parts]


def triangular(a, **flags):
    return lax.linalg.triangular_solve(a + 5 * jnp.eye(a.shape[-1]), a.conj() / 3, **flags)


SQUARE = {
    "solve": lambda a: jnp.linalg.solve(a, a.conj().mT),
    "det": lambda a: (jnp.linalg.det(a), *jnp.linalg.slogdet(a)),
    "cholesky": lambda a: lax.linalg.cholesky(gram(a), symmetrize_input=False),
    "eigh": lambda a: squares(lax.linalg.eigh(a + adjoint(a), lower=False)),
    "triangular": lambda a: [
        triangular(a, lower=True, left_side=True, transpose_a=True, unit_diagonal=True),
        triangular(a, conjugate_a=True),
    ],
    "tridiagonal": lambda a: lax.linalg.tridiagonal_solve(
        a[..., 0].at[..., 0].set(0), a[..., 1] + 4, a[..., 2].at[..., -1].set(0), a
    ),
}
ANY_SHAPE = {
    "lu": lax.linalg.lu,
    "qr": lambda a: squares(jnp.linalg.qr(a)),
    "svd": lambda a: squares(jnp.linalg.svd(a, full_matrices=False)),
    "recomposed": lambda a: (lambda u, _, vh: u @ vh)(*jnp.linalg.svd(a, full_matrices=False)),
}


def with_gradients(functions, grad):
    def weighted(f):
        def loss(a):
            ys = [y for y in jax.tree.leaves(f(a)) if jnp.issubdtype(y.dtype, jnp.inexact)]
            return sum((y.ravel() * np.cos(np.arange(y.size))).real.sum() for y in ys)

        return loss

    return lambda a: {name: (f(a), grad(weighted(f))(a)) for name, f in functions.items()}


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(3, 3), (2, 8, 8), (20, 20), (5, 3), (14, 17)])
def test_values_and_gradients_are_those_of_jax(shape, dtype):
    functions = ANY_SHAPE | (SQUARE if shape[-1] == shape[-2] else {})
    a = matrix(*shape[-2:], dtype, shape[:-2])
    ours = abj.jit(with_gradients(functions, abj.grad))(a)
    theirs = jax.jit(with_gradients(functions, jax.grad))(a)
    for name in functions:
        assert_close(ours[name], theirs[name])


@pytest.mark.parametrize("size", SIZES)
def test_singular_indefinite_and_nan_matrices_give_what_jax_gives(size):
    def f(a):
        lu, pivots, _ = lax.linalg.lu(a)
        return lu, pivots, jnp.linalg.slogdet(a), jnp.linalg.cholesky(a), jnp.linalg.eigvalsh(a)

    singular = matrix(size) * (np.arange(size) != 1)
    assert_close(abj.jit(f)(singular), jax.jit(f)(singular))
    assert not np.isfinite(abj.jit(jnp.linalg.inv)(singular)).all()
    spoilt = np.where(np.eye(size, k=-1), np.nan, gram(matrix(size)))
    for g in jnp.linalg.eigvalsh, jnp.linalg.svdvals, jnp.linalg.det, jnp.linalg.cholesky:
        assert np.isnan(abj.jit(g)(spoilt)).any()


NUMPY = [
    lambda np, a: np.linalg.solve(a, a[0]),
    lambda np, a: np.linalg.inv(a),
    lambda np, a: np.linalg.slogdet(a),
    lambda np, a: np.linalg.eigvalsh(a),
    lambda np, a: np.linalg.svd(a[:, 1:])[1],
    lambda np, a: np.linalg.pinv(a[1:]),
    lambda np, a: np.linalg.qr(a[:, 1:], "complete"),
]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e-200), ("f8", 1e200), ("f4", 1e-25)])
def test_a_badly_scaled_matrix_gives_what_numpy_gives(size, dtype, scale):
    a = (matrix(size) * scale).astype(dtype)
    ours = ab.jit(lambda a: [f(anp, a) for f in NUMPY])(a)
    assert_close(ours, [f(np, a) for f in NUMPY], 1e-10 if dtype == "f8" else 1e-3)


@pytest.mark.parametrize("size", SIZES)
def test_what_numpy_refuses_is_an_error(size):
    for name, a, cause in [
        ("inv", np.ones((size, size)), "not invertible"),
        ("cholesky", -np.eye(size), "not positive definite"),
        ("pinv", np.full((size, size), np.nan), "NaN"),
    ]:
        for f in getattr(anp.linalg, name), ab.jit(getattr(anp.linalg, name)):
            with pytest.raises(ab.Error, match=cause):
                f(a)


@pytest.mark.parametrize("size", SIZES)
def test_a_singular_matrix_has_its_cofactors_for_a_gradient(size):
    a = matrix(size) * (np.arange(size) != 1)
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(size)] for i in range(size)]
    signs = (-1.0) ** np.add.outer(np.arange(size), np.arange(size))
    assert_close(ab.jit(ab.grad(anp.linalg.det))(a), signs * np.linalg.det(minors))


@pytest.mark.parametrize(
    "f",
    [
        lambda np, a: np.linalg.det(a),
        lambda np, a: np.linalg.pinv(a[1:]).sum(),
        lambda np, a: np.linalg.pinv(a @ np.linalg.inv(a) + a / 1e9)[0].sum(),
        lambda np, a: np.linalg.cholesky(a @ a.T).sum() + np.linalg.eigh(a + a.T)[1][0, 0] ** 2,
    ],
)
def test_second_derivatives_are_those_of_jax(f):
    a = matrix(3)
    ours = ab.jit(ab.hessian(lambda a: f(anp, a)))(a)
    np.testing.assert_allclose(ours, jax.jit(jax.hessian(lambda a: f(jnp, a)))(a), atol=1e-8)


def everything(a):
    values, vectors = anp.linalg.eigh(a + a.T)
    return {
        "solved": anp.linalg.solve_triangular(anp.linalg.cholesky(a @ a.T), a, lower=True),
        "slopes": ab.grad(lambda a: anp.linalg.det(a) + anp.linalg.slogdet(a)[1])(a),
        "inverses": anp.linalg.inv(a) + anp.linalg.pinv(a),
        "factors": abs(anp.linalg.qr(a)[0]) + abs(anp.linalg.svd(a)[2]) + abs(vectors) * values,
        "spectra": anp.fft.irfft(anp.fft.rfft(a) ** 2) + anp.fft.fft(a, axis=0).imag,
        "order": anp.sort(a) + anp.searchsorted(anp.sort(a[0]), a) + anp.top_k(a, 1)[0],
        "special": anp.lgamma(a),
    }


def test_kernels_batch_and_export(tmp_path):
    batch = matrix(8, batch=(3,))
    rows = [everything(anp.asarray(a)) for a in batch]
    want = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
    assert_close(ab.jit(ab.vmap(everything))(batch), want)
    ab.export(ab.vmap(everything), batch).save(tmp_path / "model")
    signature = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    assert_close(signature(a=tf.constant(batch)), want)


def test_one_matrix_serves_a_batch_of_right_sides():
    a, b = matrix(20), matrix(7, 20)
    each = ab.vmap(anp.linalg.solve, (None, 0))
    assert_close(ab.jit(each)(a, b), np.linalg.solve(a, b.T).T)


@pytest.mark.parametrize("a", [gram(matrix(5)), np.triu(np.ones((4, 4))), matrix(6, dtype="c16")])
def test_the_square_root_is_tensorflows(a, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(a.dtype, a.shape, "x")
        y = tf.identity(tf.linalg.sqrtm(x), "y")
        seed = tf.constant(np.cos(a), name="seed")
        want = tf.compat.v1.Session().run([y, *tf.gradients(y, x, seed)], {x: a})
    model = ab.load(tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False))
    fetches = ["y:0", *model.add_gradients(["y:0"], ["x:0"], seeds=["seed:0"])]
    # TensorFlow's gradient forgets to conjugate, so a complex one is no reference.
    compared = 1 if np.iscomplexobj(a) else 2
    assert_close(ab.Session(model).run(fetches, {"x:0": a})[:compared], want[:compared])
