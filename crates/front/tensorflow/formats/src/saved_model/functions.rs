//! Signatures for a model that was saved without any: one for each `tf.function` of its root object.
//!
//! Such a function is only in the library. Its signature is a new call in the graph, on new
//! placeholders and on the nodes that hold what it captures.

use std::collections::BTreeMap;

use anabranch_files::wire;
use anabranch_graph::{Attr, DataType, FuncRef, Function, Node, Port};
use anabranch_tensor::{Result, Shape};

use super::gradients::variable_nodes;
use super::objects::{captured, captures};
use crate::{SignatureDef, StoredModel, TensorInfo};

/// The kinds of `SavedObject`, by their field.
const FUNCTION: u64 = 6;
const CONCRETE_FUNCTION: u64 = 8;
const CONSTANT: u64 = 9;

/// A function that was traced for several types is `name`, `name_1` and so on. One that captures
/// what the graph does not hold is left out.
pub(super) fn add_signatures(model: &mut StoredModel) -> Result<()> {
    let Some(object_graph) =
        model.extras.object_graph.clone().filter(|_| model.signatures.is_empty())
    else {
        return Ok(());
    };
    let objects = wire::all_at(&object_graph, 1)?;
    let functions = wire::all_at(&object_graph, 2)?.into_iter().map(wire::entry);
    let (functions, holders) =
        (functions.collect::<Result<BTreeMap<_, _>>>()?, holders(model, &object_graph)?);
    for child in wire::all_at(objects.first().copied().unwrap_or_default(), 1)? {
        let object = objects.get(wire::int_at(child, 1)? as usize).copied().unwrap_or_default();
        let kinds = [wire::bytes_at(object, FUNCTION)?, wire::bytes_at(object, CONCRETE_FUNCTION)?]
            .concat();
        for (number, traced) in wire::all_at(&kinds, 1)?.into_iter().enumerate() {
            let (traced, key) = (String::from_utf8_lossy(traced), wire::str_at(child, 2)?);
            let Some(description) = functions.get(&*traced) else { continue };
            let held = captures(description)?.into_iter().map(|it| holders.get(&it).copied());
            let function = model.module.library.instantiate(&FuncRef::new(&*traced));
            if let (Some(held), Ok(function)) = (held.collect(), function) {
                let key = if number == 0 { key.into() } else { format!("{key}_{number}") };
                add_call(
                    model,
                    key,
                    &function,
                    held,
                    &dictionary_keys(wire::bytes_at(description, 4)?)?,
                );
            }
        }
    }
    Ok(())
}

/// The tensor of the main graph that holds each variable, table, asset and constant, by its object.
fn holders(model: &StoredModel, object_graph: &[u8]) -> Result<BTreeMap<usize, Port>> {
    let (graph, handles) = (&model.module.graph, captured(model, object_graph)?);
    let mut holders =
        BTreeMap::from_iter(handles.into_iter().map(|(node, object)| (object, node.out(0))));
    let mut names = variable_nodes(model)?;
    for (number, object) in wire::all_at(object_graph, 1)?.into_iter().enumerate() {
        names.entry(number).or_insert(wire::str_at(wire::bytes_at(object, CONSTANT)?, 1)?);
    }
    holders.extend(
        names.into_iter().filter_map(|(object, name)| Some((object, graph.find_port(name)?))),
    );
    Ok(holders)
}

/// The keys of a `StructuredValue` that is a dictionary of tensors, in the order of the results.
fn dictionary_keys(results: &[u8]) -> Result<Vec<&str>> {
    const TENSOR: u64 = 33;
    const DICTIONARY: u64 = 53;
    let entries =
        wire::all_at(wire::bytes_at(results, DICTIONARY)?, 1)?.into_iter().map(wire::entry);
    let entries = entries.collect::<Result<BTreeMap<_, _>>>()?;
    let is_flat = entries.values().all(|value| matches!(wire::find(value, TENSOR), Ok(Some(_))));
    Ok(entries.into_keys().filter(|_| is_flat).collect())
}

fn add_call(
    model: &mut StoredModel,
    key: String,
    function: &Function,
    held: Vec<Port>,
    result_keys: &[&str],
) {
    let (graph, types) = (&mut model.module.graph, function.arg_types());
    let count = types.len().saturating_sub(held.len());
    if function.results.is_empty() || types[..count].iter().any(|ty| ty.dtype().is_none()) {
        return;
    }
    let (mut inputs, mut ports) = (BTreeMap::new(), vec![]);
    for (&arg, &dtype) in function.args.iter().zip(&types).take(count) {
        let arg = &function.body[arg];
        let given =
            arg.get::<&str>("_user_specified_name").ok().filter(|&it| !inputs.contains_key(it));
        let shape =
            arg.get::<Vec<Shape>>("_output_shapes").unwrap_or_default().pop().unwrap_or_default();
        let placeholder = Node::new(format!("{key}_{}", arg.name), "Placeholder", []);
        let port =
            graph.add_unique(placeholder.with("dtype", dtype).with("shape", shape.clone())).out(0);
        inputs.insert(
            given.unwrap_or(&arg.name).into(),
            TensorInfo { name: graph.port_name(port), dtype, shape },
        );
        ports.push(port);
    }
    let call = Node::new(&key, "StatefulPartitionedCall", [ports, held].concat())
        .with("f", FuncRef::new(function.name()))
        .with("Tin", Attr::list(types))
        .with("Tout", Attr::list(function.result_types()));
    let call = graph.add_unique(call);
    let output = |(index, dtype): (usize, DataType)| {
        let key = result_keys.get(index).map_or_else(|| format!("output_{index}"), |&it| it.into());
        (key, TensorInfo { name: graph.port_name(call.out(index)), dtype, shape: Shape::UNKNOWN })
    };
    let outputs = function.result_types().into_iter().enumerate().map(output).collect();
    model.signatures.insert(key, SignatureDef::new(inputs, outputs));
}
