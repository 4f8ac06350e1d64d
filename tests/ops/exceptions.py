"""Where TensorFlow is no reference for the variations of a case, and why."""

import numpy as np
from harness import words

SPECIAL = "extremes NaN"
EVERY = "ties extremes NaN empty dtypes"

# The reason, the kinds of variation that are left out, and the ops.
OPEN = [
    (
        "which operand of a comparison with NaN wins depends on how the kernel is vectorised",
        "NaN",
        """
        SegmentMax SegmentMin TensorScatterMax TensorScatterMin SparseReduceMax
        SparseReduceMaxSparse TopKV2 ApproxTopK NthElement LowerBound UpperBound MaxPool MaxPoolV2
        MaxPool3D MaxPoolWithArgmax MaxPoolGrad MaxPoolGradV2 CumulativeLogsumexp
        QuantizeAndDequantizeV2 CTCBeamSearchDecoder
        """,
    ),
    (
        "the same, and differences of infinities are NaN",
        SPECIAL,
        """
        Dilation2D Dilation2DBackpropInput Dilation2DBackpropFilter RGBToHSV AdjustHue
        AdjustSaturation NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3
        NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps
        CombinedNonMaxSuppression CTCLoss LinSpace FakeQuantWithMinMaxArgsGradient
        FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient
        QuantizeAndDequantizeV4Grad
        """,
    ),
    (
        "whether padding and weights of zero are multiplied in is up to the kernel",
        SPECIAL,
        """
        Conv Conv2D Conv3D Conv2DBackpropInput Conv2DBackpropFilter Conv3DBackpropFilterV2
        _FusedConv2D DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput
        DepthwiseConv2dNativeBackpropFilter LRN ResizeBilinearGrad ScaleAndTranslate
        ScaleAndTranslateGrad
        """,
    ),
    (
        "how far an infinity or a NaN spreads depends on the order of elimination",
        SPECIAL,
        """
        MatrixInverse MatrixSolve MatrixSolveLs Cholesky Lu Qr SelfAdjointEigV2 Svd
        TridiagonalMatMul MatrixSquareRoot
        """,
    ),
    ("the matrix becomes singular", "ties", "Cholesky MatrixSquareRoot Qr Svd TridiagonalSolve"),
    (
        "integers overflow, or are cast from what they cannot hold",
        SPECIAL,
        "EuclideanNorm Range RaggedRange ImageProjectiveTransformV3",
    ),
    ("a heap orders equal scores", "ties", "CombinedNonMaxSuppression CTCBeamSearchDecoder"),
    ("the hash of a half tells 0 from -0", "ties", "ListDiff"),
    ("the same", "dtypes", "UniqueWithCounts"),
    (
        "one input must be the forward op's result for another",
        EVERY,
        "MaxPool3DGrad MaxPoolGradGrad MaxPoolGradGradV2 MaxPool3DGradGrad LRNGrad",
    ),
    (
        "the inputs no longer fit each other, and TensorFlow does not check",
        "empty",
        """
        DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter
        Conv3DBackpropInputV2 Dilation2D AvgPoolGrad MatrixDiagV2 InplaceUpdate InplaceAdd
        InplaceSub
        """,
    ),
    (
        "TensorFlow drops an axis, or fills statistics that it was given with NaN",
        "empty",
        "Conv FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    ),
    ("TensorFlow leaves the result unwritten", "empty", "MatrixSolveLs"),
    ("TensorFlow crashes", SPECIAL + " empty", "CropAndResizeGradImage CropAndResizeGradBoxes"),
    (
        "TensorFlow misreads tensors whose dtypes do not go together",
        "dtypes",
        "SparseAdd SparseCross RaggedCross _FusedConv2D ParallelConcat",
    ),
]

# The C library reads the bits of a subnormal in some places, and takes it for zero in others.
READS_SUBNORMALS = words("Lgamma Atan2 Pow Mod TruncateMod FloorMod")

# Type attrs that are not varied: ArgMax reads an int16 axis as an int32.
FIXED = {"ArgMax": ["Tidx"], "ArgMin": ["Tidx"]}

# What TensorFlow runs and is refused here, as the start of a dtype's name.
REFUSED = {"ClipByValue": "complex", "ScatterNdNonAliasingAdd": "bool"}

# These go through float32 in TensorFlow, whatever their dtype.
SINGLE_PRECISION = words("CTCLoss CTCBeamSearchDecoder FusedResizeAndPadConv2D")


def is_open(op, kind):
    return any(kind in words(kinds) and op in words(ops) for _, kinds, ops in OPEN)


def moderate(*inputs):
    return np.logical_and.reduce([(x == 0) | ((abs(x) > 1e-9) & (abs(x) < 1e4)) for x in inputs])


# The elements on which an elementwise op is compared.
DOMAINS = {
    # TensorFlow's float64 approximation gives NaN far out.
    "Erf": lambda x: ~(abs(x) > 1e300),
    "Spence": lambda x: ~(x > 1e30),
    "Rsqrt": lambda x: (x.imag != 0) | ~np.signbit(x.imag),
    "BesselY1": lambda x: ~(abs(x) <= 1e-38),
    # Left of zero, a subnormal gives NaN in float32 and -inf in float64.
    "Log": lambda x: ~((x.real < 0) & (abs(x) < 1e-38)),
    "Log1p": lambda x: x != -1,
    "Pow": lambda x, y: (x != 0) | (x.dtype.kind != "c"),
    "ClipByValue": lambda x, low, high: (low == low) & (high == high),
    # C leaves the cast of a float that is out of range undefined.
    "Cast": lambda x: (x.real >= 0) & (x.real < 127) if x.dtype.kind in "fcV" else x == x,
    # These overflow on the way, at another step than in TensorFlow.
    **dict.fromkeys(
        words("SqrtGrad RsqrtGrad"), lambda y, dy: (moderate(y, dy) & (abs(y) < 10)) | (dy == 0)
    ),
    **dict.fromkeys(words("Igamma Igammac IgammaGradA Betainc"), moderate),
}
