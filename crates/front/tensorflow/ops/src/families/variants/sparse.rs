//! Sparse tensors as rows of three variants or strings: the indices, the values and the shape.

use anabranch_graph::DataType;
use anabranch_ir::{Datum, Indexing, List, Prim, Value, Values};
use anabranch_tensor::{Bytes, Dims, Result, Shape, Tensor, bail, ensure, memory, strides};

use super::{Variants, kernel};
use crate::Context;
use crate::families::lists::join;
use crate::families::text;
use crate::kernel::{evaluate, tensors};

fn check([indices, values, shape]: &[Tensor; 3]) -> Result<()> {
    let valid =
        values.rank() == 1 && shape.rank() == 1 && indices.dims() == [values.len(), shape.len()];
    ensure!(
        valid,
        "shapes {}, {} and {} are not those of a sparse tensor",
        indices.shape(),
        values.shape(),
        shape.shape()
    );
    Ok(())
}

/// The parts of each sparse tensor along the first axis, one after another.
fn split([indices, values, shape]: &[Tensor; 3]) -> Result<Vec<Tensor>> {
    let [count, ref rest @ ..] = *shape.data::<i64>()? else { bail!("a scalar has no rows") };
    let mut rows = memory::filled((vec![], vec![]), count.try_into().unwrap_or(0))?;
    for (position, index) in indices.data::<i64>()?.chunks(shape.len()).enumerate() {
        let Some((inner, positions)) =
            usize::try_from(index[0]).ok().and_then(|row| rows.get_mut(row))
        else {
            bail!("index {} is out of range for size {count}", index[0])
        };
        inner.extend_from_slice(&index[1..]);
        positions.push(position as i64);
    }
    let mut parts = vec![];
    for (inner, positions) in rows {
        parts.push(Tensor::new(&[positions.len(), rest.len()], inner)?);
        parts.push(evaluate(
            &Prim::Gather(Indexing::default()),
            &[values.clone(), Tensor::vector(positions)],
        )?);
        parts.push(Tensor::vector(rest.to_vec()));
    }
    Ok(parts)
}

pub(super) fn serialize(cx: &mut Context, by_row: bool) -> Result<Value> {
    let as_text = cx.attr::<DataType>("out_type")? == DataType::STRING;
    let serializing = kernel(move |args| {
        let Ok(whole) = <[Tensor; 3]>::try_from(tensors(args)?) else {
            bail!("three inputs are needed")
        };
        check(&whole)?;
        let parts = if by_row { split(&whole)? } else { whole.into() };
        let dims: Dims = by_row.then_some(parts.len() / 3).into_iter().chain([3]).collect();
        Ok(vec![match as_text {
            true => Tensor::new(&dims, parts.iter().map(text::serialize).collect())?.into(),
            false => {
                Variants { dims, items: parts.into_iter().map(Datum::from).collect() }.into_datum()
            }
        }])
    });
    serializing.shapes([by_row.then_some(None).into_iter().chain([Some(3)]).collect()]).single(cx)
}

pub(super) fn deserialize(cx: &mut Context) -> Result<Values> {
    let dtype = cx.attr("dtype")?;
    let deserializing = kernel(move |args| {
        let (dims, parts) = match &args[0] {
            Datum::Tensor(texts) => {
                let parts = texts.data::<Bytes>()?.iter().map(|bytes| text::deserialize(bytes));
                (texts.dims().into(), parts.collect::<Result<_>>()?)
            }
            other => {
                let Variants { dims, items } = Variants::of(other);
                (dims, tensors(&items)?)
            }
        };
        let ([outer @ .., 3], (parts @ [first, ..], _)) = (&dims[..], parts.as_chunks::<3>())
        else {
            bail!("expected at least one row of three parts, got shape {dims:?}")
        };
        let (mut all, mut bounds, steps) = (vec![], vec![0; first[2].len()], strides(outer));
        for (row, part @ [indices, values, shape]) in parts.iter().enumerate() {
            check(part)?;
            ensure!(shape.len() == bounds.len(), "the sparse tensors differ in rank");
            bounds
                .iter_mut()
                .zip(shape.data::<i64>()?)
                .for_each(|(bound, &size)| *bound = size.max(*bound));
            for entry in 0..values.len() {
                all.extend(outer.iter().zip(&steps).map(|(size, step)| (row / step % size) as i64));
                all.extend_from_slice(
                    &indices.data::<i64>()?[entry * bounds.len()..][..bounds.len()],
                );
            }
        }
        let items = parts.iter().map(|part| Some(part[1].clone().into())).collect();
        let values = join(&List { items, ..List::default() }, dtype, &Shape::UNKNOWN, &[])?.0;
        let shape: Vec<_> = outer.iter().map(|&size| size as i64).chain(bounds).collect();
        Ok(vec![
            Tensor::new(&[values.len(), shape.len()], all)?.into(),
            values.into(),
            Tensor::vector(shape).into(),
        ])
    });
    deserializing.shapes([2, 1, 1].map(Shape::of_rank)).emit(cx)
}
