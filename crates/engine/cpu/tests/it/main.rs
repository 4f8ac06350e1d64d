//! The native engine against the interpreter, and what it promises about memory.

mod decoding;
mod dtypes;
mod elements;
mod fused;
mod memory;
mod random;
mod spread;

use std::sync::Arc;

use anabranch_cpu::Executable;
use anabranch_ir::Program;
use anabranch_team::Team;
use anabranch_tensor::Result;

fn compile(program: &Program) -> Result<Executable> {
    Executable::compile(program, Arc::new(Team::new(2)))
}
