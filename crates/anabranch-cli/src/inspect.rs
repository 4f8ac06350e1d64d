//! `anabranch inspect`: one report, printed as JSON or laid out as text.

use std::collections::{BTreeMap, HashSet};

use anabranch::internal::ModelInternals;
use anabranch::{Result, Shape};
use anabranch_formats::{StoredModel, TensorInfo, variable_name};
use anabranch_graph::{Attrs, DataType, Module, Port};
use serde_json::{Value, json};

use crate::Source;
use crate::interface::{is_placeholder, stated_shape};
use crate::outline::outline;

/// The text form cuts longer lists short, except that of unsupported ops.
const SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Prints the whole report as JSON
    #[arg(long)]
    json: bool,
}

pub fn inspect(options: &Options) -> Result<String> {
    let model = options.source.load()?;
    crate::progress::begin("Inspecting");
    let report = report(model.stored())?;
    Ok(if options.json { format!("{report:#}\n") } else { text(&report) })
}

fn tensor(name: &str, dtype: Option<DataType>, shape: &Shape) -> Value {
    json!({ "name": name, "dtype": dtype.map(|dtype| dtype.base().to_string()), "shape": shape.dims() })
}

fn report(model: &StoredModel) -> Result<Value> {
    let Module { graph, library, versions, .. } = &model.module;
    let describe = |port: Port| {
        tensor(
            &graph.port_name(port),
            graph.port_type(port, library),
            &stated_shape(&model.module, port),
        )
    };
    let inputs = graph.iter().filter(|(_, node)| is_placeholder(node)).map(|(id, node)| {
        let mut input = describe(id.out(0));
        input["optional"] = (!node.inputs.is_empty()).into();
        input
    });
    let keyed = |tensors: &BTreeMap<String, TensorInfo>| -> Value {
        tensors.iter().map(|(key, it)| (key, tensor(&it.name, Some(it.dtype), &it.shape))).collect()
    };
    let signatures = (model.signatures.iter()).map(|(name, def)| {
        (name, json!({ "inputs": keyed(def.inputs()), "outputs": keyed(def.outputs()) }))
    });
    let variables = graph.nodes().iter().filter_map(|node| {
        let has_value = model.variables.contains_key(variable_name(node)?);
        let mut variable =
            tensor(&node.name, node.get("dtype").ok(), &node.get("shape").unwrap_or_default());
        variable["initialized"] = has_value.into();
        Some(variable)
    });
    let (ops, unsupported) = ops(model)?;
    Ok(json!({
        "nodes": graph.len(),
        "functions": library.len(),
        "producer": versions.producer,
        "tags": model.tags,
        "signatures": signatures.collect::<Value>(),
        "inputs": inputs.collect::<Value>(),
        "outputs": model.module.default_outputs().into_iter().map(describe).collect::<Value>(),
        "variables": variables.collect::<Value>(),
        "assets": model.assets.iter().map(|asset| &*asset.name).collect::<Value>(),
        "control_flow": outline(&model.module),
        "ops": ops,
        "unsupported_ops": unsupported,
    }))
}

/// How many nodes have each op, and the ops that cannot run. Such an op is `needed` if a signature
/// or an initializer depends on it; in a model without signatures, if the main graph does.
fn ops(model: &StoredModel) -> Result<(Value, Value)> {
    let Module { graph, library, .. } = &model.module;
    let initializers = model.initializer_names();
    let roots =
        model.signatures.values().flat_map(|def| def.tensors()).chain(crate::strs(&initializers));
    let mut pending: Vec<_> = roots.filter_map(|name| Some(graph.find_port(name)?.node)).collect();
    let mut is_needed = vec![model.signatures.is_empty(); graph.len()];
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut is_needed[id.index()], true) {
            pending.extend(graph[id].predecessors());
        }
    }

    let mut census = Census::default();
    for (node, &is_needed) in graph.nodes().iter().zip(&is_needed) {
        census.add(&node.op, &node.attrs, is_needed, || node.name.clone());
    }
    let (mut seen, mut rest) = (HashSet::new(), library.names());
    // The functions that are needed come first, and then all others.
    while let Some((name, is_needed)) = (census.called.pop().map(|name| (name, true)))
        .or_else(|| Some((rest.next()?.into(), false)))
    {
        if library.contains(&name) && seen.insert(name.clone()) {
            for node in &library.def(&name)?.nodes {
                census.add(&node.op, &node.attrs, is_needed, || format!("{} in {name}", node.name));
            }
        }
    }

    census.uses.retain(|op, _| !library.contains(op));
    let unsupported = census.uses.iter().filter(|(op, _)| !can_run(op)).map(|(op, it)| {
        json!({ "op": op, "count": it.count, "example": it.example, "needed": it.is_needed })
    });
    Ok((census.uses.iter().map(|(op, it)| (op, it.count)).collect(), unsupported.collect()))
}

fn can_run(op: &str) -> bool {
    anabranch_ops::is_supported(op) || anabranch_graph::Node::new("", op, []).is_dataflow()
}

#[derive(Default)]
struct Census {
    uses: BTreeMap<String, Uses>,
    /// Ops and functions that needed nodes name, and that are still to be looked up in the library.
    called: Vec<String>,
}

#[derive(Default)]
struct Uses {
    count: usize,
    example: String,
    is_needed: bool,
}

impl Census {
    fn add(&mut self, op: &str, attrs: &Attrs, is_needed: bool, place: impl Fn() -> String) {
        let uses = self.uses.entry(op.into()).or_default();
        if uses.count == 0 || is_needed && !uses.is_needed {
            (uses.example, uses.is_needed) = (place(), is_needed);
        }
        uses.count += 1;
        if is_needed {
            self.called.extend(attrs.functions().map(|it| it.name.clone()).chain([op.into()]));
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or("?")
}

fn tensor_line(tensor: &Value) -> String {
    let dims =
        tensor["shape"].as_array().map(|dims| dims.iter().map(|dim| Some(dim.as_u64()? as usize)));
    let shape: Shape = dims.map(Iterator::collect).unwrap_or_default();
    let remark = match (&tensor["optional"], &tensor["initialized"]) {
        (Value::Bool(true), _) => "  (optional)",
        (_, Value::Bool(false)) => "  (no stored value)",
        _ => "",
    };
    format!("{}  {}{shape}{remark}", word(&tensor["name"]), word(&tensor["dtype"]))
}

fn text(report: &Value) -> String {
    let mut out = format!("{} nodes, {} functions", report["nodes"], report["functions"]);
    out.extend(items(&report["tags"]).map(|tag| format!(", tag {}", word(tag))));
    out.push('\n');
    let mut section = |title: &str, lines: Vec<String>, shown: usize| {
        if !lines.is_empty() {
            out += &format!("\n{title}\n");
            out.extend(lines.iter().take(shown).map(|line| format!("  {line}\n")));
        }
        if lines.len() > shown {
            out += &format!("  ... and {} more (--json lists all)\n", lines.len() - shown);
        }
    };
    for (name, signature) in members(&report["signatures"]) {
        let side = |side: &'static str, word: &'static str| {
            members(&signature[side])
                .map(move |(key, it)| format!("{word} {key} = {}", tensor_line(it)))
        };
        let lines = side("inputs", "input ").chain(side("outputs", "output")).collect();
        section(&format!("Signature {name}"), lines, usize::MAX);
    }
    let tensors = |key| items(&report[key]).map(tensor_line).collect();
    if members(&report["signatures"]).next().is_none() {
        section("Inputs", tensors("inputs"), SHOWN);
        section("Outputs (tensors that nothing uses)", tensors("outputs"), SHOWN);
    }
    section("Variables", tensors("variables"), SHOWN);
    section("Assets", items(&report["assets"]).map(|name| word(name).into()).collect(), SHOWN);
    let regions = items(&report["control_flow"]).map(|region| {
        let indent = "  ".repeat(region["depth"].as_u64().unwrap_or(0) as usize);
        let remark =
            region["remark"].as_str().map(|remark| format!("  ({remark})")).unwrap_or_default();
        format!("{indent}{} {}{remark}", word(&region["kind"]), word(&region["name"]))
    });
    section("Control flow", regions.collect(), SHOWN);
    let unsupported = items(&report["unsupported_ops"]).map(|it| {
        let remark = if it["needed"] == true { "" } else { "  (not needed to run the model)" };
        format!("{} x{}, such as {}{remark}", word(&it["op"]), it["count"], word(&it["example"]))
    });
    section("Unsupported ops", unsupported.collect(), usize::MAX);
    if items(&report["unsupported_ops"]).next().is_none() {
        out += "\nEvery op is supported.\n";
    }
    out
}
