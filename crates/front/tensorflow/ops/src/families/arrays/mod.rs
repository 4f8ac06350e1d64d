//! TensorArray and Stack ops that could not become lists. Each array or stack is an object that
//! its handle owns, so it goes when the run does.

mod array;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anabranch_ir::{Datum, Effects, Type, Values};
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, err, memory};

use self::array::{Array, Settings};
use crate::registry::{Op, multi};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    multi("TensorArray", create),
    multi("TensorArrayV2", create),
    multi("TensorArrayV3", create),
    multi("TensorArrayGrad", gradient),
    multi("TensorArrayGradV2", gradient),
    multi("TensorArrayGradV3", gradient),
    multi("TensorArrayGradWithShape", gradient),
    multi("TensorArrayRead", read),
    multi("TensorArrayReadV2", read),
    multi("TensorArrayReadV3", read),
    multi("TensorArrayWrite", write),
    multi("TensorArrayWriteV2", write),
    multi("TensorArrayWriteV3", write),
    multi("TensorArrayPack", gather),
    multi("TensorArrayGather", gather),
    multi("TensorArrayGatherV2", gather),
    multi("TensorArrayGatherV3", gather),
    multi("TensorArrayUnpack", scatter),
    multi("TensorArrayScatter", scatter),
    multi("TensorArrayScatterV2", scatter),
    multi("TensorArrayScatterV3", scatter),
    multi("TensorArrayConcat", concat),
    multi("TensorArrayConcatV2", concat),
    multi("TensorArrayConcatV3", concat),
    multi("TensorArraySplit", split),
    multi("TensorArraySplitV2", split),
    multi("TensorArraySplitV3", split),
    multi("TensorArraySize", size),
    multi("TensorArraySizeV2", size),
    multi("TensorArraySizeV3", size),
    multi("TensorArrayClose", close),
    multi("TensorArrayCloseV2", close),
    multi("TensorArrayCloseV3", close),
    multi("Stack", new_stack),
    multi("StackV2", new_stack),
    multi("StackPush", push),
    multi("StackPushV2", push),
    multi("StackPop", pop),
    multi("StackPopV2", pop),
    multi("StackClose", close_stack),
    multi("StackCloseV2", close_stack),
];

/// The object behind a handle, which is `None` once it has been closed.
type Shared<T> = Mutex<Option<T>>;

fn share<T: Send + 'static>(object: T) -> Datum {
    Datum::Opaque(Arc::new(Shared::new(Some(object))))
}

fn lock<'a, T: 'static>(handle: &'a Datum, kind: &str) -> Result<MutexGuard<'a, Option<T>>> {
    let shared =
        Kernel::open::<Shared<T>>(handle, kind).map_err(|e| err!(NotFound, "{}", e.message()))?;
    Ok(shared.lock().unwrap_or_else(PoisonError::into_inner))
}

/// A kernel that works on the object behind its first operand, and is given the others.
fn on<T: 'static>(
    kind: &'static str,
    work: impl Fn(&mut T, &[Datum]) -> Result<Vec<Datum>> + Send + Sync + 'static,
) -> Kernel {
    Kernel::general(Effects::ALL, move |args, _| {
        let mut object = lock(&args[0], kind)?;
        work(
            object.as_mut().ok_or_else(|| err!("the handle is to {kind} that has been closed"))?,
            &args[1..],
        )
    })
}

const ARRAY: &str = "a TensorArray";
const STACK: &str = "a stack";

/// The scalar that orders the ops on an array.
fn flow() -> Datum {
    Tensor::scalar(0f32).into()
}

/// Adds a kernel that gives a handle, and in later versions of the op a flow too.
fn with_handle(cx: &mut Context, kernel: Kernel) -> Result<Values> {
    kernel.types([Type::Any, Type::scalar(DType::F32)]).emit(cx)
}

fn scalar_int(datum: &Datum, what: &str) -> Result<i32> {
    let tensor = datum.tensor()?;
    ensure!(tensor.rank() == 0, "{what} must be a scalar, but has shape {}", tensor.shape());
    tensor.item()
}

fn positions(datum: &Datum) -> Result<Vec<i64>> {
    let tensor = datum.tensor()?;
    ensure!(tensor.rank() == 1, "the indices must be a vector, but have shape {}", tensor.shape());
    tensor.to_i64s()
}

fn create(cx: &mut Context) -> Result<Values> {
    let settings = Settings {
        dtype: cx.attr("dtype")?,
        element_shape: cx.attr("element_shape")?,
        grows: cx.attr("dynamic_size")?,
        clears: cx.attr("clear_after_read")?,
        identical: cx.node().get_opt("identical_element_shapes")?.unwrap_or(false),
    };
    let outputs = cx.output_types()?.len();
    let kernel = Kernel::general(Effects::READS | Effects::MAY_FAIL, move |args, _| {
        let size = scalar_int(&args[0], "the size")?;
        let size =
            size.try_into().map_err(|_| err!("the size must not be negative, but is {size}"))?;
        Ok([share(Array::new(settings.clone(), size)?), flow()][..outputs].to_vec())
    });
    with_handle(cx, kernel)
}

fn gradient(cx: &mut Context) -> Result<Values> {
    let (source, outputs) = (cx.attr::<&[u8]>("source")?.to_vec(), cx.output_types()?.len());
    let kernel = on(ARRAY, move |array: &mut Array, args| {
        let leading: Shape = match args.get(1) {
            Some(dims) => positions(dims)?.into_iter().map(|dim| dim.try_into().ok()).collect(),
            None => Shape::scalar(),
        };
        Ok([array.gradient(&source, &leading, share)?, flow()][..outputs].to_vec())
    });
    with_handle(cx, kernel)
}

/// What the node that made the array promised of its elements, if that node is in sight.
fn promised(cx: &Context) -> Result<Shape> {
    let shape = Kernel::maker(cx, cx.input(0)?).map(|maker| maker.get_opt("element_shape"));
    Ok(shape.transpose()?.flatten().unwrap_or_default())
}

fn read(cx: &mut Context) -> Result<Values> {
    let dtype = cx.attr("dtype")?;
    let kernel = on(ARRAY, move |array: &mut Array, args| {
        array.check_dtype(dtype)?;
        Ok(vec![array.read(scalar_int(&args[0], "the index")?.into())?.into()])
    });
    kernel.shapes([promised(cx)?]).emit(cx)
}

fn write(cx: &mut Context) -> Result<Values> {
    let kernel = on(ARRAY, |array: &mut Array, args| {
        array.write(scalar_int(&args[0], "the index")?.into(), args[1].tensor()?.clone())?;
        Ok(vec![flow()])
    });
    kernel.shapes([Shape::scalar()]).emit(cx)
}

fn gather(cx: &mut Context) -> Result<Values> {
    let (dtype, shape): (_, Shape) = (cx.attr("dtype")?, cx.attr("element_shape")?);
    let element = promised(cx)?.meet(&shape).unwrap_or_default();
    let kernel = on(ARRAY, move |array: &mut Array, args| {
        array.check_dtype(dtype)?;
        let indices = if let [indices, _] = args { Some(positions(indices)?) } else { None };
        Ok(vec![array.gather(indices, &shape)?.into()])
    });
    kernel.shapes([super::lists::batched(&element)]).emit(cx)
}

fn scatter(cx: &mut Context) -> Result<Values> {
    let kernel = on(ARRAY, |array: &mut Array, args| {
        let indices = if let [indices, _, _] = args { Some(positions(indices)?) } else { None };
        array.scatter(indices, args[args.len() - 2].tensor()?)?;
        Ok(vec![flow()])
    });
    kernel.shapes([Shape::scalar()]).emit(cx)
}

fn concat(cx: &mut Context) -> Result<Values> {
    let (dtype, row): (_, Shape) = (cx.attr("dtype")?, cx.attr("element_shape_except0")?);
    let kernel = on(ARRAY, move |array: &mut Array, _| {
        array.check_dtype(dtype)?;
        let (joined, lengths) = array.concat(&row)?;
        Ok(vec![joined.into(), Tensor::vector(lengths).into()])
    });
    kernel.shapes([Shape::UNKNOWN, Shape::of_rank(1)]).emit(cx)
}

fn split(cx: &mut Context) -> Result<Values> {
    let kernel = on(ARRAY, |array: &mut Array, args| {
        array.fill(super::lists::pieces(args[0].tensor()?, args[1].tensor()?)?)?;
        Ok(vec![flow()])
    });
    kernel.shapes([Shape::scalar()]).emit(cx)
}

fn size(cx: &mut Context) -> Result<Values> {
    let kernel =
        on(ARRAY, |array: &mut Array, _| Ok(vec![Tensor::scalar(array.len() as i32).into()]));
    kernel.shapes([Shape::scalar()]).emit(cx)
}

fn closing<T: 'static>(kind: &'static str) -> Kernel {
    Kernel::general(Effects::ALL, move |args, _| {
        lock::<T>(&args[0], kind)?.take();
        Ok(vec![])
    })
}

fn close(cx: &mut Context) -> Result<Values> {
    closing::<Array>(ARRAY).emit(cx)
}

struct Stack {
    items: Vec<Datum>,
    limit: usize,
}

fn new_stack(cx: &mut Context) -> Result<Values> {
    let kernel = Kernel::general(Effects::READS | Effects::MAY_FAIL, |args, _| {
        let limit = args.first().map_or(Ok(-1), |limit| scalar_int(limit, "the size"))?;
        Ok(vec![share(Stack { items: vec![], limit: limit.try_into().unwrap_or(usize::MAX) })])
    });
    with_handle(cx, kernel)
}

fn push(cx: &mut Context) -> Result<Values> {
    let kernel = on(STACK, |stack: &mut Stack, args| {
        ensure!(
            stack.items.len() < stack.limit,
            "the stack overflowed its size of {}",
            stack.limit
        );
        memory::ensure_slots::<Datum>(stack.items.len() + 1)?;
        stack.items.push(args[0].clone().detached()?);
        Ok(args.to_vec())
    });
    kernel.types([cx.ty(cx.input(1)?).clone()]).emit(cx)
}

fn pop(cx: &mut Context) -> Result<Values> {
    let empty = || err!("cannot pop from an empty stack");
    on(STACK, move |stack: &mut Stack, _| Ok(vec![stack.items.pop().ok_or_else(empty)?])).emit(cx)
}

fn close_stack(cx: &mut Context) -> Result<Values> {
    closing::<Stack>(STACK).emit(cx)
}
