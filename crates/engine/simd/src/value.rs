//! Arithmetic on values. Operations on constant indices and masks are folded.

use std::ops;

use crate::Builder;
use crate::program::{Binary, Comparison, Fused, Id, Op, Shuffle, Ty, Unary, index_arithmetic};

/// A vector, a mask or an index in a program that is being recorded. Integers wrap.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(crate) builder: &'b Builder,
    pub(crate) id: Id,
    pub(crate) ty: Ty,
}

/// A value, or a number that takes the type of the value it is combined with.
pub trait Operand<'b>: Copy {
    /// This operand as a value of the same type as `other`.
    fn like(self, other: Value<'b>) -> Value<'b>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn like(self, other: Self) -> Self {
        self.fit(other.ty)
    }
}

impl<'b> Operand<'b> for f64 {
    fn like(self, other: Value<'b>) -> Value<'b> {
        other.builder.float(other.ty, self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn like(self, other: Value<'b>) -> Value<'b> {
        other.builder.integer(other.ty, self)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident;)*) => {$(
        impl<'b, T: Operand<'b>> ops::$name<T> for Value<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other.like(self))
            }
        }
    )*};
}

// Integers divide towards zero, by anything but 0 and -1. `>>` keeps the sign.
operators! {
    Add add Add; Sub sub Sub; Mul mul Mul; Div div Div;
    BitAnd bitand And; BitOr bitor Or; BitXor bitxor Xor;
    Shl shl ShiftLeft; Shr shr ShiftRight;
}

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if self.ty.is_float() { self ^ -0.0 } else { 0.like(self) - self }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        match self.op() {
            Op::Compare(Comparison::Eq, a, b) => self.make(Op::Compare(Comparison::Ne, a, b)),
            Op::Compare(Comparison::Ne, a, b) => self.make(Op::Compare(Comparison::Eq, a, b)),
            _ => self ^ self.builder.bits(self.ty, -1),
        }
    }
}

impl<'b> Value<'b> {
    /// The value's type.
    pub fn ty(self) -> Ty {
        self.ty
    }

    /// The builder that records it.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// The bits in every lane, if they are known.
    pub fn constant(self) -> Option<i64> {
        match self.op() {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    pub(crate) fn op(self) -> Op {
        self.builder.op(self.id)
    }

    fn make(self, op: Op) -> Self {
        self.builder.pure(op, self.ty)
    }

    /// This value, which has type `ty` or is a mask of another width.
    pub(crate) fn fit(self, ty: Ty) -> Self {
        assert!(self.ty == ty || (self.ty.is_mask() && ty.is_mask()), "{:?} as {ty:?}", self.ty);
        self.convert(ty)
    }

    fn binary(self, op: Binary, other: Self) -> Self {
        use Binary::*;
        let (a, b) = (self, other);
        if !a.ty.is_float() {
            let commutes = matches!(op, Add | Mul | Min | Max | And | Or | Xor);
            match (op, a.constant(), b.constant()) {
                (_, Some(x), Some(y)) if commutes || op == Sub => {
                    return a.builder.bits(a.ty, index_arithmetic(op, x, y));
                }
                (_, Some(_), None) if commutes => return b.binary(op, a),
                (Add | Sub | Or | Xor | ShiftLeft | ShiftRight, _, Some(0))
                | (Mul | Div, _, Some(1))
                | (And, _, Some(-1)) => return a,
                (Mul | And, _, Some(0)) | (Or, _, Some(-1)) | (AndNot, Some(0), _) => return b,
                (Sub, _, Some(y)) => return a + y.wrapping_neg(),
                // Vector multiplies are slow, and AVX2 has none for 64 bits.
                (Mul, _, Some(y @ 2..)) if a.ty != Ty::Index && y.count_ones() <= 2 => {
                    let times = |shift: u32| if shift == 1 { a + a } else { a << i64::from(shift) };
                    let high = times(y.ilog2());
                    return if y.count_ones() == 1 {
                        high
                    } else {
                        high + times(y.trailing_zeros())
                    };
                }
                // The quotient of 32-bit integers truncates correctly in `f64`.
                (Div, ..) if a.ty == Ty::I32 => {
                    return (a.convert(Ty::F64) / b.convert(Ty::F64)).convert(Ty::I32);
                }
                _ => {}
            }
        }
        a.make(Op::Binary(op, a.id, b.id))
    }

    /// `self & !other`.
    pub fn and_not(self, other: impl Operand<'b>) -> Self {
        other.like(self).binary(Binary::AndNot, self)
    }

    /// Shifts zeros in from the left.
    pub fn shift_right_logical(self, count: impl Operand<'b>) -> Self {
        self.binary(Binary::ShiftRightLogical, count.like(self))
    }

    /// The smaller value, or NaN if either is.
    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.extreme(Binary::Min, other.like(self))
    }

    /// The larger value, or NaN if either is.
    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.extreme(Binary::Max, other.like(self))
    }

    /// `self` where it is less than `other`, else `other`: cheaper than [`min`](Self::min).
    pub fn min_or(self, other: Self) -> Self {
        self.binary(Binary::Min, other)
    }

    /// `self` where it is greater than `other`, else `other`: cheaper than [`max`](Self::max).
    pub fn max_or(self, other: Self) -> Self {
        self.binary(Binary::Max, other)
    }

    fn extreme(self, op: Binary, other: Self) -> Self {
        if !self.may_be_nan() {
            self.binary(op, other)
        } else if !other.may_be_nan() {
            other.binary(op, self)
        } else {
            self.is_nan().select(self, self.binary(op, other))
        }
    }

    fn may_be_nan(self) -> bool {
        match (self.ty, self.constant()) {
            (Ty::F32, Some(bits)) => f32::from_bits(bits as u32).is_nan(),
            (Ty::F64, Some(bits)) => f64::from_bits(bits as u64).is_nan(),
            (ty, _) => ty.is_float(),
        }
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        if self.ty.is_float() { self.and_not(-0.0) } else { self.max(-self) }
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.make(Op::Unary(Unary::Sqrt, self.id))
    }

    /// The nearest whole float, ties to even.
    pub fn round(self) -> Self {
        self.make(Op::Unary(Unary::Round, self.id))
    }

    /// The greatest whole float that is not greater.
    pub fn floor(self) -> Self {
        self.make(Op::Unary(Unary::Floor, self.id))
    }

    /// The least whole float that is not less.
    pub fn ceil(self) -> Self {
        self.make(Op::Unary(Unary::Ceil, self.id))
    }

    /// `self * factor + term`, rounded once.
    pub fn mul_add(self, factor: impl Operand<'b>, term: impl Operand<'b>) -> Self {
        self.make(Op::Fma(Fused::Add, self.id, factor.like(self).id, term.like(self).id))
    }

    /// `self * factor - term`, rounded once.
    pub fn mul_sub(self, factor: Self, term: Self) -> Self {
        self.make(Op::Fma(Fused::Sub, self.id, factor.like(self).id, term.like(self).id))
    }

    /// `term - self * factor`, rounded once.
    pub fn mul_sub_from(self, factor: impl Operand<'b>, term: Self) -> Self {
        self.make(Op::Fma(Fused::SubFrom, self.id, factor.like(self).id, term.like(self).id))
    }

    fn compare(self, comparison: Comparison, other: Self) -> Self {
        assert!(self.ty != Ty::Index && !self.ty.is_mask());
        self.builder.pure(Op::Compare(comparison, self.id, other.id), self.ty.mask())
    }

    /// The mask of `self == other`.
    pub fn eq(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Eq, other.like(self))
    }

    /// The mask of `self != other`.
    pub fn ne(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Ne, other.like(self))
    }

    /// The mask of `self < other`.
    pub fn lt(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Lt, other.like(self))
    }

    /// The mask of `self <= other`.
    pub fn le(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Le, other.like(self))
    }

    /// The mask of `self > other`.
    pub fn gt(self, other: impl Operand<'b>) -> Self {
        other.like(self).lt(self)
    }

    /// The mask of `self >= other`.
    pub fn ge(self, other: impl Operand<'b>) -> Self {
        other.like(self).le(self)
    }

    /// The mask of NaNs.
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// `yes` in the lanes where this mask is true, and `no` in the others.
    pub fn select(self, yes: Self, no: impl Operand<'b>) -> Self {
        let (mask, no) = (self.fit(yes.ty.mask()), no.like(yes));
        match mask.constant() {
            Some(0) => no,
            Some(_) => yes,
            None if yes.id == no.id => yes,
            None if yes.ty.is_mask() => (mask & yes) | no.and_not(mask),
            None => yes.make(Op::Select(mask.id, yes.id, no.id)),
        }
    }

    /// The same number, or the same truth values, as another type. Floats go to integers towards
    /// zero, and to the least integer if they are out of range or NaN.
    pub fn convert(self, ty: Ty) -> Self {
        assert_eq!(self.ty.is_mask(), ty.is_mask());
        match self.op() {
            _ if self.ty == ty => self,
            Op::Const(bits) if !self.ty.is_float() && !ty.is_float() => self.builder.bits(ty, bits),
            Op::Convert(original) if ty.is_mask() => self.builder.value(original),
            _ if (self.ty, ty) == (Ty::F32, Ty::I64) => self.convert(Ty::F64).convert(ty),
            _ => self.builder.pure(Op::Convert(self.id), ty),
        }
    }

    /// The same bits as another type of the same width.
    pub fn bitcast(self, ty: Ty) -> Self {
        assert!(self.ty.size() == ty.size() && !self.ty.is_mask() && !ty.is_mask());
        match self.constant() {
            _ if self.ty == ty => self,
            Some(bits) => self.builder.bits(ty, bits),
            None => self.builder.pure(Op::Bitcast(self.id), ty),
        }
    }

    /// This index in every lane of `I32` or `I64`.
    pub fn splat(self, ty: Ty) -> Self {
        assert_eq!((self.ty, ty), (Ty::Index, ty.integer()));
        match self.constant() {
            Some(value) => self.builder.bits(ty, value),
            None => self.builder.pure(Op::Splat(self.id), ty),
        }
    }

    /// The number of true lanes, as an index.
    pub fn count(self) -> Self {
        assert!(self.ty.is_mask());
        self.builder.pure(Op::Count(self.id), Ty::Index)
    }

    /// Exchanges each lane with the one whose number differs in the bit `distance`.
    pub fn swap(self, distance: usize) -> Self {
        assert!(!self.ty.is_mask() && distance.is_power_of_two());
        self.make(Op::Swap(self.id, distance as u8))
    }

    /// The even lanes of this and then of `other`, and the odd ones.
    pub fn unzip(self, other: Self) -> [Self; 2] {
        [false, true].map(|odd| self.shuffle(Shuffle::Unzip { odd }, other))
    }

    /// The lanes of this and of `other` in turn, which fill two vectors.
    pub fn zip(self, other: Self) -> [Self; 2] {
        [false, true].map(|high| self.shuffle(Shuffle::Zip { high }, other))
    }

    fn shuffle(self, shuffle: Shuffle, other: Self) -> Self {
        assert!(self.ty == other.ty && !self.ty.is_mask());
        self.make(Op::Shuffle(shuffle, self.id, other.id))
    }

    /// Combines all lanes by a commutative operation, in a fixed tree. Every lane gets the result.
    pub fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> Self {
        self.builder.swap_distances().fold(self, |it, distance| combine(it, it.swap(distance)))
    }
}

impl Builder {
    /// The distances at which to [`swap`](Value::swap) lanes so that each meets all others.
    pub fn swap_distances(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.lanes().ilog2()).rev().map(|bit| 1 << bit)
    }
}
