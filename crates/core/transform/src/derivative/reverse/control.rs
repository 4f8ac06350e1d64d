//! The backward sweep through branches, loops, calls and custom gradients.

use anabranch_ir::{
    Builder, Case, CustomGradient, FunctionId, Inst, Op, Region, Type, Value, Values, While,
};
use anabranch_tensor::{Result, bail};
use rustc_hash::FxHashSet;

use super::plan::{Layout, Plan};
use super::record::read_tape;
use super::{Sweep, stand_in, stand_ins};
use crate::derivative::expr::of;
use crate::regions::pick;

/// The values whose cotangents a backward loop carries.
pub struct Carried {
    /// Positions among the forward loop's carries.
    positions: Vec<usize>,
    captured: Values,
}

impl<'p> Sweep<'_, 'p> {
    pub(super) fn pull_back(&mut self, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        match &inst.op {
            Op::Prim(prim, args) => self.prim(b, inst, prim, args),
            Op::Case(case) => self.case(b, inst, case),
            Op::While(repeat) => self.repeat(b, inst, repeat),
            Op::Call(id, args) => self.call(b, inst, *id, args),
            Op::CustomGradient(custom) => self.custom(b, inst, custom),
            Op::Derivative(_) | Op::Fused(_) => bail!(Internal, "cannot differentiate this region"),
        }
    }

    /// The values on the path that `regions` capture, one for each root.
    fn captured(&self, regions: &[Region]) -> Values {
        let (captures, mut seen) = (regions.iter().flat_map(|r| &r.captures), FxHashSet::default());
        captures.copied().filter(|&x| self.path.has(x) && seen.insert(self.path.root(x))).collect()
    }

    fn tangent_types(&self, xs: &[Value]) -> Vec<Type> {
        xs.iter().map(|&x| self.old.ty(x).tangent()).collect()
    }

    fn forget(&mut self, xs: &[Value]) {
        for &x in xs {
            self.cotangents.remove(&self.path.root(x));
            self.pieces.remove(&self.path.root(x));
        }
    }

    fn case(&mut self, b: &mut Builder, inst: &'p Inst, case: &'p Case) -> Result<()> {
        let mut selector = self.value(b, case.selector)?;
        if self.plan.is_none() {
            selector = stand_in(b, self.old.ty(case.selector))?;
        }
        let captured = self.captured(&case.branches);
        let mut known =
            |xs: &[Value]| -> Result<Vec<_>> { xs.iter().map(|&x| self.cotangent(b, x)).collect() };
        let (before, incoming) = (known(&captured)?, known(&inst.results)?);
        let after = b.case(selector, case.branches.len(), captured.len(), |b, i| {
            let branch = &case.branches[i];
            if let Some(plan) = self.plan {
                let (construct, key) = (plan.construct(inst), inst.results[0]);
                let own = Values::from_slice(&self.residuals[&key][construct.range(i)]);
                self.restore(b, &construct.layouts[i], &own)?;
            }
            self.forget(&captured);
            let so_far = captured.iter().zip(&before);
            for (&x, cotangent) in so_far.chain(branch.results.iter().zip(&incoming)) {
                cotangent.map_or(Ok(()), |cotangent| self.add(b, x, cotangent))?;
            }
            self.backward(b, &branch.insts)?;
            self.cotangents_or_zeros(b, &captured)
        })?;
        self.set_all(b, &captured, &after)
    }

    fn repeat(&mut self, b: &mut Builder, inst: &'p Inst, repeat: &'p While) -> Result<()> {
        let body = &repeat.body;
        let positions = self.path.positions(&body.params);
        let carried = Carried { positions, captured: self.captured(std::slice::from_ref(body)) };
        let ends = [&pick(&inst.results, &carried.positions)[..], &carried.captured].concat();
        let (inits, hint) = (self.cotangents_or_zeros(b, &ends)?, self.tangent_types(&ends));
        let limit = repeat.checkpoints.or(self.span.derivative.checkpoints);
        let finals = match (self.plan, limit) {
            (None, _) => {
                if limit.is_some() {
                    self.values(b, &body.captures)?;
                }
                let carries = stand_ins(b, &hint)?;
                b.region(&[], hint.len(), |b, _| self.trip(b, body, &carried, &carries))?;
                carries
            }
            (Some(plan), None) => {
                let layout = &plan.construct(inst).layouts[0];
                let residuals = self.residuals[&inst.results[0]].clone();
                let (trips, tapes) = (residuals[0], &residuals[1..]);
                let last = (of(trips) - 1.0).build(b)?;
                b.counted_loop(trips, &inits, Some(&hint), |b, step, carries| {
                    let trip = b.sub(last, step)?;
                    let saved = tapes.iter().map(|&tape| read_tape(b, tape, trip));
                    let saved: Values = saved.collect::<Result<_>>()?;
                    self.restore_trip(b, layout, trip, &saved)?;
                    self.trip(b, body, &carried, carries)
                })?
            }
            (Some(plan), Some(limit)) => self.reverse_checkpointed(
                b,
                plan,
                (inst, repeat),
                limit,
                &carried,
                (&inits, &hint),
            )?,
        };
        let (of_carries, of_captured) = finals.split_at(carried.positions.len());
        self.set_all(b, &carried.captured, of_captured)?;
        self.add_all(b, &pick(&repeat.inits, &carried.positions), of_carries)
    }

    /// Like [`restore`](Self::restore), for a loop's body.
    pub(super) fn restore_trip(
        &mut self,
        b: &mut Builder,
        layout: &Layout<'p>,
        trip: Value,
        residuals: &[Value],
    ) -> Result<()> {
        for counter in &layout.counters {
            let (start, step) = (self.r.value(b, counter.start)?, b.int(counter.step));
            let value = ((of(trip) * step).cast(b.dtype(start)?) + start).build(b)?;
            self.r.bind(&[counter.carry], &[value]);
        }
        self.restore(b, layout, residuals)
    }

    /// One trip of a backward loop.
    pub(super) fn trip(
        &mut self,
        b: &mut Builder,
        body: &'p Region,
        Carried { positions, captured }: &Carried,
        carries: &[Value],
    ) -> Result<Values> {
        let (incoming, so_far) = carries.split_at(positions.len());
        self.set_all(b, captured, so_far)?;
        self.add_all(b, &pick(&body.results, positions), incoming)?;
        self.backward(b, &body.insts)?;
        self.cotangents_or_zeros(b, &[&pick(&body.params, positions)[..], captured].concat())
    }

    fn call(&mut self, b: &mut Builder, inst: &Inst, id: FunctionId, args: &[Value]) -> Result<()> {
        let body = &self.old.function(id).body;
        if self.plan.is_none() {
            self.rehearse_function(b, id)?;
        }
        let returned = pick(&inst.results, &self.path.returned(id, body));
        let mut operands = self.cotangents_or_zeros(b, &returned)?;
        let taken = self.path.positions(&body.params);
        let demand = self.plan.map_or(&self.demand, |plan| &plan.demand);
        let threaded: Vec<_> =
            taken.iter().filter(|&&i| demand.threads(id, body.params[i])).collect();
        for &i in threaded {
            operands.push(self.cotangent_or_zeros(b, args[i])?);
            self.forget(&[args[i]]);
        }
        let terms = match self.plan {
            None => stand_ins(b, &self.tangent_types(&pick(&body.params, &taken)))?,
            Some(plan) => {
                operands.extend(self.values(b, &pick(args, plan.passed(id)))?);
                operands.extend_from_slice(&self.residuals[&inst.results[0]]);
                let reversal = self.reversal(b, plan, id)?;
                b.call(reversal, &operands)?
            }
        };
        self.add_all(b, &pick(args, &taken), &terms)
    }

    fn rehearse_function(&mut self, b: &mut Builder, id: FunctionId) -> Result<()> {
        if let Some(&finished) = self.demand.functions.get(&id) {
            self.demand.recursive.extend((!finished).then_some(id));
            return Ok(());
        }
        self.demand.functions.insert(id, false);
        let (params, results) = self.cotangent_types(id);
        let scratch = b.declare("", &params, &results);
        b.define(scratch, |b, incoming| self.function_body(b, id, incoming))?;
        self.demand.functions.insert(id, true);
        Ok(())
    }

    /// For the results of a function, and for its parameters.
    fn cotangent_types(&self, id: FunctionId) -> (Vec<Type>, Vec<Type>) {
        let function = self.old.function(id);
        let returned = self.path.returned(id, &function.body);
        let taken = pick(&function.body.params, &self.path.positions(&function.body.params));
        let incoming = returned.iter().map(|&i| function.result_types[i].tangent());
        (incoming.collect(), self.tangent_types(&taken))
    }

    fn function_body(
        &mut self,
        b: &mut Builder,
        id: FunctionId,
        incoming: &[Value],
    ) -> Result<Values> {
        let body = &self.old.function(id).body;
        self.add_all(b, &pick(&body.results, &self.path.returned(id, body)), incoming)?;
        self.backward(b, &body.insts)?;
        self.cotangents_or_zeros(b, &pick(&body.params, &self.path.positions(&body.params)))
    }

    /// The backward function. It takes the cotangents of the results, the accumulators that it
    /// threads, the arguments that it needs, and the residuals.
    fn reversal(&mut self, b: &mut Builder, plan: &Plan<'p>, id: FunctionId) -> Result<FunctionId> {
        if let Some(&new) = self.reversals.get(&id) {
            return Ok(new);
        }
        let (old, layout) = (self.old.function(id), plan.function(id));
        let threads = |&x: &Value| self.path.has(x) && plan.demand.threads(id, x);
        let threaded: Values = old.body.params.iter().copied().filter(threads).collect();
        let passed = pick(&old.body.params, plan.passed(id));
        let (incoming, results) = self.cotangent_types(id);
        let groups = [
            incoming,
            self.tangent_types(&threaded),
            self.r.old_types(&passed),
            layout.outer_types(),
        ];
        let new = b.declare(&format!("{}_backward", old.name), &groups.concat(), &results);
        self.reversals.insert(id, new);
        b.define(new, |b, params| {
            let (incoming, rest) = params.split_at(groups[0].len());
            let (so_far, rest) = rest.split_at(threaded.len());
            let (args, residuals) = rest.split_at(passed.len());
            self.r.bind(&passed, args);
            self.restore(b, layout, residuals)?;
            self.set_all(b, &threaded, so_far)?;
            self.function_body(b, id, incoming)
        })?;
        Ok(new)
    }

    fn custom(&mut self, b: &mut Builder, inst: &Inst, custom: &'p CustomGradient) -> Result<()> {
        let backward = &custom.backward;
        let mut incoming = self.cotangents_or_zeros(b, &inst.results)?;
        for (cotangent, &param) in incoming.iter_mut().zip(&backward.params) {
            *cotangent = b.refine(*cotangent, self.old.ty(param))?;
        }
        self.values(b, &backward.captures)?;
        let terms = match self.plan {
            None => stand_ins(b, &self.tangent_types(&custom.inputs))?,
            Some(_) => self.r.inline(&mut (), b, backward, &incoming)?,
        };
        self.add_all(b, &custom.inputs, &terms)
    }
}
