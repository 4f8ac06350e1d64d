//! Gather and scatter.

use anabranch_ir::{Combine, Reduction};
use anabranch_library::formula::Term;
use anabranch_library::indexing::{self, Layout};
use anabranch_tensor::{DType, Result, ensure};

use super::Rule::{Several, Single};
use super::reductions::reduction;
use super::{Call, Rules, Terms};

pub(super) const RULES: Rules = &[
    ("gather", Single(|c| gather(c, &c.sizes("slice_sizes")?))),
    ("dynamic_gather", Single(|c| gather(c, &c.args::<3>()?[2].entries()?))),
    ("scatter", Several(scatter)),
];

/// The indices with their coordinates last, and the layout that the attributes of these `names`
/// describe: the fields of a [`Layout`] in order, with the two sides of the batching axes apart.
fn layout<'a>(
    c: Call<'a, '_>,
    [x, indices]: [Term<'a>; 2],
    names: [&str; 5],
) -> Result<(Term<'a>, Layout)> {
    let (rank, index_rank) = (x.rank()?, indices.rank()?);
    let coordinates = c.op.axis("index_vector_dim", index_rank + 1)?;
    let indices = if coordinates == index_rank { indices.expand(&[coordinates]) } else { indices };
    let (last, [window_axes, collapsed, indexed, own, paired]) = (indices.axis(-1)?, names);
    let window_axes = c.op.below(window_axes, last + c.op.ints(window_axes)?.len())?;
    let (own, paired) = (c.op.below(own, rank)?, c.op.below(paired, index_rank)?);
    let is_sound = window_axes.is_sorted_by(|a, b| a < b) && !paired.contains(&coordinates);
    ensure!(is_sound && own.len() == paired.len(), "the dimension numbers contradict each other");
    let pair = |(own, paired): (usize, usize)| [own, paired - usize::from(paired > coordinates)];
    let layout = Layout {
        window_axes,
        collapsed: c.op.below(collapsed, rank)?,
        indexed: c.op.below(indexed, rank)?,
        batching: own.into_iter().zip(paired).map(pair).collect(),
    };
    Ok((indices.move_axis(coordinates, last), layout))
}

fn gather<'a>(c: Call<'a, '_>, sizes: &[Term<'a>]) -> Result<Term<'a>> {
    const NAMES: [&str; 5] = [
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ];
    let (indices, layout) = layout(c, c.args()?, NAMES)?;
    Ok(indexing::gather(c.args[0], indices, sizes, &layout)?[0])
}

fn scatter<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    const NAMES: [&str; 5] = [
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    ];
    let (count, block) = (c.args.len() / 2, c.op.region(0)?);
    ensure!(count > 0 && c.args.len() % 2 == 1, "each operand needs its updates");
    let (xs, updates) = (&c.args[..count], &c.args[count + 1..]);
    let (indices, layout) = layout(c, [xs[0], c.args[count]], NAMES)?;
    let (x, dtype) = (xs[0], xs[0].dtype());
    let combine = match reduction(block, dtype) {
        _ if matches!(*block.results, [only] if block.param(only) == Some(1)) => Combine::Set,
        Some(Reduction::Sum) => Combine::Add,
        Some(Reduction::Prod) => Combine::Mul,
        Some(Reduction::Max) => Combine::Max,
        Some(Reduction::Min) => Combine::Min,
        None => return one_by_one(c, [xs, updates], indices, &layout),
    };
    let held = if dtype == DType::Bool && combine != Combine::Set { DType::I32 } else { dtype };
    let args = [x.cast(held), indices, updates[0].cast(held)];
    Ok(vec![indexing::scatter(args, &layout, combine, false)?.cast(dtype)])
}

/// For any way to combine: a loop over the updates' elements. Those whose window does not fit go
/// to a spare place after the end.
fn one_by_one<'a>(
    c: Call<'a, '_>,
    [xs, updates]: [&[Term<'a>]; 2],
    indices: Term<'a>,
    layout: &Layout,
) -> Result<Terms<'a>> {
    let (site, dims, len) = (c.site, xs[0].dims()?, xs[0].element_count());
    let sizes = layout.window_sizes(dims.len(), updates[0]);
    let [places, fits] = indexing::gather(site.iota(len).reshape(&dims), indices, &sizes, layout)?;
    let places = fits.select(places, len).flatten();
    let updates = Vec::from_iter(updates.iter().map(|it| it.flatten()));
    let spare = [site.int(0), site.int(1)];
    let lines = xs.iter().map(|x| x.flatten().pad_axis(0, spare)).collect::<Result<Vec<_>>>()?;
    let lines = site.repeat(places.dim(0), &lines, &|trip, lines| {
        let place = places.at(0, trip);
        let old = lines.iter().map(|line| line.at(0, place));
        let new = c.combine(&Vec::from_iter(old.chain(updates.iter().map(|it| it.at(0, trip)))));
        lines.iter().zip(new).map(|(line, new)| line.scatter(place, new, Combine::Set)).collect()
    })?;
    Ok(lines.into_iter().map(|line| line.slice(0, 0, len).reshape(&dims)).collect())
}
