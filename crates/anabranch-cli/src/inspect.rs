//! `anabranch inspect`: one report, printed as JSON or laid out as text.

use std::collections::BTreeMap;

use anabranch::internal::ModelInternals;
use anabranch::internal::front::{Endpoint, Frontend};
use anabranch::{Result, Shape};
use serde_json::{Value, json};

use crate::Source;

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
    let report = report(model.front())?;
    Ok(if options.json { format!("{report:#}\n") } else { text(&report) })
}

fn tensor(tensor: &Endpoint) -> Value {
    json!({ "name": tensor.name, "dtype": tensor.type_name, "shape": tensor.shape.dims() })
}

fn flagged(described: &Endpoint, key: &str, flag: bool) -> Value {
    let mut entry = tensor(described);
    entry[key] = flag.into();
    entry
}

fn report(model: &dyn Frontend) -> Result<Value> {
    let summary = model.summary()?;
    let keyed = |tensors: &BTreeMap<String, Endpoint>| -> Value {
        tensors.iter().map(|(key, it)| (key, tensor(it))).collect()
    };
    let signatures = model.signatures().into_iter().map(|(name, it)| {
        (name, json!({ "inputs": keyed(&it.inputs), "outputs": keyed(&it.outputs) }))
    });
    let inputs = model.inputs().into_iter().map(|it| flagged(&it, "optional", it.is_optional));
    let variables =
        summary.variables.iter().map(|(it, is_set)| flagged(it, "initialized", *is_set));
    let control_flow = summary.control_flow.iter().map(
        |it| json!({ "depth": it.depth, "kind": it.kind, "name": it.name, "remark": it.remark }),
    );
    let unsupported = summary.unsupported.iter().map(|it| {
        json!({ "op": it.op, "count": it.count, "example": it.example, "needed": it.is_needed })
    });
    Ok(json!({
        "nodes": summary.nodes,
        "functions": summary.functions,
        "producer": summary.producer,
        "tags": summary.tags,
        "signatures": signatures.collect::<Value>(),
        "inputs": inputs.collect::<Value>(),
        "outputs": model.outputs().iter().map(tensor).collect::<Value>(),
        "variables": variables.collect::<Value>(),
        "assets": summary.assets,
        "control_flow": control_flow.collect::<Value>(),
        "ops": summary.ops,
        "unsupported_ops": unsupported.collect::<Value>(),
    }))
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
