//! Where the checkpoint of a model without a saver keeps each variable and table.
//!
//! The model and its checkpoint number their objects alike. A function lists the objects that it
//! captures, and its call in the graph takes their handles as its last inputs.

use std::collections::BTreeMap;

use anabranch_files::wire;
use anabranch_graph::{FuncRef, NodeId};
use anabranch_tensor::{Bytes, Result, ensure};

use super::saver::{Kept, table_keys};
use super::variable_name;
use crate::StoredModel;

const OBJECTS_KEY: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";

/// Empty unless the model was saved from objects.
pub(super) fn kept(model: &StoredModel) -> Result<Vec<Kept>> {
    let (graph, checkpoint) = (&model.module.graph, &model.extras.checkpoint);
    let (Some(described), Some(stored)) = (&model.extras.object_graph, checkpoint.get(OBJECTS_KEY))
    else {
        return Ok(vec![]);
    };
    let stored: Bytes = stored.item()?;
    let (objects, mut kept) = (wire::all_at(&stored, 1)?, vec![]);
    for (handle, object) in captured(model, described)? {
        let object = objects.get(object).copied().unwrap_or_default();
        for attribute in wire::all_at(object, 2)? {
            let (node, key) = (&graph[handle], wire::str_at(attribute, 3)?);
            let is_table = table_keys(key).iter().all(|key| checkpoint.contains_key(key));
            ensure!(
                is_table || variable_name(node).is_some(),
                Unimplemented,
                "the model has no saver, and its {} '{}' cannot be restored without one",
                node.op,
                node.name
            );
            kept.push(Kept { handle, key: key.into() });
        }
    }
    Ok(kept)
}

/// The number of the object behind each node that a call captures.
pub(super) fn captured(
    model: &StoredModel,
    object_graph: &[u8],
) -> Result<BTreeMap<NodeId, usize>> {
    let functions = wire::all_at(object_graph, 2)?.into_iter().map(wire::entry);
    let (functions, mut found) = (functions.collect::<Result<BTreeMap<_, _>>>()?, BTreeMap::new());
    for node in model.module.graph.nodes() {
        let function = node.get::<&FuncRef>("f").ok().and_then(|f| functions.get(&*f.name));
        let objects = captures(function.copied().unwrap_or_default())?;
        let pairs = node.inputs.iter().rev().zip(objects.into_iter().rev());
        found.extend(pairs.map(|(port, object)| (port.node, object)));
    }
    Ok(found)
}

/// The numbers of the objects that a `SavedConcreteFunction` captures.
pub(super) fn captures(function: &[u8]) -> Result<Vec<usize>> {
    let mut objects = vec![];
    for field in wire::fields(function) {
        let field = field?;
        if field.number == 2 {
            field.append_ints(&mut objects)?;
        }
    }
    Ok(objects.into_iter().map(|object| object as usize).collect())
}
