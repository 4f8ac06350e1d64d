//! The shapes that broadcasting, slicing, joining, reducing and multiplying give. Each function
//! fails only if no choice of the unknown dimensions would do.

use anabranch_tensor::{DType, Dim, Dims, Result, Shape, bail, ensure, err};

use super::operand::{Elements, Operand, dimension};
use crate::{ConvSpec, Indexing, Reduction, Type};

pub fn along(dims: &[Dim], axis: usize) -> Result<Dim> {
    dims.get(axis)
        .copied()
        .ok_or_else(|| err!("axis {axis} is out of range for rank {}", dims.len()))
}

pub fn with_dim(dims: &[Dim], axis: usize, dim: Dim) -> Shape {
    dims.iter().enumerate().map(|(i, old)| if i == axis { dim } else { *old }).collect()
}

pub fn broadcast_all(args: &[Operand]) -> Result<Shape> {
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

pub fn check_broadcasts(from: &Shape, to: &Shape) -> Result<()> {
    let (Some(x), Some(y)) = (from.dims(), to.dims()) else { return Ok(()) };
    let fits = |(m, n): (&Dim, &Dim)| m.zip(*n).is_none_or(|(m, n)| m == 1 || m == n);
    let possible = x.len() <= y.len() && x.iter().rev().zip(y.iter().rev()).all(fits);
    ensure!(possible, "shape {from} does not broadcast to {to}");
    Ok(())
}

pub fn reshape(from: &Shape, to: &Operand) -> Result<Shape> {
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

pub fn concat(args: &[Operand], axis: usize) -> Result<Shape> {
    let (mut others, mut total) = (Shape::UNKNOWN, Some(0usize));
    for arg in args {
        let dims = arg.ranked()?.1;
        total = total.zip(along(dims, axis)?).map(|(a, b)| a.saturating_add(b));
        let differ = || err!("cannot join {} and {} along axis {axis}", args[0].ty, arg.ty);
        others = others.meet(&with_dim(dims, axis, None)).ok_or_else(differ)?;
    }
    Ok(with_dim(others.dims().unwrap_or_default(), axis, total))
}

pub fn check_slice(dim: Dim, start: Option<i64>, len: Dim, stride: isize) -> Result<()> {
    ensure!(stride != 0, "a slice's stride must not be zero");
    let (Some(dim), Some(start), Some(len @ 1..)) = (dim, start, len) else { return Ok(()) };
    for index in [start.into(), i128::from(start) + (len as i128 - 1) * stride as i128] {
        ensure!((0..dim as i128).contains(&index), "index {index} is out of range for size {dim}");
    }
    Ok(())
}

pub fn gathered(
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

pub fn reduced(x: &Operand, op: Reduction, axes: &[usize]) -> Result<Type> {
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

pub fn matmul(a: &Operand, transpose_a: bool, b: &Operand, transpose_b: bool) -> Result<Shape> {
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

pub fn conv(spec: &ConvSpec, image: &Shape, filter: &Shape) -> Result<Shape> {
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
