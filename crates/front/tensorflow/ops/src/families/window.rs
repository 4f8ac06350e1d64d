//! The geometry of a window that slides along an axis, as convolution and pooling attrs give it.

use anabranch_ir::{ConvSpec, Padding};
use anabranch_tensor::{Result, bail, ensure};

use crate::formula::{Site, Term};

/// Each position in a window costs instructions.
const MAX_TAPS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Slide {
    pub stride: usize,
    pub dilation: usize,
    /// Before and after, or `None` for SAME.
    pub padding: Option<[usize; 2]>,
}

impl Slide {
    /// Leaves an axis as it is.
    pub const STILL: Self = Self { stride: 1, dilation: 1, padding: Some([0, 0]) };

    /// One for each of `rank` axes, from the attrs `strides`, `padding`, `explicit_paddings` and
    /// `dilations` or `rates`.
    pub fn from_attrs(s: Site, rank: usize) -> Result<Vec<Self>> {
        let strides: Vec<usize> = s.attr("strides")?;
        let mut dilations: Vec<usize> = s.attr_or("dilations", s.attr_or("rates", vec![])?)?;
        if dilations.is_empty() {
            dilations = vec![1; rank];
        }
        for (name, list) in [("strides", &strides), ("dilations", &dilations)] {
            let valid = list.len() == rank && list.iter().all(|n| (1..1 << 31).contains(n));
            ensure!(valid, "{name} must be {rank} positive numbers, not {list:?}");
        }
        let explicit: Vec<usize> = s.attr_or("explicit_paddings", vec![])?;
        let padding = |axis: usize| match s.attr("padding")? {
            "SAME" => Ok(None),
            "VALID" => Ok(Some([0, 0])),
            "EXPLICIT" if explicit.len() == 2 * rank => Ok(Some(explicit.as_chunks().0[axis])),
            other => bail!("the padding '{other}' is unknown, or lacks its {} sizes", 2 * rank),
        };
        let slide = |axis| {
            Ok(Self { stride: strides[axis], dilation: dilations[axis], padding: padding(axis)? })
        };
        (0..rank).map(slide).collect()
    }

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
        ensure!(size > 0, "a window must not be empty");
        ensure!(
            size <= MAX_TAPS,
            Unimplemented,
            "a window of over {MAX_TAPS} is not supported here"
        );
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
        let padded = x.pad(&widths, fill)?;
        let tap = |tap| padded.strided(axis, s.size(tap * self.dilation), stops, stride as isize);
        Ok((0..size).map(tap).collect())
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
