//! Checkpoints: an index `PREFIX.index`, and shards `PREFIX.data-00000-of-00001` with the elements.
//! Reading verifies every checksum, and puts partitioned variables back together.

mod draft;
pub mod single_file;
mod slice;
mod table;

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anabranch_files::wire::{self, Writer};
use anabranch_files::{Access, io_error, resolve};
use anabranch_graph::DataType;
use anabranch_tensor::{Bytes, DType, Dims, Result, Tensor, element_count, ensure, err, memory};

pub use self::draft::Draft;
use self::slice::Slice;
pub(crate) use self::table::is_table;
use self::table::{Table, mask};
use crate::proto::decode_shape;

/// Tensors by their keys.
pub type Tensors = BTreeMap<String, Tensor>;

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

pub(crate) fn index_path(prefix: &Path) -> PathBuf {
    with_suffix(prefix, ".index")
}

pub(crate) fn shard_path(prefix: &Path, shard: i64, shards: i64) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{shards:05}"))
}

/// The index and the shards that exist.
pub(crate) fn files(prefix: &Path) -> Vec<PathBuf> {
    let (index, shards) = (index_path(prefix), with_suffix(prefix, ".data-"));
    let start = shards.file_name().unwrap_or_default().to_string_lossy();
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let is_part = |name: &str| {
        let numbers = name.strip_prefix(&*start).and_then(|rest| rest.split_once("-of-"));
        numbers.is_some_and(|(shard, shards)| is_number(shard) && is_number(shards))
            || index.file_name().is_some_and(|index| index == name)
    };
    let entries = index.with_file_name(".").read_dir().into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name()).filter(|it| is_part(&it.to_string_lossy()));
    names.map(|name| index.with_file_name(name)).collect()
}

/// The part of `tensor` that an element of RestoreV2's `shape_and_slices` asks for.
pub fn slice_of(tensor: &Tensor, spec: &str) -> Result<Tensor> {
    if spec.is_empty() { Ok(tensor.clone()) } else { Slice::parse(spec)?.cut(tensor) }
}

/// An open checkpoint.
pub struct Reader {
    prefix: PathBuf,
    index: Table,
    shards: i64,
    access: Access,
}

impl Reader {
    pub fn open(prefix: &Path, access: &Access) -> Result<Self> {
        let path = index_path(prefix);
        let bytes = access.read(&path)?;
        let explained = |error| {
            crate::sniff::by_signature(&bytes).filter(|_| !is_table(&bytes)).unwrap_or(error)
        };
        Self::from_index(prefix, &bytes, access)
            .map_err(|error| explained(error).about(path.display()))
    }

    /// A checkpoint whose index file has these contents.
    pub fn from_index(prefix: &Path, index: &[u8], access: &Access) -> Result<Self> {
        let index = table::read(index)?;
        let header = index.get(&vec![]).ok_or_else(|| err!(DataLoss, "the index has no header"))?;
        let is_little_endian = wire::int_at(header, 2)? == 0;
        ensure!(is_little_endian, Unimplemented, "big-endian checkpoints are not supported");
        Ok(Self {
            prefix: prefix.into(),
            shards: wire::int_at(header, 1)?,
            index,
            access: access.clone(),
        })
    }

    /// The tensor under `key`.
    pub fn get(&self, key: &str) -> Result<Tensor> {
        let entry = self.index.get(key.as_bytes()).filter(|_| !key.is_empty());
        let entry = entry.ok_or_else(|| err!(NotFound, "the checkpoint has no tensor '{key}'"))?;
        self.assemble(key, entry).map_err(|error| {
            error.note(format!("reading '{key}' from checkpoint {}", self.prefix.display()))
        })
    }

    /// Every tensor of a type that we can hold, as a model's weights.
    pub fn read_all(&self) -> Result<Tensors> {
        self.entries().map(|(key, _)| Ok((key.to_owned(), self.get(key)?.mapped()))).collect()
    }

    /// The key and the entry of each tensor of a type that we can hold.
    fn entries(&self) -> impl Iterator<Item = (&str, &[u8])> {
        // The header's key is empty, and the key of a slice starts with a zero.
        self.index.range(vec![1]..).filter_map(|(key, entry)| {
            let is_held = wire::int_at(entry, 1).map(|n| DataType(n as i32).dtype().is_some());
            Some((str::from_utf8(key).ok().filter(|_| is_held != Ok(false))?, &entry[..]))
        })
    }

    /// The slices of a partitioned variable, and none of any other tensor.
    fn parts(&self, key: &str, entry: &[u8]) -> Result<Vec<(Slice, Tensor)>> {
        let part = |slice| {
            let slice = Slice::decode(slice)?;
            let entry = self.index.get(&slice.key(key));
            Ok((slice, self.read(entry.ok_or_else(|| err!(DataLoss, "a slice is missing"))?)?))
        };
        wire::all_at(entry, 7)?.into_iter().map(part).collect()
    }

    fn assemble(&self, key: &str, entry: &[u8]) -> Result<Tensor> {
        let parts = self.parts(key, entry)?;
        if parts.is_empty() {
            return self.read(entry);
        }
        let (dtype, dims) = type_of(entry)?;
        pasted(dtype, &dims, &parts)
    }

    fn read(&self, entry: &[u8]) -> Result<Tensor> {
        let (ty, dims) = type_of(entry)?;
        let dtype = ty.to_dtype()?;
        let path = shard_path(&self.prefix, wire::int_at(entry, 3)?, self.shards);
        let bytes = read_range(
            &self.access,
            &path,
            wire::int_at(entry, 4)? as u64,
            wire::int_at(entry, 5)? as u64,
        )?;
        let stated = wire::find(entry, 6)?.map_or(Ok([0; 4]), wire::Field::fixed32)?;
        let decode = || {
            let (tensor, crc) = match dtype {
                DType::String => decode_strings(&bytes, &dims)?,
                _ => (Tensor::from_bytes(dtype, &dims, &bytes)?, crc32c::crc32c(&bytes)),
            };
            ensure!(
                mask(crc) == stated,
                DataLoss,
                "the file is corrupt: a checksum does not match"
            );
            Ok(tensor)
        };
        decode().map_err(|error| error.about(path.display()))
    }
}

/// The tensor that `parts` make up.
fn pasted(ty: DataType, dims: &[usize], parts: &[(Slice, Tensor)]) -> Result<Tensor> {
    let stored: usize = parts.iter().map(|(_, part)| part.len()).sum();
    ensure!(stored == element_count(dims)?, DataLoss, "the slices do not cover the tensor");
    let mut whole = Tensor::zeros(ty.to_dtype()?, dims)?;
    parts.iter().try_for_each(|(slice, part)| slice.paste(part, &mut whole))?;
    Ok(whole)
}

fn type_of(entry: &[u8]) -> Result<(DataType, Dims)> {
    let dtype = DataType(wire::int_at(entry, 1)? as i32);
    Ok((dtype, decode_shape(wire::bytes_at(entry, 2)?)?.to_fixed().ok_or_else(wire::truncated)?))
}

fn read_range(access: &Access, path: &Path, offset: u64, size: u64) -> Result<Vec<u8>> {
    let failed = |error| io_error(path, error);
    let mut file = access.open(path)?;
    let (actual, needed) = (file.metadata().map_err(failed)?.len(), offset.saturating_add(size));
    if actual < needed {
        let mut start = vec![];
        file.take(256).read_to_end(&mut start).map_err(failed)?;
        let what = crate::sniff::by_signature(&start);
        let truncated = err!(DataLoss, "the file is truncated: it has {actual} bytes of {needed}");
        let error = what.into_iter().fold(truncated, |error, what| error.note(what.message()));
        return Err(error.about(path.display()));
    }
    let mut bytes = memory::with_capacity(size as usize)?;
    file.seek(SeekFrom::Start(offset)).map_err(failed)?;
    file.take(size).read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// Strings are stored as their lengths, a checksum of those, and their bytes. Checksums cover the
/// lengths as fixed-width integers.
fn checksum_of_lengths(lengths: &[u64]) -> u32 {
    lengths.iter().fold(0, |crc, &length| {
        let width = if u32::try_from(length).is_ok() { 4 } else { 8 };
        crc32c::crc32c_append(crc, &length.to_le_bytes()[..width])
    })
}

fn decode_strings(mut bytes: &[u8], dims: &[usize]) -> Result<(Tensor, u32)> {
    let lengths = (0..element_count(dims)?).map(|_| wire::take_varint(&mut bytes));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let crc = crc32c::crc32c_append(checksum_of_lengths(&lengths), bytes);
    wire::take(&mut bytes, 4)?;
    let strings = lengths.into_iter().map(|length| wire::take(&mut bytes, length).map(Bytes::from));
    Ok((Tensor::new(dims, strings.collect::<Result<_>>()?)?, crc))
}

/// Appends a tensor's elements to a shard, and gives their checksum.
fn append(tensor: &Tensor, shard: &mut Writer) -> Result<u32> {
    let Ok(strings) = tensor.data::<Bytes>() else {
        shard.raw(tensor.bytes()?);
        return Ok(crc32c::crc32c(tensor.bytes()?));
    };
    let lengths: Vec<_> = strings.iter().map(|string| string.len() as u64).collect();
    lengths.iter().for_each(|&length| shard.varint(length));
    let (crc, start) = (checksum_of_lengths(&lengths), shard.0.len());
    shard.raw(&mask(crc));
    strings.iter().for_each(|string| shard.raw(string));
    Ok(crc32c::crc32c_append(crc, &shard.0[start..]))
}

/// The files of a checkpoint that [`write`] writes.
fn written_files(prefix: &Path) -> [PathBuf; 2] {
    [index_path(prefix), shard_path(prefix, 0, 1)]
}

/// Fails unless a model may write or remove the checkpoint.
pub fn check_write(prefix: &Path, access: &Access) -> Result<()> {
    written_files(prefix).iter().try_for_each(|file| access.check_write(file))
}

/// Deletes a checkpoint that has been merged into `kept`, unless it is that one, and `with_folder`
/// its folder if that leaves it empty. What cannot be deleted stays.
pub fn remove(prefix: &Path, kept: &Path, with_folder: bool, access: &Access) {
    let real = |path: &Path| resolve(path).ok().filter(|real| access.check_write(real).is_ok());
    for (file, kept) in written_files(prefix).iter().zip(&written_files(kept)) {
        real(file).filter(|file| Some(file) != real(kept).as_ref()).map(std::fs::remove_file);
    }
    prefix.parent().filter(|_| with_folder).and_then(real).map(std::fs::remove_dir);
}

/// Writes a checkpoint of one shard. `types` need name only the tensors that are quantized.
pub fn write(prefix: &Path, tensors: &Tensors, types: &BTreeMap<String, DataType>) -> Result<()> {
    let mut draft = Draft::default();
    for (key, tensor) in tensors {
        draft.add(key, "", tensor, types.get(key).copied().unwrap_or(tensor.dtype().into()))?;
    }
    draft.write(prefix)
}
