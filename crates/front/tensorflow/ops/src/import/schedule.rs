//! The order in which a graph's nodes run, where its edges leave a choice.
//!
//! Nodes keep their order in the file, but for two things. One that updates a value waits for the
//! value's other readers, so that the update can be in place. And one that is [late](lateness)
//! waits for all that are less so.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anabranch_graph::{DataType, Graph, Library, Node, NodeId, Port};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::variables::only_reads;

/// A node that may change a variable goes after those that only read, which then see the old
/// value, as they nearly always do in TensorFlow. One that may wait for a queue goes last.
pub(crate) fn lateness(node: &Node, library: &Library) -> u8 {
    let is_handle = |ty: &DataType| ty.is_ref() || *ty == DataType::RESOURCE;
    let types = library.signature(&node.op).and_then(|op| op.input_types(&node.attrs).ok());
    let takes_handle = types.is_some_and(|types| types.iter().any(is_handle));
    let may_write = takes_handle && !only_reads(&node.op) && !node.is_dataflow();
    u8::from(may_write) + u8::from(node.op.starts_with("QueueDequeue"))
}

/// Whether the op gives its first input with a part changed.
fn updates(op: &str) -> bool {
    let on_list = |verb| {
        matches!(verb, "SetItem" | "PushBack" | "PopBack" | "Resize" | "ScatterIntoExistingList")
    };
    op.strip_prefix("TensorList").is_some_and(on_list)
        || ["TensorScatter", "TensorStridedSlice", "Inplace"]
            .iter()
            .any(|family| op.starts_with(family))
}

/// The uses of a tensor that some node updates. Positions are in the topological order.
#[derive(Default)]
struct Uses {
    unscheduled: usize,
    /// The updates that are ready, but for these.
    held: SmallVec<[usize; 1]>,
}

pub(super) fn schedule(graph: &Graph, library: &Library) -> Result<Vec<NodeId>> {
    let order = graph.topological_order()?;
    let late: Vec<_> = order.iter().map(|&id| lateness(&graph[id], library)).collect();
    if late.iter().all(|&lateness| lateness == 0)
        && !graph.nodes().iter().any(|node| updates(&node.op))
    {
        return Ok(order);
    }
    let mut followers = vec![SmallVec::<[usize; 2]>::new(); graph.len()];
    let mut waiting = vec![0usize; graph.len()];
    let mut copies = FxHashMap::<NodeId, Port>::default();
    let mut uses = FxHashMap::<Port, Uses>::default();
    for (position, &id) in order.iter().enumerate() {
        for predecessor in graph[id].predecessors().filter(|&from| !graph.is_back_edge(from, id)) {
            followers[predecessor.index()].push(position);
            waiting[position] += 1;
        }
        for port in &graph[id].inputs {
            let original = *copies.get(&port.node).unwrap_or(port);
            uses.entry(original).or_default().unscheduled += 1;
            copies.extend((graph[id].op == "Identity").then_some((id, original)));
        }
    }
    let original = |port: &Port| *copies.get(&port.node).unwrap_or(port);
    let entry = |position: usize, is_held: bool| Reverse((late[position], is_held, position));
    let mut ready: BinaryHeap<_> =
        (0..order.len()).filter(|&p| waiting[p] == 0).map(|p| entry(p, false)).collect();
    let (mut schedule, mut done) = (Vec::with_capacity(order.len()), vec![false; order.len()]);
    while let Some(Reverse((_, was_held, position))) = ready.pop() {
        let (id, node) = (order[position], &graph[order[position]]);
        let updated = node.inputs.first().filter(|_| updates(&node.op) && !was_held);
        let shared = updated
            .and_then(|port| uses.get_mut(&original(port)))
            .filter(|uses| uses.unscheduled > 1);
        if done[position] {
            continue;
        } else if let Some(uses) = shared {
            // It runs when it is released, or else when only such nodes are left.
            uses.held.push(position);
            ready.push(entry(position, true));
            continue;
        }
        done[position] = true;
        schedule.push(id);
        for port in &node.inputs {
            let uses = uses.entry(original(port)).or_default();
            uses.unscheduled = uses.unscheduled.saturating_sub(1);
            if uses.unscheduled == 1 {
                ready.extend(uses.held.drain(..).map(|held| entry(held, false)));
            }
        }
        for &follower in &followers[id.index()] {
            waiting[follower] -= 1;
            ready.extend((waiting[follower] == 0).then(|| entry(follower, false)));
        }
    }
    Ok(schedule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_waits_for_the_other_readers_unless_they_need_it() {
        let mut graph = Graph::default();
        let mut add =
            |name, op, inputs: &[Port]| graph.add_unique(Node::new(name, op, inputs)).out(0);
        let list = add("list", "Source", &[]);
        let copy = add("copy", "Identity", &[list]);
        let set = add("set", "TensorListSetItem", &[list]);
        add("both", "Reader", &[list, set]);
        add("get", "Reader", &[copy]);
        let order = schedule(&graph, &Library::default()).unwrap();
        let names: Vec<_> = order.iter().map(|&id| &graph[id].name).collect();
        assert_eq!(names, ["list", "copy", "get", "set", "both"]);
    }
}
