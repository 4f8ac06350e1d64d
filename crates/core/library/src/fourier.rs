//! Discrete Fourier transforms along one axis. An inverse one divides by the length.

use std::f64::consts::TAU;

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
    fft(with_mirror_images(x, axis, len), axis, true).unary(Unary::Real)
}

/// All frequencies of a real signal of `len` samples.
fn with_mirror_images<'a>(x: Term<'a>, axis: usize, len: Term<'a>) -> Term<'a> {
    let missing = len - bins(len);
    x.site.concat(&[x, x.strided(axis, missing, missing, -1).conj()], axis)
}

/// The transform of each row by matrix products, one for each factor of the length, without the
/// division of an inverse. Cooley and Tukey's step cuts a row into `radix` pieces, transforms across
/// them, turns each element, and goes on within the pieces.
fn by_products(rows: Term, inverse: bool) -> Result<Option<Term>> {
    const RADIX: usize = 32;
    const LARGEST_FACTOR: usize = 1024;
    let (s, len) = (rows.site, rows.known_dim(1)?);
    let mut candidates = (2..=RADIX).rev().chain(RADIX..=LARGEST_FACTOR);
    let Some(radix) = candidates.find(|factor| len % factor == 0) else {
        return Ok((len == 1).then_some(rows));
    };
    let turns = |dims: [usize; 2], period: usize| {
        let step = if inverse { TAU } else { -TAU } / period as f64;
        let turn = |at: usize| Complex::cis(step * (at / dims[1] * (at % dims[1]) % period) as f64);
        let all = Tensor::new(&dims, (0..dims[0] * dims[1]).map(turn).collect());
        s.attempt(|| Ok(s.constant(cast(&all?, rows.dtype())?)))
    };
    if radix == len {
        return Ok(Some(rows.matmul(turns([len; 2], len))));
    }
    let [count, pieces, rest] = [rows.dim(0), s.size(radix), s.size(len / radix)];
    let across = turns([radix; 2], radix).matmul(rows.reshape(&[count, pieces, rest]));
    let turned = (across * turns([radix, len / radix], len)).reshape(&[count * pieces, rest]);
    Ok(by_products(turned, inverse)?.map(|it| {
        it.reshape(&[count, pieces, rest]).transpose(&[0, 2, 1]).reshape(&[count, s.size(len)])
    }))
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

    fn in_primitives<'a>(&self, args: &[Term<'a>]) -> Result<Option<Vec<Term<'a>>>> {
        let (x, len) = (args[0], args[0].dim(1));
        let inverse = |rows: Term<'a>| {
            let scale = 1.0 / rows.known_dim(1)? as f64;
            by_products(rows, true).map(|sums| sums.map(|it| it * scale))
        };
        let result = match (*self, x.dtype()) {
            (Self::Complex { inverse: false }, _) => by_products(x, false)?,
            (Self::Complex { inverse: true }, _) => inverse(x)?,
            (Self::Real, dtype) => {
                let complex = if dtype == DType::F64 { DType::C128 } else { DType::C64 };
                by_products(x.cast(complex), false)?.map(|all| all.slice(1, 0, bins(len)))
            }
            (Self::InverseReal { len }, _) => {
                inverse(with_mirror_images(x, 1, x.site.size(len)))?.map(|it| it.unary(Unary::Real))
            }
        };
        Ok(result.map(|it| vec![it]))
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
