//! What compiled code calls and points to while it runs.

mod heap;
pub mod library;
pub mod rows;
pub mod weights;
mod words;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;

use anabranch_ir::{Env, Origin};
use anabranch_team::Team;
use anabranch_tensor::{Error, Result, err};

pub use heap::{Block, Heap, blocks_allocated};
pub use words::{View, Words};

/// A compiled function. `words` holds its arguments, then room for its results. It takes over one
/// reference to each argument, and returns false after leaving an error in the context.
pub type Entry = unsafe extern "C" fn(cx: &mut Context, words: *mut usize) -> bool;

/// The state of one call. Compiled code reads the first three fields directly.
#[repr(C)]
pub struct Context<'a> {
    /// Stands for memory that outlives the call, so the context's address is also a block's.
    pub pinned: Block,
    pub stop: &'a AtomicBool,
    /// Counts entries into loops and functions, to tell one run of a loop from the next.
    pub epoch: usize,
    pub heap: &'a mut Heap,
    pub env: Env<'a>,
    pub team: &'a Team,
    pub code: &'a Code,
    pub packed: &'a mut [PackedSlot],
    pub error: Option<Error>,
}

/// The functions of a program, by their ids.
pub struct Code {
    pub entries: Vec<Entry>,
    /// The largest stack frame among them, in bytes.
    pub frame: usize,
}

/// Room for the packed copy of an operand that stays the same throughout one run of a loop.
#[derive(Default)]
pub struct PackedSlot {
    pub epoch: usize,
    pub is_current: bool,
    pub packed: Option<Box<dyn Any + Send>>,
}

impl Context<'_> {
    /// Runs a compiled function, on a new stretch of stack if this one is short.
    ///
    /// # Safety
    /// `words` holds the function's arguments, and has room for its results.
    pub unsafe fn enter(&mut self, function: usize, words: *mut usize) -> Result<()> {
        const FOR_KERNELS: usize = 256 << 10;
        let (entry, needed) = (self.code.entries[function], self.code.frame + FOR_KERNELS);
        // SAFETY: the caller's promise.
        let done =
            stacker::maybe_grow(needed, needed + (4 << 20), || unsafe { entry(self, words) });
        if done {
            Ok(())
        } else {
            Err(self.error.take().unwrap_or_else(|| err!(Internal, "no cause was given")))
        }
    }

    fn block_or_null(&mut self, block: Result<*mut Block>) -> *mut Block {
        block.unwrap_or_else(|error| {
            self.error = Some(error);
            std::ptr::null_mut()
        })
    }
}

/// A closure that one place in compiled code calls.
pub struct Callback<F> {
    pub action: F,
    pub origin: Origin,
}

/// Runs a site. Errors and panics stop here, since neither can unwind through compiled code.
///
/// # Safety
/// `words` points to `len` words that nothing else uses meanwhile.
pub unsafe extern "C" fn run_callback<F>(
    cx: &mut Context,
    site: &Callback<F>,
    words: *mut usize,
    len: usize,
) -> bool
where
    F: Fn(&mut Context, &mut Words) -> Result<()>,
{
    // SAFETY: the caller's promise.
    let mut words = Words::new(unsafe { std::slice::from_raw_parts_mut(words, len) });
    match catch_unwind(AssertUnwindSafe(|| (site.action)(cx, &mut words))) {
        Ok(Ok(())) => true,
        failure => {
            record(cx, &site.origin, failure);
            false
        }
    }
}

#[cold]
fn record(cx: &mut Context, origin: &Origin, failure: std::thread::Result<Result<()>>) {
    let outcome = failure.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(err!(Internal, "a kernel panicked: {text}"))
    });
    cx.error = outcome.err().map(|error| origin.blame(error));
}

/// A block of at least `bytes`, or null.
pub extern "C" fn allocate(cx: &mut Context, bytes: usize) -> *mut Block {
    let block = cx.heap.allocate(bytes);
    cx.block_or_null(block)
}

/// Moves the `used` bytes at `data` into an unshared block of at least `bytes`, or gives null.
///
/// # Safety
/// The caller owns a reference to `old`, which holds those bytes, and `used <= bytes`.
pub unsafe extern "C" fn relocate(
    cx: &mut Context,
    old: *mut Block,
    data: *const u8,
    used: usize,
    bytes: usize,
) -> *mut Block {
    // What grows once mostly grows again, and pages that stay untouched cost nothing.
    const GENEROUS_BELOW: usize = 16 << 20;
    let new = allocate(cx, if used < bytes && bytes < GENEROUS_BELOW { 2 * bytes } else { bytes });
    if !new.is_null() {
        // SAFETY: the caller's promise, and a new block overlaps no live one.
        unsafe {
            data.copy_to_nonoverlapping((*new).start, used);
            cx.heap.release(old);
        }
    }
    new
}

/// # Safety
/// The caller owns a reference to `block`.
pub unsafe extern "C" fn release(cx: &mut Context, block: *mut Block) {
    // SAFETY: the caller's promise.
    unsafe { cx.heap.release(block) }
}

/// # Safety
/// Both ranges are valid, and they are the same or do not overlap.
pub unsafe extern "C" fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    if from != to {
        // SAFETY: the caller's promise.
        unsafe { from.copy_to_nonoverlapping(to, len) }
    }
}

/// # Safety
/// The range is valid.
pub unsafe extern "C" fn zero_bytes(to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { to.write_bytes(0, len) }
}

/// Lets compiled code call a function that has Rust's calling convention.
#[allow(improper_ctypes_definitions)]
pub extern "C" fn apply_unary<T>(function: fn(T) -> T, x: T) -> T {
    function(x)
}

/// See [`apply_unary`].
#[allow(improper_ctypes_definitions)]
pub extern "C" fn apply_binary<T>(function: fn(T, T) -> T, x: T, y: T) -> T {
    function(x, y)
}
