//! The running state of a reduction: one partial result in each lane.

use anabranch_ir::Reduction;
use anabranch_simd::{Builder, Operand, Ty, Value, Variable};

/// Serves both a term's maximum or minimum and the position of it, in one pass.
pub struct Accumulator<'b> {
    op: Reduction,
    identity: Value<'b>,
    /// A maximum or minimum here ignores NaNs, as a search for its position must.
    partial: Variable<'b>,
    /// What a long sum has [banked](Self::bank) so far.
    total: Option<Variable<'b>>,
    pub saw_nan: Option<Variable<'b>>,
    pub position: Option<Variable<'b>>,
}

impl<'b> Accumulator<'b> {
    pub fn new(b: &'b Builder, op: Reduction, ty: Ty) -> Self {
        let greatest = if ty.is_wide() { i64::MAX } else { i32::MAX.into() };
        let identity = match op {
            Reduction::Sum => b.integer(ty, 0),
            Reduction::Prod => b.integer(ty, 1),
            Reduction::Max if ty.is_float() => b.float(ty, -f64::INFINITY),
            Reduction::Min if ty.is_float() => b.float(ty, f64::INFINITY),
            Reduction::Max => b.integer(ty, !greatest),
            Reduction::Min => b.integer(ty, greatest),
        };
        Self {
            op,
            identity,
            partial: b.variable(identity),
            total: None,
            saw_nan: None,
            position: None,
        }
    }

    /// Makes [`result`](Self::result) available.
    pub fn track_result(&mut self) {
        let (b, ty) = (self.identity.builder(), self.identity.ty());
        if ty.is_float() && matches!(self.op, Reduction::Max | Reduction::Min) {
            self.saw_nan = Some(b.variable(b.truth(false).convert(ty.mask())));
        }
    }

    /// Makes [`winner`](Self::winner) available.
    pub fn track_position(&mut self) {
        let b = self.identity.builder();
        self.position = Some(b.variable(b.integer(self.identity.ty().integer(), 0)));
    }

    /// Makes [`bank`](Self::bank) take effect, if this is a sum of floats.
    pub fn track_total(&mut self) {
        if self.op == Reduction::Sum && self.identity.ty().is_float() {
            self.total = Some(self.identity.builder().variable(self.identity));
        }
    }

    /// Moves the partial sum into the total, and goes on from what that addition rounded away.
    pub fn bank(&self) {
        let Some(total) = self.total else { return };
        let (old, partial) = (total.get(), self.partial.get());
        let new = old + partial;
        let lost = partial - (new - old);
        total.set(new);
        self.partial.set(lost.abs().lt(f64::INFINITY).select(lost, self.identity));
    }

    fn combine(&self, new: Value<'b>, old: Value<'b>) -> Value<'b> {
        match self.op {
            Reduction::Sum => old + new,
            Reduction::Prod => old * new,
            Reduction::Max => new.max_or(old),
            Reduction::Min => new.min_or(old),
        }
    }

    /// Takes in the lanes of `value` that are inside `mask`.
    pub fn add(&self, value: Value<'b>, mask: Value<'b>, position: impl FnOnce(Ty) -> Value<'b>) {
        let (new, old) = (mask.select(value, self.identity), self.partial.get());
        if let Some(winner) = self.position {
            let wins = if self.op == Reduction::Max { new.gt(old) } else { new.lt(old) };
            winner.set(wins.select(position(new.ty().integer()), winner.get()));
        }
        if let Some(saw_nan) = self.saw_nan {
            saw_nan.set(saw_nan.get() | new.is_nan());
        }
        self.partial.set(self.combine(new, old));
    }

    /// Takes a product into a sum of floats, in all lanes.
    pub fn add_product(&self, [x, y]: [Value<'b>; 2]) {
        self.partial.set(x.mul_add(y, self.partial.get()));
    }

    /// The result for each lane, or for all together if `across`.
    pub fn result(&self, across: bool) -> Value<'b> {
        let partial = self.total.iter().fold(self.partial.get(), |sum, total| sum + total.get());
        match (self.saw_nan.map(|it| it.get().select(f64::NAN.like(partial), partial)), across) {
            (Some(marked), true) if self.op == Reduction::Max => marked.reduce(|a, b| a.max(b)),
            (Some(marked), true) => marked.reduce(|a, b| a.min(b)),
            (None, true) => partial.reduce(|a, b| self.combine(a, b)),
            (marked, false) => marked.unwrap_or(partial),
        }
    }

    /// The first position that holds the maximum or minimum.
    pub fn winner(&self, across: bool) -> Value<'b> {
        let (partial, position) = (self.partial.get(), self.position.expect("tracked").get());
        if !across {
            return position;
        }
        let best = partial.reduce(|a, b| self.combine(a, b));
        partial.eq(best).select(position, i64::from(i32::MAX)).reduce(|a, b| a.min(b))
    }
}
