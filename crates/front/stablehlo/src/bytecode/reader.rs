//! The primitives of MLIR's bytecode.

use anabranch_tensor::{Error, Result, ensure, err};

pub(super) fn damaged(what: &str) -> Error {
    err!(DataLoss, "the StableHLO module is damaged: {what}")
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    /// How far into the file they are.
    offset: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn take(&mut self, len: usize) -> Result<Self> {
        let (bytes, rest) = self.bytes.split_at_checked(len).ok_or_else(|| damaged("cut short"))?;
        let taken = Self { bytes, offset: self.offset };
        *self = Self { bytes: rest, offset: self.offset + len };
        Ok(taken)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.bytes[0])
    }

    /// The first byte's trailing zeros count the bytes that follow.
    fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let mut word = [0; 8];
        word[..more].copy_from_slice(self.take(more)?.bytes);
        let high = u64::from_le_bytes(word);
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn number(&mut self) -> Result<usize> {
        self.varint()?.try_into().map_err(|_| damaged("a number is too great"))
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.number().map(|n| (n >> 1, n & 1 == 1))
    }

    /// A count, and then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    /// A length, and then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let len = self.number()?;
        self.take(len)
    }

    /// A section's number and content.
    pub fn section(&mut self) -> Result<(usize, Self)> {
        const ALIGNED: u8 = 0x80;
        let (tag, len) = (self.byte()?, self.number()?);
        if tag & ALIGNED != 0 {
            let alignment = self.number()?;
            ensure!(alignment.is_power_of_two(), DataLoss, "a section's alignment is {alignment}");
            self.take(self.offset.wrapping_neg() % alignment)?;
        }
        Ok(((tag & !ALIGNED).into(), self.take(len)?))
    }
}

/// The entry of a table that an index in the file refers to.
pub(super) fn entry<T: Copy>(table: &[T], index: usize) -> Result<T> {
    table.get(index).copied().ok_or_else(|| damaged("an index is out of range"))
}
