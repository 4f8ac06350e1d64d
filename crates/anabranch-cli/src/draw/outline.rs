//! Folds a picture so that its loops and branches stand out, and no panel is too big to read.
//!
//! In a panel `x -> a -> b -> c -> loop -> d -> e -> f -> y`, the loop stays where it is, and what
//! comes before it and after it goes into two boxes: `x -> [3 nodes] -> loop -> [3 nodes] -> y`.

use std::collections::BTreeMap;

use anabranch::internal::front::picture::{Item, Panel, Picture};

/// A panel with a loop or a branch is left as it is if it has no more items than this.
const FEW_ITEMS: usize = 20;
/// The same for a panel that only leads to one, as the wrappers of a signature do.
const FEW_ON_THE_WAY: usize = 6;
/// Inputs, or results, stay out of the boxes if a panel has no more of them.
const FEW_ENDS: usize = 4;
const SMALLEST_BOX: usize = 3;
/// Laying out more items than this is slow (measured on the drawings of the test models).
const MOST_ITEMS: usize = 120;
/// The least length of the runs into which such a panel is cut.
const RUN: usize = 48;

/// The control flow that an item is, or has anywhere inside it. A loop counts for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Straight,
    Branch,
    Loop,
}

/// The [`Flow`] of each panel.
pub struct Flows(Vec<Flow>);

impl Flows {
    pub fn of(picture: &Picture) -> Self {
        let mut flows = vec![Flow::Straight; picture.panels.len()];
        let (mut holders, mut pending) = (vec![vec![]; flows.len()], vec![]);
        for (number, panel) in picture.panels.iter().enumerate() {
            for item in &panel.items {
                item.inside.into_iter().for_each(|inside| holders[inside].push(number));
                pending.push((number, own_flow(item)));
            }
        }
        // A panel's flow rises at most twice, so this ends on recursive functions too.
        while let Some((panel, flow)) = pending.pop() {
            if flow > flows[panel] {
                flows[panel] = flow;
                pending.extend(holders[panel].iter().map(|&holder| (holder, flow)));
            }
        }
        Self(flows)
    }

    pub fn inside(&self, item: &Item) -> Flow {
        item.inside.map_or(Flow::Straight, |inside| self.0[inside])
    }

    fn has_any(&self, item: &Item) -> bool {
        own_flow(item).max(self.inside(item)) != Flow::Straight
    }
}

fn own_flow(item: &Item) -> Flow {
    match item.kind {
        "loop" => Flow::Loop,
        "branch" => Flow::Branch,
        _ => Flow::Straight,
    }
}

pub fn fold(picture: &mut Picture) {
    let flows = Flows::of(picture);
    for number in 0..picture.panels.len() {
        let panel = &picture.panels[number];
        let is_direct = panel.items.iter().any(|item| own_flow(item) != Flow::Straight);
        let few = if is_direct { FEW_ITEMS } else { FEW_ON_THE_WAY };
        if flows.0[number] != Flow::Straight && panel.items.len() > few {
            let boxes = stages(panel, &flows);
            put_in_boxes(picture, number, &boxes);
        }
    }
    let mut number = 0;
    while let Some(count) = picture.panels.get(number).map(|panel| panel.items.len()) {
        if count > MOST_ITEMS {
            let run = RUN.max(count.div_ceil(RUN));
            put_in_boxes(picture, number, &Vec::from_iter((0..count).map(|item| Some(item / run))));
        }
        number += 1;
    }
}

/// For each item to be folded, the most items with control flow on any path to it. Boxes of equal
/// numbers make no cycle.
fn stages(panel: &Panel, flows: &Flows) -> Vec<Option<usize>> {
    let mut stages = vec![0; panel.items.len()];
    for &(from, to) in panel.edges.keys().filter(|(from, to)| from < to) {
        stages[to] = stages[to].max(stages[from] + usize::from(flows.has_any(&panel.items[from])));
    }
    let count = |kind| panel.items.iter().filter(|item| item.kind == kind).count();
    let ends = ["input", "result"].map(|kind| (count(kind) <= FEW_ENDS).then_some(kind));
    let stays =
        |item: &Item| flows.has_any(item) || item.kind == "part" || ends.contains(&Some(item.kind));
    panel.items.iter().zip(stages).map(|(item, stage)| (!stays(item)).then_some(stage)).collect()
}

/// Moves the items of a panel that have equal `boxes` into a panel of their own.
fn put_in_boxes(picture: &mut Picture, number: usize, boxes: &[Option<usize>]) {
    let mut sizes = BTreeMap::<usize, usize>::new();
    boxes.iter().flatten().for_each(|&key| *sizes.entry(key).or_default() += 1);
    let Panel { items, edges } = std::mem::take(&mut picture.panels[number]);
    let (mut outer, mut inner) = (Panel::default(), BTreeMap::<usize, Panel>::new());
    let (mut place_of_box, mut places) = (BTreeMap::new(), vec![]);
    for (item, key) in items.into_iter().zip(boxes) {
        let Some(key) = key.filter(|key| sizes[key] >= SMALLEST_BOX) else {
            places.push((outer.items.len(), 0));
            outer.items.push(item);
            continue;
        };
        let place = *place_of_box.entry(key).or_insert_with(|| {
            outer.items.push(Item::default());
            outer.items.len() - 1
        });
        let members = &mut inner.entry(place).or_default().items;
        places.push((place, members.len()));
        members.push(item);
    }
    for ((from, to), is_data) in edges {
        let (from, to) = (places[from], places[to]);
        let (panel, edge) = match inner.get_mut(&from.0) {
            Some(panel) if from.0 == to.0 => (panel, (from.1, to.1)),
            _ => (&mut outer, (from.0, to.0)),
        };
        *panel.edges.entry(edge).or_default() |= is_data;
    }
    for (place, panel) in inner {
        let (first, last) = (&panel.items[0], &panel.items[panel.items.len() - 1]);
        let label = format!("{} … {}", first.label, last.label);
        let device =
            first.device.filter(|_| panel.items.iter().all(|it| it.device == first.device));
        let nodes = panel.items.iter().map(|item| item.grouped.max(1)).sum();
        outer.items[place] = Item { device, ..Item::scope(label, nodes, picture.add_panel(panel)) };
    }
    picture.panels[number] = outer;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One panel in which each item feeds the next.
    fn chain(kinds: &[&'static str]) -> Picture {
        let items = kinds.iter().map(|&kind| Item { kind, ..Item::default() }).collect();
        let edges = (1..kinds.len()).map(|to| ((to - 1, to), true)).collect();
        Picture { panels: vec![Panel { items, edges }], ..Picture::default() }
    }

    #[test]
    fn what_lies_around_a_loop_is_folded_and_the_loop_is_not() {
        let ops = ["op"; 500];
        let mut picture =
            chain(&[&["input"][..], &ops, &["loop"], &ops[..9], &["result"]].concat());
        fold(&mut picture);
        let top = &picture.panels[0];
        let items = Vec::from_iter(top.items.iter().map(|item| (item.kind, item.grouped)));
        assert_eq!(items, [("input", 0), ("scope", 500), ("loop", 0), ("scope", 9), ("result", 0)]);
        assert_eq!(Vec::from_iter(top.edges.keys().copied()), [(0, 1), (1, 2), (2, 3), (3, 4)]);
        assert!(picture.panels.iter().all(|panel| panel.items.len() <= MOST_ITEMS));
        let items = picture.panels.iter().flat_map(|panel| &panel.items);
        assert_eq!(items.filter(|item| item.kind == "op").count(), 509);
    }

    #[test]
    fn a_recursive_function_passes_its_loop_on_to_its_callers() {
        let mut picture = chain(&["call"]);
        picture.panels.extend(chain(&["call", "branch", "loop"]).panels);
        picture.panels.iter_mut().for_each(|panel| panel.items[0].inside = Some(1));
        assert!(Flows::of(&picture).inside(&picture.panels[0].items[0]) == Flow::Loop);
    }
}
