//! Max and average pooling, with their gradients. Padding never counts, as in TensorFlow.

use std::ops::Range;

use anabranch_team::Team;

use super::window::Place;
use super::{Loop, Window, channel_loop_cost, pixel, pixel_mut, pixels_of, split};
use crate::Float;
use crate::reduce::larger;
use crate::scratch::with_scratch;
use crate::simd::vectorized;

/// The shape of a pooling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub window: Window,
    pub channels: usize,
}

impl Pool {
    pub fn input_len(&self) -> usize {
        self.window.input_pixels() * self.channels
    }

    pub fn output_len(&self) -> usize {
        self.window.output_pixels() * self.channels
    }

    /// Runs a loop that writes something shaped like the output, pixel by pixel.
    fn forward<T: Float>(
        &self,
        team: &Team,
        run: Loop<Self, T>,
        operands: [&[T]; 2],
        out: &mut [T],
    ) {
        assert_eq!((operands[0].len(), out.len()), (self.input_len(), self.output_len()));
        let cost = channel_loop_cost(&self.window, self.channels);
        split(team, cost, self.window.output_pixels(), out, |own, out| {
            run(self, own, operands, out)
        });
    }

    /// Runs a loop that adds into something shaped like the input, image by image.
    fn backward<T: Float>(
        &self,
        team: &Team,
        run: Loop<Self, T>,
        operands: [&[T]; 2],
        out: &mut [T],
    ) {
        assert_eq!((out.len(), operands[1].len()), (self.input_len(), self.output_len()));
        let cost = channel_loop_cost(&self.window, self.channels);
        split(team, cost, self.window.batch, out, |own, out| {
            out.fill(T::zero());
            run(self, own, operands, out);
        });
    }
}

/// The largest element of each window, or NaN if it has one. A window that is all padding gives
/// the lowest finite number.
pub fn max_pool<T: Float>(team: &Team, pool: &Pool, input: &[T], out: &mut [T]) {
    pool.forward(team, T::conv_loops().max_pool, [input, &[]], out);
}

/// Sends each element of `gradient` to the first largest element of its window in `input`.
pub fn max_pool_gradient<T: Float>(
    team: &Team,
    pool: &Pool,
    input: &[T],
    gradient: &[T],
    out: &mut [T],
) {
    pool.backward(team, T::conv_loops().max_pool_gradient, [input, gradient], out);
}

/// The mean of each window.
pub fn average_pool<T: Float>(team: &Team, pool: &Pool, input: &[T], out: &mut [T]) {
    pool.forward(team, T::conv_loops().average_pool, [input, &[]], out);
}

/// Shares each element of `gradient` evenly over its window.
pub fn average_pool_gradient<T: Float>(team: &Team, pool: &Pool, gradient: &[T], out: &mut [T]) {
    pool.backward(team, T::conv_loops().average_pool_gradient, [&[], gradient], out);
}

/// Folds the window at `place` into `out`, channel by channel.
#[inline(always)]
fn fold<T: Float>(
    window: &Window,
    place: Place,
    input: &[T],
    out: &mut [T],
    combine: impl Fn(T, T) -> T,
) {
    window.for_each_tap(
        place,
        #[inline(always)]
        |_, under| {
            let values = pixel(input, under, out.len());
            for (out, &value) in out.iter_mut().zip(values) {
                *out = combine(*out, value);
            }
        },
    );
}

#[inline(always)]
fn count<T: Float>(window: &Window, place: Place) -> T {
    T::from(window.count_inside(place)).unwrap_or(T::TOP)
}

pub(super) fn max<T: Float>(
    pool: &Pool,
    pixels: Range<usize>,
    [input, _]: [&[T]; 2],
    out: &mut [T],
) {
    let Pool { window, channels } = *pool;
    out.fill(<T as num_traits::Float>::min_value());
    vectorized(
        #[inline(always)]
        || {
            for (place, out) in window.places(pixels).zip(out.chunks_exact_mut(channels)) {
                fold(&window, place, input, out, larger);
            }
        },
    );
}

pub(super) fn average<T: Float>(
    pool: &Pool,
    pixels: Range<usize>,
    [input, _]: [&[T]; 2],
    out: &mut [T],
) {
    let Pool { window, channels } = *pool;
    out.fill(T::zero());
    vectorized(
        #[inline(always)]
        || {
            for (place, out) in window.places(pixels).zip(out.chunks_exact_mut(channels)) {
                fold(&window, place, input, out, T::plus);
                let count = count::<T>(&window, place);
                out.iter_mut().for_each(|sum| *sum = *sum / count);
            }
        },
    );
}

pub(super) fn average_gradient<T: Float>(
    pool: &Pool,
    images: Range<usize>,
    [_, gradient]: [&[T]; 2],
    out: &mut [T],
) {
    let Pool { window, channels } = *pool;
    let (pixels, origin) = pixels_of(&window, images);
    for (index, place) in pixels.clone().zip(window.places(pixels)) {
        let (gradient, share) =
            (pixel(gradient, index, channels), count::<T>(&window, place).recip());
        window.for_each_tap(place, |_, under| {
            for (sum, &value) in pixel_mut(out, under - origin, channels).iter_mut().zip(gradient) {
                *sum = *sum + value * share;
            }
        });
    }
}

/// Calls `visit` with each output element of `pixels` and the input element that won its window.
fn for_each_winner<T: Float>(
    pool: &Pool,
    pixels: Range<usize>,
    input: &[T],
    mut visit: impl FnMut(usize, usize),
) {
    const NONE: usize = usize::MAX;
    let Pool { window, channels } = *pool;
    with_scratch(channels, |best: &mut [T]| {
        with_scratch(channels, |winners: &mut [usize]| {
            for (index, place) in pixels.clone().zip(window.places(pixels)) {
                winners.fill(NONE);
                window.for_each_tap(place, |_, under| {
                    let values = pixel(input, under, channels);
                    for ((best, winner), &value) in best.iter_mut().zip(&mut *winners).zip(values) {
                        let wins = (value > *best) | (*winner == NONE);
                        (*best, *winner) = if wins { (value, under) } else { (*best, *winner) };
                    }
                });
                for (channel, &winner) in winners.iter().enumerate().filter(|(_, w)| **w != NONE) {
                    visit(index * channels + channel, winner * channels + channel);
                }
            }
        });
    });
}

pub(super) fn max_gradient<T: Float>(
    pool: &Pool,
    images: Range<usize>,
    [input, gradient]: [&[T]; 2],
    out: &mut [T],
) {
    let (pixels, origin) = pixels_of(&pool.window, images);
    for_each_winner(pool, pixels, input, |output, winner| {
        let sum = &mut out[winner - origin * pool.channels];
        *sum = *sum + gradient[output];
    });
}
