//! A compiled program.
#![allow(unsafe_code)]

use crate::program::Program;
use crate::{Level, evaluator, narrow};

/// A vector program that is ready to run. Its machine code is freed when it is dropped.
pub struct Kernel(Form);

enum Form {
    Evaluated(Program),
    Narrow(narrow::Code),
    #[cfg(target_arch = "x86_64")]
    Wide(crate::x86::Code),
}

impl Kernel {
    pub(crate) fn new(program: Program, level: Level) -> Self {
        assert!(level <= Level::detect(), "this processor lacks {level:?}");
        let compiled = match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => {
                crate::x86::compile(&program, level).ok().map(Form::Wide)
            }
            _ => narrow::compile(&program).ok().map(Form::Narrow),
        };
        // A system that refuses executable memory still gets its answer.
        Self(compiled.unwrap_or(Form::Evaluated(program)))
    }

    pub(crate) fn evaluated(program: Program) -> Self {
        Self(Form::Evaluated(program))
    }

    /// The address of the machine code, if there is any: a function from four words to an `i32`,
    /// with the contract of [`call`](Self::call). On Unix it has the C calling convention.
    pub fn entry(&self) -> Option<*const u8> {
        match &self.0 {
            Form::Evaluated(_) => None,
            Form::Narrow(code) => Some(code.entry as *const u8),
            #[cfg(target_arch = "x86_64")]
            Form::Wide(code) => Some(code.entry() as *const u8),
        }
    }

    /// Runs the program, and gives the status that it exits with, or zero.
    ///
    /// # Safety
    /// With these params, every element that the program loads must be readable, and every element
    /// that it stores must be writable and not in use by another thread.
    #[inline]
    pub unsafe fn call(&self, params @ [a, b, c, d]: [usize; 4]) -> i32 {
        // SAFETY: the caller's promise; `new` has checked that the processor can run the code.
        unsafe {
            match &self.0 {
                Form::Evaluated(program) => evaluator::run(program, params),
                Form::Narrow(code) => (code.entry)(a, b, c, d),
                #[cfg(target_arch = "x86_64")]
                Form::Wide(code) => code.entry()(a, b, c, d),
            }
        }
    }
}
