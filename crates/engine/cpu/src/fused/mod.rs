//! Vector kernels for fused regions and for loops whose trips are independent.

mod elementwise;
mod lanes;
mod launch;
mod nest;
mod reduction;
mod terms;
mod unfused;

use anabranch_ir::{Binary, Inst, Op, Prim, Program};
use anabranch_plan::Target;
use anabranch_tensor::DType;

use crate::form::MAX_IN_REGISTERS;
use elementwise::lane_type;
pub use lanes::LaneLoop;
pub use launch::NestKernel;
pub use nest::Design;
pub use unfused::Unfused;

pub const TARGET: Target = Target { small: MAX_IN_REGISTERS, supports: is_fusible };

fn is_fusible(program: &Program, inst: &Inst) -> bool {
    let Op::Prim(prim, args) = &inst.op else { return false };
    let positive = |tensor: &anabranch_tensor::Tensor| {
        tensor.to_i64s().is_ok_and(|all| all.iter().all(|&n| n > 0))
    };
    let may_trap = program.ty(args[0]).dtype().is_some_and(DType::is_integer)
        && matches!(prim, Prim::Binary(op) if elementwise::divides(*op))
        && !program.constant(args[1]).is_some_and(positive);
    has_lanes(program, inst) && !may_trap
}

/// Whether there is vector code for a primitive's dtypes and, if it is arithmetic, its operation.
fn has_lanes(program: &Program, inst: &Inst) -> bool {
    let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return false };
    let dtype = |value| program.ty(value).dtype().filter(|&dtype| lane_type(dtype).is_some());
    let (Some(from), Some(to)) = (args.first().and_then(|&x| dtype(x)), dtype(result)) else {
        return false;
    };
    match prim {
        // Bytes are widened as they are loaded, so they can be moved and read but not computed.
        Prim::Cast(_) | Prim::Compare(_) => to != DType::U8,
        Prim::Reshape | Prim::Broadcast | Prim::Transpose(_) | Prim::Slice { .. } => true,
        Prim::Pad { .. } | Prim::Concat { .. } | Prim::Gather(_) => true,
        _ if from == DType::U8 || to == DType::U8 => false,
        Prim::Binary(Binary::Pow) => from.is_float(),
        Prim::Iota(_) => to != DType::Bool,
        Prim::ArgReduce { .. } => to.is_integer(),
        Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Select
        | Prim::Bitcast(_)
        | Prim::Reduce { .. } => true,
        _ => false,
    }
}
