//! A compiled program, and calls of it from Rust.

use std::any::Any;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anabranch_ir::{Datum, Env, Miss, Program, Value};
use anabranch_plan::{Buffers, fuse};
use anabranch_team::Team;
use anabranch_tensor::{Error, Result, ensure, err};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError};
use smallvec::SmallVec;

use crate::codegen::{Codegen, Unit};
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
    _memory: CodeMemory,
    /// The closures and constants that the code points to.
    _retained: Vec<Box<dyn Any + Send + Sync>>,
}

/// Memory for packed operands. Only the memory is reused: the epoch moves on with every call.
struct Scratch {
    epoch: usize,
    packed: Vec<PackedSlot>,
}

struct CodeMemory(Option<JITModule>);

// SAFETY: once its functions are finalised, the module is touched only to drop it.
unsafe impl Send for CodeMemory {}
// SAFETY: as above.
unsafe impl Sync for CodeMemory {}

impl Drop for CodeMemory {
    fn drop(&mut self) {
        // SAFETY: code runs only during a borrow of the executable that owns this.
        self.0.take().into_iter().for_each(|module| unsafe { module.free_memory() });
    }
}

fn internal(error: impl std::fmt::Debug) -> Error {
    err!(Internal, "code generation failed: {error:?}")
}

static ISA: LazyLock<Result<OwnedTargetIsa>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    // The IR arrives optimised, and Cranelift's own passes make unrolled products slower.
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    let choices = [
        ("opt_level", "none"),
        ("enable_verifier", verify),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("unwind_info", "false"),
    ];
    for (name, value) in choices {
        flags.set(name, value).map_err(internal)?;
    }
    let host = cranelift_native::builder()
        .map_err(|why| err!(Unimplemented, "no native engine: {why}"))?;
    host.finish(settings::Flags::new(flags)).map_err(internal)
});

impl Executable {
    /// Compiles a program whose derivatives have been expanded. The error is `PermissionDenied` if
    /// the system refuses executable memory.
    pub fn compile(program: &Program, team: Arc<Team>) -> Result<Self> {
        Self::build(program, team, false)
    }

    /// Compiles code that also times its loops and kernels: see [`timings`](Self::timings).
    pub fn compile_profiled(program: &Program, team: Arc<Team>) -> Result<Self> {
        Self::build(program, team, true)
    }

    /// What each loop and kernel has cost in all runs so far, in program order.
    pub fn timings(&self) -> impl Iterator<Item = Timing> {
        self.counters.iter().map(|counter| counter.timing())
    }

    /// What is off the fast path, in program order.
    pub fn misses(&self) -> &[Miss] {
        &self.misses
    }

    fn build(program: &Program, team: Arc<Team>, profiled: bool) -> Result<Self> {
        let program = update_in_place(program)?;
        let program = &fuse(&program, anabranch_interp::builder(), fused::TARGET)?;
        anabranch_ir::stage("fused", program)?;
        let buffers = Buffers::of(program);
        let mut memory = CodeMemory(None);
        let module = memory.0.insert(JITModule::new(JITBuilder::with_isa(
            ISA.clone()?,
            cranelift_module::default_libcall_names(),
        )));
        let mut unit = Unit::new(program, &buffers, &team);
        unit.counters = profiled.then(Vec::new);
        let mut context = module.make_context();
        let (mut ids, mut frame) = (vec![], 0);
        for (_, function) in program.functions() {
            Codegen::function(&mut unit, module.target_config(), &mut context.func, function)?;
            let id =
                module.declare_anonymous_function(&context.func.signature).map_err(internal)?;
            module.define_function(id, &mut context).map_err(internal)?;
            let layout = context.compiled_code().and_then(|code| code.buffer.frame_layout());
            frame = frame.max(layout.map_or(0, |layout| layout.frame_to_fp_offset as usize));
            module.clear_context(&mut context);
            ids.push(id);
        }
        module.finalize_definitions().map_err(|error| match error {
            ModuleError::Backend(cause) => {
                err!(
                    PermissionDenied,
                    "the system refuses executable memory: {}",
                    cause.root_cause()
                )
            }
            error => internal(error),
        })?;
        // SAFETY: `Codegen::function` gives every function the signature of an `Entry`.
        let entry = |&id| unsafe {
            std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id))
        };
        let code = Code { entries: ids.iter().map(entry).collect(), frame };
        let params =
            program.main().body.params.iter().map(|&param: &Value| unit.form(param)).collect();
        let results = unit.result_forms(program.main());
        let counters = unit.counters.take().unwrap_or_default();
        let misses = misses(program, &buffers, &unit.choices);
        let (packed_slots, retained) = unit.finish();
        Ok(Self {
            code,
            main: program.entry.index(),
            params,
            results,
            team,
            packed_slots,
            idle_scratch: Mutex::default(),
            counters,
            misses,
            _memory: memory,
            _retained: retained,
        })
    }

    pub fn run(&self, args: &[Datum], env: &Env) -> Result<Vec<Datum>> {
        ensure!(
            args.len() == self.params.len(),
            "expected {} arguments, got {}",
            self.params.len(),
            args.len()
        );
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
            let results = self.call(&mut cx, args);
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
                let datum = form.decode(&mut words)?.detached();
                cx.heap.release(block as *mut Block);
                datum
            }
        };
        self.results.iter().map(result).collect()
    }
}
