//! Gather along one axis.

use super::with_constant_size;
use crate::Axes;

/// A list of positions, of either of TensorFlow's index types.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

/// The first index that is out of range. Nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadIndex {
    pub position: usize,
    pub index: i64,
}

impl Indices<'_> {
    fn len(self) -> usize {
        match self {
            Self::I32(indices) => indices.len(),
            Self::I64(indices) => indices.len(),
        }
    }

    #[inline(always)]
    fn get(self, position: usize) -> i64 {
        match self {
            Self::I32(indices) => indices[position].into(),
            Self::I64(indices) => indices[position],
        }
    }

    fn check(self, limit: usize) -> Result<(), BadIndex> {
        match (0..self.len()).find(|&position| self.get(position) as u64 >= limit as u64) {
            Some(position) => Err(BadIndex { position, index: self.get(position) }),
            None => Ok(()),
        }
    }
}

/// `out[o, i, :] = from[o, indices[i], :]`, where `from` has the shape `axes` and its elements are
/// `size` bytes.
pub fn gather(
    size: usize,
    axes: Axes,
    from: &[u8],
    indices: Indices,
    out: &mut [u8],
) -> Result<(), BadIndex> {
    let (row, count) = (axes.inner * size, indices.len());
    assert_eq!((from.len(), out.len()), (axes.elements() * size, axes.outer * count * row));
    indices.check(axes.len)?;
    if out.is_empty() {
        return Ok(());
    }
    for (from, out) in from.chunks_exact(axes.len * row).zip(out.chunks_exact_mut(count * row)) {
        with_constant_size!(row => for (position, out) in out.chunks_exact_mut(row).enumerate() {
            out.copy_from_slice(&from[indices.get(position) as usize * row..][..row]);
        });
    }
    Ok(())
}
