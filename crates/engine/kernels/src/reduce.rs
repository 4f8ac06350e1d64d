//! Reductions along the middle of three axes. The order of every sum depends on the shape alone.

use crate::Number;
use crate::simd::vectorized;

/// A dense tensor seen as `[outer, len, inner]`, where `len` is the axis worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axes {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Axes {
    pub fn new(outer: usize, len: usize, inner: usize) -> Self {
        Self { outer, len, inner }
    }

    pub fn elements(self) -> usize {
        self.outer * self.len * self.inner
    }
}

/// Integers wrap. `Max` and `Min` give NaN if they meet one, and an infinity for no floats at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extreme {
    Max,
    Min,
}

/// Where [`arg_reduce`] writes.
#[derive(Debug)]
pub enum Positions<'a> {
    I32(&'a mut [i32]),
    I64(&'a mut [i64]),
}

impl Positions<'_> {
    #[inline(always)]
    fn set(&mut self, at: usize, position: usize) {
        match self {
            Self::I32(out) => out[at] = position as i32,
            Self::I64(out) => out[at] = position as i64,
        }
    }
}

/// Reduces `input` to `[outer, inner]`.
pub fn reduce<T: Number>(reduction: Reduction, axes: Axes, input: &[T], out: &mut [T]) {
    assert_eq!((input.len(), out.len()), (axes.elements(), axes.outer * axes.inner));
    (T::reduce_loops().reduce)(reduction, axes, input, out);
}

/// The first position of the extreme along the axis. As in TensorFlow, a NaN never wins, and the
/// answer is 0 when nothing beats the reduction's identity.
pub fn arg_reduce<T: Number>(extreme: Extreme, axes: Axes, input: &[T], out: Positions) {
    assert_eq!(input.len(), axes.elements());
    (T::reduce_loops().arg_reduce)(extreme, axes, input, out);
}

/// The compiled reductions of one element type.
pub struct ReduceLoops<T> {
    reduce: fn(Reduction, Axes, &[T], &mut [T]),
    arg_reduce: fn(Extreme, Axes, &[T], Positions),
    add: fn(&[T], &mut [T]),
}

impl<T: Number> ReduceLoops<T> {
    pub(crate) const NEW: Self = Self {
        reduce: |reduction, axes, input, out| match reduction {
            Reduction::Sum => fold(axes, input, out, T::zero(), T::plus),
            Reduction::Product => fold(axes, input, out, T::one(), T::times),
            Reduction::Max => fold(axes, input, out, T::BOTTOM, larger),
            Reduction::Min => fold(axes, input, out, T::TOP, smaller),
        },
        arg_reduce: |extreme, axes, input, out| match extreme {
            Extreme::Max => locate(axes, input, out, T::BOTTOM, |a, b| a > b),
            Extreme::Min => locate(axes, input, out, T::TOP, |a, b| a < b),
        },
        add: |values, sums| {
            vectorized(
                #[inline(always)]
                || sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.plus(value)),
            );
        },
    };

    /// `sums += values`
    pub(crate) fn add(&self, values: &[T], sums: &mut [T]) {
        (self.add)(values, sums);
    }
}

#[inline(always)]
fn is_nan<T: Number>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

#[inline(always)]
pub(crate) fn larger<T: Number>(best: T, value: T) -> T {
    let best = if value > best { value } else { best };
    if is_nan(value) { value } else { best }
}

#[inline(always)]
pub(crate) fn smaller<T: Number>(best: T, value: T) -> T {
    let best = if value < best { value } else { best };
    if is_nan(value) { value } else { best }
}

/// Independent running results: enough vectors to hide the latency of an addition.
const WIDE: usize = 32;
const NARROW: usize = 8;
/// Running results start afresh after this many steps, which keeps long float sums accurate.
const STEPS: usize = 256;

#[inline(always)]
fn combine_lanes<T: Copy, const N: usize>(
    into: &mut [T; N],
    values: &[T; N],
    combine: impl Fn(T, T) -> T,
) {
    for lane in 0..N {
        into[lane] = combine(into[lane], values[lane]);
    }
}

/// Folds `count` runs of `N` elements that start `stride` apart, lane by lane.
#[inline(always)]
fn fold_lanes<T: Copy, const N: usize>(
    input: &[T],
    count: usize,
    stride: usize,
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
) -> [T; N] {
    let (mut total, mut step) = ([identity; N], 0);
    while step < count {
        let (mut subtotal, stop) = ([identity; N], count.min(step + STEPS * STEPS));
        while step < stop {
            let (mut running, end) = ([identity; N], stop.min(step + STEPS));
            while step < end {
                combine_lanes(&mut running, lanes_at(input, step * stride), combine);
                step += 1;
            }
            combine_lanes(&mut subtotal, &running, combine);
        }
        combine_lanes(&mut total, &subtotal, combine);
    }
    total
}

#[inline(always)]
pub(crate) fn lanes_at<T, const N: usize>(input: &[T], at: usize) -> &[T; N] {
    input[at..].first_chunk().expect("the shape was checked")
}

/// Folds a contiguous row.
#[inline(always)]
pub(crate) fn fold_row<T: Copy>(row: &[T], identity: T, combine: impl Fn(T, T) -> T + Copy) -> T {
    let mut total = identity;
    if row.len() >= NARROW {
        let mut wide = [identity; WIDE];
        if row.len() <= WIDE * STEPS {
            row.as_chunks().0.iter().for_each(|values| combine_lanes(&mut wide, values, combine));
        } else {
            wide = fold_lanes(row, row.len() / WIDE, WIDE, identity, combine);
        }
        let mut lanes = [identity; NARROW];
        for values in wide.as_chunks().0 {
            combine_lanes(&mut lanes, values, combine);
        }
        for values in row.as_chunks::<WIDE>().1.as_chunks().0 {
            combine_lanes(&mut lanes, values, combine);
        }
        // Seeing the pairs below, the compiler would make vectors of two all the way up.
        let lanes = std::hint::black_box(lanes);
        let quarter = |i: usize| combine(lanes[i], lanes[i + 4]);
        total = combine(combine(quarter(0), quarter(2)), combine(quarter(1), quarter(3)));
    }
    for &value in row.as_chunks::<NARROW>().1 {
        total = combine(total, value);
    }
    total
}

/// The starts of strips of `width` that cover `0..len`. The last may overlap the one before.
#[inline(always)]
pub(crate) fn strips(len: usize, width: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(width)).map(move |strip| (strip * width).min(len - width))
}

#[inline(always)]
fn fold_columns<T: Copy, const N: usize>(
    plane: &[T],
    len: usize,
    out: &mut [T],
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
) {
    for first in strips(out.len(), N) {
        let lanes: [T; N] = fold_lanes(&plane[first..], len, out.len(), identity, combine);
        out[first..first + N].copy_from_slice(&lanes);
    }
}

fn fold<T: Number>(
    axes: Axes,
    input: &[T],
    out: &mut [T],
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
) {
    if input.is_empty() {
        return out.fill(identity);
    }
    let Axes { outer, len, inner } = axes;
    vectorized(
        #[inline(always)]
        || {
            for at in 0..outer {
                let (plane, out) =
                    (&input[at * len * inner..][..len * inner], &mut out[at * inner..][..inner]);
                match inner {
                    1 => out[0] = fold_row(plane, identity, combine),
                    ..NARROW => fold_columns::<T, 1>(plane, len, out, identity, combine),
                    NARROW..WIDE => fold_columns::<T, NARROW>(plane, len, out, identity, combine),
                    _ => fold_columns::<T, WIDE>(plane, len, out, identity, combine),
                }
            }
        },
    );
}

/// Finds the extreme first and its position second: two passes that both vectorise.
#[inline(always)]
fn locate_in_row<T: Number>(row: &[T], worst: T, beats: impl Fn(T, T) -> bool + Copy) -> usize {
    let best = fold_row(
        row,
        worst,
        #[inline(always)]
        |best, value| if beats(value, best) { value } else { best },
    );
    if !beats(best, worst) {
        return 0;
    }
    let mut start = 0;
    for values in row.as_chunks::<WIDE>().0 {
        if values.iter().fold(false, |found, &value| found | (value == best)) {
            break;
        }
        start += WIDE;
    }
    start + row[start..].iter().position(|&value| value == best).unwrap_or(0)
}

#[inline(always)]
fn locate_in_columns<T: Number, const N: usize>(
    plane: &[T],
    axes: Axes,
    worst: T,
    beats: impl Fn(T, T) -> bool,
    mut found: impl FnMut(usize, usize),
) {
    for first in strips(axes.inner, N) {
        let (mut best, mut positions) = ([worst; N], [0u32; N]);
        for step in 0..axes.len {
            let values: &[T; N] = lanes_at(plane, step * axes.inner + first);
            for lane in 0..N {
                let wins = beats(values[lane], best[lane]);
                best[lane] = if wins { values[lane] } else { best[lane] };
                positions[lane] = if wins { step as u32 } else { positions[lane] };
            }
        }
        for (lane, position) in positions.into_iter().enumerate() {
            found(first + lane, position as usize);
        }
    }
}

fn locate<T: Number>(
    axes: Axes,
    input: &[T],
    mut out: Positions,
    worst: T,
    beats: impl Fn(T, T) -> bool + Copy,
) {
    let Axes { outer, len, inner } = axes;
    assert!(inner == 1 || u32::try_from(len).is_ok(), "the axis is too long");
    vectorized(
        #[inline(always)]
        || {
            for at in 0..outer {
                let plane = &input[at * len * inner..][..len * inner];
                let mut found = |column, position| out.set(at * inner + column, position);
                match inner {
                    1 => found(0, locate_in_row(plane, worst, beats)),
                    ..16 => locate_in_columns::<T, 1>(plane, axes, worst, beats, found),
                    _ => locate_in_columns::<T, 16>(plane, axes, worst, beats, found),
                }
            }
        },
    );
}
