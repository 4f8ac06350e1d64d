//! Convolution by 3 x 3 filters with 16 multiplications for 2 x 2 outputs, instead of 36.
//!
//! Along one axis, inputs `d` and weights `g` give two outputs from four products:
//!
//! ```text
//! m = (d0 - d2) g0,  (d1 + d2) (g0 + g1 + g2) / 2,  (d2 - d1) (g0 - g1 + g2) / 2,  (d1 - d3) g2
//! y = m0 + m1 + m2,  m1 - m2 - m3
//! ```
//!
//! Both axes make 16 *points*, and the sum over channels at each is a matrix product. This is
//! Winograd's F(2, 3). Larger tiles save more, but their outputs take rounding errors from inputs
//! outside their windows, and small whole numbers no longer give exact results.

use std::array::from_fn;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anabranch_team::{Disjoint, Team, part};

use super::{Conv, Window};
use crate::matmul::{BLOCK_BYTES, Panels, Steps, Tile, every, pack, packed_len, row_tiles};
use crate::reduce::strips;
use crate::scratch::with_scratch;
use crate::simd::vectorized;
use crate::{Float, Matrix, Packed};

const POINTS: usize = 16;
/// The channels that the transforms take at a time.
const STRIP: usize = 8;

// These are from the `micro` example.

/// With fewer, the transforms take longer than they save.
const LEAST_CHANNELS: usize = 16;
/// With fewer, reading the larger filter does.
const LEAST_TILES: usize = 32;
/// From so many pairs of channels on, each image must have that many. Otherwise a change of the batch
/// size would have a large filter packed in both ways.
const MANY_PAIRS: usize = 512 * 512;
/// A band's points stay in the second-level cache beside a small filter. A large one passes through
/// once for each band, which must then be long.
const POINTS_BYTES: usize = 96 << 10;
const SMALL_FILTER_BYTES: usize = 256 << 10;
const LONG_BAND: usize = 72;

impl Conv {
    /// Whether floats take Winograd's method, for which a filter is packed differently.
    pub fn suits_winograd(&self) -> bool {
        let Window { size, strides, dilations, .. } = self.window;
        let fits = (size, strides, dilations, self.groups) == ([3; 2], [1; 2], [1; 2], 1);
        fits && self.in_channels.min(self.out_channels) >= LEAST_CHANNELS && {
            let tiles = tiling(&self.window).output_pixels();
            let is_large = self.in_channels * self.out_channels >= MANY_PAIRS;
            let images = if is_large { self.window.batch.max(1) } else { 1 };
            tiles >= LEAST_TILES * images && 3 * tiles <= self.window.output_pixels()
        }
    }
}

/// The window that covers the inputs of 2 x 2 outputs.
fn tiling(window: &Window) -> Window {
    let padding = window.padding.map(|[before, after]| [before, after + 1]);
    Window { size: [4; 2], strides: [2; 2], padding, ..*window }
}

/// Lends `work` the filter's matrices at all points, one below the other.
fn with_transformed<T: Float, R>(
    conv: &Conv,
    filter: &[T],
    work: impl FnOnce(Matrix<T>) -> R,
) -> R {
    let each = conv.in_channels * conv.out_channels;
    let half = (T::one() + T::one()).recip();
    with_scratch(POINTS * each, |points| {
        vectorized(
            #[inline(always)]
            || {
                for first in strips(each, STRIP) {
                    let g: [[Strip<T>; 3]; 3] =
                        from_fn(|y| from_fn(|x| Strip::of(&filter[(3 * y + x) * each + first..])));
                    let spread = |[a, b, c]: [Strip<T>; 3]| {
                        [a, (a + c + b).scaled(half), (a + c - b).scaled(half), c]
                    };
                    let rows = g.map(spread);
                    for x in 0..4 {
                        for (y, u) in spread(rows.map(|row| row[x])).into_iter().enumerate() {
                            points[(4 * y + x) * each + first..][..STRIP].copy_from_slice(&u.0);
                        }
                    }
                }
            },
        );
        work(Matrix::new(points, POINTS * conv.in_channels, conv.out_channels))
    })
}

pub(super) fn pack_filter<T: Float>(team: &Team, conv: &Conv, filter: &[T], into: &mut Packed<T>) {
    with_transformed(conv, filter, |points| into.pack(team, points));
}

/// Returns false if an output is not finite. Differences of infinities are NaN where the sum over
/// the window may not be, so the output is then of no use.
pub(super) fn convolve<T: Float>(
    team: &Team,
    conv: &Conv,
    [input, filter]: [&[T]; 2],
    packed: Option<&Packed<T>>,
    out: &mut [T],
) -> bool {
    let (rows, columns) = (POINTS * conv.in_channels, conv.out_channels);
    let (tiling, out) = (tiling(&conv.window), Disjoint::new(out));
    let run = |filter| Job { conv, tiling, input, filter, out }.run(team);
    match packed.filter(|it| (it.rows(), it.columns()) == (rows, columns)) {
        Some(packed) => run(packed.panels()),
        None => with_transformed(conv, filter, |points| {
            with_scratch(packed_len::<T>(rows, columns), |room| {
                run(pack(&points, 0..rows, 0..columns, room))
            })
        }),
    }
}

/// Operands that fit `conv`.
struct Job<'a, T> {
    conv: &'a Conv,
    tiling: Window,
    input: &'a [T],
    filter: Panels<T>,
    out: Disjoint<T>,
}

impl<T: Float> Job<'_, T> {
    fn run(&self, team: &Team) -> bool {
        let Conv { in_channels: depth, out_channels: columns, .. } = *self.conv;
        let (tiles, width) = (self.tiling.output_pixels(), T::tiles().panel_width());
        let bytes = |elements: usize| POINTS * elements * size_of::<T>();
        let band = match bytes(depth * columns) <= SMALL_FILTER_BYTES {
            true => (POINTS_BYTES / bytes(depth + columns)).max(1).next_multiple_of(24),
            false => LONG_BAND,
        };
        let tasks = team.tasks_for(tiles.saturating_mul(depth * columns));
        let row_parts = tasks.min(tiles / band).max(1).next_multiple_of(match tiles > band {
            true => tasks.min(team.threads()),
            false => 1,
        });
        let column_parts = (tasks.min(team.threads()) / row_parts).min(columns / width).max(1);
        let is_finite = AtomicBool::new(true);
        team.run(row_parts * column_parts, |task| {
            let tiles = part(tiles, 6, row_parts, task % row_parts);
            // The last block of channels must hold a strip.
            let mut own = part(columns / width, 1, column_parts, task / row_parts);
            own = own.start * width..if own.end == columns / width {
                columns
            } else {
                own.end * width
            };
            if !self.block(tiles, band, own) {
                is_finite.store(false, Relaxed);
            }
        });
        is_finite.into_inner()
    }

    fn block(&self, tiles: Range<usize>, band: usize, columns: Range<usize>) -> bool {
        let (depth, width) = (self.conv.in_channels, T::tiles().panel_width());
        let block_width = ((BLOCK_BYTES / 2) / size_of::<T>() / depth + 1).next_multiple_of(width);
        let blocks = (columns.len() / block_width).max(1);
        let block = |number: usize| {
            let first = columns.start + number * block_width;
            first..if number + 1 == blocks { columns.end } else { first + block_width }
        };
        // An odd number of cache lines apart, the points do not compete for the same sets.
        let plane = |channels: usize| ((band * channels).div_ceil(16) | 1) * 16;
        let planes = [plane(depth), plane(block(blocks - 1).len())];
        with_scratch(POINTS * (planes[0] + planes[1]) + depth, |room| {
            let (inputs, rest) = room.split_at_mut(POINTS * planes[0]);
            let (products, zeros) = rest.split_at_mut(POINTS * planes[1]);
            zeros.fill(T::zero());
            let weights = |number: usize, point: usize| {
                let Panels { data, depth_stride, panel_stride } = self.filter;
                let panel = block(number % blocks).start / width;
                data.wrapping_add(panel * panel_stride + point * depth * depth_stride)
            };
            let steps = [Steps::ONCE, Steps::ONCE, Steps { count: depth, stride: 1 }];
            row_tiles(tiles, band).all(|band| {
                self.transform_inputs(band.clone(), zeros, inputs);
                (0..blocks).all(|number| {
                    let shape = [band.len(), block(number).len()];
                    for point in 0..POINTS {
                        let b = Panels { data: weights(number, point), ..self.filter };
                        let mut tile = Tile::new(steps, b, shape[1]);
                        tile.out = products[point * planes[1]..].as_mut_ptr();
                        let next = weights(number + (point + 1) / POINTS, (point + 1) % POINTS);
                        let starts = every(inputs[point * planes[0]..].as_ptr(), depth);
                        // SAFETY: each plane has room for a band.
                        unsafe { T::tiles().sweep(tile, shape, Some(next), starts) };
                    }
                    self.transform_outputs(band.clone(), block(number), products)
                })
            })
        })
    }

    /// Fills each point's plane with a row of channels for each tile.
    fn transform_inputs(&self, tiles: Range<usize>, zeros: &[T], points: &mut [T]) {
        let (channels, plane) = (zeros.len(), points.len() / POINTS);
        assert!(tiles.len() * channels <= plane);
        vectorized(
            #[inline(always)]
            || {
                for (row, place) in self.tiling.places(tiles).enumerate() {
                    let mut under = [zeros.as_ptr(); POINTS];
                    self.tiling.for_each_tap(place, |tap, pixel| {
                        under[tap % POINTS] = self.input.as_ptr().wrapping_add(pixel * channels);
                    });
                    for first in strips(channels, STRIP) {
                        // SAFETY: the strip lies in a pixel of the input, and in a row of each plane.
                        unsafe {
                            let mut rows = [[Strip([T::zero(); STRIP]); 4]; 4];
                            for (y, row) in rows.iter_mut().enumerate() {
                                let d = |x: usize| Strip::load(under[4 * y + x].add(first));
                                *row = differences([d(0), d(1), d(2), d(3)]);
                            }
                            let to = points.as_mut_ptr().add(row * channels + first);
                            for x in 0..4 {
                                let v = differences(column(&rows, x));
                                for (y, v) in v.into_iter().enumerate() {
                                    v.store(to.add((4 * y + x) * plane));
                                }
                            }
                        }
                    }
                }
            },
        );
    }

    /// Returns whether all outputs are finite.
    fn transform_outputs(&self, tiles: Range<usize>, columns: Range<usize>, points: &[T]) -> bool {
        let ([height, width], channels) = (self.conv.window.output(), self.conv.out_channels);
        let plane = points.len() / POINTS;
        assert!(tiles.len() * columns.len() <= plane);
        vectorized(
            #[inline(always)]
            || {
                let mut probe = Strip([T::zero(); STRIP]);
                for (row, place) in self.tiling.places(tiles).enumerate() {
                    let corner = (place.image * height + 2 * place.y) * width + 2 * place.x;
                    let is_whole = [2 * place.y + 1 < height, 2 * place.x + 1 < width];
                    for first in strips(columns.len(), STRIP) {
                        // SAFETY: the strip lies in a row of each plane. The pixels that are
                        // written lie in the output, and these channels of them are this task's.
                        unsafe {
                            let from = points.as_ptr().add(row * columns.len() + first);
                            let mut rows = [[probe; 2]; 4];
                            for (y, row) in rows.iter_mut().enumerate() {
                                let m = |x: usize| Strip::load(from.add((4 * y + x) * plane));
                                *row = sums([m(0), m(1), m(2), m(3)]);
                            }
                            let to = self.out.at(corner * channels + columns.start + first);
                            for x in 0..2 {
                                let [top, bottom] = sums(column(&rows, x));
                                probe = probe + (top + bottom).scaled(T::zero());
                                if x == 0 || is_whole[1] {
                                    top.store(to.add(x * channels));
                                    if is_whole[0] {
                                        bottom.store(to.add((width + x) * channels));
                                    }
                                }
                            }
                        }
                    }
                }
                probe.0.iter().all(|lane| lane.is_zero())
            },
        )
    }
}

#[inline(always)]
fn differences<T: Float>([a, b, c, d]: [Strip<T>; 4]) -> [Strip<T>; 4] {
    [a - c, b + c, c - b, b - d]
}

#[inline(always)]
fn sums<T: Float>([a, b, c, d]: [Strip<T>; 4]) -> [Strip<T>; 2] {
    [a + b + c, b - c - d]
}

/// Neighbouring channels, which the compiler keeps in vectors.
#[derive(Clone, Copy)]
struct Strip<T>([T; STRIP]);

impl<T: Float> Strip<T> {
    #[inline(always)]
    fn of(slice: &[T]) -> Self {
        Self(*slice.first_chunk().expect("a whole strip"))
    }

    /// # Safety
    /// A strip's elements are valid from there on.
    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[T; STRIP]>().read() })
    }

    /// # Safety
    /// As for `load`.
    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[T; STRIP]>().write(self.0) }
    }

    #[inline(always)]
    fn scaled(self, factor: T) -> Self {
        Self(from_fn(|lane| self.0[lane] * factor))
    }
}

impl<T: Float> std::ops::Add for Strip<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }
}

impl<T: Float> std::ops::Sub for Strip<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] - other.0[lane]))
    }
}

#[inline(always)]
fn column<T: Copy, const N: usize>(rows: &[[T; N]; 4], x: usize) -> [T; 4] {
    [rows[0][x], rows[1][x], rows[2][x], rows[3][x]]
}
