//! Reading and writing one block at a computed place, as XLA defines it: a block that would stick
//! out is moved until it fits.

use anabranch_ir::Combine;
use anabranch_tensor::{Result, ensure};

use crate::formula::Term;
use crate::indexing::clamped;

/// The axes that the block may not span whole, with the start along each. The axis that it cuts
/// most comes first, so that every later step works on little.
fn cuts<'a>(
    x: Term<'a>,
    starts: &[Term<'a>],
    sizes: &[Term<'a>],
) -> Result<Vec<(usize, Term<'a>)>> {
    let dims = x.dims()?;
    let has_rank = starts.len() == dims.len() && sizes.len() == dims.len();
    ensure!(has_rank, "a block of {} needs a start and a size for each axis", x.ty());
    let mut axes = Vec::from_iter((0..dims.len()).filter(|&axis| !sizes[axis].is(dims[axis])));
    let fits = |axis: usize| sizes[axis].ge(0) & sizes[axis].le(dims[axis]);
    let all_fit = axes.iter().fold(x.site.flag(true), |all, &axis| all & fits(axis));
    all_fit.require("the block is larger than the operand", &[x.site.vector(sizes), x.shape()])?;
    let share = |axis: usize| match (sizes[axis].as_int(), dims[axis].as_int()) {
        (Some(size), Some(len)) => size as f64 / len as f64,
        (Some(_), None) => 1.0,
        (None, _) => 2.0,
    };
    axes.sort_by(|&a, &b| share(a).total_cmp(&share(b)));
    let start = |axis: usize| clamped(starts[axis], sizes[axis], dims[axis]).index();
    Ok(axes.into_iter().map(|axis| (axis, start(axis))).collect())
}

pub fn read<'a>(x: Term<'a>, starts: &[Term<'a>], sizes: &[Term<'a>]) -> Result<Term<'a>> {
    let cuts = cuts(x, starts, sizes)?;
    Ok(cuts.into_iter().fold(x, |x, (axis, start)| x.slice(axis, start, sizes[axis])))
}

/// `x` with `block` in it. The engines do this in place where nothing else holds `x`.
pub fn write<'a>(x: Term<'a>, starts: &[Term<'a>], block: Term<'a>) -> Result<Term<'a>> {
    fn within<'a>(x: Term<'a>, cuts: &[(usize, Term<'a>)], block: Term<'a>) -> Term<'a> {
        let [(axis, start), ref inner @ ..] = *cuts else { return block };
        let part = match inner {
            [] => block,
            _ => within(x.slice(axis, start, block.dim(axis)), inner, block),
        };
        x.update_slice(axis, start, 1, part, Combine::Set)
    }
    Ok(within(x, &cuts(x, starts, &block.dims()?)?, block))
}
