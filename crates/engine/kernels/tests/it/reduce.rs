use anabranch_kernels::*;
use fastrand::Rng;

fn check<T: Number>(rng: &mut Rng, draw: impl Fn(&mut Rng) -> T) {
    let axes = Axes::new(
        rng.usize(..3),
        rng.choice([0, 1, 5, 8, 47, 300]).unwrap(),
        rng.choice([0, 1, 1, 3, 13, 37]).unwrap(),
    );
    let input: Vec<T> = (0..axes.elements()).map(|_| draw(rng)).collect();
    let results = axes.outer * axes.inner;
    let line = |at: usize| {
        (0..axes.len)
            .map(move |i| (at / axes.inner * axes.len + i) * axes.inner + at % axes.inner)
            .map(|i| input[i])
    };
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    for reduction in [Reduction::Sum, Reduction::Product, Reduction::Max, Reduction::Min] {
        let mut out = vec![T::one(); results];
        reduce(reduction, axes, &input, &mut out);
        for (at, &result) in out.iter().enumerate() {
            let expected = match reduction {
                Reduction::Sum => line(at).fold(T::zero(), T::plus),
                Reduction::Product => line(at).fold(T::one(), T::times),
                Reduction::Max => {
                    line(at).fold(T::BOTTOM, |a, b| if b > a || is_nan(b) { b } else { a })
                }
                Reduction::Min => {
                    line(at).fold(T::TOP, |a, b| if b < a || is_nan(b) { b } else { a })
                }
            };
            assert!(
                result == expected || is_nan(result) && is_nan(expected),
                "{reduction:?} {axes:?}"
            );
        }
    }
    let (mut largest, mut smallest) = (vec![-1; results], vec![-1; results]);
    arg_reduce(Extreme::Max, axes, &input, Positions::I32(&mut largest));
    arg_reduce(Extreme::Min, axes, &input, Positions::I64(&mut smallest));
    for at in 0..results {
        let first_best = |worst: T, beats: fn(&T, &T) -> bool| {
            line(at)
                .enumerate()
                .fold((0, worst), |best, next| if beats(&next.1, &best.1) { next } else { best })
                .0
        };
        assert_eq!(largest[at] as usize, first_best(T::BOTTOM, T::gt), "{axes:?}");
        assert_eq!(smallest[at] as usize, first_best(T::TOP, T::lt), "{axes:?}");
    }
}

#[test]
fn reductions_match_plain_loops() {
    let mut rng = Rng::with_seed(1);
    // Powers of two keep sums and products exact, and rare extremes fall anywhere in a line.
    let float = |rng: &mut Rng| {
        [f32::NAN, 2.0, -2.0, 0.5, 4.0, -4.0].get(rng.usize(..150)).copied().unwrap_or(1.0)
    };
    for _ in 0..80 {
        check(&mut rng, float);
        check(&mut rng, |rng| f64::from(float(rng)));
        check(&mut rng, |rng| rng.i32(..));
        check(&mut rng, |rng| rng.i64(..));
        check(&mut rng, |rng| rng.u8(..));
    }
}

#[test]
fn long_sums_stay_accurate() {
    let (input, mut out) = (vec![0.1f32; 1 << 22], [0.0; 2]);
    reduce(Reduction::Sum, Axes::new(1, 1 << 22, 1), &input, &mut out[..1]);
    assert!((out[0] / (0.1 * input.len() as f32) - 1.0).abs() < 1e-5);
    reduce(Reduction::Sum, Axes::new(1, 1 << 21, 2), &input, &mut out);
    assert!((out[1] / (0.05 * input.len() as f32) - 1.0).abs() < 1e-4);
}
