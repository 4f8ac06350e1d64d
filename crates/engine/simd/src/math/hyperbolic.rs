//! The hyperbolic functions and their inverses.

use std::f64::consts::LN_2;

use crate::{Operand, Value};

/// Beyond this, e^-x is lost beside e^x.
const FAR: f64 = 20.0;

impl Value<'_> {
    /// The hyperbolic tangent.
    pub fn tanh(self) -> Self {
        let magnitude = self.abs().min(FAR);
        let grown = (magnitude + magnitude).moderate_expm1();
        (grown / (grown + 2.0)).signed_like(self)
    }

    /// The hyperbolic sine.
    pub fn sinh(self) -> Self {
        let (x, root) = (self.abs(), (self.abs() * 0.5).exp());
        let grown = x.min(FAR).moderate_expm1();
        x.gt(FAR).select(root * 0.5 * root, (grown + grown / (grown + 1.0)) * 0.5).signed_like(self)
    }

    /// The hyperbolic cosine.
    pub fn cosh(self) -> Self {
        // Half of e^x may be finite although e^x is not.
        let (x, is_far) = (self.abs(), self.abs().gt(FAR));
        let e = is_far.select(x * 0.5, x).exp();
        is_far.select(e * 0.5 * e, e.mul_add(0.5, 0.5.like(x) / e))
    }

    /// ln(1 + `near`), or ln(2x) where this is so great that `near`, which squares it, may overflow.
    fn log1p_or_doubled(self, near: Self) -> Self {
        let is_great = self.gt(2f64.powi(self.format().fraction_bits as i32 + 2));
        is_great.select(self, near).log1p() + is_great.select(LN_2.like(self), 0.0)
    }

    /// The inverse hyperbolic sine.
    pub fn asinh(self) -> Self {
        let x = self.abs();
        x.log1p_or_doubled(x + x * x / (x.mul_add(x, 1.0).sqrt() + 1.0)).signed_like(self)
    }

    /// The inverse hyperbolic cosine.
    pub fn acosh(self) -> Self {
        let excess = self - 1.0;
        let result = self.log1p_or_doubled(excess + excess.mul_add(excess, excess + excess).sqrt());
        self.ge(1.0).select(result, f64::NAN)
    }

    /// The inverse hyperbolic tangent.
    pub fn atanh(self) -> Self {
        let x = self.abs();
        (((x + x) / (1.0.like(x) - x)).log1p() * 0.5).signed_like(self)
    }
}
