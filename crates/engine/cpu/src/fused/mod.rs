//! Vector kernels for fused regions and for loops whose trips are independent.

mod conversion;
mod elementwise;
mod integers;
mod lanes;
mod launch;
mod nest;
mod reduction;
mod terms;
mod unfused;

use anabranch_ir::{Binary, Class, Inst, Op, Prim, Program, Unary};
use anabranch_plan::Target;
use anabranch_tensor::DType;

use crate::form::MAX_IN_REGISTERS;
use conversion::lane_type;
pub use lanes::{LaneLoop, Refusal};
pub use launch::NestKernel;
pub use nest::Design;
pub use unfused::Unfused;

pub const TARGET: Target = Target { small: MAX_IN_REGISTERS, supports: is_fusible };

/// Whether there is vector code for a primitive's dtypes and, if it is arithmetic, its operation.
fn is_fusible(program: &Program, inst: &Inst) -> bool {
    let (Op::Prim(prim, args), &[result]) = (&inst.op, &inst.results[..]) else { return false };
    if matches!(prim, Prim::Unary(Unary::Real | Unary::Imag) | Prim::Binary(Binary::Complex)) {
        return true;
    }
    let dtype = |value| program.ty(value).dtype().filter(|&dtype| lane_type(dtype).is_some());
    let (Some(from), Some(to)) = (args.first().and_then(|&x| dtype(x)), dtype(result)) else {
        return false;
    };
    // Lowering has put a check before each larger division.
    let is_small = program.ty(result).element_count().is_some_and(|n| n <= MAX_IN_REGISTERS);
    let is_reduced =
        matches!(from, DType::F32 | DType::F64 | DType::I32 | DType::I64 | DType::Bool);
    match prim {
        Prim::Binary(op) if is_small && op.fails_if(from).is_some() => false,
        _ if prim.is_elementwise() => {
            dtype(args[args.len() - 1]).is_some_and(|last| elementwise::has_code(prim, last))
        }
        _ if prim.info().class == Class::Movement => true,
        Prim::Iota(_) => to != DType::Bool && elementwise::has_code(&Prim::Cast(to), DType::I64),
        Prim::ArgReduce { .. } => is_reduced && to.is_integer(),
        Prim::Reduce { .. } => is_reduced,
        _ => false,
    }
}
