//! The native engine: a program goes in, and machine code for this processor comes out.
//!
//! Cranelift compiles all control flow, and keeps small tensors in registers. Larger ones live in
//! reference-counted blocks of a pool, and go to SIMD kernels. Whatever is left (strings, unknown
//! ranks, rare primitives) is evaluated by the interpreter's rule for that one primitive.
#![allow(unsafe_code)]

mod codegen;
mod executable;
mod form;
mod fused;
mod misses;
mod profile;
mod runtime;
mod spread;
mod variables;

pub use executable::{Executable, Settings};
pub use profile::Timing;
pub use runtime::blocks_allocated;
pub use spread::loops_spread;
