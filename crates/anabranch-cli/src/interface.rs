//! Which tensors a graph takes and gives, when no signature says.

use anabranch::Shape;
use anabranch_graph::{Attr, DataType, Module, Node, Port};

pub fn is_placeholder(node: &Node) -> bool {
    matches!(&*node.op, "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
}

/// The tensors that look like results: those of nodes that compute something which nothing uses.
pub fn likely_outputs(module: &Module) -> Vec<Port> {
    let graph = &module.graph;
    let mut is_used = vec![false; graph.len()];
    for source in graph.nodes().iter().flat_map(Node::predecessors) {
        is_used[source.index()] = true;
    }
    // Building a branch, a loop, a variable or a saver leaves such nodes behind.
    let is_leftover = |node: &Node| {
        let source = node.inputs.first().map(|port| &graph[port.node]);
        let reads = |source: &Node| {
            source.is_switch() || anabranch_formats::variable_name(source).is_some()
        };
        source.is_none_or(reads)
            || node.is_switch()
            || node.op.starts_with("Assign")
            || node.name.split('/').any(|scope| scope == "save" || scope == "Initializer")
    };
    let mut outputs = vec![];
    for (id, node) in graph.iter().filter(|(id, node)| !is_used[id.index()] && !is_leftover(node)) {
        let signature = module.library.signature(&node.op);
        let count = signature.and_then(|signature| signature.output_count(&node.attrs).ok());
        let count = if node.is_merge() { 1 } else { count.unwrap_or(1) };
        let is_tensor = |port: &Port| {
            let dtype = graph.port_type(*port, &module.library);
            dtype.is_none_or(|dtype: DataType| dtype.dtype().is_some())
        };
        outputs.extend((0..count).map(|index| id.out(index)).filter(is_tensor));
    }
    // The counters that a loop leaves unused are results only if nothing else is.
    let is_counter = |port: &Port| graph[port.node].is_exit();
    if !outputs.iter().all(is_counter) {
        outputs.retain(|port| !is_counter(port));
    }
    outputs
}

/// What the file says about a tensor's shape.
pub fn stated_shape(module: &Module, port: Port) -> Shape {
    let node = &module.graph[port.node];
    let recorded =
        node.attrs.get("_output_shapes").and_then(|shapes| shapes.items().get(port.index));
    match node.attrs.get("shape").filter(|_| is_placeholder(node)).or(recorded) {
        // Until version 21, a placeholder's empty shape meant an unknown one.
        Some(Attr::Shape(shape)) if shape.rank() != Some(0) || module.versions.producer > 21 => {
            shape.clone()
        }
        _ => Shape::UNKNOWN,
    }
}
