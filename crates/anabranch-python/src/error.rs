//! `anabranch.Error`, which every failure in Rust becomes, panics included.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch::Code;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyType;

pyo3::create_exception!(
    anabranch,
    Error,
    PyException,
    "A failure, with TensorFlow's status `code` and the `node` at fault, if there is one."
);

/// The class, with the attributes of an instance that Python code makes.
pub fn error_type(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    let class = py.get_type::<Error>();
    class.setattr("code", Code::Unknown.to_string())?;
    class.setattr("node", py.None())?;
    Ok(class)
}

thread_local! {
    /// The exception that is passing through Rust as an error.
    static PASSING: Cell<Option<PyErr>> = const { Cell::new(None) };
}

const PASSED: &str = "a Python function raised";

/// An error that [`raise`] turns back into `exception` on this thread. Another gets its text.
pub fn pass(exception: PyErr) -> anabranch::Error {
    let error = anabranch::Error::new(Code::Unknown, format!("{PASSED} {exception}"));
    PASSING.set(Some(exception));
    error
}

pub fn raise(py: Python<'_>, error: anabranch::Error) -> PyErr {
    if let Some(exception) = PASSING.take().filter(|_| error.message().contains(PASSED)) {
        return exception;
    }
    let exception = Error::new_err(error.to_string());
    let value = exception.value(py);
    let described = value.setattr("code", error.code().to_string());
    described.and_then(|()| value.setattr("node", error.node())).err().unwrap_or(exception)
}

pub fn invalid(py: Python<'_>, message: String) -> PyErr {
    raise(py, anabranch::Error::new(Code::InvalidArgument, message))
}

/// Does `work` while other Python threads run.
pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> anabranch::Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(work)));
    crate::placement::issue_warnings(py)?;
    outcome
        .unwrap_or_else(|panic| Err(anabranch::Error::from_panic(&*panic)))
        .map_err(|e| raise(py, e))
}
