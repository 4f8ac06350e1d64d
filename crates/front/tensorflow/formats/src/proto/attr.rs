//! `AttrValue`, and maps of them.

use anabranch_files::wire::{self, Writer};
use anabranch_graph::{Attr, Attrs, DataType, FuncRef};
use anabranch_tensor::{Result, ensure};

use super::{decode_shape, decode_tensor, encode_shape, encode_tensor};

/// How deep functions may be nested in each other's attrs. Each level is three or four messages,
/// and protocol buffers stop at a hundred.
const MAX_DEPTH: usize = 32;

pub fn decode_attr(message: &[u8]) -> Result<Attr> {
    decode_nested(message, 0)
}

/// Reads one entry of a map of attrs.
pub(super) fn decode_entry(entry: &[u8], depth: usize) -> Result<(&str, Attr)> {
    let (name, value) = wire::entry(entry)?;
    Ok((name, decode_nested(value, depth)?))
}

/// Reads the map of attrs in field `number`.
pub(super) fn decode_attrs(message: &[u8], number: u64, depth: usize) -> Result<Attrs> {
    wire::all_at(message, number)?.into_iter().map(|entry| decode_entry(entry, depth)).collect()
}

fn decode_nested(message: &[u8], depth: usize) -> Result<Attr> {
    ensure!(depth <= MAX_DEPTH, "attrs are nested more than {MAX_DEPTH} deep");
    wire::fields(message).try_fold(Attr::Unset, |earlier, field| {
        let field = field?;
        Ok(match field.number {
            1 => decode_list(field.bytes()?, depth)?,
            2 => Attr::String(field.bytes()?.into()),
            3 => Attr::Int(field.int()?),
            4 => Attr::Float(f32::from_le_bytes(field.fixed32()?)),
            5 => Attr::Bool(field.int()? != 0),
            6 => Attr::Type(DataType(field.int()? as i32)),
            7 => Attr::Shape(decode_shape(field.bytes()?)?),
            8 => decode_tensor(field.bytes()?)?.into(),
            9 => Attr::Placeholder(field.string()?),
            10 => decode_func(field.bytes()?, depth)?,
            _ => earlier,
        })
    })
}

fn decode_list(message: &[u8], depth: usize) -> Result<Attr> {
    let (mut items, mut ints) = (vec![], vec![]);
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            2 => items.push(Attr::String(field.bytes()?.into())),
            3 | 5 | 6 => {
                field.append_ints(&mut ints)?;
                items.extend(ints.drain(..).map(|n| match field.number {
                    3 => Attr::Int(n),
                    5 => Attr::Bool(n != 0),
                    _ => Attr::Type(DataType(n as i32)),
                }));
            }
            4 => items.extend(field.fixed()?.iter().map(|&f| Attr::Float(f32::from_le_bytes(f)))),
            7 => items.push(Attr::Shape(decode_shape(field.bytes()?)?)),
            8 => items.push(decode_tensor(field.bytes()?)?.into()),
            9 => items.push(decode_func(field.bytes()?, depth)?),
            _ => {}
        }
    }
    Ok(Attr::List(items))
}

fn decode_func(message: &[u8], depth: usize) -> Result<Attr> {
    let name = wire::str_at(message, 1)?.into();
    Ok(Attr::Func(FuncRef { name, attrs: decode_attrs(message, 2, depth + 1)? }))
}

pub fn encode_attr(attr: &Attr, w: &mut Writer) {
    match attr {
        Attr::Unset => {}
        Attr::List(items) => w.message(1, |w| encode_list(items, w)),
        Attr::String(bytes) => w.bytes(2, bytes),
        Attr::Int(n) => w.int(3, *n),
        Attr::Float(value) => w.fixed32(4, value.to_le_bytes()),
        Attr::Bool(value) => w.int(5, (*value).into()),
        Attr::Type(dtype) => w.int(6, dtype.0.into()),
        Attr::Shape(shape) => w.message(7, |w| encode_shape(shape, w)),
        Attr::Tensor(tensor) => w.message(8, |w| encode_tensor(tensor, w)),
        Attr::Placeholder(name) => w.bytes(9, name),
        Attr::Func(function) => w.message(10, |w| encode_func(function, w)),
    }
}

/// Items have the field numbers that they have alone, but for functions, and numbers are packed.
fn encode_list(items: &[Attr], w: &mut Writer) {
    let mut packed: [Writer; 4] = Default::default();
    for item in items {
        match item {
            Attr::Int(n) => packed[0].varint(*n as u64),
            Attr::Float(value) => packed[1].raw(&value.to_le_bytes()),
            Attr::Bool(value) => packed[2].varint((*value).into()),
            Attr::Type(dtype) => packed[3].varint(dtype.0 as u64),
            Attr::Func(function) => w.message(9, |w| encode_func(function, w)),
            Attr::String(_) | Attr::Shape(_) | Attr::Tensor(_) => encode_attr(item, w),
            Attr::Unset | Attr::Placeholder(_) | Attr::List(_) => {}
        }
    }
    (3..).zip(packed).for_each(|(number, values)| w.bytes_unless_empty(number, values.0));
}

fn encode_func(function: &FuncRef, w: &mut Writer) {
    w.bytes_unless_empty(1, &function.name);
    encode_attrs(2, &function.attrs, w);
}

pub(super) fn encode_attrs(number: u64, attrs: &Attrs, w: &mut Writer) {
    for (name, attr) in attrs.iter() {
        w.entry(number, name, |w| encode_attr(attr, w));
    }
}
