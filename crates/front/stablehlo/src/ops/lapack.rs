//! The routines of LAPACK that JAX calls on a CPU. An option is LAPACK's letter, and the last
//! result of most is its status.

use anabranch_library::formula::Term;
use anabranch_library::matrices::{self, Routine};
use anabranch_tensor::{DType, Result};

use super::Rule::{self, Several};
use super::products::{Triangular, cholesky};
use super::{Call, Terms};

/// The rule for a name such as `lapack_sgetrf_ffi`, whose eighth letter is the dtype.
pub(super) fn find(target: &str) -> Option<Rule> {
    Some(Several(match target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.get(1..)? {
        "potrf" => factor,
        "trsm" => substitute,
        "getrf" => lu,
        "syevd" | "heevd" => eigen,
        "gesdd" => svd,
        "gtsv" => tridiagonal,
        _ => return None,
    }))
}

fn is(c: Call, option: &str, letter: u8) -> Result<bool> {
    Ok(c.op.option(option)? == i64::from(letter))
}

/// JAX turns a failure into NaN, which the library's routines give by themselves.
fn with_status(mut results: Terms) -> Result<Terms> {
    let first: Term = results[0];
    results.push(first.site.zeros(DType::I32, &first.dims()?[..first.axis(-2)?]));
    Ok(results)
}

/// The other triangle stays as it is.
fn factor<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let ([a], lower) = (c.args()?, is(c, "uplo", b'L')?);
    let heights = matrices::heights(matrices::size(a)?);
    let stays = if lower { heights.gt(0) } else { heights.lt(0) };
    with_status(vec![stays.select(a, cholesky(a, lower))])
}

fn substitute<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let [a, b] = c.args()?;
    let system = Triangular {
        on_left: is(c, "side", b'L')?,
        lower: is(c, "uplo", b'L')?,
        unit: is(c, "diag", b'U')?,
        transposes: !is(c, "trans_x", b'N')?,
        conjugates: is(c, "trans_x", b'C')?,
    };
    // Older exports pass a factor, and later operands of symbolic ones are the results' shapes.
    let scale = c.args.get(2).filter(|it| it.dtype() == b.dtype());
    Ok(vec![system.solve(a, scale.map_or(b, |&scale| b * scale))])
}

fn lu<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let results = matrices::apply(Routine::Lu, &c.args::<1>()?)?;
    with_status(vec![results[0], results[1].cast(DType::I32) + 1])
}

fn eigen<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let [a] = c.args()?;
    let a = if is(c, "uplo", b'L')? { a } else { a.adjoint() };
    let results = matrices::apply(Routine::Eigen { vectors: true }, &[a])?;
    with_status(vec![results[1], results[0].cast(a.dtype().real())])
}

/// Without vectors, their results are there but unused.
fn svd<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let ([a], vectors) = (c.args()?, !is(c, "mode", b'N')?);
    let results = matrices::apply(Routine::Svd { vectors, full: is(c, "mode", b'A')? }, &[a])?;
    let [u, v] = if vectors { [results[1], results[2]] } else { [a; 2] };
    with_status(vec![a, results[0].cast(a.dtype().real()), u, v])
}

fn tridiagonal<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let args @ [below, main, above, _] = c.args()?;
    let solved = with_status(vec![matrices::single(Routine::Tridiagonal, &args)])?;
    Ok([vec![below, main, above], solved].concat())
}
