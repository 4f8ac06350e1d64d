//! Times the kernels on one thread and on two: `cargo run --release --example micro [FILTER]`.
//! Each figure is the best of many short runs, so that a busy machine disturbs it little.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anabranch_kernels::*;
use anabranch_team::Team;

/// The best time of one call, in microseconds.
fn best_time(mut call: impl FnMut()) -> f64 {
    let (start, mut best, mut repeats) = (Instant::now(), f64::MAX, 1);
    while start.elapsed() < Duration::from_millis(60) {
        let round = Instant::now();
        (0..repeats).for_each(|_| call());
        let micros = round.elapsed().as_secs_f64() * 1e6;
        best = best.min(micros / f64::from(repeats));
        repeats *= if micros < 10.0 { 2 } else { 1 };
    }
    best
}

fn report(name: &str, operations: usize, threads: &[usize], mut call: impl FnMut(&Team)) {
    if std::env::args().nth(1).is_none_or(|filter| name.contains(&filter)) {
        print!("{name:36}");
        for team in threads.iter().map(|&threads| Team::new(threads)) {
            let micros = best_time(|| call(&team));
            print!("{micros:10.3} us {:6.1} Gop/s", operations as f64 / micros / 1e3);
        }
        println!();
    }
}

/// Drops elements from the front until the rest starts at a cache line, as tensors do.
fn aligned(data: &mut [f32]) -> &mut [f32] {
    let skip = data.as_ptr().align_offset(64);
    &mut data[skip..]
}

fn products(data: &[f32], out: &mut [f32]) {
    let shapes = [
        ("NN", 5, 7, 3),
        ("NN", 1, 64, 192),
        ("NN", 1, 128, 512),
        ("NT", 1, 512, 128),
        ("NN", 8, 64, 384),
        ("NN", 8, 128, 1024),
        ("NN", 32, 256, 1024),
        ("NT", 32, 1024, 256),
        ("TN", 256, 32, 1024),
        ("TN", 256, 1600, 1024),
        ("NN", 1600, 64, 1024),
    ];
    for (form, m, k, n) in shapes {
        let matrix = |transposed: bool, data, rows, columns| match transposed {
            true => Matrix::new(data, columns, rows).transposed(),
            false => Matrix::new(data, rows, columns),
        };
        let (a, b) = (
            matrix(form.starts_with('T'), data, m, k),
            matrix(form.ends_with('T'), &data[1 << 20..], k, n),
        );
        let (name, operations) = (format!("matmul {form} {m}x{k}x{n}"), 2 * m * k * n);
        report(&name, operations, &[1, 2], |team| matmul(team, black_box(a), b, Output::new(out)));
        let packed = Packed::new(Team::serial(), b);
        report(&format!("{name} packed"), operations, &[1, 2], |team| {
            matmul_packed(team, black_box(a), &packed, Output::new(out));
        });
    }
}

fn convolutions(data: &[f32], out: &mut [f32]) {
    let shapes = [
        (4, [32, 32], [3, 3], 16, 16, 1),
        (1, [64, 64], [3, 3], 128, 64, 1),
        (1, [96, 96], [3, 3], 3, 10, 1),
        (1, [14, 14], [3, 3], 256, 256, 1),
        (1, [28, 28], [1, 1], 128, 128, 1),
        (1, [1, 8000], [1, 65], 1, 8, 1),
        (1, [28, 28], [3, 3], 64, 64, 64),
    ];
    for (batch, input, size, in_channels, out_channels, groups) in shapes {
        let padding = size.map(|size: usize| [size / 2; 2]);
        let window = Window { batch, input, size, strides: [1, 1], dilations: [1, 1], padding };
        let conv = Conv { window, in_channels, out_channels, groups };
        let name = format!("conv {input:?} {size:?} {in_channels}>{out_channels}/{groups}");
        let (input, filter) = (&data[..conv.input_len()], &data[..conv.filter_len()]);
        report(&name, 2 * conv.output_len() * filter.len() / out_channels, &[1, 2], |team| {
            f32::conv2d(team, &conv, [input, filter], None, &mut out[..conv.output_len()]);
        });
    }
}

fn passes(data: &[f32], out: &mut [f32]) {
    let (data, out) = (&data[..1024], &mut out[..1024]);
    let time = |name: &str, call: &mut dyn FnMut()| {
        report(&format!("pass {name}"), 1024, &[1], |_| call())
    };
    time("softmax", &mut || softmax(Team::serial(), false, 128, data, out));
    for axes in [Axes::new(1, 1024, 1), Axes::new(32, 32, 1), Axes::new(1, 32, 32)] {
        let (shape, results) =
            (format!("{}x{}x{}", axes.outer, axes.len, axes.inner), axes.outer * axes.inner);
        time(&format!("sum {shape}"), &mut || {
            reduce(Reduction::Sum, axes, data, &mut out[..results])
        });
        time(&format!("max {shape}"), &mut || {
            reduce(Reduction::Max, axes, data, &mut out[..results])
        });
        time(&format!("argmax {shape}"), &mut || {
            arg_reduce(Extreme::Max, axes, data, Positions::I32(&mut [0; 32]))
        });
    }
    let mask: Vec<u8> = data.iter().map(|&x| u8::from(x > 0.1)).collect();
    let (data, out): (&[u8], &mut [u8]) =
        (bytemuck::cast_slice(data), bytemuck::cast_slice_mut(out));
    time("compress", &mut || _ = compress(4, Axes::new(1, 1024, 1), data, &mask, out));
    time("count", &mut || _ = black_box(count_nonzero(&mask)));
    let transpose = StridedCopy::new(4, &[32, 32], &[1, 32], &[32, 1]);
    time("transpose", &mut || transpose.run(data, 0, out, 0));
}

fn main() {
    println!("{:?}", anabranch_simd::Level::current());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut data: Vec<f32> = (0..3 << 20).map(|_| rng.f32()).collect();
    let mut out = vec![0.0; 2 << 20];
    let (data, out) = (aligned(&mut data), aligned(&mut out));
    report("team, two empty tasks", 0, &[1, 2], |team| team.run(2, |task| _ = black_box(task)));
    products(data, out);
    convolutions(data, out);
    passes(data, out);
}
