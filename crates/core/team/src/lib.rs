//! A team of threads for work that lasts as little as a microsecond.
//!
//! Tasks are dealt out in contiguous shares, the same way on every call, so that each core keeps
//! its part of a loop's weights in its own cache. A thread that runs out of tasks takes others'.
//! The caller therefore waits only for a worker that is in the middle of a task; when such waits
//! cost more than the workers have saved, the team runs serially for a while.

#![allow(unsafe_code)]

mod crew;
mod fork;
mod ledger;
mod subnormals;

use std::ops::Range;
use std::sync::{Mutex, TryLockError};

use crew::Crew;
pub use subnormals::Subnormals;

/// Threads that share the tasks of one call at a time. The calling thread is one of them.
pub struct Team {
    threads: usize,
    /// Started by the first call that has more than one task. Locked for the length of a call.
    crew: Mutex<Option<Crew>>,
}

impl Team {
    /// A team of `threads` (at least one), counting the caller. No thread starts yet.
    pub const fn new(threads: usize) -> Self {
        Self { threads: if threads == 0 { 1 } else { threads }, crew: Mutex::new(None) }
    }

    /// The team that is just the caller.
    pub fn serial() -> &'static Self {
        static SERIAL: Team = Team::new(1);
        &SERIAL
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `task` once with each of `0..tasks`, in any order and on any thread, and returns when
    /// all are done. If the team is in use, by another thread or by an enclosing call, the caller
    /// runs them all. Tasks treat [`Subnormals`] as the caller does, and a panic in one is passed
    /// on to it.
    #[inline]
    pub fn run(&self, tasks: usize, task: impl Fn(usize) + Sync) {
        if tasks < 2 || self.threads == 1 || !self.share(tasks, &task) {
            (0..tasks).for_each(task);
        }
    }

    /// Like [`run`](Self::run), with a task for each of `parts`, which it may own or borrow mutably.
    pub fn share_out<P: Send>(&self, parts: impl Iterator<Item = P>, task: impl Fn(P) + Sync) {
        if self.threads == 1 || parts.size_hint().1.is_some_and(|most| most < 2) {
            return parts.for_each(task);
        }
        let parts = Vec::from_iter(parts.map(|part| Mutex::new(Some(part))));
        let take = |at: usize| parts[at].lock().ok().and_then(|mut part| part.take());
        self.run(parts.len(), |at| take(at).into_iter().for_each(&task));
    }

    /// Returns false, having run nothing, if the workers cannot help now.
    fn share(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> bool {
        let Ok(tasks) = u32::try_from(tasks) else { return false };
        let mut slot = match self.crew.try_lock() {
            Ok(slot) => slot,
            // A task panicked, and the crew finished that call before passing the panic on.
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        slot.take_if(|crew| crew.is_inherited());
        slot.get_or_insert_with(|| Crew::start(self.threads)).run(tasks, task)
    }

    /// How many tasks to cut a job into, given its cost in vector instructions or cycles.
    pub fn tasks_for(&self, cost: usize) -> usize {
        /// Below this, handing over costs as much as it saves (`micro` example, small products).
        const SMALLEST_TASK: usize = 3_000;
        /// Long jobs are cut finer, so that a late or slow thread holds up less.
        const COMFORTABLE_TASK: usize = 100_000;
        if self.threads == 1 || cost < 2 * SMALLEST_TASK {
            return 1;
        }
        let threads = self.threads.min(cost / SMALLEST_TASK);
        threads * (cost / threads / COMFORTABLE_TASK).clamp(1, 4)
    }
}

impl std::fmt::Debug for Team {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Team({})", self.threads)
    }
}

/// Part `index` of `0..len` cut into `parts` nearly equal ranges, at multiples of `unit`.
#[inline]
pub fn part(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let units = len.div_ceil(unit);
    let cut = |index: usize| (units * index / parts * unit).min(len);
    cut(index)..cut(index + 1)
}

/// A pointer that tasks use to reach disjoint parts of one output.
#[derive(Clone, Copy)]
pub struct Disjoint<T>(*mut T);

// SAFETY: whoever dereferences it shows that no other task touches the same elements.
unsafe impl<T: Send> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    pub fn new(data: &mut [T]) -> Self {
        Self(data.as_mut_ptr())
    }

    pub fn at(self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }

    /// # Safety
    /// `range` lies in the slice, which is still borrowed, and nothing else is using that range.
    pub unsafe fn slice<'a>(self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts_mut(self.at(range.start), range.len()) }
    }
}
