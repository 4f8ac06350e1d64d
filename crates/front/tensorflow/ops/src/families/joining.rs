//! Joining, splitting, repeating, padding and reversing along axes.

use anabranch_ir::{Combine, Indexing};
use anabranch_tensor::{Result, Shape, bail, ensure, normalize_axis};

use super::reduction::distinct_axes;
use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("Concat", |s| concat(s, s.input(0), s.all_inputs().get(1..).unwrap_or_default())),
    single("ConcatV2", |s| {
        let count = s.attr("N")?;
        concat(s, s.input(count), s.all_inputs().get(..count).unwrap_or_default())
    }),
    single("ParallelConcat", |s| concat(s, s.int(0), &s.all_inputs())),
    several("ConcatOffset", concat_offset),
    single("Pack", pack),
    several("Unpack", unpack),
    several("Split", split),
    several("SplitV", split_by_sizes),
    single("Tile", tile),
    single("Pad", |s| pad(s, s.zero(s.input(0).dtype()))),
    single("PadV2", |s| pad(s, s.input(2).expect_rank(0))),
    single("MirrorPad", |s| mirror_pad(s, s.input(0), s.input(1))),
    single("MirrorPadGrad", mirror_pad_grad),
    single("Reverse", |s| {
        let (x, flags) = (s.input(0), s.input(1).known_tensor()?);
        ensure!(flags.len() == x.rank()?, "{} flags do not fit {}", flags.len(), x.ty());
        let flagged = flags.data::<bool>()?.iter().enumerate().filter(|(_, flag)| **flag);
        Ok(flagged.fold(x, |x, (axis, _)| x.reverse(axis)))
    }),
    single("ReverseV2", |s| {
        s.promise(s.input(0).known_shape());
        Ok(distinct_axes(s.input(0), s.input(1))?.into_iter().fold(s.input(0), Term::reverse))
    }),
    single("ReverseSequence", reverse_sequence),
    single("Roll", roll),
];

/// The parts, each known to have the rank that any of them has.
fn of_one_rank<'a>(parts: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    ensure!(!parts.is_empty(), "there is nothing to join");
    let rank =
        parts.iter().find_map(|part| part.ty().rank()).map_or_else(|| parts[0].rank(), Ok)?;
    Ok(parts.iter().map(|part| part.expect_rank(rank)).collect())
}

fn concat<'a>(s: NodeSite<'a>, axis: Term<'a>, parts: &[Term<'a>]) -> Result<Term<'a>> {
    let parts = of_one_rank(parts)?;
    s.promise(Shape::of_rank(parts[0].rank()?));
    Ok(s.concat(&parts, parts[0].axis(axis.known_int()?)?))
}

fn concat_offset(s: NodeSite) -> Result<Vec<Term>> {
    let (rank, dtype) = (s.input(1).known_dim(0)?, s.input(1).dtype());
    let axis = normalize_axis(s.input(0).known_int()?, rank)?;
    let mut offset = vec![s.int(0); rank];
    let offsets = s.all_inputs().into_iter().skip(1).map(|shape| {
        let here = s.vector(&offset).cast(dtype);
        offset[axis] = offset[axis] + shape.expect(Shape::fixed(&[rank])).element(axis).index();
        here
    });
    Ok(offsets.collect())
}

fn pack(s: NodeSite) -> Result<Term> {
    let parts = of_one_rank(&s.all_inputs())?;
    Ok(s.stack(&parts, normalize_axis(s.attr("axis")?, parts[0].rank()? + 1)?))
}

fn unpack(s: NodeSite) -> Result<Vec<Term>> {
    let (x, count) = (s.input(0), s.attr::<usize>("num")?);
    let (axis, mut dims) = (x.axis(s.attr("axis")?)?, x.known_dims()?);
    dims[axis] = Some(count);
    let x = x.expect(dims.into_iter().collect());
    x.value()?;
    Ok((0..count).map(|position| x.at(axis, s.size(position))).collect())
}

fn split(s: NodeSite) -> Result<Vec<Term>> {
    let (x, count) = (s.input(1), s.attr::<i64>("num_split")?);
    ensure!(count > 0, "num_split must be positive, not {count}");
    let axis = x.axis(s.input(0).known_int()?)?;
    let dim = x.dim(axis);
    let uneven = format!("axis {axis} of {} does not split into {count} equal parts", x.ty());
    (dim % count).eq(0).require(&uneven, &[dim])?;
    Ok((0..count).map(|part| x.slice(axis, dim / count * part, dim / count)).collect())
}

/// One size may be -1, for whatever is left.
fn split_by_sizes(s: NodeSite) -> Result<Vec<Term>> {
    let ([x, sizes, axis], count) = (s.inputs(), s.attr::<usize>("num_split")?);
    let (axis, sizes) = (x.axis(axis.known_int()?)?, sizes.expect(Shape::fixed(&[count])));
    sizes.value()?;
    let sizes: Vec<_> = (0..count).map(|part| sizes.element(part).index()).collect();
    let rest = sizes.iter().fold(x.dim(axis), |rest, size| rest - size.max(0));
    let mut start = s.int(0);
    let parts = sizes.iter().map(|&size| {
        let len = if size.as_int() >= Some(0) { size } else { size.eq(-1).select(rest, size) };
        let part = x.slice(axis, start, len);
        start = start + len;
        part
    });
    let parts = parts.collect();
    start
        .eq(x.dim(axis))
        .require("the sizes do not add up to the axis", &[s.input(1), x.shape()])?;
    Ok(parts)
}

/// A broadcast along a new axis before each axis that repeats.
fn tile(s: NodeSite) -> Result<Term> {
    let [x, multiples] = s.inputs();
    let dims = x.dims()?;
    let (mut new_axes, mut spread, mut tiled) = (vec![], vec![], vec![]);
    for (dim, times) in dims.iter().copied().zip(multiples.entries_of_len(dims.len())?) {
        tiled.push(dim * times);
        if times.as_int() == Some(1) || dim.as_int() == Some(1) {
            spread.push(dim * times);
        } else {
            new_axes.push(spread.len());
            spread.extend([times, dim]);
        }
    }
    Ok(x.expand(&new_axes).broadcast(&spread).reshape(&tiled))
}

/// The rows of a matrix of `count` pairs.
pub(super) fn pairs(matrix: Term, count: usize) -> Result<Vec<[Term; 2]>> {
    Ok(matrix.expect(Shape::fixed(&[count, 2])).entries()?.as_chunks().0.to_vec())
}

fn pad<'a>(s: NodeSite<'a>, value: Term<'a>) -> Result<Term<'a>> {
    let [x, paddings] = s.inputs();
    x.pad(&pairs(paddings, x.rank()?)?, value)
}

/// How many elements at each edge are not mirrored.
fn edge(s: NodeSite) -> Result<i64> {
    match s.attr("mode")? {
        "REFLECT" => Ok(1),
        "SYMMETRIC" => Ok(0),
        other => bail!("there is no padding mode '{other}'"),
    }
}

pub(super) fn mirror_pad<'a>(s: NodeSite<'a>, x: Term<'a>, paddings: Term<'a>) -> Result<Term<'a>> {
    let (edge, widths) = (edge(s)?, pairs(paddings, x.rank()?)?);
    Ok(widths.into_iter().enumerate().fold(x, |x, (axis, [before, after])| {
        let mirrored = |start, len: Term<'a>| {
            (len.as_int() != Some(0)).then(|| x.strided(axis, start, len, -1))
        };
        let parts = [
            mirrored(before + (edge - 1), before),
            Some(x),
            mirrored(x.dim(axis) - (edge + 1), after),
        ];
        s.concat(&parts.into_iter().flatten().collect::<Vec<_>>(), axis)
    }))
}

fn mirror_pad_grad(s: NodeSite) -> Result<Term> {
    let [dy, paddings] = s.inputs();
    let (edge, widths) = (edge(s)?, pairs(paddings, dy.rank()?)?);
    Ok(widths.into_iter().enumerate().fold(dy, |dy, (axis, [before, after])| {
        let len = dy.dim(axis) - before - after;
        let (head, tail) = (dy.slice(axis, 0, before), dy.slice(axis, before + len, after));
        (dy.slice(axis, before, len))
            .update_slice(axis, before + (edge - 1), -1, head, Combine::Add)
            .update_slice(axis, len - (edge + 1), -1, tail, Combine::Add)
    }))
}

fn reverse_sequence(s: NodeSite) -> Result<Term> {
    let [x, lengths] = s.inputs();
    let (batch, time) = (x.axis(s.attr("batch_dim")?)?, x.axis(s.attr("seq_dim")?)?);
    ensure!(batch != time, "batch_dim and seq_dim are both {time}");
    let lengths = lengths.expect_rank(1).index();
    let fits = lengths.ge(0) & lengths.le(x.dim(time));
    fits.require("a sequence length is out of range", &[lengths, x.shape()])?;
    let (steps, lengths) = (s.iota(x.dim(time)), lengths.expand(&[1]));
    let sources = steps.lt(lengths).select(lengths - 1 - steps, steps);
    let indexing =
        Indexing { axis: time + usize::from(time < batch), batch_dims: 1, lenient: false };
    Ok(x.move_axis(batch, 0)
        .gather_by(indexing, sources)
        .move_axis(0, batch)
        .expect(x.known_shape()))
}

fn roll(s: NodeSite) -> Result<Term> {
    let [x, shifts, axes] = s.inputs();
    s.promise(x.known_shape());
    let (axes, shifts) = (axes.known_ints()?, shifts.entries()?);
    ensure!(axes.len() == shifts.len(), "{} shifts do not fit {} axes", shifts.len(), axes.len());
    axes.into_iter().zip(shifts).try_fold(x, |rolled, (axis, shift)| {
        let axis = x.axis(axis)?;
        let (dim, shift) = (x.dim(axis), shift.floor_mod(x.dim(axis).max(1)));
        let parts = [rolled.slice(axis, dim - shift, shift), rolled.slice(axis, 0, dim - shift)];
        Ok(s.concat(&parts, axis).expect(x.known_shape()))
    })
}
