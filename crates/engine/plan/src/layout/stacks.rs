//! Products and picks on a stack of tiny tensors, as elementwise work with the stack's axes last.

use anabranch_ir::{Builder, Compare, Prim, Reduction, Value};
use anabranch_tensor::{Dims, Result, bail};

use super::{dims, restored, stored};

/// The order that puts the first `batch` of `rank` axes last.
fn batch_last(batch: usize, rank: usize) -> Dims {
    (batch..rank).chain(0..batch).collect()
}

/// A matrix product whose result has `rank` axes.
pub fn multiply(b: &mut Builder, prim: &Prim, args: &[Value], rank: usize) -> Result<Value> {
    let Prim::MatMul { transpose_a, transpose_b } = *prim else { bail!(Internal, "not a product") };
    let mut factor = |x: Value, is_transposed: bool, lacking: usize| {
        let mut order = batch_last(rank - 2, rank);
        order.swap(0, usize::from(is_transposed));
        let x = stored(b, x, &order)?;
        b.expand_dims(x, &[lacking])
    };
    let (left, right) = (factor(args[0], transpose_a, 2)?, factor(args[1], transpose_b, 0)?);
    let products = b.mul(left, right)?;
    let sums = b.reduce(Reduction::Sum, products, &[1])?;
    restored(b, sums, &batch_last(rank - 2, rank))
}

/// A lenient gather, or a scatter of one position for each example, with a result of dimensions `to`.
pub fn select(b: &mut Builder, prim: &Prim, args: &[Value], to: &[usize]) -> Result<Value> {
    let (Prim::Gather(indexing) | Prim::Scatter(indexing, _)) = prim else {
        bail!(Internal, "not a pick")
    };
    let (from, batch) = (dims(b, args[0])?, indexing.batch_dims);
    let (order, axis) = (batch_last(batch, from.len()), indexing.axis - batch);
    let picks = dims(b, args[1])?;
    let (x, index) =
        (stored(b, args[0], &order)?, stored(b, args[1], &batch_last(batch, picks.len()))?);
    let (len, dtype) = (from[indexing.axis], b.dtype(index)?);
    if let Prim::Scatter(_, combine) = prim {
        let updates = stored(b, args[2], &batch_last(batch, dims(b, args[2])?.len()))?;
        let mut part = dims(b, x)?;
        part[axis] = 1;
        let updates = b.reshape_to(updates, &part)?;
        let new = combine.binary().map_or(Ok(updates), |op| b.binary(op, x, updates))?;
        let (count, mut column) = (b.int(len as i64), Dims::from_elem(1, from.len()));
        column[axis] = len;
        let positions = b.prim(Prim::Iota(dtype), &[count])?;
        let positions = b.reshape_to(positions, &column)?;
        let index = b.reshape_to(index, &from[..batch])?;
        let is_picked = b.compare(Compare::Eq, positions, index)?;
        let result = b.select(is_picked, new, x)?;
        return restored(b, result, &order);
    }
    // The result has the axes of the picks in place of the one picked from.
    let after = from.len() - indexing.axis - 1;
    let index = b.expand_dims(index, &Vec::from_iter((picks.len() - batch..).take(after)))?;
    let mut picked = b.number_like(x, 0.0)?;
    for position in 0..len {
        let (at, number) = (b.int(position as i64), b.number(dtype, position as f64)?);
        let (row, is_picked) = (b.gather(x, at, axis)?, b.compare(Compare::Eq, index, number)?);
        let row = b.expand_dims(row, &Vec::from_iter((axis..).take(picks.len() - batch)))?;
        picked = b.select(is_picked, row, picked)?;
    }
    restored(b, picked, &batch_last(batch, to.len()))
}
