//! What is drawn, whatever the format: panels of items joined by edges, where an item may hold
//! another panel. A function is one panel however often it is called, so recursion is finite.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anabranch_graph::{Module, NodeId, Port, TensorAttr};

use super::scopes::{self, Group};
use super::shapes::{Inference, Instance, Key};
use crate::interface::is_placeholder;
use crate::show;

/// Panel 0 is the main graph.
#[derive(Default)]
pub struct Picture {
    pub panels: Vec<Panel>,
    /// The devices that items name, in order of appearance.
    pub devices: Vec<String>,
}

#[derive(Default)]
pub struct Panel {
    pub items: Vec<Item>,
    /// For each pair of items with an edge, whether it carries a tensor, or only control.
    pub edges: BTreeMap<(usize, usize), bool>,
}

#[derive(Default)]
pub struct Item {
    /// `op`, `input`, `result`, `loop`, `branch`, `call`, `part` or `scope`.
    pub kind: &'static str,
    pub heading: String,
    pub label: String,
    /// The full name on the first line, then inputs and outputs with their shapes.
    pub details: String,
    pub device: Option<usize>,
    pub inside: Option<usize>,
}

impl Picture {
    pub fn new(module: &Module) -> Self {
        let mut inference = Inference::new(module);
        let main = inference.main();
        let mut artist = Artist {
            module,
            inference,
            picture: Self::default(),
            functions: HashMap::new(),
            pending: vec![],
        };
        artist.whole(main);
        while let Some(task) = artist.pending.pop() {
            artist.fill(task);
        }
        artist.picture
    }

    /// A pale colour for a device, as `#rrggbb`.
    pub fn colour(device: usize) -> &'static str {
        const COLOURS: [&str; 8] = [
            "#bfdcf5", "#fbd9a8", "#c3e8c0", "#f5c2d3", "#dccbf2", "#f3eda6", "#b5e8e3", "#e3cfbd",
        ];
        COLOURS[device % COLOURS.len()]
    }
}

/// A panel that has yet to be filled.
struct Task {
    panel: usize,
    instance: Rc<Instance>,
    group: Group,
}

struct Artist<'a> {
    module: &'a Module,
    inference: Inference<'a>,
    picture: Picture,
    functions: HashMap<Key, Option<usize>>,
    pending: Vec<Task>,
}

impl Artist<'_> {
    fn add_panel(&mut self, items: Vec<Item>) -> usize {
        self.picture.panels.push(Panel { items, ..Panel::default() });
        self.picture.panels.len() - 1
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

    fn device(&mut self, name: &str) -> Option<usize> {
        let devices = &mut self.picture.devices;
        (!name.is_empty()).then(|| {
            devices.iter().position(|known| known == name).unwrap_or_else(|| {
                devices.push(name.into());
                devices.len() - 1
            })
        })
    }

    fn scope(&mut self, instance: &Rc<Instance>, group: Group) -> Item {
        let mut devices = group.members.iter().map(|&id| &instance.function.body[id].device);
        let device = devices.next().filter(|&first| devices.all(|other| other == first));
        Item {
            kind: "scope",
            heading: format!("{} nodes", group.members.len()),
            label: group.label.clone(),
            details: group.label.clone(),
            device: device.and_then(|device| self.device(device)),
            inside: Some(self.panel_for(instance.clone(), group)),
        }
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
            device: self.device(&node.device),
            inside,
        }
    }

    fn details(&self, instance: &Instance, id: NodeId) -> String {
        const MOST_LINES: usize = 24;
        let (graph, library) = (&instance.function.body, &self.module.library);
        let node = &graph[id];
        let ty = |port: Port| {
            let ty = graph.port_type(port, library).map_or("?".into(), |ty| ty.to_string());
            let value = graph[port.node]
                .get::<&TensorAttr>("value")
                .ok()
                .filter(|value| matches!(value.shape().element_count(), Some(..=4)));
            let value = value
                .and_then(|value| show::text(&value.to_tensor().ok()?).ok())
                .filter(|text| text.len() <= 60);
            format!(
                "{ty}{}{}",
                instance.shape(port),
                value.map_or(String::new(), |value| format!(" = {}", value.replace('\n', "")))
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
