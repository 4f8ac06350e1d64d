use anabranch_kernels::*;
use anabranch_team::Team;
use fastrand::Rng;

/// Beside a zero, a number this small leaves the sum at 1, so that its weight is its exponential.
fn check_exponential<T: Float>(least: f64) {
    let (mut rng, wide) = (Rng::with_seed(1), |x: T| x.to_f64().unwrap());
    let mut pair = |_| [T::zero(), T::from(-40.0 + rng.f64() * (least + 40.0)).unwrap()];
    let input: Vec<T> = (0..30_000).flat_map(&mut pair).collect();
    let mut out = input.clone();
    softmax(Team::serial(), false, 2, &input, &mut out);
    for (&x, &y) in input.iter().zip(&out) {
        let exact = wide(x).exp();
        let ulp =
            exact.max(wide(T::min_positive_value())).log2().floor().exp2() * wide(T::epsilon());
        assert!((wide(y) - exact).abs() <= 1.5 * ulp, "exp({x:?}) gave {y:?}, not {exact:?}");
    }
}

#[test]
fn the_exponential_is_within_its_bound() {
    check_exponential::<f32>(-110.0);
    check_exponential::<f64>(-750.0);
}

#[test]
fn softmax_is_stable() {
    let mut rng = Rng::with_seed(3);
    for columns in [1, 2, 9, 70, 1500] {
        let input: Vec<f32> = (0..7 * columns).map(|_| 1000.0 + 20.0 * rng.f32()).collect();
        let (mut plain, mut logarithm) = (input.clone(), input.clone());
        softmax(Team::serial(), false, columns, &input, &mut plain);
        softmax(&Team::new(2), true, columns, &input, &mut logarithm);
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
    softmax(Team::serial(), false, 2, &[f32::NEG_INFINITY, 3.0, f32::NAN, 3.0], &mut out);
    assert!(out[..2] == [0.0, 1.0] && out[2].is_nan() && out[3].is_nan());
}
