//! Solving and factorising stacks of matrices.

use anabranch_library::Kernel;
use anabranch_library::matrices::{
    self, Factoring, Routine, SINGULAR, cholesky, heights, identity_like, lower_half, shifted,
    size, solve, substitute,
};
use anabranch_tensor::{DType, Result, ensure};

use crate::formula::{NodeSite, Term, several, single, unary};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MatrixInverse", |s| solve(s.input(0), identity_like(s.input(0))?, s.attr("adjoint")?)),
    single("MatrixSolve", |s| solve(s.input(0), s.input(1), s.attr("adjoint")?)),
    single("MatrixTriangularSolve", |s| {
        Ok(substitute(s.input(0), s.input(1), s.attr("lower")?, s.attr("adjoint")?))
    }),
    single("MatrixSolveLs", least_squares),
    unary("Cholesky", cholesky),
    unary("MatrixDeterminant", |a| matrices::single(Routine::Determinant, &[a])),
    several("LogMatrixDeterminant", |s| {
        let parts = matrices::apply(Routine::LogDeterminant, &[s.input(0)])?;
        Ok(vec![parts[0].stop_gradient(), parts[1].cast(s.input(0).dtype())])
    }),
    unary("MatrixSquareRoot", |a| matrices::single(Routine::SquareRoot, &[a])),
    several("Lu", lu),
    several("Qr", |s| {
        matrices::apply(Routine::Qr { full: s.attr("full_matrices")? }, &[s.input(0)])
    }),
    several("SelfAdjointEigV2", eigen),
    several("Svd", svd),
    single("TridiagonalMatMul", tridiagonal_product),
    single("TridiagonalSolve", tridiagonal_solve),
];

fn lu(s: NodeSite) -> Result<Vec<Term>> {
    let (parts, [rows, columns]) =
        (matrices::apply(Routine::Lu, &[s.input(0)])?, size(s.input(0))?);
    rows.eq(columns).require("the matrix must be square", &[rows, columns])?;
    (parts[0].ne(0) | heights([rows, columns]).ne(0)).require(SINGULAR, &[])?;
    Ok(vec![parts[0], parts[2].cast(s.attr("output_idx_type")?)])
}

/// By the normal equations if `fast`, and otherwise by the pseudo-inverse, without the penalty.
fn least_squares<'a>(s: NodeSite<'a>) -> Result<Term<'a>> {
    let [a, b, penalty] = s.inputs();
    if !s.attr::<bool>("fast")? {
        let (real, [rows, columns]) = (a.dtype().real(), size(a)?);
        let epsilon = if real == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let cutoff = rows.min(columns).cast(real) * epsilon;
        return Ok(matrices::single(Routine::PseudoInverse, &[a, cutoff]).matmul(b));
    }
    let normal = |gram: Term<'a>, rhs| {
        let factor = cholesky(gram + penalty.cast(a.dtype()) * identity_like(gram)?);
        factor
            .eq(factor)
            .require("the matrix is rank deficient; give a penalty, or fast=False", &[])?;
        Ok(substitute(factor, substitute(factor, rhs, true, false), true, true))
    };
    if a.known_dim(a.axis(-2)?)? >= a.known_dim(a.axis(-1)?)? {
        normal(a.adjoint().matmul(a), a.adjoint().matmul(b))
    } else {
        Ok(a.adjoint().matmul(normal(a.matmul(a.adjoint()), b)?))
    }
}

/// The values in the matrix's dtype, and `count` sets of vectors, which are empty if not asked for.
fn spectrum(routine: Routine, a: Term, count: usize) -> Result<Vec<Term>> {
    let mut parts = Kernel::Matrices(Factoring { routine, damped: true }).apply(&[a])?;
    parts[0] = parts[0].cast(a.dtype());
    parts.resize(1 + count, a.site.zeros(a.dtype(), &[a.site.int(0)]));
    Ok(parts)
}

fn eigen(s: NodeSite) -> Result<Vec<Term>> {
    let a = s.input(0);
    let folded = a.with_gradient(&[a], |da| vec![s.attempt(|| lower_half(da + da.adjoint()))]);
    spectrum(Routine::Eigen { vectors: s.attr("compute_v")? }, folded, 1)
}

fn svd(s: NodeSite) -> Result<Vec<Term>> {
    let (vectors, full) = (s.attr("compute_uv")?, s.attr("full_matrices")?);
    let mut parts = spectrum(Routine::Svd { vectors, full }, s.input(0), 2)?;
    if vectors {
        parts[2] = parts[2].adjoint();
    }
    Ok(parts)
}

/// The diagonals come from the upper to the lower, each as long as the main one.
fn tridiagonal_product(s: NodeSite) -> Result<Term> {
    let (x, rows) = (s.input(3), s.input(3).axis(-2)?);
    let mut dims = x.known_dims()?;
    (dims[rows], dims[rows + 1]) = (Some(1), dims[rows]);
    let [upper, main, lower] = s
        .inputs()
        .map(|diagonal| diagonal.expect(dims.iter().copied().collect()).move_axis(rows, rows + 1));
    Ok(upper * shifted(x, rows, 1)? + main * x + lower * shifted(x, rows, -1)?)
}

fn tridiagonal_solve(s: NodeSite) -> Result<Term> {
    let perturbs = s.attr::<bool>("perturb_singular")?;
    ensure!(!perturbs, Unimplemented, "perturb_singular is not supported");
    let ([diagonals, b], axis) = (s.inputs(), s.input(0).axis(-2)?);
    diagonals.dim(axis).eq(3).require("there must be three diagonals", &[diagonals.shape()])?;
    let [upper, main, lower] = [0, 1, 2].map(|at| diagonals.at(axis, s.int(at)));
    Ok(matrices::single(Routine::Tridiagonal, &[lower, main, upper, b]))
}
