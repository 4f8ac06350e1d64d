//! Lets a kernel write its result where the next instruction would copy it.
//!
//! ```text
//! %new = fused { add(%row, %step) }
//! %y2 = update_slice<set, axis=0>(%y, %new, %start)
//! ```

use std::cell::LazyCell;

use anabranch_ir::{Combine, Inst, Op, Prim, Program, Value};
use anabranch_plan::Nest;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use rustc_hash::FxHashMap;

use super::dense::{Dense, Storage};
use super::extent::{Extent, Extents};
use super::{Codegen, WORD};

#[derive(Clone, Copy)]
pub struct Destination {
    vector: Value,
    start: Value,
}

/// The destination of each kernel's only result, if that goes straight into a vector.
pub fn destinations(program: &Program) -> FxHashMap<Value, Destination> {
    let updates = |inst: &Inst| match &inst.op {
        Op::Prim(Prim::UpdateSlice { axis: 0, stride: 1, combine: Combine::Set }, args) => {
            (program.ty(args[0]).rank() == Some(1)).then_some(args[1])
        }
        _ => None,
    };
    let reshapes = |inst: &Inst| match &inst.op {
        Op::Prim(Prim::Reshape, args) => Some(args[0]),
        _ => None,
    };
    let mut found = FxHashMap::default();
    for region in program.walk().flat_map(|inst| inst.op.regions()) {
        let uses = LazyCell::new(|| {
            let (mut counts, all) =
                (FxHashMap::default(), region.insts.iter().flat_map(|it| it.op.uses()));
            all.chain(region.results.clone()).for_each(|it| *counts.entry(it).or_insert(0) += 1);
            counts
        });
        for (at, update) in region.insts.iter().enumerate() {
            let (Some(mut part), Op::Prim(_, args)) = (updates(update), &update.op) else {
                continue;
            };
            for inst in region.insts[..at].iter().rev() {
                if inst.results[..] != [part] || uses[&part] != 1 {
                    break;
                } else if matches!(inst.op, Op::Fused(_)) {
                    found.insert(part, Destination { vector: args[0], start: args[2] });
                }
                let Some(inner) = reshapes(inst) else { break };
                part = inner;
            }
        }
    }
    found
}

impl Codegen<'_, '_> {
    /// Memory for `result`: its destination if the loop has that to itself and the kernel reads none of
    /// it too late, and else a new block.
    pub(super) fn destination(
        &mut self,
        result: Value,
        dims: &Extents,
        nest: &Nest,
        inputs: &[Dense],
    ) -> Option<Dense> {
        let Destination { vector, start } = self.destination_of(result)?;
        let (to, start, len) = (self.dense(vector), self.index(start)?, self.product(dims));
        let own = self.own_part(vector);
        let mut conditions = Vec::from(self.lies_in([start, len], own));
        let (first, bytes) =
            (self.element_address(&to, start), self.times(len, to.dtype.size().into()));
        let (first, end) = (Extent::Dynamic(first), self.plus(Extent::Dynamic(first), bytes));
        for (number, input) in inputs.iter().enumerate() {
            // Whatever has a block of its own is no part of an exclusive buffer.
            let Storage::Memory { block, data } = input.storage else { continue };
            if block == self.context && input.dtype == to.dtype {
                let (data, bytes) = (Extent::Dynamic(data), self.byte_count(input));
                let after = self.plus(data, bytes);
                let [is_below, is_above] = [(after, first), (end, data)]
                    .map(|(a, b)| self.holds(a, IntCC::UnsignedLessThanOrEqual, b));
                let mut is_safe = self.either(is_below, is_above);
                if nest.loops.can_overwrite(number, 0) {
                    let is_in_step = self.equal(data, first);
                    is_safe = self.either(is_safe, is_in_step);
                }
                conditions.push(is_safe);
            }
        }
        let (holds, first) = (self.all_hold(&conditions)?, self.word(first));
        let (apart, done) = (self.b.create_block(), self.b.create_block());
        self.b.ins().brif(holds, done, &[self.context.into(), first.into()], apart, &[]);
        self.b.switch_to_block(apart);
        let new = self.allocate(to.dtype, dims.clone());
        let (block, data) = self.memory(&new);
        self.b.ins().jump(done, &[block.into(), data.into()]);
        let [block, data] = [WORD; 2].map(|ty| self.b.append_block_param(done, ty));
        self.b.switch_to_block(done);
        Some(Dense { storage: Storage::Memory { block, data }, ..new })
    }

    pub(super) fn destination_of(&mut self, result: Value) -> Option<Destination> {
        let destination = *self.unit.destinations.get(&result)?;
        let vector = self.dense(destination.vector);
        (self.is_exclusive(&vector) && !self.in_registers(result)).then_some(destination)
    }
}
