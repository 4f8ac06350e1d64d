//! Keeps the nodes that some roots need, in their order.

use crate::{Function, Graph, Library, Node, NodeId, Port};

/// Marks the roots, and every node that `predecessors` leads to from them.
pub(crate) fn reachable<'a, I: Iterator<Item = NodeId>>(
    graph: &'a Graph,
    roots: impl IntoIterator<Item = NodeId>,
    predecessors: impl Fn(&'a Node) -> I,
) -> Vec<bool> {
    let mut reached = vec![false; graph.len()];
    let mut pending: Vec<_> = roots.into_iter().collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut reached[id.index()], true) {
            pending.extend(predecessors(&graph[id]));
        }
    }
    reached
}

/// Where each node went when its graph was copied.
pub(crate) struct Moves(Vec<Option<NodeId>>);

impl Moves {
    /// Appends the marked nodes to `target`, with edges that are still those of `source`.
    pub fn copy(source: &Graph, marked: &[bool], target: &mut Graph) -> Self {
        let copy =
            |(node, &marked): (&Node, _)| bool::then(marked, || target.add_unique(node.clone()));
        Self(source.nodes().iter().zip(marked).map(copy).collect())
    }

    /// The new id of a node that was copied.
    pub fn node(&self, id: NodeId) -> NodeId {
        self.0[id.index()].expect("a copied node's predecessors are copied")
    }

    pub fn port(&self, port: Port) -> Port {
        self.node(port.node).out(port.index)
    }

    /// Gives the copies in `target` the devices that colocation gave them in `source`.
    pub fn settle_colocations(&self, source: &Graph, target: &mut Graph) {
        for (id, device) in source.colocated_devices() {
            if let Some(copy) = self.0[id.index()] {
                target[copy].device = device;
            }
        }
    }

    /// The new ids.
    pub fn copies(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().flatten().copied()
    }
}

/// The graph of what `roots` need.
pub(crate) fn prune(graph: &Graph, roots: impl IntoIterator<Item = NodeId>) -> (Graph, Moves) {
    let mut pruned = Graph::default();
    let moves = Moves::copy(graph, &reachable(graph, roots, Node::predecessors), &mut pruned);
    for id in pruned.ids() {
        pruned[id].inputs.iter_mut().for_each(|port| *port = moves.port(*port));
        pruned[id].controls.iter_mut().for_each(|control| *control = moves.node(*control));
    }
    (pruned, moves)
}

impl Function {
    /// The function without the nodes that no call runs.
    pub(crate) fn pruned(&self, library: &Library) -> Self {
        let stateful = self.body.ids().filter(|&id| library.is_stateful(&self.body[id]));
        self.keeping(stateful)
    }

    /// The function with only what its arguments, its results and `more` need.
    pub(crate) fn keeping(&self, more: impl IntoIterator<Item = NodeId>) -> Self {
        let results = self.results.iter().map(|port| port.node);
        let ends = self.args.iter().chain(&self.control_results).copied().chain(results);
        let (body, moves) = prune(&self.body, ends.chain(more));
        Self {
            signature: self.signature.clone(),
            body,
            args: self.args.iter().map(|&id| moves.node(id)).collect(),
            results: self.results.iter().map(|&port| moves.port(port)).collect(),
            control_results: self.control_results.iter().map(|&id| moves.node(id)).collect(),
            attrs: self.attrs.clone(),
            unknown: self.unknown.clone(),
        }
    }
}
