//! Discrete Fourier transforms over the last one to three axes.

use anabranch_library::fourier::{bins, fft, inverse_real_fft, real_fft};
use anabranch_tensor::{DType, Result};

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("FFT", |s| complex(s.input(0), 0..1, false)),
    single("IFFT", |s| complex(s.input(0), 0..1, true)),
    single("FFT2D", |s| complex(s.input(0), 0..2, false)),
    single("IFFT2D", |s| complex(s.input(0), 0..2, true)),
    single("FFT3D", |s| complex(s.input(0), 0..3, false)),
    single("IFFT3D", |s| complex(s.input(0), 0..3, true)),
    single("RFFT", |s| real(s, 1)),
    single("IRFFT", |s| inverse_real(s, 1)),
    single("RFFT2D", |s| real(s, 2)),
    single("IRFFT2D", |s| inverse_real(s, 2)),
    single("RFFT3D", |s| real(s, 3)),
    single("IRFFT3D", |s| inverse_real(s, 3)),
];

/// The axes are counted back from the last.
fn complex(x: Term, mut axes: std::ops::Range<i64>, inverse: bool) -> Result<Term> {
    axes.try_fold(x, |x, back| Ok(fft(x, x.axis(-1 - back)?, inverse)))
}

/// The input with its last axes cut to `lengths`. An empty axis stands for zeros.
fn cropped<'a>(s: NodeSite<'a>, lengths: &[Term<'a>]) -> Result<Term<'a>> {
    let first = s.input(0).axis(-(lengths.len() as i64))?;
    (first..).zip(lengths).try_fold(s.input(0), |x, (axis, &len)| {
        let fits = len.ge(0) & (x.dim(axis).ge(len) | x.dim(axis).eq(0));
        fits.require("an axis is shorter than fft_length asks for", &[x.shape(), s.input(1)])?;
        let missing = len.only_where(x.dim(axis).eq(0));
        Ok(x.pad_axis(axis, [s.int(0), missing])?.slice(axis, 0, len))
    })
}

fn real(s: NodeSite, rank: usize) -> Result<Term> {
    let x = cropped(s, &s.input(1).entries_of_len(rank)?)?;
    complex(real_fft(x, x.axis(-1)?).cast(s.attr::<DType>("Tcomplex")?), 1..rank as i64, false)
}

fn inverse_real(s: NodeSite, rank: usize) -> Result<Term> {
    let mut lengths = s.input(1).entries_of_len(rank)?;
    let len = lengths[rank - 1];
    lengths[rank - 1] = bins(len);
    let x = complex(cropped(s, &lengths)?, 1..rank as i64, true)?;
    Ok(inverse_real_fft(x, x.axis(-1)?, len).cast(s.attr("Treal")?))
}
