//! Element types, and dispatch from a run-time dtype to a Rust type.

use std::fmt;

use crate::{Complex32, Complex64, bf16, f16};

/// An element of a string tensor. TensorFlow's strings are bytes, not text.
pub type Bytes = Vec<u8>;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element:
    sealed::Sealed + Clone + Default + PartialEq + fmt::Debug + Send + Sync + 'static
{
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($variant:ident $rust:ty, $name:literal;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType { $(#[doc = $name] $variant,)* }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// TensorFlow's name, such as `float32`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The bytes that one element takes in memory.
            #[doc(hidden)]
            pub fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$rust>(),)* }
            }
        }

        $(impl sealed::Sealed for $rust {}
        impl Element for $rust { const DTYPE: DType = DType::$variant; })*
    };
}

dtypes! {
    Bool bool, "bool";
    I8 i8, "int8";
    I16 i16, "int16";
    I32 i32, "int32";
    I64 i64, "int64";
    U8 u8, "uint8";
    U16 u16, "uint16";
    U32 u32, "uint32";
    U64 u64, "uint64";
    F16 f16, "float16";
    BF16 bf16, "bfloat16";
    F32 f32, "float32";
    F64 f64, "float64";
    C64 Complex32, "complex64";
    C128 Complex64, "complex128";
    String Bytes, "string";
}

impl DType {
    /// The dtype with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a complex type.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer type.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer type. Booleans are not.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a float or complex type, and so can have a derivative.
    pub fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The type of a complex number's parts; any other type is its own.
    #[doc(hidden)]
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of a dtype in one of the listed classes
/// (`bool`, `int`, `half`, `float`, `complex`, `string`), and `$other` for any other dtype.
///
/// ```
/// # use anabranch_tensor::{DType, dispatch};
/// let size = dispatch!(DType::F64, [int float], T => size_of::<T>(), _ => 0);
/// assert_eq!(size, 8);
/// assert_eq!(dispatch!(DType::Bool, T => size_of::<T>()), 1);
/// ```
#[macro_export]
macro_rules! dispatch {
    (@[] [$($variant:ident $rust:ty,)*] $dtype:expr, $T:ident, $body:expr, $other:expr) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $rust; $body })*
            #[allow(unreachable_patterns)]
            _ => $other,
        }
    };
    (@[bool $($class:ident)*] [$($arms:tt)*] $($rest:tt)*) => {
        $crate::dispatch!(@[$($class)*] [$($arms)* Bool bool,] $($rest)*)
    };
    (@[int $($class:ident)*] [$($arms:tt)*] $($rest:tt)*) => {
        $crate::dispatch!(@[$($class)*]
            [$($arms)* I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,] $($rest)*)
    };
    (@[half $($class:ident)*] [$($arms:tt)*] $($rest:tt)*) => {
        $crate::dispatch!(@[$($class)*] [$($arms)* F16 $crate::f16, BF16 $crate::bf16,] $($rest)*)
    };
    (@[float $($class:ident)*] [$($arms:tt)*] $($rest:tt)*) => {
        $crate::dispatch!(@[$($class)*] [$($arms)* F32 f32, F64 f64,] $($rest)*)
    };
    (@[complex $($class:ident)*] [$($arms:tt)*] $($rest:tt)*) => {
        $crate::dispatch!(@[$($class)*]
            [$($arms)* C64 $crate::Complex32, C128 $crate::Complex64,] $($rest)*)
    };
    (@[string $($class:ident)*] [$($arms:tt)*] $($rest:tt)*) => {
        $crate::dispatch!(@[$($class)*] [$($arms)* String $crate::Bytes,] $($rest)*)
    };
    ($dtype:expr, [$($class:ident)+], $T:ident => $body:expr, _ => $other:expr $(,)?) => {
        $crate::dispatch!(@[$($class)+] [] $dtype, $T, $body, $other)
    };
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dispatch!($dtype, [bool int half float complex string], $T => $body,
            _ => unreachable!("every dtype is in a class"))
    };
}
