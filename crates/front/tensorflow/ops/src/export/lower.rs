//! Rewrites the primitives that TensorFlow has no op for into forms that it has.
//!
//! Afterwards a slice has stride 1, a gather is strict, every update is a strict scatter by a vector
//! of rows, running reductions are sums or products, and complex products transpose nothing.
//! No op asks for the sign of an unsigned integer.

use anabranch_ir::Combine;
use anabranch_ir::{
    Binary, Builder, Compare, Indexing, Inst, Op, Pass, Prim, Program, Rebuilder, Reduction, Unary,
    Value, rebuild,
};
use anabranch_tensor::{DType, Dims, Result, Tensor};

use super::prims::lacks_op;

pub fn lower(program: &Program) -> Result<Program> {
    rebuild(program, anabranch_interp::builder(), &mut Lower)
}

struct Lower;

impl<'p> Pass<'p> for Lower {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let Op::Prim(prim, args) = &inst.op else { return r.copy(self, b, inst) };
        let args = r.values(b, args)?;
        let dtype = args.first().and_then(|&x| b.ty(x).dtype());
        let is_unsigned = dtype.is_some_and(DType::is_unsigned);
        let result = match *prim {
            Prim::Accumulate if matches!(dtype, Some(DType::Bool | DType::String)) => args[0],
            Prim::Unary(Unary::Abs) if is_unsigned => args[0],
            Prim::Unary(Unary::Sign) if is_unsigned => {
                let one = b.number_like(args[0], 1.0)?;
                b.min(args[0], one)?
            }
            Prim::Binary(Binary::Rem) if is_unsigned => {
                b.binary(Binary::FloorMod, args[0], args[1])?
            }
            Prim::Binary(Binary::Pow) if dtype == Some(DType::U64) => {
                let exponent = signed_exponent(b, args[1])?;
                b.binary(Binary::Pow, args[0], exponent)?
            }
            Prim::Slice { axis, stride } if stride != 1 => {
                let positions = positions(b, args[1], args[2], stride)?;
                b.gather(args[0], positions, axis)?
            }
            Prim::UpdateSlice { axis, stride, combine } => {
                let len = b.dim(args[1], axis)?;
                let positions = positions(b, args[2], len, stride)?;
                scatter(
                    b,
                    Indexing { axis, ..Indexing::default() },
                    combine,
                    [args[0], positions, args[1]],
                )?
            }
            Prim::Scatter(indexing, combine) => {
                scatter(b, indexing, combine, [args[0], args[1], args[2]])?
            }
            Prim::Gather(indexing @ Indexing { axis, lenient: true, .. }) => {
                let (indices, size) = (b.cast(args[1], DType::I64)?, b.dim(args[0], axis)?);
                let valid = in_range(b, indices, size)?;
                let operands = [with_spare(b, args[0], axis)?, b.select(valid, indices, size)?];
                b.prim(Prim::Gather(Indexing { lenient: false, ..indexing }), &operands)?
            }
            Prim::Cumulative {
                op: op @ (Reduction::Max | Reduction::Min),
                axis,
                exclusive,
                reverse,
            } => running(b, op, args[0], axis, exclusive, reverse)?,
            Prim::MatMul { transpose_a, transpose_b } if b.dtype(args[0])?.is_complex() => {
                let (x, y) = (swapped(b, args[0], transpose_a)?, swapped(b, args[1], transpose_b)?);
                b.matmul(x, y, false, false)?
            }
            Prim::Binary(op @ (Binary::Shl | Binary::Shr)) => shift(b, op, args[0], args[1])?,
            _ if !lacks_op(prim, args.first().and_then(|&x| b.ty(x).dtype())) => {
                return r.copy(self, b, inst);
            }
            _ => match b.decompose(prim, &args)? {
                Some(result) => result,
                None => return r.copy(self, b, inst),
            },
        };
        let result = b.refine(result, r.old.ty(inst.results[0]))?;
        r.bind(&inst.results, &[result]);
        Ok(())
    }
}

/// TensorFlow clamps the count, so what is out of range is spelt out.
fn shift(b: &mut Builder, op: Binary, x: Value, count: Value) -> Result<Value> {
    let dtype = b.dtype(x)?;
    let (zero, most) = (b.number(dtype, 0.0)?, b.number(dtype, (8 * dtype.size() - 1) as f64)?);
    let within = b.and(count, most)?;
    let (fits, shifted) = (b.compare(Compare::Eq, within, count)?, b.binary(op, x, within)?);
    let emptied =
        if op == Binary::Shr && dtype.is_signed() { b.binary(op, x, most)? } else { zero };
    b.select(fits, shifted, emptied)
}

/// An exponent below 2^63 that gives the same powers modulo 2^64: those of an odd number repeat
/// after 2^62, and those of an even one are zero by then.
fn signed_exponent(b: &mut Builder, exponent: Value) -> Result<Value> {
    let period = b.constant(Tensor::scalar(1u64 << 62));
    let rest = b.binary(Binary::FloorMod, exponent, period)?;
    let reduced = b.add(rest, period)?;
    b.min(exponent, reduced)
}

fn positions(b: &mut Builder, start: Value, len: Value, stride: isize) -> Result<Value> {
    let (steps, stride) = (b.prim(Prim::Iota(DType::I64), &[len])?, b.int(stride as i64));
    let (offsets, start) = (b.mul(steps, stride)?, b.cast(start, DType::I64)?);
    b.add(offsets, start)
}

fn in_range(b: &mut Builder, indices: Value, size: Value) -> Result<Value> {
    let zero = b.int(0);
    let (above, below) =
        (b.compare(Compare::Ge, indices, zero)?, b.compare(Compare::Lt, indices, size)?);
    b.and(above, below)
}

/// `x` with zeros at one more position along `axis`.
fn with_spare(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let low = Dims::from_elem(0, b.known_dims(x)?.len());
    let (mut high, zero) = (low.clone(), b.constant(Tensor::zeros(b.dtype(x)?, &[])?));
    high[axis] = 1;
    b.prim(Prim::Pad { low, high }, &[x, zero])
}

fn swapped(b: &mut Builder, x: Value, swap: bool) -> Result<Value> {
    let rank = b.known_dims(x)?.len();
    let mut axes = Dims::from_iter(0..rank);
    axes[rank - 2..].rotate_left(swap.into());
    b.transpose(x, &axes)
}

fn product(b: &mut Builder, dims: &[Value]) -> Result<Value> {
    let one = b.int(1);
    dims.iter().try_fold(one, |product, &dim| b.mul(product, dim))
}

/// `x` with its first `count` axes merged.
fn merged(b: &mut Builder, x: Value, count: usize) -> Result<Value> {
    let dims = b.all_dims(x)?;
    let rows = product(b, &dims[..count])?;
    let shape = b.shape_from(&[&[rows], &dims[count..]].concat())?;
    b.reshape(x, shape)
}

/// The indexed axes move next to the batch axes, and merge with them.
fn scatter(
    b: &mut Builder,
    indexing: Indexing,
    combine: Combine,
    [x, indices, updates]: [Value; 3],
) -> Result<Value> {
    let Indexing { axis, batch_dims, lenient } = indexing;
    let along_rows = Prim::Scatter(Indexing::default(), combine);
    if indexing == Indexing::default() {
        let picks = b.known_dims(indices)?.len();
        let operands = [x, merged(b, indices, picks)?, merged(b, updates, picks)?];
        return b.prim(along_rows, &operands);
    }
    let (dims, picks) = (b.all_dims(x)?, b.known_dims(indices)?.len() - batch_dims);
    let moved = |count: usize| {
        let mut axes = Dims::from_iter(0..dims.len() - 1 + count);
        axes[batch_dims..axis + count].rotate_right(count);
        axes
    };
    let (x, updates) = (b.transpose(x, &moved(1))?, b.transpose(updates, &moved(picks))?);
    let (mut table, updates) =
        (merged(b, x, batch_dims + 1)?, merged(b, updates, batch_dims + picks)?);
    let (rows, indices) = (b.dim(table, 0)?, b.cast(indices, DType::I64)?);

    let (zero, batches) = (b.int(0), product(b, &dims[..batch_dims])?);
    let (numbers, one) = (positions(b, zero, batches, 1)?, b.int(1));
    let shape = b.shape_from(&[&dims[..batch_dims], &vec![one; picks]].concat())?;
    let (numbers, valid) = (b.reshape(numbers, shape)?, in_range(b, indices, dims[axis])?);
    let starts = b.mul(numbers, dims[axis])?;
    let targets = b.add(starts, indices)?;
    let targets = b.select(valid, targets, rows)?;
    let targets = merged(b, targets, batch_dims + picks)?;

    if lenient {
        table = with_spare(b, table, 0)?;
    }
    let table = b.prim(along_rows, &[table, targets, updates])?;
    let (table, shape) = (b.slice(table, 0, zero, rows)?, b.shape_of(x)?);
    let table = b.reshape(table, shape)?;
    let mut back = Dims::from_iter(0..dims.len());
    back[batch_dims..=axis].rotate_left(1);
    b.transpose(table, &back)
}

/// Each trip combines every element with the one a doubling distance before it.
fn running(
    b: &mut Builder,
    op: Reduction,
    x: Value,
    axis: usize,
    exclusive: bool,
    reverse: bool,
) -> Result<Value> {
    let (len, zero, one, dtype) = (b.dim(x, axis)?, b.int(0), b.int(1), b.dtype(x)?);
    let nothing = b.constant(Tensor::zeros(dtype, &[0])?);
    let identity = b.reduce(op, nothing, &[0])?;
    let shifted = |b: &mut Builder, x: Value, distance: Value| {
        let (mut dims, distance) = (b.all_dims(x)?, b.min(distance, len)?);
        dims[axis] = distance;
        let (shape, rest) = (b.shape_from(&dims)?, b.sub(len, distance)?);
        let mut parts = [
            b.broadcast(identity, shape)?,
            b.slice(x, axis, if reverse { distance } else { zero }, rest)?,
        ];
        parts.rotate_left(reverse.into());
        b.concat(&parts, axis)
    };
    let start = if exclusive { shifted(b, x, one)? } else { x };
    let finals = b.while_loop(&[one, start], None, |b, part, carries| {
        if part == anabranch_ir::LoopPart::Cond {
            return b.emit(Prim::Compare(Compare::Lt), &[carries[0], len]);
        }
        let earlier = shifted(b, carries[1], carries[0])?;
        let next =
            [b.add(carries[0], carries[0])?, b.binary(op.binary(dtype), carries[1], earlier)?];
        Ok(next.into_iter().collect())
    })?;
    Ok(finals[1])
}
