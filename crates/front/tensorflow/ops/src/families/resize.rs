//! Resampling images.

use anabranch_library::resample::{Alignment, Method, lerp, resample};
use anabranch_tensor::{DType, Result, bail};

use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("ResizeBilinear", |s| resize(s, s.input(0).cast(DType::F32), Method::Linear)),
    single("ResizeBicubic", |s| resize(s, s.input(0).cast(DType::F32), Method::Cubic)),
    single("ResizeArea", |s| resize(s, s.input(0).cast(DType::F32), Method::Area)),
    single("ResizeNearestNeighbor", |s| resize(s, s.input(0), Method::Nearest)),
    single("ResizeBilinearGrad", |s| {
        Ok(resize_grad(s, s.input(1).dims_of_rank()?, Method::Linear)?.cast(s.attr("T")?))
    }),
    single("ResizeBicubicGrad", |s| {
        Ok(resize_grad(s, s.input(1).dims_of_rank()?, Method::Cubic)?.cast(s.attr("T")?))
    }),
    single("ResizeNearestNeighborGrad", |s| {
        let ([batch, _, _, channels], size) =
            (s.input(0).dims_of_rank()?, s.input(1).entries_of_len(2)?);
        resize_grad(s, [batch, size[0], size[1], channels], Method::Nearest)
    }),
    single("CropAndResize", |s| {
        let [image, boxes, owners, size] = s.inputs();
        crop_and_resize(s, image.cast(DType::F32), boxes, owners, &size.entries_of_len(2)?)
    }),
    single("CropAndResizeGradImage", |s| {
        let [dy, boxes, owners, shape] = s.inputs();
        let (image, dims) =
            (s.zeros(DType::F32, &shape.entries_of_len(4)?), dy.dims_of_rank::<4>()?);
        Ok(image
            .pull_back(dy, &|image| crop_and_resize(s, image, boxes, owners, &dims[1..3]))?
            .cast(s.attr("T")?))
    }),
    single("CropAndResizeGradBoxes", |s| {
        let ([dy, image, boxes, owners], dims) = (s.inputs(), s.input(0).dims_of_rank::<4>()?);
        boxes.pull_back(dy, &|boxes| {
            crop_and_resize(s, image.cast(DType::F32), boxes, owners, &dims[1..3])
        })
    }),
];

fn resize<'a>(s: NodeSite<'a>, x: Term<'a>, method: Method) -> Result<Term<'a>> {
    resize_to(s, x, &s.input(1).entries_of_len(2)?, method)
}

fn resize_to<'a>(
    s: NodeSite<'a>,
    x: Term<'a>,
    size: &[Term<'a>],
    method: Method,
) -> Result<Term<'a>> {
    let alignment = match (s.attr("align_corners")?, s.attr_or("half_pixel_centers", false)?) {
        (false, false) => Alignment::FirstPixels,
        (true, false) => Alignment::Corners,
        (false, true) => Alignment::Edges,
        (true, true) => bail!("align_corners and half_pixel_centers exclude each other"),
    };
    (size[0].gt(0) & size[1].gt(0)).require("an image's new size must be positive", size)?;
    let taller = resample(x.expect_rank(4), 1, size[0], method, alignment)?;
    resample(taller, 2, size[1], method, alignment)
}

fn resize_grad<'a>(s: NodeSite<'a>, dims: [Term<'a>; 4], method: Method) -> Result<Term<'a>> {
    let (dy, [_, height, width, _]) = (s.input(0), s.input(0).dims_of_rank()?);
    s.zeros(dy.dtype(), &dims).pull_back(dy, &|x| resize_to(s, x, &[height, width], method))
}

/// Each box gives its corners as fractions of the image that `owners` names for it.
fn crop_and_resize<'a>(
    s: NodeSite<'a>,
    image: Term<'a>,
    boxes: Term<'a>,
    owners: Term<'a>,
    size: &[Term<'a>],
) -> Result<Term<'a>> {
    let [batch, height, width, channels] = image.dims_of_rank()?;
    let boxes = boxes.expect(anabranch_tensor::Shape::from_iter([None, Some(4)]));
    let owners = owners.expect_rank(1).index();
    let valid = (owners.ge(0) & owners.lt(batch)).all() & size[0].gt(0) & size[1].gt(0);
    valid.require(
        "a box's image is out of range, or the crop is empty",
        &[owners, s.vector(size)],
    )?;
    boxes.abs().lt(f64::INFINITY).require("a box is not finite", &[boxes])?;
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
