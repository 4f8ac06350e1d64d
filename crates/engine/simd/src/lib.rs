//! Vector programs: loops over lanes, compiled in microseconds.
//!
//! Cranelift's vectors stop at 128 bits, so fused loops are written here instead. A [`Builder`]
//! records a typed program over vectors of a chosen number of lanes, and [`Builder::finish`] turns
//! it into a [`Kernel`]: AVX2 or AVX-512 code by our own emitter, or 128-bit code by Cranelift on
//! any other processor. All give the same bits as a plain evaluator, apart from the payloads of NaNs.
//!
//! A vector may span several registers. Its parts are computed side by side, which is how a loop is
//! unrolled, how a sum gets independent accumulators and how 32- and 64-bit lanes mix.

mod builder;
mod evaluator;
mod halves;
mod jit;
mod kernel;
mod level;
mod math;
mod memory;
mod narrow;
mod program;
mod scalar;
mod value;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use builder::{Builder, Condition, Variable};
pub use jit::{Allocation, Jit};
pub use kernel::Kernel;
pub use level::Level;
pub use memory::Address;
pub use program::{MAX_LANES, Ty};
pub use scalar::Scalar;
pub use value::{Operand, Value};
