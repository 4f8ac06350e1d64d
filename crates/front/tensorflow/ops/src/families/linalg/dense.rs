//! Factorisations of small dense matrices, real or complex, in double precision.

use std::ops::{Index, IndexMut};

use anabranch_tensor::{Element, Result, ensure};
use num_complex::ComplexFloat;

pub trait Scalar: ComplexFloat<Real = f64> + From<f64> + Element {
    fn real(x: f64) -> Self {
        <Self as From<f64>>::from(x)
    }
}

impl<T: ComplexFloat<Real = f64> + From<f64> + Element> Scalar for T {}

/// Jacobi's method converges quadratically, so this is reached only with NaNs.
const MAX_SWEEPS: usize = 60;

#[derive(Clone)]
pub struct Matrix<T> {
    pub rows: usize,
    pub columns: usize,
    pub elements: Vec<T>,
}

impl<T> Index<[usize; 2]> for Matrix<T> {
    type Output = T;

    fn index(&self, [row, column]: [usize; 2]) -> &T {
        &self.elements[row * self.columns + column]
    }
}

impl<T> IndexMut<[usize; 2]> for Matrix<T> {
    fn index_mut(&mut self, [row, column]: [usize; 2]) -> &mut T {
        &mut self.elements[row * self.columns + column]
    }
}

/// A row permutation of a matrix as the product of two triangles, which share `factors`.
pub struct Lu<T> {
    pub factors: Matrix<T>,
    pub order: Vec<usize>,
    pub is_odd: bool,
}

impl<T: Scalar> Matrix<T> {
    pub fn from_fn(rows: usize, columns: usize, element: &dyn Fn(usize, usize) -> T) -> Self {
        Self {
            rows,
            columns,
            elements: (0..rows * columns).map(|at| element(at / columns, at % columns)).collect(),
        }
    }

    pub fn identity(size: usize) -> Self {
        Self::from_fn(size, size, &|i, j| T::real(f64::from(i == j)))
    }

    pub fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, &|i, j| self[[j, i]].conj())
    }

    /// Subtracts `factor` times row `source` from row `target`, from column `first` on.
    fn eliminate(&mut self, target: usize, source: usize, factor: T, first: usize) {
        for column in first..self.columns {
            self[[target, column]] = self[[target, column]] - factor * self[[source, column]];
        }
    }

    pub fn lu(mut self) -> Lu<T> {
        let size = self.rows;
        let (mut order, mut is_odd) = (Vec::from_iter(0..size), false);
        for k in 0..size {
            let larger = |best: usize, row: usize| {
                if self[[row, k]].abs() > self[[best, k]].abs() { row } else { best }
            };
            let pivot = (k..size).fold(k, larger);
            (0..size)
                .for_each(|column| self.elements.swap(k * size + column, pivot * size + column));
            order.swap(k, pivot);
            is_odd ^= pivot != k;
            if self[[k, k]].is_zero() {
                continue;
            }
            for row in k + 1..size {
                self[[row, k]] = self[[row, k]] / self[[k, k]];
                self.eliminate(row, k, self[[row, k]], k + 1);
            }
        }
        Lu { factors: self, order, is_odd }
    }

    /// Solves by one triangle of this matrix, whose diagonal is taken as ones if `unit`.
    pub fn substitute(&self, mut rhs: Self, lower: bool, unit: bool) -> Self {
        for step in 0..self.rows {
            let (row, solved) = if lower {
                (step, 0..step)
            } else {
                (self.rows - 1 - step, self.rows - step..self.rows)
            };
            solved.for_each(|other| rhs.eliminate(row, other, self[[row, other]], 0));
            if !unit {
                (0..rhs.columns)
                    .for_each(|column| rhs[[row, column]] = rhs[[row, column]] / self[[row, row]]);
            }
        }
        rhs
    }

    /// Reads the lower triangle. A matrix that is not positive definite gives NaNs.
    pub fn cholesky(&self) -> Self {
        let mut factor = Self::from_fn(self.rows, self.rows, &|_, _| T::zero());
        for i in 0..self.rows {
            for j in 0..=i {
                let rest = (0..j)
                    .fold(self[[i, j]], |rest, k| rest - factor[[i, k]] * factor[[j, k]].conj());
                if i == j && rest.re() <= 0.0 {
                    return Self::from_fn(self.rows, self.rows, &|i, j| {
                        T::real(if j <= i { f64::NAN } else { 0.0 })
                    });
                }
                factor[[i, j]] =
                    if i == j { T::real(rest.re().sqrt()) } else { rest / factor[[j, j]] };
            }
        }
        factor
    }

    /// Applies the reflection `1 - tau v v*`, where `v` spans the last rows.
    fn reflect(&mut self, v: &[T], tau: T) {
        let first = self.rows - v.len();
        for column in 0..self.columns {
            let along = tau
                * (first..)
                    .zip(v)
                    .fold(T::zero(), |sum, (row, x)| sum + x.conj() * self[[row, column]]);
            (first..)
                .zip(v)
                .for_each(|(row, &x)| self[[row, column]] = self[[row, column]] - x * along);
        }
    }

    /// The first `width` columns of Q and rows of R, by Householder's method with LAPACK's signs.
    pub fn qr(mut self, width: usize) -> [Self; 2] {
        let mut reflections = vec![];
        for k in 0..self.rows.min(self.columns) {
            let (head, tail) = (
                self[[k, k]],
                (k + 1..self.rows).map(|row| self[[row, k]].abs().powi(2)).sum::<f64>(),
            );
            if tail == 0.0 && head.im() == 0.0 {
                continue;
            }
            let beta = T::real(
                (head.abs().powi(2) + tail).sqrt() * if head.re() >= 0.0 { -1.0 } else { 1.0 },
            );
            let v: Vec<_> = (k..self.rows)
                .map(|row| if row == k { T::one() } else { self[[row, k]] / (head - beta) })
                .collect();
            let tau = (beta - head) / beta;
            self.reflect(&v, tau.conj());
            reflections.push((v, tau));
        }
        let mut q = Self::from_fn(self.rows, width, &|i, j| T::real(f64::from(i == j)));
        reflections.iter().rev().for_each(|(v, tau)| q.reflect(v, *tau));
        [
            q,
            Self::from_fn(width, self.columns, &|i, j| {
                if j >= i { self[[i, j]] } else { T::zero() }
            }),
        ]
    }

    /// Multiplies columns `p` and `q` by a plane rotation.
    fn rotate_columns(&mut self, [p, q]: [usize; 2], [cos, sin]: [T; 2]) {
        for row in 0..self.rows {
            let (a, b) = (self[[row, p]], self[[row, q]]);
            (self[[row, p]], self[[row, q]]) = (a * cos - b * sin.conj(), a * sin + b * cos);
        }
    }

    /// Multiplies rows `p` and `q` by the adjoint of that rotation.
    fn rotate_rows(&mut self, [p, q]: [usize; 2], [cos, sin]: [T; 2]) {
        for column in 0..self.columns {
            let (a, b) = (self[[p, column]], self[[q, column]]);
            (self[[p, column]], self[[q, column]]) = (a * cos - b * sin, a * sin.conj() + b * cos);
        }
    }

    /// The rotation that makes the Hermitian `[[a, off], [off*, b]]` diagonal, unless it already is.
    fn rotation(a: f64, b: f64, off: T) -> Option<[T; 2]> {
        (off.abs() > f64::EPSILON * a.abs().sqrt() * b.abs().sqrt()).then(|| {
            let ratio = (b - a) / (2.0 * off.abs());
            let tan = ratio.signum() / (ratio.abs() + ratio.hypot(1.0));
            let cos = 1.0 / tan.hypot(1.0);
            [T::real(cos), off / T::real(off.abs()) * T::real(tan * cos)]
        })
    }

    /// Sweeps over the pairs of columns until `step` finds nothing to rotate, and gives the product
    /// of the rotations.
    fn jacobi(&mut self, step: fn(&mut Self, [usize; 2]) -> Option<[T; 2]>) -> Self {
        let (size, mut basis) = (self.columns, Self::identity(self.columns));
        for _ in 0..MAX_SWEEPS {
            let pairs = (0..size).flat_map(|p| (p + 1..size).map(move |q| [p, q]));
            let turns = pairs
                .filter_map(|pair| step(self, pair).map(|turn| basis.rotate_columns(pair, turn)));
            if turns.count() == 0 {
                break;
            }
        }
        basis
    }

    fn columns_in(&self, order: &[usize]) -> Self {
        Self::from_fn(self.rows, order.len(), &|i, j| self[[i, order[j]]])
    }

    /// The rising eigenvalues and the eigenvectors of the Hermitian matrix with this lower triangle.
    pub fn eigen(&self) -> (Vec<f64>, Self) {
        let mut a = Self::from_fn(self.rows, self.rows, &|i, j| {
            if j <= i { self[[i, j]] } else { self[[j, i]].conj() }
        });
        let vectors = a.jacobi(|a, [p, q]| {
            let turn = Self::rotation(a[[p, p]].re(), a[[q, q]].re(), a[[p, q]])?;
            a.rotate_columns([p, q], turn);
            a.rotate_rows([p, q], turn);
            (a[[p, q]], a[[q, p]]) = (T::zero(), T::zero());
            Some(turn)
        });
        let mut order = Vec::from_iter(0..self.rows);
        order.sort_by(|&p, &q| a[[p, p]].re().total_cmp(&a[[q, q]].re()));
        (order.iter().map(|&p| a[[p, p]].re()).collect(), vectors.columns_in(&order))
    }

    fn column_dot(&self, p: usize, q: usize) -> T {
        (0..self.rows).fold(T::zero(), |sum, row| sum + self[[row, p]].conj() * self[[row, q]])
    }

    /// The falling singular values, U and V. If `full`, both are square.
    pub fn svd(mut self, full: bool) -> (Vec<f64>, Self, Self) {
        if self.rows < self.columns {
            let (values, v, u) = self.adjoint().svd(full);
            return (values, u, v);
        }
        let v = self.jacobi(|a, [p, q]| {
            let turn = Self::rotation(
                a.column_dot(p, p).re(),
                a.column_dot(q, q).re(),
                a.column_dot(p, q),
            )?;
            a.rotate_columns([p, q], turn);
            Some(turn)
        });
        let norms: Vec<_> = (0..self.columns).map(|p| self.column_dot(p, p).re().sqrt()).collect();
        let mut order = Vec::from_iter(0..self.columns);
        order.sort_by(|&p, &q| norms[q].total_cmp(&norms[p]));
        // The columns are orthogonal, so Q holds their directions, completed to a basis.
        let [q, r] = self.columns_in(&order).qr(if full { self.rows } else { self.columns });
        let flipped = |j: usize| j < r.columns && r[[j, j]].re() < 0.0;
        let u = Self::from_fn(q.rows, q.columns, &|i, j| {
            if flipped(j) { -q[[i, j]] } else { q[[i, j]] }
        });
        (order.iter().map(|&p| norms[p]).collect(), u, v.columns_in(&order))
    }
}

impl<T: Scalar> Lu<T> {
    pub fn pivots(&self) -> impl Iterator<Item = T> {
        (0..self.order.len()).map(|k| self.factors[[k, k]])
    }

    pub fn check_invertible(&self) -> Result<()> {
        ensure!(self.pivots().all(|pivot| pivot.abs() > 0.0), "the matrix is not invertible");
        Ok(())
    }

    pub fn solve(&self, rhs: &Matrix<T>) -> Result<Matrix<T>> {
        self.check_invertible()?;
        let ordered = Matrix::from_fn(rhs.rows, rhs.columns, &|i, j| rhs[[self.order[i], j]]);
        Ok(self.factors.substitute(self.factors.substitute(ordered, true, true), false, false))
    }
}
