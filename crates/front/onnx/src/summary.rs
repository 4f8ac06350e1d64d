//! What a model's file holds: its ops and its control flow.

use anabranch_front::summary::{Construct, Summary, Unsupported};
use rustc_hash::FxHashSet;

use crate::graph::{Graph, Model, Node};
use crate::plan;

pub fn summary(model: &Model) -> Summary {
    let graph = &model.graph;
    let mut summary = Summary { functions: model.functions.len(), ..Summary::default() };
    summary.nodes = graph.nodes.len();
    for node in plan::reached(model, graph) {
        *summary.ops.entry(node.full_op()).or_default() += 1;
    }
    outline(graph, 0, &mut summary.control_flow);
    for (name, function) in &model.functions {
        let call = Construct { depth: 0, kind: "call", name: Some(name.clone()), remark: None };
        let mut lines = vec![call];
        outline(&function.body, 1, &mut lines);
        summary.control_flow.extend(if lines.len() > 1 { lines } else { vec![] });
    }
    let outputs = Vec::from_iter(graph.outputs.iter().map(|output| output.name.as_str()));
    let nodes = plan::needed(graph, &FxHashSet::default(), &outputs).0;
    let useful = Graph { nodes: nodes.into_iter().cloned().collect(), ..Graph::default() };
    let needed = plan::unsupported(model, &useful);
    let describe = |(op, nodes): (String, Vec<&Node>)| {
        let (example, is_needed) = (nodes[0].label().into(), needed.contains_key(&op));
        Unsupported { op, count: nodes.len(), example, is_needed }
    };
    summary.unsupported = plan::unsupported(model, graph).into_iter().map(describe).collect();
    summary
}

fn outline(graph: &Graph, base: usize, lines: &mut Vec<Construct>) {
    for (depth, node) in graph.walk().filter(|(_, node)| node.graphs().next().is_some()) {
        let (kind, remark) =
            if node.op == "If" { ("if", None) } else { ("while", Some(node.full_op())) };
        lines.push(Construct {
            depth: base + depth,
            kind,
            name: Some(node.label().into()),
            remark,
        });
    }
}
