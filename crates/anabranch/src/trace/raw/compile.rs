//! Running traced programs.

use std::sync::{LazyLock, OnceLock};

use anabranch_ir::{Datum, Env, Inst, Op, Program, Type};
use anabranch_team::Subnormals;
use anabranch_tensor::{DeviceName, Result, Tensor};

use super::front::Function;
use super::item::{Item, Items};
use super::stack::check_thread;
use super::traced::Traced;
use crate::session::engine::Backend;
use crate::session::turn::{Conduct, Updates};
use crate::session::{Args, Report, guarded};
use crate::{Call, Model, RunOptions, SessionOptions};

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

/// A function for arguments of fixed types. Its first call compiles it.
pub struct Compiled {
    call: Call,
    result_types: Vec<Type>,
}

impl Compiled {
    /// `traced` uses no value of an open trace.
    pub fn new(traced: &Traced, options: SessionOptions, subnormals: Subnormals) -> Result<Self> {
        let (program, captures) = (traced.closure.program.clone().into(), traced.closure.data()?);
        let backend = DEFAULT_BACKEND.clone()?.sharing_threads(&with_embedded_warnings(options))?;
        Self::on(backend, Function { program, captures, subnormals })
    }

    fn on(backend: Backend, function: Function) -> Result<Self> {
        let result_types = function.program.main().result_types.clone();
        Ok(Self { call: Call::without_session(Model::of(function), backend)?, result_types })
    }

    /// The report on all these versions of a function.
    pub fn report<'a>(all: impl Iterator<Item = &'a Self>) -> Report<'a> {
        Report::new(all.map(|compiled| &compiled.call))
    }

    pub fn call(&self, args: &[Item], options: &RunOptions) -> Result<Items> {
        check_thread(args)?;
        let args = args.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown()));
        items(self.call.run_on_data(args.collect::<Result<Args>>()?, options)?, &self.result_types)
    }
}

/// Does `work` so that the user can stop it.
fn stoppably(work: Work) -> Result<Items> {
    embedding().map_or_else(|| work(&RunOptions::default()), |host| (host.run)(work))
}

/// Only a loop can repay compiling a program that runs once, and only compiling reaches a GPU.
pub(super) fn run_once(program: Program, args: Vec<Datum>) -> Result<Items> {
    let wants_gpu = |inst: &Inst| {
        let name = inst.origin.device().and_then(|name| name.parse::<DeviceName>().ok());
        name.is_some_and(|name| name.kind.as_deref() == Some("GPU"))
    };
    if program.walk().any(|inst| matches!(inst.op, Op::While(_)) || wants_gpu(inst)) {
        let function =
            Function { program: program.into(), captures: args, subnormals: Subnormals::Kept };
        let compiled = Compiled::on(DEFAULT_BACKEND.clone()?, function)?;
        return stoppably(&|options| compiled.call(&[], options));
    }
    let program = anabranch_transform::without_derivatives(program)?;
    let types = &program.main().result_types;
    // One large op cannot be stopped and small ones need not be, so they are spared the listening.
    let is_large = |&value| program.ty(value).element_count().is_none_or(|len| len > 4096);
    let mut large = program.walk().filter(|inst| inst.results.iter().any(is_large));
    let conduct = Conduct::of(&program);
    if conduct.writes || large.nth(1).is_some() {
        return stoppably(&|options| {
            let results = options.watch(|stop| {
                let env = Env { stop, ..Env::default() };
                let run = || guarded(|| anabranch_interp::run(&program, args.clone(), &env));
                Updates::ByVariable.in_turn(conduct, &args, &env, run)
            });
            items(results?, types)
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
