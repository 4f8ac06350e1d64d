//! Primitives on tensors: a view if that will do, the host for bookkeeping, and otherwise a kernel.

use anabranch_ir::{Binary, Combine, Effects, Indexing, Inst, Operand, Prim, Role, Type, infer};
use anabranch_tensor::{DType, Dims, Result, Tensor, element_count};
use smallvec::{SmallVec, smallvec};

use super::checks::Evidence;
use super::value::{Val, Vals};
use super::{Attempt, Machine};
use crate::device::Array;
use crate::sites::{BOOKKEEPING, Method};
use crate::{kernels, products};

/// A view that a loop may collect keeps at most so many times its own size alive.
const MAX_KEPT_PER_ELEMENT: usize = 16;

/// The operand whose elements a kernel may find fault with.
fn checked_operand(prim: &Prim) -> Option<usize> {
    let positions = prim.info().find(&[Role::Indices, Role::Start]);
    positions.or(matches!(prim, Prim::Binary(_)).then_some(1))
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
        if let Some(position) = prim.info().find(&[Role::Size]) {
            self.learn(&mut args[position..=position])?;
        }
        let typed = self.executable.program.ty(inst.results[0]);
        let (Some(dtype), Val::Array(x)) = (typed.dtype(), &args[0]) else { return Ok(Err(args)) };
        let method = self.executable.sites.method(self.executable.sites.number(inst));
        let view = |dims: &Dims| {
            Some(x.view(viewed(prim, &args, dims)?, dims)).filter(|it| may_view(method, x, it))
        };
        let (fixed, may_fail) = (typed.fixed_dims(), inst.effects.intersects(Effects::MAY_FAIL));
        // Reading and writing rows is what loops do most, and the typing rule is slow.
        if let (Prim::Gather(_) | Prim::Slice { .. }, Some(row)) =
            (prim, fixed.as_ref().and_then(view))
        {
            return Ok(Ok(smallvec![Val::Array(row)]));
        } else if let Some(position) = row_that_is_set(prim, &args) {
            let row = args[if let Prim::Scatter(..) = prim { 2 } else { 1 }].array()?.clone();
            self.stream.set_row(x, position, row)?;
            args.truncate(1);
            return Ok(Ok(args));
        }
        let dims = match fixed.filter(|_| !may_fail) {
            Some(dims) => dims,
            None => check(prim, &args)?[0].fixed_dims().unwrap_or_else(|| x.dims().into()),
        };
        let is_known = |it: &Val| matches!(it, Val::Array(it) if it.is_known() && is_bookkeeping(it.dtype(), it.dims()));
        let is_empty = element_count(&dims)? == 0;
        let result = if let Some(view) = view(&dims) {
            view
        } else if is_bookkeeping(dtype, &dims) && args.iter().all(is_known)
            || is_empty && matches!(prim, Prim::Gather(_) | Prim::Scatter(..))
        {
            return Ok(Err(args));
        } else if is_empty {
            Tensor::zeros(dtype, &dims)?.into()
        } else {
            let arrays = args.into_iter().map(|arg| arg.array().cloned()).collect::<Result<_>>()?;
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

fn may_view(method: &Method, whole: &Array, part: &Array) -> bool {
    match method {
        _ if whole.is_known() => true,
        Method::CopyOut => false,
        Method::CopyOutIfSmall => whole.len() <= MAX_KEPT_PER_ELEMENT * part.len().max(BOOKKEEPING),
        _ => true,
    }
}

/// Where the result starts in the first operand, if it is a run of that one's elements.
fn viewed(prim: &Prim, args: &[Val], dims: &[usize]) -> Option<usize> {
    let x = args[0].array().ok()?;
    let from = x.dims();
    let from_row = |axis: usize, rows: usize| {
        let index = usize::try_from(args[1].array().ok()?.integer()?).ok()?;
        let is_run =
            index.checked_add(rows)? <= from[axis] && from[..axis].iter().all(|&it| it == 1);
        is_run.then(|| index * from[axis + 1..].iter().product::<usize>())
    };
    match *prim {
        Prim::Reshape => Some(0),
        Prim::Broadcast | Prim::SumTo => (element_count(dims).ok()? == x.len()).then_some(0),
        Prim::Transpose(ref order) => {
            order.iter().filter(|&&axis| from[axis] != 1).is_sorted().then_some(0)
        }
        Prim::Slice { axis, stride } if stride == 1 || dims[axis] == 1 => {
            from_row(axis, dims[axis])
        }
        Prim::Gather(Indexing { axis, batch_dims: 0, .. }) => from_row(axis, 1),
        _ => None,
    }
}

/// The row of the first operand that `prim` replaces, if that is all it does and can be in place.
fn row_that_is_set(prim: &Prim, args: &[Val]) -> Option<usize> {
    let (x, row, index, leading) = match (prim, args) {
        (
            Prim::UpdateSlice { axis: 0, combine: Combine::Set, .. },
            [Val::Array(x), Val::Array(row), Val::Array(index)],
        ) => (x, row, index, &[1][..]),
        (
            Prim::Scatter(Indexing { axis: 0, .. }, Combine::Set),
            [Val::Array(x), Val::Array(index), Val::Array(row)],
        ) => (x, row, index, index.dims()),
        _ => return None,
    };
    let is_row = row.dims().strip_prefix(leading)? == &x.dims()[1..];
    let position = usize::try_from(index.integer()?).ok()?;
    (is_row && position < x.dims()[0] && x.is_unshared()).then_some(position)
}
