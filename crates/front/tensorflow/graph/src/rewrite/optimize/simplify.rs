//! The forward pass over one body: each node is visited once, after its inputs have their final
//! form, and leaves behind what is known of its outputs.

use anabranch_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::merge::Expression;
use super::{Fact, Optimizer};
use crate::rewrite::editor::Editor;
use crate::rewrite::purity::Purity;
use crate::rewrite::region;
use crate::{DataType, Function, NodeId, Port};

/// The largest constant that is copied into a function that would otherwise be passed it.
const MAX_SUNK_ELEMENTS: usize = 64;

pub(super) struct Simplifier<'a, 'b> {
    pub optimizer: &'a mut Optimizer<'b>,
    pub editor: Editor,
    pub facts: FxHashMap<Port, Fact>,
    pub expressions: FxHashMap<Expression, NodeId>,
    /// For a node that is gone, those that its control edges should now come from.
    pub stand_ins: FxHashMap<NodeId, Vec<NodeId>>,
    pub dead_ports: FxHashSet<Port>,
    pub dead_nodes: FxHashSet<NodeId>,
    /// The nodes to visit, the next one last.
    pub pending: Vec<NodeId>,
}

impl Optimizer<'_> {
    /// Simplifies a body, given what is known of its arguments. Returns what is known of its results.
    pub(super) fn simplify(
        &mut self,
        editor: Editor,
        args: &[Fact],
    ) -> Result<(Function, Vec<Fact>)> {
        let mut pending = editor.graph().topological_order()?;
        pending.reverse();
        let mut simplifier = Simplifier {
            optimizer: self,
            editor,
            facts: FxHashMap::default(),
            expressions: FxHashMap::default(),
            stand_ins: FxHashMap::default(),
            dead_ports: FxHashSet::default(),
            dead_nodes: FxHashSet::default(),
            pending,
        };
        simplifier.assume(args);
        while let Some(id) = simplifier.pending.pop() {
            simplifier.visit(id)?;
        }
        simplifier.drop_idle_control_results();
        let results =
            simplifier.editor.function.results.iter().map(|&port| simplifier.fact(port)).collect();
        Ok((simplifier.editor.finish(), results))
    }
}

impl Simplifier<'_, '_> {
    pub fn fact(&self, port: Port) -> Fact {
        self.facts.get(&self.editor.resolve(port)).cloned().unwrap_or_default()
    }

    pub fn input_facts(&self, id: NodeId) -> Vec<Fact> {
        self.editor[id].inputs.iter().map(|&port| self.fact(port)).collect()
    }

    /// Records what is known of a node's outputs, which is nothing if they may be fed.
    pub fn learn(&mut self, id: NodeId, facts: impl IntoIterator<Item = Fact>) {
        if !self.editor.notes(id).is_fed {
            self.facts
                .extend(facts.into_iter().enumerate().map(|(index, fact)| (id.out(index), fact)));
        }
    }

    pub fn type_of(&self, port: Port) -> Option<DataType> {
        self.editor.graph().port_type(port, &self.optimizer.workshop.library)
    }

    /// Runs `change` on node `id`, then visits the nodes that it added, and `id` again.
    pub fn expand(
        &mut self,
        id: NodeId,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.editor.graph().len();
        change(self)?;
        self.pending.push(id);
        self.pending.extend(self.editor.graph().ids().skip(before).rev());
        Ok(())
    }

    fn assume(&mut self, facts: &[Fact]) {
        for (arg, fact) in self.editor.function.args.clone().into_iter().zip(facts) {
            self.learn(arg, [fact.clone()]);
            if let Some(value) = fact.value.clone().filter(|value| value.len() <= MAX_SUNK_ELEMENTS)
            {
                let constant = self.editor.constant(arg, "value", value, []);
                self.editor.forward(arg.out(0), constant);
                self.pending.push(constant.node);
            }
        }
    }

    fn visit(&mut self, id: NodeId) -> Result<()> {
        self.editor.resolve_inputs(id);
        self.editor[id].controls = self.current_controls(&self.editor[id].controls);
        self.editor.update_taint(id, &mut self.optimizer.workshop);
        if self.is_dead(id) {
            return Ok(());
        }
        let node = &self.editor[id];
        if node.is_dataflow() {
            return self.dataflow(id);
        }
        let functions = region::functions(node, &self.optimizer.workshop.library)?;
        if !functions.is_empty() {
            return self.region(id, &functions);
        }
        match &*node.op.clone() {
            "_Arg" => {}
            "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault" => self.placeholder(id),
            "ClipByValue" if node.gradient_override().is_none() => return self.clip_by_value(id),
            "NoOp" => self.bypass_controls(id),
            "Identity" | "IdentityN" => self.identity(id),
            _ if self.is_function_of_inputs(id) && !self.merge(id) => {
                self.fold(id)?;
                self.follow_list(id);
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a node's outputs depend on the values of its inputs alone.
    fn is_function_of_inputs(&mut self, id: NodeId) -> bool {
        let node = &self.editor[id];
        let is_value = |&port: &Port| {
            self.type_of(port).is_some_and(|ty| !ty.is_ref() && ty != DataType::RESOURCE)
        };
        node.inputs.iter().all(is_value)
            && node.attrs.functions().next().is_none()
            && self.optimizer.workshop.purity(node) == Purity::Pure
    }

    fn current_controls(&self, controls: &[NodeId]) -> Vec<NodeId> {
        let current = controls
            .iter()
            .flat_map(|id| self.stand_ins.get(id).map_or(std::slice::from_ref(id), |ids| ids));
        let mut current: Vec<_> = current.copied().collect();
        current.sort_unstable();
        current.dedup();
        current
    }

    /// Has those that wait for a node that does nothing wait for its control inputs instead, unless
    /// that would multiply edges.
    pub fn bypass_controls(&mut self, id: NodeId) {
        if self.editor[id].controls.len() <= 1 {
            self.stand_ins.insert(id, self.editor[id].controls.clone());
        }
    }

    fn placeholder(&mut self, id: NodeId) {
        let shape = self.editor[id].get::<anabranch_tensor::Shape>("shape").unwrap_or_default();
        if shape.rank() != Some(0) || self.optimizer.trusts_scalar_shapes {
            self.facts.insert(id.out(0), Fact::of_shape(shape));
        }
    }

    fn identity(&mut self, id: NodeId) {
        let (node, facts) = (self.editor[id].clone(), self.input_facts(id));
        if node.gradient_override().is_some() {
            // Folding what uses a constant result would cut the gradient's path.
            return self.learn(id, facts.into_iter().map(|fact| Fact::of_shape(fact.shape)));
        }
        self.learn(id, facts);
        // An Identity reads a reference, and moves a tensor to its device.
        let is_idle = |port: Port| {
            let device = &self.editor[port.node].device;
            self.type_of(port).is_some_and(|ty| !ty.is_ref())
                && (node.device.is_empty() || node.device == *device)
        };
        if !node.controls.is_empty() || !node.inputs.iter().all(|&port| is_idle(port)) {
            return;
        }
        match node.inputs[..] {
            [input] => {
                // What follows a Switch is by convention an Identity, which can have control edges.
                let source = &self.editor[input.node];
                if source.is_switch() {
                    return;
                }
                // Waiting for an If or a call does not run the effects that only its outputs need.
                let has_effect = self.optimizer.workshop.purity(source) == Purity::Effect;
                if !self.editor.notes(input.node).is_fed && source.op != "_Arg" && !has_effect {
                    self.stand_ins.insert(id, self.current_controls(&[input.node]));
                }
                self.editor.forward(id.out(0), input);
            }
            _ if !self.editor.notes(id).taint.any() => {
                for (index, &input) in node.inputs.iter().enumerate() {
                    self.editor.forward(id.out(index), input);
                }
            }
            _ => {}
        }
    }

    /// Drops the control outputs that have come to do nothing, and follows those that moved.
    fn drop_idle_control_results(&mut self) {
        let mut remaining = self.current_controls(&self.editor.function.control_results);
        if remaining != self.editor.function.control_results {
            remaining.retain(|&id| self.editor[id].op != "_Arg");
            self.editor.function.control_results.clear();
            self.editor.function.signature.control_outputs.clear();
            remaining.into_iter().for_each(|id| self.editor.function.add_control_result(id));
        }
    }
}
