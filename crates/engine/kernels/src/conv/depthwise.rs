//! Depthwise convolution and its gradients. No sum runs across channels, so vectors do.

use std::ops::Range;

use anabranch_team::Team;
use num_traits::Zero;
use smallvec::SmallVec;

use super::{Conv, channel_loop_cost, pixel, pixel_mut, pixels_of, split};
use crate::Float;
use crate::matmul::Tiled;
use crate::scratch::with_scratch;
use crate::simd::{Vector, vectorized};

/// The output pixels that share each load of the filter.
const PIXELS: usize = 4;

/// The operands of up to [`PIXELS`] neighbouring output pixels.
pub(crate) struct Taps<'a, T> {
    /// For each tap, the input pixel under it for each output pixel, less `shift` elements.
    under: &'a [[*const T; PIXELS]],
    shift: usize,
    filter: *const T,
    channels: usize,
    out: &'a mut [T],
}

impl<T: Tiled> Taps<'_, T> {
    /// # Safety
    /// The processor has `V`, and each pointer is to `channels` elements for each of its taps.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector<Element = T>>(&mut self) {
        let mut first = 0;
        // SAFETY: the caller's promise, and the strips cover just the channels.
        unsafe {
            while first + 2 * V::LANES <= self.channels {
                self.strip::<V, 2>(first, V::LANES);
                first += 2 * V::LANES;
            }
            while first < self.channels {
                self.strip::<V, 1>(first, V::LANES.min(self.channels - first));
                first += V::LANES;
            }
        }
    }

    /// Only a strip of one vector may use fewer than all `lanes`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn strip<V: Vector<Element = T>, const N: usize>(&mut self, first: usize, lanes: usize) {
        // SAFETY: as for `multiply`.
        unsafe {
            let mask = V::mask(lanes);
            let load = |from| if N == 1 { V::load_masked(from, mask) } else { V::load(from) };
            let mut sums = [[V::splat(Zero::zero()); N]; PIXELS];
            let (mut weights, at) = (self.filter.add(first), self.shift + first);
            for under in self.under {
                for v in 0..N {
                    let weight = load(weights.add(v * V::LANES));
                    for p in 0..PIXELS {
                        let value = load(under[p].wrapping_add(at + v * V::LANES));
                        sums[p][v] = value.mul_add(weight, sums[p][v]);
                    }
                }
                weights = weights.wrapping_add(self.channels);
            }
            for p in 0..PIXELS {
                if p * self.channels < self.out.len() {
                    let out = self.out.as_mut_ptr().add(p * self.channels + first);
                    for v in 0..N {
                        if N == 1 && lanes < V::LANES {
                            sums[p][v].store_first(out, lanes);
                        } else {
                            sums[p][v].store(out.add(v * V::LANES));
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn forward<T: Tiled>(team: &Team, conv: &Conv, operands: [&[T]; 2], out: &mut [T]) {
    let ([input, filter], channels, multiplier) = (operands, conv.out_channels, conv.group().1);
    if multiplier > 1 {
        return with_scratch(input.len() * multiplier, |repeated| {
            repeated.chunks_exact_mut(multiplier).zip(input).for_each(|(run, &x)| run.fill(x));
            let conv = Conv { in_channels: channels, groups: channels, ..*conv };
            forward(team, &conv, [repeated, filter], out);
        });
    }
    let cost = channel_loop_cost(&conv.window, channels);
    split(team, cost, conv.window.output_pixels(), out, |pixels, out| {
        with_scratch(channels, |zeros| {
            zeros.fill(T::zero());
            forward_pixels(conv, pixels, operands, zeros, out);
        });
    });
}

fn forward_pixels<T: Tiled>(
    conv: &Conv,
    pixels: Range<usize>,
    [input, filter]: [&[T]; 2],
    zeros: &[T],
    out: &mut [T],
) {
    let (window, channels, kernel) = (&conv.window, conv.out_channels, T::tiles().depthwise);
    // Away from the edges, the taps differ only by a shift from those at the first input pixel.
    let of_tap = |tap: usize| {
        let [y, x] = [tap / window.size[1], tap % window.size[1]];
        let under = y * window.dilations[0] * window.input[1] + x * window.dilations[1];
        std::array::from_fn(|p| {
            input.as_ptr().wrapping_add((under + p * window.strides[1]) * channels)
        })
    };
    let inside: SmallVec<[[*const T; PIXELS]; 49]> = (0..window.taps()).map(of_tap).collect();
    let (mut at_edge, mut places) = (inside.clone(), window.places(pixels));
    for out in out.chunks_mut(PIXELS * channels) {
        let places: [_; PIXELS] = std::array::from_fn(|_| places.next());
        let corner = match places {
            [Some(first), .., Some(last)] if last.x == first.x + PIXELS - 1 => {
                window.corner_inside(last).and(window.corner_inside(first))
            }
            _ => None,
        };
        if corner.is_none() {
            let at_edge = at_edge.as_mut_slice();
            at_edge.fill([zeros.as_ptr(); PIXELS]);
            for (p, place) in places.into_iter().flatten().enumerate() {
                window.for_each_tap(place, |tap, under| {
                    at_edge[tap][p] = input.as_ptr().wrapping_add(under * channels);
                });
            }
        }
        let (under, shift) = corner.map_or((&at_edge, 0), |corner| (&inside, corner * channels));
        // SAFETY: each tap is of a pixel in the input, or of the zeros.
        unsafe { kernel(&mut Taps { under, shift, filter: filter.as_ptr(), channels, out }) };
    }
}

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
