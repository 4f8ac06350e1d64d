//! Primitives that combine the elements along axes, in order.

use std::cmp::Ordering;

use anabranch_ir::{Binary, Reduction, Unary};
use anabranch_tensor::{DType, Dims, Result, Tensor, bail, dispatch, memory};

use crate::cast::{cast, working};
use crate::elementwise::{binary, unary};
use crate::movement::{broadcast, insert};
use crate::scalar::Scalar;
use crate::strided::{View, around};

/// The scalar that `op` gives on no elements.
fn identity(op: Reduction, dtype: DType) -> Result<Tensor> {
    // A cast to an integer saturates.
    let number = match op {
        Reduction::Sum => 0.0,
        Reduction::Max if dtype == DType::Bool => 0.0,
        Reduction::Prod => 1.0,
        Reduction::Max => f64::NEG_INFINITY,
        Reduction::Min => f64::INFINITY,
    };
    cast(Tensor::scalar(number), dtype)
}

/// The dtype of partial results. A long sum, taken in order, would lose far more than the trees
/// that other engines use.
fn running(op: Reduction, dtype: DType) -> DType {
    match (op, working(dtype)) {
        (Reduction::Sum, DType::F32) => DType::F64,
        (Reduction::Sum, DType::C64) => DType::C128,
        (_, other) => other,
    }
}

/// Reduces `x` to `kept`, which broadcasts to its dimensions.
pub fn reduce_to(op: Reduction, x: Tensor, kept: &[usize]) -> Result<Tensor> {
    let dtype = x.dtype();
    let wide = running(op, dtype);
    let mut result = broadcast(identity(op, wide)?, kept)?;
    insert(&mut result, &View::broadcast(kept, x.rank()), &cast(x, wide)?, Some(op.binary(wide)))?;
    cast(result, dtype)
}

/// Reduces each of `axes` to size 1.
pub fn reduce(op: Reduction, x: Tensor, axes: &[usize]) -> Result<Tensor> {
    let mut kept = Dims::from_slice(x.dims());
    axes.iter().for_each(|&axis| kept[axis] = 1);
    reduce_to(op, x, &kept)
}

/// The positions, as an int64 vector. As in TensorFlow, NaN never wins.
pub fn arg_reduce(op: Reduction, x: &Tensor, axis: usize) -> Result<Tensor> {
    let (shape, worst) = (around(x.dims(), axis), identity(op, x.dtype())?);
    let better = if op == Reduction::Max { Ordering::Greater } else { Ordering::Less };
    let mut positions = memory::filled(0, shape[0] * shape[2])?;
    dispatch!(x.dtype(), [bool int half float],
        T => find_best::<T>(x.data()?, shape, &worst.item()?, better, &mut positions),
        _ => bail!(Internal, "{} has no order", x.dtype()));
    Ok(Tensor::vector(positions))
}

fn find_best<T: Scalar>(
    x: &[T],
    [_, len, inner]: [usize; 3],
    worst: &T,
    better: Ordering,
    positions: &mut [i64],
) {
    for (line, position) in positions.iter_mut().enumerate() {
        let (start, mut best) = (line / inner * len * inner + line % inner, worst);
        for i in 0..len {
            if x[start + i * inner].order(best) == Some(better) {
                (best, *position) = (&x[start + i * inner], i as i64);
            }
        }
    }
}

pub fn cumulative(
    op: Reduction,
    x: Tensor,
    axis: usize,
    exclusive: bool,
    reverse: bool,
) -> Result<Tensor> {
    let (dtype, shape) = (x.dtype(), around(x.dims(), axis));
    let mut x = cast(x, running(op, dtype))?;
    let (identity, op) = (identity(op, x.dtype())?, op.binary(dtype));
    dispatch!(x.dtype(), [bool int float complex],
        T => scan::<T>(x.data_mut()?, shape, identity.item()?, op, exclusive, reverse),
        _ => bail!(Internal, "{dtype} cannot be reduced"));
    cast(x, dtype)
}

fn scan<T: Scalar + Copy>(
    x: &mut [T],
    [_, len, inner]: [usize; 3],
    identity: T,
    op: Binary,
    exclusive: bool,
    reverse: bool,
) {
    let op = T::binary(op);
    for line in 0..x.len().checked_div(len).unwrap_or(0) {
        let (start, mut total) = (line / inner * len * inner + line % inner, identity);
        for i in 0..len {
            let element = &mut x[start + inner * if reverse { len - 1 - i } else { i }];
            let before = total;
            total = op(before, *element);
            *element = if exclusive { before } else { total };
        }
    }
}

pub fn softmax(x: Tensor, log: bool) -> Result<Tensor> {
    let (dtype, dims, last) = (x.dtype(), Dims::from_slice(x.dims()), [x.rank() - 1]);
    let x = cast(x, working(dtype))?;
    let max = reduce(Reduction::Max, x.clone(), &last)?;
    let shifted = binary(Binary::Sub, x, max, &dims)?;
    let weights = unary(Unary::Exp, shifted.clone())?;
    let total = reduce(Reduction::Sum, weights.clone(), &last)?;
    let result = if log {
        binary(Binary::Sub, shifted, unary(Unary::Log, total)?, &dims)?
    } else {
        binary(Binary::Div, weights, total, &dims)?
    };
    cast(result, dtype)
}
