//! A lock that a run stops waiting for when it is told to stop.

use std::sync::{Condvar, Mutex, PoisonError};

use anabranch_ir::Env;
use anabranch_tensor::Result;

use super::lock;
use super::options::POLL;

#[derive(Default)]
pub(super) struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    taken: bool,
    waiting: usize,
}

/// Ends when it is dropped.
pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn take(&self, env: &Env) -> Result<Turn<'_>> {
        let mut state = lock(&self.state);
        while state.taken {
            env.check_stop()?;
            state.waiting += 1;
            state = self.ended.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
            state.waiting -= 1;
        }
        state.taken = true;
        Ok(Turn(self))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.taken = false;
        // Notifying is a system call even when nobody waits.
        if state.waiting > 0 {
            self.0.ended.notify_one();
        }
    }
}
