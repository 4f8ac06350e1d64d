//! Fusion: wraps each group of instructions that can run as one loop nest in an `Op::Fused`.
//!
//! A group is elementwise arithmetic over one shape, the reductions and concatenations of it, and
//! the slices, pads and broadcasts that feed it. No arithmetic is regrouped. Instructions move only
//! past others without effects, so at most it changes which of two failures is reported.

mod roles;
mod schedule;

use anabranch_ir::{Builder, Inst, Op, Pass, Prim, Program, Rebuilder, Region, Value, rebuild};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

use roles::Role;
use schedule::Step;

/// What a back end can put in a kernel.
#[derive(Clone, Copy)]
pub struct Target {
    /// Tensors of at most this many elements are better off outside kernels.
    pub small: usize,
    /// Whether kernels have this instruction's dtypes and, if it is arithmetic, its operation.
    pub supports: fn(&Program, &Inst) -> bool,
}

/// Rebuilds `program` with its kernels marked.
pub fn fuse(program: &Program, builder: Builder, target: Target) -> Result<Program> {
    rebuild(program, builder, &mut Fusion { target })
}

struct Fusion {
    target: Target,
}

impl<'p> Pass<'p> for Fusion {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        match inst.op {
            Op::Fused(_) => r.copy(&mut (), b, inst),
            _ => r.copy(self, b, inst),
        }
    }

    fn insts(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, region: &'p Region) -> Result<()> {
        let roles = roles::roles(r.old, region, &self.target);
        let steps = schedule::schedule(r.old, region, &roles);
        let mut last_use: FxHashMap<Value, usize> = FxHashMap::default();
        for (number, step) in steps.iter().enumerate() {
            let uses = step.insts().iter().flat_map(|&it| region.insts[it].op.uses());
            last_use.extend(uses.map(|value| (value, number)));
        }
        last_use.extend(region.results.iter().map(|&value| (value, steps.len())));

        for (number, step) in steps.iter().enumerate() {
            let insts = step.insts().iter().map(|&it| &region.insts[it]);
            if let Step::Plain(position) = step {
                r.inst(self, b, &region.insts[*position])?;
                continue;
            }
            let owned = step.insts().iter().filter(|&&it| roles[it] != Role::Inlined);
            let mut results: Vec<_> = owned.map(|&it| region.insts[it].results[0]).collect();
            results.retain(|result| last_use.get(result).is_some_and(|&last| last > number));
            let kernel = b.region(&[], results.len(), |b, _| {
                insts.clone().try_for_each(|inst| r.inst(&mut (), b, inst))?;
                r.values(b, &results)
            })?;
            b.set_origin(
                insts.clone().next_back().map(|inst| inst.origin.clone()).unwrap_or_default(),
            );
            r.bind(&results, &b.fused(kernel));
        }
        Ok(())
    }
}

impl Step {
    fn insts(&self) -> &[usize] {
        match self {
            Self::Plain(position) => std::slice::from_ref(position),
            Self::Kernel(positions) => positions,
        }
    }
}

/// The axes that a primitive reduces, if it is a reduction.
pub(crate) fn reduced_axes(prim: &Prim) -> Option<&[usize]> {
    match prim {
        Prim::Reduce { axes, .. } => Some(axes),
        Prim::ArgReduce { axis, .. } => Some(std::slice::from_ref(axis)),
        _ => None,
    }
}
