use anabranch_kernels::*;
use fastrand::Rng;

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

type Reference = fn(f64) -> f64;

const BOUNDS: [(Function, Reference, f64); 5] = [
    (Function::Exp, f64::exp, 1.0),
    (Function::Log, f64::ln, 1.0),
    (Function::Tanh, f64::tanh, 3.0),
    (Function::Sigmoid, sigmoid, 3.0),
    (Function::Erf, libm::erf, 2.0),
];

fn check<T: Float>(mut input: Vec<T>) {
    let specials = [T::zero(), T::one(), T::infinity(), T::nan(), T::min_positive_value()];
    input.extend(specials.into_iter().flat_map(|x| [x, -x]));
    let wide = |x: T| x.to_f64().unwrap();
    for (function, reference, bound) in BOUNDS {
        let mut out = input.clone();
        map(function, &input, &mut out);
        for (&x, &y) in input.iter().zip(&out) {
            let exact = reference(wide(x));
            let rounded = T::from(exact).unwrap();
            let is_right = if rounded.is_finite() && exact != 0.0 {
                let size = exact.abs().max(wide(T::min_positive_value()));
                let ulp = size.log2().floor().exp2() * wide(T::epsilon());
                (wide(y) - exact).abs() <= bound * ulp
            } else {
                wide(y).to_bits() == wide(rounded).to_bits() || y.is_nan() && exact.is_nan()
            };
            assert!(is_right, "{function:?}({x:?}) gave {y:?}, not {exact:?}");
        }
    }
}

#[test]
fn f32_is_within_its_bounds() {
    let mut rng = Rng::with_seed(1);
    let mut input: Vec<f32> = (0..=u32::MAX).step_by(100_003).map(f32::from_bits).collect();
    input.extend(
        [2.0, 9.0, 220.0].iter().cycle().take(60_000).map(|width| (rng.f32() - 0.5) * width),
    );
    check(input);
}

#[test]
#[ignore = "takes an hour"]
fn every_f32_is_within_its_bounds() {
    for high in 0..1 << 12 {
        check((0..1 << 20).map(|low| f32::from_bits(high << 20 | low)).collect());
    }
}

#[test]
fn f64_is_within_its_bounds() {
    let mut rng = Rng::with_seed(2);
    let mut input: Vec<f64> = (0..20_000).map(|_| f64::from_bits(rng.u64(..))).collect();
    input.extend(
        [4.0, 40.0, 1500.0].iter().cycle().take(30_000).map(|width| (rng.f64() - 0.5) * width),
    );
    check(input);
}

#[test]
fn softmax_is_stable() {
    let mut rng = Rng::with_seed(3);
    for columns in [1, 2, 9, 70, 1500] {
        let input: Vec<f32> = (0..7 * columns).map(|_| 1000.0 + 20.0 * rng.f32()).collect();
        let (mut plain, mut logarithm) = (input.clone(), input.clone());
        softmax(columns, &input, &mut plain);
        log_softmax(columns, &input, &mut logarithm);
        for (index, row) in input.chunks(columns).enumerate() {
            let sum: f64 = row.iter().map(|&x| f64::from(x - 1000.0).exp()).sum();
            for (at, &x) in (index * columns..).zip(row) {
                let expected = f64::from(x - 1000.0) - sum.ln();
                assert!((f64::from(logarithm[at]) - expected).abs() < 1e-5);
                assert!((f64::from(plain[at]) / expected.exp() - 1.0).abs() < 1e-5);
            }
        }
    }
    let mut out = [0.0; 4];
    softmax(2, &[f32::NEG_INFINITY, 3.0, f32::NAN, 3.0], &mut out);
    assert!(out[..2] == [0.0, 1.0] && out[2].is_nan() && out[3].is_nan());
}
