//! The programs that one call has been compiled to, each for some shapes of input.
//!
//! The first few shapes each get their own. After that the dimensions that have differed become
//! dynamic, so a stream of new lengths stops compiling; a shape that then keeps coming back still
//! earns its own.

use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use anabranch_front::{Guard, Imported, Source, Variables};
use anabranch_ir::{Datum, Miss, Type};
use anabranch_tensor::{Result, Shape};
use rustc_hash::FxHasher;

use super::engine::{Backend, Runnable};
use super::turn::Conduct;
use super::{Engine, State, guarded, lock};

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
    pub bindings: Vec<Datum>,
    pub conduct: Conduct,
    misses: Vec<Miss>,
    guards: Vec<Box<dyn Guard>>,
    /// The session's epoch when the guards last held.
    checked: AtomicU64,
}

impl Specialization {
    fn admits(&self, inputs: &[Datum]) -> bool {
        self.shapes.iter().zip(inputs).all(|(shape, input)| shape.admits(dims(input)))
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
    pub source: Box<dyn Source>,
    pub backend: Backend,
    /// Those for fixed shapes come first.
    programs: RwLock<Vec<Arc<Specialization>>>,
    compiling: Mutex<()>,
    /// The hash of the shapes that a dynamic program last met, and how often in a row.
    streak: (AtomicU64, AtomicUsize),
}

impl Specializations {
    pub fn new(source: Box<dyn Source>, backend: Backend) -> Self {
        let (programs, compiling, streak) = Default::default();
        Self { source, backend, programs, compiling, streak }
    }

    /// A program that takes these inputs, compiled now if there is none.
    pub fn get(&self, state: &State, inputs: &[Datum]) -> Result<Arc<Specialization>> {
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
        inputs: &[Datum],
        shapes: Vec<Shape>,
    ) -> Result<Arc<Specialization>> {
        let found = self.programs().iter().find(|program| program.shapes == shapes).cloned();
        found.filter(|it| it.is_current(state)).map_or_else(|| self.add(state, inputs, shapes), Ok)
    }

    /// What is off the fast path in the programs so far.
    pub fn misses(&self) -> Vec<Miss> {
        let programs = self.programs();
        let compiled = programs.iter().flat_map(|program| program.misses.iter().cloned());
        self.source.fallbacks().into_iter().chain(compiled).collect()
    }

    /// If nothing has run, what would be off the fast path with feeds of the declared shapes.
    pub fn foreseen_misses(&self, state: &State) -> Vec<Miss> {
        let feeds = self.source.feeds();
        if !self.programs().is_empty() || feeds.iter().any(|feed| feed.shape.rank().is_none()) {
            return vec![];
        }
        let types = Vec::from_iter(feeds.iter().map(|it| Type::Tensor(it.dtype, it.shape.clone())));
        // What cannot be compiled is for a run to report.
        guarded(|| self.compile(state, &types, vec![])).map_or(vec![], |program| program.misses)
    }

    pub fn programs(&self) -> std::sync::RwLockReadGuard<'_, Vec<Arc<Specialization>>> {
        self.programs.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, inputs: &[Datum]) -> Option<Arc<Specialization>> {
        // Without feeds there is nothing to specialise on: a traced function is one program.
        let is_general = self.source.feeds().is_empty();
        self.programs().iter().find(|program| is_general || program.admits(inputs)).cloned()
    }

    fn completes_streak(&self, inputs: &[Datum]) -> bool {
        let mut hasher = FxHasher::default();
        inputs.iter().for_each(|input| dims(input).hash(&mut hasher));
        let ((last, length), hash) = (&self.streak, hasher.finish());
        if last.swap(hash, Relaxed) != hash {
            length.store(0, Relaxed);
        }
        length.fetch_add(1, Relaxed) == STREAK && self.programs().len() < MAX_PROGRAMS
    }

    fn widened(&self, inputs: &[Datum]) -> Vec<Shape> {
        let programs = self.programs();
        let same_ranks = |program: &&Arc<Specialization>| {
            program
                .shapes
                .iter()
                .zip(inputs)
                .all(|(shape, input)| shape.rank() == Some(dims(input).len()))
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
        inputs: &[Datum],
        shapes: Vec<Shape>,
    ) -> Result<Arc<Specialization>> {
        let typed = |(input, shape): (&Datum, &Shape)| match input {
            Datum::Tensor(tensor) => Type::Tensor(tensor.dtype(), shape.clone()),
            other => other.ty(),
        };
        let types: Vec<_> = inputs.iter().zip(&shapes).map(typed).collect();
        let added = Arc::new(self.compile(state, &types, shapes)?);
        let mut programs = self.programs.write().unwrap_or_else(PoisonError::into_inner);
        programs.retain(|program| program.shapes != added.shapes);
        if programs.len() >= MAX_PROGRAMS {
            programs.remove(0);
        }
        programs.push(added.clone());
        programs.sort_by_key(|program| program.is_dynamic);
        Ok(added)
    }

    fn compile(&self, state: &State, types: &[Type], shapes: Vec<Shape>) -> Result<Specialization> {
        let checked = AtomicU64::new(state.epoch.load(Acquire));
        let variables = match self.backend.options.engine {
            Engine::Interpreter => Variables::Parameters,
            Engine::Native => Variables::Foldable,
        };
        let Imported { program, bindings, guards } =
            self.source.import(types, &state.resources, variables)?;
        let (bindings, origins): (_, Vec<_>) =
            bindings.into_iter().map(|bound| (bound.datum, bound.origin)).unzip();
        let conduct = Conduct::of(&program);
        let (runnable, misses) = self.backend.compile(program, &origins)?;
        let is_dynamic = shapes.iter().any(|shape| shape.to_fixed().is_none());
        Ok(Specialization {
            shapes,
            is_dynamic,
            runnable,
            bindings,
            conduct,
            misses,
            guards,
            checked,
        })
    }
}

/// Programs are not told apart by their lists or handles, which count as scalars here.
fn dims(input: &Datum) -> &[usize] {
    if let Datum::Tensor(tensor) = input { tensor.dims() } else { &[] }
}

fn shapes_of(inputs: &[Datum]) -> Vec<Shape> {
    inputs.iter().map(|input| Shape::fixed(dims(input))).collect()
}
