//! The attrs that say how a window slides, which convolutions and poolings share.

use anabranch_library::formula::Term;
use anabranch_library::windows::Slide;
use anabranch_tensor::{Result, ensure};

use super::NodeSite;

/// One spatial axis.
#[derive(Clone, Copy)]
pub struct Motion<'a> {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after.
    pub padding: [Term<'a>; 2],
}

impl Motion<'_> {
    /// From the first tap to the last.
    pub fn span(&self) -> i64 {
        ((self.size - 1) * self.dilation + 1) as i64
    }

    /// Over an input that has its padding.
    pub fn unpadded(&self) -> Slide {
        Slide { stride: self.stride, dilation: self.dilation, ..Slide::STILL }
    }
}

/// An attr with `len` sizes.
pub fn sizes(s: NodeSite, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let given = s.attr_opt::<Vec<usize>>(name)?.filter(|given| !given.is_empty());
    let given = given.unwrap_or(vec![default; len]);
    ensure!(given.len() == len, "'{name}' needs {len} entries, but has {}", given.len());
    ensure!(given.iter().all(|&size| size >= default), "'{name}' must be positive");
    Ok(given)
}

/// The motions of a window of this `shape`, with the padding that `pads` gives.
pub fn stated<'a>(s: NodeSite<'a>, shape: &[usize]) -> Result<Vec<Motion<'a>>> {
    let rank = shape.len();
    ensure!(rank > 0 && !shape.contains(&0), "a window must not be empty");
    let (strides, dilations) = (sizes(s, "strides", rank, 1)?, sizes(s, "dilations", rank, 1)?);
    let pads = sizes(s, "pads", 2 * rank, 0)?;
    let motion = |axis: usize| Motion {
        size: shape[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        padding: [pads[axis], pads[rank + axis]].map(|width| s.size(width)),
    };
    Ok((0..rank).map(motion).collect())
}

pub fn auto_pad(s: NodeSite) -> Result<&'static str> {
    let word = s.word("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])?;
    Ok(if word.is_empty() { "NOTSET" } else { word })
}

/// `total` as padding before and after. The odd one goes first, but for SAME_UPPER.
pub fn halves<'a>(total: Term<'a>, auto_pad: &str) -> [Term<'a>; 2] {
    let (less, more) = (total / 2, total - total / 2);
    if auto_pad == "SAME_UPPER" { [less, more] } else { [more, less] }
}

/// The motions over `image`, whose channels are last.
pub fn over<'a>(s: NodeSite<'a>, image: Term<'a>, shape: &[usize]) -> Result<Vec<Motion<'a>>> {
    let (mut motions, auto_pad) = (stated(s, shape)?, auto_pad(s)?);
    for (axis, motion) in motions.iter_mut().enumerate().filter(|_| auto_pad != "NOTSET") {
        let (dim, stride) = (image.dim(1 + axis), motion.stride as i64);
        let last_stop = if stride == 1 { s.int(-1) } else { (dim - 1) / stride * stride - dim };
        let total = if auto_pad == "VALID" { s.int(0) } else { (last_stop + motion.span()).max(0) };
        motion.padding = halves(total, auto_pad);
    }
    Ok(motions)
}

/// `image`, whose channels are last, with `fill` around each spatial axis.
pub fn padded<'a>(
    image: Term<'a>,
    widths: impl IntoIterator<Item = [Term<'a>; 2]>,
    fill: Term<'a>,
) -> Result<Term<'a>> {
    let none = [[image.site.int(0); 2]];
    image.pad(&Vec::from_iter(none.into_iter().chain(widths).chain(none)), fill)
}
