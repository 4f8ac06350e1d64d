//! Graphs written one node a line: `name = Op input ^control attr=value`. Tensors are `int32`
//! unless `T` says otherwise, and a Const's `value` is an integer or a boolean.

use anabranch_graph::{
    ArgDef, Attr, DataType, FuncRef, FunctionDef, Graph, Library, Module, NodeDef,
};
use anabranch_graph::{Signature, op_signature};
use anabranch_tensor::{Result, Tensor};

pub fn nodes(text: &str) -> Vec<NodeDef> {
    text.lines().filter(|line| !line.trim().is_empty()).map(node).collect()
}

pub fn try_module(text: &str, library: Library) -> Result<Module> {
    Ok(Module { graph: Graph::from_defs(nodes(text), &library)?, library, ..Module::default() })
}

pub fn module(text: &str) -> Module {
    try_module(text, Library::default()).unwrap()
}

/// A function from one `int32` called `x` to one called `y`.
pub fn function(name: &str, body: &str, result: &str) -> FunctionDef {
    let (inputs, outputs) =
        (vec![ArgDef::new("x", DataType::I32)], vec![ArgDef::new("y", DataType::I32)]);
    FunctionDef {
        signature: Signature { name: name.into(), inputs, outputs, ..Signature::default() },
        nodes: nodes(body),
        ret: [("y".into(), result.into())].into(),
        ..FunctionDef::default()
    }
}

fn node(line: &str) -> NodeDef {
    let words: Vec<_> = line.split_whitespace().collect();
    let mut def = NodeDef { name: words[0].into(), op: words[2].into(), ..NodeDef::default() };
    def.inputs =
        words[3..].iter().filter(|word| !word.contains('=')).map(|&word| word.into()).collect();
    for attr in op_signature(&def.op).into_iter().flat_map(|op| &op.attrs) {
        match (&*attr.name, &*attr.kind) {
            (name, "type") => def.attrs.set(name, DataType::I32),
            ("N", _) => {
                def.attrs.set("N", def.inputs.iter().filter(|name| !name.starts_with('^')).count())
            }
            (name, "list(type)") => def.attrs.set(name, Attr::list([DataType::I32])),
            _ => {}
        }
    }
    for (name, text) in words[3..].iter().filter_map(|word| word.split_once('=')) {
        match (name, value(text)) {
            ("device", _) => def.device = text.into(),
            ("value", Attr::Int(value)) => def.attrs.set(name, Tensor::scalar(value as i32)),
            ("value", Attr::Bool(value)) => {
                def.attrs.set(name, Tensor::scalar(value));
                def.attrs.set("dtype", DataType::BOOL);
            }
            (_, value) => def.attrs.set(name, value),
        }
    }
    def
}

fn value(text: &str) -> Attr {
    match (text, text.split_at(1)) {
        ("true" | "false", _) => Attr::Bool(text == "true"),
        ("bool", _) => DataType::BOOL.into(),
        ("float", _) => DataType::F32.into(),
        ("resource", _) => DataType::RESOURCE.into(),
        (_, ("$", name)) => Attr::Placeholder(name.into()),
        (_, ("@", name)) => FuncRef::new(name).into(),
        _ => text.parse().map_or(text.into(), Attr::Int),
    }
}
