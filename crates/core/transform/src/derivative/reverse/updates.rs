//! The reverse rules of slice updates and scatters. Those that set or add change the cotangent in
//! place and need nothing of the table.

use anabranch_ir::Compare::{Eq, Ge, Le, Lt};
use anabranch_ir::{Builder, Combine, Indexing, Inst, Prim, Reduction, Unary, Value};
use anabranch_tensor::{DType, Dims, Result};

use super::Sweep;
use super::products::other_factors;
use super::rules::conjugate;
use crate::derivative::expr::{of, select};

/// Up to this many indices are compared with each other, instead of through a table.
const MAX_COMPARED: usize = 64;

impl Sweep<'_, '_> {
    pub(super) fn update_slice(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        args: &[Value],
        (axis, stride, combine): (usize, isize, Combine),
        t: Value,
    ) -> Result<()> {
        let (x, update) = (args[0], args[1]);
        let (start, len) = (self.value(b, args[2])?, self.dim(b, update, axis)?);
        let part = b.prim(Prim::Slice { axis, stride }, &[t, start, len])?;
        let (to_old, to_update) = match combine {
            Combine::Add => return self.add_all(b, &[update, x], &[part, t]),
            Combine::Set => (b.prim(Prim::ZerosLike, &[part])?, part),
            Combine::Mul => {
                let (old, new) = (self.overwritten(b, inst)?, self.factor(b, update)?);
                let old = conjugate(b, old)?;
                (b.mul(part, new)?, b.mul(part, old)?)
            }
            Combine::Max | Combine::Min => {
                let (old, new) = (self.overwritten(b, inst)?, self.value(b, update)?);
                let stays = b.compare(if combine == Combine::Max { Ge } else { Le }, old, new)?;
                (select(of(stays), part, 0.0).build(b)?, select(of(stays), 0.0, part).build(b)?)
            }
        };
        self.add(b, update, to_update)?;
        let set = Prim::UpdateSlice { axis, stride, combine: Combine::Set };
        self.add_with(b, x, |_, b| b.prim(set, &[t, to_old, start]))
    }

    pub(super) fn scatter(
        &mut self,
        b: &mut Builder,
        args: &[Value],
        (indexing, combine): (Indexing, Combine),
        t: Value,
    ) -> Result<()> {
        let (x, indices, updates) = (args[0], self.value(b, args[1])?, args[2]);
        let gather = |b: &mut Builder, x| b.prim(Prim::Gather(indexing), &[x, indices]);
        let scatter = |b: &mut Builder, combine, x, updates| {
            b.prim(Prim::Scatter(indexing, combine), &[x, indices, updates])
        };
        let (part, dtype) = (gather(b, t)?, b.dtype(t)?);
        let (to_updates, to_old) = match combine {
            Combine::Add => (part, t),
            Combine::Set => {
                let zeros = b.prim(Prim::ZerosLike, &[part])?;
                let mut to_updates = part;
                if let Some(last) = last_writes(b, t, indices, indexing)? {
                    to_updates = select(of(last), part, 0.0).build(b)?;
                }
                (to_updates, scatter(b, combine, t, zeros)?)
            }
            Combine::Mul => {
                let (old, factors) = (self.factor(b, x)?, self.factor(b, updates)?);
                let others = other_factors(b, indexing, [old, indices, factors])?;
                (b.mul(others, part)?, scatter(b, combine, t, factors)?)
            }
            // Ties share the cotangent equally.
            Combine::Max | Combine::Min => {
                let (old, new) = (self.value(b, x)?, self.value(b, updates)?);
                let z = scatter(b, combine, old, new)?;
                let stays = of(old).is(Eq, z).cast(dtype).build(b)?;
                let wins = of(new).is(Eq, gather(b, z)?).cast(dtype).build(b)?;
                let count = scatter(b, Combine::Add, stays, wins)?;
                let share = b.div(t, count)?;
                ((of(gather(b, share)?) * wins).build(b)?, b.mul(share, stays)?)
            }
        };
        self.add_all(b, &[updates, x], &[to_updates, to_old])
    }
}

/// Which updates of a scatter into `table` no later one overwrites, in a shape that broadcasts to
/// theirs; or `None` if there is only one.
fn last_writes(
    b: &mut Builder,
    table: Value,
    indices: Value,
    indexing: Indexing,
) -> Result<Option<Value>> {
    let Indexing { axis, batch_dims, .. } = indexing;
    let (picks, rank) = (b.known_dims(indices)?, b.known_dims(table)?.len());
    if picks[batch_dims..].iter().all(|&dim| dim == Some(1)) {
        return Ok(None);
    }
    let (dims, shape, one) = (b.all_dims(indices)?, b.shape_of(indices)?, b.int(1));
    let count = dims.iter().try_fold(one, |count, &dim| b.mul(count, dim))?;
    let order = b.prim(Prim::Iota(DType::I64), &[count])?;
    let last = match b.ty(indices).element_count() {
        Some(count @ ..=MAX_COMPARED) if batch_dims == 0 => {
            let (row, column) =
                (b.reshape_to(indices, &[count])?, b.reshape_to(indices, &[count, 1])?);
            let earlier = b.reshape_to(order, &[count, 1])?;
            let repeats = (of(column).is(Eq, row) & of(earlier).is(Lt, order)).build(b)?;
            let overwritten = b.reduce(Reduction::Max, repeats, &[1])?;
            let last = b.unary(Unary::Not, overwritten)?;
            b.reshape(last, shape)?
        }
        _ => {
            let size = b.dim(table, axis)?;
            let slots = b.shape_from(&[&dims[..batch_dims], &[size]].concat())?;
            let (slots, order) = (b.zeros(DType::I64, slots)?, b.reshape(order, shape)?);
            let along = Indexing { axis: batch_dims, ..indexing };
            let writers = b.prim(Prim::Scatter(along, Combine::Max), &[slots, indices, order])?;
            let writers = b.prim(Prim::Gather(along), &[writers, indices])?;
            b.compare(Eq, writers, order)?
        }
    };
    let after = axis + picks.len() - batch_dims;
    let added: Dims = (batch_dims..axis).chain(after..after + rank - axis - 1).collect();
    b.expand_dims(last, &added).map(Some)
}
