//! Primitives on tiny tensors, whose elements are each a vector with one lane for each trip.

use anabranch_ir::{self as ir, Datum, Env, Indexing, Inst, Prim};
use anabranch_simd::{Ty, Value};
use anabranch_tensor::{DType, Dims, Tensor};

use super::control::{Elements, Trips, tiny};
use crate::fused::elementwise::{self, from_stored, stored_type};
use crate::fused::has_lanes;

impl<'b> Trips<'_, 'b> {
    pub fn prim(
        &mut self,
        inst: &Inst,
        prim: &Prim,
        args: &[ir::Value],
        active: Value<'b>,
    ) -> Option<Elements<'b>> {
        match prim {
            Prim::Keep => return Some(vec![]),
            Prim::Fail { .. } => {
                self.fail_where(active);
                return Some(vec![]);
            }
            _ => {}
        }
        let (program, &[result]) = (self.program, &inst.results[..]) else { return None };
        let ((dtype, count), dims) = (tiny(program.ty(result))?, program.ty(result).fixed_dims()?);
        match prim {
            Prim::ListGet(_) => {
                (program.ty(args[0]).element()? == program.ty(result)).then_some(())?;
                self.rows(args[0], args[1], dtype, count, active)
            }
            Prim::Gather(Indexing { axis: 0, lenient: false, .. })
            | Prim::Slice { axis: 0, .. } => self
                .rearranged(prim, args, 1)
                .or_else(|| self.rows(args[0], args[1], dtype, count, active)),
            Prim::Concat { .. } | Prim::Pad { .. } => self.rearranged(prim, args, args.len()),
            Prim::Reshape | Prim::Broadcast | Prim::Transpose(_) | Prim::Slice { .. } => {
                self.rearranged(prim, args, 1)
            }
            Prim::Gather(Indexing { lenient: false, .. }) => self.rearranged(prim, args, 1),
            Prim::MatMul { transpose_a, transpose_b } if dims.len() == 2 && dtype.is_float() => {
                let (x, y) = (self.tensor(args[0])?, self.tensor(args[1])?);
                let (rows, columns, depth) = (dims[0], dims[1], x.len().checked_div(dims[0])?);
                let product = |(i, j): (usize, usize), k: usize| {
                    x[if *transpose_a { k * rows + i } else { i * depth + k }]
                        * y[if *transpose_b { j * depth + k } else { k * columns + j }]
                };
                let sum = |at| {
                    (0..depth)
                        .map(|k| product((at / columns, at % columns), k))
                        .reduce(|a, b| a + b)
                };
                (0..count).map(sum).collect()
            }
            _ if !has_lanes(program, inst) => None,
            Prim::Reduce { op, axes } => {
                // Moving the reduced axes to the end makes each result's elements consecutive.
                let rank = program.ty(args[0]).rank()?;
                let order =
                    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied());
                let all = self.rearranged(&Prim::Transpose(order.collect()), args, 1)?;
                let len = all.len().checked_div(count).filter(|&len| len > 0)?;
                let combine = |a, b| elementwise::binary(op.binary(dtype), a, b);
                all.chunks(len).map(|group| group.iter().copied().reduce(combine)).collect()
            }
            _ if prim.is_elementwise() => self.elementwise(prim, args, result, &dims, active),
            _ => None,
        }
    }

    fn elementwise(
        &mut self,
        prim: &Prim,
        args: &[ir::Value],
        result: ir::Value,
        dims: &Dims,
        active: Value<'b>,
    ) -> Option<Elements<'b>> {
        let shape = Tensor::vector(dims.iter().map(|&dim| dim as i64).collect());
        let count = dims.iter().product();
        let mut broadcast = |&arg: &ir::Value| match self.tensor(arg)? {
            elements if elements.len() == count => Some(elements),
            _ => self.moved(&Prim::Broadcast, &[arg], [shape.clone()]),
        };
        let operands: Vec<_> = args.iter().map(&mut broadcast).collect::<Option<_>>()?;
        if matches!(prim, Prim::Binary(op) if elementwise::divides(*op)) {
            let integers = operands[1].iter().filter(|it| !it.ty().is_float());
            for divisor in integers.filter(|it| it.constant().is_none_or(|it| it == 0)) {
                self.fail_where(active & divisor.eq(0));
            }
        }
        if let (Prim::Cast(DType::I64), Some(&first)) = (prim, self.consecutive.get(&args[0])) {
            self.consecutive.insert(result, first);
        }
        let at =
            |i: usize| elementwise::apply(prim, &Vec::from_iter(operands.iter().map(|it| it[i])));
        Some((0..count).map(at).collect())
    }

    /// A primitive that only moves the elements of its first `data` operands. The rest are constant.
    fn rearranged(&mut self, prim: &Prim, args: &[ir::Value], data: usize) -> Option<Elements<'b>> {
        let constants = args[data..].iter().map(|&arg| self.program.constant(arg).cloned());
        self.moved(prim, &args[..data], constants.collect::<Option<Vec<_>>>()?)
    }

    /// Has the interpreter move the elements' numbers, to see where each one goes.
    fn moved(
        &mut self,
        prim: &Prim,
        data: &[ir::Value],
        constants: impl IntoIterator<Item = Tensor>,
    ) -> Option<Elements<'b>> {
        let (mut elements, mut args) = (vec![], vec![]);
        for &value in data {
            let first = elements.len() as i64;
            elements.extend(self.tensor(value)?);
            let numbers = (first..elements.len() as i64).collect();
            args.push(Datum::from(
                Tensor::new(&self.program.ty(value).fixed_dims()?, numbers).ok()?,
            ));
        }
        args.extend(constants.into_iter().map(Datum::from));
        let moved = anabranch_interp::eval(prim, args, &[], &Env::default()).ok()?;
        Some(
            moved[0]
                .tensor()
                .ok()?
                .data::<i64>()
                .ok()?
                .iter()
                .map(|&it| elements[it as usize])
                .collect(),
        )
    }

    /// For each trip, one row of `count` elements from a tiny tensor, or from a list or tensor
    /// outside the loop.
    fn rows(
        &mut self,
        source: ir::Value,
        index: ir::Value,
        dtype: DType,
        count: usize,
        active: Value<'b>,
    ) -> Option<Elements<'b>> {
        (self.row_len)(source).filter(|&len| len == count)?;
        let row = self.scalar(index)?;
        let outside = |len: Value<'b>| active & (row.lt(0) | row.ge(len.splat(row.ty())));
        if let Some(elements) = self.tensor(source) {
            self.fail_where(outside(self.b.index(elements.len().checked_div(count)? as i64)));
            let choose = |position: usize| {
                let mut column = (0..).zip(elements.iter().copied().skip(position).step_by(count));
                let first = column.next()?.1;
                Some(column.fold(first, |chosen, (number, it)| row.eq(number).select(it, chosen)))
            };
            return (0..count).map(choose).collect();
        }
        let (data, len) = self.input(source)?;
        self.fail_where(outside(len));
        let (ty, size) = (stored_type(dtype), dtype.size());
        let load = |position: i64| match self.consecutive.get(&index) {
            Some(&first) if count == 1 => data.element(first, size).load(ty, active),
            _ => {
                data.element(position, size).gather(ty, row.convert(Ty::I32) * count as i64, active)
            }
        };
        Some((0..count as i64).map(|position| from_stored(load(position), dtype)).collect())
    }
}
