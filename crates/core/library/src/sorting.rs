//! Putting the last axis in order, and searching it. Zeros of either sign are equal, NaN is the
//! greatest, and equal elements keep their places.

use anabranch_ir::Indexing;
use anabranch_team::Team;
use anabranch_tensor::{DType, Result, Tensor, ensure, memory};
use smallvec::smallvec;

use crate::Kernel;
use crate::elements::order_keys;
use crate::formula::Term;
use crate::kernel::{Call, Cotangents, Example, Family, agreed};
use crate::spelling::spelled;

/// Each gives positions, as int64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ordering {
    /// Takes one key or more. Each later one decides where those before it tie.
    Ascending,
    /// Those of the `count` greatest elements, from the greatest down.
    Greatest { count: usize },
    /// `sorted, values`. How many elements are below each value or, if `inclusive`, not above it.
    Search { inclusive: bool },
}

spelled!(Ordering {
    Ascending = "argsort",
    Greatest = "greatest" { count },
    Search = "search" { inclusive },
});

/// The positions that put the keys in increasing order.
pub fn argsort<'a>(keys: &[Term<'a>]) -> Term<'a> {
    Kernel::Sorting(Ordering::Ascending)
        .single(&Vec::from_iter(keys.iter().map(|it| it.stop_gradient())))
}

/// The elements at these positions along the last axis.
pub fn take<'a>(x: Term<'a>, positions: Term<'a>) -> Term<'a> {
    x.site.attempt(|| {
        let last = x.axis(-1)?;
        Ok(x.gather_by(Indexing { axis: last, batch_dims: last, lenient: false }, positions))
    })
}

/// The `count` greatest elements, from the greatest down, and their positions.
pub fn top<'a>(x: Term<'a>, count: Term<'a>) -> Result<[Term<'a>; 2]> {
    let (last, key) = (x.axis(-1)?, x.stop_gradient());
    let len = x.dim(last);
    (count.ge(0) & count.le(len)).require("k must be between 0 and the length", &[count, len])?;
    let positions = match count.as_int().and_then(|count| count.try_into().ok()) {
        Some(count) => Kernel::Sorting(Ordering::Greatest { count }).single(&[key]),
        // Sorted backwards, the earlier of equal elements comes later.
        None => len - 1 - argsort(&[key.reverse(last)]).strided(last, len - 1, count, -1),
    };
    Ok([take(x, positions), positions])
}

/// Where each of `values` belongs in `sorted`: before its equals or, if `inclusive`, after them.
pub fn search<'a>(sorted: Term<'a>, values: Term<'a>, inclusive: bool) -> Term<'a> {
    let args = [sorted, values].map(Term::stop_gradient);
    Kernel::Sorting(Ordering::Search { inclusive }).single(&args)
}

impl Family for Ordering {
    fn own_rank(&self, _: usize) -> usize {
        1
    }

    fn results(&self, args: &[Example]) -> Result<Vec<Example>> {
        for (dtype, _) in args {
            ensure!(!dtype.is_complex() && *dtype != DType::String, "{dtype} has no order");
        }
        let len = match *self {
            Self::Ascending => args
                .iter()
                .try_fold(None, |len, key| agreed(len, key.1[0], "the keys' lengths differ"))?,
            Self::Greatest { count } => {
                let len = args[0].1[0].unwrap_or(count);
                ensure!(count <= len, "cannot take the top {count} of {len} elements");
                Some(count)
            }
            Self::Search { .. } => {
                ensure!(
                    args.len() == 2 && args[0].0 == args[1].0,
                    "a search takes two of one dtype"
                );
                args[1].1[0]
            }
        };
        Ok(vec![(DType::I64, smallvec![len])])
    }

    fn run(&self, Call { args, count, results, team }: Call) -> Result<Vec<Tensor>> {
        let dims = &results[0].1;
        let (len, width) = (args[0].dims()[args[0].rank() - 1], dims[dims.len() - 1]);
        let keys = args.iter().map(|arg| order_keys(arg)).collect::<Result<Vec<_>>>()?;
        let mut positions = memory::filled(0, count * width)?;
        let cost = len.max(width) * 8 * (len + 1).ilog2() as usize;
        match *self {
            _ if positions.is_empty() => {}
            Self::Search { inclusive } => {
                let tasks = team.tasks_for(count * cost);
                let share = positions.len().div_ceil(tasks);
                team.share_out(positions.chunks_mut(share).enumerate(), |(task, out)| {
                    for (at, out) in (task * share..).zip(out) {
                        let (row, value) = (&keys[0][at / width * len..][..len], keys[1][at]);
                        *out = row
                            .partition_point(|&key| key < value || (inclusive && key == value))
                            as i64;
                    }
                });
            }
            _ => each_row(team, cost, &mut positions, width, |row, ranked, out| {
                let flip = if *self == Self::Ascending { 0 } else { u64::MAX };
                let later = |at: usize| keys[1..].iter().map(move |key| key[row * len + at]);
                ranked.clear();
                // Once enough are in hand, most of the others lose to the worst of those.
                let mut worst = u64::MAX;
                let mut rest = (0u64..).zip(&keys[0][row * len..][..len]);
                while let Some((at, key)) = rest.find(|(_, key)| *key ^ flip <= worst) {
                    ranked.push(u128::from(key ^ flip) << 64 | u128::from(at));
                    if ranked.len() == 2 * width + 64 {
                        worst = (*ranked.select_nth_unstable(width - 1).1 >> 64) as u64;
                        ranked.truncate(width);
                    }
                }
                ranked.sort_unstable();
                for ties in
                    ranked.chunk_by_mut(|a, b| a >> 64 == b >> 64).filter(|_| keys.len() > 1)
                {
                    ties.sort_by(|&a, &b| later(a as usize).cmp(later(b as usize)));
                }
                out.iter_mut().zip(ranked).for_each(|(out, entry)| *out = *entry as i64);
            }),
        }
        Ok(vec![Tensor::new(dims, positions)?])
    }

    fn pullback<'a>(
        &self,
        _: &[Term<'a>],
        _: &[Term<'a>],
        _: &[Option<Term<'a>>],
    ) -> Result<Cotangents<'a>> {
        Ok(vec![])
    }
}

/// Calls `work` with each row's number, some scratch space, and the row of `out`.
fn each_row(
    team: &Team,
    cost: usize,
    out: &mut [i64],
    width: usize,
    work: impl Fn(usize, &mut Vec<u128>, &mut [i64]) + Sync,
) {
    let rows = out.len() / width;
    let share = rows.div_ceil(team.tasks_for(rows * cost));
    team.share_out(out.chunks_mut(share * width).enumerate(), |(task, out)| {
        let mut scratch = vec![];
        (task * share..)
            .zip(out.chunks_mut(width))
            .for_each(|(row, out)| work(row, &mut scratch, out));
    });
}
