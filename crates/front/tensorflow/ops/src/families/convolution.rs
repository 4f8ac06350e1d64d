//! Convolutions in one to three dimensions, their gradients, and other sliding windows with weights.

use anabranch_ir::Prim;
use anabranch_library::windows::{self, Slide, planar};
use anabranch_tensor::{Result, ensure};

use super::activation::channel_axis;
use super::joining::mirror_pad;
use super::window::slides;
use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("Conv2D", |s| convolve(s, s.input(0), s.input(1).expect_rank(4))),
    single("Conv2DBackpropInput", |s| image_grad(s, s.input(0), s.input(1))),
    single("Conv2DBackpropFilter", |s| filter_grad(s, s.input(1))),
    single("DepthwiseConv2dNative", |s| depthwise(s, s.input(0), s.input(1))),
    single("DepthwiseConv2dNativeBackpropInput", |s| {
        image_grad(s, s.input(0), grouped(s.input(1))?)
    }),
    single("DepthwiseConv2dNativeBackpropFilter", |s| {
        let dims = s.input(1).entries_of_len(4)?;
        let as_groups = s.vector(&[dims[0], dims[1], s.int(1), dims[2] * dims[3]]);
        Ok(filter_grad(s, as_groups)?.reshape(&dims))
    }),
    single("Conv3D", |s| convolve(s, s.input(0), s.input(1).expect_rank(5))),
    single("Conv3DBackpropInput", |s| volume_grad(s, s.input(0).shape())),
    single("Conv3DBackpropInputV2", |s| volume_grad(s, s.input(0))),
    single("Conv3DBackpropFilter", |s| volume_filter_grad(s, s.input(1).shape())),
    single("Conv3DBackpropFilterV2", |s| volume_filter_grad(s, s.input(1))),
    single("Conv", any_batch),
    single("FusedPadConv2D", |s| convolve(s, mirror_pad(s, s.input(0), s.input(1))?, s.input(2))),
    single("FusedResizeAndPadConv2D", |s| {
        let [x, size, paddings, filter] = s.inputs();
        let corners = [("align_corners", s.attr::<bool>("resize_align_corners")?.into())];
        let resized = s.apply("ResizeBilinear", &corners, &[x, size]).cast(x.dtype());
        convolve(s, mirror_pad(s, resized, paddings)?, filter)
    }),
    single("Dilation2D", |s| dilate(s, s.input(0), s.input(1))),
    single("Dilation2DBackpropInput", |s| {
        s.input(0).pull_back(s.input(2), &|x| dilate(s, x, s.input(1).cast(x.dtype())))
    }),
    single("Dilation2DBackpropFilter", |s| {
        s.input(1).pull_back(s.input(2), &|w| dilate(s, s.input(0).cast(w.dtype()), w))
    }),
    single("ExtractImagePatches", |s| patches(s, 4)),
    single("ExtractVolumePatches", |s| patches(s, 5)),
];

/// Where a node keeps its channels, and how its window slides along the spatial axes.
struct Layout {
    channels: usize,
    slides: Vec<Slide>,
}

impl Layout {
    fn of(s: NodeSite, x: Term) -> Result<Self> {
        let (channels, mut slides) = (channel_axis(s, x)?, slides(s, x.rank()?)?);
        let others = [slides.remove(channels), slides.remove(0)];
        let plain = others.iter().all(|slide| slide.is_still() && slide.dilation == 1);
        ensure!(plain, Unimplemented, "a convolution cannot stride over the batch or the channels");
        Ok(Self { channels, slides })
    }

    fn channels_last<'a>(&self, x: Term<'a>) -> Term<'a> {
        x.expect_rank(self.slides.len() + 2).move_axis(self.channels, self.slides.len() + 1)
    }

    fn restore<'a>(&self, x: Term<'a>) -> Term<'a> {
        x.move_axis(self.slides.len() + 1, self.channels)
    }
}

pub(super) fn convolve<'a>(s: NodeSite<'a>, x: Term<'a>, filter: Term<'a>) -> Result<Term<'a>> {
    let rank = filter.rank()?;
    ensure!((3..=5).contains(&rank), "a filter needs 1 to 3 spatial axes, not {}", filter.ty());
    let layout = Layout::of(s, x.expect_rank(rank))?;
    Ok(layout.restore(windows::convolve(layout.channels_last(x), filter, &layout.slides)?))
}

/// A depthwise filter as one with a group for each input channel.
fn grouped(filter: Term) -> Result<Term> {
    let [height, width, channels, multiplier] = filter.dims_of_rank()?;
    Ok(filter.reshape(&[height, width, filter.site.int(1), channels * multiplier]))
}

fn depthwise<'a>(s: NodeSite<'a>, x: Term<'a>, filter: Term<'a>) -> Result<Term<'a>> {
    let x = x.expect_rank(4);
    let fits = x.dim(channel_axis(s, x)?).eq(filter.expect_rank(4).dim(2));
    fits.require(
        "the filter and the image differ in their channels",
        &[filter.shape(), x.shape()],
    )?;
    convolve(s, x, grouped(filter)?)
}

/// `shape` is the image's, or only its height and width.
fn image_grad<'a>(s: NodeSite<'a>, shape: Term<'a>, filter: Term<'a>) -> Result<Term<'a>> {
    let filter = filter.expect_rank(4);
    let layout = Layout::of(s, s.input(2).expect_rank(4))?;
    let (dy, mut dims) = (layout.channels_last(s.input(2)), shape.expect_rank(1).entries()?);
    if let [height, width] = dims[..] {
        dims = vec![dy.dim(0), height, width, filter.dim(2)];
    } else {
        ensure!(dims.len() == 4, "input_sizes must have 2 or 4 entries, not {}", dims.len());
        dims[layout.channels..].rotate_left(1);
    }
    Ok(layout.restore(
        s.prim(Prim::ConvImageGrad(planar(&layout.slides)), &[dy, filter, s.vector(&dims)]),
    ))
}

fn filter_grad<'a>(s: NodeSite<'a>, shape: Term<'a>) -> Result<Term<'a>> {
    let layout = Layout::of(s, s.input(0).expect_rank(4))?;
    let [x, dy] = [0, 2].map(|input| layout.channels_last(s.input(input)));
    Ok(s.prim(
        Prim::ConvFilterGrad(planar(&layout.slides)),
        &[x, dy, s.vector(&shape.entries_of_len(4)?)],
    ))
}

fn volume_grad<'a>(s: NodeSite<'a>, shape: Term<'a>) -> Result<Term<'a>> {
    let [_, filter, dy] = s.inputs();
    s.zeros(dy.dtype(), &shape.entries_of_len(5)?).pull_back(dy, &|x| convolve(s, x, filter))
}

fn volume_filter_grad<'a>(s: NodeSite<'a>, shape: Term<'a>) -> Result<Term<'a>> {
    let [x, _, dy] = s.inputs();
    s.zeros(dy.dtype(), &shape.entries_of_len(5)?).pull_back(dy, &|filter| convolve(s, x, filter))
}

/// Any number of batch axes, which act as one.
fn any_batch(s: NodeSite) -> Result<Term> {
    let ([x, filter], batch_dims) = (s.inputs(), s.attr::<usize>("batch_dims")?);
    let dims = x.dims()?;
    ensure!(batch_dims < dims.len(), "{batch_dims} batch axes are too many for {}", x.ty());
    let (batch, rest) = dims.split_at(batch_dims);
    let y = convolve(s, x.reshape(&[&[s.product(batch)], rest].concat()), filter)?;
    Ok(y.reshape(&[batch, &y.dims()?[1..]].concat()))
}

/// The greatest sum of a pixel and the weight above it.
fn dilate<'a>(s: NodeSite<'a>, x: Term<'a>, filter: Term<'a>) -> Result<Term<'a>> {
    let filter = filter.expect_rank(3);
    let (height, width) = (filter.known_dim(0)?, filter.known_dim(1)?);
    let lowest = s.number(x.dtype(), f64::NEG_INFINITY);
    let slides = slides(s, 4)?;
    let sizes = [1, height, width, 1];
    let taps = Slide::all_taps(&slides, &sizes, x, s.zero(x.dtype()))?;
    let image = s.flag(true).broadcast(&[s.int(1), x.dim(1), x.dim(2), s.int(1)]);
    let inside = Slide::all_taps(&slides, &sizes, image, s.flag(false))?;
    let weights = filter.reshape(&[s.size(height * width), filter.dim(2)]);
    let sum = |i: usize| inside[i].select(taps[i] + weights.at(0, s.size(i)), lowest);
    Ok((1..taps.len()).fold(sum(0), |best, i| best.max(sum(i))))
}

fn patches(s: NodeSite, rank: usize) -> Result<Term> {
    let (x, sizes) = (s.input(0), s.attr::<Vec<usize>>("ksizes")?);
    Ok(s.concat(&Slide::all_taps(&slides(s, rank)?, &sizes, x, s.zero(x.dtype()))?, rank - 1))
}
