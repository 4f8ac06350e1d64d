//! How the parts of a program reach each other.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anabranch_ir::{Datum, Effects, Env, HostOp, Type};
use anabranch_tensor::{Error, Result, bail, err};

use super::{Channel, DeviceId};

/// Carries the messages of one run. Either method may wait, but fails once the part at the other
/// end has stopped.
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
pub struct Queues(Vec<Queue>);

/// Only the thread of the device at each end takes its lock.
struct Queue {
    from: (DeviceId, Mutex<Option<SyncSender<Datum>>>),
    to: (DeviceId, Mutex<Option<Receiver<Datum>>>),
}

impl Queues {
    pub fn new(channels: &[Channel]) -> Self {
        /// A queue's room is allocated at once, and more than this gains no overlap.
        const MAX_CAPACITY: usize = 1024;
        let queue = |channel: &Channel| {
            let (sender, receiver) = sync_channel(channel.capacity.min(MAX_CAPACITY));
            Queue {
                from: (channel.from, Some(sender).into()),
                to: (channel.to, Some(receiver).into()),
            }
        };
        Self(channels.iter().map(queue).collect())
    }

    /// Says that a device's part has ended, so that whoever still waits for it fails.
    pub fn close(&self, device: DeviceId) {
        for Queue { from, to } in &self.0 {
            if from.0 == device {
                lock(&from.1).take();
            } else if to.0 == device {
                lock(&to.1).take();
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stopped() -> Error {
    err!(Aborted, "another device failed")
}

impl Transport for Queues {
    fn send(&self, channel: usize, datum: Datum, _: &Env) -> Result<()> {
        lock(&self.0[channel].from.1)
            .as_ref()
            .and_then(|it| it.send(datum).ok())
            .ok_or_else(stopped)
    }

    fn receive(&self, channel: usize, _: &Env) -> Result<Datum> {
        lock(&self.0[channel].to.1).as_ref().and_then(|it| it.recv().ok()).ok_or_else(stopped)
    }
}
