//! WordPiece with its vocabulary in a table: each piece is the longest that the rest starts with.

use anabranch_ir::{Datum, Effects};
use anabranch_tensor::{Bytes, DType, Result};

use super::{Token, Tokens, characters, vectors};
use crate::Kernel;
use crate::elements::integers;
use crate::families::table::with_vocabulary;
use crate::formula::{NodeSite, Term};

struct Wordpiece {
    /// What every piece but a word's first starts with.
    suffix_mark: Bytes,
    max_word_bytes: usize,
    max_piece_chars: usize,
    /// Without one, what is unknown stands for itself.
    unknown: Option<Bytes>,
    splits_unknown: bool,
}

impl Wordpiece {
    fn pieces(&self, word: &[u8], contains: &dyn Fn(&[u8]) -> bool) -> Vec<Token> {
        let whole = Token {
            text: self.unknown.as_deref().unwrap_or(word).into(),
            id: 0,
            span: 0..word.len(),
        };
        if word.len() > self.max_word_bytes {
            return vec![Token { span: 0..whole.text.len(), ..whole }];
        }
        let ends = Vec::from_iter(characters(word).map(|(span, _)| span.end));
        let (mut pieces, mut start, mut rest) = (vec![], 0, &ends[..]);
        while let Some(&nearest) = rest.first() {
            let mark = if start > 0 { &self.suffix_mark[..] } else { &[] };
            let piece = |end: usize| [mark, &word[start..end]].concat();
            let within = &rest[..rest.len().min(self.max_piece_chars)];
            let (last, text) = match within.iter().rposition(|&end| contains(&piece(end))) {
                Some(last) => (last, piece(rest[last])),
                None if self.splits_unknown => {
                    (0, [mark, self.unknown.as_deref().unwrap_or(&word[start..nearest])].concat())
                }
                None => return vec![whole],
            };
            pieces.push(Token { text, id: 0, span: start..rest[last] });
            (start, rest) = (rest[last], &rest[last + 1..]);
        }
        pieces
    }
}

pub(super) fn tokenize(s: NodeSite) -> Result<Vec<Term>> {
    let (unknown, uses_unknown) =
        (s.attr::<&[u8]>("unknown_token")?, s.attr::<bool>("use_unknown_token")?);
    let max_piece_chars = s.attr::<i64>("max_chars_per_token")?;
    let wordpiece = Wordpiece {
        suffix_mark: s.attr::<&[u8]>("suffix_indicator")?.into(),
        max_word_bytes: s.attr("max_bytes_per_word")?,
        max_piece_chars: if max_piece_chars > 0 { max_piece_chars as usize } else { usize::MAX },
        unknown: uses_unknown.then(|| unknown.into()),
        splits_unknown: s.attr("split_unknown_characters")?,
    };
    let gives_lengths = s.attr::<&str>("output_row_partition_type")? == "row_lengths";
    let kernel = Kernel::general(Effects::READS | Effects::MAY_FAIL, move |args, _| {
        let tokens = with_vocabulary(&args[1], |contains| {
            Tokens::of(args[0].tensor()?, |word| Ok(wordpiece.pieces(word, contains)))
        })?;
        let rows = match gives_lengths {
            true => integers(DType::I64, &[tokens.counts.len()], &tokens.counts)?,
            false => tokens.splits(DType::I64)?,
        };
        let [starts, ends] = tokens.spans(DType::I64)?;
        Ok([tokens.texts(), rows, starts, ends].map(Datum::from).into())
    });
    s.kernel(kernel.shapes(vectors()))
}
