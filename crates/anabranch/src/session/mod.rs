//! Running a model: names and tensors go in, tensors come out, and variables last between calls.

mod call;
mod cluster;
mod devices;
pub(crate) mod engine;
pub(crate) mod gpu;
mod options;
mod parts;
mod placement;
mod profile;
mod report;
mod specialize;
pub(crate) mod turn;

use std::fmt;
use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anabranch_front::{Request, Resources};
use anabranch_tensor::{Error, Result, Tensor};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub(crate) use call::Args;
pub use call::Call;
pub use cluster::Peers;
pub use options::{Device, Engine, Interrupt, RunOptions, SessionOptions};
pub use placement::{PlacedNode, Placement, Transfer};
pub use report::Report;

use self::engine::Backend;
use self::turn::Updates;
use crate::Model;

/// How many different requests a session keeps compiled.
const MAX_CALLS: usize = 128;

/// A model that is ready to run, with its own variables, tables and random streams.
///
/// Any number of threads may use one session at once.
pub struct Session {
    state: Arc<State>,
    backend: Backend,
    calls: Mutex<Calls>,
}

/// What every call of a session shares.
#[derive(Clone)]
struct State {
    model: Model,
    resources: Resources,
    max_call_depth: usize,
    /// Counts the runs that may have changed a variable. While it stands still, what a program
    /// assumes of the variables need not be checked.
    epoch: Arc<AtomicU64>,
    updates: Updates,
}

impl State {
    fn new(model: Model, options: &SessionOptions, updates: Updates) -> Result<Arc<Self>> {
        let resources = Resources::new(model.front().access().writing(&options.allowed_files)?);
        let (max_call_depth, epoch) = (options.max_call_depth, Arc::default());
        Ok(Arc::new(Self { model, resources, max_call_depth, epoch, updates }))
    }
}

/// Requests by the hash of their names.
#[derive(Default)]
struct Calls {
    entries: FxHashMap<u64, Entry>,
    clock: u64,
}

struct Entry {
    names: [Vec<String>; 3],
    call: Call,
    last_used: u64,
}

impl Session {
    /// Opens a session with the default options.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_options(model, SessionOptions::default())
    }

    /// Opens a session: gives the variables their saved values, and runs the model's init op.
    pub fn with_options(model: &Model, options: SessionOptions) -> Result<Self> {
        let backend = Backend::new(&options)?.with_subnormals(model.front().subnormals());
        let state = State::new(model.clone(), &options, Updates::of_one_session())?;
        for initializer in model.front().initialize(&state.resources)? {
            let (names, values): (Vec<_>, Vec<_>) = initializer
                .feeds
                .iter()
                .map(|(name, value)| (name.as_str(), value.clone()))
                .unzip();
            // It runs once, so compiling it would cost more than it saves.
            let plain = SessionOptions::default().engine(Engine::Interpreter).ignore_devices(true);
            let plain = backend.sharing_threads(&plain)?;
            let call = Call::new(
                &state,
                plain,
                Request { feeds: &names, targets: &[&initializer.target], ..Request::default() },
            );
            call.and_then(|call| call.run_with(&values, &options.opening))
                .map_err(|e| e.note("while opening the session"))?;
        }
        Ok(Self { state, backend, calls: Mutex::default() })
    }

    /// A session on another version of the graph that shares this one's variables and tables.
    pub(crate) fn with_model(&self, model: &Model) -> Self {
        let state = Arc::new(State { model: model.clone(), ..State::clone(&self.state) });
        Self { state, backend: self.backend.clone(), calls: Mutex::default() }
    }

    pub(crate) fn resources(&self) -> &Resources {
        &self.state.resources
    }

    /// The model as it was when the session was opened.
    pub fn model(&self) -> &Model {
        &self.state.model
    }

    /// Computes the tensors named in `fetches` and runs the nodes named in `targets`, with `feeds`
    /// in the place of the tensors that they name.
    pub fn run(
        &self,
        fetches: &[&str],
        feeds: &[(&str, Tensor)],
        targets: &[&str],
    ) -> Result<Vec<Tensor>> {
        let (names, values): (Vec<_>, Vec<_>) = feeds.iter().cloned().unzip();
        self.compile(fetches, &names, targets)?.run(&values)
    }

    /// Prepares [`run`](Self::run) for many calls with the same names. Code is generated when the
    /// call first meets each shape of input.
    pub fn compile(&self, fetches: &[&str], feeds: &[&str], targets: &[&str]) -> Result<Call> {
        let names = [fetches, feeds, targets];
        let hash = FxBuildHasher.hash_one(names);
        if let Some(call) = lock(&self.calls).find(hash, names) {
            return Ok(call);
        }
        let request = Request { feeds, fetches, targets, ..Request::default() };
        let call = Call::new(&self.state, self.backend.clone(), request)?;
        lock(&self.calls).insert(hash, names, call.clone());
        Ok(call)
    }
}

const _: () = {
    const fn can_be_shared<T: Send + Sync>() {}
    can_be_shared::<(Session, Call)>();
};

impl Calls {
    fn find(&mut self, hash: u64, names: [&[&str]; 3]) -> Option<Call> {
        let request = self.entries.get_mut(&hash).filter(|request| request.names == names)?;
        self.clock += 1;
        request.last_used = self.clock;
        Some(request.call.clone())
    }

    fn insert(&mut self, hash: u64, names: [&[&str]; 3], call: Call) {
        if self.entries.len() >= MAX_CALLS {
            let oldest = self.entries.values().map(|request| request.last_used).min();
            self.entries.retain(|_, request| Some(request.last_used) != oldest);
        }
        self.clock += 1;
        let names = names.map(|names| names.iter().map(|&name| name.into()).collect());
        self.entries.insert(hash, Entry { names, call, last_used: self.clock });
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", self.model()).finish_non_exhaustive()
    }
}

/// Nothing behind a session's locks is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns a panic, which is a bug of ours, into an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
