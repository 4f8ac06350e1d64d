//! Resampling images: each output pixel is a blend of gathered pixels.

use anabranch_tensor::{DType, Result, bail, ensure};

use crate::formula::{Site, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("ResizeBilinear", |s| resize(s, s.input(0).cast(DType::F32), bilinear)),
    single("ResizeBicubic", |s| resize(s, s.input(0).cast(DType::F32), bicubic)),
    single("ResizeArea", |s| resize(s, s.input(0).cast(DType::F32), area)),
    single("ResizeNearestNeighbor", |s| resize(s, s.input(0), nearest)),
    single("ResizeBilinearGrad", |s| {
        Ok(resize_grad(s, s.input(1).dims_of_rank()?, bilinear)?.cast(s.attr("T")?))
    }),
    single("ResizeBicubicGrad", |s| {
        Ok(resize_grad(s, s.input(1).dims_of_rank()?, bicubic)?.cast(s.attr("T")?))
    }),
    single("ResizeNearestNeighborGrad", |s| {
        let ([batch, _, _, channels], size) =
            (s.input(0).dims_of_rank()?, s.input(1).entries_of_len(2)?);
        resize_grad(s, [batch, size[0], size[1], channels], nearest)
    }),
    single("CropAndResize", |s| {
        let [image, boxes, owners, size] = s.inputs();
        crop_and_resize(image.cast(DType::F32), boxes, owners, &size.entries_of_len(2)?)
    }),
    single("CropAndResizeGradImage", |s| {
        let [dy, boxes, owners, shape] = s.inputs();
        let (image, dims) =
            (s.zeros(DType::F32, &shape.entries_of_len(4)?), dy.dims_of_rank::<4>()?);
        Ok(image
            .pull_back(dy, &|image| crop_and_resize(image, boxes, owners, &dims[1..3]))?
            .cast(s.attr("T")?))
    }),
    single("CropAndResizeGradBoxes", |s| {
        let ([dy, image, boxes, owners], dims) = (s.inputs(), s.input(0).dims_of_rank::<4>()?);
        boxes.pull_back(dy, &|boxes| {
            crop_and_resize(image.cast(DType::F32), boxes, owners, &dims[1..3])
        })
    }),
];

/// How the pixels along one axis of the output map onto the input.
struct Axis<'a> {
    axis: usize,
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
        weights.expand_to(4 - self.axis)
    }
}

type Method = for<'a> fn(Term<'a>, &Axis<'a>) -> Term<'a>;

fn nearest<'a>(x: Term<'a>, axis: &Axis<'a>) -> Term<'a> {
    let at = if axis.half_pixel { axis.steps + 0.5 } else { axis.steps } * axis.scale;
    axis.pixels(x, if axis.align_corners { at + 0.5 } else { at }.floor())
}

fn lerp<'a>(from: Term<'a>, to: Term<'a>, share: Term<'a>) -> Term<'a> {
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
    (axis.pixels(x, positions) * covered.expand_to(5 - axis.axis)).sum(&[axis.axis + 1])
}

fn resize<'a>(s: Site<'a>, x: Term<'a>, method: Method) -> Result<Term<'a>> {
    resize_to(x, &s.input(1).entries_of_len(2)?, method)
}

fn resize_to<'a>(x: Term<'a>, size: &[Term<'a>], method: Method) -> Result<Term<'a>> {
    let (s, x) = (x.site, x.expect_rank(4));
    let (align_corners, half_pixel) =
        (s.attr("align_corners")?, s.attr_or("half_pixel_centers", false)?);
    ensure!(
        !(align_corners && half_pixel),
        "align_corners and half_pixel_centers exclude each other"
    );
    (size[0].gt(0) & size[1].gt(0)).require("an image's new size must be positive", size)?;
    Ok([1, 2].into_iter().fold(x, |x, axis| {
        let (len, new) = (x.dim(axis), size[axis - 1]);
        let shrink = (s.flag(align_corners) & new.gt(1)).index();
        let scale = (len - shrink).cast(DType::F32) / (new - shrink).cast(DType::F32);
        method(
            x,
            &Axis {
                axis,
                len,
                steps: s.iota(new).cast(DType::F32),
                scale,
                align_corners,
                half_pixel,
            },
        )
    }))
}

fn resize_grad<'a>(s: Site<'a>, dims: [Term<'a>; 4], method: Method) -> Result<Term<'a>> {
    let (dy, [_, height, width, _]) = (s.input(0), s.input(0).dims_of_rank()?);
    s.zeros(dy.dtype(), &dims).pull_back(dy, &|x| resize_to(x, &[height, width], method))
}

/// Each box gives its corners as fractions of the image that `owners` names for it.
fn crop_and_resize<'a>(
    image: Term<'a>,
    boxes: Term<'a>,
    owners: Term<'a>,
    size: &[Term<'a>],
) -> Result<Term<'a>> {
    let (s, [batch, height, width, channels]) = (image.site, image.dims_of_rank()?);
    let boxes = boxes.expect(anabranch_tensor::Shape::from_iter([None, Some(4)]));
    let owners = owners.expect_rank(1).index();
    let valid = (owners.ge(0) & owners.lt(batch)).all() & size[0].gt(0) & size[1].gt(0);
    valid.require(
        "a box's image is out of range, or the crop is empty",
        &[owners, s.vector(size)],
    )?;
    let [y1, x1, y2, x2] = boxes.parts(1);
    let samples = |from: Term<'a>, to: Term<'a>, len: Term<'a>, count: Term<'a>| {
        let (last, steps) = ((len - 1).cast(DType::F32), s.iota(count).cast(DType::F32));
        let spaced =
            from * last + steps * ((to - from) * last / (count - 1).max(1).cast(DType::F32));
        let at = count.gt(1).select(spaced, 0.5 * (from + to) * last);
        let inside = at.ge(0) & at.le(last);
        [at.only_where(inside), inside]
    };
    let [y, y_inside] = samples(y1, y2, height, size[0]).map(|term| term.expand(&[2]));
    let [x, x_inside] = samples(x1, x2, width, size[1]).map(|term| term.expand(&[1]));
    let (pixels, first_row) =
        (image.reshape(&[batch * height * width, channels]), (owners * height).expand_to(3));
    let pixel =
        |y: Term<'a>, x: Term<'a>| pixels.gather(0, (first_row + y.index()) * width + x.index());
    let share = |at: Term<'a>| (at - at.floor()).expand(&[3]);
    let row = |y| lerp(pixel(y, x.floor()), pixel(y, x.ceil()), share(x));
    let sampled = match s.attr("method")? {
        "bilinear" => lerp(row(y.floor()), row(y.ceil()), share(y)),
        "nearest" => pixel((y + 0.5).floor(), (x + 0.5).floor()),
        other => bail!("there is no sampling method '{other}'"),
    };
    let outside = s.number(DType::F32, s.attr_or("extrapolation_value", 0f32)?.into());
    Ok((y_inside & x_inside).expand(&[3]).select(sampled, outside))
}
