//! A picture as one page. Each panel is laid out here with its boxes folded; the page's script
//! stretches that layout around the boxes that are open.

use anabranch::internal::front::picture::{Item, Panel, Picture};
use dagre::graph::Graph;
use dagre::{Acyclicer, EdgeLabel, LayoutOptions, NodeLabel};
use serde_json::{Value, json};

use super::outline::{Flow, Flows};

const PAGE: &str = include_str!("page.html");
/// These match the page's style sheet.
const CHARACTER_WIDTH: usize = 7;
const ITEM_HEIGHT: f64 = 36.0;
const MOST_CHARACTERS: usize = 30;
/// Routing more edges takes long and shows nothing. The rest are drawn straight.
const MOST_ROUTED_EDGES: usize = 300;

pub fn write(picture: &Picture, title: &str) -> String {
    let device = |(index, name)| json!({ "name": name, "colour": Picture::colour(index) });
    let flows = Flows::of(picture);
    let data = json!({
        "title": title,
        "devices": picture.devices.iter().enumerate().map(device).collect::<Value>(),
        "panels": picture.panels.iter().map(|it| panel(it, &flows)).collect::<Value>(),
    });
    // With no `<`, nothing in the data can end the script element that holds it.
    let data = data.to_string().replace('<', "\\u003c");
    PAGE.replacen("/*SCRIPT*/", include_str!("page.js"), 1).replacen("/*DATA*/", &data, 1)
}

/// The end of a name, which tells most.
fn shortened(text: &str) -> String {
    match text.char_indices().rev().nth(MOST_CHARACTERS - 2) {
        Some((start, _)) if text.chars().count() > MOST_CHARACTERS => {
            format!("…{}", &text[start..])
        }
        _ => text.into(),
    }
}

fn width(item: &Item) -> f64 {
    let marker = if item.inside.is_some() { 2 } else { 0 };
    let characters = |text: &str| text.chars().count().min(MOST_CHARACTERS);
    (characters(&item.label).max(characters(&item.heading) + marker) * CHARACTER_WIDTH + 20) as f64
}

fn panel(panel: &Panel, flows: &Flows) -> Value {
    let mut graph: Graph<NodeLabel, EdgeLabel> = Graph::new();
    for (index, item) in panel.items.iter().enumerate() {
        graph.set_node(
            index.to_string(),
            Some(NodeLabel { width: width(item), height: ITEM_HEIGHT, ..NodeLabel::default() }),
        );
    }
    for (from, to) in panel.edges.keys().take(MOST_ROUTED_EDGES) {
        graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
    }
    if !panel.items.is_empty() {
        let acyclicer = Some(Acyclicer::Greedy);
        let options = LayoutOptions {
            nodesep: 14.0,
            edgesep: 6.0,
            ranksep: 26.0,
            acyclicer,
            ..LayoutOptions::default()
        };
        dagre::layout(&mut graph, Some(options));
    }
    let item = |(index, item): (usize, &Item)| {
        let (x, y) =
            graph.node(&index.to_string()).and_then(|node| node.x.zip(node.y)).unwrap_or_default();
        let holds = match flows.inside(item) {
            Flow::Straight => None,
            Flow::Branch => Some("branch"),
            Flow::Loop => Some("loop"),
        };
        json!({
            "holds": holds, "kind": item.kind, "heading": shortened(&item.heading), "label": shortened(&item.label),
            "details": item.details, "device": item.device, "inside": item.inside,
            "centre": [x as i64, y as i64], "size": [width(item), ITEM_HEIGHT],
        })
    };
    let edge = |(&(from, to), &is_data): (&(usize, usize), &bool)| {
        let route = graph
            .edge(&from.to_string(), &to.to_string(), None)
            .map_or(&[][..], |edge| &edge.points);
        let bends = route.iter().take(route.len().saturating_sub(1)).skip(1);
        json!({ "from": from, "to": to, "data": is_data, "bends": bends.map(|point| json!([point.x as i64, point.y as i64])).collect::<Value>() })
    };
    json!({
        "items": panel.items.iter().enumerate().map(item).collect::<Value>(),
        "edges": panel.edges.iter().map(edge).collect::<Value>(),
    })
}
