//! A constructor for each primitive. `Prim` lists their operands.

use anabranch::Shape;
use anabranch::internal::raw::{Binary, Combine, Compare, Indexing, Prim, Reduction, Type, Unary};
use pyo3::prelude::*;

use super::{Op, dtype_named, named};

#[pyclass(frozen, name = "Prim", module = "anabranch._native")]
pub struct Primitives;

#[pymethods]
impl Primitives {
    /// A unary or binary function, or a comparison.
    #[staticmethod]
    fn elementwise(py: Python, name: &str) -> PyResult<Op> {
        let find = |name: &str| {
            (Unary::from_name(name).map(Prim::Unary))
                .or(Binary::from_name(name).map(Prim::Binary))
                .or(Compare::from_name(name).map(Prim::Compare))
        };
        named(py, name, find).map(Op::from)
    }

    #[staticmethod]
    fn select() -> Op {
        Prim::Select.into()
    }

    #[staticmethod]
    fn cast(py: Python, dtype: &str) -> PyResult<Op> {
        Ok(Prim::Cast(dtype_named(py, dtype)?).into())
    }

    #[staticmethod]
    fn bitcast(py: Python, dtype: &str) -> PyResult<Op> {
        Ok(Prim::Bitcast(dtype_named(py, dtype)?).into())
    }

    #[staticmethod]
    fn shape() -> Op {
        Prim::Shape.into()
    }

    #[staticmethod]
    fn reshape() -> Op {
        Prim::Reshape.into()
    }

    #[staticmethod]
    fn broadcast() -> Op {
        Prim::Broadcast.into()
    }

    #[staticmethod]
    fn iota(py: Python, dtype: &str) -> PyResult<Op> {
        Ok(Prim::Iota(dtype_named(py, dtype)?).into())
    }

    #[staticmethod]
    fn transpose(order: Vec<usize>) -> Op {
        Prim::Transpose(order.into()).into()
    }

    #[staticmethod]
    fn concat(axis: usize) -> Op {
        Prim::Concat { axis }.into()
    }

    #[staticmethod]
    #[pyo3(signature = (axis, stride = 1))]
    fn slice(axis: usize, stride: isize) -> Op {
        Prim::Slice { axis, stride }.into()
    }

    #[staticmethod]
    #[pyo3(signature = (combine, axis, stride = 1))]
    fn update_slice(py: Python, combine: &str, axis: usize, stride: isize) -> PyResult<Op> {
        Ok(Prim::UpdateSlice { axis, stride, combine: named(py, combine, Combine::from_name)? }
            .into())
    }

    #[staticmethod]
    #[pyo3(signature = (axis, batch_dims = 0, lenient = false))]
    fn gather(axis: usize, batch_dims: usize, lenient: bool) -> Op {
        Prim::Gather(Indexing { axis, batch_dims, lenient }).into()
    }

    #[staticmethod]
    #[pyo3(signature = (combine, axis, lenient = false))]
    fn scatter(py: Python, combine: &str, axis: usize, lenient: bool) -> PyResult<Op> {
        let indexing = Indexing { axis, batch_dims: 0, lenient };
        Ok(Prim::Scatter(indexing, named(py, combine, Combine::from_name)?).into())
    }

    #[staticmethod]
    fn non_zero() -> Op {
        Prim::NonZero.into()
    }

    #[staticmethod]
    fn reduce(py: Python, op: &str, axes: Vec<usize>) -> PyResult<Op> {
        Ok(Prim::Reduce { op: named(py, op, Reduction::from_name)?, axes: axes.into() }.into())
    }

    #[staticmethod]
    fn arg_reduce(py: Python, op: &str, axis: usize, dtype: &str) -> PyResult<Op> {
        let (op, dtype) = (named(py, op, Reduction::from_name)?, dtype_named(py, dtype)?);
        Ok(Prim::ArgReduce { op, axis, dtype }.into())
    }

    #[staticmethod]
    #[pyo3(signature = (op, axis, reverse = false, exclusive = false))]
    fn cumulative(
        py: Python,
        op: &str,
        axis: usize,
        reverse: bool,
        exclusive: bool,
    ) -> PyResult<Op> {
        let op = named(py, op, Reduction::from_name)?;
        Ok(Prim::Cumulative { op, axis, exclusive, reverse }.into())
    }

    #[staticmethod]
    fn softmax(log: bool) -> Op {
        Prim::Softmax { log }.into()
    }

    #[staticmethod]
    fn matmul() -> Op {
        Prim::MatMul { transpose_a: false, transpose_b: false }.into()
    }

    #[staticmethod]
    fn zeros_like() -> Op {
        Prim::ZerosLike.into()
    }

    #[staticmethod]
    fn stop_gradient() -> Op {
        Prim::StopGradient.into()
    }

    #[staticmethod]
    fn keep() -> Op {
        Prim::Keep.into()
    }

    #[staticmethod]
    fn read() -> Op {
        Prim::Read.into()
    }

    #[staticmethod]
    fn list_new(py: Python, dtype: Option<&str>, dims: Vec<usize>) -> PyResult<Op> {
        let dtype = dtype.map(|name| dtype_named(py, name)).transpose()?;
        Ok(Prim::ListNew(dtype.map_or(Type::Never, |it| Type::Tensor(it, Shape::fixed(&dims))))
            .into())
    }

    #[staticmethod]
    fn list_push() -> Op {
        Prim::ListPush.into()
    }

    #[staticmethod]
    fn list_set() -> Op {
        Prim::ListSet.into()
    }

    #[staticmethod]
    fn list_from_tensor() -> Op {
        Prim::ListFromTensor.into()
    }

    #[staticmethod]
    fn list_len() -> Op {
        Prim::ListLen.into()
    }

    #[staticmethod]
    fn list_pop(py: Python, dtype: &str) -> PyResult<Op> {
        Ok(Prim::ListPop(Type::Tensor(dtype_named(py, dtype)?, Shape::UNKNOWN)).into())
    }

    #[staticmethod]
    fn list_get(py: Python, dtype: &str) -> PyResult<Op> {
        Ok(Prim::ListGet(Type::Tensor(dtype_named(py, dtype)?, Shape::UNKNOWN)).into())
    }

    #[staticmethod]
    fn list_stack(py: Python, dtype: &str) -> PyResult<Op> {
        Ok(Prim::ListStack(dtype_named(py, dtype)?).into())
    }
}
