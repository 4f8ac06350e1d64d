//! How the parts of a program reach each other.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anabranch_ir::{Datum, Effects, Env, HostOp, Type};
use anabranch_tensor::{Error, Result, bail, err};

/// Carries the messages of one run. Either method may wait, but not past [`Env::check_stop`], and
/// both fail once any part has.
pub trait Transport: Send + Sync {
    fn send(&self, channel: usize, datum: Datum, env: &Env) -> Result<()>;
    fn receive(&self, channel: usize, env: &Env) -> Result<Datum>;
}

/// A transport as the first argument of a part.
pub struct Link(pub Arc<dyn Transport>);

impl Link {
    pub fn into_datum(self) -> Datum {
        Datum::Opaque(Arc::new(self))
    }

    pub fn of(datum: &Datum) -> Result<&dyn Transport> {
        match datum {
            Datum::Opaque(opaque) if let Some(Self(transport)) = opaque.downcast_ref() => {
                Ok(&**transport)
            }
            _ => bail!(Internal, "a part was started without a transport"),
        }
    }
}

/// Takes a link and the value to send.
pub struct Sending {
    pub channel: usize,
}

/// Takes a link, and gives the next value.
pub struct Receiving {
    pub channel: usize,
    pub ty: Type,
}

impl HostOp for Sending {
    fn name(&self) -> &str {
        "send"
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![])
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        Link::of(&args[0])?.send(self.channel, args[1].clone().detached()?, env).map(|()| vec![])
    }

    fn effects(&self) -> Effects {
        Effects::ALL
    }
}

impl HostOp for Receiving {
    fn name(&self) -> &str {
        "receive"
    }

    fn result_types(&self, _: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![self.ty.clone()])
    }

    fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        Ok(vec![Link::of(&args[0])?.receive(self.channel, env)?])
    }

    fn effects(&self) -> Effects {
        Effects::ALL
    }
}

/// The transport between threads of one process.
pub struct Queues {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    queues: Vec<VecDeque<Datum>>,
    sent: Vec<u64>,
    failure: Option<Error>,
}

impl Queues {
    /// A sender waits once `capacity` of its messages on one channel are unread.
    pub fn new(channels: usize, capacity: usize) -> Self {
        let state = State {
            queues: vec![VecDeque::new(); channels],
            sent: vec![0; channels],
            failure: None,
        };
        Self { capacity: capacity.max(1), state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Stops the other parts, and gives the first failure of any, which is the run's.
    pub fn fail(&self, error: Error) -> Error {
        let first = self.lock().failure.get_or_insert(error).clone();
        self.changed.notify_all();
        first
    }

    /// How many messages each channel has carried.
    pub fn sent(&self) -> Vec<u64> {
        self.lock().sent.clone()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn when(&self, env: &Env, ready: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>> {
        const STOP_CHECK: Duration = Duration::from_millis(20);
        let mut state = self.lock();
        while state.failure.is_none() && !ready(&state) {
            env.check_stop()?;
            state = self
                .changed
                .wait_timeout(state, STOP_CHECK)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        self.changed.notify_all();
        if state.failure.is_some() {
            Err(err!(Aborted, "another device failed"))
        } else {
            Ok(state)
        }
    }
}

impl Transport for Queues {
    fn send(&self, channel: usize, datum: Datum, env: &Env) -> Result<()> {
        let mut state = self.when(env, |state| state.queues[channel].len() < self.capacity)?;
        state.queues[channel].push_back(datum);
        state.sent[channel] += 1;
        Ok(())
    }

    fn receive(&self, channel: usize, env: &Env) -> Result<Datum> {
        let mut state = self.when(env, |state| !state.queues[channel].is_empty())?;
        state.queues[channel].pop_front().ok_or_else(|| err!(Internal, "a message was lost"))
    }
}
