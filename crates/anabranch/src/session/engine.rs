//! From an imported program to something that runs, on the engine that the session chose.

use anabranch_ir::{Datum, Env, Program};
use anabranch_tensor::{Result, ensure};

use super::{Device, Engine, SessionOptions};

#[derive(Clone)]
pub(super) enum Backend {
    Interpreter,
    Native,
}

pub(super) enum Runnable {
    Interpreted(Program),
}

impl Backend {
    pub fn new(options: &SessionOptions) -> Result<Self> {
        ensure!(options.device == Device::Cpu, Unimplemented, "this build runs only on the CPU");
        ensure!(options.threads != Some(0), "a session needs at least one thread");
        Ok(match options.engine {
            Engine::Interpreter => Self::Interpreter,
            Engine::Native => Self::Native,
        })
    }

    pub fn compile(&self, program: Program) -> Result<Runnable> {
        Ok(Runnable::Interpreted(program))
    }
}

impl Runnable {
    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        match self {
            Self::Interpreted(program) => anabranch_interp::run(program, args.to_vec(), env),
        }
    }
}
