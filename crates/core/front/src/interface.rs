//! What a model says of the tensors that it takes and gives.

use std::collections::BTreeMap;

use anabranch_tensor::{DType, Shape, Tensor};

/// A tensor that can be fed or fetched.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub name: String,
    /// Unless it is unknown, or one that no tensor holds.
    pub dtype: Option<DType>,
    /// The format's own word for its type, such as `resource`, if that is known.
    pub type_name: Option<String>,
    pub shape: Shape,
    /// Whether it has a value when it is not fed.
    pub is_optional: bool,
}

impl Endpoint {
    pub fn new(name: impl Into<String>, dtype: DType, shape: Shape) -> Self {
        let (name, type_name) = (name.into(), Some(dtype.name().into()));
        Self { name, dtype: Some(dtype), type_name, shape, is_optional: false }
    }
}

/// Inputs and outputs by key.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub inputs: BTreeMap<String, Endpoint>,
    pub outputs: BTreeMap<String, Endpoint>,
    /// What is fed for the inputs that a caller leaves out.
    pub defaults: BTreeMap<String, Tensor>,
}
