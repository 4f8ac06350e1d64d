//! Reading and writing at computed positions. A negative one counts from the end, and one that is
//! out of range fails.

use anabranch_ir::{Combine, Indexing};
use anabranch_library::formula::Term;
use anabranch_library::sorting::take;
use anabranch_tensor::{DType, Result, ensure};

use super::{NodeSite, Op, single};

pub const OPS: &[Op] = &[
    single("Gather", |s| {
        let (x, axis) = (s.input(0), s.axis(s.input(0), 0)?);
        let indices = s.positions(1, x.dim(axis));
        if indices.ty().element_count() != Some(1) {
            return Ok(x.gather(axis, indices));
        }
        // One position is a row, whatever axes it comes with.
        Ok(x.at(axis, indices.reshape(&[])).expand(&Vec::from_iter(axis..axis + indices.rank()?)))
    }),
    single("GatherElements", |s| {
        let (mut x, axis) = (s.input(0), s.axis(s.input(0), 0)?);
        let (last, indices) = (x.axis(-1)?, s.positions(1, x.dim(axis)).expect_rank(x.rank()?));
        for other in (0..=last).filter(|&other| other != axis) {
            x = x.slice(other, 0, indices.dim(other));
        }
        Ok(take(x.move_axis(axis, last), indices.move_axis(axis, last)).move_axis(last, axis))
    }),
    single("GatherND", |s| {
        let batch_dims = s.attr_or("batch_dims", 0)?;
        let [merged, positions] = by_points(s.input(0), s.input(1), batch_dims)?;
        Ok(merged.gather_by(Indexing { axis: batch_dims, batch_dims, lenient: false }, positions))
    }),
    single("ScatterND", |s| {
        let [x, points, updates] = s.inputs();
        let [merged, positions] = by_points(x, points, 0)?;
        Ok(merged.scatter(positions, updates, combine(s)?).reshape(&x.dims()?))
    }),
    single("ScatterElements", scatter_elements),
    single("Scatter", scatter_elements),
    single("TensorScatter", |s| {
        let (cache, update, axis) = (s.input(0), s.input(1), s.axis(s.input(0), -2)?);
        ensure!(axis > 0, "the sequence axis cannot be the batch axis");
        let starts = s.optional(2).unwrap_or(s.zeros(DType::I64, &[cache.dim(0)]));
        let mut places = starts.expand(&[1]) + s.iota(update.dim(axis));
        if s.word("mode", &["linear", "circular"])? == "circular" {
            places = places.floor_mod(cache.dim(axis));
        }
        let indexing = Indexing { axis, batch_dims: 1, lenient: false };
        Ok(cache.scatter_by(indexing, places, update, Combine::Set))
    }),
    single("ReverseSequence", |s| {
        let batch = usize::from(s.attr_or("time_axis", 0i64)? == 0);
        Ok(reversed(s.input(0).move_axis(batch, 0), s.input(1)).move_axis(0, batch))
    }),
];

/// For each example along axis 0, its first `lengths` steps along axis 1 in reverse.
pub fn reversed<'a>(x: Term<'a>, lengths: Term<'a>) -> Term<'a> {
    let (steps, lengths) = (x.site.iota(x.dim(1)), lengths.index().expand(&[1]));
    let sources = steps.lt(lengths).select(lengths - 1 - steps, steps);
    x.gather_by(Indexing { axis: 1, batch_dims: 1, lenient: false }, sources)
}

fn combine(s: NodeSite) -> Result<Combine> {
    let word = s.word("reduction", &["none", "add", "mul", "max", "min"])?;
    Ok(Combine::from_name(word).unwrap_or(Combine::Set))
}

/// The row-major position of a point among `dims`, or -1 if it lies outside them.
fn position<'a>(coordinates: &[Term<'a>], dims: &[Term<'a>]) -> Term<'a> {
    let s = dims[0].site;
    let (mut position, mut is_inside) = (s.int(0), s.flag(true));
    for (coordinate, &dim) in coordinates.iter().zip(dims) {
        let at = coordinate.index().wrapped(dim);
        (position, is_inside) = (position * dim + at, is_inside & at.ge(0) & at.lt(dim));
    }
    is_inside.select(position, s.int(-1))
}

/// `x` with the axes that `points` index merged into one, and each point's position along that.
fn by_points<'a>(x: Term<'a>, points: Term<'a>, first: usize) -> Result<[Term<'a>; 2]> {
    let (s, mut dims, last) = (x.site, x.dims()?, points.axis(-1)?);
    let count = points.known_dim(last)?;
    let fits = count > 0 && first + count <= dims.len();
    ensure!(fits, "points of {count} coordinates do not index {}", x.ty());
    let indexed = Vec::from_iter(dims.drain(first..first + count));
    dims.insert(first, s.product(&indexed));
    let coordinates = Vec::from_iter((0..count).map(|at| points.at(last, s.size(at))));
    Ok([x.reshape(&dims), position(&coordinates, &indexed)])
}

fn scatter_elements(s: NodeSite) -> Result<Term> {
    let [x, indices, updates] = s.inputs();
    let (axis, dims) = (s.axis(x, 0)?, x.dims()?);
    let indices = indices.expect_rank(dims.len());
    updates.require_shape_of(indices)?;
    let along = |other: usize| match other == axis {
        true => indices,
        false => s.iota(indices.dim(other)).expand_to(dims.len() - other),
    };
    let positions = position(&Vec::from_iter((0..dims.len()).map(along)), &dims);
    Ok(x.flatten().scatter(positions, updates, combine(s)?).reshape(&dims))
}
