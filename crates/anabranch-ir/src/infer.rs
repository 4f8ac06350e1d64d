//! The typing rule of each primitive.
//!
//! Given what is known of the operands, a rule gives the result types and says whether the
//! primitive can still fail at run time. It fails itself if the primitive always would. The
//! interpreter applies the same rules to actual operands, so each check is written once.

use anabranch_tensor::{DType, Dim, Dims, Result, Shape, Tensor, bail, ensure, err};
use smallvec::{SmallVec, smallvec};

use crate::{Binary, Combine, Compare, ConvSpec, Effects, Indexing, Prim, Reduction, Type};

/// What is known of an operand.
#[derive(Clone, Debug)]
pub struct Operand<'a> {
    pub ty: &'a Type,
    /// Those elements of a short integer scalar or vector that are known.
    pub elements: Option<Elements>,
}

pub(crate) type Elements = SmallVec<[Option<i64>; 4]>;

/// Shapes and lists of axes are no longer than this.
pub(crate) const MAX_TRACKED: usize = 64;

impl<'a> Operand<'a> {
    /// An operand of type `ty`, which may be a known `tensor`.
    pub fn new(ty: &'a Type, tensor: Option<&Tensor>) -> Self {
        let short = |t: &&Tensor| t.dtype().is_integer() && t.rank() <= 1 && t.len() <= MAX_TRACKED;
        let elements = tensor.filter(short).and_then(|tensor| tensor.to_i64s().ok());
        Self { ty, elements: elements.map(|elements| elements.into_iter().map(Some).collect()) }
    }

    fn tensor(&self) -> Result<(DType, &'a Shape)> {
        let Type::Tensor(dtype, shape) = self.ty else {
            bail!("expected a tensor, got {}", self.ty)
        };
        Ok((*dtype, shape))
    }

    fn ranked(&self) -> Result<(DType, &'a [Dim])> {
        let (dtype, shape) = self.tensor()?;
        Ok((dtype, shape.dims().ok_or_else(|| err!(Internal, "{}", crate::UNKNOWN_RANK))?))
    }

    fn list(&self) -> Result<(&'a Type, Dim)> {
        let Type::List { element, len } = self.ty else {
            bail!("expected a list, got {}", self.ty)
        };
        Ok((element, *len))
    }

    fn integers(&self, what: &str, rank: Option<usize>) -> Result<&'a Shape> {
        let (dtype, shape) = self.tensor()?;
        ensure!(matches!(dtype, DType::I32 | DType::I64), "{what} must be integers, not {dtype}");
        let kind = if rank == Some(0) { "a scalar" } else { "a vector" };
        let agrees = rank.zip(shape.rank()).is_none_or(|(a, b)| a == b);
        ensure!(agrees, "{what} must be {kind}, but has shape {shape}");
        Ok(shape)
    }

    fn index(&self) -> Result<Option<i64>> {
        self.integers("an index", Some(0))?;
        Ok(self.elements.as_ref().and_then(|elements| elements[0]))
    }

    fn size(&self) -> Result<Dim> {
        self.index()?.map(dimension).transpose()
    }

    /// The entries of a shape operand, if their number is known.
    fn entries(&self) -> Result<Option<Elements>> {
        let len = self.integers("a shape", Some(1))?.dim(0);
        ensure!(len.is_none_or(|len| len <= MAX_TRACKED), "a shape has over {MAX_TRACKED} axes");
        Ok(len.map(|len| self.elements.clone().unwrap_or_else(|| smallvec![None; len])))
    }

    fn shape(&self) -> Result<Shape> {
        let Some(entries) = self.entries()? else { return Ok(Shape::UNKNOWN) };
        entries.iter().map(|entry| entry.map(dimension).transpose()).collect()
    }

    fn partial_shape(&self) -> Result<Shape> {
        if self.integers("an element shape", None)?.rank().is_none_or(|rank| rank == 0) {
            return Ok(Shape::UNKNOWN);
        }
        let Some(entries) = self.entries()? else { return Ok(Shape::UNKNOWN) };
        entries.iter().map(|entry| entry.filter(|&n| n != -1).map(dimension).transpose()).collect()
    }
}

fn dimension(size: i64) -> Result<usize> {
    usize::try_from(size).map_err(|_| err!("a size must not be negative, but is {size}"))
}

/// The result types and effects of `prim` on these operands.
pub fn infer(prim: &Prim, args: &[Operand]) -> Result<(SmallVec<[Type; 1]>, Effects)> {
    let all_fixed = |ty: &Type| ty.shape().is_some_and(|shape| shape.element_count().is_some());
    let fixed_operands = args.iter().all(|arg| all_fixed(arg.ty));
    let known = |from: usize| {
        let complete = |arg: &Operand| arg.elements.as_ref().is_some_and(|e| !e.contains(&None));
        args.iter().skip(from).all(complete)
    };
    let unless = |safe: bool| if safe { Effects::NONE } else { Effects::MAY_FAIL };
    let types = result_types(prim, args)?;
    let effects = match prim {
        Prim::Unary(_) | Prim::Cast(_) | Prim::Bitcast(_) | Prim::Shape | Prim::Transpose(_) => {
            Effects::NONE
        }
        Prim::Pad { .. } | Prim::NonZero | Prim::Reduce { .. } | Prim::Cumulative { .. } => {
            Effects::NONE
        }
        Prim::Softmax { .. } | Prim::ListLen | Prim::ListElementShape | Prim::ZerosLike => {
            Effects::NONE
        }
        Prim::StopGradient | Prim::Watch => Effects::NONE,
        Prim::Binary(op) if may_trap(*op, args) => Effects::MAY_FAIL,
        Prim::Binary(_) | Prim::Compare(_) | Prim::Select => unless(always_broadcast(args)),
        Prim::MatMul { transpose_a, transpose_b }
            if always_multiply(args, [!*transpose_a, *transpose_b]) =>
        {
            Effects::NONE
        }
        Prim::Concat { .. } | Prim::ArgReduce { .. } | Prim::MatMul { .. } | Prim::Conv(_) => {
            unless(fixed_operands)
        }
        Prim::Accumulate => unless(fixed_operands),
        Prim::Iota(_) => unless(known(0)),
        Prim::Reshape if always_divides(&args[0], &args[1]) => Effects::NONE,
        Prim::Reshape | Prim::Broadcast | Prim::SumTo | Prim::Slice { .. } => {
            unless(fixed_operands && known(1))
        }
        Prim::UpdateSlice { .. } | Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => {
            unless(fixed_operands && known(2))
        }
        Prim::Gather(indexing) | Prim::Scatter(indexing, _) => {
            let size = args[0].ty.shape().and_then(|shape| shape.dim(indexing.axis)).unwrap_or(0);
            let within = |index: &Option<i64>| index.is_some_and(|i| (0..size as i64).contains(&i));
            let in_range = args[1].elements.as_ref().is_some_and(|all| all.iter().all(within));
            let plain_gather = matches!(prim, Prim::Gather(_)) && indexing.batch_dims == 0;
            unless((fixed_operands || plain_gather) && (indexing.lenient || in_range))
        }
        Prim::ListNew(_) | Prim::ListFromTensor | Prim::ListStack(_) | Prim::ListGet(_) => {
            Effects::MAY_FAIL
        }
        Prim::ListSet | Prim::ListPush | Prim::ListPop(_) | Prim::ListResize | Prim::Refine(_) => {
            Effects::MAY_FAIL
        }
        Prim::Read => Effects::READS | Effects::MAY_FAIL,
        Prim::Write => Effects::WRITES,
        Prim::Keep => Effects::KEPT,
        Prim::Fail { .. } => Effects::KEPT | Effects::MAY_FAIL,
        Prim::Host(host) => host.effects(),
    };
    Ok((types, effects))
}

/// Whether `shape` has a -1 that comes out whole, whatever the unknown dimensions of `x` are.
fn always_divides(x: &Operand, shape: &Operand) -> bool {
    let Some(entries) = shape.elements.as_ref().filter(|all| all.contains(&Some(-1))) else {
        return false;
    };
    let dims = x.ty.shape().and_then(Shape::dims).unwrap_or_default();
    let have = dims.iter().flatten().try_fold(1u64, |n, &dim| n.checked_mul(dim as u64));
    let want = entries.iter().try_fold(1u64, |n, &entry| n.checked_mul(entry?.unsigned_abs()));
    have.zip(want).is_some_and(|(have, want)| have.checked_rem(want) == Some(0))
}

/// Whether the operands broadcast whatever their unknown dimensions are.
fn always_broadcast(args: &[Operand]) -> bool {
    let shapes =
        || args.iter().filter_map(|arg| arg.ty.shape()).filter(|shape| shape.rank() != Some(0));
    let Some(ranked) = shapes().map(Shape::dims).collect::<Option<SmallVec<[_; 3]>>>() else {
        return shapes().count() == 1;
    };
    let rank = ranked.iter().map(|dims| dims.len()).max().unwrap_or(0);
    (0..rank).all(|back| {
        let sizes = || {
            ranked
                .iter()
                .filter_map(|dims| dims.iter().nth_back(back))
                .filter(|&&dim| dim != Some(1))
        };
        sizes().count() <= 1 || sizes().all(Option::is_some)
    })
}

/// Whether two matrices have known inner dimensions, given for each whether that is its last.
fn always_multiply(args: &[Operand], inner_is_last: [bool; 2]) -> bool {
    args.iter().zip(inner_is_last).all(|(arg, last)| {
        arg.ty.rank() == Some(2)
            && arg.ty.shape().and_then(|shape| shape.dim(last.into())).is_some()
    })
}

/// Whether an integer op can meet a second operand that it is not defined for.
fn may_trap(op: Binary, args: &[Operand]) -> bool {
    let partial =
        matches!(op, Binary::Div | Binary::Rem | Binary::FloorDiv | Binary::FloorMod | Binary::Pow);
    let positive = args[1].elements.as_ref().is_some_and(|all| all.iter().all(|n| *n > Some(0)));
    partial && args[0].ty.dtype().is_some_and(DType::is_integer) && !positive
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
            Type::Tensor(dtype, permutation.iter().map(|&axis| dims[axis]).collect())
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
            let padded = |i: usize| Some(dims[i]?.saturating_add(low[i]).saturating_add(high[i]));
            Type::Tensor(dtype, (0..dims.len()).map(padded).collect())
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

fn along(dims: &[Dim], axis: usize) -> Result<Dim> {
    dims.get(axis)
        .copied()
        .ok_or_else(|| err!("axis {axis} is out of range for rank {}", dims.len()))
}

fn with_dim(dims: &[Dim], axis: usize, dim: Dim) -> Shape {
    dims.iter().enumerate().map(|(i, old)| if i == axis { dim } else { *old }).collect()
}

fn broadcast_all(args: &[Operand]) -> Result<Shape> {
    args.iter().try_fold(Shape::scalar(), |shape, arg| broadcast(&shape, arg.tensor()?.1))
}

fn broadcast(a: &Shape, b: &Shape) -> Result<Shape> {
    let (Some(x), Some(y)) = (a.dims(), b.dims()) else { return Ok(Shape::UNKNOWN) };
    let from_end =
        |dims: &[Dim], back: usize| dims.len().checked_sub(back).map_or(Some(1), |i| dims[i]);
    let axes = (1..=x.len().max(y.len())).rev();
    axes.map(|back| match (from_end(x, back), from_end(y, back)) {
        (Some(1), dim) | (dim, Some(1)) | (None, dim) | (dim, None) => Ok(dim),
        (m, n) if m == n => Ok(m),
        _ => bail!("incompatible shapes {a} and {b}"),
    })
    .collect()
}

fn check_broadcasts(from: &Shape, to: &Shape) -> Result<()> {
    let (Some(x), Some(y)) = (from.dims(), to.dims()) else { return Ok(()) };
    let fits = |(m, n): (&Dim, &Dim)| m.zip(*n).is_none_or(|(m, n)| m == 1 || m == n);
    let possible = x.len() <= y.len() && x.iter().rev().zip(y.iter().rev()).all(fits);
    ensure!(possible, "shape {from} does not broadcast to {to}");
    Ok(())
}

fn reshape(from: &Shape, to: &Operand) -> Result<Shape> {
    let Some(entries) = to.entries()? else { return Ok(Shape::UNKNOWN) };
    let (wild, given): (Elements, Elements) = entries.iter().copied().partition(|&n| n == Some(-1));
    ensure!(wild.len() <= 1, "only one dimension of a new shape may be -1");
    let given: Shape = given.iter().map(|n| n.map(dimension).transpose()).collect::<Result<_>>()?;
    let mut rest = None;
    if let (Some(dims), Some(given)) = (from.to_fixed(), given.to_fixed()) {
        let product = |dims: &Dims| dims.iter().fold(1usize, |n, &dim| n.saturating_mul(dim));
        let nonzero =
            |dims: &Dims| product(&dims.iter().copied().filter(|&dim| dim != 0).collect());
        // With zeros on both sides, TensorFlow settles the -1 from the other dimensions.
        let (have, want) = (product(&dims), product(&given));
        let quotient = have.checked_div(want).unwrap_or_else(|| nonzero(&dims) / nonzero(&given));
        let asked: Vec<_> = entries.iter().flatten().collect();
        let total = if wild.is_empty() { want } else { want * quotient };
        ensure!(total == have, "cannot reshape {have} elements of shape {from} to {asked:?}");
        rest = Some(quotient);
    }
    Ok(entries.iter().map(|&n| if n == Some(-1) { rest } else { n.map(|n| n as usize) }).collect())
}

fn concat(args: &[Operand], axis: usize) -> Result<Shape> {
    let (mut others, mut total) = (Shape::UNKNOWN, Some(0usize));
    for arg in args {
        let dims = arg.ranked()?.1;
        total = total.zip(along(dims, axis)?).map(|(a, b)| a.saturating_add(b));
        let differ = || err!("cannot join {} and {} along axis {axis}", args[0].ty, arg.ty);
        others = others.meet(&with_dim(dims, axis, None)).ok_or_else(differ)?;
    }
    Ok(with_dim(others.dims().unwrap_or_default(), axis, total))
}

fn check_slice(dim: Dim, start: Option<i64>, len: Dim, stride: isize) -> Result<()> {
    ensure!(stride != 0, "a slice's stride must not be zero");
    let (Some(dim), Some(start), Some(len @ 1..)) = (dim, start, len) else { return Ok(()) };
    for index in [start.into(), i128::from(start) + (len as i128 - 1) * stride as i128] {
        ensure!((0..dim as i128).contains(&index), "index {index} is out of range for size {dim}");
    }
    Ok(())
}

fn gathered(
    x: &Operand,
    indices: &Operand,
    &Indexing { axis, batch_dims, .. }: &Indexing,
) -> Result<Type> {
    indices.integers("indices", None)?;
    let ((dtype, dims), picks) = (x.ranked()?, indices.ranked()?.1);
    along(dims, axis)?;
    ensure!(batch_dims <= axis.min(picks.len()), "{batch_dims} batch axes are too many");
    let batch = |dims: &[Dim]| Shape::from_iter(dims[..batch_dims].iter().copied());
    let differ = || err!("the batch axes of {} and {} differ", x.ty, indices.ty);
    let batch = batch(dims).meet(&batch(picks)).ok_or_else(differ)?;
    let parts = [
        batch.dims().unwrap_or_default(),
        &dims[batch_dims..axis],
        &picks[batch_dims..],
        &dims[axis + 1..],
    ];
    Ok(Type::Tensor(dtype, parts.into_iter().flatten().copied().collect()))
}

fn reduced(x: &Operand, op: Reduction, axes: &[usize]) -> Result<Type> {
    let (dtype, dims) = x.ranked()?;
    let defined = dtype != DType::String && op.binary(dtype).result(dtype).is_some();
    ensure!(defined, "{} is not defined on {dtype}", op.name());
    ensure!(axes.is_sorted_by(|a, b| a < b), Internal, "axes {axes:?} are not in increasing order");
    axes.last().map(|&axis| along(dims, axis)).transpose()?;
    Ok(Type::Tensor(
        dtype,
        (0..dims.len()).filter(|i| !axes.contains(i)).map(|i| dims[i]).collect(),
    ))
}

fn matmul(a: &Operand, transpose_a: bool, b: &Operand, transpose_b: bool) -> Result<Shape> {
    let split = |x: &Operand, transposed: bool| match x.ranked()?.1 {
        [batch @ .., rows, columns] => {
            let (rows, columns) = if transposed { (columns, rows) } else { (rows, columns) };
            Ok((Shape::from_iter(batch.iter().copied()), *rows, *columns))
        }
        _ => bail!("{} is not a matrix", x.ty),
    };
    let ((batch_a, m, k_a), (batch_b, k_b, n)) = (split(a, transpose_a)?, split(b, transpose_b)?);
    ensure!(k_a.zip(k_b).is_none_or(|(x, y)| x == y), "cannot multiply {} by {}", a.ty, b.ty);
    let batch = broadcast(&batch_a, &batch_b)?;
    Ok(batch.dims().unwrap_or_default().iter().copied().chain([m, n]).collect())
}

fn conv(spec: &ConvSpec, image: &Shape, filter: &Shape) -> Result<Shape> {
    let four = |shape: &Shape| shape.rank().is_none_or(|rank| rank == 4);
    ensure!(four(image) && four(filter), "a convolution takes 4 axes, not {image} and {filter}");
    ensure!(
        !spec.strides.contains(&0) && !spec.dilations.contains(&0),
        "strides and dilations must be positive"
    );
    let misfit = || err!("a filter of shape {filter} does not fit an image of shape {image}");
    if let (Some(channels), Some(inputs), Some(outputs)) =
        (image.dim(3), filter.dim(2), filter.dim(3))
    {
        let groups =
            channels.checked_div(inputs).filter(|&groups| groups > 0).ok_or_else(misfit)?;
        if groups * inputs != channels || outputs % groups != 0 {
            return Err(misfit());
        }
    }
    let extent = |axis: usize| {
        let Some((size, window)) = image.dim(1 + axis).zip(filter.dim(axis)) else {
            return Ok(None);
        };
        spec.extent(axis, size, window).map(|(output, _)| Some(output)).ok_or_else(misfit)
    };
    Ok(Shape::from_iter([image.dim(0), extent(0)?, extent(1)?, filter.dim(3)]))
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
