//! ONNX's codes for the types of elements, and the types that are narrower than any dtype.

use anabranch_library::bits::{NarrowFloat, round_to};
use anabranch_library::formula::Term;
use anabranch_tensor::{DType, Result, Tensor, element_count, ensure, err};

/// By code, from 1.
const DTYPES: [DType; 16] = {
    use DType::*;
    [F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, C64, C128, BF16]
};

pub fn dtype_of(code: i64) -> Option<DType> {
    DTYPES.get(usize::try_from(code).ok()?.checked_sub(1)?).copied()
}

pub fn code_of(dtype: DType) -> i64 {
    DTYPES.iter().position(|&it| it == dtype).map_or(0, |at| at as i64 + 1)
}

pub fn name_of(code: i64) -> String {
    let name = dtype_of(code).map(DType::name).or(Narrow::of(code).map(|it| it.name));
    name.map_or(format!("element type {code}"), String::from)
}

/// The dtype in which elements of this code are held.
pub fn holder_of(code: i64) -> Result<DType> {
    (dtype_of(code).or(Narrow::of(code).map(Narrow::holder)))
        .ok_or_else(|| err!(Unimplemented, "{} is not supported", name_of(code)))
}

/// A format of at most 8 bits, whose numbers are held in a wider dtype.
#[derive(Clone, Copy)]
pub struct Narrow {
    pub code: i64,
    pub name: &'static str,
    pub bits: usize,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Signed,
    Unsigned,
    Float { mantissa_bits: i32, bias: i32, largest: f64, specials: Specials },
}

/// Which patterns of bits are not finite.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// Those past the largest number are NaN.
    Nan,
    /// The one for negative zero is NaN.
    NanForNegativeZero,
    Ieee,
}

impl Narrow {
    pub fn of(code: i64) -> Option<Self> {
        let float = |mantissa_bits, bias, largest, specials| Kind::Float {
            mantissa_bits,
            bias,
            largest,
            specials,
        };
        let (name, bits, kind) = match code {
            17 => ("float8e4m3fn", 8, float(3, 7, 448.0, Specials::Nan)),
            18 => ("float8e4m3fnuz", 8, float(3, 8, 240.0, Specials::NanForNegativeZero)),
            19 => ("float8e5m2", 8, float(2, 15, 57344.0, Specials::Ieee)),
            20 => ("float8e5m2fnuz", 8, float(2, 16, 57344.0, Specials::NanForNegativeZero)),
            21 => ("uint4", 4, Kind::Unsigned),
            22 => ("int4", 4, Kind::Signed),
            23 => ("float4e2m1", 4, float(1, 1, 6.0, Specials::None)),
            25 => ("uint2", 2, Kind::Unsigned),
            26 => ("int2", 2, Kind::Signed),
            _ => return None,
        };
        Some(Self { code, name, bits, kind })
    }

    pub fn holder(self) -> DType {
        match self.kind {
            Kind::Signed => DType::I8,
            Kind::Unsigned => DType::U8,
            Kind::Float { .. } => DType::F32,
        }
    }

    /// The numbers that are packed in `bytes`, from the low bits of each upwards.
    pub fn unpack(self, dims: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let (len, spare) = (element_count(dims)?, 8 - self.bits);
        let fits = len.div_ceil(8 / self.bits) == bytes.len();
        ensure!(fits, "{} bytes do not make a {} tensor of shape {dims:?}", bytes.len(), self.name);
        // Each in the high bits of a byte.
        let fields = (0..len).map(|i| bytes[i * self.bits / 8] >> (i * self.bits % 8) << spare);
        match self.kind {
            Kind::Signed => Tensor::new(dims, fields.map(|it| it as i8 >> spare).collect()),
            Kind::Unsigned => Tensor::new(dims, fields.map(|it| it >> spare).collect()),
            Kind::Float { mantissa_bits, bias, largest, specials } => {
                let number = |field: u8| {
                    let size = i32::from((field & 0x7f) >> spare);
                    let (exponent, fraction) = (size >> mantissa_bits, size % (1 << mantissa_bits));
                    let digits = fraction + (exponent.min(1) << mantissa_bits);
                    let size = digits as f32 * 2f32.powi(exponent.max(1) - bias - mantissa_bits);
                    let size = match specials {
                        Specials::NanForNegativeZero if field == 0x80 => f32::NAN,
                        _ if f64::from(size) <= largest => size,
                        Specials::Ieee if fraction == 0 => f32::INFINITY,
                        _ => f32::NAN,
                    };
                    if field < 0x80 { size } else { -size }
                };
                Tensor::new(dims, fields.map(number).collect())
            }
        }
    }

    /// `x` as a cast to this format gives it. Integers wrap, and floats may saturate.
    pub fn convert(self, x: Term, saturates: bool) -> Term {
        let Kind::Float { mantissa_bits, bias, largest, specials } = self.kind else {
            let whole = if x.dtype().is_float() { x.round() } else { x }.cast(DType::I64);
            let least = if self.holder().is_signed() { -(1i64 << (self.bits - 1)) } else { 0 };
            return ((whole - least).floor_mod(1i64 << self.bits) + least).cast(self.holder());
        };
        let overflow = match specials {
            _ if saturates => largest,
            Specials::None => largest,
            Specials::Ieee => f64::INFINITY,
            Specials::Nan | Specials::NanForNegativeZero => f64::NAN,
        };
        let (least_exponent, signs_zero) = (1 - bias, specials != Specials::NanForNegativeZero);
        let format = NarrowFloat { mantissa_bits, least_exponent, largest, overflow, signs_zero };
        let wide = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
        round_to(wide, format).cast(DType::F32)
    }
}

/// The least and the greatest integer of this many bits.
pub fn integer_range(dtype: DType, bits: usize) -> [f64; 2] {
    let count = 2f64.powi(bits as i32);
    if dtype.is_signed() { [-count / 2.0, count / 2.0 - 1.0] } else { [0.0, count - 1.0] }
}
