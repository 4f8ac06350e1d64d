//! Rewrites loops that read and write single elements of vectors, at positions that are sums of
//! counters, invariants and a constant.
//!
//! ```text
//! x[i] = f(x[i - 1])        what a trip reads and the one before wrote is carried in a register
//! y[row + j] = f(x[row + j + 1])    each position gets a counter, which lets the trips run in lanes
//! ```

mod positions;
mod ranges;
mod sweep;
mod vectorize;

use anabranch_ir::{
    Builder, Compare, Cost, Inst, LoopPart, Op, Pass, Prim, Producers, Program, Rebuilder, Region,
    Value, Values, While, rebuild,
};
use anabranch_tensor::{DType, Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Carry;
use positions::{Position, Positions};
pub use ranges::{Bound, Ranges};
pub use vectorize::vectorize;

/// More would not stay in registers.
const MAX_ADDED_CARRIES: usize = 16;
const FEW_TRIPS: u64 = 4096;

/// The rewritten program, if any loop has changed.
pub fn carry_elements(program: &Program, builder: Builder) -> Result<Option<Program>> {
    let changes = |it: &Inst| matches!(&it.op, Op::While(it) if !added(program, it).is_empty());
    program
        .walk()
        .any(changes)
        .then(|| rebuild(program, builder, &mut Rewrite::default()))
        .transpose()
}

/// The parameter that each vector is a version of, if all that a trip does to it is set elements.
fn versions(program: &Program, body: &Region) -> FxHashMap<Value, Value> {
    fn follow(region: &Region, roots: &mut FxHashMap<Value, Value>) {
        for inst in &region.insts {
            inst.op.regions().for_each(|inner| follow(inner, roots));
            for (position, &result) in inst.results.iter().enumerate() {
                let root = match &inst.op {
                    Op::Prim(Prim::Scatter(..), args) => roots.get(&args[0]),
                    Op::Case(case) => {
                        let mut all =
                            case.branches.iter().map(|it| roots.get(&it.results[position]));
                        all.next().flatten().filter(|&first| all.all(|it| it == Some(first)))
                    }
                    _ => None,
                };
                roots.extend(root.copied().map(|root| (result, root)));
            }
        }
    }
    let params = body.params.iter().filter(|&&it| program.ty(it).rank() == Some(1));
    let mut roots = params.map(|&it| (it, it)).collect();
    follow(body, &mut roots);
    let kept = body.params.iter().zip(&body.results).filter(|it| roots.get(it.1) == Some(it.0));
    let kept = FxHashSet::from_iter(kept.map(|it| *it.0));
    roots.retain(|_, root| kept.contains(root));
    roots
}

fn is_scalar_work(program: &Program, repeat: &While) -> bool {
    let is_step = |inst: &Inst| match &inst.op {
        Op::Prim(Prim::Scatter(..), args) => program.ty(args[2]).rank() == Some(0),
        Op::Prim(Prim::Fail { .. }, _) | Op::Case(_) => true,
        Op::Prim(Prim::Host(_), _) => false,
        Op::Prim(..) => inst.results.iter().all(|&it| program.ty(it).rank() == Some(0)),
        _ => false,
    };
    repeat.body.walk().chain(repeat.cond.walk()).all(is_step)
}

/// Whether each trip is a few steps on scalars, and the trips are few or move on through a vector.
/// Such a loop takes no longer than an elementwise kernel would.
pub fn is_one_sweep(program: &Program, repeat: &While) -> bool {
    if !is_scalar_work(program, repeat) {
        return false;
    } else if repeat.constant_trips(&program.values).is_some_and(|it| it <= FEW_TRIPS) {
        return true;
    }
    let (positions, producers) = (Positions::new(program, repeat), Producers::new(&repeat.body));
    let moves = |index: Value| positions.of(index).is_some_and(|it| it.step != 0);
    // A negative index may be counted from the end.
    let wraps = |index: Value| matches!(producers.prim(index), Some((Prim::Select, &[_, x, y])) if moves(x) && moves(y));
    repeat.body.insts.iter().any(|inst| match &inst.op {
        Op::Prim(Prim::Gather(how) | Prim::Scatter(how, _), args) => {
            !how.lenient && (moves(args[1]) || wraps(args[1]))
        }
        _ => false,
    })
}

/// A new carry, which takes the place of `value` in the body.
struct Added {
    value: Value,
    position: Position,
    /// For an element, the carry that it is in and what is written there. Otherwise it is a counter.
    element: Option<(usize, Value)>,
}

fn added(program: &Program, repeat: &While) -> Vec<Added> {
    let is_vector = |&it: &Value| program.ty(it).rank() == Some(1);
    if !repeat.body.params.iter().any(is_vector) {
        return vec![];
    }
    let (positions, producers) = (Positions::new(program, repeat), Producers::new(&repeat.body));
    let mut all = counters(&positions, &producers).unwrap_or_default();
    if all.is_empty() {
        all.extend((0..repeat.inits.len()).flat_map(|it| elements(&positions, &producers, it)));
        all.truncate(MAX_ADDED_CARRIES);
    }
    all
}

fn elements<'p>(positions: &Positions<'p>, producers: &Producers<'p>, carry: usize) -> Vec<Added> {
    let Some(writes) = positions.writes(producers, carry) else { return vec![] };
    let forwarded = |inst: &Inst| {
        let (args, position) = positions.access(inst).filter(|it| it.0.len() == 2)?;
        let earlier = &writes[writes.iter().position(|it| it.0[0] == args[0])? + 1..];
        earlier.iter().all(|it| it.1.past(&position).is_some_and(|gap| gap != 0)).then_some(())?;
        let (source, _) = writes
            .iter()
            .find(|it| it.1.past(&position).is_none_or(|gap| gap == position.step))
            .filter(|it| it.1.terms == position.terms)?;
        Some(Added { value: inst.results[0], position, element: Some((carry, source[2])) })
    };
    positions.repeat.body.insts.iter().filter_map(forwarded).collect()
}

/// A counter for each position that moves by one, if the trips are independent once it has them.
fn counters<'p>(positions: &Positions<'p>, producers: &Producers<'p>) -> Option<Vec<Added>> {
    let Positions { program, repeat, .. } = *positions;
    repeat.counted(&program.values)?;
    let body = &repeat.body;
    // Lanes are slow to read and write, so they pay only for much arithmetic between those.
    let reads = |inst: &Inst| matches!(inst.op, Op::Prim(Prim::Gather(_), _));
    let is_costly = |inst: &Inst| match &inst.op {
        Op::Prim(prim, _) => {
            matches!(prim.info().cost, Cost::Exponential | Cost::Series | Cost::Power)
        }
        Op::While(inner) => !inner.body.walk().any(reads),
        _ => false,
    };
    body.walk().any(is_costly).then_some(())?;
    let uses = |value| {
        body.insts
            .iter()
            .flat_map(|it| it.op.uses())
            .chain(body.results.iter().copied())
            .filter(|&it| it == value)
            .count()
    };
    for (carry, _) in Carry::of(program, repeat).enumerate().filter(|it| it.1.is_none()) {
        let is_row = matches!(&positions.writes(producers, carry)?[..], [(_, at)] if at.step == 1);
        (is_row && uses(body.params[carry]) == 1 && uses(body.results[carry]) == 1).then_some(())?;
    }
    let mut all: Vec<Added> = vec![];
    for (args, position) in body.walk().filter_map(|it| positions.access(it)) {
        let is_new = !body.params.contains(&args[1]) && all.iter().all(|it| it.value != args[1]);
        if position.step == 1 && is_new {
            all.push(Added { value: args[1], position, element: None });
        }
    }
    (all.len() <= MAX_ADDED_CARRIES).then_some(all)
}

#[derive(Default)]
struct Rewrite {
    /// The new carry for each value that has one.
    carried: FxHashMap<Value, Value>,
}

impl<'p> Pass<'p> for Rewrite {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if let Op::While(repeat) = &inst.op {
            return self.repeat(r, b, inst, repeat);
        }
        r.copy(self, b, inst)?;
        if let Some(&carry) = inst.results.first().and_then(|it| self.carried.get(it)) {
            if matches!(inst.op, Op::Prim(Prim::Gather(_), _)) {
                // It still checks its index.
                let read = r.value(b, inst.results[0])?;
                b.emit(Prim::Keep, &[read])?;
            }
            r.bind(&inst.results, &[carry]);
        }
        Ok(())
    }
}

impl Rewrite {
    fn repeat<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        repeat: &'p While,
    ) -> Result<()> {
        let (added, count) = (added(r.old, repeat), repeat.inits.len());
        if added.is_empty() {
            return r.copy(self, b, inst);
        }
        let (mut inits, mut hint) = (r.values(b, &repeat.inits)?, r.old_types(&inst.results));
        r.bind(&repeat.body.params, &inits);
        for it in &added {
            let first = it.position.first(r, b)?;
            let init = it
                .element
                .map_or(Ok(first), |(carry, _)| element_or_zero(b, inits[carry], first))?;
            inits.push(init);
            hint.push(r.old.ty(it.value).clone());
        }
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            let (own, extra) = carries.split_at(count);
            if part == LoopPart::Cond {
                return r.inline(self, b, &repeat.cond, own);
            }
            self.carried.extend(added.iter().map(|it| it.value).zip(extra.iter().copied()));
            let (mut next, one) = (r.inline(self, b, &repeat.body, own)?, b.int(1));
            for (it, &carry) in added.iter().zip(extra) {
                next.push(match it.element {
                    Some((_, written)) => r.value(b, written)?,
                    None => b.add(carry, one)?,
                });
            }
            Ok(next)
        })?;
        b.set_origin(inst.origin.clone());
        let results = b.emit_while(new)?;
        r.bind(&inst.results, &results[..count]);
        Ok(())
    }
}

fn element_or_zero(b: &mut Builder, vector: Value, index: Value) -> Result<Value> {
    let (len, zero) = (b.dim(vector, 0)?, b.constant(Tensor::zeros(b.dtype(vector)?, &[])?));
    let (place, len) = (b.cast(index, DType::U64)?, b.cast(len, DType::U64)?);
    let exists = b.compare(Compare::Lt, place, len)?;
    let read = |b: &mut Builder, exists| {
        Ok(Values::from_elem(if exists { b.gather(vector, index, 0)? } else { zero }, 1))
    };
    Ok(b.branch(exists, 1, read)?[0])
}
