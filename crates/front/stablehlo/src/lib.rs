//! StableHLO, which is what JAX exports: a portable artifact's bytes in, instructions out.
//!
//! A [`Module`] is translated for the types of its actual arguments. Its symbolic dimensions are
//! ordinary integer arithmetic on those arguments' sizes, and fold away where the sizes are known.
//! `while` and `case` become the IR's loop and branch, and calls are inlined.

mod bytecode;
mod module;
mod ops;
mod translate;

pub use module::{Attr, Block, Element, Id, Module, Operation, Type};
