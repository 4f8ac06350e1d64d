"""Arithmetic, special functions, reductions, segments and linear algebra."""

import numpy as np
import tensorflow as tf
from harness import (
    between,
    bools,
    case,
    complexes,
    doubles,
    f32,
    failing,
    floats,
    i32,
    i64,
    ints,
    text,
    words,
)

bfloat16 = tf.bfloat16.as_numpy_dtype
EDGES = f32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -7, np.inf, -np.inf, np.nan])
CASES = []

for op in words("""
    Neg Abs Sign Square Floor Ceil Rint Round Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh
    Sigmoid Erf Erfc
"""):
    CASES += [case(op, floats(3, 7))]
for op in words("""
    Reciprocal Inv Sqrt Rsqrt Log Log1p Asin Acos Atanh Lgamma Digamma Erfinv Ndtri Dawsn Spence
    FresnelSin FresnelCos
"""):
    CASES += [case(op, between(0.1, 0.9, 5, dtype=np.float64))]
for kind in words("I0 I0e I1 I1e K0 K0e K1 K1e J0 J1 Y0 Y1"):
    CASES += [case(f"Bessel{kind}", between(0.2, 9, 5, dtype=np.float64))]
for op in words("Sign Round Floor IsNan IsInf IsFinite Lgamma"):
    CASES += [case(op, EDGES, grad=False)]
for op in words("Exp Square ComplexAbs Reciprocal Sqrt Tanh Conj Real Imag Angle"):
    CASES += [case(op, complexes(4))]
for op in words("""
    Add AddV2 Sub Mul Div RealDiv Maximum Minimum Atan2 SquaredDifference FloorMod
"""):
    CASES += [case(op, floats(2, 1, 5), floats(4, 1))]
for op in words("Div TruncateDiv FloorDiv Mod TruncateMod FloorMod"):
    CASES += [case(op, i32([7, -7, 7, -7, 0]), i32([2, 2, -2, -2, 3]))]
for op in words("DivNoNan MulNoNan Xdivy Xlogy Xlog1py"):
    CASES += [case(op, f32([0, 0, 2, 3]), f32([0, 2, 0.5, 4]))]
for op in words("TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad"):
    CASES += [case(op, between(0.2, 0.9, 2, 3), floats(2, 3))]
for op in words("""
    Equal NotEqual Less LessEqual Greater GreaterEqual BitwiseAnd BitwiseOr BitwiseXor LeftShift
    RightShift
"""):
    CASES += [case(op, ints(-3, 4, 3, 4), ints(0, 4, 4))]
for dtype in [np.float16, bfloat16, np.uint8, np.int16, np.uint32, np.uint64, np.complex128]:
    x, y = between(1, 9, 2, 3).astype(dtype), between(1, 9, 3).astype(dtype)
    CASES += [
        case("Mul", x, y),
        case("Mean", x, 1),
        case("Cast", x, DstT=tf.float32),
        case("Cast", between(0, 9, 4), DstT=dtype),
    ]

CASES += [
    case("Acosh", between(1.1, 3, 4)),
    case("AddV2", floats(0, 3), floats(1, 3)),
    case("Add", text(["a", "b"]), text("c")),
    case("Div", complexes(3), complexes(3)),
    case("SquaredDifference", complexes(3), complexes(3), grad=False),
    case("FloorDiv", floats(9), floats(9)),
    case("TruncateDiv", floats(9), floats(9), grad=False),
    case("Maximum", f32([1, 2]), f32([1, 3])),
    case("Pow", between(0.5, 2, 2, 3), floats(3)),
    case("Pow", floats(5), 2.0),
    case("Pow", ints(-3, 4, 5), ints(0, 4, 5)),
    case("DivNoNan", f32([1, 2]), f32(0)),
    case(
        "NextAfter",
        f32([1, 1, -1, 2, np.nan]),
        f32([2, 0, 0, 2, 1]),
        then=lambda y: tf.bitcast(y[:4], tf.int32),
    ),
    case("NextAfter", doubles(3), doubles(3)),
    case("AddN", (floats(2, 3), floats(2, 3), floats(2, 3))),
    case("AccumulateNV2", (floats(2), floats(2)), shape=[2]),
    case("ClipByValue", f32([-2, -1, 0, 1, 2]), f32(-1), f32(1)),
    case("Complex", floats(3), floats(2, 1)),
    case("Equal", text(["a", "b"]), text("a")),
    case("ApproximateEqual", f32([1, 2]), f32([1.001, 2.5]), tolerance=0.01),
    case("LogicalAnd", bools(2, 4), bools(4)),
    case("LogicalOr", bools(2, 4), False),
    case("LogicalNot", bools(4)),
    case("Invert", ints(0, 200, 4, dtype=np.uint8)),
    case("PopulationCount", ints(-99, 99, 2, 3)),
    case("Select", bools(3), floats(3, 2), floats(3, 2)),
    case("Select", bools(), text(["a"]), text(["b"])),
    case("Select", bools(3, 2), floats(3, 2), floats(3, 2)),
    case("SelectV2", bools(3), floats(2, 1), floats()),
    case("Cast", f32([-1.7, 0, 2.9]), DstT=tf.int64),
    case("Cast", f32([-1.7, 0, np.nan]), DstT=tf.bool),
    case(
        "Cast", floats(9), DstT=tf.bfloat16, Truncate=True, then=lambda y: tf.bitcast(y, tf.int16)
    ),
    case("_HostCast", ints(0, 9, 3), DstT=tf.float32),
    case("Bitcast", floats(2, 3), type=tf.int32),
    case("Bitcast", ints(0, 9999, 3), type=tf.uint8),
    case("Bitcast", ints(0, 9999, 3, 2), type=tf.int64),
    case("ToBool", f32(0)),
    case("ToBool", f32([0])),
    case("_UnaryOpsComposition", floats(4), op_names=["Abs", "Sqrt", "Neg"]),
    case("Polygamma", [0.0, 1.0, 3.0], between(0.5, 4, 3)),
    case("Zeta", [2.0, 3.5], between(0.5, 4, 3, 1)),
    case("Igamma", between(0.5, 9, 6), between(0.5, 9, 6)),
    case("Igammac", between(0.5, 9, 6), between(0.5, 9, 6)),
    case("IgammaGradA", between(0.1, 30, 6), between(0.5, 30, 6)),
    case("Betainc", between(0.5, 4, 5), between(0.5, 4, 5), between(0.1, 0.9, 5)),
    failing("AddV2", floats(2), floats(3)),
    failing("FloorDiv", i32([1]), i32([0])),
    failing("Pow", i32([2]), i32([-1])),
    failing("Select", bools(3), floats(3, 2), floats(3, 1)),
    failing("Select", bools(3, 1), floats(3, 2), floats(3, 2)),
    failing("AddN", (floats(2), floats(1))),
]

for op in words("Sum Prod Max Min Mean EuclideanNorm"):
    CASES += [
        case(op, floats(3, 4, 5), [0, -1]),
        case(op, floats(3, 4), 1, keep_dims=True),
        case(op, floats(0, 2), 0, grad=False),
    ]
for op in words("Cumsum Cumprod CumulativeLogsumexp"):
    CASES += [
        case(op, between(0.5, 2, 3, 4), 1),
        case(
            op,
            between(0.5, 2, 3, 4),
            -2,
            exclusive=True,
            reverse=True,
            grad=op != "CumulativeLogsumexp",
        ),
    ]
CASES += [
    case("Sum", floats(2, 3), np.zeros(0, np.int32)),
    case("Sum", floats(2, 3, 4), i64([2, 0]), keep_dims=True),
    case("Prod", i32([2, 3, 4]), 0),
    case("Prod", f32([2, 0, 4]), 0),
    case("Max", f32([[1, 3, 3], [2, 2, 2]]), 1),
    case("Mean", ints(-9, 9, 3, 4), 1),
    case("Any", bools(3, 2), 1),
    case("All", bools(3, 2), [0], keep_dims=True),
    case("L2Loss", floats(2, 3)),
    case("ArgMax", f32([[1, 3, 3], [5, 2, 5]]), 1),
    case("ArgMin", floats(3, 4, 2), -2, output_type=tf.int32),
    case("ArgMax", bools(3, 4), 0),
    failing("Sum", floats(2, 3), 2),
    failing("ArgMax", floats(2, 0), 1),
]

IDS = i32([0, 0, 1, 3, 3])
for kind in words("Sum Prod Max Min"):
    CASES += [
        case(f"UnsortedSegment{kind}", floats(5, 2), i32([2, 0, -1, 2, 0]), 4),
        case(f"Segment{kind}", floats(5, 2), IDS),
    ]
for kind in words("Sum Mean SqrtN"):
    CASES += [
        case(f"SparseSegment{kind}", floats(4, 3), i32([3, 0, 1, 1, 2]), IDS),
        case(f"SparseSegment{kind}WithNumSegments", floats(4, 3), i32([3, 0, 1, 1, 2]), IDS, 6),
        case(f"SparseSegment{kind}Grad", floats(4, 3), i32([5, 0, 1, 1, 2]), IDS, 7),
        case(f"SparseSegment{kind}GradV2", floats(4, 3), i32([5, 0, 1, 1, 2]), IDS, 7),
    ]
CASES += [
    case("UnsortedSegmentSum", floats(2, 3, 2), ints(0, 3, 2, 3), 3),
    case("UnsortedSegmentMax", f32([1, 1, 0]), i32([0, 0, 0]), 1),
    case("SegmentMean", floats(5, 2), IDS),
    case("SegmentSum", floats(0, 2), i32([])),
    case("Bincount", ints(0, 6, 9), 4, f32([]), grad=False),
    case("Bincount", ints(0, 6, 9), 7, floats(9), grad=False),
    case("DenseBincount", ints(0, 6, 3, 4), 5, floats(3, 4)),
    case("DenseBincount", ints(0, 6, 9), 5, i32([]), binary_output=True),
    case("HistogramFixedWidth", floats(20), [-1.0, 1.5], 5),
    failing("UnsortedSegmentSum", floats(2), i32([0, 2]), 2),
    failing("SegmentSum", floats(3), i32([1, 0, 1])),
    failing("Bincount", i32([-1]), 2, f32([])),
]

for equation, *shapes in [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("abc,cde->abde", (2, 3, 4), (4, 2, 3)),
    ("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
    ("...ij,...kj->...ik", (2, 1, 3, 4), (5, 2, 4)),
    ("i,j->ji", (2,), (3,)),
    ("ab,bc->", (2, 3), (3, 4)),
    ("iij->ji", (3, 3, 2)),
    ("ij->iji", (2, 3)),
]:
    CASES += [case("Einsum", tuple(floats(*shape) for shape in shapes), equation=equation)]


def positive(*shape):
    x = doubles(*shape)
    return x @ np.swapaxes(x, -1, -2) + np.eye(shape[-1])


def rebuilt(parts):
    """The singular values, and the matrix that they make with their vectors."""
    values, u, v = parts
    count = tf.shape(values)[-1]
    return (
        values,
        tf.matmul(u[..., :count] * values[..., None, :], v[..., :count], adjoint_b=True),
        tf.matmul(u, u, adjoint_a=True),
    )


CASES += [
    case("MatMul", floats(3, 4), floats(4, 5)),
    case("MatMul", floats(4, 3), floats(5, 4), transpose_a=True, transpose_b=True),
    case("MatMul", floats(3, 0), floats(0, 2)),
    case("MatMul", ints(-5, 5, 3, 4), ints(-5, 5, 4, 2)),
    case("SparseMatMul", floats(3, 4), floats(4, 2)),
    case("BatchMatMul", floats(2, 3, 4), floats(2, 5, 4), adj_y=True),
    case("BatchMatMulV2", complexes(2, 1, 4, 3), complexes(3, 4, 2), adj_x=True),
    case("BatchMatMulV3", floats(2, 3, 4), floats(4, 2), Tout=tf.float32),
    case("Cross", floats(2, 3), floats(2, 3)),
    case("MatrixInverse", doubles(2, 3, 3)),
    case("MatrixInverse", complexes(3, 3, dtype=np.complex128), adjoint=True),
    case("MatrixSolve", doubles(2, 4, 4), doubles(2, 4, 2), adjoint=True),
    case("MatrixTriangularSolve", positive(3, 3), doubles(2, 3, 2)),
    case("MatrixTriangularSolve", positive(2, 3, 3), doubles(2, 3, 1), lower=False, adjoint=True),
    case("MatrixSolveLs", doubles(5, 3), doubles(5, 2), np.float64(0.1)),
    case("MatrixSolveLs", doubles(2, 4), doubles(2, 1), np.float64(0), fast=False, grad=False),
    case("MatrixSquareRoot", positive(2, 4, 4)),
    case("Cholesky", positive(2, 4, 4)),
    # When it fails, TensorFlow leaves the upper triangle unwritten.
    case("Cholesky", f32([[1, 2], [2, 1]]), grad=False, then=tf.experimental.numpy.tril),
    case("MatrixDeterminant", doubles(2, 3, 3)),
    case("MatrixDeterminant", floats(0, 0), grad=False),
    case("LogMatrixDeterminant", doubles(3, 4, 4)),
    case("Lu", doubles(2, 4, 4)),
    case("Qr", doubles(2, 4, 3)),
    case("Qr", complexes(3, 4), full_matrices=True, grad=False),
    case("SelfAdjointEigV2", doubles(2, 4, 4), then=lambda y: [y[0], y[1] ** 2]),
    case("SelfAdjointEigV2", complexes(3, 3), compute_v=False, then=lambda y: y[0], grad=False),
    case("Svd", doubles(2, 4, 3), then=lambda y: [*rebuilt(y), y[1] ** 2]),
    case("Svd", complexes(2, 4), full_matrices=True, then=rebuilt, grad=False),
    case("Svd", doubles(3, 5), compute_uv=False, then=lambda y: y[0]),
    failing("MatMul", floats(2, 3), floats(2, 3)),
    failing("MatrixInverse", f32([[1, 2], [2, 4]])),
]


def dequantize(x, low, high, dtype, **attrs):
    return tf.raw_ops.Dequantize(input=tf.bitcast(x, dtype), min_range=low, max_range=high, **attrs)


CASES += [
    case("TridiagonalSolve", doubles(2, 3, 5), doubles(2, 5, 2)),
    case("TridiagonalSolve", doubles(3, 1), doubles(1, 2)),
    case("TridiagonalSolve", complexes(3, 4), complexes(4, 1), grad=False),
    case("TridiagonalMatMul", *(floats(2, 1, 4) for _ in range(3)), floats(2, 4, 3)),
    *(
        case(dequantize, ints(0, 256, 9).astype(stored), -1.3, 2.1, dtype=dtype, mode=mode)
        for stored, dtype in [(np.uint8, tf.quint8), (np.int8, tf.qint8)]
        for mode in ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
    ),
    case(
        dequantize, ints(0, 99, 2, 3, dtype=np.uint8), [-1.0, 0], [1.0, 5], dtype=tf.quint8, axis=0
    ),
]
