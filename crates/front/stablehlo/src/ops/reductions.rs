//! Reductions, whose region says how to combine two elements, and the normalisations.

use anabranch_ir::Reduction;
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Tensor, bail, ensure};

use super::Rule::{Several, Single};
use super::{Call, Rules, Terms, filling};
use crate::{Attr, Block, Element};

pub(super) const RULES: Rules = &[
    ("reduce", Several(reduce)),
    ("batch_norm_inference", Single(|c| normalized(c, c.args()?))),
    ("batch_norm_training", Several(batch_norm_training)),
];

/// The primitive reduction that `block` is on this dtype, if any.
pub(super) fn reduction(block: &Block, dtype: DType) -> Option<Reduction> {
    let ([op], &[result], [(first, ty), (second, _)]) =
        (&*block.operations, &*block.results, &*block.params)
    else {
        return None;
    };
    let takes_both = op.operands == [*first, *second] || op.operands == [*second, *first];
    let is_whole = block.definition(result).is_some() && ty.element == Element::Plain(dtype);
    match (&*op.name, dtype) {
        _ if !takes_both || !is_whole => None,
        ("add" | "or" | "maximum", DType::Bool) => Some(Reduction::Max),
        ("multiply" | "and" | "minimum", DType::Bool) => Some(Reduction::Min),
        ("add", _) => Some(Reduction::Sum),
        ("multiply", _) => Some(Reduction::Prod),
        ("maximum", _) if !dtype.is_complex() => Some(Reduction::Max),
        ("minimum", _) if !dtype.is_complex() => Some(Reduction::Min),
        _ => None,
    }
}

/// What `op` makes of no elements.
pub(super) fn identity(op: Reduction, like: Term) -> Term {
    let site = like.site;
    site.attempt(|| Ok(site.constant(Tensor::zeros(like.dtype(), &[0])?).reduce(op, &[0])))
}

pub(super) fn is_identity(op: Reduction, x: Term) -> bool {
    x.eq(identity(op, x)).as_flag() == Some(true)
}

impl<'a> Call<'a, '_> {
    /// The first region, element by element, on the left operands and then as many right ones.
    pub(super) fn combine(self, args: &[Term<'a>]) -> Terms<'a> {
        let count = args.len() / 2;
        let results = self.op.region(0).and_then(|block| self.scope.lifted(block, args));
        let result = |at: usize| match &results {
            Ok(results) if results.len() == count => Ok(results[at]),
            Ok(_) => bail!("the region must give {count} values"),
            Err(error) => Err(error.clone()),
        };
        (0..count).map(|at| self.site.attempt(|| result(at))).collect()
    }

    /// The operands of a reduction and their first values, in the dtypes that its region takes.
    pub(super) fn reduced(self) -> Result<[Terms<'a>; 2]> {
        let (count, params) = (self.args.len() / 2, &self.op.region(0)?.params);
        let is_paired = count > 0 && [self.args.len(), params.len()] == [2 * count; 2];
        ensure!(is_paired, "each operand needs its first value");
        let promoted =
            self.args.iter().zip(params).map(|(x, (_, ty))| Ok(x.cast(ty.element.dtype()?)));
        let mut xs = promoted.collect::<Result<Vec<_>>>()?;
        let inits = xs.split_off(count);
        Ok([xs, inits])
    }
}

fn reduce<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let [xs, inits] = c.reduced()?;
    let (x, dims) = (xs[0], xs[0].dims()?);
    let mut axes = c.op.below("dimensions", dims.len())?;
    axes.sort_unstable();
    if let Some(op) = reduction(c.op.region(0)?, x.dtype()) {
        let total = x.reduce(op, &axes);
        let with_init = || total.binary(op.binary(x.dtype()), inits[0]);
        return Ok(vec![if is_identity(op, inits[0]) { total } else { with_init() }]);
    }
    let kept = Vec::from_iter((0..dims.len()).filter(|axis| !axes.contains(axis)));
    let sizes = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| dims[axis]));
    let (len, rest, order) =
        (c.site.product(&sizes(&axes)), sizes(&kept), [&*kept, &axes].concat());
    let lines = xs.iter().map(|x| x.transpose(&order).reshape(&[&*rest, &[len]].concat()));
    let totals = inits.into_iter().map(|init| filling(init, &rest));
    along_last(c, totals.collect(), lines.collect(), len)
}

/// Combines neighbours until one is left. The earlier element is always the left operand.
fn along_last<'a>(
    c: Call<'a, '_>,
    totals: Terms<'a>,
    mut lines: Terms<'a>,
    len: Term<'a>,
) -> Result<Terms<'a>> {
    let (site, last) = (c.site, totals[0].rank()?);
    let at = |lines: &[Term<'a>], place| Vec::from_iter(lines.iter().map(|it| it.at(last, place)));
    let Some(mut len) = len.as_int() else {
        let step = |trip, totals: &[Term<'a>]| c.combine(&[totals, &at(&lines, trip)].concat());
        return site.repeat(len, &totals, &step);
    };
    let mut leftovers = vec![];
    while len > 0 {
        leftovers.extend((len % 2 == 1).then(|| at(&lines, site.int(len - 1))));
        len /= 2;
        if len > 0 {
            let half = |x: &Term<'a>, side| x.strided(last, site.int(side), site.int(len), 2);
            let sides = [0, 1].map(|side| Vec::from_iter(lines.iter().map(|x| half(x, side))));
            lines = c.combine(&sides.concat());
        }
    }
    Ok(leftovers.into_iter().rfold(totals, |totals, later| c.combine(&[totals, later].concat())))
}

fn normalized<'a>(c: Call<'a, '_>, [x, features @ ..]: [Term<'a>; 5]) -> Result<Term<'a>> {
    let Some(&Attr::Float(epsilon)) = c.op.attr("epsilon") else { bail!("epsilon is missing") };
    let inner = x.rank()? - c.op.axis("feature_index", x.rank()?)?;
    let [scale, offset, mean, variance] = features.map(|it| it.expand_to(inner));
    Ok((x - mean) / (variance + epsilon).sqrt() * scale + offset)
}

fn batch_norm_training<'a>(c: Call<'a, '_>) -> Result<Terms<'a>> {
    let [x, scale, offset] = c.args()?;
    let (rank, feature) = (x.rank()?, c.op.axis("feature_index", x.rank()?)?);
    let others = Vec::from_iter((0..rank).filter(|&axis| axis != feature));
    let count = c.site.product(&Vec::from_iter(others.iter().map(|&axis| x.dim(axis))));
    let average = |x: Term<'a>| x.sum(&others) / count.cast(x.dtype());
    let mean = average(x);
    let centered = x - mean.expand_to(rank - feature);
    let variance = average(centered * centered);
    Ok(vec![normalized(c, [x, scale, offset, mean, variance])?, mean, variance])
}
