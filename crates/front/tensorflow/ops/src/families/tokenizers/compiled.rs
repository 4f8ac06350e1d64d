//! The "fast" normalizer and WordPiece tokenizer, whose tables come compiled in a FlatBuffer.

use std::ops::Range;
use std::sync::LazyLock;

use anabranch_tensor::{Bytes, DType, Error, Result, Shape, Tensor, ensure, err};
use regex::bytes::Regex;

use super::trie::{ROOT, Trie};
use super::{Token, Tokens, characters, vectors};
use crate::Kernel;
use crate::elements::{integers, row_splits, split_ranges};
use crate::formula::{NodeSite, Term};

fn damaged() -> Error {
    err!("the tokenizer's compiled model is damaged")
}

/// A FlatBuffer's root table. Fields count from 0, in the order of the schema.
#[derive(Clone, Copy)]
struct Flat<'a>(&'a [u8]);

impl<'a> Flat<'a> {
    fn read<const N: usize>(self, at: usize) -> Result<[u8; N]> {
        self.0.get(at..).and_then(<[_]>::first_chunk).copied().ok_or_else(damaged)
    }

    fn word(self, at: usize) -> Result<usize> {
        Ok(u32::from_le_bytes(self.read(at)?) as usize)
    }

    /// Where a field lies, unless it has its default.
    fn field(self, number: usize) -> Result<Option<usize>> {
        let table = self.word(0)?;
        let index = table.wrapping_sub(i32::from_le_bytes(self.read(table)?) as usize);
        let short = |at: usize| {
            self.read(index.wrapping_add(at)).map(|it| usize::from(u16::from_le_bytes(it)))
        };
        let offset = if 4 + 2 * number < short(0)? { short(4 + 2 * number)? } else { 0 };
        Ok((offset > 0).then_some(table + offset))
    }

    fn int(self, number: usize) -> Result<usize> {
        self.field(number)?.map_or(Ok(0), |at| self.word(at))
    }

    fn flag(self, number: usize) -> Result<bool> {
        self.field(number)?.map_or(Ok(false), |at| Ok(self.read(at)? != [0]))
    }

    /// The place of the vector that the word at `at` points to, whose items have `size` bytes.
    fn pointed(self, at: usize, size: usize) -> Result<Range<usize>> {
        let start = at + self.word(at)? + 4;
        Some(start..start + self.word(start - 4)? * size)
            .filter(|it| it.end <= self.0.len())
            .ok_or_else(damaged)
    }

    fn vector(self, number: usize, size: usize) -> Result<&'a [u8]> {
        self.field(number)?.map_or(Ok(&[]), |at| Ok(&self.0[self.pointed(at, size)?]))
    }

    /// One string of a vector of them.
    fn string_in(self, number: usize, position: usize) -> Result<&'a [u8]> {
        let pointers = self.pointed(self.field(number)?.ok_or_else(damaged)?, 4)?;
        Ok(&self.0[self.pointed(pointers.step_by(4).nth(position).ok_or_else(damaged)?, 1)?])
    }
}

/// Replaces characters one by one. The trie has a flag, a place in a pool and a length for each.
pub(super) fn normalize(s: NodeSite) -> Result<Vec<Term>> {
    const IS_REPLACED: usize = 1 << 30;
    let gives_offsets: bool = s.attr("get_offsets")?;
    let kernel = Kernel::pure(move |args| {
        let model = Flat(args[1].data()?);
        let (trie, for_zero, pool) =
            (Trie(model.vector(1, 4)?), model.int(2)?, model.vector(3, 1)?);
        let (mut texts, mut offsets, mut counts) = (vec![], vec![], vec![]);
        for text in args[0].data::<Bytes>()? {
            let mut out = Bytes::new();
            for (span, c) in characters(text) {
                let found = trie.longest(ROOT, &text[span.clone()]).map_or(0, |(_, entry)| entry);
                let entry = if c == Some('\0') { for_zero } else { found };
                if entry & IS_REPLACED == 0 {
                    out.extend(&text[span.clone()]);
                    offsets.extend(span);
                } else {
                    let (start, len) = ((entry % IS_REPLACED) >> 6, entry % 64);
                    out.extend(pool.get(start..start + len).ok_or_else(damaged)?);
                    offsets.extend(std::iter::repeat_n(span.start, len));
                }
            }
            offsets.push(text.len());
            counts.push(if gives_offsets { out.len() + 1 } else { 0 });
            texts.push(out);
        }
        offsets.truncate(counts.iter().sum());
        let offsets = integers(DType::I64, &[offsets.len()], &offsets)?;
        Ok(vec![Tensor::new(args[0].dims(), texts)?, offsets, row_splits(DType::I64, &counts)?])
    });
    s.kernel(kernel.shapes([s.input(0).known_shape()].into_iter().chain(vectors())))
}

/// The fields of the tokenizer's model.
mod field {
    pub const TRIE: usize = 0;
    pub const SUFFIX_ROOT: usize = 3;
    pub const MAX_WORD_BYTES: usize = 4;
    pub const SUFFIX_MARK: usize = 5;
    pub const UNKNOWN: usize = 6;
    pub const UNKNOWN_ID: usize = 7;
    pub const SPLITS_WORDS: usize = 10;
    pub const DETOKENIZES: usize = 11;
    pub const PIECES: usize = 12;
    pub const ARE_SUFFIXES: usize = 13;
}

/// BERT's words: each punctuation mark or Chinese character, and what lies between those and spaces.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    const ALONE: &str = r"\p{P}[:punct:]\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{2a6df}\x{2a700}-\x{2ceaf}\x{2f800}-\x{2fa1f}";
    let inner = format!(r"[^{ALONE}\p{{Z}}\t-\r\x{{85}}]");
    Regex::new(&format!("[{ALONE}]|{inner}+")).expect("the pattern is valid")
});

fn pieces(model: Flat, text: &[u8], word: Range<usize>) -> Result<Vec<Token>> {
    const ID_BITS: usize = 22;
    let (trie, unknown_id) = (Trie(model.vector(field::TRIE, 4)?), model.int(field::UNKNOWN_ID)?);
    let (mut pieces, mut start) = (vec![], word.start);
    let fits = word.len() <= model.int(field::MAX_WORD_BYTES)?;
    while start < word.end {
        let (root, mark) = match start == word.start {
            true => (ROOT, &[][..]),
            false => (model.int(field::SUFFIX_ROOT)?, model.vector(field::SUFFIX_MARK, 1)?),
        };
        let found = fits.then(|| trie.longest(root, &text[start..word.end])).flatten();
        let Some((len, entry)) = found else {
            let text = model.vector(field::UNKNOWN, 1)?.into();
            return Ok(vec![Token { text, id: unknown_id, span: word }]);
        };
        let (id, span) = ((entry >> 8) % (1 << ID_BITS), start..start + len);
        let own =
            if id == unknown_id { model.vector(field::UNKNOWN, 1)? } else { &text[span.clone()] };
        pieces.push(Token { text: [mark, own].concat(), id, span });
        start += len;
    }
    Ok(pieces)
}

pub(super) fn tokenize(s: NodeSite) -> Result<Vec<Term>> {
    let kernel = Kernel::pure(|args| {
        let model = Flat(args[1].data()?);
        let tokens = Tokens::of(&args[0], |text| {
            if !model.flag(field::SPLITS_WORDS)? {
                return pieces(model, text, 0..text.len());
            }
            // A malformed byte is a part of its word.
            let mut plain = text.to_vec();
            characters(text)
                .filter(|(_, c)| c.is_none())
                .for_each(|(span, _)| plain[span].fill(b'x'));
            let words = WORD.find_iter(&plain).map(|word| pieces(model, text, word.range()));
            Ok(words.collect::<Result<Vec<_>>>()?.concat())
        })?;
        let [starts, ends] = tokens.spans(DType::I64)?;
        Ok(vec![tokens.texts(), tokens.ids(DType::I64)?, tokens.splits(DType::I64)?, starts, ends])
    });
    s.kernel(kernel.shapes(vectors()))
}

pub(super) fn detokenize(s: NodeSite) -> Result<Vec<Term>> {
    let kernel = Kernel::pure(|args| {
        let (ids, model) = (args[0].data::<i32>()?, Flat(args[2].data()?));
        let is_able = model.flag(field::DETOKENIZES)?;
        ensure!(is_able, FailedPrecondition, "the tokenizer was built without detokenization");
        let are_suffixes = model.vector(field::ARE_SUFFIXES, 1)?;
        let joined = |row: Range<usize>| {
            let mut out = Bytes::new();
            for (position, &id) in ids[row].iter().enumerate() {
                let is_suffix = are_suffixes
                    .get(id as usize)
                    .ok_or_else(|| err!(OutOfRange, "there is no token {id}"))?;
                match (position, is_suffix) {
                    (0, 1..) => out.extend(model.vector(field::SUFFIX_MARK, 1)?),
                    (1.., 0) => out.push(b' '),
                    _ => {}
                }
                out.extend(model.string_in(field::PIECES, id as usize)?);
            }
            Ok(out)
        };
        let texts = split_ranges(&args[1], ids.len())?.into_iter().map(joined);
        Ok(vec![Tensor::vector(texts.collect::<Result<_>>()?)])
    });
    s.kernel(kernel.shapes([Shape::of_rank(1)]))
}
