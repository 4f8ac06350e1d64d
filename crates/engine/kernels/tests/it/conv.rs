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

fn check<T: Float>(rng: &mut Rng, team: &Team, conv: Conv) {
    let lens = [conv.input_len(), conv.filter_len(), conv.output_len()];
    let [input, filter, gradient] = lens.map(|len| whole_numbers::<T>(rng, len));
    let bias = rng.bool().then(|| whole_numbers::<T>(rng, conv.out_channels));
    let [mut by_input, mut by_filter, mut output] = lens.map(|len| vec![T::zero(); len]);
    let (group_in, group_out) = (conv.in_channels / conv.groups, conv.out_channels / conv.groups);
    for (pixel, taps) in taps(&conv.window).into_iter().enumerate() {
        for channel in 0..conv.out_channels {
            let o = pixel * conv.out_channels + channel;
            output[o] = bias.as_ref().map_or(T::zero(), |bias| bias[channel]);
            for &(tap, under) in &taps {
                for c in 0..group_in {
                    let i = under * conv.in_channels + channel / group_out * group_in + c;
                    let f = (tap * group_in + c) * conv.out_channels + channel;
                    output[o] = output[o] + input[i] * filter[f];
                    by_input[i] = by_input[i] + gradient[o] * filter[f];
                    by_filter[f] = by_filter[f] + gradient[o] * input[i];
                }
            }
        }
    }
    let expect = |name: &str, expected: &[T], run: &dyn Fn(&mut [T])| {
        let mut out = vec![T::nan(); expected.len()];
        run(&mut out);
        assert!(out == expected, "{name} of {conv:?}");
    };
    let (bias, packed) = (bias.as_deref(), PackedFilter::new(team, &conv, &filter));
    expect("output", &output, &|out| conv2d(team, &conv, &input, &filter, bias, out));
    expect("packed", &output, &|out| conv2d_packed(team, &conv, &input, &packed, bias, out));
    expect("by input", &by_input, &|out| {
        conv2d_input_gradient(team, &conv, &filter, &gradient, out)
    });
    expect("by filter", &by_filter, &|out| {
        conv2d_filter_gradient(team, &conv, &input, &gradient, out)
    });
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
