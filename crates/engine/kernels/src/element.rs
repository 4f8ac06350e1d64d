//! The element types that kernels take.
//!
//! A generic function is compiled in the crate that calls it, with that crate's settings. So each
//! type carries a table of its inner loops, and those are compiled here, once and optimised.

use std::fmt::Debug;

use bytemuck::Pod;

use crate::conv::ConvLoops;
use crate::matmul::Tiled;
use crate::reduce::ReduceLoops;
use crate::{Axes, Batch, Matrix, Scan};

/// A type that can be reduced and added: `f32`, `f64`, `i32`, `i64`, and `u8` (which serves `bool`).
pub trait Number:
    Pod + PartialOrd + Debug + Send + Sync + num_traits::Num + num_traits::Bounded
{
    /// Not above any value: minus infinity for floats.
    const BOTTOM: Self;
    /// Not below any value: infinity for floats.
    const TOP: Self;

    /// Addition that wraps on integers.
    fn plus(self, other: Self) -> Self;
    /// Multiplication that wraps on integers.
    fn times(self, other: Self) -> Self;

    /// What a running sum is kept in.
    type Wide: Number;
    fn widened(self) -> Self::Wide;
    fn rounded(wide: Self::Wide) -> Self;

    #[doc(hidden)]
    fn reduce_loops() -> &'static ReduceLoops<Self>;
    #[doc(hidden)]
    fn loops() -> &'static Loops<Self>;
}

/// The other compiled loops of one element type.
pub struct Loops<T> {
    pub(crate) scan: fn(Scan, Axes, &[T], &mut [T]),
    pub(crate) multiply: fn(Batch, [Matrix<T>; 2], usize, &mut [T]),
}

macro_rules! number {
    ($type:ty, $wide:ty, $bottom:ident, $top:ident, $plus:path, $times:path) => {
        impl Number for $type {
            const BOTTOM: Self = Self::$bottom;
            const TOP: Self = Self::$top;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            type Wide = $wide;

            #[inline(always)]
            fn widened(self) -> $wide {
                self as $wide
            }

            #[inline(always)]
            fn rounded(wide: $wide) -> Self {
                wide as Self
            }

            fn loops() -> &'static Loops<Self> {
                static LOOPS: Loops<$type> =
                    Loops { scan: crate::scan::run, multiply: crate::matmul::plain::run };
                &LOOPS
            }

            fn reduce_loops() -> &'static ReduceLoops<Self> {
                static LOOPS: ReduceLoops<$type> = ReduceLoops::NEW;
                &LOOPS
            }
        }
    };
}

number!(f32, f64, NEG_INFINITY, INFINITY, std::ops::Add::add, std::ops::Mul::mul);
number!(f64, f64, NEG_INFINITY, INFINITY, std::ops::Add::add, std::ops::Mul::mul);
number!(i32, i32, MIN, MAX, i32::wrapping_add, i32::wrapping_mul);
number!(i64, i64, MIN, MAX, i64::wrapping_add, i64::wrapping_mul);
number!(u8, u8, MIN, MAX, u8::wrapping_add, u8::wrapping_mul);

/// `f32` or `f64`.
pub trait Float: Number + Tiled + num_traits::Float {
    #[doc(hidden)]
    fn conv_loops() -> &'static ConvLoops<Self>;
    #[doc(hidden)]
    fn softmax_rows(logarithm: bool, columns: usize, input: &[Self], out: &mut [Self]);
}

macro_rules! float {
    ($type:ty) => {
        impl Float for $type {
            fn conv_loops() -> &'static ConvLoops<Self> {
                static LOOPS: ConvLoops<$type> = ConvLoops::NEW;
                &LOOPS
            }

            #[inline(never)]
            fn softmax_rows(logarithm: bool, columns: usize, input: &[Self], out: &mut [Self]) {
                crate::softmax::rows(logarithm, columns, input, out);
            }
        }
    };
}

float!(f32);
float!(f64);
