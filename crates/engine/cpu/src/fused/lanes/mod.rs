//! Runs the trips of an independent loop in the lanes of vectors, on all threads.
//!
//! The kernel either runs every trip or gives up: when a trip would fail, or when the run is
//! interrupted. The ordinary loop then starts from the beginning, and reports why.

mod control;
mod tensors;
#[cfg(test)]
mod tests;
mod uniform;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};

use anabranch_ir::{self as ir, Counted, Program, While};
use anabranch_plan::{Carry, Independent, Rows};
use anabranch_simd::{Builder, Condition, Kernel, Level, Ty};
use anabranch_team::Team;
use anabranch_tensor::DType;
use smallvec::SmallVec;

use super::conversion::{stored_type, to_stored};
use control::Trips;

/// With fewer trips, most lanes would idle and the ordinary loop is quicker.
const MIN_TRIPS: usize = 4;
/// What calling the kernel costs, in the units of a trip's cost.
const CALL_COST: usize = 600;
/// In so many trips, an int32 counter that wraps does not come back to a valid index.
const MAX_TRIPS: usize = 1 << 31;
/// In vector operations. A longer body would take long to compile, and spill more than it computes.
const MAX_BODY: usize = 4000;
/// Indices are 32-bit lanes, with room for the offsets that [`Rows`] allows.
const MAX_ELEMENTS: usize = 1 << 30;
/// A trip may hang only because an earlier one should have failed. Where one can, inner loops get
/// this many rounds before the ordinary loop takes over.
const ROUNDS_BEFORE_DOUBT: usize = 1 << 22;

/// The kernel's first words. Then come each carry's and each input's value or address, and length.
const STOP: usize = 0;
const ABANDON: usize = 1;
const ROUNDS: usize = 2;
const OPERANDS: usize = 3;

/// Why a loop's trips do not run in lanes.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    FewTrips,
    /// A trip depends on the one before.
    TiedTrips,
    LongBody,
    /// A carry or an input is not made of small rows of one size.
    Rows,
    /// Lanes have no code for this one.
    Instruction(String),
}

pub struct LaneLoop {
    kernel: Kernel,
    lanes: usize,
    counted: Counted,
    pub carries: Vec<Carry>,
    /// The values from outside that the kernel reads.
    pub inputs: Vec<ir::Value>,
    /// The elements in a row of each carry and input.
    row_lens: Vec<usize>,
    /// Roughly the cycles that a vector of trips takes.
    cost: usize,
    rounds: usize,
}

impl LaneLoop {
    /// Compiles a loop, if it is independent and its body works on scalars and tiny tensors.
    /// `row_len` gives the elements in a row of a value that is dense with fixed rows.
    pub fn new(
        program: &Program,
        repeat: &While,
        row_len: &dyn Fn(ir::Value) -> Option<usize>,
    ) -> Result<Self, Refusal> {
        let (body, level) = (&repeat.body, Level::current());
        let few = repeat.constant_trips(&program.values).is_some_and(|it| it < MIN_TRIPS as u64);
        let mut lengths = body.walk().map(|inst| control::own_cost(program, inst).max(4));
        let short = lengths.try_fold(MAX_BODY, usize::checked_sub).is_some();
        (!few).then_some(()).ok_or(Refusal::FewTrips)?;
        short.then_some(()).ok_or(Refusal::LongBody)?;
        let Independent { counted, carries } =
            Independent::of(program, repeat).ok_or(Refusal::TiedTrips)?;

        // Two registers side by side hide most of the latency of a chain of arithmetic.
        let sizes = body.walk().flat_map(|it| &it.results).filter_map(|&it| program.ty(it).dtype());
        let wide = sizes.into_iter().any(|dtype| dtype.size() == 8);
        let b = Builder::new(level, level.lanes() * if wide { 1 } else { 2 });
        let mut trips = Trips::new(&b, program, body, row_len);
        let mut row_lens: Vec<_> = body
            .params
            .iter()
            .map(|&it| row_len(it))
            .collect::<Option<_>>()
            .ok_or(Refusal::Rows)?;
        emit(&mut trips, repeat, &carries, &row_lens)
            .ok_or_else(|| trips.refused.take().map_or(Refusal::Rows, Refusal::Instruction))?;
        let Trips { inputs, may_fail_late, .. } = trips;
        row_lens.extend(inputs.iter().map(|&it| row_len(it).unwrap_or(1)));
        Ok(Self {
            lanes: b.lanes(),
            kernel: b.finish(),
            counted,
            carries,
            inputs,
            row_lens,
            cost: 2 * control::cost(program, body),
            rounds: if may_fail_late { ROUNDS_BEFORE_DOUBT } else { isize::MAX as usize },
        })
    }

    pub fn limit(&self) -> ir::Value {
        self.counted.limit
    }

    /// The position of the carry that counts the trips.
    pub fn counter(&self) -> usize {
        self.counted.counter.carry
    }

    /// How far the counter must have to go for the kernel to repay its call.
    pub fn least_distance(&self) -> i64 {
        (CALL_COST / self.cost.max(1)) as i64
    }

    /// The number of trips, if the kernel can run them all without leaving its operands.
    fn trips(&self, limit: i64, operands: &[[usize; 2]]) -> Option<usize> {
        let first = |carry: usize| operands[carry][0] as i64;
        let trips = self.counted.trips_between(first(self.counted.counter.carry), limit)?;
        let trips = usize::try_from(trips).ok().filter(|it| (MIN_TRIPS..MAX_TRIPS).contains(it))?;
        let moderate = |(&[_, len], &row): (&[usize; 2], &usize)| {
            len.saturating_mul(row.max(1)) < MAX_ELEMENTS
        };
        let stays_inside = |(carry, &[_, len]): (&Carry, &[usize; 2])| {
            let Carry::Rows(Rows { induction, offset, .. }) = *carry else { return true };
            let start = i128::from(first(induction.carry)) + i128::from(offset);
            let last = start + (trips as i128 - 1) * i128::from(induction.step);
            [start, last].iter().all(|row| (0..len as i128).contains(row))
        };
        (operands.iter().zip(&self.row_lens).all(moderate)
            && self.carries.iter().zip(operands).all(stays_inside))
        .then_some(trips)
    }

    /// Runs all trips or none, and gives their number. If it runs them, it advances the integers
    /// among `operands`; if not, it may have written rows that the ordinary loop will write again.
    ///
    /// # Safety
    /// For each carry and then each input, `operands` has an integer carry's value, or else the
    /// address of the elements and the number of rows. Carries' memory is unshared.
    pub unsafe fn run(
        &self,
        team: &Team,
        stop: &AtomicBool,
        limit: i64,
        operands: &mut [[usize; 2]],
    ) -> usize {
        let Some(trips) = self.trips(limit, operands) else { return 0 };
        let abandon = AtomicBool::new(false);
        let mut words = SmallVec::<[usize; 64]>::from_elem(self.rounds, OPERANDS);
        (words[STOP], words[ABANDON]) = (stop.as_ptr() as usize, abandon.as_ptr() as usize);
        words.extend_from_slice(operands.as_flattened());

        // Trips differ in length, so threads take short runs of them, in order.
        let vectors = trips.div_ceil(self.lanes);
        let threads = team.tasks_for(vectors.saturating_mul(self.cost)).min(team.threads());
        let run = self.lanes * vectors.div_ceil(if threads > 1 { 16 * threads } else { 1 });
        let next = AtomicUsize::new(0);
        let totals: SmallVec<[_; 32]> = self.carries.iter().map(|_| AtomicI64::new(0)).collect();
        team.run(threads, |_| {
            let mut sums = SmallVec::<[i64; 32]>::from_elem(0, totals.len());
            while let start = next.fetch_add(run, Relaxed)
                && start < trips
                && !abandon.load(Relaxed)
            {
                let end = trips.min(start + run);
                let params = [words.as_ptr() as usize, start, end, sums.as_mut_ptr() as usize];
                // SAFETY: the caller's promise. The kernel checks what it reads, `trips` has
                // checked what it writes, and each trip writes rows of its own.
                if unsafe { self.kernel.call(params) } != 0 {
                    abandon.store(true, Relaxed);
                }
                totals
                    .iter()
                    .zip(&sums)
                    .for_each(|(total, &sum)| _ = total.fetch_add(sum, Relaxed));
            }
        });
        if abandon.into_inner() {
            return 0;
        }
        for ((carry, [value, _]), total) in self.carries.iter().zip(operands).zip(totals) {
            let change = match *carry {
                Carry::Induction(step) => step.wrapping_mul(trips as i64),
                _ => total.into_inner(),
            };
            *value = value.wrapping_add(change as usize);
        }
        trips
    }
}

/// The loop over vectors of trips. Its params are the words, the first trip, the end, and where to
/// put what it adds to each sum.
fn emit(trips: &mut Trips, repeat: &While, carries: &[Carry], row_lens: &[usize]) -> Option<()> {
    let (b, body, program) = (trips.b, &repeat.body, trips.program);
    let ty =
        |carry: usize| stored_type(program.ty(body.params[carry]).dtype().unwrap_or(DType::I32));
    let sum = |carry| (carries[carry] == Carry::Sum).then(|| b.variable(b.integer(ty(carry), 0)));
    let sums: Vec<_> = (0..carries.len()).map(sum).collect();
    let mut outcome = None;
    b.for_each(b.param(1), b.param(2), b.lanes(), |trip| {
        let active = b.lanes_below(b.param(2) - trip);
        let first = |carry: usize, step: i64| control::operand(b, carry).0 + trip * step;
        let mut skipped = vec![];
        for (number, (carry, &param)) in carries.iter().zip(&body.params).enumerate() {
            match *carry {
                Carry::Induction(step) => trips.bind_counter(param, first(number, step), step),
                Carry::Sum => trips.bind(param, b.integer(ty(number), 0)),
                Carry::Rows(_) => skipped.push(body.results[number]),
            }
        }
        outcome = trips.body(body, &skipped, active).and_then(|()| {
            for (number, carry) in carries.iter().enumerate() {
                if let Some(sum) = sums[number] {
                    sum.set(sum.get() + active.select(trips.scalar(body.results[number])?, 0));
                }
                let Carry::Rows(Rows { induction, offset, row }) = *carry else { continue };
                let (elements, len) = (trips.tensor(row)?, row_lens[number] as i64);
                let stride = induction.step.checked_mul(len).filter(|it| it.abs() < 1 << 24)?;
                (elements.len() == row_lens[number]).then_some(())?;
                let start = (first(induction.carry, induction.step) + offset) * len;
                let (data, size) = (control::operand(b, number).0, program.ty(row).dtype()?.size());
                for (position, element) in (0..).zip(elements) {
                    let (address, value) =
                        (data.element(start + position, size), to_stored(element));
                    match stride {
                        1 => address.store(value, active),
                        _ => address.scatter(value, b.iota(Ty::I32) * stride, active),
                    }
                }
            }
            Some(())
        });
    });
    for (number, sum) in (0..).zip(sums) {
        let Some(sum) = sum else { continue };
        let total = sum.get().reduce(|a, b| a + b).convert(Ty::I64);
        b.param(3).element(number, 8).store_one(total);
    }
    outcome
}

/// Ends the kernel, which hands the loop back, if the condition holds.
fn give_up_if(b: &Builder, condition: Condition) {
    b.exit_if(condition, 1);
}
