//! Writes a small or very thin matrix product as a product of elements and a sum, which fuse.
//!
//! ```text
//! %y: [1,3] = matmul(%a: [1,7], %k: [7,3])      %y = reduce<sum, [1]>(mul(%a: [1,7,1], %k: [1,7,3]))
//! ```
//!
//! The kernel for large products takes longer to set up than one of these takes to run.

use anabranch_ir::{
    Builder, Inst, Op, Pass, Prim, Program, Rebuilder, Reduction, Value, While, rebuild,
};
use anabranch_tensor::{DType, Result};

use crate::Independent;

/// In multiplications. A product with a vector has nothing to gain from tiles.
const MAX_WORK: usize = 512;
const MAX_WORK_WITH_VECTOR: usize = 1024;
/// The most elements in the tiny factor of a product whose other side is long.
const MAX_TINY: usize = 16;

/// The new program, unless there is nothing to rewrite. A back end unrolls tensors of at most `small`
/// elements. The result is to be optimised again.
pub fn spell_out_products(program: &Program, small: usize) -> Result<Option<Program>> {
    let mut pass = SpellOut { small };
    let has_work = program.walk().any(|inst| pass.sides(program, inst).is_some());
    has_work.then(|| rebuild(program, anabranch_interp::builder(), &mut pass)).transpose()
}

struct SpellOut {
    small: usize,
}

impl SpellOut {
    /// The rows, depth and columns of a product that is to be rewritten.
    fn sides(&self, program: &Program, inst: &Inst) -> Option<[usize; 3]> {
        let Op::Prim(Prim::MatMul { .. }, args) = &inst.op else { return None };
        let (ty, count) = (program.ty(inst.results[0]), |x: Value| program.ty(x).element_count());
        let &[.., rows, columns] = &ty.fixed_dims()?[..] else { return None };
        let (result, factors) = (ty.element_count()?, [count(args[0])?, count(args[1])?]);
        let depth = factors[0].checked_div(rows)?;
        let work = result.saturating_mul(depth);
        let is_small = work <= if rows.min(columns) == 1 { MAX_WORK_WITH_VECTOR } else { MAX_WORK };
        let is_thin =
            factors.iter().any(|&it| it <= MAX_TINY) && rows.min(columns) > 1 && depth <= 4;
        let is_unrolled = factors.iter().chain([&result]).all(|&it| it <= self.small);
        (matches!(ty.dtype()?, DType::F32 | DType::F64) && result == rows * columns && work > 0)
            .then_some([rows, depth, columns])
            .filter(|_| (is_small || is_thin) && !is_unrolled)
    }
}

/// Such a loop may run in lanes, which take a product better whole.
fn diverges(program: &Program, repeat: &While) -> bool {
    let has_loop = repeat.body.insts.iter().any(|inst| matches!(inst.op, Op::While(_)));
    has_loop && Independent::of(program, repeat).is_some()
}

impl<'p> Pass<'p> for SpellOut {
    fn inst(&mut self, r: &mut Rebuilder<'p>, b: &mut Builder, inst: &'p Inst) -> Result<()> {
        let (&Op::Prim(Prim::MatMul { transpose_a, transpose_b }, ref args), Some(sides)) =
            (&inst.op, self.sides(r.old, inst))
        else {
            let is_kept = matches!(&inst.op, Op::While(repeat) if diverges(r.old, repeat));
            return if is_kept { r.copy(&mut (), b, inst) } else { r.copy(self, b, inst) };
        };
        // The three sides are numbered 0, 1 and 2. Vectors run along the last in `order`.
        let [rows, _, columns] = sides;
        let order = match (transpose_a, transpose_b) {
            _ if columns > 1 && !transpose_b => [0, 1, 2],
            (true, _) if rows > 1 => [2, 1, 0],
            _ => [0, 2, 1],
        };
        let mut factor = |old: Value, mut own: [usize; 2], is_transposed: bool| {
            own.swap(0, usize::from(is_transposed));
            let x = r.value(b, old).and_then(|x| b.reshape_to(x, &own.map(|side| sides[side])))?;
            let is_turned = order.iter().find(|side| own.contains(side)) != Some(&own[0]);
            let x = if is_turned { b.transpose(x, &[1, 0])? } else { x };
            b.reshape_to(x, &order.map(|side| if own.contains(&side) { sides[side] } else { 1 }))
        };
        let (left, right) =
            (factor(args[0], [0, 1], transpose_a)?, factor(args[1], [1, 2], transpose_b)?);
        let products = b.mul(left, right)?;
        let sums = b.reduce(Reduction::Sum, products, &[if order[1] == 1 { 1 } else { 2 }])?;
        let sums = if order[0] == 2 { b.transpose(sums, &[1, 0])? } else { sums };
        let dims = r.old.ty(inst.results[0]).fixed_dims().unwrap_or_default();
        r.bind(&inst.results, &[b.reshape_to(sums, &dims)?]);
        Ok(())
    }
}
