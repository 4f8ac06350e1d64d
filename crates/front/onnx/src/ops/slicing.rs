//! Cutting tensors, joining them and padding them.

use anabranch_library::formula::Term;
use anabranch_tensor::{Result, Shape, ensure};

use super::{NodeSite, Op, several, single};
use crate::import::{channels_first, channels_last, is_stored_channels_last};

pub const OPS: &[Op] = &[
    single("Slice", slice),
    single("Concat", concat),
    several("Split", split),
    single("Pad", pad),
    single("CenterCropPad", |s| {
        let mut x = s.input(0);
        let axes = s.axes(2, x.rank()?)?.unwrap_or((0..x.rank()?).collect());
        for (size, axis) in s.input(1).entries_of_len(axes.len())?.into_iter().zip(axes) {
            let (excess, lack) = ((x.dim(axis) - size).max(0), (size - x.dim(axis)).max(0));
            x = x
                .slice(axis, excess / 2, size - lack)
                .pad_axis(axis, [lack / 2, lack - lack / 2])?;
        }
        Ok(x)
    }),
];

fn slice(s: NodeSite) -> Result<Term> {
    let (mut x, rank) = (s.input(0), s.input(0).rank()?);
    s.promise_rank(rank);
    let starts = s.required(1, "starts")?.entries()?;
    let ends = s.required(2, "ends")?.entries_of_len(starts.len())?;
    let axes = s.axes(3, rank)?.unwrap_or((0..starts.len()).collect());
    let steps = s.optional(4).map_or(Ok(vec![1; starts.len()]), Term::known_ints)?;
    let fits = axes.len() == starts.len() && steps.len() == starts.len() && starts.len() <= rank;
    ensure!(fits, "the starts, ends, axes and steps do not fit each other, or {}", x.ty());
    for (at, (axis, step)) in axes.into_iter().zip(steps).enumerate() {
        ensure!(step != 0, "a slice's step must not be zero");
        // No axis is as long as this.
        let (dim, step) = (x.dim(axis), step.clamp(-(1 << 48), 1 << 48));
        let (start, span) = if step > 0 {
            let [start, end] = [starts[at], ends[at]].map(|edge| match edge.as_int() {
                Some(0) => edge,
                Some(i64::MAX) => dim,
                Some(1..) => edge.min(dim),
                _ => edge.wrapped(dim).clamp(0, dim),
            });
            (start, end - start)
        } else {
            let start = starts[at].wrapped(dim).max(0).min(dim - 1);
            (start, start - ends[at].wrapped(dim).max(-1).min(dim - 1))
        };
        let len = if span.is(dim) { dim } else { span.max(0) };
        x = x.strided(axis, start, (len + (step.abs() - 1)) / step.abs(), step as isize);
    }
    Ok(x)
}

fn concat(s: NodeSite) -> Result<Term> {
    let mut parts = s.all_inputs();
    let axis = s.axis(parts[0], 1)?;
    if parts.iter().all(|&part| is_stored_channels_last(part)) {
        let axis = if axis == 1 { parts[0].axis(-1)? } else { axis.saturating_sub(1) };
        let parts = Vec::from_iter(parts.into_iter().map(channels_last));
        return Ok(channels_first(s.concat(&parts, axis)));
    }
    // PyTorch joins a tensor of any shape to an empty one.
    let is_empty = |part: &Term| part.known_shape().dim(axis) == Some(0);
    if !parts.iter().all(is_empty) {
        parts.retain(|part| !is_empty(part));
    }
    Ok(s.concat(&parts, axis))
}

fn split(s: NodeSite) -> Result<Vec<Term>> {
    let (x, count) = (s.input(0), s.node.outputs.len());
    let (axis, parts) = (s.axis(x, 0)?, count.max(1) as i64);
    let dim = x.dim(axis);
    let given = s.setting(1, "split")?.filter(|sizes| sizes.ty().element_count() != Some(0));
    let sizes = match given {
        Some(sizes) => {
            let sizes = sizes.expect(Shape::fixed(&[count]));
            Vec::from_iter((0..count).map(|part| sizes.element(part)))
        }
        None if s.has("num_outputs") => {
            let most = (dim + (parts - 1)) / parts;
            (0..parts).map(|part| (dim - most * part).clamp(0, most)).collect()
        }
        None => vec![dim / parts; count],
    };
    cut(x, axis, &sizes)
}

/// Neighbouring parts of these sizes, which must make up the whole.
pub fn cut<'a>(x: Term<'a>, axis: usize, sizes: &[Term<'a>]) -> Result<Vec<Term<'a>>> {
    let (mut start, mut parts) = (x.site.int(0), vec![]);
    for &size in sizes {
        parts.push(x.slice(axis, start, size));
        start = start + size;
    }
    start.eq(x.dim(axis)).require("the parts do not add up to the axis", &[start, x.shape()])?;
    Ok(parts)
}

fn pad(s: NodeSite) -> Result<Term> {
    let (mut x, rank) = (s.input(0), s.input(0).rank()?);
    s.promise_rank(rank);
    let axes = s.axes(3, rank)?.unwrap_or((0..rank).collect());
    let given = s.required(1, if s.has("paddings") { "paddings" } else { "pads" })?;
    let (given, mut widths) = (given.entries_of_len(2 * axes.len())?, vec![[s.int(0); 2]; rank]);
    let mut cuts = widths.clone();
    for (at, &axis) in axes.iter().enumerate() {
        let pair = [given[at], given[axes.len() + at]];
        (widths[axis], cuts[axis]) = (pair.map(|it| it.max(0)), pair.map(|it| (-it).max(0)));
    }
    let cropped = |x| {
        cuts.iter().enumerate().fold(x, |x, (axis, &[before, after])| {
            Term::slice(x, axis, before, x.dim(axis) - (before + after))
        })
    };
    let mode = s.word("mode", &["constant", "reflect", "edge", "wrap"])?;
    if mode == "constant" {
        let value = s.setting(2, "value")?.filter(|it| it.ty().element_count() != Some(0));
        let value = value.map_or(s.zero(x.dtype()), |it| it.reshape(&[]).cast(x.dtype()));
        if !is_stored_channels_last(x) {
            return x.pad(&widths, value).map(cropped);
        }
        widths[1..].rotate_left(1);
        return Ok(cropped(channels_first(channels_last(x).pad(&widths, value)?)));
    }
    x = cropped(x);
    for (axis, [before, after]) in widths.into_iter().enumerate() {
        let dim = x.dim(axis);
        let source = |places| match mode {
            "edge" => Term::clamp(places, 0, dim - 1),
            "wrap" => places.floor_mod(dim),
            _ => {
                let period = (2 * (dim - 1)).max(1);
                places.floor_mod(period).min(period - places.floor_mod(period))
            }
        };
        let [first, last] = [(-before, before), (dim, after)].map(|(start, len)| {
            (len.as_int() != Some(0)).then(|| x.gather(axis, source(s.iota(len) + start)))
        });
        x = s.concat(&Vec::from_iter([first, Some(x), last].into_iter().flatten()), axis);
    }
    Ok(x)
}
