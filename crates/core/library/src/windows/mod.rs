//! Convolution and pooling of any rank.

mod slide;

use anabranch_ir::{ConvSpec, Prim};
use anabranch_tensor::{Result, ensure};
pub use slide::Slide;

use crate::formula::Term;

/// The last two of the slides along spatial axes.
pub fn planar(slides: &[Slide]) -> ConvSpec {
    let back = |n: usize| slides.len().checked_sub(n).map_or(Slide::STILL, |at| slides[at]);
    Slide::spec([back(2), back(1)])
}

/// The channels come last, and the filter's axes are the spatial ones, inputs and outputs. The
/// groups are the image's channels over the filter's inputs.
pub fn convolve<'a>(image: Term<'a>, filter: Term<'a>, slides: &[Slide]) -> Result<Term<'a>> {
    let (site, rank) = (image.site, slides.len() + 2);
    let (image, filter) = (image.expect_rank(rank), filter.expect_rank(rank));
    if rank <= 4 {
        let added = Vec::from_iter(1..5 - rank);
        let args = [image.expand(&added), filter.expand(&Vec::from_iter(0..4 - rank))];
        let sums = site.prim(Prim::Conv(planar(slides)), &args);
        return Ok(if added.is_empty() { sums } else { sums.squeeze(&added) });
    }
    // A further axis is a sum over its taps, with its positions as part of the batch.
    let (dtype, image, filter) = (image.dtype(), image.widened(), filter.widened());
    let layers = slides[0].taps(image, 1, filter.known_dim(0)?, site.zero(image.dtype()))?;
    let dims = layers[0].dims()?;
    let merged = [&[dims[0] * dims[1]], &dims[2..]].concat();
    let term = |at: usize| {
        convolve(layers[at].reshape(&merged), filter.at(0, site.size(at)), &slides[1..])
    };
    let sum = (1..layers.len()).try_fold(term(0)?, |sum, at| term(at).map(|term| sum + term))?;
    Ok(sum.reshape(&[&dims[..2], &sum.dims()?[1..]].concat()).cast(dtype))
}

/// A window's size and motion along every axis.
pub struct Window {
    pub sizes: Vec<usize>,
    pub slides: Vec<Slide>,
}

/// Up to this many taps along an axis are combined one by one.
const FEW_TAPS: usize = 32;

impl Window {
    /// Combines what each window covers, where the padding is `fill`. The earlier in row-major
    /// order is always on the left, and so gets the derivative of a maximum on a tie.
    pub fn reduce<'a>(
        &self,
        x: Term<'a>,
        fill: Term<'a>,
        combine: impl Fn(Term<'a>, Term<'a>) -> Term<'a> + Copy,
    ) -> Result<Term<'a>> {
        ensure!(self.sizes.len() == self.slides.len(), "a window needs a size for each axis");
        (0..self.sizes.len()).rev().try_fold(x.expect_rank(self.sizes.len()), |x, axis| {
            let (slide, size) = (self.slides[axis], self.sizes[axis]);
            let (mut runs, stops) = slide.prepare(x, axis, size, fill)?;
            // Each element of `runs` stands for this many taps.
            let (mut run, mut taken, mut parts) = (1, 0, vec![]);
            while size - taken > FEW_TAPS * run {
                if (size - taken) / run % 2 == 1 {
                    parts.push(slide.tap(runs, axis, taken, stops));
                    taken += run;
                }
                let distance = x.site.size(run * slide.dilation).min(runs.dim(axis));
                let len = runs.dim(axis) - distance;
                runs = combine(runs.slice(axis, 0, len), runs.slice(axis, distance, len));
                run *= 2;
            }
            parts.extend((taken..size).step_by(run).map(|tap| slide.tap(runs, axis, tap, stops)));
            Ok(parts[1..].iter().copied().fold(parts[0], combine))
        })
    }

    /// The mean of each window, in which padding does not count.
    pub fn average<'a>(&self, x: Term<'a>) -> Result<Term<'a>> {
        let (site, wide) = (x.site, x.expect_rank(self.sizes.len()).widened());
        let pooled = |(axis, dim): (usize, _)| {
            if self.sizes[axis] == 1 && self.slides[axis].is_still() { site.int(1) } else { dim }
        };
        let dims: Vec<_> = wide.dims()?.into_iter().enumerate().map(pooled).collect();
        let sum = |x| self.reduce(x, site.zero(wide.dtype()), |a, b| a + b);
        Ok((sum(wide)? / sum(site.number(wide.dtype(), 1.0).broadcast(&dims))?).cast(x.dtype()))
    }

    /// For each position in a window, in row-major order, what lies under it at every stop.
    pub fn taps<'a>(&self, x: Term<'a>, fill: Term<'a>) -> Result<Vec<Term<'a>>> {
        Slide::all_taps(&self.slides, &self.sizes, x, fill)
    }

    /// From each window of `values`, the element whose key was the last to beat the best before
    /// it. The keys are padded with `fill`.
    pub fn select<'a>(
        &self,
        [keys, fill]: [Term<'a>; 2],
        values: Term<'a>,
        beats: impl Fn(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Result<Term<'a>> {
        let (keys, values) =
            (self.taps(keys, fill)?, self.taps(values, keys.site.zero(values.dtype()))?);
        let (mut best, mut chosen) = (keys[0], values[0]);
        for (&key, &value) in keys.iter().zip(&values).skip(1) {
            let wins = beats(key, best);
            (best, chosen) = (wins.select(key, best), wins.select(value, chosen));
        }
        Ok(chosen)
    }
}
