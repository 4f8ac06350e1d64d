"""Writes tests/fixtures/tokenizers.pb.gz: TensorFlow Text's ops, beside the results that it gives.

It needs the package tensorflow-text, which the tests then do not. The graph has `got/NAME` and
`expected/NAME` for each result, and the target `init`.
"""

import gzip
import struct
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_text as text

OUTPUT = Path(__file__).parent.parent / "tests/fixtures/tokenizers.pb.gz"
TEXTS = [
    "The rivers rejoin,  ther\xe9in!",
    "",
    "  \ufb01n\xadn \u2460 Stra\xdfe\u3000\u6cb3\u5ddd <x>rr ",
    "##s riverriverriverriver",
    b"the\xffin",
]
WORDS = "[UNK] the The river ##river ##s re ##join ##in in , fi ##nn t ##h \u6cb3".split()  # noqa: SIM905
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def sentencepiece_model(merges_pairs: bool) -> bytes:
    """The BPE model falls back on bytes, and keeps runs of spaces."""
    normal = [
        *"\u2581thervisn",
        "er",
        "iv",
        "ri",
        "he",
        "in",
        "rr",
        "\u2581r",
        "iver",
        "\u2581river",
    ]
    pieces = [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL), ("<x>", USER_DEFINED)]
    pieces += [(piece, NORMAL) for piece in normal]
    pieces += [(f"<0x{byte:02X}>", BYTE) for byte in range(256 * merges_pairs)]
    model = b"".join(
        field(1, field(1, piece.encode()) + struct.pack("<BfBB", 0x15, -1 - at % 7, 0x18, kind))
        for at, (piece, kind) in enumerate(pieces)
    )
    return model + (field(2, b"\x18\x02\x98\x02\x01") + field(3, b"\x20\x00")) * merges_pairs


def results(texts: Any, words: list[str], models: list[bytes]) -> dict[str, Any]:
    entries = tf.lookup.KeyValueTensorInitializer(words, tf.range(len(words), dtype=tf.int64))
    table = tf.lookup.StaticVocabularyTable(entries, 1)
    split = text.WhitespaceTokenizer().tokenize_with_offsets(texts)
    fast = text.FastWordpieceTokenizer(words, max_bytes_per_word=18, support_detokenization=True)
    pieces = text.WordpieceTokenizer(table, "##", 18, 5, tf.string, split_unknown_characters=True)
    segments = [fast.tokenize(texts), fast.tokenize(texts[::-1]), fast.tokenize(texts)[:, :1]]
    found = {
        "folded": text.case_fold_utf8(texts),
        "forms": [text.normalize_utf8(texts, form) for form in ("NFC", "NFD", "NFKC", "NFKD")],
        "bert": text.BertTokenizer(table, lower_case=True).tokenize_with_offsets(texts),
        "spaces": split,
        "pattern": text.regex_split_with_offsets(texts, r"\s+|e", "e"),
        "bytes": text.ByteSplitter().split_with_offsets(texts),
        "wordpiece": pieces.tokenize_with_offsets(split[0]),
        "fast": [fast.tokenize_with_offsets(texts), fast.detokenize(segments[0])],
        "fast_words": text.FastWordpieceTokenizer(
            words, token_out_type=tf.string, no_pretokenization=True
        ).tokenize_with_offsets(split[0]),
        "trimmed": text.RoundRobinTrimmer(8).trim(segments),
        "masks": text.RoundRobinTrimmer(8).generate_mask(segments),
    }
    for number, model in enumerate(models):
        ids = text.SentencepieceTokenizer(model, add_eos=True, reverse=number == 1)
        named = text.SentencepieceTokenizer(model, out_type=tf.string)
        found[f"sentencepiece{number}"] = [
            ids.detokenize(ids.tokenize(texts)),
            ids.id_to_string(ids.tokenize(texts)),
            named.tokenize_with_offsets(texts),
            named.string_to_id(named.tokenize(texts)),
            named.detokenize(named.tokenize(texts)),
            named.vocab_size(),
        ]
    return found


def with_expected(found: dict[str, Any]) -> None:
    """Adds the named results, and what TensorFlow gives for them, to the current graph."""
    flat = {
        f"{name}_{at}": tensor
        for name, parts in found.items()
        for at, tensor in enumerate(tf.nest.flatten(parts, expand_composites=True))
    }
    with tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.tables_initializer("init"))
        for name, value in session.run(flat).items():
            tf.identity(flat[name], f"got/{name}")
            tf.constant(value, flat[name].dtype, name=f"expected/{name}")


def main() -> None:
    with tf.Graph().as_default() as graph:
        models = [sentencepiece_model(merges_pairs) for merges_pairs in (False, True)]
        with_expected(results(tf.constant([tf.compat.as_bytes(it) for it in TEXTS]), WORDS, models))
    OUTPUT.write_bytes(gzip.compress(graph.as_graph_def().SerializeToString(), mtime=0))


if __name__ == "__main__":
    main()
