//! Resource and reference variables. Both are handles; an op on a reference gives it back.

use anabranch_graph::{Attr, DataType};
use anabranch_ir::{
    Binary, Builder, Combine, Compare, Datum, Effects, Indexing, Prim, Type, Value, Values,
};
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, err};

use crate::context::widest_type;
use crate::import::callees::Structure;
use crate::import::variables::fresh_handle;
use crate::registry::{Op, multi, op, structural};
use crate::{Context, Kernel, apply};

pub(super) const OPS: &[Op] = &[
    structural("VarHandleOp", Structure::Variable),
    structural("Variable", Structure::Variable),
    structural("VariableV2", Structure::Variable),
    op("TemporaryVariable", temporary),
    op("DestroyTemporaryVariable", |cx| read(cx, 0)),
    multi("DestroyResourceOp", destroy),
    multi("DisableCopyOnRead", |_| Ok(Values::new())),
    op("ReadVariableOp", |cx| read_as(cx, 0, cx.attr("dtype")?)),
    multi("_ReadVariablesOp", read_many),
    op("VariableShape", variable_shape),
    op("VarIsInitializedOp", is_initialized),
    op("IsVariableInitialized", is_initialized),
    op("ResourceGather", gather),
    op("ResourceGatherNd", gather_nd),
    op("RefSelect", select),
    op("CountUpTo", count_up_to),
    op("ResourceCountUpTo", count_up_to),
    multi("Assign", assign),
    multi("AssignVariableOp", assign),
    multi("AssignAdd", |cx| assign_with(cx, Binary::Add)),
    multi("AssignSub", |cx| assign_with(cx, Binary::Sub)),
    multi("AssignAddVariableOp", |cx| assign_with(cx, Binary::Add)),
    multi("AssignSubVariableOp", |cx| assign_with(cx, Binary::Sub)),
    multi("ScatterUpdate", |cx| scatter(cx, None)),
    multi("ScatterAdd", |cx| scatter(cx, Some(Binary::Add))),
    multi("ScatterSub", |cx| scatter(cx, Some(Binary::Sub))),
    multi("ScatterMul", |cx| scatter(cx, Some(Binary::Mul))),
    multi("ScatterDiv", |cx| scatter(cx, Some(Binary::Div))),
    multi("ScatterMin", |cx| scatter(cx, Some(Binary::Min))),
    multi("ScatterMax", |cx| scatter(cx, Some(Binary::Max))),
    multi("ResourceScatterUpdate", |cx| scatter(cx, None)),
    multi("ResourceScatterAdd", |cx| scatter(cx, Some(Binary::Add))),
    multi("ResourceScatterSub", |cx| scatter(cx, Some(Binary::Sub))),
    multi("ResourceScatterMul", |cx| scatter(cx, Some(Binary::Mul))),
    multi("ResourceScatterDiv", |cx| scatter(cx, Some(Binary::Div))),
    multi("ResourceScatterMin", |cx| scatter(cx, Some(Binary::Min))),
    multi("ResourceScatterMax", |cx| scatter(cx, Some(Binary::Max))),
    multi("ScatterNdUpdate", |cx| update_by(cx, "TensorScatterUpdate")),
    multi("ScatterNdAdd", |cx| update_by(cx, "TensorScatterAdd")),
    multi("ScatterNdSub", |cx| update_by(cx, "TensorScatterSub")),
    multi("ScatterNdMin", |cx| update_by(cx, "TensorScatterMin")),
    multi("ScatterNdMax", |cx| update_by(cx, "TensorScatterMax")),
    multi("ResourceScatterNdUpdate", |cx| update_by(cx, "TensorScatterUpdate")),
    multi("ResourceScatterNdAdd", |cx| update_by(cx, "TensorScatterAdd")),
    multi("ResourceScatterNdSub", |cx| update_by(cx, "TensorScatterSub")),
    multi("ResourceScatterNdMin", |cx| update_by(cx, "TensorScatterMin")),
    multi("ResourceScatterNdMax", |cx| update_by(cx, "TensorScatterMax")),
    multi("StridedSliceAssign", |cx| update_by(cx, "TensorStridedSliceUpdate")),
    multi("ResourceStridedSliceAssign", |cx| update_by(cx, "TensorStridedSliceUpdate")),
];

/// Whether the handles that this op takes are those of variables.
pub(crate) fn takes_variable(op: &str) -> bool {
    OPS.iter().any(|known| known.name == op) || op.contains("Apply") || op == "RngReadAndSkip"
}

fn handle(cx: &mut Context, input: usize) -> Result<Value> {
    let handle = cx.input(input)?;
    cx.refine(handle, &Type::Variable(Type::Any.into()))
}

/// The content of the variable that is an input. A frozen one arrives as its content.
fn content(cx: &mut Context, input: usize) -> Result<Value> {
    let given = cx.input(input)?;
    if cx.ty(given).dtype().is_some() {
        return Ok(given);
    }
    let handle = handle(cx, input)?;
    cx.prim(Prim::Read, &[handle])
}

fn read_as(cx: &mut Context, input: usize, ty: DataType) -> Result<Value> {
    let content = content(cx, input)?;
    cx.refine(content, &widest_type(ty))
}

/// The content of a variable whose dtype is the node's attr `T` or `dtype`.
pub(super) fn read(cx: &mut Context, input: usize) -> Result<Value> {
    read_as(cx, input, cx.attr("T").or_else(|_| cx.attr("dtype"))?)
}

pub(super) fn write(cx: &mut Context, input: usize, content: Value) -> Result<()> {
    let handle = handle(cx, input)?;
    cx.emit(Prim::Write, &[handle, content]).map(drop)
}

/// The outputs of an op that has changed its first input.
pub(super) fn changed(cx: &Context) -> Result<Values> {
    Ok(Values::from_elem(cx.input(0)?, cx.output_types()?.len()))
}

fn store(cx: &mut Context, content: Value) -> Result<Values> {
    write(cx, 0, content)?;
    changed(cx)
}

fn temporary(cx: &mut Context) -> Result<Value> {
    let ty = Type::Tensor(cx.attr("dtype")?, Shape::UNKNOWN);
    fresh_handle(&cx.node().name).types([Type::Variable(ty.into())]).single(cx)
}

fn destroy(cx: &mut Context) -> Result<Values> {
    let kernel = Kernel::general(Effects::WRITES, |args, _| {
        if let Datum::Variable(variable) = &args[0] {
            variable.update(|content| *content = None);
        }
        Ok(vec![])
    });
    kernel.emit(cx)
}

fn read_many(cx: &mut Context) -> Result<Values> {
    let types: Vec<DataType> = cx.attr("dtypes")?;
    types.into_iter().enumerate().map(|(input, ty)| read_as(cx, input, ty)).collect()
}

fn variable_shape(cx: &mut Context) -> Result<Value> {
    let (content, dtype) = (content(cx, 0)?, cx.attr("out_type")?);
    if cx.ty(content).dtype().is_none() {
        let measure = Kernel::general(Effects::READS | Effects::MAY_FAIL, move |args, _| {
            let content = args[0].variable()?.read()?;
            let dims = content.tensor()?.dims().iter();
            Ok(vec![Datum::from(match dtype {
                DType::I32 => Tensor::vector(dims.map(|&dim| dim as i32).collect()),
                _ => Tensor::vector(dims.map(|&dim| dim as i64).collect()),
            })])
        });
        return measure.shapes([Shape::of_rank(1)]).single(cx);
    }
    let shape = cx.shape_of(content)?;
    cx.cast(shape, dtype)
}

fn is_initialized(cx: &mut Context) -> Result<Value> {
    if cx.ty(cx.input(0)?).dtype().is_some() {
        return cx.number(DType::Bool, 1.0);
    }
    let kernel = Kernel::general(Effects::READS, |args, _| {
        let has_content = args[0].variable().is_ok_and(|variable| variable.snapshot().0.is_some());
        Ok(vec![Tensor::scalar(has_content).into()])
    });
    kernel.shapes([Shape::scalar()]).single(cx)
}

fn gather(cx: &mut Context) -> Result<Value> {
    let (content, indices, mut batch_dims) =
        (read(cx, 0)?, cx.input(1)?, cx.attr::<i64>("batch_dims")?);
    if batch_dims < 0 {
        batch_dims += cx.known_rank(indices)? as i64;
    }
    let axis = cx.int(batch_dims);
    let attrs =
        [("batch_dims", batch_dims.into()), ("Tparams", cx.attr::<DataType>("dtype")?.into())];
    Ok(apply(cx, "GatherV2", attrs, &[content, indices, axis])?[0])
}

fn gather_nd(cx: &mut Context) -> Result<Value> {
    let operands = [read(cx, 0)?, cx.input(1)?];
    Ok(apply(cx, "GatherNd", [], &operands)?[0])
}

fn select(cx: &mut Context) -> Result<Value> {
    let (index, count) = (cx.input(0)?, cx.all_inputs().len() - 1);
    super::basic::scalar(cx, index, "the index")?;
    let handles: Values = (1..=count).map(|input| handle(cx, input)).collect::<Result<_>>()?;
    let ty = handles.iter().fold(Type::Never, |ty, &handle| ty.join(cx.ty(handle)));
    let kernel = Kernel::general(Effects::MAY_FAIL, |args, _| {
        let index = args[0].tensor()?.item::<i32>()?;
        let chosen = usize::try_from(index).ok().and_then(|index| args[1..].get(index));
        Ok(vec![chosen.cloned().ok_or_else(|| err!("there is no input {index} to select"))?])
    });
    kernel.types([ty]).single(cx)
}

fn count_up_to(cx: &mut Context) -> Result<Value> {
    let (count, limit) = (read(cx, 0)?, cx.attr::<i64>("limit")?);
    let count = super::basic::scalar(cx, count, "the counter")?;
    let (wide, bound) = (cx.cast(count, DType::I64)?, cx.int(limit));
    let below = cx.compare(Compare::Lt, wide, bound)?;
    cx.require(below, err!(OutOfRange, "reached the limit of {limit}"), &[])?;
    let one = cx.number_like(count, 1.0)?;
    let next = cx.add(count, one)?;
    write(cx, 0, next)?;
    Ok(count)
}

fn assign(cx: &mut Context) -> Result<Values> {
    let (handle, mut value) = (handle(cx, 0)?, cx.input(1)?);
    let declared = cx.ty(handle).tangent();
    if let (Some(ours), Some(given)) = (declared.dtype(), cx.ty(value).dtype()) {
        ensure!(ours == given, "cannot assign {given} to a variable of {ours}");
    }
    if cx.attr("validate_shape")? {
        let fits = declared.meet(cx.ty(value)) != Type::Never;
        ensure!(fits, "cannot assign {} to a variable of {declared}", cx.ty(value));
        value = cx.refine(value, &declared)?;
    }
    store(cx, value)
}

/// `x`, which must have the shape of `like`, without broadcasting.
pub(super) fn same_shape(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    let ty = Type::Tensor(b.dtype(x)?, b.ty(like).shape().cloned().unwrap_or_default());
    let x = b.refine(x, &ty)?;
    if ty.fixed_dims().is_some() {
        return Ok(x);
    }
    let (theirs, ours) = (b.shape_of(like)?, b.shape_of(x)?);
    let grown = b.broadcast(x, theirs)?;
    b.broadcast(grown, ours)
}

fn assign_with(cx: &mut Context, op: Binary) -> Result<Values> {
    let (old, change) = (read(cx, 0)?, cx.input(1)?);
    let change = same_shape(cx, change, old)?;
    let new = cx.binary(op, old, change)?;
    store(cx, new)
}

fn scatter(cx: &mut Context, op: Option<Binary>) -> Result<Values> {
    let [_, indices, mut updates] = cx.inputs()?;
    let old = read(cx, 0)?;
    if cx.ty(old).dtype().is_none() && op.is_none() {
        let rank = cx.known_rank(indices)?;
        let operands = [old, cx.expand_dims(indices, &[rank])?, updates];
        let new =
            apply(cx, "TensorScatterUpdate", [("T", DataType::VARIANT.into())], &operands)?[0];
        return store(cx, new);
    }
    if cx.known_rank(updates)? == 0 {
        let (picks, rows) = (cx.all_dims(indices)?, cx.all_dims(old)?);
        let shape = cx.shape_from(&[&picks[..], rows.get(1..).unwrap_or_default()].concat())?;
        updates = cx.broadcast(updates, shape)?;
    }
    let (combine, updates) = match op {
        None => (Combine::Set, updates),
        Some(Binary::Sub) => {
            let zero = cx.number_like(updates, 0.0)?;
            (Combine::Add, cx.sub(zero, updates)?)
        }
        Some(op) => match Combine::ALL.iter().find(|combine| combine.binary() == Some(op)) {
            Some(&combine) => (combine, updates),
            None => return scatter_in_turn(cx, op, old, indices, updates),
        },
    };
    let new = cx.prim(Prim::Scatter(Indexing::default(), combine), &[old, indices, updates])?;
    store(cx, new)
}

/// One row at a time, for an op that no scatter combines with.
fn scatter_in_turn(
    cx: &mut Context,
    op: Binary,
    old: Value,
    indices: Value,
    updates: Value,
) -> Result<Values> {
    let flat = cx.ints(&[-1]);
    let indices = cx.reshape(indices, flat)?;
    let mut dims = cx.all_dims(old)?;
    *dims.first_mut().ok_or_else(|| err!("a scalar has no rows to update"))? =
        cx.dim(indices, 0)?;
    let shape = cx.shape_from(&dims)?;
    let updates = cx.reshape(updates, shape)?;
    update_rows(cx, &[old], indices, |b, position, rows| {
        let update = b.gather(updates, position, 0)?;
        b.emit(Prim::Binary(op), &[rows[0], update])
    })?;
    changed(cx)
}

/// Changes rows of the variables that are the first inputs and hold `contents`. `step` gives the new
/// rows for one position of `indices`; they go in turn, since an index may come twice. The loop works
/// on a copy of just the rows concerned, so its cost does not depend on the size of the variables.
pub(super) fn update_rows(
    cx: &mut Context,
    contents: &[Value],
    indices: Value,
    step: impl Fn(&mut Builder, Value, &[Value]) -> Result<Values>,
) -> Result<()> {
    cx.known_rank(contents[0])?;
    let (count, unique) = (cx.dim(indices, 0)?, apply(cx, "Unique", [], &[indices])?);
    let put = Prim::Scatter(Indexing::default(), Combine::Set);
    let touched = contents.iter().map(|&content| cx.gather(content, unique[0], 0));
    let touched: Values = touched.collect::<Result<_>>()?;
    let touched = cx.counted_loop(count, &touched, None, |b, position, tables| {
        let place = b.gather(unique[1], position, 0)?;
        let rows: Values =
            tables.iter().map(|&it| b.gather(it, place, 0)).collect::<Result<_>>()?;
        let updated = step(b, position, &rows)?.into_iter().zip(tables);
        updated.map(|(row, &table)| b.prim(put.clone(), &[table, place, row])).collect()
    })?;
    for (input, rows) in touched.into_iter().enumerate() {
        // Read anew, so that each variable's read, scatter and write have no other write between.
        let (content, ty) = (read(cx, input)?, cx.ty(contents[input]).clone());
        let content = cx.refine(content, &ty)?;
        let content = cx.prim(put.clone(), &[content, unique[0], rows])?;
        write(cx, input, content)?;
    }
    Ok(())
}

/// Replaces the content by what the op on plain tensors makes of it.
fn update_by(cx: &mut Context, op: &str) -> Result<Values> {
    let operands = [&[read(cx, 0)?], &cx.all_inputs()[1..]].concat();
    let attrs = cx.node().attrs.iter().map(|(name, value)| (name, Attr::clone(value)));
    let new = apply(cx, op, attrs, &operands)?[0];
    store(cx, new)
}
