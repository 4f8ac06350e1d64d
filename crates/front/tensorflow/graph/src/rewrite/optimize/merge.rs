//! Merges nodes that compute the same thing.

use super::simplify::Simplifier;
use crate::rewrite::region;
use crate::{Attrs, DataType, NodeId, Port};

/// Everything that decides what a stateless node gives, and where and when.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Expression {
    op: String,
    inputs: Vec<Port>,
    controls: Vec<NodeId>,
    device: String,
    attrs: Attrs,
}

impl Simplifier<'_, '_> {
    /// Replaces a stateless node by an equal one that came before, if there is one.
    pub fn merge(&mut self, id: NodeId) -> bool {
        let node = self.editor[id].clone();
        let Ok([_, types]) = region::types(&node, &self.optimizer.workshop.library) else {
            return false;
        };
        // A list with two owners would have to be copied before each can write to it.
        let is_shareable = !types.contains(&DataType::VARIANT) && !self.editor.notes(id).is_fed;
        if !is_shareable || !(self.optimizer.options.may_merge)(&node) {
            return false;
        }
        let crate::Node { op, inputs, controls, device, mut attrs, .. } = node;
        attrs.remove("_output_shapes");
        let first = *self
            .expressions
            .entry(Expression { op, inputs, controls, device, attrs })
            .or_insert(id);
        if first == id {
            return false;
        }
        let outputs: Vec<_> = (0..types.len()).map(|index| first.out(index)).collect();
        self.editor.replace_by_outputs(id, &outputs, &types, vec![]);
        let stand_in = self.stand_ins.get(&first).cloned().unwrap_or(vec![first]);
        self.stand_ins.insert(id, stand_in);
        true
    }
}
