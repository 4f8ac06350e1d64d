//! Products taken as dot products, for a thin side when both operands are contiguous in depth.
//! Tiles would leave most lanes empty there, or spend longer on transposing than on multiplying.

use anabranch_team::{Team, part};

use super::{Matrix, Target, Tiled};

pub(super) fn suits<T>(a: &Matrix<T>, b: &Matrix<T>) -> bool {
    let is_thin = a.rows.min(b.columns) <= 4;
    is_thin && a.columns >= 16 && a.has_contiguous_rows() && b.has_contiguous_columns()
}

/// # Safety
/// The operands suit, their depths agree, and `target` fits the product.
pub(super) unsafe fn multiply<T: Tiled>(
    team: &Team,
    a: Matrix<T>,
    b: Matrix<T>,
    target: Target<T>,
) {
    let is_tall = a.rows > b.columns;
    let (thin, thick) = if is_tall { (b.transposed(), a) } else { (a, b.transposed()) };
    let (dots, depth) = (T::tiles().dots, a.columns);
    let dots = if depth <= LONGEST_RUN { dots } else { in_halves::<T> };
    let cost = thin.rows * thick.rows * (depth * size_of::<T>()).div_ceil(32);
    let tasks = team.tasks_for(cost).min(thick.rows.div_ceil(4));
    team.run(tasks, |task| {
        let (own, target) = (part(thick.rows, 4, tasks, task), &target);
        for first in own.clone().step_by(4) {
            let four = std::array::from_fn(|i| thick.at((first + i).min(own.end - 1), 0));
            for across in 0..thin.rows {
                // SAFETY: all five are contiguous rows of `depth` elements.
                let sums = unsafe { dots(thin.at(across, 0), four, depth) };
                for (along, mut sum) in (first..own.end).zip(sums) {
                    let (row, column) = if is_tall { (along, across) } else { (across, along) };
                    // SAFETY: the element is in the product, and in this task's part of it.
                    unsafe {
                        if !target.addend.is_null() {
                            sum = sum + *target.addend.add(row * target.addend_stride + column);
                        }
                        *target.out.add(row * target.stride + column) = sum;
                    }
                }
            }
        }
    });
}

/// The most elements whose products are summed in order, lane by lane.
const LONGEST_RUN: usize = 8192;

/// Dot products as trees of partial sums, whose error grows only with their depth.
///
/// # Safety
/// All five pointers are valid for `len` elements.
unsafe fn in_halves<T: Tiled>(shared: *const T, others: [*const T; 4], len: usize) -> [T; 4] {
    // SAFETY: each call stays within the `len` elements.
    unsafe {
        if len <= LONGEST_RUN {
            return (T::tiles().dots)(shared, others, len);
        }
        let half = (len / 2).next_multiple_of(LONGEST_RUN);
        let first = in_halves(shared, others, half);
        let second = in_halves(shared.add(half), others.map(|it| it.add(half)), len - half);
        std::array::from_fn(|i| first[i] + second[i])
    }
}
