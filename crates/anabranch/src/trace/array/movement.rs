//! Joining, rearranging, indexing and updating arrays.

use anabranch_ir::{Combine, Indexing, Prim};
use anabranch_tensor::err;

use super::{Array, index, resolve};
use crate::trace::Operand;

impl Array {
    /// The arrays joined along an axis that they have.
    #[track_caller]
    pub fn concat(parts: &[Self], axis: isize) -> Self {
        Self::build(&Vec::from_iter(parts), &|b, parts| {
            let first = parts.first().ok_or_else(|| err!("there are no arrays to join"))?;
            b.concat(parts, resolve(b, *first, axis)?)
        })
    }

    /// The arrays as the rows of a new one.
    #[track_caller]
    pub fn stack(rows: &[Self]) -> Self {
        Self::concat(&Vec::from_iter(rows.iter().map(|row| row.expand_dims(0))), 0)
    }

    /// The same elements under other dimensions, of which one may be -1.
    #[track_caller]
    pub fn reshape(&self, dims: &[isize]) -> Self {
        Self::prim(
            Prim::Reshape,
            &[self, &Vec::from_iter(dims.iter().map(|&dim| dim as i64)).into()],
        )
    }

    /// The elements repeated to fill these dimensions.
    #[track_caller]
    pub fn broadcast(&self, dims: &[usize]) -> Self {
        Self::prim(
            Prim::Broadcast,
            &[self, &Vec::from_iter(dims.iter().map(|&dim| dim as i64)).into()],
        )
    }

    /// The array with a new axis of size 1 at this position.
    #[track_caller]
    pub fn expand_dims(&self, axis: usize) -> Self {
        Self::build(&[self], &|b, x| b.expand_dims(x[0], &[axis]))
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    #[track_caller]
    pub fn permute(&self, order: &[usize]) -> Self {
        Self::prim(Prim::Transpose(order.into()), &[self])
    }

    /// The array with its axes reversed.
    #[track_caller]
    pub fn t(&self) -> Self {
        Self::build(&[self], &|b, x| {
            b.transpose(x[0], &Vec::from_iter((0..b.known_dims(x[0])?.len()).rev()))
        })
    }

    /// The row at an index, or the rows at an array of them. An index out of range is an error.
    #[track_caller]
    pub fn get(&self, indices: impl Operand) -> Self {
        self.take(indices, 0)
    }

    /// Like [`get`](Self::get), along any axis.
    #[track_caller]
    pub fn take(&self, indices: impl Operand, axis: isize) -> Self {
        self.along(
            axis,
            |axis| Prim::Gather(Indexing { axis, ..Indexing::default() }),
            &[&index(indices)],
        )
    }

    /// `len` positions from `start` along an axis. Both may be traced.
    #[track_caller]
    pub fn slice(&self, axis: isize, start: impl Operand, len: impl Operand) -> Self {
        self.along(axis, |axis| Prim::Slice { axis, stride: 1 }, &[&index(start), &index(len)])
    }

    /// The array with other rows at `indices`. Compiled code changes it in place when it can.
    #[track_caller]
    pub fn set(&self, indices: impl Operand, rows: impl Operand) -> Self {
        self.update(Combine::Set, &index(indices), &rows.beside(self))
    }

    /// The array with `rows` added to those at `indices`.
    #[track_caller]
    pub fn add_at(&self, indices: impl Operand, rows: impl Operand) -> Self {
        self.update(Combine::Add, &index(indices), &rows.beside(self))
    }

    /// The positions at which this bool vector is true. Their number depends on the data.
    #[track_caller]
    pub fn nonzero(&self) -> Self {
        Self::prim(Prim::NonZero, &[self])
    }

    #[track_caller]
    fn update(&self, combine: Combine, indices: &Self, rows: &Self) -> Self {
        Self::build(&[self, indices, rows], &|b, args| {
            let dims =
                [b.all_dims(args[1])?, b.all_dims(args[0])?.into_iter().skip(1).collect()].concat();
            let shape = b.shape_from(&dims)?;
            let rows = b.broadcast(args[2], shape)?;
            b.prim(Prim::Scatter(Indexing::default(), combine), &[args[0], args[1], rows])
        })
    }
}
