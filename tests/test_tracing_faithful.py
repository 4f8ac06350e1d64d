"""A transformed function gives what the plain call gives, or an error: nothing is lost or stale."""

import collections
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab
import anabranch.jax
import anabranch.numpy as anp


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return ab.jit if request.param == "jit" else lambda f: f


def slowly(x):
    return ab.fori_loop(0, 3000, lambda i, y: anp.maximum(y, i - 1e9), x)


def test_threads_lose_no_update_to_variables():
    a, b = ab.Variable(0.0), ab.Variable(0.0)

    def bump(*variables):
        for variable in variables:
            variable.assign(slowly(variable.value) + 1)

    def counted(x):
        a.assign_add(1)
        return x * b.value

    pull_back = ab.vjp(lambda x: x * a.value * b.value, 1.0)[1]
    steps = [
        ab.jit(lambda: bump(a, b)),
        ab.jit(lambda: bump(b, a)),
        lambda: b.assign_add(1),
        lambda: ab.grad(counted)(1.0),
        lambda: pull_back(1.0),
    ]
    with ThreadPoolExecutor(len(steps)) as pool:
        list(pool.map(lambda step: [step() for _ in range(50)], steps))
    assert (float(a.value), float(b.value)) == (150, 150)


def test_a_gradient_keeps_the_update_that_another_thread_made_meanwhile():
    v = ab.Variable(1.0)

    def f(x):
        y = x * v.value
        with ThreadPoolExecutor(1) as pool:
            pool.submit(v.assign, 5.0).result()
        return y

    ab.grad(f)(1.0)
    assert float(v.value) == 5


def test_effects_before_a_failure_stay(mode):
    v = ab.Variable(0.0)

    def f(x):
        v.assign_add(1)
        ab.check(x < 0, "not negative")
        return x

    with pytest.raises(ab.Error, match="not negative"):
        mode(ab.grad(ab.grad(f)))(1.0)
    assert float(v.value) == 1


def elsewhere(f):
    def on_a_thread(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(f, x).result()

    return on_a_thread


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "lossy",
    [
        np.asarray,
        float,
        lambda x: ab.Variable(x).value,
        elsewhere(anp.sin),
        elsewhere(float),
        elsewhere(ab.jit(anp.sin)),
        elsewhere(ab.grad(lambda y: y * y)),
        elsewhere(lambda x: ab.jit(lambda: x)()),
    ],
)
def test_a_step_that_would_lose_a_derivative_is_an_error(lossy, dtype):
    x = np.ones((), dtype)
    with pytest.raises((TypeError, ab.Error), match="lose its derivative"):
        ab.grad(lambda x: x * lossy(x))(x)
    assert float(ab.grad(lambda x: x * lossy(ab.stop_gradient(x)))(x)) == float(lossy(x))


def test_derivatives_that_would_lack_a_part_are_refused():
    with pytest.raises(ValueError, match="repeated"):
        ab.grad(lambda x: x * x, (0, -1))(3.0)
    with pytest.raises(TypeError, match="real result"):
        ab.jacobian(lambda x: x * 1j)(1.0)
    with pytest.raises(TypeError, match="keyword-only"):
        ab.custom_vjp(lambda x, *, scale=1: x * scale)(1.0, scale=2)


@pytest.mark.parametrize("first", [lambda f: f, ab.grad])
def test_what_a_function_read_from_outside_is_the_same_however_it_is_called(first):
    w = np.array([1.0, 2.0])
    f = ab.jit(lambda x: ab.vmap(lambda row: row * x)(w).sum())
    x = np.float64(1)
    first(f)(x)
    w[:] = 9
    results = f(x), ab.grad(f)(x), ab.jit(f)(x), ab.jit(ab.grad(f))(x), ab.jvp(f, (x,), (x,))[1]
    assert [*map(float, results), *ab.vmap(f)(np.ones(1)).tolist()] == [3] * 6


def test_a_compiled_function_keeps_its_custom_derivative_or_says_that_it_has_changed():
    doubled = ab.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    w = np.array(3.0)
    f = ab.jit(lambda x: doubled(x) * w)
    assert [float(it(1.0)) for it in (f, ab.grad(f), f)] == [3, 6, 3]
    w[()] = 4
    with pytest.raises(ab.Error, match="has changed"):
        ab.grad(f)(1.0)


def test_a_compiled_function_may_later_close_over_what_is_differentiated(mode):
    cell = [2.0]
    f = ab.jit(lambda x: x * cell[0])
    f(3.0)

    def loss(w):
        cell[0] = w
        return f(3.0)

    assert float(mode(ab.grad(loss))(5.0)) == 3


@pytest.mark.parametrize("jit", [ab.jit, anabranch.jax.jit])
def test_a_constant_argument_of_a_nested_call_does_not_stay_in_the_function(jit):
    f = jit(lambda x: x + 1)
    assert float(ab.jit(lambda: f(np.float32(1)) + f(np.float32(10)))()) == 13
    assert float(f(np.float32(5))) == 6


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    scale: object


@pytest.mark.parametrize(
    "wrap",
    [
        lambda it: it,
        lambda it: ((it,),),
        lambda it: frozenset([it]),
        Options,
        collections.namedtuple("Pair", "scale"),
    ],
)
def test_static_arguments_that_are_equal_but_trace_differently_are_told_apart(wrap):
    traces = []
    f = ab.jit(lambda it: traces.append(it), static_argnums=0)
    values = [0, 0.0, -0.0, False, 0j, np.float32(0), np.float32(-0.0), np.int8(0)]
    for value in values * 2:
        f(wrap(value))
    assert repr(traces) == repr([wrap(value) for value in values])


def test_keys_that_are_equal_but_trace_differently_are_told_apart():
    f = ab.jit(lambda tree: [key * x for key, x in tree.items()])
    assert [f({key: np.int8(100)})[0].item() for key in (1, 1.0)] == [100, 100]
    assert f({1.0: np.int8(100)})[0].dtype == np.float64


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_mapping_keeps_its_order(kind, mode):
    def f(layers):
        first, second = layers.values()
        return first - 2 * second

    g = mode(ab.value_and_grad(f))
    for layers in kind(z=5.0, a=1.0), kind(a=1.0, z=5.0):
        value, slopes = g(layers)
        assert (float(value), list(slopes), [*map(float, slopes.values())]) == (
            f(layers),
            list(layers),
            [1, -2],
        )


def test_plain_dicts_are_matched_by_key(mode):
    def f(state):
        return ab.fori_loop(0, 1, lambda i, it: {"a": it["a"] + 1, "b": it["b"] * 3}, state)

    assert ab.tree_map(int, mode(f)({"b": 2, "a": 10})) == {"a": 11, "b": 6}
    mapped = ab.vmap(lambda it: it["a"] * it["b"].sum(), in_axes=({"a": 0, "b": None},))
    assert mode(mapped)({"b": np.ones(3), "a": np.ones(2)}).tolist() == [3, 3]


@pytest.mark.parametrize("x", [[2.25, -1], [-1, 2.25, -1], [-1, 2.25]])
def test_rows_take_the_dtype_of_them_all(x, mode):
    def root(v):
        return ab.cond(v > 0, lambda: anp.sqrt(v), lambda: 0)

    x = np.float32(x)
    for f in ab.vmap(root), lambda x: ab.scan(lambda _, v: (0, root(v)), 0, x, reverse=True)[1]:
        assert_array_equal(np.asarray(mode(f)(x)), np.sqrt(np.maximum(x, 0)), strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x + n,
        lambda x, n: x + (n - 50) * 2,
        lambda x, n: x + anp.where(x > 0, n, 0),
        lambda x, n: anp.full(2, n, x.dtype),
        lambda x, n: x.at[0].set(n),
        lambda x, n: x.at[:1].set([n]),
        lambda x, n: anp.array([x[0], n]),
        lambda x, n: ab.List([x[0]]).push(n).stack(),
        lambda x, n: ab.fori_loop(0, 1, lambda i, m: anp.minimum(m, x[i]), n),
        lambda x, n: ab.fori_loop(n, n + 1, lambda i, y: y + i, x),
        lambda x, n: ab.fori_loop(0, 2, lambda i, y: y + i * n, x),
        lambda x, n: ab.map(lambda v: ab.cond(v > 1, lambda: v, lambda: n), x),
    ],
)
def test_a_python_int_never_wraps_around(f, mode):
    x = np.uint8([1, 2])

    def traced(x, n):
        return f(anp.asarray(x), n)

    assert mode(traced)(x, 100).dtype == np.uint8
    for n in 256, -1:
        for g in mode(traced), lambda x, n: mode(lambda x: traced(x, n))(x):
            with pytest.raises((OverflowError, ab.Error), match="out of bounds for uint8"):
                g(x, n)


def test_a_python_int_is_compared_as_it_is(mode):
    f = mode(lambda x, n: anp.less(x, n))
    for dtype in np.int8, np.uint64:
        assert [bool(f(dtype(5), n)) for n in (2**40, -(2**40), 6)] == [True, False, True]


def test_python_ints_that_surely_fit_are_not_checked(tmp_path):
    def f(x):
        return ab.fori_loop(0, 9, lambda i, y: y + 2 * i + anp.where(y > 0, 1, -1), x)

    ab.export(f, np.int8(1)).save(tmp_path / "model.pbtxt")
    assert "out of bounds" not in (tmp_path / "model.pbtxt").read_text()


def test_narrow_indices_do_not_wrap_around(mode):
    x = np.arange(300)
    assert mode(lambda x, i: anp.asarray(x)[i:].sum())(x, np.int8(-2)) == 597
    assert mode(lambda i: ab.switch(i, [lambda: 0, lambda: 1]))(np.uint64(2**63)) == 1


@pytest.mark.parametrize(
    "take",
    [
        anp.sum,
        ab.jit(anp.sum),
        lambda x: anp.asarray(x, float).sum(),
        lambda x: anp.asarray([x]).sum(),
        lambda x: (x + anp.zeros(2)).sum(),
        lambda x: ab.Session(ab.export(lambda x: x.sum(), np.ones(2))).signature()(x=x)["output"],
    ],
)
def test_masked_elements_are_refused(take):
    assert_allclose(take(np.ma.array([1.0, 2.0])), 3)
    with pytest.raises((TypeError, ab.Error), match="masked"):
        take(np.ma.array([1.0, 2.0], mask=[0, 1]))


def test_a_branch_is_traced_once_however_deep_it_lies():
    traces = []

    def nested(x, depth):
        traces.append(depth)
        return ab.cond(x > 0, lambda: nested(x * 2, depth - 1), lambda: 3) if depth else x

    jitted = ab.jit(lambda x: nested(x, 6))
    results = [jitted(np.float32(x)) for x in (1, -1)]
    assert [(it.dtype, it.item()) for it in results] == [(np.float32, 64), (np.float32, 3)]
    assert traces == [6, 5, 4, 3, 2, 1, 0]
