//! A lock that a run stops waiting for when it is told to stop.

use std::sync::{Condvar, Mutex, PoisonError};

use anabranch_ir::Env;
use anabranch_tensor::Result;

use super::lock;
use super::options::POLL;

/// Runs take turns at things, which numbers stand for.
#[derive(Default)]
pub(crate) struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    taken: Vec<usize>,
    waiting: usize,
}

/// Ends when it is dropped.
pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    things: &'a [usize],
}

impl Turns {
    /// A turn at the one thing that there is.
    pub fn take(&self, env: &Env) -> Result<Turn<'_>> {
        self.take_all(&[0], env)
    }

    /// Takes all of `things` at once, so that no two runs wait for each other.
    pub fn take_all<'a>(&'a self, things: &'a [usize], env: &Env) -> Result<Turn<'a>> {
        let mut state = lock(&self.state);
        while state.taken.iter().any(|taken| things.contains(taken)) {
            env.check_stop()?;
            state.waiting += 1;
            state = self.ended.wait_timeout(state, POLL).unwrap_or_else(PoisonError::into_inner).0;
            state.waiting -= 1;
        }
        state.taken.extend(things);
        Ok(Turn { turns: self, things })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.turns.state);
        if state.taken.len() == self.things.len() {
            state.taken.clear();
        } else {
            state.taken.retain(|taken| !self.things.contains(taken));
        }
        // Notifying is a system call even when nobody waits.
        if state.waiting > 0 {
            self.turns.ended.notify_all();
        }
    }
}
