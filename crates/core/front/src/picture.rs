//! What is drawn, whatever the format: panels of items joined by edges, where an item may hold
//! another panel. A function is one panel however often it is called, so recursion is finite.

use std::collections::BTreeMap;

use anabranch_ir::{Inst, Op, Program, Region, Value, deeper};
use anabranch_tensor::Tensor;
use rustc_hash::FxHashMap;

use crate::Whole;

/// Panel 0 is the main graph.
#[derive(Default)]
pub struct Picture {
    pub panels: Vec<Panel>,
    /// The devices that items name, in order of appearance.
    pub devices: Vec<String>,
    /// What the user should know of how it was drawn.
    pub remark: Option<String>,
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
    /// The number of nodes in a scope, and 0 for any other item.
    pub grouped: usize,
}

impl Item {
    /// A box around `nodes` nodes, which are in the panel `inside`.
    pub fn scope(label: String, nodes: usize, inside: usize) -> Self {
        let (heading, details) = (format!("{nodes} nodes"), label.clone());
        let (device, inside) = (None, Some(inside));
        Self { kind: "scope", heading, label, details, device, inside, grouped: nodes }
    }
}

/// The choices of whoever draws.
pub struct Style {
    /// Whether control flow is shown as the file has it, and not as the branches and loops it makes.
    pub is_raw: bool,
    /// The text of a constant of at most [`SHOWN_ELEMENTS`], unless it is too long.
    pub show: fn(&Tensor) -> Option<String>,
}

/// The most elements of a constant that is spelled out.
pub const SHOWN_ELEMENTS: usize = 4;

impl Picture {
    /// An item for each instruction, and a panel for each region.
    pub fn of(whole: &Whole, style: &Style) -> Self {
        let program = &whole.imported.program;
        let mut artist = Artist { program, style, picture: Self::default() };
        artist.picture.panels.resize_with(program.functions().len(), Panel::default);
        let inputs = whole.inputs.iter().map(|(name, _)| name.as_str());
        let bindings = whole.imported.bindings.iter();
        let bound = bindings.map(|it| it.origin.as_ref().and_then(|it| it.name()).unwrap_or(""));
        let params: Vec<_> = inputs.chain(bound).collect();
        let results: Vec<_> = whole.outputs.iter().map(String::as_str).collect();
        for (id, function) in program.functions() {
            let names = if id == program.entry { [&params[..], &results] } else { [&[][..]; 2] };
            let (number, panel) =
                (artist.panel_of(id.index()), artist.panel(&function.body, names));
            artist.picture.panels[number] = panel;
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

    /// The number of the device of this name, unless that is empty.
    pub fn device(&mut self, name: &str) -> Option<usize> {
        (!name.is_empty()).then(|| {
            self.devices.iter().position(|known| known == name).unwrap_or_else(|| {
                self.devices.push(name.into());
                self.devices.len() - 1
            })
        })
    }

    /// Gives the new panel's number.
    pub fn add_panel(&mut self, panel: Panel) -> usize {
        self.panels.push(panel);
        self.panels.len() - 1
    }
}

struct Artist<'a> {
    program: &'a Program,
    style: &'a Style,
    picture: Picture,
}

impl Artist<'_> {
    /// The entry trades places with the first function.
    fn panel_of(&self, function: usize) -> usize {
        match self.program.entry.index() {
            entry if function == entry => 0,
            entry if function == 0 => entry,
            _ => function,
        }
    }

    /// `names` are those of the parameters and of the results, where they have any.
    fn panel(&mut self, region: &Region, names: [&[&str]; 2]) -> Panel {
        let (mut panel, mut makers) = (Panel::default(), FxHashMap::default());
        let mut add = |item: Item, uses: &[Value], results: &[Value]| {
            let number = panel.items.len();
            let sources = uses.iter().filter_map(|used| makers.get(used));
            panel.edges.extend(sources.map(|&from| ((from, number), true)));
            makers.extend(results.iter().map(|&result| (result, number)));
            panel.items.push(item);
        };
        for (position, &param) in region.params.iter().enumerate() {
            add(self.end("input", names[0].get(position), position, param), &[], &[param]);
        }
        for inst in &region.insts {
            add(self.inst(inst), &Vec::from_iter(inst.op.uses()), &inst.results);
        }
        for (position, &result) in region.results.iter().enumerate() {
            add(self.end("result", names[1].get(position), position, result), &[result], &[]);
        }
        panel
    }

    fn end(&self, kind: &'static str, name: Option<&&str>, position: usize, value: Value) -> Item {
        let label = name.map_or_else(|| position.to_string(), |&name| name.into());
        let details = format!("{label}\n{}", self.describe(value));
        Item { kind, heading: kind.into(), label, details, ..Item::default() }
    }

    fn inst(&mut self, inst: &Inst) -> Item {
        let (kind, inside) = match &inst.op {
            Op::Call(callee, _) => ("call", Some(self.panel_of(callee.index()))),
            Op::While(_) => ("loop", self.parts(inst, |part| ["cond", "body"][part].into())),
            Op::Case(_) => ("branch", self.parts(inst, |part| format!("branch {part}"))),
            _ => ("op", None),
        };
        let (heading, label) = (inst.op.name(), inst.origin.name().unwrap_or_default().to_owned());
        let outputs = inst.results.iter().map(|&it| format!("\nout: {}", self.describe(it)));
        let inputs = inst.op.operands().map(|it| format!("\nin: {}", self.describe(it)));
        let details = format!("{label}\n{heading}{}", String::from_iter(outputs.chain(inputs)));
        let device = self.picture.device(inst.origin.device().unwrap_or_default());
        Item { kind, heading, label, details, device, inside, grouped: 0 }
    }

    /// A panel with an item for each region of `inst`.
    fn parts(&mut self, inst: &Inst, role: fn(usize) -> String) -> Option<usize> {
        let part = |(number, region)| {
            let panel = deeper(|| self.panel(region, [&[]; 2]));
            let inside = Some(self.picture.add_panel(panel));
            Item { kind: "part", heading: role(number), inside, ..Item::default() }
        };
        let items = inst.op.regions().enumerate().map(part).collect();
        Some(self.picture.add_panel(Panel { items, ..Panel::default() }))
    }

    fn describe(&self, value: Value) -> String {
        let constant = self.program.constant(value).filter(|it| it.len() <= SHOWN_ELEMENTS);
        let content = constant.and_then(self.style.show).map(|text| format!(" = {text}"));
        format!("{}{}", self.program.ty(value), content.unwrap_or_default())
    }
}
