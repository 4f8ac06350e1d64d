//! What of each function must run, and in which order. This depends on no shapes, so it is worked
//! out once for all the programs imported from one graph.
//!
//! A function goes in with the results that are wanted of it. A [`Plan`] comes out, with one for
//! each function that it reaches. Every effect that TensorFlow would keep is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_graph::{Attrs, FuncRef, Function, Library, Node, NodeId, Port};
use anabranch_ir::deeper;
use anabranch_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::callees::{Structure, callees, structure};
use super::schedule::schedule;
use super::variables::only_reads;
use crate::{is_supported, unsupported_within};

pub(super) type PlanId = usize;

/// A flag for each output or result. Those past the end are false.
pub(super) type Wanted = SmallVec<[bool; 8]>;

#[derive(Default)]
pub(super) struct Plan {
    pub function: Arc<Function>,
    pub wanted: Wanted,
    pub steps: Vec<Step>,
    /// The tensors by which a gradient is taken.
    pub watched: FxHashSet<Port>,
    /// The argument that each result is an unchanged copy of, if any.
    pub forwards: Vec<Option<usize>>,
    /// Whether each argument is used. Empty while the plan is being made.
    used_args: Vec<bool>,
    pub recursive: bool,
    /// Whether calls stay calls, instead of being inlined.
    pub outlined: bool,
}

impl Plan {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.steps.iter().map(|step| &self.function.body[step.node])
    }
}

pub(super) struct Step {
    pub node: NodeId,
    /// Whether the node runs only because of a control edge, so that nothing else keeps it.
    pub keep: bool,
    pub callees: SmallVec<[PlanId; 2]>,
    /// The node's own gradient function, or the library's for the function that it calls.
    pub gradient: Option<PlanId>,
}

#[derive(Clone, Default)]
struct Demand {
    reached: bool,
    outputs: Wanted,
    consumed: bool,
    kept: bool,
}

impl Demand {
    fn want(&mut self, output: usize) {
        self.reached = true;
        self.outputs.resize(self.outputs.len().max(output + 1), false);
        self.outputs[output] = true;
    }
}

pub(super) struct Planner<'a> {
    library: &'a Library,
    pub plans: Vec<Plan>,
    known: FxHashMap<(*const Function, Wanted, bool), PlanId>,
    unfinished: FxHashSet<PlanId>,
    /// Each plan after those that it calls, recursion apart.
    pub finished: Vec<PlanId>,
    /// A node for each op that cannot run.
    pub unsupported: BTreeMap<String, String>,
    /// Whether gradient functions are planned too.
    with_gradients: bool,
    pub differentiates: bool,
    pub adds_gradient: bool,
    pub meets_override: bool,
}

impl<'a> Planner<'a> {
    pub fn new(library: &'a Library, with_gradients: bool) -> Self {
        Self {
            library,
            plans: vec![],
            known: FxHashMap::default(),
            unfinished: FxHashSet::default(),
            finished: vec![],
            unsupported: BTreeMap::new(),
            with_gradients,
            differentiates: false,
            adds_gradient: false,
            meets_override: false,
        }
    }

    /// Plans the `wanted` results (or all). Unless it is `lowered`, which makes it part of the
    /// caller's graph, a function also runs each stateful node.
    pub fn plan(
        &mut self,
        function: Arc<Function>,
        wanted: Option<&Wanted>,
        lowered: bool,
    ) -> Result<PlanId> {
        let is_wanted = |i: usize| wanted.is_none_or(|wanted| wanted.get(i) == Some(&true));
        let wanted: Wanted = (0..function.results.len()).map(is_wanted).collect();
        let key = (Arc::as_ptr(&function), wanted.clone(), lowered);
        if let Some(&id) = self.known.get(&key) {
            self.plans[id].recursive |= self.unfinished.contains(&id);
            return Ok(id);
        }
        let id = self.plans.len();
        self.plans.push(Plan { function, wanted, ..Plan::default() });
        self.known.insert(key, id);
        self.unfinished.insert(id);
        deeper(|| self.fill(id, lowered))?;
        self.unfinished.remove(&id);
        self.finished.push(id);
        Ok(id)
    }

    fn fill(&mut self, id: PlanId, lowered: bool) -> Result<()> {
        let function = self.plans[id].function.clone();
        let graph = &function.body;
        let mut demands = vec![Demand::default(); graph.len()];
        for (port, _) in function.results.iter().zip(&self.plans[id].wanted).filter(|r| *r.1) {
            demands[port.node.index()].want(port.index);
            demands[port.node.index()].consumed = true;
        }
        for control in &function.control_results {
            (demands[control.index()].reached, demands[control.index()].kept) = (true, true);
        }
        let (mut steps, mut watched) = (vec![], FxHashSet::default());
        for node_id in schedule(graph, self.library)?.into_iter().rev() {
            let (node, demand) = (&graph[node_id], demands[node_id.index()].clone());
            if node.op == "_Arg" || !(demand.reached || (!lowered && self.has_effect(node))) {
                continue;
            }
            let step = self.step(node_id, node, &demand).map_err(|error| error.at(&node.name))?;
            // An identity that only orders other nodes passes that role on to its input.
            let orders = step.keep && node.op == "Identity";
            for (position, port) in node.inputs.iter().enumerate() {
                if self.uses_input(node, &step, position) {
                    let source = &mut demands[port.node.index()];
                    source.want(port.index);
                    *(if orders { &mut source.kept } else { &mut source.consumed }) = true;
                }
            }
            for control in &node.controls {
                (demands[control.index()].reached, demands[control.index()].kept) = (true, true);
            }
            if structure(node, self.library) == Some(Structure::Gradient) {
                watched.extend(super::gradient::operands(node, &node.inputs)?[1]);
            }
            steps.push(step);
        }
        steps.reverse();
        let forwards = self.forwards(&function, &steps);
        let plan = &mut self.plans[id];
        plan.used_args = function.args.iter().map(|arg| demands[arg.index()].reached).collect();
        (plan.steps, plan.watched, plan.forwards) = (steps, watched, forwards);
        Ok(())
    }

    fn step(&mut self, id: NodeId, node: &Node, demand: &Demand) -> Result<Step> {
        let keep = demand.kept && !demand.consumed;
        let mut step = Step { node: id, keep, callees: SmallVec::new(), gradient: None };
        self.meets_override |= node.gradient_override().is_some();
        let Some(structure) = structure(node, self.library) else {
            if self.with_gradients
                && let Some(bound) = node.bound_gradient()?
            {
                let function = self.library.instantiate(&bound.function)?;
                step.gradient = Some(self.plan(function, None, false)?);
            }
            self.check_supported(&node.op, node);
            return Ok(step);
        };
        let lowered = is_lowered(node);
        let functions = callees(node, structure, self.library)?;
        let mut wanted = (!keep).then_some(&demand.outputs);
        match structure {
            Structure::While | Structure::For | Structure::Dataset | Structure::Xla => {
                wanted = None
            }
            Structure::Gradient => (self.differentiates, self.adds_gradient) = (true, true),
            Structure::SymbolicGradient => {
                (self.differentiates, wanted) = (true, None);
                if functions.is_empty() {
                    self.check_supported(&node.get::<&FuncRef>("f")?.name, node);
                }
            }
            Structure::Dataflow => {
                self.check_dataflow(node)?;
            }
            _ => {}
        }
        if self.with_gradients
            && matches!(structure, Structure::Call | Structure::SymbolicGradient)
            && let Some(gradient) = super::callees::library_gradient(node, self.library)?
        {
            (step.gradient, wanted) = (Some(self.plan(gradient, None, false)?), None);
        }
        for function in functions {
            let lowered = lowered || is_from_dataflow(&function.attrs);
            step.callees.push(self.plan(function, wanted, lowered)?);
        }
        Ok(step)
    }

    fn check_supported(&mut self, op: &str, node: &Node) {
        if !is_supported(op) {
            // Nodes are visited last to first, and the first is the one to name.
            self.unsupported.insert(op.into(), node.name.clone());
        }
        let within = unsupported_within(op, &node.attrs).into_iter();
        self.unsupported.extend(within.map(|what| (what, node.name.clone())));
    }

    fn check_dataflow(&mut self, node: &Node) -> Result<()> {
        let function = self.library.instantiate(node.get("f")?)?;
        for (id, inner) in function.body.iter() {
            if !inner.is_dataflow() && inner.op != "_Arg" {
                self.step(id, inner, &Demand { kept: true, ..Demand::default() })?;
            }
        }
        Ok(())
    }

    /// Pruning reaches through a choice that is marked for lowering to the operands behind it.
    fn uses_input(&self, node: &Node, step: &Step, position: usize) -> bool {
        let chooses =
            || matches!(structure(node, self.library), Some(Structure::If | Structure::Case));
        let uses =
            |&callee: &PlanId| self.plans[callee].used_args.get(position - 1) != Some(&false);
        step.callees.is_empty()
            || position == 0
            || !(chooses() && is_lowered(node))
            || step.callees.iter().any(uses)
    }

    fn has_effect(&self, node: &Node) -> bool {
        let stateful = self.library.signature(&node.op).is_some_and(|op| op.is_stateful);
        stateful && !only_reads(&node.op)
    }

    fn forwards(&self, function: &Function, steps: &[Step]) -> Vec<Option<usize>> {
        let mut copies: FxHashMap<Port, usize> =
            function.args.iter().enumerate().map(|(i, arg)| (arg.out(0), i)).collect();
        for step in steps {
            let node = &function.body[step.node];
            let forwards = |callee: usize| &self.plans[step.callees[callee]].forwards;
            let sources: Vec<Option<usize>> = match structure(node, self.library) {
                _ if self.with_gradients && node.gradient_override().is_some() => continue,
                None if matches!(&*node.op, "Identity" | "RefIdentity" | "IdentityN") => {
                    (0..node.inputs.len()).map(Some).collect()
                }
                Some(Structure::While) => {
                    forwards(1).iter().enumerate().map(|(i, arg)| arg.filter(|&a| a == i)).collect()
                }
                Some(Structure::Call) if step.gradient.is_none() && node.op != "RemoteCall" => {
                    forwards(0).clone()
                }
                Some(Structure::If | Structure::Case) => {
                    let agreed = |i: usize, arg: usize| {
                        (1..step.callees.len()).all(|b| forwards(b).get(i) == Some(&Some(arg)))
                    };
                    let first = forwards(0).iter().enumerate();
                    first.map(|(i, arg)| arg.filter(|&a| agreed(i, a)).map(|a| a + 1)).collect()
                }
                _ => continue,
            };
            for (output, source) in sources.into_iter().enumerate() {
                let arg = source.and_then(|input| copies.get(node.inputs.get(input)?).copied());
                copies.extend(arg.map(|arg| (step.node.out(output), arg)));
            }
        }
        function.results.iter().map(|port| copies.get(port).copied()).collect()
    }
}

pub(super) fn is_lowered(node: &Node) -> bool {
    node.attrs.get("_lower_using_switch_merge") == Some(&true.into())
}

pub(super) fn is_from_dataflow(attrs: &Attrs) -> bool {
    attrs.get("_from_dataflow").is_some()
}
