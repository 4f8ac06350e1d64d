//! Passes that move work out of loops.

mod hoist;
mod merge;
mod project;
mod sums;
mod tapes;

pub use hoist::hoist;
pub use merge::merge_products;
pub use project::project;
pub use sums::batch_sums;
pub use tapes::{flatten_tapes, join_tapes, stack_tapes};

use anabranch_ir::{Builder, Inst, Op, Prim, Program, Rebuilder, Region, Value};
use anabranch_tensor::Result;

use crate::regions::comes_from_outside;

/// A loop of fewer trips does not repay work done to prepare for it.
const MIN_TRIPS: u64 = 4;
/// A product by a matrix of up to this many elements is unrolled in registers, and is best left so.
pub const UNROLLED_WEIGHTS: usize = 64;

/// The product of a matrix by one of known size that the loop around it does not change.
struct Product<'p> {
    inst: &'p Inst,
    left: Value,
    right: Value,
    transposed: bool,
    rows: usize,
    columns: usize,
}

impl<'p> Product<'p> {
    fn of(program: &Program, body: &Region, inst: &'p Inst) -> Option<Self> {
        let Op::Prim(Prim::MatMul { transpose_a: false, transpose_b }, args) = &inst.op else {
            return None;
        };
        let (left, right, transposed) = (args[0], args[1], *transpose_b);
        let [a, b] = program.ty(right).fixed_dims()?[..] else { return None };
        let (rows, columns) = if transposed { (b, a) } else { (a, b) };
        let fits = matches!(program.ty(left).shape()?.dims()?, &[_, Some(inner)] if inner == rows);
        (fits && rows * columns > UNROLLED_WEIGHTS && comes_from_outside(program, body, right))
            .then_some(Self { inst, left, right, transposed, rows, columns })
    }

    /// The counterpart of the right operand, with `rows` rows.
    fn matrix(&self, r: &mut Rebuilder, b: &mut Builder) -> Result<Value> {
        let right = r.value(b, self.right)?;
        if self.transposed { b.transpose(right, &[1, 0]) } else { Ok(right) }
    }
}
