//! Gives an innermost loop its own copies of the addresses, sizes and numbers that it uses.
//!
//! The originals live across calls elsewhere, so the register allocator keeps them on the stack, and
//! would load and store them on every trip. A copy lives only for the loop, and gets a register.

use anabranch_ir::{Op, Value, While};
use cranelift_codegen::ir::{self as clif, InstBuilder, InstructionData};
use rustc_hash::FxHashMap;

use super::dense::{Dense, Repr, Storage};
use super::extent::Extent;
use super::{Codegen, WORD};

/// With more, they would not all get registers anyway.
const MAX_CAPTURES: usize = 24;

/// What the values were bound to outside the loop.
pub struct Originals(Vec<(Value, Dense)>);

fn is_innermost(While { body, .. }: &While) -> bool {
    body.captures.len() <= MAX_CAPTURES
        && body.walk().all(|it| matches!(it.op, Op::Prim(..) | Op::Case(_)))
}

fn own_values(While { cond, body, .. }: &While) -> impl Iterator<Item = &Value> {
    body.walk().flat_map(|it| &it.results).chain(&cond.params).chain(&body.params)
}

impl Codegen<'_, '_> {
    pub(super) fn copy_invariants(&mut self, repeat: &While) -> Originals {
        let While { cond, body, .. } = repeat;
        if !is_innermost(repeat) {
            return Originals(vec![]);
        }
        let is_exclusive = |value: &&Value| self.unit.exclusive.contains_key(value);
        let mut values = Vec::from_iter(own_values(repeat).filter(is_exclusive));
        values.extend(cond.captures.iter().chain(&body.captures));
        values.sort_unstable();
        values.dedup();
        let (mut copies, mut originals) = (FxHashMap::default(), vec![]);
        for &value in values {
            let Some(original) = self.place_of(value).cloned() else { continue };
            let copy = self.copied(&original, &mut copies);
            self.place_of(value).into_iter().for_each(|place| *place = copy.clone());
            originals.push((value, original));
        }
        Originals(originals)
    }

    pub(super) fn restore_invariants(&mut self, repeat: &While, originals: Originals) {
        // Another version of the loop may follow, and must find nothing of this one.
        if is_innermost(repeat) {
            own_values(repeat).for_each(|it| self.unit.bindings[it.index()] = None);
        }
        for (value, original) in originals.0 {
            self.place_of(value).into_iter().for_each(|place| *place = original.clone());
        }
    }

    /// The same number, in a value that the allocator cannot merge with the original. Without the
    /// optimiser these stay instructions, and their results may be in any register.
    fn fresh(&mut self, x: clif::Value) -> clif::Value {
        match self.b.func.dfg.value_type(x) {
            WORD => self.b.ins().imul_imm_s(x, 1),
            ty if ty.is_float() => self.b.ins().bor(x, x),
            _ => x,
        }
    }

    /// Parts the scalars that go into an innermost loop, or come out of it, from those inside.
    pub(super) fn copy_carries(&mut self, repeat: &While, carries: &mut [Repr]) {
        for carry in carries.iter_mut().filter(|_| is_innermost(repeat)) {
            if let Repr::Dense(Dense { storage: Storage::Registers(scalars), .. }) = carry
                && let [x] = &mut scalars[..]
                && !matches!(self.definition(*x), Some(InstructionData::UnaryImm { .. }))
            {
                // A sum is quicker than a product, and no carry is part of an address yet.
                let is_word = self.b.func.dfg.value_type(*x) == WORD;
                *x = if is_word { self.b.ins().iadd_imm_s(*x, 0) } else { self.fresh(*x) };
            }
        }
    }

    /// What a value is bound to, or will be if it is an exclusive buffer.
    fn place_of(&mut self, value: Value) -> Option<&mut Dense> {
        match &mut self.unit.bindings[value.index()] {
            Some(super::Binding { repr: Repr::Dense(dense), .. }) => Some(dense),
            _ => self.unit.exclusive.get_mut(&value),
        }
    }

    fn copied(&mut self, dense: &Dense, copies: &mut FxHashMap<clif::Value, clif::Value>) -> Dense {
        let (mut copy, is_exclusive) = (dense.clone(), self.is_exclusive(dense));
        let mut renew = |word: &mut clif::Value| {
            if self.b.func.dfg.value_type(*word) == WORD || dense.dims.is_empty() {
                *word = *copies.entry(*word).or_insert_with(|| self.fresh(*word));
            }
        };
        for dim in &mut copy.dims {
            if let Extent::Dynamic(word) = dim {
                renew(word);
            }
        }
        match &mut copy.storage {
            Storage::Registers(scalars) => scalars.iter_mut().for_each(renew),
            Storage::Memory { data, .. } => {
                renew(data);
                self.exclusive_data.extend(is_exclusive.then_some(*data));
            }
        }
        copy
    }
}
