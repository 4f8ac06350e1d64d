//! Dead branches in dataflow form: a Switch whose predicate is known leaves one side dead, and the
//! Merge at the end of that side is left with a single input.

use anabranch_tensor::{Result, Tensor};

use super::Fact;
use super::simplify::Simplifier;
use crate::{DataType, Node, NodeId, Port};

impl Simplifier<'_, '_> {
    fn is_dead_port(&self, port: Port) -> bool {
        self.dead_nodes.contains(&port.node) || self.dead_ports.contains(&port)
    }

    /// Finds whether a node can never run. If so it is inside control flow, and need not survive.
    pub fn is_dead(&mut self, id: NodeId) -> bool {
        let (node, graph) = (&self.editor[id], self.editor.graph());
        let is_dead = if node.is_merge() {
            node.inputs
                .iter()
                .all(|&port| self.is_dead_port(port) || graph.is_back_edge(port.node, id))
        } else {
            node.inputs.iter().any(|&port| self.is_dead_port(port))
                || node.controls.iter().any(|control| self.dead_nodes.contains(control))
        };
        let is_dead = is_dead && node.op != "ControlTrigger" && !self.editor.notes(id).is_fed;
        if is_dead {
            self.dead_nodes.insert(id);
            self.editor.notes_mut(id).is_pinned = false;
        }
        is_dead
    }

    pub fn dataflow(&mut self, id: NodeId) -> Result<()> {
        let (node, inputs) = (self.editor[id].clone(), self.input_facts(id));
        let Ok(ty) = node.get::<DataType>("T") else { return Ok(()) };
        if self.editor.notes(id).is_fed || node.op.starts_with("Ref") {
            Ok(())
        } else if node.is_switch() {
            self.switch(id, &node, ty, &inputs)
        } else if node.is_merge() {
            self.merge_node(id, &node, ty, &inputs)
        } else {
            if node.is_enter() && node.get("is_constant") == Ok(true) {
                self.learn(id, inputs);
            }
            Ok(())
        }
    }

    fn switch(&mut self, id: NodeId, node: &Node, ty: DataType, inputs: &[Fact]) -> Result<()> {
        let (&[data, choice], [fact, Fact { value, .. }]) = (&node.inputs[..], inputs) else {
            return Ok(());
        };
        let outputs = node.get_opt::<usize>("num_outs")?.unwrap_or(2);
        let Some((taken, value)) =
            value.as_ref().and_then(|value| Some((taken_branch(value, outputs)?, value)))
        else {
            self.learn(id, vec![fact.clone(); outputs]);
            return Ok(());
        };
        self.dead_ports
            .extend((0..outputs).filter(|&index| index != taken).map(|index| id.out(index)));
        self.editor.notes_mut(id).is_pinned = false;
        let mut controls = node.controls.clone();
        if self.editor.notes(choice.node).taint.any() {
            controls.push(self.editor.anchor(id, choice, value.dtype().into()));
        }
        let live = self.editor.identity(id, "taken", data, ty, controls);
        self.editor.forward(id.out(taken), live);
        self.pending.push(live.node);
        Ok(())
    }

    fn merge_node(&mut self, id: NodeId, node: &Node, ty: DataType, inputs: &[Fact]) -> Result<()> {
        if node.inputs.iter().any(|port| self.editor.graph().is_back_edge(port.node, id)) {
            return Ok(());
        }
        let live: Vec<_> =
            (0..inputs.len()).filter(|&i| !self.is_dead_port(node.inputs[i])).collect();
        // A Merge runs although a control input is dead, which an Identity does not.
        let may_be_dead = |control: &NodeId| self.editor.notes(*control).taint.dataflow;
        let (&[only], false) = (&live[..], node.controls.iter().any(may_be_dead)) else {
            let shapes = live.iter().map(|&i| Fact::of_shape(inputs[i].shape.clone()));
            self.learn(id, shapes.reduce(|a, b| a.join(&b)));
            return Ok(());
        };
        self.expand(id, |this| {
            let value =
                this.editor.identity(id, "value", node.inputs[only], ty, node.controls.clone());
            let index =
                this.editor.constant(id, "index", Tensor::scalar(only as i32), [value.node]);
            this.editor.replace_by_outputs(id, &[value, index], &[ty, DataType::I32], vec![]);
            Ok(())
        })
    }
}

/// The branch that a scalar predicate or index chooses. An index out of range takes the last.
pub(super) fn taken_branch(choice: &Tensor, branches: usize) -> Option<usize> {
    let last = branches.checked_sub(1).filter(|_| choice.rank() == 0)?;
    let index = choice.item::<bool>().map(i32::from).or_else(|_| choice.item::<i32>()).ok()?;
    Some(usize::try_from(index).map_or(last, |index| index.min(last)))
}
