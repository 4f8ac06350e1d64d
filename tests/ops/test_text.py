"""Hashes, patterns, records and numbers in text, on random inputs."""

import functools
import random

import numpy as np
import pytest
import tensorflow as tf
from harness import text, words
from pairs import Pair

raw = tf.raw_ops


def jumbles(pieces, count, longest):
    chance = random.Random(0)
    return ["".join(chance.choices(pieces, k=chance.randint(0, longest))) for _ in range(count)]


def test_strings_of_every_length_hash_alike():
    def hashes(x):
        column = tf.reshape(x, [-1, 1])
        return [
            tf.strings.to_hash_bucket_fast(x, 2**62),
            tf.strings.to_hash_bucket(x, 2**62),
            tf.strings.to_hash_bucket_strong(x, 2**62, [3, 4]),
            tf.sparse.cross_hashed([column, column[::-1]]).values,
            tf.ragged.cross_hashed([column, column[::-1]]).values,
        ]

    chance = random.Random(0)
    assert Pair(hashes, tf.string).check(text([chance.randbytes(n) for n in range(520)]))


SYNTAX = words(r"""
    a b A k é 1 _ - , : & ~ # < . ^ $ | * + ? *? ( ) (?: (?i) (?i: (?-i) (?s) (?m) (?U) (?x) (?P<n>
    (?<m> (?= (a) (b|) [ ] [^ [a-c] [^a] []a] [a-] [\d-z] [[:alpha:]] [[:^space:]] [a&&b] [a--b]
    [\W_] [:digit:] { } {2} {1,} {0,2} {,2} {2,1} {01} {1001} \ \d \D \s \S \w \W \b \B \A \z \Z \C
    \Q \E \Q.*\E \. \{ \< \_ \e \1 \8 \0 \101 \12 \x41 \x{e9} \xZ \u00e9 \n \t \pL \PL \pN \pC
    \p{Lu} \p{^L} \P{^Ll} \p{Greek} \p{Any} \p{Letter} \p{greek}
""")
SYNTAX += [" "]
SUBJECTS = text(
    [
        *(
            it.encode()
            for it in ["", "aab AB", "café É λ\u212a", "a{2} {,2}{01}", "a\nb\n", "1_-]&~#<:."]
        ),
        b"a\xffb\xc3",
    ]
)


def test_patterns_mean_what_they_do_in_re2():
    def uses(x, pattern):
        return [
            raw.RegexFullMatch(input=x, pattern=pattern),
            raw.RegexReplace(input=x, pattern=pattern, rewrite=r"<\0>"),
            raw.RegexReplace(input=x, pattern=pattern, rewrite=r"(\1)", replace_global=False),
        ]

    pair = Pair(uses, tf.string, tf.string)
    valid = [pair.check(SUBJECTS, pattern) for pattern in SYNTAX + jumbles(SYNTAX, 400, 4)]
    assert 100 < sum(valid) < len(valid) - 100


@pytest.mark.parametrize("is_global", [False, True])
def test_rewrites_mean_what_they_do_in_re2(is_global):
    def replace(x, rewrite):
        return raw.RegexReplace(
            input=x, pattern="(a)|(b)", rewrite=rewrite, replace_global=is_global
        )

    pair = Pair(replace, tf.string, tf.string)
    for rewrite in ["", r"\2\1", r"\3", r"x\\3", r"x\ny", "x\\", "$1"]:
        assert pair.check(SUBJECTS, rewrite)


@pytest.mark.parametrize("attrs", [{}, {"use_quote_delim": False}, {"select_cols": [1, 2]}])
def test_csv_records_are_read_or_refused_alike(attrs):
    pair = Pair(lambda x: tf.io.decode_csv(x, [["x"], ["y"]], **attrs), tf.string)
    records = jumbles([",", ",", "a", '"', '"b"', '""', "\n", "\r", " "], 500, 6)
    assert 10 < sum(pair.check(text([record])) for record in records) < 400


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.int32, tf.uint64])
def test_numbers_are_read_or_refused_alike(dtype):
    pair = Pair(functools.partial(tf.strings.to_number, out_type=dtype), tf.string)
    pieces = [*words("0 1 7 + - . e 0x1 p inf nan 2147483648"), " "]
    assert sum(pair.check(text([number])) for number in jumbles(pieces, 200, 4)) > 10


@pytest.mark.parametrize("separator", ["", ",", ", "])
def test_splits_stop_alike(separator):
    def splits(x):
        return [list(raw.StringSplitV2(input=x, sep=separator, maxsplit=n)) for n in range(-1, 4)]

    assert Pair(splits, tf.string).check(text(jumbles(["a", ",", " "], 80, 6)))


@pytest.mark.parametrize("dtype", [tf.bool, tf.bfloat16, tf.float32])
def test_tensors_are_serialized_to_the_same_bytes(dtype):
    def serialized(x):
        once = tf.io.serialize_tensor(tf.cast(x, dtype))
        return once, tf.io.serialize_tensor(tf.io.parse_tensor(once, dtype))

    pair = Pair(serialized, tf.int32)
    assert all(pair.check(np.full(shape, 3, np.int32)) for shape in [(), (0, 2), (1,), (2, 3)])
