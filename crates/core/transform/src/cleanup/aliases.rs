//! Finds the carries and case results that are always equal to another value: a carry that never
//! changes, a second counter, a result that every branch passes on.
//!
//! Inner regions are settled first, so one walk sees a value through any depth of nesting.

use anabranch_ir::{Case, Inst, Op, Program, Region, Type, Value, While, deeper};
use rustc_hash::FxHashMap;

pub struct Aliases {
    /// For each such value, an equal one that is in scope wherever it is.
    equal: FxHashMap<Value, Value>,
    depths: Vec<usize>,
}

impl Aliases {
    pub fn new(program: &Program) -> Self {
        let mut aliases =
            Self { equal: FxHashMap::default(), depths: vec![0; program.values.len()] };
        program.functions().for_each(|(_, function)| aliases.region(program, &function.body, 0));
        aliases
    }

    pub fn of(&self, value: Value) -> Option<Value> {
        self.equal.get(&value).copied()
    }

    fn resolve(&self, value: Value) -> Value {
        std::iter::successors(Some(value), |&value| self.of(value)).last().unwrap_or(value)
    }

    fn region(&mut self, program: &Program, region: &Region, depth: usize) {
        region.params.iter().for_each(|param| self.depths[param.index()] = depth);
        for inst in &region.insts {
            inst.op.regions().for_each(|inner| deeper(|| self.region(program, inner, depth + 1)));
            inst.results.iter().for_each(|result| self.depths[result.index()] = depth);
            match &inst.op {
                Op::Case(case) => self.case(program, inst, case, depth),
                Op::While(repeat) => self.repeat(program, inst, repeat),
                _ => {}
            }
        }
    }

    fn case(&mut self, program: &Program, inst: &Inst, case: &Case, depth: usize) {
        for (i, &result) in inst.results.iter().enumerate() {
            let returning = case
                .branches
                .iter()
                .map(|branch| branch.results[i])
                .filter(|&value| *program.ty(value) != Type::Never);
            let mut given = returning.map(|value| self.resolve(value));
            if let Some(first) = given.next()
                && self.depths[first.index()] <= depth
                && given.all(|other| other == first)
            {
                self.equal.insert(result, first);
            }
        }
    }

    fn repeat(&mut self, program: &Program, inst: &Inst, repeat: &While) {
        let carry = |i: usize| [repeat.cond.params[i], repeat.body.params[i], inst.results[i]];
        for (i, &init) in repeat.inits.iter().enumerate() {
            let (init, next) = (self.resolve(init), self.resolve(repeat.body.results[i]));
            if next == init || next == repeat.body.params[i] {
                self.equal.extend(carry(i).map(|value| (value, init)));
            }
        }
        let mut counters = FxHashMap::default();
        for counter in repeat.inductions(&program.values) {
            let first = *counters
                .entry((self.resolve(counter.init), counter.step))
                .or_insert(counter.carry);
            if first != counter.carry {
                self.equal.extend(carry(counter.carry).into_iter().zip(carry(first)));
            }
        }
    }
}
