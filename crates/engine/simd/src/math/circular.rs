//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_4, PI, SQRT_2};

use super::inverse_factorial;
use crate::{Condition, Operand, Scalar, Value};

// Chebyshev fits of (atan(x) / x - 1) / x² in x², up to x = tan(π/8).
#[rustfmt::skip]
const ATAN_SINGLE: &[f64] = &[
    -0.3333333176000804, 0.19999540216937534, -0.1426394635791234, 0.10743631627144574,
    -0.06451597258952992,
];
#[rustfmt::skip]
const ATAN_DOUBLE: &[f64] = &[
    -0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714,
    -0.0909090457366906, 0.07692183087342026, -0.06664509989818045, 0.058581362519061465,
    -0.05085383488842831, 0.03922974453661223, -0.019174543572021332,
];

impl Value<'_> {
    /// The sine.
    pub fn sin(self) -> Self {
        let exact =
            if self.ty.is_wide() { Scalar::Unary64(f64::sin) } else { Scalar::Unary32(f32::sin) };
        self.eq(0.0).select(self, self.sine_after(0, exact))
    }

    /// The cosine.
    pub fn cos(self) -> Self {
        let exact =
            if self.ty.is_wide() { Scalar::Unary64(f64::cos) } else { Scalar::Unary32(f32::cos) };
        self.sine_after(1, exact)
    }

    /// The sine of an angle that is `quarters` of a turn further on.
    fn sine_after(self, quarters: i64, exact: Scalar) -> Self {
        let (b, format, integer) = (self.builder, self.format(), self.ty.integer());
        let shifter = ((3i64 << (format.fraction_bits - 1)) + quarters) as f64;
        let shifted = self.mul_add(FRAC_2_PI, shifter);
        let (n, quadrant) = (shifted - shifter, shifted.bitcast(integer));
        let r = format.half_pi.into_iter().fold(self, |r, part| n.mul_sub_from(part, r));
        let series = |first: usize| {
            let term = |k: usize| (-1f64).powi(k as i32) * inverse_factorial(2 * k + first);
            (r * r).polynomial((1..=format.sine_terms).map(term))
        };
        let (sine, cosine) = (series(1).mul_add(r * r * r, r), series(0).mul_add(r * r, 1.0));
        let sign = (quadrant << (8 * self.ty.size() as i64 - 2)).bitcast(self.ty) & -0.0;
        let result = b.variable((quadrant & 1).eq(0).select(sine, cosine) ^ sign);
        // Reducing a large angle takes more digits of π than that.
        let large = self.abs().gt(10_000.0);
        b.when(Condition::any(large), || {
            result.set(large.select(self.call(exact, self), result.get()))
        });
        result.get()
    }

    /// The tangent.
    pub fn tan(self) -> Self {
        self.sin() / self.cos()
    }

    /// The inverse tangent.
    pub fn atan(self) -> Self {
        let (x, one, half_pi) = (self.abs(), 1.0.like(self), self.format().half_pi);
        // The angle is r further on than none, one or two eighths of a turn.
        let (is_far, is_near) = (x.gt(SQRT_2 + 1.0), x.lt(SQRT_2 - 1.0));
        let pick =
            |near: Self, middle: Self, far: Self| is_near.select(near, is_far.select(far, middle));
        let r = pick(x, x - 1.0, -one) / pick(one, x + 1.0, x);
        let eighths = pick(0.0.like(x), one, 2.0.like(x));
        let tail = ((r * r).fitted(ATAN_SINGLE, ATAN_DOUBLE) * (r * r))
            .mul_add(r, eighths * (half_pi[1] / 2.0));
        eighths.mul_add(FRAC_PI_4, r + tail).signed_like(self)
    }

    /// The angle of the point at `x` and this.
    pub fn atan2(self, x: Self) -> Self {
        let (rise, run) = (self.abs(), x.abs());
        // Two zeros, or two infinities, have no quotient.
        let angle = rise.eq(run).select(rise.eq(0.0).select(rise, 1.0), rise / run).atan();
        let mirrored = (self.format().half_pi[1] * 2.0).like(x) - angle + PI;
        let is_left = x.bitcast(x.ty.integer()).lt(0);
        is_left.select(mirrored, angle).abs().signed_like(self)
    }

    /// The inverse sine.
    pub fn asin(self) -> Self {
        (self / self.mul_sub_from(self, 1.0.like(self)).sqrt()).atan()
    }

    /// The inverse cosine.
    pub fn acos(self) -> Self {
        ((1.0.like(self) - self) / (self + 1.0)).sqrt().atan() * 2.0
    }
}
