//! The elementwise primitives on lanes.

use anabranch_interp::scalar;
use anabranch_ir::{Binary, Compare, Cost, Prim, Unary};
use anabranch_simd::{Condition, Operand, Scalar, Ty, Value};
use anabranch_tensor::DType;

use super::conversion::{cast, lane_type, stored_type, to_stored, wrapped};
use super::integers::{divide, fills_lanes_unsigned, ordered, shift};
use crate::codegen;

/// Whether there is vector code for an elementwise primitive whose last operand has `dtype`.
pub fn has_code(prim: &Prim, dtype: DType) -> bool {
    lane_type(dtype).is_some() && codegen::has_code(prim, dtype)
}

/// Roughly the cycles that a primitive takes on one register.
pub fn cost(prim: &Prim) -> usize {
    match prim.info().cost {
        _ if matches!(prim, Prim::Cast(DType::F16 | DType::BF16)) => 4,
        Cost::Simple | Cost::Combining | Cost::Heavy => 1,
        Cost::Quotient | Cost::Remainder => 6,
        Cost::Root => 8,
        Cost::Exponential => 16,
        Cost::Series => 40,
        Cost::Power => 120,
    }
}

/// Applies a primitive for which [`has_code`] holds. A lane that divides an integer by zero gets an
/// arbitrary result.
pub fn apply<'b>(prim: &Prim, dtype: DType, args: &[Value<'b>]) -> Value<'b> {
    match (prim, args) {
        (Prim::Unary(op), &[x]) if fills_lanes_unsigned(dtype) => match op {
            Unary::Abs | Unary::Relu => x,
            Unary::Sign => to_stored(x.ne(0)).convert(x.ty()),
            _ => unary(*op, x),
        },
        (Prim::Unary(op), &[x]) => wrapped(unary(*op, x), dtype),
        (Prim::Binary(op), &[x, y]) => binary(*op, dtype, x, y),
        (Prim::Accumulate, &[x, y]) => binary(Binary::Add, dtype, x, y),
        (Prim::Compare(op), &[x, y]) => {
            let [x, y] = [x, y].map(|it| ordered(to_stored(it), dtype));
            compare(*op, x, y)
        }
        (Prim::Select, &[condition, x, y]) => condition.select(x, y),
        (Prim::Cast(to), &[x]) => cast(x, dtype, *to),
        (Prim::Bitcast(to), &[x]) if *to == dtype => x,
        (Prim::Bitcast(to), &[x]) => wrapped(x.bitcast(stored_type(*to)), *to),
        _ => unreachable!("{prim:?} is not elementwise"),
    }
}

/// `sum` on the product of `factors` and on `other`, with one rounding. The product is the operand
/// at `position`.
pub fn contract<'b>(
    sum: Binary,
    position: usize,
    [x, y]: [Value<'b>; 2],
    other: Value<'b>,
) -> Value<'b> {
    match (sum, position) {
        (Binary::Add, _) => x.mul_add(y, other),
        (_, 0) => x.mul_sub(y, other),
        _ => x.mul_sub_from(y, other),
    }
}

fn unary(op: Unary, x: Value<'_>) -> Value<'_> {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign => x.gt(0).select(1.like(x), x.lt(0).select((-1).like(x), x)),
        Unary::Relu => x.max(0),
        Unary::Not => !x,
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.like(x) / x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.expm1(),
        Unary::Log => x.log(),
        Unary::Log1p => x.log1p(),
        Unary::Log2 => x.log2(),
        Unary::Log10 => x.log10(),
        Unary::Cbrt => x.cbrt(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => x.sigmoid(),
        Unary::Softplus => x.softplus(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Asinh => x.asinh(),
        Unary::Acosh => x.acosh(),
        Unary::Atanh => x.atanh(),
        Unary::Erf => x.erf(),
        Unary::Erfc => x.erfc(),
        Unary::Conj | Unary::Real | Unary::Imag => unreachable!("lanes are not complex"),
    }
}

fn binary<'b>(op: Binary, dtype: DType, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let result = match op {
        Binary::Div | Binary::Rem | Binary::FloorDiv | Binary::FloorMod if dtype.is_integer() => {
            divide(op, dtype, x, y)
        }
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::FloorDiv => floor_divide(x, y),
        Binary::Rem | Binary::FloorMod => remainder(op, x, y),
        Binary::Pow if y.constant() == 2.like(y).constant() => x * x,
        Binary::Pow => x.pow(y),
        Binary::Atan2 => x.atan2(y),
        // In this order, a tie between zeros gives the first operand.
        Binary::Max => return ordered(ordered(y, dtype).max(ordered(x, dtype)), dtype),
        Binary::Min => return ordered(ordered(y, dtype).min(ordered(x, dtype)), dtype),
        Binary::And => return x & y,
        Binary::Or => return x | y,
        Binary::Xor => return x ^ y,
        Binary::Shl | Binary::Shr => shift(op, dtype, x, y),
        Binary::Complex => unreachable!("lanes are not complex"),
    };
    wrapped(result, dtype)
}

fn lane_by_lane<'b>(op: Binary, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    match x.ty() {
        Ty::F32 => x.call(Scalar::Binary32(scalar::binary_f32(op)), y),
        _ => x.call(Scalar::Binary64(scalar::binary_f64(op)), y),
    }
}

/// The rounded quotient may have reached a whole number that the exact one falls short of.
fn floor_divide<'b>(x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let whole = (x / y).floor();
    let rest = whole.mul_sub_from(y, x);
    let overshot = (rest.lt(0.0) & y.gt(0.0)) | (rest.gt(0.0) & y.lt(0.0));
    unless_unusual(overshot.select(whole - 1.0, whole), whole, Binary::FloorDiv, [x, y])
}

fn remainder<'b>(op: Binary, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let whole = (x.abs() / y.abs()).floor();
    let rest = whole.mul_sub_from(y.abs(), x.abs());
    let rest = rest.lt(0.0).select(rest + y.abs(), rest) | (x & -0.0);
    let wraps = (rest.lt(0.0) & y.gt(0.0)) | (rest.gt(0.0) & y.lt(0.0));
    let usual = if op == Binary::FloorMod { wraps.select(rest + y, rest) } else { rest };
    unless_unusual(usual, whole, op, [x, y])
}

/// `usual`, unless a quotient is too great to be exact, which leaves the vector to the scalar rule.
fn unless_unusual<'b>(
    usual: Value<'b>,
    quotient: Value<'b>,
    op: Binary,
    [x, y]: [Value<'b>; 2],
) -> Value<'b> {
    let (b, countable) =
        (x.builder(), if x.ty() == Ty::F32 { 2f64.powi(21) } else { 2f64.powi(50) });
    let (result, fits) =
        (b.variable(usual), quotient.abs().lt(countable) & y.abs().lt(f64::INFINITY));
    b.when(Condition::any(!fits), || result.set(lane_by_lane(op, x, y)));
    result.get()
}

fn compare<'b>(op: Compare, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    match op {
        Compare::Eq => x.eq(y),
        Compare::Ne => x.ne(y),
        Compare::Lt => x.lt(y),
        Compare::Le => x.le(y),
        Compare::Gt => x.gt(y),
        Compare::Ge => x.ge(y),
    }
}
