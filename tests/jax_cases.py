"""For each JAX primitive that has a rule, calls of it on operands that are full of edge values."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import ad_checkpoint, lax, random
from jax import numpy as jnp
from jax._src.lax import lax as lax_internal
from jax._src.lax import windowed_reductions
from jax.extend.core import primitives

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(name) for name in (np.float16, jnp.bfloat16, np.float32, np.float64)]
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS, *COMPLEX]
F32, F64 = FLOATS[2:3], FLOATS[3:]


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        around = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max - 1, info.max]
        return np.array(around + [-1, -2, -7, info.min + 1, info.min] * (info.min < 0), dtype)
    if dtype.kind == "c":
        return np.array(
            [0, 1, -1, 0.5, -2.5, 2j, -0.5j, 1 + 1j, 1 - 2j, -0.3 + 0.4j, -3 - 1j], dtype
        )
    info = jnp.finfo(dtype)
    sizes = [0, 0.3, 0.5, 1, 1.5, 2, 2.5, 7, np.inf]
    return np.array([*sizes, *np.negative(sizes, dtype=float), info.eps, np.nan], dtype)


def extremes(dtype):
    """The edges, the ends of a float's range, and subnormals."""
    if dtype not in FLOATS:
        return edges(dtype)
    info = jnp.finfo(dtype)
    ends = np.array([info.max, info.tiny, float(info.tiny) / 4], dtype)
    return np.concatenate([edges(dtype), ends, -ends])


def grid(count, values=edges):
    """Operands that hold every combination of the values."""
    return lambda dtype: [x.ravel() for x in np.meshgrid(*[values(dtype)] * count)]


def drawn(*shapes, values=edges):
    def operands(dtype):
        rng = np.random.default_rng(0)
        return [rng.choice(values(dtype), shape) for shape in shapes]

    return operands


def few(dtype):
    """With many ties, and sums that are exact in any order."""
    if dtype.kind in "biu":
        return edges(dtype)
    return np.array([0, 1, 2, -1, -2, 0.5] + [1j, 1 - 2j] * (dtype.kind == "c"), dtype)


def tame(*shapes):
    return drawn(*shapes, values=few)


def only(*numbers):
    return lambda dtype: np.array(numbers).astype(dtype)


@dataclasses.dataclass
class Case:
    """It runs on each of `dtypes` that JAX accepts."""

    primitive: str
    function: Callable
    operands: Callable
    dtypes: list
    label: str
    derivative: bool = True
    signed_zeros: bool = True
    slack: float = 1
    """A factor on the tolerance for floats of 32 bits and more."""


CASES = []


def case(primitive, function, operands, dtypes=DTYPES, label="", **options):
    CASES.append(Case(primitive, function, operands, dtypes, label, **options))


def each(function, *variants):
    """A function that gives a result for each variant of the last arguments."""
    return lambda *xs: [function(*xs, *v if isinstance(v, tuple) else (v,)) for v in variants]


# Functions of each element.

EXACT = "neg sign floor ceil abs real imag conj is_finite population_count clz sqrt stop_gradient"
ROUNDED = """exp exp2 expm1 log log1p log2 rsqrt cbrt square logistic sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh erf erfc erf_inv one_minus_square"""
BINARY = """add sub mul rem max min complex eq ne lt le gt ge shift_left shift_right_arithmetic
    shift_right_logical"""

for name in EXACT.split():
    case(name, getattr(lax, name), grid(1, extremes))
for name in ROUNDED.split():
    if hasattr(lax, name):
        # The slope of tanh is a difference of nearly equal numbers.
        case(name, getattr(lax, name), grid(1), slack=4 if name == "tanh" else 1)
for name in "lgamma", "digamma", "bessel_i0e", "bessel_i1e":
    case(name, getattr(lax, name), grid(1), slack=10)
for name in BINARY.split():
    case(name, getattr(lax, name), grid(2))
case("atan2", lax.atan2, grid(2), FLOATS)
case("pow", lax.pow, grid(2), FLOATS)
case("pow", lax.pow, grid(2, only(1, -2.5, 2j, 1 - 2j)), COMPLEX, "complex")
case("pow", lax.pow, grid(2, only(0, 1, 2)), COMPLEX, "complex zero")
case("div", lax.div, grid(2), INTEGERS + FLOATS[1:] + COMPLEX)
# JAX's derivative squares the divisor, which a small float16 does not survive.
case("div", lax.div, grid(2, few), FLOATS[:1], "float16")
for name in "and", "or", "xor":
    case(name, getattr(lax, f"bitwise_{name}"), grid(2))
for name in "eq_to", "le_to", "lt_to":
    case(name, getattr(lax_internal, f"{name}_p").bind, grid(2), DTYPES[:-2])
for name in "igamma", "igammac":
    # JAX's releases disagree about an infinite first operand.
    finite_first = functools.partial(
        lambda f, a, x: f(lax.min(a, lax.full_like(a, 9)), x), getattr(lax, name)
    )
    case(name, finite_first, grid(2), FLOATS[1:3], slack=10)
    case(name, getattr(lax, name), grid(2, only(0.3, 7)), FLOATS[::3], "inside", slack=1e3)
case("igamma_grad_a", lax.igamma_grad_a, grid(2), FLOATS[1:3], derivative=False, slack=10)
case("zeta", lax.zeta, grid(2), derivative=False, slack=1e3)
case("regularized_incomplete_beta", lax.betainc, grid(3), derivative=False, slack=10)
case(
    "regularized_incomplete_beta",
    lambda a, b, x: lax.betainc(*lax.stop_gradient((a, b)), x),
    grid(3, only(0.3, 0.5, 1)),
    FLOATS,
    "by x",
    slack=10,
)
case(
    "polygamma",
    each(lambda x, n: lax.polygamma(jnp.full_like(x, n), x), 0, 1, 2),
    grid(1),
    slack=10,
)
for name in "max", "min":
    against = each(
        lambda x, n, name=name: getattr(lax, name)(x, np.array(n, x.dtype)), 0.0, -0.0, 1
    )
    case(name, against, grid(1), FLOATS[2:], "constant")
for name in "add", "mul", "div", "lt", "eq":
    case(name, getattr(lax, name), grid(2, extremes), FLOATS, "extremes", derivative=False)
for name in "log", "rsqrt", "exp", "tanh", "sin", "log1p":
    case(name, getattr(lax, name), grid(1, extremes), FLOATS, "extremes", derivative=False)
case("not", lax.bitwise_not, grid(1))
case("nextafter", lax.nextafter, grid(2, extremes), derivative=False)
case("add_any", primitives.add_jaxvals_p.bind, grid(2), DTYPES[1:])
case("clamp", lax.clamp, grid(3, few), INTEGERS + FLOATS)
case("clamp", lax.clamp, grid(3), FLOATS, "edges")
case("integer_pow", each(lax.integer_pow, 0, 1, 3, 11), grid(1))
case("integer_pow", each(lax.integer_pow, 6), grid(1), F32, "even")
case("integer_pow", each(lax.integer_pow, -1, -2, -5), grid(1), label="negative")
case("pow", lambda x: lax.pow(x[:, None], np.int8([[-3, 0, 1, 2]])), grid(1), label="whole")
case("round", each(lax.round, *lax.RoundingMethod), grid(1, extremes))
case("mul", lambda x, y: lax.mul(x, y, out_dtype=np.int64), grid(2), INTEGERS, "wider")
case("mul", lambda x, y: lax.mul(x, y, out_dtype=np.float32), grid(2, only(99, 101)), label="float")
case(
    "tanh",
    lambda x: [f(x, accuracy=lax.AccuracyMode.HIGHEST) * 1e6 for f in (lax.tanh, lax.logistic)],
    grid(1, only(-20, 0, 20)),
    FLOATS[2:],
    "highest accuracy",
)
case("select_n", lambda x, y: lax.select_n(np.arange(6) % 2 == 0, x, y), drawn(6, 6))
case("select_n", lambda *xs: lax.select_n(np.int8([0, 1, 2, 1, 0]), *xs), drawn(5, 5, 5), F32, "n")
case("convert_element_type", each(lax.convert_element_type, *DTYPES), grid(1, extremes))
case(
    "bitcast_convert_type",
    lambda x: [
        lax.bitcast_convert_type(x, to) for to in (np.uint8, f"int{8 * x.itemsize}", x.dtype)
    ],
    grid(1, extremes),
    INTEGERS + FLOATS,
)
case(
    "reduce_precision",
    each(lax.reduce_precision, (5, 10), (4, 3), (8, 1), (2, 1)),
    grid(1, extremes),
)

# Reductions and orders.


for name in "sum", "prod", "max", "min", "and", "or", "xor":
    reduce = getattr(lax, f"reduce_{name}")
    some = INTEGERS[2:3] if name in ("and", "or", "xor") else F32
    name, options = f"reduce_{name}", {"signed_zeros": False}
    case(name, each(reduce, [1]), tame((5, 3)), **options)
    case(name, each(reduce, [0], [0, 2], []), tame((2, 5, 3)), some, "axes", **options)
    # Whether the derivative of an extreme that is NaN is NaN or 0 depends on XLA's optimiser.
    case(
        name,
        each(reduce, [1]),
        drawn((40, 3)),
        DTYPES[:-2],
        "edges",
        derivative=name.endswith(("sum", "prod")),
        **options,
    )
    case(name, each(reduce, [0], [1]), drawn((0, 3)), [DTYPES[0], *some], "empty")
for name in "argmax", "argmin":
    case(name, each(getattr(lax, name), (0, np.int32), (1, np.uint8)), drawn((30, 4)), DTYPES[:-2])
for name in "cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp":
    running = each(getattr(lax, name), (0, False), (1, True))
    dtypes = FLOATS + COMPLEX if name == "cumlogsumexp" else DTYPES
    case(name, getattr(lax, name), tame((2, 9)), dtypes, signed_zeros=False)
    case(name, running, tame((3, 5)), F32, "ties", signed_zeros=False)
    case(name, getattr(lax, name), drawn((3, 30)), F32, "edges", signed_zeros=False)
    case(name, running, drawn((0, 2)), F32, "empty")
case(
    "reduce",
    lambda x: lax.reduce(x, np.array(3, x.dtype), lambda a, b: a + b, [0]),
    tame((11, 2)),
    label="start",
    derivative=False,
)
case(
    "reduce",
    lambda x: lax.reduce(x, np.array(-9, x.dtype), lambda a, b: jnp.maximum(a, b), [0, 2]),
    tame((3, 2, 5)),
    FLOATS,
    "ties",
)
case("sort", lambda x, y: lax.sort((x, y), 0, num_keys=2), drawn((60, 2), (60, 2)))
case("sort", lambda x: [jnp.sort(x, 0), jnp.sort(x, 1)], drawn((0, 2)), F32, "empty")
case("top_k", each(lax.top_k, 0, 3, 40), drawn((2, 40)), DTYPES[:-2])
case(
    "approx_top_k",
    lambda x: [lax.approx_max_k(x, 3, 0), lax.approx_min_k(x, 3, 0)],
    lambda dtype: [np.arange(14).reshape(7, 2).astype(dtype) * 5 % 14],
    FLOATS,
)

# Products and windows.

DOT = (([2], [0]), ([0], [1]))


def dot(preferred=None, precision=None):
    return lambda a, b: lax.dot_general(a, b, DOT, precision, preferred)


def cancelling(dtype):
    """Rounding the operands to 16 bits loses their product."""
    return [np.tile([4099, -4098], (2, 8, 1)).astype(dtype), np.ones((2, 2, 8), dtype)]


case("dot_general", dot(), tame((2, 3, 4), (4, 2, 5)), signed_zeros=False)
case("dot_general", dot(), drawn((2, 9, 2), (2, 2, 9)), FLOATS, "edges", signed_zeros=False)
case("dot_general", dot(), tame((2, 3, 0), (0, 2, 5)), label="empty")
for to in np.int8, np.int64, np.float16, jnp.bfloat16, np.float64, np.complex64:
    case(
        "dot_general",
        dot(to),
        cancelling,
        INTEGERS[1:3] + FLOATS,
        f"to {np.dtype(to)}",
        signed_zeros=False,
    )
case("dot_general", lambda a, b: dot(np.float32)(a, b.astype(np.int8)), cancelling, label="mixed")
for preset in "F16_F16_F16", "BF16_BF16_F32", "BF16_BF16_F32_X6", "F32_F32_F32":
    case("dot_general", dot(precision=preset), cancelling, FLOATS[2:], preset)


def conv(strides, padding, **options):
    return lambda x, w: lax.conv_general_dilated(x, w, strides, padding, **options)


for label, function, shapes, dtypes in [
    ("", conv((2, 1), "SAME"), [(2, 2, 5, 4), (3, 2, 2, 3)], DTYPES[1:]),
    (
        "dilated",
        conv([2], [(2, -1)], lhs_dilation=[2], rhs_dilation=[3]),
        [(1, 2, 6), (2, 2, 2)],
        F32,
    ),
    ("cut", conv([1], [(-4, 3)]), [(1, 1, 3), (1, 1, 1)], F32),
    ("channel groups", conv([1], "VALID", feature_group_count=2), [(2, 4, 5), (6, 2, 2)], F32),
    ("batch groups", conv([1], "VALID", batch_group_count=2), [(4, 2, 5), (6, 2, 2)], F32),
    ("volume", conv((2, 1, 1), "SAME"), [(1, 2, 4, 3, 3), (2, 2, 3, 2, 2)], FLOATS[1:3]),
    ("point", conv((), ()), [(2, 3), (4, 3)], F32),
    ("too small", conv([1], "VALID"), [(1, 2, 2), (2, 2, 5)], F32),
    ("empty", conv([1], "SAME"), [(0, 2, 4), (2, 2, 2)], F32),
    (
        "wider",
        conv([1], "SAME", preferred_element_type=np.int64),
        [(1, 2, 4), (2, 2, 2)],
        INTEGERS[:3],
    ),
]:
    case("conv_general_dilated", function, tame(*shapes), dtypes, label, signed_zeros=False)

WINDOWS = (
    ((2, 3), (1, 2), ((1, 0), (1, 2))),
    ((1, 9), (1, 1), ((0, 0), (0, 0))),
    ((2, 1), (2, 1), ((0, 1), (0, 0)), (2, 1)),
)
DILATED = (2, 2), (1, 1), ((0, 0), (1, 0)), (1, 1), (2, 3)
for name in "sum", "max", "min":
    pool = getattr(windowed_reductions, f"_reduce_window_{name}")
    plain = {"signed_zeros": False}
    case(f"reduce_window_{name}", each(pool, WINDOWS[0]), tame((4, 6)), DTYPES[:-2], **plain)
    case(f"reduce_window_{name}", each(pool, *WINDOWS[1:]), tame((4, 6)), F32, "odd", **plain)
    case(
        f"reduce_window_{name}",
        each(pool, DILATED),
        drawn((6, 9)),
        FLOATS,
        "edges",
        derivative=False,
        **plain,
    )
case(
    "reduce_window_sum",
    lambda x: windowed_reductions._reduce_window_sum(x, (300,), (1,), ((0, 0),)),
    drawn(300, values=only(1)),
    FLOATS[1:2],
    "long",
)
case(
    "reduce_window",
    lambda x: lax.reduce_window(x, np.array(1, x.dtype), lax.mul, *DILATED),
    tame((4, 6)),
    derivative=False,
    signed_zeros=False,
)
case(
    "select_and_gather_add",
    lambda x, by: windowed_reductions._select_and_gather_add(
        x, lax.stop_gradient(by), lax.le_p, *WINDOWS[0], (1, 1), (1, 1)
    ),
    tame((4, 6), (4, 6)),
    FLOATS,
)
case(
    "select_and_scatter_add",
    lambda x, by: windowed_reductions._select_and_scatter_add(x, by, lax.ge_p, *WINDOWS[0]),
    tame((4, 4), (4, 6)),
    FLOATS,
    signed_zeros=False,
)

# Movement.

for name, function in {
    "reshape": lambda x: lax.reshape(x, (x.size,), (1, 0)),
    "squeeze": lambda x: lax.squeeze(x[None], [0]),
    "broadcast_in_dim": lambda x: lax.broadcast_in_dim(x, (3, 2, x.shape[1]), (0, 2)),
    "transpose": lambda x: x.T,
    "rev": lambda x: lax.rev(x, [0, 1]),
    "concatenate": lambda x: lax.concatenate([x, x[:, :1]], 1),
    "stack": lambda x: jnp.stack([x, x], 1),
    "unstack": lambda x: jnp.unstack(x),
    "split": lambda x: lax.split(x, [1, 0, 2]),
    "tile": lambda x: lax.tile(x, (2, 3)),
    "slice": lambda x: lax.slice(x, (1, 0), x.shape, (1, 3)),
    "pad": lambda x: lax.pad(x, np.ones((), x.dtype), [(-1, 2, 1), (3, -1, 2)]),
    "iota": lambda x: lax.broadcasted_iota(x.dtype, x.shape, 1),
    "empty": lambda x: lax.empty(x.shape, x.dtype)[:0],
}.items():
    case(name, function, drawn((3, 4)))
    case(name, function, drawn((3, 0)), F32, "empty")

STARTS = np.array([0, 2, 2, 3, 4, 9, -1, -9])
MODES = "clip", "fill", "promise_in_bounds"
GATHER = lax.GatherDimensionNumbers((1,), (0,), (0, 1))
SCATTER = lax.ScatterDimensionNumbers((1,), (0,), (0, 1))
CORNERS = np.stack([STARTS, [0, 1, 1, 2, 0, 0, 0, 0]], 1)


def sliced(x, start):
    return lax.dynamic_slice(x, (start, start), (2, 3))


def updated(x, start):
    return lax.dynamic_update_slice(x, x[:2, :3], (start, start))


def gathered(x, mode, corners=CORNERS):
    return lax.gather(x, corners, GATHER, (1, 2), mode=mode)


for name, function in ("dynamic_slice", sliced), ("dynamic_update_slice", updated):
    case(name, each(function, 1, 9), drawn((4, 5)))
    by_each = functools.partial(function, np.arange(20.0).reshape(4, 5))
    case(name, functools.partial(lax.map, by_each), grid(1), INTEGERS, "starts")
case("gather", each(gathered, "fill"), drawn((4, 3)))
case("gather", each(gathered, *MODES), drawn((4, 3)), F32, "modes")
case("gather", lambda x: gathered(x, "fill", CORNERS[:0]), drawn((4, 3)), F32, "empty")
case("gather", lambda x: jnp.take_along_axis(x, CORNERS.T, 1), drawn((2, 4)), F32, "batched")
case(
    "gather",
    lambda i: [gathered(np.arange(12.0).reshape(4, 3), m, i.reshape(-1, 2)) for m in MODES],
    drawn(60),
    INTEGERS,
    "indices",
)
for name in "scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-max", "scatter-min":

    def scattered(x, updates, mode, name=name):
        is_unique = name == "scatter-mul"  # JAX differentiates no other
        rows = np.array([0, 1, 3, 4]) if is_unique else np.arange(8)
        scatter = getattr(lax, name.replace("-", "_"))
        return scatter(
            x, CORNERS[rows], updates[rows], SCATTER, mode=mode, unique_indices=is_unique
        )

    dtypes = DTYPES[:-2] if name.endswith(("max", "min")) else DTYPES
    case(name, each(scattered, "fill"), tame((4, 3), (8, 2)), dtypes, signed_zeros=False)
    case(name, each(scattered, "fill"), drawn((4, 3), (8, 2)), F32, "edges", signed_zeros=False)
    if name != "scatter-mul":
        case(name, each(scattered, "clip"), tame((4, 3), (8, 2)), F32, "clip", signed_zeros=False)
case(
    "scatter-add",
    lambda x: jnp.zeros(2, x.dtype).at[np.zeros(600, int)].add(x),
    drawn(600, values=only(1)),
    FLOATS[1:2],
    "long",
)
case(
    "gather",
    lambda x: x[np.zeros(3000, int)],
    drawn(2, values=only(1)),
    FLOATS[1:2],
    "long",
)

# Control, and primitives that only pass values on.


@jax.custom_vjp
def reversed_gradient(x):
    return x


# The rule gives another value than the function, which shows which of them ran.
reversed_gradient.defvjp(lambda x: (x + 1, None), lambda _, g: (-g,))


@jax.custom_jvp
def doubled_slope(x):
    return x


doubled_slope.defjvp(lambda xs, ts: (doubled_slope(*xs), 2 * ts[0]))
negated = jax.custom_batching.custom_vmap(lambda x: -x)
negated.def_vmap(lambda size, batched, x: (-x, batched[0]))


def solved(x):
    return lax.custom_linear_solve(lambda v: v * 2, x, lambda _, b: b / 2, symmetric=True)


def counted(x):
    return lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1][::-1]), (0, x))


for name, function in {
    "jit": jax.jit(lambda x: x[::-1]),
    "cond": lambda x: [lax.switch(i, [jnp.flip, jnp.copy], x) for i in (-1, 5)],
    "scan": lambda x: lax.scan(lambda c, row: (row, c), x[0], x, reverse=True, unroll=2),
    "custom_vjp_call": reversed_gradient,
    "custom_jvp_call": doubled_slope,
}.items():
    case(name, function, drawn(5), [DTYPES[0], INTEGERS[4], *FLOATS[:3], COMPLEX[1]])
for name, function in {
    "remat2": jax.checkpoint(jnp.sin),
    "name": lambda x: ad_checkpoint.checkpoint_name(x, "x"),
    "copy": lambda x: primitives.copy_p.bind(x),
    "device_put": lambda x: jax.device_put(x, jax.devices()[0]),
    "optimization_barrier": lax.optimization_barrier,
    "custom_linear_solve": solved,
    "linear_call": lambda x: jax.custom_derivatives.linear_call(
        lambda r, v: r * v, lambda r, t: 3 * t, np.ones(5, x.dtype), x
    ),
    "platform_index": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
}.items():
    case(name, function, tame(5), FLOATS[1:3] + COMPLEX[:1])
MESH = jax.make_mesh((1,), "x", (jax.sharding.AxisType.Auto,))
EVERYWHERE = jax.NamedSharding(MESH, jax.P())
case("sharding_constraint", lambda x: lax.with_sharding_constraint(x, EVERYWHERE), tame(5), F32)
case("while", counted, drawn(5), derivative=False)
case("custom_vmap_call", negated, tame(5), F32, derivative=False)
case("composite", lax.composite(jnp.sin, "my.sin"), tame(5), F32, derivative=False)

# Random numbers, from a seed of each integer dtype.


def keyed(function):
    return jax.vmap(lambda seed: function(random.key(seed)))


for name, function in {
    "random_seed": random.key_data,
    "random_unwrap": lambda key: random.key_data(jnp.stack([key, key]).at[STARTS].get(mode="fill")),
    "random_wrap": lambda key: random.bits(random.wrap_key_data(random.key_data(key))),
    "random_clone": lambda key: random.key_data(random.clone(key)),
    "random_split": lambda key: random.key_data(random.split(key, (2, 3))),
    "random_fold_in": lambda key: random.key_data(random.fold_in(key, 2**32 - 1)),
    "random_bits": each(random.bits, *[((3,), dtype) for dtype in INTEGERS[4:]], ((0,), np.uint8)),
}.items():
    case(name, keyed(function), grid(1), INTEGERS if name == "random_seed" else INTEGERS[2:3])
case("threefry2x32", primitives.threefry2x32_p.bind, drawn(9, 9, 9, 9), [np.dtype(np.uint32)])
case(
    "random_gamma",
    lambda a: random.gamma(random.key(0), a),
    grid(1, only(0.3, 1, 7)),
    F64,
    slack=1e3,
)

# Linear algebra. Where a factor's signs are open, what is compared does not depend on them.


def matrices(dtype):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2, 3, 3)) + (1j * rng.normal(size=(2, 3, 3)) if dtype.kind == "c" else 0)
    return [(a @ a.conj().mT + 3 * np.eye(3)).astype(dtype)]


def sizes(function):
    return lambda a: jax.tree.map(abs, function(a))


for name, function in {
    "cholesky": lax.linalg.cholesky,
    "lu": lax.linalg.lu,
    "qr": sizes(lax.linalg.qr),
    "eigh": sizes(lax.linalg.eigh),
    "svd": sizes(functools.partial(lax.linalg.svd, full_matrices=False)),
    "triangular_solve": lambda a: lax.linalg.triangular_solve(
        a, a, transpose_a=True, conjugate_a=True, unit_diagonal=True
    ),
    "tridiagonal_solve": lambda a: lax.linalg.tridiagonal_solve(
        a[:, 0].at[:, 0].set(0), a[:, 1], a[:, 2].at[:, 2].set(0), a
    ),
    "fft": lambda a: [jnp.fft.ifft2(jnp.fft.fft(a)), jnp.fft.irfft(jnp.fft.rfft(a.real, 4))],
}.items():
    case(name, function, matrices, F32, signed_zeros=False, slack=100)
    has_derivative = name not in ("qr", "svd")
    case(
        name,
        function,
        matrices,
        COMPLEX[1:],
        "complex",
        derivative=has_derivative,
        signed_zeros=False,
        slack=100,
    )
case(
    "lu_pivots_to_permutation",
    lambda pivots: lax.linalg.lu_pivots_to_permutation(pivots, 4),
    drawn((2, 3), values=only(2, 3)),
    INTEGERS[2:3],
)
