//! `TF_Function`: a function definition, made from part of a graph or read from bytes.

use std::ffi::{CString, c_char, c_int, c_uchar, c_void};
use std::hash::BuildHasher;

use anabranch_files::wire::Writer;
use anabranch_formats::proto::{decode_attr, decode_function, encode_attr, encode_function};
use anabranch_graph::{Attr, AttrDef, Function, FunctionDef, Library, Module, Node, NodeId, Port};
use anabranch_tensor::{Result, ensure, err};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::buffer::{TF_Buffer, unparsable};
use crate::graph::{TF_Graph, TF_Operation, TF_Output, output_count};
use crate::pointers::{c_string, delete, fill, items, new, text};
use crate::status::{TF_Status, guard};

/// A function, which a graph can call by name once it has been copied there.
pub struct TF_Function {
    def: FunctionDef,
    name: CString,
}

/// Has no fields yet; pass null.
pub struct TF_FunctionOptions;

fn wrap(def: FunctionDef) -> *mut TF_Function {
    new(TF_Function { name: c_string(&def.signature.name), def })
}

/// The part of a graph that becomes a function.
pub struct Part<'a> {
    pub nodes: Vec<NodeId>,
    pub inputs: &'a [Port],
    pub outputs: &'a [Port],
    pub control_outputs: &'a [NodeId],
}

impl Part<'_> {
    pub fn to_function(&self, module: &Module, name: &str) -> Result<Function> {
        let Module { graph, library, .. } = module;
        let type_of = |port| {
            let unknown = || err!("the type of '{}' is unknown", graph.port_name(port));
            graph.port_type(port, library).map(|dtype| dtype.base()).ok_or_else(unknown)
        };
        let (mut function, mut args) = (Function::new(name), FxHashMap::default());
        for &port in self.inputs {
            let arg = function.add_arg(&graph[port.node].name, type_of(port)?);
            ensure!(
                args.insert(port, arg).is_none(),
                "'{}' is an input twice",
                graph.port_name(port)
            );
        }
        let mut copies = FxHashMap::default();
        for &id in &self.nodes {
            let is_new = copies.insert(id, function.body.add_unique(graph[id].clone())).is_none();
            ensure!(is_new, "node '{}' is in the function twice", graph[id].name);
            declare(&mut function, &graph[id], library);
        }

        let outside = |id: NodeId| {
            err!("the function needs '{}', which is neither in it nor an input", graph[id].name)
        };
        let port = |port: &Port| {
            let copy = || Some(copies.get(&port.node)?.out(port.index));
            args.get(port).copied().or_else(copy).ok_or_else(|| outside(port.node))
        };
        let control = |id: &NodeId| {
            let arg = || Some(args.get(&id.out(0))?.node);
            copies.get(id).copied().or_else(arg).ok_or_else(|| outside(*id))
        };
        for id in &self.nodes {
            let copy = &mut function.body[copies[id]];
            copy.inputs = copy.inputs.iter().map(port).collect::<Result<_>>()?;
            copy.controls = copy.controls.iter().map(control).collect::<Result<_>>()?;
        }
        for output in self.outputs {
            function.add_result(port(output)?, type_of(*output)?);
        }
        for id in self.control_outputs {
            function.add_control_result(control(id)?);
        }
        Ok(function)
    }
}

/// Gives a function the state and the placeholder attrs of a node in it.
fn declare(function: &mut Function, node: &Node, library: &Library) {
    let Some(op) = library.signature(&node.op) else { return };
    function.signature.is_stateful |= op.is_stateful;
    for def in &op.attrs {
        if let Some(Attr::Placeholder(name)) = node.attrs.get(&def.name)
            && function.signature.attrs.iter().all(|declared| declared.name != *name)
        {
            function.signature.attrs.push(AttrDef {
                name: name.clone(),
                default: None,
                ..def.clone()
            });
        }
    }
}

/// Makes a function's name depend on its contents, so that no other function has it.
pub fn append_hash(def: &mut FunctionDef) {
    let hash = FxBuildHasher.hash_one(Writer::build(|w| encode_function(def, w)));
    def.signature.name += &format!("_{hash:016x}");
}

/// Adds a function, unless the library has it already.
pub fn add_function(library: &mut Library, def: &FunctionDef) -> Result<()> {
    let name = &def.signature.name;
    if library.signature(name).is_none() {
        library.add_def(def.clone());
        return Ok(());
    }
    ensure!(
        library.def(name).is_ok_and(|it| *it == *def),
        "another function or op is named '{name}'"
    );
    Ok(())
}

/// A library with the functions and gradients of both.
pub fn merged(library: &Library, other: &Library) -> Result<Library> {
    let mut merged = library.clone();
    other.names().try_for_each(|name| add_function(&mut merged, &*other.def(name)?))?;
    other
        .gradients
        .iter()
        .try_for_each(|(name, gradient)| set_gradient(&mut merged, name, gradient))?;
    Ok(merged)
}

fn set_gradient(library: &mut Library, name: &str, gradient: &str) -> Result<()> {
    let current = library.gradients.entry(name.into()).or_insert(gradient.into());
    ensure!(current == gradient, "function '{name}' already has the gradient '{current}'");
    Ok(())
}

/// Makes a function of the operations `opers`, or if `num_opers` is -1, of all but the inputs.
/// `output_names`, `options` and `description` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunction(
    graph: &TF_Graph,
    name: *const c_char,
    append_hash_to_name: c_uchar,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    num_inputs: c_int,
    inputs: *const TF_Output,
    num_outputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    options: *const TF_FunctionOptions,
    description: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut TF_Function {
    use std::ptr::null;
    TF_GraphToFunctionWithControlOutputs(
        graph,
        name,
        append_hash_to_name,
        num_opers,
        opers,
        num_inputs,
        inputs,
        num_outputs,
        outputs,
        output_names,
        0,
        null(),
        null(),
        options,
        description,
        status,
    )
}

/// Like TF_GraphToFunction, with operations that every call must run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunctionWithControlOutputs(
    graph: &TF_Graph,
    name: *const c_char,
    append_hash_to_name: c_uchar,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    num_inputs: c_int,
    inputs: *const TF_Output,
    num_outputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    num_control_outputs: c_int,
    control_outputs: *const *const TF_Operation,
    control_output_names: *const *const c_char,
    _options: *const TF_FunctionOptions,
    description: *const c_char,
    status: Option<&mut TF_Status>,
) -> *mut TF_Function {
    guard(status, || {
        let state = graph.lock();
        let (module, inputs) = (state.module(), &state.ports(items(inputs, num_inputs))?);
        let nodes = if num_opers == -1 {
            let fed: FxHashSet<_> = inputs.iter().map(|port| port.node).collect();
            let is_replaced =
                |id: &NodeId| fed.contains(id) && output_count(module, *id) == Some(1);
            module.graph.ids().filter(|id| !is_replaced(id)).collect()
        } else {
            state.ids(items(opers, num_opers))?
        };
        let outputs = &state.ports(items(outputs, num_outputs))?;
        let control_outputs = &state.ids(items(control_outputs, num_control_outputs))?;
        let mut function =
            Part { nodes, inputs, outputs, control_outputs }.to_function(module, &text(name))?;

        let (signature, mut taken) = (&mut function.signature, FxHashSet::default());
        let outputs = signature
            .outputs
            .iter_mut()
            .map(|arg| &mut arg.name)
            .zip(items(output_names, num_outputs));
        let controls = signature
            .control_outputs
            .iter_mut()
            .zip(items(control_output_names, num_control_outputs));
        for (name, &given) in outputs.chain(controls) {
            *name = text(given).into();
            ensure!(taken.insert(name.clone()), "two outputs are named '{name}'");
        }
        signature.unknown = Writer::build(|w| w.bytes_unless_empty(6, &*text(description)));
        let mut def = function.to_def(&module.library)?;
        if append_hash_to_name != 0 {
            append_hash(&mut def);
        }
        Ok(wrap(def))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionImportFunctionDef(
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) -> *mut TF_Function {
    guard(status, || {
        decode_function(items(proto.cast(), length)).map(wrap).map_err(unparsable("FunctionDef"))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_FunctionToFunctionDef(
    function: &TF_Function,
    function_def: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || function_def.write(|w| encode_function(&function.def, w)))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_FunctionName(function: &TF_Function) -> *const c_char {
    function.name.as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionSetAttrValueProto(
    function: &mut TF_Function,
    name: *const c_char,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let value = decode_attr(items(proto.cast(), length)).map_err(unparsable("AttrValue"))?;
        function.def.attrs.set(&text(name), value);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionGetAttrValueProto(
    function: &TF_Function,
    name: *const c_char,
    value: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let missing = || err!("function {:?} has no attr '{}'", function.name, text(name));
        let attr = function.def.attrs.get(&text(name)).ok_or_else(missing)?;
        value.write(|w| encode_attr(attr, w))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteFunction(function: *mut TF_Function) {
    delete(function);
}

/// Copies a function into a graph. `gradient` may be null; if not, it takes the function's inputs and
/// the gradients of its outputs, and gives the gradients of its inputs.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphCopyFunction(
    graph: &TF_Graph,
    function: Option<&TF_Function>,
    gradient: Option<&TF_Function>,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let def = &function.ok_or_else(|| err!("the function is null"))?.def;
        graph.lock().extend(|Module { library, .. }| {
            add_function(library, def)?;
            let Some(gradient) = gradient else { return Ok(()) };
            add_function(library, &gradient.def)?;
            set_gradient(library, &def.signature.name, &gradient.def.signature.name)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphNumFunctions(graph: &TF_Graph) -> c_int {
    graph.lock().module().library.len() as c_int
}

/// Gives copies of the graph's functions, which the caller deletes, and their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetFunctions(
    graph: &TF_Graph,
    functions: *mut *mut TF_Function,
    max_functions: c_int,
    status: Option<&mut TF_Status>,
) -> c_int {
    guard(status, || {
        let library = graph.lock().module().library.clone();
        let defs = library.names().map(|name| library.def(name)).collect::<Result<Vec<_>>>()?;
        Ok(fill(functions, max_functions, defs.into_iter().map(|def| wrap((*def).clone()))))
    })
}
