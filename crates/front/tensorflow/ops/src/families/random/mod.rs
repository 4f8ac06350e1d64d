//! Random ops. A stateful one draws from its node's own stream, which lasts for the session; a
//! stateless one is a pure function of its seed.

mod parameterized;
mod rejection;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_ir::{Datum, Effects, Prim, Value, Values};
use anabranch_library::random::philox::{Distribution, Philox, RESERVED, filled};
use anabranch_tensor::{DType, Dims, Result, Shape, Tensor, bail, element_count, ensure, err};

use self::parameterized::{binomial, truncated_normal};
use self::rejection::{gamma, gamma_slope, poisson};
use super::lists::{rows, stacked};
use crate::elements::integer;
use crate::formula::single;
use crate::kernel::tensors;
use crate::registry::{Op, multi, op};
use crate::{Context, Kernel};

pub(super) const OPS: &[Op] = &[
    op("RandomUniform", |cx| sample(cx, Distribution::Uniform)),
    op("RandomStandardNormal", |cx| sample(cx, Distribution::Normal)),
    op("TruncatedNormal", |cx| sample(cx, Distribution::Truncated)),
    op("RandomUniformInt", integers),
    op("RandomShuffle", shuffle),
    op("Multinomial", multinomial),
    op("RandomGamma", gamma),
    single("RandomGammaGrad", gamma_slope),
    op("RandomPoisson", poisson),
    op("RandomPoissonV2", poisson),
    op("StatelessRandomPoisson", poisson),
    op("StatelessRandomUniform", |cx| sample(cx, Distribution::Uniform)),
    op("StatelessRandomUniformV2", |cx| sample(cx, Distribution::Uniform)),
    op("StatelessRandomNormal", |cx| sample(cx, Distribution::Normal)),
    op("StatelessRandomNormalV2", |cx| sample(cx, Distribution::Normal)),
    op("StatelessTruncatedNormal", |cx| sample(cx, Distribution::Truncated)),
    op("StatelessTruncatedNormalV2", |cx| sample(cx, Distribution::Truncated)),
    op("StatelessRandomUniformFullInt", |cx| sample(cx, Distribution::Bits)),
    op("StatelessRandomUniformFullIntV2", |cx| sample(cx, Distribution::Bits)),
    op("StatelessRandomUniformInt", integers),
    op("StatelessRandomUniformIntV2", integers),
    op("StatelessRandomGammaV2", gamma),
    op("StatelessRandomGammaV3", gamma),
    op("StatelessShuffle", shuffle),
    op("StatelessMultinomial", multinomial),
    op("StatelessRandomGetAlg", |cx| cx.number(DType::I32, PHILOX.into())),
    multi("StatelessRandomGetKeyCounter", key_and_counter),
    multi("StatelessRandomGetKeyCounterAlg", key_and_counter),
    op("StatelessRandomBinomial", binomial),
    op("ParameterizedTruncatedNormal", truncated_normal),
    op("StatelessParameterizedTruncatedNormal", truncated_normal),
    op("StatefulUniform", |cx| sample(cx, Distribution::Uniform)),
    op("StatefulStandardNormalV2", |cx| sample(cx, Distribution::Normal)),
    op("StatefulTruncatedNormal", |cx| sample(cx, Distribution::Truncated)),
    op("StatefulUniformFullInt", |cx| sample(cx, Distribution::Bits)),
    op("StatefulUniformInt", integers),
    op("StatefulRandomBinomial", binomial),
    multi("RngReadAndSkip", read_and_skip),
    multi("RngSkip", read_and_skip),
];

/// TensorFlow's numbers for the algorithms.
const PHILOX: i32 = 1;
const ANY_ALGORITHM: i32 = 3;

/// The session's stream for a node with the attrs `seed` and `seed2`.
pub(super) struct Stream(Mutex<Philox>);

impl Stream {
    pub(super) fn of(cx: &Context) -> Result<Arc<Self>> {
        let seeds = match [cx.attr::<i64>("seed")?, cx.attr("seed2")?] {
            [0, 0] => [0, 1].map(|salt| RandomState::new().hash_one(salt)),
            given => given.map(|seed| seed as u64),
        };
        Ok(cx.state(|| {
            Self(Mutex::new(Philox { key: seeds[0], counter: u128::from(seeds[1]) << 64 }))
        }))
    }

    fn reserve(&self, blocks: u128) -> Philox {
        let mut philox = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let rest = philox.skipped(blocks);
        std::mem::replace(&mut philox, rest)
    }

    /// A number below `bound`, which is not zero.
    pub(super) fn below(&self, bound: usize) -> usize {
        self.reserve(1).words().u64() as usize % bound
    }
}

/// Where an op's generator comes from.
enum Seed {
    Stream(Arc<Stream>),
    /// The operand at this position is a pair of integers.
    Pair(usize),
    /// The operands from this position on are a key, a counter and an algorithm.
    Key(usize),
    /// A `tf.random.Generator`'s variable.
    State(Datum),
}

impl Seed {
    fn of(cx: &Context) -> Result<Self> {
        let inputs = anabranch_graph::op_signature(&cx.node().op).map_or(&[][..], |op| &op.inputs);
        let position = |name| inputs.iter().position(|arg| arg.name == name);
        let given = position("seed").map(Self::Pair).or(position("key").map(Self::Key));
        given.map_or_else(|| Stream::of(cx).map(Self::Stream), Ok)
    }

    /// The generator for one run of the op, which uses at most `blocks` of its output.
    fn generator(&self, args: &[Tensor], blocks: u128) -> Result<Philox> {
        match *self {
            Self::Stream(ref stream) => Ok(stream.reserve(blocks)),
            Self::State(ref variable) => advance(variable, blocks),
            Self::Pair(at) => match args[at].to_i64s()?[..] {
                [a, b] if args[at].rank() == 1 => Ok(Philox::scrambled([a as u64, b as u64])),
                _ => bail!("the seed must have shape [2], not {}", args[at].shape()),
            },
            Self::Key(at) => {
                check_algorithm(&args[at + 2])?;
                let (&[key], &[low, high, ..]) =
                    (args[at].data::<u64>()?, args[at + 1].data::<u64>()?)
                else {
                    bail!("the key must have one element and the counter two")
                };
                Ok(Philox { key, counter: u128::from(high) << 64 | u128::from(low) })
            }
        }
    }
}

fn check_algorithm(algorithm: &Tensor) -> Result<()> {
    let algorithm = integer(algorithm)?;
    ensure!(
        [PHILOX, ANY_ALGORITHM].map(i64::from).contains(&algorithm),
        Unimplemented,
        "random algorithm {algorithm} is not supported"
    );
    Ok(())
}

/// Adds an op whose one output has the shape `shape` and is made by `draw`.
fn emit(
    cx: &mut Context,
    shape: Shape,
    draw: impl Fn(&Seed, &[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Value> {
    kernel(cx, shape, draw)?.single(cx)
}

fn kernel(
    cx: &Context,
    shape: Shape,
    draw: impl Fn(&Seed, &[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Kernel> {
    if takes_state(cx) {
        let kernel = Kernel::general(Effects::ALL, move |args, _| {
            check_algorithm(args[1].tensor()?)?;
            Ok(vec![draw(&Seed::State(args[0].clone()), &tensors(&args[2..])?)?.into()])
        });
        return Ok(kernel.shapes([shape]));
    }
    let seed = Seed::of(cx)?;
    let effects = if matches!(seed, Seed::Stream(_)) { Effects::WRITES } else { Effects::NONE };
    let kernel = Kernel::pure(move |args| Ok(vec![draw(&seed, args)?]));
    Ok(kernel.effects(effects).shapes([shape]))
}

/// Whether a generator's variable and its algorithm come before the op's other inputs.
fn takes_state(cx: &Context) -> bool {
    cx.node().op.starts_with("Stateful")
}

/// What is known of the shape that the first input asks for.
fn asked_shape(cx: &mut Context) -> Result<Shape> {
    let shape = cx.input(if takes_state(cx) { 2 } else { 0 })?;
    let zero = cx.int(0);
    let operands = [cx.operand(zero), cx.operand(shape)];
    Ok(anabranch_ir::infer(&Prim::Broadcast, &operands)?.0[0].shape().cloned().unwrap_or_default())
}

fn asked_dims(shape: &Tensor) -> Result<Dims> {
    ensure!(shape.rank() == 1, "a shape must be a vector, but has shape {}", shape.shape());
    let size =
        |dim: i64| dim.try_into().map_err(|_| err!("a size must not be negative, but is {dim}"));
    shape.to_i64s()?.into_iter().map(size).collect()
}

fn blocks_for(dims: &[usize]) -> Result<u128> {
    Ok(element_count(dims)? as u128 * RESERVED)
}

fn sample(cx: &mut Context, distribution: Distribution) -> Result<Value> {
    let (shape, dtype) = (asked_shape(cx)?, cx.attr("dtype")?);
    emit(cx, shape, move |seed, args| {
        let dims = asked_dims(&args[0])?;
        distribution.draw(seed.generator(args, blocks_for(&dims)?)?, dtype, &dims)
    })
}

fn integers(cx: &mut Context) -> Result<Value> {
    let shape = asked_shape(cx)?;
    emit(cx, shape, |seed, args| {
        let (dims, [.., low, high]) = (asked_dims(&args[0])?, args) else {
            bail!("the bounds are missing")
        };
        ensure!(low.rank() == 0 && high.rank() == 0, "the bounds must be scalars");
        let (dtype, low, high) = (low.dtype(), low.to_i64s()?[0], high.to_i64s()?[0]);
        ensure!(
            low < high || dims.contains(&0),
            "the lower bound {low} is not below the upper, {high}"
        );
        let (mut words, range) =
            (seed.generator(args, blocks_for(&dims)?)?.words(), high.abs_diff(low));
        match dtype {
            DType::I32 => filled(&dims, || (low + (u64::from(words.u32()) % range) as i64) as i32),
            _ => filled(&dims, || low.wrapping_add_unsigned(words.u64() % range)),
        }
    })
}

fn shuffle(cx: &mut Context) -> Result<Value> {
    let shape = cx.shape(cx.input(0)?);
    emit(cx, shape, |seed, args| {
        if args[0].len() <= 1 || args[0].dims()[0] <= 1 {
            return Ok(args[0].clone());
        }
        let mut rows = rows(&args[0])?;
        let count = rows.len();
        let mut words = seed.generator(args, (count as u128 - 1).div_ceil(4))?.words();
        for first in 0..count - 1 {
            rows.swap(first, first + words.u32() as usize % (count - first));
        }
        stacked(&rows)
    })
}

fn as_f64(x: &Tensor) -> Result<Tensor> {
    crate::kernel::evaluate(&Prim::Cast(DType::F64), std::slice::from_ref(x))
}

fn multinomial(cx: &mut Context) -> Result<Value> {
    let ([logits, samples], dtype) = (cx.inputs()?, cx.attr::<DType>("output_dtype")?);
    let known = cx.values().constant_int(samples).and_then(|n| n.try_into().ok());
    emit(cx, Shape::from_iter([cx.shape(logits).dim(0), known]), move |seed, args| {
        let &[batch, classes @ (1..)] = args[0].dims() else {
            bail!("the logits must be a matrix with columns, but have shape {}", args[0].shape())
        };
        let samples = usize::try_from(args[1].item::<i32>()?)
            .map_err(|_| err!("the number of samples is negative"))?;
        let per_row = samples.next_multiple_of(4) * 2;
        let mut words = seed.generator(args, blocks_for(&[batch, per_row])?)?.words();
        let logits = as_f64(&args[0])?;
        let mut totals = logits.data::<f64>()?.chunks(classes).map(running_weights);
        let (mut row, mut drawn) = (vec![], 0usize);
        let mut next = || {
            if drawn.is_multiple_of(samples) {
                row = totals.next().unwrap_or_default();
            }
            drawn += 1;
            let target = words.f64() * row[classes - 1];
            row.partition_point(|&total| total <= target)
        };
        match dtype {
            DType::I32 => filled(&[batch, samples], || next() as i32),
            _ => filled(&[batch, samples], || next() as i64),
        }
    })
}

/// The running sum of the classes' weights, those with a logit that is not finite having none.
fn running_weights(logits: &[f64]) -> Vec<f64> {
    let highest = logits.iter().copied().filter(|x| x.is_finite()).fold(f64::MIN, f64::max);
    let add = |total: &mut f64, &logit: &f64| {
        *total += if logit.is_finite() { (logit - highest).exp() } else { 0.0 };
        Some(*total)
    };
    logits.iter().scan(0.0, add).collect()
}

fn key_and_counter(cx: &mut Context) -> Result<Values> {
    let outputs = cx.output_types()?.len();
    let kernel = Kernel::pure(move |args| {
        let Philox { key, counter } = Seed::Pair(0).generator(args, 0)?;
        let counter = Tensor::vector(vec![counter as u64, (counter >> 64) as u64]);
        Ok([Tensor::vector(vec![key]), counter, Tensor::scalar(PHILOX)][..outputs].to_vec())
    });
    kernel.shapes([Shape::fixed(&[1]), Shape::fixed(&[2]), Shape::scalar()]).emit(cx)
}

/// The generator in a `tf.random.Generator`'s variable, whose counter then moves on.
fn advance(variable: &Datum, blocks: u128) -> Result<Philox> {
    variable.variable()?.update(|content| {
        let Some(Datum::Tensor(state)) = content else {
            bail!(FailedPrecondition, "the generator's state is uninitialized")
        };
        let [low, high, key, ..] = state.data_mut::<i64>()? else {
            bail!("the generator's state is too short")
        };
        let counter = u128::from(*high as u64) << 64 | u128::from(*low as u64);
        let next = counter.wrapping_add(blocks);
        (*low, *high) = (next as i64, (next >> 64) as i64);
        Ok(Philox { key: *key as u64, counter })
    })
}

/// Skips as many samples as asked. One of the two ops gives the state before that.
fn read_and_skip(cx: &mut Context) -> Result<Values> {
    let reads = cx.node().op == "RngReadAndSkip";
    let kernel = Kernel::general(Effects::ALL, move |args, _| {
        check_algorithm(args[1].tensor()?)?;
        let samples = args[2].tensor()?;
        let samples = samples.item::<u64>().or_else(|_| samples.item::<i64>().map(|n| n as u64))?;
        let Philox { key, counter } = advance(&args[0], u128::from(samples) * RESERVED)?;
        let before = Tensor::vector(vec![counter as i64, (counter >> 64) as i64, key as i64]);
        Ok(Vec::from_iter(reads.then(|| before.into())))
    });
    kernel.shapes([Shape::fixed(&[3])]).emit(cx)
}
