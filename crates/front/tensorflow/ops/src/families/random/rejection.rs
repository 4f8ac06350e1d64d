//! The distributions that are drawn by rejection, each sample from its own place in the stream.

use anabranch_ir::Value;
use anabranch_tensor::{DType, Result, Shape, Tensor, element_count, ensure};

use super::{asked_dims, asked_shape, blocks_for, kernel};
use crate::elements::{cast, doubles};
use crate::formula::{NodeSite, Term};
use crate::{Context, Kernel};
use anabranch_library::random::philox::{RESERVED, Words, filled};

/// An op whose last input holds a parameter for each of the distributions that it draws from.
fn by_parameter(cx: &mut Context, dtype: DType, one: fn(&mut Words, f64) -> f64) -> Result<Kernel> {
    // Only a stateful op leaves the parameters' axes out of the shape that it is given.
    let (at, appends) =
        (cx.all_inputs().len().saturating_sub(1), cx.node().op.starts_with("Random"));
    let (samples, own) =
        (asked_shape(cx)?, if appends { cx.shape(cx.input(at)?) } else { Shape::scalar() });
    let shape = samples.dims().zip(own.dims()).map(|(a, b)| a.iter().chain(b).copied().collect());
    kernel(cx, shape.unwrap_or_default(), move |seed, args| {
        let given = &args[at];
        let dims = [&asked_dims(&args[0])?[..], if appends { given.dims() } else { &[] }].concat();
        ensure!(
            dims.ends_with(given.dims()),
            "shape {dims:?} must end with that of the parameters, {}",
            given.shape()
        );
        let (philox, parameters) = (seed.generator(args, blocks_for(&dims)?)?, doubles(given)?);
        let (count, len, mut drawn) = (parameters.len(), element_count(&dims)?, 0);
        let samples: Tensor = filled(&dims, || {
            // Each parameter has its samples side by side in the stream.
            let (sample, which) = (drawn / count, drawn % count);
            drawn += 1;
            let place = which * (len / count) + sample;
            one(&mut philox.skipped(place as u128 * RESERVED).words(), parameters[which])
        })?;
        cast(&samples, dtype)
    })
}

/// The next of some numbers that are drawn in pairs. TensorFlow uses the second of each first.
pub(super) fn next(spare: &mut Option<f64>, pair: impl FnOnce() -> [f64; 2]) -> f64 {
    spare.take().unwrap_or_else(|| {
        let [first, second] = pair();
        *spare = Some(first);
        second
    })
}

pub(super) fn gamma(cx: &mut Context) -> Result<Value> {
    let dtype = cx.dtype(cx.input(cx.all_inputs().len().saturating_sub(1))?)?;
    let kernel = by_parameter(cx, dtype, one_gamma)?.pullback(|b, call| {
        call.by(b, |s, y, dy| {
            let inputs = s.all_inputs();
            let alpha = inputs[inputs.len() - 1];
            let slopes = s.apply("RandomGammaGrad", &[], &[alpha, y[0]]);
            let mut cotangents = vec![None; inputs.len() - 1];
            cotangents.push(Some((dy[0] * slopes).sum_to(alpha.shape())));
            Ok(cotangents)
        })
    });
    kernel.single(cx)
}

/// How a sample moves with alpha, if its quantile stays the same.
pub(super) fn gamma_slope(s: NodeSite) -> Result<Term> {
    let [alpha, x] = s.inputs().map(|it| it.cast(DType::F64));
    let density = ((alpha - 1) * x.log() - x - s.apply("Lgamma", &[], &[alpha])).exp();
    let slope = -s.apply("IgammaGradA", &[], &[alpha, x]) / density;
    Ok(slope.only_where(x.ne(0)).cast(s.input(0).dtype()))
}

/// Marsaglia and Tsang's method.
fn one_gamma(words: &mut Words, alpha: f64) -> f64 {
    let (mut normal, mut uniform) = (None, None);
    let mut uniform = |words: &mut Words| next(&mut uniform, || [words.f64(), words.f64()]);
    if !(alpha > 0.0 && alpha.is_finite()) {
        return f64::NAN;
    } else if alpha == 1.0 {
        return -(1.0 - uniform(words)).ln();
    }
    let d = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    loop {
        let x = next(&mut normal, || words.normals_f64());
        let v = (1.0 + x / (3.0 * d.sqrt())).powi(3);
        if v > 0.0 && uniform(words).ln() < 0.5 * x * x + d * (1.0 - v + v.ln()) {
            return d * v * if alpha < 1.0 { uniform(words).powf(1.0 / alpha) } else { 1.0 };
        }
    }
}

pub(super) fn poisson(cx: &mut Context) -> Result<Value> {
    let dtype = cx.attr("dtype")?;
    by_parameter(cx, dtype, one_poisson)?.pullback(|_, _| Ok(vec![])).single(cx)
}

/// Knuth's product for small rates, and Hörmann's transformed rejection for the rest.
fn one_poisson(words: &mut Words, rate: f64) -> f64 {
    let mut spare = None;
    let mut uniform = || next(&mut spare, || [words.f64(), words.f64()]);
    if rate < 10.0 {
        let (mut count, mut product) = (0.0, uniform());
        while product > (-rate).exp() {
            (count, product) = (count + 1.0, product * uniform());
        }
        return count;
    } else if !rate.is_finite() {
        return rate;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let (a, inverse_alpha) = (0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4));
    loop {
        let (u, v) = (uniform() - 0.5, uniform());
        let edge = 0.5 - u.abs();
        let count = ((2.0 * a / edge + b) * u + rate + 0.43).floor();
        let is_central = edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2.0);
        let is_possible = count >= 0.0 && (edge >= 0.013 || v <= edge);
        let log_mass = || count * rate.ln() - rate - spec_math::cephes64::lgam(count + 1.0);
        if is_central
            || (is_possible && (v * inverse_alpha / (a / (edge * edge) + b)).ln() <= log_mass())
        {
            return count;
        }
    }
}
