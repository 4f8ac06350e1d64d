//! Strings as code points, in UTF-8, UTF-16-BE and UTF-32-BE.

use anabranch_tensor::{Bytes, DType, Result, Shape, Tensor, bail, err};

use super::strings::each;
use crate::Kernel;
use crate::elements::{integers, row_splits, split_ranges};
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("UnicodeDecode", |s| decode(s, false)),
    several("UnicodeDecodeWithOffsets", |s| decode(s, true)),
    single("UnicodeEncode", encode),
    single("UnicodeTranscode", |s| {
        let (from, to, repair) = (
            Encoding::new(s, "input_encoding")?,
            Encoding::new(s, "output_encoding")?,
            Repair::new(s)?,
        );
        Ok(each(s, move |text| {
            Ok(to.encode(repair.mend(from.decode(text))?.into_iter().map(|(_, c)| c)))
        }))
    }),
];

/// Where a character starts, and the character unless it is malformed.
type Decoded = (usize, Option<char>);

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16,
    Utf32,
}

impl Encoding {
    fn new(s: NodeSite, attr: &str) -> Result<Self> {
        match &*s.attr::<&str>(attr)?.to_lowercase().replace(['-', '_'], "") {
            "utf8" => Ok(Self::Utf8),
            "utf16be" => Ok(Self::Utf16),
            "utf32be" => Ok(Self::Utf32),
            other => bail!(Unimplemented, "the encoding '{other}' is not supported"),
        }
    }

    fn decode(self, text: &[u8]) -> Vec<Decoded> {
        let sized: Vec<(usize, Option<char>)> = match self {
            Self::Utf8 => (text.utf8_chunks())
                .flat_map(|chunk| {
                    let malformed = Some((chunk.invalid().len(), None)).filter(|(len, _)| *len > 0);
                    chunk.valid().chars().map(|c| (c.len_utf8(), Some(c))).chain(malformed)
                })
                .collect(),
            Self::Utf16 => {
                char::decode_utf16(text.as_chunks().0.iter().map(|&unit| u16::from_be_bytes(unit)))
                    .map(|c| c.map_or((2, None), |c| (2 * c.len_utf16(), Some(c))))
                    .collect()
            }
            Self::Utf32 => text
                .as_chunks()
                .0
                .iter()
                .map(|&unit| (4, char::from_u32(u32::from_be_bytes(unit))))
                .collect(),
        };
        let mut end = 0;
        let mut decoded: Vec<_> = sized
            .into_iter()
            .map(|(len, c)| {
                end += len;
                (end - len, c)
            })
            .collect();
        decoded.extend((end < text.len()).then_some((end, None)));
        decoded
    }

    fn encode(self, chars: impl Iterator<Item = char>) -> Bytes {
        let text: String = chars.collect();
        match self {
            Self::Utf8 => text.into_bytes(),
            Self::Utf16 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf32 => text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        }
    }
}

/// What becomes of malformed characters.
#[derive(Clone, Copy)]
struct Repair {
    strict: bool,
    /// `None` to leave them out.
    replacement: Option<char>,
    /// Whether control characters count as malformed.
    controls: bool,
}

impl Repair {
    fn new(s: NodeSite) -> Result<Self> {
        let (errors, code) = (s.attr::<&str>("errors")?, s.attr::<i64>("replacement_char")?);
        let replacement = u32::try_from(code)
            .ok()
            .and_then(char::from_u32)
            .ok_or_else(|| err!("{code} is not a character"))?;
        let controls = s.attr_or("replace_control_characters", false)?;
        Ok(Self {
            strict: errors == "strict",
            replacement: (errors != "ignore").then_some(replacement),
            controls,
        })
    }

    fn mend(self, decoded: Vec<Decoded>) -> Result<Vec<(usize, char)>> {
        let mend = |(at, c): Decoded| match c {
            None if self.strict => Some(Err(err!("a string is malformed at position {at}"))),
            Some(c) if !(self.controls && c < ' ') => Some(Ok((at, c))),
            _ => self.replacement.map(|c| Ok((at, c))),
        };
        decoded.into_iter().filter_map(mend).collect()
    }
}

fn decode(s: NodeSite, with_offsets: bool) -> Result<Vec<Term>> {
    let (encoding, repair, dtype) =
        (Encoding::new(s, "input_encoding")?, Repair::new(s)?, s.attr("Tsplits")?);
    let kernel = Kernel::pure(move |args| {
        let rows = args[0].data::<Bytes>()?.iter().map(|text| repair.mend(encoding.decode(text)));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let (offsets, codes): (Vec<_>, Vec<_>) =
            rows.iter().flatten().map(|&(at, c)| (at, c as i32)).unzip();
        let mut outputs = vec![
            row_splits(dtype, &rows.iter().map(Vec::len).collect::<Vec<_>>())?,
            Tensor::vector(codes),
        ];
        if with_offsets {
            outputs.push(integers(DType::I64, &[offsets.len()], &offsets)?);
        }
        Ok(outputs)
    });
    let splits = Shape::from_iter([s.input(0).ty().element_count().map(|count| count + 1)]);
    s.kernel(kernel.shapes([splits, Shape::of_rank(1), Shape::of_rank(1)]))
}

fn encode(s: NodeSite) -> Result<Term> {
    let (encoding, repair) = (Encoding::new(s, "output_encoding")?, Repair::new(s)?);
    let kernel = Kernel::pure(move |args| {
        let codes = args[0].data::<i32>()?;
        let text = |row: std::ops::Range<usize>| {
            let chars = repair.mend(
                codes[row].iter().map(|&code| char::from_u32(code as u32)).enumerate().collect(),
            )?;
            Ok(encoding.encode(chars.into_iter().map(|(_, c)| c)))
        };
        Ok(vec![Tensor::vector(
            split_ranges(&args[1], codes.len())?.into_iter().map(text).collect::<Result<_>>()?,
        )])
    });
    Ok(s.call(kernel.shapes([Shape::from_iter([
        s.input(1).known_shape().dim(0).map(|len| len.saturating_sub(1)),
    ])])))
}
