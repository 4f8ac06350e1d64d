//! Convolutions, and their transposes.

use anabranch_library::formula::Term;
use anabranch_library::windows::{Slide, convolve};
use anabranch_tensor::{Result, ensure};

use super::elementwise::swish;
use super::window::{self, Motion, auto_pad, halves, padded};
use super::{NodeSite, Op, several, single};
use crate::import::{channels_first, channels_last};

pub const OPS: &[Op] = &[
    single("Conv", |s| Ok(biased(convolution(s, s.input(0), s.input(1))?, s.optional(2)))),
    single("ConvTranspose", |s| Ok(biased(transposed(s)?, s.optional(2)))),
    single("Col2Im", columns_to_image),
    several("CausalConvWithState", causal),
];

/// The result, with its channels first again.
fn biased<'a>(sums: Term<'a>, bias: Option<Term<'a>>) -> Term<'a> {
    channels_first(bias.map_or(sums, |bias| sums + bias.expect_rank(1)))
}

/// The weights with their spatial axes first, then inputs and outputs, and those axes' sizes.
fn filter(weights: Term<'_>) -> Result<(Term<'_>, Vec<usize>)> {
    let rank = weights.rank()?;
    ensure!(rank >= 3, "the weights need 3 axes or more, but are {}", weights.ty());
    let shape = (2..rank).map(|axis| weights.known_dim(axis)).collect::<Result<_>>()?;
    Ok((weights.transpose(&Vec::from_iter((2..rank).chain([1, 0]))), shape))
}

/// Takes ONNX's layout, and gives the channels last.
pub fn convolution<'a>(s: NodeSite<'a>, x: Term<'a>, weights: Term<'a>) -> Result<Term<'a>> {
    let (filter, shape) = filter(weights)?;
    let mut image = channels_last(x.expect_rank(shape.len() + 2));
    let channels = weights.dim(1) * s.size(s.attr_or("group", 1)?);
    let misfit = "the input's channels do not fit the weights and the groups";
    channels.eq(image.dim(shape.len() + 1)).require(misfit, &[x.shape(), weights.shape()])?;
    let motions = window::over(s, image, &shape)?;
    let fixed = |motion: &Motion| {
        let [before, after] = motion.padding.map(|width| usize::try_from(width.as_int()?).ok());
        Some(Slide { padding: Some([before?, after?]), ..motion.unpadded() })
    };
    let slides = match motions.iter().map(fixed).collect::<Option<Vec<_>>>() {
        Some(slides) => slides,
        None => {
            image = padded(image, motions.iter().map(|it| it.padding), s.zero(x.dtype()))?;
            motions.iter().map(Motion::unpadded).collect()
        }
    };
    convolve(image, filter, &slides)
}

/// The derivative of a convolution by its image, cut or extended to the output's size.
fn transposed(s: NodeSite) -> Result<Term> {
    let (weights, (filter, shape)) = (s.input(1), filter(s.input(1))?);
    let (x, rank) = (channels_last(s.input(0).expect_rank(shape.len() + 2)), shape.len());
    let (motions, auto_pad) = (window::stated(s, &shape)?, auto_pad(s)?);
    let extras = window::sizes(s, "output_padding", rank, 0)?;
    let asked = s.attr_or("output_shape", Vec::<usize>::new())?;
    let asked = asked.len().checked_sub(rank).map(|first| &asked[first..]);
    let reach = |(axis, it): (usize, &Motion)| (x.dim(1 + axis) - 1) * it.stride as i64 + it.span();
    let mut dims = vec![x.dim(0)];
    dims.extend(motions.iter().enumerate().map(reach));
    dims.push(weights.dim(1) * s.size(s.attr_or("group", 1)?));
    let slides = Vec::from_iter(motions.iter().map(Motion::unpadded));
    let mut y =
        s.zeros(x.dtype(), &dims).pull_back(x, &|image| convolve(image, filter, &slides))?;
    for (at, motion) in motions.iter().enumerate() {
        let (axis, whole) = (1 + at, dims[1 + at] + s.size(extras[at]));
        let len = match (asked, auto_pad) {
            (Some(asked), _) => s.size(asked[at]),
            (None, "NOTSET") => whole - motion.padding[0] - motion.padding[1],
            (None, "VALID") => whole,
            (None, _) => (x.dim(axis) * motion.stride as i64).min(whole),
        };
        let is_stated = asked.is_none() && auto_pad == "NOTSET";
        let [before, _] =
            if is_stated { motion.padding } else { halves((whole - len).max(0), auto_pad) };
        let lack = (before + len - dims[axis]).max(0);
        y = y.pad_axis(axis, [s.int(0), lack])?.slice(axis, before, len);
    }
    Ok(y)
}

/// The derivative of cutting an image into blocks.
fn columns_to_image(s: NodeSite) -> Result<Term> {
    let (columns, sides) = (s.input(0).expect_rank(3), s.input(1).entries()?);
    s.promise_rank(sides.len() + 2);
    let block = s.input(2).known_ints()?.into_iter().map(|size| size.clamp(0, 1 << 32) as usize);
    let block = Vec::from_iter(block);
    ensure!(block.len() == sides.len(), "the image and the block differ in rank");
    let (motions, taps) = (window::stated(s, &block)?, s.input(2).entries()?);
    let dims = [&[columns.dim(0), columns.dim(1) / s.product(&taps)], &sides[..]].concat();
    s.zeros(columns.dtype(), &dims).pull_back(columns, &|image| {
        let zero = s.zero(columns.dtype());
        let image = padded(channels_last(image), motions.iter().map(|it| it.padding), zero)?;
        let still = [Slide::STILL];
        let slides = still.into_iter().chain(motions.iter().map(Motion::unpadded)).chain(still);
        let taps = Slide::all_taps(
            &Vec::from_iter(slides),
            &[&[1], &block[..], &[1]].concat(),
            image,
            zero,
        )?;
        let taps = Vec::from_iter(taps.into_iter().map(channels_first));
        Ok(s.stack(&taps, 2).reshape(&columns.dims()?))
    })
}

fn causal(s: NodeSite) -> Result<Vec<Term>> {
    let [x, weights] = s.inputs().map(|it| it.expect_rank(3));
    let slide = Slide { dilation: s.attr_or("dilation", 1)?, ..Slide::STILL };
    let kept = (weights.dim(2) - 1) * s.size(slide.dilation);
    let past = s.optional(3).unwrap_or(s.zeros(x.dtype(), &[x.dim(0), x.dim(1), kept]));
    let whole = s.concat(&[past, x], 2);
    let sums = convolve(channels_last(whole.widened()), filter(weights.widened())?.0, &[slide])?;
    let y = biased(sums, s.optional(2).map(Term::widened));
    let is_plain = s.word("activation", &["none", "silu", "swish"])? == "none";
    Ok(vec![
        if is_plain { y } else { swish(y, 1.0) }.cast(x.dtype()),
        whole.slice(2, x.dim(2), kept),
    ])
}
