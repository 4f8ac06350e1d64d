//! Solving and factorising stacks of matrices.

mod dense;
mod tridiagonal;

use anabranch_tensor::{
    Complex64, DType, Dim, Dims, Result, Shape, Tensor, bail, broadcast_dims, ensure, memory,
};

use dense::{Matrix, Scalar};

use super::diagonal::{matrix_size, offsets};
use crate::Kernel;
use crate::elements::{broadcast, cast};
use crate::formula::{Site, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MatrixInverse", |s| {
        let x = s.input(0);
        Ok(s.apply_sibling("MatrixSolve", &[x, eye(x)?.broadcast_as(x.shape())]))
    }),
    single("MatrixSolve", |s| solve(s, Routine::Solve { adjoint: s.attr("adjoint")? })),
    single("MatrixTriangularSolve", |s| {
        solve(s, Routine::Substitute { lower: s.attr("lower")?, adjoint: s.attr("adjoint")? })
    }),
    single("MatrixSolveLs", least_squares),
    single("Cholesky", cholesky),
    single("MatrixDeterminant", |s| {
        Ok(s.call(Routine::Determinant.kernel(s, 1)?.pullback(|b, call| {
            call.by(b, |s, y, dy| Ok(vec![Some(by_inverse(s.input(0), dy[0] * y[0])?)]))
        })))
    }),
    several("LogMatrixDeterminant", |s| {
        s.kernel(Routine::LogDeterminant.kernel(s, 1)?.pullback(|b, call| {
            call.by(b, |s, _, dy| Ok(vec![Some(by_inverse(s.input(0), dy[1])?)]))
        }))
    }),
    several("Lu", |s| s.kernel(Routine::Lu.kernel(s, 1)?)),
    several("Qr", qr),
    several("SelfAdjointEigV2", eigen),
    several("Svd", svd),
    single("TridiagonalMatMul", tridiagonal::multiply),
    single("TridiagonalSolve", tridiagonal::solve),
];

#[derive(Clone, Copy)]
enum Routine {
    Solve { adjoint: bool },
    Substitute { lower: bool, adjoint: bool },
    Cholesky,
    Determinant,
    LogDeterminant,
    Lu,
    Qr { full: bool },
    Eigen { vectors: bool },
    Svd { vectors: bool, full: bool },
}

impl Routine {
    /// The dimensions of each output for one matrix, or `None` for an output that is not wanted.
    /// The last input has the size `[m, n]`.
    fn dims(self, [m, n]: [Dim; 2]) -> Vec<Option<Vec<Dim>>> {
        let least = m.zip(n).map(|(m, n)| m.min(n));
        let width = |full: bool, all: Dim| if full { all } else { least };
        match self {
            Self::Solve { .. } | Self::Substitute { .. } | Self::Cholesky => vec![Some(vec![m, n])],
            Self::Determinant => vec![Some(vec![])],
            Self::LogDeterminant => vec![Some(vec![]); 2],
            Self::Lu => vec![Some(vec![m, n]), Some(vec![m])],
            Self::Qr { full } => vec![Some(vec![m, width(full, m)]), Some(vec![width(full, m), n])],
            Self::Eigen { vectors } => vec![Some(vec![m]), vectors.then(|| vec![m, n])],
            Self::Svd { vectors, full } => {
                vec![
                    Some(vec![least]),
                    vectors.then(|| vec![m, width(full, m)]),
                    vectors.then(|| vec![n, width(full, n)]),
                ]
            }
        }
    }

    /// The elements of each output. `b` is the last input, which may be `a` again.
    fn run<T: Scalar>(self, a: Matrix<T>, b: Matrix<T>) -> Result<Vec<Vec<T>>> {
        let square = a.rows == a.columns || matches!(self, Self::Qr { .. } | Self::Svd { .. });
        ensure!(square && a.rows == b.rows, "expected a square matrix and as many rows beside it");
        let reals = |values: Vec<f64>| values.into_iter().map(T::real).collect();
        let sign = |is_odd: bool| T::real(if is_odd { -1.0 } else { 1.0 });
        Ok(match self {
            Self::Solve { adjoint } => {
                vec![if adjoint { a.adjoint() } else { a }.lu().solve(&b)?.elements]
            }
            Self::Substitute { lower, adjoint } => {
                vec![
                    if adjoint { a.adjoint() } else { a }
                        .substitute(b, lower != adjoint, false)
                        .elements,
                ]
            }
            Self::Cholesky => vec![a.cholesky().elements],
            Self::Determinant => {
                let lu = a.lu();
                vec![vec![lu.pivots().fold(sign(lu.is_odd), |product, pivot| product * pivot)]]
            }
            Self::LogDeterminant => {
                let lu = a.lu();
                let unit =
                    |pivot: T| if pivot.is_zero() { pivot } else { pivot / T::real(pivot.abs()) };
                let phase = lu.pivots().fold(sign(lu.is_odd), |phase, pivot| phase * unit(pivot));
                vec![vec![phase], vec![T::real(lu.pivots().map(|pivot| pivot.abs().ln()).sum())]]
            }
            Self::Lu => {
                let lu = a.lu();
                lu.check_invertible()?;
                vec![
                    lu.factors.elements,
                    lu.order.into_iter().map(|row| T::real(row as f64)).collect(),
                ]
            }
            Self::Qr { full } => {
                a.qr(if full { b.rows } else { b.rows.min(b.columns) }).map(|m| m.elements).into()
            }
            Self::Eigen { .. } => {
                let (values, vectors) = a.eigen();
                vec![reals(values), vectors.elements]
            }
            Self::Svd { full, .. } => {
                let (values, u, v) = a.svd(full);
                vec![reals(values), u.elements, v.elements]
            }
        })
    }

    /// Runs on each matrix of the stacks `a` and `b`, whose batch axes broadcast.
    fn run_all<T: Scalar>(self, a: &Tensor, b: &Tensor) -> Result<Vec<Tensor>> {
        let (Some((a_batch, &a_size)), Some((b_batch, &b_size))) =
            (a.dims().split_last_chunk(), b.dims().split_last_chunk())
        else {
            bail!("expected matrices, got shapes {} and {}", a.shape(), b.shape())
        };
        let batch = broadcast_dims(a_batch, b_batch)?;
        let spread = |x: &Tensor, size: [usize; 2]| {
            broadcast(&cast(x, T::DTYPE)?, &[&batch[..], &size].concat())
        };
        let (a, b) = (spread(a, a_size)?, spread(b, b_size)?);
        let nth = |x: &Tensor, [rows, columns]: [usize; 2], at: usize| -> Result<Matrix<T>> {
            Ok(Matrix {
                rows,
                columns,
                elements: x.data()?[at * rows * columns..][..rows * columns].to_vec(),
            })
        };
        let whole = |own: Vec<Dim>| {
            batch.iter().copied().chain(own.into_iter().flatten()).collect::<Dims>()
        };
        let dims: Vec<_> =
            self.dims(b_size.map(Some)).into_iter().map(|own| own.map(whole)).collect();
        let room = |dims: &Option<Dims>| {
            memory::with_capacity(dims.as_ref().map_or(0, |dims| dims.iter().product()))
        };
        let mut outputs = dims.iter().map(room).collect::<Result<Vec<Vec<T>>>>()?;
        for at in 0..batch.iter().product() {
            let results = self.run(nth(&a, a_size, at)?, nth(&b, b_size, at)?)?;
            outputs.iter_mut().zip(results).for_each(|(all, one)| all.extend(one));
        }
        let tensor = |(dims, all): (Option<Dims>, _)| {
            dims.map_or_else(|| Tensor::zeros(T::DTYPE, &[0]), |dims| Tensor::new(&dims, all))
        };
        dims.into_iter().zip(outputs).map(tensor).collect()
    }

    /// The kernel for a node with this many inputs.
    fn kernel(self, s: Site, inputs: usize) -> Result<Kernel> {
        let (a, b) = (s.input(0), s.input(inputs - 1));
        let (a_dims, b_dims) = (a.known_dims()?, b.known_dims()?);
        let (a_batch, b_batch) = (&a_dims[..a.axis(-2)?], &b_dims[..b.axis(-2)?]);
        let batch = if a_batch == b_batch {
            a_batch.to_vec()
        } else {
            vec![None; a_batch.len().max(b_batch.len())]
        };
        let shape = |own: Option<Vec<Dim>>| {
            own.map_or(Shape::fixed(&[0]), |own| [&batch[..], &own].concat().into_iter().collect())
        };
        let shapes =
            self.dims([b_dims[b_batch.len()], b_dims[b_batch.len() + 1]]).into_iter().map(shape);
        let dtypes: Vec<DType> =
            s.with(|cx| cx.output_types())?.iter().filter_map(|ty| ty.dtype()).collect();
        let kernel = Kernel::pure(move |args| {
            let run = if args[0].dtype().is_complex() {
                Self::run_all::<Complex64>
            } else {
                Self::run_all::<f64>
            };
            run(self, &args[0], &args[inputs - 1])?
                .iter()
                .zip(&dtypes)
                .map(|(output, &dtype)| cast(output, dtype))
                .collect()
        });
        Ok(kernel.shapes(shapes))
    }
}

/// For each element of the matrices of `x`, how far it lies above the diagonal.
fn height(x: Term) -> Result<Term> {
    matrix_size(x).map(|[rows, columns]| offsets(rows, columns))
}

fn eye(x: Term) -> Result<Term> {
    Ok(height(x)?.eq(0).cast(x.dtype()))
}

/// `x` with its diagonal halved and nothing above that.
fn lower_half(x: Term) -> Result<Term> {
    Ok(height(x)?.eq(0).select(x / 2, x.only_where(height(x)?.lt(0))))
}

fn substitute<'a>(triangle: Term<'a>, rhs: Term<'a>, lower: bool, adjoint: bool) -> Term<'a> {
    let attrs = [("lower", lower.into()), ("adjoint", adjoint.into())];
    rhs.site.apply("MatrixTriangularSolve", &attrs, &[triangle, rhs])
}

/// A number for each matrix of `x`, times its inverse adjoint.
fn by_inverse<'a>(x: Term<'a>, factors: Term<'a>) -> Result<Term<'a>> {
    Ok(factors.expand_to(x.rank()?)
        * x.site.apply("MatrixInverse", &[("adjoint", true.into())], &[x]))
}

fn solve(s: Site, routine: Routine) -> Result<Term> {
    Ok(s.call(routine.kernel(s, 2)?.pullback(|b, call| {
        call.by(b, |s, x, dx| {
            let ([a, b], adjoint, lower) =
                (s.inputs(), s.attr::<bool>("adjoint")?, s.node().get_opt("lower")?);
            let db = match lower {
                Some(lower) => substitute(a, dx[0], lower, !adjoint),
                None => s.apply("MatrixSolve", &[("adjoint", (!adjoint).into())], &[a, dx[0]]),
            };
            let da = -if adjoint { x[0].matmul(db.adjoint()) } else { db.matmul(x[0].adjoint()) };
            let unread = if lower == Some(true) { height(a)?.gt(0) } else { height(a)?.lt(0) };
            let da = if lower.is_some() { da.only_where(!unread) } else { da };
            Ok(vec![Some(da.sum_to(a.shape())), Some(db.sum_to(b.shape()))])
        })
    })))
}

/// By the normal equations if `fast`, and otherwise by the pseudo-inverse, without the penalty.
fn least_squares<'a>(s: Site<'a>) -> Result<Term<'a>> {
    let [a, b, penalty] = s.inputs();
    if !s.attr::<bool>("fast")? {
        let parts = s.apply_all("Svd", &[], &[a])?;
        let (sizes, last) = (parts[0].abs(), parts[0].axis(-1)?);
        let epsilon = if sizes.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let floor = sizes.slice(last, 0, s.int(1)) * epsilon * sizes.dim(last).cast(sizes.dtype());
        let inverses = (1 / parts[0]).only_where(sizes.gt(floor)).expand(&[last + 1]);
        return Ok(parts[2].matmul(inverses * parts[1].adjoint().matmul(b)));
    }
    let normal = |gram: Term<'a>, rhs| {
        let factor = s.apply("Cholesky", &[], &[gram + penalty.cast(a.dtype()) * eye(gram)?]);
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

fn cholesky(s: Site) -> Result<Term> {
    Ok(s.call(Routine::Cholesky.kernel(s, 1)?.pullback(|b, call| {
        call.by(b, |_, l, dl| {
            let middle = lower_half(l[0].adjoint().matmul(dl[0]))?;
            let da = substitute(l[0], substitute(l[0], middle, true, true).adjoint(), true, true);
            Ok(vec![Some((da + da.adjoint()) / 2)])
        })
    })))
}

fn qr(s: Site) -> Result<Vec<Term>> {
    s.kernel(Routine::Qr { full: s.attr("full_matrices")? }.kernel(s, 1)?.pullback(|b, call| {
        call.by(b, |_, y, dy| {
            let ([q, r], [dq, dr], [rows, columns]) =
                ([y[0], y[1]], [dy[0], dy[1]], matrix_size(y[1])?);
            ensure!(
                q.dtype().is_float(),
                Unimplemented,
                "Qr has a derivative only for real matrices"
            );
            rows.eq(columns).require("Qr has a derivative only if R is square", &[])?;
            let (qdq, rdr) = (q.adjoint().matmul(dq), r.matmul(dr.adjoint()));
            let skew = (qdq - qdq.adjoint() + rdr - rdr.adjoint()).only_where(height(r)?.le(0));
            let over_r = substitute(r, (q.matmul(skew - qdq) + dq).adjoint(), false, false);
            Ok(vec![Some(q.matmul(dr) + over_r.adjoint())])
        })
    }))
}

/// `1 / (values[j] - values[i])` at row `i` and column `j`, and zero where those are equal.
fn inverse_gaps(values: Term) -> Result<Term> {
    let last = values.axis(-1)?;
    let gaps = values.expand(&[last]) - values.expand(&[last + 1]);
    Ok(gaps / (gaps * gaps + 1e-20))
}

fn diagonal(values: Term) -> Term {
    values.site.apply("MatrixDiag", &[], &[values])
}

fn eigen(s: Site) -> Result<Vec<Term>> {
    s.kernel(Routine::Eigen { vectors: s.attr("compute_v")? }.kernel(s, 1)?.pullback(|b, call| {
        call.by(b, |s, y, dy| {
            let (v, middle) = if s.attr("compute_v")? {
                (y[1], diagonal(dy[0]) + inverse_gaps(y[0])? * y[1].adjoint().matmul(dy[1]))
            } else {
                (s.apply_all("SelfAdjointEigV2", &[], &[s.input(0)])?[1], diagonal(dy[0]))
            };
            let da = v.matmul(middle).matmul(v.adjoint());
            Ok(vec![Some(lower_half(da + da.adjoint())?)])
        })
    }))
}

fn svd(s: Site) -> Result<Vec<Term>> {
    let routine = Routine::Svd { vectors: s.attr("compute_uv")?, full: s.attr("full_matrices")? };
    s.kernel(routine.kernel(s, 1)?.pullback(|b, call| {
        call.by(b, |s, y, dy| {
            if !s.attr::<bool>("compute_uv")? {
                let parts = s.apply_all("Svd", &[], &[s.input(0)])?;
                return Ok(vec![Some(parts[1].matmul(diagonal(dy[0])).matmul(parts[2].adjoint()))]);
            }
            let ([values, u, v], [du, dv]) = ([y[0], y[1], y[2]], [dy[1], dy[2]]);
            let thin =
                matrix_size(u)?[1].is(matrix_size(v)?[1]) || !s.attr::<bool>("full_matrices")?;
            ensure!(
                thin && u.dtype().is_float(),
                Unimplemented,
                "only thin, real singular vectors have a derivative"
            );
            let (sigma, gaps) = (diagonal(values), inverse_gaps(values * values)?);
            let (udu, vdv) = (u.adjoint().matmul(du), v.adjoint().matmul(dv));
            let turns = (gaps * (udu - udu.adjoint())).matmul(sigma)
                + sigma.matmul(gaps * (vdv - vdv.adjoint()));
            let inverse = diagonal(values / (values * values + 1e-20));
            let left = u.matmul(diagonal(dy[0]) + turns) + (du - u.matmul(udu)).matmul(inverse);
            Ok(vec![Some(
                left.matmul(v.adjoint()) + u.matmul(inverse).matmul((dv - v.matmul(vdv)).adjoint()),
            )])
        })
    }))
}
