//! Products taken as dot products, for a thin side when both operands are contiguous in depth.
//! Tiles would leave most lanes empty there, or spend longer on transposing than on multiplying.

use super::{Matrix, Target};
use crate::team::part;
use crate::{Float, Team};

pub(super) fn suits<T>(a: &Matrix<T>, b: &Matrix<T>) -> bool {
    let is_thin = a.rows.min(b.columns) <= 4;
    is_thin && a.columns >= 16 && a.has_contiguous_rows() && b.has_contiguous_columns()
}

/// # Safety
/// The operands suit, their depths agree, and `target` fits the product.
pub(super) unsafe fn multiply<T: Float>(
    team: &Team,
    a: Matrix<T>,
    b: Matrix<T>,
    target: Target<T>,
) {
    let is_tall = a.rows > b.columns;
    let (thin, thick) = if is_tall { (b.transposed(), a) } else { (a, b.transposed()) };
    let (dots, depth) = (T::tiles().dots, a.columns);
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
