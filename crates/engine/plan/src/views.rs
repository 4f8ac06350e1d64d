//! Finds the parts of buffers that are read and done with before anything is updated in place.
//!
//! A view that is alive when its buffer is updated makes the update copy the whole, so other parts of
//! such a buffer are copied out.

use anabranch_ir::{Effects, Inst, Op, Prim, Program, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn brief_views(program: &Program) -> FxHashSet<Value> {
    let bodies = program.functions().map(|(_, function)| &function.body);
    let regions = bodies.chain(program.walk().flat_map(|inst| inst.op.regions()));
    regions.flat_map(brief_in).collect()
}

fn brief_in(region: &Region) -> Vec<Value> {
    const NEVER: usize = usize::MAX;
    let mut last_read: FxHashMap<Value, usize> =
        region.results.iter().map(|&result| (result, NEVER)).collect();
    let (mut next_update, mut brief) = (NEVER, vec![]);
    for (position, inst) in region.insts.iter().enumerate().rev() {
        let own = inst.results.first().and_then(|result| last_read.get(result)).copied();
        let until = match &inst.op {
            Op::Fused(_) => position,
            Op::Prim(Prim::MatMul { .. } | Prim::Conv(_) | Prim::Softmax { .. }, _) => position,
            Op::Prim(Prim::Reshape | Prim::Gather(_) | Prim::Slice { .. }, _) => {
                brief.extend(own.filter(|&end| end < next_update).map(|_| inst.results[0]));
                own.unwrap_or(position)
            }
            _ => NEVER,
        };
        for used in inst.op.uses() {
            last_read.entry(used).and_modify(|end| *end = until.max(*end)).or_insert(until);
        }
        if may_update(inst) {
            next_update = position;
        }
    }
    brief
}

fn may_update(inst: &Inst) -> bool {
    match &inst.op {
        Op::Prim(prim, _) => prim.info().in_place || inst.effects.intersects(Effects::WRITES),
        Op::Fused(_) => false,
        // A branch without results is a check.
        Op::Case(_) if inst.results.is_empty() => inst.effects.intersects(Effects::WRITES),
        _ => true,
    }
}
