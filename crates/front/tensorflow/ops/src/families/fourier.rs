//! Discrete Fourier transforms over the last one to three axes, computed in double precision.

use std::sync::{Arc, Mutex, PoisonError};

use anabranch_tensor::{Complex64, DType, Result, Shape, Tensor, ensure, memory};
use rustfft::{Fft, FftDirection, FftPlanner};

use crate::Kernel;
use crate::elements::cast;
use crate::formula::{Site, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("FFT", |s| complex(s, FftDirection::Forward)),
    single("IFFT", |s| complex(s, FftDirection::Inverse)),
    single("FFT2D", |s| along_axes(s.input(0), "FFT", 0, 2)),
    single("IFFT2D", |s| along_axes(s.input(0), "IFFT", 0, 2)),
    single("FFT3D", |s| along_axes(s.input(0), "FFT", 0, 3)),
    single("IFFT3D", |s| along_axes(s.input(0), "IFFT", 0, 3)),
    single("RFFT", real),
    single("IRFFT", inverse_real),
    single("RFFT2D", |s| real_of_rank(s, 2)),
    single("RFFT3D", |s| real_of_rank(s, 3)),
    single("IRFFT2D", |s| inverse_real_of_rank(s, 2)),
    single("IRFFT3D", |s| inverse_real_of_rank(s, 3)),
];

/// The twiddle factors of the lengths that one node has met.
pub(super) struct Plans(Mutex<FftPlanner<f64>>);

impl Plans {
    pub fn new() -> Self {
        Self(Mutex::new(FftPlanner::new()))
    }

    fn plan(&self, len: usize, direction: FftDirection) -> Arc<dyn Fft<f64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).plan_fft(len, direction)
    }

    /// Transforms each run of `len` numbers. The inverse divides by `len`.
    pub fn transform(&self, rows: &mut [Complex64], len: usize, direction: FftDirection) {
        if !rows.is_empty() {
            self.plan(len, direction).process(rows);
        }
        if direction == FftDirection::Inverse {
            rows.iter_mut().for_each(|z| *z /= len as f64);
        }
    }
}

/// The shape of `x` with another size for its last axis.
fn with_last(x: Term, size: Option<i64>) -> Result<Shape> {
    let mut dims = x.known_dims()?;
    dims[x.axis(-1)?] = size.and_then(|size| size.try_into().ok());
    Ok(dims.into_iter().collect())
}

fn complex(s: Site, direction: FftDirection) -> Result<Term> {
    let (plans, last) = (Plans::new(), s.input(0).axis(-1)?);
    let kernel = Kernel::pure(move |args| {
        let mut rows = cast(&args[0], DType::C128)?;
        plans.transform(rows.data_mut()?, args[0].dims()[last], direction);
        Ok(vec![cast(&rows, args[0].dtype())?])
    });
    Ok(s.call(kernel.shapes([s.input(0).known_shape()]).pullback(|b, call| {
        call.by(b, |s, _, dy| {
            let len = dy[0].dim(dy[0].axis(-1)?).cast(dy[0].dtype());
            let forward = s.node().op == "FFT";
            Ok(vec![Some(if forward {
                s.apply("IFFT", &[], dy) * len
            } else {
                s.apply("FFT", &[], dy) / len
            })])
        })
    })))
}

/// Applies a transform of the last axis to each of the last `count` axes, except the last `skip`.
fn along_axes<'a>(x: Term<'a>, op: &str, skip: i64, count: i64) -> Result<Term<'a>> {
    let last = x.axis(-1)?;
    (skip..count).try_fold(x, |x, back| {
        let axis = x.axis(-1 - back)?;
        Ok(x.site.apply(op, &[], &[x.move_axis(axis, last)]).move_axis(last, axis))
    })
}

/// The one entry of `fft_length`.
fn length(tensor: &Tensor) -> Result<usize> {
    ensure!(tensor.dims() == [1], "fft_length must have the shape [1], not {}", tensor.shape());
    crate::elements::size(tensor, "fft_length")
}

/// The first `used` numbers of each row of `x`, as rows of `len` complex numbers.
fn rows_of(x: &Tensor, used: usize, len: usize) -> Result<Vec<Complex64>> {
    let (&width, batch) = x.dims().split_last().unwrap_or((&1, &[]));
    ensure!(width >= used || width == 0, "the last axis needs {used} elements, but has {width}");
    let mut rows =
        memory::filled(Complex64::ZERO, batch.iter().product::<usize>().saturating_mul(len))?;
    let numbers = cast(x, DType::C128)?;
    for (row, given) in rows.chunks_mut(len.max(1)).zip(numbers.data()?.chunks(width.max(1))) {
        row[..used].copy_from_slice(&given[..used]);
    }
    Ok(rows)
}

/// How many frequencies a real signal of `len` samples has.
fn bins(len: usize) -> usize {
    if len == 0 { 0 } else { len / 2 + 1 }
}

/// 1 for the frequencies of a real signal that are their own mirror images, and 2 for the others.
fn multiplicities<'a>(len: Term<'a>, dtype: DType) -> Term<'a> {
    let bins = len.site.iota(len / 2 + 1);
    (2 - (bins.eq(0) | (bins * 2).eq(len)).index()).cast(dtype)
}

/// `x` with zeros added to its last axis, up to the size of that of `like`.
fn padded_like<'a>(x: Term<'a>, like: Term<'a>) -> Result<Term<'a>> {
    let (s, last) = (x.site, x.axis(-1)?);
    let mut widths = vec![[s.int(0); 2]; last + 1];
    widths[last][1] = like.dim(last) - x.dim(last);
    x.pad(&widths, s.zero(x.dtype()))
}

fn real(s: Site) -> Result<Term> {
    let (plans, dtype, last) = (Plans::new(), s.attr("Tcomplex")?, s.input(0).axis(-1)?);
    let kernel = Kernel::pure(move |args| {
        let (len, mut dims) = (length(&args[1])?, args[0].dims().to_vec());
        let mut rows = rows_of(&args[0], len, len)?;
        plans.transform(&mut rows, len, FftDirection::Forward);
        dims[last] = bins(len);
        let halves = rows.chunks(len.max(1)).flat_map(|row| &row[..bins(len)]);
        Ok(vec![cast(&Tensor::new(&dims, halves.copied().collect())?, dtype)?])
    });
    let shape = with_last(s.input(0), s.input(1).as_int().map(|len| bins(len as usize) as i64))?;
    Ok(s.call(kernel.shapes([shape]).pullback(|b, call| {
        call.by(b, |s, _, dy| {
            let ([x, length], len) = (s.inputs(), s.input(1).scalar_index());
            let spectrum = dy[0] / multiplicities(len, dy[0].dtype());
            let signal = s.apply_sibling("IRFFT", &[spectrum, length]) * len.cast(x.dtype());
            Ok(vec![Some(padded_like(signal, x)?)])
        })
    })))
}

fn inverse_real(s: Site) -> Result<Term> {
    let (plans, dtype, last) = (Plans::new(), s.attr("Treal")?, s.input(0).axis(-1)?);
    let kernel = Kernel::pure(move |args| {
        let (len, mut dims) = (length(&args[1])?, args[0].dims().to_vec());
        let mut rows = rows_of(&args[0], bins(len), len)?;
        for row in rows.chunks_mut(len.max(1)) {
            (bins(len)..len).for_each(|bin| row[bin] = row[len - bin].conj());
        }
        plans.transform(&mut rows, len, FftDirection::Inverse);
        dims[last] = len;
        Ok(vec![cast(&Tensor::new(&dims, rows.iter().map(|z| z.re).collect())?, dtype)?])
    });
    Ok(s.call(kernel.shapes([with_last(s.input(0), s.input(1).as_int())?]).pullback(|b, call| {
        call.by(b, |s, _, dy| {
            let ([x, length], len) = (s.inputs(), s.input(1).scalar_index());
            let spectrum =
                s.apply_sibling("RFFT", &[dy[0], length]) * multiplicities(len, x.dtype());
            Ok(vec![Some(padded_like(spectrum / len.cast(x.dtype()), x)?)])
        })
    })))
}

/// The input cut to `fft_length` on the last `rank` axes but the very last, and that one's length.
fn cropped(s: Site, rank: usize) -> Result<[Term; 2]> {
    let (x, lengths) = (s.input(0), s.input(1).entries_of_len(rank)?);
    let first = x.axis(-(rank as i64))?;
    let x = (first..).zip(&lengths[..rank - 1]).fold(x, |x, (axis, &len)| x.slice(axis, 0, len));
    Ok([x, s.vector(&lengths[rank - 1..]).cast(DType::I32)])
}

fn real_of_rank(s: Site, rank: usize) -> Result<Term> {
    along_axes(s.apply_sibling("RFFT", &cropped(s, rank)?), "FFT", 1, rank as i64)
}

fn inverse_real_of_rank(s: Site, rank: usize) -> Result<Term> {
    let [x, length] = cropped(s, rank)?;
    Ok(s.apply_sibling("IRFFT", &[along_axes(x, "IFFT", 1, rank as i64)?, length]))
}
