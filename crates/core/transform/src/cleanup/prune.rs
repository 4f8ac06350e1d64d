//! Drops what nothing needs: instructions, loop carries, the results of cases, and the parameters
//! and results of functions other than the entry.
//!
//! A `keep` survives only on an unread value that may fail, and then directly after it.

use anabranch_interp::builder;
use anabranch_ir::{Builder, FunctionId, Inst, Op, Pass, Prim, Program, Rebuilder, Value, Values};
use anabranch_tensor::Result;

use super::liveness::{Liveness, Need};
use crate::regions::{inline_for, loop_for, pick, positions};

pub fn prune(program: &Program) -> Result<Program> {
    let mut pass =
        Prune { live: Liveness::new(program), functions: vec![None; program.functions().len()] };
    let mut b = builder();
    let entry = pass.function(&mut Rebuilder::new(program), &mut b, program.entry)?;
    b.finish(entry)
}

struct Prune {
    live: Liveness,
    functions: Vec<Option<FunctionId>>,
}

impl Prune {
    fn read(&self, values: &[Value]) -> Vec<usize> {
        positions(values, |value| self.live.need(value) == Need::Content)
    }

    /// The positions of the parameters and results that a function keeps. A result stays if its
    /// value is computed anyway, whether or not a caller reads it.
    fn signature(&self, program: &Program, id: FunctionId) -> [Vec<usize>; 2] {
        let body = &program.function(id).body;
        [self.read(&body.params), self.read(&body.results)]
    }

    fn function(
        &mut self,
        r: &mut Rebuilder,
        b: &mut Builder,
        id: FunctionId,
    ) -> Result<FunctionId> {
        if let Some(new) = self.functions[id.index()] {
            return Ok(new);
        }
        let (old, [params, results]) = (r.old.function(id), self.signature(r.old, id));
        let params = pick(&old.body.params, &params);
        let result_types: Vec<_> = results.iter().map(|&i| old.result_types[i].clone()).collect();
        let new = b.declare(&old.name, &r.old_types(&params), &result_types);
        self.functions[id.index()] = Some(new);
        b.define(new, |b, args| {
            r.bind(&params, args);
            inline_for(self, r, b, &old.body, &results)
        })?;
        Ok(new)
    }
}

impl<'p> Pass<'p> for Prune {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        if !self.live.runs(inst) {
            return Ok(());
        }
        match &inst.op {
            Op::Case(case) => {
                let (selector, kept) = (r.value(b, case.selector)?, self.read(&inst.results));
                let results = b.case(selector, case.branches.len(), kept.len(), |b, i| {
                    inline_for(self, r, b, &case.branches[i], &kept)
                })?;
                r.bind(&pick(&inst.results, &kept), &results);
            }
            Op::While(repeat) => {
                let kept = self.read(&inst.results);
                let hint = r.old_types(&pick(&inst.results, &kept));
                loop_for(self, r, b, (inst, repeat), &kept, &hint)?;
            }
            Op::Call(id, args) => {
                let [params, results] = self.signature(r.old, *id);
                let (args, id) = (r.values(b, &pick(args, &params))?, self.function(r, b, *id)?);
                r.bind(&pick(&inst.results, &results), &b.call(id, &args)?);
            }
            Op::Fused(region) => {
                let kept = self.read(&inst.results);
                let region =
                    b.region(&[], kept.len(), |b, _| inline_for(self, r, b, region, &kept))?;
                r.bind(&pick(&inst.results, &kept), &b.fused(region));
            }
            Op::Prim(..) if inst.effects.is_removable() && self.read(&inst.results).is_empty() => {
                r.copy(self, b, inst)?;
                let unread: Values = r.values(b, &inst.results)?;
                b.emit(Prim::Keep, &unread)?;
            }
            Op::Prim(..) | Op::Derivative(_) | Op::CustomGradient(_) => r.copy(self, b, inst)?,
        }
        Ok(())
    }
}
