//! The logarithm of the gamma function and its derivative as arithmetic, for float32 and narrower.
//!
//! Each is Stirling's series at `z + SHIFT`, in float64, where `z` is `x` or its reflection `1 - x`.

use std::f64::consts::{PI, TAU};

use anabranch_ir::Unary;
use anabranch_tensor::DType;

use crate::formula::Term;

const SHIFT: i64 = 6;

struct Reflected<'a> {
    x: Term<'a>,
    z: Term<'a>,
    /// πx, less a multiple of π.
    angle: Term<'a>,
}

impl<'a> Reflected<'a> {
    fn new(given: Term<'a>) -> Self {
        let x = given.cast(DType::F64);
        Self { x, z: x.lt(0).select(1 - x, x), angle: (x - x.round()) * PI }
    }
}

/// The polynomial in `1 / w²` with these coefficients, highest power first.
fn series<'a>(inverse: Term<'a>, coefficients: [f64; 5]) -> Term<'a> {
    let (square, highest) = (inverse * inverse, inverse.site.number(DType::F64, coefficients[0]));
    coefficients[1..].iter().fold(highest, |sum, &next| sum * square + next)
}

pub fn log_gamma(given: Term) -> Term {
    let Reflected { x, z, angle } = Reflected::new(given);
    let (w, skipped) = (z + SHIFT, (1..SHIFT).fold(z, |product, k| product * (z + k)));
    let tail = series(1 / w, [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0]);
    let shifted = (w - 0.5) * w.log() - w + TAU.ln() / 2.0 + tail * (1 / w);
    let factor =
        x.lt(0).select(angle.unary(Unary::Sin).abs() * (1.0 / PI), x.site.number(DType::F64, 1.0));
    let value = shifted + (factor / skipped.abs()).log();
    let value = (x.eq(1) | x.eq(2)).select(0, x.lt(0).select(-value, value));
    x.abs().eq(f64::INFINITY).select(f64::INFINITY, value).cast(given.dtype())
}

pub fn digamma(given: Term) -> Term {
    let Reflected { x, z, angle } = Reflected::new(given);
    // The sum of the reciprocals that the shift skips, as one fraction.
    let first = (x.site.number(DType::F64, 1.0), z.abs());
    let (above, below) =
        (1..SHIFT).fold(first, |(above, below), k| (above * (z + k) + below, below * (z + k)));
    let (w, inverse) = (z + SHIFT, 1 / (z + SHIFT));
    let tail = series(inverse, [1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0]);
    let value = w.log() - inverse * (inverse * tail + 0.5) - above / below;
    let reflected = angle.eq(0).select(f64::NAN, value - PI / angle.unary(Unary::Tan));
    x.eq(f64::INFINITY).select(x, x.lt(0).select(reflected, value)).cast(given.dtype())
}
