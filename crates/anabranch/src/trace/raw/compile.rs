//! Running traced programs.

use std::sync::{LazyLock, OnceLock};

use anabranch_ir::{Datum, Env, Op, Program, Type};
use anabranch_tensor::{Result, Tensor};

use super::closure::Closure;
use super::control::Body;
use super::item::{Item, Items};
use super::stack::{Purpose, here};
use crate::session::engine::{Backend, Runnable};
use crate::session::guarded;
use crate::{RunOptions, SessionOptions};

/// The hooks of a language that traces through this crate.
pub struct Embedding {
    /// The line of the user's source that is running.
    pub line: fn() -> String,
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

/// Functions with the default options share their threads.
static DEFAULT_BACKEND: LazyLock<Result<Backend>> =
    LazyLock::new(|| Backend::new(&SessionOptions::default()));

/// A function for arguments of fixed types.
pub struct Compiled {
    runnable: Runnable,
    captures: Vec<Datum>,
    result_types: Vec<Type>,
}

impl Compiled {
    /// Traces `body`, while no other trace is open.
    #[track_caller]
    pub fn new(params: &[Type], options: Option<&SessionOptions>, body: Body) -> Result<Self> {
        let Closure { program, captures } =
            Closure::trace(Purpose::staging("a jit function"), params, &here(), body)?;
        let captures = captures.iter().map(|item| item.datum.clone().ok_or_else(|| item.unknown()));
        let backend = options.map_or_else(|| DEFAULT_BACKEND.clone(), Backend::new)?;
        Self::on(&backend, program, captures.collect::<Result<_>>()?)
    }

    fn on(backend: &Backend, program: Program, captures: Vec<Datum>) -> Result<Self> {
        let result_types = program.main().result_types.clone();
        Ok(Self { runnable: guarded(|| backend.compile(program))?, captures, result_types })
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

/// Only a loop can repay compiling a program that runs once.
pub(super) fn run_once(program: Program, args: Vec<Datum>) -> Result<Items> {
    if program.walk().any(|inst| matches!(inst.op, Op::While(_))) {
        return Compiled::on(&DEFAULT_BACKEND.clone()?, program, args)?.call(&[]);
    }
    let program = anabranch_ops::without_derivatives(program)?;
    items(anabranch_interp::run(&program, args, &Env::default())?, &program.main().result_types)
}

fn items(results: Vec<Datum>, types: &[Type]) -> Result<Items> {
    let item = |(datum, ty): (Datum, &Type)| match datum {
        Datum::Tensor(tensor) => Tensor::detached(tensor).map(Item::from),
        other => Ok(Item::known(other.detached()?, ty)),
    };
    results.into_iter().zip(types).map(item).collect()
}
