//! How a window slides, as the attrs of convolution and pooling give it.

use anabranch_library::windows::Slide;
use anabranch_tensor::{Result, bail, ensure};

use crate::formula::NodeSite;

/// One for each of `rank` axes, from the attrs `strides`, `padding`, `explicit_paddings` and
/// `dilations` or `rates`.
pub(super) fn slides(s: NodeSite, rank: usize) -> Result<Vec<Slide>> {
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
        Ok(Slide { stride: strides[axis], dilation: dilations[axis], padding: padding(axis)? })
    };
    (0..rank).map(slide).collect()
}
