//! Discrete Fourier transforms along one axis. An inverse one divides by the length.

use anabranch_ir::Unary;
pub use anabranch_numerics::fourier::Precision;
use anabranch_tensor::{DType, Element, Result, Tensor, ensure};
use num_complex::Complex;
use smallvec::smallvec;

use crate::Kernel;
use crate::elements::cast;
use crate::formula::Term;
use crate::kernel::{Call, Cotangents, Example, Family, agreed};
use crate::spelling::spelled;

/// Along the last axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    Complex {
        inverse: bool,
    },
    /// A real signal to the frequencies that are not mirror images of others.
    Real,
    /// Those frequencies back to a signal of this length.
    InverseReal {
        len: usize,
    },
}

spelled!(Transform {
    Complex = "fft" { inverse },
    Real = "real_fft",
    InverseReal = "inverse_real_fft" { len },
});

fn along<'a>(x: Term<'a>, axis: usize, f: impl FnOnce(Term<'a>) -> Result<Term<'a>>) -> Term<'a> {
    x.site.attempt(|| {
        let last = x.axis(-1)?;
        Ok(f(x.move_axis(axis, last))?.move_axis(last, axis))
    })
}

pub fn fft(x: Term, axis: usize, inverse: bool) -> Term {
    along(x, axis, |x| Ok(Kernel::Fourier(Transform::Complex { inverse }).single(&[x])))
}

pub fn real_fft(x: Term, axis: usize) -> Term {
    along(x, axis, |x| Ok(Kernel::Fourier(Transform::Real).single(&[x])))
}

/// `x` has the [`bins`] of a signal of `len` samples.
pub fn inverse_real_fft<'a>(x: Term<'a>, axis: usize, len: Term<'a>) -> Term<'a> {
    if let Some(len) = len.as_int().and_then(|len| len.try_into().ok()) {
        return along(
            x,
            axis,
            |x| Ok(Kernel::Fourier(Transform::InverseReal { len }).single(&[x])),
        );
    }
    let missing = len - bins(len);
    let mirrored = x.strided(axis, missing, missing, -1).conj();
    fft(x.site.concat(&[x, mirrored], axis), axis, true).unary(Unary::Real)
}

/// How many frequencies a real signal of `len` samples has.
pub fn bins(len: Term) -> Term {
    len / 2 + len.min(1)
}

fn bin_count(len: usize) -> usize {
    len / 2 + len.min(1)
}

/// 1 for the frequencies of a real signal that are their own mirror images, and 2 for the others.
fn multiplicities(len: Term, dtype: DType) -> Term {
    let bins = len.site.iota(bins(len));
    (2 - (bins.eq(0) | (bins * 2).eq(len)).index()).cast(dtype)
}

impl Family for Transform {
    fn own_rank(&self, _: usize) -> usize {
        1
    }

    fn results(&self, args: &[Example]) -> Result<Vec<Example>> {
        let (dtype, len) = (args[0].0, args[0].1[0]);
        let fits = if *self == Self::Real { dtype.is_float() } else { dtype.is_complex() };
        ensure!(fits && args.len() == 1, "this Fourier transform is not defined on {dtype}");
        Ok(vec![match *self {
            Self::Complex { .. } => (dtype, smallvec![len]),
            Self::Real if dtype == DType::F64 => (DType::C128, smallvec![len.map(bin_count)]),
            Self::Real => (DType::C64, smallvec![len.map(bin_count)]),
            Self::InverseReal { len: samples } => {
                agreed(len, Some(bin_count(samples)), "the frequencies given and needed differ")?;
                (dtype.real(), smallvec![Some(samples)])
            }
        }])
    }

    fn run(&self, call: Call) -> Result<Vec<Tensor>> {
        let is_wide = call.args[0].dtype().real() == DType::F64;
        Ok(vec![if is_wide { self.run_in::<f64>(call)? } else { self.run_in::<f32>(call)? }])
    }

    fn pullback<'a>(
        &self,
        args: &[Term<'a>],
        _: &[Term<'a>],
        cotangents: &[Option<Term<'a>>],
    ) -> Result<Cotangents<'a>> {
        let (x, last) = (args[0], args[0].axis(-1)?);
        let rule = |dy: Term<'a>| match *self {
            Self::Complex { inverse: false } => fft(dy, last, true) * x.dim(last).cast(x.dtype()),
            Self::Complex { inverse: true } => fft(dy, last, false) / x.dim(last).cast(x.dtype()),
            Self::Real => {
                let spectrum = dy / multiplicities(x.dim(last), dy.dtype());
                let signal = inverse_real_fft(spectrum, last, x.dim(last));
                (signal * x.dim(last).cast(signal.dtype())).cast(x.dtype())
            }
            Self::InverseReal { len } => {
                let len = x.site.size(len);
                real_fft(dy, last) * (multiplicities(len, x.dtype()) / len.cast(x.dtype()))
            }
        };
        Ok(vec![cotangents[0].map(rule)])
    }
}

impl Transform {
    fn run_in<T>(self, Call { args, results, team, .. }: Call) -> Result<Tensor>
    where
        T: Precision + Element,
        Complex<T>: Element,
    {
        let (x, (dtype, dims)) = (args[0], &results[0]);
        let given = x.dims()[x.rank() - 1];
        if x.is_empty() {
            return Tensor::zeros(*dtype, dims);
        }
        match self {
            Self::Complex { inverse } => {
                let mut rows = x.clone();
                T::transform(team, rows.data_mut()?, given, inverse);
                Ok(rows)
            }
            Self::Real => {
                let mut spectra = Tensor::zeros(*dtype, dims)?;
                T::of_real(team, cast(x, T::DTYPE)?.data()?, given, spectra.data_mut()?);
                Ok(spectra)
            }
            Self::InverseReal { len } => {
                let mut signals = Tensor::zeros(*dtype, dims)?;
                T::to_real(team, x.data()?, len, signals.data_mut()?);
                Ok(signals)
            }
        }
    }
}
