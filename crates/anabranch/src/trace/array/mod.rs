//! The array: making one, reading it, and adding an operation to the trace.

mod convert;
mod math;
mod movement;

use std::fmt;

use anabranch_ir::{Builder, Prim, Value};
use anabranch_library::Kernel;
use anabranch_library::random::Draw;
use anabranch_tensor::{DType, Element, Result, Shape, Tensor, element_count, normalize_axis};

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

    /// Floats drawn evenly from 0 up to 1. They depend only on the integers `seed` and `stream`, such
    /// as the number of a trip, and so are the same compiled or not.
    #[track_caller]
    pub fn random_uniform(
        dtype: DType,
        dims: &[usize],
        seed: impl Operand,
        stream: impl Operand,
    ) -> Self {
        Self::random(|count| Draw::Uniform { dtype, count }, dims, [index(seed), index(stream)])
    }

    /// Like [`random_uniform`](Self::random_uniform), from the standard normal distribution.
    #[track_caller]
    pub fn random_normal(
        dtype: DType,
        dims: &[usize],
        seed: impl Operand,
        stream: impl Operand,
    ) -> Self {
        Self::random(|count| Draw::Normal { dtype, count }, dims, [index(seed), index(stream)])
    }

    #[track_caller]
    fn random(draw: impl Fn(usize) -> Draw + Sync, dims: &[usize], key: [Self; 2]) -> Self {
        let [draws] = Self::composite(&[&key[0], &key[1]], &|site, key| {
            let seed = site.stack(&[key[0], key[1]].map(|part| part.cast(DType::I64)), 0);
            let draws = Kernel::Random(draw(element_count(dims)?)).single(&[seed]);
            Ok(vec![draws.reshape(&Vec::from_iter(dims.iter().map(|&dim| site.size(dim))))])
        });
        draws
    }

    /// The elements. This fails on an array that is traced, or is being differentiated.
    pub fn tensor(&self) -> Result<Tensor> {
        self.leaf()?.untraced_tensor().cloned()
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

    /// The first results of a function of the op library.
    #[track_caller]
    fn composite<const N: usize>(args: &[&Self], f: &raw::Composite) -> [Self; N] {
        let results = match args.iter().map(|arg| arg.0.0.clone()).collect::<Result<Vec<_>>>() {
            Ok(args) => raw::composite(f, &args),
            Err(error) => Err(error),
        };
        std::array::from_fn(|i| Self(Leaf(results.clone().map(|all| all[i].clone()))))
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

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.leaf().map(|item| (item.tensor(), item.ty())) {
            Ok((Ok(tensor), _)) => tensor.fmt(f),
            Ok((_, ty)) => write!(f, "traced {ty}"),
            Err(error) => write!(f, "error: {error}"),
        }
    }
}
