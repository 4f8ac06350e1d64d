//! Cranelift for this processor, and the executable memory that it writes to.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use anabranch_tensor::{Error, Result, err};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetFrontendConfig};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError};

/// How registers are allocated.
#[derive(Clone, Copy)]
pub enum Allocation {
    /// For the best code, in time that grows with a function's length times its live values.
    Thorough,
    /// In one pass, with more spills.
    Quick,
}

static THOROUGH: LazyLock<Result<OwnedTargetIsa>> = LazyLock::new(|| host("backtracking"));
static QUICK: LazyLock<Result<OwnedTargetIsa>> = LazyLock::new(|| host("single_pass"));

fn host(allocator: &str) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    // Programs arrive optimised, and Cranelift's own passes make unrolled products slower.
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    let choices = [
        ("opt_level", "none"),
        ("regalloc_algorithm", allocator),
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
}

fn internal(error: impl std::fmt::Debug) -> Error {
    err!(Internal, "code generation failed: {error:?}")
}

/// A function in executable memory, which is freed when this is dropped.
pub struct Jit {
    /// Always present until then.
    module: Option<Box<JITModule>>,
    entry: *const u8,
}

// SAFETY: once the function is compiled, the module is touched only to drop it.
unsafe impl Send for Jit {}
// SAFETY: as above.
unsafe impl Sync for Jit {}

impl Jit {
    /// Compiles the function that `write` fills in, which has the C calling convention, and gives
    /// the size of its stack frame too. The error is `PermissionDenied` if the system refuses
    /// executable memory.
    pub fn compile(
        allocation: Allocation,
        write: impl FnOnce(&mut Function, TargetFrontendConfig) -> Result<()>,
    ) -> Result<(Self, usize)> {
        let isa = match allocation {
            Allocation::Thorough => THOROUGH.clone()?,
            Allocation::Quick => QUICK.clone()?,
        };
        let mut jit = Self { module: None, entry: std::ptr::null() };
        let builder = JITBuilder::with_isa(isa, cranelift_module::default_libcall_names());
        let module = jit.module.insert(Box::new(JITModule::new(builder)));
        let mut context = module.make_context();
        write(&mut context.func, module.target_config())?;
        let id = module.declare_anonymous_function(&context.func.signature).map_err(internal)?;
        module.define_function(id, &mut context).map_err(internal)?;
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
        jit.entry = module.get_finalized_function(id);
        let layout = context.compiled_code().and_then(|code| code.buffer.frame_layout());
        Ok((jit, layout.map_or(0, |layout| layout.frame_to_fp_offset as usize)))
    }

    /// The function's address, which is valid for as long as `self` is.
    pub fn entry(&self) -> *const u8 {
        self.entry
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: `entry` lends the function only for as long as `self` lives.
        self.module.take().into_iter().for_each(|module| unsafe { module.free_memory() });
    }
}
