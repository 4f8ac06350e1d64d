//! The geometry of a convolution: a window sliding over NHWC images.

use std::ops::Range;

/// A sliding window. Each pair is `[height, width]`. Strides and dilations are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub batch: usize,
    pub input: [usize; 2],
    pub size: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    /// For each axis, the padding before and after.
    pub padding: [[usize; 2]; 2],
}

impl Window {
    /// The height and width of the output.
    pub fn output(&self) -> [usize; 2] {
        [0, 1].map(|axis| {
            let room = self.padded(axis).checked_sub(self.span(axis));
            room.map_or(0, |room| room / self.strides[axis] + 1)
        })
    }

    #[inline]
    pub(super) fn padded(&self, axis: usize) -> usize {
        self.padding[axis][0] + self.input[axis] + self.padding[axis][1]
    }

    /// The extent of the window, with the gaps that dilation leaves.
    #[inline]
    pub(super) fn span(&self, axis: usize) -> usize {
        self.size[axis].saturating_sub(1) * self.dilations[axis] + 1
    }

    pub(super) fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub(super) fn input_pixels(&self) -> usize {
        self.batch * self.input[0] * self.input[1]
    }

    pub(super) fn output_pixels(&self) -> usize {
        self.batch * self.output().iter().product::<usize>()
    }

    /// The places of a run of output pixels, which are counted through the whole batch.
    #[inline]
    pub(super) fn places(&self, pixels: Range<usize>) -> impl Iterator<Item = Place> + use<> {
        let [height, width] = self.output().map(|extent| extent.max(1));
        let row = pixels.start / width;
        let mut next = Place { image: row / height, y: row % height, x: pixels.start % width };
        pixels.map(move |_| {
            let place = next;
            next.x += 1;
            if next.x == width {
                (next.x, next.y) = (0, next.y + 1);
                if next.y == height {
                    (next.y, next.image) = (0, next.image + 1);
                }
            }
            place
        })
    }

    /// The output pixels of an image whose windows reach some of these input rows.
    pub(super) fn reaching(&self, image: usize, rows: Range<usize>) -> Range<usize> {
        let ([height, width], top) = (self.output(), self.padding[0][0]);
        let pixel =
            |row: usize| (image * height + row.div_ceil(self.strides[0]).min(height)) * width;
        pixel((rows.start + top + 1).saturating_sub(self.span(0)))..pixel(rows.end + top)
    }

    /// The positions in the window along `axis` that miss the padding at output position `at`.
    #[inline(always)]
    fn inside(&self, axis: usize, at: usize) -> Range<usize> {
        let (start, before) = (at * self.strides[axis], self.padding[axis][0]);
        let steps_to = |edge: usize| match self.dilations[axis] {
            1 => edge.saturating_sub(start),
            dilation => edge.saturating_sub(start).div_ceil(dilation),
        };
        steps_to(before)..steps_to(before + self.input[axis]).min(self.size[axis])
    }

    /// The first input pixel of the window at `place`, if no tap of that meets the padding.
    #[inline(always)]
    pub(super) fn corner_inside(&self, place: Place) -> Option<usize> {
        let start = |axis: usize, at: usize| {
            let start = (at * self.strides[axis]).checked_sub(self.padding[axis][0])?;
            (start + self.span(axis) <= self.input[axis]).then_some(start)
        };
        Some(
            (place.image * self.input[0] + start(0, place.y)?) * self.input[1] + start(1, place.x)?,
        )
    }

    /// How many taps of the window at `place` miss the padding.
    #[inline(always)]
    pub(super) fn count_inside(&self, place: Place) -> usize {
        self.inside(0, place.y).len() * self.inside(1, place.x).len()
    }

    /// Calls `visit` with each tap of the window at `place` that misses the padding, and the input
    /// pixel under it, in row-major order.
    #[inline(always)]
    pub(super) fn for_each_tap(&self, place: Place, mut visit: impl FnMut(usize, usize)) {
        let across = self.inside(1, place.x);
        let under = |axis: usize, at: usize, tap: usize| {
            at * self.strides[axis] + tap * self.dilations[axis] - self.padding[axis][0]
        };
        for y in self.inside(0, place.y) {
            let row = (place.image * self.input[0] + under(0, place.y, y)) * self.input[1];
            for x in across.clone() {
                visit(y * self.size[1] + x, row + under(1, place.x, x));
            }
        }
    }
}

/// Where an output pixel is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub image: usize,
    pub y: usize,
    pub x: usize,
}
