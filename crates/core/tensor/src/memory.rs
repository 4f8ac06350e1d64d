//! The memory budget: a count of what the process's tensors hold, and allocation that reports
//! `ResourceExhausted` instead of aborting.
//!
//! Counting never fails. Whatever is about to allocate, or to grow, asks [`ensure_room`] first.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use crate::{Error, Result, err};

/// The sum of all charges, but for what each thread has yet to report.
static HELD: AtomicIsize = AtomicIsize::new(0);
/// A thread reports in steps of this many bytes, so that small tensors touch no shared memory.
const REPORTED_BYTES: usize = 64 << 10;

thread_local! {
    static UNREPORTED: Unreported = const { Unreported(Cell::new(0)) };
}

struct Unreported(Cell<isize>);

impl Drop for Unreported {
    fn drop(&mut self) {
        HELD.fetch_add(self.0.get(), Relaxed);
    }
}

fn count(change: isize) {
    let due = UNREPORTED.try_with(|unreported| {
        let sum = unreported.0.take() + change;
        if sum.unsigned_abs() >= REPORTED_BYTES {
            return sum;
        }
        unreported.0.set(sum);
        0
    });
    if due != Ok(0) {
        HELD.fetch_add(due.unwrap_or(change), Relaxed);
    }
}

/// Bytes that count against the budget until this is dropped.
#[derive(Debug, Default, PartialEq)]
pub struct Charge(usize);

impl Charge {
    pub fn new(bytes: usize) -> Self {
        count(bytes as isize);
        Self(bytes)
    }

    /// A charge for state that outlives the run, such as an item of a queue. It leaves a part of
    /// the budget free, so that later runs can still work, and empty that state.
    pub fn lasting(bytes: usize) -> Result<Self> {
        let fits = bytes.saturating_add(budget() / 16) <= room();
        fits.then(|| Self::new(bytes)).ok_or_else(|| exhausted(bytes))
    }

    pub fn bytes(&self) -> usize {
        self.0
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        count(-(self.0 as isize));
    }
}

static BUDGET: LazyLock<usize> = LazyLock::new(|| {
    let configured = std::env::var("ANABRANCH_MEMORY_BYTES").ok().and_then(|n| n.parse().ok());
    configured.unwrap_or_else(physical_memory)
});

#[cfg(unix)]
#[allow(unsafe_code)]
fn physical_memory() -> usize {
    // SAFETY: `sysconf` only reads system settings.
    let (pages, size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    usize::try_from(pages.saturating_mul(size)).unwrap_or(isize::MAX as usize)
}

#[cfg(not(unix))]
fn physical_memory() -> usize {
    isize::MAX as usize
}

/// The most bytes that may be in use: `ANABRANCH_MEMORY_BYTES`, or the machine's memory.
pub fn budget() -> usize {
    *BUDGET
}

/// What is left of the budget.
pub fn room() -> usize {
    budget().saturating_sub(HELD.load(Relaxed).max(0) as usize)
}

/// Fails unless the budget has room for `bytes` more.
pub fn ensure_room(bytes: usize) -> Result<()> {
    if bytes <= room() { Ok(()) } else { Err(exhausted(bytes)) }
}

/// Fails unless there is room for a container to have `len` slots of `T`.
pub fn ensure_slots<T>(len: usize) -> Result<()> {
    ensure_room(len.saturating_mul(size_of::<T>()))
}

/// The error for an allocation of `bytes` that cannot be made.
pub fn exhausted(bytes: usize) -> Error {
    let (budget, left) = (budget(), room());
    err!(
        ResourceExhausted,
        "cannot allocate {bytes} bytes (the memory budget is {budget}, of which tensors leave {left})"
    )
}

/// An empty vector with room for `len` elements.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let mut vector = Vec::new();
    if bytes > room() || vector.try_reserve_exact(len).is_err() {
        return Err(exhausted(bytes));
    }
    Ok(vector)
}

/// A vector of `len` copies of `value`.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut vector = with_capacity(len)?;
    vector.resize(len, value);
    Ok(vector)
}
