//! Induction variables and trip counts.
//!
//! These read a loop as it stands. After `optimize`, equal counters are one carry, and a limit is
//! one value from outside the loop.

use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;

use crate::{Binary, Builder, Compare, Inst, Op, Prim, Region, Type, Value, ValueTable, While};

/// An int32 or int64 scalar carry that each trip changes by a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Induction {
    /// The position among the carries.
    pub carry: usize,
    pub init: Value,
    pub step: i64,
}

/// A loop that runs until its counter reaches a limit, and stops for no other reason. The counter
/// does not wrap.
#[derive(Clone, Copy, Debug)]
pub struct Counted {
    pub counter: Induction,
    /// A constant, or a value from outside the loop.
    pub limit: Value,
    /// Whether a trip runs with the counter at the limit.
    pub inclusive: bool,
}

/// The primitive behind each value that a region defines at its top level.
pub struct Producers<'p>(FxHashMap<Value, &'p Inst>);

impl<'p> Producers<'p> {
    pub fn new(region: &'p Region) -> Self {
        Self(
            region
                .insts
                .iter()
                .flat_map(|inst| inst.results.iter().map(move |&result| (result, inst)))
                .collect(),
        )
    }

    pub fn inst(&self, value: Value) -> Option<&'p Inst> {
        self.0.get(&value).copied()
    }

    pub fn prim(&self, value: Value) -> Option<(&'p Prim, &'p [Value])> {
        if let Op::Prim(prim, args) = &self.inst(value)?.op { Some((prim, args)) } else { None }
    }
}

impl While {
    pub fn inductions(&self, values: &ValueTable) -> Vec<Induction> {
        let producers = Producers::new(&self.body);
        let induction = |(carry, &param): (usize, &Value)| {
            [DType::I32, DType::I64].map(Type::scalar).contains(values.ty(param)).then_some(())?;
            let scalar = |value: Value| {
                values.constant_int(value).filter(|_| values.ty(value).rank() == Some(0))
            };
            let step = match producers.prim(self.body.results[carry])? {
                (Prim::Binary(Binary::Add), &[x, step] | &[step, x]) if x == param => scalar(step)?,
                (Prim::Binary(Binary::Sub), &[x, step]) if x == param => {
                    scalar(step)?.checked_neg()?
                }
                _ => return None,
            };
            Some(Induction { carry, init: self.inits[carry], step })
        };
        self.body.params.iter().enumerate().filter_map(induction).collect()
    }

    pub fn counted(&self, values: &ValueTable) -> Option<Counted> {
        let producers = Producers::new(&self.cond);
        let (&Prim::Compare(op), &[left, right]) = producers.prim(self.cond.results[0])? else {
            return None;
        };
        let (low, high) = match op {
            Compare::Lt | Compare::Le => (left, right),
            Compare::Gt | Compare::Ge => (right, left),
            Compare::Eq | Compare::Ne => return None,
        };
        let inclusive = matches!(op, Compare::Le | Compare::Ge);
        self.inductions(values).into_iter().find_map(|counter| {
            let (tested, limit) = if counter.step > 0 { (low, high) } else { (high, low) };
            let outside = producers.inst(limit).is_none() && !self.cond.params.contains(&limit);
            let fits =
                |n: i64| *values.ty(limit) == Type::scalar(DType::I64) || i32::try_from(n).is_ok();
            let never_wraps = (counter.step.unsigned_abs() == 1 && !inclusive)
                || values
                    .constant_int(limit)
                    .and_then(|n| n.checked_add(counter.step))
                    .is_some_and(fits);
            (counter.step != 0
                && tested == self.cond.params[counter.carry]
                && outside
                && never_wraps)
                .then_some(Counted { counter, limit, inclusive })
        })
    }

    /// The number of trips, if it is a constant.
    pub fn constant_trips(&self, values: &ValueTable) -> Option<u64> {
        let counted = self.counted(values)?;
        let init = values.constant_int(counted.counter.init)?;
        counted.trips_between(init, values.constant_int(counted.limit)?)
    }
}

impl Counted {
    /// The number of trips, given the counter's first value and the limit.
    pub fn trips_between(&self, init: i64, limit: i64) -> Option<u64> {
        let span = (i128::from(limit) - i128::from(init)) * i128::from(self.counter.step.signum())
            + i128::from(self.inclusive);
        Some(u64::try_from(span.max(0)).ok()?.div_ceil(self.counter.step.unsigned_abs()))
    }

    /// Builds the number of trips, as int64, from the counterparts of the counter's first value
    /// and of the limit. It is right for any loop of fewer than 2^63 trips.
    pub fn trips(&self, b: &mut Builder, init: Value, limit: Value) -> Result<Value> {
        let (init, limit) = (b.cast(init, DType::I64)?, b.cast(limit, DType::I64)?);
        let (low, high) = if self.counter.step > 0 { (init, limit) } else { (limit, init) };
        let (zero, step) = (b.int(0), self.counter.step.saturating_abs());
        let runs = b.compare(if self.inclusive { Compare::Le } else { Compare::Lt }, low, high)?;
        let (span, round_up) = (b.sub(high, low)?, b.int(step - i64::from(!self.inclusive)));
        let (span, step) = (b.add(span, round_up)?, b.int(step));
        let trips = b.div(span, step)?;
        b.select(runs, trips, zero)
    }
}
