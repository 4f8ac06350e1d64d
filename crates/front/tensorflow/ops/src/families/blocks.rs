//! Moving blocks of pixels between the spatial axes and the batch or the channels.

use anabranch_tensor::{Result, ensure};

use super::activation::channel_axis;
use super::joining::pairs;
use crate::formula::{NodeSite, Term, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("SpaceToDepth", |s| {
        let (x, block, channels) = image(s)?;
        let [n, h, w, c] = x.dims_of_rank()?;
        let split = x.reshape(&[n, h / block, block, w / block, block, c]);
        let moved = split.transpose(&[0, 1, 3, 2, 4, 5]).reshape(&[
            n,
            h / block,
            w / block,
            c * block * block,
        ]);
        Ok(moved.move_axis(3, channels))
    }),
    single("DepthToSpace", |s| {
        let (x, block, channels) = image(s)?;
        let [n, h, w, c] = x.dims_of_rank()?;
        let c = c / (block * block);
        let moved = x.reshape(&[n, h, w, block, block, c]).transpose(&[0, 1, 3, 2, 4, 5]);
        Ok(moved.reshape(&[n, h * block, w * block, c]).move_axis(3, channels))
    }),
    single("SpaceToBatch", |s| space_to_batch(s.input(0), &[block_size(s)?; 2], s.input(1))),
    single("SpaceToBatchND", |s| space_to_batch(s.input(0), &s.input(1).entries()?, s.input(2))),
    single("BatchToSpace", |s| batch_to_space(s.input(0), &[block_size(s)?; 2], s.input(1))),
    single("BatchToSpaceND", |s| batch_to_space(s.input(0), &s.input(1).entries()?, s.input(2))),
];

fn block_size(s: NodeSite) -> Result<Term> {
    let size: usize = s.attr("block_size")?;
    ensure!(size >= 2, "block_size must be at least 2, not {size}");
    Ok(s.size(size))
}

/// The input with its channels last, the block size, and where the channels were.
fn image(s: NodeSite) -> Result<(Term, Term, usize)> {
    let x = s.input(0).expect_rank(4);
    let channels = channel_axis(s, x)?;
    Ok((x.move_axis(channels, 3), block_size(s)?, channels))
}

/// The order that takes `[batch, size, block, size, block, ..., rest...]` to
/// `[block, block, ..., batch, size, size, ..., rest...]`.
fn blocks_first(x: Term, blocks: &[Term]) -> Result<Vec<usize>> {
    let (spatial, rank) = (blocks.len(), x.rank()?);
    ensure!(spatial < rank, "{spatial} block sizes are too many for {}", x.ty());
    blocks
        .iter()
        .try_for_each(|block| block.gt(0).require("a block size must be positive", &[]))?;
    let (blocks, sizes) = ((0..spatial).map(|i| 2 * i + 2), (0..spatial).map(|i| 2 * i + 1));
    Ok(blocks.chain([0]).chain(sizes).chain(2 * spatial + 1..rank + spatial).collect())
}

fn space_to_batch<'a>(x: Term<'a>, blocks: &[Term<'a>], paddings: Term<'a>) -> Result<Term<'a>> {
    let (s, spatial, order) = (x.site, blocks.len(), blocks_first(x, blocks)?);
    let mut widths = vec![[s.int(0); 2]; x.rank()?];
    widths[1..=spatial].copy_from_slice(&pairs(paddings, spatial)?);
    let padded = x.pad(&widths, s.zero(x.dtype()))?;
    let mut dims = padded.dims()?;
    let mut split = vec![dims[0]];
    for (dim, &block) in dims[1..].iter_mut().zip(blocks) {
        *dim = *dim / block;
        split.extend([*dim, block]);
    }
    split.extend(&dims[spatial + 1..]);
    dims[0] = dims[0] * s.product(blocks);
    Ok(padded.reshape(&split).transpose(&order).reshape(&dims))
}

fn batch_to_space<'a>(x: Term<'a>, blocks: &[Term<'a>], crops: Term<'a>) -> Result<Term<'a>> {
    let (order, mut dims) = (blocks_first(x, blocks)?, x.dims()?);
    let mut inverse = order.clone();
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    dims[0] = dims[0] / x.site.product(blocks);
    let moved = x.reshape(&[blocks, &dims].concat()).transpose(&inverse);
    dims[1..].iter_mut().zip(blocks).for_each(|(dim, &block)| *dim = *dim * block);
    let crops = (1..).zip(pairs(crops, blocks.len())?);
    Ok(crops.fold(moved.reshape(&dims), |x, (axis, [before, after])| {
        x.slice(axis, before, dims[axis] - before - after)
    }))
}
