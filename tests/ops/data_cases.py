"""Strings, records and tables."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from harness import Known, bools, case, complexes, f32, failing, floats, i32, i64, ints, text

raw = tf.raw_ops
WORDS = text([["River", " bank\t"], ["", "Ünï çode " * 9]])
LINES = text(["a b  c", "", " d,e ", "f"])
NUMBERS = f32([0, -1.5, 1234567.9, 1e-5, 0.1, np.inf, np.nan])
CASES = [
    case(
        "StringToHashBucketFast",
        text(["x" * n for n in [0, 1, 5, 9, 17, 33, 65, 200]]),
        num_buckets=10**12,
    ),
    case("StringToHashBucket", WORDS, num_buckets=1000),
    case("StringToHashBucketStrong", WORDS, num_buckets=1000, key=[1, -2]),
    case("StringLength", WORDS),
    case("StringLength", WORDS, unit="UTF8_CHAR"),
    case("StringLower", WORDS, encoding="utf-8"),
    case("StringUpper", WORDS),
    case("StringStrip", WORDS),
    case("StringJoin", (WORDS, text("!"), WORDS), separator="-"),
    case("ReduceJoin", WORDS, [0, 1], separator="+"),
    case("ReduceJoin", WORDS, -1, keep_dims=True),
    case("UnsortedSegmentJoin", LINES, i32([2, 0, 0, 2]), 4, separator="|"),
    case("Substr", LINES, 0, 3),
    case("Substr", text(["Ünï çode", "abc"]), i32([-4, 1]), i32([2, 9]), unit="UTF8_CHAR"),
    case("StringSplit", LINES, " ,"),
    case("StringSplit", LINES, " ", skip_empty=False),
    case("StringSplit", LINES, ""),
    case("StringSplitV2", LINES, ""),
    case("StringSplitV2", LINES, "", maxsplit=1),
    case("StringSplitV2", LINES, " ", maxsplit=2),
    case(
        "StringNGrams",
        LINES,
        i64([0, 3, 3, 4]),
        separator="_",
        ngram_widths=[1, 3],
        left_pad="<",
        right_pad=">",
        pad_width=-1,
        preserve_short_sequences=False,
    ),
    case(
        "StringNGrams",
        LINES,
        i32([0, 3, 4]),
        separator=" ",
        ngram_widths=[2],
        left_pad="",
        right_pad="",
        pad_width=0,
        preserve_short_sequences=True,
    ),
    case("StaticRegexFullMatch", WORDS, pattern=r"\w+|\s.*"),
    case("RegexFullMatch", LINES, "[a-c ]*"),
    case(
        "StaticRegexReplace",
        text(["a[b]&c!", "Ü~"]),
        pattern=r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""",
        rewrite="",
    ),
    case("StaticRegexReplace", WORDS, pattern=r"[[:upper:]]|\p{Ll}\b", rewrite=r"<\0>"),
    case("RegexReplace", LINES, r"(\w) +(\w)", r"\2\\\1", replace_global=False),
    case("EncodeBase64", WORDS, pad=True),
    case("DecodeBase64", text(["YQ", "YWI=", "-_8"])),
    case("AsString", NUMBERS),
    case("AsString", NUMBERS, scientific=True, precision=2, width=11, fill="0"),
    case("AsString", NUMBERS, shortest=True),
    case("AsString", i64([-12, 0, 10**12]), width=5),
    case("AsString", bools(3)),
    case("AsString", complexes(2), precision=1),
    case(
        "StringFormat",
        (NUMBERS, ints(0, 99, 2, 7, 2), text("raw")),
        template="%s, %s and %s.",
        summarize=2,
    ),
    case(
        "StringFormat",
        (NUMBERS, text(["a\n", "é'"]), bools(2), floats(0, 2), floats()),
        template="%s%s%s%s%s",
        summarize=-1,
    ),
    case("StringToNumber", text([" 1.5", "-2e3 ", "inf", "+.5"])),
    case("StringToNumber", text(["12", "-7"]), out_type=tf.int64),
    case("DecodeRaw", text([b"\x01\x02\x03\x04", b"abcd"]), out_type=tf.int16, little_endian=False),
    case("DecodePaddedRaw", LINES, 4, out_type=tf.uint8),
    case("SerializeTensor", floats(2, 3), then=lambda y: tf.io.parse_tensor(y, tf.float32)),
    case("ParseTensor", text(tf.io.serialize_tensor([["a"], ["bc"]]).numpy()), out_type=tf.string),
    case("UnicodeDecode", WORDS, input_encoding="UTF-8"),
    case(
        "UnicodeDecodeWithOffsets",
        text([b"a\xff\xc3\xa9\x01", b""]),
        input_encoding="utf8",
        replace_control_characters=True,
    ),
    case(
        "UnicodeEncode", i32([72, 0x1F600, 0xD800, 233]), i64([0, 2, 2, 4]), output_encoding="UTF-8"
    ),
    case("UnicodeTranscode", WORDS, input_encoding="UTF-8", output_encoding="UTF-16-BE"),
    case("DecodeCSV", text(['1,"a ""b"", c",', "2,,0.5"]), (i32([]), ["none"], [9.0])),
    case(
        "DecodeCSV",
        text("a;NA;3;x"),
        ([7], [0.0]),
        field_delim=";",
        na_value="NA",
        select_cols=[1, 2],
    ),
    failing("StringToNumber", text(["1x"])),
    failing("Substr", LINES, 2, 1),
    failing("DecodeRaw", text(["abc"]), out_type=tf.int16),
    failing("DecodeCSV", text(["1,2"]), ([0],)),
    failing("UnicodeDecode", text([b"\xff"]), input_encoding="UTF-8", errors="strict"),
]

COLUMN = (i64([[0, 0], [0, 1], [2, 0]]),), (text(["a", "b", "c"]),), (i64([3, 2]),)
DENSE = (ints(0, 99, 3, 2, dtype=np.int64),)
HASHED = {"hashed_output": True, "num_buckets": 1000, "hash_key": 956888297470}
CASES += [
    case("SparseCross", *COLUMN, DENSE, **HASHED, out_type=tf.int64, internal_type=tf.int64),
    case(
        "SparseCross",
        *COLUMN,
        (text([["x"], ["y"], ["z"]]),),
        hashed_output=False,
        num_buckets=0,
        hash_key=0,
        out_type=tf.string,
        internal_type=tf.string,
    ),
    case("SparseCrossV2", *COLUMN, DENSE, "+"),
    case(
        "RaggedCross",
        (i64([4, 5, 6]),),
        (i64([0, 1, 1, 3]),),
        *COLUMN,
        DENSE,
        input_order="DRS",
        **HASHED,
        out_values_type=tf.int64,
        out_row_splits_type=tf.int64,
    ),
]


def feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def record(context, lists):
    """A SequenceExample, which also reads as an Example of its context."""
    return tf.train.SequenceExample(
        context={"feature": {key: feature(values) for key, values in context.items()}},
        feature_lists={
            "feature_list": {key: {"feature": map(feature, steps)} for key, steps in lists.items()}
        },
    ).SerializeToString()


CONTEXTS = [{"pair": [1.0, 2.0], "tags": [b"a", b"b"], "ids": [1, -2, 3, 4]}, {"ids": [5, 6]}]
LISTS = [{"steps": [[1, 2], [3, 4]], "words": [[b"a"], [b"b", b"c"]]}, {"words": [[b"d"]]}]
EXAMPLES = text([record(context, {}) for context in CONTEXTS])
SEQUENCES = text([record(*parts) for parts in zip(CONTEXTS, LISTS, strict=True)])
PAIR = {"dense_shapes": [[2]], "sparse_types": [tf.string]}
SEQUENCE = {
    "context_sparse_types": [tf.string],
    "context_dense_shapes": [[2]],
    "feature_list_sparse_types": [tf.string],
    "feature_list_dense_types": [tf.int64],
    "feature_list_dense_shapes": [[2]],
}
COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}
NONE = text([])
CASES += [
    case("ParseExample", EXAMPLES, NONE, ("tags",), ("pair",), ([7.0, 8.0],), **PAIR),
    case(
        "ParseExampleV2",
        EXAMPLES,
        NONE,
        ["tags"],
        ["pair", "ids"],
        ["other"],
        ([7.0, 8.0], np.int64(-1)),
        num_sparse=1,
        sparse_types=[tf.string],
        dense_shapes=[[2], [None, 2]],
        ragged_value_types=[tf.int64],
        ragged_split_types=[tf.int32],
    ),
    case(
        "ParseExampleV2",
        text(EXAMPLES[0]),
        NONE,
        ["tags"],
        ["pair"],
        ["ids"],
        (f32([]),),
        num_sparse=1,
        **PAIR,
        ragged_value_types=[tf.int64],
        ragged_split_types=[tf.int64],
        then=lambda y: y[:5],
    ),
    case(
        "ParseSingleExample",
        text(EXAMPLES[1]),
        ([7.0, 8.0],),
        num_sparse=1,
        sparse_keys=["tags"],
        dense_keys=["pair"],
        **PAIR,
    ),
    case(
        "ParseSingleSequenceExample",
        text(SEQUENCES[0]),
        ["steps"],
        ("tags",),
        ("pair",),
        ("words",),
        ("steps",),
        ([7.0, 8.0],),
        "",
        **SEQUENCE,
    ),
    case(
        "ParseSequenceExample",
        SEQUENCES,
        NONE,
        ([7.0, 8.0],),
        feature_list_dense_missing_assumed_empty=["steps"],
        context_sparse_keys=["tags"],
        context_dense_keys=["pair"],
        feature_list_sparse_keys=["words"],
        feature_list_dense_keys=["steps"],
        Ncontext_dense=1,
        **COUNTS,
        **SEQUENCE,
    ),
    case(
        "ParseSequenceExampleV2",
        SEQUENCES,
        NONE,
        ["tags"],
        ["pair"],
        ["ids"],
        ["words"],
        ["steps"],
        ["more"],
        [True],
        ([7.0, 8.0],),
        context_ragged_value_types=[tf.int64],
        context_ragged_split_types=[tf.int64],
        feature_list_ragged_value_types=[tf.int64],
        feature_list_ragged_split_types=[tf.int64],
        **COUNTS,
        **SEQUENCE,
    ),
    failing("ParseExample", EXAMPLES, NONE, ("tags",), ("pair",), (f32([]),), **PAIR),
    failing("ParseExample", EXAMPLES, NONE, ("ids",), ("pair",), ([7.0, 8.0],), **PAIR),
    failing("ParseExample", text([b"\x0f\x0f"]), NONE, ("tags",), ("pair",), ([7.0, 8.0],), **PAIR),
]

KEYS, VALUES, QUERY = text(["a", "b", "c"]), i64([5, 6, 7]), text([["c", "x"], ["a", "a"]])
TYPES = {"key_dtype": tf.string, "value_dtype": tf.int64}
FOLDER = tempfile.TemporaryDirectory()
VOCABULARY = Path(FOLDER.name) / "vocabulary.txt"
VOCABULARY.write_bytes(b"a\t5\r\nc\t7\nd\t9")


def op(name, version):
    return getattr(raw, name + version)


def contents(table, query, default, version):
    """What the table says of `query`, its size, and its values in order."""
    values = op("LookupTableExport", version)(
        table_handle=table, Tkeys=tf.string, Tvalues=tf.int64
    )[1]
    found = op("LookupTableFind", version)(
        table_handle=table, keys=query, default_value=tf.constant(default, tf.int64)
    )
    return (
        found,
        op("LookupTableSize", version)(table_handle=table),
        tf.sort(tf.reshape(values, [-1])),
    )


def fixed_table(keys, values, query, make, fill, version):
    table = getattr(raw, make)(**TYPES)
    with tf.control_dependencies([op(fill, version)(table_handle=table, keys=keys, values=values)]):
        return contents(table, query, -1, version)


def table_from_file(query, version, **columns):
    table = op("HashTable", version)(**TYPES)
    fill = op("InitializeTableFromTextFile", version)(
        table_handle=table, filename=str(VOCABULARY), **columns
    )
    with tf.control_dependencies([fill]):
        return contents(table, query, -1, version)


def mutable_table(keys, values, query, make, version, default=-1, **attrs):
    table = getattr(raw, make)(value_dtype=tf.int64, **attrs)
    change = op("LookupTableInsert", version)(table_handle=table, keys=keys, values=values)
    if version:
        with tf.control_dependencies([change]):
            change = raw.LookupTableRemoveV2(table_handle=table, keys=["a", "z"])
    with tf.control_dependencies([change]):
        return contents(table, query, default, version)[: 2 if "Dense" in make else 3]


def unfilled_table(query):
    return raw.LookupTableFindV2(
        table_handle=raw.HashTableV2(**TYPES), keys=query, default_value=np.int64(0)
    )


ROWS = {"key_dtype": tf.string, "value_shape": [2], "default": [0, 1]}
PAIRS = ints(0, 99, 3, 2, dtype=np.int64)
for version in ["", "V2"]:
    CASES += [
        case(
            fixed_table,
            KEYS,
            VALUES,
            QUERY,
            make=f"HashTable{version}",
            fill="InitializeTable",
            version=version,
        ),
        case(
            fixed_table,
            KEYS,
            VALUES,
            QUERY,
            make=f"HashTable{version}",
            fill="LookupTableImport",
            version=version,
        ),
        case(
            table_from_file, QUERY, version=version, key_index=0, value_index=1 if version else -1
        ),
        case(
            mutable_table,
            KEYS,
            VALUES,
            QUERY,
            make=f"MutableHashTable{version}",
            version=version,
            key_dtype=tf.string,
        ),
        case(
            mutable_table,
            KEYS,
            PAIRS,
            QUERY,
            make=f"MutableHashTableOfTensors{version}",
            version=version,
            **ROWS,
        ),
    ]
CASES += [
    case(
        mutable_table,
        KEYS,
        VALUES,
        KEYS,
        make="MutableDenseHashTableV2",
        version="V2",
        empty_key="",
        deleted_key="-",
    ),
    case(
        fixed_table,
        KEYS,
        VALUES,
        QUERY,
        make="AnonymousHashTable",
        fill="InitializeTable",
        version="V2",
    ),
    case(
        mutable_table,
        KEYS,
        VALUES,
        QUERY,
        make="AnonymousMutableHashTable",
        version="V2",
        key_dtype=tf.string,
    ),
    case(
        mutable_table,
        KEYS,
        PAIRS,
        QUERY,
        make="AnonymousMutableHashTableOfTensors",
        version="V2",
        **ROWS,
    ),
    failing(unfilled_table, QUERY),
]

SETS = ints(0, 5, 2, 2, 4)
SPARSE_SETS = (i64([[0, 0, 0], [0, 0, 1], [1, 1, 0]]), i32([3, 9, 1]), i64([2, 2, 3]))
SPARSE_WORDS = ((i64([[0, 0], [0, 1], [1, 0]]),), (text(["a", "b", "c"]),), (i64([2, 2]),))
CASES += [
    *(
        case("DenseToDenseSetOperation", SETS, ints(0, 5, 2, 2, 2), set_operation=operation)
        for operation in ["a-b", "b-a", "intersection", "union"]
    ),
    case("DenseToDenseSetOperation", WORDS, WORDS[::-1, :1], set_operation="union"),
    case("DenseToSparseSetOperation", SETS, *SPARSE_SETS, set_operation="a-b"),
    case("SparseToSparseSetOperation", *SPARSE_SETS, *SPARSE_SETS, set_operation="a-b"),
    case("SetSize", *SPARSE_SETS),
    failing("DenseToDenseSetOperation", SETS, SETS[0], set_operation="union"),
    *(
        case(
            "SparseCrossHashed", *SPARSE_WORDS, (WORDS,), np.int64(1000), strong, Known(i64([7, 8]))
        )
        for strong in (False, True)
    ),
    case("SparseSliceGrad", floats(1), SPARSE_SETS[0], i64([0, 0, 1]), i64([[0, 0, 0]])),
    case(
        "SparseAddGrad",
        floats(2),
        i64([[0, 1], [1, 1]]),
        i64([[1, 1], [2, 0]]),
        i64([[0, 1], [1, 1]]),
    ),
]
