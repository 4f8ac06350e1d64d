//! Taking and replacing slices.

use anabranch_ir::Combine;
use anabranch_tensor::{Result, Shape, ensure};

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("Slice", slice),
    single("StridedSlice", strided_slice),
    single("StridedSliceGrad", strided_slice_grad),
    single("TensorStridedSliceUpdate", strided_slice_update),
];

fn slice(s: NodeSite) -> Result<Term> {
    let [x, begin, size] = s.inputs();
    let x =
        x.expect(begin.known_shape().dim(0).map_or(Shape::UNKNOWN, |n| Shape::of_rank(n.min(64))));
    let dims = x.dims()?;
    let (begin, size) = (begin.entries_of_len(dims.len())?, size.entries_of_len(dims.len())?);
    (0..dims.len()).try_fold(x, |x, axis| {
        let (start, size, dim) = (begin[axis], size[axis], dims[axis]);
        if let (Some(start), Some(dim)) = (start.as_int(), dim.as_int()) {
            ensure!((0..=dim).contains(&start), "begin {start} is out of range for size {dim}");
        }
        let whole = size.is(dim) || size.as_int() >= Some(0);
        Ok(x.slice(axis, start, if whole { size } else { size.eq(-1).select(dim - start, size) }))
    })
}

/// What a strided slice takes along one axis of its operand.
#[derive(Clone, Copy)]
struct Pick<'a> {
    start: Term<'a>,
    len: Term<'a>,
    stride: isize,
    /// The axis is left out of the result.
    shrinks: bool,
}

/// Python's indexing, resolved against the dimensions of an operand.
struct Selection<'a> {
    picks: Vec<Pick<'a>>,
    /// The positions in the result of axes that the operand does not have.
    new_axes: Vec<usize>,
}

impl<'a> Selection<'a> {
    /// Reads the masks, and inputs 1 to 3.
    fn new(s: NodeSite<'a>, dims: &[Term<'a>]) -> Result<Self> {
        let [_, begin, end, strides] = s.inputs();
        let strides = strides.expect_rank(1).known_ints()?;
        let count = strides.len();
        ensure!(count < 32, "a slice has too many indices");
        let (begin, end) = (begin.entries_of_len(count)?, end.entries_of_len(count)?);
        let mask = |name| Ok(s.attr::<i64>(name)? & ((1 << count) - 1));
        let masks =
            ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
        let [from_edge, to_edge, ellipsis, new_axis, shrink]: [Result<i64>; 5] = masks.map(mask);
        let (from_edge, to_edge, ellipsis, shrink) = (from_edge?, to_edge?, ellipsis?, shrink?);
        ensure!(ellipsis.count_ones() <= 1, "a slice has more than one ellipsis");
        let new_axis = new_axis? & !ellipsis;
        let indexed = count - (ellipsis | new_axis).count_ones() as usize;
        ensure!(indexed <= dims.len(), "{indexed} indices are too many for rank {}", dims.len());

        let whole = |dim: &Term<'a>| Pick { start: s.int(0), len: *dim, stride: 1, shrinks: false };
        let mut selection = Self { picks: vec![], new_axes: vec![] };
        for (i, &stride) in strides.iter().enumerate() {
            let (has, axis) = (|mask: i64| mask >> i & 1 == 1, selection.picks.len());
            if has(ellipsis) {
                selection.picks.extend(dims[axis..][..dims.len() - indexed].iter().map(whole));
            } else if has(new_axis) {
                selection.new_axes.push(selection.kept().count() + selection.new_axes.len());
            } else if has(shrink) {
                ensure!(stride > 0, "a single index needs a positive stride, not {stride}");
                let start = begin[i].wrapped(dims[axis]);
                selection.picks.push(Pick { start, len: s.int(1), stride: 1, shrinks: true });
            } else {
                let (begin, end) =
                    ((!has(from_edge)).then_some(begin[i]), (!has(to_edge)).then_some(end[i]));
                selection.picks.push(range(dims[axis], begin, end, stride)?);
            }
        }
        let rest = &dims[selection.picks.len()..];
        selection.picks.extend(rest.iter().map(whole));
        Ok(selection)
    }

    fn kept(&self) -> impl Iterator<Item = &Pick<'a>> {
        self.picks.iter().filter(|pick| !pick.shrinks)
    }

    /// The dimensions of the result.
    fn dims(&self, s: NodeSite<'a>) -> Vec<Term<'a>> {
        let mut dims: Vec<_> = self.kept().map(|pick| pick.len).collect();
        self.new_axes.iter().for_each(|&axis| dims.insert(axis, s.int(1)));
        dims
    }

    /// The dimensions of the result, on the axes of the operand.
    fn lens(&self) -> Vec<Term<'a>> {
        self.picks.iter().map(|pick| pick.len).collect()
    }
}

impl<'a> Pick<'a> {
    fn is_whole(&self, dim: Term<'a>) -> bool {
        !self.shrinks && self.stride == 1 && self.start.as_int() == Some(0) && self.len.is(dim)
    }
}

/// `begin:end:stride` on an axis of size `dim`. The start is in range unless nothing is taken.
fn range<'a>(
    dim: Term<'a>,
    begin: Option<Term<'a>>,
    end: Option<Term<'a>>,
    stride: i64,
) -> Result<Pick<'a>> {
    ensure!(stride != 0, "a slice's stride must not be zero");
    let (s, stride) = (dim.site, stride.clamp(-(1 << 60), 1 << 60));
    let (start, span) = if stride > 0 {
        let start = begin.map_or(s.int(0), |begin| begin.wrapped(dim).max(0));
        let stop = end.map_or(dim, |end| end.wrapped(dim).max(0).min(dim));
        (start, if start.as_int() == Some(0) { stop } else { (stop - start).max(0) })
    } else {
        let within = |index: Term<'a>| index.wrapped(dim).clamp(-1, dim - 1);
        let start = begin.map_or(dim - 1, within);
        (
            start,
            if let Some(end) = end {
                (start - within(end)).max(0)
            } else if begin.is_none() {
                dim
            } else {
                start + 1
            },
        )
    };
    let step = stride.abs();
    let len = if step == 1 { span } else { (span + (step - 1)) / step };
    Ok(Pick { start, len, stride: stride as isize, shrinks: false })
}

fn strided_slice(s: NodeSite) -> Result<Term> {
    let mut x = s.input(0);
    let selection = Selection::new(s, &x.dims()?)?;
    let mut axis = 0;
    for pick in &selection.picks {
        if pick.shrinks {
            x = x.at(axis, pick.start);
        } else {
            x = x.strided(axis, pick.start, pick.len, pick.stride);
            axis += 1;
        }
    }
    Ok(x.expand(&selection.new_axes))
}

fn strided_slice_grad(s: NodeSite) -> Result<Term> {
    let (dims, dy) = (s.input(0).expect_rank(1).entries()?, s.input(4));
    let selection = Selection::new(s, &dims)?;
    let mut current = selection.lens();
    let mut dx = dy.expect(s.shape_of_sizes(&selection.dims(s))).reshape(&current);
    for (axis, pick) in selection.picks.iter().enumerate().rev() {
        if !pick.is_whole(dims[axis]) {
            current[axis] = dims[axis];
            let zeros = s.zeros(dy.dtype(), &current);
            dx = zeros.update_slice(axis, pick.start, pick.stride, dx, Combine::Set);
        }
    }
    Ok(dx)
}

fn strided_slice_update(s: NodeSite) -> Result<Term> {
    let (x, value) = (s.input(0), s.input(4));
    let dims = x.dims()?;
    let selection = Selection::new(s, &dims)?;
    let partial =
        selection.picks.iter().enumerate().filter(|(axis, pick)| !pick.is_whole(dims[*axis]));
    let (mut surroundings, mut inner) = (vec![], x);
    for (axis, pick) in partial {
        surroundings.push((inner, axis, pick));
        inner = inner.strided(axis, pick.start, pick.len, pick.stride);
    }
    let update = value.broadcast(&selection.dims(s)).reshape(&selection.lens());
    Ok(surroundings.into_iter().rev().fold(update, |update, (around, axis, pick)| {
        around.update_slice(axis, pick.start, pick.stride, update, Combine::Set)
    }))
}
