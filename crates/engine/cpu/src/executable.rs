//! A compiled program, and calls of it from Rust.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_ir::{Datum, Env, Miss, Program, Region, Value};
use anabranch_plan::{Buffers, fuse, lay_out, lower, pressure, spell_out_products, trim_products};
use anabranch_simd::{Allocation, Jit};
use anabranch_team::Team;
use anabranch_tensor::{Result, Tensor, ensure, err};
use anabranch_transform::optimize;
use smallvec::SmallVec;

use crate::codegen::{Codegen, Piece, Unit};
use crate::form::Form;
use crate::fused;
use crate::misses::misses;
use crate::profile::{Counter, Timing};
use crate::runtime::{Block, Code, Context, Entry, Heap, PackedSlot, Words};
use crate::variables::update_in_place;

pub struct Executable {
    code: Code,
    main: usize,
    params: Vec<Form>,
    results: Vec<Form>,
    team: Arc<Team>,
    packed_slots: usize,
    /// One for each call that has run at the same time as another.
    idle_scratch: Mutex<Vec<Scratch>>,
    counters: Vec<Arc<Counter>>,
    misses: Vec<Miss>,
    _memory: Vec<Jit>,
    /// The closures and constants that the code points to.
    _retained: Vec<Box<dyn Any + Send + Sync>>,
}

/// How a program is compiled.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Whether the code times its loops and kernels: see [`Executable::timings`].
    pub profiled: bool,
    /// Whether an elementwise product is always rounded before it is added, as in CPython.
    pub rounds_each_step: bool,
}

/// Memory for packed operands. Only the memory is reused: the epoch moves on with every call.
struct Scratch {
    epoch: usize,
    packed: Vec<PackedSlot>,
}

/// The usual register allocator takes time and memory in proportion to a function's
/// [`pressure`]. Past this, code is mostly calls of kernels, and a quick one does as well.
const MAX_PRESSURE: usize = 1_000_000;

/// A program as it is compiled. Its code keeps it if a part may be compiled again.
pub(crate) struct Source {
    program: Program,
    buffers: Buffers,
    team: Arc<Team>,
    settings: Settings,
}

impl Source {
    fn unit(&self) -> Unit<'_> {
        let mut unit = Unit::new(&self.program, &self.buffers, &self.team);
        unit.contracts = !self.settings.rounds_each_step;
        unit
    }

    fn compile<'p>(
        &'p self,
        unit: &mut Unit<'p>,
        pieces: impl Iterator<Item = (Piece<'p>, &'p Region)>,
    ) -> Result<(Code, Vec<Jit>)> {
        let (mut memory, mut code) = (vec![], Code { entries: vec![], frame: 0 });
        for (piece, body) in pieces {
            let is_crowded = pressure(&self.program, body) > MAX_PRESSURE;
            let (jit, frame) = Jit::compile(
                if is_crowded { Allocation::Quick } else { Allocation::Thorough },
                |target, config| Codegen::function(unit, config, target, piece),
            )?;
            // SAFETY: `Codegen::function` gives every function the signature of an `Entry`.
            code.entries.push(unsafe { std::mem::transmute::<*const u8, Entry>(jit.entry()) });
            code.frame = code.frame.max(frame);
            memory.push(jit);
        }
        Ok((code, memory))
    }

    /// The code for a run of the trips of the loop whose first result is `name`.
    pub fn compile_trips(&self, name: Value) -> Result<Executable> {
        let inst = self.program.walk().find(|inst| inst.results.first() == Some(&name));
        let piece = inst.and_then(|it| Some((Piece::Trips(it), it.op.regions().next_back()?)));
        let piece = piece.ok_or_else(|| err!(Internal, "{name:?} is of no loop"))?;
        let mut unit = self.unit();
        let compiled = self.compile(&mut unit, [piece].into_iter())?;
        Ok(Executable::of(compiled, unit, &self.team))
    }
}

impl Executable {
    /// Compiles a program whose derivatives have been expanded. The error is `PermissionDenied` if
    /// the system refuses executable memory.
    pub fn compile(program: &Program, team: Arc<Team>) -> Result<Self> {
        Self::build(program, team, Settings::default())
    }

    /// What each loop and kernel has cost in all runs so far, in program order.
    pub fn timings(&self) -> impl Iterator<Item = Timing> {
        self.counters.iter().map(|counter| counter.timing())
    }

    /// What is off the fast path, in program order.
    pub fn misses(&self) -> &[Miss] {
        &self.misses
    }

    /// [`compile`](Self::compile), with other settings than the default ones.
    pub fn build(program: &Program, team: Arc<Team>, settings: Settings) -> Result<Self> {
        let trimmed = trim_products(program)?.map(|it| optimize(&it)).transpose()?;
        let program = trimmed.as_ref().unwrap_or(program);
        let spelled = spell_out_products(program, fused::TARGET.small)?;
        let arranged = lay_out(spelled.as_ref().unwrap_or(program))?.or(spelled);
        let lowered =
            lower(arranged.as_ref().unwrap_or(program), fused::TARGET.small)?.or(arranged);
        let lowered = lowered.map(|it| optimize(&it)).transpose()?;
        let program = lowered.as_ref().unwrap_or(program);
        let swept = anabranch_plan::vectorize(program, anabranch_interp::builder())?;
        let swept = swept.map(|it| optimize(&it)).transpose()?;
        let program = update_in_place(swept.as_ref().unwrap_or(program))?;
        let program = fuse(&program, anabranch_interp::builder(), fused::TARGET)?;
        let carried = anabranch_plan::carry_elements(&program, anabranch_interp::builder())?;
        let program = carried.unwrap_or(program);
        anabranch_ir::stage("fused", &program)?;
        let source = Arc::new(Source { buffers: Buffers::of(&program), program, team, settings });
        let Source { program, buffers, team, .. } = &*source;
        let mut unit = source.unit();
        unit.counters = settings.profiled.then(Vec::new);
        unit.source = (team.threads() > 1 && !settings.profiled).then(|| source.clone());
        let pieces = program.functions().map(|(_, it)| (Piece::Function(it), &it.body));
        let compiled = source.compile(&mut unit, pieces)?;
        Ok(Self {
            main: program.entry.index(),
            params: program.main().body.params.iter().map(|&param| unit.form(param)).collect(),
            results: unit.result_forms(program.main()),
            counters: unit.counters.take().unwrap_or_default(),
            misses: misses(program, buffers, &unit.choices),
            ..Self::of(compiled, unit, team)
        })
    }

    /// The code of a unit, with nothing that says how to call it.
    fn of((code, memory): (Code, Vec<Jit>), unit: Unit, team: &Arc<Team>) -> Self {
        let (packed_slots, retained) = unit.finish();
        Self {
            code,
            main: 0,
            params: vec![],
            results: vec![],
            team: team.clone(),
            packed_slots,
            idle_scratch: Mutex::default(),
            counters: vec![],
            misses: vec![],
            _memory: memory,
            _retained: retained,
        }
    }

    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        ensure!(
            args.len() == self.params.len(),
            "expected {} arguments, got {}",
            self.params.len(),
            args.len()
        );
        self.with_context(env, |cx| self.call(cx, args))
    }

    /// Runs the code of [`Source::compile_trips`].
    ///
    /// # Safety
    /// `words` are those that it takes.
    pub(crate) unsafe fn run_on_words(&self, env: &Env, words: *mut usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.with_context(env, |cx| unsafe { cx.enter(self.main, words) })
    }

    fn with_context<R>(&self, env: &Env, run: impl FnOnce(&mut Context) -> Result<R>) -> Result<R> {
        let pool = || self.idle_scratch.lock().unwrap_or_else(PoisonError::into_inner);
        let mut scratch =
            (self.packed_slots > 0).then(|| pool().pop()).flatten().unwrap_or_else(|| Scratch {
                epoch: 0,
                packed: std::iter::repeat_with(PackedSlot::default)
                    .take(self.packed_slots)
                    .collect(),
            });
        let results = Heap::with(|heap| {
            let mut cx = Context {
                pinned: Block::pinned(),
                stop: env.stop,
                epoch: scratch.epoch,
                heap,
                env: Env { team: &self.team, ..*env },
                team: &self.team,
                code: &self.code,
                packed: &mut scratch.packed,
                error: None,
            };
            let results = run(&mut cx);
            scratch.epoch = cx.epoch;
            if results.is_err() {
                heap.reset();
            }
            debug_assert!(heap.is_idle(), "a block leaked");
            results
        });
        if self.packed_slots > 0 {
            pool().push(scratch);
        }
        results
    }

    fn call(&self, cx: &mut Context, args: &[Datum]) -> Result<Vec<Datum>> {
        let width = self.params.iter().chain(&self.results).map(Form::width).sum();
        let mut all = SmallVec::<[usize; 64]>::from_elem(0, width);
        let mut words = Words::new(&mut all);
        for (form, arg) in self.params.iter().zip(args) {
            form.encode(cx, arg.clone(), &mut words)?;
        }
        let first_result = width - words.rest().len();
        // SAFETY: the arguments have just been written, and `width` leaves room for the results.
        unsafe { cx.enter(self.main, all.as_mut_ptr())? };
        let mut words = Words::new(&mut all[first_result..]);
        let result = |form: &Form| {
            let block = words.rest().first().copied().unwrap_or_default();
            // SAFETY: the function returned a value of this form, and a reference to its block.
            unsafe {
                let datum = form.decode(&mut words).and_then(|it| owned(cx.heap, block as _, it));
                cx.heap.release(block as *mut Block);
                datum
            }
        };
        self.results.iter().map(result).collect()
    }
}

/// A result that outlives its block.
///
/// # Safety
/// The caller owns a reference to `block`, in which `result` lies.
unsafe fn owned(heap: &mut Heap, block: *mut Block, result: Datum) -> Result<Datum> {
    let Datum::Tensor(view) = &result else { return result.detached() };
    let Ok(bytes) = view.bytes() else { return result.detached() };
    // SAFETY: the caller's promise. Memory is handed over only if that is the last reference.
    unsafe {
        let Some(memory) = heap.hand_over(block, bytes.len()) else { return result.detached() };
        let data = bytes.as_ptr().cast_mut();
        Ok(Tensor::adopting(view.dtype(), view.dims(), data, Box::new(memory)).into())
    }
}
