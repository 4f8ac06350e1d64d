//! An Identity of a reference variable (such as `v/read`) shares the variable's memory, so a user
//! that runs after an assignment sees the new value. This pass makes that explicit: the nodes
//! between such a user and the variable become Ref ops, and the user reads the variable itself.

use anabranch_tensor::Result;

use crate::{Graph, Library, Node, NodeId, Port};

pub(crate) fn is_variable(node: &Node) -> bool {
    matches!(&*node.op, "Variable" | "VariableV2")
}

/// `results` are read after everything else.
pub(crate) fn expose_aliases(graph: &mut Graph, library: &Library, results: &[Port]) -> Result<()> {
    if !graph.nodes().iter().any(is_variable) {
        return Ok(());
    }
    // The variable whose memory each node's output is.
    let mut variables: Vec<Option<NodeId>> = vec![None; graph.len()];
    let mut writers = vec![];
    for id in graph.topological_order()? {
        let node = &graph[id];
        let source = node.inputs.first().and_then(|port| variables[port.node.index()]);
        let gives_ref = || graph.port_type(id.out(0), library).is_some_and(|ty| ty.is_ref());
        if is_variable(node) {
            variables[id.index()] = Some(id);
        } else if source.is_some() && (is_view(node) || gives_ref()) {
            variables[id.index()] = source;
            writers.extend((!is_view(node) && !node.op.starts_with("Ref")).then_some(id));
        }
    }
    let mut is_updated = vec![false; graph.len()];
    // An assignment that may change the shape gives the variable new memory instead.
    for &writer in writers.iter().filter(|&&id| graph[id].get("validate_shape") != Ok(false)) {
        variables[writer.index()].into_iter().for_each(|id| is_updated[id.index()] = true);
    }
    let late = downstream(graph, writers);
    let users =
        graph.iter().filter(|(id, node)| late[id.index()] && node.op != "_AnabranchGradient");
    let reads: Vec<Port> =
        users.flat_map(|(_, node)| &node.inputs).chain(results).copied().collect();
    for mut id in reads.into_iter().map(|port| port.node) {
        while variables[id.index()].is_some_and(|id| is_updated[id.index()]) && is_view(&graph[id])
        {
            graph[id].op.insert_str(0, "Ref");
            id = graph[id].inputs[0].node;
        }
    }
    Ok(())
}

/// Whether a node reads a reference, but passes on the same memory.
fn is_view(node: &Node) -> bool {
    matches!(&*node.op, "Identity" | "Switch")
        || (node.op == "Enter" && node.get("is_constant") == Ok(true))
}

/// Marks the nodes that run after any of these.
fn downstream(graph: &Graph, mut pending: Vec<NodeId>) -> Vec<bool> {
    let mut marked = vec![false; graph.len()];
    if pending.is_empty() {
        return marked;
    }
    let mut users = vec![vec![]; graph.len()];
    for (id, node) in graph.iter() {
        node.predecessors().for_each(|source| users[source.index()].push(id));
    }
    while let Some(id) = pending.pop() {
        users[id.index()].iter().for_each(|user| marked[user.index()] = true);
        pending.append(&mut users[id.index()]);
    }
    marked
}
