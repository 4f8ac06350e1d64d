//! How lanes hold each dtype, and casts between them.
//!
//! Bools are masks. Narrow integers are `I32`, extended as their signedness says. Wider unsigned
//! ones and half floats are their bits. A complex number is two vectors, which only a nest has.

use anabranch_simd::{Address, Builder, Operand, Ty, Value};
use anabranch_tensor::DType;

pub fn lane_type(dtype: DType) -> Option<Ty> {
    use DType::*;
    match dtype {
        F32 => Some(Ty::F32),
        F64 => Some(Ty::F64),
        I8 | U8 | I16 | U16 | I32 | U32 | F16 | BF16 => Some(Ty::I32),
        I64 | U64 => Some(Ty::I64),
        Bool => Some(Ty::Mask32),
        _ => None,
    }
}

/// The type in which elements of a supported dtype are loaded and stored.
pub fn stored_type(dtype: DType) -> Ty {
    lane_type(dtype).filter(|ty| !ty.is_mask()).unwrap_or(Ty::I32)
}

/// Lanes as they were loaded, ready for arithmetic.
pub fn from_stored(loaded: Value<'_>, dtype: DType) -> Value<'_> {
    match dtype {
        DType::Bool => loaded.ne(0),
        DType::I8 | DType::I16 => wrapped(loaded, dtype),
        _ => loaded,
    }
}

pub fn to_stored(value: Value<'_>) -> Value<'_> {
    if value.ty().is_mask() { cast(value, DType::Bool, DType::I32) } else { value }
}

/// One element in every lane.
pub fn load_one(address: Address<'_>, dtype: DType) -> Value<'_> {
    from_stored(address.load_one(stored_type(dtype)), dtype)
}

pub fn constant(b: &Builder, dtype: DType, bits: i64) -> Value<'_> {
    match dtype {
        DType::Bool => b.truth(bits != 0),
        DType::I8 => b.bits(Ty::I32, (bits as i8).into()),
        DType::I16 => b.bits(Ty::I32, (bits as i16).into()),
        DType::U8 => b.bits(Ty::I32, bits & 0xFF),
        DType::U16 | DType::F16 | DType::BF16 => b.bits(Ty::I32, bits & 0xFFFF),
        _ => b.bits(stored_type(dtype), bits),
    }
}

/// The number of `dtype` that has the low bits of `x`.
pub fn wrapped(x: Value<'_>, dtype: DType) -> Value<'_> {
    let spare = 32 - 8 * dtype.size() as i64;
    match dtype {
        DType::I8 | DType::I16 => x << spare >> spare,
        DType::U8 | DType::U16 | DType::F16 | DType::BF16 => x & (0xFFFF_FFFF >> spare),
        _ => x,
    }
}

/// The least signed integer of a lane's width, which is its highest bit.
pub fn highest_bit(x: Value<'_>) -> i64 {
    if x.ty().is_wide() { i64::MIN } else { i32::MIN.into() }
}

/// A half float goes only to and from float32.
pub fn cast(x: Value<'_>, from: DType, to: DType) -> Value<'_> {
    use DType::*;
    const HALF_U32: f64 = (1u64 << 31) as f64;
    const HALF_U64: f64 = (1u64 << 63) as f64;
    let (b, ty) = (x.builder(), stored_type(to));
    match (from, to) {
        _ if from == to => x,
        (F16, _) => x.from_float16(),
        (BF16, _) => x.from_bfloat16(),
        (_, F16) => x.to_float16(),
        (_, BF16) => x.to_bfloat16(),
        (Bool, _) => x.select(b.integer(ty, 1), 0),
        (_, Bool) => x.ne(0),
        (U32, I64 | U64) => x.convert(ty) & 0xFFFF_FFFF,
        (U32, F32 | F64) => ((x ^ highest_bit(x)).convert(Ty::F64) + HALF_U32).convert(ty),
        (U64, F32 | F64) => {
            // The lowest bit still counts in rounding.
            let fitting = x.lt(0).select(x.shift_right_logical(1) | (x & 1), x).convert(ty);
            x.lt(0).select(fitting + fitting, fitting)
        }
        (F32 | F64, U32) => {
            let whole = x.convert(Ty::F64).max_or(0.0.like(x.convert(Ty::F64))).floor();
            let signed = (whole.min(u32::MAX as f64) - HALF_U32).convert(ty);
            signed ^ highest_bit(signed)
        }
        (F32 | F64, U64) => {
            let is_great = x.ge(HALF_U64);
            let rest = cast(is_great.select(x - HALF_U64, x), from, I64).max(0);
            is_great.select(rest | i64::MIN, rest)
        }
        (F32 | F64, I32 | I64) => {
            let greatest = !highest_bit(x.convert(ty));
            let saturated =
                x.ge(greatest as f64 + 1.0).select(b.integer(ty, greatest), x.convert(ty));
            x.is_nan().select(b.integer(ty, 0), saturated)
        }
        (F32 | F64, I8 | U8 | I16 | U16) => {
            let span = 1 << (8 * to.size());
            let least = if to.is_signed() { -span / 2 } else { 0 };
            cast(x, from, I32).max(least).min(least + span - 1)
        }
        _ => wrapped(x.convert(ty), to),
    }
}
