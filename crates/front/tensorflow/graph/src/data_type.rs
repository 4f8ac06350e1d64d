//! The type of an edge, by TensorFlow's numbering.

use std::fmt;

use anabranch_tensor::{DType, Result, err};

/// A value of TensorFlow's `DataType` enum. Unlike [`DType`], it covers resources, variants,
/// references and types that no tensor of ours can hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DataType(pub i32);

const REF_OFFSET: i32 = 100;

/// The quantized types and the float8s come last, and are held as the integers that they store.
const HELD: [(i32, DType); 23] = [
    (1, DType::F32),
    (2, DType::F64),
    (3, DType::I32),
    (4, DType::U8),
    (5, DType::I16),
    (6, DType::I8),
    (7, DType::String),
    (8, DType::C64),
    (9, DType::I64),
    (10, DType::Bool),
    (14, DType::BF16),
    (17, DType::U16),
    (18, DType::C128),
    (19, DType::F16),
    (22, DType::U32),
    (23, DType::U64),
    (11, DType::I8),
    (12, DType::U8),
    (13, DType::I32),
    (15, DType::I16),
    (16, DType::U16),
    (24, DType::U8),
    (25, DType::U8),
];

impl DataType {
    pub const F32: Self = Self(1);
    pub const F64: Self = Self(2);
    pub const I32: Self = Self(3);
    pub const STRING: Self = Self(7);
    pub const I64: Self = Self(9);
    pub const BOOL: Self = Self(10);
    pub const RESOURCE: Self = Self(20);
    pub const VARIANT: Self = Self(21);
    pub const FLOAT8_E5M2: Self = Self(24);
    pub const FLOAT8_E4M3: Self = Self(25);

    /// Whether this is a reference to a variable's tensor.
    pub fn is_ref(self) -> bool {
        self.0 > REF_OFFSET
    }

    /// The type without its reference.
    pub fn base(self) -> Self {
        if self.is_ref() { Self(self.0 - REF_OFFSET) } else { self }
    }

    /// The type of a reference to this.
    pub fn to_ref(self) -> Self {
        Self(self.base().0 + REF_OFFSET)
    }

    /// The element type, if a tensor can hold this type (or what it refers to).
    pub fn dtype(self) -> Option<DType> {
        HELD.iter().find(|(number, _)| *number == self.base().0).map(|(_, dtype)| *dtype)
    }

    /// Whether the elements are integers that stand for other numbers.
    pub fn is_quantized(self) -> bool {
        self.dtype().is_some_and(|dtype| Self::from(dtype) != self.base())
    }

    /// Whether this is one of the two floats of 8 bits that a tensor can hold.
    pub fn is_float8(self) -> bool {
        matches!(self.base(), Self::FLOAT8_E5M2 | Self::FLOAT8_E4M3)
    }

    /// Like [`dtype`](Self::dtype), with `Unimplemented` for the other types.
    pub fn to_dtype(self) -> Result<DType> {
        self.dtype().ok_or_else(|| err!(Unimplemented, "tensors of type {self} are not supported"))
    }
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        Self(HELD.iter().find(|(_, held)| *held == dtype).map_or(0, |(number, _)| *number))
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.dtype(), self.base().0) {
            (_, 11) => f.write_str("qint8"),
            (_, 12) => f.write_str("quint8"),
            (_, 13) => f.write_str("qint32"),
            (_, 15) => f.write_str("qint16"),
            (_, 16) => f.write_str("quint16"),
            (_, 24) => f.write_str("float8_e5m2"),
            (_, 25) => f.write_str("float8_e4m3fn"),
            (Some(dtype), _) => f.write_str(dtype.name()),
            (_, 20) => f.write_str("resource"),
            (_, 21) => f.write_str("variant"),
            (_, number) => write!(f, "dtype number {number}"),
        }?;
        f.write_str(if self.is_ref() { "_ref" } else { "" })
    }
}

impl fmt::Debug for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
