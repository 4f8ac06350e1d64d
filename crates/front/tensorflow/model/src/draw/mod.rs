//! A graph as nested boxes: its name scopes, branches, loops and functions.

mod scopes;
mod shapes;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anabranch_front::picture::{Item, Panel, Picture, SHOWN_ELEMENTS, Style};
use anabranch_graph::{Module, NodeId, Port, TensorAttr};

use self::scopes::Group;
use self::shapes::{Inference, Instance, Key};
use crate::interface::is_placeholder;

pub fn picture(original: &Module, style: &Style) -> Picture {
    let mut picture = Picture::default();
    let functional = (!style.is_raw).then(|| anabranch_graph::functionalize(original, None));
    if let Some(Err(error)) = &functional {
        picture.remark = Some(format!("Switch and Merge nodes are drawn as they are: {error}"));
    }
    let module = functional.as_ref().and_then(|it| it.as_ref().ok()).unwrap_or(original);
    let mut inference = Inference::new(module);
    let (main, functions) = (inference.main(), HashMap::new());
    let mut artist = Artist { module, style, inference, picture, functions, pending: vec![] };
    artist.whole(main);
    while let Some(task) = artist.pending.pop() {
        artist.fill(task);
    }
    artist.picture
}

/// A panel that has yet to be filled.
struct Task {
    panel: usize,
    instance: Rc<Instance>,
    group: Group,
}

struct Artist<'a> {
    module: &'a Module,
    style: &'a Style,
    inference: Inference<'a>,
    picture: Picture,
    functions: HashMap<Key, Option<usize>>,
    pending: Vec<Task>,
}

impl Artist<'_> {
    fn add_panel(&mut self, items: Vec<Item>) -> usize {
        self.picture.add_panel(Panel { items, ..Panel::default() })
    }

    fn panel_for(&mut self, instance: Rc<Instance>, group: Group) -> usize {
        let panel = self.add_panel(vec![]);
        self.pending.push(Task { panel, instance, group });
        panel
    }

    /// A panel for a whole body. Constants that are used appear only in their users' details.
    fn whole(&mut self, instance: Rc<Instance>) -> usize {
        let graph = &instance.function.body;
        let mut is_hidden = vec![false; graph.len()];
        for port in graph.nodes().iter().flat_map(|node| &node.inputs) {
            is_hidden[port.node.index()] = graph[port.node].op == "Const";
        }
        let mut members = graph.topological_order().unwrap_or_else(|_| graph.ids().collect());
        members.retain(|id| !is_hidden[id.index()]);
        self.panel_for(instance, Group { label: String::new(), members, prefix: 0 })
    }

    fn function(&mut self, key: &Key) -> Option<usize> {
        if !self.functions.contains_key(key) {
            let panel = self.inference.instance(key).map(|instance| self.whole(instance));
            self.functions.insert(key.clone(), panel);
        }
        self.functions[key]
    }

    fn fill(&mut self, Task { panel, instance, group }: Task) {
        let graph = &instance.function.body;
        let groups = scopes::group(graph, &group.members, group.prefix);
        let places = groups
            .iter()
            .enumerate()
            .flat_map(|(item, group)| group.members.iter().map(move |&id| (id, item)));
        let places: HashMap<NodeId, usize> = places.collect();
        let mut edges = BTreeMap::new();
        for id in group.members {
            for (position, source) in graph[id].predecessors().enumerate() {
                if let Some(&from) = places.get(&source).filter(|&&from| from != places[&id]) {
                    *edges.entry((from, places[&id])).or_default() |=
                        position < graph[id].inputs.len();
                }
            }
        }
        let items = groups.into_iter().map(|group| match group.members[..] {
            [id] => self.node(&instance, id, group.label),
            _ => self.scope(&instance, group),
        });
        self.picture.panels[panel] = Panel { items: items.collect(), edges };
    }

    fn scope(&mut self, instance: &Rc<Instance>, group: Group) -> Item {
        let mut devices = group.members.iter().map(|&id| &instance.function.body[id].device);
        let device = devices.next().filter(|&first| devices.all(|other| other == first));
        let device = device.and_then(|device| self.picture.device(device));
        let (label, nodes) = (group.label.clone(), group.members.len());
        Item { device, ..Item::scope(label, nodes, self.panel_for(instance.clone(), group)) }
    }

    fn node(&mut self, instance: &Instance, id: NodeId, label: String) -> Item {
        let (node, callees) = (&instance.function.body[id], &instance.callees[id.index()]);
        let kind = match node.op.trim_start_matches("Stateless") {
            "While" => "loop",
            "If" | "Case" => "branch",
            _ if !callees.is_empty() => "call",
            _ if node.op == "_Arg" || is_placeholder(node) => "input",
            _ if instance.function.results.iter().any(|port| port.node == id) => "result",
            _ => "op",
        };
        let inside = match &callees[..] {
            [] => None,
            [(_, key)] => self.function(key),
            _ => {
                let part = |(role, key): &(String, Key)| Item {
                    kind: "part",
                    heading: role.clone(),
                    details: format!("function {}", key.0.name),
                    inside: self.function(key),
                    ..Item::default()
                };
                let parts = callees.iter().map(part).collect();
                Some(self.add_panel(parts))
            }
        };
        let heading = if node.op == "_Arg" { "argument".into() } else { node.op.clone() };
        Item {
            kind,
            heading,
            label,
            details: self.details(instance, id),
            device: self.picture.device(&node.device),
            inside,
            grouped: 0,
        }
    }

    fn details(&self, instance: &Instance, id: NodeId) -> String {
        const MOST_LINES: usize = 24;
        let (graph, library) = (&instance.function.body, &self.module.library);
        let node = &graph[id];
        let ty = |port: Port| {
            let ty = graph.port_type(port, library).map_or("?".into(), |ty| ty.to_string());
            let value = graph[port.node].get::<&TensorAttr>("value").ok();
            let value =
                value.filter(|it| matches!(it.shape().element_count(), Some(..=SHOWN_ELEMENTS)));
            let value = value.and_then(|value| (self.style.show)(&value.to_tensor().ok()?));
            format!(
                "{ty}{}{}",
                instance.shape(port),
                value.map_or(String::new(), |value| format!(" = {value}"))
            )
        };
        let mut lines = vec![node.name.clone(), node.op.clone()];
        if !node.device.is_empty() {
            lines[1] += &format!(" on {}", node.device);
        }
        let count = library
            .signature(&node.op)
            .and_then(|op| op.output_count(&node.attrs).ok())
            .unwrap_or(0);
        lines.extend(
            (0..count.min(MOST_LINES)).map(|index| format!("out {index}: {}", ty(id.out(index)))),
        );
        lines.extend(
            node.inputs
                .iter()
                .take(MOST_LINES)
                .map(|&port| format!("in {}: {}", graph.port_name(port), ty(port))),
        );
        lines.extend(
            node.controls.iter().take(MOST_LINES).map(|&id| format!("after {}", graph[id].name)),
        );
        let omitted: usize = [count, node.inputs.len(), node.controls.len()]
            .iter()
            .map(|len| len.saturating_sub(MOST_LINES))
            .sum();
        lines.extend((omitted > 0).then(|| format!("and {omitted} more")));
        lines.join("\n")
    }
}
