//! Elementary functions of `F32` and `F64` lanes, expanded into basic operations.
//!
//! Each is right for infinities, NaNs and subnormals, and `tests/it/math.rs` holds it to a bound in
//! units of the last place.

mod circular;
mod error_function;
mod hyperbolic;
mod power;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use crate::{Operand, Ty, Value};

/// The layout of a float type, and what its precision asks of the approximations.
struct Format {
    fraction_bits: i64,
    bias: i64,
    /// Terms of the series for `exp` on ±ln(2)/2, and for `atanh` on ±0.172.
    exp_terms: usize,
    log_terms: usize,
    /// ln(2) as a sum whose first part has enough trailing zeros to be multiplied exactly.
    ln_2: (f64, f64),
    /// Terms of the series for sine and cosine on ±π/4, after the first.
    sine_terms: usize,
    /// π/2 as a sum of three floats.
    half_pi: [f64; 3],
}

const SINGLE: Format = Format {
    fraction_bits: 23,
    bias: 127,
    exp_terms: 7,
    log_terms: 4,
    ln_2: (0.693359375, LN_2 - 0.693359375),
    sine_terms: 5,
    half_pi: [FRAC_PI_2, -4.371138828673793e-8, -1.7151245100058819e-15],
};

const DOUBLE: Format = Format {
    fraction_bits: 52,
    bias: 1023,
    exp_terms: 13,
    log_terms: 10,
    ln_2: (0.6931471803691238, 1.9082149292705877e-10),
    sine_terms: 8,
    half_pi: [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
};

fn inverse_factorial(k: usize) -> f64 {
    1.0 / (1..=k).map(|it| it as f64).product::<f64>()
}

impl<'b> Value<'b> {
    fn format(self) -> &'static Format {
        assert!(self.ty.is_float());
        if self.ty == Ty::F32 { &SINGLE } else { &DOUBLE }
    }

    /// The polynomial with these coefficients, lowest power first.
    fn polynomial(self, coefficients: impl DoubleEndedIterator<Item = f64>) -> Self {
        let terms = coefficients.rev().map(|it| it.like(self));
        terms.reduce(|sum, term| sum.mul_add(self, term)).expect("a polynomial has terms")
    }

    /// The polynomial of this type's precision.
    fn fitted(self, single: &[f64], double: &[f64]) -> Self {
        self.polynomial(if self.ty.is_wide() { double } else { single }.iter().copied())
    }

    /// This magnitude with the sign of `other`.
    fn signed_like(self, other: Self) -> Self {
        self | (other & -0.0)
    }

    /// Writes e^x as 2^n (1 + p). Gives p, and an integer whose low bits are `n + offset`.
    fn split_exp(self, offset: i64) -> (Self, Self) {
        let format = self.format();
        // Adding this pushes the fraction out of a float, and leaves a whole number in its low bits.
        let shifter = ((3i64 << (format.fraction_bits - 1)) + offset) as f64;
        let shifted = self.mul_add(LOG2_E, shifter);
        let n = shifted - shifter;
        let r = n.mul_sub_from(format.ln_2.1, n.mul_sub_from(format.ln_2.0, self));
        let tail = r.polynomial((2..=format.exp_terms).map(inverse_factorial));
        (tail.mul_add(r * r, r), shifted.bitcast(self.ty.integer()))
    }

    /// The power of two whose biased exponent is in the low bits of `exponent`.
    fn power_of_two(self, exponent: Self) -> Self {
        (exponent << self.format().fraction_bits).bitcast(self.ty)
    }

    /// e^x.
    pub fn exp(self) -> Self {
        let format = self.format();
        let limit = (format.bias + format.fraction_bits + 3) as f64 * LN_2;
        let (p, exponent) = self.min(limit).max(-limit).split_exp(2 * format.bias);
        let [first, second] = self.two_factors(exponent);
        p.mul_add(first, first) * second
    }

    /// A power of two whose exponent is biased twice. Two factors reach the subnormals and
    /// infinity, where one would wrap.
    fn two_factors(self, exponent: Self) -> [Self; 2] {
        let half = exponent.shift_right_logical(1);
        [half, exponent - half].map(|it| self.power_of_two(it))
    }

    /// e^x - 1 for arguments whose power of two is a normal number.
    fn moderate_expm1(self) -> Self {
        let (p, exponent) = self.split_exp(self.format().bias);
        let scale = self.power_of_two(exponent);
        p.mul_add(scale, scale - 1.0)
    }

    /// e^x - 1, accurate near zero.
    pub fn expm1(self) -> Self {
        let moderate = self.min(50.0).max(-50.0).moderate_expm1();
        self.eq(0.0).select(self, self.gt(50.0).select(self.exp(), moderate))
    }

    /// 1 / (1 + e^-x). Results below the normal numbers may be zero.
    pub fn sigmoid(self) -> Self {
        let format = self.format();
        // At the upper limit the power of two is infinite, and the remainder positive.
        let limit = (format.bias as f64 + 1.25) * LN_2;
        let (p, exponent) = (-self).min(limit).max(-50.0).split_exp(format.bias);
        1.0.like(self) / (p + 1.0).mul_add(self.power_of_two(exponent), 1.0)
    }

    /// Writes a positive number as 2^n (1 + f). Gives n, f, and the factors of f - ln(1 + f).
    fn split_log(self) -> (Self, Self, [Self; 2]) {
        let (format, integer) = (self.format(), self.ty.integer());
        let (fraction_bits, bias) = (format.fraction_bits, format.bias);
        let whole = (1i64 << fraction_bits) as f64;
        let subnormal = self.lt(2f64.powi(1 - bias as i32));
        let normal = subnormal.select(self * whole, self).bitcast(integer);

        // The argument is 2^n m, with m between √½ and √2.
        let low = FRAC_1_SQRT_2.like(self).bitcast(integer);
        let shifted = normal + (1.0.like(self).bitcast(integer) - low);
        let f = ((shifted & ((1 << fraction_bits) - 1)) + low).bitcast(self.ty) - 1.0;
        let exponent = shifted.shift_right_logical(fraction_bits).bitcast(self.ty) | whole;
        let offset = whole + bias as f64;
        let n = exponent - subnormal.select((offset + fraction_bits as f64).like(self), offset);

        // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
        let s = f / (f + 2.0);
        let series = (s * s).polynomial((1..=format.log_terms).map(|k| 2.0 / (2 * k + 1) as f64));
        (n, f, [s, (s * s).mul_sub_from(series, f)])
    }

    /// A logarithm of this, given what it is where this is positive and finite.
    fn log_or_edge(self, finite: Self) -> Self {
        let infinity = f64::INFINITY.like(self);
        let edge = self.eq(0.0).select((-f64::INFINITY).like(self), f64::NAN);
        self.gt(0.0).select(self.lt(infinity).select(finite, infinity), edge)
    }

    /// The natural logarithm.
    pub fn log(self) -> Self {
        let ((n, f, [s, rest]), ln_2) = (self.split_log(), self.format().ln_2);
        self.log_or_edge(n.mul_add(ln_2.0, f - s.mul_sub(rest, n * ln_2.1)))
    }

    /// The binary logarithm, which is exact on powers of two.
    pub fn log2(self) -> Self {
        self.log_to_base((1.0, 0.0), (LOG2_E, 2.0355273740931033e-17))
    }

    /// The decimal logarithm, which is exact on powers of ten.
    pub fn log10(self) -> Self {
        self.log_to_base((0.301025390625, 4.605038981195214e-6), (LOG10_E, 1.098319650216765e-17))
    }

    /// Takes the logarithms of 2 and of e as sums. An exponent times the first part is exact.
    fn log_to_base(self, of_two: (f64, f64), of_e: (f64, f64)) -> Self {
        let (n, f, [s, rest]) = self.split_log();
        let high = if self.ty == Ty::F32 { f64::from(of_e.0 as f32) } else { of_e.0 };
        let whole = n * of_two.0;
        let rough = f.mul_add(high, whole);
        let lost = f.mul_add(high, whole - rough);
        let small = f.mul_add(of_e.0 - high + of_e.1, n.mul_add(of_two.1, lost));
        self.log_or_edge(rough + (s * rest).mul_sub_from(high, small))
    }

    /// The cube root, which is exact on cubes.
    pub fn cbrt(self) -> Self {
        // Scaled up, a tiny number leaves a residual that is not subnormal.
        let (scale, is_small) = (2f64.powi(self.format().fraction_bits as i32), self.abs().lt(1.0));
        let x = is_small.select(self.abs() * scale.powi(3), self.abs());
        let rough = (x.log() * (1.0 / 3.0)).exp();
        let square = rough * rough;
        let residual = rough.mul_sub(rough, square).mul_add(rough, square.mul_sub(rough, x));
        let root = rough - residual / (square * 3.0);
        root.is_nan().select(self, is_small.select(root * scale.recip(), root).signed_like(self))
    }

    /// ln(1 + x), accurate near zero.
    pub fn log1p(self) -> Self {
        let sum = self + 1.0;
        let (log, lost) = (sum.log(), (self - (sum - 1.0)) / sum);
        self.eq(0.0).select(self, lost.is_nan().select(log, log + lost))
    }

    /// ln(1 + e^x).
    pub fn softplus(self) -> Self {
        self.max(0.0) + (self | -0.0).exp().log1p()
    }
}
