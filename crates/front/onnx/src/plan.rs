//! One request of a session: the part of the graph between its feeds and its fetches.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_front::{Feed, Frontend, Imported, Request, Resources, Source, Variables};
use anabranch_ir::{Op, Prim, Type};
use anabranch_tensor::{Result, Shape, bail, ensure, err};
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use crate::graph::{Declared, Graph, Model, Node, ValueType};
use crate::{Onnx, import, ops};

pub struct Run {
    model: Arc<Model>,
    /// Takes the feeds, and then the optional inputs that are not fed. Gives the fetches, and then
    /// the outputs of the targets.
    graph: Graph,
    feeds: Vec<Feed>,
    fetches: usize,
}

impl Run {
    pub fn new(onnx: &Onnx, request: &Request) -> Result<Self> {
        let mut wanted = request.fetches.to_vec();
        for &target in request.targets {
            let node = onnx.model.graph.nodes.iter().find(|node| node.label() == target);
            wanted
                .extend(node.ok_or_else(|| err!(NotFound, "there is no node '{target}'"))?.gives());
        }
        let graph = cut(&onnx.model.graph, request.feeds, &wanted)?;
        check_ops(&onnx.model, &graph)?;
        let feeds = request.feeds.iter().map(|name| onnx.feed(name)).collect::<Result<_>>()?;
        Ok(Self { model: onnx.model.clone(), graph, feeds, fetches: request.fetches.len() })
    }
}

impl Source for Run {
    fn feeds(&self) -> &[Feed] {
        &self.feeds
    }

    fn import(&self, args: &[Type], resources: &Resources, _: Variables) -> Result<Imported> {
        let program = import::program(&self.model, &self.graph, args, self.fetches, resources)?;
        Ok(Imported { program, bindings: vec![], guards: vec![] })
    }
}

impl Onnx {
    fn feed(&self, name: &str) -> Result<Feed> {
        let ty = self.value_type(name)?;
        let Some(dtype) = ty.dtype() else {
            let ty = ty.name().unwrap_or("unknown".into());
            bail!(Unimplemented, "cannot feed '{name}', whose type is {ty}")
        };
        Ok(Feed { node: name.into(), dtype, shape: ty.shape() })
    }

    /// The model that takes `feeds`, of these shapes, and gives `fetches`.
    pub fn part(&self, feeds: &[&str], shapes: &[Shape], fetches: &[&str]) -> Result<Self> {
        let fetches = Vec::from_iter(IndexSet::<_>::from_iter(fetches.iter().copied()));
        let mut graph = cut(&self.model.graph, feeds, &fetches)?;
        for declared in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            declared.ty = self.value_type(&declared.name)?;
        }
        for (input, shape) in graph.inputs.iter_mut().zip(shapes) {
            if let Some(dtype) =
                input.ty.dtype().filter(|_| shape.rank().is_some() && *shape != input.ty.shape())
            {
                input.ty = ValueType::of(dtype, shape);
            }
        }
        // Before version 4, every initializer had to be an input.
        Ok(Self::of(Model {
            graph,
            ir_version: self.model.ir_version.max(4),
            ..Model::clone(&self.model)
        }))
    }

    /// The type that the file declares, or else the one that follows from those of its inputs.
    pub(crate) fn value_type(&self, name: &str) -> Result<ValueType> {
        let graph = &self.model.graph;
        let is_input = graph.inputs.iter().any(|input| input.name == name);
        let is_whole = |ty: &&ValueType| is_input || !matches!(ty, ValueType::Unknown);
        if let Some(declared) = graph.declared(name).filter(is_whole) {
            return Ok(declared.clone());
        }
        let inputs = self.inputs().into_iter().filter(|input| !input.is_optional);
        let typed = inputs.filter_map(|it| Some((it.name, Type::Tensor(it.dtype?, it.shape))));
        let (feeds, types): (Vec<_>, Vec<_>) = typed.unzip();
        let part = cut(graph, &Vec::from_iter(feeds.iter().map(String::as_str)), &[name])?;
        check_ops(&self.model, &part)?;
        let program = import::program(&self.model, &part, &types, 1, &Resources::default())?;
        let main = program.main();
        match (&main.result_types[0], main.body.insts.last().map(|inst| &inst.op)) {
            (Type::Tensor(dtype, shape), _) => Ok(ValueType::of(*dtype, shape)),
            (_, Some(Op::Prim(Prim::Fail { error, .. }, _))) => Err(error.clone()),
            _ => Ok(ValueType::Unknown),
        }
    }
}

/// The graph that takes `feeds` and gives `fetches`, with nothing else but what those need. A node
/// gives nothing that is fed.
pub fn cut(graph: &Graph, feeds: &[&str], fetches: &[&str]) -> Result<Graph> {
    for (names, role) in [(feeds, "feed"), (fetches, "fetch")] {
        names.iter().try_for_each(|name| check_defined(graph, name, role))?;
    }
    let mut fed = FxHashSet::default();
    for &name in feeds {
        ensure!(fed.insert(name), "'{name}' is fed twice");
    }
    let (nodes, needed) = needed(graph, &fed, fetches);
    let declared = |&name: &&str| Declared {
        name: name.into(),
        ty: graph.declared(name).cloned().unwrap_or_default(),
    };
    let mut inputs = Vec::from_iter(feeds.iter().map(declared));
    for input in graph.inputs.iter().filter(|input| needed.contains(&*input.name)) {
        match input.ty {
            _ if graph.initializers.contains_key(&input.name) => {}
            ValueType::Optional(_) => inputs.push(input.clone()),
            _ => {
                let (name, ty) = (&input.name, input.ty.name().unwrap_or_default());
                let shape = input.ty.shape();
                return Err(err!("the input '{name}' ({ty}{shape}) must be fed").at(name));
            }
        }
    }
    let unfed = |mut node: Node| {
        for name in node.outputs.iter_mut().filter(|name| fed.contains(name.as_str())) {
            *name = format!("{name} (replaced)");
        }
        node
    };
    let initializers = graph.initializers.iter().filter(|(name, _)| needed.contains(name.as_str()));
    Ok(Graph {
        name: graph.name.clone(),
        nodes: nodes.into_iter().cloned().map(unfed).collect(),
        initializers: initializers.map(|(name, it)| (name.clone(), it.clone())).collect(),
        inputs,
        outputs: fetches.iter().map(declared).collect(),
        ..Graph::default()
    })
}

/// The nodes that `fetches` need, in order, and the names that they need and that are not fed.
pub fn needed<'g>(
    graph: &'g Graph,
    fed: &FxHashSet<&str>,
    fetches: &[&'g str],
) -> (Vec<&'g Node>, FxHashSet<&'g str>) {
    let mut names: FxHashSet<_> = fetches.iter().copied().filter(|it| !fed.contains(it)).collect();
    let mut nodes = vec![];
    for node in graph.nodes.iter().rev() {
        if node.gives().any(|name| names.contains(name)) {
            names.extend(node.uses().filter(|name| !fed.contains(name)));
            nodes.push(node);
        }
    }
    nodes.reverse();
    (nodes, names)
}

pub fn check_defined(graph: &Graph, name: &str, role: &str) -> Result<()> {
    if graph.defines(name) {
        return Ok(());
    }
    let names = |all: &[Declared]| {
        let own = all.iter().filter(|it| !graph.initializers.contains_key(&it.name));
        Vec::from_iter(own.take(12).map(|it| format!("'{}'", it.name))).join(", ")
    };
    let why = match graph.walk().find(|(_, node)| node.gives().any(|it| it == name)) {
        Some(_) => "it is inside a branch or a loop".into(),
        None => format!(
            "there is no such tensor; the inputs are {}, and the outputs {}",
            names(&graph.inputs),
            names(&graph.outputs)
        ),
    };
    Err(err!(NotFound, "cannot {role} '{name}': {why}"))
}

/// The nodes of `graph` at any depth, and once each those of the functions that it reaches.
pub fn reached<'m>(model: &'m Model, graph: &'m Graph) -> Vec<&'m Node> {
    let (mut nodes, mut pending, mut seen) = (vec![], vec![graph], FxHashSet::default());
    while let Some(graph) = pending.pop() {
        for (_, node) in graph.walk() {
            match model.functions.get_key_value(&node.callee()) {
                Some((name, function)) => {
                    pending.extend(seen.insert(name).then_some(&*function.body))
                }
                None => nodes.push(node),
            }
        }
    }
    nodes
}

/// For each op that cannot run, the nodes that have it.
pub fn unsupported<'m>(model: &'m Model, graph: &'m Graph) -> BTreeMap<String, Vec<&'m Node>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for node in reached(model, graph) {
        if node.opset == 0 || (ops::find(node).is_none() && !import::is_structure(node)) {
            found.entry(node.full_op()).or_default().push(node);
        }
    }
    found
}

fn check_ops(model: &Model, graph: &Graph) -> Result<()> {
    let missing = unsupported(model, graph);
    let Some(first) = missing.values().next() else { return Ok(()) };
    let describe = |(op, nodes): (&String, &Vec<&Node>)| {
        let remark =
            if nodes[0].opset == 0 { ", whose domain the model does not import" } else { "" };
        format!("{op} ('{}'{remark})", nodes[0].label())
    };
    let subject = if missing.len() == 1 { "this op is" } else { "these ops are" };
    let ops = Vec::from_iter(missing.iter().map(describe)).join(", ");
    Err(err!(NotFound, "{subject} not supported: {ops}").at(first[0].label()))
}
