//! Depthwise convolution and its gradients. No sum runs across channels, so vectors do.

use std::ops::Range;

use super::{Conv, pixel, pixel_mut, pixels_of};
use crate::Float;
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

pub(super) fn forward<T: Float>(
    conv: &Conv,
    pixels: Range<usize>,
    [input, filter]: [&[T]; 2],
    out: &mut [T],
) {
    let Conv { window, in_channels, out_channels, .. } = *conv;
    out.fill(T::zero());
    vectorized(
        #[inline(always)]
        || {
            for (place, out) in window.places(pixels).zip(out.chunks_exact_mut(out_channels)) {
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
