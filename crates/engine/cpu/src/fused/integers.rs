//! What integer lanes need more than one instruction for: order, shifts and division.

use anabranch_ir::Binary;
use anabranch_simd::{Condition, Operand, Value};
use anabranch_tensor::DType;

use super::conversion::{cast, highest_bit};

/// Whether lanes hold numbers that their signed instructions would misread.
pub fn fills_lanes_unsigned(dtype: DType) -> bool {
    matches!(dtype, DType::U32 | DType::U64)
}

/// Lanes that signed instructions put in the order of `x`. It is its own inverse.
pub fn ordered(x: Value<'_>, dtype: DType) -> Value<'_> {
    if fills_lanes_unsigned(dtype) { x ^ highest_bit(x) } else { x }
}

pub fn shift<'b>(op: Binary, dtype: DType, x: Value<'b>, count: Value<'b>) -> Value<'b> {
    let most = 8 * x.ty().size() as i64 - 1;
    let fits = match count.constant() {
        Some(count) => x.builder().truth((0..=most).contains(&count)),
        None => (count & !most).eq(0),
    };
    let count = fits.select(count, most);
    match op {
        Binary::Shl => fits.select(x << count, 0),
        _ if dtype.is_signed() => x >> count,
        _ => fits.select(x.shift_right_logical(count), 0),
    }
}

/// A lane that divides by zero gets an arbitrary result.
pub fn divide<'b>(op: Binary, dtype: DType, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let is_by_bits = y.constant().is_some_and(|it| it.count_ones() == 1);
    if op != Binary::FloorMod || !x.ty().is_wide() || is_by_bits {
        return divide_each(op, dtype, x, y);
    }
    // Wide lanes are divided one at a time, which a neighbour on a ring does not need.
    let nearest =
        x.ge(y).select(x - y, if dtype.is_signed() { x.lt(0).select(x + y, x) } else { x });
    let (b, is_far) = (x.builder(), nearest.lt(0) | nearest.ge(y));
    let rest = b.variable(nearest);
    b.when(Condition::any(is_far), || rest.set(divide_each(op, dtype, x, y)));
    rest.get()
}

fn divide_each<'b>(op: Binary, dtype: DType, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let floors = matches!(op, Binary::FloorDiv | Binary::FloorMod);
    let is_quotient = matches!(op, Binary::Div | Binary::FloorDiv);
    let quotient = match y.constant() {
        Some(divisor @ 1..) if divisor.count_ones() == 1 => {
            let count = i64::from(divisor.ilog2()).like(x);
            match (floors || !dtype.is_signed(), is_quotient) {
                (true, true) => return shift(Binary::Shr, dtype, x, count),
                (true, false) => return x & (divisor - 1),
                (false, _) => x.lt(0).select(x + (divisor - 1), x) >> count,
            }
        }
        _ if fills_lanes_unsigned(dtype) => unsigned_quotient(dtype, x, y),
        Some(1..) => x / y,
        // Only the instruction for 64 bits traps: on zero, and on the least integer over -1.
        _ if !x.ty().is_wide() => x / y,
        _ => y.eq(-1).select(-x, x / (y.eq(0) | y.eq(-1)).select(1.like(y), y)),
    };
    let rest = x - quotient * y;
    if !floors || !dtype.is_signed() {
        return if is_quotient { quotient } else { rest };
    }
    let rounded_up = rest.ne(0) & (rest ^ y).lt(0);
    if is_quotient {
        rounded_up.select(quotient - 1, quotient)
    } else {
        rounded_up.select(rest + y, rest)
    }
}

fn unsigned_quotient<'b>(dtype: DType, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    if dtype == DType::U32 {
        let [x, y] = [x, y].map(|it| cast(it, dtype, DType::F64));
        return cast(x / y, DType::F64, dtype);
    }
    // Dividing half of `x` leaves the quotient at most one short.
    let most = y.gt(0).select((x.shift_right_logical(1) / y.max(1)) << 1, 0);
    ordered(x - most * y, dtype).ge(ordered(y, dtype)).select(most + 1, most)
}
