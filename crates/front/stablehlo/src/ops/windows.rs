//! Reducing, and scattering through, a window that slides over every axis.

use anabranch_ir::{Compare, Reduction};
use anabranch_library::formula::Term;
use anabranch_library::indexing::{Margins, pad};
use anabranch_library::windows::{Slide, Window};
use anabranch_tensor::{DType, Result, bail, ensure};

use super::Rule::{Several, Single};
use super::elementwise::{comparison, ordered};
use super::movement::MAX_STEP;
use super::reductions::{identity, is_identity, reduction};
use super::{Call, Rules, Terms, empty, filling};
use crate::{Block, Operation};

pub(super) const RULES: Rules = &[
    ("reduce_window", Several(reduce_window)),
    ("select_and_scatter", Single(select_and_scatter)),
];

/// The strides, dilations or sizes along `rank` axes, which are 1 if they are not given.
pub(super) fn steps(op: &Operation, name: &str, rank: usize) -> Result<Vec<usize>> {
    let steps = Some(op.below(name, MAX_STEP)?).filter(|it| !it.is_empty());
    let steps = steps.unwrap_or_else(|| vec![1; rank]);
    ensure!(steps.len() == rank && !steps.contains(&0), "'{name}' needs {rank} positive numbers");
    Ok(steps)
}

/// How a window moves, and what must first be done to its operand: dilating and cutting.
pub(super) fn motion(
    op: &Operation,
    [base_dilations, dilations]: [&str; 2],
    padding: &[i64],
    rank: usize,
) -> Result<(Vec<Margins>, Vec<Slide>)> {
    let (strides, gaps) = (steps(op, "window_strides", rank)?, steps(op, base_dilations, rank)?);
    let (dilations, edges) = (steps(op, dilations, rank)?, padding.as_chunks::<2>().0);
    let is_modest = padding.iter().all(|edge| edge.unsigned_abs() < MAX_STEP as u64);
    ensure!(is_modest && [0, 2 * rank].contains(&padding.len()), "the padding does not fit");
    let along = |axis: usize| {
        let edges = edges.get(axis).copied().unwrap_or_default();
        // One side's cut may reach into the other's padding.
        let cuts = edges.iter().any(|&edge| edge < 0);
        let (early, late) =
            if cuts { (edges, [0; 2]) } else { ([0; 2], edges.map(|it| it as usize)) };
        let slide = Slide { stride: strides[axis], dilation: dilations[axis], padding: Some(late) };
        (Margins { edges: early, between: gaps[axis] - 1 }, slide)
    };
    Ok((0..rank).map(along).unzip())
}

fn window(op: &Operation, rank: usize) -> Result<(Vec<Margins>, Window)> {
    let names = ["base_dilations", "window_dilations"];
    let (margins, slides) = motion(op, names, &op.ints("padding")?, rank)?;
    Ok((margins, Window { sizes: steps(op, "window_dimensions", rank)?, slides }))
}

/// The axis of a window that makes a running reduction, and whether that runs backwards.
fn running(window: &Window, x: Term) -> Option<(usize, bool)> {
    let axis = window.sizes.iter().position(|&size| size > 1)?;
    let is_still = |at: usize| at == axis || window.sizes[at] == 1 && window.slides[at].is_still();
    let (len, slide) = (window.sizes[axis], window.slides[axis]);
    let spans = x.dim(axis).as_int() == Some(len as i64) && (0..window.sizes.len()).all(is_still);
    let is_padded = |padding| spans && slide == Slide { padding: Some(padding), ..Slide::STILL };
    [[len - 1, 0], [0, len - 1]].into_iter().position(is_padded).map(|side| (axis, side == 1))
}

pub(super) fn reduce_window<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    if let Some(none) = c.op.results.iter().map(|(_, ty)| empty(c.site, ty)).collect() {
        return Ok(none);
    }
    let [xs, inits] = c.reduced()?;
    let (margins, window) = window(c.op, xs[0].rank()?)?;
    let spread = xs.iter().zip(&inits).map(|(&x, &init)| pad(x, init, &margins));
    let xs = spread.collect::<Result<Vec<_>>>()?;
    let (&[x], &[init]) = (&*xs, &*inits) else {
        let taps = xs.iter().zip(&inits).map(|(&x, &init)| window.taps(x, init));
        let taps = taps.collect::<Result<Vec<_>>>()?;
        let dims = taps[0][0].dims()?;
        let totals = inits.iter().map(|&init| filling(init, &dims)).collect();
        return Ok((0..taps[0].len()).fold(totals, |totals: Terms, tap| {
            c.combine(&[totals, taps.iter().map(|of_one| of_one[tap]).collect()].concat())
        }));
    };
    let combine = |a, b| c.combine(&[a, b])[0];
    let total = match reduction(c.op.region(0)?, x.dtype()).filter(|&op| is_identity(op, init)) {
        Some(op) if let Some((axis, backwards)) = running(&window, x) => {
            x.cumulative(op, axis, false, backwards)
        }
        Some(_) => window.reduce(x.widened(), init.widened(), combine)?.cast(x.dtype()),
        None => {
            let total = window.reduce(x, init, combine)?;
            combine(filling(init, &total.dims()?), total)
        }
    };
    Ok(vec![total])
}

/// The comparison by which a window's choice so far stays against its next element.
fn selection(block: &Block) -> Option<Compare> {
    let test = block.definition(*block.results.first()?).filter(|op| op.name == "compare")?;
    let in_order = test.operands.iter().map(|&id| block.param(id)).eq([Some(0), Some(1)]);
    comparison(test).ok().filter(|_| in_order).map(|(direction, _)| direction)
}

/// Adding at each window's choice is the derivative of choosing.
fn select_and_scatter<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [keys, source, init] = c.args()?;
    let (stays, extreme) = match selection(c.op.region(0)?) {
        Some(stays @ (Compare::Ge | Compare::Gt)) => (stays, Reduction::Max),
        Some(stays @ (Compare::Le | Compare::Lt)) => (stays, Reduction::Min),
        _ => bail!(Unimplemented, "only a window's greatest or least element can be selected"),
    };
    let dtype = source.dtype();
    let sum = if dtype == DType::Bool { Reduction::Max } else { Reduction::Sum };
    let adds = reduction(c.op.region(1)?, dtype) == Some(sum);
    ensure!(adds, Unimplemented, "what is selected can only be added to");
    let (margins, window) = window(c.op, keys.rank()?)?;
    let (fill, keys) = (identity(extreme, keys), keys.stop_gradient());
    let wide = if dtype.is_float() { source.widened() } else { source.cast(DType::F64) };
    let zeros = c.site.zeros(wide.dtype(), &keys.dims()?);
    let keys = pad(keys, fill, &margins)?;
    let sums = zeros.pull_back(wide, &|values| {
        let values = pad(values, c.site.zero(wide.dtype()), &margins)?;
        window.select([keys, fill], values, |key, best| !ordered(stays, best, key))
    })?;
    let sums = sums + init.cast(wide.dtype());
    Ok(if dtype.is_integer() { sums.cast(DType::I64).cast(dtype) } else { sums.cast(dtype) })
}
