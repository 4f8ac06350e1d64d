//! The geometry of a window that slides along an axis.

use anabranch_ir::{ConvSpec, Padding};
use anabranch_tensor::{Result, ensure};

use crate::formula::Term;

/// Each position in a window costs instructions.
const MAX_TAPS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub struct Slide {
    pub stride: usize,
    pub dilation: usize,
    /// Before and after, or `None` for SAME.
    pub padding: Option<[usize; 2]>,
}

impl Slide {
    /// Leaves an axis as it is.
    pub const STILL: Self = Self { stride: 1, dilation: 1, padding: Some([0, 0]) };

    /// Whether a window of one element would visit each element once.
    pub fn is_still(&self) -> bool {
        self.stride == 1 && self.padding.is_none_or(|padding| padding == [0, 0])
    }

    pub fn spec(slides: [Self; 2]) -> ConvSpec {
        let explicit = slides.map(|slide| slide.padding.unwrap_or_default());
        let same = slides.iter().any(|slide| slide.padding.is_none());
        ConvSpec {
            strides: slides.map(|slide| slide.stride),
            dilations: slides.map(|slide| slide.dilation),
            padding: if same { Padding::Same } else { Padding::Explicit(explicit) },
        }
    }

    /// For each position in a window of `size`, what lies under it at every stop along `axis`.
    pub fn taps<'a>(
        &self,
        x: Term<'a>,
        axis: usize,
        size: usize,
        fill: Term<'a>,
    ) -> Result<Vec<Term<'a>>> {
        ensure!(
            size <= MAX_TAPS,
            Unimplemented,
            "a window of over {MAX_TAPS} is not supported here"
        );
        let (padded, stops) = self.prepare(x, axis, size, fill)?;
        Ok((0..size).map(|tap| self.tap(padded, axis, tap, stops)).collect())
    }

    pub(super) fn tap<'a>(
        &self,
        padded: Term<'a>,
        axis: usize,
        tap: usize,
        stops: Term<'a>,
    ) -> Term<'a> {
        let start = padded.site.size(tap * self.dilation) * stops.min(1);
        padded.strided(axis, start, stops, self.stride as isize)
    }

    /// `x` with its padding, and how many stops the window makes.
    pub(super) fn prepare<'a>(
        &self,
        x: Term<'a>,
        axis: usize,
        size: usize,
        fill: Term<'a>,
    ) -> Result<(Term<'a>, Term<'a>)> {
        ensure!(size > 0, "a window must not be empty");
        let (s, dim) = (x.site, x.dim(axis));
        let (stride, span) = (self.stride as i64, ((size - 1) * self.dilation + 1) as i64);
        let (stops, padding) = match self.padding {
            Some([before, after]) => {
                let room = dim + s.size(before) + s.size(after) + (stride - span);
                room.ge(0).require("the window is larger than the input", &[x.shape()])?;
                (room / stride, [s.size(before), s.size(after)])
            }
            None => {
                let stops = (dim + (stride - 1)) / stride;
                let missing = ((stops - 1) * stride + span - dim).max(0);
                (stops, [missing / 2, missing - missing / 2])
            }
        };
        let mut widths = vec![[s.int(0); 2]; x.rank()?];
        widths[axis] = padding;
        Ok((x.pad(&widths, fill)?, stops))
    }

    /// The taps of a window over several axes, in row-major order.
    pub fn all_taps<'a>(
        slides: &[Self],
        sizes: &[usize],
        x: Term<'a>,
        fill: Term<'a>,
    ) -> Result<Vec<Term<'a>>> {
        let count = sizes.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        ensure!(
            count <= MAX_TAPS,
            Unimplemented,
            "a window of over {MAX_TAPS} is not supported here"
        );
        ensure!(
            sizes.len() == slides.len(),
            "a window needs {} sizes, not {sizes:?}",
            slides.len()
        );
        let mut taps = vec![x.expect_rank(slides.len())];
        for (axis, (slide, &size)) in slides.iter().zip(sizes).enumerate() {
            let each = taps.into_iter().map(|tap| slide.taps(tap, axis, size, fill));
            taps = each.collect::<Result<Vec<_>>>()?.concat();
        }
        Ok(taps)
    }
}
