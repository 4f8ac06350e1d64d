//! Whether a program has derivatives to expand at all.

use anabranch_ir::{Op, Prim, Program};
use anabranch_tensor::Result;

use super::expand_derivatives;

/// The program in a form that can run.
pub fn without_derivatives(program: Program) -> Result<Program> {
    let is_marker = |op: &Op| {
        matches!(
            op,
            Op::Derivative(_)
                | Op::CustomGradient(_)
                | Op::Prim(Prim::Watch | Prim::StopGradient, _)
        )
    };
    let has_markers = program.walk().any(|inst| is_marker(&inst.op));
    if has_markers { expand_derivatives(&program) } else { Ok(program) }
}
