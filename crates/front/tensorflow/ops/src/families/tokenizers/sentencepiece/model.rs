//! A SentencePiece model: its vocabulary, and the way from text to pieces and back.

use anabranch_files::wire;
use anabranch_tensor::{Bytes, Result, bail, ensure, err};
use rustc_hash::FxHashMap;

use super::super::Token;
use super::normalizer::{Normalizer, SPACE};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Normal,
    Unknown,
    Control,
    /// Never split, and never normalized.
    UserDefined,
    Unused,
    Byte,
}

pub(super) struct Piece {
    pub text: Bytes,
    pub score: f32,
    pub kind: Kind,
}

pub(super) struct Model {
    pub pieces: Vec<Piece>,
    ids: FxHashMap<Bytes, usize>,
    /// The bytes in the longest piece.
    pub longest: usize,
    /// The least and the greatest score of a normal piece.
    pub scores: [f32; 2],
    unknown: usize,
    unknown_text: Bytes,
    /// The pieces that start and end a sentence.
    markers: [Bytes; 2],
    merges_pairs: bool,
    falls_back_on_bytes: bool,
    has_denormalizer: bool,
    pub normalizer: Normalizer,
}

impl Piece {
    fn read(message: &[u8]) -> Result<Self> {
        use Kind::*;
        let score = wire::find(message, 2)?.map_or(Ok([0; 4]), wire::Field::fixed32)?;
        let kinds = [Normal, Normal, Unknown, Control, UserDefined, Unused, Byte];
        let kind = kinds.get(wire::int_at(message, 3)? as usize).copied().unwrap_or(Normal);
        Ok(Self {
            text: wire::bytes_at(message, 1)?.into(),
            score: f32::from_le_bytes(score),
            kind,
        })
    }
}

impl Model {
    pub fn read(message: &[u8]) -> Result<Self> {
        let pieces =
            wire::all_at(message, 1)?.into_iter().map(Piece::read).collect::<Result<Vec<_>>>()?;
        ensure!(pieces.iter().all(|piece| !piece.text.is_empty()), "a piece is empty");
        let of_kind = |kind: Kind| pieces.iter().filter(move |piece| piece.kind == kind);
        let training = wire::bytes_at(message, 2)?;
        let text = |number, default: &str| -> Result<Bytes> {
            Ok(wire::find(training, number)?
                .map_or(Ok(default.as_bytes()), wire::Field::bytes)?
                .into())
        };
        let merges_pairs = match wire::int_at(training, 3)? {
            0 | 1 => false,
            2 if of_kind(Kind::Unused).next().is_none() => true,
            _ => bail!(
                Unimplemented,
                "only unigram models, and BPE without unused pieces, are supported"
            ),
        };
        let symbols = of_kind(Kind::UserDefined).map(|piece| piece.text.clone());
        let space_follows = wire::int_at(training, 24)? != 0;
        let scores = || of_kind(Kind::Normal).map(|piece| piece.score);
        let unknown = pieces.iter().position(|piece| piece.kind == Kind::Unknown);
        Ok(Self {
            ids: pieces.iter().enumerate().map(|(id, piece)| (piece.text.clone(), id)).collect(),
            longest: pieces.iter().map(|piece| piece.text.len()).max().unwrap_or(0),
            scores: [scores().fold(f32::MAX, f32::min), scores().fold(0.0, f32::max)],
            unknown: unknown.ok_or_else(|| err!("there is no piece for what is unknown"))?,
            unknown_text: text(44, " \u{2047} ")?,
            markers: [text(46, "<s>")?, text(47, "</s>")?],
            merges_pairs,
            falls_back_on_bytes: wire::int_at(training, 35)? != 0,
            has_denormalizer: !wire::bytes_at(wire::bytes_at(message, 5)?, 2)?.is_empty(),
            normalizer: Normalizer::read(wire::bytes_at(message, 3)?, symbols, space_follows)?,
            pieces,
        })
    }

    pub fn id(&self, piece: &[u8]) -> usize {
        self.ids.get(piece).copied().unwrap_or(self.unknown)
    }

    pub fn piece(&self, id: i32) -> Result<&[u8]> {
        let piece =
            self.pieces.get(id as usize).ok_or_else(|| err!(OutOfRange, "there is no piece {id}"));
        Ok(&piece?.text)
    }

    /// The piece with this text, if text may be cut into it.
    pub fn usable(&self, text: &[u8]) -> Option<&Piece> {
        Some(&self.pieces[*self.ids.get(text)?])
            .filter(|it| matches!(it.kind, Kind::Normal | Kind::UserDefined))
    }

    /// The token that starts a sentence (0) or ends one (1), at this place.
    pub fn marker(&self, which: usize, at: usize) -> Result<Token> {
        let text = self.markers[which].clone();
        let id = self.ids.get(&text).copied();
        let id =
            id.ok_or_else(|| err!(Internal, "the model has no piece '{}'", text.escape_ascii()))?;
        Ok(Token { text, id, span: at..at })
    }

    pub fn encode(&self, text: &[u8]) -> Vec<Token> {
        let (text, sources) = self.normalizer.apply(text);
        let parts = if self.merges_pairs { self.merged(&text) } else { self.likeliest(&text) };
        let mut tokens = Vec::<Token>::new();
        for part in parts {
            let (own, span) = (&text[part.clone()], sources[part.start]..sources[part.end]);
            match tokens.last_mut() {
                _ if self.usable(own).is_some() => {
                    tokens.push(Token { text: own.into(), id: self.id(own), span });
                }
                _ if self.falls_back_on_bytes => {
                    for (byte, count) in own.iter().zip(1..) {
                        let text = format!("<0x{byte:02X}>").into_bytes();
                        let end = if count == own.len() { span.end } else { span.start };
                        tokens.push(Token { id: self.id(&text), text, span: span.start..end });
                    }
                }
                Some(last) if last.id == self.unknown => {
                    last.text.extend(own);
                    last.span.end = span.end;
                }
                _ => tokens.push(Token { text: own.into(), id: self.unknown, span }),
            }
        }
        tokens
    }

    pub fn decode(&self, pieces: &[&[u8]]) -> Result<Bytes> {
        ensure!(!self.has_denormalizer, Unimplemented, "rules for denormalizing are not supported");
        let Normalizer { adds_space, trims_spaces, .. } = self.normalizer;
        let (mut out, drops_space) = (String::new(), adds_space || trims_spaces);
        let kind = |text: &[u8]| self.pieces[self.id(text)].kind;
        for run in pieces.chunk_by(|a, b| [kind(a), kind(b)] == [Kind::Byte; 2]) {
            let piece = String::from_utf8_lossy(run[0]);
            match kind(run[0]) {
                Kind::Control => {}
                Kind::Unknown if run[0] != self.pieces[self.unknown].text => out += &piece,
                Kind::Unknown => out += &String::from_utf8_lossy(&self.unknown_text),
                Kind::Byte => {
                    let byte = |it: &&[u8]| {
                        u8::from_str_radix(str::from_utf8(it.get(3..5)?).ok()?, 16).ok()
                    };
                    for chunk in Bytes::from_iter(run.iter().filter_map(byte)).utf8_chunks() {
                        out += chunk.valid();
                        out.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
                    }
                }
                _ => {
                    let rest = piece.strip_prefix(SPACE).filter(|_| drops_space && out.is_empty());
                    out += &rest.unwrap_or(&piece).replace(SPACE, " ");
                }
            }
        }
        Ok(out.into_bytes())
    }
}
