//! What the builder works out instead of adding an instruction: constants, identities that hold
//! bit for bit, and the known elements of shape vectors.

use anabranch_tensor::{DType, Result, Tensor};
use smallvec::smallvec;

use crate::infer::{Elements, MAX_TRACKED};
use crate::{Binary, Builder, Combine, Effects, Op, Prim, Type, Value, Values};

/// A folded result may have this many more elements than its operands together.
const FOLDED_GROWTH: usize = 256;

impl Builder {
    /// The results of `prim`, if they can be had without it.
    pub(super) fn simplify(
        &mut self,
        prim: &Prim,
        args: &[Value],
        types: &[Type],
        effects: Effects,
    ) -> Result<Option<Values>> {
        if self.folder.is_none() {
            return Ok(None);
        }
        if *prim == Prim::Keep {
            return Ok(args.iter().all(|&arg| self.as_constant(arg).is_some()).then(Values::new));
        }
        // This comes first, since folding would copy a constant.
        if let [ty] = types
            && let Some(operand) = self.unchanged_operand(prim, args, ty, effects)
        {
            return Ok(Some(smallvec![operand]));
        }
        if effects.is_repeatable()
            && *prim != Prim::Watch
            && !matches!(prim, Prim::Host(host) if !host.folds())
            && let Some(results) = self.fold(prim, args, types)
        {
            return Ok(Some(results.into_iter().map(|tensor| self.constant(tensor)).collect()));
        }
        let [ty] = types else { return Ok(None) };
        Ok(self.shortcut(prim, args, ty, effects)?.map(|result| smallvec![result]))
    }

    /// A fold that fails is left for run time.
    fn fold(&self, prim: &Prim, args: &[Value], types: &[Type]) -> Option<Vec<Tensor>> {
        let tensors: Vec<_> =
            args.iter().map(|&arg| self.as_constant(arg).cloned()).collect::<Option<_>>()?;
        let budget = FOLDED_GROWTH + tensors.iter().map(Tensor::len).sum::<usize>();
        // Only a result of data-dependent size has an unknown one here.
        let affordable =
            |ty: &Type| ty.dtype().is_some() && ty.element_count().is_none_or(|n| n <= budget);
        let overflows = matches!(prim, Prim::Broadcast | Prim::Pad { .. })
            && types[0].element_count().is_none();
        (types.iter().all(affordable) && !overflows)
            .then(|| self.folder?(prim, &tensors, types).ok())?
    }

    /// The operand that `prim` passes on as it is, if any.
    fn unchanged_operand(
        &self,
        prim: &Prim,
        args: &[Value],
        ty: &Type,
        effects: Effects,
    ) -> Option<Value> {
        let same = |i: usize| (self.ty(args[i]) == ty).then_some(args[i]);
        let safely = |i: usize| same(i).filter(|_| effects == Effects::NONE);
        let is_int = |i: usize, n: i64| self.values.constant_int(args[i]) == Some(n);
        let flag = |i: usize| self.as_constant(args[i])?.item::<bool>().ok();
        match prim {
            Prim::Cast(_) | Prim::Bitcast(_) | Prim::Refine(_) => same(0),
            Prim::Reshape | Prim::Broadcast | Prim::SumTo => match self.producer(args[1]) {
                Some((Prim::Shape, [of])) if *of == args[0] => Some(args[0]),
                _ => safely(0),
            },
            Prim::Slice { stride: 1, .. } => safely(0),
            Prim::UpdateSlice { stride: 1, combine: Combine::Set, .. } => safely(1),
            Prim::Concat { .. } if args.len() == 1 => same(0),
            Prim::Transpose(permutation) if permutation.is_sorted() => same(0),
            Prim::Reduce { axes, .. } if axes.is_empty() => same(0),
            Prim::Pad { low, high } if low.iter().chain(high).all(|&n| n == 0) => same(0),
            Prim::Select => safely(if flag(0)? { 1 } else { 2 }),
            Prim::Binary(Binary::Add | Binary::Sub) if is_int(1, 0) => safely(0),
            Prim::Binary(Binary::Add) if is_int(0, 0) => safely(1),
            Prim::Binary(Binary::Mul | Binary::Div | Binary::FloorDiv) if is_int(1, 1) => safely(0),
            Prim::Binary(Binary::Mul) if is_int(0, 1) => safely(1),
            Prim::Binary(op @ (Binary::And | Binary::Or)) => {
                safely(1 - (0..2).find(|&i| flag(i) == Some(*op == Binary::And))?)
            }
            _ => None,
        }
    }

    /// A cheaper way to the result, found from types or from what made the first operand.
    fn shortcut(
        &mut self,
        prim: &Prim,
        args: &[Value],
        ty: &Type,
        effects: Effects,
    ) -> Result<Option<Value>> {
        let Some(&x) = args.first() else { return Ok(None) };
        let source = self.producer(x).map(|(prim, args)| (prim.clone(), Values::from_slice(args)));
        let source = source.as_ref().map(|(prim, args)| (prim, &args[..]));
        let infallible =
            |b: &Self, v: Value| b.definition(v).is_some_and(|inst| inst.effects == Effects::NONE);
        Ok(Some(match (prim, source) {
            (Prim::Shape, _) if let Some(dims) = self.ty(x).fixed_dims() => self.dims(&dims),
            (Prim::ZerosLike, _) if let Some(dtype) = self.ty(x).dtype() => {
                let (zero, shape) = (self.constant(Tensor::zeros(dtype, &[])?), self.shape_of(x)?);
                self.broadcast(zero, shape)?
            }
            (Prim::Accumulate, _)
                if effects == Effects::NONE
                    && ty.dtype().is_some_and(|dtype| dtype.is_integer() || dtype.is_inexact()) =>
            {
                self.add(x, args[1])?
            }
            (Prim::ListLen, _) if let Type::List { len: Some(len), .. } = *self.ty(x) => {
                self.int(len as i64)
            }
            (Prim::ListElementShape, _)
                if let Some(dims) = self.ty(x).element().and_then(Type::fixed_dims) =>
            {
                self.dims(&dims)
            }
            (Prim::Reshape, Some((Prim::Reshape, &[inner, _])))
                if infallible(self, x) && effects == Effects::NONE =>
            {
                let shape = ty.fixed_dims().map_or(args[1], |dims| self.dims(&dims));
                self.reshape(inner, shape)?
            }
            (Prim::Transpose(outer), Some((Prim::Transpose(first), &[inner]))) => self
                .prim(Prim::Transpose(outer.iter().map(|&axis| first[axis]).collect()), &[inner])?,
            (Prim::Cast(DType::I32), Some((Prim::Cast(DType::I64), &[inner])))
                if self.ty(inner) == ty =>
            {
                inner
            }
            _ => return Ok(None),
        }))
    }

    /// The primitive that computes `value`, and its operands.
    pub fn producer(&self, value: Value) -> Option<(&Prim, &[Value])> {
        match &self.definition(value)?.op {
            Op::Prim(prim, args) => Some((prim, args)),
            _ => None,
        }
    }

    /// Records which elements of a new integer vector are known. If all are, gives a constant.
    pub(super) fn track_elements(
        &mut self,
        prim: &Prim,
        args: &[Value],
        results: Values,
    ) -> Values {
        let [result] = results[..] else { return results };
        let Some(elements) = self.known_elements(prim, args, self.ty(result)) else {
            return results;
        };
        let complete: Option<Vec<i64>> = elements.iter().copied().collect();
        match complete.and_then(|all| integers(self.ty(result), all)) {
            Some(tensor) => smallvec![self.constant(tensor)],
            None => {
                self.partly_known.insert(result, elements);
                results
            }
        }
    }

    fn known_elements(&self, prim: &Prim, args: &[Value], ty: &Type) -> Option<Elements> {
        let folder = self.folder?;
        is_tracked(ty).then_some(())?;
        let data: &[usize] = match prim {
            Prim::Shape => {
                let dims = self.ty(args[0]).shape()?.dims()?;
                return Some(dims.iter().map(|dim| dim.map(|dim| dim as i64)).collect());
            }
            Prim::Cast(_)
            | Prim::Reshape
            | Prim::Slice { .. }
            | Prim::Gather(_)
            | Prim::StopGradient => &[0],
            Prim::Binary(_) | Prim::UpdateSlice { combine: Combine::Set, .. } => &[0, 1],
            Prim::Scatter(_, Combine::Set) => &[0, 2],
            Prim::Concat { .. } => &Vec::from_iter(0..args.len()),
            _ => return None,
        };
        let operands: Vec<_> = args.iter().map(|&arg| self.operand(arg)).collect();
        data.iter().find(|&&i| operands[i].elements.is_some())?;
        // Evaluate twice: on stand-ins for the elements, and on flags that are 1 where one is unknown.
        let evaluate = |prim: &Prim, stand_in: fn(Option<i64>) -> i64| {
            let tensors = operands.iter().enumerate().map(|(i, operand)| {
                if !data.contains(&i) {
                    return self.as_constant(args[i]).cloned();
                }
                let len = operand.ty.element_count().filter(|_| is_tracked(operand.ty))?;
                let element = |k: usize| stand_in(operand.elements.as_ref().and_then(|all| all[k]));
                integers(operand.ty, (0..len).map(element).collect())
            });
            let tensors: Vec<_> = tensors.collect::<Option<_>>()?;
            folder(prim, &tensors, std::slice::from_ref(ty)).ok()?.pop()?.to_i64s().ok()
        };
        let spread = if matches!(prim, Prim::Binary(_)) { &Prim::Binary(Binary::Or) } else { prim };
        let unknown = evaluate(spread, |element| element.is_none().into())?;
        unknown.contains(&0).then_some(())?;
        let values = evaluate(prim, |element| element.unwrap_or(1))?;
        Some(
            values
                .iter()
                .zip(unknown)
                .map(|(&value, unknown)| (unknown == 0).then_some(value))
                .collect(),
        )
    }
}

fn is_tracked(ty: &Type) -> bool {
    matches!(ty.dtype(), Some(DType::I32 | DType::I64))
        && ty.rank() <= Some(1)
        && ty.element_count().is_some_and(|len| len <= MAX_TRACKED)
}

fn integers(ty: &Type, elements: Vec<i64>) -> Option<Tensor> {
    let dims = ty.fixed_dims()?;
    match ty.dtype()? {
        DType::I32 => Tensor::new(&dims, elements.into_iter().map(|n| n as i32).collect()).ok(),
        _ => Tensor::new(&dims, elements).ok(),
    }
}
