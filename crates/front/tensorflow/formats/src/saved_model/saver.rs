//! The nodes with which TensorFlow restores a SavedModel's variables. A rewrite may have pruned or
//! outdated the original ones; then new ones are added for the variables that are left.

use std::collections::HashSet;

use anabranch_graph::{Attr, Graph, Node, NodeId, Port};
use anabranch_tensor::{Bytes, DType, Result, Tensor};

use super::restore::{trace, variable_name};
use crate::StoredModel;
use crate::stored::live_variables;
use crate::wire::{self, Writer};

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
pub(super) fn rebuild(model: &StoredModel) -> StoredModel {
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
    extras.saver = (!variables.is_empty()).then(|| add_saver(&mut model.module.graph, &variables));
    if extras.saver.is_none() {
        // TensorFlow would look for a checkpoint with these.
        extras.collections.retain(|key, _| key != "variables" && key != "saveable_objects");
    }
    model
}

fn add_saver(graph: &mut Graph, variables: &[(NodeId, Tensor)]) -> Saver {
    let keys = variables.iter().map(|(id, _)| Bytes::from(&*graph[*id].name)).collect();
    let constants = [
        ("save/filename", Tensor::scalar(Bytes::from("model"))),
        ("save/tensor_names", Tensor::vector::<Bytes>(keys)),
        ("save/shape_and_slices", Tensor::vector(vec![Bytes::new(); variables.len()])),
    ];
    let request =
        constants.map(|(name, value)| graph.add_unique(Node::constant(name, value)).out(0));
    let dtypes = Attr::list(variables.iter().map(|(_, value)| value.dtype()));
    let read = Node::new("save/RestoreV2", "RestoreV2", request).with("dtypes", dtypes.clone());
    let read = graph.add_unique(read);

    let mut restore = Node::new("save/restore_all", "NoOp", []);
    let mut save = Node::new("save/SaveV2", "SaveV2", request).with("dtypes", dtypes);
    for (index, (id, value)) in variables.iter().enumerate() {
        let (variable, dtype) = (id.out(0), value.dtype());
        let inputs: [Port; 2] = [variable, read.out(index)];
        let (assign, current) = if graph[*id].op == "VarHandleOp" {
            let current = Node::new("save/Read", "ReadVariableOp", [variable]).with("dtype", dtype);
            let assign = Node::new("save/Assign", "AssignVariableOp", inputs).with("dtype", dtype);
            (assign, graph.add_unique(current).out(0))
        } else {
            let assign = Node::new("save/Assign", "Assign", inputs).with("T", dtype);
            (assign.with("validate_shape", false), variable)
        };
        restore.controls.push(graph.add_unique(assign));
        save.inputs.push(current);
    }
    let mut saved = Node::new("save/saved", "Identity", [request[0]]).with("T", DType::String);
    saved.controls.push(graph.add_unique(save));
    let (saved, restore) = (graph.add_unique(saved), graph.add_unique(restore));
    Saver {
        filename: graph.port_name(request[0]),
        save: graph.port_name(saved.out(0)),
        restore: graph[restore].name.clone(),
        options: Writer::build(|w| w.int(7, 2)), // The checkpoint's format is version 2.
    }
}
