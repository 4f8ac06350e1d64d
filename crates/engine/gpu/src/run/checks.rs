//! Failures that the device finds after the host has gone on.
//!
//! A check keeps what it takes to fail again on the host, so its error has the usual words.
//! Whatever follows a failed check runs on nonsense, but has no effect: effects wait for the checks.

use anabranch_interp::schedule::{Block, Schedule, Slot};
use anabranch_ir::{Env, Inst, Op, Origin, Region, Type};
use anabranch_tensor::{Error, Result, Tensor, bail};
use smallvec::smallvec;

use super::Machine;
use super::frame::Frame;
use super::value::Val;
use crate::device::Array;

pub struct Check<'a> {
    code: u32,
    inst: &'a Inst,
    trips: Vec<(&'a Origin, u64)>,
    evidence: Evidence<'a>,
}

pub enum Evidence<'a> {
    /// The operands from `first` on whose elements matter, and the types of all. Zeros stand in for
    /// the others, which are free to be updated in place.
    Operands { first: usize, arrays: Vec<Array>, types: Vec<Type> },
    /// A branch that fails, and what it captures.
    Branch {
        schedule: &'a Schedule,
        region: &'a Region,
        block: &'a Block,
        captures: Vec<(Slot, Val)>,
    },
}

impl<'a> Machine<'a> {
    /// Notes what the latest failure code stands for.
    pub(super) fn expect(&mut self, inst: &'a Inst, evidence: Evidence<'a>) {
        let (code, trips) = (self.stream.last_failure_code(), self.trips.clone());
        self.checks.push(Check { code, inst, trips, evidence });
    }

    pub(super) fn forget_passed_checks(&mut self) {
        self.checks.retain(|check| check.code > self.stream.codes_cleared);
    }

    /// Finds out whether the program really got to where the host met `error`. If it did not,
    /// `stream.closed` or `stream.failed` says why.
    pub(super) fn verify(&mut self, error: Error) -> Error {
        let is_known = |it: &Self| it.stream.closed.is_some() || it.stream.failed.is_some();
        if !self.stream.is_clean() || is_known(self) {
            return error;
        }
        self.stream.settle().err().filter(|_| !self.stream.is_clean()).unwrap_or(error)
    }

    /// The error of a run that ended with `error`: that of the device, if it failed first.
    pub(super) fn first_failure(&mut self, error: Error, env: Env<'a>) -> Error {
        let mut error = self.verify(error);
        // Repeating a branch can run into a check of its own.
        while let Some(code) = self.stream.failed.take() {
            let Some(position) = self.checks.iter().position(|check| check.code >= code) else {
                break;
            };
            let Check { inst, trips, evidence, .. } = self.checks.swap_remove(position);
            self.checks.clear();
            self.trips.clone_from(&trips);
            let Err(repeated) = self.repeat_failure(inst, evidence, env) else { break };
            let on_trip = |error, &(origin, trip): &(&Origin, u64)| origin.on_trip(error, trip);
            error = trips.iter().rfold(inst.origin.blame(self.verify(repeated)), on_trip);
        }
        error
    }

    fn repeat_failure(&mut self, inst: &Inst, evidence: Evidence<'a>, env: Env<'a>) -> Result<()> {
        match (evidence, &inst.op) {
            (Evidence::Operands { first, arrays, types }, Op::Prim(prim, _)) => {
                let stand_in = |(i, ty): (usize, &Type)| match (
                    arrays.get(i.wrapping_sub(first)),
                    ty.dtype().zip(ty.fixed_dims()),
                ) {
                    (Some(array), _) => Ok(array.clone()),
                    (None, Some((dtype, dims))) => Ok(Tensor::zeros(dtype, &dims)?.into()),
                    (None, None) => bail!(Internal, "an operand was not a tensor"),
                };
                let args = types.iter().enumerate().map(|it| stand_in(it).map(Val::Array));
                self.on_host(inst, prim, args.collect::<Result<_>>()?, &env).map(drop)
            }
            (Evidence::Branch { schedule, region, block, captures }, _) => {
                let mut frame = Frame::new(schedule, env);
                captures.into_iter().for_each(|(slot, value)| frame.slots[slot] = Some(value));
                self.block(&mut frame, region, block, smallvec![]).map(drop)
            }
            _ => bail!(Internal, "only a primitive has operands to check"),
        }
    }
}
