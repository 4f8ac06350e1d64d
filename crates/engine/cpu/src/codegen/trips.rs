//! The number of a loop's trip. Only errors and profiles need it, so it is kept on the stack.

use anabranch_ir::{Induction, Type, While};
use anabranch_tensor::DType;
use cranelift_codegen::ir::{self as clif, InstBuilder, StackSlotData, StackSlotKind};

use super::dense::Repr;
use super::{Codegen, WORD};

const NOW: i32 = 0;
const FIRST: i32 = 8;

/// The present and the first value of one of the loop's counters or, if it has none, of our own.
#[derive(Clone, Copy)]
pub struct Tally {
    slot: clif::StackSlot,
    counter: Option<Induction>,
}

fn register(carry: &Repr) -> Option<clif::Value> {
    if let Repr::Dense(dense) = carry { dense.registers()?.first().copied() } else { None }
}

impl Codegen<'_, '_> {
    /// `inits` are the carries after `done` trips.
    pub(super) fn start_tally(
        &mut self,
        repeat: &While,
        inits: &[Repr],
        done: Option<clif::Value>,
    ) -> Tally {
        let (program, slot) =
            (self.unit.program, StackSlotData::new(StackSlotKind::ExplicitSlot, 16, 3));
        let is_plain = |it: &Induction| {
            it.step.unsigned_abs() == 1
                && *program.ty(repeat.body.params[it.carry]) == Type::scalar(DType::I64)
        };
        let counter = repeat.inductions(&program.values).into_iter().find(is_plain);
        let (slot, zero) = (self.b.create_sized_stack_slot(slot), self.b.ins().iconst(WORD, 0));
        let now = counter.and_then(|it| register(&inits[it.carry])).unwrap_or(zero);
        let first = match done {
            Some(done) if counter.is_some_and(|it| it.step < 0) => self.b.ins().iadd(now, done),
            Some(done) => self.b.ins().isub(now, done),
            None => now,
        };
        self.b.ins().stack_store(WORD, now, slot, NOW);
        self.b.ins().stack_store(WORD, first, slot, FIRST);
        Tally { slot, counter }
    }

    /// Notes that a trip has ended with these carries.
    pub(super) fn count_trip(&mut self, Tally { slot, counter }: Tally, next: &[Repr]) {
        let now = counter.and_then(|it| register(&next[it.carry])).unwrap_or_else(|| {
            let before = self.b.ins().stack_load(WORD, WORD, slot, NOW);
            self.b.ins().iadd_imm_s(before, 1)
        });
        self.b.ins().stack_store(WORD, now, slot, NOW);
    }

    pub(super) fn trips_made(&mut self, tally: Tally) -> clif::Value {
        let [now, first] =
            [NOW, FIRST].map(|at| self.b.ins().stack_load(WORD, WORD, tally.slot, at));
        let gone = self.b.ins().isub(now, first);
        self.b.ins().iabs(gone)
    }
}
