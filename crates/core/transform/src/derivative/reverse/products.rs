//! The reverse rules of running and scattered products.
//!
//! The derivative by one factor is the product of the others. Dividing the whole by that factor is
//! quick, but not at a zero. Putting a 1 in the zero's place is no cure: it hides the zero from the
//! next derivative. So where there are zeros, these rules only multiply.

use anabranch_ir::Compare::{Eq, Gt, Lt};
use anabranch_ir::{Builder, Combine, Indexing, LoopPart, Prim, Reduction, Unary, Value, Values};
use anabranch_tensor::{DType, Dims, Result};

use super::rules::Scan;
use crate::derivative::expr::{of, select};

/// A product of more zeros than this has no derivative but zero, up to this order.
const MAX_ZEROS: i64 = 32;

/// The cotangent of `x`, given that of its running product.
pub fn running_product(b: &mut Builder, scan: Scan, x: Value, t: Value) -> Result<Value> {
    let (axis, exclusive, reverse) = scan;
    let running = |op, exclusive, reverse| Prim::Cumulative { op, axis, exclusive, reverse };
    let zeros = of(x).is(Eq, 0.0).build(b)?;
    let has_zero = any(b, zeros)?;
    let cotangent = b.branch(has_zero, 1, |b, has_zero| {
        let cotangent = if has_zero {
            let before = b.prim(running(Reduction::Prod, true, reverse), &[x])?;
            let after = weighted_tails(b, scan, x, t)?;
            b.mul(before, after)?
        } else {
            let products = b.prim(running(Reduction::Prod, exclusive, reverse), &[x])?;
            let terms = b.mul(t, products)?;
            let sums = b.prim(running(Reduction::Sum, exclusive, !reverse), &[terms])?;
            b.div(sums, x)?
        };
        Ok(Values::from_elem(cotangent, 1))
    })?;
    Ok(cotangent[0])
}

/// Solves `s[i] = t[i] + x[i + 1] * s[i + 1]`. Each trip doubles how far `s` looks ahead.
fn weighted_tails(b: &mut Builder, scan: Scan, x: Value, t: Value) -> Result<Value> {
    let (axis, exclusive, reverse) = scan;
    let (len, one, ty) = (b.dim(x, axis)?, b.int(1), b.ty(x).clone());
    let positions = b.prim(Prim::Iota(DType::I64), &[len])?;
    let ahead = |b: &mut Builder, values: Value, distance: Value| {
        let sources = if reverse { b.sub(positions, distance) } else { b.add(positions, distance) };
        let gather = Prim::Gather(Indexing { axis, batch_dims: 0, lenient: true });
        let shifted = b.prim(gather, &[values, sources?])?;
        b.refine(shifted, &ty)
    };
    let inits = [one, ahead(b, x, one)?, if exclusive { ahead(b, t, one)? } else { t }];
    let finals = b.while_loop(&inits, None, |b, part, carries| {
        let (distance, weights, sums) = (carries[0], carries[1], carries[2]);
        if part == LoopPart::Cond {
            return b.emit(Prim::Compare(Lt), &[distance, len]);
        }
        let (next_weights, next_sums) = (ahead(b, weights, distance)?, ahead(b, sums, distance)?);
        let sums = (of(sums) + of(weights) * next_sums).build(b)?;
        Ok(Values::from_slice(&[b.add(distance, distance)?, b.mul(weights, next_weights)?, sums]))
    })?;
    Ok(finals[2])
}

/// For each of the `factors` of a scatter into `old`, the product of all else that meets it there.
pub fn other_factors(
    b: &mut Builder,
    indexing: Indexing,
    [old, indices, factors]: [Value; 3],
) -> Result<Value> {
    // What each factor's place holds once `updates` are combined into `table`.
    let met = |b: &mut Builder, combine, table: Value, updates: Value| {
        let combined = b.prim(Prim::Scatter(indexing, combine), &[table, indices, updates])?;
        b.prim(Prim::Gather(indexing), &[combined, indices])
    };
    let zeros = of(factors).is(Eq, 0.0).build(b)?;
    let nonzero = select(of(zeros), 1.0, factors).build(b)?;
    let product = met(b, Combine::Mul, old, nonzero)?;
    let (others, first) = (b.div(product, nonzero)?, b.int(0));

    let (shape, dims) = (b.shape_of(factors)?, b.all_dims(factors)?);
    let one = b.int(1);
    let count = dims.iter().try_fold(one, |count, &dim| b.mul(count, dim))?;
    let numbers = b.prim(Prim::Iota(DType::I64), &[count])?;
    let numbers = b.reshape(numbers, shape)?;
    let (numbers, table_shape) = (b.add(numbers, one)?, b.shape_of(old)?);
    let (no_numbers, nothing) =
        (b.zeros(DType::I64, table_shape)?, b.prim(Prim::ZerosLike, &[old])?);
    // Each trip takes one zero from each place, and multiplies the other factors there by it.
    let finals = b.while_loop(&[first, zeros, others], None, |b, part, carries| {
        let (trip, left, others) = (carries[0], carries[1], carries[2]);
        if part == LoopPart::Cond {
            let (limit, goes_on) = (b.int(MAX_ZEROS), any(b, left)?);
            return Ok(Values::from_elem((of(trip).is(Lt, limit) & goes_on).build(b)?, 1));
        }
        let candidates = select(of(left), numbers, 0.0).build(b)?;
        let winner = met(b, Combine::Max, no_numbers, candidates)?;
        let is_other = of(winner).is(Eq, numbers).map(Unary::Not).build(b)?;
        let taken = select(of(is_other), 0.0, factors).build(b)?;
        let zero = met(b, Combine::Add, nothing, taken)?;
        let others = of(others) * select(of(winner).is(Gt, 0.0) & is_other, zero, 1.0);
        Ok(Values::from_slice(&[b.add(trip, one)?, b.and(left, is_other)?, others.build(b)?]))
    })?;
    Ok(finals[2])
}

fn any(b: &mut Builder, flags: Value) -> Result<Value> {
    let axes = Dims::from_iter(0..b.known_dims(flags)?.len());
    b.reduce(Reduction::Max, flags, &axes)
}
