//! The reverse rule of each routine, in terms of the routines, so that it has derivatives too.
//!
//! Cholesky's and the eigenvalues' rules take the matrix to be self-adjoint, and leave it to the
//! front to say how a cotangent is shared between the two triangles.

use anabranch_ir::{Combine, Indexing};
use anabranch_tensor::Result;

use super::{
    Factoring, Routine, apply, diagonal_matrix, heights, identity_like, lower_half, shifted,
    single, size, substitute,
};
use crate::Kernel;
use crate::formula::Term;
use crate::kernel::Cotangents;

pub fn pullback<'a>(
    Factoring { routine, damped }: Factoring,
    args: &[Term<'a>],
    y: &[Term<'a>],
    dy: &[Option<Term<'a>>],
) -> Result<Cotangents<'a>> {
    let (a, given) = (args[0], |i: usize| dy[i].unwrap_or_else(|| y[i].zeros_like()));
    let with_vectors = |routine| Kernel::Matrices(Factoring { routine, damped }).apply(&[a]);
    let thin = Routine::Svd { vectors: true, full: false };
    let da = match routine {
        Routine::Solve { .. } | Routine::Substitute { .. } => {
            return solve(routine, a, y[0], given(0));
        }
        Routine::Tridiagonal => return tridiagonal(args, y[0], given(0)),
        Routine::Lu => lu(y[0], y[2], given(0))?,
        Routine::Cholesky => {
            let middle = lower_half(y[0].adjoint().matmul(given(0)))?;
            let right = substitute(y[0], middle.adjoint(), true, true).adjoint();
            substitute(y[0], right, true, true)
        }
        Routine::Determinant => each(given(0))? * single(Routine::Cofactors, &[a]).conj(),
        Routine::LogDeterminant => {
            let turn =
                dy[0].filter(|_| a.dtype().is_complex()).map(|ds| imaginary(y[0].conj() * ds));
            let weight = turn.into_iter().fold(given(1).cast(a.dtype()), |log, turn| log + turn);
            each(weight)? * inverse_adjoint(a)?
        }
        Routine::Cofactors => {
            let (cofactors, inverse, dc) = (y[0].conj(), inverse_adjoint(a)?, given(0));
            let last = a.axis(-1)?;
            let turned = cofactors.matmul(dc.move_axis(last, last - 1)).matmul(inverse);
            each((cofactors * dc).sum(&[last - 1, last]))? * inverse - turned
        }
        Routine::Qr { .. } => qr(a, [y[0], y[1]], [given(0), given(1)])?,
        Routine::Eigen { vectors } => {
            let v = if vectors { y[1] } else { with_vectors(Routine::Eigen { vectors: true })?[1] };
            let mut middle = diagonal_matrix(given(0).cast(a.dtype()))?;
            if let Some(&Some(dv)) = dy.get(1) {
                middle =
                    middle + inverse_gaps(y[0], damped)?.cast(a.dtype()) * v.adjoint().matmul(dv);
            }
            v.matmul(middle).matmul(v.adjoint())
        }
        Routine::Svd { vectors: true, full } if dy[1].or(dy[2]).is_some() => {
            if full {
                let [rows, columns] = size(a)?;
                rows.eq(columns).require("only thin singular vectors have a derivative", &[])?;
            }
            svd([y[0], y[1], y[2]], [given(0), given(1), given(2)], damped)?
        }
        Routine::Svd { vectors: true, full: false } => singular_values(y, given(0))?,
        Routine::Svd { .. } => singular_values(&with_vectors(thin)?, given(0))?,
        Routine::PseudoInverse => {
            let da = pseudo_inverse(a, y[0], given(0));
            match dy[1] {
                Some(ds) => da + singular_values(&with_vectors(thin)?, ds)?,
                None => da,
            }
        }
        Routine::SquareRoot => square_root(y[0], given(0))?,
    };
    Ok(vec![Some(da)])
}

/// A number for each matrix, shaped to scale it.
fn each(numbers: Term) -> Result<Term> {
    Ok(numbers.expand_to(numbers.rank()? + 2))
}

/// `z` without its real part.
fn imaginary(z: Term) -> Term {
    (z - z.conj()) / 2
}

fn inverse_adjoint(a: Term) -> Result<Term> {
    Ok(single(Routine::Solve { adjoint: true }, &[a, identity_like(a)?]))
}

/// `x` times the inverse adjoint of an upper triangle.
fn over_adjoint<'a>(x: Term<'a>, upper: Term<'a>) -> Term<'a> {
    substitute(upper, x.adjoint(), false, false).adjoint()
}

fn solve<'a>(routine: Routine, a: Term<'a>, x: Term<'a>, dx: Term<'a>) -> Result<Cotangents<'a>> {
    let mut backward = routine;
    let (Routine::Solve { adjoint } | Routine::Substitute { adjoint, .. }) = &mut backward else {
        return Ok(vec![]);
    };
    let was_adjoint = std::mem::replace(adjoint, !*adjoint);
    let db = single(backward, &[a, dx]);
    let mut da = -if was_adjoint { x.matmul(db.adjoint()) } else { db.matmul(x.adjoint()) };
    if let Routine::Substitute { lower, unit, .. } = routine {
        let depths = if lower { -heights(size(a)?) } else { heights(size(a)?) };
        da = da.only_where(depths.ge(i64::from(unit)));
    }
    Ok(vec![Some(da), Some(db)])
}

fn tridiagonal<'a>(args: &[Term<'a>], x: Term<'a>, dx: Term<'a>) -> Result<Cotangents<'a>> {
    let (x, rows, [lower, main, upper]) =
        (x.conj(), x.axis(-2)?, [0, 1, 2].map(|i| args[i].conj()));
    let adjoint = [shifted(upper, rows, -1)?, main, shifted(lower, rows, 1)?, dx];
    let db = apply(Routine::Tridiagonal, &adjoint)?[0];
    let neighbours = [shifted(x, rows, -1)?, x, shifted(x, rows, 1)?];
    Ok(neighbours.map(|x| -(db * x).sum(&[rows + 1])).into_iter().chain([db]).map(Some).collect())
}

/// Both triangles are made square with ones on the diagonal, so that one formula serves any shape.
fn lu<'a>(factors: Term<'a>, order: Term<'a>, dlu: Term<'a>) -> Result<Term<'a>> {
    let (site, rows, [m, n]) = (factors.site, factors.axis(-2)?, size(factors)?);
    let (least, above) = (m.min(n), heights([m, n]).ge(0));
    let lower = factors.only_where(!above).slice(rows + 1, 0, least);
    let lower = lower.pad_axis(rows + 1, [site.int(0), m - least])?;
    let lower = lower + identity_like(lower)?;
    let upper = factors.only_where(above).slice(rows, 0, least);
    let upper = upper.pad_axis(rows, [site.int(0), n - least])?;
    let upper = upper + identity_like(upper)?.only_where(site.iota(n).ge(least));
    let middle = above.select(dlu.matmul(upper.adjoint()), lower.adjoint().matmul(dlu));
    let reordered = substitute(lower, over_adjoint(middle, upper), true, true);
    let by_rows = Indexing { axis: rows, batch_dims: rows, lenient: false };
    Ok(factors.zeros_like().scatter_by(by_rows, order, reordered, Combine::Add))
}

/// The columns past the square part of a wide matrix are just multiplied by `q`.
fn qr<'a>(a: Term<'a>, [q, r]: [Term<'a>; 2], [dq, dr]: [Term<'a>; 2]) -> Result<Term<'a>> {
    let (last, [least, columns]) = (a.axis(-1)?, size(r)?);
    least.le(columns).require("only a thin QR factorisation has a derivative", &[])?;
    let split = |x: Term<'a>| [x.slice(last, 0, least), x.slice(last, least, columns - least)];
    let ([_, rest], [square, _], [d_square, d_rest]) = (split(a), split(r), split(dr));
    let dq = dq + rest.matmul(d_rest.adjoint());
    let half = lower_half(square.matmul(d_square.adjoint()) - dq.adjoint().matmul(q))?;
    let first = over_adjoint(dq + q.matmul(half + half.adjoint()), square);
    Ok(a.site.concat(&[first, q.matmul(d_rest)], last))
}

fn reciprocal(x: Term, damped: bool) -> Term {
    if damped { x / (x * x + 1e-20) } else { 1 / x }
}

/// `1 / (values[j] - values[i])` at row `i` and column `j`, and zero on the diagonal.
fn inverse_gaps(values: Term, damped: bool) -> Result<Term> {
    let last = values.axis(-1)?;
    let gaps = values.expand(&[last]) - values.expand(&[last + 1]);
    let is_diagonal = heights(size(gaps)?).eq(0);
    Ok(reciprocal(is_diagonal.select(1, gaps), damped).only_where(!is_diagonal))
}

fn singular_values<'a>(svd: &[Term<'a>], ds: Term<'a>) -> Result<Term<'a>> {
    Ok((svd[1] * ds.cast(svd[1].dtype()).expand(&[ds.axis(-1)?])).matmul(svd[2]))
}

fn svd<'a>(
    [s, u, vh]: [Term<'a>; 3],
    [ds, du, dvh]: [Term<'a>; 3],
    damped: bool,
) -> Result<Term<'a>> {
    let (dtype, last) = (u.dtype(), s.axis(-1)?);
    let [by_column, by_row] = [last, last + 1].map(|axis| s.expand(&[axis]));
    // The plain product of sums and differences would overflow on a badly scaled matrix.
    let [of_u, of_v] = match damped {
        true => [by_column, by_row].map(|s_at| inverse_gaps(s * s, true).map(|gaps| gaps * s_at)),
        false => [by_column, by_row].map(|s_at| {
            let sums = heights([s.dim(last); 2]).eq(0).select(1, by_column + by_row);
            inverse_gaps(s, false).map(|gaps| gaps * (s_at / sums))
        }),
    };
    let (udu, vdv) = (u.adjoint().matmul(du), vh.matmul(dvh.adjoint()));
    let inverse = reciprocal(s.eq(0).select(1, s), damped).only_where(s.ne(0)).cast(dtype);
    let mut middle = diagonal_matrix(ds.cast(dtype))?
        + of_u?.cast(dtype) * (udu - udu.adjoint())
        + of_v?.cast(dtype) * (vdv - vdv.adjoint());
    if dtype.is_complex() {
        middle = middle + imaginary(udu) * diagonal_matrix(inverse)?;
    }
    // A square factor leaves nothing outside its columns but rounding errors.
    let is_square = |x: Term<'a>| size(x).map(|[rows, columns]| rows.is(columns));
    let mut left = u.matmul(middle);
    if !is_square(u)? {
        left = left + (du - u.matmul(udu)) * inverse.expand(&[last]);
    }
    let mut da = left.matmul(vh);
    if !is_square(vh)? {
        da = da + (u * inverse.expand(&[last])).matmul(dvh - vdv.adjoint().matmul(vh));
    }
    Ok(da)
}

/// It holds wherever the rank stays the same, and so also where two singular values meet.
fn pseudo_inverse<'a>(a: Term<'a>, x: Term<'a>, dx: Term<'a>) -> Term<'a> {
    let (xh, dxh) = (x.adjoint(), dx.adjoint());
    let (left, right) = (dxh.matmul(x).matmul(xh), xh.matmul(x.matmul(dxh)));
    (left - a.matmul(x.matmul(left))) + (right - right.matmul(x).matmul(a))
        - xh.matmul(dx).matmul(xh)
}

/// Solves `adjoint(x) da + da adjoint(x) = dx`, as one system with an unknown for each element.
fn square_root<'a>(x: Term<'a>, dx: Term<'a>) -> Result<Term<'a>> {
    let (site, rows, dims) = (x.site, x.axis(-2)?, x.dims()?);
    let (batch, count, eye) = (&dims[..rows], dims[rows] * dims[rows], identity_like(x)?);
    let left = x.adjoint().expand(&[rows + 1, rows + 3]) * eye.expand(&[0, 2]);
    let right = eye.expand(&[1, 3]) * x.conj().expand(&[rows, rows + 2]);
    let system = (left + right).reshape(&[batch, &[count, count]].concat());
    let column = dx.reshape(&[batch, &[count, site.int(1)]].concat());
    Ok(single(Routine::Solve { adjoint: false }, &[system, column]).reshape(&dims))
}
