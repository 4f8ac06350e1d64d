//! The settings of a session and of one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anabranch_ir::Env;
use anabranch_tensor::{Code, Error, Result, err};

use super::devices::{Notices, Task};

/// What runs a session's programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Compiled code.
    #[default]
    Native,
    /// The plain interpreter: slow, and the reference for what a program means.
    Interpreter,
}

/// Where the nodes that name no device run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The processor.
    #[default]
    Cpu,
    /// A graphics processor.
    Gpu,
}

/// The settings of a [`Session`](crate::Session).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct SessionOptions {
    pub(super) engine: Engine,
    pub(super) device: Device,
    pub(super) threads: Option<usize>,
    pub(super) max_call_depth: usize,
    pub(super) profile: bool,
    pub(super) rounds_each_step: bool,
    pub(super) ignore_devices: bool,
    pub(super) allowed_files: Vec<PathBuf>,
    pub(super) opening: RunOptions,
    pub(super) notices: Notices,
    pub(super) task: Option<Task>,
}

impl Default for SessionOptions {
    fn default() -> Self {
        let max_call_depth = Env::default().calls_left;
        Self {
            engine: Engine::Native,
            device: Device::Cpu,
            threads: None,
            max_call_depth,
            profile: false,
            rounds_each_step: false,
            ignore_devices: false,
            allowed_files: vec![],
            opening: RunOptions::default(),
            notices: Notices::default(),
            task: None,
        }
    }
}

impl SessionOptions {
    /// Chooses the engine.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Chooses the device of the nodes that name none.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Makes it an error that a device is missing or has no kernel for a node. By default such a
    /// node runs on the CPU, with a warning.
    pub fn strict(mut self, strict: bool) -> Self {
        self.notices.strict = strict;
        self
    }

    /// Runs every node on the session's [`device`](Self::device), whatever the node names.
    pub fn ignore_devices(self, ignore_devices: bool) -> Self {
        Self { ignore_devices, ..self }
    }

    /// Lets the model read and write in these folders too. By default it reads only its own files
    /// and writes none, apart from the folders that `ANABRANCH_ALLOW_FILES` lists. `/` allows all.
    pub fn allow_files(mut self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.allowed_files.extend(folders.into_iter().map(Into::into));
        self
    }

    /// Gives a timeout or an interrupt to the restore and init ops, which run as the session opens.
    pub fn opening(self, opening: RunOptions) -> Self {
        Self { opening, ..self }
    }

    /// Takes the session's warnings, which otherwise go to standard error.
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.notices.warn = Arc::new(warn);
        self
    }

    pub(crate) fn task(self, index: usize, count: usize) -> Self {
        Self { task: Some(Task { index, count }), ..self }
    }

    /// Limits the threads that one run may use. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Limits how deep function calls may nest. The default is 1,000.
    pub fn max_call_depth(self, max_call_depth: usize) -> Self {
        Self { max_call_depth, ..self }
    }

    /// Has native code time its loops and kernels, for [`Call::profile`](crate::Call::profile).
    /// That adds some tens of nanoseconds to each.
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Has native code round each elementwise product before it adds it, as CPython does.
    pub fn rounds_each_step(self, rounds_each_step: bool) -> Self {
        Self { rounds_each_step, ..self }
    }
}

/// A flag that stops the runs that were given it. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// A flag that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the runs fail with `Cancelled` at their next trip, call or large op. This is safe in a signal handler.
    pub fn trigger(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the flag is set.
    pub fn is_triggered(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Clears the flag, so that it can be used again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// The settings of one run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct RunOptions {
    timeout: Option<Duration>,
    interrupt: Option<Interrupt>,
}

/// How often a thread that waits looks at whether it should stop.
pub(super) const POLL: Duration = Duration::from_millis(10);

impl RunOptions {
    /// Makes the run fail with `DeadlineExceeded` if it takes longer than this.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets another thread or a signal handler stop the run.
    pub fn interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt: Some(interrupt), ..self }
    }

    /// Calls `run` with the flag that tells it to stop.
    pub(crate) fn watch<T>(&self, run: impl FnOnce(&AtomicBool) -> Result<T>) -> Result<T> {
        let stop = &AtomicBool::new(false);
        let Some(timeout) = self.timeout else {
            return run(self.interrupt.as_ref().map_or(stop, |interrupt| &interrupt.0));
        };
        let interrupted = || self.interrupt.as_ref().is_some_and(Interrupt::is_triggered);
        let (start, (running, finished)) = (Instant::now(), channel::<()>());
        let watchdog = move || {
            while let Some(left) = timeout.checked_sub(start.elapsed()).filter(|_| !interrupted()) {
                if finished.recv_timeout(left.min(POLL)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
            stop.store(true, Ordering::Relaxed);
        };
        let result = thread::scope(|scope| {
            let _running = running;
            let started = thread::Builder::new().spawn_scoped(scope, watchdog);
            started.map_err(|cause| err!(ResourceExhausted, "cannot start a timer: {cause}"))?;
            run(stop)
        });
        result.map_err(|error| {
            if error.code() != Code::Cancelled || !stop.load(Ordering::Relaxed) || interrupted() {
                return error;
            }
            let late = err!(DeadlineExceeded, "the run timed out after {timeout:?}");
            error.node().into_iter().fold(late, Error::at)
        })
    }
}
