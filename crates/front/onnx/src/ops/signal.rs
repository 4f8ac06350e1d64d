//! Fourier transforms, their windows, and the mel scale. A last axis of 2 holds a complex number.

use std::f64::consts::TAU;

use anabranch_ir::{Binary, Unary};
use anabranch_library::formula::Term;
use anabranch_library::fourier::{bins, fft, inverse_real_fft, real_fft};
use anabranch_tensor::{DType, Result, ensure};

use super::{NodeSite, Op, single};

pub const OPS: &[Op] = &[
    single("DFT", transform),
    single("STFT", short_time),
    single("HannWindow", |s| window(s, [0.5, 0.5, 0.0])),
    single("HammingWindow", |s| match s.node.opset {
        ..29 => window(s, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        _ => window(s, [s.attr_or("alpha", 0.54)?, s.attr_or("beta", 0.46)?, 0.0]),
    }),
    single("BlackmanWindow", |s| window(s, [0.42, 0.5, 0.08])),
    single("MelWeightMatrix", mel_weights),
];

/// The real or complex numbers of a signal, without its last axis.
fn numbers(x: Term) -> Result<Term> {
    let (s, last) = (x.site, x.axis(-1)?);
    let part = |which| x.at(last, s.int(which)).widened();
    let parts = x.known_dim(last)?;
    ensure!(matches!(parts, 1 | 2), "the last axis of {} must have 1 or 2 parts", x.ty());
    Ok(if parts == 1 { part(0) } else { part(0).binary(Binary::Complex, part(1)) })
}

fn complex(x: Term) -> Term {
    if x.dtype().is_complex() { x } else { x.binary(Binary::Complex, x.site.zero(x.dtype())) }
}

fn parts(z: Term, dtype: DType) -> Result<Term> {
    Ok(z.site.stack(&[Unary::Real, Unary::Imag].map(|part| z.unary(part)), z.rank()?).cast(dtype))
}

fn spectrum(x: Term, axis: usize, is_one_sided: bool) -> Term {
    match is_one_sided {
        true if x.dtype().is_float() => real_fft(x, axis),
        true => fft(x, axis, false).slice(axis, 0, bins(x.dim(axis))),
        false => fft(complex(x), axis, false),
    }
}

fn transform(s: NodeSite) -> Result<Term> {
    let (input, x) = (s.input(0), numbers(s.input(0))?);
    s.promise_rank(input.rank()?);
    let default = if s.node.opset < 20 { 1 } else { -2 };
    let axis = input.axis(s.setting(2, "axis")?.map_or(Ok(default), Term::known_int)?)?;
    ensure!(axis < x.rank()?, "the last axis holds the parts of a number");
    let (is_inverse, is_one_sided) = (s.attr_or("inverse", false)?, s.attr_or("onesided", false)?);
    let (dim, given) = (x.dim(axis), s.optional(1).map(Term::scalar_index));
    let fitted =
        |len| x.slice(axis, 0, Term::min(len, dim)).pad_axis(axis, [s.int(0), (len - dim).max(0)]);
    if is_inverse && is_one_sided {
        let len = given.unwrap_or(2 * (dim - 1));
        let signal = inverse_real_fft(complex(fitted(bins(len))?), axis, len);
        return Ok(signal.expand(&[x.rank()?]).cast(input.dtype()));
    }
    let x = given.map_or(Ok(x), fitted)?;
    let z = if is_inverse { fft(complex(x), axis, true) } else { spectrum(x, axis, is_one_sided) };
    parts(z, input.dtype())
}

fn short_time(s: NodeSite) -> Result<Term> {
    s.promise_rank(4);
    let (input, step, window) = (s.input(0), s.input(1).scalar_index(), s.optional(2));
    let x = if input.rank()? == 2 { input.widened() } else { numbers(input)? }.expect_rank(2);
    let len = window.map(|window| window.dim(0)).or(s.optional(3).map(Term::scalar_index));
    let len = len.unwrap_or(x.dim(1));
    (step.gt(0) & len.le(x.dim(1))).require("the frames do not fit the signal", &[step, len])?;
    let starts = s.iota((x.dim(1) - len) / step + 1) * step;
    let frames = x.gather(1, starts.expand(&[1]) + s.iota(len));
    // A window pushes far bins below float32's precision. They would cancel to exact zeros, whose
    // phase vocoders then compute as 0 / 0.
    let frames = frames.cast(if x.dtype().is_complex() { DType::C128 } else { DType::F64 });
    let frames = window.map_or(frames, |window| frames * window.cast(frames.dtype()));
    parts(spectrum(frames, 2, s.attr_or("onesided", true)?), input.dtype())
}

fn window(s: NodeSite, [a, b, c]: [f64; 3]) -> Result<Term> {
    let size = s.input(0).scalar_index();
    let period = size - i64::from(!s.attr_or("periodic", true)?);
    let angle = s.iota_of(DType::F64, size) * TAU / period.cast(DType::F64);
    let weights = a - b * angle.unary(Unary::Cos) + c * (2 * angle).unary(Unary::Cos);
    Ok(weights.cast(s.attr_or("output_datatype", DType::F32)?))
}

/// Triangles whose corners are evenly spaced in mels, and moved down to whole bins.
fn mel_weights(s: NodeSite) -> Result<Term> {
    let [count, len] = s.inputs().map(Term::scalar_index);
    let real = |x| Term::reshape(x, &[]).cast(DType::F64);
    let [low, high] = [3, 4].map(|it| 2595 * (1 + real(s.input(it)) / 700).unary(Unary::Log10));
    let mels = low + s.iota_of(DType::F64, count + 2) * ((high - low) / real(count + 2));
    let hertz = 700 * (s.number(DType::F64, 10.0).pow(mels / 2595) - 1);
    let corners = (real(len + 1) * hertz / real(s.input(2))).floor();
    let [left, peak, right] = [0, 1, 2].map(|first| corners.slice(0, first, count));
    let bin = s.iota_of(DType::F64, len / 2 + 1).expand(&[1]);
    let slope = bin.lt(peak).select((bin - left) / (peak - left), (right - bin) / (right - peak));
    let weights = bin.eq(peak).select(1, slope.only_where(bin.gt(left) & bin.lt(right)));
    Ok(weights.cast(s.attr_or("output_datatype", DType::F32)?))
}
