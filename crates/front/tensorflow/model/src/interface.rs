//! What a graph's file says of the tensors that it takes and gives.

use std::collections::BTreeMap;

use anabranch_formats::{SignatureDef, TensorInfo};
use anabranch_front::{Endpoint, Signature};
use anabranch_graph::{Attr, DataType, Module, Node, Port};
use anabranch_tensor::Shape;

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

pub(crate) fn described(name: String, ty: Option<DataType>, shape: Shape) -> Endpoint {
    let (dtype, type_name) = (ty.and_then(|ty| ty.dtype()), ty.map(|ty| ty.base().to_string()));
    Endpoint { name, dtype, type_name, shape, is_optional: false }
}

pub(crate) fn endpoint(module: &Module, port: Port) -> Endpoint {
    let Module { graph, library, .. } = module;
    let (name, ty) = (graph.port_name(port), graph.port_type(port, library));
    let is_optional = is_optional(&graph[port.node]);
    Endpoint { is_optional, ..described(name, ty, stated_shape(module, port)) }
}

fn is_optional(node: &Node) -> bool {
    !is_placeholder(node) || !node.inputs.is_empty()
}

pub(crate) fn signature(module: &Module, def: &SignatureDef) -> Signature {
    let endpoint = |TensorInfo { name, dtype, shape }: &TensorInfo| Endpoint {
        is_optional: module
            .graph
            .find_port(name)
            .is_none_or(|it| is_optional(&module.graph[it.node])),
        ..described(name.clone(), Some(*dtype), shape.clone())
    };
    let keyed = |tensors: &BTreeMap<String, TensorInfo>| {
        tensors.iter().map(|(key, info)| (key.clone(), endpoint(info))).collect()
    };
    let defaults = def.defaults().clone();
    Signature { inputs: keyed(def.inputs()), outputs: keyed(def.outputs()), defaults }
}
