//! The data of a vector program: typed values, mutable variables and structured statements.
//!
//! A value's operands have lower ids than the value, and no operation traps.

use crate::Scalar;

/// The most lanes that a vector may have.
pub const MAX_LANES: usize = 64;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    /// One 64-bit integer for all lanes: a count, an offset or a pointer.
    Index,
    /// Lanes of `f32`.
    F32,
    /// Lanes of `f64`.
    F64,
    /// Lanes of `i32`.
    I32,
    /// Lanes of `i64`.
    I64,
    /// Truth values laid out to go with 32-bit lanes. Operations convert masks as they need to.
    Mask32,
    /// Truth values laid out to go with 64-bit lanes.
    Mask64,
}

impl Ty {
    /// The bytes in a lane.
    pub fn size(self) -> usize {
        if self.is_wide() { 8 } else { 4 }
    }

    /// Whether a lane has 64 bits.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Index | Self::F64 | Self::I64 | Self::Mask64)
    }

    /// Whether lanes are floats.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether lanes are truth values.
    pub fn is_mask(self) -> bool {
        matches!(self, Self::Mask32 | Self::Mask64)
    }

    /// The mask type of the same width.
    pub fn mask(self) -> Self {
        if self.is_wide() { Self::Mask64 } else { Self::Mask32 }
    }

    /// The integer vector type of the same width.
    pub fn integer(self) -> Self {
        if self.is_wide() { Self::I64 } else { Self::I32 }
    }
}

/// A position in [`Program::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub u32);

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Sqrt,
    /// To the nearest integer, ties to even.
    Round,
    Floor,
    Ceil,
    /// From a float16's bits in `I32`, and to them. Like `AsHalf`, only from AVX2 on.
    FromHalf,
    ToHalf,
    /// Both, which rounds an `F32`.
    AsHalf,
}

/// Half of the lanes of two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shuffle {
    /// Every other lane of the first, and then of the second.
    Unzip { odd: bool },
    /// A lane of each in turn.
    Zip { high: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats, or of `I64` towards zero by anything but 0 and -1.
    Div,
    /// `if a < b { a } else { b }`, so `b` if either is NaN.
    Min,
    /// `if a > b { a } else { b }`.
    Max,
    And,
    Or,
    Xor,
    /// `!a & b`.
    AndNot,
    /// Shifts count from zero to one less than the bits in a lane.
    ShiftLeft,
    ShiftRightLogical,
    ShiftRight,
}

/// Signed for integers. Only `Ne` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

impl Comparison {
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
        }
    }
}

/// What is done with a product before the one rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fused {
    /// `a * b + c`
    Add,
    /// `a * b - c`
    Sub,
    /// `c - a * b`
    SubFrom,
}

/// The element at `base + (index + offset) * size`. Elements narrower than their lanes are
/// sign-extended if they have four bytes and zero-extended otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub base: Id,
    pub index: Option<Id>,
    pub offset: i32,
    pub size: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// These bits in every lane, sign-extended for integers and masks.
    Const(i64),
    Param(u8),
    /// Each lane's number.
    Iota,
    Get(u32),
    /// An index in every lane, wrapped to fit.
    Splat(Id),
    Unary(Unary, Id),
    Binary(Binary, Id, Id),
    Fma(Fused, Id, Id, Id),
    Compare(Comparison, Id, Id),
    Select(Id, Id, Id),
    /// One of [`Program::functions`].
    Call(u32, Id, Id),
    /// Floats go to integers towards zero, and to the least integer if that does not fit.
    Convert(Id),
    Bitcast(Id),
    /// Lane `i` takes lane `i ^ distance`, a power of two.
    Swap(Id, u8),
    Shuffle(Shuffle, Id, Id),
    /// The number of true lanes, as an index.
    Count(Id),
    /// Consecutive elements. Lanes outside the mask are zero and touch no memory.
    Load(Place, Option<Id>),
    /// One element in every lane, or as an index.
    LoadOne(Place),
    /// The elements that `I32` lanes count from the place, under a mask.
    Gather(Place, Id, Id),
}

impl Op {
    pub fn operands(self) -> impl Iterator<Item = Id> {
        let ids = match self {
            Self::Const(_) | Self::Param(_) | Self::Iota | Self::Get(_) => [None; 4],
            Self::Splat(a)
            | Self::Unary(_, a)
            | Self::Convert(a)
            | Self::Bitcast(a)
            | Self::Swap(a, _)
            | Self::Count(a) => [Some(a), None, None, None],
            Self::Binary(_, a, b)
            | Self::Compare(_, a, b)
            | Self::Call(_, a, b)
            | Self::Shuffle(_, a, b) => [Some(a), Some(b), None, None],
            Self::Fma(_, a, b, c) | Self::Select(a, b, c) => [Some(a), Some(b), Some(c), None],
            Self::Load(at, mask) => [Some(at.base), at.index, mask, None],
            Self::LoadOne(at) => [Some(at.base), at.index, None, None],
            Self::Gather(at, a, b) => [Some(at.base), at.index, Some(a), Some(b)],
        };
        ids.into_iter().flatten()
    }

    pub fn reads_memory(self) -> bool {
        matches!(self, Self::Load(..) | Self::LoadOne(_) | Self::Gather(..))
    }
}

/// Which lanes a store writes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lanes {
    All,
    /// Lane 0, or an index.
    First,
    Masked(Id),
    /// To the elements that `I32` lanes count from the place, lowest lane first.
    Scattered {
        offsets: Id,
        mask: Id,
    },
    /// The true lanes, moved together. Unless `exact`, a whole vector of memory may be overwritten.
    Compressed {
        mask: Id,
        exact: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Test {
    Compare(Comparison, Id, Id),
    Any(Id),
}

#[derive(Debug)]
pub(crate) enum Statement {
    Compute(Id),
    Set(u32, Id),
    Store(Place, Id, Lanes),
    If(Test, Vec<Statement>),
    /// Runs the body, and again for as long as the test holds after it.
    Repeat(Vec<Statement>, Test),
    /// Ends the kernel with this status if the test holds. Its end gives zero.
    ExitIf(Test, i32),
}

#[derive(Debug)]
pub(crate) struct Program {
    pub lanes: usize,
    pub values: Vec<(Op, Ty)>,
    pub variables: Vec<Ty>,
    pub functions: Vec<Scalar>,
    pub body: Vec<Statement>,
}

impl Program {
    pub fn ty(&self, id: Id) -> Ty {
        self.values[id.index()].1
    }

    pub fn constant(&self, id: Id) -> Option<i64> {
        match self.values[id.index()].0 {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// How many lanes of a mask are true, if that is known and they are the first.
    pub fn prefix(&self, mask: Id) -> Option<usize> {
        match self.values[mask.index()].0 {
            Op::Convert(mask) => self.prefix(mask),
            Op::Compare(Comparison::Lt, lanes, end) if self.values[lanes.index()].0 == Op::Iota => {
                Some(self.constant(end)?.clamp(0, self.lanes as i64) as usize)
            }
            _ => None,
        }
    }
}

/// An operation on indices.
pub(crate) fn index_arithmetic(op: Binary, a: i64, b: i64) -> i64 {
    match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        _ => unreachable!("indices have no {op:?}"),
    }
}
