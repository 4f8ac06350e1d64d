//! Loops. A short test is made before the first trip and again at the end of each, so that a trip
//! takes one branch.

use anabranch_ir::{Effects, Inst, Op, Prim, Type, Value, While};
use anabranch_plan::Ranges;
use anabranch_tensor::{DType, Result};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, BlockArg, InstBuilder};
use rustc_hash::FxHashSet;

use super::dense::Repr;
use super::spread::Offer;
use super::trips::Tally;
use super::{Codegen, WORD};
use crate::form::Form;

/// The most instructions of a test that is written twice.
const MAX_REPEATED: usize = 6;
/// With more carries in registers, the moves for a second way in and out cost more than a branch.
const MAX_PASSED: usize = 12;

/// When the trips end.
pub enum End {
    /// When the loop's own test says so.
    Tested,
    /// When the carry with this number reaches this value.
    At((usize, clif::Value)),
    /// As `Tested`, after a pause in which threads may make the rest.
    Offered(Offer),
}

/// How the code decides whether to make another trip.
#[derive(Clone, Copy)]
struct Test {
    end: Option<(usize, clif::Value)>,
    /// The body and the exit.
    targets: [clif::Block; 2],
}

impl<'p> Codegen<'p, '_> {
    pub(super) fn repeat(&mut self, inst: &'p Inst, repeat: &'p While) -> Result<()> {
        let While { inits, cond, body, .. } = repeat;
        let forms = self.forms(&inst.results);
        let captured = |value: &Value| {
            [cond, body].iter().any(|region| region.captures.binary_search(value).is_ok())
        };
        let movable: FxHashSet<_> =
            self.current.dying.iter().copied().filter(|value| !captured(value)).collect();
        let mut inits = self.take_all(inits, &forms, |init| movable.contains(&init));
        let done = self.run_in_lanes(repeat, &mut inits);
        let claimed = self.claim(repeat, &inits);
        let offer = done.is_none().then(|| self.offer(inst, repeat)).flatten();
        let end = offer.map_or(End::Tested, End::Offered);
        let mut results = self.make_trips(inst, repeat, inits, done, end)?;
        for (position, owned) in claimed {
            results[position] = Repr::Dense(owned);
        }
        self.define_all(&inst.results, results);
        Ok(())
    }

    /// Takes the owned carries after `done` trips, and gives those at the end.
    pub(super) fn make_trips(
        &mut self,
        inst: &'p Inst,
        repeat: &'p While,
        mut inits: Vec<Repr>,
        done: Option<clif::Value>,
        end: End,
    ) -> Result<Vec<Repr>> {
        let (params, tally) = (&repeat.body.params, self.start_tally(repeat, &inits, done));
        let forms = &self.passed_forms(params);
        for (init, _) in inits.iter_mut().zip(forms).filter(|it| *it.1 == Form::Never) {
            *init = Repr::Never;
        }
        let (results, unwind) = match end {
            End::Tested => self.trips_until(repeat, forms, &inits, None, tally, false)?,
            End::At(end) => self.trips_until(repeat, forms, &inits, Some(end), tally, false)?,
            End::Offered(offer) => {
                let (pause, (again, carries)) =
                    (self.pause(&offer, &inits), self.join_block(forms));
                let end = self.b.append_block_param(again, WORD);
                self.jump_with(again, &inits, forms, Some(pause));
                self.b.switch_to_block(again);
                let until = Some((offer.counter(), end));
                let (results, unwind) =
                    self.trips_until(repeat, forms, &carries, until, tally, true)?;
                let (limit, paused, over) =
                    (self.limit(&offer), self.cold_block(), self.b.create_block());
                let has_paused = self.b.ins().icmp(IntCC::NotEqual, end, limit);
                self.b.ins().brif(has_paused, paused, &[], over, &[]);
                self.b.switch_to_block(paused);
                let mut carries = results.clone();
                self.scratch.recycle();
                self.hand_over(&offer, repeat, &mut carries);
                self.jump_with(again, &carries, forms, Some(limit));
                self.b.switch_to_block(over);
                (results, unwind)
            }
        };
        let after = self.b.create_block();
        self.b.ins().jump(after, &[]);
        self.b.switch_to_block(unwind);
        let (origin, made) = (inst.origin.clone(), self.trips_made(tally));
        self.fail_with(&[made], move |cx, words| {
            cx.error.take().map_or(Ok(()), |error| Err(origin.on_trip(error, words.next() as u64)))
        });
        self.b.switch_to_block(after);
        self.current.trips = self.unit.counters.is_some().then(|| self.trips_made(tally));
        Ok(results)
    }

    fn jump_with(
        &mut self,
        to: clif::Block,
        carries: &[Repr],
        forms: &[Form],
        last: Option<clif::Value>,
    ) {
        let passed = |(carry, form): (&Repr, &Form)| match form {
            Form::Never => Repr::Never,
            _ => carry.clone(),
        };
        let carries = Vec::from_iter(carries.iter().zip(forms).map(passed));
        let mut args = self.block_args(&carries, forms);
        args.extend(last.map(BlockArg::from));
        self.b.ins().jump(to, &args);
    }

    /// The loop, in two versions if guards can settle its checks. Gives the carries at its exit, and
    /// the block that a failure in it goes to.
    fn trips_until(
        &mut self,
        repeat: &'p While,
        forms: &[Form],
        inits: &[Repr],
        end: Option<(usize, clif::Value)>,
        tally: Tally,
        is_offered: bool,
    ) -> Result<(Vec<Repr>, clif::Block)> {
        let Some(ranges) = Ranges::of(self.unit.program, repeat) else {
            return self.version(repeat, forms, inits, end, tally, is_offered);
        };
        let (ordinary, (exit, left)) = (self.b.create_block(), self.join_block(forms));
        self.guard_trips(repeat, &ranges, inits, end.map(|it| it.1), ordinary);
        self.settled = ranges.settled;
        let (results, failed) = self.version(repeat, forms, inits, end, tally, is_offered)?;
        self.jump_with(exit, &results, forms, None);
        self.settled.clear();

        self.b.switch_to_block(ordinary);
        let (results, unwind) = self.version(repeat, forms, inits, end, tally, is_offered)?;
        self.jump_with(exit, &results, forms, None);
        self.b.switch_to_block(failed);
        self.b.ins().jump(unwind, &[]);
        self.b.switch_to_block(exit);
        Ok((self.with_exclusive(&repeat.body.params, left), unwind))
    }

    fn version(
        &mut self,
        repeat: &'p While,
        forms: &[Form],
        inits: &[Repr],
        end: Option<(usize, clif::Value)>,
        tally: Tally,
        is_offered: bool,
    ) -> Result<(Vec<Repr>, clif::Block)> {
        let While { cond, body, .. } = repeat;
        let ((inside, passed), (exit, left)) = (self.join_block(forms), self.join_block(forms));
        let mut results = self.with_exclusive(&body.params, left);
        let inits = &mut inits.to_vec();
        self.copy_carries(repeat, inits);
        let originals = self.copy_invariants(repeat);
        let is_product =
            |it: &Inst| matches!(it.op, Op::Prim(Prim::MatMul { .. } | Prim::Conv(_), _));
        let unwind = self.open_scope(self.depth, body.walk().chain(cond.walk()).any(is_product));
        self.scope().is_offered = is_offered;

        let test = Test { end, targets: [inside, exit] };
        let is_short = cond.walk().nth(MAX_REPEATED).is_none()
            && cond.insts.iter().all(|it| it.op.operands().all(|it| self.in_registers(it)))
            && cond.insts.iter().all(|it| matches!(it.op, Op::Prim(..)));
        let is_repeated = is_short && self.b.block_params(inside).len() <= MAX_PASSED;
        let shared = (!is_repeated).then(|| self.join_block(forms));
        if let Some((block, carries)) = &shared {
            let args = self.block_args(inits, forms);
            self.b.ins().jump(*block, &args);
            self.b.switch_to_block(*block);
            let params = Vec::from_iter(self.b.block_params(*block).iter().map(|&it| it.into()));
            self.test(repeat, test, carries, &params, true)?;
        } else {
            let args = self.block_args(inits, forms);
            self.test(repeat, test, inits, &args, true)?;
        }

        self.b.switch_to_block(inside);
        let carries = self.with_exclusive(&body.params, passed);
        self.define_params(&body.params, &carries);
        if self.settled.is_empty() && !anabranch_plan::is_one_sweep(self.unit.program, repeat) {
            self.poll();
        }
        let checked = self.checked.len();
        self.note_counter(repeat);
        let next = self.region(body, &body.params, forms)?;
        self.checked.truncate(checked);
        let may_fail = self.scope().may_fail || !is_short || cond.effects != Effects::NONE;
        if may_fail || self.unit.counters.is_some() {
            self.count_trip(tally, &next);
        }
        let args = self.block_args(&next, forms);
        match shared {
            Some((block, _)) => _ = self.b.ins().jump(block, &args),
            None => self.test(repeat, test, &next, &args, false)?,
        }
        self.scopes.pop();
        self.restore_invariants(repeat, originals);
        self.b.switch_to_block(exit);
        self.copy_carries(repeat, &mut results);
        Ok((results, unwind))
    }

    /// Branches on `carries`, which are passed as `args`. The body comes next if `is_above` it.
    fn test(
        &mut self,
        repeat: &'p While,
        Test { end, targets: targets @ [inside, exit] }: Test,
        carries: &[Repr],
        args: &[BlockArg],
        is_above: bool,
    ) -> Result<()> {
        let go = if let Some((counter, end)) = end {
            let counter = self.integer_in(&carries[counter]);
            self.b.ins().icmp(IntCC::SignedLessThan, counter, end)
        } else {
            let carries = self.with_exclusive(&repeat.body.params, carries.into());
            self.define_params(&repeat.cond.params, &carries);
            let flag = Form::of(&Type::scalar(DType::Bool), None);
            let go = self.region(&repeat.cond, &[], std::slice::from_ref(&flag))?;
            self.disassemble(&go[0], &flag)[0]
        };
        if is_above {
            self.fall_through_if(go, targets, args);
        } else {
            self.b.ins().brif(go, inside, args, exit, args);
        }
        Ok(())
    }
}
