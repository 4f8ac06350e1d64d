//! Elementary functions keep their error bounds, in units of the last place (ULP).

use anabranch_simd::{Builder, Level, Ty, Value};

use crate::{call, each_vector};

type Function = for<'b> fn(Value<'b>) -> Value<'b>;

const SPECIAL: [f64; 16] = [
    0.0,
    0.5,
    1.0,
    2.0,
    3.0,
    88.7,
    89.0,
    104.0,
    709.7,
    710.0,
    745.0,
    1e-40,
    1e-310,
    3e38,
    f64::INFINITY,
    f64::NAN,
];

fn arguments() -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut all = SPECIAL.to_vec();
    for _ in 0..1500 {
        all.extend([1.0, 5.0, 110.0, 750.0].map(|scale| scale * rng.f64()));
        all.extend([f32::from_bits(rng.u32(..)).into(), f64::from_bits(rng.u64(..))]);
    }
    all.iter().flat_map(|&x| [x, -x]).collect()
}

/// Applies a function of the first and second halves of `input`, which are rounded to `ty`.
fn apply(
    level: Level,
    ty: Ty,
    input: &[f64],
    f: impl for<'b> Fn(Value<'b>, Value<'b>) -> Value<'b>,
) -> Vec<f64> {
    let b = Builder::new(level, level.lanes());
    each_vector(&b, b.param(2), |at, mask| {
        let [x, y] = [at, at + b.param(3)].map(|at| b.param(0).element(at, 8).load(Ty::F64, mask));
        b.param(1).element(at, 8).store(f(x.convert(ty), y.convert(ty)).convert(Ty::F64), mask);
    });
    let mut output = vec![0.0; input.len() / 2];
    call(&b.finish(), input, &mut output, input.len() / 2, input.len() / 2);
    output
}

fn round(ty: Ty, x: f64) -> f64 {
    if ty == Ty::F32 { f64::from(x as f32) } else { x }
}

fn ulps(ty: Ty, got: f64, exact: f64) -> u64 {
    match ty {
        _ if got.is_nan() && exact.is_nan() => 0,
        Ty::F32 => (got as f32).to_bits().abs_diff((exact as f32).to_bits()).into(),
        _ => got.to_bits().abs_diff(exact.to_bits()),
    }
}

fn check(types: &[Ty], f: Function, exact: fn(f64) -> f64, bound: u64, flushes: bool) {
    let xs = arguments();
    for (level, &ty) in Level::available().flat_map(|it| types.iter().map(move |ty| (it, ty))) {
        let tiny = if ty == Ty::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        for (&x, got) in xs.iter().zip(apply(level, ty, &xs.repeat(2), |x, _| f(x))) {
            let exact = exact(round(ty, x));
            let close = ulps(ty, got, exact) <= bound || (flushes && got == 0.0 && exact < tiny);
            assert!(close, "{level:?} {ty:?} at {x:e}: {got:e} for {exact:e}");
        }
    }
}

const BOTH: &[Ty] = &[Ty::F32, Ty::F64];

#[test]
fn exponentials() {
    check(BOTH, |x| x.exp(), f64::exp, 1, false);
    check(BOTH, |x| x.expm1(), f64::exp_m1, 2, false);
}

#[test]
fn logarithms() {
    check(BOTH, |x| x.log(), f64::ln, 1, false);
    check(BOTH, |x| x.log1p(), f64::ln_1p, 2, false);
    check(BOTH, |x| x.log2(), f64::log2, 1, false);
    check(BOTH, |x| x.log10(), f64::log10, 2, false);
}

#[test]
fn cube_roots() {
    check(BOTH, |x| x.cbrt(), libm::cbrt, 1, false);
}

#[test]
fn whole_powers_are_exact() {
    let exact = |f: Function, power: fn(f64) -> f64, range: std::ops::Range<i32>| {
        let whole = Vec::from_iter(range.map(f64::from));
        let powers = Vec::from_iter(whole.iter().map(|&n| power(n))).repeat(2);
        for (level, &ty) in Level::available().flat_map(|it| BOTH.iter().map(move |ty| (it, ty))) {
            assert_eq!(apply(level, ty, &powers, |x, _| f(x)), whole, "{level:?} {ty:?}");
        }
    };
    exact(|x| x.log2(), f64::exp2, -140..128);
    exact(|x| x.log10(), |n| 10f64.powf(n), -37..39);
    exact(|x| x.cbrt(), |n| n * n * n, -255..256);
}

#[test]
fn activations() {
    check(BOTH, |x| x.tanh(), f64::tanh, 3, false);
    check(BOTH, |x| x.sigmoid(), |x| 1.0 / (1.0 + (-x).exp()), 3, true);
    check(BOTH, |x| x.softplus(), |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), 3, false);
}

#[test]
fn error_functions() {
    check(BOTH, |x| x.erf(), libm::erf, 2, false);
    check(BOTH, |x| x.erfc(), libm::erfc, 6, false);
}

#[test]
fn hyperbolic_functions() {
    check(BOTH, |x| x.sinh(), f64::sinh, 3, false);
    check(BOTH, |x| x.cosh(), f64::cosh, 3, false);
    check(BOTH, |x| x.asinh(), libm::asinh, 3, false);
    check(BOTH, |x| x.acosh(), |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 3, false);
    check(BOTH, |x| x.atanh(), libm::atanh, 3, false);
}

#[test]
fn circular_functions() {
    check(BOTH, |x| x.sin(), f64::sin, 2, false);
    check(BOTH, |x| x.cos(), f64::cos, 2, false);
    check(BOTH, |x| x.tan(), f64::tan, 4, false);
    check(BOTH, |x| x.atan(), f64::atan, 3, false);
    check(BOTH, |x| x.asin(), f64::asin, 3, false);
    check(BOTH, |x| x.acos(), f64::acos, 3, false);
}

fn check_pairs(
    (xs, ys): &(Vec<f64>, Vec<f64>),
    f: for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>,
    exact: fn(f64, f64) -> f64,
    bound: u64,
) {
    for (level, &ty) in Level::available().flat_map(|it| BOTH.iter().map(move |ty| (it, ty))) {
        for ((&x, &y), got) in xs.iter().zip(ys).zip(apply(level, ty, &[&xs[..], ys].concat(), f)) {
            let exact = exact(round(ty, x), round(ty, y));
            assert!(
                ulps(ty, got, exact) <= bound,
                "{level:?} {ty:?} at {x:e}, {y:e}: {got:e} for {exact:e}"
            );
        }
    }
}

#[test]
fn powers_and_angles() {
    let xs = arguments();
    let grid = xs[..32].iter().flat_map(|&x| xs[..32].iter().map(move |&y| (x, y)));
    let shifted = [3, 4].into_iter().flat_map(|by| xs.iter().copied().zip(xs[by..].to_vec()));
    let pairs = grid.chain(shifted).unzip();
    check_pairs(&pairs, |x, y| x.pow(y), f64::powf, 1);
    check_pairs(&pairs, |y, x| y.atan2(x), f64::atan2, 3);
}

#[test]
fn powers_of_whole_numbers_are_exact() {
    let all = (2..200).flat_map(|x| (0..53).map(move |y| (f64::from(x), f64::from(y))));
    let exact = all.filter(|&(x, y)| x.powf(y) < 2f64.powi(24)).unzip();
    check_pairs(&exact, |x, y| x.pow(y), f64::powf, 0);
}
