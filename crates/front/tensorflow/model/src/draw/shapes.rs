//! Works out the shape of every tensor in a graph and in the functions that it calls.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anabranch_graph::{Attr, Evaluator, Fact, FuncRef, Function, Module, Node, Port, TensorAttr};
use anabranch_tensor::Shape;

use crate::OpEvaluator;
use crate::interface::{is_placeholder, stated_shape};

/// Past this many nodes, functions are no longer told apart by the shapes of their arguments.
const MAX_NODES: usize = 200_000;

/// A function, or the main graph, with the shapes that it has where it is called.
pub struct Instance {
    pub function: Arc<Function>,
    facts: Vec<Vec<Fact>>,
    /// For each node, the functions that it runs, each with the name of its role.
    pub callees: Vec<Vec<(String, Key)>>,
}

pub type Key = (FuncRef, Vec<Shape>);

impl Instance {
    fn fact(&self, port: Port) -> Fact {
        self.facts[port.node.index()].get(port.index).cloned().unwrap_or_default()
    }

    pub fn shape(&self, port: Port) -> Shape {
        self.fact(port).shape
    }
}

pub struct Inference<'a> {
    module: &'a Module,
    /// `None` while a function is being worked on, and if it cannot be read.
    instances: HashMap<Key, Option<Rc<Instance>>>,
    nodes: usize,
}

impl<'a> Inference<'a> {
    pub fn new(module: &'a Module) -> Self {
        Self { module, instances: HashMap::new(), nodes: 0 }
    }

    pub fn main(&mut self) -> Rc<Instance> {
        self.body(Function { body: self.module.graph.clone(), ..Function::default() }.into(), &[])
    }

    pub fn instance(&mut self, key: &Key) -> Option<Rc<Instance>> {
        if let Some(known) = self.instances.get(key) {
            return known.clone();
        }
        self.instances.insert(key.clone(), None);
        let function = self.module.library.instantiate(&key.0).ok()?;
        let instance = stacker::maybe_grow(256 << 10, 4 << 20, || self.body(function, &key.1));
        self.instances.insert(key.clone(), Some(instance.clone()));
        Some(instance)
    }

    fn body(&mut self, function: Arc<Function>, args: &[Shape]) -> Rc<Instance> {
        let graph = &function.body;
        self.nodes += graph.len();
        let (facts, callees) = (vec![vec![]; graph.len()], vec![vec![]; graph.len()]);
        let mut instance = Instance { function: function.clone(), facts, callees };
        for (arg, shape) in function.args.iter().zip(args) {
            instance.facts[arg.index()].push(Fact::of_shape(shape.clone()));
        }
        for id in graph.topological_order().unwrap_or_default() {
            let node = &graph[id];
            let inputs: Vec<_> = node.inputs.iter().map(|&port| instance.fact(port)).collect();
            let mut facts = match &*node.op {
                "_Arg" => std::mem::take(&mut instance.facts[id.index()]),
                _ if is_placeholder(node) && function.name().is_empty() => {
                    vec![Fact::of_shape(stated_shape(self.module, id.out(0)))]
                }
                _ => self.node(node, inputs, &mut instance.callees[id.index()]),
            };
            for (index, stated) in
                node.get::<Vec<Shape>>("_output_shapes").into_iter().flatten().enumerate()
            {
                facts.resize(facts.len().max(index + 1), Fact::default());
                facts[index].shape = facts[index].shape.meet(&stated).unwrap_or(stated);
            }
            instance.facts[id.index()] = facts;
        }
        instance.into()
    }

    fn node(
        &mut self,
        node: &Node,
        inputs: Vec<Fact>,
        callees: &mut Vec<(String, Key)>,
    ) -> Vec<Fact> {
        let roles = roles(node, self.module);
        match (&*node.op, node.attrs.get("value")) {
            _ if !roles.is_empty() => {
                self.call(node, roles, &inputs, callees).into_iter().map(Fact::of_shape).collect()
            }
            ("Const", Some(Attr::Tensor(value))) => match &**value {
                TensorAttr::Dense(tensor) => vec![Fact::of_value(tensor.clone())],
                other if other.shape().element_count() < Some(16) => {
                    Vec::from_iter(other.to_tensor().map(Fact::of_value))
                }
                other => vec![Fact::of_shape(other.shape())],
            },
            ("Variable" | "VariableV2" | "VarHandleOp", _) => {
                vec![Fact::of_shape(node.get("shape").unwrap_or_default())]
            }
            // A variable's handle is shown with the variable's shape.
            ("Identity" | "IdentityN" | "ReadVariableOp", _) => inputs,
            _ if node.is_switch() => vec![inputs.into_iter().next().unwrap_or_default(); 2],
            _ => OpEvaluator.infer(node, &inputs).unwrap_or_default(),
        }
    }

    /// The shapes that a node with functions gives.
    fn call(
        &mut self,
        node: &Node,
        roles: Vec<(String, FuncRef)>,
        inputs: &[Fact],
        callees: &mut Vec<(String, Key)>,
    ) -> Vec<Shape> {
        let op = node.op.trim_start_matches("Stateless");
        let is_understood = matches!(op, "If" | "Case" | "While")
            || op.ends_with("PartitionedCall")
            || roles[0].1.name == op;
        let operands = inputs.iter().skip(usize::from(matches!(op, "If" | "Case")));
        let mut args: Vec<_> =
            operands.filter(|_| is_understood).map(|fact| fact.shape.clone()).collect();
        let join = |a: Vec<Shape>, b: Vec<Shape>| -> Vec<_> {
            a.iter().zip(&b).map(|(a, b)| a.join(b)).collect()
        };
        if self.nodes > MAX_NODES {
            args.clear();
        }
        // Each round forgets something of a loop variable's shape, until nothing changes.
        while let Some((_, body)) = roles.iter().find(|(role, _)| op == "While" && role == "body") {
            let widened = join(args.clone(), self.results(&(body.clone(), args.clone())));
            if widened == args {
                break;
            }
            args = if self.nodes > MAX_NODES { vec![] } else { widened };
        }
        callees.extend(roles.into_iter().map(|(role, function)| (role, (function, args.clone()))));
        match op {
            _ if !is_understood => vec![],
            "While" => args,
            _ => callees.iter().map(|(_, key)| self.results(key)).reduce(join).unwrap_or_default(),
        }
    }

    fn results(&mut self, key: &Key) -> Vec<Shape> {
        let Some(instance) = self.instance(key) else { return vec![] };
        instance.function.results.iter().map(|&port| instance.shape(port)).collect()
    }
}

/// The library functions that a node runs, in reading order, each with the name of its role.
fn roles(node: &Node, module: &Module) -> Vec<(String, FuncRef)> {
    let mut roles =
        Vec::from_iter(module.library.callee(node).map(|callee| ("f".to_owned(), callee)));
    for (name, value) in node.attrs.iter() {
        for (index, item) in value.items().iter().enumerate() {
            if let Attr::Func(function) = item
                && module.library.contains(&function.name)
            {
                let role = if name == "branches" {
                    format!("branch {index}")
                } else {
                    name.trim_end_matches("_branch").into()
                };
                roles.push((role, module.library.canonical(function)));
            }
        }
    }
    roles.sort_by_key(|(role, _)| !matches!(&**role, "cond" | "then"));
    roles
}
