//! Finds the value that the restore op would give each variable, without running it, by following
//! RestoreV2's outputs to the assignments, through function calls.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anabranch_graph::{DataType, FuncRef, Graph, Library, Node, NodeId, Port};
use anabranch_tensor::{Bytes, Result, Tensor, ensure, err};

use super::{objects, saver};
use crate::StoredModel;
use crate::checkpoint::{self, Reader, Tensors};

/// The shared name that makes a handle's resource private to its node.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
/// Savers call one function, or two. Anything deeper is left to run.
const MAX_CALL_DEPTH: usize = 8;

/// If `node` makes a variable, the name that identifies it: its `shared_name`, or else the node's.
pub fn variable_name(node: &Node) -> Option<&str> {
    node.is_variable().then(|| {
        let shared = node.get::<&str>("shared_name").ok();
        shared.filter(|name| !name.is_empty() && *name != ANONYMOUS).unwrap_or(&node.name)
    })
}

/// Whether the model cannot do without a checkpoint.
pub(super) fn expects_checkpoint(model: &StoredModel) -> bool {
    let mut nodes = model.module.graph.nodes().iter();
    model.extras.saver.is_some() && nodes.any(|node| variable_name(node).is_some())
}

/// Gives the model's variables their values from the checkpoint at `prefix`.
pub(crate) fn restore(model: &mut StoredModel, prefix: &Path) -> Result<()> {
    model.extras.checkpoint = Reader::open(prefix, &model.access)?.read_all()?;
    model.extras.files.extend(checkpoint::files(prefix));
    if model.extras.saver.is_none() {
        let kept = objects::kept(model).map_err(|error| error.about(prefix.display()))?;
        model.extras.saver = saver::add_saver(&mut model.module.graph, &kept)?;
    }
    let traced =
        trace(model).map_err(|error| error.about(checkpoint::index_path(prefix).display()))?;
    model.extras.restore_from = traced.must_run.then(|| prefix.into());
    model.variables = traced.variables;
    Ok(())
}

/// The type that the restore op expects under each key.
pub(crate) fn stored_types(model: &StoredModel) -> Result<BTreeMap<String, DataType>> {
    Ok(trace(model)?.types)
}

/// What restoring does.
#[derive(Default)]
pub(super) struct Restored {
    pub variables: BTreeMap<String, Tensor>,
    /// The variable that each key of the checkpoint goes to.
    pub names_by_key: BTreeMap<String, String>,
    types: BTreeMap<String, DataType>,
    /// Some restored tensor goes elsewhere than straight into a variable, such as into a table.
    pub must_run: bool,
    /// Some tensor is of a type that we cannot hold, and is left out.
    pub is_partial: bool,
}

pub(super) fn trace(model: &StoredModel) -> Result<Restored> {
    let (graph, checkpoint) = (&model.module.graph, &model.extras.checkpoint);
    let Some(saver) = &model.extras.saver else {
        // TensorFlow makes a saver that looks each variable up by its node's name.
        let value =
            |node: &Node| Some((variable_name(node)?.into(), checkpoint.get(&node.name)?.clone()));
        let variables = graph.nodes().iter().filter_map(value).collect();
        return Ok(Restored { variables, ..Restored::default() });
    };
    let root = graph.find_port(&saver.restore);
    let root =
        root.ok_or_else(|| err!("the restore op '{}' is not in the graph", saver.restore))?;
    let library = &model.module.library;
    let mut tracer =
        Tracer { library, checkpoint, entered: HashSet::new(), found: Restored::default() };
    tracer.body(graph, &[root.node], vec![vec![]; graph.len()], 0)?;
    Ok(tracer.found)
}

#[derive(Clone)]
enum Value {
    Unknown,
    Variable(String),
    Constant(Tensor),
    /// With its key.
    Restored(Tensor, String),
    Unsupported,
}

struct Tracer<'a> {
    library: &'a Library,
    checkpoint: &'a Tensors,
    entered: HashSet<String>,
    found: Restored,
}

fn value_at(outputs: &[Vec<Value>], port: Port) -> Value {
    outputs[port.node.index()].get(port.index).cloned().unwrap_or(Value::Unknown)
}

impl Tracer<'_> {
    /// Traces `roots` and what they depend on, and gives each node's outputs. Those of a function's
    /// arguments are filled in already.
    fn body(
        &mut self,
        graph: &Graph,
        roots: &[NodeId],
        mut outputs: Vec<Vec<Value>>,
        depth: usize,
    ) -> Result<Vec<Vec<Value>>> {
        let (mut needed, mut pending) = (vec![false; graph.len()], roots.to_vec());
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut needed[id.index()], true) {
                pending.extend(graph[id].predecessors());
            }
        }
        for id in graph.topological_order()? {
            if needed[id.index()] && outputs[id.index()].is_empty() {
                let node = &graph[id];
                let inputs = node.inputs.iter().map(|&port| value_at(&outputs, port)).collect();
                outputs[id.index()] =
                    self.node(node, inputs, depth).map_err(|e| e.at(&node.name))?;
            }
        }
        Ok(outputs)
    }

    fn node(&mut self, node: &Node, inputs: Vec<Value>, depth: usize) -> Result<Vec<Value>> {
        use Value::{Constant, Restored, Unsupported, Variable};
        if let Some(name) = variable_name(node) {
            return Ok(vec![Variable(name.into())]);
        }
        if let Some(callee) = self.library.callee(node) {
            return self.call(&callee, inputs, depth);
        }
        match (&*node.op, &inputs[..]) {
            ("Const", _) => return Ok(node.get("value").map(Constant).into_iter().collect()),
            ("Identity" | "IdentityN", _) => return Ok(inputs),
            ("PartitionedCall" | "StatefulPartitionedCall", _) => {
                return self.call(node.get("f")?, inputs, depth);
            }
            ("RestoreV2", [_, Constant(keys), Constant(slices)]) => {
                return self.read(node, keys, slices);
            }
            (
                "Assign" | "AssignVariableOp",
                [Variable(name), source @ (Restored(value, _) | Constant(value))],
            ) => {
                if let Restored(_, key) = source {
                    self.found.names_by_key.insert(key.clone(), name.clone());
                }
                self.found.variables.insert(name.clone(), value.clone());
            }
            _ if inputs.iter().any(|input| matches!(input, Unsupported)) => {}
            ("RestoreV2" | "Restore" | "RestoreSlice" | "Assign" | "AssignVariableOp", _) => {
                self.found.must_run = true;
            }
            _ => self.found.must_run |= inputs.iter().any(|input| matches!(input, Restored(..))),
        }
        Ok(vec![])
    }

    fn call(&mut self, callee: &FuncRef, inputs: Vec<Value>, depth: usize) -> Result<Vec<Value>> {
        if depth == MAX_CALL_DEPTH || !self.entered.insert(callee.name.clone()) {
            self.found.must_run = true;
            return Ok(vec![]);
        }
        let function = self.library.instantiate(callee)?;
        let mut outputs = vec![vec![]; function.body.len()];
        for (arg, input) in function.args.iter().zip(inputs) {
            outputs[arg.index()].push(input);
        }
        let everything: Vec<_> = function.body.ids().collect();
        let outputs = self.body(&function.body, &everything, outputs, depth + 1)?;
        Ok(function.results.iter().map(|&port| value_at(&outputs, port)).collect())
    }

    fn read(&mut self, node: &Node, keys: &Tensor, slices: &Tensor) -> Result<Vec<Value>> {
        let requests = keys.data::<Bytes>()?.iter().zip(slices.data::<Bytes>()?);
        let read = |((key, slice), ty): ((&Bytes, &Bytes), DataType)| {
            let Some(dtype) = ty.dtype() else {
                self.found.is_partial = true;
                return Ok(Value::Unsupported);
            };
            let key = String::from_utf8_lossy(key);
            let stored = self.checkpoint.get(&*key);
            let stored =
                stored.ok_or_else(|| err!(NotFound, "the checkpoint has no tensor '{key}'"))?;
            ensure!(stored.dtype() == dtype, "'{key}' must be {dtype}, but is {}", stored.dtype());
            self.found.types.insert(key.to_string(), ty);
            let part = checkpoint::slice_of(stored, &String::from_utf8_lossy(slice))?;
            Ok(Value::Restored(part, key.into()))
        };
        requests.zip(node.get::<Vec<DataType>>("dtypes")?).map(read).collect()
    }
}
