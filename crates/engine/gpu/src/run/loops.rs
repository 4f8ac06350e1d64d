//! Loops. One whose condition is on the device is recorded many trips at a time, each behind a gate.

use anabranch_interp::schedule::Step;
use anabranch_ir::{Inst, While};
use anabranch_tensor::Result;

use super::Machine;
use super::frame::Frame;
use super::value::{Haunt, Val, Vals};
use crate::device::Gate;

/// The fewest trips that are recorded for one wait. Later it is half as many as have run, which
/// bounds both the waits and the trips that are recorded in vain.
const MIN_TRIPS_AHEAD: u64 = 4;

/// The gate of each trip that may not run, and the carries before it.
type Guesses = Vec<(Gate, Vec<Haunt>)>;

impl<'a> Machine<'a> {
    pub(super) fn repeat(
        &mut self,
        frame: &mut Frame<'a>,
        inst: &'a Inst,
        repeat: &'a While,
        step: &'a Step,
        carries: Vals,
    ) -> Result<Vals> {
        let mut guesses = Guesses::new();
        self.trips.push((&inst.origin, 0));
        let outcome = self.record_trips(frame, repeat, step, carries, &mut guesses);
        let trip = self.trips.pop().map_or(0, |(_, trip)| trip);
        outcome.or_else(|error| {
            let error = if guesses.is_empty() { error } else { self.verify(error) };
            let Some((_, carries)) = guesses.iter().find(|it| Some(it.0) == self.stream.closed)
            else {
                return Err(inst.origin.on_trip(error, trip));
            };
            self.stream.closed = None;
            Ok(carries.iter().map(Haunt::revive).collect())
        })
    }

    /// Fails if it finds that the loop has ended at one of `guesses`.
    fn record_trips(
        &mut self,
        frame: &mut Frame<'a>,
        repeat: &'a While,
        step: &'a Step,
        mut carries: Vals,
        guesses: &mut Guesses,
    ) -> Result<Vals> {
        let (depth, mut waits) = (self.trips.len() - 1, self.stream.counts.waits);
        loop {
            frame.env.check_stop()?;
            self.pace()?;
            let tested = self.block(frame, &repeat.cond, &step.blocks[0], carries.clone())?;
            // Any wait that has come back here found these gates open.
            if std::mem::replace(&mut waits, self.stream.counts.waits) != waits {
                guesses.clear();
            }
            let goes_on = tested[0].array()?;
            match goes_on.integer().map(|it| it != 0) {
                Some(true) => {}
                Some(false) if guesses.is_empty() => return Ok(carries),
                Some(false) => return self.stream.settle().map(|()| carries),
                None => {
                    let gate = self.stream.gate((goes_on, 1..=1))?;
                    guesses.push((gate, carries.iter().map(Val::haunt).collect()));
                    let ahead = guesses.len() as u64;
                    if ahead > MIN_TRIPS_AHEAD.max(self.trips[depth].1 / 3) {
                        self.stream.wait()?;
                    }
                }
            }
            drop(tested);
            carries = self.block(frame, &repeat.body, &step.blocks[1], carries)?;
            self.trips[depth].1 += 1;
        }
    }
}
