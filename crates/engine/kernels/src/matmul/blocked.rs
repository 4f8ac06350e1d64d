//! The general product: cut into tasks, then into blocks that fit the caches, then into tiles.

use std::ops::Range;

use anabranch_team::{Team, part};

use super::tile::MAX_ROWS;
use super::{Matrix, Panels, Steps, Target, Tile, Tiled, pack, packed_len};
use crate::scratch::with_scratch;

// Block sizes are from the `micro` example.

/// The depth summed in registers at one go. It decides the order of sums, so it depends on nothing.
const DEPTH: usize = 256;
/// The part of the right-hand side that stays in the second-level cache while all rows pass by and
/// the next part arrives.
pub(crate) const BLOCK_BYTES: usize = 96 << 10;
/// Up to this many rows, the left-hand side is what stays in cache, and the right passes once.
const FEW_ROWS: usize = 32;
/// A right-hand side that spans no more than this is in the first-level cache as it lies.
const SMALL_BYTES: usize = 24 << 10;

#[derive(Clone, Copy)]
pub(super) enum Right<'a, T> {
    Plain(Matrix<'a, T>),
    Packed(Panels<T>),
}

/// A cut of an output into one block for each task.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    rows: usize,
    columns: usize,
    row_parts: usize,
    column_parts: usize,
}

impl Grid {
    #[inline]
    pub fn new<T: Tiled>(team: &Team, rows: usize, depth: usize, columns: usize) -> Self {
        let tiles = T::tiles();
        // A product of one or two rows is limited by loads, not arithmetic.
        let cost = rows.max(2).saturating_mul(depth * (columns * size_of::<T>()).div_ceil(64));
        let tasks = team.tasks_for(cost);
        let mut grid = Self { rows, columns, row_parts: 1, column_parts: 1 };
        if tasks > 1 {
            let row_tiles = rows.div_ceil(MAX_ROWS);
            let panels = columns.div_ceil(tiles.panel_width());
            // Columns divide the weights among the caches, but their results then change cores.
            if rows > columns || depth * columns < 2 * rows * (depth + columns) {
                // Every part packs the whole right-hand side, so there are no more than needed.
                grid.row_parts = tasks.min(team.threads().max(rows / 256)).min(row_tiles);
            } else {
                grid.column_parts = tasks.min(panels);
                grid.row_parts =
                    (team.threads().min(tasks) / grid.column_parts).clamp(1, row_tiles);
            }
        }
        grid
    }

    pub fn tasks(&self) -> usize {
        self.row_parts * self.column_parts
    }

    /// The rows and columns of a task. Columns start at a panel.
    #[inline]
    pub fn block<T: Tiled>(&self, task: usize) -> (Range<usize>, Range<usize>) {
        if self.tasks() == 1 {
            return (0..self.rows, 0..self.columns);
        }
        let width = T::tiles().panel_width();
        (
            part(self.rows, MAX_ROWS, self.row_parts, task % self.row_parts),
            part(self.columns, width, self.column_parts, task / self.row_parts),
        )
    }
}

/// Cuts `rows` into runs of at most `most`. The last two share evenly, as a thin tile is slow.
#[inline]
pub(crate) fn row_tiles(mut rows: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let count = match rows.len() {
            0 => return None,
            left if left <= most => left,
            left if left < 2 * most => left.div_ceil(2),
            _ => most,
        };
        rows.start += count;
        Some(rows.start - count..rows.start)
    })
}

/// # Safety
/// `b` has `a.columns` rows and `columns` columns, and `target` fits the product.
pub(super) unsafe fn multiply<T: Tiled>(
    team: &Team,
    a: Matrix<T>,
    b: Right<T>,
    columns: usize,
    target: Target<T>,
) {
    if a.rows == 0 || columns == 0 {
        return;
    }
    let product = Product { a, b, target };
    let grid = Grid::new::<T>(team, a.rows, a.columns, columns);
    team.run(grid.tasks(), move |task| {
        let (rows, columns) = grid.block::<T>(task);
        // SAFETY: blocks lie in the product and do not overlap.
        unsafe { product.block(rows, columns) }
    });
}

struct Product<'a, T> {
    a: Matrix<'a, T>,
    b: Right<'a, T>,
    target: Target<T>,
}

impl<T: Tiled> Product<'_, T> {
    /// # Safety
    /// The block lies in the product, starts at a panel, and is written by nothing else.
    unsafe fn block(&self, rows: Range<usize>, columns: Range<usize>) {
        let tiles = T::tiles();
        let (total_depth, width) = (self.a.columns, tiles.panel_width());
        let block_depth = total_depth.min(DEPTH);
        let must_pack = match self.b {
            Right::Plain(b) => {
                let is_small = block_depth * b.row_stride * size_of::<T>() <= SMALL_BYTES;
                !b.has_contiguous_rows() || (rows.len() > MAX_ROWS && !is_small)
            }
            Right::Packed(_) => false,
        };
        let block_width = if rows.len() <= tiles.rows && !must_pack {
            // Either way, the weights are read in the order in which they lie.
            if matches!(self.b, Right::Packed(_)) && total_depth > DEPTH {
                4 * width
            } else {
                columns.len()
            }
        } else if rows.len() <= FEW_ROWS {
            2 * width
        } else {
            (BLOCK_BYTES / size_of::<T>() / block_depth.max(1)).next_multiple_of(width)
        };
        let room = if must_pack {
            packed_len::<T>(block_depth, block_width.min(columns.len()))
        } else {
            0
        };
        with_scratch(room, |room| {
            let (mut first, last) = (columns.start, columns.end);
            while first < columns.end {
                let columns = first..columns.end.min(first + block_width);
                // A product of no depth still writes its output.
                for start in (0..total_depth.max(1)).step_by(DEPTH) {
                    let depth = start..total_depth.min(start + DEPTH);
                    let mut next = None;
                    let b = match self.b {
                        Right::Plain(b) if must_pack => {
                            pack(&b, depth.clone(), columns.clone(), room)
                        }
                        Right::Plain(b) => b.panels(start, first),
                        Right::Packed(b) => {
                            let block = |first: usize, start: usize| {
                                b.data.wrapping_add(first * total_depth + start * b.depth_stride)
                            };
                            next = match depth.end < total_depth {
                                true => Some(block(first, depth.end)),
                                false => (columns.end < last).then(|| block(columns.end, 0)),
                            };
                            Panels { data: block(first, start), ..b }
                        }
                    };
                    // SAFETY: this is part of the caller's block, and `b` holds what it needs.
                    unsafe { self.sweep(rows.clone(), depth, columns.clone(), b, next) };
                }
                first = columns.end;
            }
        });
    }

    /// Passes `rows` of the left-hand side over one block of the right.
    #[inline]
    unsafe fn sweep(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        columns: Range<usize>,
        b: Panels<T>,
        next: Option<*const T>,
    ) {
        let Target { out, stride, mut addend, mut addend_stride } = self.target;
        if depth.start > 0 {
            (addend, addend_stride) = (out, stride);
        }
        let steps = Steps { count: depth.len(), stride: self.a.column_stride };
        let mut tile = Tile::new([Steps::ONCE, Steps::ONCE, steps], b, stride);
        tile.out = out.wrapping_add(rows.start * stride + columns.start);
        if !addend.is_null() {
            tile.addend = addend.wrapping_add(rows.start * addend_stride + columns.start);
            tile.addend_stride = addend_stride;
        }
        let starts = every(self.a.at(rows.start, depth.start), self.a.row_stride);
        // SAFETY: the tile lies in the block that the caller vouches for.
        unsafe { T::tiles().sweep(tile, [rows.len(), columns.len()], next, starts) };
    }
}

/// The starts of rows that are `stride` apart.
#[inline]
pub(crate) fn every<T>(mut row: *const T, stride: usize) -> impl FnMut() -> *const T {
    move || {
        let next = row.wrapping_add(stride);
        std::mem::replace(&mut row, next)
    }
}
