//! The values that a running program handles.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_tensor::{Result, Shape, Tensor, bail, err};

use crate::Type;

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

/// State that outlives a call, shared by every thread of a session.
#[derive(Debug)]
pub struct Variable {
    name: String,
    device: String,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    content: Option<Datum>,
    version: u64,
}

impl Variable {
    pub fn new(name: impl Into<String>, content: Option<Datum>) -> Self {
        let state = Mutex::new(State { content, version: 0 });
        Self { name: name.into(), device: String::new(), state }
    }

    /// The variable on the device of this name.
    #[must_use]
    pub fn on(self, device: String) -> Self {
        Self { device, ..self }
    }

    /// Empty unless it was given [one](Self::on).
    pub fn device(&self) -> &str {
        &self.device
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The content, if there is one yet, and the number of changes so far.
    pub fn snapshot(&self) -> (Option<Datum>, u64) {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (state.content.clone(), state.version)
    }

    pub fn read(&self) -> Result<Datum> {
        let uninitialized =
            || err!(FailedPrecondition, "variable '{}' is uninitialized", self.name);
        self.snapshot().0.ok_or_else(uninitialized)
    }

    pub fn write(&self, content: Datum) -> Result<()> {
        let content = content.detached()?;
        self.update(|slot| *slot = Some(content));
        Ok(())
    }

    /// Changes the content in place, with no other thread reading or writing meanwhile.
    pub fn update<R>(&self, change: impl FnOnce(&mut Option<Datum>) -> R) -> R {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.version += 1;
        change(&mut state.content)
    }
}
