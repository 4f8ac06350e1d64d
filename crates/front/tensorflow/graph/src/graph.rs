//! An arena of nodes with unique names, and the module that gives it a function library.

use std::ops::{Index, IndexMut};

use anabranch_tensor::{Error, Result, Shape, err};
use rustc_hash::FxHashMap;

use crate::{DataType, Library, Node, NodeId, Port, order, split_tensor_name};

/// Nodes and their edges. Ids are dense, and stay valid as nodes are added and edges edited.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    ids: FxHashMap<String, NodeId>,
    /// The last suffix given to each name that was taken, so that fresh names cost O(1).
    suffixes: FxHashMap<String, usize>,
}

/// A `GraphDef`: the main graph and the functions that it may call.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub graph: Graph,
    pub library: Library,
    pub versions: Versions,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

/// A `VersionDef`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versions {
    pub producer: i32,
    pub min_consumer: i32,
    pub bad_consumers: Vec<i32>,
}

impl Module {
    /// The shape that a value fed for this node's output must have.
    pub fn feed_shape(&self, id: NodeId) -> Shape {
        /// Up to this version, a placeholder of unknown shape was written as a scalar one.
        const LAST_AMBIGUOUS_PRODUCER: i32 = 21;
        let node = &self.graph[id];
        let shape = node.get::<Shape>("shape").ok().filter(|shape| {
            let ambiguous =
                shape.rank() == Some(0) && self.versions.producer <= LAST_AMBIGUOUS_PRODUCER;
            node.op.starts_with("Placeholder") && !ambiguous
        });
        shape.unwrap_or_default()
    }
}

impl Graph {
    /// Adds a node whose name must be new.
    pub fn add(&mut self, node: Node) -> Result<NodeId> {
        if self.ids.contains_key(&node.name) {
            return Err(err!("two nodes have this name").at(node.name));
        }
        Ok(self.add_unique(node))
    }

    /// Adds a node, with a suffix on its name if that is taken.
    pub fn add_unique(&mut self, node: Node) -> NodeId {
        self.add_avoiding(node, &|_| false)
    }

    /// Adds a node, with a suffix on its name if that is taken or reserved.
    pub fn add_avoiding(&mut self, mut node: Node, is_reserved: &dyn Fn(&str) -> bool) -> NodeId {
        if self.ids.contains_key(&node.name) || is_reserved(&node.name) {
            let suffix = self.suffixes.entry(node.name.clone()).or_default();
            node.name = loop {
                *suffix += 1;
                let name = format!("{}_{suffix}", node.name);
                if !self.ids.contains_key(&name) && !is_reserved(&name) {
                    break name;
                }
            };
        }
        let id = NodeId(self.nodes.len() as u32);
        self.ids.insert(node.name.clone(), id);
        self.nodes.push(node);
        id
    }

    /// Drops the nodes added since the graph had `len` of them. No edge may come from one.
    pub fn truncate(&mut self, len: usize) {
        for node in self.nodes.drain(len.min(self.nodes.len())..) {
            self.ids.remove(&node.name);
        }
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Every id, in the order that the nodes were added.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// Every node, in the order that they were added.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Every node with its id.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.ids().zip(&self.nodes)
    }

    /// The node of this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    /// The tensor called `node` or `node:index`, without checking that the node has such an output.
    pub fn find_port(&self, name: &str) -> Option<Port> {
        let (node, index) = split_tensor_name(name);
        Some(self.find(node)?.out(index))
    }

    /// A tensor's name, as `node:index`.
    pub fn port_name(&self, port: Port) -> String {
        format!("{}:{}", self[port.node].name, port.index)
    }

    /// A tensor's type, or `None` if its op is unknown or lacks an attr.
    pub fn port_type(&self, port: Port, library: &Library) -> Option<DataType> {
        let node = &self[port.node];
        library.signature(&node.op)?.output_type(port.index, &node.attrs).ok()
    }

    /// The types that their users give to the outputs of unknown ops.
    pub fn inferred_types(&self, library: &Library) -> FxHashMap<Port, DataType> {
        let unknown: Vec<bool> =
            self.nodes.iter().map(|n| library.signature(&n.op).is_none()).collect();
        let mut types = FxHashMap::default();
        for node in self.nodes.iter().filter(|n| n.inputs.iter().any(|p| unknown[p.node.index()])) {
            let wanted =
                library.signature(&node.op).and_then(|op| op.input_types(&node.attrs).ok());
            let typed = node.inputs.iter().copied().zip(wanted.unwrap_or_default());
            types.extend(typed.filter(|(port, _)| unknown[port.node.index()]));
        }
        types
    }

    /// Every node, each after its predecessors, except that a Merge may come before the
    /// NextIteration that feeds it. Any other cycle is an error. Sorted nodes keep their order.
    pub fn topological_order(&self) -> Result<Vec<NodeId>> {
        let predecessors = |index| {
            let id = NodeId::new(index);
            self[id].predecessors().filter(move |&p| !self.is_back_edge(p, id)).map(NodeId::index)
        };
        let ids = |indices: Vec<usize>| indices.into_iter().map(NodeId::new).collect();
        order::sort(self.len(), 0..self.len(), predecessors)
            .map(ids)
            .map_err(|cycle| self.cycle_error(ids(cycle)))
    }

    /// Whether an edge between these nodes leads into a loop's next trip.
    pub fn is_back_edge(&self, from: NodeId, to: NodeId) -> bool {
        self[from].is_next_iteration() && self[to].is_merge()
    }

    /// A few of these nodes' names, quoted, for a message.
    pub fn describe(&self, nodes: &[NodeId]) -> String {
        const SHOWN: usize = 8;
        let names: Vec<_> =
            nodes.iter().take(SHOWN).map(|&id| format!("'{}'", self[id].name)).collect();
        match nodes.len().saturating_sub(SHOWN) {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }

    fn cycle_error(&self, cycle: Vec<NodeId>) -> Error {
        err!("the graph has a cycle that is not a loop, through {}", self.describe(&cycle))
            .at(&self[cycle[0]].name)
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}
