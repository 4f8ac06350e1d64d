//! `OpDef`, `FunctionDef` and `FunctionDefLibrary`.

use anabranch_files::wire::{self, Writer};
use anabranch_graph::{ArgDef, ArgType, AttrDef, DataType, FunctionDef, Library, Signature};
use anabranch_tensor::{Result, ensure};

use super::attr::{decode_attrs, encode_attrs};
use super::{decode_attr, decode_node, encode_attr, encode_node};

pub fn decode_signature(message: &[u8]) -> Result<Signature> {
    let mut signature = Signature::default();
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => signature.name = field.string()?,
            2 => signature.inputs.push(decode_arg(field.bytes()?)?),
            3 => signature.outputs.push(decode_arg(field.bytes()?)?),
            4 => signature.attrs.push(decode_attr_def(field.bytes()?)?),
            17 => signature.is_stateful = field.int()? != 0,
            20 => signature.control_outputs.push(field.string()?),
            _ => signature.unknown.extend(field.raw),
        }
    }
    Ok(signature)
}

pub fn encode_signature(signature: &Signature, w: &mut Writer) {
    w.bytes_unless_empty(1, &signature.name);
    signature.inputs.iter().for_each(|arg| w.message(2, |w| encode_arg(arg, w)));
    signature.outputs.iter().for_each(|arg| w.message(3, |w| encode_arg(arg, w)));
    signature.attrs.iter().for_each(|attr| w.message(4, |w| encode_attr_def(attr, w)));
    w.int_unless_zero(17, signature.is_stateful.into());
    signature.control_outputs.iter().for_each(|name| w.bytes(20, name));
    w.raw(&signature.unknown);
}

fn decode_arg(message: &[u8]) -> Result<ArgDef> {
    let mut arg = ArgDef::new("", DataType(0));
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => arg.name = field.string()?,
            3 => arg.ty = ArgType::Fixed(DataType(field.int()? as i32)),
            4 => arg.ty = ArgType::Attr(field.string()?),
            5 => arg.number_attr = Some(field.string()?),
            6 => arg.ty = ArgType::ListAttr(field.string()?),
            16 => arg.is_ref = field.int()? != 0,
            _ => arg.unknown.extend(field.raw),
        }
    }
    Ok(arg)
}

fn encode_arg(arg: &ArgDef, w: &mut Writer) {
    w.bytes_unless_empty(1, &arg.name);
    match &arg.ty {
        ArgType::Fixed(dtype) => w.int_unless_zero(3, dtype.0.into()),
        ArgType::Attr(name) => w.bytes(4, name),
        ArgType::ListAttr(name) => w.bytes(6, name),
    }
    arg.number_attr.iter().for_each(|name| w.bytes(5, name));
    w.int_unless_zero(16, arg.is_ref.into());
    w.raw(&arg.unknown);
}

fn decode_attr_def(message: &[u8]) -> Result<AttrDef> {
    let mut def = AttrDef::default();
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => def.name = field.string()?,
            2 => def.kind = field.string()?,
            3 => def.default = Some(decode_attr(field.bytes()?)?),
            _ => def.unknown.extend(field.raw),
        }
    }
    Ok(def)
}

fn encode_attr_def(def: &AttrDef, w: &mut Writer) {
    w.bytes_unless_empty(1, &def.name);
    w.bytes_unless_empty(2, &def.kind);
    def.default.iter().for_each(|default| w.message(3, |w| encode_attr(default, w)));
    w.raw(&def.unknown);
}

pub fn decode_function(message: &[u8]) -> Result<FunctionDef> {
    let mut def = FunctionDef::default();
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => def.signature = decode_signature(field.bytes()?)?,
            3 => def.nodes.push(decode_node(field.bytes()?)?),
            4 => def.ret.extend([decode_pair(field.bytes()?)?]),
            5 => {}
            6 => def.control_ret.extend([decode_pair(field.bytes()?)?]),
            7 => {
                let entry = field.bytes()?;
                let attrs = decode_attrs(wire::bytes_at(entry, 2)?, 1, 0)?;
                def.arg_attrs.insert(wire::int_at(entry, 1)? as u32, attrs);
            }
            _ => def.unknown.extend(field.raw),
        }
    }
    def.attrs = decode_attrs(message, 5, 0)?;
    Ok(def)
}

pub fn encode_function(def: &FunctionDef, w: &mut Writer) {
    w.message(1, |w| encode_signature(&def.signature, w));
    def.nodes.iter().for_each(|node| w.message(3, |w| encode_node(node, w)));
    def.ret.iter().for_each(|pair| encode_pair(4, pair, w));
    encode_attrs(5, &def.attrs, w);
    def.control_ret.iter().for_each(|pair| encode_pair(6, pair, w));
    for (&position, attrs) in &def.arg_attrs {
        w.message(7, |w| {
            w.int(1, position.into());
            w.message(2, |w| encode_attrs(1, attrs, w));
        });
    }
    w.raw(&def.unknown);
}

fn decode_pair(message: &[u8]) -> Result<(String, String)> {
    Ok((wire::str_at(message, 1)?.into(), wire::str_at(message, 2)?.into()))
}

fn encode_pair(number: u64, (key, value): (&String, &String), w: &mut Writer) {
    w.entry(number, key, |w| w.raw(value.as_bytes()));
}

/// Adds the functions and gradients of a `FunctionDefLibrary` to `library`.
pub(super) fn decode_library(message: &[u8], library: &mut Library) -> Result<()> {
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => {
                let def = decode_function(field.bytes()?)?;
                let name = &def.signature.name;
                let agrees = !library.contains(name) || *library.def(name)? == def;
                ensure!(agrees, "two different functions are named '{name}'");
                library.add_def(def);
            }
            2 => library.gradients.extend([decode_pair(field.bytes()?)?]),
            _ => library.unknown.extend(field.raw),
        }
    }
    Ok(())
}

pub(super) fn encode_library(library: &Library) -> Result<Vec<u8>> {
    let mut w = Writer::default();
    for name in library.names() {
        let def = library.def(name)?;
        w.message(1, |w| encode_function(&def, w));
    }
    library.gradients.iter().for_each(|pair| encode_pair(2, pair, &mut w));
    w.raw(&library.unknown);
    Ok(w.0)
}
