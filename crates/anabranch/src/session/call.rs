//! One request of a session: which tensors are fed and fetched, and which nodes run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_front::{Feed, Request};
use anabranch_ir::{Datum, Env};
use anabranch_tensor::{DType, Result, Tensor, bail, ensure, err};
use smallvec::SmallVec;

use super::cluster::Agenda;
use super::engine::{Backend, Runnable};
use super::specialize::{Specialization, Specializations};
use super::turn::Updates;
use super::{Peers, Placement, Report, RunOptions, State, guarded};
use crate::Model;

/// The feeds of a run, to which a program's bindings are added.
pub(crate) type Args = SmallVec<[Datum; 8]>;

/// A run whose names have been resolved, to be made many times with new values.
///
/// It shares its session's variables and may outlive it. Cloning is cheap.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    dtypes: Vec<DType>,
    fetches: Vec<String>,
    programs: Specializations,
}

impl Call {
    pub(super) fn new(state: &Arc<State>, backend: Backend, mut request: Request) -> Result<Self> {
        request.uses_devices = !backend.options.ignore_devices;
        request.is_spread = backend.options.task.is_some();
        let source = guarded(|| state.model.front().prepare(&request))?;
        Ok(Self(Arc::new(Inner {
            state: state.clone(),
            dtypes: source.feeds().iter().map(|feed| feed.dtype).collect(),
            fetches: request.fetches.iter().map(|&name| name.into()).collect(),
            programs: Specializations::new(source, backend),
        })))
    }

    /// The one call of a model whose variables belong to no session, as a traced function's do.
    pub(crate) fn without_session(model: Model, backend: Backend) -> Result<Self> {
        let state = State::new(model, &backend.options, Updates::ByVariable)?;
        let backend = backend.with_subnormals(state.model.front().subnormals());
        Self::new(&state, backend, Request::default())
    }

    /// The dtype that each feed must have.
    pub fn input_dtypes(&self) -> &[DType] {
        &self.0.dtypes
    }

    /// Each part of the graph that does not run as native code, and why.
    pub fn fallbacks(&self) -> Vec<String> {
        Report::new([self]).fallbacks()
    }

    /// What is off the fast path, where and why, in the code for the shapes that have been fed so
    /// far. Before the first run, it takes the shapes that the model declares, if it declares ranks.
    /// The list is empty if nothing is slow. It is meant for people: its wording may change.
    pub fn explain(&self) -> Vec<String> {
        Report::new([self]).explain()
    }

    /// A table of where the runs so far spent their time, by loop and node, with trip counts,
    /// fallbacks, devices and transfers. It needs [`SessionOptions::profile`](crate::SessionOptions::profile), and is meant
    /// for people: its layout may change.
    pub fn profile(&self) -> String {
        Report::new([self]).profile()
    }

    /// Each node's device, and every transfer, in the runs so far.
    pub fn placement(&self) -> Placement {
        Report::new([self]).placement()
    }

    /// Takes a value for each feed, and gives one for each fetch.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        guarded(|| self.0.run(inputs, Env::default().stop))
    }

    /// Like [`run`](Self::run), with a timeout or an interrupt.
    pub fn run_with(&self, inputs: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>> {
        options.watch(|stop| guarded(|| self.0.run(inputs, stop)))
    }

    /// Like [`run_with`](Self::run_with), on values that need not be tensors. Their types are trusted.
    pub(crate) fn run_on_data(&self, args: Args, options: &RunOptions) -> Result<Vec<Datum>> {
        options.watch(|stop| guarded(|| self.0.run_on_data(args, stop)))
    }

    pub(super) fn programs(&self) -> (&Specializations, &State) {
        (&self.0.programs, &self.0.state)
    }

    pub(crate) fn run_task(
        &self,
        inputs: &[Tensor],
        peers: Arc<dyn Peers>,
        options: &RunOptions,
    ) -> Result<Vec<Option<Tensor>>> {
        options.watch(|stop| guarded(|| self.0.run_task(inputs, peers, stop)))
    }
}

impl Inner {
    fn run(&self, inputs: &[Tensor], stop: &AtomicBool) -> Result<Vec<Tensor>> {
        let results = self.run_on_data(self.checked(inputs)?, stop)?;
        results.into_iter().zip(&self.fetches).map(|(result, name)| output(result, name)).collect()
    }

    fn run_on_data(&self, args: Args, stop: &AtomicBool) -> Result<Vec<Datum>> {
        let env = Env { stop, calls_left: self.state.max_call_depth, ..Env::default() };
        let program = self.programs.get(&self.state, &args)?;
        self.launch(&program, args, &env, |args| program.runnable.run(args, &env))
    }

    fn run_task(
        &self,
        inputs: &[Tensor],
        peers: Arc<dyn Peers>,
        stop: &AtomicBool,
    ) -> Result<Vec<Option<Tensor>>> {
        let args = self.checked(inputs)?;
        let (state, task) = (&*self.state, self.programs.backend.options.task);
        let task = task.ok_or_else(|| err!(FailedPrecondition, "the session is not a task"))?;
        let env = Env { stop, calls_left: state.max_call_depth, ..Env::default() };
        let agenda = (task.index > 0).then(|| Agenda::receive(&*peers, &env)).transpose()?;
        let program = match &agenda {
            Some(agenda) => self.programs.exactly(state, &args, agenda.shapes.clone())?,
            None => self.programs.get(state, &args)?,
        };
        let Runnable::Split(split) = &program.runnable else {
            bail!(Internal, "a task's program was not split")
        };
        let ours = Agenda { shapes: program.shapes.clone(), fingerprint: split.fingerprint };
        match agenda {
            None => ours.announce(&*peers, task.count)?,
            Some(theirs) => ensure!(
                theirs.fingerprint == ours.fingerprint,
                FailedPrecondition,
                "tasks 0 and {} split the graph differently; do their models or versions differ?",
                task.index
            ),
        }
        let results =
            self.launch(&program, args, &env, |args| split.run(args, &env, Some(peers)))?;
        let named = results.into_iter().zip(&self.fetches);
        named.map(|(result, name)| result.map(|it| output(it, name)).transpose()).collect()
    }

    fn checked(&self, inputs: &[Tensor]) -> Result<Args> {
        let count = self.dtypes.len();
        ensure!(inputs.len() == count, "the call takes {count} input(s), not {}", inputs.len());
        for (input, feed) in inputs.iter().zip(self.programs.source.feeds()) {
            check(feed, input).map_err(|error| error.at(&feed.node))?;
        }
        Ok(inputs.iter().cloned().map(Datum::Tensor).collect())
    }

    /// Calls `run` with the program's arguments, when it is its turn to change the variables.
    fn launch<T>(
        &self,
        program: &Specialization,
        mut args: Args,
        env: &Env,
        run: impl FnOnce(&[Datum]) -> Result<T>,
    ) -> Result<T> {
        args.extend(program.bindings.iter().cloned());
        self.state.updates.in_turn(program.conduct, &args, env, || {
            env.check_stop()?;
            let results = run(&args);
            if program.conduct.writes {
                self.state.epoch.fetch_add(1, Ordering::Release);
            }
            results
        })
    }
}

fn output(result: Datum, name: &str) -> Result<Tensor> {
    match result {
        Datum::Tensor(tensor) => tensor.handed_over(),
        other => Err(err!("cannot fetch '{name}': it is a {}, not a tensor", kind(&other))),
    }
}

fn kind(datum: &Datum) -> &'static str {
    if matches!(datum, Datum::List(_)) { "list" } else { "handle" }
}

fn check(Feed { dtype, shape, .. }: &Feed, input: &Tensor) -> Result<()> {
    ensure!(input.dtype() == *dtype, "expected a feed of type {dtype}, got {}", input.dtype());
    ensure!(shape.admits(input.dims()), "expected a feed of shape {shape}, got {}", input.shape());
    Ok(())
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let feeds: Vec<_> = self.0.programs.source.feeds().iter().map(|feed| &feed.node).collect();
        f.debug_struct("Call").field("feeds", &feeds).field("fetches", &self.0.fetches).finish()
    }
}
