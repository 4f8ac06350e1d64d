//! `anabranch.Session`, and the callables that it compiles.

use std::time::Duration;

use anabranch::{Device, Engine, RunOptions, SessionOptions, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping, PyTuple};

use crate::arrays::{to_array, to_tensor};
use crate::error::{detached, invalid, raise};
use crate::interrupt::with_ctrl_c;
use crate::model::{Folders, Model, Names};
use crate::placement::{to_dict, warn_later};

/// A model that is ready to run, with its own variables. Threads may share it.
#[pyclass(frozen, module = "anabranch")]
pub struct Session(anabranch::Session);

/// A session's options, as Python spells them.
#[derive(IntoPyObject)]
pub struct Settings<'a> {
    pub engine: &'a str,
    pub device: &'a str,
    pub threads: Option<i64>,
    pub max_call_depth: Option<i64>,
    pub profile: bool,
    pub strict: bool,
    pub ignore_devices: bool,
    pub allow_files: Folders,
}

impl Settings<'_> {
    pub fn options(&self, py: Python<'_>) -> PyResult<SessionOptions> {
        let Self { engine, device, .. } = *self;
        let unknown = |what, choices| Err(invalid(py, format!("unknown {what}; choose {choices}")));
        let mut options = SessionOptions::default().profile(self.profile).on_warning(warn_later);
        options = options.strict(self.strict).ignore_devices(self.ignore_devices);
        options = options.allow_files(&self.allow_files.0);
        options = match engine {
            "native" => options.engine(Engine::Native),
            "interpreter" => options.engine(Engine::Interpreter),
            _ => return unknown(format!("engine '{engine}'"), "'native' or 'interpreter'"),
        };
        options = match device {
            "cpu" => options.device(Device::Cpu),
            "gpu" => options.device(Device::Gpu),
            _ => return unknown(format!("device '{device}'"), "'cpu' or 'gpu'"),
        };
        let positive = |name, number: i64| match usize::try_from(number) {
            Ok(number @ 1..) => Ok(number),
            _ => Err(invalid(py, format!("{name} must be at least 1, not {number}"))),
        };
        if let Some(threads) = self.threads {
            options = options.threads(positive("threads", threads)?);
        }
        if let Some(depth) = self.max_call_depth {
            options = options.max_call_depth(positive("max_call_depth", depth)?);
        }
        Ok(options)
    }
}

impl Session {
    pub fn open(py: Python<'_>, model: &Model, options: SessionOptions) -> PyResult<Self> {
        let model = model.snapshot();
        let open = |limits: &RunOptions| {
            detached(py, || {
                anabranch::Session::with_options(&model, options.opening(limits.clone()))
            })
        };
        with_ctrl_c(py, open).map(Self)
    }
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (model, engine="native", device="cpu", threads=None, *, max_call_depth=None, profile=false, strict=false, ignore_devices=false, allow_files=None, cluster=None))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    #[allow(clippy::new_ret_no_self, reason = "a cluster makes a session of its own class")]
    fn new<'py>(
        model: &Bound<'py, Model>,
        engine: &str,
        device: &str,
        threads: Option<i64>,
        max_call_depth: Option<i64>,
        profile: bool,
        strict: bool,
        ignore_devices: bool,
        allow_files: Option<Folders>,
        cluster: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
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
        let (py, options) = (model.py(), settings.options(model.py())?);
        let Some(cluster) = cluster else {
            return Self::open(py, model.get(), options)?.into_bound_py_any(py);
        };
        let open = cluster.getattr("_open").map_err(|_| {
            PyTypeError::new_err("cluster must be an anabranch.ray.Cluster, or None")
        })?;
        open.call1((model, settings))
    }

    /// Computes `fetches` from `feeds` (values by tensor name), and runs the nodes in `targets`.
    #[pyo3(signature = (fetches, feeds=None, targets=None, *, timeout=None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        fetches: Names,
        feeds: Option<&Bound<'py, PyMapping>>,
        targets: Option<Names>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (names, values) = match feeds {
            Some(feeds) => (Some(feeds.keys()?.extract()?), feeds.values()?.to_tuple()),
            None => (None, PyTuple::empty(py)),
        };
        let is_single = fetches.is_single;
        let arrays = self.compile(py, fetches, names, targets)?.__call__(&values, timeout)?;
        if is_single { arrays.get_item(0) } else { Ok(arrays.into_any()) }
    }

    /// A function from the values of `feeds`, in order, to those of `fetches`.
    #[pyo3(signature = (fetches, feeds=None, targets=None))]
    pub fn compile(
        &self,
        py: Python<'_>,
        fetches: Names,
        feeds: Option<Names>,
        targets: Option<Names>,
    ) -> PyResult<Call> {
        let (feeds, targets) = (feeds.unwrap_or_default(), targets.unwrap_or_default());
        let compile = || self.0.compile(&fetches.strs(), &feeds.strs(), &targets.strs());
        Ok(Call { call: detached(py, compile)?, feeds: feeds.names })
    }

    /// A function from a signature's inputs, by keyword, to a dict of its outputs.
    #[pyo3(signature = (name="serving_default"))]
    fn signature(&self, py: Python<'_>, name: &str) -> PyResult<Signature> {
        Ok(Signature(detached(py, || self.0.signature(name))?))
    }
}

/// Does `run` while other Python threads run, until Ctrl-C or for at most `timeout` seconds.
pub fn limited<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    run: impl FnOnce(&RunOptions) -> anabranch::Result<T> + Send,
) -> PyResult<T> {
    let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
    let timeout = timeout.map_err(|error| invalid(py, format!("timeout: {error}")))?;
    with_ctrl_c(py, |options| {
        detached(py, || match timeout {
            Some(timeout) => run(&options.clone().timeout(timeout)),
            None => run(options),
        })
    })
}

/// A compiled function from the values of its feeds to those of its fetches.
#[pyclass(frozen, module = "anabranch")]
pub struct Call {
    pub call: anabranch::Call,
    feeds: Vec<String>,
}

impl Call {
    pub fn inputs(&self, values: &Bound<'_, PyTuple>) -> PyResult<Vec<Tensor>> {
        let (feeds, given) = (&self.feeds, values.len());
        if given != feeds.len() {
            let message = format!("the call takes values for {feeds:?}, but got {given}");
            return Err(invalid(values.py(), message));
        }
        let mut inputs = Vec::with_capacity(given);
        for ((value, &dtype), name) in
            values.iter_borrowed().zip(self.call.input_dtypes()).zip(feeds)
        {
            inputs.push(to_tensor(&value, dtype, name)?);
        }
        Ok(inputs)
    }
}

#[pymethods]
impl Call {
    #[pyo3(signature = (*values, timeout=None))]
    fn __call__<'py>(
        &self,
        values: &Bound<'py, PyTuple>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, inputs) = (values.py(), self.inputs(values)?);
        let outputs = limited(py, timeout, |options| self.call.run_with(&inputs, options))?;
        let arrays = PyList::empty(py);
        outputs.into_iter().try_for_each(|output| arrays.append(to_array(py, output)?))?;
        Ok(arrays)
    }

    /// Where the runs so far spent their time, if the session was opened with `profile=True`.
    fn profile(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || Ok(self.call.profile()))
    }

    /// Each node's device, and every transfer, in the runs so far.
    fn placement<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        to_dict(py, detached(py, || Ok(self.call.placement()))?)
    }

    /// What is off the fast path, where and why. The list is empty if nothing is.
    fn explain(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        detached(py, || Ok(self.call.explain()))
    }

    /// Each region that does not run as native code, and why.
    #[getter]
    fn fallbacks(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        detached(py, || Ok(self.call.fallbacks()))
    }
}

/// A compiled signature of a SavedModel.
#[pyclass(frozen, module = "anabranch")]
pub struct Signature(anabranch::Signature);

#[pymethods]
impl Signature {
    /// Each node's device, and every transfer, in the runs so far.
    fn placement<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        to_dict(py, detached(py, || Ok(self.0.placement()))?)
    }

    /// What is off the fast path, where and why. The list is empty if nothing is.
    fn explain(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        detached(py, || Ok(self.0.explain()))
    }

    #[pyo3(signature = (**inputs))]
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        inputs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let values: Vec<(String, Bound<'py, PyAny>)> =
            inputs.map_or(Ok(vec![]), |it| it.items().extract())?;
        let mut inputs = vec![];
        for (key, value) in &values {
            let dtype = self.0.input_dtype(key).map_err(|error| raise(py, error))?;
            inputs.push((key.as_str(), to_tensor(value, dtype, key)?));
        }
        let outputs =
            with_ctrl_c(py, |options| detached(py, || self.0.run_with(&inputs, options)))?;
        let arrays = PyDict::new(py);
        outputs
            .into_iter()
            .try_for_each(|(key, output)| arrays.set_item(key, to_array(py, output)?))?;
        Ok(arrays)
    }
}
