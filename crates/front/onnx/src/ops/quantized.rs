//! Quantizing, and exact products of quantized numbers.

use anabranch_ir::Reduction;
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result};

use super::convolution::convolution;
use super::products::matmul;
use super::{NodeSite, Op, several, single, tensor_of};
use crate::elements::{Narrow, holder_of, integer_range};
use crate::import::channels_first;

pub const OPS: &[Op] = &[
    single("QuantizeLinear", quantize).giving(|s, _| tensor_of(quantized_dtype(s)?)),
    single("DequantizeLinear", |s| {
        let (x, scale) = (s.input(0), spread(s, s.input(1))?.widened());
        let wide = if x.dtype().is_integer() { DType::I32 } else { DType::F32 };
        let zero = s.optional(2).map(|zero| spread(s, zero)).transpose()?;
        let centred = zero.map_or(x, |zero| x.cast(wide) - zero.cast(wide));
        Ok((centred.cast(scale.dtype()) * scale).cast(output_dtype(s, s.input(1).dtype())?))
    })
    .giving(|s, _| tensor_of(output_dtype(s, s.input(1).dtype())?)),
    several("DynamicQuantizeLinear", |s| Ok(quantize_to_fit(s.input(0)).into()))
        .giving(|_, output| tensor_of(if output == 1 { DType::F32 } else { DType::U8 })),
    single("MatMulInteger", |s| product([s.input(0), s.input(1)], [s.optional(2), s.optional(3)]))
        .giving(|_, _| tensor_of(DType::I32)),
    single("ConvInteger", |s| {
        convolved(s, [s.input(0), s.input(1)], [s.optional(2), s.optional(3)]).map(channels_first)
    })
    .giving(|_, _| tensor_of(DType::I32)),
    single("QLinearMatMul", |s| {
        let sums = product([s.input(0), s.input(3)], [s.optional(2), s.optional(5)])?;
        Ok(requantized(s, sums, by_rows(s.input(1))))
    })
    .giving(|s, _| tensor_of(s.input(7).dtype())),
    single("QLinearConv", |s| {
        let sums = convolved(s, [s.input(0), s.input(3)], [s.optional(2), s.optional(5)])?;
        let sums = s.optional(8).map_or(sums, |bias| sums + bias);
        Ok(channels_first(requantized(s, sums, s.input(1))))
    })
    .giving(|s, _| tensor_of(s.input(7).dtype())),
];

fn output_dtype(s: NodeSite, default: DType) -> Result<DType> {
    s.attr_or("output_dtype", 0)
        .and_then(|code| if code == 0 { Ok(default) } else { holder_of(code) })
}

fn quantized_dtype(s: NodeSite) -> Result<DType> {
    s.optional(2).map_or_else(|| output_dtype(s, DType::U8), |zero| Ok(zero.dtype()))
}

/// A scale or a zero point for the whole input, for each place along an axis, or for each block,
/// shaped to broadcast against the input.
fn spread<'a>(s: NodeSite<'a>, parameter: Term<'a>) -> Result<Term<'a>> {
    let (x, block) = (s.input(0), s.attr_or::<usize>("block_size", 0)?);
    if parameter.ty().element_count() == Some(1) {
        return Ok(parameter.reshape(&[]));
    }
    let axis = s.axis(x, 1)?;
    Ok(match block {
        0 => parameter.expect_rank(1).expand_to(x.rank()? - axis),
        _ => parameter.gather(axis, s.iota(x.dim(axis)) / s.size(block)),
    })
}

/// The nearest integer of this many bits to `x + zero`, where `x` is rounded first.
fn saturated<'a>(x: Term<'a>, zero: Term<'a>, bits: usize) -> Term<'a> {
    let [least, most] = integer_range(zero.dtype(), bits);
    (x.round() + zero.cast(x.dtype())).clamp(least, most).cast(zero.dtype())
}

fn quantize(s: NodeSite) -> Result<Term> {
    let (scale, dtype) = (spread(s, s.input(1))?.widened(), quantized_dtype(s)?);
    let ratio = s.input(0).cast(scale.dtype()) / scale;
    let zero = s.optional(2).map_or(Ok(s.zero(dtype)), |zero| spread(s, zero))?;
    Ok(match s.narrow(2).or(Narrow::of(s.attr_or("output_dtype", 0)?)) {
        Some(format) if dtype.is_float() => {
            format.convert(ratio + zero, s.attr_or("saturate", true)?)
        }
        narrow => saturated(ratio, zero, narrow.map_or(8 * dtype.size(), |format| format.bits)),
    })
}

/// `x` as uint8, with the scale and the zero point that cover it and zero.
pub fn quantize_to_fit(x: Term<'_>) -> [Term<'_>; 3] {
    let (least, most) = (x.reduce_all(Reduction::Min).min(0), x.reduce_all(Reduction::Max).max(0));
    let scale = most.eq(least).select(1, (most - least) / 255);
    let zero = saturated(-least / scale, x.site.zero(DType::U8), 8);
    [saturated(x / scale, zero, 8), scale, zero]
}

/// A vector of a product's left operand has an entry for each row.
fn by_rows(parameter: Term) -> Term {
    let is_long = parameter.ty().rank() == Some(1) && parameter.ty().element_count() != Some(1);
    if is_long { parameter.expand(&[1]) } else { parameter }
}

/// A quantized operand less its zero point, as int32.
fn centred<'a>(x: Term<'a>, zero: Option<Term<'a>>) -> Term<'a> {
    let lone = |it: Term<'a>| if it.ty().element_count() == Some(1) { it.reshape(&[]) } else { it };
    let is_zero = |it: &Term| it.known_ints().is_ok_and(|all| all.iter().all(|&n| n == 0));
    let (x, zero) = (x.cast(DType::I32), zero.filter(|it| !is_zero(it)));
    zero.map_or(x, |zero| x - lone(zero).cast(DType::I32))
}

/// The product as int32.
pub fn product<'a>([a, b]: [Term<'a>; 2], zeros: [Option<Term<'a>>; 2]) -> Result<Term<'a>> {
    matmul(centred(a, zeros[0].map(by_rows)), centred(b, zeros[1]))
}

/// The convolution as int32, with its channels last.
fn convolved<'a>(
    s: NodeSite<'a>,
    [x, weights]: [Term<'a>; 2],
    zeros: [Option<Term<'a>>; 2],
) -> Result<Term<'a>> {
    let rank = weights.rank()?;
    let weights = centred(weights, zeros[1].map(|zero| zero.expand_to(rank)));
    convolution(s, centred(x, zeros[0]), weights)
}

/// The output of a QLinear op, whose first operand has this `scale`.
fn requantized<'a>(s: NodeSite<'a>, sums: Term<'a>, scale: Term<'a>) -> Term<'a> {
    let factor = scale.widened() * s.input(4).widened() / s.input(6).widened();
    saturated(sums.cast(factor.dtype()) * factor, s.input(7), 8)
}
