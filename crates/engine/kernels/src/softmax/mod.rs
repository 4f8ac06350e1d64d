//! Softmax of rows, shifted by each row's maximum as TensorFlow does.

mod exp;

use anabranch_team::Team;

use crate::Float;
use crate::reduce::fold_row;
use crate::sharing::split;
use crate::simd::vectorized;
use exp::{Real, exp_in_place};

/// The softmax of each run of `columns` elements, or its logarithm without its underflow.
pub fn softmax<T: Float>(team: &Team, logarithm: bool, columns: usize, input: &[T], out: &mut [T]) {
    assert!(input.len() == out.len() && input.len().is_multiple_of(columns));
    split(team, input.len(), input.len() / columns.max(1), out, |rows, out| {
        T::softmax_rows(logarithm, columns, &input[rows.start * columns..][..out.len()], out);
    });
}

pub(crate) fn rows<T: Real>(logarithm: bool, columns: usize, input: &[T], out: &mut [T]) {
    /// Short rows share one pass of `exp` over about this many elements, which fills the vectors.
    const BLOCK: usize = 1024;
    let block = BLOCK.next_multiple_of(columns);
    vectorized(
        #[inline(always)]
        || {
            for (input, out) in input.chunks(block).zip(out.chunks_mut(block)) {
                for (row, out) in input.chunks_exact(columns).zip(out.chunks_exact_mut(columns)) {
                    shift(row, T::zero(), out);
                }
                exp_in_place(out);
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
    // A NaN that is passed over here still reaches the sum.
    let max = fold_row(row, T::BOTTOM, |best, value| if value > best { value } else { best });
    for (out, &value) in out.iter_mut().zip(row) {
        *out = value - max - offset;
    }
}
