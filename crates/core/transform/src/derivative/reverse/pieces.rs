//! The cotangents of slices at known positions. They wait until that of the whole is wanted, since
//! those of a split can then be joined, which is cheaper than adding each to zeros.

use anabranch_ir::{Builder, Combine, Prim, Value, Values};
use anabranch_tensor::Result;

use super::Sweep;
use super::plan::SMALL;

#[derive(Clone, Copy)]
pub struct Piece {
    axis: usize,
    start: usize,
    len: usize,
    cotangent: Value,
}

impl Sweep<'_, '_> {
    /// Adds `t` to the part of the cotangent of `x` that a slice with stride 1 read.
    pub(super) fn add_slice(
        &mut self,
        b: &mut Builder,
        x: Value,
        axis: usize,
        start: Value,
        t: Value,
    ) -> Result<()> {
        let known =
            self.old.values.constant_int(start).and_then(|start| usize::try_from(start).ok());
        match known.zip(b.known_dims(t)?[axis]) {
            Some((start, len)) if self.path.root(x) == x => {
                self.pieces.entry(x).or_default().push(Piece { axis, start, len, cotangent: t });
                Ok(())
            }
            _ => {
                self.value(b, start).and_then(|start| self.add_in_place(b, x, (axis, 1), start, t))
            }
        }
    }

    pub(super) fn add_in_place(
        &mut self,
        b: &mut Builder,
        x: Value,
        (axis, stride): (usize, isize),
        start: Value,
        t: Value,
    ) -> Result<()> {
        let so_far = self.cotangent_or_zeros(b, x)?;
        let total =
            b.prim(Prim::UpdateSlice { axis, stride, combine: Combine::Add }, &[so_far, t, start])?;
        self.set(b, x, total)
    }

    /// Adds the pieces that wait to the cotangent of the root `x`.
    pub(super) fn settle(&mut self, b: &mut Builder, x: Value) -> Result<()> {
        let Some(mut pieces) = self.pieces.remove(&x) else { return Ok(()) };
        pieces.sort_by_key(|piece| (piece.axis, piece.start, piece.len));
        let mut merged = vec![];
        for same in pieces.chunk_by(|a, b| (a.axis, a.start, a.len) == (b.axis, b.start, b.len)) {
            let add = |total, piece: &Piece| b.add(total, piece.cotangent);
            merged.push(Piece {
                cotangent: same[1..].iter().try_fold(same[0].cotangent, add)?,
                ..same[0]
            });
        }
        for pieces in merged.chunk_by(|a, b| a.axis == b.axis) {
            if let Some(whole) = self.join(b, x, pieces)? {
                self.add(b, x, whole)?;
                continue;
            }
            for &Piece { axis, start, cotangent, .. } in pieces {
                let start = b.int(start as i64);
                self.add_in_place(b, x, (axis, 1), start, cotangent)?;
            }
        }
        Ok(())
    }

    /// The pieces side by side, if they fill `x`, or it is small and they are all that it has.
    fn join(&self, b: &mut Builder, x: Value, pieces: &[Piece]) -> Result<Option<Value>> {
        let (ty, axis) = (self.old.ty(x), pieces[0].axis);
        let Some(size) = ty.shape().and_then(|shape| shape.dim(axis)) else { return Ok(None) };
        let ends = [0].into_iter().chain(pieces.iter().map(|piece| piece.start + piece.len));
        let starts = pieces.iter().map(|piece| piece.start).chain([size]);
        let gaps: Option<Vec<_>> =
            starts.zip(ends).map(|(start, end)| start.checked_sub(end)).collect();
        let may_pad =
            ty.element_count().is_some_and(|n| n <= SMALL) && !self.cotangents.contains_key(&x);
        let Some(gaps) = gaps.filter(|gaps| may_pad || gaps.iter().all(|&gap| gap == 0)) else {
            return Ok(None);
        };
        let mut parts = Values::new();
        for (i, &gap) in gaps.iter().enumerate() {
            if let Some(mut dims) = ty.fixed_dims().filter(|_| gap > 0) {
                dims[axis] = gap;
                let shape = b.dims(&dims);
                parts.push(b.zeros(self.dtype(x), shape)?);
            }
            parts.extend(pieces.get(i).map(|piece| piece.cotangent));
        }
        b.concat(&parts, axis).map(Some)
    }
}
