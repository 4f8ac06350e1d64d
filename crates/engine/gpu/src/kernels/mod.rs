//! A kernel for each primitive on tensors, and for each fused region.
//!
//! No thread of any kernel goes round its loops more than some thousands of times, whatever the
//! sizes, because drivers cut long ones off. Results do not depend on the order in which threads run.

mod concat;
mod fused;
mod indexed;
mod nest;
mod reduction;
mod scan;
pub mod sorting;
mod strided;
#[cfg(test)]
pub(crate) mod tests;

use anabranch_ir::{Binary, Class, Decomposition, Inst, Op, Prim, Program, Reduction};
use anabranch_plan::Picking;
use anabranch_tensor::{DType, Dims, Result, Tensor, bail, strides};

use crate::device::{Array, Features, Stream};
use crate::wgsl;
pub use fused::{Fused, target};
use strided::{Step, View};

/// Why a primitive on tensors has no kernel, if it has none.
pub fn unsupported(features: Features, program: &Program, inst: &Inst) -> Option<String> {
    let Op::Prim(prim, args) = &inst.op else { return None };
    let (tensors, dtype) = (prim.info().split(args).0, |&value| program.ty(value).dtype());
    let mut dtypes = tensors.iter().chain(&inst.results).filter_map(dtype);
    if let Some(missing) = dtypes.find(|&dtype| !features.holds(dtype)) {
        return Some(format!("the GPU has no {missing}"));
    }
    let last = dtype(tensors.last()?).filter(|_| prim.is_elementwise())?;
    (!wgsl::has_code(prim, last)).then(|| format!("the GPU has no {prim} of {last}"))
}

/// One primitive other than a product. Shapes have been checked, and the result, which has `dims`
/// unless it is `NonZero`'s, is not empty. An unshared operand may be written over. A kernel that
/// checks its data takes one failure code.
pub fn run(
    stream: &mut Stream,
    prim: &Prim,
    mut args: Vec<Array>,
    dims: &[usize],
) -> Result<Array> {
    match *prim {
        Prim::Broadcast => {
            let view = View::broadcast(args[0].dims(), dims);
            strided::copy(stream, &args[0], view, dims)
        }
        Prim::Transpose(ref order) => {
            let steps = strides(args[0].dims());
            let view = View { start: 0, steps: order.iter().map(|&axis| steps[axis]).collect() };
            strided::copy(stream, &args[0], view, dims)
        }
        Prim::Iota(dtype) => {
            let result = stream.allocate(dtype, dims)?;
            strided::walk(stream, Step::Count, dims, &[], (&result, View::dense(dims)))?;
            Ok(result)
        }
        Prim::Pad { ref low, .. } => {
            let result = strided::copy(stream, &args[1], View::broadcast(&[], dims), dims)?;
            let (steps, own) = (strides(dims), args[0].dims());
            let view = View { start: low.iter().zip(&steps).map(|(a, b)| a * b).sum(), steps };
            let source = (&args[0], View::dense(own));
            strided::walk(stream, Step::Copy, own, &[source], (&result, view))?;
            Ok(result)
        }
        Prim::Concat { axis } => concat::concat(stream, &args, axis, dims),
        Prim::NonZero => scan::non_zero(stream, args.swap_remove(0)),
        Prim::SumTo if args[0].len() == dims.iter().product() => {
            Ok(args.swap_remove(0).reshaped(dims))
        }
        Prim::SumTo => {
            let steps = View::broadcast(dims, args[0].dims()).steps;
            let axes: Dims = (0..steps.len()).filter(|&axis| steps[axis] == 0).collect();
            strided::reduce(stream, Step::Reduce(Reduction::Sum, &axes), &args[0], None, dims)
        }
        Prim::Reduce { op, ref axes } => {
            strided::reduce(stream, Step::Reduce(op, axes), &args[0], None, dims)
        }
        Prim::ArgReduce { op, axis, dtype } => {
            strided::reduce(stream, Step::Search(op, axis), &args[0], Some(dtype), dims)
        }
        Prim::Cumulative { op, axis, exclusive, reverse } => {
            let (x, scan) = (&args[0], scan::Scan { op, exclusive, reverse });
            scan.run(stream, x, around(dims, axis))
        }
        Prim::Softmax { log } if dims[dims.len() - 1] <= reduction::Softmax::MAX_ROW => {
            reduction::Softmax { dtype: args[0].dtype(), log }.run(stream, args.swap_remove(0))
        }
        Prim::Host(ref host) if let Some(of) = sorting::of(host) => {
            sorting::run(stream, of, &args, dims)
        }
        _ if prim.is_elementwise() => elementwise(stream, prim, &args, dims),
        _ if let Some(picking) = Picking::of(prim) => indexed::run(stream, picking, args, dims),
        _ => decomposed(stream, prim, args),
    }
}

/// `array`, or a copy of it if something else holds it.
pub fn writable(stream: &mut Stream, array: Array) -> Result<Array> {
    match array.is_unshared() {
        true => Ok(array),
        false => strided::copy(stream, &array, View::dense(array.dims()), array.dims()),
    }
}

/// The elements before, along and after an axis.
pub fn around(dims: &[usize], axis: usize) -> [usize; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}

/// A failure code, or zero if the host can see that every one of these integers is valid.
fn failure_code(stream: &mut Stream, integers: &Array, is_valid: impl Fn(i64) -> bool) -> usize {
    const WORTH_READING: usize = 4096;
    let known = (integers.len() <= WORTH_READING).then(|| integers.known()).flatten();
    if known.is_some_and(|it| all_are(&it, is_valid)) { 0 } else { stream.failure_code() as usize }
}

fn all_are(integers: &Tensor, is_valid: impl Fn(i64) -> bool) -> bool {
    integers.to_i64s().is_ok_and(|all| all.into_iter().all(is_valid))
}

fn elementwise(stream: &mut Stream, prim: &Prim, args: &[Array], dims: &[usize]) -> Result<Array> {
    let last = &args[args.len() - 1];
    let dtype = match *prim {
        Prim::Compare(_) => DType::Bool,
        Prim::Cast(dtype) | Prim::Bitcast(dtype) => dtype,
        _ => last.dtype(),
    };
    let code = match wgsl::domain_error(prim, last.dtype(), "") {
        Some(_) if *prim == Prim::Binary(Binary::Pow) => failure_code(stream, last, |it| it >= 0),
        Some(_) => failure_code(stream, last, |it| it != 0),
        None => 0,
    };
    let suits = |it: &&Array| it.dtype() == dtype && it.dims() == dims && it.is_unshared();
    let result =
        args.iter().find(suits).cloned().map_or_else(|| stream.allocate(dtype, dims), Ok)?;
    let sources: Vec<_> = args.iter().map(|it| (it, View::broadcast(it.dims(), dims))).collect();
    strided::walk(stream, Step::Apply(prim, code), dims, &sources, (&result, View::dense(dims)))?;
    Ok(result)
}

fn decomposed(stream: &mut Stream, prim: &Prim, args: Vec<Array>) -> Result<Array> {
    use anabranch_ir::Step::{Apply, Constant};
    let types: Vec<_> = args.iter().map(Array::ty).collect();
    let Some(steps) = Decomposition::of(prim, &types) else {
        bail!(Internal, "{prim:?} has no kernel")
    };
    steps.evaluate(args, |step| match step {
        Constant(tensor) => Ok(tensor.clone().into()),
        Apply(prim, mut args, ty) => {
            let dims = ty.fixed_dims().expect("the operands' dimensions are known");
            match *prim == Prim::Reshape || prim.info().class == Class::Identity {
                true => Ok(args.swap_remove(0).reshaped(&dims)),
                false => run(stream, prim, args, &dims),
            }
        }
    })
}
