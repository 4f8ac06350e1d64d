//! Resampling images through a filter, or along a projective map.

use std::f64::consts::PI;

use anabranch_ir::Unary;
use anabranch_tensor::{DType, Result, Shape, bail};

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("ScaleAndTranslate", |s| {
        scale_and_translate(s, s.input(0).cast(DType::F32), &s.input(1).entries_of_len(2)?)
    }),
    single("ScaleAndTranslateGrad", |s| {
        let (dy, dims) = (s.input(0), s.input(0).dims_of_rank::<4>()?);
        s.input(1).zeros_like().pull_back(dy, &|x| scale_and_translate(s, x, &dims[1..3]))
    }),
    single("ImageProjectiveTransformV2", |s| project(s, s.zero(DType::F32))),
    single("ImageProjectiveTransformV3", |s| project(s, s.input(3).expect_rank(0))),
];

/// A filter's radius, and its weight at a distance within that.
type Filter = (f64, for<'a> fn(Term<'a>) -> Term<'a>);

fn filter(name: &str) -> Result<Filter> {
    fn lanczos(d: Term, radius: f64) -> Term {
        let sin = |x: f64| (d * x).unary(Unary::Sin);
        d.le(1e-3).select(1, radius * sin(PI) * sin(PI / radius) / (PI * PI * d * d))
    }
    Ok(match name {
        "lanczos1" => (1.0, |d| lanczos(d, 1.0)),
        "lanczos3" => (3.0, |d| lanczos(d, 3.0)),
        "lanczos5" => (5.0, |d| lanczos(d, 5.0)),
        "gaussian" => (1.5, |d| (-2 * d * d).exp()),
        "box" => (1.0, |d| d.eq(0.5).select(0.5, d.lt(0.5).cast(DType::F32))),
        "triangle" => (1.0, |d| 1 - d),
        "keyscubic" => (2.0, |d| {
            d.ge(1).select(((2.5 - 0.5 * d) * d - 4) * d + 2, (1.5 * d - 2.5) * d * d + 1)
        }),
        "mitchellcubic" => (2.0, |d| {
            let far = ((2 - 7.0 / 18.0 * d) * d - 10.0 / 3.0) * d + 16.0 / 9.0;
            d.ge(1).select(far, (7.0 / 6.0 * d - 2) * d * d + 8.0 / 9.0)
        }),
        other => bail!("there is no filter '{other}'"),
    })
}

/// The node's inputs 2 and 3 give the scale and the translation of each axis.
fn scale_and_translate<'a>(s: NodeSite<'a>, x: Term<'a>, size: &[Term<'a>]) -> Result<Term<'a>> {
    let mut x = x.expect_rank(4);
    let ((radius, weight), antialias) = (filter(s.attr("kernel_type")?)?, s.attr("antialias")?);
    let [scales, shifts] = [2, 3].map(|i| s.input(i).expect(Shape::fixed(&[2])).stop_gradient());
    (scales.gt(0) & s.vector(size).gt(0))
        .require("scales and sizes must be positive", &[scales])?;
    for axis in [1, 2] {
        let (step, len) = (1 / scales.element(axis - 1), x.dim(axis));
        let (stretch, end) =
            (if antialias { step.max(1) } else { step.zeros_like() + 1 }, len.cast(DType::F32));
        let centres = s.iota(size[axis - 1]).cast(DType::F32).expand(&[1]) + 0.5;
        let centres = centres * step - step * shifts.element(axis - 1);
        let taps = ((radius * stretch).ceil() * 2 + 1).min(end).index();
        let first = (centres - radius * stretch - 0.5).ceil().clamp(0, end - 1);
        let positions = first + s.iota(taps).cast(DType::F32);
        let distances = ((positions + 0.5 - centres) / stretch).abs();
        let counts = distances.lt(radius) & positions.lt(end) & centres.ge(0) & centres.le(end);
        let weights = weight(distances).only_where(counts);
        let totals = weights.sum(&[1]).expand(&[1]);
        let weights =
            (weights / totals).only_where(totals.abs().ge(1e3 * f64::from(f32::MIN_POSITIVE)));
        let pixels = x.gather(axis, positions.index().min(len - 1));
        x = (pixels * weights.expand_to(5 - axis)).sum(&[axis + 1]);
    }
    Ok(x)
}

/// As in TensorFlow, the derivative is the inverse map of the cotangent, which is an approximation.
fn project<'a>(s: NodeSite<'a>, fill: Term<'a>) -> Result<Term<'a>> {
    let (image, [batch, height, width, _]) = (s.input(0), s.input(0).dims_of_rank()?);
    let maps = s.input(1).expect(Shape::from_iter([None, Some(8)]));
    let size = s.input(2).entries_of_len(2)?;
    let fits = (maps.dim(0).eq(1) | maps.dim(0).eq(batch)) & size[0].gt(0) & size[1].gt(0);
    fits.require("there must be one transform, or one for each image, and a positive size", &[])?;
    let warped = warp(s, image, maps, [size[0], size[1]], fill)?;
    if !image.dtype().is_float() {
        return Ok(warped);
    }
    Ok(warped.with_gradient(&[image], |dy| {
        vec![s.attempt(|| {
            let (count, one) = (maps.dim(0), s.number(DType::F32, 1.0));
            let matrices = maps.pad(&[[s.int(0); 2], [s.int(0), s.int(1)]], one)?;
            let inverses =
                s.apply("MatrixInverse", &[], &[matrices.reshape(&[count, s.int(3), s.int(3)])]);
            let inverses = inverses.reshape(&[count, s.int(9)]);
            let maps = inverses.slice(1, 0, s.int(8)) / inverses.slice(1, 8, s.int(1));
            warp(s, dy, maps, [height, width], fill)
        })]
    }))
}

/// Each row of `maps` takes a pixel of the output to where it is sampled.
fn warp<'a>(
    s: NodeSite<'a>,
    image: Term<'a>,
    maps: Term<'a>,
    size: [Term<'a>; 2],
    fill: Term<'a>,
) -> Result<Term<'a>> {
    let [batch, height, width, channels] = image.dims_of_rank()?;
    let m = maps.broadcast(&[batch, s.int(8)]).expand(&[2]).parts::<8>(1);
    let (y, x) = (s.iota(size[0]).cast(DType::F32).expand(&[1]), s.iota(size[1]).cast(DType::F32));
    let (depth, mode) = (m[6] * x + m[7] * y + 1, s.attr("fill_mode")?);
    let across = folded((m[0] * x + m[1] * y + m[2]) / depth, width, mode)?;
    let down = folded((m[3] * x + m[4] * y + m[5]) / depth, height, mode)?;
    let (pixels, first_row) =
        (image.reshape(&[batch * height * width, channels]), (s.iota(batch) * height).expand_to(3));
    let fill = fill.cast(image.dtype());
    let pixel = |y: Term<'a>, x: Term<'a>| {
        // Before the cast, which would make zero of a NaN.
        let (is_past_start, y, x) = (y.ge(0) & x.ge(0), y.index(), x.index());
        let inside = is_past_start & y.lt(height) & x.lt(width);
        let position = ((first_row + y) * width + x).only_where(inside);
        inside.expand(&[3]).select(pixels.gather_by(super::segment::LENIENT, position), fill)
    };
    let sampled = match s.attr("interpolation")? {
        "NEAREST" => {
            let round = |at: Term<'a>| at.sign() * (at.abs() + 0.5).floor();
            pixel(round(down), round(across))
        }
        "BILINEAR" => {
            let blend = |at: Term<'a>, read: &dyn Fn(Term<'a>) -> Term<'a>| {
                let (low, share) = (at.floor(), (at - at.floor()).expand(&[3]));
                (1 - share) * read(low) + share * read(low + 1)
            };
            blend(down, &|y| blend(across, &|x| pixel(y, x).cast(DType::F32))).cast(image.dtype())
        }
        other => bail!("there is no interpolation '{other}'"),
    };
    Ok(depth.eq(0).expand(&[3]).select(fill, sampled))
}

/// Brings a coordinate back among `len` pixels, unless the mode is to fill what lies outside.
fn folded<'a>(at: Term<'a>, len: Term<'a>, mode: &str) -> Result<Term<'a>> {
    let len = len.cast(DType::F32);
    let inside = match mode {
        "CONSTANT" => return Ok(at),
        "NEAREST" => at,
        "REFLECT" => {
            let at = at.floor_mod(2 * len);
            at.ge(len).select(2 * len - at - 1, at)
        }
        "WRAP" => {
            let turns = (at.abs() / (len - 1).max(1)).floor();
            at.lt(0).select(at + len * (turns + 1), at.gt(len - 1).select(at - len * turns, at))
        }
        other => bail!("there is no fill mode '{other}'"),
    };
    Ok(inside.clamp(0, len - 1))
}
