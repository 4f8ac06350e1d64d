//! The typing rule of each primitive.
//!
//! Given what is known of the operands, a rule gives the result types and says whether the
//! primitive can still fail at run time. It fails itself if the primitive always would. The
//! interpreter applies the same rules to actual operands, so each check is written once.

mod effects;
mod operand;
mod shapes;

use anabranch_tensor::{DType, Dim, Result, Shape, bail, ensure, err};
use smallvec::{SmallVec, smallvec};

use crate::shape_rules::{pad, transpose};
use crate::{Binary, Combine, Compare, Effects, Prim, Reduction, Type};
pub use operand::Operand;
pub(crate) use operand::{Elements, MAX_TRACKED};
use shapes::{
    Typed, along, broadcast_all, check_broadcasts, check_slice, concat, conv, gathered, matmul,
    reduced, reshape, with_dim,
};

/// The result types and effects of `prim` on these operands.
pub fn infer(prim: &Prim, args: &[Operand]) -> Result<(SmallVec<[Type; 1]>, Effects)> {
    Ok((result_types(prim, args)?, effects::effects(prim, args)))
}

fn result_types(prim: &Prim, args: &[Operand]) -> Result<SmallVec<[Type; 1]>> {
    let undefined = |name: &str, dtype: DType| err!("{name} is not defined on {dtype}");
    let ty = match (prim, args) {
        (Prim::Unary(op), [x]) => {
            let (dtype, shape) = x.tensor()?;
            Type::Tensor(
                op.result(dtype).ok_or_else(|| undefined(op.name(), dtype))?,
                shape.clone(),
            )
        }
        (Prim::Binary(op), [_, _]) => {
            let dtype = common_dtype(args)?;
            Type::Tensor(
                op.result(dtype).ok_or_else(|| undefined(op.name(), dtype))?,
                broadcast_all(args)?,
            )
        }
        (Prim::Compare(op), [_, _]) => {
            let dtype = common_dtype(args)?;
            if dtype.is_complex() && !matches!(op, Compare::Eq | Compare::Ne) {
                return Err(undefined(op.name(), dtype));
            }
            Type::Tensor(DType::Bool, broadcast_all(args)?)
        }
        (Prim::Select, [condition, _, _]) => {
            ensure!(
                condition.tensor()?.0 == DType::Bool,
                "a condition must be bool, not {}",
                condition.ty
            );
            Type::Tensor(common_dtype(&args[1..])?, broadcast_all(args)?)
        }
        (Prim::Cast(to), [x]) => {
            let (from, shape) = x.tensor()?;
            let possible = (from == DType::String) == (*to == DType::String);
            ensure!(possible, Unimplemented, "cannot cast {from} to {to}");
            Type::Tensor(*to, shape.clone())
        }
        (Prim::Bitcast(to), [x]) => {
            let (from, shape) = x.tensor()?;
            let real = [from, *to].iter().all(|dtype| dtype.is_integer() || dtype.is_float());
            ensure!(real && from.size() == to.size(), "cannot read {from} as {to}");
            Type::Tensor(*to, shape.clone())
        }
        (Prim::Shape, [x]) => Type::Tensor(DType::I64, Shape::from_iter([x.tensor()?.1.rank()])),
        (Prim::Reshape, [x, shape]) => Type::Tensor(x.tensor()?.0, reshape(x.tensor()?.1, shape)?),
        (Prim::Broadcast, [x, shape]) => {
            let ((dtype, from), to) = (x.tensor()?, shape.shape()?);
            check_broadcasts(from, &to)?;
            Type::Tensor(dtype, to)
        }
        (Prim::SumTo, [x, shape]) => {
            let ((dtype, from), to) = (x.tensor()?, shape.shape()?);
            check_broadcasts(&to, from)?;
            Binary::Sub.result(dtype).ok_or_else(|| undefined("sum", dtype))?;
            Type::Tensor(dtype, to)
        }
        (Prim::Iota(dtype), [len]) => Type::Tensor(*dtype, Shape::from_iter([len.size()?])),
        (Prim::Transpose(permutation), [x]) => {
            let (dtype, dims) = x.ranked()?;
            let valid = permutation.len() == dims.len()
                && (0..dims.len()).all(|a| permutation.contains(&a));
            ensure!(valid, "{permutation:?} is not a permutation of {} axes", dims.len());
            Type::Tensor(dtype, Shape::from_iter(transpose::<Typed>(dims, permutation)))
        }
        (Prim::Concat { axis }, [_, ..]) => Type::Tensor(common_dtype(args)?, concat(args, *axis)?),
        (Prim::Pad { low, high }, [x, value]) => {
            let (dims, dtype) = (x.ranked()?.1, common_dtype(args)?);
            ensure!(
                low.len() == dims.len() && high.len() == dims.len(),
                "paddings do not fit {}",
                x.ty
            );
            ensure!(
                value.ty.rank() == Some(0),
                "the padding value must be a scalar, not {}",
                value.ty
            );
            Type::Tensor(dtype, Shape::from_iter(pad(&mut Typed, dims, low, high)))
        }
        (Prim::Slice { axis, stride }, [x, start, len]) => {
            let ((dtype, dims), len) = (x.ranked()?, len.size()?);
            check_slice(along(dims, *axis)?, start.index()?, len, *stride)?;
            Type::Tensor(dtype, with_dim(dims, *axis, len))
        }
        (Prim::UpdateSlice { axis, stride, combine }, [x, update, start]) => {
            check_combines(*combine, x)?;
            let (dims, len) = (x.ranked()?.1, along(update.ranked()?.1, *axis)?);
            check_slice(along(dims, *axis)?, start.index()?, len, *stride)?;
            agree(&Type::Tensor(x.tensor()?.0, with_dim(dims, *axis, len)), update.ty)?;
            x.ty.clone()
        }
        (Prim::Gather(indexing), [x, indices]) => gathered(x, indices, indexing)?,
        (Prim::Scatter(indexing, combine), [x, indices, updates]) => {
            check_combines(*combine, x)?;
            agree(&gathered(x, indices, indexing)?, updates.ty)?;
            x.ty.clone()
        }
        (Prim::NonZero, [mask]) => {
            ensure!(
                matches!(mask.ranked()?, (DType::Bool, [_])),
                "expected a bool vector, got {}",
                mask.ty
            );
            Type::Tensor(DType::I64, Shape::of_rank(1))
        }
        (Prim::Reduce { op, axes }, [x]) => reduced(x, *op, axes)?,
        (Prim::ArgReduce { op, axis, dtype }, [x]) => {
            ensure!(
                matches!(op, Reduction::Max | Reduction::Min),
                Internal,
                "no position for a {}",
                op.name()
            );
            ensure!(along(x.ranked()?.1, *axis)? != Some(0), "axis {axis} of {} is empty", x.ty);
            let shape = reduced(x, *op, &[*axis])?.shape().cloned().unwrap_or_default();
            Type::Tensor(*dtype, shape)
        }
        (Prim::Cumulative { op, axis, .. }, [x]) => {
            reduced(x, *op, &[*axis]).map(|_| x.ty.clone())?
        }
        (Prim::Softmax { .. }, [x]) => {
            let (dtype, dims) = x.ranked()?;
            ensure!(dtype.is_float() && !dims.is_empty(), "softmax is not defined on {}", x.ty);
            x.ty.clone()
        }
        (Prim::MatMul { transpose_a, transpose_b }, [a, b]) => {
            let dtype = common_dtype(args)?;
            Binary::Mul.result(dtype).ok_or_else(|| undefined("matmul", dtype))?;
            Type::Tensor(dtype, matmul(a, *transpose_a, b, *transpose_b)?)
        }
        (Prim::Conv(spec), [image, filter]) => {
            Type::Tensor(common_dtype(args)?, conv(spec, image.tensor()?.1, filter.tensor()?.1)?)
        }
        (Prim::ConvImageGrad(spec), [cotangent, filter, shape]) => {
            let (dtype, image) = (common_dtype(&args[..2])?, shape.shape()?);
            agree(&Type::Tensor(dtype, conv(spec, &image, filter.tensor()?.1)?), cotangent.ty)?;
            Type::Tensor(dtype, image)
        }
        (Prim::ConvFilterGrad(spec), [image, cotangent, shape]) => {
            let (dtype, filter) = (common_dtype(&args[..2])?, shape.shape()?);
            agree(&Type::Tensor(dtype, conv(spec, image.tensor()?.1, &filter)?), cotangent.ty)?;
            Type::Tensor(dtype, filter)
        }
        (Prim::ListNew(element), [len, shape, max_len]) => {
            shape.partial_shape()?;
            max_len.index()?;
            Type::list(element.clone(), len.size()?)
        }
        (Prim::ListFromTensor, [x, promised]) => {
            let (dtype, shape) = x.tensor()?;
            ensure!(shape.rank() != Some(0), "a scalar has no rows to make a list of");
            let row =
                shape.dims().map_or(Shape::UNKNOWN, |dims| dims[1..].iter().copied().collect());
            let element =
                agree(&Type::Tensor(dtype, promised.partial_shape()?), &Type::Tensor(dtype, row))?;
            Type::list(element, shape.dim(0))
        }
        (Prim::ListStack(dtype), [list, shape]) => {
            let element = list_element(list, &Type::Tensor(*dtype, Shape::UNKNOWN), shape)?;
            let len = list.list()?.1;
            let stacked = |dims: &[Dim]| [len].into_iter().chain(dims.iter().copied()).collect();
            Type::Tensor(
                *dtype,
                element.shape().and_then(Shape::dims).map_or(Shape::UNKNOWN, stacked),
            )
        }
        (Prim::ListLen, [list]) => list.list().map(|_| Type::scalar(DType::I64))?,
        (Prim::ListElementShape, [list]) => {
            list.list().map(|_| Type::Tensor(DType::I64, Shape::UNKNOWN))?
        }
        (Prim::ListGet(expected), [list, index, shape]) => {
            check_list_index(list.list()?.1, index.index()?)?;
            list_element(list, expected, shape)?
        }
        (Prim::ListSet, [list, index, item]) => {
            let (element, len) = list.list()?;
            check_list_index(len, index.index()?)?;
            Type::list(element.join(item.ty), len)
        }
        (Prim::ListPush, [list, item]) => {
            let (element, len) = list.list()?;
            Type::list(element.join(item.ty), len.map(|len| len + 1))
        }
        (Prim::ListPop(expected), [list, shape]) => {
            let (element, len) = list.list()?;
            ensure!(len != Some(0), "cannot pop from an empty list");
            let rest = Type::list(element.clone(), len.map(|len| len - 1));
            return Ok(smallvec![rest, list_element(list, expected, shape)?]);
        }
        (Prim::ListResize, [list, len]) => Type::list(list.list()?.0.clone(), len.size()?),
        (Prim::Accumulate, [x, y]) => match (x.ty, y.ty) {
            (Type::List { element: a, len: m }, Type::List { element: b, len: n }) => {
                ensure!(m.is_none() || n.is_none() || m == n, "cannot add {} and {}", x.ty, y.ty);
                Type::list(a.join(b), m.or(*n))
            }
            _ => agree(x.ty, y.ty)?,
        },
        (Prim::Read, [variable]) => {
            ensure!(
                matches!(variable.ty, Type::Variable(_)),
                "expected a variable, got {}",
                variable.ty
            );
            variable.ty.tangent()
        }
        (Prim::Write, [variable, _]) => {
            ensure!(
                matches!(variable.ty, Type::Variable(_)),
                "expected a variable, got {}",
                variable.ty
            );
            return Ok(smallvec![]);
        }
        (Prim::Refine(expected), [x]) => agree(expected, x.ty)?,
        (Prim::ZerosLike, [x]) => x.ty.tangent(),
        (Prim::StopGradient | Prim::Watch, [x]) => x.ty.clone(),
        (Prim::Keep, _) => return Ok(smallvec![]),
        (Prim::Fail { .. }, _) => Type::Never,
        (Prim::Host(host), _) => {
            let types: Vec<_> = args.iter().map(|arg| arg.ty).collect();
            return host.result_types(&types).map(SmallVec::from_vec);
        }
        _ => bail!(Internal, "{prim:?} does not take {} operands", args.len()),
    };
    Ok(smallvec![ty])
}

fn agree(expected: &Type, actual: &Type) -> Result<Type> {
    let both = expected.meet(actual);
    ensure!(both != Type::Never, "expected {expected}, got {actual}");
    Ok(both)
}

fn check_combines(combine: Combine, x: &Operand) -> Result<()> {
    let dtype = x.tensor()?.0;
    let defined = combine.binary().is_none_or(|op| op.result(dtype).is_some());
    ensure!(defined, "{} is not defined on {dtype}", combine.name());
    Ok(())
}

fn common_dtype(args: &[Operand]) -> Result<DType> {
    let dtype = args[0].tensor()?.0;
    for arg in args {
        ensure!(
            arg.tensor()?.0 == dtype,
            "operands differ in dtype: {} and {}",
            args[0].ty,
            arg.ty
        );
    }
    Ok(dtype)
}

fn check_list_index(len: Dim, index: Option<i64>) -> Result<()> {
    let Some((len, index)) = len.zip(index) else { return Ok(()) };
    ensure!((0..len as i64).contains(&index), "index {index} is out of range for a list of {len}");
    Ok(())
}

/// The type of what is read from `list`, by an op that expects `expected` and `shape`.
fn list_element(list: &Operand, expected: &Type, shape: &Operand) -> Result<Type> {
    let hint = shape.partial_shape()?;
    match (list.list()?.0, expected) {
        (Type::Never, Type::Tensor(dtype, _)) => agree(expected, &Type::Tensor(*dtype, hint)),
        (Type::Never, _) => Ok(expected.clone()),
        // An unwritten element takes its shape from the hint, whatever the written ones have.
        (Type::Tensor(dtype, shape), _) if shape.meet(&hint).is_none() => {
            agree(expected, &Type::Tensor(*dtype, shape.join(&hint)))
        }
        (element, _) => agree(expected, element),
    }
}
