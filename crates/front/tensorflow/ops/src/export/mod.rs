//! From a program back to a graph in functional form, which stock TensorFlow runs.
//!
//! Regions become library functions that take their captures as arguments, lists become
//! TensorLists, and a tensor of unknown type travels inside an Optional. Results and the order of
//! effects are preserved; a failure becomes an Assert, so its code is always `InvalidArgument`.

mod body;
mod control;
mod dtypes;
mod gradients;
mod kernels;
mod lists;
mod lower;
mod prims;

use anabranch_graph::{DataType, FuncRef, Function, Graph, Library, NodeId, Port};
use anabranch_ir::{Effects, FunctionId, Origin, Program};
use anabranch_tensor::Result;
use rustc_hash::FxHashMap;

pub use gradients::{GRADIENT_OP, check_gradient, export_gradients};

use self::body::{Body, Edge};
use self::lists::Lists;

/// The nodes that stand for a program's entry.
pub struct Exported {
    pub results: Vec<Port>,
    /// Each node that touches state or must run even if its results are unused, in order.
    pub effects: Vec<(NodeId, Effects, Origin)>,
}

/// Adds the entry of `program` to `graph` under the name `scope`, and its functions to `library`.
/// `args` are its parameters, and `results` the types that are wanted of its results.
pub fn export(
    program: &Program,
    (graph, library): (&mut Graph, &mut Library),
    scope: &str,
    args: &[(Port, DataType)],
    results: &[DataType],
) -> Result<Exported> {
    let program = kernels::lower_kernels(&anabranch_transform::expand_keeping_markers(program)?)?;
    let program = &lower::lower(&program)?;
    let (lists, functions) = (Lists::settle(program), FxHashMap::default());
    let mut exporter = Exporter { program, library, lists, functions };
    let function = Function { body: std::mem::take(graph), ..Function::default() };
    let (mut body, main) =
        (Body::new(&mut exporter, function, format!("{scope}/")), program.main());
    for (&param, &(port, ty)) in main.body.params.iter().zip(args) {
        body.bind(param, Edge::plain(port, ty));
    }
    let results = body.insts(&main.body).and_then(|()| {
        let wanted = main.body.results.iter().zip(results);
        wanted.map(|(&result, &ty)| Ok(body.unboxed(result, ty)?.port)).collect()
    });
    *graph = body.function.body;
    Ok(Exported { results: results?, effects: body.effects })
}

/// What the bodies of one program share.
struct Exporter<'a> {
    program: &'a Program,
    library: &'a mut Library,
    lists: Lists<'a>,
    functions: FxHashMap<FunctionId, FuncRef>,
}
