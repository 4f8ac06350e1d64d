//! The counters that profiled code adds to.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anabranch_ir::Origin;

/// What one loop or kernel has cost. A loop's time includes what is inside it.
#[derive(Clone, Debug)]
pub struct Timing {
    pub origin: Origin,
    /// `while`, or what the kernel computes.
    pub kind: String,
    /// The number of loops around it.
    pub depth: usize,
    pub runs: u64,
    pub trips: Option<u64>,
    pub time: Duration,
}

pub struct Counter {
    /// The timing of no runs.
    blank: Timing,
    runs: AtomicU64,
    trips: AtomicU64,
    nanoseconds: AtomicU64,
}

impl Counter {
    pub fn new(origin: Origin, kind: String, depth: usize, is_loop: bool) -> Self {
        let blank = Timing {
            origin,
            kind,
            depth,
            runs: 0,
            trips: is_loop.then_some(0),
            time: Duration::ZERO,
        };
        Self { blank, runs: 0.into(), trips: 0.into(), nanoseconds: 0.into() }
    }

    pub fn timing(&self) -> Timing {
        Timing {
            runs: self.runs.load(Relaxed),
            trips: self.blank.trips.map(|_| self.trips.load(Relaxed)),
            time: Duration::from_nanos(self.nanoseconds.load(Relaxed)),
            ..self.blank.clone()
        }
    }
}

/// Nanoseconds since some fixed moment.
pub extern "C" fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub extern "C" fn record(counter: &Counter, started: u64, trips: u64) {
    counter.nanoseconds.fetch_add(now() - started, Relaxed);
    counter.runs.fetch_add(1, Relaxed);
    counter.trips.fetch_add(trips, Relaxed);
}
