//! The shape rules on what types know, with the checks of ranks and axes that come before them and
//! the words for each misfit. Each function fails only if no choice of the unknown dimensions would do.

use anabranch_tensor::{DType, Dim, Result, Shape, ensure, err};
use smallvec::SmallVec;

use super::operand::{Operand, dimension};
use crate::shape_rules::{self as rules, Sizing};
use crate::{ConvSpec, Indexing, Reduction, Type};

/// Dimensions that are known or not.
pub struct Typed;

impl Sizing for Typed {
    type Size = Dim;

    fn fixed(&mut self, size: usize) -> Dim {
        Some(size)
    }

    fn sum(&mut self, a: &Dim, b: &Dim) -> Dim {
        Some(a.as_ref()?.saturating_add((*b)?))
    }

    fn multiple(&mut self, a: &Dim, b: &Dim) -> Dim {
        Some(a.as_ref()?.saturating_mul((*b)?))
    }

    fn quotient(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        Some(a.zip(*b).map(|(a, b)| a / b))
    }

    fn equate(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        a.zip(*b).is_none_or(|(a, b)| a == b).then(|| a.or(*b))
    }

    fn unify(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        match (*a, *b) {
            (Some(1), other) | (other, Some(1)) => Some(other),
            _ => self.equate(a, b),
        }
    }

    fn stretch(&mut self, from: &Dim, to: &Dim) -> Option<()> {
        (*from == Some(1) || self.equate(from, to).is_some()).then_some(())
    }
}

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
    let dims = rules::broadcast(&mut Typed, x, y);
    dims.map(Shape::from_iter).ok_or_else(|| err!("incompatible shapes {a} and {b}"))
}

pub fn check_broadcasts(from: &Shape, to: &Shape) -> Result<()> {
    let (Some(x), Some(y)) = (from.dims(), to.dims()) else { return Ok(()) };
    let possible = x.len() <= y.len() && rules::stretch(&mut Typed, x, y).is_some();
    ensure!(possible, "shape {from} does not broadcast to {to}");
    Ok(())
}

pub fn reshape(from: &Shape, to: &Operand) -> Result<Shape> {
    let Some(entries) = to.entries()? else { return Ok(Shape::UNKNOWN) };
    let open = entries.iter().position(|&n| n == Some(-1));
    let given = entries.iter().filter(|&&n| n != Some(-1));
    ensure!(
        given.clone().count() + 1 >= entries.len(),
        "only one dimension of a new shape may be -1"
    );
    let mut given: SmallVec<_> =
        given.map(|n| n.map(dimension).transpose()).collect::<Result<_>>()?;
    let dims = from.dims().unwrap_or(&[None]);
    let product = |dims: &[Dim], skipped: Dim| {
        let mut factors = dims.iter().filter(|&&dim| dim.is_none() || dim != skipped);
        factors.try_fold(1usize, |n, dim| Some(n.saturating_mul((*dim)?)))
    };
    let new = match open {
        // With zeros on both sides, TensorFlow settles the -1 from the other dimensions.
        Some(open) if given.contains(&Some(0)) => {
            let nonzero = product(dims, Some(0)).zip(product(&given, Some(0)));
            given.insert(open, nonzero.map(|(have, want)| have / want));
            rules::reshape(&mut Typed, dims, given, None)
        }
        _ => rules::reshape(&mut Typed, dims, given, open),
    };
    new.map(Shape::from_iter).ok_or_else(|| {
        let (have, asked) =
            (product(dims, None).unwrap_or(0), Vec::from_iter(entries.iter().flatten()));
        err!("cannot reshape {have} elements of shape {from} to {asked:?}")
    })
}

pub fn concat(args: &[Operand], axis: usize) -> Result<Shape> {
    let mut dims = SmallVec::from_slice(args[0].ranked()?.1);
    along(&dims, axis)?;
    for arg in &args[1..] {
        let other = arg.ranked()?.1;
        along(other, axis)?;
        let joined =
            (other.len() == dims.len()).then(|| rules::concat(&mut Typed, &dims, other, axis));
        let differ = || err!("cannot join {} and {} along axis {axis}", args[0].ty, arg.ty);
        dims = joined.flatten().ok_or_else(differ)?;
    }
    Ok(Shape::from_iter(dims))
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
    indexing @ &Indexing { axis, batch_dims, .. }: &Indexing,
) -> Result<Type> {
    indices.integers("indices", None)?;
    let ((dtype, dims), picks) = (x.ranked()?, indices.ranked()?.1);
    along(dims, axis)?;
    ensure!(batch_dims <= axis.min(picks.len()), "{batch_dims} batch axes are too many");
    let differ = || err!("the batch axes of {} and {} differ", x.ty, indices.ty);
    let dims = rules::gather(&mut Typed, dims, picks, indexing).ok_or_else(differ)?;
    Ok(Type::Tensor(dtype, Shape::from_iter(dims)))
}

pub fn reduced(x: &Operand, op: Reduction, axes: &[usize]) -> Result<Type> {
    let (dtype, dims) = x.ranked()?;
    let defined = dtype != DType::String && op.binary(dtype).result(dtype).is_some();
    ensure!(defined, "{} is not defined on {dtype}", op.name());
    ensure!(axes.is_sorted_by(|a, b| a < b), Internal, "axes {axes:?} are not in increasing order");
    axes.last().map(|&axis| along(dims, axis)).transpose()?;
    Ok(Type::Tensor(dtype, Shape::from_iter(rules::reduce::<Typed>(dims, axes))))
}

pub fn matmul(a: &Operand, transpose_a: bool, b: &Operand, transpose_b: bool) -> Result<Shape> {
    let (x, y) = (a.ranked()?.1, b.ranked()?.1);
    for (dims, factor) in [(x, a), (y, b)] {
        ensure!(dims.len() >= 2, "{} is not a matrix", factor.ty);
    }
    let dims = rules::matmul(&mut Typed, (x, transpose_a), (y, transpose_b));
    dims.map(Shape::from_iter).ok_or_else(|| err!("cannot multiply {} by {}", a.ty, b.ty))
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
