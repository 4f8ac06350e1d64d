//! Questions about an operation and its edges. An index that is out of range gives zero or null.

use std::ffi::{c_char, c_int};

use anabranch_formats::proto::encode_node;
use anabranch_graph::{ArgDef, Module, Node, NodeId, Signature};
use anabranch_tensor::err;

use crate::buffer::TF_Buffer;
use crate::graph::{State, TF_Input, TF_Operation, TF_Output, output_count};
use crate::pointers::{c_string, fill, text};
use crate::status::{TF_Status, guard};
use crate::tensor::TF_DataType;

impl TF_Operation {
    unsafe fn with<T>(&self, work: impl FnOnce(&mut State, NodeId) -> T) -> T {
        work(&mut (*self.graph).lock(), self.id)
    }

    pub(crate) unsafe fn read<T>(&self, read: impl FnOnce(&Module, NodeId) -> T) -> T {
        self.with(|state, id| read(state.module(), id))
    }

    unsafe fn string(&self, field: fn(&Node) -> &str) -> *const c_char {
        self.with(|state, id| state.keep(c_string(field(state.node(id)))))
    }

    unsafe fn list_length(
        &self,
        args: fn(&Signature) -> &[ArgDef],
        name: &str,
        status: Option<&mut TF_Status>,
    ) -> c_int {
        let length = |module: &Module, id| {
            let node: &Node = &module.graph[id];
            let signature = module.library.signature(&node.op);
            let arg =
                signature.and_then(|it| Some((it, args(it).iter().find(|arg| arg.name == name)?)));
            let (signature, arg) =
                arg.ok_or_else(|| err!("{} has no argument '{name}'", node.op))?;
            Ok(Some(signature.arg_len(arg, &node.attrs)? as c_int))
        };
        guard(status, || self.read(length)).unwrap_or(-1)
    }

    unsafe fn control_inputs(&self) -> Vec<*mut TF_Operation> {
        self.with(|state, id| {
            state.node(id).controls.clone().into_iter().map(|id| state.operation(id)).collect()
        })
    }

    unsafe fn control_outputs(&self) -> Vec<*mut TF_Operation> {
        self.with(|state, id| {
            let mut users = state.users(id);
            users.retain(|&user| state.node(user).controls.contains(&id));
            users.into_iter().map(|user| state.operation(user)).collect()
        })
    }
}

unsafe fn consumers(output: TF_Output) -> Vec<TF_Input> {
    (*output.oper).with(|state, id| {
        let mut consumers = vec![];
        for user in state.users(id) {
            let oper = state.operation(user);
            let inputs = (0..).zip(&state.node(user).inputs);
            let uses = inputs.filter(|(_, port)| **port == id.out(output.index as usize));
            consumers.extend(uses.map(|(index, _)| TF_Input { oper, index }));
        }
        consumers
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationName(oper: &TF_Operation) -> *const c_char {
    oper.string(|node| &node.name)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOpType(oper: &TF_Operation) -> *const c_char {
    oper.string(|node| &node.op)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationDevice(oper: &TF_Operation) -> *const c_char {
    oper.string(|node| &node.device)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumOutputs(oper: &TF_Operation) -> c_int {
    oper.read(output_count).unwrap_or(0) as c_int
}

/// The type of an output. That of a reference to a variable is 100 more than its elements'.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputType(output: TF_Output) -> TF_DataType {
    let dtype = |module: &Module, id: NodeId| {
        module.graph.port_type(id.out(output.index as usize), &module.library)
    };
    output.oper.as_ref().and_then(|oper| oper.read(dtype)).map_or(0, |dtype| dtype.0)
}

/// How many tensors the output argument of this name stands for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputListLength(
    oper: &TF_Operation,
    arg_name: *const c_char,
    status: Option<&mut TF_Status>,
) -> c_int {
    oper.list_length(|signature| &signature.outputs, &text(arg_name), status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumInputs(oper: &TF_Operation) -> c_int {
    oper.read(|module, id| module.graph[id].inputs.len() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputType(input: TF_Input) -> TF_DataType {
    let declared = (*input.oper).read(|module, id| {
        let node = &module.graph[id];
        module
            .library
            .signature(&node.op)?
            .input_types(&node.attrs)
            .ok()?
            .get(input.index as usize)
            .copied()
    });
    declared.map_or(0, |dtype| dtype.0)
}

/// How many tensors the input argument of this name stands for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputListLength(
    oper: &TF_Operation,
    arg_name: *const c_char,
    status: Option<&mut TF_Status>,
) -> c_int {
    oper.list_length(|signature| &signature.inputs, &text(arg_name), status)
}

/// The output that feeds an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInput(input: TF_Input) -> TF_Output {
    (*input.oper).with(|state, id| {
        let port = state.node(id).inputs.get(input.index as usize).copied();
        port.map_or(TF_Output { index: -1, ..TF_Output::default() }, |port| state.output(port))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationAllInputs(
    oper: &TF_Operation,
    inputs: *mut TF_Output,
    max_inputs: c_int,
) {
    oper.with(|state, id| {
        fill(
            inputs,
            max_inputs,
            state.node(id).inputs.clone().into_iter().map(|port| state.output(port)),
        )
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputNumConsumers(output: TF_Output) -> c_int {
    consumers(output).len() as c_int
}

/// Lists the inputs that an output feeds, and gives how many it listed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputConsumers(
    output: TF_Output,
    inputs: *mut TF_Input,
    max_inputs: c_int,
) -> c_int {
    fill(inputs, max_inputs, consumers(output))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumControlInputs(oper: &TF_Operation) -> c_int {
    oper.control_inputs().len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlInputs(
    oper: &TF_Operation,
    opers: *mut *mut TF_Operation,
    max_opers: c_int,
) -> c_int {
    fill(opers, max_opers, oper.control_inputs())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumControlOutputs(oper: &TF_Operation) -> c_int {
    oper.control_outputs().len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlOutputs(
    oper: &TF_Operation,
    opers: *mut *mut TF_Operation,
    max_opers: c_int,
) -> c_int {
    fill(opers, max_opers, oper.control_outputs())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationToNodeDef(
    oper: &TF_Operation,
    node_def: &mut TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        node_def.write(|w| encode_node(&oper.read(|module, id| module.graph.to_def(id)), w))
    })
}
