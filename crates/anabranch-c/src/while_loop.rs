//! Loops. The caller builds the condition and the body in graphs of their own, which become the two
//! functions of a While node.

use std::ffi::{c_char, c_int};

use anabranch_graph::{Attr, DataType, FuncRef, Library, Node, NodeId, Port};
use anabranch_tensor::{Result, ensure, err};

use crate::function::{Part, add_function, append_hash, merged};
use crate::graph::{TF_DeleteGraph, TF_Graph, TF_NewGraph, TF_Output, ancestors};
use crate::pointers::{delete, fill, items, text};
use crate::status::{TF_Status, guard};

/// A loop being built. The caller sets `cond_output`, `body_outputs` and `name`.
#[repr(C)]
#[derive(Default)]
pub struct TF_WhileParams {
    /// The number of loop variables, and so the length of each array here.
    pub ninputs: c_int,
    pub cond_graph: *mut TF_Graph,
    /// The loop variables, in `cond_graph`.
    pub cond_inputs: *const TF_Output,
    /// A boolean scalar of `cond_graph`: whether to make another trip.
    pub cond_output: TF_Output,
    pub body_graph: *mut TF_Graph,
    /// The loop variables, in `body_graph`.
    pub body_inputs: *const TF_Output,
    /// Their next values, in `body_graph`.
    pub body_outputs: *mut TF_Output,
    /// The prefix of the loop's operations.
    pub name: *const c_char,
}

fn leak(outputs: Vec<TF_Output>) -> *mut TF_Output {
    Box::into_raw(outputs.into_boxed_slice()).cast()
}

/// A graph that starts with a placeholder for each loop variable, and those placeholders.
unsafe fn subgraph(
    library: &Library,
    types: &[DataType],
) -> Result<(*mut TF_Graph, *mut TF_Output)> {
    let graph = TF_NewGraph();
    let mut state = (*graph).lock();
    let ids: Vec<_> = state.extend(|module| {
        module.library = library.clone();
        let placeholder =
            |&dtype| Node::new("loop_variable", "Placeholder", []).with("dtype", dtype);
        Ok(types.iter().map(|dtype| module.graph.add_unique(placeholder(dtype))).collect())
    })?;
    Ok((graph, leak(ids.into_iter().map(|id| state.output(id.out(0))).collect())))
}

/// Begins a loop whose variables start as `inputs`. If this succeeds, TF_FinishWhile or TF_AbortWhile
/// must follow. `graph` may be the condition or the body of another loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewWhile(
    graph: *mut TF_Graph,
    inputs: *const TF_Output,
    ninputs: c_int,
    status: Option<&mut TF_Status>,
) -> TF_WhileParams {
    guard(status, || {
        let state = (*graph).lock();
        let (module, ports) = (state.module(), state.ports(items(inputs, ninputs))?);
        ensure!(!ports.is_empty(), "a loop needs at least one input");
        let types =
            ports.iter().map(|&port| Some(module.graph.port_type(port, &module.library)?.base()));
        let types: Vec<_> =
            types.collect::<Option<_>>().ok_or_else(|| err!("an input's type is unknown"))?;
        let (cond_graph, cond_inputs) = subgraph(&module.library, &types)?;
        let (body_graph, body_inputs) = subgraph(&module.library, &types)?;
        let body_outputs = leak(vec![TF_Output::default(); ports.len()]);
        (*cond_graph).lock().parent = Some((TF_Graph::share(graph), ports));
        Ok(TF_WhileParams {
            ninputs,
            cond_graph,
            cond_inputs,
            body_graph,
            body_inputs,
            body_outputs,
            ..TF_WhileParams::default()
        })
    })
}

/// Adds to `library` the function from the loop variables to `outputs`, and gives its result types.
unsafe fn add_region(
    library: &mut Library,
    graph: &TF_Graph,
    name: &str,
    variables: usize,
    outputs: &[TF_Output],
) -> Result<(FuncRef, Vec<DataType>)> {
    let state = graph.lock();
    let (module, outputs) = (state.module(), &state.ports(outputs)?);
    let inputs: Vec<_> = module.graph.ids().take(variables).map(|id| id.out(0)).collect();
    let is_needed = ancestors(module, outputs.iter().map(|port| port.node), |_| false);
    let nodes = module.graph.ids().skip(variables).filter(|id| is_needed[id.index()]).collect();
    let function =
        Part { nodes, inputs: &inputs, outputs, control_outputs: &[] }.to_function(module, name)?;
    let mut def = function.to_def(&module.library)?;
    append_hash(&mut def);
    *library = merged(library, &module.library)?;
    add_function(library, &def)?;
    Ok((FuncRef::new(def.signature.name), function.result_types()))
}

unsafe fn finish(params: &TF_WhileParams) -> Result<Vec<TF_Output>> {
    let parent = params.cond_graph.as_ref().and_then(|graph| graph.lock().parent.take());
    let (parent, inputs): (_, Vec<Port>) =
        parent.ok_or_else(|| err!("TF_NewWhile did not make this loop"))?;
    ensure!(!params.name.is_null(), "the loop's name is not set");
    let (name, count, mut state) = (text(params.name), inputs.len(), parent.lock());
    let exits: Vec<NodeId> = state.extend(|module| {
        let mut library = module.library.clone();
        let cond = add_region(
            &mut library,
            &*params.cond_graph,
            "while_cond",
            count,
            &[params.cond_output],
        );
        let (cond, decision) = cond.map_err(|error| error.about("cond_output").at(&*name))?;
        let body = add_region(
            &mut library,
            &*params.body_graph,
            "while_body",
            count,
            items(params.body_outputs, count),
        );
        let (body, types) = body.map_err(|error| error.about("body_outputs").at(&*name))?;
        ensure!(
            decision == [DataType::BOOL],
            "the condition of '{name}' is {}, not bool",
            decision[0]
        );
        let wanted = library.instantiate(&body)?.arg_types();
        ensure!(types == wanted, "the body of '{name}' turns {wanted:?} into {types:?}");

        module.library = library;
        let node = Node::new(&*name, "While", inputs).with("T", Attr::list(types.clone()));
        let id = module.graph.add_unique(node.with("cond", cond).with("body", body));
        let scope = module.graph[id].name.clone();
        let exit = |(index, dtype)| {
            Node::new(format!("{scope}/Exit"), "Identity", [id.out(index)]).with("T", dtype)
        };
        Ok(types.into_iter().enumerate().map(|it| module.graph.add_unique(exit(it))).collect())
    })?;
    Ok(exits.into_iter().map(|id| state.output(id.out(0))).collect())
}

/// Adds the loop to its graph, and writes the variables' final values to `outputs`. Whether or not
/// it succeeds, this frees what `params` points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishWhile(
    params: &TF_WhileParams,
    status: Option<&mut TF_Status>,
    outputs: *mut TF_Output,
) {
    fill(outputs, params.ninputs, guard(status, || finish(params)));
    TF_AbortWhile(params);
}

/// Frees what `params` points to, without adding a loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AbortWhile(params: &TF_WhileParams) {
    TF_DeleteGraph(params.cond_graph);
    TF_DeleteGraph(params.body_graph);
    for array in [params.cond_inputs.cast_mut(), params.body_inputs.cast_mut(), params.body_outputs]
    {
        delete(std::ptr::slice_from_raw_parts_mut(array, params.ninputs as usize));
    }
}
