//! Puts nodes in order, finds what graphs capture, and refuses cycles and runaway nesting.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anabranch_ir::deeper;
use anabranch_tensor::{Result, ensure, err};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Graph, Model};

/// How deep graphs may nest, and how deep calls of functions may.
pub const MAX_DEPTH: usize = 100;

/// How many nodes there may be with every call inlined.
const MAX_NODES: usize = 1 << 22;

/// The graph with each node after those that it needs, and otherwise where it was.
pub fn sorted(mut graph: Graph) -> Result<Graph> {
    let given = graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.keys());
    let given: FxHashSet<&str> = given.map(String::as_str).collect();
    let (nodes, mut makers) = (&graph.nodes, FxHashMap::default());
    for (position, node) in nodes.iter().enumerate() {
        for name in node.gives() {
            if given.contains(name) || makers.insert(name, position).is_some() {
                return Err(err!("'{name}' is defined twice").at(node.label()));
            }
        }
    }
    let (mut users, mut waiting) = (vec![vec![]; nodes.len()], vec![0usize; nodes.len()]);
    for (position, node) in nodes.iter().enumerate() {
        for &maker in node.uses().filter_map(|name| makers.get(name)) {
            users[maker].push(position);
            waiting[position] += 1;
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&position| waiting[position] == 0).map(Reverse).collect();
    let mut order = vec![];
    while let Some(Reverse(position)) = ready.pop() {
        order.push(position);
        for &user in &users[position] {
            waiting[user] -= 1;
            ready.extend((waiting[user] == 0).then_some(Reverse(user)));
        }
    }
    if let Some(mut stuck) = waiting.iter().position(|&count| count > 0) {
        // Going back through nodes that still wait comes round to one on the cycle itself.
        let mut seen = FxHashSet::default();
        while seen.insert(stuck) {
            let mut before = nodes[stuck].uses().filter_map(|name| makers.get(name).copied());
            stuck = before.find(|&maker| waiting[maker] > 0).unwrap_or(stuck);
        }
        return Err(err!("the graph has a cycle through this node").at(nodes[stuck].label()));
    }
    let results = graph.outputs.iter().map(|output| output.name.as_str());
    let used = nodes.iter().flat_map(|node| node.uses()).chain(results);
    let outer: IndexSet<_> =
        used.filter(|name| !given.contains(name) && !makers.contains_key(name)).collect();
    graph.captures = outer.into_iter().map(String::from).collect();
    let mut nodes = std::mem::take(&mut graph.nodes);
    graph.nodes = order.into_iter().map(|position| std::mem::take(&mut nodes[position])).collect();
    Ok(graph)
}

/// Refuses an outermost graph that uses a name which nothing defines.
pub fn check_closed(graph: &Graph) -> Result<()> {
    let Some(name) = graph.captures.first() else { return Ok(()) };
    let error = err!(NotFound, "'{name}' is used, but no input, initializer or node defines it");
    let user = graph.walk().find(|(_, node)| node.inputs.contains(name));
    Err(user.into_iter().fold(error, |error, (_, node)| error.at(node.label())))
}

/// Refuses functions that cannot be inlined.
pub fn check_calls(model: &Model) -> Result<()> {
    inlined_size(model, &model.graph, &mut FxHashMap::default(), 0).map(drop)
}

/// `sizes` has `None` for the functions that are being counted.
fn inlined_size(
    model: &Model,
    graph: &Graph,
    sizes: &mut FxHashMap<String, Option<usize>>,
    depth: usize,
) -> Result<usize> {
    ensure!(depth <= MAX_DEPTH, ResourceExhausted, "functions nest over {MAX_DEPTH} deep");
    let mut total = 0;
    for (_, node) in graph.walk() {
        let name = node.callee();
        total += match (model.functions.get(&name), sizes.get(&name)) {
            (None, _) => 1,
            (_, Some(&size)) => size.ok_or_else(|| {
                err!("function '{name}' calls itself: functions may not form a cycle")
            })?,
            (Some(function), None) => {
                sizes.insert(name.clone(), None);
                let size = 1 + deeper(|| inlined_size(model, &function.body, sizes, depth + 1))?;
                sizes.insert(name, Some(size));
                size
            }
        };
        ensure!(
            total <= MAX_NODES,
            ResourceExhausted,
            "with its functions inlined, the model has over {MAX_NODES} nodes"
        );
    }
    Ok(total)
}
