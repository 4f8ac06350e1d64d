//! Running reductions along the middle of three axes, from first to last.

use crate::reduce::{larger, smaller};
use crate::simd::vectorized;
use crate::{Axes, Number, Reduction};

#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub reduction: Reduction,
    /// Whether an element is left out of its own result.
    pub exclusive: bool,
    pub reverse: bool,
}

/// Sums of `f32` are kept in `f64`, so that long ones do not drift.
pub fn scan<T: Number>(scan: Scan, axes: Axes, input: &[T], out: &mut [T]) {
    assert_eq!((input.len(), out.len()), (axes.elements(), axes.elements()));
    (T::loops().scan)(scan, axes, input, out);
}

pub(crate) fn run<T: Number>(scan: Scan, axes: Axes, input: &[T], out: &mut [T]) {
    let walk = Walk { scan, axes, input, out };
    match scan.reduction {
        Reduction::Sum => {
            walk.with(T::zero().widened(), |sum, x| sum.plus(x.widened()), T::rounded)
        }
        Reduction::Product => walk.with(T::one(), T::times, |it| it),
        Reduction::Max => walk.with(T::BOTTOM, larger, |it| it),
        Reduction::Min => walk.with(T::TOP, smaller, |it| it),
    }
}

/// How many columns run side by side.
const COLUMNS: usize = 256;

struct Walk<'a, T> {
    scan: Scan,
    axes: Axes,
    input: &'a [T],
    out: &'a mut [T],
}

impl<T: Copy> Walk<'_, T> {
    #[inline(always)]
    fn with<W: Copy>(self, identity: W, step: impl Fn(W, T) -> W, result: impl Fn(W) -> T) {
        let Self { scan, axes: Axes { len, inner, .. }, input, out } = self;
        let advance = |total: &mut W, (&x, out): (&T, &mut T)| {
            let before = std::mem::replace(total, step(*total, x));
            *out = result(if scan.exclusive { before } else { *total });
        };
        let size = (len * inner).max(1);
        let planes = input.chunks_exact(size).zip(out.chunks_exact_mut(size));
        if inner == 1 {
            return planes.for_each(|(input, out)| {
                let (pairs, mut total) = (input.iter().zip(out), identity);
                match scan.reverse {
                    true => pairs.rev().for_each(|pair| advance(&mut total, pair)),
                    false => pairs.for_each(|pair| advance(&mut total, pair)),
                }
            });
        }
        vectorized(
            #[inline(always)]
            || {
                let mut totals = [identity; COLUMNS];
                for (input, out) in planes {
                    for first in (0..inner).step_by(COLUMNS) {
                        let totals = &mut totals[..COLUMNS.min(inner - first)];
                        totals.fill(identity);
                        for row in 0..len {
                            let start =
                                first + inner * if scan.reverse { len - 1 - row } else { row };
                            for (total, pair) in
                                totals.iter_mut().zip(input[start..].iter().zip(&mut out[start..]))
                            {
                                advance(total, pair);
                            }
                        }
                    }
                }
            },
        );
    }
}
