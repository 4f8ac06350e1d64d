//! Rust's operators on arrays and numbers.

use std::ops;

use anabranch_ir::{Binary, Prim, Unary};
use anabranch_tensor::{DType, Tensor, err};

use super::{Array, Leaf};

/// An array, a reference to one, or a plain number, which takes the dtype of the other operand.
pub trait Operand {
    #[doc(hidden)]
    fn beside(self, other: &Array) -> Array;
}

impl Operand for Array {
    fn beside(self, _: &Array) -> Array {
        self
    }
}

impl Operand for &Array {
    fn beside(self, _: &Array) -> Array {
        self.clone()
    }
}

impl Operand for f64 {
    fn beside(self, other: &Array) -> Array {
        match other.dtype() {
            Ok(dtype) if dtype.is_inexact() => Array::from(self).cast(dtype),
            Ok(dtype) => Array(Leaf(Err(err!(
                "cannot use the float {self} with a {dtype} array; cast the array first"
            )))),
            Err(_) => other.clone(),
        }
    }
}

macro_rules! integers {
    ($($T:ty)*) => {$(
        impl Operand for $T {
            fn beside(self, other: &Array) -> Array {
                integer(self as i128, other.dtype().unwrap_or(DType::I64))
            }
        }
    )*};
}

fn integer(value: i128, dtype: DType) -> Array {
    let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.size() };
    let least = if dtype.is_integer() && dtype.is_signed() { -(1 << (bits - 1)) } else { 0 };
    if !dtype.is_inexact() && (value - least) >> bits.min(64) != 0 {
        return Array(Leaf(Err(err!("{dtype} cannot hold {value}; cast the array first"))));
    }
    let exact = i64::try_from(value).map_or_else(|_| Tensor::scalar(value as u64), Tensor::scalar);
    Array::from(exact).cast(dtype)
}

integers! { i32 i64 usize }

macro_rules! operators {
    ($($Trait:ident $method:ident $op:ident,)*) => {$(
        operators!(@array $Trait $method $op: Array, &Array);
        operators!(@number $Trait $method $op: f64 => Array, f64 => &Array, i32 => Array, i32 => &Array);
    )*};
    (@array $Trait:ident $method:ident $op:ident: $($Left:ty),*) => {$(
        impl<T: Operand> ops::$Trait<T> for $Left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: T) -> Array {
                Array::prim(Prim::Binary(Binary::$op), &[&self, &other.beside(&self)])
            }
        }
    )*};
    (@number $Trait:ident $method:ident $op:ident: $($Left:ty => $Right:ty),*) => {$(
        impl ops::$Trait<$Right> for $Left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: $Right) -> Array {
                Array::prim(Prim::Binary(Binary::$op), &[&self.beside(&other), &other])
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr,
}

macro_rules! prefixes {
    ($($op:ident $method:ident $T:ty,)*) => {$(
        impl ops::$op for $T {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                Array::prim(Prim::Unary(Unary::$op), &[&self])
            }
        }
    )*};
}

prefixes! { Neg neg Array, Neg neg &Array, Not not Array, Not not &Array, }
