"""Pictures and sounds decode to TensorFlow's very samples, whole or damaged."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from pairs import Pair

import anabranch as ab

raw = tf.raw_ops


def photo(height, width, channels=3):
    noise = np.random.default_rng(0).integers(0, 90, (height, width, channels))
    ramp = np.add.outer(5 * np.arange(height), 3 * np.arange(width))[..., None]
    return (noise + ramp * [1, 2, 3][:channels]).astype(np.uint8)


def jpeg(height, width, channels=3, **options):
    return tf.io.encode_jpeg(photo(height, width, channels), **options).numpy()


def resampled(file, factors):
    """The same bits, said to have another resolution of their colours."""
    at = file.index(b"\xff\xc0") + 11
    return file[:at] + bytes([factors]) + file[at + 1 :]


def with_restarts(markers):
    """A column of equal units, with these markers between them."""
    file = jpeg(16, 16)
    size, scan = file.index(b"\xff\xc0") + 5, file.index(b"\xff\xda")
    head = file[:size] + struct.pack(">H", 16 * len(markers) + 16) + file[size + 2 : scan]
    units = b"".join(bytes([0xFF, 0xD0 + number]) + file[scan + 14 : -2] for number in markers)
    return head + b"\xff\xdd\0\4\0\1" + file[scan:-2] + units + file[-2:]


def as_inks(transform):
    """One grey scan for each of four components."""
    file = jpeg(16, 16, 1)
    frame, scan = file.index(b"\xff\xc0"), file.index(b"\xff\xda")
    layout = b"\xff\xc0\0\x14\x08\0\x10\0\x10\4" + b"".join(bytes([n, 0x11, 0]) for n in range(4))
    adobe = b"" if transform is None else b"\xff\xee\0\x0eAdobe\0d\0\0\0\0" + bytes([transform])
    scans = [file[scan : scan + 5] + bytes([n]) + file[scan + 6 : -2 - 30 * n] for n in range(4)]
    return file[:frame] + adobe + layout + file[frame + 13 : scan] + b"".join(scans) + file[-2:]


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"channels": 1},
        {"dct_method": "INTEGER_ACCURATE"},
        {"channels": 3, "fancy_upscaling": False},
    ],
)
def test_jpeg_samples_are_exact(attrs):
    pair = Pair(lambda x: [tf.io.decode_jpeg(x, **attrs), raw.DecodeImage(contents=x)], tf.string)
    for size in [(1, 1), (9, 4), (16, 16), (23, 37)]:
        for options in [
            {},
            {"channels": 1},
            {"quality": 100, "chroma_downsampling": False},
            {"quality": 30, "optimize_size": True},
            {"progressive": True},
        ]:
            assert pair.check(jpeg(*size, **options))
    for factors in [0x21, 0x12, 0x41]:
        assert pair.check(resampled(jpeg(23, 37, quality=50), factors))
    for markers in [[*range(8), 0], [0, 2, 3], [0, 0, 1, 2], [0, 5, 2]]:
        assert pair.check(with_restarts(markers))
    for transform in [None, 0, 2]:
        assert pair.check(as_inks(transform)) == (attrs != {"channels": 1})


@pytest.mark.parametrize("recover", [False, True])
def test_damaged_jpegs_are_read_or_refused_alike(recover):
    pair = Pair(lambda x: tf.io.decode_jpeg(x, try_recover_truncated=recover), tf.string)
    file = jpeg(33, 20)
    tables, end = file.index(b"\xff\xdb"), file[-2:]
    assert pair.check(file[:tables] + b"\0\1\xff\0\xff" + file[tables:])
    assert pair.check(file[:-2] + bytes(9) + end + b"trailer")
    assert not pair.check(file[:300])
    for len_ in range(640, len(file), 41):
        cut, (name,) = file[:len_], pair.inputs
        assert pair.check(cut + end)
        if recover:
            # Without the marker, TensorFlow fills the rest by decoding old bytes again.
            expected = pair.theirs.run(pair.outputs, {name: cut + end})
            np.testing.assert_array_equal(pair.ours.run(pair.outputs, {name: cut}), expected)
        else:
            assert not pair.check(cut)


def test_no_damage_to_a_jpeg_is_more_than_an_error():
    pair, chance = Pair(tf.io.decode_jpeg, tf.string), np.random.default_rng(0)
    codes = set()
    for file in [jpeg(9, 9, optimize_size=True), jpeg(9, 9, progressive=True)] * 150:
        damaged = bytearray(file)
        damaged[chance.integers(3, len(file))] = chance.choice([0, 1, 0x11, 0x3F, 0xFF])
        try:
            pair.ours.run(pair.outputs, {pair.inputs[0]: bytes(damaged)})
        except ab.Error as error:
            codes.add(error.code)
    assert codes - {"Unimplemented"} == {"InvalidArgument"}


def png(colour_type, depth, extras):
    def chunk(name, body):
        return (
            struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        )

    chance, samples = np.random.default_rng(0), {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    rows = [bytes(1 + samples * depth), *(b"\0" + chance.bytes(samples * depth) for _ in range(5))]
    chunks = {b"IHDR": struct.pack(">IIBBBBB", 8, len(rows), depth, colour_type, 0, 0, 0)}
    chunks |= {b"gAMA": struct.pack(">I", 45455), b"sRGB": b"\0"}
    chunks |= {b"PLTE": chance.bytes(3 << depth)} if colour_type == 3 else {}
    chunks |= {b"tRNS": b"\x80\7" if colour_type == 3 else bytes(2 * samples)}
    chunks |= {b"IDAT": zlib.compress(b"".join(rows)), b"IEND": b""}
    kept = [chunk(*it) for it in chunks.items() if it[0].isupper() or it[0] in extras]
    return b"\x89PNG\r\n\x1a\n" + b"".join(kept)


@pytest.mark.parametrize("channels", [0, 1, 3, 4])
def test_png_samples_are_exact(channels):
    def decoded(x):
        return [tf.io.decode_png(x, channels, dtype) for dtype in (tf.uint8, tf.uint16)] + [
            raw.DecodeImage(contents=x, channels=channels, dtype=tf.float32)
        ]

    pair = Pair(decoded, tf.string)
    depths = {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 4, 8], 4: [8, 16], 6: [8, 16]}
    for colour_type in depths:
        for depth in depths[colour_type]:
            for extras in [b"", b"tRNS" * (colour_type < 4), *[b"gAMA", b"sRGB"] * (depth < 16)]:
                assert pair.check(png(colour_type, depth, extras)), (colour_type, depth, extras)


def test_wav_files_have_the_same_bytes():
    pair = Pair(lambda x: tf.audio.encode_wav(x, 44100), tf.float32)
    samples = np.float32([0, 1, -1, 2, np.inf, 0.5 / 32768, -1.5 / 32768, 0.3] * 3)
    assert all(pair.check(samples.reshape(-1, channels)) for channels in [1, 2, 3, 8])
    assert pair.check(np.zeros((0, 3), np.float32))


def test_wav_files_are_read_or_refused_alike():
    pair = Pair(lambda x: list(tf.audio.decode_wav(x)), tf.string)
    file = tf.audio.encode_wav(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3), 8000).numpy()
    for at, name in [(12, b"JUNK"), (36, b"LIST"), (len(file), b"LIST")]:
        assert pair.check(file[:at] + name + b"\2\0\0\0ab" + file[at:])
    for at in [20, 22, 28, 32, 34]:
        assert not pair.check(file[:at] + b"\x08" + file[at + 1 :])
    assert not any(pair.check(it) for it in [file[:-1], file[:36], file + file[36:]])
