//! The ops that the importer itself handles, and the functions that each of them runs.

use std::sync::Arc;

use anabranch_graph::{DataType, FuncRef, Function, Library, Node};
use anabranch_tensor::{Result, ensure};

use crate::families::datasets::function_attr;
use crate::families::xla::REGION_ATTRS;
use crate::registry::{self, Op, Translation, structural};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Structure {
    If,
    Case,
    While,
    For,
    Call,
    SymbolicGradient,
    Gradient,
    Dataflow,
    /// An op of `tf.data` that runs a function.
    Dataset,
    /// An op of XLA that holds functions on scalars.
    Xla,
    Variable,
    Undefined,
}

pub(crate) const OPS: &[Op] = &[
    structural("If", Structure::If),
    structural("StatelessIf", Structure::If),
    structural("Case", Structure::Case),
    structural("StatelessCase", Structure::Case),
    structural("While", Structure::While),
    structural("StatelessWhile", Structure::While),
    structural("For", Structure::For),
    structural("PartitionedCall", Structure::Call),
    structural("StatefulPartitionedCall", Structure::Call),
    structural("RemoteCall", Structure::Call),
    structural("BatchFunction", Structure::Call),
    structural("SymbolicGradient", Structure::SymbolicGradient),
    structural("_AnabranchGradient", Structure::Gradient),
    structural("_Dataflow", Structure::Dataflow),
    structural("_Undefined", Structure::Undefined),
];

pub(super) fn structure(node: &Node, library: &Library) -> Option<Structure> {
    match registry::find(&node.op).map(|op| op.translation) {
        _ if library.contains(&node.op) => Some(Structure::Call),
        Some(Translation::Structural(structure)) => Some(structure),
        _ => None,
    }
}

/// The functions that `node` runs, checked against its types: the branches in the order of their
/// selector, a loop's test and body, or the one that is called or differentiated.
pub(super) fn callees(
    node: &Node,
    structure: Structure,
    library: &Library,
) -> Result<Vec<Arc<Function>>> {
    let types = |attr| node.get::<Vec<DataType>>(attr);
    let checked = |function: &FuncRef, args: &[DataType], results: Option<&[DataType]>| {
        let function = library.instantiate(function)?;
        agree(&function, "takes", &function.arg_types(), args)?;
        results
            .map(|types| agree(&function, "gives", &function.result_types(), types))
            .transpose()?;
        Ok(function)
    };
    let alike = |functions: Vec<&FuncRef>| {
        // A request is a batch of its own, so a BatchFunction is a call.
        let captured = node.get_opt::<Vec<DataType>>("Tcaptured")?.unwrap_or_default();
        let (args, results) = ([types("Tin")?, captured].concat(), types("Tout")?);
        ensure!(!functions.is_empty(), "there is no branch to take");
        functions.into_iter().map(|function| checked(function, &args, Some(&results))).collect()
    };
    match structure {
        Structure::If => alike(vec![node.get("else_branch")?, node.get("then_branch")?]),
        Structure::Case => alike(node.get("branches")?),
        Structure::Call => match library.callee(node) {
            Some(function) => Ok(vec![library.instantiate(&function)?]),
            None => {
                let executor = node.get_opt("executor_type")?.unwrap_or("");
                let is_known = ["", "DEFAULT", "SINGLE_THREADED_EXECUTOR"].contains(&executor);
                ensure!(is_known, NotFound, "there is no executor '{executor}'");
                alike(vec![node.get("f")?])
            }
        },
        Structure::Dataset => Ok(vec![library.instantiate(node.get(function_attr(&node.op))?)?]),
        Structure::Xla => {
            let named = REGION_ATTRS.iter().filter_map(|attr| node.get(attr).ok());
            named.map(|function| library.instantiate(function)).collect()
        }
        Structure::While => {
            let carried = types("T")?;
            let cond = checked(node.get("cond")?, &carried, None)?;
            let count = cond.results.len();
            ensure!(count == 1, "the test '{}' must give one value, not {count}", cond.name());
            Ok(vec![cond, checked(node.get("body")?, &carried, Some(&carried))?])
        }
        Structure::For => {
            let carried = types("T")?;
            let args = [&[DataType::I32], &carried[..]].concat();
            Ok(vec![checked(node.get("body")?, &args, Some(&carried))?])
        }
        Structure::SymbolicGradient => {
            let function: &FuncRef = node.get("f")?;
            let is_op =
                !library.contains(&function.name) && library.signature(&function.name).is_some();
            if is_op { Ok(vec![]) } else { Ok(vec![library.instantiate(function)?]) }
        }
        Structure::Gradient | Structure::Dataflow | Structure::Variable | Structure::Undefined => {
            Ok(vec![])
        }
    }
}

fn agree(function: &Function, verb: &str, has: &[DataType], needed: &[DataType]) -> Result<()> {
    let same = has.iter().map(|ty| ty.base()).eq(needed.iter().map(|ty| ty.base()));
    ensure!(same, "function '{}' {verb} {has:?}, where {needed:?} is needed", function.name());
    Ok(())
}

/// The gradient function that the library names for what `node` calls or differentiates.
pub(super) fn library_gradient(node: &Node, library: &Library) -> Result<Option<Arc<Function>>> {
    let function = library.callee(node).map_or_else(|| node.get::<&FuncRef>("f").cloned(), Ok)?;
    let name = library.gradients.get(&function.name).filter(|name| library.contains(name));
    name.map(|name| library.instantiate(&FuncRef { name: name.clone(), attrs: function.attrs }))
        .transpose()
}
