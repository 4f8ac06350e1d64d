//! Arrays from Rust's numbers, vectors and tensors, and to and from those of the ndarray crate.

use anabranch_tensor::Tensor;

use super::Array;
use crate::trace::Leaf;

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
mod ndarrays {
    use anabranch_tensor::{Element, Result, err};

    use super::{Array, Leaf, Tensor};

    impl<T: Element, D: ndarray::Dimension> From<ndarray::Array<T, D>> for Array {
        fn from(array: ndarray::Array<T, D>) -> Self {
            Self(Leaf(
                Tensor::new(array.shape(), array.iter().cloned().collect()).map(Tensor::into),
            ))
        }
    }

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
}
