//! Binomial and truncated normal numbers, drawn from the stream as TensorFlow does on one thread.

use anabranch_ir::Value;
use anabranch_library::random::philox::{Distribution, Philox, RESERVED, Words, filled};
use anabranch_tensor::{DType, Dims, Result, Tensor, bail, broadcast_dims, element_count, ensure};

use super::rejection::next;
use super::{Seed, asked_dims, asked_shape, kernel};
use crate::Context;
use crate::elements::{broadcast, cast, doubles};

/// Parameters that broadcast to the last axes of a result: a row of them for each distribution.
fn rows<const N: usize>(dims: &[usize], given: &[Tensor]) -> Result<Vec<[f64; N]>> {
    let Some(given) = given.last_chunk::<N>() else { bail!("the parameters are missing") };
    let own = given.iter().try_fold(Dims::new(), |own, it| broadcast_dims(&own, it.dims()))?;
    ensure!(dims.ends_with(&own), "shape {dims:?} must end with that of the parameters, {own:?}");
    let columns =
        given.iter().map(|it| doubles(&broadcast(it, &own)?)).collect::<Result<Vec<_>>>()?;
    Ok((0..columns[0].len()).map(|row| std::array::from_fn(|at| columns[at][row])).collect())
}

/// The tensor whose last axes run through `count` distributions, from `at` of each sample's place
/// in an order in which those of a distribution lie side by side.
fn interleaved(
    dims: &[usize],
    count: usize,
    mut at: impl FnMut(usize, usize) -> f64,
) -> Result<Tensor> {
    let (len, mut positions) = (element_count(dims)?, 0..);
    filled(dims, || {
        let position = positions.next().unwrap_or_default();
        at(position % count, position % count * (len / count) + position / count)
    })
}

pub(super) fn binomial(cx: &mut Context) -> Result<Value> {
    let (shape, dtype) = (asked_shape(cx)?, cx.attr("dtype")?);
    let drawing = kernel(cx, shape, move |seed, args| {
        let dims = asked_dims(&args[0])?;
        let (rows, is_single) =
            (rows::<2>(&dims, args)?, args[args.len() - 1].dtype() != DType::F64);
        let reserved = (element_count(&dims)? + 3 * rows.len()) as u128 * 50 * RESERVED;
        let philox = seed.generator(args, reserved)?;
        let round = |x: f64| if is_single { f64::from(x as f32) } else { x };
        let samples = interleaved(&dims, rows.len(), |row, place| {
            let [count, chance] = rows[row];
            let rarer = chance.min(round(1.0 - chance));
            let words = |blocks: u128| philox.skipped(place as u128 * blocks).words();
            let rare = match round(count * rarer) {
                _ if count <= 0.0 => return 0.0,
                _ if rarer <= 0.0 => 0.0,
                mean if !mean.is_finite() => return f64::NAN,
                ..10.0 => by_waiting(words(42), count, rarer),
                _ => by_rejection(words(RESERVED), count, rarer),
            };
            if chance > 0.5 { count - rare } else { rare }
        })?;
        cast(&samples, dtype)
    });
    drawing?.pullback(|_, _| Ok(vec![])).single(cx)
}

/// Counts the geometric waits for a success that fit in `count` trials.
fn by_waiting(mut words: Words, count: f64, chance: f64) -> f64 {
    let (mut spare, mut trials) = (None, 0.0);
    let fits = |_: &u32| {
        trials += (next(&mut spare, || [words.f64(), words.f64()]).ln() / (-chance).ln_1p()).ceil();
        trials <= count
    };
    (0..).take_while(fits).count() as f64
}

/// Hörmann's transformed rejection.
fn by_rejection(mut words: Words, count: f64, chance: f64) -> f64 {
    let spread = (count * chance * (1.0 - chance)).sqrt();
    let b = 1.15 + 2.53 * spread;
    let (a, mode) = (0.0248 * b + 0.01 * chance - 0.0873, ((count + 1.0) * chance).floor());
    let log_mass = |k: f64| {
        let log_factorial = |n: f64| spec_math::cephes64::lgam(n + 1.0);
        k * (chance / (1.0 - chance)).ln() - log_factorial(k) - log_factorial(count - k)
    };
    loop {
        let (v, u) = (words.f64(), words.f64() - 0.5);
        let edge = 0.5 - u.abs();
        let k = ((2.0 * a / edge + b) * u + count * chance + 0.5).floor();
        let height = || (v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)).ln();
        if (edge >= 0.07 && v <= 0.92 - 4.2 / b)
            || ((0.0..=count).contains(&k) && height() <= log_mass(k) - log_mass(mode))
        {
            return k;
        }
    }
}

/// A stream that is used a block at a time. What a distribution leaves of a block is lost.
struct Blocks {
    philox: Philox,
    dtype: DType,
}

/// TensorFlow gives up on a sample after this many proposals.
const MAX_PROPOSALS: usize = 1000;

impl Blocks {
    fn next(&mut self, distribution: Distribution) -> Result<Vec<f64>> {
        let (philox, len) = (self.philox, if self.dtype == DType::F64 { 2 } else { 4 });
        self.philox = philox.skipped(1);
        doubles(&distribution.draw(philox, self.dtype, &[len])?)
    }

    /// The proposals of a block or two that are accepted as standard normal numbers between the
    /// bounds. They are normal, uniform or exponential, whichever wastes the fewest.
    fn accepted(&mut self, low: f64, high: f64) -> Result<Vec<f64>> {
        const WIDE: f64 = 1.3;
        let root = (low * low + 4.0).sqrt();
        Ok(if (low < -WIDE && high >= 0.0) || (high > WIDE && low <= 0.0) {
            self.next(Distribution::Normal)?
                .into_iter()
                .filter(|z| (low..=high).contains(z))
                .collect()
        } else if high - low < 2.0 * (0.5 + low * (low - root) / 4.0).exp() / (low + root) {
            let proposals =
                self.next(Distribution::Uniform)?.into_iter().map(|u| low + u * (high - low));
            let holds = |&(z, u): &(f64, f64)| u <= ((low.max(0.0).powi(2) - z * z) / 2.0).exp();
            proposals.zip(self.next(Distribution::Uniform)?).filter(holds).map(|(z, _)| z).collect()
        } else {
            let (rate, pairs) = ((low + root) / 2.0, self.next(Distribution::Uniform)?);
            let proposals = pairs.chunks(2).map(|pair| (low - pair[0].ln() / rate, pair[1]));
            let holds = |&(z, u): &(f64, f64)| u <= (-(rate - z).powi(2) / 2.0).exp() && z < high;
            proposals.filter(holds).map(|(z, _)| z).collect()
        })
    }

    fn truncated(
        &mut self,
        [mean, scale, low, high]: [f64; 4],
        count: usize,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        let is_valid = scale > 0.0 && low < high && (low.is_finite() || high.is_finite());
        ensure!(
            is_valid,
            "a truncated normal needs a positive deviation and bounds in order, one finite"
        );
        let is_mirrored = low == f64::NEG_INFINITY || high < mean;
        let (scale, bounds) =
            if is_mirrored { (-scale, [high, low]) } else { (scale, [low, high]) };
        let ([low, high], end, mut failures) =
            (bounds.map(|it| (it - mean) / scale), out.len() + count, 0);
        while out.len() < end {
            let accepted = self.accepted(low, high)?;
            failures = if accepted.is_empty() { failures + 1 } else { 0 };
            ensure!(failures < MAX_PROPOSALS, Internal, "no sample lies between the bounds");
            out.extend(accepted.into_iter().take(end - out.len()).map(|z| z * scale + mean));
        }
        Ok(())
    }
}

/// The stateful op has its distributions along the first axis, and draws a hundred samples at a
/// time if there is only one.
pub(super) fn truncated_normal(cx: &mut Context) -> Result<Value> {
    let (shape, dtype) = (asked_shape(cx)?, cx.attr("dtype")?);
    let drawing = kernel(cx, shape, move |seed, args| {
        let (dims, is_stateful) = (asked_dims(&args[0])?, matches!(seed, Seed::Stream(_)));
        let rows = match dims.first() {
            Some(&first) if is_stateful => {
                rows::<4>(&[first], args).or_else(|it| rows(&[1], args).or(Err(it)))?
            }
            _ => rows(&dims, args)?,
        };
        let len = element_count(&dims)?;
        let run =
            if is_stateful && rows.len() == 1 { 100 } else { (len / rows.len().max(1)).max(1) };
        let reserved = (len.div_ceil(run) * (run + 3)) as u128 * MAX_PROPOSALS as u128 / 2;
        let mut blocks = Blocks { philox: seed.generator(args, reserved)?, dtype };
        let mut samples = anabranch_tensor::memory::with_capacity(len)?;
        for &row in rows.iter().cycle().take(len.div_ceil(run)) {
            blocks.truncated(row, run.min(len - samples.len()), &mut samples)?;
        }
        let count = if is_stateful { 1 } else { rows.len() };
        cast(&interleaved(&dims, count, |_, place| samples[place])?, dtype)
    });
    drawing?.single(cx)
}
