//! Operations outside the primitives, which both engines run by calling Rust.
//!
//! A *kernel* is one that is a value: its name and attrs say all about it, so it prints, parses and
//! merges with its equals. The others hold state or code of their own, and equal only themselves.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_team::Team;
use anabranch_tensor::{Result, bail, ensure};

use crate::{Builder, Datum, Effects, Reason, Type, Value, Values};

pub trait HostOp: Any + Send + Sync {
    fn name(&self) -> &str;

    /// Of a kernel, each attr as `, name=value`.
    fn attrs(&self) -> Option<String> {
        None
    }

    fn result_types(&self, args: &[&Type]) -> Result<Vec<Type>>;

    /// The arguments may be views of the caller's memory: whatever is stored for later must be
    /// [`detached`](Datum::detached), which the caller may skip only if `effects` is repeatable.
    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>>;

    fn effects(&self) -> Effects {
        Effects::MAY_FAIL
    }

    /// Whether it may run while a program is built, on constants, in a branch that is never taken.
    fn folds(&self) -> bool {
        true
    }

    /// The cotangent of each argument, given those of the results; `None` stands for zero.
    /// What it builds is linear in `cotangents`, which is how forward mode is derived from it.
    fn pullback(
        &self,
        _builder: &mut Builder,
        _args: &[Value],
        _results: &[Value],
        _cotangents: &[Option<Value>],
    ) -> Result<Vec<Option<Value>>> {
        bail!(NotFound, "{} has no derivative", self.name())
    }

    /// The results for a batch, which lies along a new first axis of the arguments that are
    /// `batched`, if there is a rule for that.
    fn batch(
        &self,
        _builder: &mut Builder,
        _args: &[Value],
        _batched: &[bool],
    ) -> Result<Option<Values>> {
        Ok(None)
    }

    /// How many leading axes of its first argument are a batch, which all arguments and results have.
    fn batch_rank(&self, _first: &Type) -> usize {
        0
    }

    /// The results by way of primitives, if those are quicker on such arguments.
    fn unroll(&self, _builder: &mut Builder, _args: &[Value]) -> Result<Option<Values>> {
        Ok(None)
    }

    /// Why this is slow, if it stands in for code that could not be compiled.
    fn miss(&self) -> Option<Reason> {
        None
    }
}

/// A shared host op.
#[derive(Clone)]
pub struct Host {
    op: Arc<dyn HostOp>,
    /// Of a kernel, its name and attrs.
    spelling: Option<Arc<str>>,
}

impl Host {
    pub fn new(op: impl HostOp) -> Self {
        let spelling = op.attrs().map(|attrs| format!("{}{attrs}", op.name()).into());
        Self { op: Arc::new(op), spelling }
    }

    pub fn downcast<T: HostOp>(&self) -> Option<&T> {
        (&*self.op as &dyn Any).downcast_ref()
    }

    pub(crate) fn spelling(&self) -> Option<&str> {
        self.spelling.as_deref()
    }

    fn identity(&self) -> Result<&str, *const ()> {
        self.spelling().ok_or(Arc::as_ptr(&self.op).cast())
    }
}

impl Deref for Host {
    type Target = dyn HostOp;

    fn deref(&self) -> &Self::Target {
        &*self.op
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Host {}

impl Hash for Host {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The settings of one call.
#[derive(Clone, Copy, Debug)]
pub struct Env<'a> {
    /// Set from outside to stop the call. It is looked at on each trip and before each large op.
    pub stop: &'a AtomicBool,
    /// How many more calls may nest.
    pub calls_left: usize,
    /// The threads that a kernel may use.
    pub team: &'a Team,
}

impl Env<'_> {
    /// Fails with `Cancelled` once the call has been told to stop.
    pub fn check_stop(&self) -> Result<()> {
        ensure!(!self.stop.load(Ordering::Relaxed), Cancelled, "the run was interrupted");
        Ok(())
    }

    /// The settings inside a call to `function`.
    pub fn enter(self, function: &str) -> Result<Self> {
        self.check_stop()?;
        let Some(calls_left) = self.calls_left.checked_sub(1) else {
            bail!(
                ResourceExhausted,
                "calls to '{function}' nest too deeply; does its recursion end?"
            )
        };
        Ok(Self { calls_left, ..self })
    }
}

impl Default for Env<'_> {
    fn default() -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self { stop: &NEVER, calls_left: 1000, team: Team::serial() }
    }
}
