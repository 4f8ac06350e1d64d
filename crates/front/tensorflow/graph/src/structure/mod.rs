//! Turns one body in dataflow form into functional form, in five steps:
//!
//! 1. `recover` finds the condition under which each node is live, as a [`scopes::Scope`], and
//!    writes a flat [`program::Program`] with no dead tensors in it.
//! 2. `schedule` groups the nodes of each condition into as few branches as have no cycle.
//! 3. `arrays` threads TensorArrays and Stacks through the branches and loops as lists.
//! 4. `tidy` passes values between branches, and drops the plumbing that nothing uses.
//! 5. `outline` makes a function of each region.
//!
//! Nodes keep their names, devices, attrs and order of effects.

mod arrays;
mod outline;
mod program;
mod recover;
mod schedule;
mod scopes;
mod tidy;
mod variables;

use std::collections::BTreeMap;

use anabranch_tensor::{Error, Result};
use rustc_hash::FxHashSet;

use self::recover::{Failure, Recovery};
use crate::node::is_dataflow_op;
use crate::{Attr, Function, Graph, Library, Node, NodeId};

/// Who will run the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Client {
    /// Knows our own ops, and runs every node in order.
    Importer,
    /// Needs stock ops, and prunes the graph anew for each run.
    TensorFlow,
}

/// Nodes whose names must survive outside control flow, with the outputs that were asked for.
pub(crate) type Pins = BTreeMap<NodeId, Vec<usize>>;

#[derive(Clone)]
pub(crate) struct Request {
    pub client: Client,
    pub is_main: bool,
    pub pins: Pins,
    /// Nodes that may yet be fed, so say nothing about a predicate's value.
    pub feedable: FxHashSet<NodeId>,
}

impl Request {
    pub fn new(client: Client) -> Self {
        Self { client, is_main: false, pins: Pins::new(), feedable: FxHashSet::default() }
    }
}

/// Whether a body with this op in it has to be rewritten.
pub(crate) fn is_rewritten(op: &str) -> bool {
    is_dataflow_op(op) || arrays::is_creator(op)
}

pub(crate) fn is_needed(body: &Graph) -> bool {
    body.nodes().iter().any(|node| is_rewritten(&node.op))
}

/// Where a node is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// In no branch and no loop.
    Outside,
    /// After a Merge that may have no live input.
    Merged,
    Inside,
}

pub(crate) fn places(graph: &Graph, library: &Library, request: &Request) -> Result<Vec<Place>> {
    if !is_needed(graph) {
        return Ok(vec![Place::Outside; graph.len()]);
    }
    Ok(Recovery::run(graph, &[], library, request)?.places())
}

/// The function in functional form. Its branches and loop bodies are added to `library`.
pub(crate) fn structure(
    function: &Function,
    library: &mut Library,
    request: &Request,
) -> Result<Function> {
    let converted = match request.client {
        Client::TensorFlow => variables::convert(function, library, request)?,
        Client::Importer => None,
    };
    let function = converted.as_ref().unwrap_or(function);
    let recovered = Recovery::run(&function.body, &function.results, library, request)
        .and_then(|r| r.finish(function));
    let mut program = match recovered {
        Err(Failure::Unstructured(why)) if request.client == Client::Importer => {
            return Ok(wrap_whole(function, library, &why));
        }
        other => other?,
    };
    schedule::schedule(&mut program);
    arrays::convert(&mut program, request)?;
    tidy::tidy(&mut program, request.client)?;
    let (structured, regions) = outline::outline(program, function, request)?;
    regions.into_iter().for_each(|region| library.add(region));
    Ok(structured)
}

/// A function that leaves all the work of `function` to the dataflow executor.
fn wrap_whole(function: &Function, library: &mut Library, why: &Error) -> Function {
    let mut inner = function.clone();
    inner.signature.name = format!("{}_dataflow", function.name());
    let mut outer = Function { signature: function.signature.clone(), ..Function::default() };
    outer.args = function
        .args
        .iter()
        .map(|&arg| outer.body.add_unique(function.body[arg].clone()))
        .collect();
    let inputs: Vec<_> = outer.args.iter().map(|arg| arg.out(0)).collect();
    let call = dataflow_call(Node::new("dataflow", "", inputs), &inner, why)
        .with("f", library.add_unique(inner));
    let call = outer.body.add_unique(call);
    outer.results = (0..function.results.len()).map(|index| call.out(index)).collect();
    outer.signature.control_outputs.clear();
    outer.add_control_result(call);
    outer
}

/// Makes `node` a `_Dataflow` that fits `function`.
fn dataflow_call(node: Node, function: &Function, why: &Error) -> Node {
    Node { op: "_Dataflow".into(), ..node }
        .with("Tin", Attr::list(function.arg_types()))
        .with("Tout", Attr::list(function.result_types()))
        .with("reason", why.to_string())
}

/// Runs one level of a walk over nested regions, on a new stack if this one is nearly full.
fn descend<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, level)
}
