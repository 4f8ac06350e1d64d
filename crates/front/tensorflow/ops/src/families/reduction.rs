//! Reductions and running reductions along axes.

use anabranch_ir::{Combine, Prim, Reduction, Unary};
pub(super) use anabranch_library::statistics::mean;
use anabranch_tensor::{DType, Result, Shape, ensure};

use crate::formula::{NodeSite, Term, single, unary};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("Sum", sum),
    single("Prod", |s| reduction(s, product)),
    single("Max", |s| reduction(s, |x, axes| x.reduce(Reduction::Max, axes))),
    single("Min", |s| reduction(s, |x, axes| x.reduce(Reduction::Min, axes))),
    single("Any", |s| reduction(s, |x, axes| x.reduce(Reduction::Max, axes))),
    single("All", |s| reduction(s, |x, axes| x.reduce(Reduction::Min, axes))),
    single("Mean", |s| reduction(s, mean)),
    single("EuclideanNorm", |s| reduction(s, euclidean_norm)),
    unary("L2Loss", |x| {
        ((x.widened() * x.widened()).reduce_all(Reduction::Sum) / 2).cast(x.dtype())
    }),
    single("ArgMax", |s| position(s, Reduction::Max)),
    single("ArgMin", |s| position(s, Reduction::Min)),
    single("Cumsum", |s| running(s, Reduction::Sum)),
    single("Cumprod", |s| running(s, Reduction::Prod)),
];

/// The axes of `x` that a constant names, in increasing order.
pub(super) fn distinct_axes(x: Term, axes: Term) -> Result<Vec<usize>> {
    let mut axes = axes.known_ints()?.into_iter().map(|a| x.axis(a)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} name one more than once");
    Ok(axes)
}

fn reduction<'a>(s: NodeSite<'a>, reduce: fn(Term<'a>, &[usize]) -> Term<'a>) -> Result<Term<'a>> {
    let [x, axes] = s.inputs();
    let keep_dims: bool = s.attr("keep_dims")?;
    if !keep_dims && names_every_axis(x, axes) {
        return Ok(reduce(x.flatten(), &[0]));
    }
    if let Some(rank) = x.ty().rank() {
        let removed = if keep_dims { Some(0) } else { axes.ty().element_count() };
        s.promise(removed.and_then(|n| rank.checked_sub(n)).map_or(Shape::UNKNOWN, Shape::of_rank));
    }
    let axes = distinct_axes(x, axes)?;
    let reduced = if axes.is_empty() { reduce(x.expand(&[0]), &[0]) } else { reduce(x, &axes) };
    Ok(if keep_dims { reduced.expand(&axes) } else { reduced })
}

/// Whether `axes` is `range(rank(x))` for an `x` of unknown rank.
fn names_every_axis<'a>(x: Term<'a>, axes: Term<'a>) -> bool {
    let rank = || x.shape().dim(0).cast(axes.dtype());
    x.ty().rank().is_none()
        && matches!(axes.producer(), Some((Prim::Iota(_), len)) if len[0].is(rank().index()))
}

/// Gradient graphs sum over axes that they work out at run time.
fn sum(s: NodeSite) -> Result<Term> {
    let [x, axes] = s.inputs();
    if axes.as_constant().is_some() || x.ty().rank().is_none() {
        return reduction(s, |x, axes| x.sum(axes));
    }
    let dims = x.dims()?;
    let rank = s.size(dims.len());
    let summed = flags_behind(axes).filter(|flags| flags.ty().element_count() == Some(dims.len()));
    let summed = summed.unwrap_or_else(|| {
        let axes = axes.flatten().index().wrapped(rank);
        let set = s.flag(true).broadcast_as(axes.shape());
        s.zeros(DType::Bool, &[rank]).scatter(axes, set, Combine::Set)
    });
    let target = |(axis, &dim)| summed.element(axis).select(1, dim);
    let target = s.vector(&dims.iter().enumerate().map(target).collect::<Vec<_>>());
    let total = x.sum_to(target);
    if s.attr("keep_dims")? {
        return Ok(total);
    }
    let kept = axes.ty().element_count().map(|n| dims.len().saturating_sub(n));
    Ok(total.reshape_as(target.gather(0, (!summed).nonzero()).expect(Shape::from_iter([kept]))))
}

/// The bool vector whose true positions `axes` are, as BroadcastGradientArgs gives them.
fn flags_behind(axes: Term) -> Option<Term> {
    match axes.producer()? {
        (Prim::Cast(_), args) => flags_behind(args[0]),
        (Prim::NonZero, args) => Some(args[0]),
        _ => None,
    }
}

/// The product of a few sizes stays scalar arithmetic, which later ops can see through.
fn product<'a>(x: Term<'a>, axes: &[usize]) -> Term<'a> {
    match x.ty().fixed_dims().as_deref() {
        Some(&[len @ 1..=8]) if x.dtype().is_integer() && x.as_constant().is_none() => {
            x.site.product(&(0..len).map(|i| x.element(i)).collect::<Vec<_>>())
        }
        _ => x.reduce(Reduction::Prod, axes),
    }
}

fn euclidean_norm<'a>(x: Term<'a>, axes: &[usize]) -> Term<'a> {
    let wide = if x.dtype().is_integer() { x.cast(DType::F64) } else { x.widened() };
    (wide * wide.conj()).sum(axes).unary(Unary::Sqrt).cast(x.dtype())
}

fn position(s: NodeSite, op: Reduction) -> Result<Term> {
    let [x, axis] = s.inputs();
    let (axis, dtype) = (x.axis(axis.known_int()?)?, s.attr("output_type")?);
    let x = if x.dtype() == DType::Bool { x.cast(DType::U8) } else { x };
    let native = if dtype == DType::I32 { dtype } else { DType::I64 };
    Ok(s.prim(Prim::ArgReduce { op, axis, dtype: native }, &[x]).cast(dtype))
}

fn running(s: NodeSite, op: Reduction) -> Result<Term> {
    let [x, axis] = s.inputs();
    s.promise(x.known_shape());
    Ok(x.cumulative(op, x.axis(axis.known_int()?)?, s.attr("exclusive")?, s.attr("reverse")?))
}
