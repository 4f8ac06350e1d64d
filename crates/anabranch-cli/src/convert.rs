//! `anabranch convert`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anabranch::internal::front::Whole;
use anabranch::internal::tensor::{bail, ensure, err};
use anabranch::internal::tensorflow::formats::SignatureDef;
use anabranch::internal::tensorflow::graph::{
    Module, Node, NodeId, Port, functionalize, split_tensor_name,
};
use anabranch::internal::tensorflow::{TensorFlow, is_placeholder, stated_shape};
use anabranch::internal::{Interface, ModelInternals, is_onnx};
use anabranch::{Model, Result, SaveOptions, Shape};

use crate::inputs::Input;
use crate::{Source, progress, protect_inputs, strs, verify};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    /// If, While and Case
    Functional,
    /// Switch, Merge and frames
    Dataflow,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// A .pb, .pbtxt or .onnx file, or else a folder for a SavedModel
    out: PathBuf,
    /// The form to give all control flow [default: as it is]
    #[arg(long, value_name = "FORM")]
    to: Option<Form>,
    /// Turns the variables that are never written into constants
    #[arg(long)]
    freeze: bool,
    /// Inlines calls, folds constants, merges equal nodes, and removes dead branches and unused loop variables
    #[arg(long)]
    optimize: bool,
    /// A tensor or node to keep, dropping what nothing kept needs [default: everything outside control flow]
    #[arg(long, short, value_name = "NAME")]
    keep: Vec<String>,
    /// Keeps a signature's inputs and outputs, as --keep does
    #[arg(long, short, value_name = "NAME")]
    signature: Vec<String>,
    /// Fixes the shape of an input, or makes a tensor one, such as x=1,49,10; write ? for a size that stays open
    #[arg(long, value_name = "NAME=SIZES", value_parser = named_shape)]
    input_shape: Vec<(String, Shape)>,
    /// Turns an input into a constant, such as is_training=false
    #[arg(long, value_name = "NAME=VALUE")]
    constant: Vec<String>,
    /// Runs the model before and after, and writes nothing unless the results agree
    #[arg(long)]
    verify: bool,
    /// A value for --verify to feed, as in `anabranch run` [default: generated]
    #[arg(long, short, value_name = "NAME=VALUE", requires = "verify")]
    input: Vec<String>,
}

fn named_shape(text: &str) -> Result<(String, Shape), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("write NAME=SIZES, such as x=1,49,10")?;
    let sizes = sizes.trim_matches(['[', ']', '(', ')', ' ']).split_terminator([',', 'x']);
    let size = |size: &str| match size.trim() {
        "?" | "-1" | "None" => Ok(None),
        size => size
            .parse::<i64>()
            .ok()
            .and_then(|size| size.try_into().ok())
            .map(Some)
            .ok_or(format!("'{size}' is not a size")),
    };
    Ok((name.into(), sizes.map(size).collect::<Result<_, _>>()?))
}

pub fn convert(options: &Options) -> Result<String> {
    let loaded = options.source.load()?;
    let (given, constants) =
        (Input::read_all(&options.input)?, Input::read_all(&options.constant)?);
    protect_inputs(&options.out, &loaded, given.iter().chain(&constants))?;
    if is_onnx(&options.out) {
        return to_onnx(loaded, options, &given, &constants);
    }
    let mut original = as_tensorflow(loaded)?;
    let mut lines = specialize(&mut original, options, &constants)?;
    let names = kept_names(&original, options)?;
    let keep = strs(&names);
    let keep = (!keep.is_empty()).then_some(&keep[..]);

    let mut model = original.clone();
    let mut step = |name: &str, model: &mut TensorFlow, next: TensorFlow| {
        lines.push(describe_change(name, &model.0.module, &next.0.module));
        *model = next;
    };
    if let (Some(_), None, false, false) = (keep, options.to, options.freeze, options.optimize) {
        progress::begin("Pruning");
        let pruned = model.prune(keep)?;
        step("prune", &mut model, pruned);
    }
    let mut remarks = vec![];
    if options.freeze {
        progress::begin("Freezing");
        let (frozen, spoilers) = model.freeze(keep)?;
        let remark =
            |(variable, node)| format!("variable '{variable}' is not frozen, because of '{node}'");
        remarks.extend(spoilers.into_iter().map(remark));
        step("freeze", &mut model, frozen);
    }
    if options.to == Some(Form::Functional) {
        progress::begin("Functionalizing");
        let functional = model.functionalize(keep)?;
        step("functionalize", &mut model, functional);
    }
    if options.optimize {
        progress::begin("Optimising");
        let optimized = as_tensorflow(Model::of(model.clone()).optimize(keep)?)?;
        step("optimize", &mut model, optimized);
    }
    if options.to == Some(Form::Dataflow) {
        progress::begin("Lowering");
        let lowered = model.lower(keep)?;
        step("lower", &mut model, lowered);
    }
    lines.extend(remarks.iter().cloned());
    if options.verify {
        let settings = options.source.session_options();
        lines.push(verify::compare(&original, &model, &names, &given, &settings)?);
    }
    progress::begin(format!("Writing {}", options.out.display()));
    model
        .save(&options.out)
        .map_err(|error| remarks.into_iter().fold(error, |error, remark| error.note(remark)))?;
    lines.push(format!("wrote {}", options.out.display()));
    Ok(lines.join("\n") + "\n")
}

/// An ONNX file is always frozen and pruned, and has one form of control flow.
fn to_onnx(
    mut model: Model,
    options: &Options,
    given: &[Input],
    constants: &[Input],
) -> Result<String> {
    ensure!(options.to != Some(Form::Dataflow), "ONNX has no dataflow form of control flow");
    let (mut lines, mut wanted) = (vec![], SaveOptions::default());
    match model.tensorflow("fix an input of").cloned() {
        Ok(mut graph) => {
            lines = specialize(&mut graph, options, constants)?;
            model = Model::of(graph);
        }
        Err(error) if !constants.is_empty() => return Err(error),
        Err(_) => {
            let shapes = options.input_shape.iter().cloned();
            wanted = shapes.fold(wanted, |all, (name, shape)| all.input_shape(&name, shape));
        }
    }
    ensure!(options.signature.len() <= 1, "an ONNX file holds only one signature");
    wanted = options.signature.iter().fold(wanted, |all, name| all.signature(name));
    if !options.keep.is_empty() {
        wanted = wanted.outputs(&strs(&options.keep));
    }
    progress::begin("Converting");
    let interface = Interface::of(&model, &wanted)?;
    let written = interface.to_onnx(&model)?;
    if options.verify {
        let (after, settings) = (Model::of(written.clone()), options.source.session_options());
        lines.push(verify::compare_at([&model, &after], &interface, given, &settings)?);
    }
    progress::begin(format!("Writing {}", options.out.display()));
    written.save(&options.out)?;
    lines.push(format!("wrote {}", options.out.display()));
    Ok(lines.join("\n") + "\n")
}

/// The rewrites are TensorFlow's.
fn as_tensorflow(model: Model) -> Result<TensorFlow> {
    model.tensorflow("convert").cloned().or_else(|_| TensorFlow::write(&Whole::of(model.front())?))
}

fn kept_names(model: &TensorFlow, options: &Options) -> Result<Vec<String>> {
    let (signatures, mut names) = (&model.0.signatures, options.keep.clone());
    for name in &options.signature {
        let missing =
            || err!(NotFound, "there is no signature '{name}'; there are {:?}", signatures.keys());
        names.extend(signatures.get(name).ok_or_else(missing)?.tensors().map(String::from));
    }
    Ok(names)
}

/// The tensor that goes by this key among a signature's inputs, or else by this name.
pub fn find_input(model: &TensorFlow, name: &str) -> Result<Port> {
    let (stored, graph) = (&model.0, &model.0.module.graph);
    let by_key = stored.signatures.values().find_map(|signature| signature.inputs().get(name));
    graph.find_port(by_key.map_or(name, |input| &input.name)).ok_or_else(|| {
        let inputs: Vec<_> = graph.ids().filter(|&id| is_placeholder(&graph[id])).collect();
        err!(NotFound, "there is no tensor '{name}'; the inputs are {}", graph.describe(&inputs))
    })
}

/// The placeholder for this tensor, which is made if the tensor is computed. A constant becomes the
/// placeholder's default.
fn make_input(model: &mut TensorFlow, name: &str) -> Result<NodeId> {
    let port = find_input(model, name)?;
    let shape = stated_shape(&model.0.module, port);
    let (module, graph) = (&model.0.module, &model.0.module.graph);
    if graph[port.node].predecessors().next().is_some()
        && graph.nodes().iter().any(Node::is_dataflow)
    {
        // Just the names outside control flow survive this.
        let outside = functionalize(module, None)?.graph;
        ensure!(
            outside.find(&graph[port.node].name).is_some(),
            "'{name}' cannot be an input: it is inside a branch or loop"
        );
    }
    let Module { graph, library, .. } = &mut model.0.module;
    let node = graph[port.node].clone();
    let outputs = library.signature(&node.op).and_then(|op| op.output_types(&node.attrs).ok());
    let (Some(&[dtype]), 0) = (outputs.as_deref(), port.index) else {
        bail!("'{name}' cannot be an input: it must be the only output of a known op");
    };
    if !is_placeholder(&node) {
        let mut input =
            Node { device: node.device.clone(), ..Node::new(&node.name, "Placeholder", []) };
        if node.op == "Const" {
            input.op = "PlaceholderWithDefault".into();
            input.inputs.push(
                graph.add_unique(Node { name: format!("{}/default", node.name), ..node }).out(0),
            );
        }
        graph[port.node] = input.with("dtype", dtype.base()).with("shape", shape);
        graph.validate(library)?;
    }
    Ok(port.node)
}

/// Applies `--input-shape` and `--constant`, and says what they did.
fn specialize(
    model: &mut TensorFlow,
    options: &Options,
    constants: &[Input],
) -> Result<Vec<String>> {
    let mut lines = vec![];
    for (name, wanted) in &options.input_shape {
        let id = make_input(model, name)?;
        let stated = stated_shape(&model.0.module, id.out(0));
        let shape = stated.meet(wanted).ok_or_else(|| {
            err!("input '{name}' has shape {stated}, which {wanted} does not fit")
        })?;
        lines.push(format!("input '{name}': shape {stated} is now {shape}"));
        let attrs = &mut model.0.module.graph[id].attrs;
        attrs.set("shape", shape);
        attrs.remove("_output_shapes");
    }
    for input in constants {
        let (id, name) = (make_input(model, &input.name)?, &input.name);
        let stated = stated_shape(&model.0.module, id.out(0));
        let node = &mut model.0.module.graph[id];
        let value = input.to_tensor(node.get("dtype")?)?;
        ensure!(
            stated.admits(value.dims()),
            "input '{name}' has shape {stated}, not {}",
            value.shape()
        );
        let old_name = node.name.clone();
        *node = Node { device: node.device.clone(), ..Node::constant(&old_name, value) };
        for signature in model.0.signatures.values_mut() {
            let mut inputs = signature.inputs().clone();
            inputs.retain(|_, info| split_tensor_name(&info.name).0 != old_name);
            if inputs.len() < signature.inputs().len() {
                *signature = SignatureDef::new(inputs, signature.outputs().clone());
            }
        }
        lines.push(format!("input '{name}': now a constant"));
    }
    Ok(lines)
}

/// How many nodes of each op a module has, functions included. All calls count as one op.
fn census(module: &Module) -> BTreeMap<&str, isize> {
    let library = &module.library;
    let inner = library.names().flat_map(|name| library.ops_of(name)).map(|(op, _)| op);
    let mut counts = BTreeMap::new();
    for op in
        module.graph.nodes().iter().map(|node| &*node.op).chain(inner).filter(|&op| op != "_Arg")
    {
        *counts.entry(if library.contains(op) { "call" } else { op }).or_default() += 1;
    }
    counts
}

fn describe_change(step: &str, before: &Module, after: &Module) -> String {
    const SHOWN: usize = 8;
    let (old, new) = (census(before), census(after));
    let [old_nodes, new_nodes] = [&old, &new].map(|counts| counts.values().sum::<isize>());
    let (old_functions, new_functions) = (before.library.len(), after.library.len());
    let mut text = format!(
        "{step}: {old_nodes} -> {new_nodes} nodes, {old_functions} -> {new_functions} functions"
    );
    for (verb, more, fewer) in [("removed", &old, &new), ("added", &new, &old)] {
        let surplus = more.iter().map(|(op, count)| (count - fewer.get(op).unwrap_or(&0), op));
        let mut ops: Vec<_> = surplus.filter(|(count, _)| *count > 0).collect();
        ops.sort_by_key(|&(count, _)| -count);
        let mut parts: Vec<_> =
            ops.iter().take(SHOWN).map(|(count, op)| format!("{count} {op}")).collect();
        let others: isize = ops.iter().skip(SHOWN).map(|(count, _)| count).sum();
        parts.extend((others > 0).then(|| format!("{others} others")));
        if !parts.is_empty() {
            text += &format!("\n  {verb} {}", parts.join(", "));
        }
    }
    text
}
