"""How to call each function of anabranch.numpy, and the operands to call it on, in any dtype.

A call is the text of its arguments, in terms of the names in `operands` and `constants`.
"""

import functools
import math

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = [*map(np.dtype, "?bhilBHILefdFD"), BFLOAT16]


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = {0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, 100}
        values |= {info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max}
        return np.array(sorted(it for it in values if it >= info.min), dtype)
    if dtype.kind == "c":
        cuts = [3 + 0j, -3 + 0j, 2j, complex(-0.0, 2)]
        return np.array([*cuts, *np.conj(cuts), 0, 1, -1, 1e-3 + 1e-3j, 0.5 - 2.5j, -3 + 4j], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 2.5, 64, 1000, info.max, np.inf]
    return np.array([np.nan, *(sign * float(it) for it in sizes for sign in (1, -1))], dtype)


@functools.cache
def operands(dtype):
    """The arrays, which are traced under jit."""
    rng, e = np.random.default_rng(0), edges(dtype)

    def tame(*shape):
        """Small, and with ties."""
        parts = rng.integers(0 if dtype.kind in "bu" else -6, 7, (2, *shape))
        if dtype.kind in "biu":
            return (parts[0] % 2 if dtype.kind == "b" else parts[0]).astype(dtype)
        return ((parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]) / 4).astype(dtype)

    # A sum that nearly overflows depends on its order.
    summable = e if dtype.kind in "biuc" else e[~np.isfinite(e) | (abs(e) < 100)]
    return {
        "e": e,
        "c": e[:, None],
        "nonzero": e[e != 0],
        "natural": e[~(e < 0)] if dtype.kind == "i" else e,
        "ordered": np.sort(e.astype(np.float32)).astype(dtype) if dtype == BFLOAT16 else np.sort(e),
        "g": rng.choice(summable, (12, 3)),
        "x": tame(2, 3, 4),
        "m": tame(4, 4),
        "v": tame(4),
        "w": np.array([3, 1, 2, 2]).astype(dtype),
        "s": np.array(3).astype(dtype),
        "long": np.full(3000, 100).astype(dtype),
        "z": np.zeros((0, 3), dtype),
        "p": np.array([True, False, True, True]),
        "i": np.array([2, -1, 0, 2]),
    }


def constants(dtype, are_narrow):
    """What is never traced. NumPy gets Python's ints, since it wraps some narrow counts around."""
    number = dtype.type if are_narrow and dtype.kind in "iu" else int
    tenth = float(dtype.type(0.1)) if dtype == BFLOAT16 else 0.1
    return {"two": number(2), "most": number(127), "tenth": tenth, "dtype": dtype, "np": np}


def table(text):
    """Each paragraph gives names, a colon, and calls between semicolons."""
    rows = (row.split(":", 1) for row in text.strip().replace("\n    ", " ").splitlines())
    return {name: calls.strip().split("; ") for names, calls in rows for name in names.split()}


EXACT = table("""
fabs ceil floor trunc rint sign signbit negative invert logical_not isnan isinf
    isfinite real imag conj conjugate copy: e; s; z
isinf isfinite isnan: e; z; np.array([complex(np.inf, np.nan), 1e308 + 1.7e308j, 1j])
nan_to_num: e, nan=1, posinf=2, neginf=3; z; np.complex64([complex(np.inf, np.nan), -np.inf])
add subtract bitwise_and bitwise_or bitwise_xor left_shift right_shift logical_and logical_or
    logical_xor copysign heaviside: c, e; e, 3; 1, e; z, s
equal not_equal less less_equal greater greater_equal: c, e; e, 3; -1, e; e, 2**40; e, tenth; z, s;
    c, np.array([-1, 2**24 + 1, 2**63 - 1]); c, np.uint64([1, 2**63]); c, np.float32([1, 2**31])
floor_divide mod remainder fmod divmod: c, nonzero; e, 3; e, tenth; 100, nonzero; v, 0 * v
where: c > 0, c, e; p, v, 0; p, 1, v; e
select: [p, v > 0], [v, w]; [p, p], [v, w], s
array asarray: e; [v, w]; [[s, s], [s, s]]; x, np.float32; [s, 2], np.int16; e, bool
zeros ones: (2, two); 0, dtype; most, None
full: (two, 3), s; 2, 1, dtype; (2, 4), v
zeros_like ones_like: e; z; v, np.int8
full_like: v, s; v, 2.5; z, 1, np.float32
eye tri: two; 2, most, two, dtype; 3, 2, -1; 0
identity: two; 3, dtype
shape ndim size ravel transpose flip atleast_1d atleast_2d squeeze: x; s; z; x[:1]
reshape: x, (two, -1); z, (3, 0); s, 1; x, 5
transpose: x; s; z; x, (1, -1, 0); x, (0, 0, 1)
squeeze: x[:1, :, :1]; x[:1], 0; z, 1; x, 0
flip: x; s; x, 1; x, (0, -1); z, 0
matrix_transpose fliplr flipud: x; z; m
moveaxis: x, 0, -1; x, (0, two), (1, 0)
swapaxes: x, 0, two; z, 0, 1
expand_dims: x, two; e, (0, -1); s, 0; v, (0, 0)
broadcast_to: v, (two, 4); s, 0; v, 3
broadcast_arrays meshgrid: v, e[:1]; s, v; v[:0], s
meshgrid: v, e; v, e, w, indexing="ij"; m, v, sparse=True; v, w, indexing="yx"
concat concatenate: [e, v]; [m, m], 1; [x, v], None; [z, g]; [v, p]
stack: [v, w]; [m, m], -1; [z, z], 1; [v, e[:1]]
hstack vstack column_stack: [v, w]; [m, m]; [s, s]; [z, z]
block: [[m, m[:, :1]], [v, s]]; [v, s]
append: m, e; m, m, 1; z, s
unstack: m; x, axis=-1; z
split array_split: m, two; x, [1, 3, 9], -1; x, 3, 2; long, most; z, 2; v, 0
take: e, [1, 0, -1]; m, i, 1; x, (0, 1); v, p; v, w; z, [], 0; v, 4
take_along_axis: m, i[None], 0; m, i[:, None], 1; v, w, 0; m, i, 0
nonzero flatnonzero argwhere count_nonzero: e; x; z
count_nonzero: e; z; x, 1; x, (0, 2), keepdims=True
unravel_index: w, (2, 2); w, (300, 200); w, (1, 3); i, (2, 2)
roll: e, two; m, most, 1; m, -5, 0; z, 1; long, 1
tile: v, two; m, (2, 1, 2); s, most; z, 2; v, 0
repeat: e, two; m, most, 1; m, w, 0; z, 2, 0; v[:0], i[:0]; v, i; v, -1
pad: e, two; m, ((1, 2), (0, 1)), constant_values=1; v, 5, "reflect"; m, (1, 2), "edge";
    v, 6, "wrap"; v, 5, "symmetric"; z, 1; v, -1
diag: e; v, two; v, -1; m, two; g, -1; z; x
diagonal: g; m, two; x, -1, 2, 0; z
tril triu: g; x, two; m, -1; z
diff: e; x, two; m, 1, 0; v[:0]; v, 5; v, -1
any all: e; g, 1; x, (0, 2), None, True; z; z, 0
argmax argmin: e; e[1:]; g, 1; g, 0, keepdims=True; x; long; z, 1; z
sort: e; g; g, 0; x, None; z
argsort: e; g; g, 0; x, None; z
searchsorted: ordered, e; ordered, e, "right"; ordered, 2.5; ordered, 2**40; v[:0], e; v, s, "up"
isin: e, e[::2]; x, v; z, v; v, z; e, [-1, 2**40]
array_equal: e, e; v, v; v, w; v, m; z, z
isclose allclose: c, e; v, v + 1e-9; v, w, 0, 1; e, e, equal_nan=True; z, z
bincount: w; w, v, most; v[:0]; v; m
result_type: v, 1; v, 1.0; v, 1j; v, p; v, w
""")

# Where two zeros meet, either may be the result.
EXACT_BUT_FOR_THE_SIGN_OF_ZERO = table("""
maximum minimum fmax fmin: c, e; e, 3; z, s
clip: e, 1, 7; c, e, s; e, None, s; e, s, 1; z, 0, 1
max amax min amin: e; g, 1; x, (0, 2), None, True; z, 1; z; z, 0, initial=1; v, where=p;
    m, 1, initial=1, where=p
nanmax nanmin ptp: e; g, 1; g[:, :1], 1; x, (0, 2), keepdims=True; z
unique: e; g; z; x, return_inverse=True, return_counts=True; g, return_counts=True
relu: e + 0
""")

ROUNDED = table("""
abs absolute sqrt cbrt exp exp2 expm1 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos
    arctan asin acos atan arcsinh arccosh arctanh asinh acosh atanh square angle deg2rad
    rad2deg sigmoid softplus erf erfc: e; s; z
reciprocal: nonzero; s
multiply divide true_divide arctan2 atan2 hypot logaddexp: c, e; e, 3; 0.5, e; z, s
power pow: c, natural; e, 2; e, 3; e, 0; e[:-1], 0.5; 2, natural; w, -1
round: e; v, 1; w * 7, -1; x, two; z
arange: most; s; two, most, s; 1, s, 0.3; -100, most; s, 0, -1; 0.5, s, 1, int; 0, s, 0;
    0, 9, 2, np.float16; -(2**63), 2**63 - 1, 2**62
linspace: 0, s, most; v, w, 3, False; s, 0, 1; 0, s, 0; 0, 49, 50, dtype=int; -3, s, 9, dtype=int
logspace: 0, s, 4; v, w, two, False, 2; 0, 1, 3, True, w
fft.fftfreq fft.rfftfreq: most; two, 0.1; 5, s
""")

# These subtract, so their error is in proportion to the operands and not to the result.
SUMMED = table("""
sum prod: g, 1; x, (0, 2), None, None, True; x, 1, np.float32; m, 0, where=p; z; z, 0; x, (); s
sum mean nansum nanmean: g, 1; x; long; x, 0, np.float32; x, (0, 2), keepdims=True; z, 0; x, (0, 0)
mean: g, 1; x; long; x, 0, np.float32; x, (0, 2), None, None, True; m, 0, where=p; z, 0; s
var std: g, 1; x; long; x, 1, None, None, two, True; v, ddof=most; z, 0; s
cumsum cumprod: g, 1; v; x, 0, np.float32; z, 0; s
average: g, 1; long; x, -1, w; v, None, w; long, 0, long; x, 1, w
median: g, 1; g[:, :2], 1; x; x, (0, 2); long
quantile: x, 0.3; x, [0, 0.5, 1], 1; v, 1.5; v[:1], -0.1; long, 0.5
percentile: x, most - 100; x, [5, 50], (0, 2); v, 101
cov corrcoef: m; v, w; x[0], None, False; x
trapezoid: g; x, w; m, None, 0.5, 0; z
histogram: x, 4; x, most, (0, 3); x, [0, 1, 3], weights=x; z; v, [2, 1]; v, 2, (1, 0)
interp: e, [0, 1, 3], w[:3]; x, [-1, 0, 0, 2], v; v, [1], w[:1]; v, [0, 1, 2], [0, np.inf, np.inf];
    v, [0, 1], w
matmul dot inner: m, m; m, v; v, m; v, v; x, m; z.T, z; g[:, :1], g[:1, :1]; v, g
dot inner: m, m; m, v; v, v; x, m; s, v; z.T, z.T; g[:, :1], g[:1, :1]; v, g
vdot outer kron: v, w; m, m; z, z; s, s
tensordot: x, m, 1; m, m; x, m, ([2], [0]); v, w, 0; x, m
cross: x[..., :3], v[:3]; g[:1] * 0, w[:3]
trace: m; x, 1, 1, two; z; g
einsum: "ij,jk", m, m; "ii", m; "...j,j->...", x, v; "abc->ca", x; "ij,ij->j", m, m[:1]; "ii", g;
    "i,i,i", v, w, v
polyval: v, m; w, s; v, z
convolve correlate: v, w[:3]; v[:3], w, "same"; w, v, "valid"; v[:2], w, "full"; v, v[:0]
sinc lgamma: x; w; z
softmax log_softmax logsumexp: x; m, 0; long
top_k: x, two; w, 4
fft.fft fft.ifft fft.rfft: x; v, two; x, most, 1; z; v, 0; v[:0]
fft.irfft: x + 1j; v + 1j, two; x + 1j, most, 1; np.float32([1, 2]); v, 0; v[:1]
linalg.norm: x; long; g, None, 1; g, np.inf, 1; v, 1; v, 0; w, -1; v, 3; m, 1; m, -np.inf; m, "fro";
    x, np.inf, (2, 0), True; v[:0], np.inf
linalg.matrix_power: m, 0; m, two; m[None], 3; g, 1
""")

ELSEWHERE = {
    "their elements are unspecified": "empty empty_like",
    "they factorise, and test_numpy.py has them": """linalg.cholesky linalg.det linalg.eigh
        linalg.eigvalsh linalg.inv linalg.lstsq linalg.pinv linalg.qr linalg.slogdet linalg.solve
        linalg.solve_triangular linalg.svd""",
}


def _floats(x):
    return np.asarray(x) + 0.0 if np.asarray(x).dtype.kind != "c" else np.floor(x)


def _each(f):
    return lambda x: np.vectorize(f, otypes=[float])(_floats(x)).astype(_floats(x).dtype)


def _logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(_floats(x).astype(float)).sum(axis, keepdims=keepdims))


def _keeping_bools(f):
    return lambda x, *args: x if x.dtype == bool else f(x, *args)


def _top_k(x, k):
    positions = np.argsort(-_floats(x), stable=True)[..., :k].astype(np.int32)
    return np.take_along_axis(x, positions, -1), positions


def _signed(x):
    return x.astype(int) if isinstance(x, np.ndarray) and x.dtype.kind == "u" else x


REFERENCES = {
    "arange": lambda *args: np.arange(*map(_signed, args)),
    "argsort": lambda x, axis=-1: np.argsort(x, axis, stable=True),
    "conj": _keeping_bools(np.conj),
    "conjugate": _keeping_bools(np.conj),
    "round": _keeping_bools(np.round),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "lgamma": _each(lambda x: np.inf if x <= 0 and x == round(x) else math.lgamma(x)),
    "relu": lambda x: np.maximum(x, np.zeros_like(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-(x + 0.0))),
    "softplus": lambda x: np.logaddexp(_floats(x), 0),
    "logsumexp": _logsumexp,
    "log_softmax": lambda x, axis=-1: _floats(x) - _logsumexp(x, axis, True),
    "softmax": lambda x, axis=-1: np.exp(_floats(x) - _logsumexp(x, axis, True)),
    "top_k": _top_k,
}
"""For what NumPy lacks, leaves open, or converts only because it has no code for the dtype."""

LENIENT = "deg2rad rad2deg fabs percentile quantile repeat"
"""These take some dtypes that NumPy's refuse."""
