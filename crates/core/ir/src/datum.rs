//! The values that a running program handles.

use std::any::Any;
use std::sync::Arc;

use anabranch_tensor::{Result, Shape, Tensor, bail};

use crate::{Type, Variable};

#[derive(Clone, Debug)]
pub enum Datum {
    Tensor(Tensor),
    /// Copied on write, like a tensor.
    List(Arc<List>),
    Variable(Arc<Variable>),
    /// Something that only host ops understand: a table, a queue, a tensor of variants.
    Opaque(Arc<dyn Any + Send + Sync>),
}

#[derive(Clone, Debug, Default)]
pub struct List {
    /// An element that has not been written reads as zeros.
    pub items: Vec<Option<Datum>>,
    /// The shape that the list's maker promised for its elements.
    pub element_shape: Shape,
    pub max_len: Option<usize>,
}

impl Datum {
    pub fn tensor(&self) -> Result<&Tensor> {
        let Self::Tensor(tensor) = self else { bail!("expected a tensor, got {}", self.ty()) };
        Ok(tensor)
    }

    pub fn into_tensor(self) -> Result<Tensor> {
        let Self::Tensor(tensor) = self else { bail!("expected a tensor, got {}", self.ty()) };
        Ok(tensor)
    }

    pub fn list(&self) -> Result<&List> {
        let Self::List(list) = self else { bail!("expected a list, got {}", self.ty()) };
        Ok(list)
    }

    pub fn variable(&self) -> Result<&Arc<Variable>> {
        let Self::Variable(variable) = self else {
            bail!("expected a variable, got {}", self.ty())
        };
        Ok(variable)
    }

    /// The narrowest type that this value will always have. It visits every element of a list.
    pub fn ty(&self) -> Type {
        match self {
            Self::Tensor(tensor) => Type::of(tensor),
            Self::List(list) => {
                let element = list.items.iter().flatten().fold(Type::Never, |t, x| t.join(&x.ty()));
                Type::list(element, Some(list.items.len()))
            }
            Self::Variable(_) => Type::Variable(Type::Any.into()),
            Self::Opaque(_) => Type::Any,
        }
    }

    /// Whether this is a value of `ty`, in constant time: what a list or a variable holds is
    /// checked when it is read.
    pub fn fits(&self, ty: &Type) -> bool {
        match (self, ty) {
            (_, Type::Any) | (Self::Variable(_), Type::Variable(_)) => true,
            (Self::Tensor(tensor), Type::Tensor(dtype, shape)) => {
                tensor.dtype() == *dtype && shape.admits(tensor.dims())
            }
            (Self::List(list), Type::List { len, .. }) => len.is_none_or(|n| n == list.items.len()),
            _ => false,
        }
    }

    /// A value that is safe to keep after the call: see [`Tensor::detached`].
    pub fn detached(self) -> Result<Self> {
        match self {
            Self::Tensor(tensor) => tensor.detached().map(Self::Tensor),
            Self::List(list) => {
                let mut list = Arc::unwrap_or_clone(list);
                for item in &mut list.items {
                    *item = item.take().map(Self::detached).transpose()?;
                }
                Ok(list.into())
            }
            Self::Variable(_) | Self::Opaque(_) => Ok(self),
        }
    }
}

impl From<Tensor> for Datum {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<List> for Datum {
    fn from(list: List) -> Self {
        Self::List(Arc::new(list))
    }
}
