//! Batch normalisation and local response normalisation.

use anabranch_library::windows::Slide;
use anabranch_tensor::{DType, Result, ensure};

use super::activation::{other_axes, per_channel};
use super::reduction::mean;
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    several("FusedBatchNorm", batch_norm),
    several("FusedBatchNormV2", batch_norm),
    several("FusedBatchNormV3", |s| Ok([batch_norm(s)?, vec![s.zero(DType::F32)]].concat())),
    several("FusedBatchNormGrad", batch_norm_grad),
    several("FusedBatchNormGradV2", batch_norm_grad),
    several("FusedBatchNormGradV3", batch_norm_grad),
    single("BatchNormWithGlobalNormalization", |s| {
        let [x, mean, variance, offset, scale] = s.inputs();
        let scale =
            if s.attr("scale_after_normalization")? { scale } else { s.number(x.dtype(), 1.0) };
        normalize(s, x, [scale, offset, mean, variance], s.float("variance_epsilon")?)
    }),
    single("LRN", |s| local_response(s, s.input(0))),
    single("LRNGrad", |s| s.input(1).pull_back(s.input(0), &|x| local_response(s, x))),
];

pub(super) fn normalize<'a>(
    s: NodeSite<'a>,
    x: Term<'a>,
    [scale, offset, mean, variance]: [Term<'a>; 4],
    epsilon: f64,
) -> Result<Term<'a>> {
    let factor = (variance + epsilon).rsqrt() * scale;
    Ok((x - per_channel(s, mean, x)?) * per_channel(s, factor, x)? + per_channel(s, offset, x)?)
}

/// The mean and the variance of each channel.
fn moments<'a>(s: NodeSite<'a>, x: Term<'a>) -> Result<[Term<'a>; 2]> {
    let axes = other_axes(s, x)?;
    let average = mean(x, &axes);
    let centred = x - per_channel(s, average, x)?;
    Ok([average, mean(centred * centred, &axes)])
}

/// As in TensorFlow, only `y` has a derivative, and not by the moving statistics.
fn batch_norm(s: NodeSite) -> Result<Vec<Term>> {
    let [input, scale, offset, old_mean, old_variance] = s.inputs();
    ensure!(
        matches!(input.rank()?, 4 | 5),
        "batch normalisation takes 4 or 5 axes, not {}",
        input.ty()
    );
    let (x, old) = (input.cast(scale.dtype()), [old_mean, old_variance].map(frozen));
    let training = s.attr("is_training")?;
    let [average, variance] = if training { moments(s, x)? } else { old };
    let y = normalize(s, x, [scale, offset, average, variance], s.float("epsilon")?)?
        .cast(input.dtype());
    let mut moving = old;
    if training {
        let count =
            s.product(&other_axes(s, x)?.iter().map(|&axis| x.dim(axis)).collect::<Vec<_>>());
        let unbiased = variance * (count.cast(x.dtype()) / (count - 1).max(1).cast(x.dtype()));
        let share = s.float("exponential_avg_factor")?;
        let new = [average, unbiased];
        moving = if share == 1.0 {
            new
        } else {
            [0, 1].map(|i| old[i] * (1.0 - share) + new[i] * share)
        };
    }
    Ok([y].into_iter().chain([moving[0], moving[1], average, variance].map(frozen)).collect())
}

/// A constant needs no guard, and stays foldable without one.
fn frozen(x: Term) -> Term {
    if x.as_constant().is_some() { x } else { x.stop_gradient() }
}

fn batch_norm_grad(s: NodeSite) -> Result<Vec<Term>> {
    let [dy, input, scale, saved_mean, saved_variance] = s.inputs();
    let (dy, x, axes) = (dy.cast(scale.dtype()), input.cast(scale.dtype()), other_axes(s, input)?);
    let training = s.attr("is_training")?;
    // Working the moments out again lets a second derivative see that they depend on `x`.
    let [average, variance] = if training { moments(s, x)? } else { [saved_mean, saved_variance] };
    let inverse = (variance + s.float("epsilon")?).rsqrt();
    let unit = (x - per_channel(s, average, x)?) * per_channel(s, inverse, x)?;
    let mut direction = dy;
    if training {
        direction = dy
            - per_channel(s, mean(dy, &axes), x)?
            - unit * per_channel(s, mean(dy * unit, &axes), x)?;
    }
    let dx = (direction * per_channel(s, scale * inverse, x)?).cast(input.dtype());
    let unused = s.zeros(scale.dtype(), &[s.int(0)]);
    Ok(vec![dx, (dy * unit).sum(&axes), dy.sum(&axes), unused, unused])
}

fn local_response<'a>(s: NodeSite<'a>, x: Term<'a>) -> Result<Term<'a>> {
    let wide = x.expect_rank(4).widened();
    let radius: usize = s.attr("depth_radius")?;
    let slide = Slide { padding: Some([radius; 2]), ..Slide::STILL };
    let taps = slide.taps(wide * wide, 3, radius.saturating_mul(2) | 1, s.zero(wide.dtype()))?;
    let energy = taps[1..].iter().fold(taps[0], |sum, &tap| sum + tap);
    let norm = s.float("bias")? + s.float("alpha")? * energy;
    Ok((wide * norm.pow(-s.float("beta")?)).cast(x.dtype()))
}
