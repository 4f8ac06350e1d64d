//! Resampling along an axis: each output pixel is a blend of gathered pixels.

use anabranch_tensor::{DType, Result};

use crate::formula::Term;

/// All but `Nearest` take float32.
#[derive(Clone, Copy)]
pub enum Method {
    Nearest,
    Linear,
    Cubic,
    Area,
}

/// Which points of the input and of the output coincide.
#[derive(Clone, Copy, PartialEq)]
pub enum Alignment {
    FirstPixels,
    /// The centres of the first pixels, and those of the last.
    Corners,
    /// The outer edges of the first pixels, and those of the last.
    Edges,
}

/// `x` with `new` pixels along `axis`.
pub fn resample<'a>(
    x: Term<'a>,
    axis: usize,
    new: Term<'a>,
    method: Method,
    alignment: Alignment,
) -> Result<Term<'a>> {
    let (site, len, align_corners) = (x.site, x.dim(axis), alignment == Alignment::Corners);
    let shrink = (site.flag(align_corners) & new.gt(1)).index();
    let axis = &Axis {
        axis,
        later: x.rank()?.saturating_sub(axis + 1),
        len,
        steps: site.iota(new).cast(DType::F32),
        scale: (len - shrink).cast(DType::F32) / (new - shrink).cast(DType::F32),
        align_corners,
        half_pixel: alignment == Alignment::Edges,
    };
    Ok(match method {
        Method::Nearest => nearest(x, axis),
        Method::Linear => bilinear(x, axis),
        Method::Cubic => bicubic(x, axis),
        Method::Area => area(x, axis),
    })
}

/// How the pixels along one axis of the output map onto the input.
struct Axis<'a> {
    axis: usize,
    /// How many axes follow it.
    later: usize,
    /// The number of input pixels.
    len: Term<'a>,
    /// 0, 1, ... for each output pixel, as float32.
    steps: Term<'a>,
    scale: Term<'a>,
    align_corners: bool,
    half_pixel: bool,
}

impl<'a> Axis<'a> {
    /// Where each output pixel is sampled.
    fn centres(&self) -> Term<'a> {
        if self.half_pixel {
            (self.steps + 0.5) * self.scale - 0.5
        } else {
            self.steps * self.scale
        }
    }

    /// The pixels at these whole positions, or at the nearest edge.
    fn pixels(&self, x: Term<'a>, positions: Term<'a>) -> Term<'a> {
        x.gather(self.axis, positions.index().clamp(0, self.len - 1))
    }

    /// A weight for each output pixel, shaped to broadcast against the image.
    fn weights(&self, weights: Term<'a>) -> Term<'a> {
        weights.expand_to(self.later + 1)
    }
}

fn nearest<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let at = if axis.half_pixel { axis.steps + 0.5 } else { axis.steps } * axis.scale;
    axis.pixels(x, if axis.align_corners { at + 0.5 } else { at }.floor())
}

pub fn lerp<'a>(from: Term<'a>, to: Term<'a>, share: Term<'a>) -> Term<'a> {
    from + (to - from) * share
}

fn bilinear<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let at = axis.centres();
    lerp(axis.pixels(x, at.floor()), axis.pixels(x, at.ceil()), axis.weights(at - at.floor()))
}

/// Keys' cubic, at the 1024 fractions of a pixel for which TensorFlow has a table.
fn bicubic<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let (at, a) = (axis.centres(), if axis.half_pixel { -0.5 } else { -0.75 });
    let fraction = ((at - at.floor()) * 1024).round() / 1024;
    let near = |d: Term<'a>| ((a + 2.0) * d - (a + 3.0)) * d * d + 1;
    let far = |d: Term<'a>| ((a * d - 5.0 * a) * d + 8.0 * a) * d - 4.0 * a;
    let mut weights = [far(fraction + 1), near(fraction), near(1 - fraction), far(2 - fraction)];
    let positions = [-1, 0, 1, 2].map(|step| at.floor() + step);
    if axis.half_pixel {
        let inside = positions.map(|position| position.ge(0) & position.index().lt(axis.len));
        let kept = [0, 1, 2, 3].map(|tap| weights[tap].only_where(inside[tap]));
        weights = kept.map(|weight| weight / (kept[0] + kept[1] + kept[2] + kept[3]));
    }
    let term = |tap: usize| axis.pixels(x, positions[tap]) * axis.weights(weights[tap]);
    term(0) + term(1) + term(2) + term(3)
}

/// Each input pixel counts by how much of it an output pixel covers.
fn area<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let (s, start) = (x.site, (axis.steps * axis.scale).expand(&[1]));
    let end = ((axis.steps + 1) * axis.scale).expand(&[1]);
    let positions = start.floor() + s.iota(axis.scale.ceil().index() + 1).cast(DType::F32);
    let covered = (end.min(positions + 1) - start.max(positions)).max(0) / axis.scale;
    let covered = covered.expand_to(axis.later + 2);
    (axis.pixels(x, positions) * covered).only_where(covered.gt(0)).sum(&[axis.axis + 1])
}
