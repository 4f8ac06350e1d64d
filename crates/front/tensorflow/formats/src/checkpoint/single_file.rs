//! TensorFlow's first checkpoint format, which the ops `Save` and `Restore` use: one table, whose
//! first entry describes the tensors and whose others each hold a slice of one.

use std::collections::BTreeMap;
use std::path::Path;

use anabranch_files::wire::{self, Writer};
use anabranch_files::write_atomically;
use anabranch_graph::DataType;
use anabranch_tensor::{Result, Shape, Tensor, element_count, ensure, err};

use super::slice::Slice;
use super::table::{self, Table};
use crate::proto::{decode_shape, decode_values, encode_shape, encode_values};

/// A tensor, or the part of one that `slice`, an element of `shapes_and_slices`, describes.
pub struct Part<'a> {
    pub name: &'a str,
    pub slice: &'a str,
    pub tensor: &'a Tensor,
    pub ty: DataType,
}

pub fn write(path: &Path, parts: &[Part]) -> Result<()> {
    let (mut table, mut described) = (Table::new(), BTreeMap::new());
    for &Part { name, slice, tensor, ty } in parts {
        let (dims, slice) = match slice {
            "" => (tensor.dims().into(), Slice::whole(tensor.rank())),
            spec => (Slice::whole_dims(spec)?, Slice::parse(spec)?),
        };
        let fits = slice.dims(&dims)?[..] == *tensor.dims();
        ensure!(fits, "a part of '{name}' of shape {} does not fit its slice", tensor.shape());
        let entry = Writer::build(|w| {
            w.message(2, |w| {
                w.bytes(1, name);
                w.message(2, |w| slice.encode(w));
                w.message(3, |w| encode_values(tensor, w));
            });
        });
        ensure!(table.insert(slice.key(name), entry).is_none(), "two tensors are called '{name}'");
        let (kind, slices) = described.entry(name).or_insert(((ty, dims.clone()), vec![]));
        ensure!(*kind == (ty, dims), "the parts of '{name}' do not agree");
        slices.push(slice);
    }
    let describe = |w: &mut Writer| {
        for (name, ((ty, dims), slices)) in &described {
            w.message(1, |w| {
                w.bytes(1, name);
                w.message(2, |w| encode_shape(&Shape::fixed(dims), w));
                w.int(3, ty.base().0.into());
                slices.iter().for_each(|slice| w.message(4, |w| slice.encode(w)));
            });
        }
        w.message(2, |version| version.int(1, 1));
    };
    table.insert(vec![], Writer::build(|w| w.message(1, describe)));
    write_atomically(path, &table::write(&table))
}

/// The tensor of this name and type, all of whose slices `file` must hold.
pub fn read(file: &[u8], name: &str, ty: DataType) -> Result<Tensor> {
    let table = table::read(file)?;
    let entry = |key: &[u8]| table.get(key).ok_or_else(|| err!(DataLoss, "an entry is missing"));
    let described = wire::all_at(wire::bytes_at(entry(&[])?, 1)?, 1)?;
    let described = described.into_iter().find(|it| wire::str_at(it, 1) == Ok(name));
    let described = described.ok_or_else(|| err!(NotFound, "there is no tensor '{name}'"))?;
    let stored = DataType(wire::int_at(described, 3)? as i32);
    ensure!(stored == ty, "'{name}' was saved as {stored}, not {ty}");
    let dims =
        decode_shape(wire::bytes_at(described, 2)?)?.to_fixed().ok_or_else(wire::truncated)?;
    let mut parts = vec![];
    for slice in wire::all_at(described, 4)? {
        let slice = Slice::decode(slice)?;
        let (own, values) =
            (slice.dims(&dims)?, wire::bytes_at(wire::bytes_at(entry(&slice.key(name))?, 2)?, 3)?);
        parts.push((
            slice,
            decode_values(values, ty.to_dtype()?, element_count(&own)?)?.reshaped(&own)?,
        ));
    }
    super::pasted(ty, &dims, &parts)
}
