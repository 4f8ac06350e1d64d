//! One run: the host walks the program, and records what the device is to do.

#![allow(clippy::result_large_err, reason = "both sides of an `Attempt` are values")]

mod branches;
mod checks;
mod counters;
mod edges;
mod frame;
mod host;
mod lists;
mod loops;
mod tensors;
#[cfg(test)]
mod tests;
mod threads;
mod value;
mod variables;

use anabranch_interp::schedule::Step;
use anabranch_ir::{Class, Datum, Env, FunctionId, Inst, Op, Origin, Prim, Value};
use anabranch_tensor::{Result, bail};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::Executable;
use crate::activity::Tally;
use crate::device::{Array, Counts, DeviceArray, Stream};
use crate::kernels::Fused;
use crate::sites::Method;
use checks::Check;
use frame::Frame;
use value::{Val, Vals};
use variables::Variables;

// The host waits once it is this far ahead, so that a run can be stopped and memory stays bounded.
const MAX_DISPATCHES_AHEAD: u64 = 1 << 15;
const MAX_WORKGROUPS_AHEAD: u64 = 1 << 23;
// Multiply-adds, of which a workgroup may do any number. A software adapter is that much slower.
const MAX_PRODUCTS_AHEAD: f64 = 4e12;
const MAX_PRODUCTS_AHEAD_IN_SOFTWARE: f64 = 2e8;
// These apply only while it is guessing: a loop that it would never leave may not run at all.
const MAX_TRIPS_GUESSED: u64 = 1 << 14;
const MAX_BYTES_GUESSED: usize = 1 << 28;

/// What stays on the device from one run to the next. Nothing that was fed does.
#[derive(Default)]
pub struct Resident {
    constants: FxHashMap<Value, Array>,
    variables: Variables,
}

pub struct Machine<'a> {
    pub stream: Stream<'a>,
    pub tallies: FxHashMap<usize, Tally>,
    executable: &'a Executable,
    resident: &'a mut Resident,
    /// The loops that are running, outermost first, and the trip of each.
    trips: Vec<(&'a Origin, u64)>,
    checks: Vec<Check<'a>>,
    /// The counts that have been put down to some site.
    accounted: Counts,
    last_wait: Milestone,
}

#[derive(Default)]
struct Milestone {
    counts: Counts,
    bytes: usize,
    trips_since: u64,
    products_since: f64,
}

impl<'a> Machine<'a> {
    pub fn new(executable: &'a Executable, stream: Stream<'a>, resident: &'a mut Resident) -> Self {
        let (tallies, trips, checks, accounted) = Default::default();
        let last_wait = Milestone { bytes: stream.bytes_in_use(), ..Milestone::default() };
        Self { stream, tallies, executable, resident, trips, checks, accounted, last_wait }
    }

    pub fn run(&mut self, args: &[Datum], env: Env<'a>) -> Result<Vec<Datum>> {
        let results = self.take_in(args).and_then(|taken| {
            let results = self.call(self.executable.program.entry, taken, env)?;
            let stay = args.iter().any(|arg| DeviceArray::of(arg).is_some());
            if stay { self.give_out(&results) } else { self.fetch(&results) }
        });
        let results = results.map_err(|error| self.first_failure(error, env));
        let stored = self.finish_variables();
        self.stream.is_broken |= stored.is_err();
        results.and_then(|results| stored.map(|()| results))
    }

    fn call(&mut self, id: FunctionId, args: Vals, env: Env<'a>) -> Result<Vals> {
        let schedule = self.executable.schedule(id);
        let body = &self.executable.program.function(id).body;
        self.block(&mut Frame::new(schedule, env), body, &schedule.body, args)
    }

    fn step(&mut self, frame: &mut Frame<'a>, inst: &'a Inst, step: &'a Step) -> Result<Vals> {
        frame.env.check_stop()?;
        let (sites, mut operands) = (&self.executable.sites, self.load(frame, &step.operands));
        let site = sites.number(inst);
        let results = match (&inst.op, sites.method(site)) {
            (Op::Prim(prim, _), _) if let Some(count) = counters::step(prim, &operands) => {
                self.tally(site).on_host += 1;
                return Ok(smallvec![count]);
            }
            (Op::Prim(prim, _), Method::Host) => self.on_host(inst, prim, operands, &frame.env),
            (Op::Prim(prim, _), _) => self.primitive(inst, prim, operands, &frame.env),
            (Op::Case(case), _) => self.case(frame, inst, case, step, operands[0].array()?),
            (Op::While(_), Method::Threads(shader))
                if let Some(results) = self.in_threads(frame, shader, &mut operands)? =>
            {
                self.ran_on_gpu(site);
                Ok(results)
            }
            (Op::While(repeat), _) => self.repeat(frame, inst, repeat, step, operands),
            (Op::Call(id, _), _) => {
                let env = frame.env.enter(&self.executable.program.function(*id).name)?;
                self.pace().and_then(|()| self.call(*id, operands, env))
            }
            (Op::Fused(_), Method::Fused(fused))
                if let Some(results) = self.fused(frame, fused, step)? =>
            {
                self.ran_on_gpu(site);
                Ok(results)
            }
            (Op::Fused(region), _) => self.block(frame, region, &step.blocks[0], smallvec![]),
            (Op::CustomGradient(custom), _) => {
                operands.truncate(custom.outputs.len());
                Ok(operands)
            }
            (Op::Derivative(_), _) => {
                bail!(Internal, "a derivative was not expanded before it ran")
            }
        };
        self.account(site);
        results
    }

    fn primitive(&mut self, inst: &'a Inst, prim: &Prim, args: Vals, env: &Env) -> Result<Vals> {
        let factors = crate::products::is_product(prim).then(|| elements(&args[..2]));
        let outcome = match prim {
            Prim::Read => self.read_variable(inst, args)?,
            Prim::Write => self.write_variable(args)?,
            Prim::Keep => Ok(smallvec![]),
            Prim::StopGradient | Prim::Watch => Ok(args),
            Prim::Refine(ty) if args[0].fits(ty) => Ok(args),
            Prim::Refine(_) | Prim::Fail { .. } => Err(args),
            Prim::ZerosLike | Prim::Accumulate => self.tangent(prim, args)?,
            _ if prim.info().class == Class::List => self.list(inst, prim, args)?,
            _ => self.tensor(inst, prim, args)?,
        };
        match outcome {
            Ok(results) => {
                self.ran_on_gpu(self.executable.sites.number(inst));
                if let Some(factors) = factors {
                    self.pace_products((factors * elements(&results)).sqrt())?;
                }
                Ok(results)
            }
            Err(args) => self.on_host(inst, prim, args, env),
        }
    }

    /// Runs a region as one kernel, unless a guard of its nest fails.
    fn fused(&mut self, frame: &mut Frame, fused: &Fused, step: &Step) -> Result<Option<Vals>> {
        let inputs = fused.inputs().iter().map(|&value| self.value(frame, value).array().cloned());
        let inputs = inputs.collect::<Result<_>>()?;
        let given = frame.haunt(&step.given);
        Ok(match fused.run(&mut self.stream, inputs)? {
            Ok(results) => Some(results.into_iter().map(Val::Array).collect()),
            Err(_) => {
                frame.restore(&step.given, &given);
                None
            }
        })
    }

    fn notice_waits(&mut self) {
        let (counts, bytes) = (self.stream.counts, self.stream.bytes_in_use());
        if counts.waits != self.last_wait.counts.waits {
            self.last_wait = Milestone { counts, bytes, ..Milestone::default() };
            self.forget_passed_checks();
        }
    }

    /// Called on each product, since what the device has been given cannot be called back.
    fn pace_products(&mut self, multiply_adds: f64) -> Result<()> {
        self.notice_waits();
        self.last_wait.products_since += multiply_adds;
        let is_software = self.stream.gpu().features.software;
        let most = if is_software { MAX_PRODUCTS_AHEAD_IN_SOFTWARE } else { MAX_PRODUCTS_AHEAD };
        if self.last_wait.products_since > most { self.stream.wait() } else { Ok(()) }
    }

    /// Called on each trip and call.
    fn pace(&mut self) -> Result<()> {
        self.notice_waits();
        let (now, bytes) = (self.stream.counts, self.stream.bytes_in_use());
        let last = &mut self.last_wait;
        last.trips_since += 1;
        if now.dispatches - last.counts.dispatches > MAX_DISPATCHES_AHEAD
            || now.workgroups - last.counts.workgroups > MAX_WORKGROUPS_AHEAD
        {
            self.stream.wait()
        } else if last.trips_since > MAX_TRIPS_GUESSED || bytes > last.bytes + MAX_BYTES_GUESSED {
            self.stream.settle()
        } else {
            Ok(())
        }
    }

    fn tally(&mut self, site: usize) -> &mut Tally {
        self.tallies.entry(site).or_default()
    }

    /// Counts a run of this site, and of all inside it.
    fn ran_on_gpu(&mut self, site: usize) {
        self.executable.sites.within(site).for_each(|site| self.tally(site).on_gpu += 1);
    }

    /// Puts the copies that no site has answered for down to this one.
    fn account(&mut self, site: usize) {
        let (now, before) = (self.stream.counts, self.accounted);
        if (now.uploads, now.downloads) != (before.uploads, before.downloads) {
            self.accounted = now;
            let tally = self.tally(site);
            tally.uploads += now.uploads - before.uploads;
            tally.downloads += now.downloads - before.downloads;
        }
    }
}

/// The product of the arrays' sizes. For the three matrices of a product it is the square of the work.
fn elements(values: &[Val]) -> f64 {
    let dims = values.iter().flat_map(Val::array).flat_map(Array::dims);
    dims.map(|&dim| dim as f64).product()
}

/// The results of a primitive, or its operands back if the interpreter is to run it. That is also
/// how every error gets its words.
type Attempt = Result<Vals, Vals>;
