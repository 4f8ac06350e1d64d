//! Joining a list's elements along their first axis, and splitting a tensor into a list. Each is
//! the other's derivative.

use anabranch_ir::{Combine, Datum, Effects, List, Prim, Type, Value, Values};
use anabranch_tensor::{DType, Dim, Result, Shape, Tensor};
use anabranch_tensor::{bail, dispatch, element_count, ensure, err, memory};

use crate::{Context, Kernel, apply};

/// What an operand that holds a partial shape says.
pub(crate) fn partial_shape(operand: &Datum) -> Result<Shape> {
    let operand = operand.tensor()?;
    let dims = operand.to_i64s()?.into_iter().map(|dim| usize::try_from(dim).ok());
    Ok(if operand.rank() == 0 { Shape::UNKNOWN } else { dims.collect() })
}

/// The shape with another size along its first axis.
fn with_rows(shape: &Shape, rows: Dim) -> Shape {
    match shape.dims() {
        Some([_, rest @ ..]) => [rows].iter().chain(rest).copied().collect(),
        _ => Shape::UNKNOWN,
    }
}

pub(super) fn concat(cx: &mut Context) -> Result<Values> {
    let ((list, _), dtype) = (super::typed_list(cx)?, cx.attr("element_dtype")?);
    let declared: Shape = cx.node().get_opt("element_shape")?.unwrap_or_default();
    let held = cx.ty(list).element().and_then(Type::shape).cloned().unwrap_or_default();
    let Type::List { len, .. } = *cx.ty(list) else { bail!("expected a list") };
    let kernel = Kernel::general(Effects::MAY_FAIL, move |args, _| {
        let (hint, leading) = match args {
            [_, shape, leading] => (partial_shape(shape)?, leading.tensor()?.to_i64s()?),
            _ => (declared.clone(), vec![]),
        };
        let (joined, lengths) = join(args[0].list()?, dtype, &hint, &leading)?;
        Ok(vec![joined.into(), Tensor::vector(lengths).into()])
    });
    let kernel =
        kernel.shapes([with_rows(&held, None), Shape::from_iter([len])]).pullback(|b, at| {
            let Some(cotangent) = at.cotangents[0] else { return Ok(vec![]) };
            let any_shape = b.int(-1);
            Ok(vec![Some(
                apply(b, "TensorListSplit", [], &[cotangent, any_shape, at.outputs[1]])?[0],
            )])
        });
    kernel.emit(cx)
}

/// An unwritten element is zeros, with as many rows as `leading`, the promised shape or all the
/// written elements say.
pub(crate) fn join(
    list: &List,
    dtype: DType,
    hint: &Shape,
    leading: &[i64],
) -> Result<(Tensor, Vec<i64>)> {
    let items: Vec<_> = list
        .items
        .iter()
        .map(|item| item.as_ref().map(Datum::tensor).transpose())
        .collect::<Result<_>>()?;
    let mut shape = Shape::UNKNOWN;
    let given = items.iter().flatten().map(|item| item.shape());
    for next in [hint.clone(), list.element_shape.clone()].into_iter().chain(given) {
        ensure!(next.rank() != Some(0), "only elements that are at least vectors can be joined");
        let differ = || err!("elements of shapes {shape} and {next} cannot be joined");
        shape = shape.meet(&with_rows(&next, None)).ok_or_else(differ)?;
    }
    let Some(mut dims) = with_rows(&shape, Some(0)).to_fixed() else {
        bail!("a list has no written element, and its element shape {shape} is not fully defined")
    };
    let mut written = items.iter().flatten().map(|item| item.dims()[0]);
    let common = written.next().filter(|&first| written.all(|rows| rows == first));
    let promised = hint.dim(0).or(list.element_shape.dim(0));
    let fits =
        promised.is_none_or(|rows| items.iter().flatten().all(|item| item.dims()[0] == rows));
    ensure!(fits, "an element of the list does not have the shape {hint}");
    let rows = |(i, item): (usize, &Option<&Tensor>)| {
        let said = leading.get(i).and_then(|&rows| usize::try_from(rows).ok()).or(promised);
        let unknown = || err!("element {i} of the list is unwritten, and its length is not given");
        item.map(|item| item.dims()[0]).or(said).or(common).ok_or_else(unknown)
    };
    let lengths: Vec<usize> = items.iter().enumerate().map(rows).collect::<Result<_>>()?;
    dims[0] = lengths.iter().fold(0, |total: usize, &rows| total.saturating_add(rows));
    let text = items.iter().flatten().map(|item| item.text_len()).sum();
    memory::ensure_room(text)?;
    let (mut joined, row) = (Tensor::zeros(dtype, &dims)?, element_count(&dims[1..])?);
    dispatch!(dtype, T => {
        let mut rest = joined.data_mut::<T>()?;
        for (item, rows) in items.iter().zip(&lengths) {
            let part;
            (part, rest) = rest.split_at_mut(rows * row);
            if let Some(item) = item {
                part.clone_from_slice(item.data::<T>()?);
            }
        }
    });
    joined.count_text(text, 0);
    Ok((joined, lengths.into_iter().map(|rows| rows as i64).collect()))
}

pub(super) fn split(cx: &mut Context) -> Result<Value> {
    let [x, _, lengths] = cx.inputs()?;
    let element = Type::Tensor(cx.dtype(x)?, with_rows(&cx.shape(x), None));
    let kernel = Kernel::general(Effects::MAY_FAIL, |args, _| {
        let (x, element_shape) = (args[0].tensor()?, partial_shape(&args[1])?);
        let fits =
            element_shape.rank() != Some(0) && with_rows(&element_shape, None).admits(x.dims());
        ensure!(
            fits,
            "a tensor of shape {} does not split into elements of shape {element_shape}",
            x.shape()
        );
        let items =
            pieces(x, args[2].tensor()?)?.into_iter().map(|piece| Some(piece.into())).collect();
        Ok(vec![List { items, element_shape, max_len: None }.into()])
    });
    let kernel = kernel.types([Type::list(element, cx.shape(lengths).dim(0))]).pullback(|b, at| {
        let ([x, _, lengths], [Some(cotangent)]) = (at.inputs, at.cotangents) else {
            return Ok(vec![]);
        };
        let (shape, attrs) = (b.shape_of(*x)?, [("element_dtype", b.dtype(*x)?.into())]);
        let (first, any_rows) = (b.int(0), b.ints(&[-1]));
        let set = Prim::UpdateSlice { axis: 0, stride: 1, combine: Combine::Set };
        let element_shape = b.prim(set, &[shape, any_rows, first])?;
        let joined =
            apply(b, "TensorListConcatV2", attrs, &[*cotangent, element_shape, *lengths])?[0];
        Ok(vec![Some(b.prim(Prim::Reshape, &[joined, shape])?)])
    });
    kernel.single(cx)
}

/// Consecutive runs of the rows of `x`, of these lengths.
pub(crate) fn pieces(x: &Tensor, lengths: &Tensor) -> Result<Vec<Tensor>> {
    ensure!(x.rank() > 0, "a scalar cannot be split");
    ensure!(
        lengths.rank() == 1,
        "the lengths must be a vector, but have shape {}",
        lengths.shape()
    );
    let lengths = lengths.to_i64s()?;
    let total = lengths.iter().try_fold(0usize, |sum, &n| sum.checked_add(n.try_into().ok()?));
    ensure!(
        total == Some(x.dims()[0]),
        "the lengths {lengths:?} do not add up to {} rows",
        x.dims()[0]
    );
    let (mut dims, row) = (x.dims().to_vec(), element_count(&x.dims()[1..])?);
    let mut pieces = memory::with_capacity(lengths.len())?;
    dispatch!(x.dtype(), T => {
        let mut rest = x.data::<T>()?;
        for rows in lengths {
            let part;
            dims[0] = rows as usize;
            (part, rest) = rest.split_at(dims[0] * row);
            pieces.push(Tensor::new(&dims, part.to_vec())?);
        }
    });
    Ok(pieces)
}

/// The shape of a stack of any number of tensors of this shape.
pub(crate) fn batched(shape: &Shape) -> Shape {
    shape.dims().map_or(Shape::UNKNOWN, |dims| [None].iter().chain(dims).copied().collect())
}

/// The parts of `x` along its first axis.
pub(crate) fn rows(x: &Tensor) -> Result<Vec<Tensor>> {
    let ones = Tensor::vector(memory::filled(1i64, x.dims().first().copied().unwrap_or(0))?);
    pieces(x, &ones)?.into_iter().map(|row| row.reshaped(&x.dims()[1..])).collect()
}

/// The tensor whose [`rows`] are these, of which there is at least one.
pub(crate) fn stacked(rows: &[Tensor]) -> Result<Tensor> {
    let as_block =
        |row: &Tensor| Ok(Some(row.clone().reshaped(&[&[1], row.dims()].concat())?.into()));
    let list = List { items: rows.iter().map(as_block).collect::<Result<_>>()?, ..List::default() };
    Ok(join(&list, rows[0].dtype(), &Shape::UNKNOWN, &[])?.0)
}
