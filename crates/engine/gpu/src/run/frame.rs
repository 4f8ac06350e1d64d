//! The values of one call of a function, and straight-line code on them.

use anabranch_interp::schedule::{Block, Schedule, Slot, Source};
use anabranch_ir::{Env, Region, Value, deeper};
use anabranch_tensor::Result;

use super::Machine;
use super::value::{Haunt, Val, Vals};

pub struct Frame<'a> {
    pub schedule: &'a Schedule,
    pub env: Env<'a>,
    pub slots: Vec<Option<Val>>,
}

impl<'a> Frame<'a> {
    pub fn new(schedule: &'a Schedule, env: Env<'a>) -> Self {
        Self { schedule, env, slots: vec![None; schedule.slots.len()] }
    }

    fn store(&mut self, slots: &[Slot], values: Vals, dead: &[Slot]) {
        slots.iter().zip(values).for_each(|(&slot, value)| self.slots[slot] = Some(value));
        self.clear(dead);
    }

    pub fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.slots[slot] = None);
    }

    /// Empties these slots, and gives what can bring their values back.
    pub fn haunt(&mut self, slots: &[Slot]) -> Vec<Haunt> {
        slots.iter().map(|&slot| defined(self.slots[slot].take()).haunt()).collect()
    }

    pub fn restore(&mut self, slots: &[Slot], haunts: &[Haunt]) {
        self.store(slots, haunts.iter().map(Haunt::revive).collect(), &[]);
    }
}

fn defined(value: Option<Val>) -> Val {
    value.expect("a value is defined before it is used")
}

impl<'a> Machine<'a> {
    pub(super) fn block(
        &mut self,
        frame: &mut Frame<'a>,
        region: &'a Region,
        block: &'a Block,
        args: Vals,
    ) -> Result<Vals> {
        frame.store(&block.params, args, &block.unused);
        let outcome = deeper(|| {
            for (inst, step) in region.insts.iter().zip(&block.steps) {
                let results = self.step(frame, inst, step).map_err(|it| inst.origin.blame(it))?;
                frame.store(&step.results, results, &step.dead);
            }
            Ok(self.load(frame, &block.results))
        });
        // The run goes on after a wrong guess, and a value left here would stop updates in place.
        if outcome.is_err() {
            frame.clear(&block.params);
            block.steps.iter().for_each(|step| frame.clear(&step.results));
        }
        outcome
    }

    pub(super) fn load(&mut self, frame: &mut Frame, sources: &[Source]) -> Vals {
        let load = |source: &Source| match *source {
            Source::Constant(value) => self.value(frame, value),
            Source::Copy(slot) => defined(frame.slots[slot].clone()),
            Source::Move(slot) => defined(frame.slots[slot].take()),
        };
        sources.iter().map(load).collect()
    }

    /// A constant, or a value that is live in `frame`.
    pub(super) fn value(&mut self, frame: &Frame, value: Value) -> Val {
        let Some(constant) = self.executable.program.constant(value) else {
            return defined(frame.slots[frame.schedule.slots[&value]].clone());
        };
        let resident = self.resident.constants.entry(value);
        Val::Array(resident.or_insert_with(|| constant.clone().into()).clone())
    }
}
