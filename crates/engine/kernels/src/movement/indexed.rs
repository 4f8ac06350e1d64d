//! Gather along one axis.

use anabranch_team::Team;

use super::with_constant_size;
use crate::Axes;
use crate::sharing::{copy_cost, split};
use crate::simd::vectorized;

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

/// `out[o, i, :] = from[o, indices[i], :]`, where `from` has the shape `axes` and its elements are
/// `size` bytes.
pub fn gather(
    team: &Team,
    size: usize,
    axes: Axes,
    from: &[u8],
    indices: Indices,
    out: &mut [u8],
) -> Result<(), BadIndex> {
    match indices {
        Indices::I32(indices) => gather_by(team, size, axes, from, indices, out),
        Indices::I64(indices) => gather_by(team, size, axes, from, indices, out),
    }
}

fn gather_by<I: Copy + Into<i64> + Sync>(
    team: &Team,
    size: usize,
    axes: Axes,
    from: &[u8],
    indices: &[I],
    out: &mut [u8],
) -> Result<(), BadIndex> {
    let (row, count) = (axes.inner * size, indices.len());
    assert_eq!((from.len(), out.len()), (axes.elements() * size, axes.outer * count * row));
    let is_bad = |&index: &I| index.into() as u64 >= axes.len as u64;
    if vectorized(
        #[inline(always)]
        || indices.iter().fold(false, |any, index| any | is_bad(index)),
    ) {
        let position = indices.iter().position(is_bad).unwrap_or_default();
        return Err(BadIndex { position, index: indices[position].into() });
    } else if out.is_empty() {
        return Ok(());
    }
    let pick = |plane: &[u8], indices: &[I], out: &mut [u8]| {
        with_constant_size!(row => for (&index, out) in indices.iter().zip(out.chunks_exact_mut(row)) {
            let start = index.into() as usize * row;
            // SAFETY: every index is below `axes.len`.
            out.copy_from_slice(unsafe { plane.get_unchecked(start..start + row) });
        });
    };
    let cost = copy_cost(out.len());
    if axes.outer == 1 {
        split(team, cost, count, out, |own, out| pick(from, &indices[own], out));
    } else {
        split(team, cost, axes.outer, out, |own, out| {
            let planes = from.chunks_exact(axes.len * row).skip(own.start);
            let pairs = planes.zip(out.chunks_exact_mut(count * row));
            pairs.for_each(|(plane, out)| pick(plane, indices, out));
        });
    }
    Ok(())
}
