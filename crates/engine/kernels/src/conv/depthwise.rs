//! Depthwise convolution and its gradients. No sum runs across channels, so vectors do.

use std::ops::Range;

use super::window::Place;
use super::{Conv, Window, pixel, pixel_mut, pixels_of};
use crate::Float;
use crate::reduce::{lanes_at, strips};
use crate::simd::vectorized;

/// `sums[c] += narrow[c / multiplier] * wide[c]`
#[inline(always)]
fn add_products<T: Float>(narrow: &[T], wide: &[T], sums: &mut [T]) {
    if narrow.len() == wide.len() {
        for ((sum, &a), &b) in sums.iter_mut().zip(narrow).zip(wide) {
            *sum = *sum + a * b;
        }
    } else {
        let multiplier = wide.len() / narrow.len();
        let runs = sums.chunks_exact_mut(multiplier).zip(wide.chunks_exact(multiplier));
        for ((sums, wide), &a) in runs.zip(narrow) {
            for (sum, &b) in sums.iter_mut().zip(wide) {
                *sum = *sum + a * b;
            }
        }
    }
}

/// One output pixel when each channel has one filter, summed in registers `N` channels at a time.
#[inline(always)]
fn in_strips<T: Float, const N: usize>(
    window: &Window,
    place: Place,
    [input, filter]: [&[T]; 2],
    out: &mut [T],
) {
    let channels = out.len();
    for first in strips(channels, N) {
        let mut sums = [T::zero(); N];
        window.for_each_tap(
            place,
            #[inline(always)]
            |tap, under| {
                let values: &[T; N] = lanes_at(input, under * channels + first);
                add_products(values, lanes_at::<T, N>(filter, tap * channels + first), &mut sums);
            },
        );
        out[first..first + N].copy_from_slice(&sums);
    }
}

pub(super) fn forward<T: Float>(
    conv: &Conv,
    pixels: Range<usize>,
    operands: [&[T]; 2],
    out: &mut [T],
) {
    let (Conv { window, in_channels, out_channels, .. }, [input, filter]) = (*conv, operands);
    vectorized(
        #[inline(always)]
        || {
            for (place, out) in window.places(pixels).zip(out.chunks_exact_mut(out_channels)) {
                match (in_channels == out_channels, out_channels) {
                    (true, 64..) => in_strips::<T, 64>(&window, place, operands, out),
                    (true, 32..) => in_strips::<T, 32>(&window, place, operands, out),
                    (true, 8..) => in_strips::<T, 8>(&window, place, operands, out),
                    _ => {
                        out.fill(T::zero());
                        window.for_each_tap(
                            place,
                            #[inline(always)]
                            |tap, under| {
                                add_products(
                                    pixel(input, under, in_channels),
                                    pixel(filter, tap, out_channels),
                                    out,
                                );
                            },
                        );
                    }
                }
            }
        },
    );
}

pub(super) fn input_gradient<T: Float>(
    conv: &Conv,
    images: Range<usize>,
    [filter, gradient]: [&[T]; 2],
    out: &mut [T],
) {
    let Conv { window, in_channels, out_channels, .. } = *conv;
    let ((pixels, origin), multiplier) = (pixels_of(&window, images), conv.group().1);
    out.fill(T::zero());
    vectorized(
        #[inline(always)]
        || {
            for (index, place) in pixels.clone().zip(window.places(pixels)) {
                let gradient = pixel(gradient, index, out_channels);
                window.for_each_tap(
                    place,
                    #[inline(always)]
                    |tap, under| {
                        let weights = pixel(filter, tap, out_channels);
                        let sums = pixel_mut(out, under - origin, in_channels);
                        if multiplier == 1 {
                            return add_products(gradient, weights, sums);
                        }
                        let runs =
                            gradient.chunks_exact(multiplier).zip(weights.chunks_exact(multiplier));
                        for (sum, (gradient, weights)) in sums.iter_mut().zip(runs) {
                            *sum = gradient
                                .iter()
                                .zip(weights)
                                .fold(*sum, |sum, (&g, &w)| sum + g * w);
                        }
                    },
                );
            }
        },
    );
}

/// Adds the share of `pixels` to `out`.
pub(super) fn filter_gradient<T: Float>(
    conv: &Conv,
    pixels: Range<usize>,
    [input, gradient]: [&[T]; 2],
    out: &mut [T],
) {
    let Conv { window, in_channels, out_channels, .. } = *conv;
    vectorized(
        #[inline(always)]
        || {
            for (index, place) in pixels.clone().zip(window.places(pixels)) {
                let gradient = pixel(gradient, index, out_channels);
                window.for_each_tap(
                    place,
                    #[inline(always)]
                    |tap, under| {
                        add_products(
                            pixel(input, under, in_channels),
                            gradient,
                            pixel_mut(out, tap, out_channels),
                        );
                    },
                );
            }
        },
    );
}
