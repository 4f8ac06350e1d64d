//! The primitives and the op library, as Python values with typed parameters.

mod library;
mod primitives;

use std::sync::Arc;

use anabranch::internal::library::formula::{Site, Term};
use anabranch::internal::raw::{self, Items, Prim};
use anabranch::{DType, Result};
use pyo3::prelude::*;

use crate::error::invalid;

pub use library::Library;
pub use primitives::Primitives;

type Composite = dyn for<'a> Fn(Site<'a>, &[Term<'a>]) -> Result<Vec<Term<'a>>> + Send + Sync;

/// An operation with its parameters, which `Tracer.apply` takes with its operands.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Op(Action);

enum Action {
    Primitive(Prim),
    Composite(Arc<Composite>),
}

impl From<Prim> for Op {
    fn from(prim: Prim) -> Self {
        Self(Action::Primitive(prim))
    }
}

impl Op {
    /// `f` may count on `N` operands.
    fn of<const N: usize>(
        f: impl for<'a> Fn([Term<'a>; N]) -> Result<Vec<Term<'a>>> + Send + Sync + 'static,
    ) -> Self {
        Self::of_any(move |args| match args.try_into() {
            Ok(args) => f(args),
            Err(_) => {
                Err(anabranch::Error::new(anabranch::Code::Internal, "wrong number of operands"))
            }
        })
    }

    fn of_any(
        f: impl for<'a> Fn(&[Term<'a>]) -> Result<Vec<Term<'a>>> + Send + Sync + 'static,
    ) -> Self {
        Self(Action::Composite(Arc::new(move |_, args| f(args))))
    }

    pub fn apply(&self, args: &[raw::Item]) -> Result<Items> {
        match &self.0 {
            Action::Primitive(prim) => raw::prim(prim, args),
            Action::Composite(f) => raw::composite(&**f, args),
        }
    }
}

/// One of a closed set, by its name.
fn named<T>(py: Python<'_>, name: &str, from_name: fn(&str) -> Option<T>) -> PyResult<T> {
    from_name(name).ok_or_else(|| invalid(py, format!("'{name}' is not a valid choice here")))
}

pub fn dtype_named(py: Python<'_>, name: &str) -> PyResult<DType> {
    DType::from_name(name).ok_or_else(|| invalid(py, format!("arrays cannot hold {name}")))
}
