//! Moving a term's elements about. Sizes and positions are int64 scalars.

use anabranch_ir::{Combine, Indexing, Prim};
use anabranch_tensor::{DType, Dims, Result, ensure};

use super::{Operand, Site, Term};

impl<'a> Site<'a> {
    /// 0, 1, ... as int64.
    pub fn iota(self, len: Term<'a>) -> Term<'a> {
        self.iota_of(DType::I64, len)
    }

    pub fn iota_of(self, dtype: DType, len: Term<'a>) -> Term<'a> {
        self.prim(Prim::Iota(dtype), &[len])
    }

    pub fn zeros(self, dtype: DType, dims: &[Term<'a>]) -> Term<'a> {
        self.zero(dtype).broadcast(dims)
    }

    /// Joins one part or more.
    pub fn concat(self, parts: &[Term<'a>], axis: usize) -> Term<'a> {
        parts[0].ranked_prim(Prim::Concat { axis }, &parts[1..])
    }

    /// Joins one part or more along a new axis.
    pub fn stack(self, parts: &[Term<'a>], axis: usize) -> Term<'a> {
        self.concat(&parts.iter().map(|part| part.expand(&[axis])).collect::<Vec<_>>(), axis)
    }
}

impl<'a> Term<'a> {
    /// A primitive on this and `others`, all of whose ranks it needs.
    pub fn ranked_prim(self, prim: Prim, others: &[Self]) -> Self {
        self.site.attempt(|| {
            let args = [&[self], others].concat();
            args.iter().try_for_each(|arg| arg.rank().map(drop))?;
            Ok(self.site.prim(prim, &args))
        })
    }

    /// The dimensions must hold exactly the elements.
    pub fn reshape(self, dims: &[Self]) -> Self {
        let same = |(axis, dim): (usize, &Self)| self.dim(axis).is(*dim);
        if self.ty().rank() == Some(dims.len()) && dims.iter().enumerate().all(same) {
            return self;
        }
        self.reshape_as(self.site.vector(dims))
    }

    pub fn reshape_as(self, shape: Self) -> Self {
        self.site.prim(Prim::Reshape, &[self, shape])
    }

    pub fn flatten(self) -> Self {
        if self.ty().rank() == Some(1) { self } else { self.reshape(&[self.site.int(-1)]) }
    }

    /// Inserts an axis of size 1 at each of `axes`, which are positions in the result, in order.
    pub fn expand(self, axes: &[usize]) -> Self {
        let expanded = || self.rank().and_then(|_| self.ask(|b, x| b.expand_dims(x, axes)));
        if axes.is_empty() { self } else { self.site.attempt(|| Ok(self.site.term(expanded()?))) }
    }

    /// Appends axes of size 1 until the rank is `rank`.
    pub fn expand_to(self, rank: usize) -> Self {
        self.site.attempt(|| Ok(self.expand(&Vec::from_iter(self.rank()?..rank))))
    }

    /// Removes `axes`, which must have size 1.
    pub fn squeeze(self, axes: &[usize]) -> Self {
        self.site.attempt(|| {
            let mut dims = self.known_dims()?;
            for &axis in axes {
                let is_one = dims.get(axis).is_some_and(|dim| dim.is_none_or(|dim| dim == 1));
                ensure!(is_one, "cannot remove axis {axis} of {}", self.ty());
                dims[axis] = Some(1);
            }
            let checked = self.expect(dims.into_iter().collect());
            Ok(self.site.term(checked.ask(|b, x| b.squeeze(x, axes))?))
        })
    }

    pub fn broadcast(self, dims: &[Self]) -> Self {
        self.broadcast_as(self.site.vector(dims))
    }

    pub fn broadcast_as(self, shape: Self) -> Self {
        self.site.prim(Prim::Broadcast, &[self, shape])
    }

    /// Undoes the broadcasting of a tensor of this `shape`.
    pub fn sum_to(self, shape: Self) -> Self {
        self.site.prim(Prim::SumTo, &[self, shape])
    }

    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.ranked_prim(Prim::Transpose(permutation.into()), &[])
    }

    pub fn move_axis(self, from: usize, to: usize) -> Self {
        self.site.attempt(|| {
            let rank = self.rank()?;
            ensure!(from.max(to) < rank, "{} has too few axes", self.ty());
            let mut order: Dims = (0..rank).filter(|&axis| axis != from).collect();
            order.insert(to, from);
            Ok(self.transpose(&order))
        })
    }

    /// The conjugate transpose of each matrix.
    pub fn adjoint(self) -> Self {
        self.site.attempt(|| Ok(self.conj().move_axis(self.axis(-2)?, self.axis(-1)?)))
    }

    pub fn slice(self, axis: usize, start: impl Operand<'a>, len: Self) -> Self {
        self.strided(axis, start.beside(len), len, 1)
    }

    pub fn strided(self, axis: usize, start: Self, len: Self, stride: isize) -> Self {
        if stride == 1 && start.as_int() == Some(0) && len.is(self.dim(axis)) {
            return self;
        }
        self.ranked_prim(Prim::Slice { axis, stride }, &[start, len])
    }

    pub fn reverse(self, axis: usize) -> Self {
        self.strided(axis, self.dim(axis) - 1, self.dim(axis), -1)
    }

    /// The `N` equal parts along `axis`, whose size must divide.
    pub fn parts<const N: usize>(self, axis: usize) -> [Self; N] {
        let len = self.dim(axis) / N as i64;
        std::array::from_fn(|part| self.slice(axis, len * part as i64, len))
    }

    pub fn update_slice(
        self,
        axis: usize,
        start: Self,
        stride: isize,
        update: Self,
        combine: Combine,
    ) -> Self {
        self.ranked_prim(Prim::UpdateSlice { axis, stride, combine }, &[update, start])
    }

    /// What lies at one position of `axis`, without that axis.
    pub fn at(self, axis: usize, position: Self) -> Self {
        match (self.ty().fixed_dims().as_deref(), position.as_int()) {
            (Some(&[len]), Some(known)) if (0..len as i64).contains(&known) => {
                self.element(known as usize)
            }
            _ => self.gather(axis, position),
        }
    }

    pub fn gather(self, axis: usize, indices: Self) -> Self {
        self.gather_by(Indexing { axis, ..Indexing::default() }, indices)
    }

    pub fn gather_by(self, indexing: Indexing, indices: Self) -> Self {
        self.ranked_prim(Prim::Gather(indexing), &[indices.indices()])
    }

    /// Combines `updates` into the rows that `indices` name.
    pub fn scatter(self, indices: Self, updates: Self, combine: Combine) -> Self {
        self.scatter_by(Indexing::default(), indices, updates, combine)
    }

    pub fn scatter_by(
        self,
        indexing: Indexing,
        indices: Self,
        updates: Self,
        combine: Combine,
    ) -> Self {
        self.ranked_prim(Prim::Scatter(indexing, combine), &[indices.indices(), updates])
    }

    /// These integers in a dtype that primitives take as indices.
    fn indices(self) -> Self {
        if self.dtype() == DType::I32 { self } else { self.cast(DType::I64) }
    }

    /// The positions at which a bool vector is true.
    pub fn nonzero(self) -> Self {
        self.ranked_prim(Prim::NonZero, &[])
    }

    /// Puts zeros before and after one axis.
    pub fn pad_axis(self, axis: usize, widths: [Self; 2]) -> Result<Self> {
        let mut all = vec![[self.site.int(0); 2]; self.rank()?];
        all[axis] = widths;
        self.pad(&all, self.site.zero(self.dtype()))
    }

    /// Puts copies of the scalar `value` before and after each axis.
    pub fn pad(self, widths: &[[Self; 2]], value: Self) -> Result<Self> {
        ensure!(widths.len() == self.rank()?, "the paddings do not fit {}", self.ty());
        let fixed = |side: usize| -> Option<Dims> {
            widths.iter().map(|pair| usize::try_from(pair[side].as_int()?).ok()).collect()
        };
        if let (Some(low), Some(high)) = (fixed(0), fixed(1)) {
            return Ok(self.ranked_prim(Prim::Pad { low, high }, &[value]));
        }
        widths.iter().enumerate().try_fold(self, |x, (axis, pair)| {
            let mut dims = x.dims()?;
            let [before, after] = pair.map(|width| {
                dims[axis] = width;
                (width.as_int() != Some(0)).then(|| value.broadcast(&dims))
            });
            let parts: Vec<_> = [before, Some(x), after].into_iter().flatten().collect();
            Ok(self.site.concat(&parts, axis))
        })
    }
}
