//! One primitive on actual operands.

use anabranch_ir::{Datum, Env, List, Operand, Prim, Reduction, Type, infer};
use anabranch_tensor::{Bytes, Dims, Error, Result, Tensor, bail, dispatch, ensure, memory};
use smallvec::SmallVec;

use crate::cast::cast;
use crate::lists::{self, checked};
use crate::products::{self, Unknown};
use crate::strided::View;
use crate::{elementwise, movement, reductions};

/// The results of `prim`, which fit `result_types`, their static types. An operand that nothing
/// else holds is updated in place. An error names no node yet.
pub fn eval(prim: &Prim, args: Vec<Datum>, result_types: &[Type], env: &Env) -> Result<Vec<Datum>> {
    // Not every kernel asks for room, so this is what stops a loop that keeps their results.
    memory::ensure_room(1)?;
    if let Prim::Host(host) = prim {
        let results = host.run(&args, env)?;
        ensure!(
            results.len() == result_types.len(),
            Internal,
            "{} gave {} results",
            host.name(),
            results.len()
        );
        return results
            .into_iter()
            .zip(result_types)
            .map(|(result, ty)| checked(result, ty))
            .collect();
    }
    let dims = check(prim, &args)?;
    let (dims, ty) = (&dims[..], result_types.last().unwrap_or(&Type::Any));
    let mut args = Args(args.into_iter());
    let tensor = match prim {
        Prim::Unary(op) => elementwise::unary(*op, args.tensor()?)?,
        Prim::Binary(op) => elementwise::binary(*op, args.tensor()?, args.tensor()?, dims)?,
        Prim::Compare(op) => elementwise::compare(*op, args.tensor()?, args.tensor()?, dims)?,
        Prim::Select => elementwise::select(args.tensor()?, args.tensor()?, args.tensor()?, dims)?,
        Prim::Cast(dtype) => cast(args.tensor()?, *dtype)?,
        Prim::Bitcast(dtype) => Tensor::from_bytes(*dtype, dims, args.tensor()?.bytes()?)?,

        Prim::Shape => {
            Tensor::vector(args.tensor()?.dims().iter().map(|&dim| dim as i64).collect())
        }
        Prim::Reshape => args.tensor()?.reshaped(dims)?,
        Prim::Broadcast => movement::broadcast(args.tensor()?, dims)?,
        Prim::SumTo => match args.tensor()? {
            x if x.dims() == dims => x,
            x => reductions::reduce_to(Reduction::Sum, x, dims)?,
        },
        Prim::Iota(dtype) => movement::iota(*dtype, dims[0])?,
        Prim::Transpose(permutation) => movement::transpose(&args.tensor()?, permutation)?,
        Prim::Concat { axis } => movement::concat(
            &args.0.map(Datum::into_tensor).collect::<Result<Vec<_>>>()?,
            *axis,
            dims,
        )?,
        Prim::Pad { low, .. } => movement::pad(&args.tensor()?, args.tensor()?, low, dims)?,
        Prim::Slice { axis, stride } => {
            let (x, start) = (args.tensor()?, args.index()?);
            movement::extract(&x, &View::dense(x.dims()).sliced(*axis, start, *stride), dims)?
        }
        Prim::UpdateSlice { .. } | Prim::Scatter(..) => {
            let mut x = args.tensor()?;
            change_part(prim, &mut x, &args.tensor()?, &args.tensor()?)?;
            x
        }
        Prim::Gather(indexing) => {
            movement::gather(&args.tensor()?, &args.tensor()?, indexing, dims)?
        }
        Prim::NonZero => movement::non_zero(&args.tensor()?)?,

        Prim::Reduce { op, axes } => {
            reductions::reduce(*op, args.tensor()?, axes)?.reshaped(dims)?
        }
        Prim::ArgReduce { op, axis, dtype } => {
            cast(reductions::arg_reduce(*op, &args.tensor()?, *axis)?, *dtype)?.reshaped(dims)?
        }
        Prim::Cumulative { op, axis, exclusive, reverse } => {
            reductions::cumulative(*op, args.tensor()?, *axis, *exclusive, *reverse)?
        }
        Prim::Softmax { log } => reductions::softmax(args.tensor()?, *log)?,
        Prim::MatMul { transpose_a, transpose_b } => {
            products::matmul(args.tensor()?, *transpose_a, args.tensor()?, *transpose_b, dims)?
        }
        Prim::Conv(spec) => {
            products::conv(spec, Unknown::Output, args.tensor()?, args.tensor()?, dims)?
        }
        Prim::ConvImageGrad(spec) => {
            products::conv(spec, Unknown::Image, args.tensor()?, args.tensor()?, dims)?
        }
        Prim::ConvFilterGrad(spec) => {
            products::conv(spec, Unknown::Filter, args.tensor()?, args.tensor()?, dims)?
        }

        Prim::ListNew(_) => {
            let (len, element_shape) =
                (args.index()? as usize, lists::partial_shape(&args.next())?);
            let mut list =
                List { items: vec![], element_shape, max_len: args.index()?.try_into().ok() };
            lists::resize(&mut list, len)?;
            return Ok(vec![list.into()]);
        }
        Prim::ListFromTensor => {
            return Ok(vec![
                lists::from_tensor(&args.tensor()?, lists::partial_shape(&args.next())?)?.into(),
            ]);
        }
        Prim::ListStack(dtype) => {
            let stacked = lists::stack(
                args.next().list()?,
                *dtype,
                &lists::partial_shape(&args.next())?,
                ty,
            )?;
            return Ok(vec![checked(stacked.into(), ty)?]);
        }
        Prim::ListLen => Tensor::scalar(args.next().list()?.items.len() as i64),
        Prim::ListElementShape => lists::element_shape(args.next().list()?),
        Prim::ListGet(expected) => {
            let (list, index, hint) =
                (args.next(), args.index()?, lists::partial_shape(&args.next())?);
            let (list, ty) = (list.list()?, expected.meet(ty));
            let item = lists::read(list, list.items[index as usize].clone(), &hint, &ty)?;
            return Ok(vec![checked(item, &ty)?]);
        }
        Prim::ListSet => {
            return args.edit(|list, args| lists::set(list, args.index()? as usize, args.next()));
        }
        Prim::ListPush => return args.edit(|list, args| lists::push(list, args.next())),
        Prim::ListResize => {
            return args.edit(|list, args| lists::resize(list, args.index()? as usize));
        }
        Prim::ListPop(expected) => {
            let (mut rest, hint, ty) =
                (args.next(), lists::partial_shape(&args.next())?, expected.meet(ty));
            let last = lists::edit(&mut rest)?.items.pop().flatten();
            let item = lists::read(rest.list()?, last, &hint, &ty)?;
            return Ok(vec![rest, checked(item, &ty)?]);
        }
        Prim::ZerosLike => return Ok(vec![lists::zeros_like(args.next())?]),
        Prim::Accumulate => return Ok(vec![lists::accumulate(args.next(), args.next())?]),

        Prim::Read => {
            let handle = args.next();
            let variable = handle.variable()?;
            let content = checked(variable.read()?, ty);
            return Ok(vec![
                content
                    .map_err(|error| error.about(format_args!("variable '{}'", variable.name())))?,
            ]);
        }
        Prim::Write => return args.next().variable()?.write(args.next()).map(|()| vec![]),

        Prim::Refine(expected) => return Ok(vec![checked(args.next(), expected)?]),
        Prim::StopGradient | Prim::Watch => return Ok(vec![args.next()]),
        Prim::Keep => return Ok(vec![]),
        Prim::Fail { error, shown } => return Err(with_data(error, args.0.as_slice(), *shown)),
        Prim::Host(_) => unreachable!("a host op has run above"),
    };
    Ok(vec![tensor.into()])
}

/// Applies a `Scatter` or an `UpdateSlice` to `x` itself, which stays as it was if that fails.
pub fn update(prim: &Prim, x: &mut Tensor, [second, third]: [&Datum; 2]) -> Result<()> {
    check(prim, &[x.clone().into(), second.clone(), third.clone()])?;
    change_part(prim, x, second.tensor()?, third.tensor()?)
}

fn change_part(prim: &Prim, x: &mut Tensor, second: &Tensor, third: &Tensor) -> Result<()> {
    match prim {
        Prim::UpdateSlice { axis, stride, combine } => {
            let view = View::dense(x.dims()).sliced(*axis, third.to_i64s()?[0] as isize, *stride);
            movement::insert(x, &view, second, combine.binary())
        }
        Prim::Scatter(indexing, combine) => movement::scatter(x, second, third, indexing, *combine),
        _ => bail!(Internal, "{prim:?} does not change a part of a tensor"),
    }
}

/// Applies the typing rule to the actual operands. Gives the dimensions of the first result, if
/// the rule decides them.
fn check(prim: &Prim, args: &[Datum]) -> Result<Dims> {
    // What a list holds is checked when it is read, so that this takes constant time.
    let outline = |arg: &Datum| match arg {
        Datum::List(list) => Type::list(Type::Never, Some(list.items.len())),
        other => other.ty(),
    };
    let types: SmallVec<[Type; 3]> = args.iter().map(outline).collect();
    let operands: SmallVec<[Operand; 3]> = (types.iter().zip(args))
        .map(|(ty, arg)| {
            Operand::new(ty, if let Datum::Tensor(tensor) = arg { Some(tensor) } else { None })
        })
        .collect();
    Ok(infer(prim, &operands)?.0.first().and_then(Type::fixed_dims).unwrap_or_default())
}

/// The operands not yet taken. Their number has been checked.
struct Args(std::vec::IntoIter<Datum>);

impl Args {
    fn next(&mut self) -> Datum {
        self.0.next().expect("typing counts the operands")
    }

    fn tensor(&mut self) -> Result<Tensor> {
        self.next().into_tensor()
    }

    fn index(&mut self) -> Result<isize> {
        Ok(self.tensor()?.to_i64s()?[0] as isize)
    }

    fn edit(mut self, change: fn(&mut List, &mut Self) -> Result<()>) -> Result<Vec<Datum>> {
        let mut list = self.next();
        change(lists::edit(&mut list)?, &mut self)?;
        Ok(vec![list])
    }
}

/// `error`, with the first `shown` elements of each of `data` after its message.
fn with_data(error: &Error, data: &[Datum], shown: usize) -> Error {
    if data.is_empty() {
        return error.clone();
    }
    let parts: Vec<_> = data.iter().map(|datum| summarize(datum, shown)).collect();
    let full =
        Error::new(error.code(), format!("{} {}", error.message().trim_end(), parts.join(" ")));
    error.node().into_iter().fold(full, Error::at)
}

/// The first `shown` elements of a tensor in brackets, for a message.
pub fn summarize(datum: &Datum, shown: usize) -> String {
    format!("[{}]", summary(datum, shown).unwrap_or_else(|_| datum.ty().to_string()))
}

fn summary(datum: &Datum, shown: usize) -> Result<String> {
    let x = datum.tensor()?;
    let word = |i: usize| -> Result<String> {
        Ok(dispatch!(x.dtype(), [bool int half float complex], T => x.data::<T>()?[i].to_string(),
            _ => String::from_utf8_lossy(&x.data::<Bytes>()?[i]).into_owned()))
    };
    let words: Vec<_> = (0..x.len().min(shown)).map(word).collect::<Result<_>>()?;
    Ok(words.join(" ") + if x.len() > shown { "..." } else { "" })
}
