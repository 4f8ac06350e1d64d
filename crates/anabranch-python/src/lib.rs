//! `anabranch._native`: Python classes over the `anabranch` crate, and NumPy arrays as tensors.

mod arrays;
mod compiled;
mod error;
mod interrupt;
mod model;
mod ops;
mod placement;
mod session;
mod task;
mod trace;
mod twister;

use pyo3::prelude::*;

/// Runs the `anabranch` command with these arguments, and gives its exit status.
#[cfg(feature = "command")]
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> PyResult<u8> {
    error::detached(py, || Ok(anabranch_cli::main(arguments)))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    interrupt::remember_main_thread(module.py())?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", error::error_type(module.py())?)?;
    module.add_class::<model::Model>()?;
    module.add_class::<ops::Op>()?;
    module.add_class::<ops::Primitives>()?;
    module.add_class::<ops::Library>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<session::Call>()?;
    module.add_class::<session::Signature>()?;
    module.add_class::<task::Task>()?;
    module.add_class::<task::Stop>()?;
    module.add_class::<twister::Twister>()?;
    trace::add_to(module)?;
    #[cfg(feature = "command")]
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(model::load, module)?)
}
