//! Dtypes, shapes, tensors and the error type: the vocabulary that every other crate shares.

mod dtype;
mod error;
pub mod memory;
mod shape;
mod storage;
mod tensor;

pub use dtype::{Bytes, DType, Element};
pub use error::{Code, Error, Result};
pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};
pub use shape::{Dim, Dims, Shape, broadcast_dims, element_count, normalize_axis, strides};
pub use tensor::Tensor;
