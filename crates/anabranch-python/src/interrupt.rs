//! Ctrl-C for a call on the main thread. Python acts on a signal only between bytecodes, so a handler
//! of ours goes in front of Python's: it stops the call, and passes the signal on.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use anabranch::{Interrupt, RunOptions};
use pyo3::prelude::*;

static MAIN_THREAD: OnceLock<std::ffi::c_ulong> = OnceLock::new();
static CTRL_C: LazyLock<Interrupt> = LazyLock::new(Interrupt::new);
static OPTIONS: LazyLock<RunOptions> =
    LazyLock::new(|| RunOptions::default().interrupt(CTRL_C.clone()));
/// The handler that ours displaced: a function of one argument.
static NEXT_HANDLER: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn PyThread_get_thread_ident() -> std::ffi::c_ulong;
}

pub fn remember_main_thread(py: Python<'_>) -> PyResult<()> {
    let thread =
        py.import("threading")?.call_method0("main_thread")?.getattr("ident")?.extract()?;
    MAIN_THREAD.get_or_init(|| thread);
    Ok(())
}

/// Gives `run` options with which Ctrl-C stops it, and then raises what Python's handler raises.
pub fn with_ctrl_c<T>(py: Python<'_>, run: impl FnOnce(&RunOptions) -> PyResult<T>) -> PyResult<T> {
    if MAIN_THREAD.get() != Some(&PyThread_get_thread_ident()) {
        return run(&RunOptions::default());
    }
    CTRL_C.reset();
    install_handler();
    py.check_signals()?;
    run(&OPTIONS).or_else(|error| py.check_signals().and(Err(error)))
}

/// This looks before every call, since `signal.signal` displaces our handler without notice, and
/// Jupyter calls it for each cell. An ignored or fatal SIGINT is left as it is.
#[cfg(unix)]
fn install_handler() {
    let ours = on_interrupt as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: all zeros is a valid `sigaction`, and `on_interrupt` is safe in a signal handler.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        if ![ours, libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
            && action.sa_flags & libc::SA_SIGINFO == 0
        {
            NEXT_HANDLER.store(std::mem::replace(&mut action.sa_sigaction, ours), Relaxed);
            libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
        }
    }
}

/// Windows shows a handler only by replacing it, and forgets it after each signal.
#[cfg(not(unix))]
fn install_handler() {
    let ours = on_interrupt as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: both handlers are functions of a signal's number, or the system's constants.
    unsafe {
        match libc::signal(libc::SIGINT, ours) {
            plain @ (libc::SIG_DFL | libc::SIG_IGN) => _ = libc::signal(libc::SIGINT, plain),
            old if old != ours => NEXT_HANDLER.store(old, Relaxed),
            _ => {}
        }
    }
}

extern "C" fn on_interrupt(signal: libc::c_int) {
    static PASSING_ON: AtomicBool = AtomicBool::new(false);
    if PASSING_ON.swap(true, Relaxed) {
        // The next handler belongs to a library that had displaced ours, and passes the signal back.
        // SAFETY: Python allows this call from a signal handler.
        return unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    }
    // SAFETY: `install_handler` stored a handler of this type before it installed ours.
    let next: extern "C" fn(libc::c_int) =
        unsafe { std::mem::transmute(NEXT_HANDLER.load(Relaxed)) };
    next(signal);
    CTRL_C.trigger();
    PASSING_ON.store(false, Relaxed);
}
