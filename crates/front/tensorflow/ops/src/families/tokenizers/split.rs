//! Splitting text into words or bytes, with no vocabulary.

use std::ops::Range;

use anabranch_tensor::{Bytes, DType, Result, Tensor, ensure};

use super::{Token, Tokens, characters, vectors};
use crate::Kernel;
use crate::elements::{row_splits, split_ranges};
use crate::families::pattern::{WHOLE, compile};
use crate::formula::{NodeSite, Term};

/// The delimiter is the pattern's first group. Each search starts afresh after the last match.
pub(super) fn by_pattern(s: NodeSite) -> Result<Vec<Term>> {
    let [delimiter, kept] = [1, 2].map(|at| s.input(at).known_tensor()?.item::<Bytes>());
    let (delimiter, kept) = (compile(&delimiter?, ["", ""])?, kept?);
    let kept = (!kept.is_empty()).then(|| compile(&kept, WHOLE)).transpose()?;
    let kernel = Kernel::pure(move |args| {
        let mut groups = delimiter.capture_locations();
        let tokens = Tokens::of(&args[0], |text| {
            // As in TensorFlow Text, a zero ends the text.
            let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
            let (mut tokens, mut from) = (vec![], 0);
            while let Some(found) = delimiter.captures_read(&mut groups, &text[from..])
                && let Some((start, end)) = groups.get(1)
            {
                ensure!(found.end() > 0, "the delimiter's pattern matches the empty string");
                let gap = from + start..from + end;
                tokens.extend((start > 0).then(|| Token::part_of(text, from..gap.start)));
                let is_kept = kept.as_ref().is_some_and(|it| it.is_match(&text[gap.clone()]));
                tokens.extend(is_kept.then(|| Token::part_of(text, gap)));
                from += found.end();
            }
            tokens.extend((from < text.len()).then(|| Token::part_of(text, from..text.len())));
            Ok(tokens)
        })?;
        let [starts, ends] = tokens.spans(DType::I64)?;
        Ok(vec![tokens.texts(), starts, ends, tokens.splits(DType::I64)?])
    });
    s.kernel(kernel.shapes(vectors()))
}

/// The second input has a bit for each code point that is a space.
pub(super) fn by_listed_spaces(s: NodeSite) -> Result<Vec<Term>> {
    let kernel = Kernel::pure(|args| {
        let spaces = args[1].item::<Bytes>()?;
        let is_space =
            |c: char| spaces.get(c as usize / 8).is_some_and(|it| it >> (c as u32 % 8) & 1 == 1);
        let tokens = Tokens::of(&args[0], |text| {
            let (mut tokens, mut start) = (vec![], None);
            for (span, c) in characters(text) {
                if !c.is_some_and(is_space) {
                    start.get_or_insert(span.start);
                } else if let Some(start) = start.take() {
                    // As in TensorFlow Text, all but the last byte of the space stay in the token.
                    tokens.push(Token::part_of(text, start..span.end - 1));
                }
            }
            tokens.extend(start.map(|start| Token::part_of(text, start..text.len())));
            Ok(tokens)
        })?;
        Ok([[tokens.texts(), tokens.splits(DType::I64)?], tokens.spans(DType::I32)?].concat())
    });
    s.kernel(kernel.shapes(vectors()))
}

pub(super) fn code_points_by_spaces(s: NodeSite) -> Result<Vec<Term>> {
    let dtype = s.attr("Tsplits")?;
    let kernel = Kernel::pure(move |args| {
        let codes = args[0].data::<i32>()?;
        let is_space = |&code: &i32| char::from_u32(code as u32).is_some_and(char::is_whitespace);
        let mut tokens = Tokens { all: vec![], counts: vec![] };
        for row in split_ranges(&args[1], codes.len())? {
            let lens = codes[row].split(is_space).map(<[_]>::len);
            let spans =
                lens.scan(0, |next, len| Some(std::mem::replace(next, *next + len + 1)..*next - 1));
            let words = Vec::from_iter(spans.filter(|span: &Range<usize>| !span.is_empty()));
            tokens.counts.push(words.len());
            tokens.all.extend(words.into_iter().map(|span| Token { span, ..Token::default() }));
        }
        let kept = Tensor::vector(codes.iter().copied().filter(|code| !is_space(code)).collect());
        let inner = row_splits(dtype, &Vec::from_iter(tokens.all.iter().map(|it| it.span.len())))?;
        let [starts, ends] = tokens.spans(DType::I64)?;
        Ok(vec![kept, inner, starts, ends, tokens.splits(dtype)?])
    });
    s.kernel(kernel.shapes(vectors()))
}

pub(super) fn into_bytes(s: NodeSite) -> Result<Vec<Term>> {
    let kernel = Kernel::pure(|args| {
        let byte = |at: usize| Token { span: at..at + 1, ..Token::default() };
        let tokens = Tokens::of(&args[0], |text| Ok((0..text.len()).map(byte).collect()))?;
        let bytes = Tensor::vector(args[0].data::<Bytes>()?.concat());
        Ok([[bytes, tokens.splits(DType::I64)?], tokens.spans(DType::I32)?].concat())
    });
    s.kernel(kernel.shapes(vectors()))
}
