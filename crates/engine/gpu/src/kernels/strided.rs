//! One step applied all over some dimensions, as a nest whose sizes are all params.

use std::slice::from_ref;

use anabranch_ir::{Prim, Reduction};
use anabranch_plan::{Affine, Axis, Loops, Size, Store, Term};
use anabranch_tensor::{DType, Dims, Result, strides};
use smallvec::SmallVec;

use super::nest::Launch;
use crate::device::{Array, Stream};

/// Where in an array each position of some dimensions is.
pub struct View {
    pub start: usize,
    pub steps: Dims,
}

impl View {
    pub fn dense(dims: &[usize]) -> Self {
        Self { start: 0, steps: strides(dims) }
    }

    /// Of an array whose own dimensions broadcast to `dims`.
    pub fn broadcast(own: &[usize], dims: &[usize]) -> Self {
        let mut steps = Dims::from_elem(0, dims.len() - own.len());
        steps
            .extend(strides(own).iter().zip(own).map(|(&step, &dim)| step * usize::from(dim != 1)));
        Self { start: 0, steps }
    }
}

/// What makes the target's elements.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Copy,
    /// The offset of each.
    Count,
    /// An elementwise primitive, and its failure code.
    Apply(&'a Prim, usize),
    Reduce(Reduction, &'a [usize]),
    /// For the position of a maximum or minimum along an axis.
    Search(Reduction, usize),
}

impl Step<'_> {
    fn reduced_axes(&self) -> &[usize] {
        match self {
            Self::Reduce(_, axes) => axes,
            Self::Search(_, axis) => from_ref(axis),
            Self::Copy | Self::Count | Self::Apply(..) => &[],
        }
    }
}

pub fn copy(stream: &mut Stream, x: &Array, view: View, dims: &[usize]) -> Result<Array> {
    let result = stream.allocate(x.dtype(), dims)?;
    walk(stream, Step::Copy, dims, &[(x, view)], (&result, View::dense(dims)))?;
    Ok(result)
}

/// The result has the dtype of `x`, unless one is given.
pub fn reduce(
    stream: &mut Stream,
    step: Step,
    x: &Array,
    dtype: Option<DType>,
    dims: &[usize],
) -> Result<Array> {
    let (result, mut kept) =
        (stream.allocate(dtype.unwrap_or(x.dtype()), dims)?, Dims::from(x.dims()));
    step.reduced_axes().iter().for_each(|&axis| kept[axis] = 1);
    let (source, target) = (View::dense(x.dims()), View::broadcast(&kept, x.dims()));
    walk(stream, step, x.dims(), &[(x, source)], (&result, target))?;
    Ok(result)
}

pub fn walk(
    stream: &mut Stream,
    step: Step,
    dims: &[usize],
    sources: &[(&Array, View)],
    target: (&Array, View),
) -> Result<()> {
    let operands = || sources.iter().chain([&target]);
    let is_reduced = |axis: usize| step.reduced_axes().contains(&axis);
    // The innermost of each run of axes that every view walks as one, and the run's extent.
    let (mut runs, mut extents) = (Dims::new(), Dims::new());
    for axis in (0..dims.len()).filter(|&axis| dims[axis] != 1) {
        let continues = |&mut outer: &mut usize| {
            is_reduced(outer) == is_reduced(axis)
                && operands().all(|(_, view)| view.steps[outer] == view.steps[axis] * dims[axis])
        };
        let joins = runs.last_mut().is_some_and(continues);
        let outer = if joins { runs.pop().and(extents.pop()) } else { None };
        runs.push(axis);
        extents.push(outer.unwrap_or(1) * dims[axis]);
    }

    let mut unknowns = SmallVec::<[usize; 16]>::new();
    let mut size = |size: usize, likely_fixed: usize| {
        if size <= likely_fixed {
            return Size::from(size);
        }
        unknowns.push(size);
        Size::unknown(unknowns.len() - 1)
    };
    let axis = |(&axis, &extent): (&usize, &usize)| Axis {
        extent: size(extent, 0),
        reduced: is_reduced(axis),
    };
    let axes: Vec<_> = runs.iter().zip(&extents).map(axis).collect();
    let mut affine = |view: &View| Affine {
        start: size(view.start, 0),
        steps: runs.iter().map(|&axis| size(view.steps[axis], 1)).collect(),
    };
    let load = |(input, (array, view)): (usize, &(&Array, View))| {
        (Term::Load { input, offset: affine(view), guard: None }, array.dtype())
    };
    let mut terms: Vec<_> = sources.iter().enumerate().map(load).collect();
    let offset = affine(&target.1);
    let last = match step {
        Step::Copy => None,
        Step::Count => Some(Term::Position(offset.clone())),
        Step::Apply(prim, _) => Some(Term::Apply(prim.clone(), (0..terms.len()).collect())),
        Step::Reduce(op, _) => Some(Term::Reduced(op, 0)),
        Step::Search(op, _) => {
            let steps = axes.iter().map(|axis| usize::from(axis.reduced).into()).collect();
            Some(Term::Winner(op, 0, Affine { start: Size::default(), steps }))
        }
    };
    terms.extend(last.map(|term| (term, target.0.dtype())));
    let after_reduction = matches!(step, Step::Reduce(..) | Step::Search(..));
    let store = Store { result: 0, offset, term: terms.len() - 1, after_reduction, filter: None };
    let launch = Launch {
        loops: Loops { axes, terms, stores: vec![store] }.into(),
        operands: operands().map(|it| it.0).collect(),
        inputs: sources.len(),
        unknowns: &unknowns,
        extents: &extents,
        failure_code: if let Step::Apply(_, code) = step { code } else { 0 },
    };
    launch.run(stream)
}
