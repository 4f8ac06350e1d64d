//! What an ONNX file holds: graphs of nodes that are joined by the names of their values.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_tensor::{DType, Shape, Tensor};
use indexmap::IndexMap;

use crate::elements::Narrow;

#[derive(Clone, Default)]
pub struct Model {
    pub ir_version: i64,
    /// The version of each domain, where the default one is "".
    pub opsets: BTreeMap<String, i64>,
    pub graph: Graph,
    /// By the [`Node::callee`] of the nodes that call them.
    pub functions: BTreeMap<String, Function>,
    /// The fields that mean nothing to a run, as they came.
    pub other_fields: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub name: String,
    /// Each comes after those that it needs.
    pub nodes: Vec<Node>,
    pub initializers: IndexMap<String, Stored>,
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
    pub inner: Vec<Declared>,
    /// The names that it takes from the graphs around it.
    pub captures: Vec<String>,
}

#[derive(Clone)]
pub struct Function {
    pub body: Arc<Graph>,
    pub defaults: BTreeMap<String, Attr>,
    /// The message as it came.
    pub encoded: Arc<[u8]>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op: String,
    pub overload: String,
    /// The version of its domain, or 0 if the model imports none.
    pub opset: i64,
    /// An empty name leaves one out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attrs: BTreeMap<String, Attr>,
}

#[derive(Clone)]
pub enum Attr {
    Int(i64),
    Float(f32),
    Text(Vec<u8>),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<Vec<u8>>),
    Tensor(Stored),
    Graph(Arc<Graph>),
    Type(ValueType),
    /// In a function, the attr of this name on the node that calls it.
    Reference(String),
}

/// A constant.
#[derive(Clone)]
pub struct Stored {
    pub tensor: Tensor,
    /// Of elements that no dtype has, their format and the bytes that they came as.
    pub narrow: Option<(Narrow, Arc<[u8]>)>,
}

#[derive(Clone)]
pub struct Declared {
    pub name: String,
    pub ty: ValueType,
}

#[derive(Clone, Default)]
pub enum ValueType {
    #[default]
    Unknown,
    /// The code of its elements, and its sizes if it has a known rank.
    Tensor(i64, Option<Vec<Size>>),
    Sequence(Box<Self>),
    Optional(Box<Self>),
    /// A map or a sparse tensor, as it came.
    Other(Vec<u8>),
}

#[derive(Clone)]
pub enum Size {
    Fixed(usize),
    /// The name may be empty.
    Symbol(String),
}

impl Graph {
    /// Every node at any depth, each before those inside it, with how many it is inside.
    pub fn walk(&self) -> impl Iterator<Item = (usize, &Node)> {
        let mut pending = Vec::from_iter(self.nodes.iter().rev().map(|node| (0, node)));
        std::iter::from_fn(move || {
            let (depth, node) = pending.pop()?;
            let inside = node.graphs().flat_map(|graph| &graph.nodes);
            pending.extend(inside.rev().map(|inner| (depth + 1, inner)));
            Some((depth, node))
        })
    }

    pub fn declared(&self, name: &str) -> Option<&ValueType> {
        let mut all = self.inputs.iter().chain(&self.outputs).chain(&self.inner);
        all.find(|it| it.name == name).map(|it| &it.ty)
    }

    pub fn producer(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.gives().any(|output| output == name))
    }

    pub fn defines(&self, name: &str) -> bool {
        self.initializers.contains_key(name)
            || self.inputs.iter().any(|input| input.name == name)
            || self.producer(name).is_some()
    }
}

impl Node {
    /// The op, after its domain unless that is the default one.
    pub fn full_op(&self) -> String {
        qualified(&self.domain, &self.op, "")
    }

    pub fn callee(&self) -> String {
        qualified(&self.domain, &self.op, &self.overload)
    }

    /// What messages call it. Exporters often leave nodes unnamed.
    pub fn label(&self) -> &str {
        let output = self.gives().next().filter(|_| self.name.is_empty());
        output.unwrap_or(&self.name)
    }

    pub fn graphs(&self) -> impl DoubleEndedIterator<Item = &Graph> {
        self.attrs.values().filter_map(|attr| match attr {
            Attr::Graph(graph) => Some(&**graph),
            _ => None,
        })
    }

    /// Its inputs, and then what its graphs capture.
    pub fn uses(&self) -> impl Iterator<Item = &str> {
        let all = self.inputs.iter().chain(self.graphs().flat_map(|graph| &graph.captures));
        all.map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Without those at the end that are left out.
    pub fn output_count(&self) -> usize {
        self.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn gives(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }
}

pub fn qualified(domain: &str, op: &str, overload: &str) -> String {
    let name = if domain.is_empty() { op.into() } else { format!("{domain}.{op}") };
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

impl From<Tensor> for Stored {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, narrow: None }
    }
}

impl ValueType {
    pub fn of(dtype: DType, shape: &Shape) -> Self {
        let size = |dim: &Option<usize>| dim.map_or(Size::Symbol(String::new()), Size::Fixed);
        let sizes = shape.dims().map(|dims| dims.iter().map(size).collect());
        Self::Tensor(crate::elements::code_of(dtype), sizes)
    }

    /// That of a tensor, optional or not.
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Tensor(code, _) => crate::elements::dtype_of(*code),
            Self::Optional(content) => content.dtype(),
            _ => None,
        }
    }

    pub fn shape(&self) -> Shape {
        let dim = |size: &Size| if let Size::Fixed(size) = *size { Some(size) } else { None };
        match self {
            Self::Tensor(_, Some(sizes)) => sizes.iter().map(dim).collect(),
            Self::Optional(content) => content.shape(),
            _ => Shape::UNKNOWN,
        }
    }

    pub fn name(&self) -> Option<String> {
        let inside = |content: &Self| content.name().unwrap_or("?".into());
        match self {
            Self::Unknown => None,
            Self::Tensor(code, _) => Some(crate::elements::name_of(*code)),
            Self::Sequence(content) => Some(format!("sequence of {}", inside(content))),
            Self::Optional(content) => Some(format!("optional {}", inside(content))),
            Self::Other(_) => Some("map or sparse tensor".into()),
        }
    }
}
