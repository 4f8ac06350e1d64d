"""Layers, losses, images and signals."""

import numpy as np
import tensorflow as tf
from harness import between, case, complexes, doubles, f32, failing, floats, i32, i64, ints, words

KINKS = f32([-7, -1, 0, 0.5, 6, 7, 99])
CASES = []

for op in words("Relu Relu6 LeakyRelu Elu Selu Softplus Softsign"):
    CASES += [case(op, KINKS), case(f"{op}Grad", floats(7), KINKS)]
CASES += [
    case("BiasAdd", floats(2, 3, 4), floats(4)),
    case("BiasAdd", floats(2, 3, 4, 2), floats(3), data_format="NCHW"),
    case("BiasAddV1", floats(2, 3), floats(3)),
    case("BiasAddGrad", floats(2, 3, 4)),
    case("Softmax", floats(2, 3, 5) * 9),
    case("LogSoftmax", floats(3, 5) * 9),
    case("SoftmaxCrossEntropyWithLogits", floats(3, 5), between(0, 1, 3, 5), then=lambda y: y[0]),
    case("SoftmaxCrossEntropyWithLogits", floats(3, 5), between(0, 1, 1, 5), grad=False),
    case("SparseSoftmaxCrossEntropyWithLogits", floats(3, 5), ints(0, 5, 3)),
    failing("BiasAdd", floats(2, 3), floats(2)),
    failing("BiasAdd", floats(2, 3), floats(1)),
    failing("BiasAdd", floats(2, 1), floats(3)),
    failing("ReluGrad", floats(2, 3), floats(1, 3)),
    failing("SparseSoftmaxCrossEntropyWithLogits", floats(1, 2), i32([2])),
]

ONE, TWO, DEEP = [1, 1, 1, 1], [1, 2, 2, 1], [1, 2, 1, 2, 1]
SAME, VALID = {"strides": TWO, "padding": "SAME"}, {"strides": ONE, "padding": "VALID"}
VOLUME = {"strides": DEEP, "padding": "SAME"}
IMAGE, FILTER = floats(2, 5, 6, 3), floats(3, 2, 3, 4)
CUBE, CUBE_FILTER, CUBE_GRAD = floats(1, 4, 3, 4, 2), floats(3, 2, 2, 2, 3), floats(1, 2, 3, 2, 3)
CASES += [
    case("Conv2D", IMAGE, FILTER, **SAME),
    case("Conv2D", IMAGE, FILTER, **VALID, dilations=[1, 2, 1, 1], grad=False),
    case(
        "Conv2D",
        IMAGE,
        FILTER,
        strides=TWO,
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 2, 3, 0, 0, 0],
    ),
    case("Conv2D", floats(1, 4, 4, 4), floats(2, 2, 2, 6), **VALID, grad=False),
    case("Conv2D", doubles(0, 4, 4, 1), doubles(2, 2, 1, 2), **SAME),
    case("Conv2DBackpropInput", [2, 5, 6, 3], FILTER, floats(2, 3, 3, 4), **SAME),
    case("Conv2DBackpropFilter", IMAGE, [3, 2, 3, 4], floats(2, 3, 5, 4), **VALID),
    case("DepthwiseConv2dNative", IMAGE, floats(3, 3, 3, 2), **SAME),
    case(
        "DepthwiseConv2dNativeBackpropInput",
        [2, 5, 6, 3],
        floats(3, 3, 3, 2),
        floats(2, 3, 3, 6),
        **SAME,
    ),
    case("DepthwiseConv2dNativeBackpropFilter", IMAGE, [3, 3, 3, 2], floats(2, 3, 3, 6), **SAME),
    case("Conv3D", CUBE, CUBE_FILTER, **VOLUME),
    case("Conv3DBackpropInput", CUBE, CUBE_FILTER, CUBE_GRAD, **VOLUME),
    case("Conv3DBackpropInputV2", [1, 4, 3, 4, 2], CUBE_FILTER, CUBE_GRAD, **VOLUME),
    case("Conv3DBackpropFilter", CUBE, CUBE_FILTER, CUBE_GRAD, **VOLUME),
    case("Conv3DBackpropFilterV2", CUBE, [3, 2, 2, 2, 3], CUBE_GRAD, **VOLUME),
    case("Conv", floats(2, 2, 5, 4, 3), FILTER, strides=TWO, padding="SAME", batch_dims=2),
    case(
        "FusedPadConv2D",
        IMAGE[:1],
        [[0, 0], [1, 1], [2, 0], [0, 0]],
        FILTER,
        mode="REFLECT",
        **VALID,
    ),
    case(
        "FusedResizeAndPadConv2D",
        IMAGE[:1],
        [7, 4],
        [[0, 0], [1, 1], [2, 0], [0, 0]],
        FILTER,
        mode="SYMMETRIC",
        **VALID,
    ),
    case("Dilation2D", IMAGE, floats(2, 3, 3), rates=[1, 2, 1, 1], **SAME),
    case("Dilation2DBackpropInput", IMAGE, floats(2, 2, 3), floats(2, 4, 5, 3), rates=ONE, **VALID),
    case(
        "Dilation2DBackpropFilter", IMAGE, floats(2, 2, 3), floats(2, 4, 5, 3), rates=ONE, **VALID
    ),
    case("ExtractImagePatches", IMAGE, ksizes=[1, 2, 3, 1], rates=[1, 2, 1, 1], **SAME),
    case("ExtractVolumePatches", CUBE, ksizes=[1, 2, 2, 1, 1], **VOLUME),
    case("_FusedMatMul", floats(2, 3), floats(3, 4), (floats(4),), fused_ops=["BiasAdd", "Relu"]),
    case(
        "_FusedConv2D",
        IMAGE,
        FILTER,
        (floats(4),),
        (),
        num_args=1,
        fused_ops=["BiasAdd", "Elu"],
        **SAME,
    ),
    failing("Conv2D", IMAGE, floats(2, 2, 2, 1), **SAME),
]

POOL, CUBE_POOL = {"ksize": [1, 3, 2, 1], **SAME}, {"ksize": [1, 3, 2, 2, 1], **VOLUME}
POOLED, CUBE_POOLED = floats(2, 3, 3, 3), floats(1, 2, 3, 2, 2)
MAXIMA, ARGMAX = map(np.array, tf.nn.max_pool_with_argmax(IMAGE, **POOL))
CUBE_MAXIMA = tf.nn.max_pool3d(CUBE, **CUBE_POOL).numpy()
for dtype in [np.float32, np.float64]:
    image, pooled = IMAGE.astype(dtype), POOLED.astype(dtype)
    CASES += [
        case("MaxPool", image, **POOL),
        case("MaxPool", image.round(), ksize=TWO, **VALID),
        case("MaxPoolGrad", image, MAXIMA.astype(dtype), pooled, **POOL),
        case("AvgPool", image, **POOL),
        case("AvgPoolGrad", [2, 5, 6, 3], pooled, **POOL),
    ]
CASES += [
    case(
        "MaxPool",
        floats(1, 2, 2, 4),
        ksize=[1, 1, 1, 2],
        strides=[1, 1, 1, 2],
        padding="VALID",
        grad=False,
    ),
    case("MaxPoolGradGrad", IMAGE, MAXIMA, floats(2, 5, 6, 3), **POOL),
    case("MaxPoolV2", IMAGE, [1, 3, 2, 1], TWO, padding="SAME"),
    case("MaxPoolGradV2", IMAGE, MAXIMA, POOLED, [1, 3, 2, 1], TWO, padding="SAME"),
    case(
        "MaxPoolGradGradV2",
        IMAGE,
        MAXIMA,
        floats(2, 5, 6, 3),
        [1, 3, 2, 1],
        TWO,
        padding="SAME",
        grad=False,
    ),
    case("MaxPoolWithArgmax", IMAGE, **POOL),
    case("MaxPoolWithArgmax", IMAGE, include_batch_in_index=True, **POOL),
    case("MaxPoolGradWithArgmax", IMAGE, POOLED, ARGMAX, **POOL),
    case("MaxPool3D", CUBE, **CUBE_POOL),
    case("MaxPool3DGrad", CUBE, CUBE_MAXIMA, CUBE_POOLED, **CUBE_POOL),
    case("MaxPool3DGrad", CUBE.round(), CUBE_MAXIMA.round(), CUBE_POOLED, **CUBE_POOL, grad=False),
    case("MaxPool3DGradGrad", CUBE, CUBE_MAXIMA, floats(1, 4, 3, 4, 2), **CUBE_POOL),
    case("AvgPool3D", CUBE, **CUBE_POOL),
    case("AvgPool3DGrad", [1, 4, 3, 4, 2], CUBE_POOLED, **CUBE_POOL),
    case("LRN", floats(1, 2, 2, 7), depth_radius=2, alpha=0.5, beta=0.75),
    case("LRNGrad", floats(2, 5, 6, 3), IMAGE, tf.nn.lrn(IMAGE).numpy()),
]

STATISTICS = floats(3), floats(3), floats(3), between(0.5, 2, 3)
MOMENTS = IMAGE.mean((0, 1, 2)), IMAGE.var((0, 1, 2))
for version in ["", "V2", "V3"]:
    for training in [False, True]:
        saved = [*MOMENTS, f32(0)][: 3 if version == "V3" else 2]
        CASES += [
            case(
                f"FusedBatchNorm{version}",
                IMAGE,
                *STATISTICS,
                is_training=training,
                exponential_avg_factor=0.5,
                then=lambda y: [y[0], tf.stop_gradient(y[1:3])],
            ),
            case(
                f"FusedBatchNormGrad{version}",
                floats(2, 5, 6, 3),
                IMAGE,
                floats(3),
                *saved,
                is_training=training,
                then=lambda y: y[:3],
                grad=False,
            ),
        ]
CASES += [
    case(
        "FusedBatchNormV3", floats(2, 3, 2, 2), *STATISTICS, data_format="NCHW", then=lambda y: y[0]
    ),
    case(
        "BatchNormWithGlobalNormalization",
        IMAGE,
        floats(3),
        between(0.5, 2, 3),
        floats(3),
        floats(3),
        variance_epsilon=0.01,
        scale_after_normalization=True,
        grad=False,
    ),
]

STATE, WEIGHTS = (
    [floats(2, 3), floats(2, 3)],
    [floats(7, 12), floats(3), floats(3), floats(3), floats(12)],
)
GRU = [floats(2, 4), floats(2, 3), floats(7, 6), floats(7, 3), floats(6), floats(3)]
CASES += [
    case("LSTMBlockCell", floats(2, 4), *STATE, *WEIGHTS, cell_clip=0.5),
    case("LSTMBlockCell", floats(2, 4), *STATE, *WEIGHTS, use_peephole=True, forget_bias=0.5),
    case("LSTMBlockCellGrad", floats(2, 4), *STATE, *WEIGHTS, *floats(8, 2, 3), use_peephole=True),
    case("GRUBlockCell", *GRU),
    case("GRUBlockCellGrad", *GRU, *floats(4, 2, 3)),
]
for version in ["", "V2"]:
    sequence = [np.int64(4), floats(4, 2, 4), *STATE, *WEIGHTS]
    CASES += [
        case(
            f"BlockLSTM{version}",
            *sequence,
            use_peephole=True,
            then=lambda y: [y[1], y[6], tf.stop_gradient(y)],
            # TensorFlow differentiates V2 with the gates in the order of V1.
            grad=not version,
        ),
        case(
            f"BlockLSTMGrad{version}",
            *sequence,
            *between(0, 1, 9, 4, 2, 3),
            use_peephole=version == "",
        ),
    ]

LOGITS, LENGTHS = floats(6, 3, 4) * 2, i32([6, 4, 1])
LABELS = i64([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0]]), i32([1, 1, 2, 0, 2])
CASES += [
    case("CTCGreedyDecoder", LOGITS, LENGTHS, merge_repeated=True),
    case("CTCGreedyDecoder", LOGITS, LENGTHS, blank_index=0),
    case("CTCBeamSearchDecoder", LOGITS, LENGTHS, beam_width=3, top_paths=2),
    case(
        "CTCBeamSearchDecoder",
        floats(20, 2, 6),
        i32([20, 15]),
        beam_width=9,
        top_paths=3,
        merge_repeated=False,
    ),
    case("CTCLoss", LOGITS, *LABELS, LENGTHS, then=lambda y: [y[0], tf.stop_gradient(y[1])]),
    case("CTCLoss", LOGITS, LABELS[0], i32([1, 3, 9, 0, 3]), LENGTHS, grad=False),
    case(
        "CTCLoss",
        LOGITS,
        LABELS[0],
        i32([1, 1, 3, 0, 2]),
        i32([2, 4, 1]),
        ignore_longer_outputs_than_inputs=True,
        preprocess_collapse_repeated=True,
        grad=False,
    ),
    failing("CTCLoss", LOGITS, LABELS[0], i32([1, 3, 2, 0, 2]), LENGTHS),
    failing("CTCLoss", LOGITS, LABELS[0], i32([1, 3, 3, 0, 2]), i32([2, 4, 1])),
    failing("CTCLoss", LOGITS, LABELS[0][:4], i32([1, 1, 2, 0]), LENGTHS),
    case("CTCLoss", LOGITS, *LABELS, LENGTHS, ctc_merge_repeated=False, grad=False),
    case(
        "EditDistance",
        *LABELS,
        i64([4, 3]),
        i64([[0, 0], [0, 1], [3, 0]]),
        i32([1, 2, 0]),
        i64([4, 2]),
    ),
]

for op in words("ResizeBilinear ResizeBicubic ResizeNearestNeighbor"):
    for attrs in [{}, {"align_corners": True}, {"half_pixel_centers": True}]:
        CASES += [case(op, IMAGE, [8, 4], **attrs)]
BOXES, OWNERS = f32([[0.1, 0.2, 0.8, 0.9], [0.9, -0.3, 0.15, 1.2]]), i32([1, 0])
CORNERS = between(0, 1, 30, 2)
CROWD, SCORES = np.hstack([CORNERS, CORNERS + between(0.2, 0.6, 30, 2)]), between(0, 1, 30)
CASES += [
    case("ResizeBilinear", ints(0, 255, 1, 3, 3, 1, dtype=np.uint8), [1, 5], align_corners=True),
    case("ResizeArea", IMAGE, [2, 9]),
    case("ResizeBilinearGrad", floats(2, 8, 4, 3), IMAGE),
    case("ResizeBicubicGrad", floats(2, 8, 4, 3), IMAGE),
    case("ResizeNearestNeighborGrad", floats(2, 8, 4, 3), [5, 6]),
    case("CropAndResize", IMAGE, BOXES, OWNERS, [3, 4], extrapolation_value=5),
    case("CropAndResize", IMAGE, BOXES, OWNERS, [1, 4], method="nearest", grad=False),
    case("CropAndResize", IMAGE, BOXES[:0], OWNERS[:0], [2, 2], grad=False),
    case("CropAndResizeGradImage", floats(2, 3, 4, 3), BOXES, OWNERS, [2, 5, 6, 3], T=tf.float32),
    case("CropAndResizeGradBoxes", floats(2, 3, 4, 3), IMAGE, BOXES, OWNERS),
    case("NonMaxSuppression", CROWD, SCORES, 5),
    case("NonMaxSuppressionV2", CROWD, SCORES.round(1), 99, 0.3),
    case("NonMaxSuppressionV3", CROWD, SCORES, 99, 0.3, 0.4),
    case("NonMaxSuppressionV3", CROWD[:0], SCORES[:0], 9, 0.3, 0.4),
    case("NonMaxSuppressionV4", CROWD, SCORES, 20, 0.2, 0.1, pad_to_max_output_size=True),
    case("NonMaxSuppressionV5", CROWD, SCORES, 20, 0.3, 0.1, 0.25),
    case("NonMaxSuppressionWithOverlaps", between(0, 1, 30, 30), SCORES, 9, 0.7, 0.1),
    case(
        "CombinedNonMaxSuppression",
        CROWD.reshape(2, 15, 1, 4),
        between(0, 1, 2, 15, 3),
        3,
        10,
        0.3,
        0.2,
    ),
    failing("ResizeBilinear", IMAGE, [0, 2]),
    failing("NonMaxSuppressionV2", CROWD, SCORES[1:], 5, 0.5),
    case("RGBToHSV", between(0, 1, 9, 3), grad=False),
    case("HSVToRGB", between(0, 1, 9, 3)),
    case("AdjustHue", between(0, 1, 3, 3, 3), -0.3),
    case("AdjustHue", between(-1, 0.3, 5, 5, 3), 0.2),
    case("AdjustSaturation", between(-1, 0.3, 5, 5, 3), 0.7),
    case("AdjustSaturation", between(0, 1, 3, 3, 3), 1.5),
    case("AdjustContrastv2", IMAGE, 1.5),
    case("FakeQuantWithMinMaxArgs", floats(20), min=-1, max=0.7, num_bits=4),
    case("FakeQuantWithMinMaxVars", floats(20), f32(-0.4), f32(1), narrow_range=True),
    case("FakeQuantWithMinMaxVarsPerChannel", floats(9, 2), f32([-1, 0.1]), f32([1, 2])),
    case("FakeQuantWithMinMaxArgsGradient", floats(9), floats(9), min=-1, max=0.7),
    case("FakeQuantWithMinMaxVarsGradient", floats(9), floats(9), f32(-0.4), f32(1)),
    case(
        "FakeQuantWithMinMaxVarsPerChannelGradient",
        floats(9, 2),
        floats(9, 2),
        f32([-1, 0.1]),
        f32([1, 2]),
    ),
    case("QuantizeAndDequantizeV2", floats(20), 0.0, 0.0, num_bits=4),
    case("QuantizeAndDequantizeV3", floats(20), -1.0, 0.5, 5),
    case("QuantizeAndDequantizeV2", floats(2, 9), [0.0] * 2, [0.0] * 2, axis=0, narrow_range=True),
    case("QuantizeAndDequantizeV4", floats(20), -1.0, 0.5, range_given=True),
    case("QuantizeAndDequantizeV4Grad", floats(9), floats(9), -1.0, 0.5, grad=False),
]

for suffix, lengths in [("", [6]), ("2D", [3, 5]), ("3D", [2, 4, 6])]:
    planar = suffix != "3D"
    CASES += [
        case(f"FFT{suffix}", complexes(2, 3, 5)),
        case(f"IFFT{suffix}", complexes(2, 3, 4)),
        case(f"RFFT{suffix}", floats(2, *lengths), lengths, grad=planar),
        case(
            f"IRFFT{suffix}",
            np.fft.rfftn(floats(2, *lengths), lengths, range(-len(lengths), 0)).astype(
                np.complex64
            ),
            lengths,
            grad=planar,
        ),
    ]
WAV = np.array(tf.audio.encode_wav(between(-1, 1, 9, 2), 8000).numpy(), object)
CASES += [
    case("RFFT", floats(2, 9), [5], grad=False),
    case("EncodeWav", between(-1.2, 1.2, 9, 2), 8000),
    case("DecodeWav", WAV),
    case("DecodeWav", WAV, desired_channels=3, desired_samples=12),
    case("AudioSpectrogram", floats(70, 2), window_size=20, stride=9),
    case("AudioSpectrogram", floats(5, 1), window_size=8, stride=2, magnitude_squared=True),
    case("Mfcc", between(0, 9, 1, 3, 257), 16000, dct_coefficient_count=10),
    failing("DecodeWav", np.array(b"RIFF", object)),
]
