//! The elementwise operations: each one's name, the dtypes that it takes, and its cost.

use anabranch_tensor::DType;

use crate::Cost;

/// Defines enums whose variants have names in the text form.
macro_rules! named {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|op| op.name() == name)
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    )*};
}
pub(crate) use named;

named! {
    Unary {
        Neg = "neg", Abs = "abs", Sign = "sign", Relu = "relu",
        /// Logical on bools, bitwise on integers.
        Not = "not",
        Floor = "floor", Ceil = "ceil",
        /// Ties go to even.
        Round = "round",
        Sqrt = "sqrt", Rsqrt = "rsqrt", Exp = "exp", Expm1 = "expm1", Log = "log", Log1p = "log1p",
        /// These three are exact on whole powers.
        Log2 = "log2", Log10 = "log10", Cbrt = "cbrt",
        Sin = "sin", Cos = "cos", Tan = "tan", Asin = "asin", Acos = "acos", Atan = "atan",
        Sinh = "sinh", Cosh = "cosh", Tanh = "tanh", Asinh = "asinh", Acosh = "acosh", Atanh = "atanh",
        Sigmoid = "sigmoid", Softplus = "softplus", Erf = "erf", Erfc = "erfc",
        Conj = "conj", Real = "real", Imag = "imag",
    }

    /// Integers wrap on overflow, and fail on division by zero or a negative power.
    Binary {
        /// Joins strings.
        Add = "add",
        Sub = "sub", Mul = "mul",
        /// Integers round towards zero.
        Div = "div",
        /// Has the sign of the dividend.
        Rem = "rem",
        /// Of the exact quotient, so that it agrees with `FloorMod`.
        FloorDiv = "floor_div",
        /// Has the sign of the divisor.
        FloorMod = "floor_mod",
        Pow = "pow",
        /// NaN if either is. On a tie the derivative goes to the first operand.
        Max = "max",
        Min = "min", Atan2 = "atan2", And = "and", Or = "or", Xor = "xor",
        /// A count that is negative, or the width or more, shifts every bit out.
        Shl = "shl",
        /// Arithmetic if the dtype is signed.
        Shr = "shr",
        Complex = "complex",
    }

    Compare { Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge", }
}

impl Unary {
    /// The result's dtype, if the op is defined on `dtype`.
    pub fn result(self, dtype: DType) -> Option<DType> {
        use Unary::*;
        let defined = match self {
            Neg | Abs | Sign => dtype.is_integer() || dtype.is_inexact(),
            Relu => dtype.is_integer() || dtype.is_float(),
            Not => dtype.is_integer() || dtype == DType::Bool,
            Floor | Ceil | Round | Softplus | Erf | Erfc | Log2 | Log10 | Cbrt => dtype.is_float(),
            Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tan | Asin | Acos | Atan
            | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Sigmoid => dtype.is_inexact(),
            Conj | Real | Imag => dtype.is_complex(),
        };
        defined.then(|| if matches!(self, Abs | Real | Imag) { dtype.real() } else { dtype })
    }

    pub(crate) fn cost(self) -> Cost {
        use Unary::*;
        match self {
            Neg | Abs | Sign | Relu | Not | Floor | Ceil | Round | Conj | Real | Imag => {
                Cost::Simple
            }
            Sqrt | Rsqrt => Cost::Root,
            Exp | Log | Log2 | Log10 | Tanh | Sigmoid => Cost::Exponential,
            Expm1 | Log1p | Softplus | Erf | Sin | Cos | Cbrt => Cost::Series,
            Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Erfc => Cost::Series,
        }
    }
}

impl Binary {
    /// The result's dtype, if the op is defined on `dtype`.
    pub fn result(self, dtype: DType) -> Option<DType> {
        use Binary::*;
        let defined = match self {
            Add => dtype != DType::Bool,
            Sub | Mul | Div | Pow => dtype.is_integer() || dtype.is_inexact(),
            Rem | FloorDiv | FloorMod | Max | Min => dtype.is_integer() || dtype.is_float(),
            Atan2 => dtype.is_float(),
            And | Or | Xor => dtype.is_integer() || dtype == DType::Bool,
            Shl | Shr => dtype.is_integer(),
            Complex => return [DType::C64, DType::C128].into_iter().find(|c| c.real() == dtype),
        };
        defined.then_some(dtype)
    }

    /// How the second operand compares with zero where the op fails, if it can on `dtype`.
    pub fn fails_if(self, dtype: DType) -> Option<Compare> {
        use Binary::*;
        match self {
            Div | Rem | FloorDiv | FloorMod => dtype.is_integer().then_some(Compare::Eq),
            Pow => (dtype.is_integer() && dtype.is_signed()).then_some(Compare::Lt),
            Add | Sub | Mul | Max | Min | Atan2 | And | Or | Xor | Shl | Shr | Complex => None,
        }
    }

    pub(crate) fn cost(self) -> Cost {
        use Binary::*;
        match self {
            Add | Sub | Mul | Max | Min | And | Or | Xor | Shl | Shr | Complex => Cost::Simple,
            Div => Cost::Quotient,
            Rem | FloorDiv | FloorMod => Cost::Remainder,
            Pow | Atan2 => Cost::Power,
        }
    }
}
