//! Reading an image between its pixels, at places that are computed.

use anabranch_ir::{Indexing, Reduction};
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, ensure};

use super::resize::cubic;
use super::{NodeSite, Op, single, window};
use crate::import::{channels_first, channels_last};

pub const OPS: &[Op] = &[
    single("GridSample", grid_sample),
    single("AffineGrid", affine_grid),
    single("DeformConv", deformed),
    single("RoiAlign", align_regions),
];

/// A pixel along one axis, as a whole number, and its weight.
type Tap<'a> = [Term<'a>; 2];

fn linear_taps(place: Term<'_>) -> Vec<Tap<'_>> {
    let below = place.floor();
    vec![[below, 1 - (place - below)], [below + 1, place - below]]
}

/// What each combination of one tap along each spatial axis contributes. The channels of `image` are
/// last, and the taps have its batch axis first. Pixels outside it are zero.
fn contributions<'a>(image: Term<'a>, taps: &[Vec<Tap<'a>>]) -> Result<Vec<Term<'a>>> {
    let (s, dims) = (image.site, image.dims()?);
    let mut corners = vec![(s.int(0), s.flag(true), s.number(image.dtype(), 1.0))];
    for (along, &dim) in taps.iter().zip(&dims[1..]) {
        let extend = |&(position, is_inside, weight): &(Term<'a>, Term<'a>, Term<'a>)| {
            along.iter().map(move |&[pixel, share]| {
                let fits = pixel.ge(0) & pixel.lt(dim.cast(pixel.dtype()));
                (
                    position * dim + pixel.index(),
                    is_inside & fits,
                    weight * share.cast(image.dtype()),
                )
            })
        };
        corners = corners.iter().flat_map(extend).collect();
    }
    let rows = image.reshape(&[dims[0], s.product(&dims[1..=taps.len()]), dims[taps.len() + 1]]);
    let indexing = Indexing { axis: 1, batch_dims: 1, lenient: true };
    let term = |(position, is_inside, weight): (Term<'a>, Term<'a>, Term<'a>)| {
        let pixels = rows.gather_by(indexing, is_inside.select(position, s.int(-1)));
        Ok(pixels * weight.expand_to(pixels.rank()?))
    };
    corners.into_iter().map(term).collect()
}

fn sample<'a>(image: Term<'a>, taps: &[Vec<Tap<'a>>]) -> Result<Term<'a>> {
    contributions(image, taps).map(|all| all[1..].iter().fold(all[0], |sum, &term| sum + term))
}

fn grid_sample(s: NodeSite) -> Result<Term> {
    let (input, rank) = (s.input(0), s.input(0).rank()?);
    ensure!((3..=5).contains(&rank), Unimplemented, "GridSample takes 1 to 3 spatial axes");
    let grid = s.input(1).expect_rank(rank).widened();
    let image = channels_last(input).widened();
    let image = if image.dtype().is_float() { image } else { image.cast(DType::F64) };
    let mode = s.word("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let outside = s.word("padding_mode", &["zeros", "border", "reflection"])?;
    let margin = if s.attr_or("align_corners", false)? { 0.0 } else { 0.5 };
    let along = |axis: usize| {
        let last = (image.dim(axis) - 1).cast(grid.dtype());
        let extent = last + 2.0 * margin;
        let place = (grid.at(rank - 1, s.size(rank - 2 - axis)) + 1) / 2 * extent - margin;
        let moved_in = |place| match outside {
            "zeros" => place,
            "border" => Term::clamp(place, 0, last),
            _ => {
                let folded = (place + margin).floor_mod((2 * extent).max(1));
                (folded.min(2 * extent - folded) - margin).clamp(0, last)
            }
        };
        match mode {
            "nearest" => vec![[moved_in(place).round(), s.number(grid.dtype(), 1.0)]],
            "linear" | "bilinear" => linear_taps(moved_in(place)),
            _ => (-1..3)
                .map(|step: i64| place.floor() + step)
                .map(|pixel| [moved_in(pixel), cubic(pixel - place, -0.75)])
                .collect(),
        }
    };
    let taps = Vec::from_iter((1..rank - 1).map(along));
    Ok(channels_first(sample(image, &taps)?.cast(input.dtype())))
}

fn affine_grid(s: NodeSite) -> Result<Term> {
    let (theta, size) = (s.input(0).expect_rank(3), s.input(1).entries()?);
    ensure!(matches!(size.len(), 4 | 5), "the size must have 4 or 5 entries");
    let (sides, wide) = (&size[2..], theta.widened());
    let (rank, margin) = (sides.len(), f64::from(!s.attr_or("align_corners", false)?) / 2.0);
    let column = |at: usize| wide.at(2, s.size(at)).expand(&Vec::from_iter(1..=rank));
    let grid = sides.iter().enumerate().fold(column(rank), |grid, (axis, &side)| {
        let extent = ((side - 1).cast(wide.dtype()) + 2.0 * margin).max(1);
        let places = (s.iota_of(wide.dtype(), side) + margin) * 2 / extent - 1;
        grid + places.expand_to(rank - axis + 1) * column(rank - 1 - axis)
    });
    Ok(grid.cast(theta.dtype()))
}

/// A convolution in which each tap is moved by an offset of its own.
fn deformed(s: NodeSite) -> Result<Term> {
    let [x, weights, offsets] = s.inputs().map(|it| it.expect_rank(4).widened());
    let ([batch, channels, height, width], [outputs, ..]) =
        (x.dims_of_rank()?, weights.dims_of_rank::<4>()?);
    let motions = window::stated(s, &[weights.known_dim(2)?, weights.known_dim(3)?])?;
    let [groups, sets] =
        [s.attr_or("group", 1)?, s.attr_or("offset_group", 1)?].map(|it| s.size(it));
    let (rows, columns, stops) = (weights.dim(2), weights.dim(3), [offsets.dim(2), offsets.dim(3)]);
    let offsets = offsets.reshape(&[batch * sets, rows, columns, s.int(2), stops[0], stops[1]]);
    let along = |axis: usize| {
        let it = &motions[axis];
        let taps = (s.iota(weights.dim(2 + axis)) * s.size(it.dilation)).expand_to(4 - axis);
        let starts = (s.iota(stops[axis]) * s.size(it.stride) - it.padding[0]).expand_to(2 - axis);
        linear_taps((taps + starts).cast(x.dtype()) + offsets.at(3, s.size(axis)))
    };
    let image = channels_last(x.reshape(&[batch * sets, channels / sets, height, width]));
    let mut patches = sample(image, &[along(0), along(1)])?;
    if let Some(mask) = s.optional(4) {
        patches = patches * mask.widened().reshape(&patches.dims()?[..5]).expand(&[5]);
    }
    let terms = channels / groups * rows * columns;
    let patches = channels_first(patches).reshape(&[batch, groups, terms, stops[0] * stops[1]]);
    let y = weights.reshape(&[groups, outputs / groups, terms]).matmul(patches);
    let y = y.reshape(&[batch, outputs, stops[0], stops[1]]);
    Ok(s.optional(3).map_or(y, |bias| y + bias.widened().expand_to(3)).cast(s.input(0).dtype()))
}

/// Each region takes as many samples in a bin as the largest does, and ignores those it has not.
fn align_regions(s: NodeSite) -> Result<Term> {
    let (x, regions) =
        (channels_last(s.input(0).expect_rank(4)).widened(), s.input(1).expect_rank(2));
    let modes = ["half_pixel", "output_half_pixel"];
    let is_centred =
        s.node.opset >= 16 && s.word("coordinate_transformation_mode", &modes)? == modes[0];
    let corners =
        regions.widened() * s.attr_or("spatial_scale", 1.0)? - f64::from(is_centred) / 2.0;
    let (ratio, dtype) = (s.attr_or::<usize>("sampling_ratio", 0)?, x.dtype());
    let bins = [s.attr_or("output_height", 1)?, s.attr_or("output_width", 1)?].map(|it| s.size(it));
    let images = s.input(2).index();
    (images.ge(0) & images.lt(x.dim(0))).require("a batch index is out of range", &[images])?;
    // The axes are a batch of one, the region, the bins, and the samples in a bin.
    let [(down, is_row), (across, is_column)] = [0, 1].map(|axis: usize| {
        let [start, end] =
            [1, 3].map(|it| corners.at(1, s.size(it - axis)).expand(&[0]).expand_to(6));
        let bin =
            if is_centred { end - start } else { (end - start).max(1) } / bins[axis].cast(dtype);
        let count = if ratio > 0 { s.number(dtype, ratio as f64) } else { bin.ceil() };
        let samples =
            s.iota_of(dtype, count.reduce_all(Reduction::Max).max(1).index()).expand_to(2 - axis);
        let steps =
            s.iota_of(dtype, bins[axis]).expand_to(4 - axis) + (samples + 0.5) / count.max(1);
        let (place, len) = (start + steps * bin, x.dim(1 + axis).cast(dtype));
        let (is_taken, is_near) = (samples.lt(count), place.ge(-1) & place.le(len));
        let taps = linear_taps(place.clamp(0, len - 1)).into_iter();
        let taps =
            taps.map(|[pixel, weight]| [pixel.min(len - 1), weight.only_where(is_near & is_taken)]);
        (Vec::from_iter(taps), is_taken)
    });
    // The images lie one below the other.
    let top = (images * x.dim(1)).cast(dtype).expand(&[0]).expand_to(6);
    let down = Vec::from_iter(down.into_iter().map(|[pixel, weight]| [pixel + top, weight]));
    let image = x.reshape(&[s.int(1), x.dim(0) * x.dim(1), x.dim(2), x.dim(3)]);
    let (terms, is_taken) = (contributions(image, &[down, across])?, is_row & is_column);
    let is_taken = is_taken.expand(&Vec::from_iter(0..6 - is_taken.rank()?)).expand(&[6]);
    let count = is_taken.cast(dtype).sum(&[4, 5]);
    let pooled = if s.word("mode", &["avg", "max"])? == "avg" {
        (terms[0] + terms[1] + terms[2] + terms[3]).sum(&[4, 5]) / count.max(1)
    } else {
        let best = terms[0].max(terms[1]).max(terms[2]).max(terms[3]);
        let best = (!is_taken).select(f64::NEG_INFINITY, best).reduce(Reduction::Max, &[4, 5]);
        best.only_where(count.gt(0))
    };
    Ok(channels_first(pooled.squeeze(&[0]).cast(s.input(0).dtype())))
}
