//! The reverse rule of each primitive. Updates and lists have modules of their own.

use anabranch_ir::Compare::Eq;
use anabranch_ir::{
    Builder, Combine, ConvSpec, Host, Indexing, Inst, Prim, Reduction, Unary, Value, Values,
};
use anabranch_tensor::{DType, Dims, Result, bail, ensure};

use super::Sweep;
use super::products::running_product;
use crate::derivative::expr::{Hole, of, select};
use crate::derivative::partials::partial;

impl Sweep<'_, '_> {
    pub(super) fn prim(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        prim: &Prim,
        args: &[Value],
    ) -> Result<()> {
        match prim {
            Prim::Host(host) => return self.host(b, inst, host, args),
            Prim::ListPop(_) => return self.list_pop(b, inst, args[0]),
            _ => {}
        }
        let (x, z) = (args[0], inst.results[0]);
        let t = self.cotangent_or_zeros(b, z)?;
        match prim {
            Prim::Unary(_) | Prim::Binary(_) | Prim::Select => {
                self.elementwise(b, prim, args, z, t)
            }
            Prim::Cast(_) => self.add_with(b, x, |s, b| b.cast(t, s.dtype(x))),
            Prim::Reshape => self.add_reshaped(b, x, t, Prim::Reshape),
            Prim::Broadcast => self.add_reshaped(b, x, t, Prim::SumTo),
            Prim::SumTo => self.add_reshaped(b, x, t, Prim::Broadcast),
            Prim::Transpose(permutation) => {
                self.add_with(b, x, |_, b| b.transpose(t, &inverse(permutation)))
            }
            Prim::Concat { axis } => {
                let mut start = b.int(0);
                args.iter().try_for_each(|&part| {
                    let len = self.dim(b, part, *axis)?;
                    self.add_with(b, part, |_, b| b.slice(t, *axis, start, len))?;
                    b.add(start, len).map(|end| start = end)
                })
            }
            Prim::Pad { low, .. } => self.pad(b, prim, args, low, t),
            &Prim::Slice { axis, stride: 1 } => self.add_slice(b, x, axis, args[1], t),
            &Prim::Slice { axis, stride } => {
                let start = self.value(b, args[1])?;
                self.add_in_place(b, x, (axis, stride), start, t)
            }
            &Prim::Gather(Indexing { axis, lenient: false, .. })
                if self.old.constant(args[1]).is_some_and(|index| index.rank() == 0) =>
            {
                let t = b.expand_dims(t, &[axis])?;
                self.add_slice(b, x, axis, args[1], t)
            }
            Prim::Gather(indexing) => {
                let (so_far, indices) = (self.cotangent_or_zeros(b, x)?, self.value(b, args[1])?);
                let add = Prim::Scatter(*indexing, Combine::Add);
                b.prim(add, &[so_far, indices, t]).and_then(|total| self.set(b, x, total))
            }
            &Prim::UpdateSlice { axis, stride, combine } => {
                self.update_slice(b, inst, args, (axis, stride, combine), t)
            }
            Prim::Scatter(indexing, combine) => self.scatter(b, args, (*indexing, *combine), t),
            Prim::Reduce { op, axes } => self.add_with(b, x, |s, b| s.reduce(b, *op, axes, x, t)),
            &Prim::Cumulative { op, axis, exclusive, reverse } => {
                let running = |op, reverse| Prim::Cumulative { op, axis, exclusive, reverse };
                self.add_with(b, x, |s, b| match op {
                    Reduction::Sum => b.prim(running(op, !reverse), &[t]),
                    Reduction::Prod => {
                        let x = s.factor(b, x)?;
                        running_product(b, (axis, exclusive, reverse), x, t)
                    }
                    _ => s.running_extreme(b, op, (axis, exclusive, reverse), x, t),
                })
            }
            Prim::Softmax { log } => self.add_with(b, x, |s, b| {
                let (z, last) = (s.value(b, z)?, [b.known_dims(t)?.len() - 1]);
                let weighted = if *log { t } else { b.mul(t, z)? };
                let total = reduce_keeping(b, Reduction::Sum, weighted, &last)?;
                if *log { of(t) - of(total) * of(z).map(Unary::Exp) } else { (of(t) - total) * z }
                    .build(b)
            }),
            &Prim::MatMul { transpose_a, transpose_b } => {
                self.matmul(b, [(x, transpose_a), (args[1], transpose_b)], t)
            }
            Prim::Conv(spec) => self.conv(b, *spec, [x, args[1], z], 2, t),
            Prim::ConvImageGrad(spec) => self.conv(b, *spec, [z, args[1], x], 0, t),
            Prim::ConvFilterGrad(spec) => self.conv(b, *spec, [x, z, args[1]], 1, t),
            Prim::ListFromTensor => self.list_from_tensor(b, x, t),
            Prim::ListStack(_) => self.list_stack(b, x, t),
            Prim::ListGet(_) => self.list_get(b, x, args[1], t),
            Prim::ListSet => self.list_set(b, inst, args, t),
            Prim::ListPush => self.list_push(b, x, args[1], t),
            Prim::ListResize => self.list_resize(b, x, t),
            Prim::Accumulate => self.add_all(b, args, &[t, t]),
            Prim::Watch | Prim::Read | Prim::Refine(_) => self.add(b, x, t),
            Prim::Bitcast(_) => bail!(NotFound, "Bitcast has no derivative"),
            Prim::Compare(_)
            | Prim::Shape
            | Prim::Iota(_)
            | Prim::NonZero
            | Prim::ArgReduce { .. }
            | Prim::ListNew(_)
            | Prim::ListLen
            | Prim::ListElementShape
            | Prim::ListPop(_)
            | Prim::ZerosLike
            | Prim::Write
            | Prim::StopGradient
            | Prim::Keep
            | Prim::Fail { .. }
            | Prim::Host(_) => bail!(Internal, "{prim:?} is never on a derivative's path"),
        }
    }

    pub(super) fn dtype(&self, x: Value) -> DType {
        self.old.ty(x).dtype().unwrap_or(DType::F32)
    }

    /// The forward value of `x` as a factor of a cotangent, which is its conjugate if it is complex.
    pub(super) fn factor(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        let value = self.value(b, x)?;
        conjugate(b, value)
    }

    /// Adds `prim(t, shape of x)` to the cotangent of `x`.
    fn add_reshaped(&mut self, b: &mut Builder, x: Value, t: Value, prim: Prim) -> Result<()> {
        self.add_with(b, x, |s, b| {
            let shape = s.extent(b, x)?;
            b.prim(prim, &[t, shape])
        })
    }

    fn elementwise(
        &mut self,
        b: &mut Builder,
        prim: &Prim,
        args: &[Value],
        z: Value,
        t: Value,
    ) -> Result<()> {
        for (i, &x) in args.iter().enumerate() {
            let Some(formula) = partial(self.old, prim, args, i).filter(|_| self.path.has(x))
            else {
                continue;
            };
            let term = formula.build_with(b, &mut |b, hole| match hole {
                Hole::Operand(i) => self.factor(b, args[i]),
                Hole::Result => self.factor(b, z),
                Hole::Seed => Ok(t),
            })?;
            let stretches = |&other: &Value| other != x && self.old.ty(other).rank() != Some(0);
            if args.iter().any(stretches) {
                self.add_reshaped(b, x, term, Prim::SumTo)?;
            } else {
                self.add(b, x, term)?;
            }
        }
        Ok(())
    }

    fn pad(
        &mut self,
        b: &mut Builder,
        pad: &Prim,
        args: &[Value],
        low: &[usize],
        t: Value,
    ) -> Result<()> {
        self.add_with(b, args[0], |s, b| {
            low.iter().enumerate().try_fold(t, |t, (axis, &start)| {
                let (start, len) = (b.int(start as i64), s.dim(b, args[0], axis)?);
                b.slice(t, axis, start, len)
            })
        })?;
        self.add_with(b, args[1], |s, b| {
            let (shape, outside) = (s.extent(b, args[0])?, b.number(DType::Bool, 1.0)?);
            let inside = b.zeros(DType::Bool, shape)?;
            let border = select(of(b.prim(pad.clone(), &[inside, outside])?), t, 0.0).build(b)?;
            b.reduce(Reduction::Sum, border, &Dims::from_iter(0..low.len()))
        })
    }

    fn reduce(
        &mut self,
        b: &mut Builder,
        op: Reduction,
        axes: &[usize],
        x: Value,
        t: Value,
    ) -> Result<Value> {
        let t = b.expand_dims(t, axes)?;
        match op {
            Reduction::Sum => self.extent(b, x).and_then(|shape| b.broadcast(t, shape)),
            // Ties share the cotangent equally. A recomputed `x` may not hold the saved extreme.
            Reduction::Max | Reduction::Min => {
                let x = self.value(b, x)?;
                let extreme = reduce_keeping(b, op, x, axes)?;
                let chosen = of(x).is(Eq, extreme).cast(b.dtype(x)?).build(b)?;
                let count = reduce_keeping(b, Reduction::Sum, chosen, axes)?;
                (of(chosen) / count * t).build(b)
            }
            // The product of the other elements, without dividing by one that may be zero.
            Reduction::Prod => {
                let (mut x, mut term) = (self.factor(b, x)?, t);
                for &axis in axes {
                    for reverse in [false, true] {
                        let others =
                            b.prim(Prim::Cumulative { op, axis, exclusive: true, reverse }, &[x])?;
                        term = b.mul(term, others)?;
                    }
                    x = reduce_keeping(b, op, x, &[axis])?;
                }
                Ok(term)
            }
        }
    }

    /// Each result's cotangent goes to the latest element that equals it.
    fn running_extreme(
        &mut self,
        b: &mut Builder,
        op: Reduction,
        (axis, exclusive, reverse): Scan,
        x: Value,
        t: Value,
    ) -> Result<Value> {
        let last = b.known_dims(t)?.len() - 1;
        let mut swap = Dims::from_iter(0..=last);
        swap.swap(axis, last);
        let x = self.value(b, x)?;
        let (x, t) = (b.transpose(x, &swap)?, b.transpose(t, &swap)?);
        let running = |op, exclusive| Prim::Cumulative { op, axis: last, exclusive, reverse };
        let (so_far, len) = (b.prim(running(op, false), &[x])?, b.dim(x, last)?);
        let (latest, nowhere) =
            if reverse { (Reduction::Min, len) } else { (Reduction::Max, b.int(-1)) };
        let positions = b.prim(Prim::Iota(DType::I64), &[len])?;
        let records = select(of(x).is(Eq, so_far), positions, nowhere).build(b)?;
        let sources = b.prim(running(latest, exclusive), &[records])?;
        let zeros = b.prim(Prim::ZerosLike, &[t])?;
        let along = Indexing { axis: last, batch_dims: last, lenient: true };
        let term = b.prim(Prim::Scatter(along, Combine::Add), &[zeros, sources, t])?;
        b.transpose(term, &swap)
    }

    /// Each operand comes with whether it is transposed.
    fn matmul(&mut self, b: &mut Builder, operands: [(Value, bool); 2], t: Value) -> Result<()> {
        for side in 0..2 {
            let ((x, transposed), (other, other_transposed)) = (operands[side], operands[1 - side]);
            if !self.path.has(x) {
                continue;
            }
            let (mut t, mut other) = (t, self.factor(b, other)?);
            let is_matrix = self.old.ty(x).rank() == Some(2);
            // A matrix shared by a batch gets one product over all rows, not one for each member.
            if side == 1 && is_matrix && !other_transposed {
                (t, other) = (as_rows(b, t)?, as_rows(b, other)?);
            }
            let term = match (side, transposed) {
                (0, false) => b.matmul(t, other, false, !other_transposed)?,
                (0, true) => b.matmul(other, t, other_transposed, true)?,
                (_, false) => b.matmul(other, t, !other_transposed, false)?,
                (_, true) => b.matmul(t, other, true, other_transposed)?,
            };
            if b.ty(term).rank() == Some(2) {
                self.add(b, x, term)?;
            } else {
                self.add_reshaped(b, x, term, Prim::SumTo)?;
            }
        }
        Ok(())
    }

    /// The three convolution primitives are the derivatives of one form, linear in each of an image,
    /// a filter and an output. `roles[result]` is the instruction's result.
    fn conv(
        &mut self,
        b: &mut Builder,
        spec: ConvSpec,
        roles: [Value; 3],
        result: usize,
        t: Value,
    ) -> Result<()> {
        for role in (0..3).filter(|&role| role != result) {
            self.add_with(b, roles[role], |s, b| {
                let mut known = [t; 3];
                known[3 - role - result] = s.factor(b, roles[3 - role - result])?;
                let ([image, filter, output], mut shape) = (known, || s.extent(b, roles[role]));
                let (prim, operands) = match role {
                    0 => (Prim::ConvImageGrad(spec), vec![output, filter, shape()?]),
                    1 => (Prim::ConvFilterGrad(spec), vec![image, output, shape()?]),
                    _ => (Prim::Conv(spec), vec![image, filter]),
                };
                b.prim(prim, &operands)
            })?;
        }
        Ok(())
    }

    fn host(&mut self, b: &mut Builder, inst: &Inst, host: &Host, args: &[Value]) -> Result<()> {
        let (new, results): (Values, _) = (self.values(b, args)?, self.values(b, &inst.results)?);
        let incoming = inst.results.iter().map(|&z| self.cotangent(b, z));
        let incoming = incoming.collect::<Result<Vec<_>>>()?;
        let terms = host.pullback(b, &new, &results, &incoming)?;
        ensure!(terms.len() <= args.len(), Internal, "{} has too many cotangents", host.name());
        let mut terms = args.iter().zip(terms);
        terms.try_for_each(|(&x, term)| term.map_or(Ok(()), |term| self.add(b, x, term)))
    }
}

/// The axis of a running reduction, and whether it is exclusive and reversed.
pub type Scan = (usize, bool, bool);

pub fn conjugate(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x)?.is_complex() { b.unary(Unary::Conj, x) } else { Ok(x) }
}

fn inverse(permutation: &[usize]) -> Dims {
    let mut inverse = Dims::from_elem(0, permutation.len());
    permutation.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

fn reduce_keeping(b: &mut Builder, op: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
    let reduced = b.reduce(op, x, axes)?;
    b.expand_dims(reduced, axes)
}

/// `x` with all axes but the last merged.
fn as_rows(b: &mut Builder, x: Value) -> Result<Value> {
    let dims = b.all_dims(x)?;
    let [first, ref middle @ .., columns] = dims[..] else { return Ok(x) };
    if middle.is_empty() {
        return Ok(x);
    }
    let rows = middle.iter().try_fold(first, |rows, &dim| b.mul(rows, dim))?;
    let shape = b.shape_from(&[rows, columns])?;
    b.reshape(x, shape)
}
