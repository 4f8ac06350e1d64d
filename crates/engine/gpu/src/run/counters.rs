//! Arithmetic on counters and flags that the host has. The interpreter would take longer over
//! these than a dispatch takes to record.

use anabranch_ir::{Binary, Compare, Prim};
use anabranch_tensor::{DType, Tensor};

use super::value::Val;

/// The result of `prim`, if it is one of the usual steps on scalars that the host has.
pub fn step(prim: &Prim, args: &[Val]) -> Option<Val> {
    let scalar = |position: usize| match args.get(position)? {
        Val::Array(array) if array.dims().is_empty() => Some((array.integer()?, array.dtype())),
        _ => None,
    };
    let (x, dtype) = scalar(0)?;
    let (result, dtype) = match *prim {
        Prim::Cast(to) => (x, to),
        Prim::Binary(op) => (binary(op, x, scalar(1)?.0)?, dtype),
        Prim::Compare(op) => (compare(op, x, scalar(1)?.0).into(), DType::Bool),
        _ => return None,
    };
    let tensor = match dtype {
        DType::Bool => Tensor::scalar(result != 0),
        DType::I32 => Tensor::scalar(result as i32),
        DType::I64 => Tensor::scalar(result),
        _ => return None,
    };
    Some(Val::Array(tensor.into()))
}

fn binary(op: Binary, x: i64, y: i64) -> Option<i64> {
    Some(match op {
        Binary::Add => x.wrapping_add(y),
        Binary::Sub => x.wrapping_sub(y),
        Binary::Mul => x.wrapping_mul(y),
        Binary::Max => x.max(y),
        Binary::Min => x.min(y),
        Binary::And => x & y,
        Binary::Or => x | y,
        _ => return None,
    })
}

fn compare(op: Compare, x: i64, y: i64) -> bool {
    match op {
        Compare::Eq => x == y,
        Compare::Ne => x != y,
        Compare::Lt => x < y,
        Compare::Le => x <= y,
        Compare::Gt => x > y,
        Compare::Ge => x >= y,
    }
}
