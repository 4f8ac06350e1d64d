"""Warping images, and reading their files."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from harness import case, f32, failing, floats, ints, text, words

IMAGE = floats(2, 6, 7, 2)
MAPS = f32([[0.9, 0.3, -4.2, -0.4, 1.7, 2.3, 0.02, 0], [1, 0, 3.2, 0, 1, -7.7, 0, 0]])
FILTERS = words("lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic")
CASES = [
    *(
        case("ScaleAndTranslate", IMAGE, [4, 11], [0.55, 1.4], [0.3, -1.1], kernel_type=name)
        for name in FILTERS
    ),
    case("ScaleAndTranslate", IMAGE, [3, 3], [0.5, 0.4], [0.0, 0.0], antialias=False),
    case("ScaleAndTranslateGrad", floats(2, 3, 9, 2), IMAGE, [0.5, 1.3], [0.0, 0.0]),
    *(
        case(
            "ImageProjectiveTransformV3",
            IMAGE,
            MAPS,
            [5, 8],
            0.0,
            interpolation=how,
            fill_mode=mode,
        )
        for how, mode in zip(
            words("BILINEAR NEAREST BILINEAR BILINEAR"),
            words("CONSTANT NEAREST REFLECT WRAP"),
            strict=True,
        )
    ),
    case(
        "ImageProjectiveTransformV2",
        ints(0, 99, 2, 6, 7, 1),
        MAPS[:1],
        [6, 7],
        interpolation="NEAREST",
    ),
]


def png(channels, dtype=np.uint8):
    return text(tf.io.encode_png(ints(0, np.iinfo(dtype).max, 5, 4, channels, dtype=dtype)).numpy())


def read_file(content):
    with tempfile.NamedTemporaryFile(dir=FOLDER.name, delete=False) as file:
        Path(file.name).write_bytes(content)
    return text(file.name.encode())


FOLDER = tempfile.TemporaryDirectory()
RAMP = (np.add.outer(np.arange(19), np.arange(27))[..., None] * [5, 2, 1]).astype(np.uint8)
JPEG = tf.io.encode_jpeg(RAMP).numpy()
CASES += [
    *(
        case("DecodePng", png(stored), channels=asked)
        for stored, asked in [(2, 0), (1, 3), (4, 3), (3, 4)]
    ),
    case("DecodePng", png(3, np.uint16), dtype=tf.uint16),
    case("DecodePng", png(1), dtype=tf.uint16),
    case("DecodeImage", png(3), dtype=tf.float32),
    case("DecodeGif", png(3)),
    case("DecodeJpeg", text(JPEG)),
    failing("DecodeJpeg", text(JPEG[:200])),
    failing("DecodePng", text(png(3).item()[:50])),
    failing("DecodeBmp", text(b"not a picture")),
    case("ReadFile", read_file(b"\x00\xff")),
    failing("ReadFile", text(f"{FOLDER.name}/missing".encode())),
]


def through_png(image):
    return tf.io.decode_png(tf.io.encode_png(image), dtype=image.dtype)


def through_jpeg(image, **options):
    return tf.io.decode_jpeg(tf.io.encode_jpeg(image, **options))


def jpeg_quality(image):
    return tf.image.adjust_jpeg_quality(image, 100)


BOXES = f32([[[0.1, 0.2, 0.9, 0.7], [-0.5, 0.4, 0.6, 1.8], [0.8, 0.5, 0.2, 0.9], [0, 0, 1, 0]]] * 2)
CASES += [
    *(case("DrawBoundingBoxes", floats(2, 6, 7, depth), BOXES, grad=False) for depth in (1, 4)),
    case("DrawBoundingBoxesV2", floats(2, 6, 7, 3), BOXES, floats(3, 4), grad=False),
    failing("DrawBoundingBoxes", IMAGE, BOXES),
    case(through_png, ints(0, 256, 5, 4, 3, dtype=np.uint8)),
    case(through_png, ints(0, 65536, 5, 4, 2, dtype=np.uint16)),
    case(
        through_jpeg,
        ints(0, 256, 19, 21, 3, dtype=np.uint8),
        chroma_downsampling=False,
        quality=100,
    ),
    # At lower qualities a coefficient may round the other way.
    case(through_jpeg, ints(0, 256, 19, 21, 1, dtype=np.uint8), quality=100, progressive=True),
    case(jpeg_quality, ints(0, 256, 19, 21, 3, dtype=np.uint8)),
    failing("EncodeJpeg", ints(0, 256, 4, 4, 2, dtype=np.uint8)),
]
