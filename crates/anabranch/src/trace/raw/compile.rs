//! Running traced programs.

use std::sync::{Arc, LazyLock, OnceLock};

use anabranch_graph::DeviceName;
use anabranch_ir::{Datum, Effects, Env, Inst, Op, Origin, Program, Type};
use anabranch_team::Subnormals;
use anabranch_tensor::{Result, Tensor};

use super::closure::Closure;
use super::item::{Item, Items};
use super::stack::check_thread;
use super::traced::Traced;
use crate::session::engine::{Backend, Runnable};
use crate::session::guarded;
use crate::session::placement::Survey;
use crate::session::turn::Turns;
use crate::{Placement, RunOptions, SessionOptions};

/// The hooks of a language that traces through this crate.
pub struct Embedding {
    /// The line of the user's source that is running.
    pub line: fn() -> String,
    /// Takes the warnings about placement.
    pub warn: fn(&str),
    /// Calls its argument, which may take long, with the options that let the user stop it.
    pub run: fn(Work) -> Result<Items>,
}

type Work<'a> = &'a (dyn Fn(&RunOptions) -> Result<Items> + Sync);

static EMBEDDING: OnceLock<Embedding> = OnceLock::new();

/// The first call in a process is the one that counts.
pub fn embed(embedding: Embedding) {
    EMBEDDING.get_or_init(|| embedding);
}

pub(super) fn embedding() -> Option<&'static Embedding> {
    EMBEDDING.get()
}

fn with_embedded_warnings(options: SessionOptions) -> SessionOptions {
    embedding().into_iter().fold(options, |options, host| options.on_warning(host.warn))
}

/// All functions share its threads.
static DEFAULT_BACKEND: LazyLock<Result<Backend>> =
    LazyLock::new(|| Backend::new(&with_embedded_warnings(SessionOptions::default())));

/// A function for arguments of fixed types.
pub struct Compiled {
    backend: Backend,
    runnable: Runnable,
    captures: Vec<Datum>,
    result_types: Vec<Type>,
    writes: bool,
}

impl Compiled {
    /// `traced` uses no value of an open trace.
    pub fn new(traced: &Traced, options: SessionOptions, subnormals: Subnormals) -> Result<Self> {
        let Closure { program, captures, .. } = &traced.closure;
        let captures = captures.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown()));
        let backend = DEFAULT_BACKEND.clone()?.sharing_threads(&with_embedded_warnings(options))?;
        Self::on(
            backend.with_subnormals(subnormals),
            program.clone(),
            captures.collect::<Result<_>>()?,
        )
    }

    fn on(backend: Backend, program: Program, captures: Vec<Datum>) -> Result<Self> {
        let (result_types, writes) = (program.main().result_types.clone(), writes(&program));
        let origin = |capture: &Datum| {
            let variable = capture.variable().ok()?;
            Some(Origin::new(variable.name(), variable.device(), &Origin::default()))
        };
        let variables: Vec<_> = captures.iter().map(origin).collect();
        let runnable = guarded(|| backend.compile(program, &variables))?;
        Ok(Self { backend, runnable, captures, result_types, writes })
    }

    /// The report on all these versions of a function.
    pub fn placement<'a>(all: impl Iterator<Item = &'a Self>) -> Placement {
        let (mut survey, mut warnings) = (Survey::default(), vec![]);
        for compiled in all {
            compiled.runnable.survey(&mut survey);
            warnings.extend(compiled.backend.warnings());
        }
        survey.finish(warnings)
    }

    pub fn call(&self, args: &[Item]) -> Result<Items> {
        check_thread(args)?;
        let args = args.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown()));
        let args: Vec<_> =
            args.chain(self.captures.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        launch(&args, self.writes, &self.result_types, |env| self.runnable.run(&args, env))
    }
}

fn writes(program: &Program) -> bool {
    program.main().body.effects.intersects(Effects::WRITES)
}

/// Calls `run` so that the user can stop it. If it `writes`, it first waits until no other run that
/// writes has any of the variables among `args`, so that no thread's update is lost.
fn launch(
    args: &[Datum],
    writes: bool,
    result_types: &[Type],
    run: impl Fn(&Env) -> Result<Vec<Datum>> + Sync,
) -> Result<Items> {
    static UPDATING: LazyLock<Turns> = LazyLock::new(Turns::default);
    let address = |arg: &Datum| match arg {
        Datum::Variable(variable) => Some(Arc::as_ptr(variable).addr()),
        _ => None,
    };
    let variables: Vec<_> = if writes { args.iter().filter_map(address).collect() } else { vec![] };
    let work = |options: &RunOptions| {
        let results = options.watch(|stop| {
            let env = Env { stop, ..Env::default() };
            let _alone = writes.then(|| UPDATING.take_all(&variables, &env)).transpose()?;
            guarded(|| run(&env))
        })?;
        items(results, result_types)
    };
    embedding().map_or_else(|| work(&RunOptions::default()), |host| (host.run)(&work))
}

/// Only a loop can repay compiling a program that runs once, and only compiling reaches a GPU.
pub(super) fn run_once(program: Program, args: Vec<Datum>) -> Result<Items> {
    let wants_gpu = |inst: &Inst| {
        let name = inst.origin.device().and_then(|name| name.parse::<DeviceName>().ok());
        name.is_some_and(|name| name.kind.as_deref() == Some("GPU"))
    };
    if program.walk().any(|inst| matches!(inst.op, Op::While(_)) || wants_gpu(inst)) {
        return Compiled::on(DEFAULT_BACKEND.clone()?, program, args)?.call(&[]);
    }
    let program = anabranch_ops::without_derivatives(program)?;
    let types = &program.main().result_types;
    // One large op cannot be stopped and small ones need not be, so they are spared the listening.
    let is_large = |&value| program.ty(value).element_count().is_none_or(|len| len > 4096);
    let mut large = program.walk().filter(|inst| inst.results.iter().any(is_large));
    if writes(&program) || large.nth(1).is_some() {
        return launch(&args, writes(&program), types, |env| {
            anabranch_interp::run(&program, args.clone(), env)
        });
    }
    items(anabranch_interp::run(&program, args, &Env::default())?, types)
}

fn items(results: Vec<Datum>, types: &[Type]) -> Result<Items> {
    let item = |(datum, ty): (Datum, &Type)| match datum {
        Datum::Tensor(tensor) => Tensor::handed_over(tensor).map(Item::from),
        other => Ok(Item::known(other.detached()?, ty)),
    };
    results.into_iter().zip(types).map(item).collect()
}
