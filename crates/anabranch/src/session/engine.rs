//! From an imported program to something that runs, on the engine that the session chose.

use std::sync::Arc;

use anabranch_cpu::{Executable, Timing};
use anabranch_ir::{Datum, Env, Program, stage};
use anabranch_kernels::Team;
use anabranch_tensor::{Result, ensure};

use super::{Device, Engine, SessionOptions};

#[derive(Clone)]
pub(crate) enum Backend {
    Interpreter,
    Native { team: Arc<Team>, profile: bool },
}

pub(crate) enum Runnable {
    Interpreted(Program),
    Native(Box<Executable>),
}

impl Backend {
    pub fn new(options: &SessionOptions) -> Result<Self> {
        ensure!(options.device == Device::Cpu, Unimplemented, "this build runs only on the CPU");
        ensure!(options.threads != Some(0), "a session needs at least one thread");
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Ok(match options.engine {
            Engine::Interpreter => Self::Interpreter,
            Engine::Native => Self::Native {
                team: Team::new(options.threads.unwrap_or_else(cores)).into(),
                profile: options.profile,
            },
        })
    }

    pub fn compile(&self, program: Program) -> Result<Runnable> {
        stage("imported", &program)?;
        let program = anabranch_ops::without_derivatives(program)?;
        let Self::Native { team, profile } = self else {
            return Ok(Runnable::Interpreted(program));
        };
        let program = anabranch_transform::optimize(&program)?;
        stage("optimized", &program)?;
        let compile = if *profile { Executable::compile_profiled } else { Executable::compile };
        Ok(Runnable::Native(compile(&program, team.clone())?.into()))
    }
}

impl Runnable {
    pub fn timings(&self) -> Vec<Timing> {
        match self {
            Self::Interpreted(_) => vec![],
            Self::Native(executable) => executable.timings().collect(),
        }
    }

    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        match self {
            Self::Interpreted(program) => anabranch_interp::run(program, args.to_vec(), env),
            Self::Native(executable) => executable.run(args, env),
        }
    }
}
