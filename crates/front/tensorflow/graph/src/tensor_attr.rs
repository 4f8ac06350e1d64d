//! A tensor as an attr holds it: expanded, and checked, only when it is used.

use std::sync::Arc;

use anabranch_tensor::{Dims, Error, Result, Shape, Tensor};
use anabranch_tensor::{dispatch, element_count, ensure, memory};

use crate::DataType;

/// The content of a `TensorProto`.
#[derive(Clone, Debug)]
pub enum TensorAttr {
    /// Every element is given.
    Dense(Tensor),
    /// The vector `head` holds the first elements, and its last one (or zero) fills the rest.
    Repeated { dims: Dims, head: Tensor },
    /// A malformed tensor, or one of a type that we cannot hold. `encoded` is the whole message,
    /// to be written back, and `error` is what using it gives.
    Opaque { dtype: DataType, shape: Shape, encoded: Arc<[u8]>, error: Error },
}

impl TensorAttr {
    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Dense(tensor) | Self::Repeated { head: tensor, .. } => tensor.dtype().into(),
            Self::Opaque { dtype, .. } => *dtype,
        }
    }

    /// The shape, without expanding anything.
    pub fn shape(&self) -> Shape {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Repeated { dims, .. } => Shape::fixed(dims),
            Self::Opaque { shape, .. } => shape.clone(),
        }
    }

    /// The scalar that fills the whole tensor, if the attr gives it that way.
    pub fn splat(&self) -> Option<Tensor> {
        match self {
            Self::Repeated { head, .. } if head.is_empty() => Tensor::zeros(head.dtype(), &[]).ok(),
            Self::Repeated { head, .. } => head.clone().reshaped(&[]).ok(),
            _ => None,
        }
    }

    /// The tensor with all its elements.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Self::Dense(tensor) => Ok(tensor.clone()),
            Self::Opaque { error, .. } => Err(error.clone()),
            Self::Repeated { dims, head } => {
                let (len, given) = (element_count(dims)?, head.len());
                ensure!(given <= len, "{given} values are too many for shape {dims:?}");
                dispatch!(head.dtype(), T => Tensor::new(dims, repeat_last(head.data::<T>()?, len)?))
            }
        }
    }
}

fn repeat_last<T: Clone + Default>(head: &[T], len: usize) -> Result<Vec<T>> {
    let mut elements = memory::filled(head.last().cloned().unwrap_or_default(), len)?;
    elements[..head.len()].clone_from_slice(head);
    Ok(elements)
}

/// Equal attrs are written the same way, bit for bit.
impl PartialEq for TensorAttr {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => a.is_identical(b),
            (Self::Repeated { dims, head }, Self::Repeated { dims: others, head: other }) => {
                dims == others && head.is_identical(other)
            }
            (Self::Opaque { encoded: a, .. }, Self::Opaque { encoded: b, .. }) => a == b,
            _ => false,
        }
    }
}
