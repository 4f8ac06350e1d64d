//! Constants, identities, checks and printing.

use std::io::Write;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;

use anabranch_graph::{DataType, TensorAttr};
use anabranch_ir::{Builder, Compare, Effects, Prim, Reduction, Type, Value, Values};
use anabranch_tensor::{Bytes, Result, Shape, Tensor, bail, err};

use crate::registry::{Op, multi, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    op("Const", constant),
    op("HostConst", constant),
    op("Placeholder", unfed),
    op("PlaceholderV2", unfed),
    op("PlaceholderWithDefault", |cx| cx.input(0)),
    op("Identity", |cx| cx.input(0)),
    op("RefIdentity", |cx| cx.input(0)),
    op("Snapshot", |cx| cx.input(0)),
    op("DeepCopy", |cx| cx.input(0)),
    op("GuaranteeConst", |cx| cx.input(0)),
    op("DebugGradientIdentity", |cx| cx.input(0)),
    op("DebugIdentity", |cx| cx.input(0)),
    multi("IdentityN", |cx| Ok(cx.all_inputs().into())),
    multi("_ListToArray", |cx| Ok(cx.all_inputs().into())),
    multi("_ArrayToList", |cx| Ok(cx.all_inputs().into())),
    multi("NoOp", |_| Ok(Values::new())),
    op("DeviceIndex", device_index),
    op("Timestamp", timestamp),
    op("FakeParam", fake_param),
    op("StopGradient", stop_gradient),
    op("PreventGradient", prevent_gradient),
    op("EnsureShape", ensure_shape),
    op("CheckNumerics", check_numerics),
    op("CheckNumericsV2", check_numerics),
    multi("Assert", assert),
    op("_DeadTensor", dead_tensor),
    op("Print", print),
    multi("PrintV2", print_text),
];

/// `x`, which must be a scalar. `what` names it in the error.
pub(crate) fn scalar(b: &mut Builder, x: Value, what: &str) -> Result<Value> {
    let dtype = b.dtype(x)?;
    match b.ty(x).shape() {
        Some(shape) if shape.rank() > Some(0) => {
            Err(b.run_time_error(err!("{what} must be a scalar, but has shape {shape}")))
        }
        _ => b.refine(x, &Type::scalar(dtype)),
    }
}

fn constant(cx: &mut Context) -> Result<Value> {
    let value: &TensorAttr = cx.attr("value")?;
    if let (Some(element), Some(dims)) = (value.splat(), value.shape().to_fixed()) {
        let (element, shape) = (cx.constant(element), cx.dims(&dims));
        return cx.broadcast(element, shape);
    }
    Ok(cx.constant(anabranch_formats::proto::stored_elements(value)?))
}

fn unfed(cx: &mut Context) -> Result<Value> {
    let (dtype, shape) = (cx.attr::<DataType>("dtype")?, cx.attr::<Shape>("shape")?);
    bail!("this placeholder of type {dtype}{shape} needs a value, and was not fed")
}

/// The position of the CPU among the devices that a Case has branches for, or else their number.
fn device_index(cx: &mut Context) -> Result<Value> {
    let names: Vec<&str> = cx.attr("device_names")?;
    let position = names.iter().position(|&name| name == "CPU").unwrap_or(names.len());
    Ok(cx.constant(Tensor::scalar(position as i32)))
}

fn timestamp(cx: &mut Context) -> Result<Value> {
    let now = || UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let kernel = Kernel::pure(move |_| Ok(vec![Tensor::scalar(now())]));
    kernel.effects(Effects::WRITES).shapes([Shape::scalar()]).single(cx)
}

fn fake_param(cx: &mut Context) -> Result<Value> {
    let ty = match cx.attr::<DataType>("dtype")?.dtype() {
        Some(dtype) => Type::Tensor(dtype, cx.attr("shape")?),
        None => Type::list(Type::Never, None),
    };
    crate::import::control::filler(cx, &ty)
}

fn stop_gradient(cx: &mut Context) -> Result<Value> {
    let x = cx.input(0)?;
    cx.prim(Prim::StopGradient, &[x])
}

fn prevent_gradient(cx: &mut Context) -> Result<Value> {
    let ty = cx.ty(cx.input(0)?).clone();
    let kernel = Kernel::general(Effects::NONE, |args, _| Ok(args.to_vec())).types([ty]);
    let refuse = kernel.pullback(|_, at| {
        bail!(NotFound, "the gradient is disabled here: {}", at.node.get::<&str>("message")?)
    });
    refuse.single(cx)
}

fn ensure_shape(cx: &mut Context) -> Result<Value> {
    let x = cx.input(0)?;
    let ty = Type::Tensor(cx.dtype(x)?, cx.attr("shape")?);
    cx.refine(x, &ty)
}

fn check_numerics(cx: &mut Context) -> Result<Value> {
    let x = cx.input(0)?;
    let flat = cx.ints(&[-1]);
    let flat = cx.reshape(x, flat)?;
    // Only a finite number gives zero when it is taken from itself.
    let (difference, zero) = (cx.sub(flat, flat)?, cx.number_like(x, 0.0)?);
    let finite = cx.compare(Compare::Eq, difference, zero)?;
    let all = cx.reduce(Reduction::Min, finite, &[0])?;
    let message = String::from_utf8_lossy(cx.attr("message")?);
    cx.require(all, err!("{message}: the tensor has NaN or Inf values"), &[])?;
    Ok(x)
}

fn assert(cx: &mut Context) -> Result<Values> {
    let (condition, data) = (cx.input(0)?, &cx.all_inputs()[1..]);
    let shown = usize::try_from(cx.attr::<i64>("summarize")?).unwrap_or(usize::MAX);
    let condition = scalar(cx, condition, "the condition")?;
    cx.branch(condition, 0, |b, holds| {
        if !holds {
            b.prim(Prim::Fail { error: err!("assertion failed:"), shown }, data)?;
        }
        Ok(Values::new())
    })
}

fn dead_tensor(cx: &mut Context) -> Result<Value> {
    bail!("{}", String::from_utf8_lossy(cx.attr("message")?))
}

fn print(cx: &mut Context) -> Result<Value> {
    let (message, limit) = (cx.attr::<&[u8]>("message")?.to_vec(), cx.attr::<i64>("first_n")?);
    let shown = usize::try_from(cx.attr::<i64>("summarize")?).unwrap_or(usize::MAX);
    let (printed, ty) = (cx.state(AtomicI64::default), cx.ty(cx.input(0)?).clone());
    let kernel = Kernel::general(Effects::WRITES, move |args, _| {
        if limit < 0 || printed.fetch_add(1, Ordering::Relaxed) < limit {
            let data: String =
                args[1..].iter().map(|x| anabranch_interp::summarize(x, shown)).collect();
            eprintln!("{}{data}", String::from_utf8_lossy(&message));
        }
        Ok(vec![args[0].clone()])
    });
    kernel.types([ty]).pullback(|_, at| Ok(at.cotangents.to_vec())).single(cx)
}

/// Every stream but `stdout` is taken as `stderr`: a model does not get to name a file to write.
fn print_text(cx: &mut Context) -> Result<Values> {
    let (to_stdout, end) =
        (cx.attr::<&[u8]>("output_stream")? == b"stdout", cx.attr::<&[u8]>("end")?.to_vec());
    let kernel = Kernel::pure(move |args: &[Tensor]| {
        let line = [args[0].item::<Bytes>()?, end.clone()].concat();
        // A closed stream is no reason to stop the run.
        let _ = if to_stdout {
            std::io::stdout().write_all(&line)
        } else {
            std::io::stderr().write_all(&line)
        };
        Ok(vec![])
    });
    kernel.effects(Effects::WRITES).emit(cx)
}
