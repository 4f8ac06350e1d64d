//! Finds the checks of a loop's indices that can be made once, before it.
//!
//! ```text
//! for j in 0..n { s += a[j * width + k] }
//! ```
//!
//! The index moves by the same amount on each trip, so all are in range if the first and last are.

use anabranch_ir::{
    Binary, Case, Compare, Counted, Indexing, Inst, Op, Prim, Program, Region, Type, Value, While,
};
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

/// The loop is compiled twice, which pays only if checks are a good part of it.
const MAX_INSTS_PER_CHECK: usize = 12;
const MAX_INSTS: usize = 256;

/// What an index must be below. It must not be negative either.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    /// The length of a vector from outside the loop, or of a parameter, which no trip changes.
    Length(Value),
    /// A number from outside the loop.
    Size(Value),
    None,
}

pub struct Ranges {
    pub counted: Counted,
    /// How each index follows from counters and outer values, in order: `result = x op y`.
    pub formulas: Vec<(Value, Binary, [Value; 2])>,
    pub guards: Vec<(Value, Bound)>,
    /// Flags from outside the loop that must be true.
    pub flags: Vec<Value>,
    /// What the guards settle: reads and writes that are in range, checks that pass, and selects
    /// that would count a negative index from the end.
    pub settled: FxHashSet<*const Inst>,
}

impl Ranges {
    pub fn of(program: &Program, repeat: &While) -> Option<Self> {
        let While { body, .. } = repeat;
        (body.walk().nth(MAX_INSTS).is_none() && super::is_scalar_work(program, repeat))
            .then_some(())?;
        let counted = repeat.counted(&program.values)?;
        let is_index = |value: &Value| *program.ty(*value) == Type::scalar(DType::I64);
        (counted.counter.step.unsigned_abs() == 1 && !counted.inclusive).then_some(())?;
        is_index(&counted.limit).then_some(())?;
        let counters = repeat.inductions(&program.values).into_iter();
        let counters = counters.map(|it| body.params[it.carry]).filter(is_index);
        let (formulas, guards, flags, settled) = Default::default();
        let mut search = Search {
            program,
            body,
            producers: body
                .walk()
                .flat_map(|it| it.results.iter().map(move |&r| (r, it)))
                .collect(),
            linear: counters.map(|it| (it, Linear { index: it, moves: true })).collect(),
            vectors: super::versions(program, body),
            found: Self { counted, formulas, guards, flags, settled },
        };
        search.region(body, true);
        let found = search.found;
        (body.walk().count() <= MAX_INSTS_PER_CHECK * found.settled.len()).then_some(found)
    }
}

/// An int64 that changes by the same amount on each trip.
#[derive(Clone, Copy)]
struct Linear {
    /// The counter, outer value or formula that it equals.
    index: Value,
    moves: bool,
}

struct Search<'p> {
    program: &'p Program,
    body: &'p Region,
    producers: FxHashMap<Value, &'p Inst>,
    linear: FxHashMap<Value, Linear>,
    vectors: FxHashMap<Value, Value>,
    found: Ranges,
}

impl<'p> Search<'p> {
    fn is_outer(&self, value: Value) -> bool {
        self.body.captures.binary_search(&value).is_ok() || self.program.constant(value).is_some()
    }

    fn prim(&self, value: Value) -> Option<(&'p Prim, &'p [Value])> {
        let inst: &'p Inst = self.producers.get(&value)?;
        if let Op::Prim(prim, args) = &inst.op { Some((prim, args)) } else { None }
    }

    fn linear(&self, value: Value) -> Option<Linear> {
        let is_fixed = self.is_outer(value) && *self.program.ty(value) == Type::scalar(DType::I64);
        self.linear
            .get(&value)
            .copied()
            .or(is_fixed.then_some(Linear { index: value, moves: false }))
    }

    /// A branch that depends on the counter may be there to keep an index in range, as at the edge
    /// of a stencil. A guard for it would always fail, so it `may_guard` nothing new.
    fn region(&mut self, region: &'p Region, may_guard: bool) {
        for inst in &region.insts {
            if self.settles(inst, may_guard).is_some() {
                self.found.settled.insert(inst);
            } else if let Op::Case(case) = &inst.op {
                let is_about_data = matches!(self.prim(case.selector), Some((Prim::Compare(_), args))
                    if args.iter().all(|&it| self.linear(it).is_none_or(|it| !it.moves)));
                case.branches.iter().for_each(|it| self.region(it, may_guard && is_about_data));
            }
        }
    }

    fn settles(&mut self, inst: &'p Inst, may_guard: bool) -> Option<()> {
        let (prim, args) = match &inst.op {
            Op::Prim(prim, args) => (prim, &args[..]),
            Op::Case(case) if inst.results.is_empty() => return self.check(case, may_guard),
            _ => return None,
        };
        match (prim, args) {
            (&Prim::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)), &[x, y]) => {
                let (x, y, index) = (self.linear(x)?, self.linear(y)?, inst.results[0]);
                (op != Binary::Mul || !x.moves || !y.moves).then_some(())?;
                self.linear.insert(index, Linear { index, moves: x.moves || y.moves });
                self.found.formulas.push((index, op, [x.index, y.index]));
                None
            }
            (Prim::Select, &[test, _, plain]) => {
                let (Prim::Compare(Compare::Lt), &[x, zero]) = self.prim(test)? else {
                    return None;
                };
                let is_sign = x == plain && self.program.values.constant_int(zero) == Some(0);
                let plain = self.linear(plain).filter(|_| is_sign)?;
                (self.program.ty(inst.results[0]).rank() == Some(0)).then_some(())?;
                self.guard(plain.index, Bound::None, may_guard)?;
                self.linear.insert(inst.results[0], plain);
                Some(())
            }
            (Prim::Gather(how) | Prim::Scatter(how, _), &[vector, index, ..]) => {
                let is_plain = *how == Indexing::default() && self.program.ty(vector).rank()? == 1;
                let outer = self.is_outer(vector).then_some(vector);
                let vector = outer.or(self.vectors.get(&vector).copied()).filter(|_| is_plain)?;
                self.guard(self.linear(index)?.index, Bound::Length(vector), may_guard)
            }
            _ => None,
        }
    }

    /// A branch that does nothing if an index is below a size, or if an outer flag is set.
    fn check(&mut self, case: &Case, may_guard: bool) -> Option<()> {
        let is_bool = *self.program.ty(case.selector) == Type::scalar(DType::Bool);
        (is_bool && case.branches[1].insts.is_empty()).then_some(())?;
        if self.is_outer(case.selector) {
            return may_guard.then(|| self.found.flags.push(case.selector));
        }
        let (Prim::Compare(Compare::Lt), &[index, size]) = self.prim(case.selector)? else {
            return None;
        };
        let (Prim::Cast(DType::U64), &[index]) = self.prim(index)? else { return None };
        self.is_outer(size).then_some(())?;
        self.guard(self.linear(index)?.index, Bound::Size(size), may_guard)
    }

    fn guard(&mut self, index: Value, bound: Bound, may_add: bool) -> Option<()> {
        let guards = &mut self.found.guards;
        if !guards.iter().any(|it| it.0 == index && (it.1 == bound || bound == Bound::None)) {
            may_add.then_some(())?;
            guards.retain(|it| *it != (index, Bound::None));
            guards.push((index, bound));
        }
        Some(())
    }
}
