//! Replaces a module's gradient nodes by ops that TensorFlow has.
//!
//! The *slice*, the nodes between the `xs` and the gradients, is imported, differentiated and
//! exported beside the original, which stays as it is. A node of the slice that changes state or
//! draws random numbers must not run twice, so it only passes on what its exported copy gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_front::Resources;
use anabranch_graph::{Attr, DataType, Graph, Module, Node, NodeId, Port, Prepared};
use anabranch_ir::{Effects, Op, Program, Type};
use anabranch_tensor::{Code, Result, Tensor, err};

use super::{Exported, export};
use crate::context::widest_type;
use crate::import::gradient::operands;
use crate::{Source, is_supported};

pub const GRADIENT_OP: &str = "_AnabranchGradient";

/// Larger models are not imported just to find errors early.
const MAX_CHECKED_NODES: usize = 5000;

/// Fails if the path of this gradient node is known to hold an op without a derivative. Any other
/// failure may depend on what is fed, and is left for the run.
pub fn check_gradient(module: &Module, gradient: NodeId) -> Result<()> {
    if module.graph.len() + module.library.len() > MAX_CHECKED_NODES {
        return Ok(());
    }
    let program = import_from_placeholders(module, &[gradient.out(0)]).ok();
    match program.map(|program| anabranch_transform::expand_keeping_markers(&program)) {
        Some(Err(error)) if error.code() == Code::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// The module in functional form and without gradient nodes, or `None` if it has none.
pub fn export_gradients(module: &Module) -> Result<Option<Module>> {
    if gradients(&module.graph).is_empty() {
        return Ok(None);
    }
    let mut module = anabranch_graph::functionalize(module, None)?;
    let (slice, gradients) = (Slice::find(&module)?, gradients(&module.graph));
    let (mut program, mut handles) = slice.import(&module, &gradients)?;
    let writers = writers(&module.graph, &program);
    let replaced = [&gradients[..], &writers].concat();
    if !writers.is_empty() {
        (program, handles) = slice.import(&module, &replaced)?;
    }
    let Module { graph, library, .. } = &mut module;
    let types = |id: NodeId| output_types(graph, library, id);
    let types = replaced.iter().map(|&id| types(id)).collect::<Result<Vec<_>>>()?;
    let handles = handles.into_iter().map(|port| (port, DataType::RESOURCE));
    let args: Vec<_> =
        slice.feeds.iter().map(|(port, ty, _)| (*port, *ty)).chain(handles).collect();
    let scope = graph[gradients[0]].name.clone();
    let Exported { results, effects } =
        export(&program, (graph, library), &scope, &args, &types.concat())?;

    let source = |graph: &Graph, origin: &anabranch_ir::Origin| graph.find(origin.outermost()?);
    let mut controls = vec![];
    for &id in &replaced {
        let before =
            if gradients.contains(&id) { ancestors(graph, [id]) } else { BTreeSet::from([id]) };
        let runs = |(_, effects, origin): &&(_, Effects, _)| {
            !effects.is_removable()
                && source(graph, origin).is_some_and(|from| before.contains(&from))
        };
        let waits = slice.waits.iter().filter(|from| before.contains(from)).copied();
        controls.push(effects.iter().filter(runs).map(|(node, ..)| *node).chain(waits).collect());
    }
    for (node, _, origin) in effects.iter().filter(|(_, effects, _)| !effects.is_repeatable()) {
        let writer = source(graph, origin).filter(|from| writers.contains(from));
        let own = writer.map(|from| graph[from].controls.clone()).unwrap_or_default();
        graph[*node].controls.extend(own.iter().chain(&slice.waits));
    }
    let mut results = results.into_iter();
    for ((id, types), controls) in replaced.into_iter().zip(types).zip(controls) {
        let inputs: Vec<_> = results.by_ref().take(types.len()).collect();
        let node = match inputs.is_empty() {
            true => Node::new(&graph[id].name, "NoOp", []),
            false => Node::new(&graph[id].name, "IdentityN", inputs).with("T", Attr::list(types)),
        };
        graph[id] = Node { controls, ..node };
    }
    graph.topological_order()?;
    Ok(Some(module))
}

fn gradients(graph: &Graph) -> Vec<NodeId> {
    graph.ids().filter(|&id| graph[id].op == GRADIENT_OP).collect()
}

fn output_types(
    graph: &Graph,
    library: &anabranch_graph::Library,
    id: NodeId,
) -> Result<Vec<DataType>> {
    let node = &graph[id];
    let types =
        library.signature(&node.op).map_or(Ok(vec![]), |op| op.output_types(&node.attrs))?;
    let refused =
        || err!(Unimplemented, "cannot export a gradient across a change to a reference variable");
    if types.iter().any(|ty| ty.is_ref()) { Err(refused().at(&node.name)) } else { Ok(types) }
}

fn ancestors(graph: &Graph, of: impl IntoIterator<Item = NodeId>) -> BTreeSet<NodeId> {
    let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(of));
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(graph[id].predecessors());
        }
    }
    found
}

/// The nodes of `graph` that `program` runs for their effects.
fn writers(graph: &Graph, program: &Program) -> Vec<NodeId> {
    // A recursive call is taken to write, whether or not anything in it does.
    let writes = |inst: &&anabranch_ir::Inst| inst.effects.intersects(Effects::WRITES);
    if !program.walk().filter(writes).any(|inst| matches!(inst.op, Op::Prim(..))) {
        return vec![];
    }
    let insts = program.main().body.insts.iter().filter(writes);
    let nodes: BTreeSet<_> =
        insts.filter_map(|inst| graph.find(inst.origin.outermost()?)).collect();
    nodes.into_iter().collect()
}

/// The program for `fetches`, given what the placeholders declare. What an unsupported op gives is
/// taken to be fed.
fn import_from_placeholders(module: &Module, fetches: &[Port]) -> Result<Program> {
    let Module { graph, library, .. } = module;
    let mut feeds = vec![];
    for id in ancestors(graph, fetches.iter().map(|port| port.node)) {
        let node = &graph[id];
        if node.op.starts_with("Placeholder") {
            let (ty, shape) = (node.get::<DataType>("dtype")?.dtype(), module.feed_shape(id));
            feeds.push((id.out(0), ty.map_or(Type::Any, |dtype| Type::Tensor(dtype, shape))));
        } else if !is_supported(&node.op) && !library.contains(&node.op) && !node.is_dataflow() {
            let types = output_types(graph, library, id)?.into_iter().enumerate();
            feeds.extend(types.map(|(index, ty)| (id.out(index), widest_type(ty))));
        }
    }
    let (ports, types): (Vec<_>, Vec<_>) = feeds.into_iter().unzip();
    let Prepared { main, library } = anabranch_graph::prepare(module, &ports, fetches, &[])?;
    Ok(Source::new(Arc::new(main), library.into())?.import(&types, &Resources::default())?.program)
}

struct Slice {
    members: Vec<bool>,
    /// What the slice takes from other nodes.
    feeds: Vec<(Port, DataType, Type)>,
    /// Those of its inputs that always hold the same few integers, such as axes.
    constants: Vec<(Port, Tensor)>,
    /// The other nodes that it has control edges from.
    waits: BTreeSet<NodeId>,
}

impl Slice {
    fn find(module: &Module) -> Result<Self> {
        let Module { graph, library, .. } = module;
        let (gradients, order) = (gradients(graph), graph.topological_order()?);
        let (mut xs, mut members) = (BTreeSet::<Port>::new(), vec![false; graph.len()]);
        for &id in &gradients {
            xs.extend(operands(&graph[id], &graph[id].inputs)?[1]);
        }
        let needed = ancestors(graph, gradients);
        for &id in order.iter().filter(|id| needed.contains(id)) {
            let node = &graph[id];
            let follows = node.predecessors().any(|from| members[from.index()]);
            members[id.index()] = follows || node.inputs.iter().any(|port| xs.contains(port));
        }
        let (mut inputs, mut waits) = (BTreeSet::new(), BTreeSet::new());
        // Only the op that makes a variant says what is in it.
        for &id in order.iter().rev() {
            if members[id.index()] {
                let is_variant =
                    |port: &&Port| graph.port_type(**port, library) == Some(DataType::VARIANT);
                graph[id]
                    .inputs
                    .iter()
                    .filter(is_variant)
                    .for_each(|port| members[port.node.index()] = true);
            }
        }
        for (_, node) in graph.iter().filter(|(id, _)| members[id.index()]) {
            inputs.extend(node.inputs.iter().filter(|port| !members[port.node.index()]));
            waits.extend(node.controls.iter().filter(|from| !members[from.index()]));
        }
        let inputs = Vec::from_iter(inputs);
        let known = import_from_placeholders(module, &inputs)?;
        let mut slice = Self { members, feeds: vec![], constants: vec![], waits };
        for (&port, &value) in inputs.iter().zip(&known.main().body.results) {
            let ty = graph.port_type(port, library).or(known.ty(value).dtype().map(DataType::from));
            let ty =
                ty.ok_or_else(|| err!("its type is unknown").at(&graph[port.node].name))?.base();
            match (known.constant(value), known.ty(value)) {
                (Some(tensor), _) if tensor.dtype().is_integer() && tensor.len() <= 64 => {
                    slice.constants.push((port, tensor.clone()));
                }
                (_, Type::Never) => slice.feeds.push((port, ty, widest_type(ty))),
                (_, known) => slice.feeds.push((port, ty, known.clone())),
            }
        }
        Ok(slice)
    }

    /// The program that gives every output of `nodes`, and the variables that it takes after the feeds.
    fn import(&self, module: &Module, nodes: &[NodeId]) -> Result<(Program, Vec<Port>)> {
        let mut cut = module.clone();
        let constant = |(port, tensor): &(Port, Tensor)| {
            (*port, cut.graph.add_unique(Node::constant("constant", tensor.clone())).out(0))
        };
        let constants: rustc_hash::FxHashMap<_, _> = self.constants.iter().map(constant).collect();
        for id in module.graph.ids().filter(|id| self.members[id.index()]) {
            cut.graph[id].controls.retain(|from| self.members[from.index()]);
            cut.graph[id]
                .inputs
                .iter_mut()
                .for_each(|port| *port = *constants.get(port).unwrap_or(port));
        }
        let mut fetches = vec![];
        for &id in nodes {
            fetches.extend(
                (0..output_types(&cut.graph, &cut.library, id)?.len()).map(|index| id.out(index)),
            );
        }
        let (feeds, types): (Vec<_>, Vec<_>) =
            self.feeds.iter().map(|(port, _, ty)| (*port, ty.clone())).unzip();
        let Prepared { main, library } = anabranch_graph::prepare(&cut, &feeds, &fetches, nodes)?;
        let imported =
            Source::new(Arc::new(main), library.into())?.import(&types, &Resources::default())?;
        let handle = |bound: &anabranch_front::Binding| {
            let name = bound.origin.as_ref().and_then(|origin| origin.name()).unwrap_or_default();
            let found = module.graph.find(name).filter(|&id| module.graph[id].op == "VarHandleOp");
            let refused = || {
                err!(Unimplemented, "cannot export a gradient through a function's own variable")
            };
            found.map(|id| id.out(0)).ok_or_else(|| refused().at(name))
        };
        Ok((imported.program, imported.bindings.iter().map(handle).collect::<Result<_>>()?))
    }
}
