//! Reverses a loop of unknown length while holding at most a given number of its states.
//!
//! Going forward, every `stride`-th state is kept; when half the room is full, every other one is
//! dropped and the stride doubles. Going back, the length of each gap is known, so the rest of the
//! room is used by Griewank's binomial schedule. An instruction with effects runs only going
//! forward, and its results are saved on every trip.

use anabranch_ir::Compare::{Eq, Gt, Lt};
use anabranch_ir::{
    Binary, Builder, Effects, Inst, LoopPart, Prim, Region, Type, Value, Values, While,
};
use anabranch_tensor::{DType, Result};
use smallvec::smallvec;

use super::Sweep;
use super::control::Carried;
use super::plan::{Construct, Plan};
use super::record::{new_tape, push_all, read_tape, refine_all};
use crate::derivative::expr::{of, select};

/// Keeps the binomials within an int64. No memory holds this many states.
const MAX_STATES: usize = 1 << 30;

impl<'p> Sweep<'_, 'p> {
    /// One forward trip. `saved` is the stride, the kept states, and the tapes of what is pinned.
    pub(super) fn record_checkpointed(
        &mut self,
        b: &mut Builder,
        body: &'p Region,
        construct: &Construct<'p>,
        limit: usize,
        state: &[Value],
        (trip, saved): (Value, &[Value]),
    ) -> Result<(Values, Values)> {
        let (kept, tapes) = saved.split_at(1 + state.len());
        let room = (limit.min(MAX_STATES) / 2).max(1);
        let mut saved = keep_if_due(b, trip, room, kept, state)?;
        let (mut pinned, mut items) = (construct.pinned.iter().peekable(), Values::new());
        self.r.bind(&body.params, state);
        for inst in &body.insts {
            let Some((_, types)) = pinned.next_if(|(next, _)| std::ptr::eq(*next, inst)) else {
                self.r.inst(&mut (), b, inst)?;
                continue;
            };
            self.record(b, inst)?;
            let mut all = self.r.values(b, &inst.results)?;
            if types.len() > all.len() {
                all.extend_from_slice(&self.residuals[&inst.results[0]]);
            }
            items.extend(refine_all(b, &all, types)?);
        }
        saved.extend(push_all(b, tapes, &items)?);
        Ok((self.r.values(b, &body.results)?, saved))
    }

    /// Runs trip number `trip` again from `state`, saving its residuals if `record` is set.
    fn replay(
        &mut self,
        b: &mut Builder,
        (body, construct): (&'p Region, &Construct<'p>),
        (trip, tapes): (Value, &[Value]),
        state: &[Value],
        record: bool,
    ) -> Result<Values> {
        let (mut pinned, mut tapes) = (construct.pinned.iter().peekable(), tapes.iter());
        self.r.bind(&body.params, state);
        self.note_extents(b, &body.params)?;
        for inst in body.insts.iter().filter(|inst| !inst.results.is_empty()) {
            if let Some((_, types)) = pinned.next_if(|(next, _)| std::ptr::eq(*next, inst)) {
                let all = tapes.by_ref().take(types.len()).map(|&tape| read_tape(b, tape, trip));
                let mut all: Values = all.collect::<Result<_>>()?;
                for (new, &x) in all.iter_mut().zip(&inst.results) {
                    *new = b.refine(*new, self.old.ty(x))?;
                }
                self.bind_recorded(b, inst, &all)?;
            } else if record {
                self.record(b, inst)?;
            } else {
                debug_assert!(!inst.effects.intersects(Effects::WRITES));
                self.r.inst(&mut (), b, inst)?;
            }
        }
        self.r.values(b, &body.results)
    }

    /// The backward loop, which gives the final values of the cotangents that start as `inits`.
    pub(super) fn reverse_checkpointed(
        &mut self,
        b: &mut Builder,
        plan: &Plan<'p>,
        (inst, repeat): (&Inst, &'p While),
        limit: usize,
        carried: &Carried,
        (inits, hint): (&[Value], &[Type]),
    ) -> Result<Values> {
        let (body, construct) = (&repeat.body, plan.construct(inst));
        let residuals = self.residuals[&inst.results[0]].clone();
        let (trips, stride, width) = (residuals[0], residuals[1], body.params.len());
        let (states, tapes) = residuals[2..].split_at(width);
        let state_types = self.r.old_types(&body.params);

        // The stack holds the trip's number, then the state before it, for each checkpoint.
        let count = ((of(trips) + stride - 1.0) / stride).build(b)?;
        let numbers = (of(b.prim(Prim::Iota(DType::I64), &[count])?) * stride).build(b)?;
        let no_hint = b.int(-1);
        let stack = [&[b.prim(Prim::ListFromTensor, &[numbers, no_hint])?], states].concat();
        let entry_types = [&[Type::scalar(DType::I64)], &state_types[..]].concat();
        let stack_types: Vec<_> =
            entry_types.iter().map(|ty| Type::list(ty.clone(), None)).collect();

        let all_types = [&[Type::scalar(DType::I64)], &stack_types[..], hint].concat();
        let all = [&[trips], &stack[..], inits].concat();
        let new = b.loop_regions(&all, Some(&all_types), |b, part, carries| {
            if part == LoopPart::Cond {
                return Ok(smallvec![of(carries[0]).is(Gt, 0.0).build(b)?]);
            }
            let target = (of(carries[0]) - 1.0).build(b)?;
            let (stack, cotangents) = carries[1..].split_at(1 + width);
            let top = (of(b.prim(Prim::ListLen, &stack[..1])?) - 1.0).build(b)?;
            let entry = stack.iter().map(|&list| read_tape(b, list, top));
            let start = [&entry.collect::<Result<Values>>()?[..], stack].concat();
            let types = [&entry_types[..], &stack_types].concat();
            let reached = b.while_loop(&start, Some(&types), |b, part, carries| {
                let ((entry, stack), at) = (carries.split_at(1 + width), carries[0]);
                if part == LoopPart::Cond {
                    return b.emit(Prim::Compare(Lt), &[at, target]);
                }
                let held = b.prim(Prim::ListLen, &stack[..1])?;
                let slots = ((limit.min(MAX_STATES) + 1) as f64 - of(held)).build(b)?;
                let left = (of(target) - at + 1.0).build(b)?;
                let steps = binomial_step(b, left, slots)?;
                let mut entry =
                    b.counted_loop(steps, &entry[1..], Some(&state_types), |b, i, state| {
                        let trip = b.add(at, i)?;
                        self.replay(b, (body, construct), (trip, tapes), state, false)
                    })?;
                entry.insert(0, b.add(at, steps)?);
                let short = b.compare(Lt, entry[0], target)?;
                let stack = b.branch(short, stack.len(), |b, short| {
                    if short { push_all(b, stack, &entry) } else { Ok(stack.into()) }
                })?;
                Ok(entry.into_iter().chain(stack).collect())
            })?;
            let (entry, stack) = reached.split_at(1 + width);

            let len = b.prim(Prim::ListLen, &stack[..1])?;
            let top = (of(len) - 1.0).build(b)?;
            let len = select(of(read_tape(b, stack[0], top)?).is(Eq, target), top, len).build(b)?;
            let mut next: Values = smallvec![target];
            for &list in stack {
                next.push(b.prim(Prim::ListResize, &[list, len])?);
            }
            self.replay(b, (body, construct), (target, tapes), &entry[1..], true)?;
            next.extend(self.trip(b, body, carried, cotangents)?);
            Ok(next)
        })?;
        let finals = b.emit_while(While { checkpoints: Some(limit), ..new })?;
        Ok(finals[2 + width..].into())
    }
}

/// `kept` is the stride and a list for each value of `state`, and so is the result.
fn keep_if_due(
    b: &mut Builder,
    trip: Value,
    room: usize,
    kept: &[Value],
    state: &[Value],
) -> Result<Values> {
    let due =
        |b: &mut Builder, stride: Value| of(trip).with(Binary::Rem, stride).is(Eq, 0.0).build(b);
    let (is_due, types) = (due(b, kept[0])?, b.types(&kept[1..]));
    b.branch(is_due, kept.len(), |b, is_due| {
        if !is_due {
            return Ok(kept.into());
        }
        let is_full = (of(trip) / kept[0]).is(Eq, room as f64).build(b)?;
        let kept = b.branch(is_full, kept.len(), |b, is_full| {
            if !is_full {
                return Ok(kept.into());
            }
            let empty: Values = types.iter().map(|ty| new_tape(b, ty)).collect::<Result<_>>()?;
            let half = b.int(room.div_ceil(2) as i64);
            let mut thinned = b.counted_loop(half, &empty, Some(&types), |b, i, lists| {
                let even = b.add(i, i)?;
                let items = kept[1..].iter().map(|&list| read_tape(b, list, even));
                let items: Values = items.collect::<Result<_>>()?;
                push_all(b, lists, &items)
            })?;
            thinned.insert(0, b.add(kept[0], kept[0])?);
            Ok(thinned)
        })?;
        let still_due = due(b, kept[0])?;
        b.branch(still_due, kept.len(), |b, still_due| {
            let lists = if still_due { push_all(b, &kept[1..], state)? } else { kept[1..].into() };
            Ok([kept[0]].into_iter().chain(lists).collect())
        })
    })
}

/// How far to go before the next checkpoint, to reverse `len` trips with `slots` states counting the
/// one at hand. With `r` repetitions those reach `C(slots + r, r)` trips.
fn binomial_step(b: &mut Builder, len: Value, slots: Value) -> Result<Value> {
    let (zero, one) = (b.int(0), b.int(1));
    let found = b.while_loop(&[one, zero, zero, one], None, |b, part, carries| {
        let (r, previous, reach) = (carries[0], carries[2], carries[3]);
        if part == LoopPart::Cond {
            return b.emit(Prim::Compare(Lt), &[reach, len]);
        }
        let further = (of(reach) * (of(slots) + r) / r).build(b)?;
        Ok(smallvec![b.add(r, one)?, previous, reach, further])
    })?;
    let (earlier, previous, reach) = (found[1], found[2], found[3]);
    (of(len) - (of(reach) - previous)).with(Binary::Max, earlier).with(Binary::Max, one).build(b)
}
