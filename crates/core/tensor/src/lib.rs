//! Dtypes, shapes, tensors and the error type: the vocabulary that every other crate shares.
//!
//! The `anabranch` crate exports these types, so a method that only the other crates need is marked
//! `#[doc(hidden)]`, which keeps it out of the public interface.

mod device;
mod dtype;
mod error;
#[cfg(unix)]
mod mapped;
pub mod memory;
mod shape;
mod storage;
mod tensor;

pub use device::{DeviceName, merge_devices};
pub use dtype::{Bytes, DType, Element};
pub use error::{Code, Error, Relevance, Result};
pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};
pub use shape::{Dim, Dims, Shape, broadcast_dims, element_count, normalize_axis, strides};
pub use tensor::Tensor;
