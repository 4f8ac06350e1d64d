//! Matrix products: the operands, and the choice of method.

mod blocked;
mod dot;
mod packed;
pub(crate) mod plain;
mod tables;
mod tile;

use std::ptr;

pub(crate) use blocked::{BLOCK_BYTES, Grid, every, row_tiles};
pub use packed::Packed;
pub(crate) use packed::{pack, packed_len};
pub use plain::plain_matmul;
pub use tables::Tiled;
pub(crate) use tile::{Panels, Steps, Tile};

use anabranch_team::{Disjoint, Team, part};

use crate::{Axes, Factor};
use blocked::Right;

/// A view of a slice as a matrix. One of its strides is 1.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    data: &'a [T],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// A dense row-major matrix.
    #[inline]
    pub fn new(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns)
    }

    /// A row-major matrix whose rows start `row_stride` elements apart.
    #[inline]
    pub fn strided(data: &'a [T], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert_holds(data.len(), rows, columns, row_stride);
        Self { data, rows, columns, row_stride, column_stride: 1 }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self {
            data,
            rows: columns,
            columns: rows,
            row_stride: column_stride,
            column_stride: row_stride,
        }
    }

    #[inline]
    pub fn transposed_if(self, transpose: bool) -> Self {
        if transpose { self.transposed() } else { self }
    }

    pub(crate) fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// Its elements and how they lie around the rows (axis 0) or the columns, if it has no gaps.
    pub(crate) fn around(&self, axis: usize) -> Option<(&'a [T], Axes)> {
        let (shape, strides) = (self.shape(), [self.row_stride, self.column_stride]);
        let (len, others) = (shape[axis], shape[1 - axis]);
        let axes = match [strides[axis], strides[1 - axis]] {
            it if it == [1, len] => Axes::new(others, len, 1),
            it if it == [others, 1] => Axes::new(1, len, others),
            _ => return None,
        };
        Some((&self.data[..len * others], axes))
    }

    /// The same shape, starting `offset` elements further on.
    pub(crate) fn shifted(self, offset: usize) -> Self {
        if self.rows == 0 || self.columns == 0 {
            return self;
        }
        let data = &self.data[offset..];
        let last = (self.rows - 1) * self.row_stride + (self.columns - 1) * self.column_stride;
        assert!(last < data.len(), "a matrix does not fit its slice");
        Self { data, ..self }
    }

    fn at(&self, row: usize, column: usize) -> *const T {
        self.data.as_ptr().wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    fn has_contiguous_rows(&self) -> bool {
        self.column_stride == 1 || self.columns == 1
    }

    fn has_contiguous_columns(&self) -> bool {
        self.row_stride == 1 || self.rows == 1
    }
}

#[inline]
fn assert_holds(len: usize, rows: usize, columns: usize, stride: usize) {
    let needed = || (rows - 1).checked_mul(stride)?.checked_add(columns);
    let fits = rows == 0 || columns == 0 || needed().is_some_and(|needed| needed <= len);
    assert!(fits, "a matrix does not fit its slice");
}

/// What is added to a product as it is stored.
#[derive(Clone, Copy, Debug)]
pub enum Addend {
    Nothing,
    /// What the output held before.
    Output,
}

/// Where a product goes, in row-major order.
#[derive(Debug)]
pub struct Output<'a, T> {
    data: &'a mut [T],
    row_stride: Option<usize>,
    addend: Addend,
}

impl<'a, T> Output<'a, T> {
    /// A dense output that is overwritten.
    #[inline]
    pub fn new(data: &'a mut [T]) -> Self {
        Self { data, row_stride: None, addend: Addend::Nothing }
    }

    #[inline]
    pub fn with_row_stride(self, row_stride: usize) -> Self {
        Self { row_stride: Some(row_stride), ..self }
    }

    #[inline]
    pub fn plus(self, addend: Addend) -> Self {
        Self { addend, ..self }
    }

    /// Checks the slices against the product's shape.
    #[inline]
    fn target(self, rows: usize, columns: usize) -> Target<T> {
        let stride = self.row_stride.unwrap_or(columns);
        assert!(stride >= columns, "the rows of an output overlap");
        assert_holds(self.data.len(), rows, columns, stride);
        let out = self.data.as_mut_ptr();
        let (addend, addend_stride) = match self.addend {
            Addend::Nothing => (ptr::null(), 0),
            Addend::Output => (out.cast_const(), stride),
        };
        Target { out, stride, addend, addend_stride }
    }
}

/// An [`Output`] that is known to fit the product.
#[derive(Clone, Copy)]
struct Target<T> {
    out: *mut T,
    stride: usize,
    addend: *const T,
    addend_stride: usize,
}

// SAFETY: tasks write disjoint blocks of it.
unsafe impl<T: Send + Sync> Sync for Target<T> {}

/// `out = a × b`, plus the output's addend.
pub fn matmul<T: Tiled>(team: &Team, a: Matrix<T>, b: Matrix<T>, out: Output<T>) {
    assert_eq!(a.columns, b.rows, "the inner dimensions of a product differ");
    let target = out.target(a.rows, b.columns);
    let is_dense_column = b.columns == 1
        && target.stride == 1
        && (target.addend.is_null() || target.addend_stride == 1);
    // SAFETY: the target was checked against the product's shape, and a dense column is also a row.
    unsafe {
        if dot::suits(&a, &b) {
            dot::multiply(team, a, b, target);
        } else if is_dense_column && a.has_contiguous_columns() {
            blocked::multiply(team, b.transposed(), Right::Plain(a.transposed()), a.rows, target);
        } else {
            blocked::multiply(team, a, Right::Plain(b), b.columns, target);
        }
    }
}

/// [`matmul`] by the one method whose rounding of a row does not depend on how many there are.
pub(crate) fn matmul_in_tiles<T: Tiled>(team: &Team, a: Matrix<T>, b: Matrix<T>, out: Output<T>) {
    assert_eq!(a.columns, b.rows, "the inner dimensions of a product differ");
    // SAFETY: the target is checked against the product's shape.
    unsafe { blocked::multiply(team, a, Right::Plain(b), b.columns, out.target(a.rows, b.columns)) }
}

/// [`matmul`] with a right-hand side that was packed beforehand.
pub fn matmul_packed<T: Tiled>(team: &Team, a: Matrix<T>, b: &Packed<T>, out: Output<T>) {
    assert_eq!(a.columns, b.rows(), "the inner dimensions of a product differ");
    let target = out.target(a.rows, b.columns());
    // SAFETY: the target was checked against the product's shape.
    unsafe { blocked::multiply(team, a, Right::Packed(b.panels()), b.columns(), target) }
}

/// A run of products. Each step is the distance in elements from one matrix to the next, and is
/// zero for an operand that all share.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub count: usize,
    pub a_step: usize,
    pub b_step: usize,
}

/// Up to this size of a right-hand side, setting up tiles costs more than the product.
const MAX_PLAIN_SIDE: usize = 8;

/// Multiplies `batch.count` pairs, of which `a` and `b` are the first, into a dense output.
pub fn batch_matmul<T: Factor>(
    team: &Team,
    batch: Batch,
    a: Matrix<T>,
    b: Matrix<T>,
    out: &mut [T],
) {
    let size = a.rows * b.columns;
    let out = &mut out[..batch.count * size];
    if out.is_empty() {
        return;
    }
    if batch.b_step == 0 && a.column_stride == 1 && batch.a_step == a.rows * a.row_stride {
        let stacked = Matrix::strided(a.data, batch.count * a.rows, a.columns, a.row_stride);
        return T::matmul(team, stacked, b, None, out);
    }
    if b.columns <= MAX_PLAIN_SIDE && a.columns <= MAX_PLAIN_SIDE {
        return plain_matmul(team, batch, a, b, out);
    }
    let cost = (batch.count * a.rows).saturating_mul(a.columns * b.columns.div_ceil(8) + 8);
    // With few products, it is better to split each.
    let tasks =
        if batch.count < team.threads() { 1 } else { team.tasks_for(cost).min(batch.count) };
    let inner_team = if tasks == 1 { team } else { Team::serial() };
    let out = Disjoint::new(out);
    team.run(tasks, |task| {
        for i in part(batch.count, 1, tasks, task) {
            // SAFETY: each product has its own part of the output.
            let out = unsafe { out.slice(i * size..(i + 1) * size) };
            let (a, b) = (a.shifted(i * batch.a_step), b.shifted(i * batch.b_step));
            T::matmul(inner_team, a, b, None, out);
        }
    });
}
