//! Primitives on tensors: a view if that will do, the host for bookkeeping, and otherwise a kernel.

use anabranch_ir::{Binary, Effects, Inst, Operand, Prim, Type, infer};
use anabranch_tensor::{DType, Dims, Result, Tensor, element_count};
use smallvec::{SmallVec, smallvec};

use super::checks::Evidence;
use super::value::{Val, Vals};
use super::{Attempt, Machine};
use crate::device::Array;
use crate::sites::{BOOKKEEPING, Method};
use crate::{kernels, products};

/// The operand that decides the result's shape by its elements.
fn sizing_operand(prim: &Prim) -> Option<usize> {
    match prim {
        Prim::Iota(_) => Some(0),
        Prim::Reshape | Prim::Broadcast | Prim::SumTo => Some(1),
        Prim::Slice { .. } | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => Some(2),
        _ => None,
    }
}

/// The operand whose elements a kernel may find fault with.
fn checked_operand(prim: &Prim) -> Option<usize> {
    match prim {
        Prim::Binary(_) | Prim::Slice { .. } | Prim::Gather(_) | Prim::Scatter(..) => Some(1),
        Prim::UpdateSlice { .. } => Some(2),
        _ => None,
    }
}

fn is_bookkeeping(dtype: DType, dims: &[usize]) -> bool {
    !dtype.is_inexact() && element_count(dims).is_ok_and(|count| count <= BOOKKEEPING)
}

/// The result types of `prim`, by its typing rule on what the host knows.
pub fn check(prim: &Prim, args: &[Val]) -> Result<SmallVec<[Type; 1]>> {
    let integers = |arg: &Val| match arg {
        Val::Array(array) if is_bookkeeping(array.dtype(), array.dims()) => array.known(),
        _ => None,
    };
    let known: SmallVec<[_; 3]> = args.iter().map(|arg| (arg.outline(), integers(arg))).collect();
    let operands: SmallVec<[_; 3]> =
        known.iter().map(|(ty, tensor)| Operand::new(ty, tensor.as_ref())).collect();
    Ok(infer(prim, &operands)?.0)
}

impl<'a> Machine<'a> {
    pub(super) fn tensor(
        &mut self,
        inst: &'a Inst,
        prim: &Prim,
        mut args: Vals,
    ) -> Result<Attempt> {
        if let (Prim::Shape, Val::Array(x)) = (prim, &args[0]) {
            let dims = Tensor::vector(x.dims().iter().map(|&dim| dim as i64).collect());
            return Ok(Ok(smallvec![Val::Array(dims.into())]));
        }
        if let Some(position) = sizing_operand(prim) {
            self.learn(&mut args[position..=position])?;
        }
        let typed = self.executable.program.ty(inst.results[0]);
        let may_fail = inst.effects.intersects(Effects::MAY_FAIL);
        let dims = match typed.fixed_dims().filter(|_| !may_fail) {
            Some(dims) => Some(dims),
            None => check(prim, &args)?[0].fixed_dims(),
        };
        let arrays = args.iter().map(|arg| arg.array().cloned()).collect::<Result<Vec<_>>>()?;
        let (Some(dtype), is_counted) = (typed.dtype(), dims.is_some()) else {
            return Ok(Err(args));
        };
        let dims = dims.unwrap_or_else(|| arrays[0].dims().into());
        let is_known = |it: &Array| it.is_known() && is_bookkeeping(it.dtype(), it.dims());
        let is_empty = element_count(&dims)? == 0;
        let method = self.executable.sites.method(self.executable.sites.number(inst));
        let may_view = !matches!(method, Method::CopyOut) || arrays[0].is_known();
        let result = if is_bookkeeping(dtype, &dims) && arrays.iter().all(is_known) {
            return Ok(Err(args));
        } else if let Some(first) = viewed(prim, &arrays, &dims).filter(|_| may_view && is_counted)
        {
            arrays[0].view(first, &dims)
        } else if is_empty && matches!(prim, Prim::Gather(_) | Prim::Scatter(..)) {
            return Ok(Err(args));
        } else if is_empty {
            Tensor::zeros(dtype, &dims)?.into()
        } else {
            drop(args);
            self.kernel(inst, prim, arrays, &dims)?
        };
        Ok(Ok(smallvec![Val::Array(result)]))
    }

    fn kernel(
        &mut self,
        inst: &'a Inst,
        prim: &Prim,
        args: Vec<Array>,
        dims: &[usize],
    ) -> Result<Array> {
        if products::is_product(prim) {
            return products::run(&mut self.stream, prim, &args, dims);
        }
        let suspect = checked_operand(prim).filter(|&it| {
            inst.effects.intersects(Effects::MAY_FAIL) && args[it].dtype().is_integer()
        });
        let evidence = suspect.map(|position| {
            // Zeros cannot stand in for a slice's length.
            let kept = if matches!(prim, Prim::Slice { .. }) { 2 } else { 1 };
            let arrays = args[position..][..kept].to_vec();
            Evidence::Operands {
                first: position,
                arrays,
                types: args.iter().map(Array::ty).collect(),
            }
        });
        let before = self.stream.last_failure_code();
        let result = kernels::run(&mut self.stream, prim, args, dims);
        if let Some(evidence) = evidence.filter(|_| self.stream.last_failure_code() != before) {
            self.expect(inst, evidence);
        }
        result
    }

    /// Brings those of `values` that are tensors to the host.
    pub(super) fn learn(&mut self, values: &mut [Val]) -> Result<()> {
        for value in values {
            if let Val::Array(array) = value
                && !array.is_known()
            {
                *array = self.stream.read(array)?.into();
            }
        }
        Ok(())
    }

    pub(super) fn zeros(&mut self, dtype: DType, dims: &[usize]) -> Result<Array> {
        if element_count(dims)? <= BOOKKEEPING || !self.stream.gpu().features.holds(dtype) {
            return Ok(Tensor::zeros(dtype, dims)?.into());
        }
        let zero = Tensor::zeros(dtype, &[])?.into();
        kernels::run(&mut self.stream, &Prim::Broadcast, vec![zero], dims)
    }

    /// The sum of two arrays of one type that the device holds.
    pub(super) fn add(&mut self, x: Array, y: Array) -> Result<Array> {
        let dims = Dims::from_slice(x.dims());
        match x.is_empty() {
            true => Ok(x),
            false => kernels::run(&mut self.stream, &Prim::Binary(Binary::Add), vec![x, y], &dims),
        }
    }
}

/// Where the result starts in the first operand, if it is a run of that one's elements.
fn viewed(prim: &Prim, args: &[Array], dims: &[usize]) -> Option<usize> {
    let from = args[0].dims();
    let from_row = |axis: usize| {
        let index = (args[1].len() == 1).then(|| args[1].known())??.to_i64s().ok()?[0];
        let index = usize::try_from(index).ok().filter(|&index| index < from[axis])?;
        let is_leading = from[..axis].iter().all(|&dim| dim == 1);
        is_leading.then(|| index * from[axis + 1..].iter().product::<usize>())
    };
    match *prim {
        Prim::Reshape => Some(0),
        Prim::Broadcast | Prim::SumTo => (element_count(dims).ok()? == args[0].len()).then_some(0),
        Prim::Transpose(ref order) => {
            order.iter().filter(|&&axis| from[axis] != 1).is_sorted().then_some(0)
        }
        Prim::Slice { axis, stride } if stride == 1 || dims[axis] == 1 => from_row(axis),
        Prim::Gather(indexing) => from_row(indexing.axis),
        _ => None,
    }
}
