//! Rounding floats to the values that a quantised type could hold, as training for it does; and
//! reading such values back as floats.

use anabranch_ir::Reduction;
use anabranch_tensor::{DType, Result, bail, dispatch, ensure};

use crate::formula::{NodeSite, Term, several, single};
use crate::registry::Op;

pub(super) const OPS: &[Op] = &[
    single("Dequantize", dequantize),
    single("FakeQuantWithMinMaxArgs", |s| Ok(Grid::from_attrs(s)?.quantize(s.input(0)))),
    single("FakeQuantWithMinMaxVars", |s| {
        Ok(Grid::new(s, s.input(1), s.input(2))?.quantize(s.input(0)))
    }),
    single("FakeQuantWithMinMaxVarsPerChannel", |s| {
        Ok(Grid::new(s, s.input(1), s.input(2))?.quantize(s.input(0)))
    }),
    single("FakeQuantWithMinMaxArgsGradient", |s| {
        Ok(Grid::from_attrs(s)?.gradients(s.input(0), s.input(1))[0])
    }),
    several("FakeQuantWithMinMaxVarsGradient", |s| {
        Ok(Grid::new(s, s.input(2), s.input(3))?.gradients(s.input(0), s.input(1)))
    }),
    several("FakeQuantWithMinMaxVarsPerChannelGradient", |s| {
        Ok(Grid::new(s, s.input(2), s.input(3))?.gradients(s.input(0), s.input(1)))
    }),
    single("QuantizeAndDequantizeV2", |s| symmetric(s, s.attr("num_bits")?, false)),
    single("QuantizeAndDequantizeV3", |s| symmetric(s, s.input(3).known_int()?, false)),
    single("QuantizeAndDequantizeV4", |s| symmetric(s, s.attr("num_bits")?, true)),
    several("QuantizeAndDequantizeV4Grad", |s| {
        let [dy, x, min, max] = s.inputs();
        Ok(vec![
            dy.only_where(x.ge(along_axis(s, min, x)?) & x.le(along_axis(s, max, x)?)),
            min.zeros_like(),
            max.zeros_like(),
        ])
    }),
];

/// Evenly spaced values from about `min` to about `max`, shifted so that zero is one of them.
struct Grid<'a> {
    min: Term<'a>,
    max: Term<'a>,
    steps: f64,
    low: Term<'a>,
    high: Term<'a>,
    /// Where `min` and `max` are both zero, as they are before training.
    is_unset: Term<'a>,
}

impl<'a> Grid<'a> {
    fn new(s: NodeSite<'a>, min: Term<'a>, max: Term<'a>) -> Result<Self> {
        let (bits, narrow) = (s.attr::<i64>("num_bits")?, s.attr::<bool>("narrow_range")?);
        ensure!((2..=16).contains(&bits), "num_bits must be from 2 to 16, not {bits}");
        let (first, last) = (f64::from(narrow), ((1 << bits) - 1) as f64);
        let spacing = (max - min) / (last - first);
        let zero = ((first - min / spacing).clamp(first, last) + 0.5).floor();
        let (low, high) = ((first - zero) * spacing, (last - zero) * spacing);
        Ok(Self { min, max, steps: last - first, low, high, is_unset: min.eq(0) & max.eq(0) })
    }

    fn from_attrs(s: NodeSite<'a>) -> Result<Self> {
        let (min, max) = (s.float("min")?, s.float("max")?);
        ensure!(min < max, "min must be below max");
        Self::new(s, s.number(DType::F32, min), s.number(DType::F32, max))
    }

    fn quantize(&self, x: Term<'a>) -> Term<'a> {
        let (range, low) = (self.max - self.min, self.low);
        let (density, zero) = (self.steps / range, (-low * (self.steps / range) + 0.5).floor());
        let y =
            ((x.clamp(low, self.high) - low) * density - zero + 0.5).floor() * (range / self.steps);
        y.only_where(!self.is_unset)
            .with_gradient(&[x, self.min, self.max], |dy| self.gradients(dy, x))
    }

    /// Those of clipping `x`, by it and by both bounds.
    fn gradients(&self, dy: Term<'a>, x: Term<'a>) -> Vec<Term<'a>> {
        let (below, above) = (x.lt(self.low), x.gt(self.high));
        let bound = |beyond| dy.only_where(beyond).sum_to(self.min.shape());
        let passes = (x.ge(self.low) & x.le(self.high)) | self.is_unset;
        vec![dy.only_where(passes), bound(below), bound(above)]
    }
}

/// A bound, or a vector of them along the node's `axis`, shaped to broadcast against `x`.
fn along_axis<'a>(s: NodeSite<'a>, bound: Term<'a>, x: Term<'a>) -> Result<Term<'a>> {
    match s.attr("axis")? {
        -1 => Ok(bound),
        axis => Ok(bound.expand_to(x.rank()? - x.axis(axis)?)),
    }
}

/// Scales by as much as lets both bounds fit. The derivative passes straight through, or, if
/// `clips`, only between the given bounds.
fn symmetric(s: NodeSite, bits: i64, clips: bool) -> Result<Term> {
    let ([x, min, max], signed) = (s.inputs(), s.attr::<bool>("signed_input")?);
    ensure!((1..62).contains(&bits), "num_bits must be from 1 to 61, not {bits}");
    let top = (1i64 << (bits - i64::from(signed))) as f64;
    let (first, last) =
        (if signed { f64::from(s.attr::<bool>("narrow_range")?) - top } else { 0.0 }, top - 1.0);
    let (given, axis) = ([along_axis(s, min, x)?, along_axis(s, max, x)?], s.attr::<i64>("axis")?);
    let others: Vec<_> = (0..x.rank()?).filter(|&other| other as i64 != axis).collect();
    let range_given = s.attr("range_given")?;
    let [min, max] = if range_given {
        given
    } else {
        [Reduction::Min, Reduction::Max].map(|op| x.reduce(op, &others).expand(&others))
    };
    let [from_min, from_max] = [(min, first), (max, last)]
        .map(|(bound, level)| (bound * level).le(0).select(f64::from(f32::MAX), level / bound));
    let (scale, spacing) =
        (from_min.min(from_max), from_min.lt(from_max).select(min / first, max / last));
    let scaled = if range_given { x.clamp(first * spacing, last * spacing) } else { x } * scale;
    let rounded = match s.attr_or("round_mode", "HALF_TO_EVEN")? {
        "HALF_TO_EVEN" => scaled.round(),
        "HALF_UP" => (scaled + 0.5).floor(),
        other => bail!("there is no rounding mode '{other}'"),
    };
    let passes = if clips { x.ge(given[0]) & x.le(given[1]) } else { s.flag(true) };
    Ok((rounded * spacing).with_gradient(&[x], |dy| vec![dy.only_where(passes)]))
}

/// The numbers that quantised integers stand for, as in a graph whose weights were shrunk.
fn dequantize(s: NodeSite) -> Result<Term> {
    let (x, axis) = (s.input(0), s.attr::<i64>("axis")?);
    let trailing = if axis == -1 { 0 } else { x.rank()? - x.axis(axis)? };
    let [low, high] = [1, 2].map(|input| match trailing {
        0 => s.input(input).reshape(&[]),
        _ => s.input(input).expect_rank(1).expand_to(trailing),
    });
    let (lowest, highest) = dispatch!(x.dtype(), [int], T => (T::MIN as f64, T::MAX as f64),
        _ => bail!("{} is not a quantised type", x.dtype()));
    let (x, step) = (x.cast(DType::F32), (high - low) / (highest - lowest));
    let real = match s.attr("mode")? {
        "MIN_COMBINED" => (x - lowest) * step + low,
        "MIN_FIRST" => {
            let steps = low / step;
            let start = steps.sign() * (steps.abs() + 0.5).floor() * step;
            high.eq(low).select(low, start) - lowest * step + x * step
        }
        "SCALED" if lowest == 0.0 => x * (high / highest),
        "SCALED" => {
            let lowest = lowest + f64::from(s.attr::<bool>("narrow_range")?);
            x * (low / lowest).max(high / highest)
        }
        other => bail!("there is no quantisation mode '{other}'"),
    };
    Ok(real.cast(s.attr("dtype")?))
}
