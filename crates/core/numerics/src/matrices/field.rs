//! The numbers that matrices hold, and row-major matrices as faer sees them.

use std::ops::{Add, Div, Mul, Neg, Sub};

use anabranch_team::Team;
use faer::traits::ComplexField;
use faer::{Mat, MatMut, MatRef};
use num_complex::Complex64;

use super::{Routine, Stack};

/// `f32`, `f64` or a complex number of those.
pub trait Field:
    ComplexField<Canonical = Self>
    + Copy
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The smallest positive number that is not subnormal.
    const TINY: f64;

    /// Runs `routine` on `count` matrices of each input, into outputs that are zeros.
    fn run(
        routine: Routine,
        team: &Team,
        count: usize,
        inputs: &[Stack<Self>],
        outputs: &mut [&mut [Self]],
    );

    /// Drops the imaginary part, if there is no room for it.
    fn narrowed(z: Complex64) -> Self;

    fn widened(self) -> Complex64;

    /// The sum of the parts' magnitudes, by which LAPACK chooses pivots.
    fn size(self) -> f64;

    /// A quotient that does not square its divisor.
    fn over(self, divisor: Self) -> Self;

    fn real(x: f64) -> Self {
        Self::narrowed(x.into())
    }

    fn conjugate(self) -> Self {
        Self::narrowed(self.widened().conj())
    }
}

macro_rules! fields {
    ($($T:ty: $tiny:expr, $narrowed:expr, $widened:expr, $size:expr, $over:expr;)*) => {$(
        #[allow(clippy::redundant_closure_call)]
        impl Field for $T {
            const TINY: f64 = $tiny;

            #[inline(never)]
            fn run(
                routine: Routine,
                team: &Team,
                count: usize,
                inputs: &[Stack<Self>],
                outputs: &mut [&mut [Self]],
            ) {
                super::run_stack(routine, team, count, inputs, outputs);
            }

            fn narrowed(z: Complex64) -> Self {
                ($narrowed)(z)
            }

            fn widened(self) -> Complex64 {
                ($widened)(self)
            }

            fn size(self) -> f64 {
                ($size)(self)
            }

            fn over(self, divisor: Self) -> Self {
                ($over)(self, divisor)
            }
        }
    )*};
}

fields! {
    f32: f32::MIN_POSITIVE as f64, |z: Complex64| z.re as f32, |x| f64::from(x).into(), |x: f32| x.abs().into(), Div::div;
    f64: f64::MIN_POSITIVE, |z: Complex64| z.re, Complex64::from, f64::abs, Div::div;
    Complex64: f64::MIN_POSITIVE, |z| z, |z| z, |z: Self| z.l1_norm(), Self::fdiv;
}

#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub rows: usize,
    pub columns: usize,
    pub elements: &'a [T],
}

impl<'a, T: Field> Matrix<'a, T> {
    pub fn nth(stack: &Stack<'a, T>, at: usize) -> Self {
        let [rows, columns] = stack.size;
        Self { rows, columns, elements: &stack.elements[at * rows * columns..][..rows * columns] }
    }

    pub fn view(self) -> MatRef<'a, T> {
        MatRef::from_row_major_slice(self.elements, self.rows, self.columns)
    }

    /// A copy by columns, which is what faer's factorisations are quick on.
    pub fn by_columns(self) -> Mat<T> {
        let mut copy = Mat::zeros(self.rows, self.columns);
        copy_by_tiles(copy.as_mut(), self.view());
        copy
    }
}

/// Writes `matrix` row by row.
pub fn store<T: Field>(matrix: MatRef<T>, out: &mut [T]) {
    copy_by_tiles(MatMut::from_row_major_slice_mut(out, matrix.nrows(), matrix.ncols()), matrix);
}

/// One side is by rows and the other by columns, so a few rows at a time keep both in cache.
fn copy_by_tiles<T: Field>(mut to: MatMut<T>, from: MatRef<T>) {
    const TILE: usize = 32;
    for first in (0..from.nrows()).step_by(TILE) {
        let count = TILE.min(from.nrows() - first);
        to.as_mut().subrows_mut(first, count).copy_from(from.subrows(first, count));
    }
}

pub fn nan<T: Field>() -> T {
    T::narrowed(Complex64::new(f64::NAN, f64::NAN))
}
