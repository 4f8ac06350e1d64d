//! The gradients of a convolution, as products with a cache-sized run of patches at a time.
//! A patch is the input under one window, for one group, as a row.

use std::ops::Range;

use anabranch_team::Team;

use super::direct::group_filter;
use super::{Conv, channel_loop_cost, pixel, pixel_mut, pixels_of, split};
use crate::scratch::with_scratch;
use crate::simd::vectorized;
use crate::{Addend, Float, Matrix, Output, matmul};

/// The output pixels whose patches are held at once.
const RUN: usize = 256;

fn runs(pixels: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    pixels.clone().step_by(RUN).map(move |first| first..pixels.end.min(first + RUN))
}

/// The part of the output's gradient for a run of pixels and one group.
fn group_gradient<'a, T>(
    conv: &Conv,
    gradient: &'a [T],
    run: &Range<usize>,
    group: usize,
) -> Matrix<'a, T> {
    let columns = conv.group().1;
    let data = &gradient[run.start * conv.out_channels + group * columns..];
    Matrix::strided(data, run.len(), columns, conv.out_channels)
}

/// The gradient by the input, given the filter and the gradient by the output.
pub fn conv2d_input_gradient<T: Float>(
    team: &Team,
    conv: &Conv,
    filter: &[T],
    gradient: &[T],
    out: &mut [T],
) {
    if conv.check(out.len(), filter.len(), gradient.len()) {
        return out.fill(T::zero());
    }
    let (window, loops) = (&conv.window, T::conv_loops());
    let cost = channel_loop_cost(window, conv.group().0 * conv.out_channels);
    if conv.is_depthwise() {
        return split(team, cost, window.batch, out, |images, out| {
            (loops.depthwise_input_gradient)(conv, images, [filter, gradient], out);
        });
    }
    let image_len = out.len() / window.batch;
    split(team, cost, window.batch, out, |images, out| {
        out.fill(T::zero());
        with_scratch(RUN * conv.depth(), |patches| {
            // Runs stay within an image, so that the cut among tasks does not affect any sum.
            for (image, out) in images.zip(out.chunks_exact_mut(image_len)) {
                for run in runs(pixels_of(window, image..image + 1).0) {
                    for group in 0..conv.groups {
                        let weights = group_filter(conv, filter, group).transposed();
                        matmul(
                            team,
                            group_gradient(conv, gradient, &run, group),
                            weights,
                            Output::new(patches),
                        );
                        (loops.fold_patches)(conv, group, run.clone(), patches, out);
                    }
                }
            }
        });
    });
}

/// Adds the patches of a run of pixels, all in one image, back into that image.
pub(super) fn fold_patches<T: Float>(
    conv: &Conv,
    group: usize,
    run: Range<usize>,
    patches: &[T],
    image: &mut [T],
) {
    let (window, channels) = (conv.window, conv.group().0);
    vectorized(
        #[inline(always)]
        || {
            for (mut place, patch) in window.places(run).zip(patches.chunks_exact(conv.depth())) {
                place.image = 0;
                window.for_each_tap(
                    place,
                    #[inline(always)]
                    |tap, under| {
                        let sums = pixel_mut(image, under * conv.groups + group, channels);
                        for (sum, &value) in sums.iter_mut().zip(pixel(patch, tap, channels)) {
                            *sum = *sum + value;
                        }
                    },
                );
            }
        },
    );
}

/// The gradient by the filter, given the input and the gradient by the output.
pub fn conv2d_filter_gradient<T: Float>(
    team: &Team,
    conv: &Conv,
    input: &[T],
    gradient: &[T],
    out: &mut [T],
) {
    out.fill(T::zero());
    if conv.check(input.len(), out.len(), gradient.len()) {
        return;
    }
    let (window, depth, (channels, columns)) = (&conv.window, conv.depth(), conv.group());
    let pixels = 0..window.output_pixels();
    if conv.is_depthwise() {
        // Summing each run apart keeps long sums accurate.
        return with_scratch(out.len(), |share| {
            for run in runs(pixels) {
                share.fill(T::zero());
                (T::conv_loops().depthwise_filter_gradient)(conv, run, [input, gradient], share);
                T::reduce_loops().add(share, out);
            }
        });
    }
    with_scratch(RUN * depth, |patches| {
        for run in runs(pixels) {
            for group in 0..conv.groups {
                for (place, patch) in
                    window.places(run.clone()).zip(patches.chunks_exact_mut(depth))
                {
                    if window.count_inside(place) < window.taps() {
                        patch.fill(T::zero());
                    }
                    window.for_each_tap(place, |tap, under| {
                        let values = pixel(input, under * conv.groups + group, channels);
                        pixel_mut(patch, tap, channels).copy_from_slice(values);
                    });
                }
                let patches = Matrix::new(patches, run.len(), depth).transposed();
                let sums =
                    Output::new(&mut out[group * columns..]).with_row_stride(conv.out_channels);
                matmul(
                    team,
                    patches,
                    group_gradient(conv, gradient, &run, group),
                    sums.plus(Addend::Output),
                );
            }
        }
    });
}
