//! The backward pass: removes the outputs of If, Case and While that nothing reads, then the
//! operands and loop variables that nothing left depends on.

use anabranch_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::rewrite::deeper;
use crate::rewrite::editor::{Editor, Workshop, ancestors};
use crate::rewrite::region::{self, Callee};
use crate::{Attr, Function, Node, NodeId, Port};

pub(super) fn trim(mut editor: Editor, workshop: &mut Workshop) -> Result<Function> {
    let order = editor.graph().topological_order()?;
    order.iter().for_each(|&id| editor.update_taint(id, workshop));
    // Back edges run against the order, so every NextIteration counts as needed from the start.
    let back_edges = editor.graph().ids().filter(|&id| editor[id].is_next_iteration());
    let mut needed: FxHashSet<NodeId> = editor.roots().chain(back_edges).collect();
    let mut read: FxHashSet<Port> = editor.function.results.iter().copied().collect();
    let mut moves = FxHashMap::default();
    for &id in order.iter().rev() {
        if !needed.contains(&id) {
            continue;
        }
        if region::is_region(&editor[id]) {
            let notes = editor.notes(id);
            // In a function, a node is pinned for its effects, not for its name.
            let is_named = notes.is_pinned && editor.function.name().is_empty();
            let is_read = |index| is_named || notes.is_fed || read.contains(&id.out(index));
            let kept = trim_region(&mut editor, id, &is_read, workshop)?;
            moves.extend(kept.into_iter().enumerate().map(|(new, old)| (id.out(old), id.out(new))));
        }
        // Trimming may have put new anchors between a node and its old inputs.
        let anchors = editor[id].controls.iter().filter(|control| control.index() >= order.len());
        for &user in anchors.chain([&id]) {
            needed.extend(editor[user].predecessors());
            read.extend(&editor[user].inputs);
        }
    }
    let renumber = |port: &mut Port| *port = moves.get(port).copied().unwrap_or(*port);
    editor.graph().ids().for_each(|id| editor[id].inputs.iter_mut().for_each(renumber));
    editor.function.results.iter_mut().for_each(renumber);
    Ok(editor.finish())
}

/// Returns the outputs that remain, or nothing if the node is unchanged.
fn trim_region(
    editor: &mut Editor,
    id: NodeId,
    is_read: &dyn Fn(usize) -> bool,
    workshop: &mut Workshop,
) -> Result<Vec<usize>> {
    let node = editor[id].clone();
    let callees = region::functions(&node, &workshop.library)?;
    if !callees.iter().all(|callee| workshop.may_copy(callee)) {
        return Ok(vec![]);
    }
    let [input_types, output_types] = region::types(&node, &workshop.library)?;
    let mut outputs: Vec<bool> = (0..output_types.len()).map(is_read).collect();
    let is_loop = region::is_while(&node);
    if is_loop {
        mark_needed_variables(&callees, &mut outputs, workshop);
    }
    let mut functions = vec![];
    for (index, callee) in callees.iter().enumerate() {
        let mut function = (*callee.function).clone();
        if !is_loop || index == 1 {
            retain(&mut function.results, &outputs);
            retain(&mut function.signature.outputs, &outputs);
        }
        let editor = Editor::of_function(function, workshop);
        functions.push(deeper(|| trim(editor, workshop))?);
    }
    let operands = if is_loop { outputs.clone() } else { used_args(&functions) };

    let first = region::first_operand(&node);
    for (position, _) in operands.iter().enumerate().filter(|(_, is_used)| !**is_used) {
        let (input, ty) = (node.inputs[first + position], input_types[first + position]);
        if editor.must_wait_for(id, input) {
            let anchor = editor.anchor(id, input, ty);
            editor[id].controls.push(anchor);
        }
    }
    let functions: Vec<_> =
        functions.into_iter().map(|function| without_args(function, &operands)).collect();
    if operands.contains(&false) || outputs.contains(&false) {
        let last = &functions[functions.len() - 1];
        shrink(&mut editor[id], &operands, &outputs, last);
    }
    let references = functions.into_iter().map(|function| workshop.publish(function));
    region::set_functions(&mut editor[id], references.collect());
    Ok((0..outputs.len()).filter(|&index| outputs[index]).collect())
}

fn shrink(node: &mut Node, operands: &[bool], outputs: &[bool], function: &Function) {
    let mut inputs = node.inputs.split_off(region::first_operand(node));
    retain(&mut inputs, operands);
    node.inputs.extend(inputs);
    if let Some(Attr::List(mut shapes)) = node.attrs.remove("output_shapes") {
        retain(&mut shapes, outputs);
        node.attrs.set("output_shapes", Attr::List(shapes));
    }
    region::set_types(node, &function.arg_types(), &function.result_types());
}

fn retain<T>(items: &mut Vec<T>, keep: &[bool]) {
    let mut keep = keep.iter();
    items.retain(|_| keep.next() == Some(&true));
}

/// Adds the variables that the condition, the effects, and the marked variables depend on.
fn mark_needed_variables(callees: &[Callee], needed: &mut [bool], workshop: &mut Workshop) {
    let [condition, body] =
        [0, 1].map(|index| Editor::of_function((*callees[index].function).clone(), workshop));

    let tested = used_args(&[condition.finish()]);
    let is_wanted = |i: usize| needed[i] || tested[i];
    let mut wanted: Vec<_> = (0..needed.len()).filter(|&i| is_wanted(i)).collect();
    // A loop with no variables is not valid in TensorFlow.
    if wanted.is_empty() && !needed.is_empty() {
        wanted.push(0);
    }
    let Function { args, results, control_results, body: graph, .. } = &body.function;
    let positions: FxHashMap<_, _> = args.iter().copied().zip(0..).collect();
    let effects =
        graph.ids().filter(|&id| body.notes(id).is_pinned).chain(control_results.iter().copied());
    let roots = effects.chain(wanted.into_iter().map(|i| args[i]));
    let mut seen = vec![false; graph.len()];
    let mut pending: Vec<_> = roots.collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut seen[id.index()], true) {
            pending.extend(graph[id].predecessors());
            if let Some(&position) = positions.get(&id) {
                needed[position] = true;
                pending.push(results[position].node);
            }
        }
    }
}

/// Which arguments any of these functions, which have no needless nodes, uses.
fn used_args(functions: &[Function]) -> Vec<bool> {
    let mut used = vec![false; functions[0].args.len()];
    for function in functions {
        let inner = function.body.nodes().iter().flat_map(Node::predecessors);
        let ends = function
            .results
            .iter()
            .map(|port| port.node)
            .chain(function.control_results.iter().copied());
        let mentioned = ancestors(&function.body, inner.chain(ends));
        used.iter_mut().zip(&function.args).for_each(|(used, arg)| *used |= mentioned[arg.index()]);
    }
    used
}

fn without_args(mut function: Function, keep: &[bool]) -> Function {
    if !keep.contains(&false) {
        return function;
    }
    let rest: Vec<_> = function.body.ids().filter(|&id| function.body[id].op != "_Arg").collect();
    retain(&mut function.args, keep);
    retain(&mut function.signature.inputs, keep);
    region::forget_argument_records(&mut function);
    function.keeping(rest)
}
