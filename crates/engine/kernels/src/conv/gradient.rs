//! The gradients of a convolution, as products with a cache-sized run of patches at a time.
//! A patch is the input under one window, for one group, as a row.

use std::ops::Range;

use anabranch_team::Team;

use super::direct::group_filter;
use super::{Conv, Window, channel_loop_cost, convolve_floats, pixel, pixel_mut, split};
use crate::matmul::matmul_in_tiles;
use crate::movement::transpose;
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
    let (window, loops, pixels) = (&conv.window, T::conv_loops(), conv.window.output_pixels());
    let cost = channel_loop_cost(window, conv.group().0 * conv.out_channels);
    if conv.is_depthwise() {
        return split(team, cost, window.batch, out, |images, out| {
            (loops.depthwise_input_gradient)(conv, images, [filter, gradient], out);
        });
    }
    let is_within = |axis: usize| window.padding[axis].iter().all(|&it| it < window.span(axis));
    if conv.groups == 1 && window.strides == [1; 2] && (0..2).all(is_within) && pixels >= RUN {
        return (loops.flipped)(team, conv, [filter, gradient], out);
    }
    // Patches that straddle a cut are made twice, so an image is cut only if it is large.
    let [height, width] = window.input;
    let parts = (pixels / window.batch / RUN).min(team.threads().div_ceil(window.batch));
    let parts = (1..=parts).rfind(|parts| height % parts == 0).unwrap_or(1);
    split(team, cost, window.batch * parts, out, |own, out| {
        out.fill(T::zero());
        let rows = height / parts;
        with_scratch(RUN * conv.depth(), |patches| {
            for (part, out) in own.zip(out.chunks_exact_mut(rows * width * conv.in_channels)) {
                let top = part % parts * rows;
                for run in runs(window.reaching(part / parts, top..top + rows)) {
                    for group in 0..conv.groups {
                        let weights = group_filter(conv, filter, group).transposed();
                        let gradient = group_gradient(conv, gradient, &run, group);
                        matmul_in_tiles(team, gradient, weights, Output::new(patches));
                        let out = (part * rows * width, &mut *out);
                        (loops.fold_patches)(conv, group, run.clone(), patches, out);
                    }
                }
            }
        });
    });
}

/// Without strides, the gradient is a convolution by the filter turned round.
pub(super) fn by_flipped_filter<T: Float>(
    team: &Team,
    conv: &Conv,
    [filter, gradient]: [&[T]; 2],
    out: &mut [T],
) {
    let Conv { window, in_channels: rows, out_channels: columns, .. } = *conv;
    let padding = [0, 1].map(|axis| window.padding[axis].map(|it| window.span(axis) - 1 - it));
    let window = Window { input: window.output(), padding, ..window };
    let back = Conv { window, in_channels: columns, out_channels: rows, groups: 1 };
    with_scratch(filter.len(), |flipped: &mut [T]| {
        let taps = filter.chunks_exact(rows * columns);
        for (from, to) in taps.rev().zip(flipped.chunks_exact_mut(rows * columns)) {
            let from = (from.as_ptr().cast(), columns as isize);
            // SAFETY: both hold `rows` by `columns` elements.
            unsafe {
                transpose(
                    size_of::<T>(),
                    from,
                    (to.as_mut_ptr().cast(), rows as isize),
                    rows,
                    columns,
                );
            }
        }
        convolve_floats(team, &back, [gradient, flipped], None, out);
    });
}

/// Adds the patches of a run of output pixels to the input pixels that `out` holds, from `first` on.
pub(super) fn fold_patches<T: Float>(
    conv: &Conv,
    group: usize,
    run: Range<usize>,
    patches: &[T],
    (first, out): (usize, &mut [T]),
) {
    let (window, channels) = (conv.window, conv.group().0);
    let own = first..first + out.len() / conv.in_channels;
    vectorized(
        #[inline(always)]
        || {
            for (place, patch) in window.places(run).zip(patches.chunks_exact(conv.depth())) {
                window.for_each_tap(
                    place,
                    #[inline(always)]
                    |tap, under| {
                        if own.contains(&under) {
                            let sums =
                                pixel_mut(out, (under - first) * conv.groups + group, channels);
                            add_to(pixel(patch, tap, channels), sums);
                        }
                    },
                );
            }
        },
    );
}

/// The compiler's own loop starts at 32 elements, which is more than many layers have channels.
#[inline(always)]
fn add_to<T: Float>(values: &[T], sums: &mut [T]) {
    let ((values, last), (sums, rest)) = (values.as_chunks::<8>(), sums.as_chunks_mut::<8>());
    for (sums, values) in sums.iter_mut().zip(values) {
        *sums = std::array::from_fn(|lane| sums[lane] + values[lane]);
    }
    rest.iter_mut().zip(last).for_each(|(sum, &value)| *sum = *sum + value);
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
