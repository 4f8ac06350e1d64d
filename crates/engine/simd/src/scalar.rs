//! Ordinary functions, applied one lane at a time, for what has no vector form.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Value;
use crate::program::{Op, Ty};

/// A pure function of one or two floats that does not panic.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    /// Of one `F32`.
    Unary32(fn(f32) -> f32),
    /// Of one `F64`.
    Unary64(fn(f64) -> f64),
    /// Of two `F32`s.
    Binary32(fn(f32, f32) -> f32),
    /// Of two `F64`s.
    Binary64(fn(f64, f64) -> f64),
}

impl Scalar {
    /// Replaces the lanes packed in `x`.
    pub(crate) fn apply(self, x: &mut [i64], y: &[i64]) {
        fn each<T: Pod>(x: &mut [i64], y: &[i64], f: impl Fn(T, T) -> T) {
            cast_slice_mut(x).iter_mut().zip(cast_slice(y)).for_each(|(x, &y)| *x = f(*x, y));
        }
        match self {
            Self::Unary32(f) => each(x, y, |x, _| f(x)),
            Self::Unary64(f) => each(x, y, |x, _| f(x)),
            Self::Binary32(f) => each(x, y, f),
            Self::Binary64(f) => each(x, y, f),
        }
    }
}

impl Value<'_> {
    /// Calls a function on each lane. One of a single argument ignores `second`.
    pub fn call(self, function: Scalar, second: Self) -> Self {
        let single = matches!(function, Scalar::Unary32(_) | Scalar::Binary32(_));
        let ty = if single { Ty::F32 } else { Ty::F64 };
        let (number, [x, y]) = (self.builder.import(function), [self, second].map(|it| it.fit(ty)));
        self.builder.pure(Op::Call(number, x.id, y.id), ty)
    }
}
