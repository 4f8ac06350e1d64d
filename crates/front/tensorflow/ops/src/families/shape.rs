//! Ops that read shapes, change them, or make a tensor from one.

use anabranch_ir::{Combine, Prim, Type};
use anabranch_tensor::{DType, Result, Shape, ensure, err, normalize_axis};

use crate::formula::{NodeSite, Term, binary, several, single, unary};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("Shape", |s| Ok(measured(s.input(0)).shape().cast(s.attr("out_type")?))),
    several("ShapeN", |s| {
        let dtype = s.attr("out_type")?;
        Ok(s.all_inputs().into_iter().map(|x| measured(x).shape().cast(dtype)).collect())
    }),
    single("Size", |s| Ok(measured(s.input(0)).element_count().cast(s.attr("out_type")?))),
    unary("Rank", |x| measured(x).shape().dim(0).cast(DType::I32)),
    single("Reshape", reshape),
    single("ExpandDims", expand_dims),
    single("Squeeze", squeeze),
    single("Transpose", |s| transpose(s, s.input(0), s.input(1))),
    single("ConjugateTranspose", |s| transpose(s, s.input(0).conj(), s.input(1))),
    binary("BroadcastTo", |x, shape| x.broadcast_as(shape)),
    single("BroadcastArgs", |s| {
        let [a, b] = aligned_shapes(s)?;
        let dims: Vec<_> = a.iter().zip(b).map(|(a, b)| a.eq(1).select(b, *a)).collect();
        Ok(s.vector(&dims).cast(s.input(0).dtype()))
    }),
    several("BroadcastGradientArgs", broadcast_gradient_args),
    binary("Fill", |dims, value| value.reshape(&[]).broadcast_as(as_vector(dims))),
    single("Empty", |s| Ok(s.zero(s.attr("dtype")?).broadcast_as(s.input(0)))),
    unary("ZerosLike", |x| x.zeros_like()),
    unary("OnesLike", |x| x.site.number(x.dtype(), 1.0).broadcast_as(x.shape())),
    single("Range", range),
    single("LinSpace", lin_space),
    single("InvertPermutation", invert_permutation),
    single("DataFormatDimMap", data_format_dim_map),
    single("DataFormatVecPermute", data_format_vec_permute),
];

/// To TensorFlow, a list or a handle is a scalar.
fn measured(x: Term) -> Term {
    if matches!(x.ty(), Type::Tensor(..)) { x } else { x.site.int(0) }
}

/// Old graphs give a scalar for a shape of one axis.
fn as_vector(shape: Term) -> Term {
    if shape.is_scalar() { shape.flatten() } else { shape }
}

fn reshape(s: NodeSite) -> Result<Term> {
    let (mut x, shape) = (s.input(0), as_vector(s.input(1)));
    // A sum over axes found at run time loses its rank only to regain it here.
    if let Some((Prim::Reshape, args)) = x.producer()
        && x.ty().rank().is_none()
        && matches!(args[1].producer(), Some((Prim::Gather(_), _)))
    {
        x = args[0];
    }
    let may_be_same = x.ty().rank().is_some() && x.ty().rank() == shape.ty().element_count();
    if may_be_same && shape.as_constant().is_none() && shape.ty().rank() == Some(1) {
        let same = |(entry, dim): (&Term, Term)| entry.value().ok() == dim.value().ok();
        if shape.entries()?.iter().zip(x.dims()?).all(same) {
            return Ok(x);
        }
    }
    Ok(x.reshape_as(shape))
}

fn expand_dims(s: NodeSite) -> Result<Term> {
    let [x, axis] = s.inputs();
    let rank = x.rank()? + 1;
    s.promise(Shape::of_rank(rank));
    Ok(x.expand(&[normalize_axis(axis.known_int()?, rank)?]))
}

fn squeeze(s: NodeSite) -> Result<Term> {
    let (x, named) = (s.input(0), s.attr::<Vec<i64>>("squeeze_dims")?);
    let mut axes = named.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    if named.is_empty() {
        for axis in 0..x.rank()? {
            axes.extend((x.known_dim(axis)? == 1).then_some(axis));
        }
    }
    Ok(x.squeeze(&axes))
}

fn transpose<'a>(s: NodeSite<'a>, x: Term<'a>, permutation: Term<'a>) -> Result<Term<'a>> {
    let rank = permutation.ty().element_count().or(x.ty().rank());
    let x = x.expect(rank.filter(|&rank| rank <= 64).map_or(Shape::UNKNOWN, Shape::of_rank));
    s.promise(Shape::of_rank(x.rank()?));
    let axes = permutation.expect_rank(1).known_ints()?.into_iter().map(|axis| x.axis(axis));
    Ok(x.transpose(&axes.collect::<Result<Vec<_>>>()?))
}

/// The entries of two shapes that must broadcast, with ones before the shorter.
fn aligned_shapes(s: NodeSite) -> Result<[Vec<Term>; 2]> {
    s.with(|cx| {
        cx.promise([Shape::of_rank(1), Shape::of_rank(1)]);
        Ok(())
    })?;
    let [a, b] = s.inputs().map(|shape| shape.expect_rank(1).entries());
    let (a, b) = (a?, b?);
    let rank = a.len().max(b.len());
    let [a, b] = [a, b].map(|dims| [vec![s.int(1); rank - dims.len()], dims].concat());
    let fits =
        a.iter().zip(&b).fold(s.flag(true), |all, (a, b)| all & (a.eq(*b) | a.eq(1) | b.eq(1)));
    fits.require("the shapes do not broadcast", &s.all_inputs())?;
    Ok([a, b])
}

/// For each shape, the axes on which it is 1; none if the shapes are the same.
fn broadcast_gradient_args(s: NodeSite) -> Result<Vec<Term>> {
    let ([a, b], dtype) = (aligned_shapes(s)?, s.input(0).dtype());
    let ranks_differ = s.flag(s.input(0).known_dim(0)? != s.input(1).known_dim(0)?);
    let differ = a.iter().zip(&b).fold(ranks_differ, |any, (a, b)| any | a.ne(*b));
    let axes = |dims: Vec<_>| {
        let flags: Vec<_> = dims.into_iter().map(|dim: Term| dim.eq(1) & differ).collect();
        if flags.is_empty() { s.vector(&[]) } else { s.stack(&flags, 0).nonzero() }
    };
    Ok([a, b].map(|dims| axes(dims).cast(dtype)).into())
}

fn range(s: NodeSite) -> Result<Term> {
    let [start, limit, delta] = s.inputs().map(|x| x.reshape(&[]));
    let dtype = start.dtype();
    if start.as_int() == Some(0) && delta.as_int() == Some(1) {
        return Ok(s.prim(Prim::Iota(dtype), &[limit.index()]));
    }
    let leads_there = (delta.gt(0) & start.le(limit)) | (delta.lt(0) & start.ge(limit));
    leads_there.require("delta does not lead from start to limit", &[start, limit, delta])?;
    let len = if dtype.is_integer() {
        let (span, step) = ((limit.index() - start.index()).abs(), delta.index().abs());
        (span + (step - 1)) / step
    } else {
        ((limit - start) / delta).abs().ceil().index()
    };
    let steps = if dtype.is_integer() { s.prim(Prim::Iota(dtype), &[len]) } else { s.iota(len) };
    Ok((start + steps.cast(dtype) * delta).stop_gradient())
}

fn lin_space(s: NodeSite) -> Result<Term> {
    let [start, stop, count] = s.inputs().map(|x| x.expect_rank(0));
    let (count, dtype) = (count.index(), start.dtype());
    count.gt(0).require("num must be positive", &[count])?;
    let (steps, last) = (s.iota(count), (count - 1).max(1));
    let spaced = start + steps.cast(dtype) * ((stop - start) / last.cast(dtype));
    Ok(steps.eq(last).select(stop, spaced).stop_gradient())
}

fn invert_permutation(s: NodeSite) -> Result<Term> {
    let x = s.input(0).expect_rank(1);
    let positions = s.prim(Prim::Iota(x.dtype()), &[x.dim(0)]);
    let inverse =
        s.number(x.dtype(), -1.0).broadcast_as(x.shape()).scatter(x, positions, Combine::Set);
    inverse.ge(0).require("a permutation repeats an entry", &[x])?;
    Ok(inverse)
}

/// The position in `within` of each letter of `letters`.
fn positions<'a>(s: NodeSite<'a>, letters: &str, within: &str) -> Result<Term<'a>> {
    ensure!(letters.len() == within.len(), "formats {letters} and {within} differ in length");
    let find = |letter| within.find(letter).ok_or_else(|| err!("{within} has no axis {letter}"));
    let found = letters.chars().map(|letter| Ok(s.size(find(letter)?)));
    Ok(s.vector(&found.collect::<Result<Vec<_>>>()?))
}

fn data_format_dim_map(s: NodeSite) -> Result<Term> {
    let (x, table) = (s.input(0), positions(s, s.attr("src_format")?, s.attr("dst_format")?)?);
    Ok(table.gather(0, x.index().floor_mod(table.dim(0))).cast(x.dtype()))
}

/// A shorter input has only the spatial axes.
fn data_format_vec_permute(s: NodeSite) -> Result<Term> {
    let (x, from, to) = (s.input(0), s.attr::<&str>("src_format")?, s.attr::<&str>("dst_format")?);
    let dropped: &[char] = if x.known_dim(0)? == from.len() { &[] } else { &['N', 'C'] };
    Ok(x.gather(0, positions(s, &to.replace(dropped, ""), &from.replace(dropped, ""))?))
}
