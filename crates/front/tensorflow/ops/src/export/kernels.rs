//! Rewrites the op library's kernels as TensorFlow's ops, with primitives around them.

use anabranch_graph::Attr;
use anabranch_ir::{
    Binary, Builder, Combine, Datum, Env, Host, HostOp, Inst, Op, Pass, Prim, Program, Rebuilder,
    Type, rebuild,
};
use anabranch_library::Kernel;
use anabranch_library::formula::{Term, build, values};
use anabranch_library::fourier::Transform;
use anabranch_library::matrices::{Routine, heights, identity_like, size};
use anabranch_library::random::Draw;
use anabranch_library::sorting::{Ordering, take};
use anabranch_tensor::{DType, Result, Shape, bail, err};

use crate::families::special::op_of;

pub fn lower_kernels(program: &Program) -> Result<Program> {
    rebuild(program, anabranch_interp::builder(), &mut Lower)
}

struct Lower;

impl<'p> Pass<'p> for Lower {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let (Op::Prim(Prim::Host(host), args), types) = (&inst.op, r.old_types(&inst.results))
        else {
            return r.copy(self, b, inst);
        };
        let Some(&kernel) = host.downcast::<Kernel>() else { return r.copy(self, b, inst) };
        let args = r.values(b, args)?;
        let results = build(b, &args, |_, args| match kernel {
            Kernel::Matrices(factoring) => matrices(factoring.routine, args, &types),
            Kernel::Fourier(transform) => fourier(transform, args[0], &types),
            Kernel::Sorting(ordering) => sorting(ordering, args).map(|positions| vec![positions]),
            Kernel::Random(draw) => random(draw, args[0]).map(|draws| vec![draws]),
            Kernel::Special(function) => node(op_of(function), &[], args, &types),
        })?;
        r.bind(&inst.results, &results);
        Ok(())
    }
}

/// A node to write. It never runs here.
pub struct Written {
    pub op: &'static str,
    pub attrs: Vec<(&'static str, Attr)>,
    types: Vec<Type>,
}

impl HostOp for Written {
    fn name(&self) -> &str {
        self.op
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.types.clone())
    }

    fn run(&self, _: &[Datum], _: &Env) -> Result<Vec<Datum>> {
        bail!(Internal, "{} is only for export", self.op)
    }
}

fn node<'a>(
    op: &'static str,
    attrs: &[(&'static str, Attr)],
    args: &[Term<'a>],
    types: &[Type],
) -> Result<Vec<Term<'a>>> {
    let (site, args) = (args[0].site, values(args)?);
    let written = Host::new(Written { op, attrs: attrs.into(), types: types.into() });
    Ok(site.terms(&site.with(|b| b.emit(Prim::Host(written), &args))?))
}

fn matrices<'a>(routine: Routine, args: &[Term<'a>], types: &[Type]) -> Result<Vec<Term<'a>>> {
    let (a, site, dtype) = (args[0], args[0].site, args[0].dtype());
    let (batch, last) = (&a.dims()?[..a.rank()?.saturating_sub(2)], a.axis(-1)?);
    let of_rank = |dtype, rank| Type::Tensor(dtype, Shape::of_rank(rank));
    // TensorFlow gives real values in the matrix's dtype, and outputs that were not asked for.
    let spectrum = |op, attrs: &[_], count: usize| {
        let mut all = vec![of_rank(dtype, last + 1); count];
        all[0] = of_rank(dtype, last);
        let mut parts = node(op, attrs, &[a], &all)?;
        parts[0] = parts[0].cast(dtype.real());
        Ok::<_, anabranch_tensor::Error>(parts)
    };
    let mut results = match routine {
        Routine::Lu => {
            let parts = node("Lu", &[], args, &[types[0].clone(), types[2].clone()])?;
            vec![parts[0], exchanges(parts[1])?, parts[1]]
        }
        Routine::Solve { adjoint } => {
            let x = node("MatrixSolve", &[("adjoint", adjoint.into())], args, &types[..1])?[0];
            vec![x, site.flag(false).broadcast(batch)]
        }
        Routine::Substitute { lower, adjoint, unit } => {
            let a = if unit { heights(size(a)?).eq(0).select(1, a) } else { a };
            let attrs = [("lower", lower.into()), ("adjoint", adjoint.into())];
            node("MatrixTriangularSolve", &attrs, &[a, args[1]], types)?
        }
        Routine::Cholesky => node("Cholesky", &[], args, types)?,
        Routine::Determinant => node("MatrixDeterminant", &[], args, types)?,
        Routine::LogDeterminant => {
            let parts = node("LogMatrixDeterminant", &[], args, &[0, 0].map(|i| types[i].clone()))?;
            vec![parts[0], parts[1].cast(dtype.real())]
        }
        Routine::Cofactors => {
            let determinant = node("MatrixDeterminant", &[], args, &[of_rank(dtype, last - 1)])?[0];
            let scaled = determinant.expand_to(last + 1) * identity_like(a)?;
            node("MatrixSolve", &[], &[a.move_axis(last, last - 1), scaled], types)?
        }
        Routine::Qr { full } => node("Qr", &[("full_matrices", full.into())], args, types)?,
        Routine::Eigen { vectors } => {
            spectrum("SelfAdjointEigV2", &[("compute_v", vectors.into())], 2)?
        }
        Routine::Svd { vectors, full } => {
            let attrs = [("compute_uv", vectors.into()), ("full_matrices", full.into())];
            let parts = spectrum("Svd", &attrs, 3)?;
            if vectors { vec![parts[0], parts[1], parts[2].adjoint()] } else { parts }
        }
        Routine::PseudoInverse => {
            let parts = spectrum("Svd", &[], 3)?;
            let floor = parts[0].slice(last - 1, 0, site.int(1)) * args[1].expand_to(last);
            let inverses = (1 / parts[0]).only_where(parts[0].gt(floor)).cast(dtype);
            vec![(parts[2] * inverses.expand(&[last - 1])).matmul(parts[1].adjoint()), parts[0]]
        }
        Routine::SquareRoot => node("MatrixSquareRoot", &[], args, types)?,
        Routine::Tridiagonal => {
            let diagonals = site.stack(&[args[2], args[1], args[0]], last);
            node("TridiagonalSolve", &[], &[diagonals, args[3]], types)?
        }
    };
    results.truncate(types.len());
    let shapes = types.iter().map(|ty| ty.shape().cloned().unwrap_or_default());
    Ok(results.into_iter().zip(shapes).map(|(result, shape)| result.expect(shape)).collect())
}

/// The exchanges of rows, one for each in turn, that lead to `order`.
fn exchanges(order: Term) -> Result<Term> {
    let (site, last) = (order.site, order.axis(-1)?);
    let places = site.iota(order.dim(last)).cast(order.dtype());
    // Entry `k` is where the row that belongs at `k` is now.
    let finals = site.repeat(order.dim(last), &[order], &|trip, carries| {
        let (k, from) = (trip.cast(order.dtype()), carries[0].slice(last, trip, site.int(1)));
        vec![(carries[0].eq(k) & places.gt(k)).select(from, carries[0])]
    })?;
    Ok(finals[0])
}

fn fourier<'a>(transform: Transform, x: Term<'a>, types: &[Type]) -> Result<Vec<Term<'a>>> {
    let dtype = types[0].dtype().ok_or_else(|| err!(Internal, "a transform gives a tensor"))?;
    let length = |len| x.site.vector(&[len]).cast(DType::I32);
    match transform {
        Transform::Complex { inverse } => {
            node(if inverse { "IFFT" } else { "FFT" }, &[], &[x], types)
        }
        Transform::Real => {
            let args = [x.widened(), length(x.dim(x.axis(-1)?))];
            node("RFFT", &[("Tcomplex", dtype.into())], &args, types)
        }
        Transform::InverseReal { len } => {
            node("IRFFT", &[("Treal", dtype.into())], &[x, length(x.site.size(len))], types)
        }
    }
}

/// Int64s in the order of the elements, since TensorFlow gives NaN no place.
fn order_key(x: Term) -> Term {
    let (site, bitcast) = (x.site, Prim::Bitcast(DType::I64));
    match x.dtype() {
        DType::U64 => site.prim(bitcast, &[x]).binary(Binary::Xor, site.int(i64::MIN)),
        dtype if dtype.is_float() => {
            let size = site.prim(bitcast, &[x.cast(DType::F64).abs()]);
            x.ne(x).select(i64::MAX, x.lt(0).select(-size, size))
        }
        _ => x.cast(DType::I64),
    }
}

fn sorting<'a>(ordering: Ordering, args: &[Term<'a>]) -> Result<Term<'a>> {
    let (site, last, keys) =
        (args[0].site, args[0].axis(-1)?, args.iter().map(|&arg| order_key(arg)));
    let top = |key: Term<'a>, count: Term<'a>| {
        let mut dims = key.dims()?;
        dims[last] = count;
        let types = [DType::I64, DType::I32].map(|it| Type::Tensor(it, site.shape_of_sizes(&dims)));
        Ok(node("TopKV2", &[], &[key, count.cast(DType::I32)], &types)?[1].index())
    };
    match ordering {
        Ordering::Greatest { count } => top(order_key(args[0]), site.size(count)),
        // The sorts are stable, so the first key goes last.
        Ordering::Ascending => {
            let (mut keys, len) = (keys.rev(), args[0].dim(last));
            let first = top(!keys.next().unwrap_or(args[0]), len)?;
            keys.try_fold(first, |order, key| Ok(take(order, top(!take(key, order), len)?)))
        }
        Ordering::Search { inclusive } => {
            let rows = site.product(&args[0].dims()?[..last]);
            let flat = Vec::from_iter(keys.map(|key| key.reshape(&[rows, key.dim(last)])));
            let (op, types) = (if inclusive { "UpperBound" } else { "LowerBound" }, [flat[1].ty()]);
            Ok(node(op, &[("out_type", DType::I64.into())], &flat, &types)?[0]
                .reshape(&args[1].dims()?))
        }
    }
}

/// TensorFlow's op takes one seed, so a batch of them is a loop.
fn random<'a>(draw: Draw, seeds: Term<'a>) -> Result<Term<'a>> {
    let (site, (_, dtype, count), mut dims) = (seeds.site, draw.parts(), seeds.dims()?);
    let op = match draw {
        Draw::Uniform { .. } => "StatelessRandomUniform",
        Draw::Normal { .. } => "StatelessRandomNormal",
    };
    let (types, len) = ([Type::Tensor(dtype, Shape::fixed(&[count]))], site.size(count));
    let one = |seed| {
        site.attempt(|| {
            Ok(node(op, &[("dtype", dtype.into())], &[site.vector(&[len]), seed], &types)?[0])
        })
    };
    dims.pop();
    if dims.is_empty() {
        return Ok(one(seeds));
    }
    let rows = site.product(&dims);
    let seeds = seeds.reshape(&[rows, site.int(2)]);
    let all = site.repeat(rows, &[site.zeros(dtype, &[rows, len])], &|row, all| {
        vec![all[0].scatter(row, one(seeds.gather(0, row)), Combine::Set)]
    })?;
    Ok(all[0].reshape(&[&dims[..], &[len]].concat()))
}
