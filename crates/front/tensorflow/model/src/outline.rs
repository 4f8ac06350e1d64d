//! The nesting of a model's loops, branches and calls, as a list in reading order with depths.

use std::collections::HashSet;

use anabranch_front::summary::Construct;
use anabranch_graph::{FuncRef, Graph, Library, Module, Node};

/// Both forms of control flow give the same outline, since a dataflow graph is functionalized first.
pub fn outline(module: &Module) -> Vec<Construct> {
    let (module, failure) = match anabranch_graph::functionalize(module, None) {
        Ok(functional) => (functional, None),
        Err(error) => (module.clone(), Some(error)),
    };
    let mut lines = regions(&module.graph, &module.library);
    lines.extend(failure.map(|error| {
        let (name, remark) = (error.node().map(Into::into), Some(error.message().into()));
        Construct { depth: 0, kind: "unstructured", name, remark }
    }));
    lines
}

struct Region {
    kind: &'static str,
    name: String,
    remark: Option<String>,
    functions: Vec<FuncRef>,
}

fn region(node: &Node, library: &Library) -> Option<Region> {
    let functions: Vec<_> = node.attrs.functions().cloned().chain(library.callee(node)).collect();
    let (kind, remark) = match node.op.trim_start_matches("Stateless") {
        "While" => ("while", None),
        "If" => ("if", None),
        "Case" => ("case", Some(format!("{} branches", functions.len()))),
        _ => ("call", Some(functions.first()?.name.clone())),
    };
    Some(Region { kind, name: node.name.clone(), remark, functions })
}

fn regions(main: &Graph, library: &Library) -> Vec<Construct> {
    let inside = |graph: &Graph| -> Vec<_> {
        graph.nodes().iter().filter_map(|node| region(node, library)).collect()
    };
    let mut lines: Vec<Construct> = vec![];
    // Each function is opened once, which ends recursion and keeps a tree of calls small.
    let mut opened = HashSet::new();
    let mut pending: Vec<_> = inside(main).into_iter().rev().map(|region| (0, region)).collect();
    while let Some((depth, Region { kind, name, remark, functions })) = pending.pop() {
        lines.push(Construct { depth, kind, name: Some(name), remark });
        let new = functions.iter().filter(|function| opened.insert(function.name.clone()));
        let bodies = new.filter_map(|function| library.instantiate(function).ok());
        let children: Vec<_> = bodies.flat_map(|function| inside(&function.body)).collect();
        pending.extend(children.into_iter().rev().map(|child| (depth + 1, child)));
    }
    // A call is of interest only if a loop or a branch is listed inside it.
    let mut next_depth = 0;
    lines.reverse();
    lines.retain(|line| {
        let is_kept = line.kind != "call" || next_depth > line.depth;
        next_depth = if is_kept { line.depth } else { next_depth };
        is_kept
    });
    lines.reverse();
    lines
}
