//! Replaces a tape of tapes, which the gradient of nested loops makes, by one long tape.
//!
//! The inner loop, which may be in a branch, goes on where its last run stopped, and the outer one
//! notes the span of each run. Compiled code keeps such a tape in one buffer, whereas a list of lists
//! boxes every element.

use anabranch_interp::builder;
use anabranch_ir::{
    Binary, Builder, Compare, Inst, LoopPart, Op, Pass, Prim, Program, Rebuilder, Region, Type,
    Value, While, deeper, rebuild,
};
use anabranch_tensor::{DType, Result};
use rustc_hash::FxHashMap;

use super::{Lists, Tape, operand};
use crate::regions::InstId;

pub fn flatten_tapes(program: &Program) -> Result<Program> {
    let (roles, runs) = Default::default();
    rebuild(program, builder(), &mut Flatten { lists: Lists::of(program), roles, runs })
}

struct Flatten<'p> {
    lists: Lists<'p>,
    roles: FxHashMap<InstId, Role>,
    /// For each inner tape that has been read back, the long tape and its span in that.
    runs: FxHashMap<Value, (Value, Value)>,
}

#[derive(Clone, Copy)]
enum Role {
    /// Gives the counterpart of this old value.
    Passes(Value),
    /// Reads an inner tape out of the outer one, whose spans are in this list.
    FindsRun(Value),
}

/// How the list that one trip pushes onto an outer tape is made.
#[derive(Default)]
struct Run<'p> {
    /// The branches and loops that it comes out of, which decide its length.
    path: Vec<InstId>,
    /// The instructions that make it empty, one for each way through the branches.
    starts: Vec<&'p Inst>,
    refinements: Vec<&'p Inst>,
}

/// Outer tapes whose runs have the same spans.
type Group<'p> = Vec<(Tape<'p>, Run<'p>)>;

impl<'p> Pass<'p> for Flatten<'p> {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        match (self.roles.get(&InstId::of(inst)).copied(), &inst.op) {
            (Some(Role::Passes(old)), _) => {
                let new = r.value(b, old)?;
                r.bind(&inst.results, &[new]);
            }
            (Some(Role::FindsRun(spans)), _) => {
                let (long, trip) = (r.value(b, operand(inst, 0))?, r.value(b, operand(inst, 1))?);
                self.runs.insert(inst.results[0], (long, get(b, spans, trip)?));
            }
            (None, Op::Prim(Prim::ListGet(_), args)) if self.runs.contains_key(&args[0]) => {
                let ((long, span), index) = (self.runs[&args[0]], r.value(b, args[1])?);
                let position = within(b, span, index)?;
                r.bind(&inst.results, &[get(b, long, position)?]);
            }
            (None, Op::While(repeat)) if let groups @ [_, ..] = &self.groups(inst, repeat)[..] => {
                self.repeat(r, b, (inst, repeat), groups)?;
            }
            _ => r.copy(self, b, inst)?,
        }
        Ok(())
    }
}

impl<'p> Flatten<'p> {
    fn groups(&self, inst: &'p Inst, repeat: &'p While) -> Vec<Group<'p>> {
        let lists = &self.lists;
        let only_read = |tape: &Tape| {
            let Some(element) = tape.element.element() else { return false };
            let is_read = |user: &Option<&Inst>| user.is_some_and(|it| lists.is_read(it, element));
            tape.users.iter().all(|read| {
                lists.is_read(read, tape.element)
                    && lists.users(read.results[0]).iter().all(is_read)
            })
        };
        let (mut groups, mut positions) = (Vec::<Group>::new(), FxHashMap::default());
        for tape in lists.tapes(inst, repeat).into_iter().filter(only_read) {
            let mut run = Run::default();
            if self.follow(tape.item, &repeat.body, &mut run).is_some() {
                let position = *positions.entry(run.path.clone()).or_insert(groups.len());
                groups.resize_with(groups.len().max(position + 1), Vec::new);
                groups[position].push((tape, run));
            }
        }
        groups
    }

    /// Follows `list` back to where it is empty, if all of that happens in `region`, unobserved.
    fn follow(&self, list: Value, region: &'p Region, run: &mut Run<'p>) -> Option<()> {
        let lists = &self.lists;
        (lists.users(list).len() == 1 && region.captures.binary_search(&list).is_err())
            .then_some(())?;
        let inst = *lists.producers.get(&list)?;
        let position = inst.results.iter().position(|&result| result == list)?;
        match &inst.op {
            Op::Case(case) => {
                run.path.push(InstId::of(inst));
                case.branches.iter().try_for_each(|branch| {
                    deeper(|| self.follow(branch.results[position], branch, run))
                })
            }
            Op::While(repeat) => {
                run.path.push(InstId::of(inst));
                lists.push(repeat, position)?;
                self.follow(repeat.inits[position], region, run)
            }
            Op::Prim(Prim::Refine(ty), args) => {
                let Op::While(repeat) = &lists.producers.get(&args[0])?.op else { return None };
                (*ty == lists.finished(repeat, lists.program.ty(args[0]).element()?))
                    .then_some(())?;
                run.refinements.push(inst);
                self.follow(args[0], region, run)
            }
            _ => lists.makes_empty(inst).then(|| run.starts.push(inst)),
        }
    }

    fn repeat(
        &mut self,
        r: &mut Rebuilder<'p>,
        b: &mut Builder,
        (inst, repeat): (&'p Inst, &'p While),
        groups: &[Group<'p>],
    ) -> Result<()> {
        let (mut inits, mut hint) = (r.values(b, &repeat.inits)?, r.old_types(&inst.results));
        let (width, empty, span) = (inits.len(), b.int(0), Type::fixed(DType::I64, &[2]));
        for (outer, run) in groups.iter().flatten() {
            let element = outer.element.element().expect("the tape holds lists");
            inits[outer.carry] = b.list_new(element.clone(), empty)?;
            hint[outer.carry] = Type::list(element.clone(), None);
            let refinements = outer.refinements.iter().chain(&run.refinements);
            let starts = run.starts.iter().map(|&inst| (inst, repeat.body.params[outer.carry]));
            let passed = refinements
                .map(|&inst| (inst, operand(inst, 0)))
                .chain(starts)
                .chain([(outer.push, outer.item)]);
            self.roles.extend(passed.map(|(inst, old)| (InstId::of(inst), Role::Passes(old))));
        }
        for _ in groups {
            inits.push(b.list_new(span.clone(), empty)?);
            hint.push(Type::list(span.clone(), None));
        }
        let new = b.loop_regions(&inits, Some(&hint), |b, part, carries| {
            if part == LoopPart::Cond {
                return r.inline(self, b, &repeat.cond, carries);
            }
            let length = |b: &mut Builder, state: &[Value], group: &Group| {
                b.prim(Prim::ListLen, &[state[group[0].0.carry]])
            };
            let starts = groups.iter().map(|group| length(b, carries, group));
            let starts: Vec<_> = starts.collect::<Result<_>>()?;
            let mut next = r.inline(self, b, &repeat.body, carries)?;
            for ((group, start), &spans) in groups.iter().zip(starts).zip(&carries[width..]) {
                let end = length(b, &next, group)?;
                let span = b.shape_from(&[start, end])?;
                next.push(b.prim(Prim::ListPush, &[spans, span])?);
            }
            Ok(next)
        })?;
        b.set_origin(inst.origin.clone());
        let finals = b.emit_while(While { checkpoints: repeat.checkpoints, ..new })?;
        r.bind(&inst.results, &finals);
        for (group, &spans) in groups.iter().zip(&finals[width..]) {
            let reads = group.iter().flat_map(|(outer, _)| &outer.users);
            self.roles.extend(reads.map(|read| (InstId::of(read), Role::FindsRun(spans))));
        }
        Ok(())
    }
}

fn get(b: &mut Builder, list: Value, index: Value) -> Result<Value> {
    let (element, no_hint) = (b.ty(list).element().cloned().unwrap_or(Type::Any), b.int(-1));
    b.prim(Prim::ListGet(element), &[list, index, no_hint])
}

/// Where element `index` of a span lies, or -1, at which reading fails, if the span has none.
fn within(b: &mut Builder, span: Value, index: Value) -> Result<Value> {
    let [zero, one, nowhere] = [0, 1, -1].map(|n| b.int(n));
    let (start, end) = (b.gather(span, zero, 0)?, b.gather(span, one, 0)?);
    let index = b.cast(index, DType::I64)?;
    let position = b.add(start, index)?;
    let above = b.compare(Compare::Ge, position, start)?;
    let below = b.compare(Compare::Lt, position, end)?;
    let inside = b.binary(Binary::And, above, below)?;
    b.select(inside, position, nowhere)
}
