//! The routines of dense linear algebra as kernels: their types, and running them on tensors.

use anabranch_numerics::matrices::{Field, Routine, Stack};
use anabranch_tensor::{Complex64, DType, Dim, Element, Result, Tensor, ensure};
use smallvec::{SmallVec, smallvec};

use super::{derivatives, looped, unrolled};
use crate::elements::cast;
use crate::formula::Term;
use crate::kernel::{Call, Cotangents, Example, Family, agreed};
use crate::spelling::{Attrs, Spelled, spelled, write_attr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factoring {
    pub routine: Routine,
    /// Whether the derivatives of eigenvectors and singular vectors stay finite where two values
    /// meet, as TensorFlow's do, at the price of being wrong near there.
    pub damped: bool,
}

spelled!(Routine {
    Lu = "lu",
    Solve = "solve" { adjoint },
    Substitute = "substitute" { lower, adjoint, unit },
    Cholesky = "cholesky",
    Determinant = "determinant",
    LogDeterminant = "log_determinant",
    Cofactors = "cofactors",
    Qr = "qr" { full },
    Eigen = "eigen" { vectors },
    Svd = "svd" { vectors, full },
    PseudoInverse = "pseudo_inverse",
    SquareRoot = "square_root",
    Tridiagonal = "tridiagonal_solve",
});

impl Spelled for Factoring {
    fn name(&self) -> &'static str {
        self.routine.name()
    }

    fn write_attrs(&self, text: &mut String) {
        self.routine.write_attrs(text);
        if self.damped {
            write_attr(text, "damped", true);
        }
    }

    fn read(name: &str, attrs: &Attrs) -> Result<Option<Self>> {
        let damped = attrs.find("damped") == Some("true");
        Ok(Routine::read(name, attrs)?.map(|routine| Self { routine, damped }))
    }
}

impl Family for Factoring {
    fn own_rank(&self, operand: usize) -> usize {
        match (self.routine, operand) {
            (Routine::PseudoInverse, 1) => 0,
            (Routine::Tridiagonal, 0..3) => 1,
            _ => 2,
        }
    }

    fn results(&self, args: &[Example]) -> Result<Vec<Example>> {
        use Routine::*;
        let (name, dtype) = (self.name(), args[0].0);
        let arity = match self.routine {
            Solve { .. } | Substitute { .. } | PseudoInverse => 2,
            Tridiagonal => 4,
            _ => 1,
        };
        ensure!(args.len() == arity, "{name} takes {arity} operands, not {}", args.len());
        ensure!(dtype.is_inexact(), "{name} is not defined on {dtype}");
        for (other, _) in args.iter().filter(|(_, dims)| !dims.is_empty()) {
            ensure!(*other == dtype, "the operands of {name} are {dtype} and {other}");
        }
        let matrix = &args[if self.routine == Tridiagonal { 3 } else { 0 }].1;
        let (m, n) = (matrix[0], matrix[1]);
        let least = m.zip(n).map(|(m, n)| m.min(n));
        let side = || agreed(m, n, "the sides of a square matrix differ");
        let of = |dims: &[Dim]| (dtype, dims.into());
        let solution = || {
            let rows = agreed(side()?, args[1].1[0], "the two sides' numbers of rows differ");
            rows.map(|rows| of(&[rows, args[1].1[1]]))
        };
        let width = |full: bool, all: Dim| if full { all } else { least };
        let values = |len: Dim| (dtype.real(), smallvec![len]);
        Ok(match self.routine {
            Lu => vec![of(&[m, n]), (DType::I32, smallvec![least]), (DType::I32, smallvec![m])],
            Solve { .. } => vec![solution()?, (DType::Bool, smallvec![])],
            Substitute { .. } => vec![solution()?],
            Cholesky | Cofactors | SquareRoot => vec![of(&[side()?; 2])],
            Determinant => side().map(|_| vec![of(&[])])?,
            LogDeterminant => side().map(|_| vec![of(&[]), (dtype.real(), smallvec![])])?,
            Qr { full } => vec![of(&[m, width(full, m)]), of(&[width(full, m), n])],
            Eigen { vectors: false } => vec![values(side()?)],
            Eigen { vectors: true } => vec![values(side()?), of(&[side()?; 2])],
            Svd { vectors: false, .. } => vec![values(least)],
            Svd { full, .. } => {
                vec![values(least), of(&[m, width(full, m)]), of(&[width(full, n), n])]
            }
            PseudoInverse => vec![of(&[n, m]), values(least)],
            Tridiagonal => {
                let mistake = "a diagonal's length and the number of rows differ";
                let rows = args[..3].iter().try_fold(m, |m, arg| agreed(arg.1[0], m, mistake))?;
                vec![of(&[rows, n])]
            }
        })
    }

    fn run(&self, call: Call) -> Result<Vec<Tensor>> {
        match call.args[0].dtype() {
            DType::F64 => self.run_in::<f64>(call),
            dtype if dtype.is_complex() => self.run_in::<Complex64>(call),
            _ => self.run_in::<f32>(call),
        }
    }

    fn pullback<'a>(
        &self,
        args: &[Term<'a>],
        results: &[Term<'a>],
        cotangents: &[Option<Term<'a>>],
    ) -> Result<Cotangents<'a>> {
        derivatives::pullback(*self, args, results, cotangents)
    }

    /// One matrix with a batch of right-hand sides is factorised once, for all their columns.
    fn shared<'a>(&self, args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        let (Routine::Solve { .. } | Routine::Substitute { .. }, &[a, b]) = (self.routine, args)
        else {
            return Ok(None);
        };
        let (own, rows) = (a.axis(-2)?, b.axis(-2)?);
        if rows == 0 || own > rows || a.known_dims()?[..own].iter().any(|&dim| dim != Some(1)) {
            return Ok(None);
        }
        let (site, side_by_side) = (a.site, b.move_axis(rows, 0));
        let dims = side_by_side.dims()?;
        let columns = side_by_side.reshape(&[dims[0], site.product(&dims[1..])]);
        let mut results = super::apply(self.routine, &[a.reshape(&super::size(a)?), columns])?;
        results[0] = results[0].reshape(&dims).move_axis(0, rows);
        results[1..].iter_mut().for_each(|flag| *flag = flag.broadcast(&dims[1..=rows]));
        Ok(Some(results))
    }

    fn unroll<'a>(&self, args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        Ok(unrolled::unroll(self.routine, args))
    }

    fn in_primitives<'a>(&self, args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        let is_real = matches!(args[0].dtype(), DType::F32 | DType::F64);
        if is_real { looped::in_loops(self.routine, args) } else { Ok(None) }
    }
}

impl Factoring {
    fn run_in<T: Field + Element>(&self, call: Call) -> Result<Vec<Tensor>> {
        let args = call.args.iter().map(|arg| cast(arg, T::DTYPE));
        let args = args.collect::<Result<SmallVec<[_; 4]>>>()?;
        let mut inputs = SmallVec::<[_; 4]>::new();
        for (operand, arg) in args.iter().enumerate() {
            let (mut size, own) = ([1; 2], self.own_rank(operand));
            size[2 - own..].copy_from_slice(&arg.dims()[arg.rank() - own..]);
            inputs.push(Stack { size, elements: arg.data::<T>()? });
        }
        let results = call.results.iter().map(|(_, dims)| Tensor::zeros(T::DTYPE, dims));
        let mut results = results.collect::<Result<SmallVec<[_; 3]>>>()?;
        let outputs = results.iter_mut().map(Tensor::data_mut);
        let mut outputs = outputs.collect::<Result<SmallVec<[_; 3]>>>()?;
        T::run(self.routine, call.team, call.count, &inputs, &mut outputs);
        drop(outputs);
        results.iter().zip(call.results).map(|(result, (dtype, _))| cast(result, *dtype)).collect()
    }
}
