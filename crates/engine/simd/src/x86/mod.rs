//! The x86-64 back end: a program goes in, and a function in executable memory comes out.
//!
//! `lower` splits vectors into registers and picks instructions, `liveness` and `allocate` give each
//! virtual register a home, and `emit` writes the bytes through `encode`.
#![allow(unsafe_code)]

mod allocate;
mod emit;
mod encode;
mod inst;
mod liveness;
mod lower;
mod opcodes;

use std::io;

use memmap2::{Mmap, MmapMut};

use crate::program::Program;
use crate::{Level, Scalar};

type Entry = unsafe extern "sysv64" fn(usize, usize, usize, usize) -> i32;

/// A mapping that holds a constant pool and then a function.
pub(crate) struct Code {
    entry: Entry,
    _memory: Mmap,
    /// The code points into this.
    _functions: Box<[Scalar]>,
}

impl Code {
    pub fn entry(&self) -> Entry {
        self.entry
    }
}

/// What a call in machine code goes through. `work` is the two vectors at `FRAME_WORK`.
extern "sysv64" fn apply(function: &Scalar, work: &mut [[i64; 8]; 2], bytes: usize) {
    let [x, y] = work;
    function.apply(&mut x[..bytes / 8], y);
}

pub(crate) fn compile(program: &Program, level: Level) -> io::Result<Code> {
    let functions: Box<[_]> = program.functions.as_slice().into();
    let function = lower::lower(program, &functions, level == Level::Avx512);
    let homes = allocate::allocate(&function);
    let bytes = emit::emit(&function, &homes);
    let mut memory = MmapMut::map_anon(bytes.len())?;
    memory.copy_from_slice(&bytes);
    let memory = memory.make_exec()?;
    let start = memory[function.pool.len()..].as_ptr();
    // SAFETY: `emit` puts a System V function of this type after the pool, and `Code` keeps it mapped.
    let entry = unsafe { std::mem::transmute::<*const u8, Entry>(start) };
    Ok(Code { entry, _memory: memory, _functions: functions })
}
