//! The programs that one call has been compiled to, each for some shapes of input.
//!
//! The first few shapes each get their own. After that the dimensions that have differed become
//! dynamic, so a stream of new lengths stops compiling; a shape that then keeps coming back still
//! earns its own.

use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use anabranch_ir::{Datum, Effects, Op, Origin, Prim, Program, Type};
use anabranch_ops::{Binding, Guard, Imported, Source};
use anabranch_tensor::{Result, Shape, Tensor};
use rustc_hash::FxHasher;

use super::engine::{Backend, Runnable};
use super::placement::Survey;
use super::{Engine, Placement, State, lock};

/// How many programs of the same ranks there are before dimensions become dynamic.
const STATIC_SHAPES: usize = 3;
/// How many programs a call keeps.
const MAX_PROGRAMS: usize = 16;
/// How often in a row a dynamic program must meet one shape for that to be compiled on its own.
const STREAK: usize = 256;

pub(super) struct Specialization {
    pub shapes: Vec<Shape>,
    is_dynamic: bool,
    pub runnable: Runnable,
    /// The arguments that follow the feeds.
    pub handles: Vec<Datum>,
    pub writes: bool,
    /// Whether it may write what it has read, and never waits for another run.
    pub updates: bool,
    guards: Vec<Guard>,
    /// The session's epoch when the guards last held.
    checked: AtomicU64,
}

impl Specialization {
    fn admits(&self, inputs: &[Tensor]) -> bool {
        self.shapes.iter().zip(inputs).all(|(shape, input)| shape.admits(input.dims()))
    }

    fn is_current(&self, state: &State) -> bool {
        let epoch = state.epoch.load(Acquire);
        if self.checked.load(Relaxed) == epoch {
            return true;
        }
        // Every guard is asked, since each that fails teaches the next import something.
        let holds = self.guards.iter().filter(|guard| !guard.holds()).count() == 0;
        if holds {
            self.checked.store(epoch, Relaxed);
        }
        holds
    }
}

pub(super) struct Specializations {
    pub source: Source,
    pub backend: Backend,
    /// Those for fixed shapes come first.
    programs: RwLock<Vec<Arc<Specialization>>>,
    compiling: Mutex<()>,
    /// The hash of the shapes that a dynamic program last met, and how often in a row.
    streak: (AtomicU64, AtomicUsize),
}

impl Specializations {
    pub fn new(source: Source, backend: Backend) -> Self {
        let (programs, compiling, streak) = Default::default();
        Self { source, backend, programs, compiling, streak }
    }

    /// A program that takes these inputs, compiled now if there is none.
    pub fn get(&self, state: &State, inputs: &[Tensor]) -> Result<Arc<Specialization>> {
        let seen = self.find(inputs);
        if let Some(found) = seen.filter(|found| found.is_current(state)) {
            let earned = found.is_dynamic && self.completes_streak(inputs);
            return if earned { self.add(state, inputs, shapes_of(inputs)) } else { Ok(found) };
        }
        let _one_at_a_time = lock(&self.compiling);
        match self.find(inputs) {
            Some(found) if found.is_current(state) => Ok(found),
            Some(stale) => self.add(state, inputs, stale.shapes.clone()),
            None => self.add(state, inputs, self.widened(inputs)),
        }
    }

    /// The program for just these shapes, which the inputs have.
    pub fn exactly(
        &self,
        state: &State,
        inputs: &[Tensor],
        shapes: Vec<Shape>,
    ) -> Result<Arc<Specialization>> {
        let found = self.programs().iter().find(|program| program.shapes == shapes).cloned();
        found.filter(|it| it.is_current(state)).map_or_else(|| self.add(state, inputs, shapes), Ok)
    }

    pub fn placement(&self) -> Placement {
        let mut survey = Survey::default();
        self.programs().iter().for_each(|program| program.runnable.survey(&mut survey));
        survey.finish(self.backend.warnings())
    }

    pub fn timings(&self) -> Vec<anabranch_cpu::Timing> {
        self.programs().iter().flat_map(|program| program.runnable.timings()).collect()
    }

    fn programs(&self) -> std::sync::RwLockReadGuard<'_, Vec<Arc<Specialization>>> {
        self.programs.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, inputs: &[Tensor]) -> Option<Arc<Specialization>> {
        self.programs().iter().find(|program| program.admits(inputs)).cloned()
    }

    fn completes_streak(&self, inputs: &[Tensor]) -> bool {
        let mut hasher = FxHasher::default();
        inputs.iter().for_each(|input| input.dims().hash(&mut hasher));
        let ((last, length), hash) = (&self.streak, hasher.finish());
        if last.swap(hash, Relaxed) != hash {
            length.store(0, Relaxed);
        }
        length.fetch_add(1, Relaxed) == STREAK && self.programs().len() < MAX_PROGRAMS
    }

    fn widened(&self, inputs: &[Tensor]) -> Vec<Shape> {
        let programs = self.programs();
        let same_ranks = |program: &&Arc<Specialization>| {
            program
                .shapes
                .iter()
                .zip(inputs)
                .all(|(shape, input)| shape.rank() == Some(input.rank()))
        };
        let earlier: Vec<_> = programs.iter().filter(same_ranks).collect();
        let mut shapes = shapes_of(inputs);
        for program in earlier.iter().filter(|_| earlier.len() >= STATIC_SHAPES) {
            shapes
                .iter_mut()
                .zip(&program.shapes)
                .for_each(|(shape, old)| *shape = shape.join(old));
        }
        shapes
    }

    fn add(
        &self,
        state: &State,
        inputs: &[Tensor],
        shapes: Vec<Shape>,
    ) -> Result<Arc<Specialization>> {
        let checked = AtomicU64::new(state.epoch.load(Acquire));
        let typed = |(input, shape): (&Tensor, &Shape)| Type::Tensor(input.dtype(), shape.clone());
        let types: Vec<_> = inputs.iter().zip(&shapes).map(typed).collect();
        let Imported { program, variables, guards } = match self.backend.options.engine {
            Engine::Interpreter => self.source.import(&types, &state.resources)?,
            Engine::Native => self.source.specialize(&types, &state.resources)?,
        };
        let origin = |it: &Binding| Origin::new(&it.node.name, &it.node.device, &Origin::default());
        let declared: Vec<_> = variables.iter().map(origin).map(Some).collect();
        let added = Arc::new(Specialization {
            is_dynamic: shapes.iter().any(|shape| shape.to_fixed().is_none()),
            shapes,
            handles: variables.into_iter().map(|bound| Datum::Variable(bound.variable)).collect(),
            writes: program.main().body.effects.intersects(Effects::WRITES),
            updates: updates(&program),
            runnable: self.backend.compile(program, &declared)?,
            guards,
            checked,
        });
        let mut programs = self.programs.write().unwrap_or_else(PoisonError::into_inner);
        programs.retain(|program| program.shapes != added.shapes);
        if programs.len() >= MAX_PROGRAMS {
            programs.remove(0);
        }
        programs.push(added.clone());
        programs.sort_by_key(|program| program.is_dynamic);
        Ok(added)
    }
}

fn shapes_of(inputs: &[Tensor]) -> Vec<Shape> {
    inputs.iter().map(Tensor::shape).collect()
}

fn updates(program: &Program) -> bool {
    let has = |test: &dyn Fn(&Prim) -> bool| {
        program.walk().any(|inst| matches!(&inst.op, Op::Prim(prim, _) if test(prim)))
    };
    has(&|prim| *prim == Prim::Write)
        && has(&|prim| *prim == Prim::Read)
        && !has(&|prim| matches!(prim, Prim::Host(host) if host.name().starts_with("Queue")))
}
