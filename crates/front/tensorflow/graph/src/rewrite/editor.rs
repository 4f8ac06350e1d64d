//! A graph being rewritten in place. Nodes are added and changed, uses of a tensor are forwarded to
//! another, and [`Editor::finish`] drops whatever is then not needed.

use anabranch_tensor::{Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::inline::Descent;
use super::purity::{Purities, Purity};
use super::{Keep, find};
use crate::callees::reached_functions;
use crate::prune::reachable;
use crate::{Attr, DataType, FuncRef, Function, Graph, Library, Module, Node, NodeId, Port};

/// What all the editors of one rewrite share.
pub(super) struct Workshop {
    pub library: Library,
    pub purities: Purities,
    /// How many more nodes may be copied out of functions. Shared functions that nest would
    /// otherwise grow exponentially.
    pub budget: usize,
    pub recursive: FxHashMap<(String, Descent), bool>,
}

impl Workshop {
    pub fn new(module: &Module) -> Self {
        let (library, budget) = (module.library.clone(), Self::budget_for(&module.library));
        Self { library, purities: Purities::default(), budget, recursive: FxHashMap::default() }
    }

    /// Enough to copy every function several times over.
    pub fn budget_for(library: &Library) -> usize {
        const SPARE_NODES: usize = 50_000;
        SPARE_NODES + 8 * library.names().map(|name| library.ops_of(name).len()).sum::<usize>()
    }

    /// Adds a changed copy of a function, under its name with a new number at the end.
    pub fn publish(&mut self, mut function: Function) -> FuncRef {
        let stem = function.name().trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        function.signature.name =
            format!("{}_{}", if stem.is_empty() { "f" } else { stem }, self.library.len());
        self.library.add_unique(function)
    }

    pub fn purity(&mut self, node: &Node) -> Purity {
        self.purities.of_node(node, &self.library)
    }

    /// Takes `nodes` from the budget, if it has that many.
    pub fn afford(&mut self, nodes: usize) -> bool {
        self.budget.checked_sub(nodes).map(|left| self.budget = left).is_some()
    }

    /// The module with this main graph, and the functions that it reaches.
    pub fn finish(mut self, graph: Graph, original: &Module) -> Module {
        let reached = reached_functions(&graph, &self.library, vec![]);
        self.library.retain(|name| reached.contains(name));
        Module {
            graph,
            library: self.library,
            versions: original.versions.clone(),
            unknown: original.unknown.clone(),
        }
    }
}

/// Why an edge from a node can matter even if its value does not.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Taint {
    /// The node may be dead, or in a loop's frame.
    pub dataflow: bool,
    /// The node, or one that it depends on, has an effect.
    pub effect: bool,
}

impl Taint {
    pub fn any(self) -> bool {
        self.dataflow || self.effect
    }
}

/// What is known of a node besides its definition.
#[derive(Clone, Copy, Default)]
pub(super) struct Notes {
    pub taint: Taint,
    /// It survives, under its name and with its outputs.
    pub is_pinned: bool,
    /// A caller may replace its outputs, so its consumers must go on reading them.
    pub is_fed: bool,
    /// The node that is live just when the lowered branch or trip around this one runs.
    pub pivot: Option<NodeId>,
}

pub(super) struct Editor {
    /// A main graph is a function with no arguments or results.
    pub function: Function,
    notes: Vec<Notes>,
    forwards: FxHashMap<Port, Port>,
    is_main: bool,
}

impl Editor {
    pub fn of_main(mut graph: Graph, keep: &Keep) -> Result<Self> {
        graph.settle_colocations();
        let named = keep.named(&graph)?;
        let notes = vec![Notes { is_pinned: keep.everything, ..Notes::default() }; graph.len()];
        let mut editor = Self {
            notes,
            is_main: true,
            ..Self::of(Function { body: graph, ..Function::default() })
        };
        for id in named {
            editor.notes[id.index()] = Notes { is_pinned: true, is_fed: true, ..Notes::default() };
        }
        for id in keep.inputs.iter().filter_map(|name| find(&editor.function.body, name)) {
            editor.notes[id.index()].is_fed = true;
        }
        Ok(editor)
    }

    /// Edits a function. A call runs its effects even if nothing depends on them, so they stay.
    pub fn of_function(function: Function, workshop: &mut Workshop) -> Self {
        let mut editor = Self::of(function);
        for (notes, node) in editor.notes.iter_mut().zip(editor.function.body.nodes()) {
            notes.is_pinned = workshop.purity(node) == Purity::Effect;
        }
        editor
    }

    fn of(function: Function) -> Self {
        let notes = vec![Notes::default(); function.body.len()];
        Self { function, notes, forwards: FxHashMap::default(), is_main: false }
    }

    pub fn graph(&self) -> &Graph {
        &self.function.body
    }

    pub fn notes(&self, id: NodeId) -> Notes {
        self.notes[id.index()]
    }

    pub fn notes_mut(&mut self, id: NodeId) -> &mut Notes {
        &mut self.notes[id.index()]
    }

    /// Adds a node, with a suffix on its name if that is taken.
    pub fn add(&mut self, node: Node) -> NodeId {
        let taint = self.taint_of(&node, false);
        self.notes.push(Notes { taint, ..Notes::default() });
        self.function.body.add_unique(node)
    }

    /// A node that is named after `origin` and on its device, not yet added.
    pub fn part_of(
        &self,
        origin: NodeId,
        part: &str,
        op: &str,
        inputs: impl Into<Vec<Port>>,
    ) -> Node {
        let Node { name, device, .. } = &self[origin];
        Node { device: device.clone(), ..Node::new(format!("{name}/{part}"), op, inputs) }
    }

    /// Adds an Identity, as a part of `origin`, that waits for `controls`.
    pub fn identity(
        &mut self,
        origin: NodeId,
        part: &str,
        input: Port,
        ty: DataType,
        controls: impl IntoIterator<Item = NodeId>,
    ) -> Port {
        let node = self.part_of(origin, part, "Identity", [input]).with("T", ty.base());
        self.add(Node { controls: controls.into_iter().collect(), ..node }).out(0)
    }

    /// Adds a Const, as a part of `origin`, that waits for `controls`.
    pub fn constant(
        &mut self,
        origin: NodeId,
        part: &str,
        value: Tensor,
        controls: impl IntoIterator<Item = NodeId>,
    ) -> Port {
        let attrs = Node::constant("", value).attrs;
        let node = self.part_of(origin, part, "Const", []);
        self.add(Node { attrs, controls: controls.into_iter().collect(), ..node }).out(0)
    }

    /// A node that is done, and live, when `input` is. The producer itself will not do: a Switch is
    /// live whichever output is, and a node whose output is fed need not be able to run.
    pub fn anchor(&mut self, origin: NodeId, input: Port, ty: DataType) -> NodeId {
        if self[input.node].op == "Identity" && !self.notes(input.node).is_fed {
            return input.node;
        }
        self.identity(origin, "after", input, ty, []).node
    }

    /// Makes a node another op, under the same name and on the same device.
    pub fn replace(&mut self, id: NodeId, replacement: Node) {
        let old = &mut self[id];
        *old = Node {
            name: std::mem::take(&mut old.name),
            device: std::mem::take(&mut old.device),
            ..replacement
        };
    }

    /// Makes a node pass on `outputs`, after `controls`, and has its consumers read those directly.
    pub fn replace_by_outputs(
        &mut self,
        id: NodeId,
        outputs: &[Port],
        types: &[DataType],
        controls: Vec<NodeId>,
    ) {
        let node = match types {
            [] => Node::new("", "NoOp", []),
            [ty] => Node::new("", "Identity", outputs).with("T", ty.base()),
            _ => Node::new("", "IdentityN", outputs)
                .with("T", Attr::list(types.iter().map(|ty| ty.base()))),
        };
        self.replace(id, Node { controls, ..node });
        for (index, &output) in outputs.iter().enumerate() {
            self.forward(id.out(index), output);
        }
    }

    /// Has the consumers of `from` read `to`, unless `from` may be fed.
    pub fn forward(&mut self, from: Port, to: Port) {
        let to = self.resolve(to);
        if !self.notes(from.node).is_fed && from != to {
            self.forwards.insert(from, to);
        }
    }

    pub fn resolve(&self, mut port: Port) -> Port {
        while let Some(&next) = self.forwards.get(&port) {
            port = next;
        }
        port
    }

    pub fn resolve_inputs(&mut self, id: NodeId) {
        for position in 0..self[id].inputs.len() {
            self[id].inputs[position] = self.resolve(self[id].inputs[position]);
        }
    }

    /// Works out a node's taint, which needs that of its predecessors.
    pub fn update_taint(&mut self, id: NodeId, workshop: &mut Workshop) {
        let has_effect = workshop.purity(&self[id]) == Purity::Effect;
        self.notes[id.index()].taint = self.taint_of(&self[id], has_effect);
    }

    fn taint_of(&self, node: &Node, effect: bool) -> Taint {
        let before = node.predecessors().filter_map(|id| self.notes.get(id.index()));
        before.fold(Taint { dataflow: node.is_dataflow(), effect }, |all, notes| Taint {
            dataflow: all.dataflow || notes.taint.dataflow,
            effect: all.effect || notes.taint.effect,
        })
    }

    /// The nodes that are needed whatever else is.
    pub fn roots(&self) -> impl Iterator<Item = NodeId> {
        let Function { args, results, control_results, body, .. } = &self.function;
        let pinned = body.ids().filter(|&id| self.notes(id).is_pinned);
        let results = results.iter().map(|&port| self.resolve(port).node);
        args.iter().chain(control_results).copied().chain(results).chain(pinned)
    }

    /// Applies the forwards, and keeps just the roots and what they need.
    pub fn finish(mut self) -> Function {
        for from in self.forwards.keys().filter(|_| self.is_main) {
            self.function.body[from.node].mark_fetch_only();
        }
        for id in self.graph().ids() {
            self.resolve_inputs(id);
            let mut seen = FxHashSet::default();
            self[id].controls.retain(|&control| seen.insert(control));
        }
        self.function.results =
            self.function.results.iter().map(|&port| self.resolve(port)).collect();
        let mut function = self.function.keeping(self.roots());
        function.body.drop_lost_colocations();
        function
    }
}

impl std::ops::Index<NodeId> for Editor {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.function.body[id]
    }
}

impl std::ops::IndexMut<NodeId> for Editor {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.function.body[id]
    }
}

/// For each node, whether it is one of `roots` or one of them depends on it.
pub(super) fn ancestors(graph: &Graph, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
    reachable(graph, roots, Node::predecessors)
}
