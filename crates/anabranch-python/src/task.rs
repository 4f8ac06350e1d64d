//! One process's share of a session on a cluster, whose messages Python carries.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anabranch::internal::{Peers, as_task, run_task};
use anabranch::{Code, Error, Interrupt, Result, RunOptions};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyTuple};

use crate::arrays::to_array;
use crate::error::{detached, invalid};
use crate::model::{Folders, Model, Names};
use crate::session::{Session, Settings};

/// Stops one run of a task, from any thread.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Stop(Interrupt);

#[pymethods]
impl Stop {
    #[new]
    fn new() -> Self {
        Self(Interrupt::new())
    }

    fn trigger(&self) {
        self.0.trigger();
    }
}

/// A session that runs only the nodes of `/job:worker/task:INDEX`. Task 0 also runs those that name
/// no task. Every task must be given every run, in one order.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Task {
    /// For the reports of its calls, which cannot run by themselves.
    #[pyo3(get)]
    session: Py<Session>,
}

#[pymethods]
impl Task {
    #[new]
    #[pyo3(signature = (model, index, tasks, *, engine="native", device="cpu", threads=None, max_call_depth=None, profile=false, strict=false, ignore_devices=false, allow_files=None))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        model: &Model,
        index: usize,
        tasks: usize,
        engine: &str,
        device: &str,
        threads: Option<i64>,
        max_call_depth: Option<i64>,
        profile: bool,
        strict: bool,
        ignore_devices: bool,
        allow_files: Option<Folders>,
    ) -> PyResult<Self> {
        if index >= tasks {
            return Err(invalid(py, format!("there is no task {index} among {tasks}")));
        }
        let settings = Settings {
            engine,
            device,
            threads,
            max_call_depth,
            profile,
            strict,
            ignore_devices,
            allow_files: allow_files.unwrap_or_default(),
        };
        // The driver finds the warnings in the placement report.
        let options = as_task(settings.options(py)?, index, tasks).on_warning(|_| {});
        Ok(Self { session: Py::new(py, Session::open(py, model, options)?)? })
    }

    /// Gives an array for each fetch that this task computes, and `None` for the others.
    #[allow(clippy::too_many_arguments, reason = "they are Python's arguments")]
    fn run<'py>(
        &self,
        py: Python<'py>,
        fetches: Names,
        feeds: Names,
        values: Vec<Bound<'py, PyAny>>,
        targets: Names,
        send: Py<PyAny>,
        receive: Py<PyAny>,
        stop: &Stop,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let call = self.session.get().compile(py, fetches, Some(feeds), Some(targets))?;
        let inputs = call.inputs(&PyTuple::new(py, values)?)?;
        let peers = Arc::new(Callbacks { send, receive, raised: OnceLock::new() });
        let options = RunOptions::default().interrupt(stop.0.clone());
        let outputs = detached(py, || run_task(&call.call, &inputs, peers.clone(), &options))
            .map_err(|error| peers.raised.get().map_or(error, |raised| raised.clone_ref(py)))?;
        outputs.into_iter().map(|output| output.map(|it| to_array(py, it)).transpose()).collect()
    }
}

struct Callbacks {
    send: Py<PyAny>,
    receive: Py<PyAny>,
    /// The first exception of either, which the run raises again.
    raised: OnceLock<PyErr>,
}

impl Callbacks {
    fn attached<T>(&self, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
        Python::attach(work).map_err(|exception| {
            self.raised.get_or_init(|| exception);
            Error::new(Code::Unavailable, "another task cannot be reached")
        })
    }
}

impl Peers for Callbacks {
    fn send(&self, task: usize, channel: usize, message: &[u8]) -> Result<()> {
        self.attached(|py| {
            self.send.call1(py, (task, channel, PyBytes::new(py, message))).map(drop)
        })
    }

    fn receive(&self, channel: usize, patience: Duration) -> Result<Option<Vec<u8>>> {
        self.attached(|py| {
            let message = self.receive.call1(py, (channel, patience.as_secs_f64()))?;
            Ok(message.extract::<Option<PyBackedBytes>>(py)?.map(|bytes| bytes.to_vec()))
        })
    }
}
