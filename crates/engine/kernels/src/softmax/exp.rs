//! The exponential of a number that is not positive, to 1.5 ULP, and without branches so that the
//! compiler vectorises a loop of it. Every level does the same fused operations.
//!
//! All other vector math is `anabranch-simd`'s. That has machine code only on x86-64, and this has to
//! be fast everywhere.

use crate::Float;

/// What the exponential needs to know of a float's format.
pub(crate) trait Real: Float {
    const FRACTION_BITS: u32;
    /// Below this the exponential is zero.
    const LEAST: f64;
    /// How many terms of the series reach the last place.
    const TERMS: usize;

    fn of(value: f64) -> Self;
    /// Two to the power of a whole number in the range of normal exponents.
    fn power_of_two(exponent: Self) -> Self;
}

macro_rules! real {
    ($type:ty, $least:literal, $terms:literal) => {
        impl Real for $type {
            const FRACTION_BITS: u32 = Self::MANTISSA_DIGITS - 1;
            const LEAST: f64 = $least;
            const TERMS: usize = $terms;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn power_of_two(exponent: Self) -> Self {
                let low_bits = (exponent + rounder::<Self>()).to_bits();
                Self::from_bits((low_bits << Self::FRACTION_BITS).wrapping_add(Self::to_bits(1.0)))
            }
        }
    };
}

real!(f32, -105.0, 6);
real!(f64, -746.0, 12);

/// `ln 2` as a part whose small multiples are exact, and the rest.
const LN_2_HIGH: f64 = 0.693359375;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// `(exp(r) - 1 - r) / r²` in powers of `r`.
const SERIES: [f64; 12] = {
    let (mut terms, mut i) = ([0.5; 12], 1);
    while i < terms.len() {
        terms[i] = terms[i - 1] / (i as f64 + 2.0);
        i += 1;
    }
    terms
};

/// Adding this rounds a small number to a whole one, and leaves that in the low bits.
#[inline(always)]
fn rounder<T: Real>() -> T {
    T::of((3u64 << (T::FRACTION_BITS - 1)) as f64)
}

#[inline(always)]
fn round<T: Real>(x: T, scale: f64) -> T {
    x.mul_add(T::of(scale), rounder()) - rounder()
}

/// Replaces each value by its exponential. One vector's chain of operations is longer than the
/// processor looks ahead, so it is cut into three passes, each of which overlaps many vectors.
#[inline(always)]
pub(super) fn exp_in_place<T: Real>(values: &mut [T]) {
    const RUN: usize = 256;
    let mut powers = [T::zero(); RUN];
    for values in values.chunks_mut(RUN) {
        for (x, k) in values.iter_mut().zip(&mut powers) {
            // Unlike `max`, this keeps NaN.
            let bounded = if *x < T::of(T::LEAST) { T::of(T::LEAST) } else { *x };
            *k = round(bounded, std::f64::consts::LOG2_E);
            *x = k.mul_add(T::of(-LN_2_LOW), k.mul_add(T::of(-LN_2_HIGH), bounded));
        }
        for r in values.iter_mut() {
            let mut series = T::of(SERIES[T::TERMS - 1]);
            for i in (0..T::TERMS - 1).rev() {
                series = series.mul_add(*r, T::of(SERIES[i]));
            }
            *r = (*r * *r).mul_add(series, *r);
        }
        for (fraction, &k) in values.iter_mut().zip(&powers) {
            // Scaling in two steps reaches the subnormal numbers.
            let half = round(k, 0.5);
            let scale = T::power_of_two(half);
            *fraction = fraction.mul_add(scale, scale) * T::power_of_two(k - half);
        }
    }
}
