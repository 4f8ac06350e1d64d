//! Runs the rest of a loop on all threads, if its first trips show that this pays.
//!
//! Each thread takes runs of trips and updates the loop's buffers in place, by code that is compiled
//! on first use and checks that it keeps to its [strips](anabranch_plan::Strips). If a trip fails,
//! for that or any other reason, every strip is put back and the ordinary loop goes on. So the clock
//! decides only how long a loop takes, and never what it gives.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anabranch_ir::{Env, Value};
use anabranch_plan::{Carry, Share, Strips};
use anabranch_team::{Disjoint, Team};
use smallvec::SmallVec;

use crate::executable::{Executable, Source};
use crate::profile::now;
use crate::runtime::Context;

// Times are in nanoseconds.

/// What handing over to other threads costs.
const HANDOVER: u64 = 40_000;
/// Saving a strip, and moving it to another core and back.
const BYTES_PER_NANOSECOND: u64 = 4;
const COMPILING_AN_INSTRUCTION: u64 = 20_000;
/// A loop that did not pay is entered so many times before it is timed again.
const PATIENCE: u64 = 64;
/// Trips differ in length, so each thread takes several runs.
const RUNS_PER_THREAD: usize = 8;

thread_local! {
    static SPREAD: Cell<usize> = const { Cell::new(0) };
}

/// How many loops this thread has had finished by the team.
pub fn loops_spread() -> usize {
    SPREAD.get()
}

/// The words that the code for a run of trips takes: these, two for each carry, and then the views of
/// the buffers and the captures. An integer's first word is its value, also afterwards. A strip's are
/// its start and its length.
pub const END: usize = 0;
pub const ABANDON: usize = 1;
pub const CARRIES: usize = 2;

/// One loop of a program.
pub struct Spread {
    source: Arc<Source>,
    /// The loop's first result.
    name: Value,
    strips: Strips,
    instructions: u64,
    least_trips: i64,
    code: OnceLock<Option<Executable>>,
    /// The time of the entries that would have paid, had there been code.
    forgone: AtomicU64,
    /// The entries to come that are left alone.
    resting: AtomicU64,
    /// The entries to come that are spread without being timed, and what a trip last took.
    trusted: AtomicU64,
    picoseconds: AtomicU64,
}

/// A buffer with strips, in units of its first axis.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub data: *mut u8,
    pub len: usize,
    pub unit_bytes: usize,
    pub width: i64,
    pub shift: i64,
}

// SAFETY: each run of trips uses only its own strips.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn strips(&self, trips: Range<i64>) -> Range<usize> {
        let edge = |trip: i64| {
            let position =
                (i128::from(trip) + i128::from(self.shift)) * i128::from(self.width.max(0));
            position.clamp(0, self.len as i128) as usize
        };
        edge(trips.start)..edge(trips.end)
    }

    fn bytes(&self, trips: Range<i64>) -> Range<usize> {
        let Range { start, end } = self.strips(trips);
        start * self.unit_bytes..end * self.unit_bytes
    }
}

/// Where the ordinary loop is to pause. It is not called for fewer than [`Spread::least_trips`].
pub extern "C" fn begin(spread: &Spread, first: i64, limit: i64, timing: &mut [i64; 2]) -> i64 {
    let spend = |count: &AtomicU64| {
        count.load(Relaxed).checked_sub(1).map(|left| count.store(left, Relaxed)).is_some()
    };
    if spend(&spread.resting) {
        return limit;
    }
    *timing = [first, now() as i64];
    if spend(&spread.trusted) { first } else { first + (limit.abs_diff(first) / 64).max(1) as i64 }
}

impl Spread {
    pub fn new(source: Arc<Source>, name: Value, strips: Strips, size: usize, least: i64) -> Self {
        let (code, forgone, resting, trusted, picoseconds) = Default::default();
        let (instructions, least_trips) = (size as u64, least);
        Self {
            source,
            name,
            strips,
            instructions,
            least_trips,
            code,
            forgone,
            resting,
            trusted,
            picoseconds,
        }
    }

    pub fn least_trips(&self) -> i64 {
        self.least_trips
    }

    /// Makes all remaining trips and advances the integers among `words`, or changes nothing.
    ///
    /// # Safety
    /// `words` are those of a run from the counter's present value to the loop's limit. They and
    /// `buffers`, which has an entry for each carry with strips, are of live values, and the carries
    /// are unshared.
    pub unsafe fn finish(
        &self,
        cx: &mut Context,
        [first, started]: [i64; 2],
        words: &mut [usize],
        buffers: &[Buffer],
    ) {
        let counter = CARRIES + 2 * self.strips.counted.counter.carry;
        let trips = words[counter] as i64..words[END] as i64;
        if trips.start > first {
            let each = (now() - started as u64).saturating_mul(1000) / trips.start.abs_diff(first);
            self.picoseconds.store(each, Relaxed);
        }
        let time =
            self.picoseconds.load(Relaxed).saturating_mul(trips.end.abs_diff(trips.start)) / 1000;
        let bytes: usize = buffers.iter().map(|it| it.bytes(trips.clone()).len()).sum();
        if time / 2 < HANDOVER + bytes as u64 / BYTES_PER_NANOSECOND {
            // Timing costs little beside a loop that nearly paid.
            return self.rest(if time < HANDOVER / 4 { PATIENCE } else { 0 });
        }
        let forgone = self.forgone.fetch_add(time.min(u32::MAX.into()), Relaxed) + time;
        if forgone / 2 < self.instructions * COMPILING_AN_INSTRUCTION {
            return;
        }
        let Some(code) = self.code.get_or_init(|| self.source.compile_trips(self.name).ok()) else {
            return self.rest(u64::MAX);
        };
        let Ok(saved) = cx.heap.allocate(bytes) else { return self.rest(PATIENCE) };
        // SAFETY: the caller's promise, and the block is new and has room for all strips.
        unsafe {
            let room = Disjoint::new(std::slice::from_raw_parts_mut((*saved).start, bytes));
            let job = Job { code, shares: &self.strips.carries, trips, buffers, room };
            if job.run(cx.team, &cx.env, words) {
                SPREAD.set(SPREAD.get() + 1);
                self.trusted.fetch_max(if job.trips.start > first { 8 } else { 0 }, Relaxed);
            } else {
                self.rest(16 * PATIENCE);
            }
            cx.heap.release(saved);
        }
    }

    fn rest(&self, entries: u64) {
        self.trusted.store(0, Relaxed);
        self.resting.store(entries, Relaxed);
    }
}

struct Job<'a> {
    code: &'a Executable,
    shares: &'a [Share],
    trips: Range<i64>,
    buffers: &'a [Buffer],
    /// For the strips as they were.
    room: Disjoint<u8>,
}

impl Job<'_> {
    /// # Safety
    /// As for [`Spread::finish`].
    unsafe fn run(&self, team: &Team, env: &Env, words: &mut [usize]) -> bool {
        let count = self.trips.end.abs_diff(self.trips.start);
        let runs = (team.threads() * RUNS_PER_THREAD).min(count as usize);
        let edge = |run: usize| {
            let made = u128::from(count) * run.min(runs) as u128 / runs as u128;
            self.trips.start.wrapping_add(made as i64)
        };
        let (next, abandon) = (AtomicUsize::new(0), AtomicBool::new(false));
        words[ABANDON] = abandon.as_ptr() as usize;
        let sums: SmallVec<[_; 32]> = self.shares.iter().map(|_| AtomicI64::new(0)).collect();
        // Runs begin in order, so one that should have ended the loop is never kept waiting by a
        // later one that hangs.
        team.run(team.threads().min(runs), |_| {
            while !abandon.load(Relaxed)
                && let run = next.fetch_add(1, Relaxed)
                && run < runs
            {
                let trips = edge(run)..edge(run + 1);
                let mut own = self.words_for(trips.clone(), words);
                // SAFETY: the caller's promise, and the runs' strips are disjoint.
                let outcome = unsafe {
                    self.each_strip(trips, |strip, copy, len| strip.copy_to(copy, len));
                    self.code.run_on_words(env, own.as_mut_ptr())
                };
                abandon.fetch_or(outcome.is_err(), Relaxed);
                for (sum, word) in sums.iter().zip(own[CARRIES..].iter().step_by(2)) {
                    sum.fetch_add(*word as i64, Relaxed);
                }
            }
        });
        if abandon.into_inner() {
            let begun = self.trips.start..edge(next.into_inner());
            // SAFETY: each run that began has saved its strips, and has ended.
            unsafe { self.each_strip(begun, |strip, copy, len| copy.copy_to(strip, len)) };
            return false;
        }
        let carries = words[CARRIES..].iter_mut().step_by(2);
        for ((share, word), sum) in self.shares.iter().zip(carries).zip(sums) {
            *word = word.wrapping_add(match *share {
                Share::Independent(Carry::Induction(step)) => step.wrapping_mul(count as i64),
                Share::Independent(Carry::Sum) => sum.into_inner(),
                _ => 0,
            } as usize);
        }
        true
    }

    fn words_for(&self, trips: Range<i64>, all: &[usize]) -> SmallVec<[usize; 128]> {
        let (mut words, mut buffers) = (SmallVec::from_slice(all), self.buffers.iter());
        words[END] = trips.end as usize;
        for (share, pair) in self.shares.iter().zip(words[CARRIES..].as_chunks_mut().0) {
            match *share {
                Share::Independent(Carry::Induction(step)) => {
                    let gone = step.wrapping_mul(trips.start.wrapping_sub(self.trips.start));
                    pair[0] = usize::wrapping_add(pair[0], gone as usize);
                }
                Share::Independent(_) => pair[0] = 0,
                Share::Strip(..) => {
                    let own = buffers.next().map_or(0..0, |it| it.strips(trips.clone()));
                    *pair = [own.start, own.len()];
                }
            }
        }
        words
    }

    /// Gives `visit` each buffer's strips for these trips, the place of their copy, and their bytes.
    fn each_strip(&self, trips: Range<i64>, visit: impl Fn(*mut u8, *mut u8, usize)) {
        let mut before = 0;
        for buffer in self.buffers {
            let (all, own) = (buffer.bytes(self.trips.clone()), buffer.bytes(trips.clone()));
            let copy = self.room.at(before + own.start - all.start);
            visit(buffer.data.wrapping_add(own.start), copy, own.len());
            before += all.len();
        }
    }
}
