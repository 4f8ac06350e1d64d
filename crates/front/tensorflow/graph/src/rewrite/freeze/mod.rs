//! Turns the variables that are never written into constants.
//!
//! A frozen variable's handle becomes its value wherever it goes: through Switches and frames, and
//! into and out of functions, which get a copy that takes the value. A use that is not a read
//! spoils the variable. Variables whose handles can meet at one tensor stand or fall together.

mod handles;
mod reads;

use std::collections::BTreeMap;

use anabranch_tensor::{Result, Tensor};
use rustc_hash::FxHashMap;

use super::Keep;
use super::editor::{Editor, Workshop, ancestors};
use crate::callees::{mentions, reached_functions};
use crate::{Graph, Library, Module, Node, NodeId};
use handles::{Body, Freezer, Handle};

/// The outcome of [`freeze`].
pub struct Frozen {
    pub module: Module,
    /// For each variable that has a value and stays a variable, a node that is the reason.
    pub spoilers: BTreeMap<String, String>,
}

/// Freezes the variables that nothing kept writes. `value_of` gives the name and value of a node
/// that makes a variable.
///
/// Initializers and checkpoint restores do not count as kept unless they are named, and are
/// dropped if they write a frozen variable.
pub fn freeze<'a>(
    module: &Module,
    keep: &Keep,
    value_of: &dyn Fn(&Node) -> Option<(&'a str, &'a Tensor)>,
) -> Result<Frozen> {
    let mut graph = Editor::of_main(module.graph.clone(), keep)?.finish().body;
    let mut spoilers = BTreeMap::new();
    // A handle made inside a function is beyond reach.
    for name in reached_functions(&graph, &module.library, vec![]) {
        for (op, attrs) in module.library.ops_of(&name) {
            let node = Node { attrs: attrs.clone(), ..Node::new("", op, []) };
            spoilers
                .extend(value_of(&node).map(|(variable, _)| (variable.to_owned(), name.clone())));
        }
    }
    loop {
        let mut freezer = Freezer { workshop: Workshop::new(module), copies: FxHashMap::default() };
        let mut body = Body::new(Editor::of_main(graph.clone(), keep)?);
        for (id, node) in graph.iter() {
            if let Some((name, value)) =
                value_of(node).filter(|(name, _)| !spoilers.contains_key(*name))
            {
                body.editor.replace(
                    id,
                    Node { controls: node.controls.clone(), ..Node::constant("", value.clone()) },
                );
                let handle = Handle {
                    variables: vec![name],
                    ty: value.dtype().into(),
                    shape: value.shape(),
                    is_ref: node.op != "VarHandleOp",
                };
                body.handles.insert(id.out(0), handle);
            }
        }
        freezer.rewrite(&mut body)?;
        if body.spoiled.is_empty() {
            let module = freezer.workshop.finish(body.editor.finish().body, module);
            return Ok(Frozen { module, spoilers });
        }
        let is_kept = kept_nodes(&graph, &module.library, keep)?;
        let before = spoilers.len();
        for &(id, variable) in body.spoiled.iter().filter(|(id, _)| is_kept[id.index()]) {
            spoilers.entry(variable.into()).or_insert_with(|| graph[id].name.clone());
        }
        if spoilers.len() == before {
            let is_dropped = descendants(&graph, body.spoiled.iter().map(|&(id, _)| id));
            graph = crate::prune::prune(&graph, graph.ids().filter(|id| !is_dropped[id.index()])).0;
        }
    }
}

/// Marks what the named nodes need, and with `everything`, all else that is not just set-up.
fn kept_nodes(graph: &Graph, library: &Library, keep: &Keep) -> Result<Vec<bool>> {
    let restores = |op: &str| matches!(op, "RestoreV2" | "Restore" | "RestoreSlice");
    let is_set_up = |node: &Node| {
        let is_initializer = matches!(&*node.op, "Assign" | "AssignVariableOp")
            && node.inputs.first().is_some_and(|variable| {
                node.name
                    .strip_prefix(&graph[variable.node].name)
                    .is_some_and(|rest| rest.starts_with("/Assign"))
            });
        let callees = mentions([(&*node.op, &node.attrs)].into_iter(), library);
        is_initializer
            || restores(&node.op)
            || callees.iter().any(|name| library.ops_of(name).iter().any(|(op, _)| restores(op)))
    };
    let set_up = descendants(graph, graph.ids().filter(|&id| is_set_up(&graph[id])));
    let rest = graph.ids().filter(|id| keep.everything && !set_up[id.index()]);
    Ok(ancestors(graph, rest.chain(keep.named(graph)?)))
}

/// For each node, whether it is one of `sources` or depends on one.
fn descendants(graph: &Graph, sources: impl Iterator<Item = NodeId>) -> Vec<bool> {
    let mut users = vec![vec![]; graph.len()];
    graph.iter().for_each(|(id, node)| {
        node.predecessors().for_each(|before| users[before.index()].push(id))
    });
    let (mut found, mut pending) = (vec![false; graph.len()], Vec::from_iter(sources));
    while let Some(id) = pending.pop() {
        found[id.index()] = true;
        pending.append(&mut users[id.index()]);
    }
    found
}
