"""Shapes, slices, indexing, sorting, and sparse and ragged tensors."""

import numpy as np
import tensorflow as tf
from harness import Known, bools, case, complexes, f32, failing, floats, i32, i64, ints, text, words


def broadcast_gradient(x, y):
    """TensorFlow's own gradient graph, with its shape arithmetic."""
    return tf.gradients(tf.reduce_mean(tf.concat([x * y, x + y], 0), -1) ** 2, [x, y])


def boolean_mask(x, mask):
    return tf.boolean_mask(tf.ensure_shape(x, [None, None]), tf.ensure_shape(mask, [None]), axis=1)


CASES = [
    case(broadcast_gradient, floats(3, 1, 4), floats(2, 1)),
    case(boolean_mask, floats(2, 6), bools(6)),
    case("Shape", floats(2, 0, 3), out_type=tf.int64),
    case("ShapeN", (floats(2, 3), floats())),
    case("Size", floats(2, 3)),
    case("Rank", floats(2, 3)),
    case("Reshape", floats(2, 6), [3, -1, 2]),
    case("Reshape", floats(0, 6), [-1, 3]),
    case("ExpandDims", floats(2, 3), -2),
    case("Squeeze", floats(1, 3, 1)),
    case("Squeeze", floats(1, 3, 1), squeeze_dims=[-1]),
    case("Transpose", floats(2, 3, 4), [2, 0, 1]),
    case("ConjugateTranspose", complexes(2, 3), [1, 0]),
    case("BroadcastTo", floats(3, 1), [2, 3, 4]),
    case("BroadcastArgs", [2, 1, 3], [4, 1]),
    case("BroadcastGradientArgs", [2, 1, 3, 1], [4, 1, 1]),
    case("BroadcastGradientArgs", [2, 1], [2, 1]),
    case("Fill", [2, 3], floats()),
    case("Empty", [2, 3], dtype=tf.int64, init=True),
    case("ZerosLike", text(["a", "b"])),
    case("OnesLike", bools(2, 3)),
    case("Range", 0, 5, 1),
    case("Range", 9, -2, -3),
    case("Range", f32(0.5), f32(2), f32(0.4)),
    case("LinSpace", f32(1), f32(2), 7),
    case("LinSpace", f32(1), f32(2), 1),
    case("InvertPermutation", i32([2, 0, 3, 1])),
    case("DataFormatDimMap", i32([0, 1, -1, -2])),
    case("DataFormatVecPermute", i32([5, 6, 7, 8])),
    failing("Reshape", floats(2, 3), [4, -1]),
    failing("Squeeze", floats(2, 3), squeeze_dims=[0]),
    failing("Transpose", floats(2, 3), [0, 0]),
    failing("BroadcastTo", floats(2), [3]),
    failing("BroadcastArgs", [2], [3]),
    failing("Fill", [-1], 1.0),
    failing("Range", 0, 5, -1),
    failing("InvertPermutation", i32([1, 1])),
]


def sliced(index):
    """The inputs and attrs that mean `x[index]`."""
    with tf.Graph().as_default():
        op = tf.zeros([4, 5, 6])[index].op
        masks = {name: op.get_attr(name) for name in op.node_def.attr if name.endswith("mask")}
        return [tf.get_static_value(x).tolist() for x in op.inputs[1:]], masks


for index in [
    np.s_[1],
    np.s_[-1, :, 2],
    np.s_[1:-1, ::2, -9:9],
    np.s_[::-1, 3:0:-2, -2::-1],
    np.s_[..., None, 4],
    np.s_[None, 2:, ..., :-9:-3],
    np.s_[3:1, 7:],
]:
    (bounds, masks), part = sliced(index), floats(4, 5, 6)[index]
    CASES += [
        case("StridedSlice", floats(4, 5, 6), *bounds, **masks),
        case("StridedSliceGrad", [4, 5, 6], *bounds, part, **masks),
        case("TensorStridedSliceUpdate", floats(4, 5, 6), *bounds, part, **masks),
    ]

CASES += [
    case("StridedSlice", floats(5, 2), i32([-2]), i32([0]), [1], shrink_axis_mask=1),
    case("StridedSlice", floats(5, 2), i32([3]), i32([9]), [1]),
    case("Slice", floats(4, 5), [1, 2], [2, -1]),
    case("Slice", text(["a", "b"]), [2], [0]),
    failing("StridedSlice", floats(3), [3], [4], [1], shrink_axis_mask=1),
    failing("StridedSlice", floats(3), [0], [1], [0]),
    failing("Slice", floats(3), [2], [2]),
    case("Concat", 0, (floats(2, 3), floats(1, 3))),
    case("ConcatV2", (floats(2, 3), floats(2, 0), floats(2, 1)), -1),
    case("ParallelConcat", (floats(1, 3), floats(1, 3)), shape=[2, 3]),
    case("ConcatOffset", 1, ([2, 3], [2, 4], [2, 1])),
    case("Pack", (floats(2, 3), floats(2, 3)), axis=-2),
    case("Unpack", floats(2, 3), num=3, axis=1),
    case("Split", -1, floats(2, 6), num_split=3),
    case("SplitV", floats(6, 2), [1, -1, 0, 2], 0, num_split=4),
    case("Tile", floats(2, 1, 3), [2, 3, 1]),
    case("Tile", floats(2, 3), [0, 2]),
    case("Pad", floats(2, 3), [[1, 0], [2, 3]]),
    case("PadV2", text(["a"]), [[1, 2]], "-"),
    case("MirrorPad", floats(3, 4), [[2, 0], [1, 3]], mode="REFLECT"),
    case("MirrorPad", floats(3, 4), [[3, 1], [0, 4]], mode="SYMMETRIC"),
    case("MirrorPadGrad", floats(6, 8), [[2, 1], [1, 3]], mode="REFLECT"),
    case("Reverse", floats(2, 3), [False, True]),
    case("ReverseV2", floats(2, 3, 4), [0, -1]),
    case("ReverseSequence", floats(3, 4, 2), i32([2, 0, 4]), seq_dim=1),
    case("ReverseSequence", floats(4, 2, 3), i64([2, 3, 4]), seq_dim=0, batch_dim=2),
    case("Roll", floats(3, 5), [1, -7], [0, 1]),
    failing("ConcatV2", (floats(2, 3), floats(2, 4)), 0),
    failing("Pack", (floats(2), floats(3))),
    failing("Unpack", floats(3), num=2),
    failing("Split", 0, floats(5), num_split=2),
    failing("SplitV", floats(5), [1, 2], 0, num_split=2),
    failing("Pad", floats(2), [[-1, 0]]),
    failing("MirrorPad", floats(2), [[2, 0]], mode="REFLECT"),
    failing("ReverseSequence", floats(1, 2), i32([3]), seq_dim=1),
    case("Gather", floats(4, 2), i32([[3, 0], [0, 0]])),
    case("GatherV2", floats(2, 4, 3), i64(2), 1),
    case("GatherV2", floats(2, 3, 4), ints(0, 4, 2, 5), -1, batch_dims=1),
    case("GatherNd", floats(3, 4, 2), i32([[[2, 3]], [[0, 1]]])),
    case("GatherNd", text(["a", "b"]), i32([1])),
    case("GatherNd", floats(2, 2), i32([[0, 2], [1, 1]]), bad_indices_policy="IGNORE", grad=False),
    case("ScatterNd", i32([[1], [3], [1]]), floats(3, 2), [4, 2]),
    case("ScatterNd", i32([[0, 1], [0, 1]]), np.array([True, False]), [2, 2]),
    case("DynamicStitch", (i32([0, 3]), i32([[2], [1]])), (floats(2, 2), floats(2, 1, 2))),
    case("DynamicStitch", ([0, 1, 2], [1]), (i32([4, 5, 6]), [1])),
    case("ParallelDynamicStitch", (i32(1), i32([0, 2])), (floats(), floats(2))),
    case("DynamicPartition", floats(2, 3, 2), ints(0, 3, 2, 3), num_partitions=4),
    case("OneHot", i32([[0, 2], [-1, 3]]), 3, 2.0, -1.0, axis=1),
    case("OneHot", i64([1, 0]), 2, "on", "off"),
    case("Where", bools(9)),
    case("Where", ints(0, 2, 2, 3, 2)),
    case("UnravelIndex", i32([0, 7, 23]), [2, 3, 4]),
    failing("GatherV2", floats(3), i32([3]), 0),
    failing("GatherNd", floats(2, 3), i32([[0, 3]])),
    failing("ScatterNd", i32([[-1]]), floats(1), [2]),
    failing("DynamicPartition", floats(1), i32([2]), num_partitions=2),
]
for op in words("""
    TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin
    ScatterNdNonAliasingAdd
"""):
    CASES += [case(op, floats(3, 4, 2), i32([[2, 3], [0, 1]]), floats(2, 2))]
for op in words("InplaceUpdate InplaceAdd InplaceSub"):
    CASES += [case(op, floats(4, 2), i32([3, 0]), floats(2, 2), grad=False)]

for align in ["RIGHT_LEFT", "LEFT_RIGHT"]:
    CASES += [
        case("MatrixDiagV3", floats(2, 4, 3), [-1, 2], 3, 4, 9.0, align=align),
        case("MatrixDiagPartV3", floats(2, 3, 4), [-2, 2], 9.0, align=align),
        case("MatrixSetDiagV3", floats(4, 3), floats(3, 3), [-2, 0], align=align),
    ]
CASES += [
    case("MatrixBandPart", floats(2, 3, 4), 1, -1),
    case("MatrixBandPart", bools(4, 3), 0, 1),
    case("Diag", floats(2, 3)),
    case("DiagPart", floats(2, 3, 2, 3)),
    case("MatrixDiag", floats(2, 3)),
    case("MatrixDiagV2", floats(3), 1, -1, -1, 0.0),
    case("MatrixDiagPart", floats(2, 3, 4)),
    case("MatrixDiagPartV2", floats(3, 4), -1, 0.0),
    case("MatrixSetDiag", floats(2, 3, 4), floats(2, 3)),
    case("MatrixSetDiagV2", floats(3, 3), floats(2), 1),
    case("SpaceToDepth", floats(2, 4, 6, 3), block_size=2),
    case("DepthToSpace", floats(2, 2, 3, 8), block_size=2),
    case("SpaceToBatch", floats(2, 3, 4, 1), [[1, 0], [0, 2]], block_size=2),
    case("SpaceToBatchND", floats(2, 5, 2), [3], [[1, 0]]),
    case("BatchToSpace", floats(8, 2, 3, 1), [[1, 0], [0, 2]], block_size=2),
    case("BatchToSpaceND", floats(6, 2, 2, 2), [3, 2], [[0, 1], [1, 0]]),
    failing("SpaceToDepth", floats(1, 3, 2, 1), block_size=2),
    case("TopKV2", floats(2, 3, 9), 4),
    case("TopKV2", i32([1, 3, 3, -2, 3]), 5),
    case("ApproxTopK", floats(2, 6), k=2, grad=False),
    case("NthElement", floats(2, 6), 2),
    case("NthElement", f32([3, 1, 3, 2]), 1, reverse=True),
    case("InTopK", floats(6, 4), ints(0, 4, 6), k=2),
    case("InTopKV2", f32([[1, 1, 0], [0, np.nan, 2], [0, 1, 2]]), i32([1, 2, 5]), 1),
    case("LowerBound", f32([[1, 2, 2, 5]]), f32([[0, 2, 3, 9]])),
    case("UpperBound", i32([[1, 2, 2], [-3, 0, 4]]), i32([[2], [-1]]), out_type=tf.int64),
    case("Bucketize", f32([[-1, 0], [0.5, 9]]), boundaries=[0, 0.5, 2]),
    case("Unique", text(["b", "a", "b", ""])),
    case("UniqueV2", i32([[1, 2, 1], [0, 0, 0]]), [1]),
    case("UniqueWithCounts", f32([2, 0, -0.0, 2, np.nan, np.nan])),
    case("UniqueWithCountsV2", ints(0, 2, 6, 2), [0], out_idx=tf.int64),
    case("ListDiff", i32([1, 5, 2, 5, 3]), i32([2, 9])),
    failing("TopKV2", floats(2), 3),
]


def sparse(*shape, order=1):
    indices = np.argwhere(bools(*shape))[::order].copy()
    return indices, floats(len(indices)), Known(i64(shape))


A, B, CUBE, SHUFFLED = sparse(4, 5), sparse(4, 5), sparse(2, 3, 4), sparse(3, 4, order=-1)
GAPS = i64([[1, 0], [1, 2], [3, 1]]), floats(3), i64([5, 3])
SPLITS = i64([0, 2, 2, 5])
CASES += [
    case("SparseToDense", A[0], A[2], A[1], f32(7)),
    case("SparseToDense", i32([3, 1]), [5], "x", "", validate_indices=False),
    case("SparseReshape", CUBE[0], CUBE[2], i64([4, -1])),
    case("SparseReorder", *SHUFFLED),
    case("SparseFillEmptyRows", *GAPS, f32(9)),
    case("SparseFillEmptyRows", np.zeros((0, 2), np.int64), text([]), i64([2, 0]), "none"),
    case("SparseFillEmptyRowsGrad", i64([1, 2, 4]), floats(6)),
    case("SparseConcat", *zip(A, B, strict=True), concat_dim=1),
    case("SparseSlice", *CUBE, i64([0, 1, 1]), i64([2, 9, 2])),
    case("SparseSplit", np.int64(1), *A, num_split=3),
    case("SparseAdd", *A, *B, 0.3),
    case("SparseSparseMaximum", *A, *B, grad=False),
    case("SparseSparseMinimum", *A, *B, grad=False),
    case("SparseReduceSum", *CUBE, [0, -1]),
    case("SparseReduceMax", *A, [1], keep_dims=True),
    case("SparseReduceSumSparse", *CUBE, [1]),
    case("SparseReduceMaxSparse", *CUBE, [0], keep_dims=True),
    case("SparseSoftmax", *CUBE),
    case("SparseDenseCwiseAdd", *A, floats(5), grad=False),
    case("SparseDenseCwiseMul", *CUBE, floats(3, 1)),
    case("SparseDenseCwiseDiv", *A, floats(4, 5)),
    case("SparseTensorDenseAdd", *A, floats(4, 5)),
    case("SparseTensorDenseMatMul", *A, floats(5, 2)),
    case("SparseTensorDenseMatMul", *A, floats(3, 4), adjoint_a=True, adjoint_b=True),
    case("SparseBincount", GAPS[0], i32([1, 1, 2]), GAPS[2], 3, floats(3), grad=False),
    failing("SparseToDense", i32([3, 1]), [5], 1.0, 0.0),
    failing("SparseToDense", i32([5]), [5], 1.0, 0.0),
    failing("SparseReshape", A[0], A[2], i64([3, -1])),
    case("RaggedRange", i32([0, 5, 3]), i32([3, 0, 3]), i32([1, -2, 1])),
    case("RaggedRange", f32(0), f32([1, 2]), f32(0.75)),
    case("RaggedGather", (SPLITS,), floats(5, 2), i32([2, 0, 1]), OUTPUT_RAGGED_RANK=1),
    case(
        "RaggedGather",
        (i64([0, 1, 3]), SPLITS),
        floats(5),
        i32([[1, 0]]),
        OUTPUT_RAGGED_RANK=3,
        grad=False,
    ),
    case("RaggedTensorToSparse", (i64([0, 1, 3]), SPLITS), floats(5, 2)),
    case(
        "RaggedTensorToTensor",
        np.int64(-1),
        floats(5, 2),
        f32(7),
        (SPLITS,),
        row_partition_types=["ROW_SPLITS"],
    ),
    case(
        "RaggedTensorToTensor",
        i64([4, 2]),
        floats(3),
        f32(0),
        (i64(3), i64([0, 0, 2])),
        row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
    case("RaggedBincount", SPLITS, ints(0, 3, 5), 3, f32([]), grad=False),
    case("RaggedFillEmptyRows", i64([1, 1, 3]), floats(3), np.int64(5), f32(9)),
    case("RaggedFillEmptyRowsGrad", i64([1, 2, 4]), floats(6)),
]
