//! Biases, activation functions and losses.

use anabranch_ir::{Indexing, Unary};
use anabranch_tensor::{Result, Shape, ensure};

use super::indexing::hits;
use super::math::alike;
use crate::formula::{NodeSite, Term, several, single, unary};
use crate::registry::Op;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_FLOOR: f64 = 1.758_099_340_847_376_8;

pub(super) const OPS: &[Op] = &[
    single("BiasAdd", |s| bias_add(s, s.input(0), s.input(1))),
    single("BiasAddV1", |s| bias_add(s, s.input(0), s.input(1))),
    single("BiasAddGrad", |s| Ok(s.input(0).sum(&other_axes(s, s.input(0))?))),
    unary("Relu", |x| x.relu()),
    single("ReluGrad", |s| alike(s, |dy, x| masked(dy, x.gt(0)))),
    // With the bound first, the derivative at 6 is zero.
    unary("Relu6", |x| x.site.number(x.dtype(), 6.0).min(x.relu())),
    single("Relu6Grad", |s| alike(s, |dy, x| masked(dy, x.gt(0) & x.lt(6)))),
    single("LeakyRelu", |s| Ok(leaky_relu(s.input(0), s.float("alpha")?))),
    single("LeakyReluGrad", |s| {
        let alpha = s.float("alpha")?;
        alike(s, |dy, x| x.gt(0).select(dy, dy * alpha))
    }),
    unary("Elu", |x| x.lt(0).select(x.min(0).expm1(), x)),
    single("EluGrad", |s| alike(s, |dy, y| y.lt(0).select((y + 1) * dy, dy))),
    unary("Selu", |x| x.lt(0).select(SELU_FLOOR * x.min(0).expm1(), SELU_SCALE * x)),
    single("SeluGrad", |s| {
        alike(s, |dy, y| y.ge(0).select(dy * SELU_SCALE, dy * (y + SELU_FLOOR)))
    }),
    unary("Softplus", |x| x.unary(Unary::Softplus)),
    single("SoftplusGrad", |s| alike(s, |dy, x| dy * x.sigmoid())),
    unary("Softsign", |x| x / (x.abs() + 1)),
    single("SoftsignGrad", |s| alike(s, |dy, x| dy / ((x.abs() + 1) * (x.abs() + 1)))),
    unary("Softmax", |x| x.softmax(false)),
    unary("LogSoftmax", |x| x.softmax(true)),
    several("SoftmaxCrossEntropyWithLogits", cross_entropy),
    several("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy),
];

/// The product with a mask, which does not hide an infinity or a NaN.
pub(super) fn masked<'a>(dy: Term<'a>, mask: Term<'a>) -> Term<'a> {
    mask.select(dy, dy * dy.site.zero(dy.dtype()))
}

pub(super) fn leaky_relu(x: Term, alpha: f64) -> Term {
    x.gt(0).select(x, x * alpha)
}

/// The axis of `x` that the node's `data_format` gives to channels.
pub(super) fn channel_axis(s: NodeSite, x: Term) -> Result<usize> {
    let rank = x.rank()?;
    ensure!(rank >= 2, "expected a tensor of rank 2 or more, got {}", x.ty());
    let format = s.attr_or("data_format", "NHWC")?;
    Ok(if format.starts_with("NC") || format == "CHANNELS_FIRST" { 1 } else { rank - 1 })
}

/// Every axis but the channels.
pub(super) fn other_axes(s: NodeSite, x: Term) -> Result<Vec<usize>> {
    let channels = channel_axis(s, x)?;
    Ok((0..x.rank()?).filter(|&axis| axis != channels).collect())
}

/// A vector with an element for each channel of `x`, shaped to broadcast against it.
pub(super) fn per_channel<'a>(s: NodeSite<'a>, vector: Term<'a>, x: Term<'a>) -> Result<Term<'a>> {
    let axis = channel_axis(s, x)?;
    Ok(vector.expect(Shape::from_iter([x.known_shape().dim(axis)])).expand_to(x.rank()? - axis))
}

pub(super) fn bias_add<'a>(s: NodeSite<'a>, x: Term<'a>, bias: Term<'a>) -> Result<Term<'a>> {
    let shaped = per_channel(s, bias, x)?;
    let axis = channel_axis(s, x)?;
    if x.known_shape().dim(axis).is_none() {
        let fits = bias.expect_rank(1).dim(0).eq(x.dim(axis));
        fits.require("there must be a bias for each channel", &[bias.shape(), x.shape()])?;
    }
    Ok(x + shaped)
}

/// As in TensorFlow, the derivative takes each row of labels to sum to 1.
fn cross_entropy(s: NodeSite) -> Result<Vec<Term>> {
    let [logits, labels] = s.inputs();
    let shape = (logits + labels).expect_rank(2).shape();
    let [logits, labels] = [logits, labels].map(|x| x.broadcast_as(shape));
    let (surprise, backprop) = (-logits.softmax(true), logits.softmax(false) - labels);
    let loss = (labels * surprise).sum(&[1]).with_gradient(&[logits, labels], |dy| {
        vec![dy.expand(&[1]) * backprop, dy.expand(&[1]) * surprise]
    });
    Ok(vec![loss, backprop])
}

fn sparse_cross_entropy(s: NodeSite) -> Result<Vec<Term>> {
    let (logits, labels) = (s.input(0).expect_rank(2), s.input(1).expect_rank(1));
    let loss = -logits
        .softmax(true)
        .gather_by(Indexing { axis: 1, batch_dims: 1, lenient: false }, labels);
    let (classes, chosen) = (logits.dim(1), labels.index());
    (chosen.ge(0) & chosen.lt(classes)).require("a label is out of range", &[labels, classes])?;
    Ok(vec![loss, logits.softmax(false) - hits(labels, classes, 1)?.cast(logits.dtype())])
}
