//! `TF_OperationDescription`: a node being built. Its setters cannot fail, so the first mistake is
//! kept for `TF_FinishOperation`, which also infers the attrs that follow from the inputs.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use anabranch_graph::{ArgType, Attr, DataType, Module, Node, Port, Signature};
use anabranch_tensor::{Error, Result, ensure, err};

use crate::graph::{State, TF_Graph, TF_Operation, TF_Output};
use crate::pointers::{items, new, text};
use crate::status::{TF_Status, guard};

/// An operation being described, until TF_FinishOperation adds it to its graph.
pub struct TF_OperationDescription {
    graph: Arc<TF_Graph>,
    node: Node,
    /// For each input argument, its tensors and whether they were given as a list.
    arguments: Vec<(Vec<Port>, bool)>,
    mistake: Option<Error>,
}

impl TF_OperationDescription {
    /// The value, unless it is a mistake, which is kept for later.
    fn accept<T>(&mut self, value: Result<T>) -> Option<T> {
        value.map_err(|error| _ = self.mistake.get_or_insert(error)).ok()
    }

    pub(crate) unsafe fn set(&mut self, name: *const c_char, value: Result<impl Into<Attr>>) {
        if let Some(value) = self.accept(value) {
            self.node.attrs.set(&text(name), value);
        }
    }

    /// Sets an attr whose value can fail at once.
    pub(crate) unsafe fn try_set(
        &mut self,
        name: *const c_char,
        status: Option<&mut TF_Status>,
        value: impl FnOnce() -> Result<Attr>,
    ) {
        guard(status, || value().map(|value| self.node.attrs.set(&text(name), value)))
    }

    unsafe fn add_inputs(&mut self, inputs: &[TF_Output], is_list: bool) {
        let ports = self.graph.lock().ports(inputs);
        let ports = self.accept(ports).unwrap_or_default();
        self.arguments.push((ports, is_list));
    }

    fn finish(self, state: &mut State) -> Result<*mut TF_Operation> {
        let Self { mut node, arguments, mistake, .. } = self;
        mistake.map_or(Ok(()), Err)?;
        let is_allowed = |(position, c): (usize, char)| {
            c.is_ascii_alphanumeric() || c == '.' || position > 0 && "_-/>".contains(c)
        };
        ensure!(
            !node.name.is_empty() && node.name.char_indices().all(is_allowed),
            "this is not a valid name"
        );
        let signature = state.module().library.signature(&node.op);
        let signature = signature.ok_or_else(|| err!(NotFound, "there is no op '{}'", node.op))?;
        infer_attrs(&mut node, &arguments, signature, state.module())?;
        check_attrs(&mut node, signature)?;
        node.inputs = arguments.into_iter().flat_map(|(ports, _)| ports).collect();

        let (module, shapes) = state.with_shapes();
        shapes.check(module, &node)?;
        let id = state.extend(|module| {
            let id = module.graph.add(node)?;
            module.graph.validate_node(id, &module.library).map(|()| id)
        })?;
        Ok(state.operation(id))
    }
}

fn infer_attrs(
    node: &mut Node,
    arguments: &[(Vec<Port>, bool)],
    signature: &Signature,
    module: &Module,
) -> Result<()> {
    let (wanted, given) = (signature.inputs.len(), arguments.len());
    ensure!(
        wanted == given,
        "{} takes {wanted} inputs or lists of inputs, but is given {given}",
        node.op
    );
    for (arg, (ports, is_list)) in signature.inputs.iter().zip(arguments) {
        let adder = if arg.is_list() { "TF_AddInputList" } else { "TF_AddInput" };
        ensure!(arg.is_list() == *is_list, "input '{}' must be given with {adder}", arg.name);
        let types = ports.iter().map(|&port| module.graph.port_type(port, &module.library));
        let types: Vec<_> = types.collect::<Option<_>>().unwrap_or_default();
        let are_refs = types.iter().all(|ty: &DataType| ty.is_ref());
        ensure!(!arg.is_ref || are_refs, "input '{}' must be a reference to a variable", arg.name);
        let mut infer = |name: &str, value: Attr| {
            if node.attrs.get(name).is_none() {
                node.attrs.set(name, value);
            }
        };
        match (&arg.ty, types.first()) {
            (ArgType::Attr(name), Some(first)) => infer(name, first.base().into()),
            (ArgType::ListAttr(name), _) if types.len() == ports.len() => {
                infer(name, Attr::list(types.iter().map(|ty| ty.base())));
            }
            _ => {}
        }
        arg.number_attr.iter().for_each(|name| infer(name, ports.len().into()));
    }
    Ok(())
}

/// Gives a node the defaults of the attrs that it lacks.
pub fn add_defaults(node: &mut Node, signature: &Signature) {
    for def in &signature.attrs {
        if let (None, Some(default)) = (node.attrs.get(&def.name), &def.default) {
            node.attrs.set(&def.name, default.clone());
        }
    }
}

/// The name of a single value's type in an `OpDef`.
pub fn kind_of(value: &Attr) -> Option<&'static str> {
    Some(match value {
        Attr::String(_) => "string",
        Attr::Int(_) => "int",
        Attr::Float(_) => "float",
        Attr::Bool(_) => "bool",
        Attr::Type(_) => "type",
        Attr::Shape(_) => "shape",
        Attr::Tensor(_) => "tensor",
        Attr::Func(_) => "func",
        Attr::Unset | Attr::Placeholder(_) | Attr::List(_) => return None,
    })
}

fn check_attrs(node: &mut Node, signature: &Signature) -> Result<()> {
    add_defaults(node, signature);
    for def in &signature.attrs {
        let value =
            node.attrs.get(&def.name).ok_or_else(|| err!("attr '{}' is missing", def.name))?;
        let fits = match (value, def.kind.strip_prefix("list(")) {
            (Attr::Placeholder(_), _) | (Attr::Unset, Some(_)) => true,
            (Attr::List(items), Some(kind)) => {
                items.iter().all(|item| kind_of(item) == kind.strip_suffix(')'))
            }
            _ => kind_of(value) == Some(&def.kind),
        };
        ensure!(fits, "attr '{}' must be of type {}", def.name, def.kind);
    }
    signature.check_values(&node.attrs)
}

/// Begins an operation. `op_type` is an op's name, or that of one of the graph's functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOperation(
    graph: *mut TF_Graph,
    op_type: *const c_char,
    name: *const c_char,
) -> *mut TF_OperationDescription {
    let (graph, node) = (TF_Graph::share(graph), Node::new(text(name), text(op_type), []));
    new(TF_OperationDescription { graph, node, arguments: vec![], mistake: None })
}

/// Adds the operation to its graph, or gives null. Either way the description is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishOperation(
    desc: *mut TF_OperationDescription,
    status: Option<&mut TF_Status>,
) -> *mut TF_Operation {
    let desc = Box::from_raw(desc);
    let (graph, name) = (desc.graph.clone(), desc.node.name.clone());
    guard(status, || desc.finish(&mut graph.lock()).map_err(|error| error.at(name)))
}

/// The same as TF_NewOperation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOperationLocked(
    graph: *mut TF_Graph,
    op_type: *const c_char,
    name: *const c_char,
) -> *mut TF_OperationDescription {
    TF_NewOperation(graph, op_type, name)
}

/// The same as TF_FinishOperation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishOperationLocked(
    desc: *mut TF_OperationDescription,
    status: Option<&mut TF_Status>,
) -> *mut TF_Operation {
    TF_FinishOperation(desc, status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetDevice(desc: &mut TF_OperationDescription, device: *const c_char) {
    desc.node.device = text(device).into();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInput(desc: &mut TF_OperationDescription, input: TF_Output) {
    desc.add_inputs(&[input], false);
}

/// Gives an input that takes any number of tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInputList(
    desc: &mut TF_OperationDescription,
    inputs: *const TF_Output,
    count: c_int,
) {
    desc.add_inputs(items(inputs, count), true);
}

/// Makes the operation wait for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddControlInput(
    desc: &mut TF_OperationDescription,
    input: *const TF_Operation,
) {
    let id = desc.graph.lock().id(input);
    let id = desc.accept(id).filter(|id| !desc.node.controls.contains(id));
    desc.node.controls.extend(id);
}

/// Records that the operation belongs on the same device as another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ColocateWith(desc: &mut TF_OperationDescription, other: &TF_Operation) {
    let group = Attr::from(format!("loc:@{}", (*other.graph).lock().node(other.id).name));
    let groups = desc
        .node
        .attrs
        .get("_class")
        .map_or(&[][..], Attr::items)
        .iter()
        .filter(|it| **it != group);
    let groups = Attr::list(groups.chain([&group]).cloned());
    desc.node.attrs.set("_class", groups);
}
