"""anabranch.numpy against NumPy, on the same expressions."""

import numpy as np
import pytest

import anabranch as ab
import anabranch.numpy as anp

RNG = np.random.default_rng(0)
OPERANDS = {
    "x": RNG.normal(size=(3, 4, 5)),
    "m": RNG.normal(size=(4, 4)),
    "big": RNG.normal(size=(2, 8, 8)),
    "v": RNG.normal(size=4),
    "h": RNG.normal(size=4).astype(np.float32),
    "i": np.array([2, -1, 0, 2]),
    "k": np.array(-2),
}

EXPRESSIONS = """
2 - h * 3 / 2; -i // 3; i % 3; i / 2; 2.0**i; v**3; abs(v) ** 0.5; (i << 2) ^ ~i; (v > 0) & (i != 2)
np.where(v > 0, h, 0); np.clip(i, 0, 1); np.round(v, 1); np.trunc(3 * v); np.logaddexp(v, m)
np.hypot(v, m); np.isfinite(v / (i + 1)); np.log10(abs(v)); np.arctan2(v, m)
(v + 1j * m).conj().imag; np.isclose(v, v + 1e-9); x[1]; x[k]; x[:, k]; x[..., ::-2]; x[None, 1:, 2]
x[k:]; x[:, :k:-1]; x[i]; x[:, i, i]; x[i, :, i]; x[1, :, i]; x[k, 1]; x[i[:, None], i]; x[x > 0]
x[:, v > 0]; x[:, i, ..., i]; x[[]]; x[5:]; m[m[0] > 0, 1:]; x.sum((0, 2), keepdims=True)
(x > 0).sum(); x.mean(1); x.var(ddof=1); x.max(-1); (x > 0).all(0); x.argmin(1); x.argmax()
x.cumsum(1); i.prod(); np.sort(x, 1); np.argsort(i); np.searchsorted(np.sort(v), m); np.diff(x, 2)
np.interp(m, np.sort(v), v); np.count_nonzero(i); x.reshape(-1, 6).T; np.moveaxis(x, 0, -1)
x[:1].squeeze(); np.stack([v, h], 1); np.concatenate([m, m[:1]]); np.split(m, 2, 1)[1]
np.array([[v[0], 1], [2, k]]); np.flip(x, 1); np.roll(m, k, 1); np.roll(m, 5); np.tile(v, (2, 3))
np.repeat(m, 2, 0); np.pad(m, ((1, 2), (0, 1))); np.pad(v, 2, mode="reflect"); np.diag(v, 1)
np.diag(v, -2); np.diag(m, -1); np.triu(m, 1); np.tril(x); np.trace(m)
np.take_along_axis(m, np.argsort(m, 1), 1); np.meshgrid(v, i)[1]; np.arange(k, 7, 2)
np.arange(0, 1, 0.3); np.linspace(0, v, 3); np.eye(2, 3, 1); np.zeros_like(h); np.full((2, -k), 1.5)
np.nonzero(m > 0)[1]; m @ v; v @ m; v @ v; m @ x; np.dot(m, x); np.outer(v, i)
np.tensordot(x, m, (1, 0)); np.cross(x[0, :, :3], v[:3]); np.einsum("abc,bd,d->ca", x, m, v)
np.einsum("ii", m); np.einsum("...j,...j->...", x, x); np.einsum("bii->bi", big)
np.linalg.solve(m, v); np.linalg.inv(big); np.linalg.det(big); np.linalg.det(m * 0)
np.linalg.slogdet(m)[1]; np.linalg.cholesky(m @ m.T); np.linalg.norm(x, axis=1)
np.linalg.norm(v, 1); np.linalg.norm(v, np.inf); np.linalg.norm(m, 2)
np.linalg.norm(x, -1, (2, 0), True); np.linalg.norm(m, "nuc"); np.linalg.norm(m, np.inf)
np.linalg.qr(x)[0]; np.linalg.qr(x[0].T, "complete")[1]; np.linalg.qr(x, "r"); np.linalg.pinv(x)
np.linalg.eigvalsh(m + m.T); abs(np.linalg.eigh(m + m.T)[1]); abs(np.linalg.svd(x, False)[2])
np.linalg.lstsq(x[0].T, x[1, 0])[0]; np.linalg.lstsq(x[0].T, x[1].T)[1]
np.linalg.matrix_power(m, -3); np.linalg.matrix_power(big, 0); np.fft.fft(x, 6, 1); np.fft.ifft(h)
np.fft.rfft(x); np.fft.irfft(x + 1j, axis=0); np.fft.irfft(v, 9); np.fft.fftfreq(5, 0.1)
np.fft.rfftfreq(6); np.median(x, 1); np.median(i); np.percentile(x, [5, 50], (0, 2))
np.average(x, 1, v); np.average(v, weights=v); np.ptp(x, 0); np.nansum(np.log(x), 1)
np.nanmean(np.log(x)); np.nanmax(np.log(x), 0); np.nanmin(i); np.cov(m); np.cov(v, v**2)
np.corrcoef(x[0], rowvar=False); np.trapezoid(x, v, axis=1); np.bincount(i + 1, minlength=2)
np.bincount(i + 1, v, 7); np.histogram(x, 4)[0]; np.histogram(x, np.sort(v), weights=x)[0]
np.histogram(i, 3, (0, 2))[1]; np.isin(i, [0, 2]); np.unique(np.log(v)); np.unique(i[:0])
np.unique(i, return_inverse=True)[1]; np.unique(i, return_counts=True)[1]; np.kron(m, v)
np.polyval(v, m); np.convolve(v, x[0, 0]); np.convolve(x[0, 0], v, "same"); np.convolve(i, i)
np.correlate(v[:3], x[0, 0], "same"); np.correlate(x[0, 0], v, "same"); np.correlate(v, x[0, 0])
np.correlate(v, x[0, 0], "same"); np.block([[m, m[:, :1]], [v, 1]]); np.column_stack([v, m])
np.array_split(x, 3, 2)[1]; np.argwhere(m > 0); np.unravel_index(m.argmax(), m.shape)[1]
np.repeat(m, i + 1, 1); np.fliplr(m); np.tri(2, 3, 1); np.logspace(0, 1, 3); np.sinc(i / 2)
np.cbrt(v); np.copysign(i, -v); np.heaviside(i, 0.5); np.fmax(np.log(v), m); np.angle(v + 1j)
np.select([v > 0, i > 0], [v, i], 9); divmod(i, 3)[1]; np.array_equal(i, v); np.deg2rad(i)
np.sum(x, 1, where=x > 0); np.mean(m, 0, where=v > 0); np.max(m, 1, initial=0.5, where=m < 1)
np.round(i * 77, -1); np.nan_to_num(v / i, posinf=3); np.einsum("ij,ij->j", m, m[:1])
"""
UPDATES = "k; 1:; :, ::-2; i; :, i, i; k, 1:3; 1:, k, ::2; i, :, i; x > 0; ..., None; :, v > 0, 0"


def agree(f, expected):
    operands = ab.tree_map(anp.asarray, OPERANDS)
    for actual in (f(operands), ab.jit(f)(OPERANDS)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(
            actual, expected, rtol=1e-6 if expected.dtype.char in "fF" else 1e-9, atol=1e-12
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_an_expression(text):
    agree(
        lambda operands: eval(text, {"np": anp, **operands}),
        np.asarray(eval(text, {"np": np, **OPERANDS})),
    )


@pytest.mark.parametrize("index", UPDATES.split("; "))
def test_an_update(index):
    expected = OPERANDS["x"].copy()
    np.add.at(expected, eval(f"np.s_[{index}]", {"np": np, **OPERANDS}), 2)
    agree(lambda operands: eval(f"x.at[{index}].add(2)", dict(operands)), expected)


@pytest.mark.parametrize("index", ["3", "k - 2", ":, i + 2", "i, i + 2", "v > 0"])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(ab.Error, match=r"out of range|mask"):
        ab.jit(lambda operands: eval(f"x[{index}]", dict(operands)))(OPERANDS)


def test_weighted_and_correlated_draws():
    key, p, cov = anp.random.key(0), np.array([0.0, 0.25, 0.75]), np.array([[1, 0.5], [0.5, 2]])
    for draws in (
        anp.random.choice(key, 3, 2000, p=p),
        anp.random.categorical(key, anp.log(p), shape=2000),
    ):
        np.testing.assert_allclose(np.bincount(draws) / 2000, p, rtol=0.1)
    assert sorted(anp.random.choice(key, 3, 2, replace=False, p=p).tolist()) == [1, 2]
    points = anp.random.multivariate_normal(key, np.zeros(2), cov, 2000)
    np.testing.assert_allclose(np.cov(points, rowvar=False), cov, atol=0.15)


def test_random_numbers_follow_their_distributions_and_their_keys():
    def draw(seed):
        a, b, c = anp.random.split(anp.random.key(seed), 3)
        return (
            anp.random.normal(a, 2000),
            anp.random.randint(b, 2000, -1, 2),
            anp.random.permutation(c, 5),
        )

    normal, whole, order = ab.jit(draw)(1)
    assert abs(normal.mean()) < 0.1 and abs(normal.std() - 1) < 0.1
    assert (set(whole.tolist()), sorted(order.tolist())) == ({-1, 0, 1}, [0, 1, 2, 3, 4])
    assert whole.tolist() == draw(1)[1].tolist() != ab.jit(draw)(2)[1].tolist()
