//! Vector kernels for fused regions and for loops whose trips are independent.

mod elementwise;
mod lanes;
mod launch;
mod nest;
mod reduction;
mod terms;
mod unfused;

use anabranch_ir::{Class, Inst, Op, Prim, Program};
use anabranch_plan::Target;
use anabranch_tensor::DType;

use crate::form::MAX_IN_REGISTERS;
pub use elementwise::calls_for_each_lane;
use elementwise::lane_type;
pub use lanes::{LaneLoop, Refusal};
pub use launch::NestKernel;
pub use nest::Design;
pub use unfused::Unfused;

pub const TARGET: Target = Target { small: MAX_IN_REGISTERS, supports: is_fusible };

fn is_fusible(program: &Program, inst: &Inst) -> bool {
    let Op::Prim(prim, args) = &inst.op else { return false };
    let positive = |tensor: &anabranch_tensor::Tensor| {
        tensor.to_i64s().is_ok_and(|all| all.iter().all(|&n| n > 0))
    };
    let dtype = args.first().and_then(|&x| program.ty(x).dtype());
    let may_trap = matches!((prim, dtype), (Prim::Binary(op), Some(it)) if op.fails_if(it).is_some())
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
        _ if prim.is_elementwise() => {
            dtype(args[args.len() - 1]).is_some_and(|last| elementwise::has_code(prim, last))
        }
        _ if prim.info().class == Class::Movement => true,
        _ if from == DType::U8 || to == DType::U8 => false,
        Prim::Iota(_) => to != DType::Bool,
        Prim::ArgReduce { .. } => to.is_integer(),
        Prim::Reduce { .. } => true,
        _ => false,
    }
}
