//! The order of the passes.
//!
//! Each keeps the results of a run that succeeds, up to the order of sums, and its effects. A run
//! that fails still fails, unless that was for a value that nothing uses.

use std::borrow::Cow;

use anabranch_ir::{Op, Prim, Program, Type, stage};
use anabranch_tensor::Result;

use crate::{cleanup, loops, unbatch};

/// A pass, under the name that dumps and test files know it by.
#[derive(Clone, Copy)]
pub struct Transform {
    pub name: &'static str,
    apply: fn(&Program) -> Result<Program>,
}

macro_rules! passes {
    ($($constant:ident = $module:ident::$function:ident,)*) => {
        $(const $constant: Transform =
            Transform { name: stringify!($function), apply: $module::$function };)*

        /// Every pass.
        pub const PASSES: &[Transform] = &[$($constant,)*];
    };
}

passes! {
    PRUNE = cleanup::prune,
    INLINE = cleanup::inline,
    SIMPLIFY = cleanup::simplify,
    SINK = cleanup::sink,
    UNROLL_KERNELS = cleanup::unroll_kernels,
    UNBATCH = unbatch::unbatch,
    HOIST = loops::hoist,
    PROJECT = loops::project,
    MERGE_PRODUCTS = loops::merge_products,
    BATCH_SUMS = loops::batch_sums,
    FLATTEN_TAPES = loops::flatten_tapes,
    JOIN_TAPES = loops::join_tapes,
    STACK_TAPES = loops::stack_tapes,
    OPTIMIZE = self::optimize,
}

enum Step {
    Run(&'static [Transform]),
    /// Steps that are taken if the program, as it is by then, has such an instruction.
    IfAny(fn(&Op) -> bool, &'static [Step]),
}

use Step::{IfAny, Run};

const PIPELINE: &[Step] = &[
    Run(&[PRUNE]),
    IfAny(|op| matches!(op, Op::Call(..)), &[Run(&[INLINE])]),
    Run(&[SIMPLIFY]),
    UNBATCHING,
    IfAny(|op| matches!(op, Op::Prim(Prim::Host(_), _)), &[Run(&[UNROLL_KERNELS])]),
    Run(&[PRUNE]),
    IfAny(|op| op.regions().any(cleanup::reports), &[Run(&[SINK])]),
    IfAny(|op| matches!(op, Op::While(_)), ON_LOOPS),
];

const UNBATCHING: Step = IfAny(unbatch::may_be_batched, &[Run(&[PRUNE, UNBATCH])]);

const ON_LOOPS: &[Step] = &[
    // Hoisting shows trip counts, which settle more sizes, which make more hoisting safe.
    Run(&[HOIST, SIMPLIFY, PRUNE, HOIST]),
    IfAny(
        |op| matches!(op, Op::Prim(Prim::MatMul { .. }, _)),
        &[Run(&[PROJECT, PRUNE, MERGE_PRODUCTS, BATCH_SUMS, SIMPLIFY])],
    ),
    IfAny(
        |op| matches!(op, Op::Prim(Prim::ListPush, _)),
        &[Run(&[PRUNE, FLATTEN_TAPES, JOIN_TAPES])],
    ),
    Run(&[PRUNE]),
    IfAny(
        |op| matches!(op, Op::Prim(Prim::ListGet(Type::List { .. }), _)),
        &[Run(&[STACK_TAPES, SIMPLIFY, PRUNE])],
    ),
];

impl Transform {
    /// Applies the pass, and hands its result to [`stage`].
    pub fn run(&self, program: &Program) -> Result<Program> {
        let new = (self.apply)(program)?;
        stage(self.name, &new)?;
        Ok(new)
    }
}

/// A program that computes the same with less work. Its derivatives have been expanded.
pub fn optimize(program: &Program) -> Result<Program> {
    take(Cow::Borrowed(program), PIPELINE).map(Cow::into_owned)
}

/// What runs before differentiation.
pub(crate) fn prepare(program: &Program) -> Result<Program> {
    take(Cow::Owned(tidy(program)?), &[UNBATCHING]).map(Cow::into_owned)
}

/// What runs after each round of differentiation.
pub(crate) fn tidy(program: &Program) -> Result<Program> {
    PRUNE.run(&SIMPLIFY.run(program)?)
}

fn take<'p>(program: Cow<'p, Program>, steps: &[Step]) -> Result<Cow<'p, Program>> {
    steps.iter().try_fold(program, |program, step| match step {
        Run(passes) => passes.iter().try_fold(program, |old, pass| pass.run(&old).map(Cow::Owned)),
        IfAny(wanted, steps) if program.walk().any(|inst| wanted(&inst.op)) => take(program, steps),
        IfAny(..) => Ok(program),
    })
}
