"""Each reason that `explain()` gives, and its silence on ordinary programs.

The dataflow executor's is in test_import.py, and executable memory's in test_limits.py.
"""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import anabranch as ab
import anabranch.jax as abj
import anabranch.numpy as anp

v1 = tf.compat.v1
X = np.linspace(0.1, 0.9, 1000, dtype=np.float32)
W = np.cos(np.arange(32 * 32, dtype=np.float32)).reshape(32, 32) / 8


def explained(f, *args, jit=ab.jit, **options):
    jitted = jit(f, **options)
    jitted(*args)
    return jitted.explain()


def line_of(f, offset=0):
    return f"test_explain.py:{inspect.getsourcelines(f)[1] + offset}: "


def compiled(tmp_path, build):
    """A call of the graph that `build` makes, which gives its fetch and its feeds."""
    with tf.Graph().as_default() as graph:
        fetch, *feeds = build()
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return ab.Session(ab.load(tmp_path / "graph.pb")).compile(fetch.name, [x.name for x in feeds])


def mlp(w, x):
    return anp.mean(anp.maximum(anp.tanh(x @ w) @ w, 0) ** 2)


def lstm(w, xs):
    def step(state, x):
        z = (x + state[0]) @ w
        gate = 1 / (1 + anp.exp(-z))
        cell = gate * state[1] + (1 - gate) * anp.tanh(z)
        return (gate * anp.tanh(cell), cell), cell

    return anp.sum(ab.scan(step, (xs[0], xs[0]), xs)[1])


def halvings(x):
    return ab.while_loop(lambda s: s[0] > 0.01, lambda s: (s[0] / 2, s[1] + 1), (x, 0))[1]


def checked(x):
    ab.check(x > 0, "not positive", x.astype(np.complex64) * 1j)
    return x + 1


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (mlp, (W, W)),
        (ab.grad(mlp), (W, W)),
        (lstm, (W, W)),
        (ab.grad(lstm), (W, W)),
        (ab.vmap(halvings), (X,)),
        (lambda x: ab.map(lambda row: anp.tanh(row @ W), x), (W,)),
        (checked, (X,)),
        (lambda z: abs(anp.exp(z @ z) / z), (W.astype(np.complex64),)),
        (lambda x: anp.cumsum(anp.arctan(x) ** x), (X.astype(np.float16),)),
        (lambda n: (n @ n) // (n | 1), (W.astype(np.uint8),)),
        (lambda w: anp.sort(anp.linalg.cholesky(w @ w.T + anp.eye(32))), (W,)),
    ],
)
def test_an_ordinary_function_has_nothing_to_explain(f, args):
    assert explained(f, *args) == []


def test_variables_are_no_miss():
    total = ab.Variable(X)
    assert explained(lambda x: total.assign(total.value + x), X) == []


def test_an_ordinary_model_has_nothing_to_explain(collatz):
    call = collatz.compile("steps", "n")
    assert call.explain() == [] and call(27) == [111] and call.explain() == []


def test_a_primitive_without_native_code():
    def product(z):
        return anp.prod(z, 0)

    [miss] = explained(product, W.astype(np.complex64))
    assert miss.startswith(line_of(product, 1) + "reduce of complex64[32,32]")
    assert "no native code" in miss


def test_arithmetic_without_a_vector_form():
    [miss] = explained(lambda n: n**n, X.astype(np.int32))
    assert "pow of int32[1000]" in miss and "no vector form" in miss


def test_a_list_of_changing_shapes_in_a_loop():
    def grow(x, n):
        step = lambda i, s: (s[0].push(s[1]), anp.concatenate([s[1], x]))  # noqa: E731
        return ab.fori_loop(0, n, step, (ab.List().push(x), x))[0][1]

    assert any("flat buffer" in miss for miss in explained(grow, X, 3))


def test_an_unknown_rank_in_a_loop(tmp_path):
    def build():
        x, n = v1.placeholder(tf.float32, [100]), v1.placeholder(tf.int32, [])
        step = lambda i, y: (i + 1, tf.sin(y, name="wave")[None])  # noqa: E731
        shapes = (tf.TensorShape([]), tf.TensorShape(None))
        return tf.while_loop(lambda i, _: i < n, step, (0, x), shapes)[1], x, n

    call = compiled(tmp_path, build)
    assert any("wave" in miss and "a rank is unknown" in miss for miss in call.explain())


def test_a_map_without_lanes_names_what_kept_it_out():
    def escape(c):
        return ab.while_loop(lambda z: abs(z) < 2, lambda z: z**z + c + 2, c)

    misses = explained(ab.vmap(escape), X.astype(np.int32))
    assert any("not in vector lanes" in miss and "pow of int32" in miss for miss in misses)


def test_a_node_that_is_translated_at_run_time(tmp_path):
    def build():
        x, axis = v1.placeholder(tf.float32, [4, 5]), v1.placeholder(tf.int32, [])
        return tf.reduce_max(x, axis, name="largest"), x, axis

    call = compiled(tmp_path, build)
    [miss] = before = call.explain()
    assert miss.startswith("largest: Max is translated at run time")
    call(np.ones((4, 5)), 1)
    assert call.explain() == before and call.fallbacks == []


def test_the_function_of_a_dataset(tmp_path):
    call = compiled(tmp_path, lambda: [tf.data.Dataset.from_tensor_slices(X).reduce(0.0, tf.add)])
    [miss] = call.explain()
    assert "dataset is interpreted" in miss and call.fallbacks == [miss]


def test_a_missing_device():
    with pytest.warns(RuntimeWarning):
        [miss] = explained(anp.sin, X, device="/job:far")
    assert "host's CPU" in miss and "/job:far" in miss


@pytest.mark.usefixtures("gpu")
def test_work_that_a_gpu_sends_to_the_host():
    with pytest.warns(RuntimeWarning):
        misses = explained(lambda z: z * z, X.astype(np.complex128), device="gpu")
    assert misses and all("host's CPU" in miss for miss in misses)


def test_the_interpreter_as_the_engine():
    [miss] = explained(anp.sin, X, engine="interpreter")
    assert "engine was chosen" in miss


def test_a_jax_function_is_explained_by_its_own_lines():
    def twice(z):
        first = jax.lax.cumprod(z)
        return jax.lax.cond(z[0].real > 0, lambda: jax.lax.cumprod(first), lambda: first)

    misses = explained(twice, X.astype(np.complex64), jit=abj.jit)
    places = [miss.partition("cumulative of")[0] for miss in misses if "cumulative of" in miss]
    assert places == [line_of(twice, 1), line_of(twice, 2)]
    assert explained(jax.grad(lambda w: jnp.tanh(w @ w).sum()), W, jit=abj.jit) == []


def count_to(n):
    return ab.while_loop(lambda i: i < n, lambda i: i + 1, n * 0)


def count_in_jax(n):
    return jax.lax.while_loop(lambda i: i < n, lambda i: i + 1, n * 0)


@pytest.mark.parametrize(("jit", "f"), [(ab.jit, count_to), (abj.jit, count_in_jax)])
def test_jit_has_a_profile_and_a_timeout(jit, f):
    profiled = jit(f, profile=True)
    assert profiled(np.float32(1234)) == 1234 and " 1234 " in profiled.profile()
    # In float32 the count stands still long before this.
    with pytest.raises(ab.Error) as raised:
        pickle.loads(pickle.dumps(jit(f, timeout=0.05)))(np.float32(1e9))
    assert raised.value.code == "DeadlineExceeded"
    with pytest.raises(ValueError, match="timeout"):
        jit(f, timeout=-1)
