//! Solving and factorising stacks of matrices, whose leading axes broadcast.
//!
//! No routine fails on a singular matrix, or one that is not finite: the results hold infinities
//! or NaN, as JAX's do. A front whose reference fails adds that check.

mod derivatives;
mod kernel;
mod looped;
mod unrolled;

pub use anabranch_numerics::matrices::Routine;
use anabranch_tensor::Result;
pub use kernel::Factoring;

use crate::Kernel;
use crate::formula::Term;

/// The routine's outputs.
pub fn apply<'a>(routine: Routine, args: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    Kernel::Matrices(Factoring { routine, damped: false }).apply(args)
}

/// The routine's first output.
pub fn single<'a>(routine: Routine, args: &[Term<'a>]) -> Term<'a> {
    args[0].site.attempt(|| Ok(apply(routine, args)?[0]))
}

pub const SINGULAR: &str = "the matrix is not invertible";

/// Solves with `a`, or with its adjoint, and fails if that is singular.
pub fn solve<'a>(a: Term<'a>, b: Term<'a>, adjoint: bool) -> Result<Term<'a>> {
    let results = apply(Routine::Solve { adjoint }, &[a, b])?;
    (!results[1]).require(SINGULAR, &[])?;
    Ok(results[0])
}

/// The lower factor of a self-adjoint matrix, of which it reads the lower triangle.
pub fn cholesky(a: Term) -> Term {
    single(Routine::Cholesky, &[taken_as_self_adjoint(a)])
}

/// Solves with one triangle of `a`, or with the adjoint of that.
pub fn substitute<'a>(a: Term<'a>, b: Term<'a>, lower: bool, adjoint: bool) -> Term<'a> {
    single(Routine::Substitute { lower, adjoint, unit: false }, &[a, b])
}

/// The rows and columns of each matrix.
pub fn size(x: Term) -> Result<[Term; 2]> {
    Ok([x.dim(x.axis(-2)?), x.dim(x.axis(-1)?)])
}

/// For each element of a matrix, how far it lies above the diagonal.
pub fn heights<'a>([rows, columns]: [Term<'a>; 2]) -> Term<'a> {
    rows.site.iota(columns) - rows.site.iota(rows).expand(&[1])
}

/// Ones on the diagonal of one matrix like those of `x`.
pub fn identity_like(x: Term) -> Result<Term> {
    Ok(heights(size(x)?).eq(0).cast(x.dtype()))
}

/// Square matrices with these diagonals.
pub fn diagonal_matrix(values: Term) -> Result<Term> {
    let last = values.axis(-1)?;
    Ok(values.expand(&[last]).only_where(heights([values.dim(last); 2]).eq(0)))
}

/// `x` with its diagonal halved and nothing above that.
pub fn lower_half(x: Term) -> Result<Term> {
    let heights = heights(size(x)?);
    Ok(heights.eq(0).select(x / 2, x.only_where(heights.lt(0))))
}

/// `x`, for a routine that reads one triangle, with the derivative that it has among self-adjoint
/// matrices.
pub fn taken_as_self_adjoint(x: Term) -> Term {
    x.with_gradient(&[x], |dx| vec![(dx + dx.adjoint()) / 2])
}

/// `x` with the entries along `axis` taken from `step` (1 or -1) further on, and zero at the edge.
pub fn shifted(x: Term, axis: usize, step: i64) -> Result<Term> {
    Ok(x.pad_axis(axis, [x.site.int(1); 2])?.slice(axis, 1 + step, x.dim(axis)))
}
