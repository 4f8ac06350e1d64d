//! Tensors whose elements are variants: lists, or the parts of ragged and sparse tensors.
//!
//! A scalar variant is the value itself. An op that only moves elements is run on their positions,
//! so it has one translation for numbers and variants alike.

mod ragged;
mod sparse;

use std::any::Any;
use std::sync::Arc;

use anabranch_front::Resources;
use anabranch_graph::{Attr, DataType, op_signature};
use anabranch_ir::{Builder, Datum, Effects, HostOp, List, Type, Value, Values};
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, bail, element_count, ensure};

use super::lists::{partial_shape, rows};
use crate::context::widest_type;
use crate::deferred::{Deferred, Recipe};
use crate::kernel::Pullback;
use crate::registry::{Op, multi, op};
use crate::{Context, Kernel, apply};

pub(super) const OPS: &[Op] = &[
    op("TensorListPushBackBatch", push_back_batch),
    op("TensorListConcatLists", concat_lists),
    op("RaggedTensorToVariant", ragged::encode),
    op("RaggedTensorToVariantGradient", ragged::encode_gradient),
    multi("RaggedTensorFromVariant", ragged::decode),
    op("SerializeSparse", |cx| sparse::serialize(cx, false)),
    op("SerializeManySparse", |cx| sparse::serialize(cx, true)),
    multi("DeserializeSparse", sparse::deserialize),
    multi("DeserializeManySparse", sparse::deserialize),
];

const MOVES: &[&str] = &[
    "BroadcastTo",
    "ConcatV2",
    "ExpandDims",
    "Fill",
    "Gather",
    "GatherNd",
    "GatherV2",
    "Pack",
    "Rank",
    "Reshape",
    "ReverseV2",
    "Shape",
    "ShapeN",
    "Size",
    "Slice",
    "Split",
    "SplitV",
    "Squeeze",
    "StridedSlice",
    "TensorScatterUpdate",
    "Tile",
    "Transpose",
    "Unpack",
];

struct Variants {
    dims: Dims,
    items: Vec<Datum>,
}

/// `items` as a list that starts with `layout`, so that sums and zeros reach the items.
fn with_layout<T: Any + Send + Sync>(layout: T, items: impl IntoIterator<Item = Datum>) -> Datum {
    let items = [Datum::Opaque(Arc::new(layout))].into_iter().chain(items).map(Some).collect();
    List { items, ..List::default() }.into()
}

/// The inverse of [`with_layout`].
fn layout_of<T: Any>(datum: &Datum) -> Option<(&T, impl Iterator<Item = &Datum>)> {
    let Datum::List(list) = datum else { return None };
    let (Some(Datum::Opaque(layout)), items) = list.items.split_first()? else { return None };
    Some((layout.downcast_ref()?, items.iter().flatten()))
}

impl Variants {
    fn of(datum: &Datum) -> Self {
        match layout_of::<Dims>(datum) {
            Some((dims, items)) => Self { dims: dims.clone(), items: items.cloned().collect() },
            None => Self { dims: Dims::new(), items: vec![datum.clone()] },
        }
    }

    /// Joins parts of the dimensions `row` along a new first axis.
    fn stacked(row: Dims, parts: Vec<Self>) -> Result<Datum> {
        ensure!(parts.iter().all(|part| part.dims == row), "the list's elements differ in shape");
        let dims = [parts.len()].into_iter().chain(row).collect();
        Ok(Self { dims, items: parts.into_iter().flat_map(|it| it.items).collect() }.into_datum())
    }

    fn into_datum(mut self) -> Datum {
        if self.dims.is_empty() {
            self.items.swap_remove(0)
        } else {
            with_layout(self.dims, self.items)
        }
    }
}

/// A kernel whose results may hold on to its arguments, where no caller can detach them.
fn kernel(run: impl Fn(&[Datum]) -> Result<Vec<Datum>> + Send + Sync + 'static) -> Kernel {
    Kernel::general(Effects::MAY_FAIL, move |args, _| {
        run(&args.iter().cloned().map(Datum::detached).collect::<Result<Vec<_>>>()?)
    })
}

/// The translation of an op that moves or measures variants, if that is what the node is.
pub(crate) fn moved(cx: &mut Context) -> Result<Option<Values>> {
    let (node, variant) = (cx.node(), Attr::from(DataType::VARIANT));
    let holds_variants = node.attrs.iter().any(|(_, value)| *value == variant);
    let Some(signature) =
        op_signature(&node.op).filter(|_| holds_variants && MOVES.contains(&&*node.op))
    else {
        return Ok(None);
    };
    let mut on_positions = node.clone();
    let retyped = |value: &Attr| if *value == variant { DType::I64.into() } else { value.clone() };
    on_positions.attrs = node.attrs.iter().map(|(name, value)| (name, retyped(value))).collect();
    let (inputs, outputs) =
        (signature.input_types(&node.attrs)?, signature.output_types(&node.attrs)?);
    let is_list = |&input: &Value| cx.ty(input).element().is_some();
    if !outputs.contains(&DataType::VARIANT) && cx.all_inputs().iter().all(is_list) {
        let (scalars, resources) = (vec![cx.int(0); inputs.len()], Resources::default());
        return Context::new(cx, &on_positions, &scalars, &resources, "").translate().map(Some);
    }
    let types = signature.output_types(&on_positions.attrs)?.into_iter().map(widest_type).collect();
    let recipe =
        Recipe { node: on_positions, resources: Resources::default(), scope: String::new() };
    let mover = Deferred::new(recipe, types, Effects::MAY_FAIL);
    let moving = kernel(move |args| {
        let (mut pool, mut args) = (vec![], args.to_vec());
        for (arg, _) in args.iter_mut().zip(&inputs).filter(|(_, ty)| **ty == DataType::VARIANT) {
            let (Variants { dims, mut items }, first) = (Variants::of(arg), pool.len() as i64);
            pool.append(&mut items);
            *arg = Tensor::new(&dims, (first..pool.len() as i64).collect())?.into();
        }
        let mut results = mover.run(&args, &Default::default())?;
        for (result, _) in
            results.iter_mut().zip(&outputs).filter(|(_, ty)| **ty == DataType::VARIANT)
        {
            let positions = result.tensor()?;
            let items = positions
                .data::<i64>()?
                .iter()
                .map(|&position| pool[position as usize].clone())
                .collect();
            *result = Variants { dims: positions.dims().into(), items }.into_datum();
        }
        Ok(results)
    });
    moving.emit(cx).map(Some)
}

/// The rows of a tensor of numbers, strings or variants.
pub(super) fn rows_of(whole: &Datum) -> Result<Vec<Datum>> {
    if let Datum::Tensor(tensor) = whole {
        return Ok(rows(tensor)?.into_iter().map(Datum::from).collect());
    }
    let Variants { dims, items } = Variants::of(whole);
    let [count, ref row @ ..] = dims[..] else { bail!("a scalar has no rows") };
    let len = element_count(row)?;
    let part = |i: usize| Variants { dims: row.into(), items: items[i * len..][..len].into() };
    Ok((0..count).map(|i| part(i).into_datum()).collect())
}

/// The inverse of [`rows_of`], for one row or more.
pub(super) fn from_rows(rows: &[Datum]) -> Result<Datum> {
    if let Ok(rows) = crate::kernel::tensors(rows) {
        return Ok(super::lists::stacked(&rows)?.into());
    }
    let parts = Vec::from_iter(rows.iter().map(Variants::of));
    Variants::stacked(parts[0].dims.clone(), parts)
}

/// TensorListFromTensor, for variants.
pub(super) fn unstack(cx: &mut Context) -> Result<Value> {
    let unstacking = kernel(|args| {
        let items = rows_of(&args[0])?.into_iter().map(Some).collect();
        let element_shape = partial_shape(&args[1])?;
        Ok(vec![List { items, element_shape, max_len: None }.into()])
    });
    let unstacking = unstacking.types([Type::list(Type::Any, None)]);
    unstacking.pullback(|b, at| moved_back(b, at, "TensorListStack")).single(cx)
}

/// TensorListStack, for variants.
pub(super) fn stack(cx: &mut Context) -> Result<Value> {
    let stacking = kernel(|args| {
        let written =
            |item: &Option<Datum>| Variants::of(item.as_ref().unwrap_or(&List::default().into()));
        let parts: Vec<_> = args[0].list()?.items.iter().map(written).collect();
        let row = parts
            .first()
            .map(|part| part.dims.clone())
            .or_else(|| partial_shape(&args[1]).ok()?.to_fixed());
        Ok(vec![Variants::stacked(row.unwrap_or_default(), parts)?])
    });
    stacking.pullback(|b, at| moved_back(b, at, "TensorListFromTensor")).single(cx)
}

/// The pullback of stacking or unstacking, which is the `other` of the two.
fn moved_back(b: &mut Builder, at: Pullback, other: &str) -> Result<Vec<Option<Value>>> {
    let &[Some(cotangent)] = at.cotangents else { return Ok(vec![]) };
    let inputs = [cotangent, b.constant(Tensor::scalar(-1i32))];
    Ok(vec![Some(apply(b, other, [("element_dtype", DataType::VARIANT.into())], &inputs)?[0])])
}

/// The lists of `lists`, each with the elements of its counterpart in `more` after its own.
fn extended(mut lists: Variants, more: &[List], dtype: DType) -> Result<Vec<Datum>> {
    for (item, more) in lists.items.iter_mut().zip(more) {
        let mut list = item.list()?.clone();
        let promised = &list.element_shape;
        ensure!(
            promised.meet(&more.element_shape).is_some(),
            "elements of shapes {promised} and {} are incompatible",
            more.element_shape
        );
        list.items.extend_from_slice(&more.items);
        for element in list.items.iter().flatten() {
            ensure!(
                element.fits(&Type::Tensor(dtype, Shape::UNKNOWN)),
                "the list holds {}, not {dtype}",
                element.ty()
            );
        }
        *item = list.into();
    }
    Ok(vec![lists.into_datum()])
}

fn push_back_batch(cx: &mut Context) -> Result<Value> {
    let dtype = cx.attr("element_dtype")?;
    let pushing = kernel(move |args| {
        let (lists, rows) = (Variants::of(&args[0]), rows(args[1].tensor()?)?);
        ensure!(
            lists.dims[..] == [rows.len()],
            "lists of shape {:?} cannot take {} rows",
            lists.dims,
            rows.len()
        );
        let alone = |row: Tensor| List {
            element_shape: row.shape(),
            items: vec![Some(row.into())],
            max_len: None,
        };
        extended(lists, &rows.into_iter().map(alone).collect::<Vec<_>>(), dtype)
    });
    pushing.single(cx)
}

fn concat_lists(cx: &mut Context) -> Result<Value> {
    let dtype = cx.attr("element_dtype")?;
    let joining = kernel(move |args| {
        let (first, second) = (Variants::of(&args[0]), Variants::of(&args[1]));
        ensure!(
            first.dims == second.dims,
            "lists of shapes {:?} and {:?} cannot be joined",
            first.dims,
            second.dims
        );
        let more: Vec<_> =
            second.items.iter().map(|item| item.list().cloned()).collect::<Result<_>>()?;
        extended(first, &more, dtype)
    });
    joining.single(cx)
}
