//! Runs a loop's shader in slices that no driver cuts off, until no thread has had to stop.

use anabranch_ir::{Binary, Env, Prim, Reduction};
use anabranch_tensor::{DType, Result, Tensor};

use super::writer::{Operand, Writer};
use super::{Carried, Loop, Role};
use crate::device::{Array, Features, Stream};
use crate::{kernels, wgsl};

/// Lavapipe ends all loops once a vector of threads has gone round any of them 65,535 times. Its
/// lanes may take turns, and a loop that none of them enters still counts once.
const SOFTWARE_ROUNDS: usize = 60_000;
const SOFTWARE_LANES: usize = 16;
/// The instructions in one slice: a few milliseconds on a large GPU, and on a small one still well
/// under the two seconds after which Windows resets it.
const THREAD_WORK: usize = 1 << 21;
const SLICE_WORK: usize = 1 << 36;
/// More threads than this, or than have so many words of state, run in batches.
const MAX_THREADS: usize = 1 << 22;
const MAX_STATE_WORDS: usize = 1 << 26;
/// The slices for each wait grow from the first of these to the second.
const FEWEST_SLICES: u64 = 4;
const MOST_SLICES: u64 = 128;

/// How much of a loop one dispatch can run.
pub struct Pace {
    /// The most times that a thread may go round its loops.
    budget: usize,
    cost: usize,
    state_words: usize,
    loops: usize,
    may_fail: bool,
}

impl Pace {
    pub(super) fn of(writer: &Writer, features: Features, is_parallel: bool) -> Option<Self> {
        let &Writer { state_words, loops, library_rounds, may_fail, .. } = writer;
        let (cost, lanes) = (writer.cost.max(1), if is_parallel { SOFTWARE_LANES } else { 1 });
        let mut budget = THREAD_WORK / cost;
        if features.software {
            let passes = SOFTWARE_ROUNDS / (lanes * (1 + loops + library_rounds));
            budget = budget.min(passes.saturating_sub(1));
        }
        (budget > 0).then_some(Self { budget, cost, state_words, loops, may_fail })
    }
}

/// A counter's value after some trips.
fn advanced(start: &Tensor, step: i64, trips: u64) -> Result<Array> {
    let end = start.to_i64s()?[0].wrapping_add(step.wrapping_mul(trips as i64));
    Ok(if start.dtype() == DType::I32 { Tensor::scalar(end as i32) } else { Tensor::scalar(end) }
        .into())
}

impl Loop {
    /// Runs the loop, which has this many `trips` if it is counted. `starts` has the carries that
    /// trips give no rows, and the result has their last values, and the others' rows in trip order.
    /// Gives `None` if a trip may fail, or if there is no room for the rows.
    pub fn run(
        &self,
        stream: &mut Stream,
        env: &Env,
        trips: Option<u64>,
        starts: &[Option<Array>],
        inputs: &[Array],
    ) -> Result<Option<Vec<Array>>> {
        if self.measured.iter().any(|&input| inputs[input].dims()[0] == 0) {
            return Ok(None);
        }
        let mut carries = vec![];
        for (Carried { dtype, dims, .. }, start) in self.carries.iter().zip(starts) {
            let all = || stream.allocate(*dtype, &[&[trips? as usize], &dims[..]].concat()).ok();
            let Some(carry) = start.clone().or_else(all) else { return Ok(None) };
            carries.push(carry);
        }
        // One thread in all is one batch.
        let (all, mut done) = (trips.unwrap_or(u64::MAX), 0);
        let limits = &stream.gpu().limits;
        let room = MAX_STATE_WORDS.min(limits.max_storage_buffer_binding_size as usize / 8);
        let most = (MAX_THREADS.min(room / self.pace.state_words.max(1)) / self.fan_out) as u64;
        if most == 0 {
            return Ok(None);
        }
        while done < all {
            let batch = if self.is_parallel { most.min(all - done) } else { all };
            if !self.batch(stream, env, done, batch, &mut carries, inputs)? {
                return Ok(None);
            }
            done += batch;
        }
        Ok(Some(carries))
    }

    /// Advances `carries`, after `done` trips, by `trips` more. Gives whether all went well.
    fn batch(
        &self,
        stream: &mut Stream,
        env: &Env,
        done: u64,
        trips: u64,
        carries: &mut [Array],
        inputs: &[Array],
    ) -> Result<bool> {
        let threads = if self.is_parallel { trips as usize * self.fan_out } else { 1 };
        let Pace { budget, cost, state_words, loops, may_fail } = self.pace;
        let budget = budget.min(SLICE_WORK / (cost * threads)).max(1);
        // Without inner loops, the number of trips tells how many slices they take.
        let needed = match (self.is_parallel, loops) {
            (true, 0) => Some(1),
            (false, 1) if self.counted.is_some() => Some(trips / budget as u64 + 1),
            _ => None,
        };
        let state = stream.allocate(DType::U32, &[state_words, threads])?;
        let lens = self.measured.iter().map(|&input| inputs[input].dims()[0]);
        let mut params: Vec<_> = [0, 0, threads, budget].into_iter().chain(lens).collect();

        let (mut slices, mut round) = (0, FEWEST_SLICES);
        let mut ends = self.ends(stream, done as usize, trips as usize, carries)?;
        loop {
            let end = needed.map_or(slices + round, |needed| needed.min(slices + MOST_SLICES));
            let is_certain = needed == Some(end) && !may_fail;
            let status = match is_certain {
                true => stream.allocate(DType::U32, &[2])?,
                false => kernels::writable(stream, Tensor::vector(vec![0u32; 2]).into())?,
            };
            let own = self.operands.iter().map(|operand| match *operand {
                Operand::Start(carry) => &carries[carry],
                Operand::End(carry) => &ends[carry],
                Operand::Input(input) => &inputs[input],
            });
            let operands: Vec<_> = [&status, &state].into_iter().chain(own).collect();
            for slice in slices..end {
                params[..2].copy_from_slice(&[slice == 0, slice + 1 == end].map(usize::from));
                wgsl::launch(stream, &self.source, &operands, &params, threads)?;
            }
            if is_certain {
                break;
            }
            // Small integers are often sizes, which the host would otherwise wait for again.
            let is_integer =
                |it: &(&Carried, &Array)| it.0.role == Role::State && !it.0.dtype.is_float();
            let integers = self.carries.iter().zip(&ends).filter(is_integer).map(|it| it.1);
            let read = stream.read_all(&Vec::from_iter([&status].into_iter().chain(integers)))?;
            match read[0].data::<u32>()? {
                [0, 0] => break,
                [0, _] => env.check_stop()?,
                _ => return Ok(false),
            }
            // What the host has read must not change.
            for array in ends.iter_mut().filter(|it| !self.is_parallel && it.is_known()) {
                *array = stream.allocate(array.dtype(), array.dims())?;
            }
            (slices, round) = (end, (4 * round).min(MOST_SLICES));
        }

        for ((carried, carry), end) in self.carries.iter().zip(carries).zip(ends) {
            match carried.role {
                Role::State => *carry = end,
                Role::Counter(step) => *carry = advanced(&stream.read(carry)?, step, trips)?,
                Role::Sum => {
                    let sum = Prim::Reduce { op: Reduction::Sum, axes: [0][..].into() };
                    let terms = vec![carry.clone(), kernels::run(stream, &sum, vec![end], &[])?];
                    *carry = kernels::run(stream, &Prim::Binary(Binary::Add), terms, &[])?;
                }
                Role::Rows(_) | Role::Pushed(_) => {}
            }
        }
        Ok(true)
    }

    /// Where the shader writes what a batch of trips makes of each carry.
    fn ends(
        &self,
        stream: &mut Stream,
        done: usize,
        trips: usize,
        carries: &[Array],
    ) -> Result<Vec<Array>> {
        let end = |(Carried { role, dtype, dims }, carry): (&Carried, &Array)| match role {
            Role::State => stream.allocate(*dtype, dims),
            Role::Sum => stream.allocate(*dtype, &[trips]),
            Role::Counter(_) => Ok(carry.clone()),
            Role::Rows(_) | Role::Pushed(_) => {
                let len: usize = dims.iter().product();
                Ok(carry.view(done * len, &[trips * len]))
            }
        };
        self.carries.iter().zip(carries).map(end).collect()
    }
}
