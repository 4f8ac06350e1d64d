//! Reads and in-place updates at positions that are known only at run time.

use anabranch_ir::{Combine, Indexing, Prim, Value};
use anabranch_kernels::{self as kernels, Indices};
use anabranch_tensor::DType;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;

use super::dense::Dense;
use super::extent::{Extent, Extents};
use super::{Codegen, has_code};
use crate::form::is_scalar;
use crate::runtime::View;
use crate::runtime::rows::{Picks, Update, all_below, around};

/// # Safety
/// The view is live, and holds integers of this dtype.
unsafe fn indices(view: View, dtype: DType) -> Indices {
    // SAFETY: the caller's promise.
    unsafe {
        if dtype == DType::I32 {
            Indices::I32(view.elements())
        } else {
            Indices::I64(view.elements())
        }
    }
}

/// `dims` with `len` along `axis`.
fn resized(dims: &[Extent], axis: usize, len: Extent) -> Extents {
    let mut dims = Extents::from_slice(dims);
    dims[axis] = len;
    dims
}

impl Codegen<'_, '_> {
    /// The operand that the current instruction updates, ready to be written.
    pub(super) fn take_writable(&mut self, value: Value) -> Dense {
        let dense = self.take_dense(value);
        let room = dense.dims.clone();
        self.writable(dense, &room)
    }

    /// Combines `update` into positions `start`, `start + stride`, ... along `axis` of `x`, all of
    /// which exist. `update` has as many axes as `x`.
    pub(super) fn update(
        &mut self,
        x: &mut Dense,
        (axis, start, stride): (usize, Extent, isize),
        update: &Dense,
        combine: Combine,
    ) {
        let (source, target) = (self.whole(&update.dims), self.along(&x.dims, axis, start, stride));
        if combine == Combine::Set {
            return self.copy(&update.dims, (update, &source), (x, &target));
        }
        if Self::unrollable(&update.dims, x.dtype).is_some() && has_code(&Prim::Accumulate, x.dtype)
        {
            let scalars = self.read(&update.dims, update, &source);
            return self.write(&update.dims, x, &target, scalars, combine);
        }
        let (dtype, combine) =
            (x.dtype, Update::of(x.dtype, combine).expect("the caller checked").run);
        *x = self.spilled(x);
        self.call_on([x, update], [start], move |_, [x, update], [start]| {
            // SAFETY: `x` is unshared, and both hold this dtype.
            let (to, from) = unsafe { (x.bytes_mut(dtype), update.bytes(dtype)) };
            let (whole, part) = (around(x.dims, axis), around(update.dims, axis));
            let row = whole.inner * dtype.size();
            let run = if stride == 1 { part.len } else { 1 };
            for (i, from) in from.chunks((row * run).max(1)).enumerate() {
                let (slab, step) = (i * run / part.len, i * run % part.len);
                let position = slab * whole.len + start.wrapping_add_signed(step as isize * stride);
                combine(&mut to[position * row..][..from.len()], from);
            }
            Ok(0)
        });
    }

    pub(super) fn update_slice(
        &mut self,
        prim: &Prim,
        (axis, stride): (usize, isize),
        combine: Combine,
        args: &[Value],
        result: Value,
    ) -> Option<()> {
        Update::of(self.layout(result).dtype, combine)?;
        let (start, update) = (self.index(args[2])?, self.dense(args[1]));
        self.result_dims(prim, args, result);
        let mut x = self.take_writable(args[0]);
        self.update(&mut x, (axis, start, stride), &update, combine);
        self.define_dense(result, x)
    }

    /// The indices, checked against `len` unless lenient, if each is to get its own code.
    fn few_indices(
        &mut self,
        indexing: Indexing,
        indices: Value,
        len: Extent,
        picked: Value,
    ) -> Option<Extents> {
        let single = self.layout(indices).registers()? == 1;
        let small = self.in_registers(picked) && is_scalar(self.layout(picked).dtype);
        (indexing.batch_dims == 0 && (single || small)).then_some(())?;
        if self.layout(indices).dims.is_empty() && !indexing.lenient {
            return Some(Extents::from_elem(self.checked_index(indices, len)?, 1));
        }
        let indices = self.integers(indices)?;
        if !indexing.lenient {
            indices.iter().for_each(|&index| self.require_below(index, len));
        }
        Some(indices)
    }

    pub(super) fn gather(
        &mut self,
        prim: &Prim,
        indexing: Indexing,
        args: &[Value],
        result: Value,
    ) -> Option<()> {
        let (axis, from, dims) =
            (indexing.axis, self.dims(args[0]), self.result_dims(prim, args, result));
        if !indexing.lenient
            && let Some(indices) = self.few_indices(indexing, args[1], from[axis], result)
        {
            if dims.is_empty() && self.unit.only_checked.contains(&result) {
                return self.define_zeros(result, dims);
            }
            // The result's dimensions may be known better than the operand's.
            let after = dims.len() - (from.len() - axis - 1);
            let row: Extents = [&dims[..axis], &[Extent::ONE], &dims[after..]]
                .into_iter()
                .flatten()
                .copied()
                .collect();
            if let [index] = indices[..] {
                let window = self.along(&from, axis, index, 1);
                return self.define_window(result, dims, args[0], &row, &window);
            }
            let (x, mut to) = (self.dense(args[0]), self.blank(result, dims));
            for (i, &index) in indices.iter().enumerate() {
                let source = self.along(&from, axis, index, 1);
                let target =
                    self.along(&resized(&row, axis, indices.len().into()), axis, i.into(), 1);
                self.copy(&row, (&x, &source), (&mut to, &target));
            }
            return self.define_dense(result, to);
        }
        let (x, picks, out) = (self.dense(args[0]), self.dense(args[1]), self.output(result, dims));
        let (dtype, index_dtype) = (x.dtype, picks.dtype);
        let valid = self.call_on([&x, &picks, &out], [], move |cx, [x, picks, out], []| {
            // SAFETY: the views hold these dtypes, and `out` is new.
            let (from, picks, to) =
                unsafe { (x.bytes(dtype), indices(picks, index_dtype), out.bytes_mut(dtype)) };
            let axes = around(x.dims, axis);
            if indexing.batch_dims == 0 && !indexing.lenient && !to.is_empty() {
                let outcome = kernels::gather(cx.team, dtype.size(), axes, from, picks, to);
                return Ok(outcome.is_ok().into());
            }
            Picks { dims: x.dims, indices: picks, indexing }.gather(dtype, from, to);
            Ok((indexing.lenient || all_below(picks, axes.len)).into())
        });
        self.require(valid);
        self.define_dense(result, out)
    }

    pub(super) fn scatter(
        &mut self,
        prim: &Prim,
        indexing: Indexing,
        combine: Combine,
        args: &[Value],
        result: Value,
    ) -> Option<()> {
        let (axis, dtype) = (indexing.axis, self.layout(result).dtype);
        let update = Update::of(dtype, combine)?;
        let (dims, updates) = (self.dims(args[0]), self.dense(args[2]));
        self.result_dims(prim, args, result);
        if let Some(indices) = self.few_indices(indexing, args[1], dims[axis], args[2]) {
            let after = updates.dims.len() - (dims.len() - axis - 1);
            let row: Extents = [&updates.dims[..axis], &[Extent::ONE], &updates.dims[after..]]
                .into_iter()
                .flatten()
                .copied()
                .collect();
            let mut x = self.take_writable(args[0]);
            for (i, &index) in indices.iter().enumerate() {
                let mut part = Dense { dims: row.clone(), ..updates.clone() };
                if indices.len() > 1 {
                    let source =
                        self.along(&resized(&row, axis, indices.len().into()), axis, i.into(), 1);
                    part.storage =
                        super::dense::Storage::Registers(self.read(&row, &updates, &source));
                }
                if !indexing.lenient {
                    self.update(&mut x, (axis, index, 1), &part, combine);
                    continue;
                }
                // In memory, `x` is the same whether the update is made or not.
                x = self.spilled(&x);
                let exists = self.holds(index, IntCC::UnsignedLessThan, dims[axis]);
                let (exists, inside, after) =
                    (self.word(exists), self.b.create_block(), self.b.create_block());
                self.b.ins().brif(exists, inside, &[], after, &[]);
                self.b.switch_to_block(inside);
                self.update(&mut x, (axis, index, 1), &part, combine);
                self.b.ins().jump(after, &[]);
                self.b.switch_to_block(after);
            }
            return self.define_dense(result, x);
        }
        let picks = self.dense(args[1]);
        let index_dtype = picks.dtype;
        if !indexing.lenient {
            let valid = self.call_on([&picks], [dims[axis]], move |_, [picks], [len]| {
                // SAFETY: the view holds this dtype.
                let picks = unsafe { indices(picks, index_dtype) };
                Ok(all_below(picks, len).into())
            });
            self.require(valid);
        }
        let x = self.take_writable(args[0]);
        let x = self.spilled(&x);
        self.call_on([&x, &picks, &updates], [], move |_, [x, picks, updates], []| {
            // SAFETY: the views hold these dtypes, and `x` is unshared.
            let (to, picks, from) =
                unsafe { (x.bytes_mut(dtype), indices(picks, index_dtype), updates.bytes(dtype)) };
            (update.scatter)(to, from, Picks { dims: x.dims, indices: picks, indexing });
            Ok(0)
        });
        self.define_dense(result, x)
    }

    pub(super) fn non_zero(&mut self, mask: Value, result: Value) -> Option<()> {
        let mask = self.dense(mask);
        let mut out = self.allocate(DType::I64, mask.dims.clone());
        out.dims[0] = self.call_on([&mask, &out], [], |_, [mask, out], []| {
            // SAFETY: the views hold bools and int64s, and `out` is new.
            Ok(unsafe { kernels::nonzero(mask.elements(), out.elements_mut()) })
        });
        self.define_dense(result, out)
    }
}
