//! Softmax of rows, shifted by each row's maximum as TensorFlow does.

mod exp;

use crate::Float;
use crate::reduce::{fold_row, larger};
use crate::simd::vectorized;
use exp::{Real, exp};

/// The softmax of each run of `columns` elements.
pub fn softmax<T: Float>(columns: usize, input: &[T], out: &mut [T]) {
    T::softmax_rows(false, columns, input, out);
}

/// The logarithm of [`softmax`], without its underflow.
pub fn log_softmax<T: Float>(columns: usize, input: &[T], out: &mut [T]) {
    T::softmax_rows(true, columns, input, out);
}

pub(crate) fn rows<T: Real>(logarithm: bool, columns: usize, input: &[T], out: &mut [T]) {
    /// Short rows share one pass of `exp` over about this many elements, which fills the vectors.
    const BLOCK: usize = 1024;
    assert!(input.len() == out.len() && input.len().is_multiple_of(columns));
    if input.is_empty() {
        return;
    }
    let block = BLOCK.next_multiple_of(columns);
    vectorized(
        #[inline(always)]
        || {
            for (input, out) in input.chunks(block).zip(out.chunks_mut(block)) {
                for (row, out) in input.chunks_exact(columns).zip(out.chunks_exact_mut(columns)) {
                    shift(row, T::zero(), out);
                }
                for value in out.iter_mut() {
                    *value = exp(*value);
                }
                for (row, out) in input.chunks_exact(columns).zip(out.chunks_exact_mut(columns)) {
                    let sum = fold_row(out, T::zero(), T::plus);
                    if logarithm {
                        shift(row, sum.ln(), out);
                    } else {
                        let scale = sum.recip();
                        out.iter_mut().for_each(|value| *value = *value * scale);
                    }
                }
            }
        },
    );
}

/// `out = row - max(row) - offset`
#[inline(always)]
fn shift<T: Real>(row: &[T], offset: T, out: &mut [T]) {
    let max = fold_row(row, T::BOTTOM, larger);
    for (out, &value) in out.iter_mut().zip(row) {
        *out = value - max - offset;
    }
}
