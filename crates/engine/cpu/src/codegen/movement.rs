//! Primitives that only move elements. Each is a view, or a copy from one strided window to another.

use anabranch_ir::{Combine, Prim, Value};
use anabranch_kernels::StridedCopy;
use cranelift_codegen::ir::{self as clif, InstBuilder};
use smallvec::SmallVec;

use super::Codegen;
use super::dense::{Dense, Scalars, Storage, TRUSTED, scalar_type};
use super::extent::{Extent, Extents, all_fixed};
use crate::runtime;

/// A part of a dense value: position `i` is its element `offset + sum(i * strides)`.
#[derive(Clone)]
pub struct Window {
    pub offset: Extent,
    pub strides: Extents,
}

impl Codegen<'_, '_> {
    pub(super) fn whole(&mut self, dims: &[Extent]) -> Window {
        Window { offset: Extent::ZERO, strides: self.strides(dims) }
    }

    /// The positions `start`, `start + stride`, ... along `axis`.
    pub(super) fn along(
        &mut self,
        dims: &[Extent],
        axis: usize,
        start: Extent,
        stride: isize,
    ) -> Window {
        let mut strides = self.strides(dims);
        let offset = self.times(start, strides[axis]);
        strides[axis] = self.times(strides[axis], Extent::Fixed(stride as i64));
        Window { offset, strides }
    }

    /// A value of dimensions `from`, seen as broadcast to `rank` axes.
    pub(super) fn stretched(&mut self, from: &[Extent], rank: usize) -> Window {
        let mut strides = Extents::from_elem(Extent::ZERO, rank - from.len());
        for (&dim, stride) in from.iter().zip(self.strides(from)) {
            let repeats = self.equal(dim, Extent::ONE);
            strides.push(self.choose(repeats, Extent::ZERO, stride));
        }
        Window { offset: Extent::ZERO, strides }
    }

    /// The offset of each position of a small window from its first, in row-major order.
    fn offsets(&mut self, dims: &[Extent], window: &Window) -> SmallVec<[Extent; 16]> {
        if dims.contains(&Extent::ZERO) {
            return SmallVec::new();
        }
        let mut offsets = SmallVec::from_elem(Extent::ZERO, 1);
        for (dim, &stride) in dims.iter().zip(&window.strides) {
            let steps: Extents =
                (0..dim.fixed().unwrap_or(0)).map(|i| self.times(i.into(), stride)).collect();
            let pairs =
                offsets.iter().flat_map(|&outer| steps.iter().map(move |&step| (outer, step)));
            offsets = pairs.map(|(outer, step)| self.plus(outer, step)).collect();
        }
        offsets
    }

    /// The register of each position of a small window, if that is known while compiling.
    fn register_indices(
        &mut self,
        dims: &[Extent],
        dense: &Dense,
        window: &Window,
    ) -> Option<SmallVec<[usize; 16]>> {
        let count = dense.registers()?.len();
        window
            .strides
            .iter()
            .chain([&window.offset])
            .all(|extent| matches!(extent, Extent::Fixed(_)))
            .then_some(())?;
        // An index out of range can only be in code that a failed check guards.
        let offsets = self.offsets(dims, window);
        let index =
            |offset: Extent| self.plus(window.offset, offset).fixed().filter(|&i| i < count);
        offsets.into_iter().map(index).collect()
    }

    /// The address, and the constant to add to it, of each position of a small window.
    fn addresses(
        &mut self,
        dims: &[Extent],
        dense: &Dense,
        window: &Window,
    ) -> SmallVec<[(clif::Value, i32); 16]> {
        let (first, size) = (self.element_address(dense, window.offset), dense.dtype.size().into());
        let offsets = self.offsets(dims, window);
        let address = |offset: Extent| match self.times(offset, size) {
            Extent::Fixed(bytes) if let Ok(bytes) = i32::try_from(bytes) => (first, bytes),
            bytes => {
                let bytes = self.word(bytes);
                (self.b.ins().iadd(first, bytes), 0)
            }
        };
        offsets.into_iter().map(address).collect()
    }

    /// The elements of a small window.
    pub(super) fn read(&mut self, dims: &[Extent], dense: &Dense, window: &Window) -> Scalars {
        if let (Some(indices), Some(scalars)) =
            (self.register_indices(dims, dense, window), dense.registers())
        {
            return indices.into_iter().map(|i| scalars[i]).collect();
        }
        if self.is_contiguous(dims, window)
            && let Some(count) = Self::unrollable(dims, dense.dtype)
        {
            let first = self.element_address(dense, window.offset);
            return self.load_all(dense.dtype, count, first);
        }
        let (addresses, ty) = (self.addresses(dims, dense, window), scalar_type(dense.dtype));
        addresses
            .into_iter()
            .map(|(base, offset)| self.b.ins().load(ty, TRUSTED, base, offset))
            .collect()
    }

    /// Combines `scalars` into a small window of a writable value.
    pub(super) fn write(
        &mut self,
        dims: &[Extent],
        dense: &mut Dense,
        window: &Window,
        mut scalars: Scalars,
        combine: Combine,
    ) {
        if let Some(op) = combine.binary() {
            let old = self.read(dims, dense, window);
            scalars = old
                .into_iter()
                .zip(scalars)
                .map(|(x, y)| self.binary(op, dense.dtype, x, y))
                .collect();
        }
        if let (Some(indices), Storage::Registers(all)) =
            (self.register_indices(dims, dense, window), &mut dense.storage)
        {
            return indices.into_iter().zip(scalars).for_each(|(i, scalar)| all[i] = scalar);
        }
        *dense = self.spilled(dense);
        if self.is_contiguous(dims, window) {
            let first = self.element_address(dense, window.offset);
            return self.store_all(&scalars, first);
        }
        for ((base, offset), scalar) in self.addresses(dims, dense, window).into_iter().zip(scalars)
        {
            self.b.ins().store(TRUSTED, scalar, base, offset);
        }
    }

    /// Whether a window's elements are known to follow each other in memory.
    fn is_contiguous(&mut self, dims: &[Extent], window: &Window) -> bool {
        let dense = self.strides(dims);
        (0..dims.len()).all(|axis| dims[axis] == Extent::ONE || window.strides[axis] == dense[axis])
    }

    /// Copies between windows of dimensions `dims`, into a writable value.
    pub(super) fn copy(
        &mut self,
        dims: &[Extent],
        (from, source): (&Dense, &Window),
        (to, target): (&mut Dense, &Window),
    ) {
        if Self::unrollable(dims, from.dtype).is_some() {
            let scalars = self.read(dims, from, source);
            return self.write(dims, to, target, scalars, Combine::Set);
        }
        *to = self.spilled(to);
        let contiguous = self.is_contiguous(dims, source) && self.is_contiguous(dims, target);
        if let Some(scalars) = from.registers().filter(|_| contiguous && dims == &from.dims[..]) {
            let first = self.element_address(to, target.offset);
            return self.store_all(scalars, first);
        }
        let (read, written) =
            (self.element_address(from, source.offset), self.element_address(to, target.offset));
        let size = from.dtype.size();
        if contiguous {
            let count = self.product(dims);
            let bytes = self.times(count, size.into());
            let args = [written, read, self.word(bytes)];
            self.call_native(runtime::copy_bytes as *const u8, &args, None);
            return;
        }
        let steps = |extents: &[Extent]| -> Option<SmallVec<[isize; 4]>> {
            extents
                .iter()
                .map(|extent| if let Extent::Fixed(n) = *extent { Some(n as isize) } else { None })
                .collect()
        };
        let planned = all_fixed(dims).zip(steps(&source.strides).zip(steps(&target.strides)));
        let planned = planned.map(|(dims, (from, to))| StridedCopy::new(size, &dims, &from, &to));
        let mut inputs = Scalars::from_slice(&[read, written]);
        if planned.is_none() {
            inputs.extend(
                dims.iter()
                    .chain(&source.strides)
                    .chain(&target.strides)
                    .map(|&extent| self.word(extent)),
            );
        }
        let rank = dims.len();
        self.call(&inputs, 0, move |cx, words| {
            let (from, to) = (words.next() as *const u8, words.next() as *mut u8);
            let copy = match &planned {
                Some(copy) => copy,
                None => &StridedCopy::new(
                    size,
                    words.take(rank),
                    bytemuck::cast_slice(words.take(rank)),
                    bytemuck::cast_slice(words.take(rank)),
                ),
            };
            // SAFETY: both windows were checked to lie in their values, and the target is unshared.
            unsafe { copy.run_unchecked(cx.team, from, to) };
            Ok(())
        });
    }

    /// A value that [`copy`](Self::copy) and [`write`](Self::write) can fill to make `result`.
    pub(super) fn blank(&mut self, result: Value, dims: Extents) -> Dense {
        let layout = self.layout(result);
        let Some(count) = layout.registers() else { return self.allocate(layout.dtype, dims) };
        let filler = self.scalar_from_bits(scalar_type(layout.dtype), 0);
        Dense {
            dtype: layout.dtype,
            dims,
            storage: Storage::Registers(Scalars::from_elem(filler, count)),
        }
    }

    /// Makes `result` of a window of `source`: a view where that is safe, and otherwise a copy.
    /// `dims` are the window's, which may differ from the result's `shape` by axes of size 1.
    pub(super) fn define_window(
        &mut self,
        result: Value,
        shape: Extents,
        source: Value,
        dims: &[Extent],
        window: &Window,
    ) -> Option<()> {
        let from = self.dense(source);
        // A view that is alive when its source is next updated makes that update copy everything.
        let invariant = self.scopes.len() > 1
            && self
                .scopes
                .last()
                .is_some_and(|scope| self.depth_of(source) <= scope.invariant_depth);
        let viewable = self.unit.brief_views.contains(&result)
            || (!self.is_exclusive(&from) && (invariant || !self.unit.buffers.is_updated(source)));
        if let Storage::Memory { block, .. } = from.storage
            && viewable
            && !self.in_registers(result)
            && self.is_contiguous(dims, window)
        {
            let storage =
                Storage::Memory { block, data: self.element_address(&from, window.offset) };
            return self.define_view(
                result,
                source,
                Dense { dtype: from.dtype, dims: shape, storage },
            );
        }
        let (mut to, target) = (self.blank(result, shape), self.whole(dims));
        self.copy(dims, (&from, window), (&mut to, &target));
        self.define_dense(result, to)
    }

    pub(super) fn relabel(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        let (from, to) = (self.layout(args[0]), self.layout(result));
        let same_kind = from.dtype == to.dtype && (!to.is_list || from.dims[1..] == to.dims[1..]);
        (same_kind && self.has_readable_sizes(prim, args)).then_some(())?;
        let view = Dense { dims: self.result_dims(prim, args, result), ..self.dense(args[0]) };
        self.define_view(result, args[0], view)
    }

    pub(super) fn rearrange(&mut self, prim: &Prim, args: &[Value], result: Value) -> Option<()> {
        self.has_readable_sizes(prim, args).then_some(())?;
        let (from, dims) = (self.dims(args[0]), self.result_dims(prim, args, result));
        let window = match prim {
            Prim::Transpose(permutation) => {
                let strides = self.strides(&from);
                Window {
                    offset: Extent::ZERO,
                    strides: permutation.iter().map(|&axis| strides[axis]).collect(),
                }
            }
            Prim::Slice { axis, stride } => {
                let start = self.index(args[1])?;
                self.along(&from, *axis, start, *stride)
            }
            _ => self.stretched(&from, dims.len()),
        };
        self.define_window(result, dims.clone(), args[0], &dims, &window)
    }

    pub(super) fn concat(
        &mut self,
        prim: &Prim,
        axis: usize,
        args: &[Value],
        result: Value,
    ) -> Option<()> {
        let dims = self.result_dims(prim, args, result);
        // Appending to a value that nothing else needs leaves its elements where they are.
        let appends = dims[axis].fixed().is_none()
            && dims[..axis].iter().all(|&dim| dim == Extent::ONE)
            && self.is_last_use(args[0]);
        let (mut to, mut start, rest) = if appends {
            let first = self.take_dense(args[0]);
            let start = first.dims[axis];
            (Dense { dims: dims.clone(), ..self.writable(first, &dims) }, start, &args[1..])
        } else {
            (self.blank(result, dims.clone()), Extent::ZERO, args)
        };
        for &arg in rest {
            let part = self.dense(arg);
            let (source, target) = (self.whole(&part.dims), self.along(&dims, axis, start, 1));
            self.copy(&part.dims, (&part, &source), (&mut to, &target));
            start = self.plus(start, part.dims[axis]);
        }
        self.define_dense(result, to)
    }

    pub(super) fn pad(
        &mut self,
        prim: &Prim,
        low: &[usize],
        args: &[Value],
        result: Value,
    ) -> Option<()> {
        let (x, value, dims) =
            (self.dense(args[0]), self.dense(args[1]), self.result_dims(prim, args, result));
        let (mut to, mut target, everywhere) =
            (self.blank(result, dims.clone()), self.whole(&dims), self.stretched(&[], dims.len()));
        self.copy(&dims, (&value, &everywhere), (&mut to, &target));
        for (&low, &stride) in low.iter().zip(&target.strides) {
            let skipped = self.times(low.into(), stride);
            target.offset = self.plus(target.offset, skipped);
        }
        let source = self.whole(&x.dims);
        self.copy(&x.dims, (&x, &source), (&mut to, &target));
        self.define_dense(result, to)
    }

    /// Zeroes `count` elements of a writable value in memory, from `offset` on.
    pub(super) fn zero(&mut self, dense: &Dense, offset: Extent, count: Extent) {
        let bytes = self.times(count, dense.dtype.size().into());
        let args = [self.element_address(dense, offset), self.word(bytes)];
        self.call_native(runtime::zero_bytes as *const u8, &args, None);
    }

    pub(super) fn define_zeros(&mut self, result: Value, dims: Extents) -> Option<()> {
        let zeros = self.blank(result, dims);
        if zeros.registers().is_none() {
            let count = self.product(&zeros.dims);
            self.zero(&zeros, Extent::ZERO, count);
        }
        self.define_dense(result, zeros)
    }

    pub(super) fn zeros_like(&mut self, x: Value, result: Value) -> Option<()> {
        let dims = self.dims(x);
        self.define_zeros(result, dims)
    }

    /// Gives `result`, an int64 vector, these sizes.
    pub(super) fn define_sizes(&mut self, result: Value, sizes: &[Extent]) -> Option<()> {
        let scalars = sizes.iter().map(|&size| self.word(size)).collect();
        let dims = if self.layout(result).dims.is_empty() {
            Extents::new()
        } else {
            Extents::from_elem(sizes.len().into(), 1)
        };
        self.define_dense(
            result,
            Dense {
                dtype: anabranch_tensor::DType::I64,
                dims,
                storage: Storage::Registers(scalars),
            },
        )
    }

    pub(super) fn shape(&mut self, x: Value, result: Value) -> Option<()> {
        let dims = self.dims(x);
        self.define_sizes(result, &dims)
    }
}
