//! IR to IR: derivatives, simplification and loop optimisation.

mod batch;
mod cleanup;
mod derivative;
mod driver;
mod loops;
pub mod partition;
mod regions;

use anabranch_ir::Program;
use anabranch_tensor::Result;

pub use batch::batch;
pub use derivative::{check_derivative, expand_derivatives, expand_keeping_markers};
pub use driver::{PASSES, optimize, run_passes};

/// What runs before and after each round of differentiation.
fn tidy(program: &Program) -> Result<Program> {
    run_passes(program, "simplify prune")
}
