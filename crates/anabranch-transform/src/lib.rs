//! IR to IR: derivatives, simplification and loop optimisation.

mod derivative;
pub mod partition;

use anabranch_ir::{Program, rebuild};
use anabranch_tensor::Result;

pub use derivative::{expand_derivatives, expand_keeping_markers};

/// What runs before and after each round of differentiation.
fn tidy(program: &Program) -> Result<Program> {
    rebuild(program, anabranch_interp::builder(), &mut ())
}
