//! Arithmetic on arrays: elementwise functions, reductions, products and solving.

use anabranch_ir::{Binary, Compare, Prim, Reduction, Unary};
use anabranch_library::{matrices, sorting};
use anabranch_tensor::DType;

use super::{Array, resolve};
use crate::trace::Operand;

macro_rules! methods {
    (unary: $($name:ident $op:ident,)*) => {$(
        #[doc = concat!("Elementwise `", stringify!($name), "`.")]
        #[track_caller]
        pub fn $name(&self) -> Self {
            Self::prim(Prim::Unary(Unary::$op), &[self])
        }
    )*};
    (binary: $($name:ident $prim:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            Self::prim($prim, &[self, &other.beside(self)])
        }
    )*};
    (reduce: $($name:ident $along:ident $op:ident, $what:literal;)*) => {$(
        #[doc = concat!("The ", $what, " of all elements.")]
        #[track_caller]
        pub fn $name(&self) -> Self {
            Self::build(&[self], &|b, x| b.reduce(Reduction::$op, x[0], &Vec::from_iter(0..b.known_dims(x[0])?.len())))
        }

        #[doc = concat!("The ", $what, " along an axis, which is removed.")]
        #[track_caller]
        pub fn $along(&self, axis: isize) -> Self {
            Self::build(&[self], &|b, x| b.reduce(Reduction::$op, x[0], &[resolve(b, x[0], axis)?]))
        }
    )*};
}

impl Array {
    methods! { unary:
        abs Abs, sign Sign, relu Relu, floor Floor, ceil Ceil, round Round, sqrt Sqrt, exp Exp,
        exp_m1 Expm1, ln Log, ln_1p Log1p, sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan,
        sinh Sinh, cosh Cosh, tanh Tanh, sigmoid Sigmoid, softplus Softplus, erf Erf,
    }

    methods! { binary:
        pow Prim::Binary(Binary::Pow), "Each element raised to a power.";
        atan2 Prim::Binary(Binary::Atan2), "The angle of each point `(other, self)`.";
        maximum Prim::Binary(Binary::Max), "The greater of each pair of elements.";
        minimum Prim::Binary(Binary::Min), "The lesser of each pair of elements.";
        equal Prim::Compare(Compare::Eq), "Elementwise `==`.";
        not_equal Prim::Compare(Compare::Ne), "Elementwise `!=`.";
        lt Prim::Compare(Compare::Lt), "Elementwise `<`.";
        le Prim::Compare(Compare::Le), "Elementwise `<=`.";
        gt Prim::Compare(Compare::Gt), "Elementwise `>`.";
        ge Prim::Compare(Compare::Ge), "Elementwise `>=`.";
    }

    methods! { reduce:
        sum sum_along Sum, "sum";
        product product_along Prod, "product";
        max max_along Max, "greatest (of bools: any)";
        min min_along Min, "least (of bools: all)";
    }

    /// The mean of all elements. That of integers or bools is a float64.
    #[track_caller]
    pub fn mean(&self) -> Self {
        let dtype = self.dtype().ok().filter(|dtype| dtype.is_inexact()).unwrap_or(DType::F64);
        let wide = if dtype.size() < DType::F32.size() { DType::F32 } else { dtype };
        (self.cast(wide).sum() / self.reshape(&[-1]).size(0).cast(wide)).cast(dtype)
    }

    /// The position of the first minimum along an axis, or of the first NaN, as int64.
    #[track_caller]
    pub fn argmin(&self, axis: isize) -> Self {
        self.position(Reduction::Min, axis)
    }

    /// The position of the first maximum along an axis, or of the first NaN, as int64.
    #[track_caller]
    pub fn argmax(&self, axis: isize) -> Self {
        self.position(Reduction::Max, axis)
    }

    #[track_caller]
    fn position(&self, op: Reduction, axis: isize) -> Self {
        Self::build(&[self], &|b, x| {
            let axis = resolve(b, x[0], axis)?;
            let first = |op| Prim::ArgReduce { op, axis, dtype: DType::I64 };
            let best = b.prim(first(op), x)?;
            if !b.ty(x[0]).dtype().is_some_and(DType::is_float) {
                return Ok(best);
            }
            // The primitive passes over NaN.
            let is_nan = b.compare(Compare::Ne, x[0], x[0])?;
            let has_nan = b.reduce(Reduction::Max, is_nan, &[axis])?;
            let first_nan = b.prim(first(Reduction::Max), &[is_nan])?;
            b.prim(Prim::Select, &[has_nan, first_nan, best])
        })
    }

    /// The running sum along an axis.
    #[track_caller]
    pub fn cumsum(&self, axis: isize) -> Self {
        self.along(
            axis,
            |axis| Prim::Cumulative { op: Reduction::Sum, axis, exclusive: false, reverse: false },
            &[],
        )
    }

    /// The softmax along the last axis.
    #[track_caller]
    pub fn softmax(&self) -> Self {
        Self::prim(Prim::Softmax { log: false }, &[self])
    }

    /// The logarithm of the softmax along the last axis.
    #[track_caller]
    pub fn log_softmax(&self) -> Self {
        Self::prim(Prim::Softmax { log: true }, &[self])
    }

    /// The `k` greatest elements along the last axis, greatest first, and their int32 positions.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Self, Self) {
        Self::composite(&[self], &|site, x| {
            let [values, positions] = sorting::top(x[0], site.size(k))?;
            Ok(vec![values, positions.cast(DType::I32)])
        })
        .into()
    }

    /// The matrix product. A vector counts as a row on the left and as a column on the right.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        Self::build(&[self, other], &|b, args| {
            let [row, column] = [args[0], args[1]].map(|x| b.ty(x).rank() == Some(1));
            let left = if row { b.expand_dims(args[0], &[0])? } else { args[0] };
            let right = if column { b.expand_dims(args[1], &[1])? } else { args[1] };
            let product = b.matmul(left, right, false, false)?;
            let rank = b.known_dims(product)?.len();
            let added =
                [(row, rank - 2), (column, rank - 1)].into_iter().filter(|(added, _)| *added);
            if row || column {
                b.squeeze(product, &Vec::from_iter(added.map(|(_, axis)| axis)))
            } else {
                Ok(product)
            }
        })
    }

    /// The `x` for which `self.matmul(x)` is `b`, a matrix or a vector. A singular matrix is an error.
    #[track_caller]
    pub fn solve(&self, b: &Self) -> Self {
        if b.shape().is_ok_and(|shape| shape.rank() == Some(1)) {
            return self.solve(&b.expand_dims(1)).take(0, -1);
        }
        let [x] = Self::composite(&[self, b], &|_, args| {
            Ok(vec![matrices::solve(args[0], args[1], false)?])
        });
        x
    }

    /// The lower factor of a positive definite matrix.
    #[track_caller]
    pub fn cholesky(&self) -> Self {
        let [factor] = Self::composite(&[self], &|_, a| Ok(vec![matrices::cholesky(a[0])]));
        factor
    }

    /// For each element of this bool array, that of `if_true` or that of `if_false`.
    #[track_caller]
    pub fn select(&self, if_true: &Self, if_false: impl Operand) -> Self {
        Self::prim(Prim::Select, &[self, if_true, &if_false.beside(if_true)])
    }
}
