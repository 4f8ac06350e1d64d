//! The layout of TensorFlow's open-addressed table, whose checkpoints are its buckets as they lie.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anabranch_tensor::{Bytes, DType, Result, ensure, memory};

use super::strings::murmur_hash;

pub(super) struct Buckets {
    /// The keys of a bucket that was never used, and of one whose entry was removed.
    pub markers: [Bytes; 2],
    count: AtomicUsize,
    max_load: f32,
}

impl Buckets {
    pub fn new(markers: [Bytes; 2], count: usize, max_load: f32) -> Result<Self> {
        ensure!(markers[0] != markers[1], "the empty key and the deleted key must differ");
        ensure!(count >= 4 && count.is_power_of_two(), "a table cannot have {count} buckets");
        ensure!(0.0 < max_load && max_load < 1.0, "max_load_factor must be between 0 and 1");
        Ok(Self { markers, count: count.into(), max_load })
    }

    /// Doubles the buckets until this many entries do not crowd them.
    pub fn reserve(&self, entries: usize) {
        let needed = (entries as f64 / f64::from(self.max_load)).ceil().min(2f64.powi(62));
        self.count.fetch_max((needed as usize).next_power_of_two(), Relaxed);
    }

    /// Takes the number of buckets of a checkpoint.
    pub fn resize(&self, count: usize) {
        self.count.store(count.next_power_of_two(), Relaxed);
    }

    /// For each bucket, the position among `keys` of the one that TensorFlow finds there.
    pub fn place(&self, keys: &[&[u8]], dtype: DType) -> Result<Vec<Option<usize>>> {
        let count = self.count.load(Relaxed).max(keys.len().next_power_of_two());
        let mut buckets = memory::filled(None, count)?;
        for (position, key) in keys.iter().enumerate() {
            let (mut at, mut step) = (hash(key, dtype) as usize % count, 0);
            // Steps of 1, 2, 3... reach every one of a power of two of buckets.
            while buckets[at].is_some() {
                step += 1;
                at = (at + step) % count;
            }
            buckets[at] = Some(position);
        }
        Ok(buckets)
    }
}

/// An integer is its own hash, of which only the low bits are used.
fn hash(key: &[u8], dtype: DType) -> u64 {
    match dtype {
        DType::String => murmur_hash(key),
        _ => key.iter().rev().fold(0, |n, &byte| n << 8 | u64::from(byte)),
    }
}
