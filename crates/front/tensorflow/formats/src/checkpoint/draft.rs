//! A checkpoint that is being put together, from whole tensors and slices of partitioned ones.

use std::collections::BTreeMap;
use std::path::Path;

use anabranch_files::wire::Writer;
use anabranch_files::write_atomically;
use anabranch_graph::DataType;
use anabranch_tensor::{Dims, Result, Shape, Tensor, ensure};

use super::slice::Slice;
use super::table::{self, Table, mask};
use super::{Reader, append, index_path, shard_path, type_of};
use crate::proto::encode_shape;

/// What will be a checkpoint of one shard.
#[derive(Default)]
pub struct Draft {
    index: Table,
    shard: Writer,
    partitioned: BTreeMap<String, (DataType, Dims, Vec<Slice>)>,
}

impl Draft {
    /// Adds a tensor, or a slice of one if `spec`, an element of SaveV2's `shape_and_slices`, says so.
    /// Only `ty` can tell that its integers are quantized.
    pub fn add(&mut self, key: &str, spec: &str, tensor: &Tensor, ty: DataType) -> Result<()> {
        if spec.is_empty() {
            return self.store(key, key.into(), tensor, ty);
        }
        self.add_slice(key, Slice::whole_dims(spec)?, Slice::parse(spec)?, tensor, ty)
    }

    /// Adds all of another checkpoint, which may hold only some of a variable's slices.
    pub fn merge(&mut self, other: &Reader) -> Result<()> {
        for (key, entry) in other.entries() {
            let (parts, (ty, dims)) = (other.parts(key, entry)?, type_of(entry)?);
            if parts.is_empty() {
                self.add(key, "", &other.get(key)?, ty)?;
            }
            for (slice, part) in parts {
                self.add_slice(key, dims.clone(), slice, &part, ty)?;
            }
        }
        Ok(())
    }

    fn add_slice(
        &mut self,
        key: &str,
        dims: Dims,
        slice: Slice,
        part: &Tensor,
        ty: DataType,
    ) -> Result<()> {
        let fits = slice.dims(&dims)?[..] == *part.dims();
        ensure!(fits, "a part of '{key}' of shape {} does not fit its slice", part.shape());
        self.store(key, slice.key(key), part, ty)?;
        let first = || (ty, dims.clone(), vec![]);
        let (dtype, whole, slices) = self.partitioned.entry(key.into()).or_insert_with(first);
        ensure!(*dtype == ty && *whole == dims, "the parts of '{key}' do not agree");
        slices.push(slice);
        Ok(())
    }

    fn store(&mut self, name: &str, key: Vec<u8>, tensor: &Tensor, ty: DataType) -> Result<()> {
        let offset = self.shard.0.len();
        let crc = append(tensor, &mut self.shard)?;
        let entry = Writer::build(|w| {
            encode_type(ty, tensor.dims(), w);
            w.int_unless_zero(4, offset as i64);
            w.int_unless_zero(5, (self.shard.0.len() - offset) as i64);
            w.fixed32(6, mask(crc));
        });
        self.insert(name, key, entry)
    }

    fn insert(&mut self, name: &str, key: Vec<u8>, entry: Vec<u8>) -> Result<()> {
        ensure!(!name.is_empty(), "a tensor in a checkpoint needs a name");
        ensure!(self.index.insert(key, entry).is_none(), "two tensors are called '{name}'");
        Ok(())
    }

    pub fn write(mut self, prefix: &Path) -> Result<()> {
        for (name, (dtype, dims, slices)) in std::mem::take(&mut self.partitioned) {
            let entry = Writer::build(|w| {
                encode_type(dtype, &dims, w);
                slices.iter().for_each(|slice| w.message(7, |w| slice.encode(w)));
            });
            self.insert(&name, name.clone().into(), entry)?;
        }
        let header = Writer::build(|w| {
            w.int(1, 1);
            w.message(3, |version| version.int(1, 1));
        });
        self.index.insert(vec![], header);
        write_atomically(&shard_path(prefix, 0, 1), &self.shard.0)?;
        write_atomically(&index_path(prefix), &table::write(&self.index))
    }
}

fn encode_type(ty: DataType, dims: &[usize], w: &mut Writer) {
    w.int(1, ty.base().0.into());
    w.message(2, |w| encode_shape(&Shape::fixed(dims), w));
}
