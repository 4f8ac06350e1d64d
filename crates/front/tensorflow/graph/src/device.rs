//! The devices that colocation implies.

use anabranch_tensor::merge_devices;
use rustc_hash::FxHashMap;

use crate::{Attr, Graph, NodeId};

impl Graph {
    /// Writes into each node the device that it gets from those with which it is colocated, so
    /// that it keeps that device when they are dropped.
    pub(crate) fn settle_colocations(&mut self) {
        for (id, device) in self.colocated_devices() {
            self[id].device = device;
        }
    }

    /// The nodes whose device colocation changes. What a node names itself comes first, and then
    /// what the earliest of its group does.
    pub(crate) fn colocated_devices(&self) -> FxHashMap<NodeId, String> {
        let mut changed = FxHashMap::default();
        let placed: Vec<_> = self.ids().filter(|&id| !self[id].device.is_empty()).collect();
        if placed.is_empty() {
            return changed;
        }
        let mut neighbours: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::default();
        for (id, node) in self.iter() {
            let groups = node.attrs.get("_class").map_or(&[][..], Attr::items);
            for other in groups.iter().filter_map(|group| self.find(colocated_with(group)?)) {
                neighbours.entry(id).or_default().push(other);
                neighbours.entry(other).or_default().push(id);
            }
        }
        for first in placed {
            let (mut group, mut pending) = (vec![], vec![first]);
            while let Some(id) = pending.pop() {
                if let Some(next) = neighbours.remove(&id) {
                    group.push(id);
                    pending.extend(next);
                }
            }
            group.sort_unstable();
            let shared = group.iter().fold(String::new(), |shared, &id| {
                merge_devices(&shared, &self[id].device).into_owned()
            });
            let merged = group.into_iter().map(|id| (id, merge_devices(&self[id].device, &shared)));
            let differing = merged.filter(|(id, device)| *device != self[*id].device);
            changed.extend(differing.map(|(id, device)| (id, device.into_owned())));
        }
        changed
    }

    /// Forgets colocation with nodes that are not in this graph, which TensorFlow would refuse.
    pub fn drop_lost_colocations(&mut self) {
        for id in self.ids() {
            let Some(groups) = self[id].attrs.get("_class").map(Attr::items) else { continue };
            let is_lost = |group| colocated_with(group).is_some_and(|it| self.find(it).is_none());
            let kept: Vec<_> = groups.iter().filter(|group| !is_lost(group)).cloned().collect();
            if kept.is_empty() {
                self[id].attrs.remove("_class");
            } else if kept.len() < groups.len() {
                self[id].attrs.set("_class", Attr::List(kept));
            }
        }
    }
}

/// The node that an item of a `_class` attr names.
fn colocated_with(group: &Attr) -> Option<&str> {
    let Attr::String(text) = group else { return None };
    str::from_utf8(text.strip_prefix(b"loc:@")?).ok()
}
