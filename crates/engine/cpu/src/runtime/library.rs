//! From the views that compiled code passes to the calls that the kernels take.

use std::sync::Arc;

use anabranch_ir::{ConvSpec, Reduction};
use anabranch_kernels as kernels;
use anabranch_kernels::{Axes, Batch, Conv, Factor, Matrix, Number, Window};
use anabranch_team::Team;
use anabranch_tensor::{DType, Dims, Result, strides};
use smallvec::SmallVec;

use super::weights::Weights;
use super::{Context, View};

/// When the packed copy of a product's weights can be used again.
pub enum Reuse<P> {
    Never,
    /// The weights are a constant.
    Always(Arc<Weights<P>>),
    /// The weights stay the same for as long as the epoch that compiled code passes does.
    InEpoch {
        slot: usize,
    },
}

impl<P: Default + Send + 'static> Reuse<P> {
    /// The packed weights, if packing pays. Within an epoch it does from the second use on.
    #[inline]
    pub fn packed<'a>(
        &'a self,
        cx: &'a mut Context,
        epoch: usize,
        pack: impl FnOnce(&mut P),
    ) -> Option<&'a P> {
        match self {
            Self::Never => None,
            Self::Always(weights) => Some(weights.packed.get_or_init(|| {
                let mut packed = P::default();
                pack(&mut packed);
                weights.source.page_out();
                packed
            })),
            Self::InEpoch { slot } => {
                let slot = &mut cx.packed[*slot];
                if slot.epoch != epoch {
                    (slot.epoch, slot.is_current) = (epoch, false);
                    return None;
                }
                let packed =
                    slot.packed.get_or_insert_with(|| Box::new(P::default())).downcast_mut()?;
                if !std::mem::replace(&mut slot.is_current, true) {
                    pack(packed);
                }
                Some(packed)
            }
        }
    }
}

pub struct MatMul<T: Factor> {
    pub transpose_a: bool,
    pub transpose_b: bool,
    pub reuse: Reuse<T::Packed>,
}

impl<T: Factor> MatMul<T> {
    /// # Safety
    /// The views hold `T`s, their shapes agree, and `out` is new.
    pub unsafe fn run(&self, cx: &mut Context, epoch: usize, views @ [a, b, out]: [View; 3]) {
        // SAFETY: the caller's promise.
        let (left, right, team) = unsafe { (a.elements::<T>(), b.elements::<T>(), cx.team) };
        let ([a_rows, a_columns], [b_rows, b_columns]) = (sides(a.dims), sides(b.dims));
        let shares_weights = right.len() == b_rows * b_columns
            && (!self.transpose_a || left.len() == a_rows * a_columns);
        if !shares_weights || left.is_empty() || right.is_empty() {
            let transposes = [self.transpose_a, self.transpose_b];
            // SAFETY: the caller's promise.
            return unsafe { products::<T>(team, transposes, views, kernels::batch_matmul) };
        }
        // The batch is just more rows.
        let rows =
            Matrix::new(left, left.len() / a_columns, a_columns).transposed_if(self.transpose_a);
        let weights = Matrix::new(right, b_rows, b_columns).transposed_if(self.transpose_b);
        // SAFETY: the caller's promise.
        let out = unsafe { out.elements_mut::<T>() };
        let packed = self.reuse.packed(cx, epoch, |into| T::pack(team, weights, into));
        T::matmul(team, rows, weights, packed, out);
    }
}

/// The rows and the columns of each matrix in a batch.
fn sides(dims: &[usize]) -> [usize; 2] {
    [dims[dims.len() - 2], dims[dims.len() - 1]]
}

/// Multiplies matrices whose batches broadcast, by as few calls of `kernel` as can be.
///
/// # Safety
/// The views hold `T`s, their shapes agree, and `out` is new.
pub unsafe fn products<T: Number>(
    team: &Team,
    transposes: [bool; 2],
    [a, b, out]: [View; 3],
    kernel: fn(&Team, Batch, Matrix<T>, Matrix<T>, &mut [T]),
) {
    // SAFETY: the caller's promise.
    let (factors, product) =
        unsafe { ([a.elements::<T>(), b.elements()], out.elements_mut::<T>()) };
    if product.is_empty() || factors[0].is_empty() {
        return product.fill(T::zero());
    }
    let (dims, batch) = ([a.dims, b.dims], &out.dims[..out.dims.len() - 2]);
    let (sizes, count) = (dims.map(|it| sides(it)[0] * sides(it)[1]), batch.iter().product());
    let matrix = |side: usize, number: usize| {
        let [rows, columns] = sides(dims[side]);
        Matrix::new(&factors[side][number * sizes[side]..], rows, columns)
            .transposed_if(transposes[side])
    };
    let step = |side: usize| {
        [0, sizes[side]]
            .into_iter()
            .find(|step| factors[side].len() == sizes[side] + step * (count - 1))
    };
    if let (Some(a_step), Some(b_step)) = (step(0), step(1)) {
        return kernel(team, Batch { count, a_step, b_step }, matrix(0, 0), matrix(1, 0), product);
    }
    for (i, product) in product.chunks_mut(out.len() / count).enumerate() {
        let [a, b] =
            [0, 1].map(|it| matrix(it, broadcast_index(i, batch, &dims[it][..dims[it].len() - 2])));
        kernel(team, Batch { count: 1, a_step: 0, b_step: 0 }, a, b, product);
    }
}

/// The position in a tensor of shape `from` that position `index` of its broadcast to `to` reads.
fn broadcast_index(mut index: usize, to: &[usize], from: &[usize]) -> usize {
    let mut position = 0;
    for ((size, own), stride) in
        to.iter().rev().zip(from.iter().rev()).zip(strides(from).iter().rev())
    {
        position += index % size % own * stride;
        index /= size;
    }
    position
}

/// The convolution of an image by a filter whose shapes have been checked.
pub fn conv(spec: &ConvSpec, image: &[usize], filter: &[usize]) -> Conv {
    let padding = [0, 1].map(|axis| {
        let (output, before) = spec.extent(axis, image[1 + axis], filter[axis]).unwrap_or_default();
        let covered = output.saturating_sub(1) * spec.strides[axis]
            + (filter[axis] - 1) * spec.dilations[axis]
            + 1;
        [before, covered.saturating_sub(image[1 + axis] + before)]
    });
    let window = Window {
        batch: image[0],
        input: [image[1], image[2]],
        size: [filter[0], filter[1]],
        strides: spec.strides,
        dilations: spec.dilations,
        padding,
    };
    Conv { window, in_channels: image[3], out_channels: filter[3], groups: image[3] / filter[2] }
}

pub type ConvGradient<T> = fn(&Team, &Conv, &[T], &[T], &mut [T]);

pub fn reduction(op: Reduction) -> kernels::Reduction {
    match op {
        Reduction::Sum => kernels::Reduction::Sum,
        Reduction::Prod => kernels::Reduction::Product,
        Reduction::Max => kernels::Reduction::Max,
        Reduction::Min => kernels::Reduction::Min,
    }
}

/// Reduces the axes for which `is_reduced` holds, one run of neighbouring axes at a time.
///
/// # Safety
/// The views hold `T`s of this dtype, their shapes agree, and `out` is new.
pub unsafe fn reduce<T: Number>(
    cx: &mut Context,
    dtype: DType,
    op: Reduction,
    is_reduced: impl Fn(usize) -> bool,
    [x, out]: [View; 2],
) -> Result<()> {
    let op = reduction(op);
    let (mut runs, mut reduced) = (Dims::new(), SmallVec::<[usize; 2]>::new());
    let mut previous = None;
    for (axis, &size) in x.dims.iter().enumerate().filter(|(_, size)| **size != 1) {
        if previous.replace(is_reduced(axis)) != Some(is_reduced(axis)) {
            reduced.extend(is_reduced(axis).then_some(runs.len()));
            runs.push(1);
        }
        let last = runs.len() - 1;
        runs[last] *= size;
    }
    // SAFETY: the caller's promise.
    let (mut input, out) = unsafe { (x.elements::<T>(), out.elements_mut::<T>()) };
    let Some(last) = reduced.pop() else {
        out.copy_from_slice(input);
        return Ok(());
    };
    let mut partials = SmallVec::<[_; 2]>::new();
    for run in reduced {
        let axes = super::rows::around(&runs, run);
        runs[run] = 1;
        let (block, bytes) = cx.heap.allocate_tensor(dtype, &runs)?;
        let partial = bytemuck::cast_slice_mut(bytes);
        kernels::reduce(op, axes, input, partial);
        partials.push(block);
        input = partial;
    }
    let axes: Axes = super::rows::around(&runs, last);
    kernels::reduce(op, axes, input, out);
    // SAFETY: these were allocated above, and are no longer read.
    partials.into_iter().for_each(|block| unsafe { cx.heap.release(block) });
    Ok(())
}
