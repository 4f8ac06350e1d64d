//! Two-dimensional convolution of NHWC images, with their gradients.

mod depthwise;
mod direct;
mod gradient;
mod window;
mod winograd;

use std::ops::Range;

pub(crate) use depthwise::Taps;
pub use direct::PackedFilter;
pub(crate) use direct::convolve_directly;
pub use gradient::{conv2d_filter_gradient, conv2d_input_gradient};
pub use window::Window;

use anabranch_team::Team;

use crate::Float;
use crate::sharing::split;

/// The shape of a convolution. The filter is `[height, width, in_channels / groups, out_channels]`.
///
/// A depthwise convolution has `groups == in_channels`; TensorFlow's depthwise filter
/// `[height, width, in_channels, multiplier]` is that same layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub window: Window,
    pub in_channels: usize,
    pub out_channels: usize,
    /// At least 1, and a divisor of both channel counts.
    pub groups: usize,
}

impl Conv {
    pub fn input_len(&self) -> usize {
        self.window.input_pixels() * self.in_channels
    }

    pub fn filter_len(&self) -> usize {
        self.depth() * self.out_channels
    }

    pub fn output_len(&self) -> usize {
        self.window.output_pixels() * self.out_channels
    }

    /// The input and output channels of one group.
    fn group(&self) -> (usize, usize) {
        (self.in_channels / self.groups, self.out_channels / self.groups)
    }

    /// How many products are summed for one output element.
    fn depth(&self) -> usize {
        self.window.taps() * self.group().0
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.in_channels
    }

    /// Checks the lengths of the three tensors, and returns whether there is nothing to multiply.
    pub(crate) fn check(&self, input: usize, filter: usize, output: usize) -> bool {
        let divides = |channels: usize| channels.is_multiple_of(self.groups);
        assert!(divides(self.in_channels) && divides(self.out_channels), "uneven groups");
        let expected = [self.input_len(), self.filter_len(), self.output_len()];
        assert_eq!([input, filter, output], expected, "the slices do not fit the convolution");
        expected.contains(&0)
    }
}

pub(crate) fn pack_floats<T: Float>(
    team: &Team,
    conv: &Conv,
    filter: &[T],
    into: &mut PackedFilter<T>,
) {
    match conv.suits_winograd() {
        true => winograd::pack_filter(team, conv, filter, &mut into.transformed),
        false => into.pack(team, conv, filter),
    }
}

pub(crate) fn convolve_floats<T: Float>(
    team: &Team,
    conv: &Conv,
    operands @ [input, filter]: [&[T]; 2],
    packed: Option<&PackedFilter<T>>,
    out: &mut [T],
) {
    if conv.check(input.len(), filter.len(), out.len()) {
        return out.fill(T::zero());
    }
    if conv.suits_winograd() {
        if !winograd::convolve(team, conv, operands, packed.map(|it| &it.transformed), out) {
            convolve_directly(team, conv, operands, out);
        }
    } else if let Some(packed) = packed.filter(|it| it.serves(conv)) {
        packed.convolve(team, conv, input, out);
    } else {
        convolve_directly(team, conv, operands, out);
    }
}

/// Computes a range of pixels or images from two operands, into the part of an output for them.
type Loop<Shape, T> = fn(&Shape, Range<usize>, [&[T]; 2], &mut [T]);

type FoldPatches<T> = fn(&Conv, usize, Range<usize>, &[T], (usize, &mut [T]));

/// The loops that run along channels, for one element type.
pub struct ConvLoops<T> {
    depthwise_input_gradient: Loop<Conv, T>,
    depthwise_filter_gradient: Loop<Conv, T>,
    fold_patches: FoldPatches<T>,
    flipped: fn(&Team, &Conv, [&[T]; 2], &mut [T]),
}

impl<T: Float> ConvLoops<T> {
    pub(crate) const NEW: Self = Self {
        depthwise_input_gradient: depthwise::input_gradient,
        depthwise_filter_gradient: depthwise::filter_gradient,
        fold_patches: gradient::fold_patches,
        flipped: gradient::by_flipped_filter,
    };
}

/// The cycles, roughly, that a loop along `channels` spends on all taps of all windows.
fn channel_loop_cost(window: &Window, channels: usize) -> usize {
    window.output_pixels().saturating_mul(window.taps() * (4 + channels / 8))
}

/// The channels of one pixel.
#[inline(always)]
fn pixel<T>(image: &[T], index: usize, channels: usize) -> &[T] {
    &image[index * channels..][..channels]
}

#[inline(always)]
fn pixel_mut<T>(image: &mut [T], index: usize, channels: usize) -> &mut [T] {
    &mut image[index * channels..][..channels]
}

/// The output pixels of a range of images, and the index of the first input pixel of those images.
#[inline(always)]
fn pixels_of(window: &Window, images: Range<usize>) -> (Range<usize>, usize) {
    let each: usize = window.output().iter().product();
    (images.start * each..images.end * each, images.start * window.input[0] * window.input[1])
}
