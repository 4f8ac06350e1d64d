//! Systems with three diagonals, which faer has no solver for.

use super::field::{Field, Matrix, nan};

/// Gaussian elimination with partial pivoting. A singular system gives NaN.
pub fn solve<T: Field>([lower, main, upper]: [&[T]; 3], b: Matrix<T>, x: &mut [T]) {
    let (len, width, zero) = (b.rows, b.columns, T::real(0.0));
    if x.is_empty() {
        return;
    }
    x.copy_from_slice(b.elements);
    let upper = |row: usize| if row + 1 < len { upper[row] } else { zero };
    // Each row of the triangular factor, from its diagonal on.
    let mut rows = Vec::with_capacity(len);
    rows.push([main[0], upper(0), zero]);
    for i in 1..len {
        let mut next = [lower[i], main[i], upper(i)];
        let (above, below) = x[(i - 1) * width..][..2 * width].split_at_mut(width);
        if next[0].size() > rows[i - 1][0].size() {
            std::mem::swap(&mut next, &mut rows[i - 1]);
            above.swap_with_slice(below);
        }
        let (pivot, factor) = (rows[i - 1], next[0].over(rows[i - 1][0]));
        rows.push([next[1] - factor * pivot[1], next[2] - factor * pivot[2], zero]);
        below.iter_mut().zip(above).for_each(|(below, above)| *below -= factor * *above);
    }
    if rows.iter().any(|row| row[0].size() == 0.0) {
        return x.fill(nan());
    }
    for (i, row) in rows.iter().enumerate().rev() {
        for at in i * width..(i + 1) * width {
            let later = |n: usize| x.get(at + n * width).copied().unwrap_or(zero);
            x[at] = (x[at] - row[1] * later(1) - row[2] * later(2)).over(row[0]);
        }
    }
}
