//! Allocation that reports `ResourceExhausted` instead of aborting.

use std::sync::LazyLock;

use crate::{Error, Result, err};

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

/// The most bytes that a run may ask for: `ANABRANCH_MEMORY_BYTES`, or the machine's memory.
pub fn budget() -> usize {
    *BUDGET
}

/// The error for an allocation of `bytes` that cannot be made.
pub fn exhausted(bytes: usize) -> Error {
    err!(ResourceExhausted, "cannot allocate {bytes} bytes (the memory budget is {})", budget())
}

/// An empty vector with room for `len` elements.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let mut vector = Vec::new();
    if bytes > budget() || vector.try_reserve_exact(len).is_err() {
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
