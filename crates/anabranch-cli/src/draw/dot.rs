//! A picture in Graphviz's language. A box is a cluster, headed by the node that its edges reach.

use anabranch::internal::front::picture::{Item, Picture};

/// A quoted string that Graphviz shows as it is: it would read `\N` and `&lt;` as escapes.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".into(),
        '\n' => "\\n".into(),
        c if c.is_control() => '\u{fffd}'.into(),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

enum Step {
    Panel(usize),
    Item(usize, usize),
    CloseCluster,
}

pub fn write(picture: &Picture, title: &str) -> String {
    let mut lines = vec![
        format!("digraph {} {{", quoted(title)),
        "graph [fontname=Helvetica, style=rounded, color=gray50]".into(),
        "node [shape=box, style=\"filled,rounded\", fillcolor=white, fontname=Helvetica, fontsize=11]".into(),
    ];
    // For each panel that is drawn, the node that heads it.
    let mut owners = vec![None; picture.panels.len()];
    let mut pending = vec![Step::Panel(0)];
    while let Some(step) = pending.pop() {
        match step {
            Step::Panel(panel) => {
                pending.extend(
                    (0..picture.panels[panel].items.len())
                        .rev()
                        .map(|item| Step::Item(panel, item)),
                );
            }
            Step::Item(panel, index) => {
                let (item, id) = (&picture.panels[panel].items[index], format!("n{panel}_{index}"));
                let fresh = item.inside.filter(|&inside| owners[inside].is_none());
                if let Some(inside) = fresh {
                    owners[inside] = Some(id.clone());
                    lines.push(format!("subgraph cluster_{inside} {{"));
                    pending.extend([Step::CloseCluster, Step::Panel(inside)]);
                }
                lines.push(node(&id, item));
            }
            Step::CloseCluster => lines.push("}".into()),
        }
    }
    // Edges come last, since naming a node inside a cluster would move it there.
    for (index, panel) in picture.panels.iter().enumerate() {
        for (&(from, to), &is_data) in &panel.edges {
            lines.push(format!(
                "n{index}_{from} -> n{index}_{to}{}",
                if is_data { "" } else { " [style=dashed]" }
            ));
        }
        for (position, item) in panel.items.iter().enumerate() {
            let id = format!("n{index}_{position}");
            if let Some(owner) =
                item.inside.and_then(|inside| owners[inside].as_ref()).filter(|&owner| *owner != id)
            {
                lines.push(format!(
                    "{id} -> {owner} [style=dotted, constraint=false, label=\"same function\"]"
                ));
            }
            if let Some(owner) =
                owners[index].as_ref().filter(|_| panel.edges.keys().all(|edge| edge.1 != position))
            {
                lines.push(format!("{owner} -> {id} [style=invis]"));
            }
        }
    }
    lines.join("\n") + "\n}\n"
}

fn node(id: &str, item: &Item) -> String {
    let label = quoted(format!("{}\n{}", item.heading, item.label).trim_end_matches('\n'));
    let fill = item
        .device
        .map_or(String::new(), |device| format!(", fillcolor=\"{}\"", Picture::colour(device)));
    let border = if item.inside.is_some() { ", penwidth=2" } else { "" };
    format!("{id} [label={label}, tooltip={}{fill}{border}]", quoted(&item.details))
}
