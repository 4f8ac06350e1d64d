//! Recognises a loop that goes on while any example is active, and changes only those that are.

use anabranch_ir::{Binary, Op, Prim, Producers, Program, Reduction, Value, While};
use anabranch_tensor::{DType, Dims};

pub struct Masked {
    /// The carry that says which examples are active.
    pub carry: usize,
    /// Its dimensions, with which those of every other carry start.
    pub dims: Dims,
}

impl Masked {
    /// The carry whose maximum is the whole condition.
    pub fn is_tested(repeat: &While) -> Option<usize> {
        let [test] = &repeat.cond.insts[..] else { return None };
        let Op::Prim(Prim::Reduce { op: Reduction::Max, .. }, args) = &test.op else { return None };
        let carry = repeat.cond.params.iter().position(|&param| param == args[0]);
        carry.filter(|_| test.results == repeat.cond.results)
    }

    pub fn of(program: &Program, repeat: &While) -> Option<Self> {
        let (carry, body) = (Self::is_tested(repeat)?, &repeat.body);
        let (active, producers) = (body.params[carry], Producers::new(body));
        let dims = program.ty(active).fixed_dims()?;
        let starts_alike =
            |value| program.ty(value).fixed_dims().is_some_and(|it| it.starts_with(&dims));
        let is_mask = |mask: Value, of: Value| {
            let is_active =
                matches!(producers.prim(mask), Some((Prim::Reshape, &[x, _])) if x == active);
            let rank = |value| program.ty(value).rank();
            (mask == active || is_active) && starts_alike(mask) && rank(mask) == rank(of)
        };
        let is_held = |(&old, &new): (&Value, &Value)| match producers.prim(new) {
            Some((Prim::Binary(Binary::And), args)) if old == active => args.contains(&active),
            Some((Prim::Select, &[mask, _, kept])) => kept == old && is_mask(mask, new),
            _ => false,
        };
        let is_masked = program.ty(active).dtype() == Some(DType::Bool)
            && body.params.iter().all(|&carry| starts_alike(carry))
            && body.params.iter().zip(&body.results).all(is_held);
        is_masked.then_some(Self { carry, dims })
    }
}
