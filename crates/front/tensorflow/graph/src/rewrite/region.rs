//! Reads If, Case, While and call nodes, and edits their lists of operands and results.

use std::sync::Arc;

use anabranch_tensor::{Result, ensure};

use crate::{Attr, DataType, FuncRef, Function, Library, Node};

pub(super) fn is_if(node: &Node) -> bool {
    matches!(&*node.op, "If" | "StatelessIf")
}

/// Whether this is an If or a Case: its first input chooses a function for the rest.
pub(super) fn is_branching(node: &Node) -> bool {
    is_if(node) || matches!(&*node.op, "Case" | "StatelessCase")
}

pub(super) fn is_while(node: &Node) -> bool {
    matches!(&*node.op, "While" | "StatelessWhile")
}

pub(super) fn is_region(node: &Node) -> bool {
    is_region_op(&node.op)
}

pub(super) fn is_region_op(op: &str) -> bool {
    matches!(op.trim_start_matches("Stateless"), "If" | "Case" | "While")
}

/// Whether TensorFlow lowers this node before it prunes, so that of its functions only what is
/// asked for runs. Otherwise they run whole.
pub(super) fn is_marked_for_lowering(node: &Node) -> bool {
    node.attrs.get("_lower_using_switch_merge") == Some(&Attr::Bool(true))
}

/// The function that a plain call runs.
pub(super) fn callee(node: &Node, library: &Library) -> Result<Option<FuncRef>> {
    match &*node.op {
        "PartitionedCall" | "StatefulPartitionedCall" => {
            Ok(Some(node.get::<&FuncRef>("f")?.clone()))
        }
        _ => Ok(library.callee(node)),
    }
}

/// The attrs that name a region's functions: the branches in the order of a Switch's outputs, or
/// the condition and the body.
fn function_attrs(node: &Node) -> &'static [&'static str] {
    match (is_if(node), is_while(node)) {
        (true, _) => &["else_branch", "then_branch"],
        (_, true) => &["cond", "body"],
        _ => &["branches"],
    }
}

/// A function with the reference that led to it.
#[derive(Clone)]
pub(super) struct Callee {
    pub reference: FuncRef,
    pub function: Arc<Function>,
}

impl Callee {
    /// Instantiates a function that `node` calls, and checks that it takes and gives these types.
    pub fn new(
        reference: &FuncRef,
        node: &Node,
        args: &[DataType],
        results: Option<&[DataType]>,
        library: &Library,
    ) -> Result<Self> {
        let checked = || {
            let (function, name) = (library.instantiate(reference)?, &reference.name);
            let fits = |a: &[DataType], b: &[DataType]| {
                a.iter().map(|a| a.base()).eq(b.iter().map(|b| b.base()))
            };
            let (takes, gives) = (function.arg_types(), function.result_types());
            ensure!(fits(&takes, args), "function '{name}' takes {takes:?}, but is given {args:?}");
            match results {
                Some(results) => ensure!(
                    fits(&gives, results),
                    "function '{name}' gives {gives:?}, not {results:?}"
                ),
                None => ensure!(gives.len() == 1, "the condition '{name}' must give one tensor"),
            }
            Ok(Self { reference: reference.clone(), function })
        };
        checked().map_err(|error: anabranch_tensor::Error| error.at(&node.name))
    }
}

/// The types of a node's inputs and outputs.
pub(super) fn types(node: &Node, library: &Library) -> Result<[Vec<DataType>; 2]> {
    let Some(signature) = library.signature(&node.op) else { return Ok(Default::default()) };
    let blame = |error: anabranch_tensor::Error| error.at(&node.name);
    let inputs = signature.input_types(&node.attrs).map_err(blame)?;
    Ok([inputs, signature.output_types(&node.attrs).map_err(blame)?])
}

/// The functions of a call or a region: for an If, else and then; for a While, condition and body.
/// Any other node has none.
pub(super) fn functions(node: &Node, library: &Library) -> Result<Vec<Callee>> {
    let references = match callee(node, library)? {
        Some(callee) => vec![callee],
        None if !is_region(node) => return Ok(vec![]),
        None => match function_attrs(node) {
            [list] => node.get::<Vec<&FuncRef>>(list)?.into_iter().cloned().collect(),
            names => names
                .iter()
                .map(|name| node.get::<&FuncRef>(name).cloned())
                .collect::<Result<_>>()?,
        },
    };
    if references.is_empty() {
        return Err(anabranch_tensor::err!("it has no branches").at(&node.name));
    }
    let [inputs, outputs] = types(node, library)?;
    let instantiate = |(index, reference)| {
        let results = (!is_while(node) || index == 1).then_some(&outputs[..]);
        Callee::new(reference, node, &inputs[first_operand(node)..], results, library)
    };
    references.iter().enumerate().map(instantiate).collect()
}

/// The position of the first input that is passed on to the functions.
pub(super) fn first_operand(node: &Node) -> usize {
    usize::from(is_branching(node))
}

/// Replaces the functions that [`functions`] lists. A call by op name becomes a call by attr.
pub(super) fn set_functions(node: &mut Node, functions: Vec<FuncRef>) {
    if !is_region(node) && !node.op.ends_with("PartitionedCall") {
        node.op = "StatefulPartitionedCall".into();
        let private = node.attrs.iter().filter(|(name, _)| name.starts_with('_'));
        node.attrs = private.map(|(name, value)| (name, value.clone())).collect();
    }
    match if is_region(node) { function_attrs(node) } else { &["f"] } {
        ["branches"] => node.attrs.set("branches", Attr::list(functions)),
        names => {
            names.iter().zip(functions).for_each(|(name, function)| node.attrs.set(name, function))
        }
    }
}

/// Sets the types of a call's or region's operands and results, and forgets what described the old.
pub(super) fn set_types(node: &mut Node, operands: &[DataType], results: &[DataType]) {
    let list = |types: &[DataType]| Attr::list(types.iter().copied());
    if is_while(node) {
        node.attrs.set("T", list(results));
    } else {
        node.attrs.set("Tin", list(operands));
        node.attrs.set("Tout", list(results));
    }
    forget_types(node);
}

/// Drops the optional records that go by the position or type of a node's tensors.
pub(super) fn forget_types(node: &mut Node) {
    const RECORDS: [&str; 5] = [
        "_output_shapes",
        "_read_only_resource_inputs",
        "_num_original_outputs",
        "_handle_dtypes",
        "_handle_shapes",
    ];
    for name in RECORDS {
        node.attrs.remove(name);
    }
    // These fields hold the full types of the outputs.
    node.unknown.clear();
}

/// The same for a function's arguments.
pub(super) fn forget_argument_records(function: &mut Function) {
    function.attrs.remove("_input_shapes");
    // These fields number the resource arguments.
    function.unknown.clear();
}

/// The loop variables that a body returns as it got them.
pub(super) fn invariants(body: &Function) -> Vec<bool> {
    let is_invariant = |(&arg, &(mut port)): (&crate::NodeId, &crate::Port)| {
        let is_copy = |node: &Node| node.op == "Identity" && node.gradient_override().is_none();
        while is_copy(&body.body[port.node]) {
            let Some(&source) = body.body[port.node].inputs.first() else { break };
            port = source;
        }
        port.node == arg
    };
    body.args.iter().zip(&body.results).map(is_invariant).collect()
}
