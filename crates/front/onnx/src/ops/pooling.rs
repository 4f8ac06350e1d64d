//! Pooling, which is done with the channels last.

use anabranch_ir::{Combine, Reduction};
use anabranch_library::formula::Term;
use anabranch_library::statistics::mean;
use anabranch_library::windows::{Slide, Window};
use anabranch_tensor::{DType, Result, ensure};

use super::elementwise::power;
use super::window::{self, Motion, padded};
use super::{NodeSite, Op, VALUES_THEN_POSITIONS, several, single};
use crate::elements::integer_range;
use crate::import::{channels_first, channels_last, is_stored_channels_last};

pub const OPS: &[Op] = &[
    several("MaxPool", max_pool).giving(VALUES_THEN_POSITIONS),
    single("AveragePool", |s| {
        let pool = Pool::new(s)?;
        let (x, mut dims) = (pool.image.widened(), pool.image.dims()?);
        let last = dims.len() - 1;
        (dims[0], dims[last]) = (s.int(1), s.int(1));
        let share = f64::from(s.attr_or("count_include_pad", false)?);
        let counts = pool.sum(s.number(x.dtype(), 1.0).broadcast(&dims), share)?;
        Ok(channels_first((pool.sum(x, 0.0)? / counts).cast(pool.image.dtype())))
    }),
    single("LpPool", |s| {
        let pool = Pool::new(s)?;
        Ok(channels_first(norm(s, pool.image, |x| pool.sum(x, 0.0))?))
    }),
    single("GlobalAveragePool", |s| global(s, |x, axes| Ok(mean(x, axes)))),
    single("GlobalMaxPool", |s| global(s, |x, axes| Ok(x.reduce(Reduction::Max, axes)))),
    single("GlobalLpPool", |s| global(s, |x, axes| norm(s, x, |x| Ok(x.sum(axes))))),
    single("MaxUnpool", |s| {
        let (x, motions) = (s.input(0), window::stated(s, &s.attr::<Vec<usize>>("kernel_shape")?)?);
        let mut dims = x.expect_rank(motions.len() + 2).dims()?;
        for (dim, it) in dims[2..].iter_mut().zip(motions) {
            *dim = (*dim - 1) * it.stride as i64 + it.span() - it.padding[0] - it.padding[1];
        }
        let dims = s.optional(2).map_or(Ok(dims), Term::entries)?;
        let zeros = s.zeros(x.dtype(), &[s.product(&dims)]);
        Ok(zeros.scatter(s.input(1), x, Combine::Set).reshape(&dims))
    }),
];

struct Pool<'a> {
    image: Term<'a>,
    motions: Vec<Motion<'a>>,
    /// How far the last window reaches past the padding, when sizes are rounded up.
    overhangs: Vec<[Term<'a>; 2]>,
    window: Window,
}

impl<'a> Pool<'a> {
    fn new(s: NodeSite<'a>) -> Result<Self> {
        let shape: Vec<usize> = s.attr("kernel_shape")?;
        let image = channels_last(s.input(0).expect_rank(shape.len() + 2));
        let (motions, rounds_up) =
            (window::over(s, image, &shape)?, s.attr_or("ceil_mode", false)?);
        let overhang = |(axis, it): (usize, &Motion<'a>)| {
            let (end, stride) = (it.padding[0] + image.dim(1 + axis), it.stride as i64);
            let room = end + it.padding[1] - it.span();
            let excess = (-room).floor_mod(stride);
            // No window starts in the padding.
            [s.int(0), excess.only_where(s.flag(rounds_up) & (room + excess).lt(end))]
        };
        let overhangs = match rounds_up {
            true => motions.iter().enumerate().map(overhang).collect(),
            false => vec![[s.int(0); 2]; shape.len()],
        };
        let slides = motions.iter().map(Motion::unpadded);
        let slides = [Slide::STILL].into_iter().chain(slides).chain([Slide::STILL]).collect();
        let window = Window { sizes: [&[1], &shape[..], &[1]].concat(), slides };
        Ok(Self { image, motions, overhangs, window })
    }

    /// `x` with `fill` as its padding, and `beyond` past that.
    fn extended(&self, x: Term<'a>, fill: Term<'a>, beyond: Term<'a>) -> Result<Term<'a>> {
        let x = padded(x, self.motions.iter().map(|it| it.padding), fill)?;
        padded(x, self.overhangs.iter().copied(), beyond)
    }

    fn sum(&self, x: Term<'a>, fill: f64) -> Result<Term<'a>> {
        let [fill, zero] = [fill, 0.0].map(|it| x.site.number(x.dtype(), it));
        self.window.reduce(self.extended(x, fill, zero)?, zero, |a, b| a + b)
    }
}

fn max_pool(s: NodeSite) -> Result<Vec<Term>> {
    let (pool, dtype) = (Pool::new(s)?, s.input(0).dtype());
    let least = if dtype.is_float() {
        f64::NEG_INFINITY
    } else {
        integer_range(dtype, 8 * dtype.size())[0]
    };
    let least = s.number(dtype, least);
    let keys = pool.extended(pool.image, least, least)?;
    let mut results = vec![pool.window.reduce(keys, least, |a, b| a.max(b))?];
    if s.node.output_count() > 1 {
        let mut order = Vec::from_iter(0..pool.image.rank()?);
        if s.attr_or("storage_order", false)? {
            order[2..].reverse();
        }
        let dims = channels_first(pool.image).transpose(&order).dims()?;
        let places = channels_last(s.iota(s.product(&dims)).reshape(&dims).transpose(&order));
        let places = pool.extended(places, s.int(-1), s.int(-1))?;
        let (keys, places) = (pool.window.taps(keys, least)?, pool.window.taps(places, s.int(0))?);
        // The first tap that has the maximum, or NaN, and is not padding.
        let found =
            keys.into_iter().zip(places).rev().fold(s.zero(DType::I64), |later, (key, place)| {
                ((key.eq(results[0]) | key.ne(key)) & place.ge(0)).select(place, later)
            });
        results.push(found);
    }
    Ok(results.into_iter().map(channels_first).collect())
}

fn norm<'a>(
    s: NodeSite<'a>,
    x: Term<'a>,
    sum: impl Fn(Term<'a>) -> Result<Term<'a>>,
) -> Result<Term<'a>> {
    let (p, wide) = (s.attr_or("p", 2i64)? as f64, x.widened());
    let total = sum(power(wide.abs(), s.number(wide.dtype(), p)))?;
    Ok(if p == 2.0 { total.sqrt() } else { total.pow(1.0 / p) }.cast(x.dtype()))
}

fn global<'a>(
    s: NodeSite<'a>,
    reduce: impl Fn(Term<'a>, &[usize]) -> Result<Term<'a>>,
) -> Result<Term<'a>> {
    let (x, rank) = (s.input(0), s.input(0).rank()?);
    ensure!(rank >= 2, "expected a batch axis and channels, got {}", x.ty());
    if is_stored_channels_last(x) {
        let axes = Vec::from_iter(1..rank - 1);
        return Ok(channels_first(reduce(channels_last(x), &axes)?.expand(&axes)));
    }
    Ok(reduce(x, &Vec::from_iter(2..rank))?.expand_to(rank))
}
