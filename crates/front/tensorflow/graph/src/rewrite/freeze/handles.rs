//! Follows frozen variables' handles through one body and the functions that it calls, and makes
//! each tensor that held a handle hold the value.

use anabranch_tensor::{Result, Shape};
use rustc_hash::{FxHashMap, FxHashSet};

use super::reads::read;
use crate::rewrite::editor::{Editor, Workshop};
use crate::rewrite::{deeper, region};
use crate::{Attr, BoundGradient, DataType, FuncRef, Function, NodeId, Port};

/// A tensor that was a handle or reference, and now holds a value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Handle<'a> {
    /// Which variables it may be, in order of name.
    pub variables: Vec<&'a str>,
    pub ty: DataType,
    pub shape: Shape,
    pub is_ref: bool,
}

type Handles<'a> = Vec<Option<Handle<'a>>>;

pub(super) struct Body<'a> {
    pub editor: Editor,
    pub handles: FxHashMap<Port, Handle<'a>>,
    /// Each node that needs a variable to stay one.
    pub spoiled: Vec<(NodeId, &'a str)>,
}

impl<'a> Body<'a> {
    pub fn new(editor: Editor) -> Self {
        Self { editor, handles: FxHashMap::default(), spoiled: vec![] }
    }

    fn at(&self, ports: &[Port]) -> Handles<'a> {
        ports.iter().map(|port| self.handles.get(port).cloned()).collect()
    }

    fn spoil(&mut self, id: NodeId, handles: &[Option<Handle<'a>>]) {
        let variables = handles.iter().flatten().flat_map(|handle| &handle.variables);
        self.spoiled.extend(variables.map(|&variable| (id, variable)));
    }

    /// The tensor that is one of `choices`. They must all be frozen, and of one type, or none be.
    fn either(&mut self, id: NodeId, choices: &[Option<Handle<'a>>]) -> Option<Handle<'a>> {
        let mut joined = choices.iter().flatten().next()?.clone();
        for choice in choices {
            let Some(choice) = choice.as_ref().filter(|choice| choice.ty == joined.ty) else {
                self.spoil(id, choices);
                return None;
            };
            joined.variables.extend(&choice.variables);
            joined.shape = joined.shape.join(&choice.shape);
        }
        joined.variables.sort_unstable();
        joined.variables.dedup();
        Some(joined)
    }

    fn set_outputs(&mut self, id: NodeId, outputs: Handles<'a>) {
        let outputs = outputs.into_iter().enumerate();
        self.handles.extend(outputs.filter_map(|(index, handle)| Some((id.out(index), handle?))));
    }
}

/// A copy of a function for some frozen arguments.
#[derive(Clone)]
pub(super) struct Copy<'a> {
    reference: FuncRef,
    results: Handles<'a>,
    spoiled: Vec<&'a str>,
}

pub(super) struct Freezer<'a> {
    pub workshop: Workshop,
    pub copies: FxHashMap<(FuncRef, Handles<'a>), Copy<'a>>,
}

impl<'a> Freezer<'a> {
    pub fn rewrite(&mut self, body: &mut Body<'a>) -> Result<()> {
        let order = body.editor.graph().topological_order()?;
        for &id in &order {
            let inputs = body.at(&body.editor[id].inputs);
            if inputs.iter().any(Option::is_some) {
                self.node(body, id, &inputs)?;
            }
        }
        // Only now is it known what comes round each loop.
        for id in order {
            let node = &body.editor[id];
            if node.inputs.iter().any(|port| body.editor.graph().is_back_edge(port.node, id)) {
                let inputs = body.at(&node.inputs);
                if body
                    .either(id, &inputs)
                    .is_some_and(|all| body.handles.get(&id.out(0)) != Some(&all))
                {
                    body.spoil(id, &inputs);
                }
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        body: &mut Body<'a>,
        id: NodeId,
        inputs: &[Option<Handle<'a>>],
    ) -> Result<()> {
        let node = body.editor[id].clone();
        let Ok([wanted, _]) = region::types(&node, &self.workshop.library) else {
            body.spoil(id, inputs);
            return Ok(());
        };
        // An op that takes a reference as a plain tensor reads it.
        let is_read = |index: usize, handle: &Handle| {
            handle.is_ref && wanted.get(index).is_some_and(|ty| !ty.is_ref())
        };
        let inputs: Handles = (inputs.iter().enumerate())
            .map(|(index, handle)| handle.clone().filter(|handle| !is_read(index, handle)))
            .collect();
        if inputs.iter().all(Option::is_none) {
            return Ok(());
        }
        self.stored_gradient(body, id, &inputs)?;
        let is_rewritten = if node.is_dataflow()
            || matches!(&*node.op, "Identity" | "RefIdentity" | "IdentityN")
        {
            pass_on(body, id, &inputs, &wanted);
            true
        } else if let [Some(handle), rest @ ..] = &inputs[..]
            && rest.iter().all(Option::is_none)
            && read(&mut body.editor, id, handle)?
        {
            true
        } else {
            self.call(body, id, &inputs)?
        };
        if !is_rewritten {
            body.spoil(id, &inputs);
        }
        Ok(())
    }

    /// Has a node's gradient function take the values of the frozen variables that it captures.
    fn stored_gradient(
        &mut self,
        body: &mut Body<'a>,
        id: NodeId,
        inputs: &[Option<Handle<'a>>],
    ) -> Result<()> {
        let Some(gradient) = body.editor[id].bound_gradient()? else { return Ok(()) };
        let [outputs, _, captures] = gradient.split(inputs);
        let (args, reference) = ([outputs, captures].concat(), gradient.function.clone());
        let function = self.workshop.library.instantiate(&reference)?;
        if args.len() != function.args.len() {
            body.spoil(id, inputs);
            return Ok(());
        }
        let copy = deeper(|| self.copy(&region::Callee { reference, function }, &args))?;
        body.spoiled.extend(copy.spoiled.iter().map(|&variable| (id, variable)));
        body.editor[id].set_bound_gradient(BoundGradient { function: copy.reference, ..gradient });
        Ok(())
    }

    /// Rewrites a call or a region. Returns false for any other node.
    fn call(
        &mut self,
        body: &mut Body<'a>,
        id: NodeId,
        inputs: &[Option<Handle<'a>>],
    ) -> Result<bool> {
        let mut node = body.editor[id].clone();
        let callees = region::functions(&node, &self.workshop.library)?;
        let (operands, first) =
            (&inputs[region::first_operand(&node)..], region::first_operand(&node));
        if callees.is_empty() || inputs[..first].iter().any(Option::is_some) {
            return Ok(false);
        }
        let copies = callees.iter().map(|callee| deeper(|| self.copy(callee, operands)));
        let copies: Vec<_> = copies.collect::<Result<_>>()?;
        body.spoiled
            .extend(copies.iter().flat_map(|copy| &copy.spoiled).map(|&variable| (id, variable)));
        let [input_types, output_types] = region::types(&node, &self.workshop.library)?;
        let output = |index: usize| {
            if !region::is_while(&node) {
                return body.either(
                    id,
                    &Vec::from_iter(copies.iter().map(|copy| copy.results[index].clone())),
                );
            }
            // A loop that swaps one variable's handle for another's is left as it is.
            let both = [operands[index].clone(), copies[1].results[index].clone()];
            if both[0] != both[1] {
                body.spoil(id, &both);
            }
            operands[index].clone()
        };
        let outputs: Handles = (0..output_types.len()).map(output).collect();
        if let Ok(mut shapes) = node.get::<Vec<Shape>>("output_shapes") {
            for (shape, handle) in shapes.iter_mut().zip(&outputs) {
                handle.iter().for_each(|handle| *shape = handle.shape.clone());
            }
            node.attrs.set("output_shapes", Attr::list(shapes));
        }
        region::set_functions(&mut node, copies.into_iter().map(|copy| copy.reference).collect());
        region::set_types(
            &mut node,
            &retyped(&input_types[first..], operands),
            &retyped(&output_types, &outputs),
        );
        body.editor[id] = node;
        body.set_outputs(id, outputs);
        Ok(true)
    }

    fn copy(&mut self, callee: &region::Callee, args: &[Option<Handle<'a>>]) -> Result<Copy<'a>> {
        let key = (callee.reference.clone(), args.to_vec());
        // This is the answer for a recursive call, and for a function whose gradient takes handles.
        let refusal = Copy {
            reference: callee.reference.clone(),
            results: vec![None; callee.function.results.len()],
            spoiled: args.iter().flatten().flat_map(|handle| handle.variables.clone()).collect(),
        };
        if self.copies.contains_key(&key)
            || self.workshop.library.gradients.contains_key(&key.0.name)
        {
            return Ok(self.copies.get(&key).cloned().unwrap_or(refusal));
        }
        self.copies.insert(key.clone(), refusal);
        let mut body =
            Body::new(Editor::of_function((*callee.function).clone(), &mut self.workshop));
        for (position, handle) in args.iter().enumerate() {
            let Some(handle) = handle else { continue };
            let function = &mut body.editor.function;
            let (arg, input) = (function.args[position], &mut function.signature.inputs[position]);
            *input = crate::ArgDef::new(&input.name, handle.ty);
            region::forget_types(&mut function.body[arg]);
            function.body[arg].attrs.set("T", handle.ty);
            body.handles.insert(arg.out(0), handle.clone());
        }
        self.rewrite(&mut body)?;
        let results = body.at(&body.editor.function.results);
        let mut function: Function = body.editor.finish();
        for (output, handle) in function.signature.outputs.iter_mut().zip(&results) {
            handle.iter().for_each(|handle| *output = crate::ArgDef::new(&output.name, handle.ty));
        }
        region::forget_argument_records(&mut function);
        let spoiled: FxHashSet<_> =
            body.spoiled.into_iter().map(|(_, variable)| variable).collect();
        let copy = Copy {
            reference: self.workshop.publish(function),
            results,
            spoiled: spoiled.into_iter().collect(),
        };
        self.copies.insert(key, copy.clone());
        Ok(copy)
    }
}

fn retyped(types: &[DataType], handles: &[Option<Handle>]) -> Vec<DataType> {
    types
        .iter()
        .zip(handles)
        .map(|(&ty, handle)| handle.as_ref().map_or(ty, |handle| handle.ty))
        .collect()
}

/// Rewrites a node that only passes handles on.
fn pass_on<'a>(body: &mut Body<'a>, id: NodeId, inputs: &[Option<Handle<'a>>], types: &[DataType]) {
    let (node, graph) = (&body.editor[id], body.editor.graph());
    let outputs = if node.is_merge() {
        let forward =
            node.inputs.iter().zip(inputs).filter(|(port, _)| !graph.is_back_edge(port.node, id));
        let choices: Handles = forward.map(|(_, handle)| handle.clone()).collect();
        vec![body.either(id, &choices)]
    } else if node.is_switch() {
        vec![inputs[0].clone(); node.get("num_outs").unwrap_or(2)]
    } else {
        inputs.to_vec()
    };
    let node = &mut body.editor[id];
    match &outputs[..] {
        _ if node.op == "IdentityN" => node.attrs.set("T", Attr::list(retyped(types, inputs))),
        [Some(handle), ..] => node.attrs.set("T", handle.ty),
        _ => return,
    }
    node.op = node.op.trim_start_matches("Ref").into();
    region::forget_types(node);
    body.set_outputs(id, outputs);
}
