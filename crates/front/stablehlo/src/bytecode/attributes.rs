//! Decoding the types and attributes of VHLO, which is StableHLO's stable dialect.

use anabranch_library::elements::cast;
use anabranch_library::float8::Float8;
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, element_count, ensure};
use rustc_hash::FxHashMap;

use super::reader::{Reader, damaged, entry};
use super::tables::{Encoded, Tables};
use crate::{Attr, Element, Type};

/// How deep lists and dictionaries may nest.
const MAX_DEPTH: usize = 32;

/// The type with this code, if it has no parts.
fn simple(code: usize) -> Element {
    use DType::*;
    Element::Plain(match code {
        0 => Bool,
        2 => BF16,
        3 => F16,
        4 => F32,
        5 => F64,
        9 => I64,
        11..=14 => [I8, I16, I32, I64][code - 11],
        16..=19 => [U8, U16, U32, U64][code - 16],
        6 => return Element::Float8(Float8::E4M3),
        7 => return Element::Float8(Float8::E5M2),
        22 => return Element::Token,
        10 | 15 | 31 | 32 => return Element::Unsupported("integers of under 8 bits"),
        23 => return Element::Unsupported("tuples"),
        24 | 30 => return Element::Unsupported("quantized types"),
        27..=29 | 34..=40 => return Element::Unsupported("narrow floats but E4M3FN and E5M2"),
        _ => return Element::Unsupported("an unknown type"),
    })
}

impl Tables<'_> {
    fn element(&self, index: usize) -> Result<Element> {
        let Encoded { dialect: "vhlo", mut content } = entry(&self.types, index)? else {
            return Ok(Element::Foreign);
        };
        Ok(match content.number()? {
            1 => match simple(entry(&self.types, content.number()?)?.content.number()?) {
                Element::Plain(DType::F32) => Element::Plain(DType::C64),
                Element::Plain(DType::F64) => Element::Plain(DType::C128),
                _ => Element::Unsupported("complex numbers of half precision"),
            },
            code => simple(code),
        })
    }

    pub(super) fn ty(&self, index: usize) -> Result<Type> {
        let Encoded { dialect, mut content } = entry(&self.types, index)?;
        let shape = match (dialect, content.number()) {
            ("vhlo", Ok(code @ (20 | 21))) => {
                // The bounds of dimensions, which nothing here needs.
                (code == 21).then(|| content.number()).transpose()?;
                let dims = content.list(Reader::signed)?;
                dims.into_iter().map(|dim| usize::try_from(dim).ok()).collect()
            }
            ("vhlo", Ok(25)) => Shape::UNKNOWN,
            _ => return Ok(Type { element: self.element(index)?, shape: Shape::scalar() }),
        };
        Ok(Type { element: self.element(content.number()?)?, shape })
    }
}

/// Decodes each attribute once, when it is first asked for.
pub(super) struct Attributes<'a> {
    pub tables: &'a Tables<'a>,
    pub decoded: FxHashMap<usize, Attr>,
}

impl Attributes<'_> {
    pub fn get(&mut self, index: usize) -> Result<Attr> {
        self.nested(index, 0)
    }

    fn nested(&mut self, index: usize, depth: usize) -> Result<Attr> {
        ensure!(depth < MAX_DEPTH, DataLoss, "attributes nest over {MAX_DEPTH} deep");
        if !self.decoded.contains_key(&index) {
            let attr = self.decode(entry(&self.tables.attrs, index)?, depth)?;
            self.decoded.insert(index, attr);
        }
        Ok(self.decoded[&index].clone())
    }

    fn decode(&mut self, Encoded { dialect, mut content }: Encoded, depth: usize) -> Result<Attr> {
        let (r, tables) = (&mut content, self.tables);
        Ok(match (dialect, r.number().ok()) {
            ("vhlo", Some(1)) => {
                Attr::List(r.list(|r| self.nested(r.number()?, depth + 1))?.into())
            }
            ("vhlo", Some(2..=5 | 7 | 11..=13 | 16)) => Attr::Int(r.number()? as i64),
            ("vhlo", Some(6)) | ("builtin", Some(1)) => {
                let entries = r.list(|r| match self.nested(r.number()?, depth + 1)? {
                    Attr::Text(key) => Ok((key.to_string(), self.nested(r.number()?, depth + 1)?)),
                    _ => Err(damaged("a dictionary's key is not a string")),
                });
                Attr::Dictionary(entries?.into())
            }
            ("vhlo", Some(8 | 9)) => match tables.element(r.number()?)? {
                Element::Plain(dtype) if dtype.size() == 1 => Attr::Int(r.byte()?.into()),
                Element::Plain(dtype) if dtype.is_integer() => Attr::Int(r.signed()?),
                Element::Plain(dtype) if dtype.is_float() => {
                    let bytes = r.signed()?.to_le_bytes();
                    let number = Tensor::from_bytes(dtype, &[], &bytes[..dtype.size()])?;
                    Attr::Float(cast(&number, DType::F64)?.item()?)
                }
                _ => Attr::Other,
            },
            ("vhlo", Some(14)) | ("builtin", Some(2)) => {
                Attr::Text(String::from_utf8_lossy(entry(&tables.strings, r.number()?)?).into())
            }
            ("vhlo", Some(15)) => dense(&tables.ty(r.number()?)?, r.blob()?.rest())?,
            _ => Attr::Other,
        })
    }
}

/// A tensor that is stored whole, or as the one element that fills it. Bools may be packed.
fn dense(ty: &Type, bytes: &[u8]) -> Result<Attr> {
    let Ok(dtype) = ty.element.dtype() else { return Ok(Attr::Other) };
    let dims = ty.shape.to_fixed().ok_or_else(|| damaged("a constant's shape is not fixed"))?;
    let count = element_count(&dims)?;
    if count == 0 {
        return Tensor::zeros(dtype, &dims).map(Attr::Tensor);
    }
    let is_splat = count > 1
        && match ty.element {
            Element::Plain(DType::Bool) => matches!(bytes, [0 | 0xff]) || count > 8 && bytes == [1],
            Element::Float8(_) => bytes.len() == 1,
            _ => bytes.len() == dtype.size(),
        };
    let stored = if is_splat { Dims::new() } else { dims.clone() };
    let tensor = match ty.element {
        Element::Plain(DType::Bool)
            if !is_splat && count > 1 && bytes.len() == count.div_ceil(8) =>
        {
            Tensor::new(&stored, (0..count).map(|i| bytes[i / 8] >> (i % 8) & 1 == 1).collect())
        }
        Element::Plain(DType::Bool) => {
            Tensor::new(&stored, bytes.iter().map(|&it| it != 0).collect())
        }
        Element::Float8(format) => {
            Tensor::new(&stored, bytes.iter().map(|&byte| format.value(byte)).collect())
        }
        _ => Tensor::from_bytes(dtype, &stored, bytes),
    }?;
    Ok(if is_splat { Attr::Splat(tensor, dims) } else { Attr::Tensor(tensor) })
}
