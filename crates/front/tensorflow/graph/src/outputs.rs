//! Which tensors a graph gives, when no signature says.
//!
//! They are guessed from the graph's shape, which a rewrite changes. So a node for which the guess
//! would change carries the answer in an attr, which is saved with the graph.

use std::collections::BTreeMap;

use crate::{Attr, DataType, Module, Node, Port};

/// The numbers of a node's outputs that are among the graph's.
const MARK: &str = "_default_outputs";

impl Module {
    /// The tensors that look like results: those of nodes that compute something which nothing uses.
    pub fn default_outputs(&self) -> Vec<Port> {
        let mut outputs = self.guessed_outputs();
        outputs.retain(|port| self.graph[port.node].attrs.get(MARK).is_none());
        for (id, node) in self.graph.iter().filter(|(_, node)| node.attrs.get(MARK).is_some()) {
            let marked = node.get::<Vec<usize>>(MARK).unwrap_or_default();
            outputs.extend(marked.into_iter().map(|index| id.out(index)));
        }
        outputs.sort_unstable();
        outputs
    }

    /// Makes the default outputs those of `original` that are still here.
    pub fn keep_default_outputs(&mut self, original: &Self) {
        let mut wanted: BTreeMap<_, [Vec<usize>; 2]> = BTreeMap::new();
        for port in original.default_outputs() {
            if let Some(id) = self.graph.find(&original.graph[port.node].name) {
                wanted.entry(id).or_default()[0].push(port.index);
            }
        }
        for port in self.default_outputs() {
            wanted.entry(port.node).or_default()[1].push(port.index);
        }
        for (id, [before, _]) in wanted.into_iter().filter(|(_, [before, now])| before != now) {
            self.graph[id].attrs.set(MARK, Attr::list(before));
        }
    }

    fn guessed_outputs(&self) -> Vec<Port> {
        let graph = &self.graph;
        let mut is_used = vec![false; graph.len()];
        for source in graph.nodes().iter().flat_map(Node::predecessors) {
            is_used[source.index()] = true;
        }
        // Building a branch, a loop, a variable or a saver leaves such nodes behind.
        let is_leftover = |node: &Node| {
            let source = node.inputs.first().map(|port| &graph[port.node]);
            source.is_none_or(|source| source.is_switch() || source.is_variable())
                || node.is_switch()
                || node.op.starts_with("Assign")
                || node.name.split('/').any(|scope| scope == "save" || scope == "Initializer")
        };
        let mut outputs = vec![];
        for (id, node) in graph.iter().filter(|(id, it)| !is_used[id.index()] && !is_leftover(it)) {
            let signature = self.library.signature(&node.op);
            let count = signature.and_then(|signature| signature.output_count(&node.attrs).ok());
            let count = if node.is_merge() { 1 } else { count.unwrap_or(1) };
            let is_tensor = |port: &Port| {
                let dtype = graph.port_type(*port, &self.library);
                dtype.is_none_or(|dtype: DataType| dtype.dtype().is_some())
            };
            outputs.extend((0..count).map(|index| id.out(index)).filter(is_tensor));
        }
        // The counters that a loop leaves unused are results only if nothing else is.
        let is_counter = |port: &Port| graph[port.node].is_exit();
        if !outputs.iter().all(is_counter) {
            outputs.retain(|port| !is_counter(port));
        }
        outputs
    }
}
