//! Primitives in terms of commoner ones, for a format or a back end that lacks them.

use anabranch_tensor::{DType, Result};

use crate::{Binary, Builder, Compare, Prim, Reduction, Unary, Value};

impl Builder {
    /// The result of `prim` by way of other primitives, if it has a decomposition.
    pub fn decompose(&mut self, prim: &Prim, args: &[Value]) -> Result<Option<Value>> {
        Ok(Some(match (prim, args) {
            (Prim::Unary(Unary::Log2), &[x]) => self.log_to_base(x, 2.0)?,
            (Prim::Unary(Unary::Log10), &[x]) => self.log_to_base(x, 10.0)?,
            (Prim::Unary(Unary::Cbrt), &[x]) => self.cube_root(x)?,
            (Prim::Unary(Unary::Sigmoid), &[x]) => self.widened(x, Self::sigmoid)?,
            (Prim::Unary(Unary::Softplus), &[x]) => self.widened(x, Self::softplus)?,
            (&Prim::Softmax { log }, &[x]) => self.widened(x, |b, x| b.softmax(x, log))?,
            (Prim::Binary(Binary::FloorDiv), &[x, y]) if self.dtype(x)?.is_float() => {
                self.floor_divide(x, y)?
            }
            _ => return Ok(None),
        }))
    }

    /// `function` of `x`, with a half float's steps taken in float32 and rounded once.
    fn widened(
        &mut self,
        x: Value,
        function: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let dtype @ (DType::F16 | DType::BF16) = self.dtype(x)? else { return function(self, x) };
        let wide = self.cast(x, DType::F32)?;
        let result = function(self, wide)?;
        self.cast(result, dtype)
    }

    fn sigmoid(&mut self, x: Value) -> Result<Value> {
        let (negated, one) = (self.unary(Unary::Neg, x)?, self.number_like(x, 1.0)?);
        let odds = self.unary(Unary::Exp, negated)?;
        let total = self.add(one, odds)?;
        self.div(one, total)
    }

    fn softplus(&mut self, x: Value) -> Result<Value> {
        let steps = [Unary::Abs, Unary::Neg, Unary::Exp, Unary::Log1p];
        let excess = steps.into_iter().try_fold(x, |x, op| self.unary(op, x))?;
        let ramp = self.unary(Unary::Relu, x)?;
        self.add(ramp, excess)
    }

    fn softmax(&mut self, x: Value, log: bool) -> Result<Value> {
        let last = [self.known_dims(x)?.len().saturating_sub(1)];
        let of_rows = |b: &mut Self, op: Reduction, x: Value| {
            b.reduce(op, x, &last).and_then(|reduced| b.expand_dims(reduced, &last))
        };
        let max = of_rows(self, Reduction::Max, x)?;
        let shifted = self.sub(x, max)?;
        let weights = self.unary(Unary::Exp, shifted)?;
        let total = of_rows(self, Reduction::Sum, weights)?;
        if !log {
            return self.div(weights, total);
        }
        let log_total = self.unary(Unary::Log, total)?;
        self.sub(shifted, log_total)
    }

    fn log_to_base(&mut self, x: Value, base: f64) -> Result<Value> {
        let (log, divisor) = (self.unary(Unary::Log, x)?, self.number_like(x, base.ln())?);
        let (rough, base) = (self.div(log, divisor)?, self.number_like(x, base)?);
        self.snapped(rough, x, |b, whole| b.binary(Binary::Pow, base, whole))
    }

    fn cube_root(&mut self, x: Value) -> Result<Value> {
        let (size, third) = (self.unary(Unary::Abs, x)?, self.number_like(x, 1.0 / 3.0)?);
        let (root, sign) = (self.binary(Binary::Pow, size, third)?, self.unary(Unary::Sign, x)?);
        let rough = self.mul(root, sign)?;
        self.snapped(rough, x, |b, whole| b.mul(whole, whole).and_then(|it| b.mul(it, whole)))
    }

    /// `rough`, moved to the nearest whole number if `inverse` takes that to `x`. Its derivative
    /// stays what it was.
    fn snapped(
        &mut self,
        rough: Value,
        x: Value,
        inverse: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (whole, zero) = (self.unary(Unary::Round, rough)?, self.number_like(x, 0.0)?);
        let (back, error) = (inverse(self, whole)?, self.sub(whole, rough)?);
        let is_exact = self.compare(Compare::Eq, back, x)?;
        let is_finite = self.compare(Compare::Eq, error, error)?;
        let moves = self.and(is_exact, is_finite)?;
        let shift = self.select(moves, error, zero)?;
        let shift = self.prim(Prim::StopGradient, &[shift])?;
        self.add(rough, shift)
    }

    fn floor_divide(&mut self, x: Value, y: Value) -> Result<Value> {
        let (rest, zero) = (self.binary(Binary::Rem, x, y)?, self.number_like(x, 0.0)?);
        let multiple = self.sub(x, rest)?;
        let nearly_whole = self.div(multiple, y)?;
        let truncated = self.unary(Unary::Round, nearly_whole)?;
        let signs = [self.unary(Unary::Sign, rest)?, self.unary(Unary::Sign, y)?];
        let agreement = self.mul(signs[0], signs[1])?;
        let borrow = self.min(agreement, zero)?;
        let (whole, rough) = (self.add(truncated, borrow)?, self.div(x, y)?);
        let by_zero = self.compare(Compare::Eq, y, zero)?;
        self.select(by_zero, rough, whole)
    }
}
