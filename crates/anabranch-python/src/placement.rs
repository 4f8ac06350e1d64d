//! The placement report as plain dicts, and placement's warnings as Python's.

use std::cell::RefCell;

use anabranch::Placement;
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

thread_local! {
    /// Python is told only when Rust has returned, since a filter may turn a warning into an error.
    static PENDING: RefCell<Vec<String>> = const { RefCell::new(vec![]) };
}

pub fn warn_later(warning: &str) {
    PENDING.with_borrow_mut(|pending| pending.push(warning.into()));
}

pub fn issue_warnings(py: Python<'_>) -> PyResult<()> {
    for warning in PENDING.take() {
        py.import("warnings")?
            .call_method1("warn", (warning, py.get_type::<PyRuntimeWarning>()))?;
    }
    Ok(())
}

pub fn to_dict(py: Python<'_>, placement: Placement) -> PyResult<Bound<'_, PyDict>> {
    let nodes = placement.nodes.into_iter().map(|it| {
        let entry = [("node", it.node), ("op", it.op), ("device", it.device)].into_py_dict(py)?;
        entry.set_item("dtype", it.dtype.map(|dtype| dtype.name())).map(|()| entry)
    });
    let transfers = placement.transfers.into_iter().map(|it| {
        let entry = [("node", it.node), ("from", it.from), ("to", it.to)].into_py_dict(py)?;
        entry.set_item("count", it.count)?;
        entry.set_item("bytes", it.bytes).map(|()| entry)
    });
    let report = PyDict::new(py);
    report.set_item("nodes", nodes.collect::<PyResult<Vec<_>>>()?)?;
    report.set_item("transfers", transfers.collect::<PyResult<Vec<_>>>()?)?;
    report.set_item("gpu_waits", placement.gpu_waits)?;
    report.set_item("warnings", placement.warnings)?;
    Ok(report)
}
