//! The ops of XLA that hold a function on scalars, which becomes a region of the operation.

use std::sync::Arc;

use anabranch_graph::{Function, Library, Node, Port};
use anabranch_ir::Values;
use anabranch_stablehlo::{Attr, Block, Id, Operation};
use anabranch_tensor::{DType, Result, Shape, Tensor, bail, err};
use rustc_hash::FxHashMap;

use super::{Draft, of_dtype};
use crate::Context;
use crate::formula::{NodeSite, Term};

/// The attrs in which these ops name their functions, in the order of the regions.
pub(crate) const REGION_ATTRS: [&str; 6] =
    ["reducer", "computation", "update_computation", "comparator", "select", "scatter"];

/// The translation of a node whose functions are these.
pub(crate) fn translate(
    cx: &mut Context,
    functions: &[Arc<Function>],
    library: &Library,
) -> Result<Values> {
    let regions = functions.iter().map(|it| region(it, library)).collect::<Result<Vec<_>>>()?;
    crate::formula::build(cx, |s| with_regions(s, regions))
}

fn with_regions(s: NodeSite, regions: Vec<Block>) -> Result<Vec<Term>> {
    let (draft, mut args) = (|name| Draft::new(s, name), s.all_inputs());
    let draft = match s.node().op.as_str() {
        "XlaReduceWindow" => {
            args.truncate(2);
            let names = [
                "window_dimensions",
                "window_strides",
                "base_dilations",
                "window_dilations",
                "padding",
            ];
            draft("reduce_window")?.with_inputs(2, &names)?
        }
        "XlaSelectAndScatter" => {
            args = [0, 4, 5].map(|at| s.input(at)).into();
            let names = ["window_dimensions", "window_strides", "padding"];
            draft("select_and_scatter")?.with_inputs(1, &names)?
        }
        "XlaScatter" => draft("scatter")?.with_dimension_numbers(&[
            "update_window_dims",
            "inserted_window_dims",
            "scatter_dims_to_operand_dims",
            "index_vector_dim",
            "input_batching_dims",
            "scatter_indices_batching_dims",
        ])?,
        "XlaVariadicSort" => {
            let axis = args.pop().ok_or_else(|| err!("the dimension is missing"))?.known_int()?;
            draft("sort")?.with("dimension", Attr::Int(axis))
        }
        _ => draft("reduce")?
            .with("dimensions", Attr::ints(s.attr::<Vec<i64>>("dimensions_to_reduce")?)),
    };
    draft.with_regions(regions).apply(&args)
}

/// In the order of StableHLO's numbers for them.
const COMPARISONS: [&str; 6] =
    ["Equal", "NotEqual", "GreaterEqual", "Greater", "LessEqual", "Less"];

/// The comparator of operands of these dtypes that puts the first in total order.
pub(super) fn ascending(dtypes: &[DType]) -> Block {
    let scalar = |dtype| of_dtype(dtype, Shape::scalar());
    let params = Vec::from_iter(dtypes.iter().flat_map(|&it| [it; 2]).map(scalar).enumerate());
    let attrs = [("comparison_direction", 5), ("compare_type", 2)];
    let less = Operation {
        name: "compare".into(),
        operands: vec![0, 1],
        results: vec![(params.len(), scalar(DType::Bool))],
        attrs: attrs.map(|(name, case)| (name.into(), Attr::Int(case))).into(),
        regions: vec![],
    };
    Block { results: vec![params.len()], params, operations: vec![less] }
}

fn region(function: &Function, library: &Library) -> Result<Block> {
    let (graph, mut block) = (&function.body, Block::default());
    let mut ids = FxHashMap::<Port, Id>::default();
    let scalar = |port: Port| -> Result<_> {
        let ty = graph.port_type(port, library);
        let ty = ty.ok_or_else(|| err!("'{}' has no type", graph[port.node].name))?;
        Ok(of_dtype(ty.to_dtype()?, Shape::scalar()))
    };
    let id_of = |ids: &FxHashMap<Port, Id>, port: &Port| {
        ids.get(port).copied().ok_or_else(|| err!("'{}' has no value", graph[port.node].name))
    };
    for arg in &function.args {
        block.params.push((arg.index(), scalar(arg.out(0))?));
        ids.insert(arg.out(0), arg.index());
    }
    for id in graph.topological_order()? {
        let node = &graph[id];
        let operands =
            node.inputs.iter().map(|port| id_of(&ids, port)).collect::<Result<Vec<_>>>()?;
        match node.op.as_str() {
            "_Arg" | "NoOp" => {}
            "Identity" | "IdentityN" | "StopGradient" => {
                ids.extend(operands.into_iter().enumerate().map(|(at, same)| (id.out(at), same)));
            }
            _ => {
                let results = vec![(id.index(), scalar(id.out(0))?)];
                block.operations.push(Operation { operands, results, ..operation(node)? });
                ids.insert(id.out(0), id.index());
            }
        }
    }
    block.results = function.results.iter().map(|port| id_of(&ids, port)).collect::<Result<_>>()?;
    Ok(block)
}

/// The name and the attributes of the operation that an elementwise node is.
fn operation(node: &Node) -> Result<Operation> {
    let mut attrs = vec![];
    let name = match node.op.as_str() {
        "Const" => {
            attrs.push(("value".into(), Attr::Tensor(node.get::<Tensor>("value")?)));
            "constant"
        }
        op if let Some(direction) = COMPARISONS.iter().position(|&it| it == op) => {
            attrs.push(("comparison_direction".into(), Attr::Int(direction as i64)));
            "compare"
        }
        "Add" | "AddV2" => "add",
        "Sub" => "subtract",
        "Mul" => "multiply",
        "RealDiv" => "divide",
        "Maximum" => "maximum",
        "Minimum" => "minimum",
        "Neg" => "negate",
        "Abs" => "abs",
        "Exp" => "exponential",
        "Log" => "log",
        "Log1p" => "log_plus_one",
        "Real" => "real",
        "Imag" => "imag",
        "LogicalAnd" | "BitwiseAnd" => "and",
        "LogicalOr" | "BitwiseOr" => "or",
        "BitwiseXor" => "xor",
        "LogicalNot" | "Invert" => "not",
        "Select" | "SelectV2" => "select",
        "Cast" => "convert",
        "Bitcast" => "bitcast_convert",
        op => bail!(Unimplemented, "{op} ('{}') is not supported in such a function", node.name),
    };
    Ok(Operation { name: name.into(), attrs, ..Operation::default() })
}
