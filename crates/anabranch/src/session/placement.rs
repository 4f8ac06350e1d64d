//! The report of where nodes ran, and what went between the devices.

use std::collections::hash_map::Entry;

use anabranch_ir::Origin;
use anabranch_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::devices::Place;

/// Where a call's work is done, and what its runs so far have moved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// What each node computes, and where. Nodes that were folded away or only pass a value on are
    /// left out, as are those of a GPU that have not run.
    pub nodes: Vec<PlacedNode>,
    /// Everything that was copied from one device to another.
    pub transfers: Vec<Transfer>,
    /// How often the host waited for a GPU.
    pub gpu_waits: u64,
    /// The session's warnings about placement.
    pub warnings: Vec<String>,
}

/// One kind of operation that a node, or its derivative, was compiled to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PlacedNode {
    /// The node's name, or the line of a traced function.
    pub node: String,
    /// Such as `add` or `matmul`. This is meant for people, and may change.
    pub op: String,
    /// That of the result, if it is a tensor.
    pub dtype: Option<DType>,
    /// Such as `/device:GPU:0`.
    pub device: String,
}

/// The values that went between two devices for one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The node that needed them.
    pub node: String,
    /// The device that had them.
    pub from: String,
    /// The device that got them.
    pub to: String,
    /// How many there were.
    pub count: u64,
    /// Their size in all.
    pub bytes: u64,
}

/// A [`Placement`] that is being gathered from programs, in which equal entries are merged.
#[derive(Default)]
pub(crate) struct Survey {
    pub gpu_waits: u64,
    nodes: Vec<PlacedNode>,
    seen: FxHashSet<PlacedNode>,
    transfers: Vec<Transfer>,
    positions: FxHashMap<[String; 3], usize>,
}

fn name(origin: &Origin) -> String {
    origin.name().unwrap_or("?").into()
}

impl Survey {
    /// `op` is a primitive as the IR writes it. Those that link parts count as transfers instead.
    pub fn operation(&mut self, origin: &Origin, op: &str, dtype: Option<DType>, place: Place) {
        let op = match op.split_once('<') {
            Some(("host", name)) => name.trim_matches(['"', '>']),
            Some((name, _)) => name,
            None => op,
        };
        if matches!(op, "send" | "receive") {
            return;
        }
        let entry =
            PlacedNode { node: name(origin), op: op.into(), dtype, device: place.to_string() };
        if self.seen.insert(entry.clone()) {
            self.nodes.push(entry);
        }
    }

    pub fn transfer(&mut self, origin: &Origin, ends: (Place, Place), count: u64, bytes: u64) {
        if count == 0 || ends.0 == ends.1 {
            return;
        }
        match self.positions.entry([name(origin), ends.0.to_string(), ends.1.to_string()]) {
            Entry::Occupied(known) => {
                let transfer = &mut self.transfers[*known.get()];
                (transfer.count, transfer.bytes) = (transfer.count + count, transfer.bytes + bytes);
            }
            Entry::Vacant(new) => {
                let [node, from, to] = new.key().clone();
                new.insert(self.transfers.len());
                self.transfers.push(Transfer { node, from, to, count, bytes });
            }
        }
    }

    pub fn finish(self, warnings: Vec<String>) -> Placement {
        let Self { nodes, transfers, gpu_waits, .. } = self;
        Placement { nodes, transfers, gpu_waits, warnings }
    }
}
