//! Cutting the segments of each example until together they fit in a sequence.

use anabranch_tensor::{Result, Shape, Tensor, ensure};

use crate::Kernel;
use crate::elements::{integer, picked, row_splits, split_ranges};
use crate::formula::{NodeSite, Term};

/// How much of each segment stays if they take turns to add an element until there is no room.
fn shares(lens: &[usize], room: usize) -> Vec<usize> {
    let after = |rounds: usize| lens.iter().map(move |&len| len.min(rounds));
    let longest = lens.iter().copied().max().unwrap_or(0);
    let rounds = (0..longest).take_while(|done| after(done + 1).sum::<usize>() <= room).count();
    let mut spare = room - after(rounds).sum::<usize>();
    let share = |&len: &usize| {
        let more = usize::from(len > rounds && spare > 0);
        spare -= more;
        len.min(rounds) + more
    };
    lens.iter().map(share).collect()
}

pub(super) fn round_robin(s: NodeSite, gives_masks: bool) -> Result<Vec<Term>> {
    let count: usize = s.attr("N")?;
    let kernel = Kernel::pure(move |args| {
        let (room, (values, splits)) =
            (integer(&args[0])?.max(0) as usize, args[1..].split_at(count));
        let rows =
            values.iter().zip(splits).map(|(values, splits)| split_ranges(splits, values.len()));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        let examples = rows.first().map_or(0, Vec::len);
        ensure!(rows.iter().all(|it| it.len() == examples), "the segments differ in their rows");
        for example in 0..examples {
            let lens = Vec::from_iter(rows.iter().map(|rows| rows[example].len()));
            for (rows, share) in rows.iter_mut().zip(shares(&lens, room)) {
                rows[example].end = rows[example].start + share;
            }
        }
        let (mut kept, mut new_splits) = (vec![], vec![]);
        for ((values, splits), rows) in values.iter().zip(splits).zip(rows) {
            let positions = Vec::from_iter(rows.iter().cloned().flatten());
            if gives_masks {
                let is_kept = |at| positions.binary_search(&at).is_ok();
                kept.push(Tensor::vector((0..values.len()).map(is_kept).collect()));
            } else {
                kept.push(picked(values, &[positions.len()], &positions)?);
                new_splits.push(row_splits(
                    splits.dtype(),
                    &Vec::from_iter(rows.iter().map(|it| it.len())),
                )?);
            }
        }
        Ok([kept, new_splits].concat())
    });
    s.kernel(kernel.shapes(vec![Shape::of_rank(1); s.all_inputs().len()]))
}
