//! The integers of a loop's body that are sums of counters, invariants and a constant.

use anabranch_ir::{
    Binary, Builder, Combine, Indexing, Induction, Inst, Op, Prim, Producers, Program, Rebuilder,
    Type, Value, While,
};
use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;

/// `constant` plus each term times its factor. It rises by `step` on each trip.
#[derive(Clone, Default, PartialEq)]
pub struct Position {
    pub terms: Vec<(Value, i64)>,
    pub constant: i64,
    pub step: i64,
}

impl Position {
    /// Wraps around as the program's integers do.
    fn plus(mut self, other: &Self, factor: i64) -> Self {
        self.terms.extend(other.terms.iter().map(|it| (it.0, it.1.wrapping_mul(factor))));
        self.terms.sort_unstable();
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        self.step = self.step.wrapping_add(other.step.wrapping_mul(factor));
        self
    }

    /// Its value on the first trip, once the loop's parameters are bound to its inits.
    pub fn first(&self, r: &mut Rebuilder, b: &mut Builder) -> Result<Value> {
        self.sum(b, |b, term| r.value(b, term))
    }

    /// Its value, given that of each term.
    pub fn sum(
        &self,
        b: &mut Builder,
        mut value: impl FnMut(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        self.terms.iter().try_fold(b.int(self.constant), |sum, &(term, factor)| {
            let (term, factor) = (value(b, term)?, b.int(factor));
            b.mul(term, factor).and_then(|term| b.add(sum, term))
        })
    }

    /// How far past `other` it is, if that is a constant.
    pub fn past(&self, other: &Self) -> Option<i64> {
        (self.terms == other.terms).then(|| self.constant.wrapping_sub(other.constant))
    }
}

/// The position that each integer of a loop's body is, if it is one.
pub struct Positions<'p> {
    pub program: &'p Program,
    pub repeat: &'p While,
    inner: FxHashMap<Value, Position>,
}

impl<'p> Positions<'p> {
    const MAX_TERMS: usize = 8;
    const MAX_WRITES: usize = 16;

    pub fn new(program: &'p Program, repeat: &'p While) -> Self {
        let counter = |Induction { carry, step, .. }| {
            let param = repeat.body.params[carry];
            (param, Position { terms: vec![(param, 1)], constant: 0, step })
        };
        let inner = repeat.inductions(&program.values).into_iter().map(counter).collect();
        let mut all = Self { program, repeat, inner };
        for inst in repeat.body.walk() {
            let position = all.of_result(inst).filter(|it| it.terms.len() <= Self::MAX_TERMS);
            all.inner.extend(position.map(|it| (inst.results[0], it)));
        }
        all
    }

    pub fn of(&self, value: Value) -> Option<Position> {
        (*self.program.ty(value) == Type::scalar(DType::I64)).then_some(())?;
        if let Some(constant) = self.program.values.constant_int(value) {
            return Some(Position { constant, ..Position::default() });
        }
        let is_outer = self.repeat.body.captures.binary_search(&value).is_ok();
        let outer = || Position { terms: vec![(value, 1)], ..Position::default() };
        is_outer.then(outer).or_else(|| self.inner.get(&value).cloned())
    }

    fn of_result(&self, inst: &Inst) -> Option<Position> {
        let Op::Prim(Prim::Binary(op), args) = &inst.op else { return None };
        let (x, y) = (self.of(args[0])?, self.of(args[1])?);
        match op {
            Binary::Add => Some(x.plus(&y, 1)),
            Binary::Sub => Some(x.plus(&y, -1)),
            Binary::Mul if y.terms.is_empty() => Some(Position::default().plus(&x, y.constant)),
            Binary::Mul if x.terms.is_empty() => Some(Position::default().plus(&y, x.constant)),
            _ => None,
        }
    }

    /// The operands and the position, if `inst` reads or sets one element of a vector.
    pub fn access<'i>(&self, inst: &'i Inst) -> Option<(&'i [Value], Position)> {
        let Op::Prim(Prim::Gather(how) | Prim::Scatter(how, Combine::Set), args) = &inst.op else {
            return None;
        };
        let is_plain = *how == Indexing::default() && self.program.ty(args[0]).rank() == Some(1);
        Some((args, self.of(args[1]).filter(|_| is_plain)?))
    }

    /// The writes that lead from a carry to its next value, last first, if they are all that does.
    pub fn writes(
        &self,
        producers: &Producers<'p>,
        carry: usize,
    ) -> Option<Vec<(&'p [Value], Position)>> {
        let (mut version, mut writes) = (self.repeat.body.results[carry], vec![]);
        while version != self.repeat.body.params[carry] {
            let write = self.access(producers.inst(version)?).filter(|it| it.0.len() == 3)?;
            version = write.0[0];
            writes.push(write);
            (writes.len() <= Self::MAX_WRITES).then_some(())?;
        }
        Some(writes)
    }
}
