//! The graph that one region becomes: its nodes, and the edge that carries each value.

use anabranch_graph::{ArgType, Attr, DataType, Function, Node, NodeId, Port};
use anabranch_ir::{Effects, Inst, Op, Origin, Prim, Region, Type, Value};
use anabranch_tensor::{DType, Result, Shape, Tensor, bail, err};
use rustc_hash::FxHashMap;

use super::Exporter;

#[derive(Clone, Copy)]
pub struct Edge {
    pub port: Port,
    pub ty: DataType,
    /// Whether the value's type is not known. It is then inside an Optional, unless it is a variant
    /// itself, as the elements of the lists that TensorFlow's own ops make are.
    pub boxed: bool,
}

impl Edge {
    pub fn plain(port: Port, ty: DataType) -> Self {
        Self { port, ty, boxed: false }
    }

    /// The edge of a parameter or a result of the type `ty`.
    pub fn slot(port: Port, ty: &Type) -> Self {
        Self { port, ty: data_type(ty), boxed: *ty == Type::Any }
    }
}

pub fn data_type(ty: &Type) -> DataType {
    match ty {
        Type::Tensor(dtype, _) => (*dtype).into(),
        Type::Variable(_) => DataType::RESOURCE,
        Type::List { .. } | Type::Any => DataType::VARIANT,
        Type::Never => DataType::F32,
    }
}

pub type Attrs<'n> = &'n [(&'n str, Attr)];

pub struct Body<'e, 'a> {
    pub shared: &'e mut Exporter<'a>,
    pub function: Function,
    pub effects: Vec<(NodeId, Effects, Origin)>,
    prefix: String,
    origin: Origin,
    edges: FxHashMap<Value, Edge>,
    last_write: Option<NodeId>,
    reads_since: Vec<NodeId>,
}

impl<'e, 'a> Body<'e, 'a> {
    pub fn new(shared: &'e mut Exporter<'a>, function: Function, prefix: String) -> Self {
        let (origin, edges) = Default::default();
        let (effects, last_write, reads_since) = Default::default();
        Self { shared, function, effects, prefix, origin, edges, last_write, reads_since }
    }

    pub fn ty(&self, value: Value) -> &'a Type {
        self.shared.program.ty(value)
    }

    pub fn bind(&mut self, value: Value, edge: Edge) {
        self.edges.insert(value, edge);
    }

    pub fn insts(&mut self, region: &'a Region) -> Result<()> {
        for inst in &region.insts {
            self.origin = inst.origin.clone();
            let before = self.function.body.len();
            self.inst(inst).map_err(|error| inst.origin.blame(error))?;
            if let Some(node) = self.function.body.ids().skip(before).next_back() {
                self.order(node, inst.effects);
            }
        }
        Ok(())
    }

    /// An instruction with effects adds the node that has them last.
    fn inst(&mut self, inst: &'a Inst) -> Result<()> {
        let edges = match &inst.op {
            Op::Prim(Prim::ListNew(_), _) => return Ok(()),
            Op::Prim(prim, args) => self.prim(prim, args, &inst.results)?,
            Op::Case(case) => self.case(case, &inst.results)?,
            Op::While(repeat) => self.repeat(repeat)?,
            Op::Call(id, args) => self.call(*id, args)?,
            Op::CustomGradient(custom) => self.custom_gradient(custom, &inst.results)?,
            Op::Derivative(_) | Op::Fused(_) => bail!(Internal, "cannot export this instruction"),
        };
        self.edges.extend(inst.results.iter().copied().zip(edges));
        Ok(())
    }

    fn order(&mut self, node: NodeId, effects: Effects) {
        if !effects.is_repeatable() {
            self.function.body[node].controls.extend(self.last_write);
        }
        if effects.intersects(Effects::WRITES) {
            self.function.body[node].controls.append(&mut self.reads_since);
            self.last_write = Some(node);
        } else if effects.intersects(Effects::READS) {
            self.reads_since.push(node);
        }
        if !effects.is_repeatable() || !effects.is_removable() {
            self.effects.push((node, effects, self.origin.clone()));
        }
    }

    /// Adds `node`, named after the node that the current instruction came from.
    pub fn add(&mut self, node: Node) -> NodeId {
        let legal = |c: char| if c.is_ascii_alphanumeric() || "./".contains(c) { c } else { '_' };
        let origin: String = self.origin.name().unwrap_or_default().chars().map(legal).collect();
        let name = format!("{origin}/{}", node.op);
        let name = format!("{}{}", self.prefix, name.trim_start_matches(['_', '/']));
        let device = self.origin.device().unwrap_or_default().into();
        self.function.body.add_unique(Node { name, device, ..node })
    }

    /// Adds a node, with the attrs that follow from its inputs, of which one run may be a list.
    pub fn node(&mut self, op: &str, inputs: &[Edge], attrs: Attrs) -> Result<NodeId> {
        let signature = self.shared.library.signature(op);
        let args = &signature.ok_or_else(|| err!(Internal, "{op} has no signature"))?.inputs;
        let mut node = Node::new(op, op, Vec::from_iter(inputs.iter().map(|edge| edge.port)));
        let mut rest = inputs;
        for arg in args {
            let len = if arg.is_list() { inputs.len() + 1 - args.len() } else { 1 };
            let types = rest.split_off(..len).unwrap_or_default().iter().map(|edge| edge.ty);
            match (&arg.ty, types.clone().next()) {
                (ArgType::Attr(name), Some(ty)) => node.attrs.set(name, ty),
                (ArgType::ListAttr(name), _) => node.attrs.set(name, Attr::list(types)),
                _ => {}
            }
            arg.number_attr.iter().for_each(|name| node.attrs.set(name, len));
        }
        attrs.iter().for_each(|(name, value)| node.attrs.set(name, value.clone()));
        Ok(self.add(node))
    }

    pub fn outputs(&self, id: NodeId) -> Result<Vec<Edge>> {
        let node = &self.function.body[id];
        let types = self.shared.library.signature(&node.op).map(|op| op.output_types(&node.attrs));
        let types = types.transpose()?.unwrap_or_default().into_iter();
        Ok(types.enumerate().map(|(index, ty)| Edge::plain(id.out(index), ty)).collect())
    }

    /// Adds a node, and gives its first output.
    pub fn op(&mut self, op: &str, inputs: &[Edge], attrs: Attrs) -> Result<Edge> {
        let id = self.node(op, inputs, attrs)?;
        self.outputs(id)?.first().copied().ok_or_else(|| err!(Internal, "{op} has no output"))
    }

    pub fn constant(&mut self, tensor: Tensor) -> Edge {
        let ty = tensor.dtype().into();
        Edge::plain(self.add(Node::constant("", tensor)).out(0), ty)
    }

    pub fn ints(&mut self, ns: &[usize]) -> Edge {
        self.constant(Tensor::vector(ns.iter().map(|&n| n as i64).collect()))
    }

    pub fn cast(&mut self, x: Edge, dtype: DType) -> Result<Edge> {
        if x.ty == dtype.into() { Ok(x) } else { self.op("Cast", &[x], &[("DstT", dtype.into())]) }
    }

    /// The edge of `value` as it is.
    pub fn edge(&mut self, value: Value) -> Result<Edge> {
        if let Some(tensor) =
            self.shared.program.constant(value).filter(|_| !self.edges.contains_key(&value))
        {
            let edge = self.constant(tensor.clone());
            self.bind(value, edge);
        }
        match self.edges.get(&value) {
            Some(&edge) => Ok(edge),
            None => self.new_list(value, &self.shared.lists.settled(value)),
        }
    }

    pub fn edges(&mut self, values: &[Value]) -> Result<Vec<Edge>> {
        values.iter().map(|&value| self.edge(value)).collect()
    }

    /// The edge of `value` for a parameter, a result or a list element of the settled type `ty`.
    pub fn passed(&mut self, value: Value, ty: &Type) -> Result<Edge> {
        if self.shared.lists.fresh(value).is_some() && ty.element().is_some() {
            return self.new_list(value, ty);
        }
        if *ty != Type::Any || *self.ty(value) == Type::Never {
            return self.unboxed(value, data_type(ty));
        }
        match self.edge(value)? {
            edge if edge.ty == DataType::VARIANT => Ok(Edge { boxed: true, ..edge }),
            edge => Ok(Edge { boxed: true, ..self.op("OptionalFromValue", &[edge], &[])? }),
        }
    }

    /// The edge of `value` for an input of the type `ty`.
    pub fn unboxed(&mut self, value: Value, ty: DataType) -> Result<Edge> {
        if *self.ty(value) == Type::Never {
            return self.op(
                "FakeParam",
                &[],
                &[("dtype", ty.into()), ("shape", Shape::scalar().into())],
            );
        }
        let edge = self.edge(value)?;
        self.opened(edge, ty)
    }

    pub fn opened(&mut self, edge: Edge, ty: DataType) -> Result<Edge> {
        if !edge.boxed || ty == DataType::VARIANT {
            return Ok(Edge { boxed: false, ..edge });
        }
        let attrs =
            [("output_types", Attr::list([ty])), ("output_shapes", Attr::list([Shape::UNKNOWN]))];
        self.op("OptionalGetValue", &[edge], &attrs)
    }
}
