//! Convolution as a product whose left-hand rows are windows read in place: no patches are copied.
//!
//! A tile's rows are any few output pixels, also across image rows and images, so narrow and small
//! images fill tiles as well as large ones. Padding is made real, one cache-sized band at a time.

use std::ops::Range;

use anabranch_team::{Disjoint, Team};

use super::window::Place;
use super::{Conv, Window, depthwise};
use crate::matmul::{BLOCK_BYTES, Grid, Panels, Steps, Tile, Tiled, pack, packed_len, row_tiles};
use crate::scratch::with_scratch;
use crate::{Matrix, Output, Packed, matmul, matmul_packed};

/// With fewer output pixels, packing the filter takes longer than it saves.
const PIXELS_WORTH_PACKING: usize = 32;
/// The output pixels of a band, unless the image is so wide that it needs more to span a few rows.
const BAND_PIXELS: usize = 256;

/// A filter packed once for many convolutions.
pub struct PackedFilter<T> {
    /// None for a depthwise filter, which is used as it is.
    groups: Vec<Packed<T>>,
    pub(super) transformed: Packed<T>,
}

impl<T> Default for PackedFilter<T> {
    fn default() -> Self {
        Self { groups: Vec::new(), transformed: Packed::default() }
    }
}

impl<T: Tiled> PackedFilter<T> {
    pub(crate) fn pack(&mut self, team: &Team, conv: &Conv, filter: &[T]) {
        let groups = if conv.is_depthwise() || filter.is_empty() { 0 } else { conv.groups };
        self.groups.resize_with(groups, Packed::default);
        for (group, packed) in self.groups.iter_mut().enumerate() {
            packed.pack(team, group_filter(conv, filter, group));
        }
    }

    /// The groups may differ between uses of one filter.
    pub(crate) fn serves(&self, conv: &Conv) -> bool {
        let shape = (conv.depth(), conv.group().1);
        self.groups.len() == conv.groups
            && (self.groups[0].rows(), self.groups[0].columns()) == shape
    }

    pub(crate) fn convolve(&self, team: &Team, conv: &Conv, input: &[T], out: &mut [T]) {
        assert!(self.serves(conv) && !conv.check(input.len(), conv.filter_len(), out.len()));
        match pointwise_rows(conv, input) {
            Some(rows) => matmul_packed(team, rows, &self.groups[0], Output::new(out)),
            // SAFETY: the slices and the filter's shape were checked.
            None => unsafe { convolve(team, conv, input, |it| self.groups[it].panels(), out) },
        }
    }
}

/// The input as a matrix, if each window is just the next pixel.
fn pointwise_rows<'a, T>(conv: &Conv, input: &'a [T]) -> Option<Matrix<'a, T>> {
    let Window { size, strides, padding, .. } = conv.window;
    (conv.groups == 1 && size == [1, 1] && strides == [1, 1] && padding == [[0; 2]; 2])
        .then(|| Matrix::new(input, conv.window.input_pixels(), conv.in_channels))
}

/// One group's filter as a matrix of depth by output channels.
pub(super) fn group_filter<'a, T>(conv: &Conv, filter: &'a [T], group: usize) -> Matrix<'a, T> {
    let columns = conv.group().1;
    Matrix::strided(&filter[group * columns..], conv.depth(), columns, conv.out_channels)
}

/// Convolves an input with a filter, neither of which is empty.
pub(crate) fn convolve_directly<T: Tiled>(
    team: &Team,
    conv: &Conv,
    [input, filter]: [&[T]; 2],
    out: &mut [T],
) {
    assert!(!conv.check(input.len(), filter.len(), out.len()));
    if conv.is_depthwise() {
        return depthwise::forward(team, conv, [input, filter], out);
    } else if let Some(rows) = pointwise_rows(conv, input) {
        return matmul(team, rows, group_filter(conv, filter, 0), Output::new(out));
    } else if conv.window.output_pixels() < PIXELS_WORTH_PACKING {
        let panels = |group| group_filter(conv, filter, group).panels(0, 0);
        // SAFETY: the slices were checked.
        return unsafe { convolve(team, conv, input, panels, out) };
    }
    let (depth, columns) = (conv.depth(), conv.group().1);
    let each = packed_len::<T>(depth, columns);
    with_scratch(conv.groups * each, |room| {
        let mut packed = room.chunks_mut(each).enumerate().map(|(group, room)| {
            pack(&group_filter(conv, filter, group), 0..depth, 0..columns, room)
        });
        let first = &packed.next().expect("there is a group");
        packed.for_each(drop);
        let room = &*room;
        let panels = |group: usize| Panels { data: room[group * each..].as_ptr(), ..*first };
        // SAFETY: the slices were checked, and each group's filter has just been packed.
        unsafe { convolve(team, conv, input, panels, out) };
    });
}

/// # Safety
/// `input` and `out` fit `conv` and are not empty, and `filters` gives the filter of each group.
unsafe fn convolve<T: Tiled>(
    team: &Team,
    conv: &Conv,
    input: &[T],
    filters: impl Fn(usize) -> Panels<T> + Sync,
    out: &mut [T],
) {
    let (tiles, window) = (T::tiles(), &conv.window);
    let (group_in, group_out) = conv.group();
    let images = Padded { window, input, channels: conv.in_channels };
    let band_pixels = BAND_PIXELS.max(2 * (window.span(0) - 1) * window.output()[1]);
    let width = tiles.panel_width();
    let block_width = (BLOCK_BYTES / size_of::<T>() / conv.depth() + 1).next_multiple_of(width);
    let grid = Grid::new::<T>(team, window.output_pixels(), conv.depth() * conv.groups, group_out);
    let (out, depth) = (Disjoint::new(out), window_steps(conv));
    team.run(grid.tasks(), |task| {
        let (pixels, columns) = grid.block::<T>(task);
        for band in row_tiles(pixels, band_pixels) {
            images.with_band(band.clone(), |origin| {
                for group in 0..conv.groups {
                    let (filter, origin) = (filters(group), origin.wrapping_add(group * group_in));
                    let block =
                        |first| filter.data.wrapping_add(first / width * filter.panel_stride);
                    for first in columns.clone().step_by(block_width) {
                        let end = columns.end.min(first + block_width);
                        let b = Panels { data: block(first), ..filter };
                        let mut tile = Tile::new(depth, b, conv.out_channels);
                        tile.out =
                            out.at(band.start * conv.out_channels + group * group_out + first);
                        let mut corners = window.places(band.clone()).map(|it| images.corner(it));
                        let starts =
                            || origin.wrapping_add(corners.next().unwrap_or(0) * conv.in_channels);
                        let next = (end < columns.end).then(|| block(end));
                        // SAFETY: the band holds these windows, and the pixels and channels
                        // written belong to this task.
                        unsafe { tiles.sweep(tile, [band.len(), end - first], next, starts) };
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

impl<T: Tiled> Padded<'_, T> {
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
