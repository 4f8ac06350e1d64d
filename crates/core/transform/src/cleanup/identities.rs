//! Cheaper ways to the same numbers, beyond the few that the builder knows.
//!
//! None regroups float arithmetic or changes a derivative.

use anabranch_ir::{
    Binary, Builder, Compare, ConvSpec, Effects, Indexing, Padding, Prim, Reduction, Type, Unary,
    Value, Values, infer,
};
use anabranch_tensor::{DType, Result, Tensor};

use super::stacks;

/// The result of `prim`, if there is a cheaper way to it.
pub fn apply(b: &mut Builder, prim: &Prim, args: &[Value]) -> Result<Option<Value>> {
    let operands: Vec<_> = args.iter().map(|&arg| b.operand(arg)).collect();
    let Ok((types, effects)) = infer(prim, &operands) else { return Ok(None) };
    let [ty] = &types[..] else { return Ok(None) };
    if let Some(result) = through_list(b, prim, args)? {
        return Ok(Some(result));
    }
    if let &Prim::MatMul { transpose_a, transpose_b } = prim {
        let [(x, flip_a), (y, flip_b)] = [args[0], args[1]].map(|arg| untransposed(b, arg));
        return (flip_a || flip_b)
            .then(|| b.matmul(x, y, transpose_a != flip_a, transpose_b != flip_b))
            .transpose();
    }
    if let Prim::Conv(spec) = *prim
        && let Some((spec, image)) = own_padding(b, spec, args[0])
    {
        return b.prim(Prim::Conv(spec), &[image, args[1]]).map(Some);
    }
    if let Some(result) = batch_of_one(b, prim, args)? {
        return Ok(Some(result));
    }
    if effects != Effects::NONE {
        return Ok(None);
    }
    match ty.fixed_dims() {
        Some(dims) if prim.is_elementwise() => before_broadcast(b, prim, args, &dims),
        Some(dims) => movement(b, prim, args, &dims),
        None => Ok(arithmetic(b, prim, args)?.filter(|&result| b.ty(result) == ty)),
    }
}

/// `prim`, by an identity if one applies.
fn emit(b: &mut Builder, prim: &Prim, args: &[Value]) -> Result<Value> {
    anabranch_ir::deeper(|| apply(b, prim, args))?.map_or_else(|| b.prim(prim.clone(), args), Ok)
}

/// What made `value`, if skipping that hides no failure.
pub(super) fn source(b: &Builder, value: Value) -> Option<(&Prim, &[Value])> {
    b.producer(value)
        .filter(|_| b.definition(value).is_some_and(|inst| inst.effects == Effects::NONE))
}

fn untransposed(b: &Builder, x: Value) -> (Value, bool) {
    match source(b, x) {
        Some((Prim::Transpose(order), &[inner]))
            if let [batch @ .., rows, columns] = &order[..]
                && (*columns, *rows) == (batch.len(), batch.len() + 1)
                && batch.is_sorted() =>
        {
            (inner, true)
        }
        _ => (x, false),
    }
}

/// A convolution that pads its image with zeros itself, if that was done beforehand.
fn own_padding(b: &Builder, spec: ConvSpec, image: Value) -> Option<(ConvSpec, Value)> {
    let (Prim::Pad { low, high }, &[inner, value]) = source(b, image)? else { return None };
    let (Padding::Explicit(own), [0, top, left, 0], [0, bottom, right, 0]) =
        (spec.padding, &low[..], &high[..])
    else {
        return None;
    };
    b.as_constant(value)?.bytes().ok()?.iter().all(|&byte| byte == 0).then_some(())?;
    let sum = |axis: usize, side: usize, more: &usize| own[axis][side].checked_add(*more);
    let padding = [[sum(0, 0, top)?, sum(0, 1, bottom)?], [sum(1, 0, left)?, sum(1, 1, right)?]];
    Some((ConvSpec { padding: Padding::Explicit(padding), ..spec }, inner))
}

/// A gather or a scatter whose batch has one example needs no batch.
fn batch_of_one(b: &mut Builder, prim: &Prim, args: &[Value]) -> Result<Option<Value>> {
    let mut prim = prim.clone();
    let (Prim::Gather(indexing) | Prim::Scatter(indexing, _)) = &mut prim else { return Ok(None) };
    let count = std::mem::take(&mut indexing.batch_dims);
    let dims = |arg: Value| b.ty(arg).fixed_dims().filter(|it| it[..count].iter().all(|&n| n == 1));
    let (1.., Some(_), Some(dims)) = (count, dims(args[0]), dims(args[1])) else { return Ok(None) };
    let mut args = Values::from_slice(args);
    args[1] = b.reshape_to(args[1], &dims[count..])?;
    b.prim(prim, &args).map(Some)
}

/// Reads the tensor that a list was made from, instead of the list.
fn through_list(b: &mut Builder, prim: &Prim, args: &[Value]) -> Result<Option<Value>> {
    let Some((Prim::ListFromTensor, &[x, _])) = args.first().and_then(|&list| b.producer(list))
    else {
        return Ok(None);
    };
    if b.ty(x).rank().is_none() {
        return Ok(None);
    }
    Ok(Some(match prim {
        Prim::ListGet(_) => b.gather(x, args[1], 0)?,
        Prim::ListLen => b.dim(x, 0)?,
        Prim::ListStack(_) if b.ty(x).fixed_dims().is_some() && promises_no_more(b, args[1], x) => {
            x
        }
        _ => return Ok(None),
    }))
}

/// Whether a constant partial shape holds for the rows of `x`.
fn promises_no_more(b: &Builder, shape: Value, x: Value) -> bool {
    let operands = [b.operand(x), b.operand(shape)];
    b.as_constant(shape).is_some() && infer(&Prim::ListFromTensor, &operands).is_ok()
}

/// Does elementwise work on the operands of broadcasts, and broadcasts the result if it must.
fn before_broadcast(
    b: &mut Builder,
    prim: &Prim,
    args: &[Value],
    dims: &[usize],
) -> Result<Option<Value>> {
    let smaller: Values = args.iter().map(|&arg| unbroadcast(b, arg)).collect();
    let result = match arithmetic(b, prim, &smaller)? {
        Some(result) => result,
        None if smaller[..] == *args => return Ok(None),
        None => b.prim(prim.clone(), &smaller)?,
    };
    let shape = b.dims(dims);
    b.broadcast(result, shape).map(Some)
}

fn unbroadcast(b: &mut Builder, x: Value) -> Value {
    if let Some((Prim::Broadcast, &[inner, _])) = source(b, x) {
        return inner;
    }
    b.as_constant(x).and_then(repeated_element).map_or(x, |element| b.constant(element))
}

fn repeated_element(x: &Tensor) -> Option<Tensor> {
    let (bytes, size) = (x.bytes().ok()?, x.dtype().size());
    let repeats = x.len() > 1 && bytes[size..] == bytes[..bytes.len() - size];
    repeats.then(|| Tensor::from_bytes(x.dtype(), &[], &bytes[..size]).ok())?
}

/// The value of a constant float scalar.
fn number(b: &Builder, x: Value) -> Option<f64> {
    let x = b.as_constant(x).filter(|x| x.rank() == 0)?;
    if x.dtype() == DType::F32 { x.item::<f32>().ok().map(f64::from) } else { x.item().ok() }
}

fn flag(b: &Builder, x: Value) -> Option<bool> {
    b.as_constant(x).filter(|x| x.rank() == 0)?.item().ok()
}

/// A result that may still have to be broadcast.
fn arithmetic(b: &mut Builder, prim: &Prim, args: &[Value]) -> Result<Option<Value>> {
    let undone = |b: &Builder, op: Unary, x: Value| match source(b, x) {
        Some((&Prim::Unary(first), &[inner])) if first == op => Some(inner),
        _ => None,
    };
    Ok(Some(match (prim, args) {
        (&Prim::Unary(op @ (Unary::Neg | Unary::Not)), &[x]) => return Ok(undone(b, op, x)),
        (Prim::Select, &[_, x, y]) if x == y && b.ty(args[0]).rank() == Some(0) => x,
        (Prim::Select, &[test, x, y])
            if let (Some(x), Some(y)) = (flag(b, x), flag(b, y))
                && x != y =>
        {
            if x {
                test
            } else {
                b.unary(Unary::Not, test)?
            }
        }
        (Prim::Select, &[test, x, y]) if let Some(test) = undone(b, Unary::Not, test) => {
            b.select(test, y, x)?
        }
        (Prim::Binary(Binary::And | Binary::Or | Binary::Max | Binary::Min), &[x, y]) if x == y => {
            x
        }
        (Prim::Binary(Binary::And), &[x, y]) => return nearer_limit(b, x, y),
        (Prim::Binary(Binary::Add), &[x, y] | &[y, x])
            if let Some(y) = undone(b, Unary::Neg, y) =>
        {
            b.sub(x, y)?
        }
        (Prim::Binary(Binary::Mul), &[x, y] | &[y, x]) if number(b, y) == Some(1.0) => x,
        (Prim::Binary(Binary::Div | Binary::Pow), &[x, y]) if number(b, y) == Some(1.0) => x,
        (Prim::Binary(Binary::Sub), &[x, y]) if number(b, y).is_some_and(|n| n.to_bits() == 0) => x,
        (Prim::Binary(Binary::Pow), &[x, y]) if number(b, y) == Some(2.0) => b.mul(x, x)?,
        (Prim::Binary(Binary::Div), &[x, y])
            if let Some(n) = number(b, y).filter(|&n| has_exact_inverse(n)) =>
        {
            let inverse = b.number_like(y, 1.0 / n)?;
            b.mul(x, inverse)?
        }
        _ => return Ok(None),
    }))
}

/// Whether `n` is a power of two whose inverse is an ordinary number even in float32.
fn has_exact_inverse(n: f64) -> bool {
    n.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1 && (1e-30..1e30).contains(&n.abs())
}

/// `i < m && i < n` is `i < min(m, n)`, which gives a loop with two limits a trip count.
fn nearer_limit(b: &mut Builder, x: Value, y: Value) -> Result<Option<Value>> {
    let below = |test: Value| match source(b, test)? {
        (Prim::Compare(Compare::Lt), &[i, limit]) if *b.ty(test) == Type::scalar(DType::Bool) => {
            Some((i, limit))
        }
        _ => None,
    };
    match (below(x), below(y)) {
        (Some((i, m)), Some((j, n))) if i == j && b.dtype(i)?.is_integer() => {
            let limit = b.min(m, n)?;
            b.compare(Compare::Lt, i, limit).map(Some)
        }
        _ => Ok(None),
    }
}

/// Data movement that cannot fail, into a result of these dimensions.
fn movement(b: &mut Builder, prim: &Prim, args: &[Value], dims: &[usize]) -> Result<Option<Value>> {
    let Some((x, from)) = args.first().and_then(|&x| Some((x, b.ty(x).fixed_dims()?))) else {
        return Ok(None);
    };
    let same_len =
        from.iter().product::<usize>() == dims.iter().product::<usize>() && !dims.contains(&0);
    let only_reshapes = match prim {
        Prim::Transpose(order) => order.iter().filter(|&&axis| from[axis] != 1).is_sorted(),
        Prim::Reduce { .. } | Prim::SumTo | Prim::Broadcast => same_len,
        Prim::Gather(Indexing { batch_dims: 0, .. }) => same_len && counts_up(b, args[1]),
        _ => false,
    };
    if only_reshapes {
        return b.reshape_to(x, dims).map(Some);
    }
    let (axis, len) = match *prim {
        Prim::Slice { axis, stride: 1 } => (axis, dims[axis]),
        Prim::Gather(Indexing { axis, batch_dims: 0, lenient: false }) => (axis, 1),
        Prim::Reshape | Prim::Transpose(_) => return still_uniform(b, x, dims),
        Prim::Concat { axis } => return Ok(stacks::restacked(b, args, axis)),
        Prim::SumTo => {
            let target =
                |axis: usize| (axis + dims.len()).checked_sub(from.len()).map(|axis| dims[axis]);
            let axes: Vec<_> =
                (0..from.len()).filter(|&axis| target(axis) != Some(from[axis])).collect();
            let sum = b.reduce(Reduction::Sum, x, &axes)?;
            return b.reshape_to(sum, dims).map(Some);
        }
        _ => return Ok(None),
    };
    if let (Prim::Slice { .. }, Some(start)) = (prim, b.values().constant_int(args[1]))
        && let Some(result) = stacks::sliced(b, x, axis, [start as usize, len])?
    {
        return Ok(Some(result));
    }
    let within = b
        .values()
        .constant_int(args[1])
        .and_then(|start| part_of_concat(b, x, axis, start as usize, len));
    let Some((part, start)) = within.filter(|_| b.ty(args[1]).rank() == Some(0)) else {
        return still_uniform(b, x, dims);
    };
    let args = [&[part, b.int(start as i64)], &args[2..]].concat();
    emit(b, prim, &args).map(Some)
}

/// Whether `indices` are 0, 1, 2, ...
fn counts_up(b: &Builder, indices: Value) -> bool {
    let known = b.as_constant(indices).and_then(|indices| indices.to_i64s().ok());
    known.is_some_and(|all| (0..).zip(all).all(|(i, index)| i == index))
        || matches!(source(b, indices), Some((Prim::Iota(DType::I32 | DType::I64), _)))
}

/// Any rearrangement of a broadcast scalar is another.
fn still_uniform(b: &mut Builder, x: Value, dims: &[usize]) -> Result<Option<Value>> {
    match source(b, x) {
        Some((Prim::Broadcast, &[scalar, _])) if b.ty(scalar).rank() == Some(0) => {
            let shape = b.dims(dims);
            b.broadcast(scalar, shape).map(Some)
        }
        _ => Ok(None),
    }
}

/// The part of a concatenation that holds `len` positions from `start`, and where they start in it.
pub(super) fn part_of_concat(
    b: &Builder,
    x: Value,
    axis: usize,
    mut start: usize,
    len: usize,
) -> Option<(Value, usize)> {
    /// Searching longer ones for each of their parts would take quadratic time.
    const MAX_PARTS: usize = 256;
    let (_, parts) = source(b, x).filter(|(prim, _)| **prim == Prim::Concat { axis } && len > 0)?;
    for &part in parts.iter().take(MAX_PARTS) {
        let size = b.ty(part).shape()?.dim(axis)?;
        if start < size {
            return (start + len <= size).then_some((part, start));
        }
        start -= size;
    }
    None
}
