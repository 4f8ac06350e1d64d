//! The custom gradients of a SavedModel. The library names each one's function, and the
//! `SavedObjectGraph` says what that captures and which inputs it leaves without a cotangent.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use anabranch_files::wire;
use anabranch_graph::{Capture, StoredGradient, bind_gradients};
use anabranch_tensor::{Bytes, Result};

use super::objects::captures;
use super::restore::{trace, variable_name};
use crate::StoredModel;

/// The entry of a checkpoint that gives each object's keys. It numbers objects as the model does.
const CHECKPOINT_OBJECTS: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";

/// Makes the stored gradients part of the graph. The variables must have been restored.
pub(super) fn bind(model: &mut StoredModel) -> Result<()> {
    let stored = read(model)?;
    if !stored.is_empty() {
        bind_gradients(&mut model.module, &stored);
    }
    Ok(())
}

/// Each gradient by the name that nodes give it, without those that cannot be followed.
fn read(model: &StoredModel) -> Result<BTreeMap<String, StoredGradient>> {
    let registered = wire::all_at(&model.module.library.unknown, 3)?;
    let object_graph = model.extras.object_graph.as_deref().filter(|_| !registered.is_empty());
    let objects = wire::all_at(object_graph.unwrap_or_default(), 1)?;
    let functions = wire::all_at(object_graph.unwrap_or_default(), 2)?.into_iter().map(wire::entry);
    let functions: BTreeMap<_, _> = functions.collect::<Result<_>>()?;
    let variables = LazyCell::new(|| variable_nodes(model).unwrap_or_default());
    let capture = |id: usize| {
        let in_main = |tensor: &str| Capture { function: None, tensor: tensor.into() };
        wire::fields(objects.get(id)?).flatten().find_map(|kind| match kind.number {
            7 => variables.get(&id).copied().map(in_main),
            9 => wire::str_at(kind.bytes().ok()?, 1).ok().map(in_main),
            12 => {
                let [tensor, function] = [1, 2].map(|n| wire::str_at(kind.bytes().ok()?, n).ok());
                Some(Capture { function: Some(function?.into()), tensor: tensor?.into() })
            }
            _ => None,
        })
    };
    let mut stored = BTreeMap::new();
    for entry in registered {
        let (function, name) = (wire::str_at(entry, 1)?, wire::str_at(entry, 2)?);
        let Some(description) = functions.get(function) else { continue };
        let captures: Option<_> = captures(description)?.into_iter().map(capture).collect();
        if let Some((captures, targets)) = captures.zip(targets(wire::bytes_at(description, 4)?)?) {
            let function = function.into();
            stored.insert(name.into(), StoredGradient { function, captures, targets });
        }
    }
    Ok(stored)
}

/// The positions of the tensors in a `StructuredValue` that holds only tensors and `None`s.
fn targets(results: &[u8]) -> Result<Option<Vec<usize>>> {
    const NONE: u64 = 1;
    const TENSOR: u64 = 33;
    const SEQUENCES: [u64; 2] = [51, 52];
    let entries = match wire::fields(results).next().transpose()? {
        Some(field) if SEQUENCES.contains(&field.number) => wire::all_at(field.bytes()?, 1)?,
        _ => vec![results],
    };
    let mut targets = vec![];
    for (position, entry) in entries.into_iter().enumerate() {
        match wire::fields(entry).next().transpose()?.map(|field| field.number) {
            Some(NONE) => {}
            Some(TENSOR) => targets.push(position),
            _ => return Ok(None),
        }
    }
    Ok(Some(targets))
}

/// The node of the main graph that holds each variable, by the number of its object.
pub(super) fn variable_nodes(model: &StoredModel) -> Result<BTreeMap<usize, &str>> {
    let Some(objects) = model.extras.checkpoint.get(CHECKPOINT_OBJECTS) else {
        return Ok(BTreeMap::new());
    };
    let (names, nodes) = (trace(model)?.names_by_key, model.module.graph.nodes().iter());
    let nodes: BTreeMap<_, _> =
        nodes.filter_map(|node| Some((variable_name(node)?, &*node.name))).collect();
    let node = |object| {
        let key = wire::str_at(wire::bytes_at(object, 2).ok()?, 3).ok()?;
        nodes.get(names.get(key)?.as_str()).copied()
    };
    let objects = objects.item::<Bytes>()?;
    let objects = wire::all_at(&objects, 1)?.into_iter().enumerate();
    Ok(objects.filter_map(|(id, object)| Some((id, node(object)?))).collect())
}
