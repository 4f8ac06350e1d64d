//! Changes to operations that are in a graph already. Open sessions see them on their next run.

use std::ffi::c_char;

use anabranch_formats::proto::decode_attr;
use anabranch_graph::Node;
use anabranch_tensor::{Result, ensure};

use crate::buffer::{TF_Buffer, unparsable};
use crate::graph::{TF_Graph, TF_Input, TF_Operation, TF_Output, ancestors};
use crate::pointers::text;
use crate::status::{TF_Status, guard};

unsafe fn edit(
    graph: &TF_Graph,
    oper: *const TF_Operation,
    change: impl FnOnce(&mut Node),
) -> Result<()> {
    let mut state = graph.lock();
    let id = state.id(oper)?;
    state.edit(id, change)
}

/// Makes `oper` wait for `input`. If that closes a cycle, runs fail until it is removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddOperationControlInput(
    graph: &TF_Graph,
    oper: *const TF_Operation,
    input: *const TF_Operation,
) {
    guard(None, || {
        let input = graph.lock().id(input)?;
        edit(graph, oper, |node| {
            node.controls.retain(|&control| control != input);
            node.controls.push(input);
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RemoveAllControlInputs(graph: &TF_Graph, oper: *const TF_Operation) {
    guard(None, || edit(graph, oper, |node| node.controls.clear()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetRequestedDevice(
    graph: &TF_Graph,
    oper: *const TF_Operation,
    device: *const c_char,
) {
    guard(None, || edit(graph, oper, |node| node.device = text(device).into()))
}

/// Sets an attr from a serialized AttrValue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttr(
    graph: &TF_Graph,
    oper: *const TF_Operation,
    name: *const c_char,
    value: &TF_Buffer,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let value = decode_attr(value.bytes()).map_err(unparsable("AttrValue"))?;
        edit(graph, oper, |node| node.attrs.set(&text(name), value))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ClearAttr(
    graph: &TF_Graph,
    oper: *const TF_Operation,
    name: *const c_char,
    status: Option<&mut TF_Status>,
) {
    guard(status, || edit(graph, oper, |node| _ = node.attrs.remove(&text(name))))
}

/// Feeds an input from another output, of the same type and a compatible shape. The only cycle that
/// this may close is a loop's, from a NextIteration to a Merge.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_UpdateEdge(
    graph: &TF_Graph,
    source: TF_Output,
    input: TF_Input,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let mut state = graph.lock();
        let (source, id, index) =
            (state.port(source)?, state.id(input.oper)?, input.index as usize);
        let (module, shapes) = state.with_shapes();
        let (graph, node) = (&module.graph, &module.graph[id]);
        ensure!(
            index < node.inputs.len(),
            OutOfRange,
            "node '{}' has no input {}",
            node.name,
            input.index
        );
        let (old, new) = (shapes.of(module, node.inputs[index]), shapes.of(module, source));
        let (from, to) = (graph.port_name(source), &node.name);
        ensure!(
            old.meet(&new).is_some(),
            "'{from}' has shape {new}, but input {index} of '{to}' has {old}"
        );
        let is_cycle = !graph.is_back_edge(source.node, id)
            && ancestors(module, [source.node].into_iter(), Node::is_next_iteration)[id.index()];
        ensure!(!is_cycle, "an edge from '{from}' to '{to}' would close a cycle");
        state.edit(id, |node| node.inputs[index] = source)
    })
}
