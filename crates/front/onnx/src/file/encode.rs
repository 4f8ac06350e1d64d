//! From a [`Model`] to the bytes of a `ModelProto`, which holds all of its tensors.

use anabranch_files::check_graph_size;
use anabranch_files::wire::Writer;
use anabranch_ir::deeper;
use anabranch_tensor::Result;

use super::tensors;
use crate::graph::{Attr, Declared, Graph, Model, Node, Size, ValueType};

pub fn encode(model: &Model) -> Result<Vec<u8>> {
    let weights = model.graph.initializers.values().filter_map(|it| it.tensor.bytes().ok());
    check_graph_size(weights.map(|bytes| bytes.len() as u64).sum())?;
    let bytes = Writer::build(|w| {
        w.int(1, model.ir_version);
        w.raw(&model.other_fields);
        // The graph comes last, so that a file which is cut short anywhere is seen to be.
        for (domain, &version) in &model.opsets {
            w.message(8, |w| {
                w.bytes(1, domain);
                w.int(2, version);
            });
        }
        model.functions.values().for_each(|function| w.bytes(25, &function.encoded));
        w.message(7, |w| graph(w, &model.graph));
    });
    check_graph_size(bytes.len() as u64).map(|()| bytes)
}

fn graph(w: &mut Writer, graph: &Graph) {
    graph.nodes.iter().for_each(|it| w.message(1, |w| node(w, it)));
    w.bytes(2, if graph.name.is_empty() { "graph" } else { &graph.name });
    for (name, stored) in &graph.initializers {
        w.message(5, |w| tensors::encode(w, name, stored));
    }
    for (number, all) in [(11, &graph.inputs), (12, &graph.outputs), (13, &graph.inner)] {
        for Declared { name, ty } in all {
            w.message(number, |w| {
                w.bytes(1, name);
                w.bytes_unless_empty(2, Writer::build(|w| value_type(w, ty)));
            });
        }
    }
}

fn node(w: &mut Writer, node: &Node) {
    node.inputs.iter().for_each(|name| w.bytes(1, name));
    node.outputs.iter().for_each(|name| w.bytes(2, name));
    for (number, text) in [(3, &node.name), (4, &node.op), (7, &node.domain), (8, &node.overload)] {
        w.bytes_unless_empty(number, text);
    }
    node.attrs.iter().for_each(|(name, value)| w.message(5, |w| attr(w, name, value)));
}

fn attr(w: &mut Writer, name: &str, attr: &Attr) {
    w.bytes(1, name);
    let (kind, ()) = match attr {
        Attr::Float(float) => (1, w.fixed32(2, float.to_le_bytes())),
        Attr::Int(int) => (2, w.int(3, *int)),
        Attr::Text(text) => (3, w.bytes(4, text)),
        Attr::Tensor(stored) => (4, w.message(5, |w| tensors::encode(w, "", stored))),
        Attr::Graph(inner) => (5, w.message(6, |w| deeper(|| graph(w, inner)))),
        Attr::Floats(floats) => (6, floats.iter().for_each(|it| w.fixed32(7, it.to_le_bytes()))),
        Attr::Ints(ints) => (7, ints.iter().for_each(|&int| w.int(8, int))),
        Attr::Texts(texts) => (8, texts.iter().for_each(|text| w.bytes(9, text))),
        Attr::Type(ty) => (13, w.message(14, |w| value_type(w, ty))),
        Attr::Reference(outer) => (0, w.bytes(21, outer)),
    };
    w.int_unless_zero(20, kind);
}

fn value_type(w: &mut Writer, ty: &ValueType) {
    let size = |w: &mut Writer, size: &Size| match size {
        Size::Fixed(size) => w.int(1, *size as i64),
        Size::Symbol(name) => w.bytes_unless_empty(2, name),
    };
    match ty {
        ValueType::Unknown => {}
        ValueType::Tensor(code, sizes) => w.message(1, |w| {
            w.int(1, *code);
            if let Some(sizes) = sizes {
                w.message(2, |w| sizes.iter().for_each(|it| w.message(1, |w| size(w, it))));
            }
        }),
        ValueType::Sequence(inner) => w.message(4, |w| w.message(1, |w| value_type(w, inner))),
        ValueType::Optional(inner) => w.message(9, |w| w.message(1, |w| value_type(w, inner))),
        ValueType::Other(bytes) => w.raw(bytes),
    }
}
