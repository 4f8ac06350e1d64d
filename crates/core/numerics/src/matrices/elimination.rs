//! Triangular factors, and what is solved with them.

use anabranch_team::{Team, part};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::triangular_solve as triangular;
use faer::{Conj, MatMut, Par};
use smallvec::{SmallVec, smallvec};

use super::field::{Field, Matrix, nan, store};

/// Up to this many rows, a call into faer costs more than the arithmetic.
const SMALL: usize = 24;
/// Likewise up to this many multiplications in a substitution.
const SMALL_SOLVE: usize = 2048;

type Rows = SmallVec<[usize; SMALL]>;
type Elements<T> = SmallVec<[T; 64]>;

/// The rows of a matrix, in another order, as the product of two triangles.
pub struct Lu<'a, T> {
    factors: Matrix<'a, T>,
    pub order: Rows,
}

impl<'a, T: Field> Lu<'a, T> {
    pub fn new(a: Matrix<T>, room: &'a mut [T]) -> Self {
        let Matrix { rows, columns, .. } = a;
        let mut order: Rows = (0..rows).collect();
        if rows.min(columns) <= SMALL || !by_blocks(a, room, &mut order) {
            order = (0..rows).collect();
            room.copy_from_slice(a.elements);
            by_rows(room, columns, &mut order);
        }
        Self { factors: Matrix { rows, columns, elements: room }, order }
    }

    fn pivots(&self) -> impl Iterator<Item = T> {
        let Matrix { rows, columns, elements } = self.factors;
        (0..rows.min(columns)).map(move |k| elements[k * columns + k])
    }

    fn is_singular(&self) -> bool {
        self.pivots().any(|pivot| pivot.size() == 0.0)
    }

    /// For each pivot, the row that was exchanged with its own.
    pub fn exchanges(&self) -> Rows {
        let mut rows: Rows = (0..self.order.len()).collect();
        let mut places = rows.clone();
        let exchange = |k: usize| {
            let from = places[self.order[k]];
            rows.swap(k, from);
            places[rows[from]] = from;
            from
        };
        (0..self.factors.rows.min(self.factors.columns)).map(exchange).collect()
    }

    fn sign(&self) -> T {
        let swaps = self.exchanges().iter().enumerate().filter(|&(k, &row)| k != row).count();
        T::real(if swaps % 2 == 0 { 1.0 } else { -1.0 })
    }

    fn determinant(&self) -> T {
        self.pivots().fold(self.sign(), |product, pivot| product * pivot)
    }

    fn solve(&self, team: &Team, adjoint: bool, b: Matrix<T>, x: &mut [T]) {
        let row = |at: usize| at * b.columns..(at + 1) * b.columns;
        if adjoint {
            let mut y = Elements::from_slice(b.elements);
            substitute(team, self.factors, [false, true, false], &mut y);
            substitute(team, self.factors, [true, true, true], &mut y);
            self.order
                .iter()
                .enumerate()
                .for_each(|(k, &to)| x[row(to)].copy_from_slice(&y[row(k)]));
        } else {
            for (k, &from) in self.order.iter().enumerate() {
                x[row(k)].copy_from_slice(&b.elements[row(from)]);
            }
            substitute(team, self.factors, [true, false, true], x);
            substitute(team, self.factors, [false, false, false], x);
        }
    }
}

/// False if a pivot has no reciprocal, which faer multiplies by all the same.
fn by_blocks<T: Field>(a: Matrix<T>, out: &mut [T], order: &mut [usize]) -> bool {
    let (mut factors, mut inverse) = (a.by_columns(), vec![0; a.rows]);
    let scratch =
        lu::lu_in_place_scratch::<usize, T>(a.rows, a.columns, Par::Seq, Default::default());
    let mut scratch = MemBuffer::new(scratch);
    let stack = MemStack::new(&mut scratch);
    lu::lu_in_place(factors.as_mut(), order, &mut inverse, Par::Seq, stack, Default::default());
    store(factors.as_ref(), out);
    (0..a.rows.min(a.columns)).all(|k| factors[(k, k)].size() >= T::TINY)
}

/// Passes over a column that has no pivot, as LAPACK does.
fn by_rows<T: Field>(a: &mut [T], columns: usize, order: &mut [usize]) {
    for k in 0..order.len().min(columns) {
        let size = |row: usize| a[row * columns + k].size();
        let larger = |best, row| if size(row) > size(best) { row } else { best };
        let best = (k + 1..order.len()).fold(k, larger);
        let (above, below) = a.split_at_mut((k + 1) * columns);
        let own = &mut above[k * columns..];
        if best != k {
            own.swap_with_slice(&mut below[(best - k - 1) * columns..][..columns]);
            order.swap(k, best);
        }
        for row in below.chunks_exact_mut(columns).filter(|_| own[k].size() != 0.0) {
            row[k] = row[k].over(own[k]);
            subtract(row[k], &own[k + 1..], &mut row[k + 1..]);
        }
    }
}

fn subtract<T: Field>(factor: T, row: &[T], from: &mut [T]) {
    from.iter_mut().zip(row).for_each(|(x, &y)| *x -= factor * y);
}

fn with_lu<T: Field, R>(a: Matrix<T>, work: impl FnOnce(Lu<T>) -> R) -> R {
    let mut room: Elements<T> = smallvec![T::real(0.0); a.elements.len()];
    work(Lu::new(a, &mut room))
}

/// Gives whether `a` is singular.
pub fn solve<T: Field>(
    team: &Team,
    a: Matrix<T>,
    adjoint: bool,
    b: Matrix<T>,
    x: &mut [T],
) -> bool {
    with_lu(a, |lu| {
        lu.solve(team, adjoint, b, x);
        lu.is_singular()
    })
}

pub fn determinant<T: Field>(a: Matrix<T>) -> T {
    with_lu(a, |lu| lu.determinant())
}

pub fn log_determinant<T: Field>(a: Matrix<T>) -> [T; 2] {
    with_lu(a, |lu| {
        let (mut sign, mut log) = (lu.sign().widened(), 0.0);
        for pivot in lu.pivots().map(T::widened) {
            sign *= if pivot.norm() == 0.0 { pivot } else { pivot / pivot.norm() };
            log += pivot.norm().ln();
        }
        [T::narrowed(sign + 0.0), T::real(log)]
    })
}

/// False, with nothing written, if `a` is singular.
pub fn cofactors<T: Field>(team: &Team, a: Matrix<T>, out: &mut [T]) -> bool {
    with_lu(a, |lu| {
        if !lu.is_singular() {
            let mut scaled: Elements<T> = smallvec![T::real(0.0); out.len()];
            let determinant = lu.determinant().conjugate();
            scaled.iter_mut().step_by(a.rows + 1).for_each(|it| *it = determinant);
            lu.solve(team, true, Matrix { elements: &scaled, ..a }, out);
            out.iter_mut().for_each(|it| *it = it.conjugate());
        }
        !lu.is_singular()
    })
}

/// Replaces the right-hand sides `x` by the solution.
pub fn substitute<T: Field>(team: &Team, a: Matrix<T>, flags: [bool; 3], x: &mut [T]) {
    let ([lower, adjoint, unit], size) = (flags, a.rows);
    let Some(width @ 1..) = x.len().checked_div(size) else { return };
    if width == 1 && size * size <= 2 * SMALL_SOLVE {
        return substitute_vector(a, flags, x);
    } else if size <= SMALL / 2 || size * size * width <= 2 * SMALL_SOLVE {
        return substitute_by_rows(a, flags, width, x);
    }
    let (a, conj) = if adjoint { (a.view().transpose(), Conj::Yes) } else { (a.view(), Conj::No) };
    let solve = match (lower != adjoint, unit) {
        (true, false) => triangular::solve_lower_triangular_in_place_with_conj,
        (true, true) => triangular::solve_unit_lower_triangular_in_place_with_conj,
        (false, false) => triangular::solve_upper_triangular_in_place_with_conj,
        (false, true) => triangular::solve_unit_upper_triangular_in_place_with_conj,
    };
    let tasks =
        team.tasks_for(size * size * width / 16).min(team.threads()).min(width.div_ceil(16));
    let mut rest = Some(MatMut::from_row_major_slice_mut(x, size, width));
    let strips = (0..tasks).filter_map(|task| {
        let (strip, right) = rest.take()?.split_at_col_mut(part(width, 8, tasks, task).len());
        rest = Some(right);
        Some(strip)
    });
    team.share_out(strips, |strip| solve(a, conj, strip, Par::Seq));
}

/// Each unknown that is found is taken out of all the others, which do not wait for each other.
fn substitute_vector<T: Field>(a: Matrix<T>, [lower, adjoint, unit]: [bool; 3], x: &mut [T]) {
    let size = a.rows;
    for step in 0..size {
        let k = if lower != adjoint { step } else { size - 1 - step };
        let (rest, pivot) =
            (if lower != adjoint { k + 1..size } else { 0..k }, a.elements[k * size + k]);
        if !unit {
            x[k] = x[k].over(if adjoint { pivot.conjugate() } else { pivot });
        }
        let known = x[k];
        if adjoint {
            let row = &a.elements[k * size..][rest.clone()];
            x[rest].iter_mut().zip(row).for_each(|(x, it)| *x -= it.conjugate() * known);
        } else {
            rest.for_each(|row| x[row] -= a.elements[row * size + k] * known);
        }
    }
}

fn substitute_by_rows<T: Field>(a: Matrix<T>, flags: [bool; 3], width: usize, x: &mut [T]) {
    let ([lower, adjoint, unit], size) = (flags, a.rows);
    let at = |row: usize, column: usize| match adjoint {
        true => a.elements[column * size + row].conjugate(),
        false => a.elements[row * size + column],
    };
    for step in 0..size {
        let k = if lower != adjoint { step } else { size - 1 - step };
        let (above, rest) = x.split_at_mut(k * width);
        let (own, below) = rest.split_at_mut(width);
        let (known, first) = if lower != adjoint { (above, 0) } else { (below, k + 1) };
        for (column, row) in (first..).zip(known.chunks_exact(width)) {
            subtract(at(k, column), row, own);
        }
        if !unit {
            own.iter_mut().for_each(|it| *it = it.over(at(k, k)));
        }
    }
}

/// Works in `out`, read by columns, which is what faer is quick on.
pub fn cholesky<T: Field>(a: Matrix<T>, out: &mut [T]) {
    let size = a.rows;
    each_in_lower(size, |row, column| out[column * size + row] = a.elements[row * size + column]);
    let scratch = llt::cholesky_in_place_scratch::<T>(size, Par::Seq, Default::default());
    let (mut scratch, factor) =
        (MemBuffer::new(scratch), MatMut::from_column_major_slice_mut(out, size, size));
    let (plain, stack) = (Default::default(), MemStack::new(&mut scratch));
    let exists = llt::cholesky_in_place(factor, plain, Par::Seq, stack, Default::default()).is_ok();
    each_in_lower(size, |row, column| {
        let element = std::mem::replace(&mut out[column * size + row], T::real(0.0));
        out[row * size + column] = if exists { element } else { nan() };
    });
}

/// Visits a lower triangle a few rows at a time, which keeps it and its transpose in cache.
fn each_in_lower(size: usize, mut visit: impl FnMut(usize, usize)) {
    const TILE: usize = 16;
    for first in (0..size).step_by(TILE) {
        let end = size.min(first + TILE);
        (0..end).for_each(|column| (first.max(column)..end).for_each(|row| visit(row, column)));
    }
}
