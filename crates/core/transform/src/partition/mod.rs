//! Splits a program into one program for each device.
//!
//! Every device follows the loops and branches in which it has work, and they exchange only the
//! predicates and the values that cross. Each part is the original order of events with the other
//! devices' events left out, so the parts cannot deadlock, and apart from that they run freely: a
//! sender gets ahead of its receiver by as many messages as their [`Channel`] holds.

mod homes;
mod project;
mod schedule;
mod transport;

use anabranch_ir::{Inst, Origin, Program, Type};
use anabranch_tensor::Result;

pub use transport::{Link, Queues, Receiving, Sending, Transport};

/// A position in the caller's list of devices.
pub type DeviceId = usize;

/// Where things are to run.
pub trait Placer {
    /// The device of a primitive, or of a call with all that it calls. For a loop or a branch, that
    /// of the results which nothing inside computes.
    fn device(&mut self, inst: &Inst) -> DeviceId;

    /// The only device that has an argument of the program, as with a variable. Any other
    /// argument is handed to each part that needs it.
    fn holder(&mut self, argument: usize) -> Option<DeviceId>;
}

pub struct Partitioned {
    /// In order of device, and never none.
    pub parts: Vec<Part>,
    pub channels: Vec<Channel>,
}

pub struct Part {
    pub device: DeviceId,
    /// Takes a [`Link`], then the original arguments that `arguments` lists.
    pub program: Program,
    pub arguments: Vec<usize>,
    /// The position of each of its results among the original ones.
    pub results: Vec<usize>,
}

/// One place where a value crosses. Its messages arrive in order.
#[derive(Clone, Debug)]
pub struct Channel {
    pub from: DeviceId,
    pub to: DeviceId,
    pub ty: Type,
    /// How many messages may wait in it: the `parallel_iterations` of the loop around it.
    pub capacity: usize,
    /// If not, it carries at most one message in a run.
    pub is_in_loop: bool,
    /// What needs the value.
    pub origin: Origin,
}

/// Splits a program whose derivatives have been expanded. What nothing places is on device 0.
pub fn partition(program: &Program, placer: &mut dyn Placer) -> Result<Partitioned> {
    let schedule = schedule::Schedule::of(program, placer);
    let parts = schedule.devices.iter().map(|&device| project::part(program, &schedule, device));
    Ok(Partitioned { parts: parts.collect::<Result<_>>()?, channels: schedule.channels })
}
