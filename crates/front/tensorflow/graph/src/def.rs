//! Nodes and functions as files hold them, with edges given by name, and the main graph's way
//! from and to that form.

use std::collections::BTreeMap;

use anabranch_tensor::{Result, err};

use crate::{Attrs, Graph, Library, Node, NodeId, Signature};

/// A `NodeDef`. An input is `node`, `node:1` or `^node`; in a function's body, it is `arg`,
/// `node:output_arg:1` or `^node`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeDef {
    pub name: String,
    pub op: String,
    pub inputs: Vec<String>,
    pub device: String,
    pub attrs: Attrs,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

/// A `FunctionDef`: a template, which [`Library::instantiate`] turns into a graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionDef {
    pub signature: Signature,
    pub attrs: Attrs,
    /// Attrs of the inputs, by position in the signature.
    pub arg_attrs: BTreeMap<u32, Attrs>,
    pub nodes: Vec<NodeDef>,
    /// The tensor for each output's name.
    pub ret: BTreeMap<String, String>,
    /// The node for each control output's name.
    pub control_ret: BTreeMap<String, String>,
    /// The encoded fields that are not modelled here.
    pub unknown: Vec<u8>,
}

/// Splits `node:1` into the node's name and the output's number, which is 0 if left out.
pub fn split_tensor_name(name: &str) -> (&str, usize) {
    (name.rsplit_once(':'))
        .filter(|(_, index)| index.bytes().all(|byte| byte.is_ascii_digit()))
        .and_then(|(node, index)| Some((node, index.parse().ok()?)))
        .unwrap_or((name, 0))
}

impl NodeDef {
    /// The node without its edges, and their names.
    pub(crate) fn into_parts(self) -> (Node, Vec<String>) {
        let Self { name, op, inputs, device, attrs, unknown } = self;
        (Node { name, op, device, attrs, unknown, ..Node::default() }, inputs)
    }
}

impl Graph {
    /// Builds a main graph, and [validates](Self::validate) it.
    pub fn from_defs(defs: Vec<NodeDef>, library: &Library) -> Result<Self> {
        let mut graph = Self::default();
        let mut edges = Vec::with_capacity(defs.len());
        for (node, inputs) in defs.into_iter().map(NodeDef::into_parts) {
            edges.push((graph.add(node)?, inputs));
        }
        for (id, inputs) in edges {
            for input in inputs {
                let control = input.strip_prefix('^');
                let (name, index) = split_tensor_name(control.unwrap_or(&input));
                let source = graph.find_input(id, name)?;
                match control {
                    Some(_) => graph[id].controls.push(source),
                    None => graph[id].inputs.push(source.out(index)),
                }
            }
        }
        graph.validate(library)?;
        Ok(graph)
    }

    /// A main graph's nodes, in the order that they were added.
    pub fn to_defs(&self) -> Vec<NodeDef> {
        self.ids().map(|id| self.to_def(id)).collect()
    }

    /// One node of a main graph.
    pub fn to_def(&self, id: NodeId) -> NodeDef {
        let inputs = self[id].inputs.iter().map(|&port| match port.index {
            0 => self[port.node].name.clone(),
            _ => self.port_name(port),
        });
        self.def_with_inputs(id, inputs.collect())
    }

    pub(crate) fn def_with_inputs(&self, id: NodeId, mut inputs: Vec<String>) -> NodeDef {
        let Node { name, op, controls, device, attrs, unknown, .. } = self[id].clone();
        inputs.extend(controls.iter().map(|&control| format!("^{}", self[control].name)));
        NodeDef { name, op, inputs, device, attrs, unknown }
    }

    pub(crate) fn find_input(&self, user: NodeId, name: &str) -> Result<NodeId> {
        let missing = || err!("its input '{name}' is not in the graph").at(&self[user].name);
        self.find(name).ok_or_else(missing)
    }
}
