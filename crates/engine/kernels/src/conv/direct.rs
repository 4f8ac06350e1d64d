//! Convolution as a product whose left-hand rows are windows read in place: no patches are copied.
//!
//! A tile's rows are any few output pixels, also across image rows and images, so narrow and small
//! images fill tiles as well as large ones. Padding is made real, one cache-sized band at a time.

use std::ops::Range;

use anabranch_team::{Disjoint, Team};

use super::window::Place;
use super::{Conv, Window, channel_loop_cost, split};
use crate::matmul::{Grid, Panels, Steps, Tile, pack, packed_len, row_tiles};
use crate::scratch::with_scratch;
use crate::{Float, Matrix, Packed};

/// With fewer output pixels, packing the filter takes longer than it saves.
const PIXELS_WORTH_PACKING: usize = 32;
/// The output pixels of a band, unless the image is so wide that it needs more to span a few rows.
const BAND_PIXELS: usize = 256;
/// The part of a filter that stays in the second-level cache while a band passes by.
const BLOCK_BYTES: usize = 192 << 10;

/// A filter packed once for many convolutions. Packing it again reuses its memory.
pub struct PackedFilter<T> {
    groups: Vec<Packed<T>>,
    /// A depthwise filter is used as it is.
    depthwise: Vec<T>,
}

impl<T> Default for PackedFilter<T> {
    fn default() -> Self {
        Self { groups: Vec::new(), depthwise: Vec::new() }
    }
}

impl<T: Float> PackedFilter<T> {
    pub fn new(team: &Team, conv: &Conv, filter: &[T]) -> Self {
        let mut packed = Self::default();
        packed.pack(team, conv, filter);
        packed
    }

    /// Replaces the contents. Only the filter's shape and the groups of `conv` matter, so the
    /// result serves images of any size.
    pub fn pack(&mut self, team: &Team, conv: &Conv, filter: &[T]) {
        self.depthwise.clear();
        if conv.is_depthwise() || filter.is_empty() {
            self.groups.clear();
            return self.depthwise.extend_from_slice(filter);
        }
        self.groups.resize_with(conv.groups, Packed::default);
        for (group, packed) in self.groups.iter_mut().enumerate() {
            packed.pack(team, group_filter(conv, filter, group));
        }
    }
}

/// One group's filter as a matrix of depth by output channels.
pub(super) fn group_filter<'a, T>(conv: &Conv, filter: &'a [T], group: usize) -> Matrix<'a, T> {
    let columns = conv.group().1;
    Matrix::strided(&filter[group * columns..], conv.depth(), columns, conv.out_channels)
}

/// Convolves `input` with `filter`, and adds `bias`, which has one element for each output channel.
pub fn conv2d<T: Float>(
    team: &Team,
    conv: &Conv,
    input: &[T],
    filter: &[T],
    bias: Option<&[T]>,
    out: &mut [T],
) {
    let pixels = conv.window.output_pixels();
    if conv.check(input.len(), filter.len(), out.len()) {
        out.fill(T::zero());
        return add_bias(conv, bias, out);
    }
    if conv.is_depthwise() {
        let cost = channel_loop_cost(&conv.window, conv.out_channels);
        return split(team, cost, pixels, out, |pixels, out| {
            (T::conv_loops().depthwise)(conv, pixels, [input, filter], out);
            add_bias(conv, bias, out);
        });
    }
    let (depth, columns) = (conv.depth(), conv.group().1);
    let room = if pixels < PIXELS_WORTH_PACKING { 0 } else { packed_len::<T>(depth, columns) };
    with_scratch(room, |room| {
        for group in 0..conv.groups {
            let filter = group_filter(conv, filter, group);
            let panels = if room.is_empty() {
                filter.panels(0, 0)
            } else {
                pack(&filter, 0..depth, 0..columns, room)
            };
            // SAFETY: the slices were checked, and the panels hold this group's filter.
            unsafe { convolve_group(team, conv, group, input, panels, bias, out) };
        }
    });
}

/// [`conv2d`] with a filter that was packed beforehand.
pub fn conv2d_packed<T: Float>(
    team: &Team,
    conv: &Conv,
    input: &[T],
    filter: &PackedFilter<T>,
    bias: Option<&[T]>,
    out: &mut [T],
) {
    if filter.groups.is_empty() {
        return conv2d(team, conv, input, &filter.depthwise, bias, out);
    }
    assert_eq!(filter.groups.len(), conv.groups, "the filter was packed for other groups");
    if conv.check(input.len(), conv.filter_len(), out.len()) {
        out.fill(T::zero());
        return add_bias(conv, bias, out);
    }
    for (group, packed) in filter.groups.iter().enumerate() {
        assert_eq!((packed.rows(), packed.columns()), (conv.depth(), conv.group().1));
        // SAFETY: the slices and the filter's shape were checked.
        unsafe { convolve_group(team, conv, group, input, packed.panels(), bias, out) };
    }
}

fn add_bias<T: Float>(conv: &Conv, bias: Option<&[T]>, out: &mut [T]) {
    if let Some(bias) = bias.filter(|_| !out.is_empty()) {
        for pixel in out.chunks_exact_mut(conv.out_channels) {
            T::reduce_loops().add(&bias[..conv.out_channels], pixel);
        }
    }
}

/// # Safety
/// `input` and `out` fit `conv` and are not empty, and `filter` holds the filter of `group`.
unsafe fn convolve_group<T: Float>(
    team: &Team,
    conv: &Conv,
    group: usize,
    input: &[T],
    filter: Panels<T>,
    bias: Option<&[T]>,
    out: &mut [T],
) {
    let (tiles, window) = (T::tiles(), &conv.window);
    let (group_in, group_out) = conv.group();
    let bias = bias.map(|bias| &bias[group * group_out..][..group_out]);
    let images = Padded { window, input, channels: conv.in_channels };
    let band_pixels = BAND_PIXELS.max(2 * (window.span(0) - 1) * window.output()[1]);
    let width = tiles.panel_width();
    let block_width = (BLOCK_BYTES / size_of::<T>() / conv.depth() + 1).next_multiple_of(width);
    let grid = Grid::new::<T>(team, window.output_pixels(), conv.depth(), group_out);
    let (out, depth, filter) = (Disjoint::new(out), window_steps(conv), &filter);
    team.run(grid.tasks(), |task| {
        let (pixels, columns) = grid.block::<T>(task);
        for band in row_tiles(pixels, band_pixels) {
            images.with_band(band.clone(), |origin| {
                let origin = origin.wrapping_add(group * group_in);
                for first in columns.clone().step_by(block_width) {
                    let count = block_width.min(columns.end - first);
                    let mut tile = Tile::new(depth, *filter, conv.out_channels);
                    tile.b.data = tile.b.data.wrapping_add(first / width * tile.b.panel_stride);
                    tile.addend = bias.map_or(std::ptr::null(), |bias| bias[first..].as_ptr());
                    let mut places = window.places(band.clone());
                    for rows in row_tiles(band.clone(), tiles.rows_for(count)) {
                        for (start, place) in tile.a[..rows.len()].iter_mut().zip(&mut places) {
                            *start = origin.wrapping_add(images.corner(place) * conv.in_channels);
                        }
                        tile.out =
                            out.at(rows.start * conv.out_channels + group * group_out + first);
                        // SAFETY: the band holds these windows, and the pixels and channels
                        // written belong to this task.
                        unsafe { tiles.run(&tile, rows.len(), count) };
                    }
                }
            });
        }
    });
}

/// The walk through one window of the padded input, with contiguous levels merged.
fn window_steps(conv: &Conv) -> [Steps; 3] {
    let Window { size, dilations, .. } = conv.window;
    let row = conv.window.padded(1) * conv.in_channels;
    let mut steps = [
        Steps { count: size[0], stride: dilations[0] * row },
        Steps { count: size[1], stride: dilations[1] * conv.in_channels },
        Steps { count: conv.group().0, stride: 1 },
    ];
    for _ in 0..2 {
        let [outer, middle, inner] = steps;
        if inner.count == 1 {
            steps = [Steps::ONCE, outer, middle];
        } else if middle.count == 1 || middle.stride == inner.count * inner.stride {
            steps = [Steps::ONCE, outer, Steps { count: middle.count * inner.count, ..inner }];
        }
    }
    steps
}

/// The input as if it were padded, its pixels numbered through the whole batch.
struct Padded<'a, T> {
    window: &'a Window,
    input: &'a [T],
    channels: usize,
}

impl<T: Float> Padded<'_, T> {
    /// The first pixel of the window at `place`.
    #[inline]
    fn corner(&self, place: Place) -> usize {
        let window = self.window;
        let row = place.image * window.padded(0) + place.y * window.strides[0];
        row * window.padded(1) + place.x * window.strides[1]
    }

    /// Gives `work` the address that pixel 0 would have, good for the windows of `outputs` only.
    fn with_band(&self, outputs: Range<usize>, work: impl FnOnce(*const T)) {
        let window = self.window;
        if window.padding == [[0; 2]; 2] {
            return work(self.input.as_ptr());
        }
        let corner = |output: usize| {
            window.places(output..output + 1).map(|place| self.corner(place)).sum::<usize>()
        };
        let extent = (window.span(0) - 1) * window.padded(1) + window.span(1);
        let pixels = corner(outputs.start)..corner(outputs.end - 1) + extent;
        with_scratch(pixels.len() * self.channels, |band| {
            self.copy(pixels.clone(), band);
            work(band.as_ptr().wrapping_sub(pixels.start * self.channels));
        });
    }

    fn copy(&self, pixels: Range<usize>, band: &mut [T]) {
        let Window { input: [height, width], padding: [[top, _], [left, _]], .. } = *self.window;
        let (padded_height, padded_width) = (self.window.padded(0), self.window.padded(1));
        let mut filled = 0;
        for row in pixels.start / padded_width..pixels.end.div_ceil(padded_width) {
            let (image, y) = (row / padded_height, (row % padded_height).wrapping_sub(top));
            let row_start = row * padded_width + left;
            let real = row_start.max(pixels.start)..(row_start + width).min(pixels.end);
            if y < height && !real.is_empty() {
                let from = ((image * height + y) * width + real.start - row_start) * self.channels;
                let (to, len) =
                    ((real.start - pixels.start) * self.channels, real.len() * self.channels);
                band[filled..to].fill(T::zero());
                band[to..to + len].copy_from_slice(&self.input[from..from + len]);
                filled = to + len;
            }
        }
        band[filled..].fill(T::zero());
    }
}
