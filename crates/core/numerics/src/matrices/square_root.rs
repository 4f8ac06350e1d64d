//! The principal square root of a matrix, by way of its Schur form, which faer keeps to itself.

use faer::Mat;
use num_complex::Complex64 as C;

use super::field::{Field, Matrix, nan};

pub fn square_root<T: Field>(a: Matrix<T>, out: &mut [T]) {
    let size = a.rows;
    let mut schur = Schur {
        form: Mat::from_fn(size, size, |row, column| a.elements[row * size + column].widened()),
        basis: Mat::identity(size, size),
    };
    if !schur.triangulate() {
        return out.fill(nan());
    }
    let Schur { form: mut root, basis } = schur;
    for column in 0..size {
        root[(column, column)] = root[(column, column)].sqrt();
        for row in (0..column).rev() {
            let known: C = (row + 1..column).map(|k| root[(row, k)] * root[(k, column)]).sum();
            let rest = root[(row, column)] - known;
            let divisor = root[(row, row)] + root[(column, column)];
            root[(row, column)] = if rest == C::ZERO { rest } else { rest.fdiv(divisor) };
        }
    }
    let root = &basis * root * basis.adjoint();
    // A real matrix with a negative eigenvalue has no real root.
    let is_lost = |z: C| (T::narrowed(z).widened() - z).norm() > 1e-6 * root.norm_max();
    let elements = (0..out.len()).map(|at| root[(at / size, at % size)]);
    match elements.clone().any(is_lost) {
        true => out.fill(nan()),
        false => out.iter_mut().zip(elements).for_each(|(to, z)| *to = T::narrowed(z)),
    }
}

/// The matrix `basis * form * adjoint(basis)`.
struct Schur {
    form: Mat<C>,
    basis: Mat<C>,
}

impl Schur {
    /// Makes `form` upper triangular, by QR steps with Wilkinson's shift. False if they do not end.
    fn triangulate(&mut self) -> bool {
        const MAX_STEPS: usize = 60;
        let size = self.form.nrows();
        for column in 0..size {
            (column + 1..size - 1).rev().for_each(|row| self.clear(row, column));
        }
        let negligible = f64::EPSILON * self.form.norm_max();
        for last in (1..size).rev() {
            for step in 0.. {
                let is_split = |&row: &usize| self.form[(row, row - 1)].norm() <= negligible;
                let first = (1..=last).rev().find(is_split).unwrap_or(0);
                if first > 0 {
                    self.form[(first, first - 1)] = C::ZERO;
                }
                match step {
                    _ if first == last => break,
                    MAX_STEPS => return false,
                    _ => self.step(first, last, step % 10 == 9),
                }
            }
        }
        true
    }

    /// One step on the block from `first` to `last`. An odd shift gets it out of a cycle.
    fn step(&mut self, first: usize, last: usize, oddly: bool) {
        let at = |row, column| self.form[(row, column)];
        let (corner, below) = (at(last, last), at(last, last - 1));
        let half = (at(last - 1, last - 1) - corner) / 2.0;
        let root = (half * half + at(last - 1, last) * below).sqrt();
        let nearer = if (half + root).norm() < (half - root).norm() { root } else { -root };
        let shift = corner + if oddly { C::from(0.75 * below.norm()) } else { half + nearer };
        self.rotate(first, [at(first, first) - shift, at(first + 1, first)]);
        (first + 1..last).for_each(|row| self.clear(row, row - 1));
    }

    /// Makes the element below this one zero.
    fn clear(&mut self, row: usize, column: usize) {
        self.rotate(row, [self.form[(row, column)], self.form[(row + 1, column)]]);
        self.form[(row + 1, column)] = C::ZERO;
    }

    /// Turns the axes `k` and `k + 1` so that the vector `[x, y]` lies along the first.
    fn rotate(&mut self, k: usize, [x, y]: [C; 2]) {
        if y == C::ZERO {
            return;
        }
        let length = x.norm().hypot(y.norm());
        let (c, s) = (x / length, y / length);
        for i in 0..self.form.nrows() {
            let (upper, lower) = (self.form[(k, i)], self.form[(k + 1, i)]);
            self.form[(k, i)] = c.conj() * upper + s.conj() * lower;
            self.form[(k + 1, i)] = c * lower - s * upper;
        }
        for matrix in [&mut self.form, &mut self.basis] {
            for i in 0..matrix.nrows() {
                let (left, right) = (matrix[(i, k)], matrix[(i, k + 1)]);
                matrix[(i, k)] = left * c + right * s;
                matrix[(i, k + 1)] = right * c.conj() - left * s.conj();
            }
        }
    }
}
