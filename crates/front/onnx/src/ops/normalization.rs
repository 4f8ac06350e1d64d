//! Normalising by a batch, a layer, a group or a neighbourhood.

use anabranch_library::formula::Term;
use anabranch_library::statistics::mean;
use anabranch_library::windows::Slide;
use anabranch_tensor::{DType, Result, ensure, normalize_axis};

use super::{NodeSite, Op, several, single, tensor_of};
use crate::import::{channels_first, channels_last, is_stored_channels_last};

pub const OPS: &[Op] = &[
    several("BatchNormalization", batch)
        .giving(|s, output| tensor_of(s.input(if output == 0 { 0 } else { 3 }).dtype())),
    several("LayerNormalization", |s| {
        let (x, stash) = (s.input(0), s.attr_or("stash_type", DType::F32)?);
        let [y, average, inverse] = layer(x, s.axis(x, -1)?, s.attr_or("epsilon", EPSILON)?)?;
        Ok(vec![affine(y, s.input(1), s.optional(2)), average.cast(stash), inverse.cast(stash)])
    })
    .giving(|s, output| tensor_of(if output == 0 { s.input(0).dtype() } else { DType::F32 })),
    single("RMSNormalization", root_mean_square).giving(|s, _| tensor_of(s.input(1).dtype())),
    single("SimplifiedLayerNormalization", root_mean_square),
    single("InstanceNormalization", |s| {
        let x = s.input(0);
        let [y, ..] = layer(x, x.axis(2)?, s.attr_or("epsilon", EPSILON)?)?;
        Ok(affine(y, per_channel(s.input(1), x)?, Some(per_channel(s.input(2), x)?)))
    }),
    single("GroupNormalization", |s| {
        let (x, groups) = (s.input(0), s.size(s.attr("num_groups")?));
        let grouped = x.reshape(&[x.dim(0), groups, s.int(-1)]);
        let [y, ..] = layer(grouped, 2, s.attr_or("epsilon", EPSILON)?)?;
        // Until opset 21 each group had one scale.
        let y = if s.node.opset < 21 { y } else { y.reshape(&x.dims()?) };
        let y = affine(y, per_channel(s.input(1), y)?, Some(per_channel(s.input(2), y)?));
        Ok(y.reshape(&x.dims()?))
    }),
    single("MeanVarianceNormalization", |s| {
        let x = s.input(0).widened();
        let axes = s.attr_or::<&[i64]>("axes", &[0, 2, 3])?.iter();
        let mut axes = axes.map(|&it| normalize_axis(it, x.rank()?)).collect::<Result<Vec<_>>>()?;
        if axes.is_empty() {
            axes.extend(0..x.rank()?);
        }
        axes.sort_unstable();
        axes.dedup();
        let [average, variance] = moments(x, &axes);
        Ok(((x - average) / (variance.sqrt() + s.attr_or("epsilon", 1e-9)?))
            .cast(s.input(0).dtype()))
    }),
    single("LpNormalization", |s| {
        let (x, axis, p) = (s.input(0).widened(), [s.axis(s.input(0), -1)?], s.attr_or("p", 2)?);
        ensure!(matches!(p, 1i64 | 2), "p must be 1 or 2");
        let norm = if p == 1 { x.abs().sum(&axis) } else { (x * x).sum(&axis).sqrt() };
        Ok((x / norm.eq(0).select(1, norm).expand(&axis)).cast(s.input(0).dtype()))
    }),
    single("LRN", |s| {
        let (x, size) = (channels_last(s.input(0)).widened(), s.attr::<usize>("size")?);
        let slide = Slide { padding: Some([size.saturating_sub(1) / 2, size / 2]), ..Slide::STILL };
        let taps = slide.taps(x * x, x.axis(-1)?, size, s.zero(x.dtype()))?;
        let energy = taps[1..].iter().fold(taps[0], |sum, &tap| sum + tap);
        let norm = s.attr_or("bias", 1.0)? + s.attr_or("alpha", 1e-4)? / size as f64 * energy;
        Ok(channels_first((x * norm.pow(-s.attr_or("beta", 0.75)?)).cast(s.input(0).dtype())))
    }),
];

const EPSILON: f64 = 1e-5;

/// The mean and the variance, which keep their axes.
fn moments<'a>(x: Term<'a>, axes: &[usize]) -> [Term<'a>; 2] {
    let average = mean(x, axes).expand(axes);
    [average, mean((x - average) * (x - average), axes).expand(axes)]
}

/// `x` standardised over the axes from `first` on, its mean, and the inverse of its deviation.
pub fn layer(x: Term<'_>, first: usize, epsilon: f64) -> Result<[Term<'_>; 3]> {
    let [average, variance] = moments(x.widened(), &Vec::from_iter(first..x.rank()?));
    let inverse = (variance + epsilon).rsqrt();
    Ok([(x.widened() - average) * inverse, average, inverse])
}

/// The result has the dtype of `scale`.
pub fn affine<'a>(y: Term<'a>, scale: Term<'a>, bias: Option<Term<'a>>) -> Term<'a> {
    let scaled = y * scale.cast(y.dtype());
    bias.map_or(scaled, |bias| scaled + bias.cast(y.dtype())).cast(scale.dtype())
}

fn per_channel<'a>(vector: Term<'a>, x: Term<'a>) -> Result<Term<'a>> {
    Ok(vector.expand_to(x.rank()?.saturating_sub(1)))
}

fn root_mean_square(s: NodeSite) -> Result<Term> {
    let x = s.input(0).widened();
    let axes = Vec::from_iter(s.axis(x, -1)?..x.rank()?);
    let inverse = (mean(x * x, &axes).expand(&axes) + s.attr_or("epsilon", EPSILON)?).rsqrt();
    Ok(affine(x * inverse, s.input(1), None))
}

fn batch(s: NodeSite) -> Result<Vec<Term>> {
    let input = s.input(0);
    let is_turned = is_stored_channels_last(input) && s.input(1).rank()? == 1;
    let x = if is_turned { channels_last(input) } else { input }.widened();
    let (rank, stored) = (x.rank()?, if is_turned { 1 } else { x.rank()?.saturating_sub(1) });
    let [scale, bias, mut average, mut variance] =
        [1, 2, 3, 4].map(|position| s.input(position).cast(x.dtype()).expand_to(stored));
    let mut running = vec![];
    if s.attr_or("training_mode", s.node.opset < 14 && s.node.output_count() > 1)? {
        let channels = if is_turned { rank - 1 } else { 1 };
        let (old, momentum) = ([average, variance], s.attr_or("momentum", 0.9)?);
        [average, variance] = moments(x, &Vec::from_iter((0..rank).filter(|&it| it != channels)));
        for (old, new) in old.into_iter().zip([average, variance]) {
            running
                .push((old * momentum + new * (1.0 - momentum)).flatten().cast(s.input(3).dtype()));
        }
    }
    let factor = (variance + s.attr_or("epsilon", EPSILON)?).rsqrt() * scale;
    let y = ((x - average) * factor + bias).cast(input.dtype());
    Ok([vec![if is_turned { channels_first(y) } else { y }], running].concat())
}
