//! One request of a session: which tensors are fed and fetched, and which nodes run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_graph::{Module, Port};
use anabranch_ir::{Datum, Env};
use anabranch_ops::Source;
use anabranch_tensor::{DType, Result, Shape, Tensor, bail, ensure, err};
use smallvec::SmallVec;

use super::cluster::Agenda;
use super::engine::{Backend, Runnable};
use super::specialize::{Specialization, Specializations};
use super::{Peers, Placement, RunOptions, State, guarded, names};

/// A run whose names have been resolved, to be made many times with new values.
///
/// It shares its session's variables and may outlive it. Cloning is cheap.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    feeds: Vec<Feed>,
    dtypes: Vec<DType>,
    fetches: Vec<String>,
    programs: Specializations,
}

struct Feed {
    node: String,
    shape: Shape,
}

impl Call {
    pub(super) fn new(
        state: &Arc<State>,
        backend: Backend,
        fetches: &[&str],
        feeds: &[&str],
        targets: &[&str],
    ) -> Result<Self> {
        guarded(|| {
            let module = &state.model.stored().module;
            let ports = |names: &[&str], role| -> Result<Vec<Port>> {
                names.iter().map(|name| names::tensor(module, name, role)).collect()
            };
            let (fed, fetched) = (ports(feeds, "feed")?, ports(fetches, "fetch")?);
            let targets = targets.iter().map(|name| names::node(&module.graph, name));
            let targets = targets.collect::<Result<Vec<_>>>()?;
            let prepared = anabranch_graph::prepare(module, &fed, &fetched, &targets)?;
            let dtypes = prepared.main.arg_types().into_iter().zip(feeds).map(|(ty, name)| {
                ty.dtype().ok_or_else(|| err!("cannot feed '{name}', whose type is {ty}"))
            });
            let dtypes = dtypes.collect::<Result<_>>()?;
            let source = Source::new(prepared.main.into(), prepared.library.into())?;
            if !backend.options.ignore_devices {
                source.check_devices()?;
            }
            let source = source.spread(backend.options.task.is_some());
            Ok(Self(Arc::new(Inner {
                state: state.clone(),
                feeds: fed.iter().map(|&port| Feed::new(module, port)).collect(),
                dtypes,
                fetches: fetches.iter().map(|&name| name.into()).collect(),
                programs: Specializations::new(source, backend),
            })))
        })
    }

    /// The dtype that each feed must have.
    pub fn input_dtypes(&self) -> &[DType] {
        &self.0.dtypes
    }

    /// Each part of the graph that does not run as native code, and why.
    pub fn fallbacks(&self) -> Vec<String> {
        let programs = &self.0.programs;
        programs.source.fallbacks().into_iter().chain(programs.backend.fallback()).collect()
    }

    /// A table of where the runs so far spent their time, by loop and node, with trip counts,
    /// fallbacks, devices and transfers. It needs [`SessionOptions::profile`](crate::SessionOptions::profile), and is meant
    /// for people: its layout may change.
    pub fn profile(&self) -> String {
        super::profile::report(&self.0.programs.timings(), &self.fallbacks(), &self.placement())
    }

    /// Each node's device, and every transfer, in the runs so far.
    pub fn placement(&self) -> Placement {
        self.0.programs.placement()
    }

    /// Takes a value for each feed, and gives one for each fetch.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        guarded(|| self.0.run(inputs, Env::default().stop))
    }

    /// Like [`run`](Self::run), with a timeout or an interrupt.
    pub fn run_with(&self, inputs: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>> {
        options.watch(|stop| guarded(|| self.0.run(inputs, stop)))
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
        self.check(inputs)?;
        let env = Env { stop, calls_left: self.state.max_call_depth, ..Env::default() };
        let program = self.programs.get(&self.state, inputs)?;
        let results =
            self.launch(&program, inputs, &env, |args| program.runnable.run(args, &env))?;
        results.into_iter().zip(&self.fetches).map(|(result, name)| output(result, name)).collect()
    }

    fn run_task(
        &self,
        inputs: &[Tensor],
        peers: Arc<dyn Peers>,
        stop: &AtomicBool,
    ) -> Result<Vec<Option<Tensor>>> {
        self.check(inputs)?;
        let (state, task) = (&*self.state, self.programs.backend.options.task);
        let task = task.ok_or_else(|| err!(FailedPrecondition, "the session is not a task"))?;
        let env = Env { stop, calls_left: state.max_call_depth, ..Env::default() };
        let agenda = (task.index > 0).then(|| Agenda::receive(&*peers, &env)).transpose()?;
        let program = match &agenda {
            Some(agenda) => self.programs.exactly(state, inputs, agenda.shapes.clone())?,
            None => self.programs.get(state, inputs)?,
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
            self.launch(&program, inputs, &env, |args| split.run(args, &env, Some(peers)))?;
        let named = results.into_iter().zip(&self.fetches);
        named.map(|(result, name)| result.map(|it| output(it, name)).transpose()).collect()
    }

    fn check(&self, inputs: &[Tensor]) -> Result<()> {
        let count = self.feeds.len();
        ensure!(inputs.len() == count, "the call takes {count} input(s), not {}", inputs.len());
        for ((input, feed), &dtype) in inputs.iter().zip(&self.feeds).zip(&self.dtypes) {
            feed.check(input, dtype).map_err(|error| error.at(&feed.node))?;
        }
        Ok(())
    }

    /// Calls `run` with the program's arguments, when it is its turn to change the variables.
    fn launch<T>(
        &self,
        program: &Specialization,
        inputs: &[Tensor],
        env: &Env,
        run: impl FnOnce(&[Datum]) -> Result<T>,
    ) -> Result<T> {
        let fed = inputs.iter().cloned().map(Datum::Tensor);
        let args: SmallVec<[Datum; 8]> = fed.chain(program.handles.iter().cloned()).collect();
        let _alone = program.updates.then(|| self.state.updating.take(env)).transpose()?;
        env.check_stop()?;
        let results = run(&args);
        if program.writes {
            self.state.epoch.fetch_add(1, Ordering::Release);
        }
        results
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

impl Feed {
    fn new(module: &Module, port: Port) -> Self {
        Self { node: module.graph[port.node].name.clone(), shape: module.feed_shape(port.node) }
    }

    fn check(&self, input: &Tensor, dtype: DType) -> Result<()> {
        ensure!(input.dtype() == dtype, "expected a feed of type {dtype}, got {}", input.dtype());
        ensure!(
            self.shape.admits(input.dims()),
            "expected a feed of shape {}, got {}",
            self.shape,
            input.shape()
        );
        Ok(())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let feeds: Vec<_> = self.0.feeds.iter().map(|feed| &feed.node).collect();
        f.debug_struct("Call").field("feeds", &feeds).field("fetches", &self.0.fetches).finish()
    }
}
