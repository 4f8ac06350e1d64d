//! Hands out addresses in a workspace's buffers.
//!
//! Dispatches run in the order in which they were recorded, so a block can be given out again as
//! soon as the host has dropped it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::adapter::lock;

/// Blocks start at multiples of this many words, so that rows fall on cache lines.
const ALIGNMENT: usize = 32;

/// A position in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub segment: usize,
    pub word: usize,
}

impl Address {
    pub fn plus(self, words: usize) -> Self {
        Self { word: self.word + words, ..self }
    }
}

#[derive(Clone)]
pub(super) struct Heap(Arc<Mutex<Space>>);

struct Space {
    by_address: BTreeMap<Address, usize>,
    by_size: BTreeSet<(usize, Address)>,
    /// How many words of each segment have ever been in use.
    extents: Vec<usize>,
    used: usize,
}

pub(super) struct Block {
    pub address: Address,
    words: usize,
    heap: Heap,
}

impl Heap {
    /// The first `reserved` words of the first segment are never given out.
    pub fn new(segments: usize, words: usize, reserved: usize) -> Self {
        let (by_address, by_size) = Default::default();
        let mut space = Space { by_address, by_size, extents: vec![reserved], used: 0 };
        for segment in 0..segments {
            let word = if segment == 0 { reserved } else { 0 };
            space.insert(Address { segment, word }, words - word);
        }
        Self(Arc::new(Mutex::new(space)))
    }

    /// The smallest gap that fits, which puts off growing a buffer or starting another.
    pub fn allocate(&self, words: usize) -> Option<Block> {
        let words = words.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let space = &mut *lock(&self.0);
        let &(size, address) =
            space.by_size.range((words, Address { segment: 0, word: 0 })..).next()?;
        space.remove(address, size);
        space.insert(address.plus(words), size - words);
        space.extents.resize(space.extents.len().max(address.segment + 1), 0);
        let extent = &mut space.extents[address.segment];
        *extent = (address.word + words).max(*extent);
        space.used += words;
        Some(Block { address, words, heap: self.clone() })
    }

    pub fn extents(&self) -> Vec<usize> {
        lock(&self.0).extents.clone()
    }

    pub fn bytes_in_use(&self) -> usize {
        4 * lock(&self.0).used
    }
}

impl Space {
    fn insert(&mut self, address: Address, size: usize) {
        if size > 0 {
            self.by_address.insert(address, size);
            self.by_size.insert((size, address));
        }
    }

    fn remove(&mut self, address: Address, size: usize) {
        self.by_address.remove(&address);
        self.by_size.remove(&(size, address));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let space = &mut *lock(&self.heap.0);
        let (mut start, mut size) = (self.address, self.words);
        space.used -= size;
        if let Some(&after) = space.by_address.get(&start.plus(size)) {
            space.remove(start.plus(size), after);
            size += after;
        }
        if let Some((&address, &before)) = space.by_address.range(..start).next_back()
            && address.plus(before) == start
        {
            space.remove(address, before);
            (start, size) = (address, before + size);
        }
        space.insert(start, size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_join_when_freed_and_a_full_segment_starts_the_next() {
        let heap = Heap::new(2, 128, 32);
        let blocks: Vec<_> = (0..3).map(|_| heap.allocate(20).unwrap()).collect();
        let spilled = heap.allocate(1).unwrap();
        assert_eq!(spilled.address, Address { segment: 1, word: 0 });
        assert!(heap.allocate(97).is_none());
        drop(blocks);
        assert_eq!(heap.allocate(96).unwrap().address, Address { segment: 0, word: 32 });
        assert_eq!((heap.extents(), heap.bytes_in_use()), (vec![128, 32], 128));
    }
}
