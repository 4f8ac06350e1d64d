//! Rearranges a right-hand side into panels, so that a tile reads it front to back.

use std::marker::PhantomData;
use std::ops::Range;

use anabranch_team::{Disjoint, Team, part};

use super::{Matrix, Panels, Tiled};
use crate::movement::transpose;
use crate::scratch::Buffer;

/// A right-hand side packed once for many products. Packing it again reuses its memory.
pub struct Packed<T> {
    buffer: Buffer,
    rows: usize,
    columns: usize,
    element: PhantomData<T>,
}

impl<T> Default for Packed<T> {
    fn default() -> Self {
        Self { buffer: Buffer::default(), rows: 0, columns: 0, element: PhantomData }
    }
}

impl<T: Tiled> Packed<T> {
    pub fn new(team: &Team, matrix: Matrix<T>) -> Self {
        let mut packed = Self::default();
        packed.pack(team, matrix);
        packed
    }

    /// Replaces the contents. Each thread packs the columns that it will later multiply by.
    pub fn pack(&mut self, team: &Team, matrix: Matrix<T>) {
        let Matrix { rows, columns, .. } = matrix;
        let len = packed_len::<T>(rows, columns);
        let room = Disjoint::new(self.buffer.reserve::<T>(len));
        (self.rows, self.columns) = (rows, columns);
        let width = T::tiles().panel_width();
        let tasks = team.tasks_for(len / 4).min(columns.div_ceil(width));
        team.run(tasks, |task| {
            let own = part(columns, width, tasks, task);
            let panels = layout(room.at(own.start * rows), rows, columns);
            // SAFETY: each task fills its own whole panels of the room reserved above.
            unsafe { fill(&matrix, 0..rows, own, panels) };
        });
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub(crate) fn panels(&self) -> Panels<T> {
        layout(self.buffer.as_ptr(), self.rows, self.columns)
    }
}

/// How far apart the rows of a panel are: a lone vector is not padded to two.
fn row_width<T: Tiled>(columns: usize) -> usize {
    let tiles = T::tiles();
    if columns <= tiles.lanes { tiles.lanes } else { tiles.panel_width() }
}

fn layout<T: Tiled>(data: *const T, rows: usize, columns: usize) -> Panels<T> {
    let width = row_width::<T>(columns);
    Panels { data, depth_stride: width, panel_stride: rows * width }
}

pub(crate) fn packed_len<T: Tiled>(rows: usize, columns: usize) -> usize {
    rows * columns.next_multiple_of(row_width::<T>(columns))
}

/// Packs a block of `matrix` into `room`.
pub(crate) fn pack<T: Tiled>(
    matrix: &Matrix<T>,
    rows: Range<usize>,
    columns: Range<usize>,
    room: &mut [T],
) -> Panels<T> {
    assert!(rows.end <= matrix.rows && columns.end <= matrix.columns);
    assert!(room.len() >= packed_len::<T>(rows.len(), columns.len()));
    let panels = layout(room.as_mut_ptr(), rows.len(), columns.len());
    // SAFETY: both sides were just checked.
    unsafe { fill(matrix, rows, columns, panels) };
    panels
}

/// # Safety
/// The block lies in `matrix`, and `to` is writable for that many rows and columns.
unsafe fn fill<T: Tiled>(
    matrix: &Matrix<T>,
    rows: Range<usize>,
    columns: Range<usize>,
    to: Panels<T>,
) {
    let tiles = T::tiles();
    let width = tiles.panel_width();
    if matrix.has_contiguous_rows() {
        let from = matrix.panels(rows.start, columns.start);
        // SAFETY: as the caller promises.
        return unsafe { (tiles.pack)(from, to, rows.len(), columns.len()) };
    }
    for (panel, first) in columns.clone().step_by(width).enumerate() {
        let from = (matrix.at(rows.start, first).cast(), matrix.column_stride as isize);
        let to =
            (to.data.wrapping_add(panel * to.panel_stride) as *mut u8, to.depth_stride as isize);
        // SAFETY: as the caller promises; a column of the block is contiguous.
        unsafe { transpose(size_of::<T>(), from, to, width.min(columns.end - first), rows.len()) };
    }
}

impl<T: Tiled> Matrix<'_, T> {
    /// The block from `row` and `column` on, where it lies. The rows must be contiguous.
    pub(crate) fn panels(&self, row: usize, column: usize) -> Panels<T> {
        let panel_stride = T::tiles().panel_width();
        Panels { data: self.at(row, column), depth_stride: self.row_stride, panel_stride }
    }
}
