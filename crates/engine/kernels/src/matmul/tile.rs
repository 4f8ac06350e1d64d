//! The register tiles behind every product and convolution.
//!
//! A tile holds a few rows by a few vectors of the output in registers while it walks the depth.
//! Each output element is one chain of multiply-adds in order of depth, whatever the tile's shape,
//! so how a product is cut into tiles and tasks does not change its result.

// Counted loops over the sums are what the compiler reliably unrolls into registers.
#![allow(clippy::needless_range_loop)]

use std::ptr;

use num_traits::Zero;

use super::row_tiles;
use crate::conv::Taps;
use crate::simd::{Vector, prefetch};

/// The most rows of any tile.
pub(crate) const MAX_ROWS: usize = 8;

/// A right-hand side seen as panels two vectors wide. A row-major matrix is one too, with panels
/// side by side.
#[derive(Clone, Copy)]
pub(crate) struct Panels<T> {
    pub data: *const T,
    pub depth_stride: usize,
    pub panel_stride: usize,
}

// SAFETY: it is a shared view of plain numbers.
unsafe impl<T: Sync> Sync for Panels<T> {}

/// `count` steps of `stride` elements through the left-hand side.
#[derive(Clone, Copy)]
pub(crate) struct Steps {
    pub count: usize,
    pub stride: usize,
}

impl Steps {
    pub const ONCE: Self = Self { count: 1, stride: 0 };
}

/// The operands of `out = a × b + addend` for up to [`MAX_ROWS`] rows.
#[derive(Clone, Copy)]
pub(crate) struct Tile<T> {
    /// Where each row of the left-hand side starts.
    pub a: [*const T; MAX_ROWS],
    /// A row is three nested walks, outermost first. A matrix needs one; a convolution's window
    /// needs them all.
    pub depth: [Steps; 3],
    pub b: Panels<T>,
    pub out: *mut T,
    pub out_stride: usize,
    /// Null, with a stride of zero, if there is none.
    pub addend: *const T,
    pub addend_stride: usize,
    ahead: Ahead,
}

/// The part of the next block of the right-hand side that a tile fetches while it multiplies.
#[derive(Clone, Copy, Default)]
struct Ahead {
    /// In bytes, from each panel.
    distance: isize,
    /// The bytes to move on by after [`UNROLLED`] steps.
    step: usize,
}

const UNROLLED: usize = 4;
const LINE: usize = 64;

impl<T> Tile<T> {
    /// A tile with no rows or output yet.
    pub fn new(depth: [Steps; 3], b: Panels<T>, out_stride: usize) -> Self {
        let (a, out, addend) = ([ptr::null(); MAX_ROWS], ptr::null_mut(), ptr::null());
        Self { a, depth, b, out, out_stride, addend, addend_stride: 0, ahead: Ahead::default() }
    }
}

/// Computes the columns from the second argument to the third.
pub(super) type Kernel<T> = unsafe fn(&Tile<T>, usize, usize);
/// The dot products of one vector with four others, all of the given length.
type Dots<T> = unsafe fn(*const T, [*const T; 4], usize) -> [T; 4];

/// The kernels for one element type and instruction set. Arrays are indexed by rows less one.
pub struct Tiles<T: 'static> {
    pub(crate) lanes: usize,
    /// The most rows whose sums for a whole panel fit in registers.
    pub(crate) rows: usize,
    /// One vector, or part of one.
    pub(super) narrow: [Kernel<T>; MAX_ROWS],
    pub(super) panel: &'static [Kernel<T>],
    /// With few rows, one panel has too few sums to hide the latency of a multiply-add.
    pub(super) two_panels: [Kernel<T>; 2],
    pub(super) four_panels: Kernel<T>,
    pub(crate) dots: Dots<T>,
    /// Copies rows of a row-major matrix into panels.
    pub(crate) pack: unsafe fn(Panels<T>, Panels<T>, usize, usize),
    pub(crate) depthwise: unsafe fn(&mut Taps<T>),
}

impl<T> Tiles<T> {
    pub(crate) fn panel_width(&self) -> usize {
        2 * self.lanes
    }

    /// The most rows that [`Self::run`] takes with this many columns.
    fn rows_for(&self, columns: usize) -> usize {
        if columns < self.panel_width() { MAX_ROWS } else { self.rows }
    }

    /// Computes any number of rows, which start where `starts` says in turn. Weights that are not
    /// in the cache would stall the first tile, so each fetches its share of the `next` ones.
    ///
    /// # Safety
    /// The tile's pointers are valid for `rows` by `columns`.
    #[inline]
    pub(crate) unsafe fn sweep(
        &self,
        mut tile: Tile<T>,
        [rows, columns]: [usize; 2],
        next: Option<*const T>,
        mut starts: impl FnMut() -> *const T,
    ) {
        let (most, mut share) = (self.rows_for(columns), 0);
        if let Some(next) = next {
            let bytes = UNROLLED * self.panel_width() * size_of::<T>();
            let step = bytes.div_ceil(rows.div_ceil(most)).min(LINE);
            let distance = next.addr().wrapping_sub(tile.b.data.addr()) as isize;
            share = tile.depth.iter().map(|it| it.count).product::<usize>() * step / UNROLLED;
            tile.ahead = Ahead { distance, step };
        }
        for rows in row_tiles(0..rows, most).map(|rows| rows.len()) {
            tile.a[..rows].fill_with(&mut starts);
            // SAFETY: the caller's promise.
            unsafe { self.run(&tile, rows, columns) };
            tile.out = tile.out.wrapping_add(rows * tile.out_stride);
            tile.addend = tile.addend.wrapping_add(rows * tile.addend_stride);
            tile.ahead.distance += share as isize;
        }
    }

    /// Computes `rows` rows by `columns` columns.
    ///
    /// # Safety
    /// `rows` is within `1..=rows_for(columns)`, and the tile's pointers are valid for that shape.
    #[inline]
    unsafe fn run(&self, tile: &Tile<T>, rows: usize, columns: usize) {
        let mut done = 0;
        let mut cover = |kernel: Kernel<T>, end: usize| {
            if done < end {
                // SAFETY: the table is for this processor, and the caller vouches for the tile.
                unsafe { kernel(tile, done, end) };
                done = end;
            }
        };
        // Panel widths are powers of two.
        let whole = |panels: usize| columns & !(panels * self.panel_width() - 1);
        if rows == 1 {
            cover(self.four_panels, whole(4));
        }
        if let Some(&kernel) = self.two_panels.get(rows - 1) {
            cover(kernel, whole(2));
        }
        if whole(1) > 0 {
            cover(self.panel[rows - 1], whole(1));
        }
        cover(self.narrow[rows - 1], columns);
    }
}

/// Covers `start..end` with tiles of `ROWS` by `VECTORS`. Only a tile of one vector may be ragged.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(
    tile: &Tile<V::Element>,
    start: usize,
    end: usize,
) {
    let Panels { data, depth_stride, panel_stride } = tile.b;
    let [outer, middle, inner] = tile.depth;
    let is_packed = VECTORS == 2 && inner.stride == 1 && depth_stride == 2 * V::LANES;
    let unrolled = if is_packed { inner.count / UNROLLED * UNROLLED } else { 0 };
    let mut column = start;
    // SAFETY: the conditions of `Tiles::run` cover every element read or written. Pointers that
    // step past the end after their last use wrap.
    unsafe {
        while column < end {
            let lanes = V::LANES.min(end - column);
            let mask = V::mask(lanes);
            let load = |from| if VECTORS == 1 { V::load_masked(from, mask) } else { V::load(from) };
            let vector = column / V::LANES;
            let mut b = data.wrapping_add(vector / 2 * panel_stride + vector % 2 * V::LANES);
            let mut sums = [[V::splat(Zero::zero()); VECTORS]; ROWS];
            let mut ahead = b.cast::<u8>().wrapping_offset(tile.ahead.distance);
            // A closure would not be compiled for the instruction set.
            macro_rules! step {
                ($at:expr, $b:expr) => {
                    let mut right = [V::splat(Zero::zero()); VECTORS];
                    for (v, right) in right.iter_mut().enumerate() {
                        *right = load($b.add(v / 2 * panel_stride + v % 2 * V::LANES));
                    }
                    for row in 0..ROWS {
                        let left = V::splat(*tile.a[row].add($at));
                        for v in 0..VECTORS {
                            sums[row][v] = left.mul_add(right[v], sums[row][v]);
                        }
                    }
                };
            }
            for y in 0..outer.count {
                for x in 0..middle.count {
                    let mut at = y * outer.stride + x * middle.stride;
                    let end = at + unrolled;
                    while at < end {
                        prefetch(ahead);
                        for i in 0..UNROLLED {
                            step!(at + i, b.add(i * 2 * V::LANES));
                        }
                        at += UNROLLED;
                        b = b.wrapping_add(UNROLLED * 2 * V::LANES);
                        ahead = ahead.wrapping_add(tile.ahead.step);
                    }
                    for _ in unrolled..inner.count {
                        step!(at, b);
                        at += inner.stride;
                        b = b.wrapping_add(depth_stride);
                    }
                }
            }
            if !tile.addend.is_null() {
                for row in 0..ROWS {
                    let addend = tile.addend.add(row * tile.addend_stride + column);
                    for v in 0..VECTORS {
                        sums[row][v] = sums[row][v].add(load(addend.add(v * V::LANES)));
                    }
                }
            }
            for row in 0..ROWS {
                let out = tile.out.add(row * tile.out_stride + column);
                for v in 0..VECTORS {
                    if VECTORS == 1 && lanes < V::LANES {
                        sums[row][v].store_first(out, lanes);
                    } else {
                        sums[row][v].store(out.add(v * V::LANES));
                    }
                }
            }
            column += VECTORS * V::LANES;
        }
    }
}

#[inline(always)]
pub(super) unsafe fn dots<V: Vector>(
    shared: *const V::Element,
    others: [*const V::Element; 4],
    len: usize,
) -> [V::Element; 4] {
    // SAFETY: all five pointers are valid for `len` elements, and the masks stop there.
    unsafe {
        let mut sums = [[V::splat(Zero::zero()); 2]; 4];
        let mut at = 0;
        while at + 2 * V::LANES <= len {
            for half in 0..2 {
                let left = V::load(shared.add(at));
                for i in 0..4 {
                    sums[i][half] = left.mul_add(V::load(others[i].add(at)), sums[i][half]);
                }
                at += V::LANES;
            }
        }
        while at < len {
            let mask = V::mask(V::LANES.min(len - at));
            let left = V::load_masked(shared.add(at), mask);
            for i in 0..4 {
                sums[i][0] = left.mul_add(V::load_masked(others[i].add(at), mask), sums[i][0]);
            }
            at += V::LANES;
        }
        let mut totals = [Zero::zero(); 4];
        for i in 0..4 {
            totals[i] = sums[i][0].add(sums[i][1]).total();
        }
        totals
    }
}

#[inline(always)]
pub(super) unsafe fn pack<V: Vector>(
    from: Panels<V::Element>,
    to: Panels<V::Element>,
    depth: usize,
    columns: usize,
) {
    /// Rows copied together, so that both sides move through whole runs of cache lines.
    const BAND: usize = 8;
    for first in (0..depth).step_by(BAND) {
        for vector in 0..columns.div_ceil(V::LANES) {
            let place = |panels: Panels<V::Element>, row: usize| {
                let column = vector / 2 * panels.panel_stride + vector % 2 * V::LANES;
                panels.data.wrapping_add(row * panels.depth_stride + column)
            };
            // SAFETY: `from` holds `depth` by `columns`, and `to` the same in whole vectors.
            unsafe {
                let mask = V::mask(V::LANES.min(columns - vector * V::LANES));
                for row in first..depth.min(first + BAND) {
                    V::load_masked(place(from, row), mask).store(place(to, row).cast_mut());
                }
            }
        }
    }
}
