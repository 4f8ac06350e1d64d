//! A value as the tracer sees it: its type, its content if that is known, and its place in a trace.

use std::sync::{Arc, Weak};

use anabranch_ir::{Datum, Origin, Type, Value, Variable};
use anabranch_tensor::{DType, Result, Tensor, ensure, err};

use crate::session::gpu::DeviceArray;

pub type Items = Vec<Item>;

/// A tensor, a list or a variable.
#[derive(Clone, Debug)]
pub struct Item {
    pub(super) ty: Type,
    pub(super) datum: Option<Datum>,
    pub(super) staged: Option<Staged>,
}

#[derive(Clone, Debug)]
pub(super) struct Staged {
    pub trace: u64,
    /// Lives for as long as the trace is open, on whichever thread.
    pub open: Weak<()>,
    pub value: Value,
    /// What the trace is of, such as "a branch", and the line that made the value.
    pub scope: &'static str,
    pub origin: Origin,
}

impl Item {
    pub fn variable(name: &str, initial: Tensor) -> Result<Self> {
        let ty = Type::Variable(Type::of(&initial).into());
        let variable = Variable::new(name, Some(initial.detached()?.into())).on(super::device());
        Ok(Self::known(Datum::Variable(Arc::new(variable)), &ty))
    }

    /// `ty` is the static type of whatever gave `datum`.
    pub(super) fn known(datum: Datum, ty: &Type) -> Self {
        let ty = match (&datum, DeviceArray::of(&datum)) {
            (Datum::Tensor(tensor), _) => Type::of(tensor),
            (_, Some(array)) => Type::fixed(array.dtype(), array.dims()),
            _ => ty.clone(),
        };
        Self { ty, datum: Some(datum), staged: None }
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn dtype(&self) -> Result<DType> {
        self.ty.dtype().ok_or_else(|| err!("expected an array, got a {}", self.ty))
    }

    /// The content, unless it is known only when the program runs.
    pub fn datum(&self) -> Option<&Datum> {
        self.datum.as_ref()
    }

    pub fn tensor(&self) -> Result<&Tensor> {
        self.datum().ok_or_else(|| self.unknown())?.tensor()
    }

    /// The elements, for a use that no trace can follow.
    pub fn untraced_tensor(&self) -> Result<&Tensor> {
        let tensor = self.tensor()?;
        ensure!(
            !self.is_differentiated(),
            "reading a value that is being differentiated would lose its derivative; pass it through stop_gradient first"
        );
        Ok(tensor)
    }

    /// Whether a derivative that is being taken outside `jit` may pass through it.
    pub fn is_differentiated(&self) -> bool {
        self.datum.is_some() && self.is_traced() && self.is_differentiable()
    }

    /// The variable that it is, if that is known.
    pub(super) fn as_variable(&self) -> Option<&Arc<Variable>> {
        if let Some(Datum::Variable(variable)) = &self.datum { Some(variable) } else { None }
    }

    /// Whether an open trace follows what is computed from this.
    pub fn is_traced(&self) -> bool {
        self.datum.is_none()
            || self.staged.as_ref().is_some_and(|staged| staged.open.strong_count() > 0)
    }

    pub(super) fn unknown(&self) -> anabranch_tensor::Error {
        let line = self.staged.as_ref().and_then(|staged| staged.origin.name()).unwrap_or("?");
        err!("the {} made at {line} is traced, and has no value until the program runs", self.ty)
    }

    pub(super) fn is_differentiable(&self) -> bool {
        self.ty.element().unwrap_or(&self.ty).dtype().is_some_and(DType::is_inexact)
    }
}

impl From<Tensor> for Item {
    fn from(tensor: Tensor) -> Self {
        Self::known(tensor.into(), &Type::Any)
    }
}

/// A variable of its own that starts with what `variable` holds now.
pub(super) fn private_copy(variable: &Variable) -> Arc<Variable> {
    Arc::new(Variable::new(variable.name(), variable.snapshot().0).on(variable.device().into()))
}

pub(super) fn types(items: &[Item]) -> Vec<Type> {
    items.iter().map(|item| item.ty.clone()).collect()
}
