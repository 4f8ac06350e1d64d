//! Splits a graph that is too big to read at once into groups, by name scope.

use std::collections::HashMap;

use anabranch_graph::{Graph, NodeId};

/// A panel with no more nodes than this is drawn flat.
const READABLE: usize = 48;
/// A scope with fewer nodes is not worth a box.
const SMALLEST_SCOPE: usize = 4;

pub struct Group {
    pub label: String,
    /// One node stands for itself. More make a box.
    pub members: Vec<NodeId>,
    /// The length of the prefix that the members' names share.
    pub prefix: usize,
}

/// Groups `members`, whose names share their first `prefix` bytes. No group holds them all.
pub fn group(graph: &Graph, members: &[NodeId], prefix: usize) -> Vec<Group> {
    let single =
        |id: NodeId| Group { label: graph[id].name[prefix..].into(), members: vec![id], prefix };
    if members.len() <= READABLE {
        return members.iter().copied().map(single).collect();
    }
    let shared = shared_scope(graph, members);
    let (mut scopes, mut positions) = (Vec::<Group>::new(), HashMap::new());
    for &id in members {
        let name = &graph[id].name;
        let Some(end) = name[shared..].find('/').map(|slash| shared + slash + 1) else {
            scopes.push(single(id));
            continue;
        };
        let position = *positions.entry(&name[..end]).or_insert_with(|| {
            scopes.push(Group { label: name[prefix..end].into(), members: vec![], prefix: end });
            scopes.len() - 1
        });
        scopes[position].members.push(id);
    }
    let dissolve = |scope: Group| match scope.members.len() {
        ..SMALLEST_SCOPE => scope.members.into_iter().map(single).collect(),
        _ => vec![scope],
    };
    scopes.into_iter().flat_map(dissolve).collect()
}

/// The length of the longest scope, with its slash, that all these names are in.
fn shared_scope(graph: &Graph, members: &[NodeId]) -> usize {
    let first = graph[members[0]].name.as_bytes();
    let common = |&id: &NodeId| {
        first.iter().zip(graph[id].name.bytes()).take_while(|(a, b)| **a == *b).count()
    };
    let common = members.iter().map(common).min().unwrap_or(0);
    first[..common].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)
}
