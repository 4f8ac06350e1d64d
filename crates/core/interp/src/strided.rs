//! The one loop behind data movement, binary ops and reductions: combining a strided view of one
//! tensor into a strided view of another.

use anabranch_ir::Binary;
use anabranch_tensor::{Bytes, DType, Result, Tensor, dispatch, memory, strides};
use smallvec::{SmallVec, smallvec};

use crate::scalar::Scalar;

/// Where each position of a block lies among a tensor's elements.
#[derive(Clone)]
pub struct View {
    pub offset: isize,
    pub steps: SmallVec<[isize; 4]>,
}

impl View {
    /// A whole tensor of these dimensions.
    pub fn dense(dims: &[usize]) -> Self {
        Self { offset: 0, steps: strides(dims).iter().map(|&stride| stride as isize).collect() }
    }

    /// A tensor of these dimensions, broadcast to a block of `rank` axes.
    pub fn broadcast(dims: &[usize], rank: usize) -> Self {
        let own = Self::dense(dims).steps.into_iter().zip(dims);
        let mut steps = smallvec![0; rank - dims.len()];
        steps.extend(own.map(|(step, &dim)| if dim == 1 { 0 } else { step }));
        Self { offset: 0, steps }
    }

    /// Every `stride`th position along `axis`, from `start`. An empty or one-element slice may
    /// have any start or stride, so these wrap rather than overflow.
    pub fn sliced(mut self, axis: usize, start: isize, stride: isize) -> Self {
        self.offset = self.offset.wrapping_add(start.wrapping_mul(self.steps[axis]));
        self.steps[axis] = self.steps[axis].wrapping_mul(stride);
        self
    }
}

/// `len` pairs of positions, one in the target and one in the source.
#[derive(Clone, Copy)]
pub struct Run {
    pub starts: [isize; 2],
    pub steps: [isize; 2],
    pub len: usize,
}

impl Run {
    /// Each position in the target, with that in the source.
    fn pairs(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.len as isize)
            .map(move |i| [0, 1].map(|k| (self.starts[k] + i * self.steps[k]) as usize))
    }
}

/// Calls its argument with each of a series of runs.
pub type Runs<'a> = &'a dyn Fn(&mut dyn FnMut(Run));

/// Combines a block of `source` into a block of `target`. Without an `op` it copies.
pub fn combine(
    (target, to): (&mut Tensor, &View),
    (source, from): (&Tensor, &View),
    block: &[usize],
    op: Option<Binary>,
) -> Result<()> {
    combine_runs(target, source, op, &|visit| each_run(block, to, from, visit))
}

pub fn combine_runs(
    target: &mut Tensor,
    source: &Tensor,
    op: Option<Binary>,
    runs: Runs,
) -> Result<()> {
    if source.dtype() == DType::String {
        return combine_strings(target, source.data()?, op, runs);
    }
    dispatch!(source.dtype(), T => combine_elements::<T>(target.data_mut()?, source.data()?, op, runs));
    Ok(())
}

/// Strings have memory of their own, of which a broadcast or a gather can ask for any amount.
fn combine_strings(
    target: &mut Tensor,
    source: &[Bytes],
    op: Option<Binary>,
    runs: Runs,
) -> Result<()> {
    let (mut wanted, mut added, mut removed) = (0usize, 0, 0);
    runs(&mut |run| {
        run.pairs().for_each(|[_, from]| wanted = wanted.saturating_add(source[from].len()))
    });
    memory::ensure_room(wanted)?;
    let (strings, op) = (target.data_mut::<Bytes>()?, op.map(Bytes::binary));
    runs(&mut |run| {
        for [to, from] in run.pairs() {
            let (old, new) = (std::mem::take(&mut strings[to]), source[from].clone());
            removed += old.len();
            strings[to] = if let Some(op) = op { op(old, new) } else { new };
            added += strings[to].len();
        }
    });
    target.count_text(added, removed);
    Ok(())
}

fn combine_elements<T: Scalar>(target: &mut [T], source: &[T], op: Option<Binary>, runs: Runs) {
    let op = op.map(T::binary);
    runs(&mut |Run { starts: [mut to, mut from], steps, len }| {
        if op.is_none() && steps == [1, 1] {
            return target[to as usize..][..len].clone_from_slice(&source[from as usize..][..len]);
        }
        for _ in 0..len {
            let (old, new) = (&mut target[to as usize], &source[from as usize]);
            *old =
                if let Some(op) = op { op(std::mem::take(old), new.clone()) } else { new.clone() };
            (to, from) = (to + steps[0], from + steps[1]);
        }
    });
}

/// Visits a block in row-major order, in runs that are as long as both views allow.
pub fn each_run(block: &[usize], to: &View, from: &View, visit: &mut dyn FnMut(Run)) {
    if block.contains(&0) {
        return;
    }
    let mut axes = SmallVec::<[(usize, [isize; 2]); 4]>::new();
    for (axis, &len) in block.iter().enumerate().filter(|(_, len)| **len > 1) {
        let steps = [to.steps[axis], from.steps[axis]];
        match axes.last_mut() {
            Some(outer) if outer.1 == steps.map(|step| step * len as isize) => {
                *outer = (outer.0 * len, steps)
            }
            _ => axes.push((len, steps)),
        }
    }
    let (len, steps) = axes.pop().unwrap_or((1, [1, 1]));
    repeat_over(&axes, Run { starts: [to.offset, from.offset], steps, len }, visit);
}

fn repeat_over(axes: &[(usize, [isize; 2])], mut run: Run, visit: &mut dyn FnMut(Run)) {
    let [(len, steps), inner @ ..] = axes else { return visit(run) };
    for _ in 0..*len {
        repeat_over(inner, run, visit);
        run.starts = [run.starts[0] + steps[0], run.starts[1] + steps[1]];
    }
}

/// The numbers of elements before, along and after `axis`.
pub fn around(dims: &[usize], axis: usize) -> [usize; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}
