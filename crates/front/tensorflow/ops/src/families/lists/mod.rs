//! TensorList and Optional ops. An optional is a list of its components, and empty if it has none.

mod joining;

use anabranch_graph::DataType;
use anabranch_ir::{Builder, Compare, Prim, Reduction, Type, Value, Values};
use anabranch_tensor::{DType, Result, Shape, ensure, err};

pub(super) use joining::{batched, join, partial_shape, pieces, rows, stacked};

use super::basic::scalar;
use super::variants;
use crate::context::widest_type;
use crate::registry::{Op, multi, op};
use crate::{Context, apply};

pub(super) const OPS: &[Op] = &[
    op("EmptyTensorList", empty),
    op("TensorListReserve", reserve),
    op("TensorListFromTensor", from_tensor),
    op("TensorListLength", length),
    op("TensorListElementShape", element_shape),
    op("TensorListGetItem", get_item),
    op("TensorListSetItem", set_item),
    op("TensorListPushBack", push_back),
    multi("TensorListPopBack", pop_back),
    op("TensorListResize", resize),
    op("TensorListStack", stack),
    op("TensorListGather", gather),
    op("TensorListScatter", scatter_new),
    op("TensorListScatterV2", scatter_new),
    op("TensorListScatterIntoExistingList", scatter_existing),
    multi("TensorListConcat", joining::concat),
    multi("TensorListConcatV2", joining::concat),
    op("TensorListSplit", joining::split),
    op("OptionalNone", |cx| optional(cx, &[])),
    op("OptionalFromValue", |cx| optional(cx, cx.all_inputs())),
    op("OptionalHasValue", has_value),
    multi("OptionalGetValue", get_value),
];

/// The first input, as a list.
fn list(cx: &mut Context) -> Result<Value> {
    let list = cx.input(0)?;
    cx.refine(list, &Type::list(Type::Any, None))
}

/// The first input, as a list whose elements can have the node's dtype, and the type of those.
fn typed_list(cx: &mut Context) -> Result<(Value, Type)> {
    let (list, element) = (list(cx)?, widest_type(cx.attr("element_dtype")?));
    let held = cx.ty(list).element().and_then(Type::dtype);
    if let (Some(held), Some(wanted)) = (held, element.dtype()) {
        ensure!(held == wanted, "the list holds {held}, not {wanted}");
    }
    Ok((list, element))
}

/// A list of unwritten elements. Unless their shape is fully promised, their type is left to
/// what is written, which is usually narrower than a partial promise.
fn new_list(cx: &mut Context, len: Value, shape: Value, max_len: Value) -> Result<Value> {
    let promised =
        cx.as_constant(shape).filter(|shape| shape.rank() == 1).map(|shape| shape.to_i64s());
    let dims = promised
        .transpose()?
        .and_then(|dims| dims.iter().map(|&dim| dim.try_into().ok()).collect::<Option<Vec<_>>>());
    let dtype = cx.attr::<DataType>("element_dtype")?.dtype();
    let element = dtype.zip(dims).map_or(Type::Never, |(dtype, dims)| Type::fixed(dtype, &dims));
    cx.prim(Prim::ListNew(element), &[len, shape, max_len])
}

fn empty(cx: &mut Context) -> Result<Value> {
    let [shape, max_len] = cx.inputs()?;
    let (len, max_len) = (cx.int(0), scalar(cx, max_len, "max_num_elements")?);
    new_list(cx, len, shape, max_len)
}

fn reserve(cx: &mut Context) -> Result<Value> {
    let [shape, len] = cx.inputs()?;
    let (len, no_limit) = (scalar(cx, len, "num_elements")?, cx.int(-1));
    new_list(cx, len, shape, no_limit)
}

fn from_tensor(cx: &mut Context) -> Result<Value> {
    let operands: [_; 2] = cx.inputs()?;
    if holds_variants(cx)? {
        variants::unstack(cx)
    } else {
        cx.prim(Prim::ListFromTensor, &operands)
    }
}

fn holds_variants(cx: &Context) -> Result<bool> {
    Ok(cx.attr::<DataType>("element_dtype")? == DataType::VARIANT)
}

/// Another list op, on elements of this node's dtype.
fn sibling(cx: &mut Context, op: &str, inputs: &[Value]) -> Result<Value> {
    let dtype: DataType = cx.attr("element_dtype")?;
    Ok(apply(cx, op, [("element_dtype", dtype.into())], inputs)?[0])
}

fn length(cx: &mut Context) -> Result<Value> {
    let list = list(cx)?;
    let len = cx.prim(Prim::ListLen, &[list])?;
    cx.cast(len, DType::I32)
}

fn element_shape(cx: &mut Context) -> Result<Value> {
    let (list, dtype) = (list(cx)?, cx.attr("shape_type")?);
    let shape = cx.prim(Prim::ListElementShape, &[list])?;
    cx.cast(shape, dtype)
}

fn index(cx: &mut Context) -> Result<Value> {
    let index = cx.input(1)?;
    scalar(cx, index, "the index")
}

fn get_item(cx: &mut Context) -> Result<Value> {
    let ((list, element), index, shape) = (typed_list(cx)?, index(cx)?, cx.input(2)?);
    cx.prim(Prim::ListGet(element), &[list, index, shape])
}

/// The list, lengthened if need be so that it has the position `index`.
fn reaching(b: &mut Builder, list: Value, index: Value) -> Result<Value> {
    let (index, one) = (b.cast(index, DType::I64)?, b.int(1));
    let (needed, len) = (b.add(index, one)?, b.prim(Prim::ListLen, &[list])?);
    let len = b.max(len, needed)?;
    b.prim(Prim::ListResize, &[list, len])
}

fn set_item(cx: &mut Context) -> Result<Value> {
    let (mut list, index, item) = (typed_list(cx)?.0, index(cx)?, cx.input(2)?);
    if cx.attr("resize_if_index_out_of_bounds")? {
        list = reaching(cx, list, index)?;
    }
    cx.prim(Prim::ListSet, &[list, index, item])
}

fn push_back(cx: &mut Context) -> Result<Value> {
    let operands = [typed_list(cx)?.0, cx.input(1)?];
    cx.prim(Prim::ListPush, &operands)
}

fn pop_back(cx: &mut Context) -> Result<Values> {
    let ((list, element), shape) = (typed_list(cx)?, cx.input(1)?);
    cx.emit(Prim::ListPop(element), &[list, shape])
}

fn resize(cx: &mut Context) -> Result<Value> {
    let operands = [list(cx)?, index(cx)?];
    cx.prim(Prim::ListResize, &operands)
}

fn stack(cx: &mut Context) -> Result<Value> {
    if holds_variants(cx)? {
        return variants::stack(cx);
    }
    let ((mut list, _), shape, dtype) = (typed_list(cx)?, cx.input(1)?, cx.attr("element_dtype")?);
    if let Ok(len) = usize::try_from(cx.attr::<i64>("num_elements")?) {
        list = cx.refine(list, &Type::list(Type::Any, Some(len)))?;
    }
    cx.prim(Prim::ListStack(dtype), &[list, shape])
}

fn indices(cx: &mut Context, input: usize) -> Result<Value> {
    let indices = cx.input(input)?;
    cx.refine(indices, &Type::Tensor(DType::I32, Shape::of_rank(1)))
}

/// Whether `indices` is known to name each position of `list` in order.
fn names_all(b: &Builder, list: Value, indices: Value) -> bool {
    let Type::List { len: Some(len), .. } = *b.ty(list) else { return false };
    let counts = match b.as_constant(indices) {
        Some(known) => known.to_i64s().is_ok_and(|all| all.into_iter().eq(0..len as i64)),
        None => matches!(b.producer(indices), Some((Prim::Iota(_), _))),
    };
    counts && b.ty(indices).element_count() == Some(len)
}

fn gather(cx: &mut Context) -> Result<Value> {
    let ((list, element), indices, shape) = (typed_list(cx)?, indices(cx, 1)?, cx.input(2)?);
    if names_all(cx, list, indices) {
        return sibling(cx, "TensorListStack", &[list, shape]);
    }
    let (count, no_limit) = (cx.dim(indices, 0)?, cx.int(-1));
    let promised = cx.prim(Prim::ListElementShape, &[list])?;
    let held = cx.ty(list).element().cloned().unwrap_or(Type::Never);
    let picked = cx.prim(Prim::ListNew(held), &[count, promised, no_limit])?;
    let picked = cx.counted_loop(count, &[picked], None, |b, trip, carries| {
        let index = b.gather(indices, trip, 0)?;
        let item = b.prim(Prim::ListGet(element.clone()), &[list, index, shape])?;
        b.emit(Prim::ListSet, &[carries[0], trip, item])
    })?;
    sibling(cx, "TensorListStack", &[picked[0], shape])
}

fn scatter_new(cx: &mut Context) -> Result<Value> {
    let ([rows, _, shape], indices, no_limit) = (cx.inputs()?, indices(cx, 1)?, cx.int(-1));
    let Ok(asked) = cx.input(3) else {
        let empty = cx.int(0);
        let list = new_list(cx, empty, shape, no_limit)?;
        return scatter(cx, list, rows, indices, shape);
    };
    let asked = scalar(cx, asked, "num_elements")?;
    let (asked, zero) = (cx.cast(asked, DType::I64)?, cx.int(0));
    let highest = highest(cx, indices)?;
    let (unsaid, enough) =
        (cx.compare(Compare::Eq, asked, no_limit)?, cx.compare(Compare::Lt, highest, asked)?);
    let valid = cx.or(unsaid, enough)?;
    cx.require(valid, err!("num_elements must be -1 or above every index:"), &[asked, highest])?;
    let len = cx.max(asked, zero)?;
    let list = new_list(cx, len, shape, no_limit)?;
    scatter(cx, list, rows, indices, shape)
}

fn scatter_existing(cx: &mut Context) -> Result<Value> {
    let (list, rows, indices) = (typed_list(cx)?.0, cx.input(1)?, indices(cx, 2)?);
    let shape = cx.prim(Prim::ListElementShape, &[list])?;
    scatter(cx, list, rows, indices, shape)
}

/// The greatest of `indices`, or -1 if there are none, as an int64.
fn highest(b: &mut Builder, indices: Value) -> Result<Value> {
    let highest = b.reduce(Reduction::Max, indices, &[0])?;
    let (highest, none) = (b.cast(highest, DType::I64)?, b.int(-1));
    b.max(highest, none)
}

fn scatter(
    cx: &mut Context,
    list: Value,
    rows: Value,
    indices: Value,
    shape: Value,
) -> Result<Value> {
    let all = sibling(cx, "TensorListFromTensor", &[rows, shape])?;
    let (count, given) = (cx.dim(indices, 0)?, cx.prim(Prim::ListLen, &[all])?);
    let agree = cx.compare(Compare::Eq, count, given)?;
    cx.require(agree, err!("the numbers of indices and rows differ:"), &[count, given])?;
    let is_covered = matches!(*cx.ty(list), Type::List { len: Some(len), .. } if Some(len) <= cx.ty(indices).element_count());
    if is_covered && names_all(cx, all, indices) {
        return Ok(all);
    }
    let (highest, element) = (highest(cx, indices)?, widest_type(cx.attr("element_dtype")?));
    let list = reaching(cx, list, highest)?;
    let list = cx.counted_loop(count, &[list], None, |b, trip, carries| {
        let index = b.gather(indices, trip, 0)?;
        let row = b.prim(Prim::ListGet(element.clone()), &[all, trip, shape])?;
        b.emit(Prim::ListSet, &[carries[0], index, row])
    })?;
    Ok(list[0])
}

/// The sum of two tensors or lists. TensorFlow's gradient of a read is a new list with one element written,
/// and adding that whole list on each trip would make a loop quadratic.
pub(crate) fn accumulate(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    for (sum, sparse) in [(x, y), (y, x)] {
        if let Some((Prim::ListSet, &[empty, index, item])) = b.producer(sparse)
            && let Some((Prim::ListNew(_), &[len, ..])) = b.producer(empty)
            && let Some(dtype) = b.ty(item).dtype()
            && b.ty(sum).element().is_some()
        {
            let (len, ours) = (b.cast(len, DType::I64)?, b.prim(Prim::ListLen, &[sum])?);
            let agree = b.compare(Compare::Eq, len, ours)?;
            b.require(agree, err!("cannot add lists whose lengths differ:"), &[ours, len])?;
            let shape = b.shape_of(item)?;
            let old =
                b.prim(Prim::ListGet(Type::Tensor(dtype, Shape::UNKNOWN)), &[sum, index, shape])?;
            let new = b.prim(Prim::Accumulate, &[old, item])?;
            return b.prim(Prim::ListSet, &[sum, index, new]);
        }
    }
    b.prim(Prim::Accumulate, &[x, y])
}

fn optional(cx: &mut Context, components: &[Value]) -> Result<Value> {
    let none = cx.int(0);
    let empty = cx.list_new(Type::Never, none)?;
    components
        .iter()
        .try_fold(empty, |list, &component| cx.prim(Prim::ListPush, &[list, component]))
}

fn has_value(cx: &mut Context) -> Result<Value> {
    let list = list(cx)?;
    let (len, none) = (cx.prim(Prim::ListLen, &[list])?, cx.int(0));
    cx.compare(Compare::Gt, len, none)
}

fn get_value(cx: &mut Context) -> Result<Values> {
    let (list, types, no_hint) = (list(cx)?, cx.output_types()?, cx.int(-1));
    let component = |(position, ty)| {
        let position = cx.int(position as i64);
        cx.prim(Prim::ListGet(ty), &[list, position, no_hint])
    };
    types.into_iter().enumerate().map(component).collect()
}
