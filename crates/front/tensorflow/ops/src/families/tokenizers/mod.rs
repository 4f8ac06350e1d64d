//! TensorFlow Text's tokenizers, and the ops that come before and after them.

mod compiled;
mod normalize;
mod sentencepiece;
mod split;
mod trie;
mod trim;
mod wordpiece;

use std::ops::Range;

use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, memory};

use crate::elements::{integers, row_splits};
use crate::formula::{several, single};
use crate::registry::{Op, multi, op};

pub(super) const OPS: &[Op] = &[
    single("CaseFoldUTF8", normalize::case_fold),
    single("NormalizeUTF8", normalize::to_form),
    several("FastBertNormalize", compiled::normalize),
    several("RegexSplitWithOffsets", split::by_pattern),
    several("TFText>WhitespaceTokenizeWithOffsetsV2", split::by_listed_spaces),
    several("WhitespaceTokenizeWithOffsets", split::code_points_by_spaces),
    several("TFText>ByteSplitWithOffsets", split::into_bytes),
    several("WordpieceTokenizeWithOffsets", wordpiece::tokenize),
    several("FastWordpieceTokenizeWithOffsets", compiled::tokenize),
    several("TFText>FastWordpieceDetokenize", compiled::detokenize),
    op("SentencepieceOp", sentencepiece::handle),
    multi("SentencepieceTokenizeOp", sentencepiece::tokenize),
    multi("SentencepieceTokenizeWithOffsetsOp", sentencepiece::tokenize),
    multi("SentencepieceDetokenizeOp", sentencepiece::detokenize),
    multi("SentencepieceVocabSizeOp", sentencepiece::vocabulary_size),
    multi("SentencepieceIdToStringOp", sentencepiece::to_pieces),
    multi("SentencepieceStringToIdOp", sentencepiece::to_ids),
    several("TFText>RoundRobinTrim", |s| trim::round_robin(s, false)),
    several("TFText>RoundRobinGenerateMasks", |s| trim::round_robin(s, true)),
];

/// Most of these ops give only vectors.
fn vectors() -> impl Iterator<Item = Shape> {
    std::iter::repeat_n(Shape::of_rank(1), 5)
}

#[derive(Clone, Default)]
struct Token {
    text: Bytes,
    id: usize,
    /// The bytes of the input that it stands for.
    span: Range<usize>,
}

impl Token {
    fn part_of(text: &[u8], span: Range<usize>) -> Self {
        Self { text: text[span.clone()].into(), id: 0, span }
    }
}

/// The tokens of some strings, as the parts of a ragged tensor.
struct Tokens {
    all: Vec<Token>,
    /// How many each string has.
    counts: Vec<usize>,
}

impl Tokens {
    fn of(strings: &Tensor, mut split: impl FnMut(&[u8]) -> Result<Vec<Token>>) -> Result<Self> {
        let (mut all, mut counts) = (vec![], vec![]);
        for text in strings.data::<Bytes>()? {
            memory::ensure_slots::<Token>(all.len() + text.len())?;
            let tokens = split(text)?;
            counts.push(tokens.len());
            all.extend(tokens);
        }
        Ok(Self { all, counts })
    }

    fn texts(&self) -> Tensor {
        Tensor::vector(self.all.iter().map(|token| token.text.clone()).collect())
    }

    fn numbers(&self, dtype: DType, of: fn(&Token) -> usize) -> Result<Tensor> {
        integers(dtype, &[self.all.len()], &Vec::from_iter(self.all.iter().map(of)))
    }

    fn ids(&self, dtype: DType) -> Result<Tensor> {
        self.numbers(dtype, |token| token.id)
    }

    /// The starts and the ends.
    fn spans(&self, dtype: DType) -> Result<[Tensor; 2]> {
        Ok([self.numbers(dtype, |it| it.span.start)?, self.numbers(dtype, |it| it.span.end)?])
    }

    fn splits(&self, dtype: DType) -> Result<Tensor> {
        row_splits(dtype, &self.counts)
    }
}

/// Where each character lies, and the character unless it is malformed.
fn characters(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Option<char>)> {
    let sized = text.utf8_chunks().flat_map(|chunk| {
        let malformed = Some((chunk.invalid().len(), None)).filter(|(len, _)| *len > 0);
        chunk.valid().chars().map(|c| (c.len_utf8(), Some(c))).chain(malformed)
    });
    sized.scan(0, |end, (len, c)| Some((std::mem::replace(end, *end + len)..*end, c)))
}
