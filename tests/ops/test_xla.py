"""XLA's ops, and the StableHLO that JAX exports, against XLA itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from harness import assert_same, floats, i32, ints
from jax import lax
from jax.experimental import jax2tf
from pairs import opened
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as numbers

import anabranch as ab

v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def single_precision():
    """Other modules turn 64 bits on as they are imported."""
    with jax.enable_x64(False):
        yield


def graph_of(function, arrays, shapes=None):
    shapes = shapes or [x.shape for x in arrays]
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(x.dtype, it) for x, it in zip(arrays, shapes, strict=True)]
        outputs = [y.name for y in tf.nest.flatten(function(*inputs))]
    return graph, outputs, [x.name for x in inputs]


def on_scalars(function, *dtypes):
    return tf.function(function).get_concrete_function(*(tf.TensorSpec([], it) for it in dtypes))


def slices(x, block, at):
    updated = xla.dynamic_update_slice(x, block, at)
    return (
        updated,
        xla.dynamic_slice(x, at, [2, 5, 3]),
        xla.pad(x, 7.0, [1, -1, 0], [0, 2, -1], [1, 0, 2]),
    )


def products(x, y):
    dot = numbers.DotDimensionNumbers(
        lhs_contracting_dimensions=[2],
        rhs_contracting_dimensions=[0],
        lhs_batch_dimensions=[0],
        rhs_batch_dimensions=[1],
    )
    conv = numbers.ConvolutionDimensionNumbers(
        input_feature_dimension=2,
        input_spatial_dimensions=[1],
        kernel_spatial_dimensions=[1],
        kernel_output_feature_dimension=2,
        output_feature_dimension=1,
        output_spatial_dimensions=[2],
    )
    return xla.dot_general(x, y, dot), xla.conv(x, y, [2], [(1, 2)], [2], [1], conv)


def indexed(x, at, rows):
    gather = numbers.GatherDimensionNumbers(
        offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0, 1], index_vector_dim=1
    )
    scatter = numbers.ScatterDimensionNumbers(
        update_window_dims=[1],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0, 1],
        index_vector_dim=1,
    )
    combiners = [on_scalars(f, tf.float32, tf.float32) for f in (tf.add, tf.subtract)]
    return xla.gather(x, at, gather, [1, 2]), [
        xla.scatter(x, at, rows, f, scatter) for f in combiners
    ]


def reductions(x, source):
    add, most, keeps = (
        on_scalars(f, tf.float32, tf.float32) for f in (tf.add, tf.maximum, tf.greater_equal)
    )
    later = on_scalars(lambda a, b, _, __: a > b, *[tf.float32] * 4)
    return (
        xla.reduce(x, 0.0, [1], add),
        xla.reduce_window(x, -np.inf, most, [2, 3], [1, 2], padding=[(0, 1), (1, 1)]),
        xla.select_and_scatter(x, [2, 2], [2, 2], [(0, 0), (0, 0)], source, 0.0, keeps, add),
        xla.variadic_sort([x, -x], dimension=0, comparator=later, is_stable=True),
        xla.key_value_sort(x[0], x[1]),
        xla.reduce_precision(x * 100, 4, 3),
    )


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (slices, [floats(4, 5, 6), floats(2, 5, 1), i32([3, 0, -2])]),
        (products, [floats(2, 5, 3), floats(3, 2, 4)]),
        (indexed, [floats(4, 5), i32([[0, 1], [9, 0], [0, 2], [3, 4]]), floats(4, 2)]),
        (reductions, [floats(4, 6), floats(2, 3)]),
    ],
)
def test_xla_ops(function, arrays):
    expected = tf.nest.flatten(tf.function(function, jit_compile=True)(*arrays))
    graph, outputs, inputs = graph_of(function, arrays)
    assert_same(opened(graph).compile(outputs, inputs)(*arrays), expected, function.__name__)


def fill_cache(cache, row):
    def step(at, cache):
        last = xla.dynamic_slice(cache, [0, at - 1, 0], [2, 1, cache.shape[2]])
        return at + 1, xla.dynamic_update_slice(cache, tf.tanh(last * row), [0, at, 0])

    return tf.while_loop(lambda at, _: at < cache.shape[1], step, [1, cache])[1]


def test_a_loop_that_fills_a_cache_has_gradients(tmp_path):
    cache, row = floats(2, 5, 32), floats(32)
    graph, [filled], inputs = graph_of(fill_cache, [cache, row])
    model = ab.load(tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False))
    gradients = model.add_gradients([filled], inputs)
    call = ab.Session(model).compile(gradients, inputs)

    def total(cache, row):
        return lax.scan(lambda last, _: (jnp.tanh(last * row), last), cache[:, 0], length=5)[
            1
        ].sum()

    assert_same(call(cache, row), jax.grad(total, (0, 1))(cache, row), "gradient")
    assert call.explain() == []


def control(x, n):
    root = lax.while_loop(
        lambda y: jnp.abs(y * y - n).max() > 1e-3, lambda y: (y + n / y) / 2, x * 0 + 1
    )
    chosen = [lax.switch(n + shift, [jnp.sin, jnp.cos, jnp.negative], x) for shift in (-9, -1, 9)]
    return root, chosen, lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], x)


def attention(x, _):
    weights = jax.nn.softmax(jnp.where(jnp.tri(x.shape[0], dtype=bool), x @ x.T, -1e9))
    return (
        jax.nn.gelu(weights @ x, approximate=False),
        jnp.argmax(x, 1),
        jnp.argmin(x, 0),
        lax.top_k(x, 2),
    )


def movement(x, n):
    rows = jnp.array([0, n, -1, 99])
    return (
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (0, n), (x.shape[0], 2)), (0, 1)),
        jnp.pad(x[::-1, 1::2], 1).reshape(-1),
        x.at[rows].get(mode="fill"),
        x.at[rows].max(0.5),
        x.at[:, n].apply(jnp.sin),
        jnp.concatenate([x, x]).cumsum(1),
    )


def orders(x, n):
    ties = (x * 2).astype(jnp.int32)
    return (
        jnp.sort(jnp.where(x > 1, jnp.nan, x)),
        jnp.argsort(ties, 0),
        lax.sort((ties, x), num_keys=2),
        ties // (n - 2),
    )


def windows(x, _):
    def pooled(x):
        image = lax.conv_general_dilated(x[None, None], jnp.ones((2, 1, 2, 3)), (1, 2), "SAME")
        return lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "VALID")

    return (
        pooled(x),
        jax.grad(lambda x: (pooled(x) ** 2).sum())(x),
        jnp.fft.irfft(jnp.fft.rfft(x) * 1j),
    )


def matrices(x, _):
    a = x.T @ x + jnp.eye(6)
    solved = (
        jnp.linalg.solve(a, x.T),
        jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a), True), x.T),
    )
    return solved, jnp.linalg.eigvalsh(a), jnp.linalg.pinv(a), jnp.linalg.svd(x, compute_uv=False)


def random_and_narrow(x, n):
    key = jax.random.fold_in(jax.random.key(0), n)
    narrow = (x * 200).astype(jnp.float8_e4m3fn), x.astype(jnp.float8_e5m2) * 3
    return (
        jax.random.normal(key, x.shape),
        jax.random.categorical(key, x),
        [it.astype("f") for it in narrow],
    )


@pytest.mark.parametrize(
    ("function", "rows"),
    [(f, "_") for f in (control, attention, movement, orders, windows, matrices, random_and_narrow)]
    + [(f, "b") for f in (control, attention, movement, orders)],
)
def test_what_jax_exports(function, rows):
    """A symbolic number of rows changes until the session stops specializing on it."""
    converted = jax2tf.convert(
        function, polymorphic_shapes=[f"{rows}, _", None], with_gradient=False
    )
    count, shapes = i32(2), [[4 if rows == "_" else None, 6], []]
    graph, outputs, inputs = graph_of(converted, [floats(4, 6), count], shapes)
    call = opened(graph).compile(outputs, inputs)
    for len_ in [4] if rows == "_" else [2, 3, 4, 5, 6, 7]:
        x = floats(len_, 6)
        results = call(x, count)
        if len_ in (4, 7):
            assert_same(results, jax.tree.leaves(jax.jit(function)(x, count)), f"{len_} rows", 5)
    assert call.explain() == []


def test_the_gradient_that_jax_saved_is_followed(tmp_path):
    def loss(x):
        return lax.scan(lambda h, row: (jnp.tanh(h * row), h), x[0], x)[1].sum()

    module, x = tf.Module(), floats(4, 6)
    module.f = tf.function(
        jax2tf.convert(loss), [tf.TensorSpec(x.shape, name="x")], autograph=False
    )
    tf.saved_model.save(module, tmp_path, signatures=module.f)
    model = ab.load(tmp_path)
    signature = model.signatures["serving_default"]
    feed = signature["inputs"]["x"][0]
    gradients = model.add_gradients([signature["outputs"]["output_0"][0]], [feed])
    assert_same(ab.Session(model).run(gradients, {feed: x}), [jax.grad(loss)(x)], "gradient")


def call_of(text):
    """A graph that runs a module without arguments, which is given in the text form."""
    from jaxlib.mlir.dialects import stablehlo

    module = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_minimum_version())
    return graph_of(
        lambda: xla.call_module([], version=9, module=module, Tout=[tf.int32], Sout=[None]), []
    )


def test_a_sort_without_keys_in_the_oldest_bytecode():
    graph, outputs, _ = call_of("""func.func @main() -> tensor<7xi32> {
      %x = stablehlo.constant dense<[25, 11, 3, 38, 14, 20, 9]> : tensor<7xi32>
      %ten = stablehlo.constant dense<10> : tensor<i32>
      %y = "stablehlo.sort"(%x) ({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %tens = stablehlo.divide %a, %ten : tensor<i32>
        %others = stablehlo.divide %b, %ten : tensor<i32>
        %stays = stablehlo.compare LE, %tens, %others : (tensor<i32>, tensor<i32>) -> tensor<i1>
        %before = stablehlo.not %stays : tensor<i1>
        stablehlo.return %before : tensor<i1>
      }) {dimension = 0 : i64, is_stable = true} : (tensor<7xi32>) -> tensor<7xi32>
      return %y : tensor<7xi32> }""")
    assert opened(graph).run(outputs[0]).tolist() == [38, 25, 20, 11, 14, 3, 9]


def test_all_that_a_module_lacks_is_named_at_once():
    graph, outputs, _ = call_of("""func.func @main() -> tensor<i32> {
      %x = stablehlo.custom_call @mine() : () -> tensor<i4>
      %y = stablehlo.custom_call @yours(%x) : (tensor<i4>) -> tensor<i32>
      return %y : tensor<i32> }""")
    with pytest.raises(ab.Error, match=r"@mine.*@yours.*integers of under 8 bits"):
        opened(graph).compile(outputs, [])


def test_sizes_that_break_the_symbolic_shapes_are_refused():
    converted = jax2tf.convert(jnp.sum, polymorphic_shapes=["2*b"], with_gradient=False)
    graph, outputs, inputs = graph_of(converted, [ints(0, 9, 4)], [[None]])
    with pytest.raises(ab.Error, match="remainder 1 when computing the value of 'b'"):
        opened(graph).compile(outputs, inputs)(ints(0, 9, 5))


def test_a_damaged_module_is_an_error_and_no_panic():
    x = floats(4, 6)
    converted = jax2tf.convert(lambda x: movement(x, 1), with_gradient=False)
    graph, outputs, inputs = graph_of(converted, [x])
    definition, seeded, refused = graph.as_graph_def(), np.random.default_rng(0), 0
    [module] = [node.attr["module"] for node in definition.node if node.op == "XlaCallModule"]
    whole = module.s
    for at in seeded.integers(0, len(whole) // 3, 150):
        module.s = whole[:at] + seeded.bytes(1) + whole[at + 1 :]
        try:
            opened(definition, engine="interpreter").run(outputs, {inputs[0]: x})
        except ab.Error as error:
            assert error.code != "Internal", error
            refused += 1
    assert refused > 30
