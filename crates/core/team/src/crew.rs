//! The running workers of a team, and the hand-over between them and the caller.
//!
//! Each thread has a [`Desk`] of one cache line. The caller moves a desk from idle to posted, and
//! its worker from posted to working and back to idle. The caller withdraws a post that was not
//! taken up, so a worker sees the job only while the caller is still waiting for it.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::ledger::{Ledger, STALL};
use super::{Subnormals, fork};

/// How long a worker stays awake after a job: longer than the serial part of a loop's trip.
const LINGER: Duration = Duration::from_micros(200);
/// Spins between offers of the core to another thread: 10 to 20 microseconds.
const SPINS: usize = 512;

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const WORKING: u8 = 2;

type Task = *const (dyn Fn(usize) + Sync);
type Job = (Task, Subnormals);

#[derive(Default)]
#[repr(align(128))]
struct Desk {
    state: AtomicU8,
    asleep: AtomicBool,
    /// The unclaimed tasks of this thread's share: the first in the low half, the end in the high.
    share: AtomicU64,
    job: UnsafeCell<Option<Job>>,
}

// SAFETY: only the caller touches `job` while the desk is idle, and only the worker while it is
// working; the closure behind it is `Sync`.
unsafe impl Sync for Desk {}
// SAFETY: as above.
unsafe impl Send for Desk {}

impl Desk {
    /// The owner takes tasks from the front and others from the back, so they rarely change hands.
    fn claim(&self, own: bool) -> Option<usize> {
        let halves = |share: u64| (share & u64::from(u32::MAX), share >> 32);
        let shrink = |share| {
            let (first, end) = halves(share);
            (first < end).then(|| if own { share + 1 } else { share - (1 << 32) })
        };
        let (first, end) = halves(self.share.fetch_update(Relaxed, Relaxed, shrink).ok()?);
        Some(if own { first } else { end - 1 } as usize)
    }
}

struct Office {
    /// The caller's desk, then the workers'.
    desks: Box<[Desk]>,
    closed: AtomicBool,
    panicked: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Office {
    /// Gives how many tasks this thread ran.
    fn run_tasks(&self, me: usize, task: &(dyn Fn(usize) + Sync)) -> u32 {
        let mut ran = 0;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (me..self.desks.len()).chain(0..me) {
                while let Some(index) = self.desks[owner].claim(owner == me) {
                    task(index);
                    ran += 1;
                }
            }
        }));
        if let Err(panic) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            self.panicked.store(true, Relaxed);
        }
        ran
    }

    fn work(&self, me: usize) {
        let desk = &self.desks[me];
        let take_post = || {
            desk.state.load(Relaxed) == POSTED
                && desk.state.compare_exchange(POSTED, WORKING, Acquire, Relaxed).is_ok()
        };
        let mut idle_since = None;
        while !self.closed.load(SeqCst) {
            if spin_until(take_post) {
                // SAFETY: the caller wrote the job before posting, and keeps the closure alive
                // until this desk is idle again.
                let (task, subnormals) = unsafe {
                    let (task, subnormals) = (*desk.job.get()).unwrap_unchecked();
                    (&*task, subnormals)
                };
                subnormals.set();
                self.run_tasks(me, task);
                desk.state.store(IDLE, Release);
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < LINGER {
                thread::yield_now();
            } else {
                desk.asleep.store(true, SeqCst);
                if desk.state.load(SeqCst) != POSTED {
                    thread::park();
                }
                desk.asleep.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}

fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        done() || {
            std::hint::spin_loop();
            false
        }
    })
}

pub(super) struct Crew {
    office: Arc<Office>,
    workers: Vec<Thread>,
    generation: u32,
    ledger: Ledger,
    serial_until: Option<Instant>,
}

impl Crew {
    /// Starts up to `threads - 1` workers: as many as the system allows.
    pub fn start(threads: usize) -> Self {
        fork::watch();
        let office = Arc::new(Office {
            desks: (0..threads).map(|_| Desk::default()).collect(),
            closed: AtomicBool::new(false),
            panicked: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        let spawn = |me: usize| {
            let office = Arc::clone(&office);
            let builder = thread::Builder::new().name(format!("anabranch-{me}"));
            Some(builder.spawn(move || office.work(me)).ok()?.thread().clone())
        };
        let workers = (1..threads).map_while(spawn).collect();
        let (generation, ledger) = (fork::generation(), Ledger::default());
        Self { office, workers, generation, ledger, serial_until: None }
    }

    /// Whether the workers belong to the process that this one was forked from.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Runs every task, or returns false while backing off.
    pub fn run(&mut self, tasks: u32, task: &(dyn Fn(usize) + Sync)) -> bool {
        self.serial_until.take_if(|until| Instant::now() >= *until);
        if self.serial_until.is_some() {
            return false;
        }
        let office = &*self.office;
        let desks = &office.desks[..(self.workers.len() + 1).min(tasks as usize)];
        // SAFETY: this only erases the lifetime. Nothing below unwinds or returns before every
        // desk is idle again.
        let erased = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), Task>(task) };
        let job = (erased, Subnormals::current());
        let cut = |at: usize| u64::from(tasks) * at as u64 / desks.len() as u64;
        for (at, desk) in desks.iter().enumerate() {
            desk.share.store(cut(at) | cut(at + 1) << 32, Relaxed);
            if at > 0 {
                // SAFETY: the desk is idle, so its worker is not reading the job.
                unsafe { *desk.job.get() = Some(job) };
                desk.state.store(POSTED, SeqCst);
            }
        }
        let waking = self.wake(&desks[1..]);
        let started = Instant::now();
        let own = office.run_tasks(0, task);
        let worked = started.elapsed();
        let waited = collect(&desks[1..]);
        // What the other tasks would have taken here, at the pace of those that were run here.
        let saved = (worked * (tasks - own)).checked_div(own).unwrap_or_default();
        if let Some(pause) = self.ledger.enter(saved, waking + waited) {
            self.serial_until = Some(Instant::now() + pause);
        }
        if office.panicked.load(Relaxed) {
            office.panicked.store(false, Relaxed);
            office.desks.iter().for_each(|desk| desk.share.store(0, Relaxed));
            let panic = office.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
            resume_unwind(panic.expect("stored before the flag was set"));
        }
        true
    }

    /// Returns the longest that a wake-up took, which is long if the worker took the caller's core.
    fn wake(&self, desks: &[Desk]) -> Duration {
        let mut longest = Duration::ZERO;
        for (desk, worker) in desks.iter().zip(&self.workers) {
            if desk.asleep.load(SeqCst) && desk.asleep.swap(false, Relaxed) {
                let before = Instant::now();
                worker.unpark();
                longest = longest.max(before.elapsed());
            }
        }
        longest
    }
}

/// Waits until every desk is idle, and returns how long that took beyond a short spin.
fn collect(desks: &[Desk]) -> Duration {
    let mut waiting_since = None;
    for desk in desks {
        let is_idle = || match desk.state.load(Acquire) {
            POSTED => desk.state.compare_exchange(POSTED, IDLE, Relaxed, Relaxed).is_ok(),
            state => state == IDLE,
        };
        while !spin_until(is_idle) {
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > STALL {
                thread::yield_now();
            }
        }
    }
    waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The handles describe threads of another process.
            std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.office.closed.store(true, SeqCst);
        self.workers.iter().for_each(Thread::unpark);
    }
}
