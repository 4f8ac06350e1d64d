//! Tells when the process has forked: the child has its parent's memory but none of its threads.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that differs between a process and the children it forks after [`watch`].
#[inline]
pub(super) fn generation() -> u32 {
    FORKS.load(Relaxed)
}

pub(super) fn watch() {
    #[cfg(unix)]
    {
        use std::sync::atomic::AtomicBool;

        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // Not a `Once`, which a fork at the wrong moment would leave locked in the child.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.swap(true, Relaxed) {
            // SAFETY: the handler only touches an atomic, which is allowed after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    }
}
