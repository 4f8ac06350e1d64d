use anabranch_kernels::*;
use anabranch_team::Team;
use fastrand::Rng;

use crate::whole_numbers;

fn random_window(rng: &mut Rng) -> Window {
    let mut pair = |low: usize, high: usize| [rng.usize(low..=high), rng.usize(low..=high)];
    let mut window = Window {
        batch: pair(1, 3)[0],
        input: pair(1, 9),
        size: pair(1, 3),
        strides: pair(1, 2),
        dilations: pair(1, 2),
        padding: [pair(0, 2), pair(0, 2)],
    };
    if rng.bool() {
        (window.padding, window.dilations) = ([[0; 2]; 2], [1; 2]);
    }
    window
}

/// For each output pixel, its taps that miss the padding, with the input pixel under each.
fn taps(window: &Window) -> Vec<Vec<(usize, usize)>> {
    let [height, width] = window.output();
    let under = |axis: usize, at: usize, tap: usize| {
        let padded = at * window.strides[axis] + tap * window.dilations[axis];
        padded.checked_sub(window.padding[axis][0]).filter(|&at| at < window.input[axis])
    };
    let of_pixel = |pixel: usize| {
        let of_tap = |tap: usize| {
            let y = under(0, pixel / width % height, tap / window.size[1])?;
            let x = under(1, pixel % width, tap % window.size[1])?;
            Some((tap, (pixel / width / height * window.input[0] + y) * window.input[1] + x))
        };
        (0..window.size[0] * window.size[1]).filter_map(of_tap).collect()
    };
    (0..window.batch * height * width).map(of_pixel).collect()
}

/// The output, and the gradients by the input and the filter.
fn by_definition<T: Number>(conv: &Conv, [input, filter, gradient]: [&[T]; 3]) -> [Vec<T>; 3] {
    let [mut by_input, mut by_filter, mut output] =
        [input, filter, gradient].map(|it| vec![T::zero(); it.len()]);
    let (group_in, group_out) = (conv.in_channels / conv.groups, conv.out_channels / conv.groups);
    for (pixel, taps) in taps(&conv.window).into_iter().enumerate() {
        for channel in 0..conv.out_channels {
            let o = pixel * conv.out_channels + channel;
            for &(tap, under) in &taps {
                for c in 0..group_in {
                    let i = under * conv.in_channels + channel / group_out * group_in + c;
                    let f = (tap * group_in + c) * conv.out_channels + channel;
                    output[o] = output[o].plus(input[i].times(filter[f]));
                    by_input[i] = by_input[i].plus(gradient[o].times(filter[f]));
                    by_filter[f] = by_filter[f].plus(gradient[o].times(input[i]));
                }
            }
        }
    }
    [output, by_input, by_filter]
}

fn lens(conv: &Conv) -> [usize; 3] {
    [conv.input_len(), conv.filter_len(), conv.output_len()]
}

fn check_output<T: Factor>(team: &Team, conv: &Conv, operands: [&[T]; 2], expected: &[T]) {
    let mut packed = Default::default();
    T::pack_filter(team, conv, operands[1], &mut packed);
    for packed in [None, Some(&packed)] {
        let mut out = vec![T::max_value(); expected.len()];
        T::conv2d(team, conv, operands, packed, &mut out);
        assert!(out == expected, "{conv:?}, packed: {}", packed.is_some());
    }
}

fn check<T: Float + Factor>(rng: &mut Rng, team: &Team, conv: Conv) {
    let [input, filter, gradient] = lens(&conv).map(|len| whole_numbers::<T>(rng, len));
    let [output, by_input, by_filter] = by_definition(&conv, [&input, &filter, &gradient]);
    check_output(team, &conv, [&input, &filter], &output);
    let mut out = vec![T::nan(); input.len()];
    conv2d_input_gradient(team, &conv, &filter, &gradient, &mut out);
    assert!(out == by_input, "by the input of {conv:?}");
    let mut out = vec![T::nan(); filter.len()];
    conv2d_filter_gradient(team, &conv, &input, &gradient, &mut out);
    assert!(out == by_filter, "by the filter of {conv:?}");
}

fn check_integers(rng: &mut Rng, team: &Team, conv: Conv) {
    let [input, filter, gradient] = lens(&conv).map(|len| crate::integers(rng, len));
    let [output, ..] = by_definition(&conv, [&input, &filter, &gradient]);
    check_output(team, &conv, [&input, &filter], &output);
}

fn three_by_three(batch: usize, input: [usize; 2], pad: usize, channels: [usize; 2]) -> Conv {
    let (strides, dilations, padding) = ([1; 2], [1; 2], [[pad; 2]; 2]);
    let window = Window { batch, input, size: [3; 2], strides, dilations, padding };
    Conv { window, in_channels: channels[0], out_channels: channels[1], groups: 1 }
}

#[test]
fn winograd_is_exact_on_whole_numbers() {
    let (mut rng, team) = (Rng::with_seed(3), Team::new(3));
    let convs = [
        three_by_three(1, [12, 12], 1, [16, 16]),
        three_by_three(2, [15, 19], 0, [17, 21]),
        three_by_three(3, [9, 11], 2, [20, 16]),
        three_by_three(1, [11, 13], 1, [130, 150]),
    ];
    for conv in convs {
        assert!(conv.suits_winograd());
        check::<f32>(&mut rng, &team, conv);
    }
    check::<f64>(&mut rng, &team, convs[1]);
}

#[test]
fn an_infinity_or_a_huge_input_reaches_only_its_own_windows() {
    let (mut rng, conv) = (Rng::with_seed(4), three_by_three(1, [12, 12], 1, [16, 16]));
    let [mut input, _, gradient] = lens(&conv).map(|len| whole_numbers::<f32>(&mut rng, len));
    let filter = vec![1.0; conv.filter_len()];
    for outlier in [f32::INFINITY, 2f32.powi(100)] {
        input[(5 * 12 + 6) * 16] = outlier;
        let [output, ..] = by_definition(&conv, [&input, &filter, &gradient]);
        check_output(Team::serial(), &conv, [&input, &filter], &output);
    }
}

#[test]
fn large_strided_and_depthwise_images_are_cut_among_threads() {
    let (mut rng, team) = (Rng::with_seed(5), Team::new(3));
    for (channels, groups, stride) in [([9, 4], 1, 2), ([4, 6], 2, 1), ([21, 21], 21, 2)] {
        let dense = three_by_three(1, [60, 57], 1, channels);
        let window = Window { strides: [stride; 2], ..dense.window };
        check::<f32>(&mut rng, &team, Conv { window, groups, ..dense });
    }
}

#[test]
fn random_convolutions_and_gradients() {
    let (mut rng, team) = (Rng::with_seed(1), Team::new(2));
    for _ in 0..150 {
        let groups = rng.choice([1, 1, 2, 9]).unwrap();
        let (group_in, group_out) =
            (rng.choice([0, 1, 1, 1, 3, 4]).unwrap(), rng.choice([1, 2, 40 / groups]).unwrap());
        let window = random_window(&mut rng);
        let conv = Conv {
            window,
            in_channels: groups * group_in,
            out_channels: groups * group_out,
            groups,
        };
        check::<f32>(&mut rng, &team, conv);
        check::<f64>(&mut rng, &team, conv);
        check_integers(&mut rng, &team, conv);
    }
}

#[test]
fn shapes_that_cross_bands_and_blocks() {
    let (mut rng, team) = (Rng::with_seed(2), Team::new(3));
    let cases = [
        (2, [20, 19], [3, 3], [[1, 1], [1, 1]], 4, 16),
        (1, [1, 900], [1, 21], [[0, 0], [10, 10]], 1, 5),
        (1, [900, 1], [7, 1], [[6, 0], [0, 0]], 2, 3),
        (1, [3, 4], [3, 3], [[0, 0], [0, 0]], 200, 100),
        (1, [1, 1], [1, 1], [[0, 0], [0, 0]], 64, 700),
    ];
    for (batch, input, size, padding, in_channels, out_channels) in cases {
        let window = Window { batch, input, size, strides: [1, 1], dilations: [1, 1], padding };
        check::<f32>(&mut rng, &team, Conv { window, in_channels, out_channels, groups: 1 });
    }
}
