//! What SentencePiece does to text before it cuts it: a table of replacements, and rules for spaces.

use anabranch_files::wire;
use anabranch_tensor::{Bytes, Result};

use super::super::trie::{ROOT, Trie};

/// How pieces spell a space.
pub(super) const SPACE: &str = "\u{2581}";

pub(super) struct Normalizer {
    /// From what is to be replaced to its replacement's place in `pool`, where a zero ends it.
    trie: Bytes,
    pool: Bytes,
    /// The user's own pieces, in order.
    symbols: Vec<Bytes>,
    pub adds_space: bool,
    pub trims_spaces: bool,
    escapes_spaces: bool,
    space_follows: bool,
}

impl Normalizer {
    pub fn read(
        message: &[u8],
        symbols: impl Iterator<Item = Bytes>,
        space_follows: bool,
    ) -> Result<Self> {
        let flag =
            |number| wire::find(message, number)?.map_or(Ok(true), |it| it.int().map(|n| n != 0));
        let (len, mut pool) =
            wire::bytes_at(message, 2)?.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let mut symbols = Vec::from_iter(symbols);
        symbols.sort();
        Ok(Self {
            trie: wire::take(&mut pool, u32::from_le_bytes(*len).into())?.into(),
            pool: pool.into(),
            symbols,
            adds_space: flag(3)?,
            trims_spaces: flag(4)?,
            escapes_spaces: flag(5)?,
            space_follows,
        })
    }

    /// The length of the longest of the user's pieces that `text` starts with.
    pub fn symbol(&self, text: &[u8]) -> Option<usize> {
        let earlier = &self.symbols[..self.symbols.partition_point(|symbol| **symbol <= *text)];
        let mut alike = earlier.iter().rev().take_while(|symbol| symbol.first() == text.first());
        alike.find(|symbol| text.starts_with(symbol)).map(Vec::len)
    }

    /// What the start of `text` becomes, and how many bytes that start has.
    fn prefix<'a>(&'a self, text: &'a [u8]) -> (&'a [u8], usize) {
        let symbol = self.symbol(text);
        if let (None, Some((len, place))) = (symbol, Trie(&self.trie).longest(ROOT, text)) {
            let rest = self.pool.get(place..).unwrap_or_default();
            return (rest.split(|&byte| byte == 0).next().unwrap_or_default(), len);
        }
        let character =
            super::super::characters(&text[..text.len().min(4)]).next().and_then(|it| it.1);
        symbol
            .or(character.map(char::len_utf8))
            .map_or(("\u{fffd}".as_bytes(), 1), |len| (&text[..len], len))
    }

    /// The normal text, and where in `text` each of its bytes and its end come from.
    pub fn apply(&self, text: &[u8]) -> (Bytes, Vec<usize>) {
        let space = if self.escapes_spaces { SPACE } else { " " }.as_bytes();
        let (mut out, mut sources, mut at) = (Bytes::new(), vec![], 0);
        while self.trims_spaces
            && at < text.len()
            && let (b" ", len) = self.prefix(&text[at..])
        {
            at += len;
        }
        let (adds_space, mut follows_space) = (self.adds_space && at < text.len(), true);
        if adds_space && !self.space_follows {
            out.extend(space);
        }
        while at < text.len() {
            let (mut part, len) = self.prefix(&text[at..]);
            while let (true, [b' ', rest @ ..]) = (self.trims_spaces && follows_space, part) {
                part = rest;
            }
            part.chunks(1).for_each(|byte| out.extend(if byte == b" " { space } else { byte }));
            follows_space = part.last().map_or(follows_space, |&last| last == b' ');
            sources.resize(out.len(), at);
            at += len;
        }
        while self.trims_spaces && out.ends_with(space) {
            out.truncate(out.len() - space.len());
            at = sources[out.len()];
            sources.truncate(out.len());
        }
        if adds_space && self.space_follows {
            out.extend(space);
        }
        sources.resize(out.len() + 1, at);
        (out, sources)
    }
}
