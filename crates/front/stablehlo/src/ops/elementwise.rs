//! Arithmetic, comparisons and conversions. Where the specification leaves a result open, as for
//! a division by zero, it is XLA's.

use anabranch_ir::{Binary as B, Compare, Prim, Unary as U};
use anabranch_library::bits::{bits, leading_zeros, population_count, reinterpret};
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, bail, ensure};

use super::Rule::{Binary, Elementwise, Unary};
use super::{Call, Rules};
use crate::{Attr, Element, Operation};

pub(super) const RULES: Rules = &[
    ("constant", Elementwise(constant)),
    ("abs", Unary(|x| x.abs())),
    ("negate", Unary(|x| -x)),
    ("not", Unary(|x| !x)),
    ("sign", Unary(|x| x.eq(0).select(x, x.sign()))),
    ("floor", Unary(|x| x.floor())),
    ("ceil", Unary(|x| x.ceil())),
    ("round_nearest_even", Unary(|x| x.round())),
    ("round_nearest_afz", Unary(round_away)),
    ("sqrt", Unary(|x| x.sqrt())),
    ("rsqrt", Unary(|x| x.rsqrt())),
    ("cbrt", Unary(|x| x.unary(U::Cbrt))),
    ("exponential", Unary(|x| x.exp())),
    ("exponential_minus_one", Unary(|x| x.expm1())),
    ("log", Unary(|x| x.log())),
    ("log_plus_one", Unary(|x| x.unary(U::Log1p))),
    ("logistic", Unary(|x| x.sigmoid())),
    ("sine", Unary(|x| x.unary(U::Sin))),
    ("cosine", Unary(|x| x.unary(U::Cos))),
    ("tan", Unary(|x| x.unary(U::Tan))),
    ("tanh", Unary(|x| x.tanh())),
    ("real", Unary(real)),
    ("imag", Unary(|x| if x.dtype().is_complex() { x.unary(U::Imag) } else { x.zeros_like() })),
    ("is_finite", Unary(|x| x.abs().lt(f64::INFINITY))),
    ("popcnt", Unary(population_count)),
    ("count_leading_zeros", Unary(leading_zeros)),
    ("add", Binary(|x, y| if x.dtype() == DType::Bool { x | y } else { x + y })),
    ("subtract", Binary(|x, y| x - y)),
    ("multiply", Binary(|x, y| if x.dtype() == DType::Bool { x & y } else { x * y })),
    ("divide", Binary(|x, y| divided(B::Div, x, y, || !x.site.zero(x.dtype())))),
    ("remainder", Binary(|x, y| divided(B::Rem, x, y, || x))),
    ("power", Binary(power)),
    ("atan2", Binary(atan2)),
    ("maximum", Binary(|x, y| extreme(Compare::Ge, x, y))),
    ("minimum", Binary(|x, y| extreme(Compare::Le, x, y))),
    ("and", Binary(|x, y| x & y)),
    ("or", Binary(|x, y| x | y)),
    ("xor", Binary(|x, y| x.binary(B::Xor, y))),
    ("shift_left", Binary(|x, y| x.binary(B::Shl, y))),
    ("shift_right_arithmetic", Binary(|x, y| shifted_right(x, y, DType::is_signed))),
    ("shift_right_logical", Binary(|x, y| shifted_right(x, y, DType::is_unsigned))),
    ("complex", Binary(|x, y| x.binary(B::Complex, y))),
    ("select", Elementwise(|c| c.args().map(|[test, yes, no]| test.select(yes, no)))),
    ("clamp", Elementwise(clamp)),
    ("compare", Elementwise(compare)),
    ("convert", Elementwise(convert)),
    ("bitcast_convert", Elementwise(bitcast)),
    ("reduce_precision", Elementwise(reduce_precision)),
];

fn constant<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    match c.op.attr("value") {
        Some(Attr::Tensor(tensor)) => Ok(c.site.constant(tensor.clone())),
        Some(Attr::Splat(scalar, _)) => Ok(c.site.constant(scalar.clone()).broadcast(&c.dims()?)),
        _ => bail!("the value must be a tensor"),
    }
}

fn real(x: Term) -> Term {
    if x.dtype().is_complex() { x.unary(U::Real) } else { x }
}

fn round_away(x: Term) -> Term {
    let is_tie = (x - x.floor()).eq(0.5) & (x.ceil() - x).eq(0.5);
    is_tie.select(x.lt(0).select(x.floor(), x.ceil()), x.round())
}

/// Integers do not fail on a zero.
fn divided<'a>(op: B, x: Term<'a>, y: Term<'a>, by_zero: impl Fn() -> Term<'a>) -> Term<'a> {
    if !x.dtype().is_integer() {
        return x.binary(op, y);
    }
    y.eq(0).select(by_zero(), x.binary(op, y.eq(0).select(1, y)))
}

/// Only 1 and -1 have a negative power that is a whole number but zero.
fn power<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    if !x.dtype().is_signed() {
        return x.pow(y);
    }
    x.pow(y.lt(0).select(y.floor_mod(2), y)).only_where(y.ge(0) | x.abs().eq(1))
}

fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    if !x.dtype().is_complex() {
        return y.binary(B::Atan2, x);
    }
    let [zero, one] = [0.0, 1.0].map(|n| x.site.number(x.dtype().real(), n));
    let i = zero.binary(B::Complex, one);
    -i * ((x + y * i) / (x * x + y * y).sqrt()).log()
}

/// Complex numbers are ordered by their real parts first.
pub(super) fn ordered<'a>(op: Compare, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    match x.dtype() {
        _ if matches!(op, Compare::Eq | Compare::Ne) => x.compare(op, y),
        DType::Bool => x.cast(DType::I32).compare(op, y.cast(DType::I32)),
        dtype if dtype.is_complex() => {
            let by = |part| x.unary(part).compare(op, y.unary(part));
            real(x).eq(real(y)).select(by(U::Imag), by(U::Real))
        }
        _ => x.compare(op, y),
    }
}

fn extreme<'a>(keeps: Compare, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    match x.dtype() {
        DType::Bool | DType::C64 | DType::C128 => ordered(keeps, x, y).select(x, y),
        _ if keeps == Compare::Ge => x.max(y),
        _ => x.min(y),
    }
}

fn clamp<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [low, x, high] = c.args()?;
    Ok(extreme(Compare::Le, extreme(Compare::Ge, x, low), high))
}

/// The shift that integers of the same width do if they are of this `kind`.
fn shifted_right<'a>(x: Term<'a>, count: Term<'a>, kind: fn(DType) -> bool) -> Term<'a> {
    let dtype = x.dtype();
    let like = DType::ALL.iter().copied().find(|&it| kind(it) && it.size() == dtype.size());
    let like = like.unwrap_or(dtype);
    x.cast(like).binary(B::Shr, count.cast(like)).cast(dtype)
}

/// Integers in the order of `x`. There -0 is below 0, and a NaN beyond its sign's infinity.
pub(super) fn total_order(x: Term) -> Term {
    match x.dtype() {
        DType::Bool => x.cast(DType::I32),
        dtype if dtype.is_float() => {
            let bits = bits(x.stop_gradient());
            let magnitude = x.site.int(i64::MAX >> (64 - 8 * dtype.size())).cast(bits.dtype());
            bits.lt(0).select(bits.binary(B::Xor, magnitude), bits)
        }
        _ => x,
    }
}

/// A comparison's direction, and whether it is in the total order.
pub(super) fn comparison(op: &Operation) -> Result<(Compare, bool)> {
    use Compare::*;
    const TOTAL_ORDER: i64 = 2;
    let direction = [Eq, Ne, Ge, Gt, Le, Lt][op.axis("comparison_direction", 6)?];
    Ok((direction, op.int("compare_type").is_ok_and(|kind| kind == TOTAL_ORDER)))
}

fn compare<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let (direction, is_total) = comparison(c.op)?;
    let [x, y] = c.args()?.map(|x| if is_total { total_order(x) } else { x });
    Ok(ordered(direction, x, y))
}

fn convert<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let ([x], dtype) = (c.args()?, c.dtype()?);
    Ok(match c.op.ty()?.element {
        // It is rounded from the precision that it has.
        Element::Float8(_) => real(x),
        _ if dtype.is_complex() => x.cast(dtype),
        _ => real(x).cast(dtype),
    })
}

fn bitcast<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let [x] = c.args()?;
    let from = c.op.operands.first().and_then(|&id| c.scope.element(id));
    let x = if let Some(Element::Float8(format)) = from { format.encode(x) } else { x };
    match c.op.ty()?.element {
        Element::Float8(format) => Ok(format.decode(reinterpret(x, DType::U8)?)),
        element => reinterpret(x, element.dtype()?),
    }
}

/// Rounds to nearest even on the bits, and then overflows to infinity or underflows to zero.
fn reduce_precision<'a>(c: Call<'a, '_>) -> Result<Term<'a>> {
    let ([x], site) = (c.args()?, c.site);
    let (exponent, mantissa) = (c.op.int("exponent_bits")?, c.op.int("mantissa_bits")?);
    ensure!(exponent >= 1 && mantissa >= 0, "a float needs an exponent and a mantissa");
    let (own_exponent, own_mantissa) = match x.dtype() {
        DType::F16 => (5, 10),
        DType::BF16 => (8, 7),
        DType::F32 => (8, 23),
        DType::F64 => (11, 52),
        other => bail!("{other} has no precision to reduce"),
    };
    let mut word = bits(x.stop_gradient());
    let dtype = word.dtype();
    let int = |n: i64| site.int(n).cast(dtype);
    if let dropped @ 1.. = own_mantissa - mantissa {
        let is_odd = word.binary(B::Shr, int(dropped)) & int(1);
        word = (word + is_odd + int((1 << (dropped - 1)) - 1)) & int(-1 << dropped);
    }
    if exponent < own_exponent {
        let [own_bias, bias] = [own_exponent, exponent].map(|bits| (1 << (bits - 1)) - 1);
        let infinity = int(((1 << own_exponent) - 1) << own_mantissa);
        let (power, sign) = (word & infinity, word & int(-1 << (own_exponent + own_mantissa)));
        word = power.gt(int((own_bias + bias) << own_mantissa)).select(sign | infinity, word);
        word = power.le(int((own_bias - bias) << own_mantissa)).select(sign, word);
    }
    let rounded = x.ne(x).select(x, site.prim(Prim::Bitcast(x.dtype()), &[word]));
    Ok(rounded.with_gradient(&[x], |dy| vec![dy]))
}
