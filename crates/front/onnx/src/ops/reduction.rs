//! Reductions, running reductions and softmax.

use anabranch_ir::{Prim, Reduction};
use anabranch_library::formula::Term;
use anabranch_library::statistics::mean;
use anabranch_tensor::{DType, Result};

use super::shapes::matrix;
use super::{NodeSite, Op, POSITIONS, arithmetic, single};

pub const OPS: &[Op] = &[
    arithmetic("ReduceSum", |s| reduce(s, |x, axes| x.widened().sum(axes))),
    arithmetic("ReduceProd", |s| reduce(s, |x, axes| x.reduce(Reduction::Prod, axes))),
    arithmetic("ReduceMax", |s| reduce(s, |x, axes| x.reduce(Reduction::Max, axes))),
    arithmetic("ReduceMin", |s| reduce(s, |x, axes| x.reduce(Reduction::Min, axes))),
    arithmetic("ReduceMean", |s| reduce(s, mean)),
    arithmetic("ReduceL1", |s| reduce(s, |x, axes| x.widened().abs().sum(axes))),
    arithmetic("ReduceL2", |s| reduce(s, |x, axes| (real(x) * real(x)).sum(axes).sqrt())),
    arithmetic("ReduceSumSquare", |s| reduce(s, |x, axes| (x.widened() * x.widened()).sum(axes))),
    arithmetic("ReduceLogSum", |s| reduce(s, |x, axes| real(x).sum(axes).log())),
    arithmetic("ReduceLogSumExp", |s| {
        reduce(s, |x, axes| {
            let peak = real(x).reduce(Reduction::Max, axes).stop_gradient();
            let peak = peak.only_where(peak.abs().lt(f64::INFINITY));
            (real(x) - peak.expand(axes)).exp().sum(axes).log() + peak
        })
    }),
    single("ArgMax", |s| best(s, Reduction::Max)).giving(POSITIONS),
    single("ArgMin", |s| best(s, Reduction::Min)).giving(POSITIONS),
    single("CumSum", |s| running(s, Reduction::Sum)),
    single("CumProd", |s| running(s, Reduction::Prod)),
    arithmetic("Softmax", |s| by_rows(s, |x| Ok(x.softmax(false)))),
    arithmetic("LogSoftmax", |s| by_rows(s, |x| Ok(x.softmax(true)))),
    single("Hardmax", |s| {
        by_rows(s, |x| {
            let last = x.axis(-1)?;
            let chosen = position(x, Reduction::Max, last).expand(&[last]);
            Ok(chosen.eq(x.site.iota(x.dim(last))).cast(x.dtype()))
        })
    }),
];

/// `x` as floats that are wide enough to sum.
fn real(x: Term) -> Term {
    if x.dtype().is_integer() { x.cast(DType::F64) } else { x.widened() }
}

fn reduce<'a>(s: NodeSite<'a>, f: impl FnOnce(Term<'a>, &[usize]) -> Term<'a>) -> Result<Term<'a>> {
    let (x, rank, keeps) = (s.input(0), s.input(0).rank()?, s.attr_or("keepdims", true)?);
    if keeps {
        s.promise_rank(rank);
    }
    let mut axes = s.axes(1, rank)?.unwrap_or_default();
    if axes.is_empty() && !s.attr_or("noop_with_empty_axes", false)? {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    let result = f(x, &axes).cast(x.dtype());
    Ok(if keeps { result.expand(&axes) } else { result })
}

pub fn position(x: Term, op: Reduction, axis: usize) -> Term {
    x.ranked_prim(Prim::ArgReduce { op, axis, dtype: DType::I64 }, &[])
}

fn best(s: NodeSite, op: Reduction) -> Result<Term> {
    let (x, axis) = (s.input(0), s.axis(s.input(0), 0)?);
    let found = match s.attr_or("select_last_index", false)? {
        true => x.dim(axis) - 1 - position(x.reverse(axis), op, axis),
        false => position(x, op, axis),
    };
    Ok(if s.attr_or("keepdims", true)? { found.expand(&[axis]) } else { found })
}

fn running(s: NodeSite, op: Reduction) -> Result<Term> {
    let x = s.input(0);
    s.promised.replace(x.known_shape());
    let (exclusive, reverse) = (s.attr_or("exclusive", false)?, s.attr_or("reverse", false)?);
    Ok(x.cumulative(op, x.axis(s.input(1).known_int()?)?, exclusive, reverse))
}

/// Applies `f`, which works along the last axis. Before opset 13 a row had all axes from `axis` on.
fn by_rows(s: NodeSite, f: fn(Term) -> Result<Term>) -> Result<Term> {
    let (x, is_old) = (s.input(0), s.node.opset < 13);
    let (axis, last) = (s.axis(x, if is_old { 1 } else { -1 })?, x.axis(-1)?);
    if is_old && axis != last {
        return Ok(f(matrix(x, axis)?)?.reshape(&x.dims()?));
    }
    Ok(f(x.move_axis(axis, last))?.move_axis(last, axis))
}
