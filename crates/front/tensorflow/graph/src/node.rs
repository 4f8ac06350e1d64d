//! A node, and the ids by which nodes refer to each other.

use std::collections::BTreeMap;

use anabranch_tensor::{Result, Tensor};

use crate::signature::read;
use crate::{Attr, Attrs, FromAttr, op_signature};

/// A node's place in its [`Graph`](crate::Graph).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The id with this index.
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The index for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The node's output number `index`.
    pub fn out(self, index: usize) -> Port {
        Port { node: self, index }
    }
}

/// One output of a node: a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Port {
    pub node: NodeId,
    pub index: usize,
}

/// An op with its inputs and attrs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Unique in its graph, which indexes it: change it only before adding the node.
    pub name: String,
    /// An op's name, or a library function's.
    pub op: String,
    pub inputs: Vec<Port>,
    /// Nodes that must run first.
    pub controls: Vec<NodeId>,
    pub device: String,
    pub attrs: Attrs,
    /// The encoded fields of the `NodeDef` that are not modelled here.
    pub unknown: Vec<u8>,
    /// For an unknown op, how a function's body spelt each output, such as `values:1`.
    pub port_names: BTreeMap<usize, String>,
}

impl Node {
    /// A node without attrs.
    pub fn new(
        name: impl Into<String>,
        op: impl Into<String>,
        inputs: impl Into<Vec<Port>>,
    ) -> Self {
        Self { name: name.into(), op: op.into(), inputs: inputs.into(), ..Self::default() }
    }

    /// A Const.
    pub fn constant(name: impl Into<String>, value: Tensor) -> Self {
        Self::new(name, "Const", []).with("dtype", value.dtype()).with("value", value)
    }

    /// The node with one more attr.
    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        self.attrs.set(name, value);
        self
    }

    /// The attr's value, or else the op's default for it.
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        self.attrs.get(name).or_else(|| op_signature(&self.op)?.attr(&self.attrs, name))
    }

    /// The attr (or its default) as a `T`: `node.get::<Vec<i64>>("strides")`.
    pub fn get<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        read(name, self.attr(name)).map_err(|error| error.at(&self.name))
    }

    /// Like [`get`](Self::get), for an attr that may be absent.
    pub fn get_opt<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        self.attr(name).map(|_| self.get(name)).transpose()
    }

    /// The nodes that this one has an edge from, data first, with repeats.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().map(|port| port.node).chain(self.controls.iter().copied())
    }

    /// Whether this makes a variable.
    pub fn is_variable(&self) -> bool {
        matches!(&*self.op, "VarHandleOp" | "VariableV2" | "Variable")
    }

    /// Whether this is a Switch, RefSwitch or _SwitchN.
    pub fn is_switch(&self) -> bool {
        matches!(&*self.op, "Switch" | "RefSwitch" | "_SwitchN")
    }

    /// Whether this is a Merge of any kind.
    pub fn is_merge(&self) -> bool {
        matches!(&*self.op, "Merge" | "RefMerge" | "_XlaMerge")
    }

    /// Whether this is an Enter or RefEnter.
    pub fn is_enter(&self) -> bool {
        matches!(&*self.op, "Enter" | "RefEnter")
    }

    /// Whether this is an Exit or RefExit.
    pub fn is_exit(&self) -> bool {
        matches!(&*self.op, "Exit" | "RefExit")
    }

    /// Whether this is a NextIteration or RefNextIteration.
    pub fn is_next_iteration(&self) -> bool {
        matches!(&*self.op, "NextIteration" | "RefNextIteration")
    }

    /// Whether this op makes, absorbs or moves dead tensors, so has no meaning in functional form.
    pub fn is_dataflow(&self) -> bool {
        is_dataflow_op(&self.op)
    }
}

pub(crate) fn is_dataflow_op(op: &str) -> bool {
    matches!(
        op.strip_prefix("Ref").unwrap_or(op),
        "Switch" | "Merge" | "Enter" | "Exit" | "NextIteration"
    ) || matches!(op, "_SwitchN" | "_XlaMerge" | "LoopCond" | "ControlTrigger")
}
