//! Resizing, one axis at a time: each output pixel is a blend of gathered pixels.

use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Shape, bail};

use super::{NodeSite, Op, single};
use crate::import::{channels_first, channels_last, is_stored_channels_last};

pub const OPS: &[Op] = &[single("Resize", resize), single("Upsample", resize)];

const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// What becomes of one axis. Positions are float32, as ties between pixels depend on that.
struct Axis<'a> {
    axis: usize,
    /// The number of output pixels.
    len: Term<'a>,
    scale: Term<'a>,
    /// The part of the input that is taken, from 0 to 1.
    crop: Option<[Term<'a>; 2]>,
}

fn real(x: Term) -> Term {
    x.cast(DType::F32)
}

fn resize(s: NodeSite) -> Result<Term> {
    let (input, rank) = (s.input(0), s.input(0).rank()?);
    s.promise_rank(rank);
    let mode = s.word("mode", &["nearest", "linear", "cubic", "bilinear"])?;
    let transform = match s.node.opset {
        ..11 => "asymmetric",
        _ => s.word("coordinate_transformation_mode", TRANSFORMS)?,
    };
    let is_turned = is_stored_channels_last(input);
    let mut x = if is_turned { channels_last(input) } else { input };
    if mode != "nearest" && x.dtype() != DType::F64 {
        x = real(x);
    }
    let mut is_inside = s.flag(true);
    for mut it in axes(s, transform == "tf_crop_and_resize")? {
        if is_turned {
            it.axis = if it.axis == 1 { rank - 1 } else { it.axis.saturating_sub(1) };
        }
        let dim = x.dim(it.axis);
        if it.crop.is_none() && it.scale.eq(1).as_flag() == Some(true) {
            continue;
        }
        let places = places(&it, dim, transform);
        if it.crop.is_some() {
            is_inside =
                is_inside & (places.ge(0) & places.le(real(dim - 1))).expand_to(rank - it.axis);
        }
        x = match mode {
            "nearest" => x.gather(it.axis, nearest(s, places, it.scale)?.index().clamp(0, dim - 1)),
            _ => blend(s, x, &it, places, mode == "cubic")?,
        };
    }
    let x = is_inside.select(x, s.number(x.dtype(), s.attr_or("extrapolation_value", 0.0)?));
    let is_rounded = input.dtype().is_integer() && x.dtype().is_float();
    let x = if is_rounded { x.round() } else { x }.cast(input.dtype());
    Ok(if is_turned { channels_first(x) } else { x })
}

fn axes(s: NodeSite, crops: bool) -> Result<Vec<Axis>> {
    let (x, rank) = (s.input(0), s.input(0).rank()?);
    let axes = s.axes(usize::MAX, rank)?.unwrap_or((0..rank).collect());
    let given = |term: Option<Term<'_>>| term.map(|it| it.flatten().known_dim(0)).transpose();
    let scales = s.setting(if s.node.opset < 11 { 1 } else { 2 }, "scales")?;
    let (lens, scales) = if given(s.optional(3))?.is_some_and(|count| count > 0) {
        let mut lens = s.input(3).entries_of_len(axes.len())?;
        let mut scales = Vec::from_iter(
            lens.iter().zip(&axes).map(|(&len, &axis)| real(len) / real(x.dim(axis))),
        );
        let policy =
            s.word("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
        let common = scales
            .iter()
            .copied()
            .reduce(|a, b| if policy == "not_larger" { a.min(b) } else { a.max(b) });
        if let Some(scale) = common.filter(|_| policy != "stretch") {
            scales.fill(scale);
            lens = axes
                .iter()
                .map(|&axis| (real(x.dim(axis)) * scale + 0.5).floor().index())
                .collect();
        }
        (lens, scales)
    } else if let Some(scales) = scales.filter(|it| it.ty().element_count() != Some(0)) {
        let scales = scales.expect(Shape::fixed(&[axes.len()]));
        scales.gt(0).require("a scale must be positive", &[scales])?;
        let scales = Vec::from_iter((0..axes.len()).map(|at| scales.element(at)));
        let len = |(&scale, &axis)| match Term::eq(scale, 1).as_flag() {
            Some(true) => x.dim(axis),
            _ => (real(x.dim(axis)) * scale).floor().index(),
        };
        (scales.iter().zip(&axes).map(len).collect(), scales)
    } else {
        bail!("either scales or sizes must be given")
    };
    let crop = |at: usize| [at, axes.len() + at].map(|end| real(s.input(1).element(end)));
    let plan = |(at, &axis)| Axis {
        axis,
        len: lens[at],
        scale: scales[at],
        crop: crops.then(|| crop(at)),
    };
    Ok(axes.iter().enumerate().map(plan).collect())
}

/// Where each output pixel lies among the `dim` of the input.
fn places<'a>(it: &Axis<'a>, dim: Term<'a>, transform: &str) -> Term<'a> {
    let (steps, len, dim) = (dim.site.iota_of(DType::F32, it.len), real(it.len), real(dim));
    let (centred, is_long) = ((steps + 0.5) / it.scale - 0.5, len.gt(1));
    match (transform, it.crop) {
        (_, Some([start, end])) => is_long.select(
            start * (dim - 1) + steps * (end - start) * (dim - 1) / (len - 1).max(1),
            0.5 * (start + end) * (dim - 1),
        ),
        ("half_pixel_symmetric", _) => dim / 2 * (1 - len / (it.scale * dim)) + centred,
        ("pytorch_half_pixel", _) => centred.only_where(is_long),
        ("align_corners", _) => steps * (dim - 1) / (len - 1).max(1),
        ("asymmetric", _) => steps / it.scale,
        ("tf_half_pixel_for_nn", _) => (steps + 0.5) / it.scale,
        _ => centred,
    }
}

fn nearest<'a>(s: NodeSite<'a>, places: Term<'a>, scale: Term<'a>) -> Result<Term<'a>> {
    if s.node.opset < 11 {
        return Ok(scale.lt(1).select(places.ceil(), places.floor()));
    }
    let modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    Ok(match s.word("nearest_mode", &modes)? {
        "round_prefer_floor" => (places - 0.5).ceil(),
        "round_prefer_ceil" => (places + 0.5).floor(),
        "floor" => places.floor(),
        _ => places.ceil(),
    })
}

/// Keys' cubic with the parameter `a`, at these distances.
pub fn cubic(distance: Term, a: f64) -> Term {
    let d = distance.abs();
    let near = ((a + 2.0) * d - (a + 3.0)) * d * d + 1;
    let far = ((a * d - 5.0 * a) * d + 8.0 * a) * d - 4.0 * a;
    d.le(1).select(near, far.only_where(d.lt(2)))
}

fn blend<'a>(
    s: NodeSite<'a>,
    x: Term<'a>,
    it: &Axis<'a>,
    places: Term<'a>,
    is_cubic: bool,
) -> Result<Term<'a>> {
    let (dim, later) = (x.dim(it.axis), x.rank()? - it.axis);
    // Against aliasing, the filter is as much wider as the image is smaller.
    let squeeze =
        if s.attr_or("antialias", false)? { it.scale.min(1) } else { s.number(DType::F32, 1.0) };
    let reach = ((1 + i64::from(is_cubic)) / squeeze).ceil().index();
    let taps = (s.iota(2 * reach) + 1 - reach).expand(&[1]) + places.floor().index();
    let distances = (real(taps) - places) * squeeze;
    let mut weights = match is_cubic {
        true => cubic(distances, s.attr_or("cubic_coeff_a", -0.75)?),
        false => (1 - distances.abs()).max(0),
    };
    if s.attr_or("exclude_outside", false)? {
        weights = weights.only_where(taps.ge(0) & taps.lt(dim));
    }
    let weights = (weights / weights.sum(&[0])).cast(x.dtype()).expand_to(later + 1);
    let taps = taps.clamp(0, dim - 1);
    let Some(reach @ ..=2) = reach.as_int() else {
        return Ok((x.gather(it.axis, taps) * weights).sum(&[it.axis]));
    };
    let term = |tap| x.gather(it.axis, taps.at(0, s.int(tap))) * weights.at(0, s.int(tap));
    Ok((1..2 * reach).fold(term(0), |sum, tap| sum + term(tap)))
}
