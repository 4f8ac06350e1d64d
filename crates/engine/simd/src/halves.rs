//! Conversions between `F32` lanes and floats of 16 bits, which `I32` lanes hold in their low halves.

use crate::program::{Op, Ty, Unary};
use crate::{Level, Operand, Value};

/// What to add to a float16's bits, once they are in place, to give its exponent float32's bias.
const REBIAS: i64 = (127 - 15) << 23;
/// The bits of 2^-14 as a float32, which is the least normal float16.
const LEAST_NORMAL: i64 = REBIAS + (1 << 23);

impl Value<'_> {
    /// The float16s that these bits are, as `F32`.
    pub fn from_float16(self) -> Self {
        let b = self.builder;
        match self.op() {
            Op::Unary(Unary::ToHalf, x) => return b.pure(Op::Unary(Unary::AsHalf, x), Ty::F32),
            _ if b.level() > Level::Portable => {
                return b.pure(Op::Unary(Unary::FromHalf, self.id), Ty::F32);
            }
            _ => {}
        }
        let size = (self & 0x7FFF) << 13;
        let usual = size + size.ge(0x7C00 << 13).select((2 * REBIAS).like(size), REBIAS);
        let subnormal = (size + LEAST_NORMAL).bitcast(Ty::F32) - 2f64.powi(-14);
        let sign = ((self & 0x8000) << 16).bitcast(Ty::F32);
        size.lt(1 << 23).select(subnormal, usual.bitcast(Ty::F32)) | sign
    }

    /// The bits of the nearest float16s.
    pub fn to_float16(self) -> Self {
        if self.builder.level() > Level::Portable {
            return self.builder.pure(Op::Unary(Unary::ToHalf, self.id), Ty::I32);
        }
        let (bits, size) = (self.bitcast(Ty::I32), self.abs().bitcast(Ty::I32));
        let normal = ((size + (0xFFF - REBIAS) + ((size >> 13) & 1)) >> 13).min(0x7C00);
        // Adding a half pushes out the bits that a subnormal float16 has no room for.
        let subnormal = (self.abs() + 0.5).bitcast(Ty::I32) & 0x7FF;
        let size = self
            .is_nan()
            .select(0x7E00.like(bits), size.lt(LEAST_NORMAL).select(subnormal, normal));
        size | ((bits >> 16) & 0x8000)
    }

    /// The bfloat16s that these bits are, as `F32`.
    pub fn from_bfloat16(self) -> Self {
        (self << 16).bitcast(Ty::F32)
    }

    /// The bits of the nearest bfloat16s.
    pub fn to_bfloat16(self) -> Self {
        let bits = self.bitcast(Ty::I32);
        let rounded = bits + 0x7FFF + ((bits >> 16) & 1);
        self.is_nan().select(bits | 1 << 22, rounded).shift_right_logical(16)
    }
}
