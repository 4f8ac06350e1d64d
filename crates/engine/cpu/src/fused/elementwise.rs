//! The elementwise primitives on lanes. Bools are masks, and bytes are widened to `I32`.

use anabranch_interp::scalar;
use anabranch_ir::{Binary, Compare, Cost, Prim, Unary};
use anabranch_simd::{Address, Builder, Condition, Operand, Scalar, Ty, Value};
use anabranch_tensor::DType;

use crate::codegen;

pub fn lane_type(dtype: DType) -> Option<Ty> {
    Some(match dtype {
        DType::F32 => Ty::F32,
        DType::F64 => Ty::F64,
        DType::I32 | DType::U8 => Ty::I32,
        DType::I64 => Ty::I64,
        DType::Bool => Ty::Mask32,
        _ => return None,
    })
}

/// The type in which elements of a supported dtype are loaded and stored.
pub fn stored_type(dtype: DType) -> Ty {
    lane_type(dtype).filter(|ty| !ty.is_mask()).unwrap_or(Ty::I32)
}

/// Lanes as they were loaded, ready for arithmetic.
pub fn from_stored(loaded: Value<'_>, dtype: DType) -> Value<'_> {
    if dtype == DType::Bool { loaded.ne(0) } else { loaded }
}

pub fn to_stored(value: Value<'_>) -> Value<'_> {
    if value.ty().is_mask() { cast(value, DType::I32) } else { value }
}

/// One element in every lane.
pub fn load_one(address: Address<'_>, dtype: DType) -> Value<'_> {
    from_stored(address.load_one(stored_type(dtype)), dtype)
}

pub fn constant(b: &Builder, dtype: DType, bits: i64) -> Value<'_> {
    if dtype == DType::Bool { b.truth(bits != 0) } else { b.bits(stored_type(dtype), bits) }
}

/// Whether there is vector code for an elementwise primitive whose last operand has `dtype`: for
/// what scalar code has, on fewer dtypes.
pub fn has_code(prim: &Prim, dtype: DType) -> bool {
    let computes = |dtype: DType| lane_type(dtype).is_some() && dtype != DType::U8;
    match *prim {
        // Bytes are widened as they are loaded, so they can be moved and read but not computed.
        Prim::Cast(to) => lane_type(dtype).is_some() && computes(to),
        Prim::Compare(_) => lane_type(dtype).is_some(),
        Prim::Bitcast(to) => computes(dtype) && computes(to),
        _ => computes(dtype) && codegen::has_code(prim, dtype),
    }
}

/// Roughly the cycles that a primitive takes on one register.
pub fn cost(prim: &Prim) -> usize {
    match prim.info().cost {
        Cost::Simple | Cost::Combining | Cost::Heavy => 1,
        Cost::Quotient | Cost::Remainder => 6,
        Cost::Root => 8,
        Cost::Exponential => 16,
        Cost::Series => 40,
        Cost::Power => 120,
        Cost::Special => 400,
    }
}

/// Applies a primitive for which [`has_code`] holds. A lane that divides an integer by zero gets an
/// arbitrary result.
pub fn apply<'b>(prim: &Prim, args: &[Value<'b>]) -> Value<'b> {
    match (prim, args) {
        (Prim::Unary(op), &[x]) => unary(*op, x),
        (Prim::Binary(op), &[x, y]) => binary(*op, x, y),
        (Prim::Compare(op), &[x, y]) => compare(*op, to_stored(x), to_stored(y)),
        (Prim::Select, &[condition, x, y]) => condition.select(x, y),
        (Prim::Cast(to), &[x]) => cast(x, *to),
        (Prim::Bitcast(to), &[x]) => x.bitcast(stored_type(*to)),
        _ => unreachable!("{prim:?} is not elementwise"),
    }
}

/// Whether the vector code of a primitive is a scalar call for each lane. This writes that code to see.
pub fn calls_for_each_lane(
    program: &anabranch_ir::Program,
    prim: &Prim,
    args: &[anabranch_ir::Value],
) -> bool {
    if !matches!(prim, Prim::Unary(_) | Prim::Binary(_)) || cost(prim) == 1 {
        return false;
    }
    let Some(dtype @ (DType::F32 | DType::F64)) = program.ty(args[0]).dtype() else { return false };
    let level = anabranch_simd::Level::Portable;
    let b = Builder::new(level, level.lanes());
    let operand = |&arg| match program.constant(arg).filter(|it| it.len() == 1).map(|it| it.bytes())
    {
        Some(Ok(bytes)) => constant(&b, dtype, anabranch_plan::element_bits(bytes)),
        _ => load_one(b.param(0).element(0, dtype.size()), dtype),
    };
    apply(prim, &Vec::from_iter(args.iter().map(operand))).is_call()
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
        Unary::Erf if x.ty() == Ty::F32 => x.erf(),
        _ if x.ty() == Ty::F32 => x.call(Scalar::Unary32(scalar::unary_f32(op)), x),
        _ => x.call(Scalar::Unary64(scalar::unary_f64(op)), x),
    }
}

pub fn binary<'b>(op: Binary, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    match op {
        Binary::Div | Binary::Rem | Binary::FloorDiv | Binary::FloorMod if !x.ty().is_float() => {
            divide(op, x, y)
        }
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::FloorDiv => floor_divide(x, y),
        Binary::Pow if y.constant() == 2.like(y).constant() => x * x,
        Binary::Pow if x.ty() == Ty::F32 => x.pow(y),
        // In this order, a tie between zeros gives the first operand.
        Binary::Max => y.max(x),
        Binary::Min => y.min(x),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::Shl | Binary::Shr => shift(op, x, y),
        _ => lane_by_lane(op, x, y),
    }
}

fn lane_by_lane<'b>(op: Binary, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    match x.ty() {
        Ty::F32 => x.call(Scalar::Binary32(scalar::binary_f32(op)), y),
        _ => x.call(Scalar::Binary64(scalar::binary_f64(op)), y),
    }
}

fn shift<'b>(op: Binary, x: Value<'b>, count: Value<'b>) -> Value<'b> {
    let most = 8 * x.ty().size() as i64 - 1;
    let fits = match count.constant() {
        Some(count) => x.builder().truth((0..=most).contains(&count)),
        None => (count & !most).eq(0),
    };
    let count = fits.select(count, most);
    if op == Binary::Shl { fits.select(x << count, 0) } else { x >> count }
}

/// The rounded quotient may have reached a whole number that the exact one falls short of.
fn floor_divide<'b>(x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let (b, whole) = (x.builder(), (x / y).floor());
    let rest = whole.mul_sub_from(y, x);
    let overshot = (rest.lt(0.0) & y.gt(0.0)) | (rest.gt(0.0) & y.lt(0.0));
    let result = b.variable(overshot.select(whole - 1.0, whole));
    let countable = if x.ty() == Ty::F32 { 2f64.powi(21) } else { 2f64.powi(50) };
    let unusual = !(whole.abs().lt(countable) & y.abs().lt(f64::INFINITY));
    b.when(Condition::any(unusual), || result.set(lane_by_lane(Binary::FloorDiv, x, y)));
    result.get()
}

fn divide<'b>(op: Binary, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let quotient = match y.constant() {
        Some(divisor @ 1..) if divisor.count_ones() == 1 => {
            let shift = i64::from(divisor.ilog2());
            match op {
                Binary::FloorDiv => return x >> shift,
                Binary::FloorMod => return x & (divisor - 1),
                _ => x.lt(0).select(x + (divisor - 1), x) >> shift,
            }
        }
        Some(1..) => x / y,
        // The instruction traps on zero, and on the least integer over -1.
        _ => y.eq(-1).select(-x, x / (y.eq(0) | y.eq(-1)).select(1.like(y), y)),
    };
    let rest = x - quotient * y;
    let rounded_up = rest.ne(0) & (rest ^ y).lt(0);
    match op {
        Binary::Div => quotient,
        Binary::Rem => rest,
        Binary::FloorDiv => rounded_up.select(quotient - 1, quotient),
        _ => rounded_up.select(rest + y, rest),
    }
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

pub fn cast(x: Value<'_>, to: DType) -> Value<'_> {
    let (b, ty) = (x.builder(), stored_type(to));
    match (x.ty().is_mask(), to) {
        (true, DType::Bool) => x,
        (true, _) => x.select(b.integer(ty, 1), 0),
        (false, DType::Bool) => x.ne(0),
        _ if x.ty().is_float() && !ty.is_float() => {
            let greatest = if ty.is_wide() { i64::MAX } else { i32::MAX.into() };
            let too_large = x.ge(greatest as f64 + 1.0);
            let saturated = too_large.select(b.integer(ty, greatest), x.convert(ty));
            x.is_nan().select(b.integer(ty, 0), saturated)
        }
        _ => x.convert(ty),
    }
}
