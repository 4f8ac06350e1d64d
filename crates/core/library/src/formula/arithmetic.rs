//! Operators, elementwise functions and reductions on terms.

use std::ops;

use anabranch_ir::{Binary, Compare, Prim, Reduction, Unary};
use anabranch_tensor::DType;

use super::Term;

/// A term, or a number that takes the dtype of the term that it meets.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.site.number(other.dtype(), self)
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        match other.dtype() {
            DType::I64 => other.site.int(self),
            dtype => other.site.number(dtype, self as f64),
        }
    }
}

macro_rules! operators {
    ($($op:ident $method:ident $binary:ident,)*) => {$(
        impl<'a, R: Operand<'a>> ops::$op<R> for Term<'a> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.binary(Binary::$binary, other.beside(self))
            }
        }

        operators!(@reversed $op $method $binary f64);
        operators!(@reversed $op $method $binary i64);
    )*};
    (@reversed $op:ident $method:ident $binary:ident $number:ty) => {
        impl<'a> ops::$op<Term<'a>> for $number {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                self.beside(other).binary(Binary::$binary, other)
            }
        }
    };
}

operators! { Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, }

impl ops::BitAnd for Term<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.absorbing(false, other).unwrap_or_else(|| self.binary(Binary::And, other))
    }
}

impl ops::BitOr for Term<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.absorbing(true, other).unwrap_or_else(|| self.binary(Binary::Or, other))
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

macro_rules! methods {
    (unary: $($method:ident $op:ident,)*) => {$(
        pub fn $method(self) -> Self {
            self.unary(Unary::$op)
        }
    )*};
    ($via:ident $kind:ident: $($method:ident $op:ident,)*) => {$(
        pub fn $method(self, other: impl Operand<'a>) -> Self {
            self.$via($kind::$op, other.beside(self))
        }
    )*};
}

impl<'a> Term<'a> {
    pub fn unary(self, op: Unary) -> Self {
        self.site.prim(Prim::Unary(op), &[self])
    }

    pub fn binary(self, op: Binary, other: Self) -> Self {
        self.site.prim(Prim::Binary(op), &[self, other])
    }

    pub fn compare(self, op: Compare, other: Self) -> Self {
        if self.is(other) && self.is_scalar() && self.dtype().is_integer() {
            return self.site.flag(matches!(op, Compare::Eq | Compare::Le | Compare::Ge));
        }
        self.site.prim(Prim::Compare(op), &[self, other])
    }

    methods! { unary:
        abs Abs, sign Sign, relu Relu, floor Floor, ceil Ceil, round Round, sqrt Sqrt, rsqrt Rsqrt,
        exp Exp, expm1 Expm1, log Log, tanh Tanh, sigmoid Sigmoid,
    }
    methods! { binary Binary: max Max, min Min, pow Pow, floor_mod FloorMod, }
    methods! { compare Compare: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge, }

    /// The constant `flag`, if one of two bool scalars is that.
    fn absorbing(self, flag: bool, other: Self) -> Option<Self> {
        let found = [self, other].into_iter().find(|term| term.as_flag() == Some(flag))?;
        (self.is_scalar() && other.is_scalar()).then_some(found)
    }

    /// `if_true` where this is true. Zero stands for the empty string as well.
    pub fn select(self, if_true: impl Operand<'a>, if_false: Self) -> Self {
        let if_true = if_true.beside(if_false);
        if self.is_scalar() && if_true.is(if_false) {
            return if_true;
        }
        self.site.prim(Prim::Select, &[self, if_true, if_false])
    }

    /// This where `condition` holds, and zero elsewhere.
    pub fn only_where(self, condition: Self) -> Self {
        condition.select(self, self.site.zero(self.dtype()))
    }

    /// On a bound, the derivative goes to `self`.
    pub fn clamp(self, low: impl Operand<'a>, high: impl Operand<'a>) -> Self {
        self.min(high).max(low)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.site.prim(Prim::Cast(dtype), &[self]) }
    }

    /// As float32, if the dtype is a narrower float, whose sums would lose too much.
    pub fn widened(self) -> Self {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.cast(DType::F32) } else { self }
    }

    pub fn conj(self) -> Self {
        if self.dtype().is_complex() { self.unary(Unary::Conj) } else { self }
    }

    pub fn zeros_like(self) -> Self {
        self.site.prim(Prim::ZerosLike, &[self])
    }

    /// Removes `axes`, which are in increasing order.
    pub fn reduce(self, op: Reduction, axes: &[usize]) -> Self {
        self.ranked_prim(Prim::Reduce { op, axes: axes.into() }, &[])
    }

    pub fn reduce_all(self, op: Reduction) -> Self {
        self.site.attempt(|| Ok(self.reduce(op, &Vec::from_iter(0..self.rank()?))))
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Sum, axes)
    }

    /// Whether every element is true.
    pub fn all(self) -> Self {
        if self.is_scalar() { self } else { self.reduce_all(Reduction::Min) }
    }

    pub fn cumulative(self, op: Reduction, axis: usize, exclusive: bool, reverse: bool) -> Self {
        self.ranked_prim(Prim::Cumulative { op, axis, exclusive, reverse }, &[])
    }

    pub fn softmax(self, log: bool) -> Self {
        self.ranked_prim(Prim::Softmax { log }, &[])
    }

    pub fn matmul(self, other: Self) -> Self {
        self.matmul_transposed(false, other, false)
    }

    pub fn matmul_transposed(self, transpose_a: bool, b: Self, transpose_b: bool) -> Self {
        self.ranked_prim(Prim::MatMul { transpose_a, transpose_b }, &[b])
    }
}
