//! The order of the passes.
//!
//! Each keeps the results of a run that succeeds, up to the order of sums, and its effects. A run
//! that fails still fails, unless that was for a value that nothing uses.

use anabranch_ir::{Op, Prim, Program, stage};
use anabranch_tensor::{Result, err};

use crate::{cleanup, loops};

type Transform = fn(&Program) -> Result<Program>;

/// Every pass, under the name that dumps and test files know it by.
pub const PASSES: &[(&str, Transform)] = &[
    ("prune", cleanup::prune),
    ("inline", cleanup::inline),
    ("simplify", cleanup::simplify),
    ("sink", cleanup::sink),
    ("hoist", loops::hoist),
    ("project", loops::project),
    ("merge_products", loops::merge_products),
    ("batch_sums", loops::batch_sums),
    ("flatten_tapes", loops::flatten_tapes),
    ("join_tapes", loops::join_tapes),
    ("optimize", optimize),
];

/// A program that computes the same with less work. Its derivatives have been expanded.
pub fn optimize(program: &Program) -> Result<Program> {
    let has =
        |program: &Program, wanted: fn(&Op) -> bool| program.walk().any(|inst| wanted(&inst.op));
    let inline = if has(program, |op| matches!(op, Op::Call(..))) { "inline" } else { "" };
    let reports = has(program, |op| op.regions().any(cleanup::reports));
    let sink = if reports { "sink" } else { "" };
    let program = run_passes(program, &format!("prune {inline} simplify prune {sink}"))?;
    if !has(&program, |op| matches!(op, Op::While(_))) {
        return Ok(program);
    }
    // Hoisting shows trip counts, which settle more sizes, which make more hoisting safe.
    let program = run_passes(&program, "hoist simplify prune hoist")?;
    let multiplies = has(&program, |op| matches!(op, Op::Prim(Prim::MatMul { .. }, _)));
    let products = if multiplies { "project prune merge_products batch_sums simplify" } else { "" };
    let pushes = has(&program, |op| matches!(op, Op::Prim(Prim::ListPush, _)));
    let tapes = if pushes { "prune flatten_tapes join_tapes" } else { "" };
    run_passes(&program, &format!("{products} {tapes} prune"))
}

/// Applies the passes that `names` lists, with spaces between.
pub fn run_passes(program: &Program, names: &str) -> Result<Program> {
    let mut latest = None;
    for name in names.split_whitespace() {
        let (_, pass) = PASSES
            .iter()
            .find(|(known, _)| *known == name)
            .ok_or_else(|| err!("there is no pass '{name}'"))?;
        let new = pass(latest.as_ref().unwrap_or(program))?;
        stage(name, &new)?;
        latest = Some(new);
    }
    Ok(latest.unwrap_or_else(|| program.clone()))
}
