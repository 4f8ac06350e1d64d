//! Products by plain loops, with no packing: of int64, of thin int32 ones, and of many tiny matrices.

use anabranch_team::Team;

use super::{Batch, Matrix};
use crate::Number;
use crate::simd::vectorized;

/// Multiplies `batch.count` pairs, of which `a` and `b` are the first, into a dense output.
pub fn plain_matmul<T: Number>(
    team: &Team,
    batch: Batch,
    a: Matrix<T>,
    b: Matrix<T>,
    out: &mut [T],
) {
    assert_eq!((a.columns, out.len()), (b.rows, batch.count * a.rows * b.columns));
    if out.is_empty() {
        return;
    }
    let rows = batch.count * a.rows;
    let share =
        rows.div_ceil(team.tasks_for(rows.saturating_mul(a.columns * b.columns.div_ceil(4) + 4)));
    team.share_out(out.chunks_mut(share * b.columns).enumerate(), |(task, out)| {
        (T::loops().multiply)(batch, [a, b], task * share, out);
    });
}

/// Fills `out` with the batch's rows from `first` on.
pub(crate) fn run<T: Number>(batch: Batch, factors: [Matrix<T>; 2], first: usize, out: &mut [T]) {
    vectorized(
        #[inline(always)]
        || {
            // A function that is passed by name is called through a shim, which is not inlined.
            macro_rules! by {
                ($multiply:expr) => {
                    rows(
                        batch,
                        factors,
                        first,
                        out,
                        #[inline(always)]
                        |a, b, out| $multiply(a, b, out),
                    )
                };
            }
            match factors[1].columns {
                1 => by!(narrow_row::<T, 1>),
                2 => by!(narrow_row::<T, 2>),
                3 => by!(narrow_row::<T, 3>),
                4 => by!(narrow_row::<T, 4>),
                6 => by!(narrow_row::<T, 6>),
                8 => by!(narrow_row::<T, 8>),
                _ => by!(wide_row),
            }
        },
    );
}

/// `multiply` gets a row of `a`, as its start and step, and all of `b`.
#[inline(always)]
fn rows<T: Number>(
    batch: Batch,
    [a, b]: [Matrix<T>; 2],
    first: usize,
    out: &mut [T],
    multiply: impl Fn((&[T], usize), Matrix<T>, &mut [T]),
) {
    let (mut member, mut row) = (first / a.rows, first % a.rows);
    for out in out.chunks_exact_mut(b.columns) {
        let left = &a.data[member * batch.a_step + row * a.row_stride..];
        multiply(
            (left, a.column_stride),
            Matrix { data: &b.data[member * batch.b_step..], ..b },
            out,
        );
        (member, row) = if row + 1 == a.rows { (member + 1, 0) } else { (member, row + 1) };
    }
}

#[inline(always)]
fn narrow_row<T: Number, const N: usize>((a, step): (&[T], usize), b: Matrix<T>, out: &mut [T]) {
    let mut sums = [T::zero(); N];
    if N == 1 && step == 1 && b.row_stride == 1 {
        sums[0] = dot(&a[..b.rows], b.data);
    } else {
        for k in 0..b.rows {
            let (x, row) = (a[k * step], &b.data[k * b.row_stride..]);
            let row: [T; N] = match row.first_chunk().filter(|_| b.column_stride == 1) {
                Some(row) => *row,
                None => std::array::from_fn(|j| row[j * b.column_stride]),
            };
            sums = std::array::from_fn(|j| sums[j].plus(x.times(row[j])));
        }
    }
    out[..N].copy_from_slice(&sums);
}

#[inline(always)]
fn dot<T: Number>(a: &[T], b: &[T]) -> T {
    a.iter().zip(b).fold(T::zero(), |sum, (&x, &y)| sum.plus(x.times(y)))
}

#[inline(always)]
fn wide_row<T: Number>((a, step): (&[T], usize), b: Matrix<T>, out: &mut [T]) {
    if b.column_stride != 1 {
        for (j, out) in out.iter_mut().enumerate() {
            let column = &b.data[j * b.column_stride..][..b.rows];
            let term = |sum: T, (k, &y): (usize, &T)| sum.plus(a[k * step].times(y));
            *out = if step == 1 {
                dot(a, column)
            } else {
                column.iter().enumerate().fold(T::zero(), term)
            };
        }
        return;
    }
    // So many sums stay in registers for the whole depth.
    const STRIP: usize = 32;
    let (strips, rest) = out.as_chunks_mut::<STRIP>();
    let done = strips.len() * STRIP;
    for (strip, out) in strips.iter_mut().enumerate() {
        let mut sums = [T::zero(); STRIP];
        for k in 0..b.rows {
            let (x, row) = (a[k * step], &b.data[k * b.row_stride + strip * STRIP..][..STRIP]);
            sums.iter_mut().zip(row).for_each(|(sum, &y)| *sum = sum.plus(x.times(y)));
        }
        *out = sums;
    }
    rest.fill(T::zero());
    for k in 0..if rest.is_empty() { 0 } else { b.rows } {
        let x = a[k * step];
        for (sum, &y) in rest.iter_mut().zip(&b.data[k * b.row_stride + done..]) {
            *sum = sum.plus(x.times(y));
        }
    }
}
