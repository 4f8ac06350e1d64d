//! The error function and its complement.

use crate::{Operand, Value};

/// Least-squares fits of erf(x)/x - 1 in x² on [0, 1], and of ln(erfc(1 + t)) on [0, 3].
const ERF_SMALL: &[f64] = &[
    0.128379166,
    -0.376126269,
    0.112835975,
    -0.0268543288,
    0.00518931194,
    -0.000801885498,
    7.88249707e-05,
];
const ERF_LARGE: &[f64] = &[
    -1.84960551,
    -2.63896749,
    -0.843107471,
    -0.0415610414,
    0.0100398622,
    -0.00200350912,
    0.000284487354,
    -2.05727514e-05,
];

// Chebyshev fits: the first again, and (1 + 2x) e^x² erfc(x) - 1 in (x - k) / (x + k), which is
// Shepherd and Laframboise's form. For singles k is 2, and for doubles 4.
#[rustfmt::skip]
const ERF_DOUBLE: &[f64] = &[
    0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792,
    0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05,
    1.6461000484121368e-06, -1.6350312701054695e-07, 1.4659775274047436e-08,
    -1.1372848856791674e-09, 5.957176147748911e-11,
];
#[rustfmt::skip]
const ERFC_SINGLE: &[f64] = &[
    0.2769783914894055, -0.09276391569663531, -0.16603132430782913, 0.1640535936103536,
    -0.05420541611159653, -0.008047373480710511, 0.008638507089749795, 0.0012801680595224962,
    -0.0012509537116935784, -0.0003702809809769828, 2.2995684544349173e-05,
];
#[rustfmt::skip]
const ERFC_DOUBLE: &[f64] = &[
    0.2329951186255525, -0.13962111684056253, 0.01537965210261958, 0.06809705425469352,
    -0.10103906603629584, 0.09373283499831964, -0.06633036581238401, 0.03716751553795329,
    -0.016197734056238172, 0.0050319699739963765, -0.0007577732962597479, -0.0001992566741436637,
    0.00015062169570559023, -2.439928115695222e-05, -1.122205541934421e-05, 5.709867906491774e-06,
    2.9382506618195176e-07, -8.255804421702007e-07, 7.462402670996904e-08, 1.1013209627863077e-07,
    -1.7903857865311667e-08, -1.4097691451427016e-08, 1.830102785039184e-09, 1.2516495510350196e-09,
];

impl Value<'_> {
    /// The error function.
    pub fn erf(self) -> Self {
        let x = self.abs().min(if self.ty.is_wide() { 6.0 } else { 4.0 });
        let small = (x * x).fitted(ERF_SMALL, ERF_DOUBLE).mul_add(x, x);
        let rest = match self.ty.is_wide() {
            true => x.erfc(),
            false => (x - 1.0).polynomial(ERF_LARGE.iter().copied()).exp(),
        };
        x.ge(1.0).select(1.0.like(x) - rest, small).signed_like(self)
    }

    /// 1 - erf(x), accurate far out.
    pub fn erfc(self) -> Self {
        let (k, vanishes_at) = if self.ty.is_wide() { (4.0, 27.4) } else { (2.0, 10.2) };
        let x = self.abs().min(vanishes_at);
        let scaled =
            (((x - k) / (x + k)).fitted(ERFC_SINGLE, ERFC_DOUBLE) + 1.0) / x.mul_add(2.0, 1.0);
        // The exponential magnifies what rounding the square loses.
        let (square, lost) = (x * x, x.mul_sub(x, x * x));
        let tail = lost.mul_sub_from(scaled, scaled) * (-square).exp();
        x.eq(0.0).select(1.0.like(x), self.lt(0.0).select(2.0.like(x) - tail, tail))
    }
}
