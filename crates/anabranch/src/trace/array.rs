//! The array and its methods.

use std::fmt;

use anabranch_ir::{Binary, Builder, Combine, Compare, Indexing, Prim, Reduction, Unary, Value};
use anabranch_tensor::{DType, Element, Result, Shape, Tensor, err, normalize_axis};

use super::raw::{self, Item};
use super::{Leaf, Operand, Tree};

/// An immutable array, whose elements are either at hand or computed by the program being traced.
///
/// Operands broadcast as in NumPy and must agree in dtype; a plain number takes the dtype of the
/// array beside it. An operation that fails gives an array that holds the error, so that formulas
/// need no `?`. The error comes out wherever that array, or one computed from it, is read or is
/// given to or returned from a loop, a branch or a transformed function.
#[derive(Clone)]
pub struct Array(pub(super) Leaf);

impl Tree for Array {
    fn leaves(&mut self, visit: &mut dyn FnMut(&mut Leaf)) {
        visit(&mut self.0);
    }
}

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
    /// An array of these elements, in row-major order.
    pub fn new<T: Element>(dims: &[usize], elements: Vec<T>) -> Result<Self> {
        Tensor::new(dims, elements).map(Self::from)
    }

    /// An array of zeros.
    #[track_caller]
    pub fn zeros(dtype: DType, dims: &[usize]) -> Self {
        Self::build(&[], &|b, _| {
            let shape = b.dims(dims);
            b.zeros(dtype, shape)
        })
    }

    /// The numbers from 0 up to `len`, which may be traced.
    #[track_caller]
    pub fn arange(dtype: DType, len: impl Operand) -> Self {
        Self::prim(Prim::Iota(dtype), &[&index(len)])
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(dtype: DType, size: usize) -> Self {
        let positions = Self::arange(DType::I64, size);
        positions.reshape(&[-1, 1]).equal(&positions).cast(dtype)
    }

    /// The arrays joined along an axis that they have.
    #[track_caller]
    pub fn concat(parts: &[Self], axis: isize) -> Self {
        Self::build(&Vec::from_iter(parts), &|b, parts| {
            let first = parts.first().ok_or_else(|| err!("there are no arrays to join"))?;
            b.concat(parts, resolve(b, *first, axis)?)
        })
    }

    /// The arrays as the rows of a new one.
    #[track_caller]
    pub fn stack(rows: &[Self]) -> Self {
        Self::concat(&Vec::from_iter(rows.iter().map(|row| row.expand_dims(0))), 0)
    }

    /// The elements. This fails on an array that is traced.
    pub fn tensor(&self) -> Result<Tensor> {
        self.leaf()?.tensor().cloned()
    }

    /// The only element.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.tensor()?.item()
    }

    /// The elements, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.tensor()?.data()?.to_vec())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Result<DType> {
        self.leaf()?.dtype()
    }

    /// The rank, and the sizes that do not depend on the data.
    pub fn shape(&self) -> Result<Shape> {
        Ok(self.leaf()?.ty().shape().cloned().unwrap_or_default())
    }

    /// The size of an axis, as an int64 scalar. Here and elsewhere, -1 is the last axis.
    #[track_caller]
    pub fn size(&self, axis: isize) -> Self {
        Self::build(&[self], &|b, x| b.dim(x[0], resolve(b, x[0], axis)?))
    }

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

    /// The position of the first maximum along an axis, as int64.
    #[track_caller]
    pub fn argmax(&self, axis: isize) -> Self {
        self.along(
            axis,
            |axis| Prim::ArgReduce { op: Reduction::Max, axis, dtype: DType::I64 },
            &[],
        )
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

    /// The logarithm of the softmax along the last axis.
    #[track_caller]
    pub fn log_softmax(&self) -> Self {
        Self::prim(Prim::Softmax { log: true }, &[self])
    }

    /// The `k` greatest elements along the last axis, greatest first, and their int32 positions.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Self, Self) {
        let both = self
            .leaf()
            .and_then(|x| raw::op("TopKV2", &[], &[x.clone(), Tensor::scalar(k as i32).into()]));
        [0, 1].map(|i| Self(Leaf(both.clone().map(|both| both[i].clone())))).into()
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

    /// For each element of this bool array, that of `if_true` or that of `if_false`.
    #[track_caller]
    pub fn select(&self, if_true: &Self, if_false: impl Operand) -> Self {
        Self::prim(Prim::Select, &[self, if_true, &if_false.beside(if_true)])
    }

    /// The elements converted to another dtype.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Self {
        Self::prim(Prim::Cast(dtype), &[self])
    }

    /// Zeros of the same dtype and shape.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        Self::prim(Prim::ZerosLike, &[self])
    }

    /// The same elements, through which no derivative passes.
    #[track_caller]
    pub fn stop_gradient(&self) -> Self {
        Self(Leaf(match self.leaf() {
            Ok(x) => raw::stop_gradient(x),
            Err(error) => Err(error),
        }))
    }

    /// The same elements under other dimensions, of which one may be -1.
    #[track_caller]
    pub fn reshape(&self, dims: &[isize]) -> Self {
        Self::prim(
            Prim::Reshape,
            &[self, &Vec::from_iter(dims.iter().map(|&dim| dim as i64)).into()],
        )
    }

    /// The elements repeated to fill these dimensions.
    #[track_caller]
    pub fn broadcast(&self, dims: &[usize]) -> Self {
        Self::prim(
            Prim::Broadcast,
            &[self, &Vec::from_iter(dims.iter().map(|&dim| dim as i64)).into()],
        )
    }

    /// The array with a new axis of size 1 at this position.
    #[track_caller]
    pub fn expand_dims(&self, axis: usize) -> Self {
        Self::build(&[self], &|b, x| b.expand_dims(x[0], &[axis]))
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    #[track_caller]
    pub fn permute(&self, order: &[usize]) -> Self {
        Self::prim(Prim::Transpose(order.into()), &[self])
    }

    /// The array with its axes reversed.
    #[track_caller]
    pub fn t(&self) -> Self {
        Self::build(&[self], &|b, x| {
            b.transpose(x[0], &Vec::from_iter((0..b.known_dims(x[0])?.len()).rev()))
        })
    }

    /// The row at an index, or the rows at an array of them. An index out of range is an error.
    #[track_caller]
    pub fn get(&self, indices: impl Operand) -> Self {
        self.take(indices, 0)
    }

    /// Like [`get`](Self::get), along any axis.
    #[track_caller]
    pub fn take(&self, indices: impl Operand, axis: isize) -> Self {
        self.along(
            axis,
            |axis| Prim::Gather(Indexing { axis, ..Indexing::default() }),
            &[&index(indices)],
        )
    }

    /// `len` positions from `start` along an axis. Both may be traced.
    #[track_caller]
    pub fn slice(&self, axis: isize, start: impl Operand, len: impl Operand) -> Self {
        self.along(axis, |axis| Prim::Slice { axis, stride: 1 }, &[&index(start), &index(len)])
    }

    /// The array with other rows at `indices`. Compiled code changes it in place when it can.
    #[track_caller]
    pub fn set(&self, indices: impl Operand, rows: impl Operand) -> Self {
        self.update(Combine::Set, &index(indices), &rows.beside(self))
    }

    /// The array with `rows` added to those at `indices`.
    #[track_caller]
    pub fn add_at(&self, indices: impl Operand, rows: impl Operand) -> Self {
        self.update(Combine::Add, &index(indices), &rows.beside(self))
    }

    /// The positions at which this bool vector is true. Their number depends on the data.
    #[track_caller]
    pub fn nonzero(&self) -> Self {
        Self::prim(Prim::NonZero, &[self])
    }

    #[track_caller]
    fn update(&self, combine: Combine, indices: &Self, rows: &Self) -> Self {
        Self::build(&[self, indices, rows], &|b, args| {
            let dims =
                [b.all_dims(args[1])?, b.all_dims(args[0])?.into_iter().skip(1).collect()].concat();
            let shape = b.shape_from(&dims)?;
            let rows = b.broadcast(args[2], shape)?;
            b.prim(Prim::Scatter(Indexing::default(), combine), &[args[0], args[1], rows])
        })
    }

    #[track_caller]
    fn along(&self, axis: isize, prim: fn(usize) -> Prim, others: &[&Self]) -> Self {
        Self::build(&[&[self], others].concat(), &|b, args| {
            b.prim(prim(resolve(b, args[0], axis)?), args)
        })
    }

    #[track_caller]
    pub(super) fn prim(prim: Prim, args: &[&Self]) -> Self {
        Self::build(args, &|b, args| b.prim(prim.clone(), args))
    }

    #[track_caller]
    pub(super) fn build(
        args: &[&Self],
        build: &dyn Fn(&mut Builder, &[Value]) -> Result<Value>,
    ) -> Self {
        let results = match args.iter().map(|arg| arg.0.0.clone()).collect::<Result<Vec<_>>>() {
            Ok(args) => raw::apply(&args, &|b, args| Ok([build(b, args)?][..].into())),
            Err(error) => Err(error),
        };
        Self(Leaf(results.map(|mut results| results.remove(0))))
    }

    pub(super) fn leaf(&self) -> Result<&Item> {
        self.0.0.as_ref().map_err(Clone::clone)
    }
}

fn resolve(b: &Builder, x: Value, axis: isize) -> Result<usize> {
    normalize_axis(axis as i64, b.known_dims(x)?.len())
}

#[track_caller]
pub(super) fn index(operand: impl Operand) -> Array {
    operand.beside(&Array::from(0i64))
}

impl From<Tensor> for Array {
    fn from(tensor: Tensor) -> Self {
        Self(Leaf(Ok(tensor.into())))
    }
}

macro_rules! conversions {
    ($($T:ty)*) => {$(
        impl From<$T> for Array {
            fn from(scalar: $T) -> Self {
                Tensor::scalar(scalar).into()
            }
        }

        impl From<Vec<$T>> for Array {
            fn from(vector: Vec<$T>) -> Self {
                Tensor::vector(vector).into()
            }
        }
    )*};
}

conversions! { bool i32 i64 f32 f64 }

#[cfg(feature = "ndarray")]
impl<T: Element, D: ndarray::Dimension> From<ndarray::Array<T, D>> for Array {
    fn from(array: ndarray::Array<T, D>) -> Self {
        Self(Leaf(Tensor::new(array.shape(), array.iter().cloned().collect()).map(Item::from)))
    }
}

#[cfg(feature = "ndarray")]
impl<T: Element, D: ndarray::Dimension> TryFrom<&Array> for ndarray::Array<T, D> {
    type Error = anabranch_tensor::Error;

    fn try_from(array: &Array) -> Result<Self> {
        let tensor = array.tensor()?;
        let converted = ndarray::ArrayD::from_shape_vec(tensor.dims(), array.to_vec()?)
            .and_then(|any| any.into_dimensionality());
        converted.map_err(|_| {
            err!("an array of shape {} has the wrong rank for this type", tensor.shape())
        })
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.leaf().map(|item| (item.tensor(), item.ty())) {
            Ok((Ok(tensor), _)) => tensor.fmt(f),
            Ok((_, ty)) => write!(f, "traced {ty}"),
            Err(error) => write!(f, "error: {error}"),
        }
    }
}
