//! Rewrites a whole module into the functional form that stock TensorFlow runs.

use anabranch_tensor::{Result, err};
use rustc_hash::FxHashSet;

use crate::aliases::expose_aliases;
use crate::callees::{Callees, reached_functions};
use crate::frames::Frames;
use crate::prune::prune;
use crate::structure::{self, Client, Pins, Place, Request};
use crate::{DataType, Function, Graph, Library, Module, NodeId, split_tensor_name};

/// Replaces Switch, Merge and their kin by If, While and Case, arrays and stacks by lists, and
/// reference variables that control flow touches by resource variables.
///
/// The nodes and tensors named in `keep` survive, and what they do not need is dropped. Without
/// `keep`, every name outside control flow survives. A part that has no structured form is an error.
pub fn functionalize(module: &Module, keep: Option<&[String]>) -> Result<Module> {
    let mut library = module.library.clone();
    let (mut graph, request) = match keep {
        Some(names) => keeping(&module.graph, names)?,
        None => keeping_outside(&module.graph, &library)?,
    };
    // Without `keep`, a SavedModel's objects may name any function that can be called as it is.
    let is_callable = |name: &&str| library.signature(name).is_some_and(|op| op.attrs.is_empty());
    let more: Vec<_> =
        library.names().filter(|_| keep.is_none()).filter(is_callable).map(String::from).collect();
    Callees::rewrite(&mut graph, &mut library, Client::TensorFlow, more.clone())?;
    if structure::is_needed(&graph) {
        expose_aliases(&mut graph, &library, &[])?;
        let main = Function { body: graph, ..Function::new("main") };
        graph = structure::structure(&main, &mut library, &request)?.body;
    }
    graph.drop_lost_colocations();
    let reached = reached_functions(&graph, &library, more);
    library.retain(|name| reached.contains(name));
    Ok(Module {
        graph,
        library,
        versions: module.versions.clone(),
        unknown: module.unknown.clone(),
    })
}

fn keeping(graph: &Graph, names: &[String]) -> Result<(Graph, Request)> {
    let frames = Frames::new(graph)?;
    let mut pins = Pins::new();
    for name in names {
        let (node, index) = split_tensor_name(name.trim_start_matches('^'));
        let id = graph
            .find(node)
            .ok_or_else(|| err!(NotFound, "cannot keep '{name}': there is no such node"))?;
        frames.check_outside(graph, id, "keep")?;
        pins.entry(id).or_default().extend(name.contains(':').then_some(index));
    }
    let feedable = pins.keys().copied().collect();
    Ok(pruned_request(graph, pins, feedable))
}

fn keeping_outside(graph: &Graph, library: &Library) -> Result<(Graph, Request)> {
    // Any predicate may be fed, except at a node that only relays it to its Switches.
    let mut feedable: FxHashSet<NodeId> =
        graph.ids().filter(|&id| !matches!(&*graph[id].op, "Identity" | "LogicalNot")).collect();
    for node in graph.nodes() {
        let data =
            if node.is_switch() { &node.inputs[..node.inputs.len().min(1)] } else { &node.inputs };
        feedable.extend(data.iter().map(|port| port.node));
    }
    // Sizes and indices are taken at their word, or no array would have a list's plain form.
    let has_cases = graph.nodes().iter().any(|node| node.op == "_SwitchN");
    feedable.retain(|id| has_cases || graph.port_type(id.out(0), library) == Some(DataType::BOOL));
    let request = Request { feedable, ..Request::new(Client::TensorFlow) };
    let mut pins = Pins::new();
    for ((id, node), place) in graph.iter().zip(structure::places(graph, library, &request)?) {
        let count = || library.signature(&node.op).and_then(|op| op.output_count(&node.attrs).ok());
        match place {
            Place::Outside => pins.insert(id, vec![]),
            Place::Merged => pins.insert(id, (0..count().unwrap_or(1)).collect()),
            Place::Inside => None,
        };
    }
    let feedable = request.feedable.into_iter().filter(|id| pins.contains_key(id)).collect();
    Ok(pruned_request(graph, pins, feedable))
}

fn pruned_request(graph: &Graph, pins: Pins, feedable: Vec<NodeId>) -> (Graph, Request) {
    let (mut pruned, moves) = prune(graph, pins.keys().copied());
    moves.settle_colocations(graph, &mut pruned);
    let request = Request {
        is_main: true,
        pins: pins.into_iter().map(|(id, ports)| (moves.node(id), ports)).collect(),
        feedable: feedable.into_iter().map(|id| moves.node(id)).collect(),
        client: Client::TensorFlow,
    };
    (pruned, request)
}
