//! Elementary functions of slices.
//!
//! Each is written for one number without branches, and the compiler vectorises the loop. Every
//! level does the same fused operations, so results are the same on all of them. Infinities, NaN,
//! signed zeros and subnormal numbers behave as in the C library.

use crate::Float;
use crate::simd::vectorized;

/// A function, with its largest error in units in the last place, for `f32` and `f64` alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// 1 ULP.
    Exp,
    /// 1 ULP.
    Log,
    /// 3 ULP.
    Tanh,
    /// 3 ULP.
    Sigmoid,
    /// 2 ULP.
    Erf,
}

/// `out[i] = function(input[i])`
pub fn map<T: Float>(function: Function, input: &[T], out: &mut [T]) {
    /// Copied at one go and then mapped in the first-level cache.
    const BLOCK: usize = 2048;
    assert_eq!(input.len(), out.len());
    for (input, out) in input.chunks(BLOCK).zip(out.chunks_mut(BLOCK)) {
        out.copy_from_slice(input);
        (T::math_loops().map)(function, out);
    }
}

/// The compiled functions of one element type.
pub struct MathLoops<T> {
    map: fn(Function, &mut [T]),
    pub(crate) softmax: fn(bool, usize, &[T], &mut [T]),
}

impl<T> MathLoops<T> {
    pub(crate) const fn new() -> Self
    where
        T: Real,
    {
        Self { map: apply, softmax: crate::softmax::rows }
    }
}

fn apply<T: Real>(function: Function, values: &mut [T]) {
    macro_rules! each {
        ($function:path) => {
            for value in values {
                *value = $function(*value);
            }
        };
    }
    vectorized(
        #[inline(always)]
        || match function {
            Function::Exp => each!(exp),
            Function::Log => each!(log),
            Function::Tanh => each!(tanh),
            Function::Sigmoid => each!(sigmoid),
            Function::Erf => each!(T::erf),
        },
    );
}

/// What the functions need to know of a float's format.
pub(crate) trait Real: Float {
    const FRACTION_BITS: u32;
    /// Beyond this magnitude `exp` is zero or infinite.
    const EXP_LIMIT: f64;
    /// How many terms of each series reach the last place.
    const EXP_TERMS: usize;
    const LOG_TERMS: usize;

    fn of(value: f64) -> Self;
    /// Two to the power of a whole number in the range of normal exponents.
    fn power_of_two(exponent: Self) -> Self;
    /// `(m, e)` with `self = m * 2^e` and `m` within a factor of `√2` of 1, for normal numbers.
    fn split(self) -> (Self, Self);
    fn erf(self) -> Self;
}

macro_rules! real {
    ($type:ty, $bits:ty, $limit:literal, $exp_terms:literal, $log_terms:literal, $erf:path) => {
        impl Real for $type {
            const FRACTION_BITS: u32 = Self::MANTISSA_DIGITS - 1;
            const EXP_LIMIT: f64 = $limit;
            const EXP_TERMS: usize = $exp_terms;
            const LOG_TERMS: usize = $log_terms;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn power_of_two(exponent: Self) -> Self {
                let low_bits = (exponent + rounder::<Self>()).to_bits();
                Self::from_bits((low_bits << Self::FRACTION_BITS).wrapping_add(Self::to_bits(1.0)))
            }

            #[inline(always)]
            fn split(self) -> (Self, Self) {
                let lowest = Self::of(std::f64::consts::FRAC_1_SQRT_2).to_bits();
                let moved = self.to_bits().wrapping_add(Self::to_bits(1.0) - lowest);
                let fraction: $bits = (1 << Self::FRACTION_BITS) - 1;
                let biased =
                    Self::from_bits(rounder::<Self>().to_bits() | moved >> Self::FRACTION_BITS);
                let exponent = biased - (rounder::<Self>() + (Self::MAX_EXP - 1) as Self);
                (Self::from_bits((moved & fraction) + lowest), exponent)
            }

            #[inline(always)]
            fn erf(self) -> Self {
                $erf(self)
            }
        }
    };
}

real!(f32, u32, 105.0, 6, 4, erf_f32);
real!(f64, u64, 746.0, 12, 10, libm::erf);

/// Adding this rounds a small number to a whole one, and leaves that in the low bits.
#[inline(always)]
fn rounder<T: Real>() -> T {
    T::of((3u64 << (T::FRACTION_BITS - 1)) as f64)
}

/// `ln 2` as a part whose small multiples are exact, and the rest.
const LN_2_HIGH: f64 = 0.693359375;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// A series of the coefficients `$first`, then `$next` for `$i` from 1, given the one before.
macro_rules! series {
    ($first:expr, |$i:ident, $before:ident| $next:expr) => {{
        let (mut terms, mut at) = ([$first; 12], 1);
        while at < terms.len() {
            let ($i, $before): (f64, f64) = (at as f64, terms[at - 1]);
            terms[at] = $next;
            at += 1;
        }
        terms
    }};
}

/// `(exp(r) - 1 - r) / r²` in powers of `r`.
const EXP_SERIES: [f64; 12] = series!(0.5, |i, before| before / (i + 2.0));
/// `(2 atanh(s) - 2s) / s³` in powers of `s²`.
const LOG_SERIES: [f64; 12] = series!(2.0 / 3.0, |i, _before| 2.0 / (2.0 * i + 3.0));
/// `erf(x) / x` in powers of `x²`.
const ERF_SERIES: [f64; 12] = series!(std::f64::consts::FRAC_2_SQRT_PI, |i, before| {
    -before * (2.0 * i - 1.0) / (i * (2.0 * i + 1.0))
});
/// `ln(erfc(1 + t))` in powers of `t`, fitted on `0..=3` by least squares weighted by `erfc`.
const ERFC_FIT: [f64; 7] = [
    -1.849605523e+00,
    -2.638966226e+00,
    -8.431265119e-01,
    -4.146301022e-02,
    9.818550160e-03,
    -1.766584295e-03,
    1.683174482e-04,
];

#[inline(always)]
fn polynomial<T: Real>(x: T, coefficients: &[f64]) -> T {
    let mut sum = T::of(coefficients[coefficients.len() - 1]);
    for i in (0..coefficients.len() - 1).rev() {
        sum = sum.mul_add(x, T::of(coefficients[i]));
    }
    sum
}

/// Keeps NaN, unlike `min`.
#[inline(always)]
fn at_most<T: Real>(x: T, limit: f64) -> T {
    if x > T::of(limit) { T::of(limit) } else { x }
}

#[inline(always)]
fn round<T: Real>(x: T, scale: f64) -> T {
    x.mul_add(T::of(scale), rounder()) - rounder()
}

/// `(p, k)` with `exp(x) = (1 + p) * 2^k`.
#[inline(always)]
fn exp_parts<T: Real>(x: T) -> (T, T) {
    let k = round(x, std::f64::consts::LOG2_E);
    let r = k.mul_add(T::of(-LN_2_LOW), k.mul_add(T::of(-LN_2_HIGH), x));
    ((r * r).mul_add(polynomial(r, &EXP_SERIES[..T::EXP_TERMS]), r), k)
}

#[inline(always)]
pub(crate) fn exp<T: Real>(x: T) -> T {
    let (p, k) = exp_parts(-at_most(-at_most(x, T::EXP_LIMIT), T::EXP_LIMIT));
    // Scaling in two steps reaches the subnormal numbers and infinity.
    let half = round(k, 0.5);
    let scale = T::power_of_two(half);
    p.mul_add(scale, scale) * T::power_of_two(k - half)
}

#[inline(always)]
pub(crate) fn log<T: Real>(x: T) -> T {
    let is_subnormal = x < T::min_positive_value();
    let (m, e) = if is_subnormal { x * T::of((1u64 << 60) as f64) } else { x }.split();
    let e = if is_subnormal { e - T::of(60.0) } else { e };
    // ln(1 + f) = 2 atanh(s), arranged so that the largest term, `f`, is exact.
    let f = m - T::one();
    let s = f / (f + T::of(2.0));
    let half_square = T::of(0.5) * f * f;
    let tail = (s * s).mul_add(polynomial(s * s, &LOG_SERIES[..T::LOG_TERMS]), half_square);
    let small = s.mul_add(tail, e * T::of(LN_2_LOW)) - half_square;
    let result = e.mul_add(T::of(LN_2_HIGH), f + small);
    let special = if x < T::zero() { T::nan() } else { x };
    let special = if x == T::zero() { T::BOTTOM } else { special };
    if (x > T::zero()) & (x < T::TOP) { result } else { special }
}

#[inline(always)]
fn tanh<T: Real>(x: T) -> T {
    let (p, k) = exp_parts(at_most(x.abs(), 20.0) * T::of(2.0));
    let scale = T::power_of_two(k);
    let exp_minus_one = p.mul_add(scale, scale - T::one());
    (exp_minus_one / (exp_minus_one + T::of(2.0))).copysign(x)
}

#[inline(always)]
fn sigmoid<T: Real>(x: T) -> T {
    let small = exp(-x.abs());
    (if x < T::zero() { small } else { T::one() }) / (T::one() + small)
}

#[inline(always)]
fn erf_f32(x: f32) -> f32 {
    let square = x * x;
    let rest = square.mul_add(polynomial(square, &ERF_SERIES[1..11]), (ERF_SERIES[0] - 1.0) as f32);
    let far = 1.0 - exp(polynomial(at_most(x.abs(), 4.0) - 1.0, &ERFC_FIT));
    if square < 1.0 { x.mul_add(rest, x) } else { far.copysign(x) }
}
