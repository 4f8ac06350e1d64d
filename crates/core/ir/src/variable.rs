//! Variables, and contents that stay on another device until the host reads them.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anabranch_tensor::{Result, Tensor, err};

use crate::{Datum, Type};

/// A tensor in another device's memory.
pub trait Remote: Any + Debug + Send + Sync {
    fn ty(&self) -> Type;
    fn fetch(&self) -> Result<Tensor>;
}

/// State that outlives a call, shared by every thread of a session.
#[derive(Debug)]
pub struct Variable {
    name: String,
    device: String,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    content: Option<Datum>,
    /// The content, if the host has no copy yet.
    remote: Option<Arc<dyn Remote>>,
    version: u64,
}

impl State {
    fn fetch(&mut self) -> Result<()> {
        if let Some(remote) = &self.remote {
            (self.content, self.remote) = (Some(remote.fetch()?.into()), None);
        }
        Ok(())
    }
}

impl Variable {
    pub fn new(name: impl Into<String>, content: Option<Datum>) -> Self {
        let state = Mutex::new(State { content, remote: None, version: 0 });
        Self { name: name.into(), device: String::new(), state }
    }

    /// The variable on the device of this name.
    #[must_use]
    pub fn on(self, device: String) -> Self {
        Self { device, ..self }
    }

    /// Empty unless it was given [one](Self::on).
    pub fn device(&self) -> &str {
        &self.device
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The content, if the host can have one, and the number of changes so far.
    pub fn snapshot(&self) -> (Option<Datum>, u64) {
        let mut state = self.state();
        // The next `read` reports a failure.
        state.fetch().ok();
        (state.content.clone(), state.version)
    }

    pub fn version(&self) -> u64 {
        self.state().version
    }

    /// Whether the content has this type, or there is none yet.
    pub fn admits(&self, ty: &Type) -> bool {
        let state = self.state();
        let remote = state.remote.as_ref().map(|it| it.ty().is_within(ty));
        remote.unwrap_or_else(|| state.content.as_ref().is_none_or(|content| content.fits(ty)))
    }

    pub fn read(&self) -> Result<Datum> {
        let uninitialized =
            || err!(FailedPrecondition, "variable '{}' is uninitialized", self.name);
        let mut state = self.state();
        state.fetch()?;
        state.content.clone().ok_or_else(uninitialized)
    }

    pub fn write(&self, content: Datum) -> Result<()> {
        let (content, mut state) = (Some(content.detached()?), self.state());
        *state = State { content, remote: None, version: state.version + 1 };
        Ok(())
    }

    pub fn remote(&self) -> Option<Arc<dyn Remote>> {
        self.state().remote.clone()
    }

    pub fn write_remote(&self, content: Arc<dyn Remote>) {
        let mut state = self.state();
        *state = State { content: None, remote: Some(content), version: state.version + 1 };
    }

    /// Changes the content in place, with no other thread reading or writing meanwhile.
    pub fn update<R>(&self, change: impl FnOnce(&mut Option<Datum>) -> R) -> R {
        let mut state = self.state();
        // What cannot be fetched stays the content, so `read` fails instead of giving a part of it.
        state.fetch().ok();
        state.version += 1;
        change(&mut state.content)
    }
}
