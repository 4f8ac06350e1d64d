//! Calls: inlined where that does not multiply the program, and otherwise made to one function for
//! each plan and list of argument types.

use anabranch_graph::Node;
use anabranch_ir::{Builder, FunctionId, MAX_NESTING, Origin, Type, Value, Values};
use anabranch_tensor::{DeviceName, Result, err};

use super::plan::{Plan, PlanId, Step};
use super::trace::Importer;

/// A function is inlined no more often than this, unless it is named as many times.
const MAX_COPIES: usize = 16;
/// The most nodes that the copies of one function may add.
const MAX_ADDED_NODES: usize = 50_000;
/// The argument types of a function stop being told apart after this many instances.
const MAX_INSTANCES: usize = 8;

/// Decides which plans are not inlined. `finished` has each plan after those that it calls.
pub(super) fn choose_outlined(plans: &mut [Plan], finished: &[PlanId]) {
    let (mut copies, mut sites) = (vec![0usize; plans.len()], vec![0usize; plans.len()]);
    let mut placed = vec![false; plans.len()];
    for &id in finished {
        let mut callees = plans[id].steps.iter().flat_map(|step| &step.callees);
        placed[id] = plans[id].nodes().any(is_placed) || callees.any(|&callee| placed[callee]);
    }
    for &id in finished.iter().rev() {
        let added = copies[id].saturating_sub(1).saturating_mul(plans[id].steps.len());
        // A call runs whole on one device, so placing its nodes is worth more copies.
        let is_common = copies[id] > MAX_COPIES.max(sites[id]) && !placed[id];
        let multiplies = is_common || added > MAX_ADDED_NODES;
        plans[id].outlined = plans[id].recursive || (multiplies && added > 0);
        let own = if plans[id].outlined { 1 } else { copies[id].max(1) };
        for callee in
            plans[id].steps.iter().flat_map(|step| step.callees.iter().chain(&step.gradient))
        {
            copies[*callee] = copies[*callee].saturating_add(own);
            sites[*callee] += 1;
        }
    }
}

/// Whether a node names more than the first CPU, which many do without meaning much by it.
fn is_placed(node: &Node) -> bool {
    node.device.parse().is_ok_and(|DeviceName { job, task, kind, index, .. }| {
        job.is_some_and(|job| job != "localhost")
            || task.max(index) > Some(0)
            || kind.is_some_and(|kind| kind != "CPU")
    })
}

struct Instance {
    plan: PlanId,
    params: Vec<Type>,
    /// Holds the device of the calls, which the body inherits.
    origin: Origin,
    function: FunctionId,
    unfinished: bool,
}

/// The functions of the program so far, oldest first.
#[derive(Default)]
pub(super) struct Instances(Vec<Instance>);

impl Importer<'_> {
    /// Calls or inlines the function that a step names.
    pub(super) fn call_step(
        &mut self,
        b: &mut Builder,
        step: &Step,
        args: &[Value],
    ) -> Result<Values> {
        // Nesting is limited between two calls, so inlining must not take a graph past the limit.
        if self.depth > MAX_NESTING / 4 {
            return self.call_outlined(b, step.callees[0], args);
        }
        self.call(b, step.callees[0], args)
    }

    pub(super) fn call(&mut self, b: &mut Builder, plan: PlanId, args: &[Value]) -> Result<Values> {
        match self.source.plans[plan].outlined {
            true => self.call_outlined(b, plan, args),
            false => self.trace(b, plan, args),
        }
    }

    fn call_outlined(&mut self, b: &mut Builder, plan: PlanId, args: &[Value]) -> Result<Values> {
        let mut params = b.types(args);
        let ours = || self.instances.0.iter().filter(|instance| instance.plan == plan);
        // Types that change from one level of recursion to the next must settle.
        let crowded = ours().count() >= MAX_INSTANCES;
        if let Some(earlier) = ours().rfind(|instance| instance.unfinished || crowded) {
            params = params.iter().zip(&earlier.params).map(|(a, b)| a.join(b)).collect();
        }
        let fits =
            |it: &&Instance| it.params == params && it.origin.device() == b.origin().device();
        let function = match ours().find(fits) {
            Some(instance) => instance.function,
            None => self.define(b, plan, params)?,
        };
        let mut results = b.call(function, args)?;
        let plan = &self.source.plans[plan];
        for (i, result) in results.iter_mut().enumerate().filter(|(i, _)| !plan.wanted[*i]) {
            *result = plan.forwards[i].map_or_else(|| self.undefined(b), |arg| args[arg]);
        }
        Ok(results)
    }

    /// A recursive function is first taken to give nothing, and is traced again with wider result
    /// types until they hold what it gives.
    fn define(&mut self, b: &mut Builder, id: PlanId, params: Vec<Type>) -> Result<FunctionId> {
        let plan = &self.source.plans[id];
        let first = if plan.recursive { Type::Never } else { Type::Any };
        let mut declared = vec![first; plan.wanted.len()];
        let position = self.instances.0.len();
        let inner = Origin::default().on(b.origin().device().unwrap_or_default());
        loop {
            let function = b.declare(plan.function.name(), &params, &declared);
            let (params, origin) = (params.clone(), inner.clone());
            self.instances.0.push(Instance {
                plan: id,
                params,
                origin,
                function,
                unfinished: true,
            });
            let mut wider = declared.clone();
            let scope = std::mem::replace(&mut self.scope, format!("{}/", plan.function.name()));
            let (hints, depth) = (std::mem::take(&mut self.hints), std::mem::take(&mut self.depth));
            let origin = b.set_origin(inner.clone());
            let defined = b.define(function, |b, args| {
                let results = self.trace(b, id, args)?;
                wider = declared.iter().zip(&results).map(|(ty, &r)| ty.join(b.ty(r))).collect();
                match wider == declared {
                    true => Ok(results),
                    false => Err(err!(Internal, "a discarded function ran").only_if_reached()),
                }
            });
            b.set_origin(origin);
            (self.scope, self.hints, self.depth) = (scope, hints, depth);
            defined?;
            if wider == declared {
                self.instances.0[position].unfinished = false;
                return Ok(function);
            }
            self.instances.0.truncate(position);
            declared = wider;
        }
    }
}
