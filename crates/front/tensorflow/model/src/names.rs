//! From the names that users give to tensors and nodes.

use anabranch_graph::{Graph, Module, NodeId, Port, split_tensor_name};
use anabranch_tensor::{Error, Result, ensure, err};

/// The tensor called `node` or `node:index`. `role` is what was to be done with it: "fetch".
pub fn tensor(module: &Module, name: &str, role: &str) -> Result<Port> {
    let Module { graph, library, .. } = module;
    let port = graph.find_port(name).ok_or_else(|| missing(graph, name, role))?;
    let node = &graph[port.node];
    if let Some(Ok(count)) = library.signature(&node.op).map(|op| op.output_count(&node.attrs)) {
        ensure!(
            count > 0,
            "cannot {role} '{name}': {} has no outputs, so it can only be a target",
            node.op
        );
        ensure!(port.index < count, "cannot {role} '{name}': the node has {count} output(s)");
    }
    Ok(port)
}

/// The node of this name, or the one that makes the tensor of this name.
pub fn node(graph: &Graph, name: &str) -> Result<NodeId> {
    let name = name.strip_prefix('^').unwrap_or(name);
    graph.find_port(name).map(|port| port.node).ok_or_else(|| missing(graph, name, "run"))
}

fn missing(graph: &Graph, name: &str, role: &str) -> Error {
    let names = graph.nodes().iter().map(|node| node.name.as_str());
    let hint =
        nearest(split_tensor_name(name).0, names).map(|near| format!("; did you mean '{near}'?"));
    err!(NotFound, "cannot {role} '{name}': the graph has no such node{}", hint.unwrap_or_default())
}

/// The name that `wrong` is most likely a slip for: a misspelling, or the end of a longer path.
fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (wrong, allowed) = (wrong.to_lowercase(), (wrong.len() / 3).clamp(1, 4));
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let is_tail = name.strip_suffix(&wrong).is_some_and(|scope| scope.ends_with('/'));
        let comparable = name.len().abs_diff(wrong.len()) <= allowed;
        let edits = comparable.then(|| strsim::osa_distance(&wrong, &name));
        edits.filter(|&edits| edits <= allowed).or(is_tail.then_some(allowed))
    };
    names.filter_map(|name| Some((distance(name)?, name))).min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn a_slip_finds_its_name_and_nonsense_finds_none() {
        let near = |wrong| nearest(wrong, ["features", "dense/Softmax", "labels"].into_iter());
        assert_eq!(near("featurse"), Some("features"));
        assert_eq!(near("softmax"), Some("dense/Softmax"));
        assert_eq!(near("weights"), None);
    }
}
