//! A compiled program.
#![allow(unsafe_code)]

use crate::program::Program;
use crate::{Level, portable};

/// A vector program that is ready to run. Its machine code is freed when it is dropped.
pub struct Kernel(Form);

enum Form {
    Portable(Program),
    #[cfg(target_arch = "x86_64")]
    Native(crate::x86::Code),
}

impl Kernel {
    pub(crate) fn new(program: Program, level: Level) -> Self {
        assert!(level <= Level::detect(), "this processor lacks {level:?}");
        // A system that refuses executable memory still gets its answer.
        #[cfg(target_arch = "x86_64")]
        if level != Level::Portable
            && let Ok(code) = crate::x86::compile(&program, level)
        {
            return Self(Form::Native(code));
        }
        Self(Form::Portable(program))
    }

    /// The address of the machine code, if there is any: a function of the System V convention
    /// from four words to an `i32`, with the contract of [`call`](Self::call).
    pub fn entry(&self) -> Option<*const u8> {
        match &self.0 {
            Form::Portable(_) => None,
            #[cfg(target_arch = "x86_64")]
            Form::Native(code) => Some(code.entry() as *const u8),
        }
    }

    /// Runs the program, and gives the status that it exits with, or zero.
    ///
    /// # Safety
    /// With these params, every element that the program loads must be readable, and every element
    /// that it stores must be writable and not in use by another thread.
    #[inline]
    pub unsafe fn call(&self, params: [usize; 4]) -> i32 {
        match &self.0 {
            // SAFETY: the caller's promise.
            Form::Portable(program) => unsafe { portable::run(program, params) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the caller's promise; `new` has checked that the processor can run the code.
            Form::Native(code) => unsafe {
                code.entry()(params[0], params[1], params[2], params[3])
            },
        }
    }
}
