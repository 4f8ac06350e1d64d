//! Readies one run for the importer: the graph is cut at the feeds, pruned to the fetches and
//! targets, and put in functional form along with every function that it reaches.

use anabranch_tensor::{Result, bail, err};
use rustc_hash::FxHashMap;

use crate::aliases::expose_aliases;
use crate::callees::Callees;
use crate::feeding::check_feedable;
use crate::frames::Frames;
use crate::prune::{Moves, reachable};
use crate::structure::{self, Client, Request};
use crate::{ArgDef, DataType, Function, Graph, Library, Module, Node, NodeId, Port};

/// A run as a function in functional form.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// Takes the feeds and gives the fetches. Every node must run, in the order of the body.
    pub main: Function,
    pub library: Library,
}

/// Prepares a run. A region with no structured form becomes a `_Dataflow` node, and arrays and
/// stacks that cannot become lists stay as they are.
pub fn prepare(
    module: &Module,
    feeds: &[Port],
    fetches: &[Port],
    targets: &[NodeId],
) -> Result<Prepared> {
    let Module { graph, library, .. } = module;
    feeds.iter().try_for_each(|&port| check_feedable(graph, port))?;
    if graph.nodes().iter().any(Node::is_enter) {
        let frames = Frames::new(graph)?;
        feeds.iter().try_for_each(|port| frames.check_outside(graph, port.node, "feed"))?;
        fetches.iter().try_for_each(|port| frames.check_outside(graph, port.node, "fetch"))?;
    }
    let mut main = cut(graph, library, feeds, fetches, targets)?;
    expose_aliases(&mut main.body, library, &main.results)?;
    let mut library = library.clone();
    Callees::rewrite(&mut main.body, &mut library, Client::Importer, vec![])?;
    if structure::is_needed(&main.body) {
        let request = Request { is_main: true, ..Request::new(Client::Importer) };
        main = structure::structure(&main, &mut library, &request)?;
    }
    Ok(Prepared { main, library })
}

/// What the fetches and targets need, with an argument in place of each fed tensor.
fn cut(
    graph: &Graph,
    library: &Library,
    feeds: &[Port],
    fetches: &[Port],
    targets: &[NodeId],
) -> Result<Function> {
    let mut fed = FxHashMap::default();
    for (position, &port) in feeds.iter().enumerate() {
        if fed.insert(port, NodeId::new(position)).is_some() {
            bail!("'{}' is fed twice", graph.port_name(port));
        }
    }
    // A control edge from a fed placeholder waits for the feed.
    let stand_in = |id: NodeId| fed.get(&id.out(0)).copied().filter(|_| is_placeholder(&graph[id]));
    let needs = |inputs, controls| {
        let data =
            <[Port]>::iter(inputs).filter(|port| !fed.contains_key(port)).map(|port| port.node);
        data.chain(<[NodeId]>::iter(controls).copied().filter(|&id| stand_in(id).is_none()))
    };
    let needed =
        reachable(graph, needs(fetches, targets), |node| needs(&node.inputs, &node.controls));

    let mut main = Function::new("main");
    for &port in feeds {
        let (node, ty) = (&graph[port.node], type_of(graph, library, port, "feed")?);
        let keeps_name = port.index == 0 && !needed[port.node.index()];
        let name = if keeps_name { node.name.clone() } else { graph.port_name(port) };
        let mut arg =
            Node { device: node.device.clone(), ..Node::new(&name, "_Arg", []) }.with("T", ty);
        if let Some(shape) = node.attrs.get("shape").filter(|_| is_placeholder(node)) {
            arg.attrs.set("shape", shape.clone());
        }
        main.args.push(main.body.add(arg)?);
        main.signature.inputs.push(ArgDef::new(name, ty));
    }
    let moves = Moves::copy(graph, &needed, &mut main.body);
    moves.settle_colocations(graph, &mut main.body);
    let port = |port: Port| fed.get(&port).map_or_else(|| moves.port(port), |arg| arg.out(0));
    let control = |id: NodeId| stand_in(id).unwrap_or_else(|| moves.node(id));
    for id in moves.copies() {
        main.body[id].inputs.iter_mut().for_each(|input| *input = port(*input));
        main.body[id].controls.iter_mut().for_each(|input| *input = control(*input));
    }
    for &fetch in fetches {
        main.add_result(port(fetch), type_of(graph, library, fetch, "fetch")?);
    }
    targets.iter().for_each(|&target| main.add_control_result(control(target)));
    Ok(main)
}

pub(crate) fn is_placeholder(node: &Node) -> bool {
    matches!(&*node.op, "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
}

fn type_of(graph: &Graph, library: &Library, port: Port, verb: &str) -> Result<DataType> {
    let node = &graph[port.node];
    let ty = match library.signature(&node.op) {
        Some(signature) => signature.output_type(port.index, &node.attrs),
        None => (graph.inferred_types(library).get(&port).copied())
            .ok_or_else(|| err!(NotFound, "cannot {verb} an output of the unknown op {}", node.op)),
    };
    ty.map(DataType::base).map_err(|error| error.at(&node.name))
}
