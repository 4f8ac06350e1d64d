//! Random draws. ONNX fixes their distributions, and leaves the numbers to each runtime.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_ir::{Effects, Reduction, Type};
use anabranch_library::formula::Term;
use anabranch_library::random::philox::{Distribution, Philox};
use anabranch_tensor::{DType, Result, Shape, err};

use super::reduction::position;
use super::{NodeSite, Op, several, single};
use crate::graph::Attr;

pub const OPS: &[Op] = &[
    single("RandomUniform", |s| uniform(s, s.required(0, "shape")?, DType::F32)),
    single("RandomUniformLike", |s| uniform(s, s.input(0).shape(), s.input(0).dtype())),
    single("RandomNormal", |s| normal(s, s.required(0, "shape")?, DType::F32)),
    single("RandomNormalLike", |s| normal(s, s.input(0).shape(), s.input(0).dtype())),
    single("Bernoulli", |s| {
        let chance = s.input(0).widened();
        let hits = draw(s, Distribution::Uniform, chance.shape(), chance.dtype())?.lt(chance);
        Ok(hits.cast(s.attr_or("dtype", s.input(0).dtype())?))
    }),
    single("Multinomial", |s| {
        let (logits, count) = (s.input(0).expect_rank(2).widened(), s.attr_or("sample_size", 1)?);
        let shape = s.vector(&[logits.dim(0), s.size(count), logits.dim(1)]);
        let noise = -(-draw(s, Distribution::Uniform, shape, logits.dtype())?.log()).log();
        let chosen = position(logits.expand(&[1]) + noise, Reduction::Max, 2);
        Ok(chosen.cast(s.attr_or("dtype", DType::I32)?))
    }),
    several("Dropout", |s| {
        let (x, training) = (s.input(0), s.optional(2).map_or(s.flag(false), |it| it.reshape(&[])));
        if training.as_flag() == Some(false) {
            let dtype = if s.node.opset < 10 { x.dtype() } else { DType::Bool };
            return Ok(vec![x, s.number(dtype, 1.0).broadcast_as(x.shape())]);
        }
        let (wide, half) = (x.widened(), s.number(DType::F32, 0.5));
        let ratio =
            s.optional(1).unwrap_or(half).reshape(&[]).cast(wide.dtype()).only_where(training);
        let is_kept = draw(s, Distribution::Uniform, x.shape(), wide.dtype())?.ge(ratio);
        Ok(vec![(wide / (1 - ratio)).only_where(is_kept).cast(x.dtype()), is_kept])
    }),
];

fn uniform<'a>(s: NodeSite<'a>, shape: Term<'a>, default: DType) -> Result<Term<'a>> {
    let (low, high) = (s.attr_or("low", 0.0)?, s.attr_or("high", 1.0)?);
    Ok(draw(s, Distribution::Uniform, shape, s.attr_or("dtype", default)?)? * (high - low) + low)
}

fn normal<'a>(s: NodeSite<'a>, shape: Term<'a>, default: DType) -> Result<Term<'a>> {
    let (mean, scale) = (s.attr_or("mean", 0.0)?, s.attr_or("scale", 1.0)?);
    Ok(draw(s, Distribution::Normal, shape, s.attr_or("dtype", default)?)? * scale + mean)
}

/// Each node has its own stream in each session. With a seed, every session's is the same.
fn draw<'a>(
    s: NodeSite<'a>,
    distribution: Distribution,
    shape: Term<'a>,
    dtype: DType,
) -> Result<Term<'a>> {
    let seed = match s.node.attrs.get("seed") {
        Some(Attr::Int(seed)) => *seed as u64,
        Some(Attr::Float(seed)) => seed.to_bits().into(),
        _ => RandomState::new().hash_one(()),
    };
    let draws = s.resources.get_or_make(s.node.label(), || AtomicU64::new(0));
    let known = shape.entries().map_or(Shape::UNKNOWN, |sizes| s.shape_of_sizes(&sizes));
    let effects = Effects::MAY_FAIL | Effects::WRITES;
    s.routine(&[shape], Type::Tensor(dtype, known), effects, move |args| {
        let size = |size| usize::try_from(size).map_err(|_| err!("a size of {size} is negative"));
        let dims = args[0].to_i64s()?.into_iter().map(size).collect::<Result<Vec<_>>>()?;
        let generator = Philox::scrambled([seed, draws.fetch_add(1, Ordering::Relaxed)]);
        distribution.draw(generator, dtype, &dims)
    })
}
