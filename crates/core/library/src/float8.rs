//! The two common formats of 8-bit floats, between their bytes and float32.

use anabranch_tensor::{DType, Tensor};

use crate::bits::{NarrowFloat, bits, round_to};
use crate::formula::Term;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float8 {
    /// It has no infinity, so what is too great becomes NaN.
    E4M3,
    E5M2,
}

impl Float8 {
    fn format(self) -> NarrowFloat {
        let (mantissa_bits, least_exponent, largest, overflow) = match self {
            Self::E4M3 => (3, -6, 448.0, f64::NAN),
            Self::E5M2 => (2, -14, 57344.0, f64::INFINITY),
        };
        NarrowFloat { mantissa_bits, least_exponent, largest, overflow, signs_zero: true }
    }

    /// The number that a byte stands for.
    pub fn value(self, byte: u8) -> f32 {
        let NarrowFloat { mantissa_bits, least_exponent, largest, overflow, .. } = self.format();
        let (one, magnitude) = (1 << mantissa_bits, i32::from(byte & 0x7f));
        let steps = (magnitude / one - 1).max(0);
        let size =
            f64::from(magnitude - steps * one) * 2f64.powi(steps + least_exponent - mantissa_bits);
        let beyond = if magnitude % one == 0 { overflow } else { f64::NAN };
        let size = if size > largest { beyond } else { size } as f32;
        if byte < 0x80 { size } else { -size }
    }

    /// The nearest number of this format to each real number, as float32.
    pub fn round(self, x: Term) -> Term {
        let wide = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
        round_to(wide, self.format()).cast(DType::F32)
    }

    /// From uint8 to float32.
    pub fn decode(self, bytes: Term) -> Term {
        let values = Tensor::vector((0..=u8::MAX).map(|byte| self.value(byte)).collect());
        bytes.site.constant(values).gather(0, bytes.cast(DType::I32))
    }

    /// From real numbers to uint8.
    pub fn encode(self, x: Term) -> Term {
        let NarrowFloat { mantissa_bits, least_exponent, largest, .. } = self.format();
        let rounded = self.round(x);
        let size = rounded.abs();
        let rebias = i64::from(126 + least_exponent) << mantissa_bits;
        let normal = bits(size) / (1i64 << (23 - mantissa_bits)) - rebias;
        let subnormal = (size * 2f64.powi(mantissa_bits - least_exponent)).cast(DType::I32);
        let code = size.lt(2f64.powi(least_exponent)).select(subnormal, normal);
        let code = size.ne(size).select(0x7f, size.gt(largest).select(0x7c, code));
        bits(rounded).lt(0).select(code + 0x80, code).cast(DType::U8)
    }
}
