//! One request of a session: which tensors are fed and fetched, and which nodes run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_graph::{Module, Port};
use anabranch_ir::{Datum, Env};
use anabranch_ops::Source;
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, err};
use smallvec::SmallVec;

use super::engine::Backend;
use super::specialize::Specializations;
use super::{RunOptions, State, guarded, names};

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
            Ok(Self(Arc::new(Inner {
                state: state.clone(),
                feeds: fed.iter().map(|&port| Feed::new(module, port)).collect(),
                dtypes: dtypes.collect::<Result<_>>()?,
                fetches: fetches.iter().map(|&name| name.into()).collect(),
                programs: Specializations::new(
                    Source::new(prepared.main.into(), prepared.library.into())?,
                    backend,
                ),
            })))
        })
    }

    /// The dtype that each feed must have.
    pub fn input_dtypes(&self) -> &[DType] {
        &self.0.dtypes
    }

    /// Each part of the graph that does not run as native code, and why.
    pub fn fallbacks(&self) -> Vec<String> {
        self.0.programs.source.fallbacks()
    }

    /// A table of where the runs so far spent their time, by loop and node, with trip counts and
    /// fallbacks. It needs [`SessionOptions::profile`](crate::SessionOptions::profile), and is meant
    /// for people: its layout may change.
    pub fn profile(&self) -> String {
        super::profile::report(&self.0.programs.timings(), &self.fallbacks())
    }

    /// Takes a value for each feed, and gives one for each fetch.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        guarded(|| self.0.run(inputs, Env::default().stop))
    }

    /// Like [`run`](Self::run), with a timeout or an interrupt.
    pub fn run_with(&self, inputs: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>> {
        options.watch(|stop| guarded(|| self.0.run(inputs, stop)))
    }
}

impl Inner {
    fn run(&self, inputs: &[Tensor], stop: &AtomicBool) -> Result<Vec<Tensor>> {
        let (state, count) = (&*self.state, self.feeds.len());
        ensure!(inputs.len() == count, "the call takes {count} input(s), not {}", inputs.len());
        for ((input, feed), &dtype) in inputs.iter().zip(&self.feeds).zip(&self.dtypes) {
            feed.check(input, dtype).map_err(|error| error.at(&feed.node))?;
        }
        let env = Env { stop, calls_left: state.max_call_depth };
        let program = self.programs.get(state, inputs)?;
        let fed = inputs.iter().cloned().map(Datum::Tensor);
        let args: SmallVec<[Datum; 8]> = fed.chain(program.handles.iter().cloned()).collect();
        let _alone = program.updates.then(|| state.updating.take(&env)).transpose()?;
        env.check_stop()?;
        let results = program.runnable.run(&args, &env);
        if program.writes {
            state.epoch.fetch_add(1, Ordering::Release);
        }
        let output = |(result, name): (Datum, &String)| match result {
            Datum::Tensor(tensor) => tensor.detached(),
            other => Err(err!("cannot fetch '{name}': it is a {}, not a tensor", kind(&other))),
        };
        results?.into_iter().zip(&self.fetches).map(output).collect()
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
