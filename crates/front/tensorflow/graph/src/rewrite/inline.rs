//! Copies a function's body into the graph that calls it.
//!
//! The copy runs just when the call would have, and runs what the call would have. Its nodes are
//! named under the caller, and take from its device whatever their own leaves open.

use anabranch_tensor::{Result, merge_devices};

use super::deeper;
use super::editor::{Editor, Workshop, ancestors};
use super::purity::Purity;
use super::region::{self, Callee};
use crate::callees::mentions;
use crate::{Attr, Attrs, Function, Node, NodeId, Port};

/// Where a copy of a function goes.
#[derive(Clone, Copy)]
pub(super) struct CallSite<'a> {
    /// The call or region that the copy is a part of.
    pub origin: NodeId,
    /// Comes between the origin's name and each node's, such as `then/`.
    pub scope: &'a str,
    /// Nodes of the copy that have no inputs wait for this.
    pub gate: Option<NodeId>,
}

/// A copy of a function.
pub(super) struct Copied {
    pub results: Vec<Port>,
    /// The call is over when these and the results are done.
    pub effects: Vec<NodeId>,
}

/// The nodes of a copy whose functions are sure to be copied in their turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Descent {
    Regions,
    RegionsAndCalls,
}

impl Workshop {
    /// Whether a function's body may stand in for a call to it. If so, the budget pays for it.
    pub fn may_copy(&mut self, callee: &Callee) -> bool {
        self.may_copy_with(callee, Descent::RegionsAndCalls)
    }

    /// Like [`may_copy`](Self::may_copy), minding only the recursion that `descent` would meet.
    pub fn may_copy_with(&mut self, callee: &Callee, descent: Descent) -> bool {
        let name = &callee.reference.name;
        !self.library.gradients.contains_key(name)
            && !asks_to_stay_whole(&callee.function.attrs)
            && !self.is_recursive(name, descent)
            && !self.has_stray_dataflow(&callee.function)
            && self.afford(callee.function.body.len())
    }

    /// Whether calls from this function can go on without end: it is on a cycle, or leads to one.
    pub fn is_recursive(&mut self, name: &str, descent: Descent) -> bool {
        let key = (name.to_owned(), descent);
        if let Some(&answer) = self.recursive.get(&key) {
            return answer;
        }
        self.recursive.insert(key.clone(), true);
        let nodes = self.library.ops_of(name).into_iter();
        let is_followed = |op| descent == Descent::RegionsAndCalls || region::is_region_op(op);
        let callees = mentions(nodes.filter(|&(op, _)| is_followed(op)), &self.library);
        let answer = deeper(|| callees.iter().any(|callee| self.is_recursive(callee, descent)));
        self.recursive.insert(key, answer);
        answer
    }

    /// Whether the function has Switches and an effect that no result waits for. That effect may be
    /// dead, so nothing outside could wait for it.
    fn has_stray_dataflow(&mut self, function: &Function) -> bool {
        function.body.nodes().iter().any(Node::is_dataflow) && {
            let awaited = ancestors(&function.body, declared_roots(function));
            function
                .body
                .iter()
                .any(|(id, node)| !awaited[id.index()] && self.purity(node) == Purity::Effect)
        }
    }
}

/// Whether a call must stay one, whatever its function says.
pub(super) fn call_stays_whole(call: &Node) -> bool {
    asks_to_stay_whole(&call.attrs) || call.gradient_override().is_some()
}

fn asks_to_stay_whole(attrs: &Attrs) -> bool {
    attrs.get("_noinline") == Some(&Attr::Bool(true))
        || asks_for_xla(attrs)
        || attrs.get("_implements").is_some()
}

/// Whether a call or a function has `jit_compile=True`.
pub(super) fn asks_for_xla(attrs: &Attrs) -> bool {
    attrs.get("_XlaMustCompile") == Some(&Attr::Bool(true))
}

fn declared_roots(function: &Function) -> impl Iterator<Item = NodeId> {
    function.results.iter().map(|port| port.node).chain(function.control_results.iter().copied())
}

impl Editor {
    /// Whether a call or region depends on this input even if it does not use the value.
    pub fn must_wait_for(&self, id: NodeId, input: Port) -> bool {
        let taint = self.notes(input.node).taint;
        taint.dataflow || (taint.effect && !region::is_marked_for_lowering(&self[id]))
    }

    /// A node that the parts of `id` must wait for, if its data inputs are not enough: it stands for
    /// the control inputs, and for inputs that may be dead or have effects, even unused ones.
    pub fn entry_gate(&mut self, id: NodeId, workshop: &Workshop) -> Result<Option<NodeId>> {
        let node = self[id].clone();
        let [types, _] = region::types(&node, &workshop.library)?;
        let mut controls = node.controls.clone();
        for (&input, ty) in node.inputs.iter().zip(types) {
            if self.must_wait_for(id, input) {
                controls.push(self.anchor(id, input, ty));
            }
        }
        let gate = Node { controls, ..self.part_of(id, "start", "NoOp", []) };
        Ok((!gate.controls.is_empty()).then(|| self.add(gate)))
    }

    /// Replaces node `id` by the body of `callee`, which takes the node's operands.
    pub fn inline(&mut self, id: NodeId, callee: &Callee, workshop: &mut Workshop) -> Result<()> {
        let gate = self.entry_gate(id, workshop)?;
        let (node, function) = (self[id].clone(), &callee.function);
        let operands = &node.inputs[region::first_operand(&node)..];
        let args = self.arguments(CallSite { origin: id, scope: "", gate }, function, operands);
        let site = CallSite { origin: id, scope: "", gate: gate.or(self.notes(id).pivot) };
        let Copied { mut results, effects } = self.copy(site, function, &args, workshop)?;
        let done = self.join(id, "done", effects);
        let types = function.result_types();
        if done.is_some() && !region::is_marked_for_lowering(&node) {
            for (result, &ty) in results.iter_mut().zip(&types) {
                *result = self.identity(id, "result", *result, ty, done);
            }
        }
        self.replace_by_outputs(id, &results, &types, done.into_iter().chain(site.gate).collect());
        Ok(())
    }

    /// A NoOp that waits for `controls`, if there are any.
    pub fn join(&mut self, origin: NodeId, part: &str, controls: Vec<NodeId>) -> Option<NodeId> {
        let node = Node { controls, ..self.part_of(origin, part, "NoOp", []) };
        (!node.controls.is_empty()).then(|| self.add(node))
    }

    /// An Identity for each argument. It reads a reference, and can have control edges.
    pub fn arguments(
        &mut self,
        site: CallSite,
        function: &Function,
        operands: &[Port],
    ) -> Vec<Port> {
        let args = function.args.iter().zip(function.arg_types()).zip(operands);
        args.map(|((&arg, ty), &operand)| {
            let part = format!("{}{}", site.scope, function.body[arg].name);
            self.identity(site.origin, &part, operand, ty, site.gate)
        })
        .collect()
    }

    /// Copies the nodes of `function` that a call would run, in topological order.
    pub fn copy(
        &mut self,
        site: CallSite,
        function: &Function,
        args: &[Port],
        workshop: &mut Workshop,
    ) -> Result<Copied> {
        let body = &function.body;
        let runs_whole = !region::is_marked_for_lowering(&self[site.origin]);
        let purities: Vec<_> = body.nodes().iter().map(|node| workshop.purity(node)).collect();
        let stray = body.ids().filter(|id| runs_whole && purities[id.index()] == Purity::Effect);
        let runs = ancestors(body, declared_roots(function).chain(stray));

        let mut copies = vec![None; body.len()];
        for (arg, port) in function.args.iter().zip(args) {
            copies[arg.index()] = Some(port.node);
        }
        let mut order = body.topological_order()?;
        order.retain(|id| runs[id.index()] && copies[id.index()].is_none());
        for (offset, id) in order.iter().enumerate() {
            copies[id.index()] = Some(NodeId((self.graph().len() + offset) as u32));
        }
        let copy_of = |id: NodeId| copies[id.index()].expect("what runs has its inputs copied");

        let prefix = format!("{}/{}", self[site.origin].name, site.scope);
        let mut effects: Vec<_> = function.control_results.iter().map(|&id| copy_of(id)).collect();
        let mut may_be_dead = vec![false; body.len()];
        for &id in &order {
            let mut node = relocated(&body[id], &prefix, &self[site.origin].device);
            may_be_dead[id.index()] =
                node.is_dataflow() || node.predecessors().any(|id| may_be_dead[id.index()]);
            let sources = node.inputs.iter_mut().map(|port| &mut port.node);
            sources.chain(&mut node.controls).for_each(|id| *id = copy_of(*id));
            if node.predecessors().next().is_none() {
                node.controls.extend(site.gate);
            }
            let copy = self.add(node);
            self.update_taint(copy, workshop);
            self.notes_mut(copy).pivot = site.gate;
            if runs_whole && purities[id.index()] != Purity::Pure && !may_be_dead[id.index()] {
                effects.push(copy);
            }
        }
        let results = function.results.iter().map(|port| copy_of(port.node).out(port.index));
        Ok(Copied { results: results.collect(), effects })
    }
}

/// A node of a function's body as it must be in another graph, but for its edges.
fn relocated(original: &Node, prefix: &str, device: &str) -> Node {
    let mut node = Node { name: format!("{prefix}{}", original.name), ..original.clone() };
    node.device = merge_devices(&original.device, device).into_owned();
    if let Ok(groups) = original.get::<Vec<&str>>("_class") {
        let groups =
            groups.iter().map(|group| group.replacen("loc:@", &format!("loc:@{prefix}"), 1));
        node.attrs.set("_class", Attr::list(groups));
    }
    if let Ok(frame) = original.get::<&str>("frame_name") {
        node.attrs.set("frame_name", format!("{prefix}{frame}"));
    }
    // State that went by the node's name must stay shared among the copies.
    let goes_by_name = matches!(&*node.op, "Variable" | "VariableV2")
        || original.get("use_node_name_sharing").unwrap_or(false);
    if goes_by_name && original.get::<&[u8]>("shared_name").is_ok_and(<[u8]>::is_empty) {
        node.attrs.set("shared_name", &*original.name);
    }
    node
}
