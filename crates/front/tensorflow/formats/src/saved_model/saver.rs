//! The nodes with which TensorFlow restores a SavedModel's variables. A rewrite may have pruned or
//! outdated the original ones; then new ones are added for the variables that are left.

use std::collections::HashSet;

use anabranch_files::wire::{self, Writer};
use anabranch_graph::{Attr, DataType, Graph, Node, NodeId, Port};
use anabranch_tensor::{Bytes, DType, Result, Tensor};

use super::restore::{trace, variable_name};
use crate::StoredModel;
use crate::stored::live_variables;

/// A `SaverDef`.
#[derive(Clone, Debug)]
pub(crate) struct Saver {
    /// The tensor that is fed the checkpoint's prefix.
    pub filename: String,
    pub restore: String,
    save: String,
    /// The encoded fields other than these.
    options: Vec<u8>,
}

impl Saver {
    /// Reads a `SaverDef`, which counts as absent if it is empty.
    pub fn decode(message: &[u8]) -> Result<Option<Self>> {
        let name = |number| wire::str_at(message, number).map(str::to_owned);
        let options = wire::fields(message).flatten().filter(|field| field.number > 3);
        let options = options.flat_map(|field| field.raw).copied().collect();
        let saver = Self { filename: name(1)?, save: name(2)?, restore: name(3)?, options };
        Ok(Some(saver).filter(|saver| !saver.restore.is_empty()))
    }

    pub fn encode(&self, w: &mut Writer) {
        w.bytes(1, &self.filename);
        w.bytes(2, &self.save);
        w.bytes(3, &self.restore);
        w.raw(&self.options);
    }
}

/// Whether the model's own saver and checkpoint give exactly its variables.
pub(super) fn is_intact(model: &StoredModel) -> bool {
    let wanted = live_variables(&model.module, &model.variables);
    let Some(saver) = &model.extras.saver else { return false };
    let exists = |name| model.module.graph.find_port(name).is_some();
    (exists(&saver.save) || model.extras.restore_from.is_some())
        && trace(model).is_ok_and(|found| {
            let same = |(name, value): (&String, &Tensor)| {
                wanted.get(name).is_some_and(|wanted| wanted.is_identical(value))
            };
            !found.is_partial
                && (found.must_run || found.variables.len() == wanted.len())
                && found.variables.iter().all(same)
        })
}

/// The model with a new saver, or with none if no variable has a value.
pub(super) fn rebuild(model: &StoredModel) -> Result<StoredModel> {
    let mut model = model.clone();
    let (graph, mut seen) = (&model.module.graph, HashSet::new());
    let variables = graph.iter().filter_map(|(id, node)| {
        let name = variable_name(node).filter(|&name| seen.insert(name))?;
        Some((id, model.variables.get(name)?.clone()))
    });
    let variables: Vec<_> = variables.collect();
    let extras = &mut model.extras;
    extras.checkpoint =
        variables.iter().map(|(id, value)| (graph[*id].name.clone(), value.clone())).collect();
    // The object graph's own record in the checkpoint is not rewritten.
    extras.object_graph = None;
    let kept =
        variables.iter().map(|&(handle, _)| Kept { handle, key: graph[handle].name.clone() });
    let kept: Vec<_> = kept.collect();
    extras.saver = add_saver(&mut model.module.graph, &kept)?;
    if extras.saver.is_none() {
        // TensorFlow would look for a checkpoint with these.
        extras.collections.retain(|key, _| key != "variables" && key != "saveable_objects");
    }
    Ok(model)
}

/// A variable or a table, and its key in a checkpoint.
pub(super) struct Kept {
    pub handle: NodeId,
    pub key: String,
}

/// A table is kept as two tensors.
pub(super) fn table_keys(key: &str) -> [String; 2] {
    ["-keys", "-values"].map(|suffix| format!("{key}{suffix}"))
}

impl Kept {
    /// The key and the type of each of its tensors.
    fn tensors(&self, graph: &Graph) -> Result<Vec<(String, DataType)>> {
        let node = &graph[self.handle];
        if variable_name(node).is_some() {
            return Ok(vec![(self.key.clone(), node.get("dtype")?)]);
        }
        let types = [node.get("key_dtype")?, node.get("value_dtype")?];
        Ok(table_keys(&self.key).into_iter().zip(types).collect())
    }

    /// The node that sets it from the `restored` tensors, and the tensors to save.
    fn connect(&self, graph: &mut Graph, restored: &[(Port, DataType)]) -> (Node, Vec<Port>) {
        let (handle, ty) = (self.handle.out(0), restored[0].1);
        let inputs: Vec<_> = [handle].into_iter().chain(restored.iter().map(|it| it.0)).collect();
        let (assign, read) = match (restored, &*graph[self.handle].op) {
            (&[_, (_, values)], _) => (
                Node::new("save/Import", "LookupTableImportV2", inputs)
                    .with("Tin", ty)
                    .with("Tout", values),
                Node::new("save/Export", "LookupTableExportV2", [handle])
                    .with("Tkeys", ty)
                    .with("Tvalues", values),
            ),
            (_, "VarHandleOp") => (
                Node::new("save/Assign", "AssignVariableOp", inputs).with("dtype", ty),
                Node::new("save/Read", "ReadVariableOp", [handle]).with("dtype", ty),
            ),
            _ => {
                let assign = Node::new("save/Assign", "Assign", inputs).with("T", ty);
                return (assign.with("validate_shape", false), vec![handle]);
            }
        };
        let read = graph.add_unique(read);
        (assign, (0..restored.len()).map(|index| read.out(index)).collect())
    }
}

/// Adds nothing if there is nothing to keep.
pub(super) fn add_saver(graph: &mut Graph, kept: &[Kept]) -> Result<Option<Saver>> {
    if kept.is_empty() {
        return Ok(None);
    }
    let tensors = kept.iter().map(|it| it.tensors(graph)).collect::<Result<Vec<_>>>()?;
    let keys: Vec<_> = tensors.iter().flatten().map(|(key, _)| Bytes::from(&**key)).collect();
    let slices = vec![Bytes::new(); keys.len()];
    let constants = [
        ("save/filename", Tensor::scalar(Bytes::from("model"))),
        ("save/tensor_names", Tensor::vector::<Bytes>(keys)),
        ("save/shape_and_slices", Tensor::vector(slices)),
    ];
    let request =
        constants.map(|(name, value)| graph.add_unique(Node::constant(name, value)).out(0));
    let dtypes = Attr::list(tensors.iter().flatten().map(|&(_, ty)| ty));
    let read = Node::new("save/RestoreV2", "RestoreV2", request).with("dtypes", dtypes.clone());
    let read = graph.add_unique(read);

    let mut restore = Node::new("save/restore_all", "NoOp", []);
    let mut save = Node::new("save/SaveV2", "SaveV2", request).with("dtypes", dtypes);
    let mut outputs = (0..).map(|index| read.out(index));
    for (kept, tensors) in kept.iter().zip(&tensors) {
        let restored: Vec<_> =
            tensors.iter().zip(&mut outputs).map(|(it, port)| (port, it.1)).collect();
        let (assign, current) = kept.connect(graph, &restored);
        restore.controls.push(graph.add_unique(assign));
        save.inputs.extend(current);
    }
    let mut saved = Node::new("save/saved", "Identity", [request[0]]).with("T", DType::String);
    saved.controls.push(graph.add_unique(save));
    let (saved, restore) = (graph.add_unique(saved), graph.add_unique(restore));
    Ok(Some(Saver {
        filename: graph.port_name(request[0]),
        save: graph.port_name(saved.out(0)),
        restore: graph[restore].name.clone(),
        options: Writer::build(|w| w.int(7, 2)), // The checkpoint's format is version 2.
    }))
}
