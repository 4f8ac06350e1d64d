"""What libraries built on JAX use: their own primitives, effects, references, keys and dtypes."""

import numpy as np
import pytest

import anabranch as ab

jax = pytest.importorskip("jax")
jax.config.update("jax_enable_x64", True)

import equinox as eqx  # noqa: E402
import equinox.internal as eqxi  # noqa: E402
from jax.experimental import checkify, io_callback, sparse  # noqa: E402
from jax.extend import core  # noqa: E402
from jax.extend.mlir.dialects import stablehlo  # noqa: E402
from jax.interpreters import ad, mlir  # noqa: E402
from test_jax import X, assert_same  # noqa: E402

import anabranch.jax as abj  # noqa: E402

jnp, lax = jax.numpy, jax.lax


def primitive(name, impl=None, lowering=None):
    made = core.Primitive(name)
    made.def_abstract_eval(lambda x: x)
    if impl:
        made.def_impl(impl)
    if lowering:
        mlir.register_lowering(made, lowering)
    return made


def test_a_primitive_is_traced_through_its_lowering_or_its_implementation():
    lowered = primitive("lowered", lowering=mlir.lower_fun(jnp.sin, multiple_results=False))
    implemented = primitive("implemented", impl=jnp.cos)
    f = abj.jit(lambda x: implemented.bind(lowered.bind(x)))
    assert_same(f(X), np.cos(np.sin(X)))
    assert f.explain() == []


def test_any_other_is_called_back_and_reported():
    in_numpy = primitive("in_numpy", impl=lambda x: np.sort(np.asarray(x)))
    in_xla = primitive("in_xla", lowering=lambda _, x: [stablehlo.add(x, x)])
    f = abj.jit(lambda x: in_xla.bind(in_numpy.bind(x)))
    assert_same(f(X), 2 * np.sort(X))
    assert ["in_numpy" in f.explain()[0], "in_xla" in f.explain()[1]] == [True, True]


def test_a_primitive_is_not_taken_for_its_namesake_and_keeps_its_derivative():
    cube = primitive("square", impl=lambda x: x**3)
    ad.defjvp(cube, lambda tangent, x: 7 * tangent)
    assert_same(abj.value_and_grad(cube.bind)(np.float64(2)), (np.float64(8), np.float64(7)))


def bounded(x):
    return eqxi.while_loop(lambda h: h < 9, lambda h: h * x, x, max_steps=16, kind="checkpointed")


def accumulated(x):
    total = jax.new_ref(jnp.zeros(4))
    lax.fori_loop(0, 4, lambda i, _: total.__setitem__(i, total[i - 1] + x[i] @ x[i]), None)
    return total[...]


def checked(x):
    def step(h):
        checkify.check(h < 4, "too great")
        return h * 2

    return checkify.checkify(lambda x: lax.while_loop(lambda h: h < 20, step, x))(x)[1]


COMPILED = {
    "equinox": lambda x: jax.vmap(bounded)(1.2 + x[0] ** 2),
    "sparse": lambda x: (
        sparse.BCOO((x[0], np.int32([[0, 1], [2, 1], [2, 3], [0, 1]])), shape=(4, 4)) @ x
    ),
    "references": accumulated,
    "checkify": lambda x: checked(1 + x[0, 0] ** 2),
    "named axes": jax.vmap(lambda r: r / lax.psum(r, "i") + lax.axis_index("i"), axis_name="i"),
    "one device": lambda x: jax.pmap(lambda r: lax.psum(r, "i") * lax.all_gather(r, "i")[0], "i")(
        x[:1]
    ),
    "checkpoint": jax.checkpoint(lambda x: lax.scan(lambda c, r: (jnp.sin(c + r), c), x[0], x)[1]),
}


@pytest.mark.parametrize("name", COMPILED)
def test_values_and_gradients_are_jaxs_and_nothing_is_called_back(name):
    f = abj.jit(COMPILED[name])
    assert_same(f(X), jax.jit(COMPILED[name])(X))
    assert f.explain() == []
    if name != "checkify":
        total = lambda x: jnp.sin(COMPILED[name](x)).sum()  # noqa: E731
        assert_same(abj.grad(total)(X), jax.jit(jax.grad(total))(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_eigenvalues_come_in_jaxs_order(dtype):
    stack = np.stack([X, X.T @ X, X * np.nan]).astype(dtype)
    for ours, theirs in zip(abj.jit(lax.linalg.eig)(stack), lax.linalg.eig(stack), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("a", [X, X[:2], X[:, :2] * 1e200, np.triu(X), X + 1j * X.T, X[None] * 0])
def test_the_packed_qr_factorisation_is_lapacks(a):
    def f(a):
        packed, taus = jnp.linalg.qr(a, mode="raw")
        return packed, taus, lax.linalg.householder_product(packed.mT[..., :2], taus[..., :2])

    ours = abj.jit(f)
    assert_same(ours(a), jax.jit(f)(a))
    assert ours.explain() == []


@pytest.mark.parametrize("f", [lax.linalg.hessenberg, lax.linalg.schur, lax.linalg.tridiagonal])
def test_the_other_factorisations_run(f):
    assert_same(abj.jit(f)(X), jax.jit(f)(X))


def test_references_from_outside_are_read_and_written():
    given, closed_over = jax.new_ref(jnp.zeros(4)), jax.new_ref(jnp.ones(()))

    def f(reference, x):
        reference[...] += x * closed_over[...]
        closed_over[...] *= 2
        return reference[0]

    f = abj.jit(f)
    assert [f(given, X[0]), f(given, X[0])] == [X[0, 0], 3 * X[0, 0]]
    assert_same((given[...], closed_over[...]), (3 * X[0], np.float64(4)))


@pytest.mark.parametrize("impl", ["rbg", "philox2x32"])
def test_each_generator_draws_jaxs_numbers(impl):
    def f(key, seed):
        keys = jax.random.split(key, 3)[::-1]
        fresh = jax.random.key_data(jax.random.fold_in(jax.random.key(seed, impl=impl), 5))
        return keys, fresh, jax.random.uniform(key, (2,))

    key = jax.random.key(1, impl=impl)
    (keys, *ours), (expected, *theirs) = abj.jit(f)(key, 7), f(key, 7)
    assert (keys == expected).all()
    assert_same(ours, theirs)


def test_the_older_threefry_draws_jaxs_numbers():
    def f(key):
        return jax.random.normal(jax.random.split(key)[1], (5,))

    with jax.threefry_partitionable(False):
        assert_same(abj.jit(f)(jax.random.key(1)), f(jax.random.key(1)))


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e3m4", "int4", "uint4"]
)
def test_narrow_dtypes_round_as_in_jax(name):
    steps = np.arange(-300, 300, dtype=np.float32) / 32
    x = np.concatenate([steps, 2**steps, -(4**steps)]).astype(np.float32)
    x = np.concatenate([x, np.float32([np.inf, np.nan])]) if "float" in name else np.int32(x[:600])

    def f(x):
        narrow = x.astype(name)
        return narrow, narrow + narrow[::-1], (narrow * narrow).astype(np.float32)

    for ours, theirs in zip(abj.jit(f)(x), map(np.asarray, f(jnp.asarray(x))), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours.astype(np.float32), theirs.astype(np.float32))


def test_effects_happen_once_and_in_order(capsys):
    def note(x):
        print("io", int(x))
        return x + 1

    def step(i, x):
        jax.debug.print("trip {}", i)
        lax.cond(i == 1, lambda: jax.debug.callback(lambda: print("branch")), lambda: None)
        return jax.pure_callback(np.negative, x, io_callback(note, x, x))

    assert abj.jit(lambda x: lax.fori_loop(0, 2, step, x))(np.float32(3)) == 3
    assert capsys.readouterr().out == "trip 0\nio 3\ntrip 1\nbranch\nio -4\n"


def test_a_gradient_prints_once(capsys):
    @jax.checkpoint
    def step(y):
        jax.debug.print("{}", y)
        return y * y

    assert abj.grad(lambda x: lax.while_loop(lambda y: y < 9, step, x))(2.0) == 32
    assert capsys.readouterr().out == "2.0\n4.0\n"


def test_a_callback_that_raises_reaches_the_caller_only_if_it_is_reached():
    f = abj.jit(
        lambda x: lax.scan(lambda h, _: (eqx.error_if(h, h > 9, "big") * 2, None), x, None, 3)
    )
    assert f(1.0)[0] == 8
    with pytest.raises(RuntimeError, match="big"):
        f(3.0)
    with pytest.raises(ZeroDivisionError):
        abj.jit(lambda x: jax.pure_callback(lambda _: 1 / 0, x, x))(1.0)
    with pytest.raises(RuntimeError, match=r"float64\[2\]"):
        abj.jit(lambda x: jax.pure_callback(lambda _: np.zeros(2), x, x))(1.0)


def power(x):
    return lax.while_loop(lambda y: y < 100, lambda y: y * x, x)


@pytest.mark.parametrize("around", [lambda f: f, abj.jit, jax.jit], ids=["eager", "ours", "theirs"])
def test_jaxs_transformations_take_our_gradient(around):
    slope, xs = abj.grad(power), np.array([5.0, 11.0])
    np.testing.assert_allclose(around(jax.vmap(slope))(xs), [75, 22])
    np.testing.assert_allclose(around(jax.jacfwd(slope))(5.0), 30)
    np.testing.assert_allclose(around(jax.vmap(jax.grad(jax.grad(slope))))(xs), [6, 0])


def test_our_transformations_take_a_jax_function():
    assert float(ab.jit(ab.grad(abj.jit(power)))(5.0)) == 75
    assert ab.vmap(abj.jit(power))(np.array([5.0, 11.0])).tolist() == [125, 121]


def test_a_second_derivative_follows_the_forward_rule():
    clip = jax.custom_vjp(lambda x: x)
    clip.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))
    double = jax.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda p, t: (double(p[0]), 3 * p[0] * t[0]))
    for f in (lambda x: clip(x) ** 3, lambda x: double(x) ** 3):
        assert_same(abj.grad(abj.grad(f))(0.3), jax.grad(jax.grad(f))(0.3))


def test_a_rule_may_close_over_a_value_also_beside_a_loop():
    def f(x):
        k = lax.stop_gradient(x)
        scale = jax.custom_jvp(lambda y: y * k)
        scale.defjvp(lambda p, t: (scale(p[0]), 2 * k * t[0]))
        return scale(x)

    assert abj.grad(f)(3.0) == 6
    assert abj.grad(lambda x: f(x) + power(x))(5.0) == 85


def test_the_state_that_does_not_vary_gets_no_tangent():
    def step(state):
        time, y = state
        return eqxi.nondifferentiable(time) + 1, y * time

    assert abj.grad(lambda x: lax.while_loop(lambda s: s[0] < 4, step, (1.0, x))[1])(2.0) == 6


@pytest.mark.parametrize(
    ("padding", "dilation"), [((0, 0), 1), ((2, 3), 1), ((0, 0), 3), ((-1, 2), 2)]
)
def test_a_window_takes_its_initial_value_once(padding, dilation):
    def fun(x):
        add = lambda a, b: a + b  # noqa: E731
        return jax.lax.reduce_window(x, np.float32(1), add, (3,), (1,), [padding], (dilation,))

    x = np.arange(8, dtype=np.float32)
    assert_same(abj.jit(fun)(x), jax.jit(fun)(x))
