//! Moves what a loop would compute alike on every trip to before it.
//!
//! What cannot fail leaves from any depth. What may fail leaves only if the first trip is sure to
//! reach it with no effect on the way, and the loop is then entered through a first test of its
//! condition, unless it is known to run. Variables are read once if the loop writes nothing.

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Effects, Inst, MAX_NESTING, Op, Pass, Prim, Program, Rebuilder, Region, Type, Value,
    While, deeper, rebuild,
};
use anabranch_tensor::Result;
use rustc_hash::FxHashSet;

use crate::regions::{InstId, nests_deeper_than};

/// A result up to this size may be computed for a loop or a branch that then does not run.
const MAX_SPECULATED_ELEMENTS: usize = 1 << 20;
/// A condition of up to this many instructions is worth repeating as a guard.
const MAX_GUARD_SIZE: usize = 32;
/// A guard is one more level of nesting, so only the innermost loops of a nest get one.
const GUARDED_LEVELS: usize = 8;

pub fn hoist(program: &Program) -> Result<Program> {
    rebuild(program, builder(), &mut Hoist::default())
}

#[derive(Default)]
struct Hoist {
    /// What has been built before one of the open loops.
    hoisted: FxHashSet<InstId>,
}

impl<'p> Pass<'p> for Hoist {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if self.hoisted.contains(&InstId::of(inst)) {
            return Ok(());
        }
        let Op::While(repeat) = &inst.op else { return r.copy(self, b, inst) };
        let runs = surely_runs(r.old, repeat);
        let can_guard = !repeat.cond.effects.intersects(Effects::WRITES)
            && repeat.cond.walk().nth(MAX_GUARD_SIZE).is_none()
            && !nests_deeper_than(inst, GUARDED_LEVELS)
            && b.depth() + 2 * GUARDED_LEVELS < MAX_NESTING;
        let invariants =
            |entered: bool| Search::invariants(r.old, &self.hoisted, inst, repeat, entered);
        let mut found = invariants(runs);
        if !runs && can_guard {
            let guarded = invariants(true);
            if cost(r.old, &guarded) > cost(r.old, &found) {
                found = guarded;
                return self.guarded(r, b, inst, repeat, &found);
            }
        }
        self.after(r, b, &found, inst)
    }
}

impl Hoist {
    /// Builds `invariants`, and then the loop `inst` without them.
    fn after<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        invariants: &[&'p Inst],
        inst: &'p Inst,
    ) -> Result<()> {
        let built = invariants
            .iter()
            .try_for_each(|&invariant| r.inst(self, b, invariant))
            .and_then(|()| {
                self.hoisted.extend(invariants.iter().copied().map(InstId::of));
                b.set_origin(inst.origin.clone());
                r.copy(self, b, inst)
            });
        for invariant in invariants {
            self.hoisted.remove(&InstId::of(invariant));
        }
        built
    }

    fn guarded<'p>(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        inst: &'p Inst,
        repeat: &'p While,
        invariants: &[&'p Inst],
    ) -> Result<()> {
        let inits = r.values(b, &repeat.inits)?;
        let enters = r.inline(self, b, &repeat.cond, &inits)?[0];
        b.set_origin(inst.origin.clone());
        let results = b.branch(enters, inits.len(), |b, entered| {
            if !entered {
                return Ok(inits.clone());
            }
            self.after(r, b, invariants, inst)?;
            r.values(b, &inst.results)
        })?;
        r.bind(&inst.results, &results);
        Ok(())
    }
}

fn surely_runs(program: &Program, repeat: &While) -> bool {
    repeat.constant_trips(&program.values).is_some_and(|trips| trips > 0)
}

/// How many of `insts` cost more than the few scalar operations that a guard does.
fn cost(program: &Program, insts: &[&Inst]) -> usize {
    let scalar = |inst: &Inst| {
        inst.op.operands().all(|value| program.ty(value).element_count().is_some_and(|n| n <= 1))
    };
    insts.iter().filter(|inst| !matches!(inst.op, Op::Prim(..)) || !scalar(inst)).count()
}

struct Search<'a, 'p> {
    program: &'p Program,
    hoisted: &'a FxHashSet<InstId>,
    writes: bool,
    varying: FxHashSet<Value>,
    /// Whether something that stays, and that must be seen before a later failure, has been passed.
    past_effect: bool,
    found: Vec<&'p Inst>,
}

impl<'a, 'p> Search<'a, 'p> {
    /// What can leave the loop `inst`, in order. `entered` says that it makes at least one trip.
    fn invariants(
        program: &'p Program,
        hoisted: &'a FxHashSet<InstId>,
        inst: &Inst,
        repeat: &'p While,
        entered: bool,
    ) -> Vec<&'p Inst> {
        let writes = inst.effects.intersects(Effects::WRITES);
        let mut search = Self {
            program,
            hoisted,
            writes,
            varying: FxHashSet::default(),
            past_effect: false,
            found: vec![],
        };
        search.repeat(repeat, true, entered);
        // Building these costs no more than copying them, or nothing once they are fused into
        // their users, so they leave only for the sake of others.
        let is_free = |inst: &Inst| {
            matches!(
                inst.op,
                Op::Prim(Prim::Broadcast | Prim::Iota(_) | Prim::ListNew(_) | Prim::ZerosLike, _)
            )
        };
        let mut used = FxHashSet::default();
        let worthwhile = |inst: &&Inst| {
            let leaves = !is_free(inst) || used.contains(&inst.results[0]);
            used.extend(inst.op.uses().filter(|_| leaves));
            leaves
        };
        let mut found: Vec<_> = search.found.into_iter().rev().filter(worthwhile).collect();
        found.reverse();
        found
    }

    fn repeat(&mut self, repeat: &'p While, reached: bool, entered: bool) {
        self.region(&repeat.cond, reached);
        self.region(&repeat.body, reached && entered);
    }

    /// `reached` says that the first trip runs this region.
    fn region(&mut self, region: &'p Region, reached: bool) {
        self.varying.extend(&region.params);
        for inst in region.insts.iter().filter(|inst| !self.hoisted.contains(&InstId::of(inst))) {
            if self.can_leave(inst, reached) {
                self.found.push(inst);
                continue;
            }
            deeper(|| match &inst.op {
                Op::While(inner) => self.repeat(inner, reached, surely_runs(self.program, inner)),
                Op::Case(case) => {
                    case.branches.iter().for_each(|branch| self.region(branch, false))
                }
                _ => {}
            });
            self.varying.extend(&inst.results);
            self.past_effect |=
                !inst.effects.is_removable() && !matches!(inst.op, Op::Prim(Prim::Keep, _));
        }
    }

    fn can_leave(&self, inst: &Inst, reached: bool) -> bool {
        let pinned = matches!(
            inst.op,
            Op::Prim(Prim::Watch | Prim::Fail { .. }, _)
                | Op::Derivative(_)
                | Op::CustomGradient(_)
        );
        let observes_writes = self.writes && !inst.effects.is_repeatable();
        let never_returns =
            inst.results.iter().any(|&result| *self.program.ty(result) == Type::Never);
        if pinned
            || observes_writes
            || never_returns
            || inst.op.uses().any(|value| self.varying.contains(&value))
        {
            return false;
        }
        // An assertion does not guard against a variable's being uninitialized.
        let in_order = !self.past_effect || matches!(inst.op, Op::Prim(Prim::Read, _));
        (reached && in_order) || self.can_speculate(inst)
    }

    fn can_speculate(&self, inst: &Inst) -> bool {
        let Op::Prim(prim, args) = &inst.op else { return false };
        let len = |value: &Value| self.program.ty(*value).element_count();
        let affordable = match inst.results.first().and_then(len) {
            Some(result) => {
                result <= args.iter().filter_map(len).sum::<usize>().max(MAX_SPECULATED_ELEMENTS)
            }
            None => matches!(
                prim,
                Prim::Unary(_)
                    | Prim::Cast(_)
                    | Prim::Reshape
                    | Prim::Transpose(_)
                    | Prim::Reduce { .. }
                    | Prim::Shape
            ),
        };
        inst.effects == Effects::NONE && affordable
    }
}
