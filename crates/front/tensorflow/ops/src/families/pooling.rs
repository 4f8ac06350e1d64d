//! Max and average pooling. Planar pooling of float32 images has kernels; the rest is made of slices.

use anabranch_graph::Attr;
use anabranch_ir::{Combine, ConvSpec};
use anabranch_kernels::{Pool, Window};
use anabranch_team::Team;
use anabranch_tensor::{DType, Result, Shape, Tensor, ensure, err};

use super::activation::channel_axis;
use super::segment::identity;
use super::window::Slide;
use crate::Kernel;
use crate::elements::dims_of;
use crate::formula::{Site, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("MaxPool", max_pool),
    single("MaxPoolGrad", max_pool_grad),
    single("MaxPoolGradGrad", |s| Pooling::new(s, 4)?.at_maxima(s.input(0), s.input(2))),
    single("MaxPoolV2", |s| with_window_inputs(s, "MaxPool", 1)),
    single("MaxPoolGradV2", |s| with_window_inputs(s, "MaxPoolGrad", 3)),
    single("MaxPoolGradGradV2", |s| with_window_inputs(s, "MaxPoolGradGrad", 3)),
    single("MaxPool3D", |s| Pooling::new(s, 5)?.max(s.input(0))),
    single("MaxPool3DGrad", |s| s.input(0).pull_back(s.input(2), &|x| Pooling::new(s, 5)?.max(x))),
    single("MaxPool3DGradGrad", |s| Pooling::new(s, 5)?.at_maxima(s.input(0), s.input(2))),
    several("MaxPoolWithArgmax", |s| {
        let (x, pooling) = (s.input(0).expect_rank(4), Pooling::new(s, 4)?);
        let positions = s.iota(x.element_count()).reshape_as(x.shape()) - skipped_images(x)?;
        Ok(vec![pooling.max(x)?, pooling.at_maxima(x, positions)?.cast(s.attr("Targmax")?)])
    }),
    single("MaxPoolGradWithArgmax", |s| {
        let [x, dy, argmax] = s.inputs();
        let positions = argmax.index() + skipped_images(x)?;
        Ok(x.zeros_like().flatten().scatter(positions, dy, Combine::Add).reshape_as(x.shape()))
    }),
    single("AvgPool", average_pool),
    single("AvgPoolGrad", |s| average_pool_grad(s, 4)),
    single("AvgPool3D", |s| Pooling::new(s, 5)?.average(s.input(0))),
    single("AvgPool3DGrad", |s| average_pool_grad(s, 5)),
];

/// A window's size and motion along every axis.
struct Pooling {
    sizes: Vec<usize>,
    slides: Vec<Slide>,
}

impl Pooling {
    fn new(s: Site, rank: usize) -> Result<Self> {
        let (sizes, slides) = (s.attr::<Vec<usize>>("ksize")?, Slide::from_attrs(s, rank)?);
        let valid = sizes.len() == rank && !sizes.contains(&0);
        ensure!(valid, "ksize must be {rank} positive numbers, not {sizes:?}");
        Ok(Self { sizes, slides })
    }

    /// Combines the taps along one axis after another, the last first.
    fn fold<'a>(
        &self,
        x: Term<'a>,
        fill: Term<'a>,
        combine: fn(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Result<Term<'a>> {
        (0..self.sizes.len()).rev().try_fold(x.expect_rank(self.sizes.len()), |x, axis| {
            let taps = self.slides[axis].taps(x, axis, self.sizes[axis], fill)?;
            Ok(taps[1..].iter().copied().fold(taps[0], combine))
        })
    }

    fn max<'a>(&self, x: Term<'a>) -> Result<Term<'a>> {
        self.fold(x, identity(x.site, x.dtype(), Combine::Max)?, Term::max)
    }

    /// Padding does not count.
    fn average<'a>(&self, x: Term<'a>) -> Result<Term<'a>> {
        let (s, wide) = (x.site, x.expect_rank(self.sizes.len()).widened());
        let pooled = |(axis, dim): (usize, _)| {
            if self.sizes[axis] == 1 && self.slides[axis].is_still() { s.int(1) } else { dim }
        };
        let dims: Vec<_> = wide.dims()?.into_iter().enumerate().map(pooled).collect();
        let sum = |x| self.fold(x, s.zero(wide.dtype()), |a, b| a + b);
        Ok((sum(wide)? / sum(s.number(wide.dtype(), 1.0).broadcast(&dims))?).cast(x.dtype()))
    }

    /// The element of `values` at the first maximum of each window of `x`.
    fn at_maxima<'a>(&self, x: Term<'a>, values: Term<'a>) -> Result<Term<'a>> {
        let s = x.site;
        let taps = |x, fill| Slide::all_taps(&self.slides, &self.sizes, x, fill);
        let keys = taps(x, s.number(x.dtype(), f64::NEG_INFINITY))?;
        let values = taps(values, s.zero(values.dtype()))?;
        let first = (keys[0], values[0]);
        let better = |(best, chosen): (Term<'a>, Term<'a>),
                      (&key, &value): (&Term<'a>, &Term<'a>)| {
            (best.max(key), key.gt(best).select(value, chosen))
        };
        Ok(keys.iter().zip(&values).skip(1).fold(first, better).1)
    }

    /// The same pooling for the kernels, if they can do it.
    fn planar(&self, x: Term) -> Result<Option<Planar>> {
        let still =
            [0, 3].iter().all(|&axis| self.sizes[axis] == 1 && self.slides[axis].is_still());
        let fits = still && x.dtype() == DType::F32 && channel_axis(x.expect_rank(4))? == 3;
        let spec = Slide::spec([self.slides[1], self.slides[2]]);
        Ok(fits.then_some(Planar { size: [self.sizes[1], self.sizes[2]], spec }))
    }
}

#[derive(Clone, Copy)]
struct Planar {
    size: [usize; 2],
    spec: ConvSpec,
}

impl Planar {
    fn output_shape(self, image: &Shape) -> Shape {
        let extent = |axis| Some(self.spec.extent(axis, image.dim(1 + axis)?, self.size[axis])?.0);
        Shape::from_iter([image.dim(0), extent(0), extent(1), image.dim(3)])
    }

    /// The kernels' description of pooling `image`, and the dimensions of the result.
    fn pool(self, image: &Tensor) -> Result<(Pool, [usize; 4])> {
        let [batch, height, width, channels] = dims_of(image, "an image")?;
        let (input, Self { size, spec }) = ([height, width], self);
        let (mut output, mut padding) = ([0; 2], [[0; 2]; 2]);
        for axis in 0..2 {
            let misfit = || err!("a window of {size:?} is larger than an image of {input:?}");
            let (stops, before) = spec.extent(axis, input[axis], size[axis]).ok_or_else(misfit)?;
            let covered = stops.saturating_sub(1) * spec.strides[axis] + size[axis];
            (output[axis], padding[axis]) =
                (stops, [before, covered.saturating_sub(input[axis] + before)]);
        }
        let window =
            Window { batch, input, size, strides: spec.strides, dilations: [1, 1], padding };
        Ok((Pool { window, channels }, [batch, output[0], output[1], channels]))
    }

    fn kernel(self, x: Term, run: fn(&Team, &Pool, &[f32], &mut [f32])) -> Kernel {
        let kernel = Kernel::pure(move |args| {
            let (pool, dims) = self.pool(&args[0])?;
            let mut pooled = Tensor::zeros(DType::F32, &dims)?;
            if !pooled.is_empty() {
                run(Team::serial(), &pool, args[0].data()?, pooled.data_mut()?);
            }
            Ok(vec![pooled])
        });
        kernel.shapes([self.output_shape(&x.known_shape())])
    }
}

fn max_pool(s: Site) -> Result<Term> {
    let (x, pooling) = (s.input(0), Pooling::new(s, 4)?);
    let Some(planar) = pooling.planar(x)? else { return pooling.max(x) };
    Ok(s.call(planar.kernel(x, anabranch_kernels::max_pool).pullback(|b, call| {
        call.by(b, |s, y, dy| {
            Ok(vec![Some(s.apply_sibling("MaxPoolGrad", &[s.input(0), y[0], dy[0]]))])
        })
    })))
}

fn max_pool_grad(s: Site) -> Result<Term> {
    let ([x, _, dy], pooling) = (s.inputs(), Pooling::new(s, 4)?);
    let Some(planar) = pooling.planar(x)? else { return x.pull_back(dy, &|x| pooling.max(x)) };
    let kernel = Kernel::pure(move |args| {
        let ((pool, dims), dy) = (planar.pool(&args[0])?, &args[2]);
        ensure!(dy.dims() == dims, "expected a gradient of shape {dims:?}, got {}", dy.shape());
        let mut dx = Tensor::zeros(DType::F32, args[0].dims())?;
        if !dy.is_empty() && !dx.is_empty() {
            anabranch_kernels::max_pool_gradient(
                Team::serial(),
                &pool,
                args[0].data::<f32>()?,
                dy.data()?,
                dx.data_mut()?,
            );
        }
        Ok(vec![dx])
    });
    Ok(s.call(kernel.shapes([x.expect_rank(4).known_shape()]).pullback(|b, call| {
        call.by(b, |s, _, ddx| {
            Ok(vec![None, None, Some(Pooling::new(s, 4)?.at_maxima(s.input(0), ddx[0])?)])
        })
    })))
}

fn average_pool(s: Site) -> Result<Term> {
    let (x, pooling) = (s.input(0), Pooling::new(s, 4)?);
    let Some(planar) = pooling.planar(x)? else { return pooling.average(x) };
    Ok(s.call(planar.kernel(x, anabranch_kernels::average_pool).pullback(|b, call| {
        call.by(b, |s, _, dy| {
            Ok(vec![Some(
                s.apply_sibling("AvgPoolGrad", &[s.input(0).shape().cast(DType::I32), dy[0]]),
            )])
        })
    })))
}

fn average_pool_grad(s: Site, rank: usize) -> Result<Term> {
    let ([shape, dy], pooling) = (s.inputs(), Pooling::new(s, rank)?);
    let dims = shape.entries_of_len(rank)?;
    let planar = if rank == 4 { pooling.planar(dy)? } else { None };
    let Some(planar) = planar else {
        return s.zeros(dy.dtype(), &dims).pull_back(dy, &|x| pooling.average(x));
    };
    let kernel = Kernel::pure(move |args| {
        let dims: Vec<_> = args[0].to_i64s()?.into_iter().map(|dim| dim as usize).collect();
        let (mut dx, dy) = (Tensor::zeros(DType::F32, &dims)?, &args[1]);
        let (pool, dims) = planar.pool(&dx)?;
        ensure!(dy.dims() == dims, "expected a gradient of shape {dims:?}, got {}", dy.shape());
        if !dy.is_empty() && !dx.is_empty() {
            anabranch_kernels::average_pool_gradient(
                Team::serial(),
                &pool,
                dy.data::<f32>()?,
                dx.data_mut()?,
            );
        }
        Ok(vec![dx])
    });
    Ok(s.call(kernel.shapes([s.shape_of_sizes(&dims)]).pullback(|b, call| {
        call.by(b, |s, _, ddx| Ok(vec![None, Some(s.apply_sibling("AvgPool", &[ddx[0]]))]))
    })))
}

/// The op whose attrs `ksize` and `strides` this node has as inputs, after `data` others.
fn with_window_inputs<'a>(s: Site<'a>, op: &str, data: usize) -> Result<Term<'a>> {
    s.promise(Shape::of_rank(4));
    let attrs = [
        ("ksize", Attr::list(s.input(data).known_ints()?)),
        ("strides", Attr::list(s.input(data + 1).known_ints()?)),
        ("padding", s.attr::<&str>("padding")?.into()),
        ("data_format", s.attr::<&str>("data_format")?.into()),
    ];
    Ok(s.apply(op, &attrs, &s.all_inputs()[..data]))
}

/// What an argmax leaves out of a row-major position in `x`.
fn skipped_images(x: Term) -> Result<Term> {
    let (s, [batch, height, width, channels]) = (x.site, x.dims_of_rank()?);
    let starts = (s.iota(batch) * (height * width * channels)).expand_to(4);
    Ok(if s.attr("include_batch_in_index")? { s.int(0) } else { starts })
}
