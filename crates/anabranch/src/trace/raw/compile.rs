//! Running traced programs.

use std::sync::{LazyLock, OnceLock};

use anabranch_graph::DeviceName;
use anabranch_ir::{Datum, Env, Inst, Op, Origin, Program, Type};
use anabranch_team::Subnormals;
use anabranch_tensor::{Result, Tensor};

use super::closure::Closure;
use super::control::Body;
use super::item::{Item, Items};
use super::stack::{Purpose, here};
use crate::session::engine::{Backend, Runnable};
use crate::session::guarded;
use crate::session::placement::Survey;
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
}

impl Compiled {
    /// Traces `body`, while no other trace is open.
    #[track_caller]
    pub fn new(
        params: &[Type],
        options: SessionOptions,
        subnormals: Subnormals,
        body: Body,
    ) -> Result<Self> {
        let Closure { program, captures } =
            Closure::trace(Purpose::staging("a jit function"), params, &here(), body)?;
        let captures = captures.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown()));
        let backend = DEFAULT_BACKEND.clone()?.sharing_threads(&with_embedded_warnings(options))?;
        Self::on(backend.with_subnormals(subnormals), program, captures.collect::<Result<_>>()?)
    }

    fn on(backend: Backend, program: Program, captures: Vec<Datum>) -> Result<Self> {
        let result_types = program.main().result_types.clone();
        let origin = |capture: &Datum| {
            let variable = capture.variable().ok()?;
            Some(Origin::new(variable.name(), variable.device(), &Origin::default()))
        };
        let variables: Vec<_> = captures.iter().map(origin).collect();
        let runnable = guarded(|| backend.compile(program, &variables))?;
        Ok(Self { backend, runnable, captures, result_types })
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

    /// What `jit` does inside another trace: it adds the function to that one.
    #[track_caller]
    pub fn nested(args: &[Item], body: Body) -> Result<Items> {
        if super::is_staging() {
            return body(args.to_vec());
        }
        let origin = here();
        Closure::trace(
            Purpose::staging("a jit function"),
            &super::item::types(args),
            &origin,
            body,
        )?
        .call(&origin, args)
    }

    pub fn call(&self, args: &[Item]) -> Result<Items> {
        let args = args.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown()));
        let args: Vec<_> =
            args.chain(self.captures.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        let work = |options: &RunOptions| {
            let results = options.watch(|stop| {
                guarded(|| self.runnable.run(&args, &Env { stop, ..Env::default() }))
            })?;
            items(results, &self.result_types)
        };
        embedding().map_or_else(|| work(&RunOptions::default()), |host| (host.run)(&work))
    }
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
    items(anabranch_interp::run(&program, args, &Env::default())?, &program.main().result_types)
}

fn items(results: Vec<Datum>, types: &[Type]) -> Result<Items> {
    let item = |(datum, ty): (Datum, &Type)| match datum {
        Datum::Tensor(tensor) => Tensor::handed_over(tensor).map(Item::from),
        other => Ok(Item::known(other.detached()?, ty)),
    };
    results.into_iter().zip(types).map(item).collect()
}
