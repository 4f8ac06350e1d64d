//! Turns straight-line code on one example into code on a batch of them, which lies along a new
//! first axis.
//!
//! Control flow that depends on the example has no rule here. Its caller loops over the examples
//! instead, so that each takes only its own path.

use anabranch_interp::builder;
use anabranch_ir::{
    Builder, Effects, Indexing, Inst, Op, Prim, Program, Rebuilder, Type, Value, Values,
};
use anabranch_tensor::{Dim, Result};
use rustc_hash::FxHashSet;

use crate::expand_keeping_markers;

/// The program for batches of `size` in place of the first `count` parameters, and of all the
/// results, or `None` if it needs a loop.
pub fn batch(program: &Program, count: usize, size: Dim) -> Result<Option<Program>> {
    let program = &expand_keeping_markers(program)?;
    let (main, mut r, mut b) = (&program.main().body, Rebuilder::new(program), builder());
    // Effects happen once for each example, and so not at all in an empty batch.
    if main.effects.intersects(Effects::WRITES)
        || (size < Some(1) && main.effects.intersects(Effects::KEPT))
    {
        return Ok(None);
    }
    let mut types = r.old_types(&main.params);
    for ty in &mut types[..count] {
        let Type::Tensor(_, shape) = ty else { return Ok(None) };
        *shape =
            [size].into_iter().chain(shape.dims().unwrap_or_default().iter().copied()).collect();
    }
    let params = b.begin_function(&types);
    r.bind(&main.params, &params);
    let mut batch = Batch {
        size: b.dim(params[0], 0)?,
        batched: main.params[..count].iter().copied().collect(),
    };
    for inst in &main.insts {
        b.set_origin(inst.origin.clone());
        if !inst.op.uses().any(|value| batch.batched.contains(&value)) {
            r.copy(&mut (), &mut b, inst)?;
            continue;
        }
        let Some(result) = batch.inst(&mut r, &mut b, inst)? else { return Ok(None) };
        r.bind(&inst.results, &[result]);
        batch.batched.extend(&inst.results);
    }
    if main.results.iter().any(|&result| program.ty(result).rank().is_none()) {
        return Ok(None);
    }
    let results: Values = main
        .results
        .iter()
        .map(|&result| batch.whole(&mut r, &mut b, result))
        .collect::<Result<_>>()?;
    let entry = b.end_function("main", &results);
    b.finish(entry).map(Some)
}

struct Batch {
    size: Value,
    /// The old values whose counterparts have the batch's axis.
    batched: FxHashSet<Value>,
}

impl Batch {
    fn inst(&self, r: &mut Rebuilder, b: &mut Builder, inst: &Inst) -> Result<Option<Value>> {
        let (Op::Prim(prim, old), &[result]) = (&inst.op, &inst.results[..]) else {
            return Ok(None);
        };
        let program = r.old;
        let (Some(rank), true) =
            (program.ty(result).rank(), old.iter().all(|&arg| program.ty(arg).rank().is_some()))
        else {
            return Ok(None);
        };
        let mut args = r.values(b, old)?;
        let is_batched = |i: usize| self.batched.contains(&old[i]);
        let plain_from = |first: usize| !(first..old.len()).any(is_batched);
        let shifted = |axes: &[usize]| axes.iter().map(|axis| axis + 1).collect();
        let after_zero = |all: &[usize]| [&[0], all].concat().into();
        let prim = match prim.clone() {
            Prim::MatMul { transpose_a, transpose_b }
                if let Some(product) = self.wide_product(
                    b,
                    &args,
                    [is_batched(0), is_batched(1)],
                    [transpose_a, transpose_b],
                )? =>
            {
                return Ok(Some(product));
            }
            prim if prim.is_elementwise() || matches!(prim, Prim::MatMul { .. }) => {
                for (_, arg) in args.iter_mut().enumerate().filter(|(i, _)| is_batched(*i)) {
                    *arg = aligned(b, *arg, rank)?;
                }
                prim
            }
            prim @ (Prim::Reshape | Prim::Broadcast)
                if let Some(dims) = program.ty(result).fixed_dims()
                    && plain_from(1) =>
            {
                if prim == Prim::Broadcast {
                    args[0] = aligned(b, args[0], rank)?;
                }
                let dims: Values = [self.size]
                    .into_iter()
                    .chain(dims.iter().map(|&dim| b.int(dim as i64)))
                    .collect();
                args[1] = b.shape_from(&dims)?;
                prim
            }
            prim @ (Prim::Softmax { .. } | Prim::StopGradient) => prim,
            Prim::Transpose(order) => {
                Prim::Transpose([0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect())
            }
            Prim::Pad { low, high } if plain_from(1) => {
                Prim::Pad { low: after_zero(&low), high: after_zero(&high) }
            }
            Prim::Slice { axis, stride } if plain_from(1) => Prim::Slice { axis: axis + 1, stride },
            Prim::Reduce { op, axes } => Prim::Reduce { op, axes: shifted(&axes) },
            Prim::ArgReduce { op, axis, dtype } => Prim::ArgReduce { op, axis: axis + 1, dtype },
            Prim::Cumulative { op, axis, exclusive, reverse } => {
                Prim::Cumulative { op, axis: axis + 1, exclusive, reverse }
            }
            Prim::Concat { axis } => {
                args = self.all_whole(r, b, old)?;
                Prim::Concat { axis: axis + 1 }
            }
            Prim::UpdateSlice { axis, stride, combine } if plain_from(2) => {
                args[..2].copy_from_slice(&self.all_whole(r, b, &old[..2])?);
                Prim::UpdateSlice { axis: axis + 1, stride, combine }
            }
            Prim::Gather(indexing) if !is_batched(0) => match indexing.axis {
                0 => Prim::Gather(indexing),
                _ => return Ok(None),
            },
            Prim::Gather(indexing) if !is_batched(1) && indexing.batch_dims == 0 => {
                Prim::Gather(Indexing { axis: indexing.axis + 1, ..indexing })
            }
            mut prim @ (Prim::Gather(_) | Prim::Scatter(..)) => {
                args = self.all_whole(r, b, old)?;
                if let Prim::Gather(indexing) | Prim::Scatter(indexing, _) = &mut prim {
                    (indexing.axis, indexing.batch_dims) =
                        (indexing.axis + 1, indexing.batch_dims + 1);
                }
                prim
            }
            _ => return Ok(None),
        };
        b.prim(prim, &args).map(Some)
    }

    /// One product of two matrices, where every example meets the same matrix: from the left, or
    /// as a column from the right.
    fn wide_product(
        &self,
        b: &mut Builder,
        args: &[Value],
        batched: [bool; 2],
        transposed: [bool; 2],
    ) -> Result<Option<Value>> {
        let (rows, matrix, transpose, is_column) = match (batched, transposed) {
            ([true, false], [false, transpose]) => (args[0], args[1], transpose, false),
            ([false, true], [transpose, false])
                if b.known_dims(args[1])?.last() == Some(&Some(1)) =>
            {
                (args[1], args[0], !transpose, true)
            }
            _ => return Ok(None),
        };
        if (b.ty(rows).rank(), b.ty(matrix).rank()) != (Some(3), Some(2)) {
            return Ok(None);
        }
        let dims = b.all_dims(rows)?;
        let (height, width) = if is_column { (dims[2], dims[1]) } else { (dims[1], dims[2]) };
        let total = b.mul(self.size, height)?;
        let flat = b.shape_from(&[total, width])?;
        let rows = b.reshape(rows, flat)?;
        let product = b.matmul(rows, matrix, false, transpose)?;
        let width = b.dim(product, 1)?;
        let shape = b.shape_from(&if is_column {
            [self.size, width, height]
        } else {
            [self.size, height, width]
        })?;
        b.reshape(product, shape).map(Some)
    }

    /// The counterpart of `old` with the batch's axis, repeated along it if need be.
    fn whole(&self, r: &mut Rebuilder, b: &mut Builder, old: Value) -> Result<Value> {
        let new = r.value(b, old)?;
        if self.batched.contains(&old) {
            return Ok(new);
        }
        let dims = [&[self.size], &b.all_dims(new)?[..]].concat();
        let shape = b.shape_from(&dims)?;
        b.broadcast(new, shape)
    }

    fn all_whole(&self, r: &mut Rebuilder, b: &mut Builder, old: &[Value]) -> Result<Values> {
        old.iter().map(|&old| self.whole(r, b, old)).collect()
    }
}

/// A batched value with axes of size 1 after the batch's, so that each example has `rank` axes.
fn aligned(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    let missing = rank + 1 - b.known_dims(x)?.len();
    if missing == 0 { Ok(x) } else { b.expand_dims(x, &Vec::from_iter(1..=missing)) }
}
