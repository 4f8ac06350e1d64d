//! Finds the values on a derivative's path: those that vary with `wrt` and on which `of` depends.
//!
//! This is reachability in one graph of the span and the functions that it calls, so it takes
//! linear time however loops nest. A function has one path, the union over its calls.

use anabranch_ir::{
    Class, Effects, FunctionId, Inst, Op, Prim, Program, Region, Tangent, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Span;
use super::partials::partial;
use super::zeros::is_differentiable;
use crate::regions::positions;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Value(Value),
    Returned(FunctionId, usize),
    /// Reached from any operand of the instruction with this first result.
    Entry(Value),
    /// Reached from any of its results.
    Exit(Value),
}

/// Where an edge leads, and another node that must have been reached too.
type Edge = (Node, Option<Node>);

#[derive(Default)]
struct Edges(FxHashMap<Node, SmallVec<[Edge; 2]>>);

impl Edges {
    fn add(&mut self, from: Node, to: Node, guard: Option<Node>) {
        self.0.entry(from).or_default().push((to, guard));
        if let Some(guard) = guard {
            self.0.entry(guard).or_default().push((to, Some(from)));
        }
    }

    fn reach(&self, starts: impl Iterator<Item = Node>) -> FxHashSet<Node> {
        let (mut reached, mut pending) = (FxHashSet::default(), Vec::from_iter(starts));
        while let Some(node) = pending.pop() {
            if reached.insert(node) {
                let edges = self.0.get(&node).into_iter().flatten();
                let open = edges.filter(|(_, guard)| guard.is_none_or(|g| reached.contains(&g)));
                pending.extend(open.map(|&(to, _)| to));
            }
        }
        reached
    }
}

pub struct Path {
    nodes: FxHashSet<Node>,
    roots: FxHashMap<Value, Value>,
}

impl Path {
    pub fn find(program: &Program, span: &Span) -> Self {
        let (of, wrt) = (&span.derivative.of, &span.derivative.wrt);
        let mut graph = Graph {
            program,
            wrt: wrt.iter().copied().collect(),
            forward: Edges::default(),
            backward: Edges::default(),
            roots: FxHashMap::default(),
            functions: FxHashSet::default(),
            pending: vec![span.insts],
        };
        while let Some(insts) = graph.pending.pop() {
            insts.iter().for_each(|inst| graph.inst(inst));
        }
        let varied = graph.forward.reach(graph.nodes(wrt));
        let mut nodes = graph.backward.reach(graph.nodes(of));
        nodes.retain(|node| varied.contains(node));
        Self { nodes, roots: graph.roots }
    }

    pub fn has(&self, value: Value) -> bool {
        self.nodes.contains(&Node::Value(value))
    }

    pub fn has_inst(&self, inst: &Inst) -> bool {
        inst.results.iter().any(|&result| self.has(result))
    }

    /// The positions of the values that are on the path.
    pub fn positions(&self, values: &[Value]) -> Vec<usize> {
        positions(values, |value| self.has(value))
    }

    /// The positions of the results of a function that are on the path.
    pub fn returned(&self, id: FunctionId, body: &Region) -> Vec<usize> {
        (0..body.results.len()).filter(|&i| self.nodes.contains(&Node::Returned(id, i))).collect()
    }

    /// The value whose derivative `value` shares, as a read shares its variable's.
    pub fn root(&self, value: Value) -> Value {
        self.roots.get(&value).copied().unwrap_or(value)
    }
}

struct Graph<'p> {
    program: &'p Program,
    wrt: FxHashSet<Value>,
    forward: Edges,
    backward: Edges,
    roots: FxHashMap<Value, Value>,
    functions: FxHashSet<FunctionId>,
    /// Regions come after the one around them, so the root of a captured value is known.
    pending: Vec<&'p [Inst]>,
}

impl<'p> Graph<'p> {
    fn node(&self, value: Value) -> Option<Node> {
        is_differentiable(self.program.ty(value)).then_some(Node::Value(value))
    }

    fn nodes(&self, values: &[Value]) -> impl Iterator<Item = Node> + use<> {
        let nodes: SmallVec<[_; 4]> = values.iter().filter_map(|&value| self.node(value)).collect();
        nodes.into_iter()
    }

    fn link(&mut self, from: Option<Node>, to: Option<Node>) {
        if let (Some(from), Some(to)) = (from, to) {
            self.forward.add(from, to, None);
            self.backward.add(to, from, None);
        }
    }

    fn link_pairs(&mut self, from: &[Value], to: &[Value]) {
        for (&from, &to) in from.iter().zip(to) {
            self.link(self.node(from), self.node(to));
        }
    }

    fn link_all(&mut self, from: &[Value], to: &[Value]) {
        let hub = if let [only] = *to { self.node(only) } else { Some(Node::Entry(to[0])) };
        self.nodes(from).for_each(|from| self.link(Some(from), hub));
        self.nodes(to).filter(|&to| Some(to) != hub).for_each(|to| self.link(hub, Some(to)));
    }

    fn inst(&mut self, inst: &'p Inst) {
        let results = &inst.results;
        // What goes into a stack or a queue may come out again, which must not pass for a constant.
        if let Op::Prim(Prim::Host(_), args) = &inst.op
            && let [handle, stored @ ..] = &args[..]
            && *self.program.ty(*handle) == Type::Any
            && inst.effects.intersects(Effects::WRITES)
        {
            self.link_all(stored, &[*handle]);
        }
        if self.nodes(results).next().is_none() {
            return;
        }
        match &inst.op {
            Op::Prim(prim, _) if prim.info().tangent == Tangent::Zero => {}
            Op::Prim(prim @ (Prim::Unary(_) | Prim::Binary(_)), args) => {
                if partial(self.program, prim, args, 0).is_some() {
                    self.link_all(args, results);
                }
            }
            Op::Prim(prim, args) => {
                let passes_on = prim.info().class == Class::Identity || *prim == Prim::Read;
                if passes_on && !self.wrt.contains(&results[0]) {
                    let root = self.roots.get(&args[0]).copied().unwrap_or(args[0]);
                    self.roots.insert(results[0], root);
                }
                self.link_all(args, results);
            }
            Op::Case(_) | Op::Fused(_) => {
                for region in inst.op.regions() {
                    self.link_pairs(&region.results, results);
                    self.pending.push(&region.insts);
                }
            }
            Op::While(repeat) => {
                let carries = &repeat.body.params;
                self.link_pairs(&repeat.inits, carries);
                self.link_pairs(&repeat.body.results, carries);
                self.link_pairs(carries, results);
                self.pending.push(&repeat.body.insts);
            }
            Op::Call(id, args) => self.call(*id, args, results),
            Op::CustomGradient(custom) => self.link_all(&custom.inputs, results),
            Op::Derivative(_) => unreachable!("a span holds no derivative"),
        }
    }

    /// The guards keep what one call does from spreading to another call of the same function.
    fn call(&mut self, id: FunctionId, args: &[Value], results: &[Value]) {
        let body = &self.program.function(id).body;
        let (entry, exit) = (Node::Entry(results[0]), Node::Exit(results[0]));
        for (&arg, &param) in args.iter().zip(&body.params) {
            if let (Some(arg), Some(param)) = (self.node(arg), self.node(param)) {
                self.forward.add(arg, param, None);
                self.forward.add(arg, entry, None);
                self.backward.add(param, arg, Some(exit));
            }
        }
        for (i, &result) in results.iter().enumerate() {
            if let Some(result) = self.node(result) {
                self.forward.add(Node::Returned(id, i), result, Some(entry));
                self.backward.add(result, Node::Returned(id, i), None);
                self.backward.add(result, exit, None);
            }
        }
        if self.functions.insert(id) {
            for (i, &result) in body.results.iter().enumerate() {
                self.link(self.node(result), Some(Node::Returned(id, i)));
            }
            self.pending.push(&body.insts);
        }
    }
}
