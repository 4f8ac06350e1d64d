//! What each elementwise op does to one element.
//!
//! Asking for an op on a type that it is not defined on panics: typing has ruled that out.

use std::cmp::Ordering;

use anabranch_ir::{Binary, Unary};
use anabranch_tensor::{Bytes, Complex32, Complex64, Element, bf16, f16};
use libm::Libm;

use crate::complex;

pub(crate) trait Scalar: Element {
    /// Only for ops whose result has the operand's dtype.
    fn unary(op: Unary) -> fn(Self) -> Self;
    fn binary(op: Binary) -> fn(Self, Self) -> Self;
    fn order(&self, other: &Self) -> Option<Ordering>;
}

macro_rules! floats {
    ($($T:ident $unary:ident $binary:ident,)*) => {$(
        pub fn $unary(op: Unary) -> fn($T) -> $T {
            match op {
                Unary::Neg => |x| -x,
                Unary::Abs => |x| x.abs(),
                Unary::Sign => |x| if x == 0.0 { x } else { x.signum() },
                Unary::Relu => |x| if x < 0.0 { 0.0 } else { x },
                Unary::Floor => |x| x.floor(),
                // Where subnormals are flushed they equal zero, but these functions read the bits.
                Unary::Ceil => |x| if x == 0.0 { x } else { x.ceil() },
                Unary::Log => |x| if x == 0.0 { $T::NEG_INFINITY } else { x.ln() },
                Unary::Round => |x| x.round_ties_even(),
                Unary::Sqrt => |x| x.sqrt(),
                Unary::Rsqrt => |x| 1.0 / x.sqrt(),
                Unary::Exp => |x| x.exp(),
                Unary::Expm1 => |x| x.exp_m1(),
                Unary::Log1p => |x| x.ln_1p(),
                Unary::Log2 => |x| x.log2(),
                Unary::Log10 => |x| x.log10(),
                Unary::Cbrt => |x| Libm::<$T>::cbrt(x),
                Unary::Sin => |x| x.sin(),
                Unary::Cos => |x| x.cos(),
                Unary::Tan => |x| x.tan(),
                Unary::Asin => |x| x.asin(),
                Unary::Acos => |x| x.acos(),
                Unary::Atan => |x| x.atan(),
                Unary::Sinh => |x| x.sinh(),
                Unary::Cosh => |x| x.cosh(),
                Unary::Tanh => |x| x.tanh(),
                Unary::Asinh => |x| Libm::<$T>::asinh(x),
                Unary::Acosh => |x| if x < 1.0 { $T::NAN } else { Libm::<$T>::acosh(x) },
                Unary::Atanh => |x| Libm::<$T>::atanh(x),
                Unary::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
                Unary::Softplus => |x| x.max(0.0) + (-x.abs()).exp().ln_1p(),
                Unary::Erf => |x| Libm::<$T>::erf(x),
                Unary::Erfc => |x| Libm::<$T>::erfc(x),
                Unary::Not | Unary::Conj | Unary::Real | Unary::Imag => undefined(op.name()),
            }
        }

        pub fn $binary(op: Binary) -> fn($T, $T) -> $T {
            match op {
                Binary::Add => |x, y| x + y,
                Binary::Sub => |x, y| x - y,
                Binary::Mul => |x, y| x * y,
                Binary::Div => |x, y| x / y,
                Binary::Rem => |x, y| x % y,
                Binary::FloorDiv => |x, y| {
                    let (rest, rough) = (x % y, x / y);
                    let borrow = if rest != 0.0 && (rest < 0.0) != (y < 0.0) { 1.0 } else { 0.0 };
                    let nearly_whole = (x - rest) / y - borrow;
                    let below = nearly_whole.floor();
                    let whole = if nearly_whole - below > 0.5 { below + 1.0 } else { below };
                    if y == 0.0 { rough } else { whole.copysign(rough) }
                },
                Binary::FloorMod => |x, y| {
                    let rest = x % y;
                    if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest }
                },
                Binary::Pow => |x, y| x.powf(y),
                Binary::Max => |x, y| if x.is_nan() || x >= y { x } else { y },
                Binary::Min => |x, y| if x.is_nan() || x <= y { x } else { y },
                Binary::Atan2 => |x, y| x.atan2(y),
                Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr | Binary::Complex => {
                    undefined(op.name())
                }
            }
        }

        impl Scalar for $T {
            fn unary(op: Unary) -> fn(Self) -> Self {
                $unary(op)
            }

            fn binary(op: Binary) -> fn(Self, Self) -> Self {
                $binary(op)
            }

            fn order(&self, other: &Self) -> Option<Ordering> {
                self.partial_cmp(other)
            }
        }
    )*};
}

floats! { f32 unary_f32 binary_f32, f64 unary_f64 binary_f64, }

macro_rules! integers {
    ($($T:ident)*) => {$(
        #[allow(unused_comparisons)]
        impl Scalar for $T {
            fn unary(op: Unary) -> fn(Self) -> Self {
                use Unary::*;
                match op {
                    Unary::Neg => |x| x.wrapping_neg(),
                    Unary::Abs => |x| if x < 0 { x.wrapping_neg() } else { x },
                    Unary::Sign => |x| x.cmp(&0) as Self,
                    Unary::Relu => |x| x.max(0),
                    Unary::Not => |x| !x,
                    Floor | Ceil | Round | Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Log2 | Log10 | Cbrt
                    | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh
                    | Sigmoid | Softplus | Erf | Erfc | Conj | Real | Imag => undefined(op.name()),
                }
            }

            /// The caller has ruled out zero divisors and negative exponents.
            fn binary(op: Binary) -> fn(Self, Self) -> Self {
                fn rounds_up(x: $T, y: $T) -> bool {
                    x.wrapping_rem(y) != 0 && (x < 0) != (y < 0)
                }
                fn within_width(y: $T) -> bool {
                    (0..$T::BITS as $T).contains(&y)
                }
                match op {
                    Binary::Add => |x, y| x.wrapping_add(y),
                    Binary::Sub => |x, y| x.wrapping_sub(y),
                    Binary::Mul => |x, y| x.wrapping_mul(y),
                    Binary::Div => |x, y| x.wrapping_div(y),
                    Binary::Rem => |x, y| x.wrapping_rem(y),
                    Binary::FloorDiv => |x, y| x.wrapping_div(y) - Self::from(rounds_up(x, y)),
                    Binary::FloorMod => |x, y| x.wrapping_rem(y) + if rounds_up(x, y) { y } else { 0 },
                    Binary::Pow => |x, y| wrapping_power(x as u64, y as u64) as Self,
                    Binary::Max => |x, y| x.max(y),
                    Binary::Min => |x, y| x.min(y),
                    Binary::And => |x, y| x & y,
                    Binary::Or => |x, y| x | y,
                    Binary::Xor => |x, y| x ^ y,
                    Binary::Shl => |x, y| if within_width(y) { x << y } else { 0 },
                    Binary::Shr => |x, y| if within_width(y) { x >> y } else { x >> ($T::BITS - 1) >> 1 },
                    Binary::Atan2 | Binary::Complex => undefined(op.name()),
                }
            }

            fn order(&self, other: &Self) -> Option<Ordering> {
                self.partial_cmp(other)
            }
        }
    )*};
}

integers! { i8 i16 i32 i64 u8 u16 u32 u64 }

/// The standard one takes only 32-bit exponents.
fn wrapping_power(base: u64, exponent: u64) -> u64 {
    let high =
        base.wrapping_pow((exponent >> 32) as u32).wrapping_pow(1 << 16).wrapping_pow(1 << 16);
    high.wrapping_mul(base.wrapping_pow(exponent as u32))
}

macro_rules! complexes {
    ($($T:ident)*) => {$(
        complexes! { $T: Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid }
    )*};
    ($T:ident: $($function:ident)*) => {
        #[allow(clippy::unnecessary_cast, clippy::useless_conversion)]
        const _: () = {
            fn wide(z: $T) -> Complex64 {
                Complex64::new(z.re.into(), z.im.into())
            }

            fn rounded(z: Complex64) -> $T {
                $T::new(z.re as _, z.im as _)
            }

            impl Scalar for $T {
                fn unary(op: Unary) -> fn(Self) -> Self {
                    use Unary::*;
                    match op {
                        Unary::Neg => |x| -x,
                        Unary::Sign => |x| if x == Self::ZERO { x } else { x / x.norm() },
                        Unary::Conj => |x| x.conj(),
                        $(Unary::$function => |x| rounded(complex::function(Unary::$function, wide(x))),)*
                        Abs | Real | Imag | Relu | Not | Floor | Ceil | Round | Log2 | Log10 | Cbrt | Softplus
                        | Erf | Erfc => undefined(op.name()),
                    }
                }

                fn binary(op: Binary) -> fn(Self, Self) -> Self {
                    use Binary::*;
                    match op {
                        Binary::Add => |x, y| x + y,
                        Binary::Sub => |x, y| x - y,
                        Binary::Mul => |x, y| x * y,
                        Binary::Div => |x, y| rounded(complex::divide(wide(x), wide(y))),
                        Binary::Pow => |x, y| rounded(complex::power(wide(x), wide(y))),
                        Rem | FloorDiv | FloorMod | Max | Min | Atan2 | And | Or | Xor | Shl | Shr
                        | Complex => undefined(op.name()),
                    }
                }

                fn order(&self, other: &Self) -> Option<Ordering> {
                    (self == other).then_some(Ordering::Equal)
                }
            }
        };
    };
}

complexes! { Complex32 Complex64 }

macro_rules! others {
    ($($T:ident by $order:path { $($unary:ident => $f:expr,)* } { $($binary:ident => $g:expr,)* })*) => {$(
        impl Scalar for $T {
            #[allow(clippy::match_single_binding)]
            fn unary(op: Unary) -> fn(Self) -> Self {
                match op { $(Unary::$unary => $f,)* _ => undefined(op.name()) }
            }

            #[allow(clippy::match_single_binding)]
            fn binary(op: Binary) -> fn(Self, Self) -> Self {
                match op { $(Binary::$binary => $g,)* _ => undefined(op.name()) }
            }

            fn order(&self, other: &Self) -> Option<Ordering> {
                $order(self, other)
            }
        }
    )*};
}

/// Not `memcmp`, which on some processors takes 100 ns over the dangling pointer of an empty string.
#[allow(clippy::ptr_arg)]
fn bytewise(x: &Bytes, y: &Bytes) -> Option<Ordering> {
    x.iter().partial_cmp(y)
}

/// Where subnormals are flushed, those of bfloat16 equal zero.
fn as_float32(x: &bf16, y: &bf16) -> Option<Ordering> {
    x.to_f32().partial_cmp(&y.to_f32())
}

// Apart from what a scatter combines with, half floats are widened before any arithmetic.
others! {
    bool by PartialOrd::partial_cmp { Not => |x| !x, } { And => |x, y| x & y, Or => |x, y| x | y, Xor => |x, y| x ^ y, }
    Bytes by bytewise {} { Add => |x, y| [x, y].concat(), }
    f16 by PartialOrd::partial_cmp {} { Add => |x, y| x + y, Mul => |x, y| x * y, Max => greater, Min => lesser, }
    bf16 by as_float32 {} { Add => |x, y| x + y, Mul => |x, y| x * y, Max => greater, Min => lesser, }
}

fn greater<T: Scalar>(x: T, y: T) -> T {
    if x.order(&x).is_none() || x.order(&y).is_some_and(Ordering::is_ge) { x } else { y }
}

fn lesser<T: Scalar>(x: T, y: T) -> T {
    if x.order(&x).is_none() || x.order(&y).is_some_and(Ordering::is_le) { x } else { y }
}

pub(crate) fn undefined(op: &str) -> ! {
    unreachable!("{op} is not defined on this dtype")
}
