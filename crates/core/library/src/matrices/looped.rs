//! Elimination on real matrices of any size, as a loop of primitives with a trip for each column. It
//! makes the same choices of pivot as the kernels.

use anabranch_ir::{Indexing, Prim, Reduction};
use anabranch_tensor::{DType, Result};

use super::{Routine, heights, size};
use crate::formula::Term;

/// Each operand is a stack of matrices, `[count, rows, columns]`, and so is each result's first axis.
pub fn in_loops<'a>(routine: Routine, args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
    let turned = |adjoint: bool| if adjoint { args[0].adjoint() } else { args[0] };
    Ok(Some(match routine {
        Routine::Cholesky => vec![cholesky(args[0])?],
        Routine::Substitute { lower, adjoint, unit } => {
            vec![substitute(turned(adjoint), lower != adjoint, unit, args[1])?]
        }
        Routine::Lu => lu(args[0])?.into(),
        Routine::Solve { adjoint } => {
            let [factors, _, order] = lu(turned(adjoint))?;
            let half = substitute(factors, true, true, rows_at(args[1], order))?;
            let is_singular = diagonal(factors).eq(0).reduce(Reduction::Max, &[1]);
            vec![substitute(factors, false, false, half)?, is_singular]
        }
        Routine::Determinant | Routine::LogDeterminant => {
            let [factors, exchanges, _] = lu(args[0])?;
            let (pivots, s) = (diagonal(factors), factors.site);
            let signed = exchanges.index().eq(s.iota(exchanges.dim(1))).select(pivots, -pivots);
            match routine {
                Routine::Determinant => vec![signed.reduce(Reduction::Prod, &[1])],
                _ => vec![
                    signed.sign().reduce(Reduction::Prod, &[1]) + 0.0,
                    pivots.abs().log().sum(&[1]),
                ],
            }
        }
        _ => return Ok(None),
    }))
}

fn diagonal(x: Term) -> Term {
    let n = x.dim(1);
    x.reshape(&[x.dim(0), n * n]).gather(1, x.site.iota(n) * (n + 1))
}

fn rows_at<'a>(x: Term<'a>, rows: Term<'a>) -> Term<'a> {
    x.gather_by(Indexing { axis: 1, batch_dims: 1, lenient: false }, rows)
}

/// Row and column numbers, which broadcast against the matrices.
fn places(x: Term<'_>) -> [Term<'_>; 2] {
    [x.site.iota(x.dim(1)).expand(&[1]), x.site.iota(x.dim(2))]
}

/// One row (axis 1) or column of each matrix, with that axis kept.
fn line<'a>(x: Term<'a>, axis: usize, k: Term<'a>) -> Term<'a> {
    x.slice(axis, k, x.site.int(1))
}

fn cholesky(a: Term) -> Result<Term> {
    let ([i, j], s, n) = (places(a), a.site, a.dim(1));
    let factor = s.repeat(n, &[a], &|k, a| {
        let column = line(a[0], 2, k);
        let root = line(column, 1, k).sqrt();
        let l = i.eq(k).select(root, column / root);
        vec![j.eq(k).select(l, j.gt(k).select(a[0] - l * l.adjoint(), a[0]))]
    })?[0];
    // An earlier pivot that is not positive has spoilt the last.
    let is_positive = line(line(factor, 1, n - 1), 2, n - 1).gt(0);
    let factor = is_positive.select(factor, s.number(a.dtype(), f64::NAN));
    Ok(factor.only_where(heights(size(a)?).le(0)))
}

fn substitute<'a>(a: Term<'a>, lower: bool, unit: bool, b: Term<'a>) -> Result<Term<'a>> {
    let ([i, _], n) = (places(a), a.dim(1));
    let solution = a.site.repeat(n, &[b], &|step, x| {
        let k = if lower { step } else { n - 1 - step };
        let (column, rest) = (line(a, 2, k), line(x[0], 1, k));
        let known = if unit { rest } else { rest / line(column, 1, k) };
        let is_open = if lower { i.gt(k) } else { i.lt(k) };
        vec![i.eq(k).select(known, is_open.select(x[0] - column * known, x[0]))]
    })?;
    Ok(solution[0])
}

fn lu(a: Term<'_>) -> Result<[Term<'_>; 3]> {
    let ([i, j], s, steps) = (places(a), a.site, a.dim(1).min(a.dim(2)));
    let numbers = |len| s.iota_of(DType::I32, len);
    let inits = [steps, a.dim(1)].map(|len| numbers(len).broadcast(&[a.dim(0), len]));
    let results = s.repeat(steps, &[a, inits[0], inits[1]], &|k, carries| {
        let (own, rows) = (k.cast(DType::I32), numbers(a.dim(1)));
        let sizes = i.lt(k).select(-1, line(carries[0], 2, k).abs());
        let greatest = Prim::ArgReduce { op: Reduction::Max, axis: 1, dtype: DType::I32 };
        let best = s.prim(greatest, &[sizes]).max(own);
        let rows = rows.eq(own).select(best, rows.eq(best).select(own, rows));
        let a = rows_at(carries[0], rows);
        let (column, row) = (line(a, 2, k), line(a, 1, k));
        let pivot = line(row, 2, k);
        let l = column / pivot.eq(0).select(1, pivot);
        let below = j.eq(k).select(l, j.gt(k).select(a - l * row, a));
        let exchanges = numbers(steps).eq(own).select(best, carries[1]);
        vec![i.gt(k).select(below, a), exchanges, rows_at(carries[2], rows)]
    })?;
    Ok([results[0], results[1], results[2]])
}
