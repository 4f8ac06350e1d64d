//! The sorted key-value table (LevelDB's format) in which a checkpoint keeps its index.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anabranch_files::wire::{Writer, take, take_varint, truncated};
use anabranch_tensor::{Result, bail, ensure};

pub type Table = BTreeMap<Vec<u8>, Vec<u8>>;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const FOOTER_BYTES: usize = 48;
const ENTRIES_PER_BLOCK: usize = 256;
/// Prefix sharing and compression let a small file describe huge keys; real ones stay far below this.
const MAX_EXPANSION: usize = 256;
/// A fuzzer seldom gets a checksum right, and would not reach what lies behind one.
#[allow(unexpected_cfgs)]
const IS_FUZZING: bool = cfg!(fuzzing);

/// Checksums are stored rotated and offset, since the data that they cover may hold checksums too.
pub fn mask(crc: u32) -> [u8; 4] {
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

pub fn is_table(file: &[u8]) -> bool {
    file.len() >= FOOTER_BYTES && file.ends_with(&MAGIC)
}

pub fn read(file: &[u8]) -> Result<Table> {
    ensure!(is_table(file), DataLoss, "the file is truncated, or is not a checkpoint's index");
    let mut footer = &file[file.len() - FOOTER_BYTES..];
    let mut budget = file.len().saturating_mul(MAX_EXPANSION);
    let _metadata = take_block(file, &mut footer)?;
    let mut table = Table::new();
    for (_, handle) in entries(&take_block(file, &mut footer)?, &mut budget)? {
        table.extend(entries(&take_block(file, &mut &handle[..])?, &mut budget)?);
    }
    Ok(table)
}

/// Removes an offset and a size from the front of `handle`, and gives the block that they locate.
fn take_block<'a>(mut file: &'a [u8], handle: &mut &[u8]) -> Result<Cow<'a, [u8]>> {
    take(&mut file, take_varint(handle)?)?;
    let checked = take(&mut file, take_varint(handle)?.saturating_add(1))?;
    let intact = take(&mut file, 4)? == mask(crc32c::crc32c(checked));
    ensure!(intact || IS_FUZZING, DataLoss, "the index is corrupt: a checksum does not match");
    let plausible = |block: &[u8]| {
        snap::raw::decompress_len(block).is_ok_and(|len| len / MAX_EXPANSION <= block.len())
    };
    match checked {
        [block @ .., 0] => Ok(block.into()),
        [block @ .., 1] if plausible(block) => {
            Ok(snap::raw::Decoder::new().decompress_vec(block).map_err(|_| truncated())?.into())
        }
        _ => bail!(DataLoss, "the index is corrupt: a block cannot be decompressed"),
    }
}

fn entries(block: &[u8], budget: &mut usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let (body, restarts) = block.split_last_chunk().ok_or_else(truncated)?;
    let end = body.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize);
    let mut rest = &body[..end.ok_or_else(truncated)?];
    *budget = budget.checked_sub(block.len()).ok_or_else(truncated)?;
    let (mut entries, mut key) = (vec![], vec![]);
    while !rest.is_empty() {
        let shared = take_varint(&mut rest)? as usize;
        let (key_len, value_len) = (take_varint(&mut rest)?, take_varint(&mut rest)?);
        *budget =
            budget.checked_sub(shared).filter(|_| shared <= key.len()).ok_or_else(truncated)?;
        key.truncate(shared);
        key.extend(take(&mut rest, key_len)?);
        entries.push((key.clone(), take(&mut rest, value_len)?.to_vec()));
    }
    Ok(entries)
}

pub fn write(table: &Table) -> Vec<u8> {
    let mut file = Writer::default();
    let entries: Vec<_> = table.iter().map(|(key, value)| (&key[..], value.clone())).collect();
    let index: Vec<_> = (entries.chunks(ENTRIES_PER_BLOCK))
        .map(|block| (block[block.len() - 1].0, write_block(&mut file, block)))
        .collect();
    let mut footer = [write_block(&mut file, &[]), write_block(&mut file, &index)].concat();
    footer.resize(FOOTER_BYTES - MAGIC.len(), 0);
    file.raw(&footer);
    file.raw(&MAGIC);
    file.0
}

/// Appends an uncompressed block in which no key shares a prefix, and gives its handle.
fn write_block(file: &mut Writer, entries: &[(&[u8], Vec<u8>)]) -> Vec<u8> {
    let (start, mut restarts) = (file.0.len(), vec![]);
    for (key, value) in entries {
        restarts.push(file.0.len() - start);
        [0, key.len(), value.len()].into_iter().for_each(|len| file.varint(len as u64));
        file.raw(key);
        file.raw(value);
    }
    restarts.resize(entries.len().max(1), 0);
    for word in restarts.iter().chain([&restarts.len()]) {
        file.raw(&(*word as u32).to_le_bytes());
    }
    let size = file.0.len() - start;
    file.raw(&[0]);
    file.raw(&mask(crc32c::crc32c(&file.0[start..])));
    Writer::build(|handle| [start, size].into_iter().for_each(|n| handle.varint(n as u64)))
}
