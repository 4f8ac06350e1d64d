//! Which tensors a graph takes, and what its file says of their shapes.

use anabranch::Shape;
use anabranch_graph::{Attr, Module, Node, Port};

pub fn is_placeholder(node: &Node) -> bool {
    matches!(&*node.op, "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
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
