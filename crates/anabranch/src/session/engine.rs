//! From an imported program to something that runs, on the engine and the devices that were chosen.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anabranch_cpu::{Executable, Timing};
use anabranch_ir::{Datum, Env, Miss, Op, Origin, Prim, Program, Reason, stage};
use anabranch_team::{Subnormals, Team};
use anabranch_tensor::{Code as Status, DType, Result, ensure};
use anabranch_transform::partition::partition;

use super::devices::{Choice, Place};
use super::gpu::DeviceArray;
use super::parts::Split;
use super::placement::Survey;
use super::{Device, Engine, SessionOptions, gpu, lock};

#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) options: SessionOptions,
    team: Arc<Team>,
    subnormals: Subnormals,
}

pub(crate) enum Runnable {
    Whole(Unit),
    Split(Split),
}

/// The code of one device.
pub(crate) struct Unit {
    pub place: Place,
    code: Code,
    subnormals: Subnormals,
    /// What it computes, unless a GPU's code keeps track of that.
    operations: Vec<(Origin, Prim, Option<DType>)>,
    misses: Vec<Miss>,
    /// For each other GPU, how many of its arrays were arguments, and their bytes.
    fetched: Mutex<BTreeMap<usize, [u64; 2]>>,
}

enum Code {
    Interpreted(Program),
    Native(Box<Executable>),
    Gpu(gpu::Code),
    /// Another task compiles and runs it.
    Remote,
}

impl Backend {
    pub fn new(options: &SessionOptions) -> Result<Self> {
        ensure!(options.threads != Some(0), "a session needs at least one thread");
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let team = Team::new(options.threads.unwrap_or_else(cores)).into();
        let subnormals = Subnormals::Kept;
        Self { options: SessionOptions::default(), team, subnormals }.sharing_threads(options)
    }

    /// A back end for programs that treat subnormals in this way.
    pub fn with_subnormals(self, subnormals: Subnormals) -> Self {
        Self { subnormals, ..self }
    }

    /// A back end with other options, and warnings of its own. It has threads of its own only if
    /// the options say how many.
    pub fn sharing_threads(&self, options: &SessionOptions) -> Result<Self> {
        let is_interpreted = options.engine == Engine::Interpreter;
        ensure!(!is_interpreted || options.device == Device::Cpu, "the interpreter needs the CPU");
        let options = SessionOptions { notices: options.notices.afresh(), ..options.clone() };
        let team = match options.threads {
            Some(threads) if threads != self.team.threads() => Team::new(threads).into(),
            _ => self.team.clone(),
        };
        Ok(Self { options, team, ..*self })
    }

    pub fn warnings(&self) -> Vec<String> {
        self.options.notices.warnings()
    }

    /// Also gives what is off the fast path. `variables` is as for [`Choice::of`].
    pub fn compile(
        &self,
        program: Program,
        variables: &[Option<Origin>],
    ) -> Result<(Runnable, Vec<Miss>)> {
        stage("imported", &program)?;
        let mut program = anabranch_transform::without_derivatives(program)?;
        if self.options.engine == Engine::Native {
            program = anabranch_transform::optimize(&program)?;
            stage("optimized", &program)?;
        }
        let mut choice = Choice::of(&program, variables, &self.options)?;
        let (mut place, mut misses) = (choice.places[0], moved_to_cpu(&choice.missing));
        let mut parts = None;
        if choice.places.len() > 1 || self.options.task.is_some() {
            let split = partition(&program, &mut choice)?;
            match &split.parts[..] {
                [only] if self.options.task.is_none() => place = choice.places[only.device],
                _ => parts = Some(Split::compile(self, split, choice.places)?),
            }
        }
        let runnable = match parts {
            Some(parts) => Runnable::Split(parts),
            None => Runnable::Whole(self.unit(program, place)?),
        };
        misses.extend(runnable.units().flat_map(|unit| unit.misses.iter().cloned()));
        Ok((runnable, misses))
    }

    pub(super) fn unit(&self, program: Program, mut place: Place) -> Result<Unit> {
        let SessionOptions { engine, task, profile, notices, .. } = &self.options;
        let (subnormals, mut misses) = (self.subnormals, vec![]);
        let is_here = place.task == task.map(|task| task.index);
        if place.kind == Device::Gpu && is_here {
            match gpu::open(place.index) {
                Ok(gpu) => {
                    let code = gpu::Code::compile(&program, gpu)?;
                    notices.tell(code.on_host(), "the CPU")?;
                    let (misses, code) = (moved_to_cpu(code.on_host()), Code::Gpu(code));
                    let (operations, fetched) = Default::default();
                    return Ok(Unit { place, code, subnormals, operations, misses, fetched });
                }
                Err(why) => {
                    let cause = format!("there is no device '{place}', as {}", why.message());
                    let moved = [(Origin::default(), cause)];
                    notices.tell(&moved, "the CPU")?;
                    misses = moved_to_cpu(&moved);
                    place = place.host();
                }
            }
        }
        let operations = operations(&program);
        let rounds_each_step = self.options.rounds_each_step;
        let settings = anabranch_cpu::Settings { profiled: *profile, rounds_each_step };
        let code = match engine {
            _ if !is_here => Code::Remote,
            Engine::Interpreter => {
                misses.push(Reason::InterpreterChosen.everywhere());
                Code::Interpreted(program)
            }
            Engine::Native => match Executable::build(&program, self.team.clone(), settings) {
                Err(refusal) if refusal.code() == Status::PermissionDenied => {
                    let reason = Reason::NoExecutableMemory { why: refusal.message().into() };
                    notices.tell_once(reason.to_string());
                    misses.push(reason.everywhere());
                    Code::Interpreted(program)
                }
                executable => Code::Native(executable?.into()),
            },
        };
        if let Code::Native(executable) = &code {
            misses.extend_from_slice(executable.misses());
        }
        Ok(Unit { place, code, subnormals, operations, misses, fetched: Mutex::default() })
    }
}

fn moved_to_cpu(moved: &[(Origin, String)]) -> Vec<Miss> {
    moved.iter().map(|(origin, why)| Reason::MovedToCpu { why: why.clone() }.at(origin)).collect()
}

fn operations(program: &Program) -> Vec<(Origin, Prim, Option<DType>)> {
    let operations = program.walk().filter_map(|inst| {
        let Op::Prim(prim, _) = &inst.op else { return None };
        let dtype = inst.results.first().and_then(|&result| program.ty(result).dtype());
        Some((inst.origin.clone(), prim.clone(), dtype))
    });
    operations.collect()
}

impl Unit {
    pub fn is_here(&self) -> bool {
        !matches!(self.code, Code::Remote)
    }

    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        let args = &*self.within_reach(args)?;
        self.subnormals.during(|| match &self.code {
            Code::Interpreted(program) => anabranch_interp::run(program, args.to_vec(), env),
            Code::Native(executable) => executable.run(args, env),
            Code::Gpu(code) => code.run(args, env),
            Code::Remote => unreachable!("a task runs only its own parts"),
        })
    }

    /// `args`, with a copy on the host of each that is on another device.
    fn within_reach<'a>(&self, args: &'a [Datum]) -> Result<Cow<'a, [Datum]>> {
        let own = (self.place.kind == Device::Gpu).then_some(self.place.index);
        let mut near = Cow::Borrowed(args);
        for (i, arg) in args.iter().enumerate() {
            if let Some(array) = DeviceArray::of(arg).filter(|array| Some(array.gpu()) != own) {
                let (tensor, mut fetched) = (array.download()?, lock(&self.fetched));
                let [count, bytes] = fetched.entry(array.gpu()).or_default();
                (*count, *bytes) = (*count + 1, *bytes + tensor.bytes()?.len() as u64);
                near.to_mut()[i] = tensor.into();
            }
        }
        Ok(near)
    }

    fn survey(&self, survey: &mut Survey) {
        for (&index, &[count, bytes]) in lock(&self.fetched).iter() {
            let from = Place { kind: Device::Gpu, index, ..self.place };
            survey.transfer(&Origin::default(), (from, self.place.host()), count, bytes);
        }
        for (origin, prim, dtype) in &self.operations {
            survey.operation(origin, &prim.to_string(), *dtype, self.place);
        }
        if let Code::Gpu(code) = &self.code {
            code.survey(self.place, survey);
        }
    }
}

impl Runnable {
    fn units(&self) -> impl Iterator<Item = &Unit> {
        let (whole, parts) = match self {
            Self::Whole(unit) => (Some(unit), None),
            Self::Split(split) => (None, Some(split.units())),
        };
        whole.into_iter().chain(parts.into_iter().flatten())
    }

    pub fn timings(&self) -> Vec<Timing> {
        let native = self.units().filter_map(|unit| match &unit.code {
            Code::Native(executable) => Some(executable.timings()),
            _ => None,
        });
        native.flatten().collect()
    }

    pub fn survey(&self, survey: &mut Survey) {
        self.units().for_each(|unit| unit.survey(survey));
        if let Self::Split(split) = self {
            split.survey(survey);
        }
    }

    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        match self {
            Self::Whole(unit) => unit.run(args, env),
            Self::Split(split) => Ok(split.run(args, env, None)?.into_iter().flatten().collect()),
        }
    }
}
