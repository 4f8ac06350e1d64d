//! Powers. The exponent magnifies a logarithm's error, so that is taken in twice the precision.

use std::f64::consts::LOG2_E;

use super::{DOUBLE, inverse_factorial};
use crate::{Operand, Ty, Value};

/// A number as a sum whose second part is what the first has no room for.
type Precise<'b> = [Value<'b>; 2];

/// `larger` is zero or has the greater exponent.
fn sum<'b>(larger: Value<'b>, smaller: Value<'b>) -> Precise<'b> {
    let rounded = larger + smaller;
    [rounded, larger - rounded + smaller]
}

fn product<'b>([a, a_low]: Precise<'b>, [b, b_low]: Precise<'b>) -> Precise<'b> {
    [a * b, a_low.mul_add(b, a.mul_add(b_low, a.mul_sub(b, a * b)))]
}

/// For `F64` lanes that are not negative.
fn log(x: Value<'_>) -> Precise<'_> {
    // ln(1 + f) = 2 atanh(s) = 2s + s³ (2/3 + 2s²/5 + ...)
    let (n, f, [s, _]) = x.split_log();
    let [divisor, divisor_low] = sum(2.0.like(x), f);
    let s_low = s.mul_sub_from(divisor_low, s.mul_sub_from(divisor, f)) / divisor;
    let square = product([s, s_low], [s, s_low]);
    let later = square[0].polynomial((2..=12).map(|k| 2.0 / f64::from(2 * k + 1)));
    let series = [(2.0 / 3.0).like(x), later.mul_add(square[0], 3.700743415417188e-17)];
    let [cubic, cubic_low] = product(product(square, [s, s_low]), series);
    let [first, first_low] = sum(n * DOUBLE.ln_2.0, s + s);
    let [second, second_low] = sum(first, cubic);
    let low = n.mul_add(DOUBLE.ln_2.1, s_low.mul_add(2.0, first_low + second_low + cubic_low));
    let [high, low] = sum(second, low);
    [x.log_or_edge(high), low]
}

/// For `F64` lanes. It errs by less than half a unit before it rounds, so exact results stay exact.
fn exp<'b>([x, low]: Precise<'b>) -> Value<'b> {
    const LIMIT: f64 = 747.0;
    let (x, low) = (x.min(LIMIT).max(-LIMIT), x.abs().lt(LIMIT).select(low, 0.0));
    let shifter = ((3i64 << (DOUBLE.fraction_bits - 1)) + 2 * DOUBLE.bias) as f64;
    let shifted = x.mul_add(LOG2_E, shifter);
    let n = shifted - shifter;
    let [r, r_low] = sum(n.mul_sub_from(DOUBLE.ln_2.0, x), n.mul_sub_from(DOUBLE.ln_2.1, low));
    let [linear, lost] = sum(1.0.like(x), r);
    let tail = r.polynomial((2..=DOUBLE.exp_terms + 1).map(inverse_factorial));
    let [first, second] = x.two_factors(shifted.bitcast(Ty::I64));
    (linear + tail.mul_add(r * r, r_low.mul_add(linear, lost))) * first * second
}

impl Value<'_> {
    /// This to a power, with the special cases of C's `pow`.
    pub fn pow(self, exponent: Self) -> Self {
        let (x, y) = (self, exponent);
        let power = match self.ty {
            Ty::F32 => (x.abs().convert(Ty::F64).log() * y.convert(Ty::F64)).exp().convert(Ty::F32),
            _ => {
                let [high, low] = log(x.abs());
                exp([high * y, low.mul_add(y, high.mul_sub(y, high * y))])
            }
        };
        let (whole, half) = (y.floor().eq(y), y * 0.5);
        let signed = (whole & half.floor().ne(half)).select(power.signed_like(x), power);
        let complex = (x.lt(0.0) & x.gt(-f64::INFINITY)).and_not(whole);
        let one = y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & y.abs().gt(2f64.powi(60)));
        one.select(1.0.like(x), complex.select(f64::NAN.like(x), signed))
    }
}
