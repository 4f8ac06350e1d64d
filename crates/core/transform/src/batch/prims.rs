//! The batching rule of each primitive.

use anabranch_ir::{Builder, Class, Indexing, Prim, Rebuilder, Type, Value, Values};
use anabranch_tensor::Result;

use super::Batch;

impl Batch {
    /// The batched counterpart of `result`, if `prim` has a rule for these operands.
    pub(super) fn prim(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        prim: &Prim,
        old: &[Value],
        result: Value,
    ) -> Result<Option<Value>> {
        let program = r.old;
        if program.ty(old[0]).element().is_some() {
            return self.list(r, b, prim, old, result);
        }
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
                args[1] = self.shape(b, &dims)?;
                prim
            }
            Prim::Refine(ty) => Prim::Refine(self.ty(&ty)),
            prim if matches!(prim.info().class, Class::Identity | Class::Rowwise) => prim,
            Prim::SumTo
                if let Some(dims) = program.ty(result).fixed_dims()
                    && plain_from(1) =>
            {
                let added = b.known_dims(args[0])?.len() - 1 - rank;
                let kept = self.shape(b, &[vec![1; added], dims.to_vec()].concat())?;
                args[0] = b.prim(Prim::SumTo, &[args[0], kept])?;
                args[1] = self.shape(b, &dims)?;
                Prim::Reshape
            }
            prim @ Prim::Conv(_) if plain_from(1) => {
                let dims = b.all_dims(args[0])?;
                let images = b.mul(dims[0], dims[1])?;
                let merged = b.shape_from(&[&[images], &dims[2..]].concat())?;
                let merged = b.reshape(args[0], merged)?;
                args[0] = b.prim(prim, &[merged, args[1]])?;
                let rest = b.all_dims(args[0])?;
                args[1] = b.shape_from(&[&dims[..2], &rest[1..]].concat())?;
                Prim::Reshape
            }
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

    /// A batch of lists is a list of batches, so all examples must use the same positions.
    fn list(
        &self,
        r: &mut Rebuilder,
        b: &mut Builder,
        prim: &Prim,
        old: &[Value],
        result: Value,
    ) -> Result<Option<Value>> {
        let writes = matches!(prim, Prim::ListSet | Prim::ListPush);
        let (ty, last) = (self.ty(r.old.ty(result)), old.len() - 1);
        if old[1..old.len() - usize::from(writes)].iter().any(|x| self.batched.contains(x)) {
            return Ok(None);
        }
        let mut args = r.values(b, old)?;
        args[0] = self.whole(r, b, old[0])?;
        let prim = match prim {
            Prim::ListSet | Prim::ListPush => {
                args[last] = self.whole(r, b, old[last])?;
                prim.clone()
            }
            Prim::ListGet(_) if ty.fixed_dims().is_some() => {
                args[last] = b.int(-1);
                Prim::ListGet(ty)
            }
            Prim::ListStack(_)
                if let Some(row) = b.ty(args[0]).element().and_then(Type::fixed_dims) =>
            {
                args[last] = b.dims(&row);
                args = Values::from_elem(b.prim(prim.clone(), &args)?, 1);
                Prim::Transpose([1, 0].into_iter().chain(2..=row.len()).collect())
            }
            Prim::Refine(_) => Prim::Refine(ty),
            _ => return Ok(None),
        };
        b.prim(prim, &args).map(Some)
    }

    /// The shape of a batch of values with these dimensions.
    fn shape(&self, b: &mut Builder, dims: &[usize]) -> Result<Value> {
        let dims = dims.iter().map(|&dim| b.int(dim as i64));
        let dims: Values = [self.size].into_iter().chain(dims).collect();
        b.shape_from(&dims)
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
}

/// A batched value with axes of size 1 after the batch's, so that each example has `rank` axes.
fn aligned(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    let missing = rank + 1 - b.known_dims(x)?.len();
    if missing == 0 { Ok(x) } else { b.expand_dims(x, &Vec::from_iter(1..=missing)) }
}
