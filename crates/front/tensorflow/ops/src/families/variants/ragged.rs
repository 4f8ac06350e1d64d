//! Ragged tensors as variants, whole or one for each row.

use std::ops::Range;

use anabranch_graph::DataType;
use anabranch_ir::{Builder, Datum, List, Prim, Value, Values};
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, bail, ensure};

use super::{Variants, kernel, layout_of, with_layout};
use crate::families::lists::{join, pieces};
use crate::kernel::{Pullback, evaluate};
use crate::{Context, Kernel, apply};

struct Ragged {
    /// Where each row starts and the last one ends, outermost axis first.
    splits: Vec<Vec<i64>>,
    values: Tensor,
}

impl Ragged {
    fn of(datum: &Datum) -> Option<Self> {
        let (splits, mut values) = layout_of::<Vec<Vec<i64>>>(datum)?;
        Some(Self { splits: splits.clone(), values: values.next()?.tensor().ok()?.clone() })
    }

    fn into_datum(self) -> Datum {
        with_layout(self.splits, [self.values.into()])
    }

    /// How many rows there are to be split at this depth.
    fn rows(&self, depth: usize) -> usize {
        self.splits.get(depth).map_or_else(|| self.values.dims()[0], |splits| splits.len() - 1)
    }

    fn new(parts: &[Datum]) -> Result<Self> {
        let Some((values, splits)) = parts.split_last() else { bail!("the values are missing") };
        let splits: Vec<_> =
            splits.iter().map(|splits| splits.tensor()?.to_i64s()).collect::<Result<_>>()?;
        let ragged = Self { splits, values: values.tensor()?.clone() };
        let ordered = |splits: &Vec<i64>| splits.first() == Some(&0) && splits.is_sorted();
        let ends = |(depth, splits): (usize, &Vec<i64>)| {
            splits.last() == Some(&(ragged.rows(depth + 1) as i64))
        };
        let valid = ragged.values.rank() > 0
            && ragged.splits.iter().all(ordered)
            && ragged.splits.iter().enumerate().all(ends);
        ensure!(valid || ragged.splits.is_empty(), "the row splits do not partition the values");
        Ok(ragged)
    }

    fn unbatched(&self) -> Result<Vec<Self>> {
        let Some((outer, inner)) = self.splits.split_first() else {
            let whole = |values| Self { splits: vec![], values };
            return Ok(crate::families::lists::rows(&self.values)?
                .into_iter()
                .map(whole)
                .collect());
        };
        let descend = |bounds: &[i64]| {
            let mut range: Range<i64> = bounds[0]..bounds[1];
            let narrow = |splits: &Vec<i64>| {
                let own = &splits[range.start as usize..=range.end as usize];
                range = own[0]..own[own.len() - 1];
                own.iter().map(|split| split - own[0]).collect()
            };
            (inner.iter().map(narrow).collect::<Vec<Vec<_>>>(), range.end - range.start)
        };
        let (splits, lengths): (Vec<_>, Vec<_>) = outer.windows(2).map(descend).unzip();
        let values = pieces(&self.values, &Tensor::vector(lengths))?;
        Ok(splits.into_iter().zip(values).map(|(splits, values)| Self { splits, values }).collect())
    }

    /// The tensor whose outer axes have sizes `dims`, with `parts` at the end of them.
    fn batched(dims: &[usize], parts: &[Self], depth: usize, dtype: DType) -> Result<Self> {
        let running = |lengths: &mut dyn Iterator<Item = i64>| {
            let ends =
                lengths.scan(0, |end, length| Some(std::mem::replace(end, *end + length) + length));
            [0].into_iter().chain(ends).collect::<Vec<_>>()
        };
        let uniform = |axis: usize| {
            running(&mut std::iter::repeat_n(dims[axis] as i64, dims[..axis].iter().product()))
        };
        let mut splits: Vec<_> = (1..dims.len()).map(uniform).collect();
        ensure!(
            parts.iter().all(|part| part.values.rank() > 0),
            "a scalar cannot be a row of a ragged tensor"
        );
        splits.push(running(&mut parts.iter().map(|part| part.rows(0) as i64)));
        for level in 0..depth {
            let rows = parts.iter().flat_map(|part| part.splits[level].windows(2));
            splits.push(running(&mut rows.map(|bounds| bounds[1] - bounds[0])));
        }
        let items = parts.iter().map(|part| Some(part.values.clone().into())).collect();
        let hint = if parts.is_empty() { Shape::of_rank(1) } else { Shape::UNKNOWN };
        Ok(Self { splits, values: join(&List { items, ..List::default() }, dtype, &hint, &[])?.0 })
    }
}

pub(super) fn encode(cx: &mut Context) -> Result<Value> {
    let by_row: bool = cx.attr("batched_input")?;
    let encoding = kernel(move |args| {
        let whole = Ragged::new(args)?;
        if !by_row {
            return Ok(vec![whole.into_datum()]);
        }
        let items: Vec<_> = whole.unbatched()?.into_iter().map(Ragged::into_datum).collect();
        Ok(vec![Variants { dims: Dims::from_elem(items.len(), 1), items }.into_datum()])
    });
    encoding.pullback(encode_pullback).single(cx)
}

/// The cotangent of the values that were encoded. A variant that was never written stands for zeros.
pub(super) fn encode_gradient(cx: &mut Context) -> Result<Value> {
    let dtype = cx.attr("Tvalues")?;
    let joining = kernel(move |args| {
        let (parts, splits) = (Variants::of(&args[0]).items, args[1].tensor()?.to_i64s()?);
        let dims = args[2].tensor()?.to_i64s()?.into_iter().map(|dim| usize::try_from(dim).ok());
        let Some(dims) = dims.collect::<Option<Dims>>() else { bail!("a size is negative") };
        let values = |(i, part): (usize, &Datum)| {
            let Some(Ragged { values, .. }) = Ragged::of(part) else {
                let rows = match splits.get(i..i + 2) {
                    _ if parts.len() == 1 => return Tensor::zeros(dtype, &dims),
                    Some(bounds) => bounds[1].abs_diff(bounds[0]) as usize,
                    None => 1,
                };
                return Tensor::zeros(
                    dtype,
                    &[&[rows], dims.get(1..).unwrap_or_default()].concat(),
                );
            };
            Ok(values)
        };
        let flat = |values: Tensor| Ok(Some(values.clone().reshaped(&[values.len()])?.into()));
        let items =
            parts.iter().enumerate().map(|part| flat(values(part)?)).collect::<Result<_>>()?;
        let joined = join(&List { items, ..List::default() }, dtype, &Shape::of_rank(1), &[])?.0;
        Ok(vec![joined.reshaped(&dims)?.into()])
    });
    joining.single(cx)
}

pub(super) fn decode(cx: &mut Context) -> Result<Values> {
    let (dtype, split_dtype) = (cx.attr("Tvalues")?, cx.attr("Tsplits")?);
    let (given, wanted): (i64, usize) =
        (cx.attr("input_ragged_rank")?, cx.attr("output_ragged_rank")?);
    let decoding = kernel(move |args| {
        let Variants { dims, items } = Variants::of(&args[0]);
        let parts: Option<Vec<_>> = items.iter().map(Ragged::of).collect();
        let Some(parts) = parts else { bail!("the variants are not ragged tensors") };
        let outputs = |ragged: &Ragged| {
            let cast = |splits: &Vec<i64>| {
                evaluate(&Prim::Cast(split_dtype), &[Tensor::vector(splits.clone())])
            };
            ragged
                .splits
                .iter()
                .map(cast)
                .chain([Ok(ragged.values.clone())])
                .map(|t| t.map(Datum::from))
                .collect()
        };
        let depth = wanted.saturating_sub(dims.len());
        let agree = (given < 0 || given as usize == depth)
            && parts.iter().all(|part| part.splits.len() == depth);
        ensure!(agree, "the parts do not make a tensor with {wanted} ragged axes");
        match (dims.len(), wanted) {
            (0, _) => outputs(&parts[0]),
            (1, 0) if !parts.is_empty() => {
                let rows: Vec<_> = parts.iter().map(|part| part.values.clone()).collect();
                Ok(vec![crate::families::lists::stacked(&rows)?.into()])
            }
            (1, 0) => Ok(vec![Tensor::zeros(dtype, &[0])?.into()]),
            (outer, _) if outer > wanted => {
                bail!("{outer} outer axes are too many for {wanted} ragged ones")
            }
            _ => outputs(&Ragged::batched(&dims, &parts, depth, dtype)?),
        }
    });
    let values = row_values_shape(cx, cx.input(0)?).unwrap_or_default();
    let shapes = std::iter::repeat_n(Shape::of_rank(1), wanted).chain([values]);
    let decoding = decoding.shapes(shapes);
    match is_batch(cx, cx.input(0)?) {
        Some(true) => decoding.pullback(|b, at| decode_pullback(b, at, true)),
        Some(false) => decoding.pullback(|b, at| decode_pullback(b, at, false)),
        None => decoding,
    }
    .emit(cx)
}

/// Whether `variants` is a vector or a scalar, if what made it says so.
fn is_batch(b: &Builder, variants: Value) -> Option<bool> {
    match (b.producer(variants)?.0, Kernel::maker(b, variants)) {
        (Prim::ListGet(_), _) => Some(false),
        (_, Some(node)) if node.op == "TensorListStack" => Some(true),
        (_, node) => node?.get("batched_input").ok(),
    }
}

/// The shape of the values in `row`, if it is seen to be a row of a ragged tensor, as in `map_fn`.
fn row_values_shape(b: &Builder, row: Value) -> Option<Shape> {
    let inputs_of = |value: Value, op: &str| {
        Kernel::maker(b, value).filter(|node| node.op == op).zip(b.producer(value).map(|it| it.1))
    };
    let (Prim::ListGet(_), &[list, ..]) = b.producer(row)? else { return None };
    let (_, &[rows, _]) = inputs_of(list, "TensorListFromTensor")? else { return None };
    let (node, &[_, .., values]) = inputs_of(rows, "RaggedTensorToVariant")? else { return None };
    let inner = b.ty(values).shape()?.dims()?.get(1..)?;
    (node.get("batched_input") == Ok(true)).then(|| [None].iter().chain(inner).copied().collect())
}

/// The cotangent of a variant is one of the same form, which holds the cotangent of its values.
fn decode_pullback(b: &mut Builder, at: Pullback, by_row: bool) -> Result<Vec<Option<Value>>> {
    let Some((&Some(values), _)) = at.cotangents.split_last() else { return Ok(vec![]) };
    let splits = &at.outputs[..at.outputs.len() - 1];
    let attrs = [
        ("RAGGED_RANK", splits.len().into()),
        ("Tsplits", at.node.get::<DataType>("Tsplits")?.into()),
        ("batched_input", by_row.into()),
    ];
    Ok(vec![Some(apply(b, "RaggedTensorToVariant", attrs, &[splits, &[values]].concat())?[0])])
}

fn encode_pullback(b: &mut Builder, at: Pullback) -> Result<Vec<Option<Value>>> {
    let (Some((&values, splits)), &[Some(rows)]) = (at.inputs.split_last(), at.cotangents) else {
        return Ok(vec![]);
    };
    // Where each outermost row starts among the values.
    let outermost = splits.first().copied().unwrap_or_else(|| b.int(0));
    let starts = splits.iter().skip(1).try_fold(outermost, |at, &inner| b.gather(inner, at, 0))?;
    let shape = b.shape_of(values)?;
    let inputs = [rows, starts, b.cast(shape, DType::I32)?];
    let attrs = [("Tvalues", b.dtype(values)?.into())];
    let cotangent = apply(b, "RaggedTensorToVariantGradient", attrs, &inputs)?[0];
    let cotangent = b.reshape(cotangent, shape)?;
    Ok(splits.iter().map(|_| None).chain([Some(cotangent)]).collect())
}
