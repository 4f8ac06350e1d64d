//! One version of a `jit` function, and the reports on all of them.

use anabranch::internal::Report;
use anabranch::internal::raw::{self, Subnormals};
use anabranch::{DType, Engine, SessionOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{to_array, to_tensor};
use crate::error::{detached, raise};
use crate::placement::to_dict;
use crate::session::limited;
use crate::trace::{Item, Traced, unwrap, wrap};

/// A trace that runs as native code.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Compiled {
    code: raw::Compiled,
    /// The dtype of each parameter that is an array.
    dtypes: Vec<DType>,
    timeout: Option<f64>,
}

fn report<T: Send>(py: Python<'_>, all: &[Py<Compiled>], read: fn(Report) -> T) -> PyResult<T> {
    detached(py, || Ok(read(raw::Compiled::report(all.iter().map(|it| &it.get().code)))))
}

#[pymethods]
impl Compiled {
    #[new]
    #[pyo3(signature = (traced, *, interpreted=false, strict=false, threads=None, timeout=None, profile=false, flushes_subnormals=false, rounds_each_step=false))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        traced: &Bound<'_, Traced>,
        interpreted: bool,
        strict: bool,
        threads: Option<usize>,
        timeout: Option<f64>,
        profile: bool,
        flushes_subnormals: bool,
        rounds_each_step: bool,
    ) -> PyResult<Self> {
        let engine = if interpreted { Engine::Interpreter } else { Engine::Native };
        let options = SessionOptions::default().engine(engine).strict(strict).profile(profile);
        let options = options.rounds_each_step(rounds_each_step);
        let options = threads.into_iter().fold(options, SessionOptions::threads);
        let subnormals = if flushes_subnormals { Subnormals::Flushed } else { Subnormals::Kept };
        let code = raw::Compiled::new(&traced.get().0, options, subnormals);
        let dtypes = traced.get().0.params().iter().filter_map(raw::Type::dtype).collect();
        Ok(Self { code: code.map_err(|error| raise(traced.py(), error))?, dtypes, timeout })
    }

    #[staticmethod]
    fn placement(py: Python<'_>, all: Vec<Py<Self>>) -> PyResult<Bound<'_, PyDict>> {
        to_dict(py, report(py, &all, |report| report.placement())?)
    }

    #[staticmethod]
    fn explain(py: Python<'_>, all: Vec<Py<Self>>) -> PyResult<Vec<String>> {
        report(py, &all, |report| report.explain())
    }

    #[staticmethod]
    fn profile(py: Python<'_>, all: Vec<Py<Self>>) -> PyResult<String> {
        report(py, &all, |report| report.profile())
    }

    fn __call__(&self, py: Python<'_>, args: Vec<Item>) -> PyResult<Vec<Item>> {
        let args = unwrap(args);
        limited(py, self.timeout, |options| self.code.call(&args, options)).map(wrap)
    }

    /// A call on NumPy arrays, which spares copying its arguments and results.
    fn numpy<'py>(
        &self,
        py: Python<'py>,
        args: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let item = |(arg, &dtype)| to_tensor(arg, dtype, "an argument").map(raw::Item::from);
        let args: Vec<_> = args.iter().zip(&self.dtypes).map(item).collect::<PyResult<_>>()?;
        let tensors: Vec<_> = limited(py, self.timeout, |options| {
            self.code.call(&args, options)?.iter().map(|item| item.tensor().cloned()).collect()
        })?;
        tensors.into_iter().map(|tensor| to_array(py, tensor)).collect()
    }
}
