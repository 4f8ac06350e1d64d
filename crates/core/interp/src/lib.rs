//! The plain interpreter. It defines what a program means, folds the builder's constants, and
//! evaluates for native code whatever that does not compile.
//!
//! It shares no arithmetic with the back ends, which are tested against it.

mod cast;
mod elementwise;
mod eval;
mod lists;
mod movement;
mod products;
mod reductions;
mod run;
pub mod scalar;
pub mod schedule;
mod strided;

use anabranch_ir::{Builder, Datum, Env, Prim, Type};
use anabranch_tensor::{Result, Tensor};

pub use eval::{eval, summarize, update};
pub use lists::{full_list, partial_shape, unwritten_dims};
pub use run::run;

/// A builder that folds constants.
pub fn builder() -> Builder {
    Builder::new(Some(fold))
}

fn fold(prim: &Prim, args: &[Tensor], result_types: &[Type]) -> Result<Vec<Tensor>> {
    let args = args.iter().cloned().map(Datum::from).collect();
    eval(prim, args, result_types, &Env::default())?.into_iter().map(Datum::into_tensor).collect()
}
