//! `anabranch.load` and `anabranch.Model`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anabranch::internal::tensorflow::TensorFlow;
use anabranch::internal::tensorflow::formats::StoredModel;
use anabranch::internal::{ModelInternals, Onnx};
use anabranch::{GradientOptions, LoadOptions, SaveOptions, TensorInfo};
use pyo3::prelude::*;

use crate::error::detached;

/// A graph with its functions, signatures, assets and the values that its variables start with.
#[pyclass(frozen, module = "anabranch")]
pub struct Model(Mutex<anabranch::Model>);

/// Reads a .pb, .pbtxt, .meta or .onnx file, or the graph of a SavedModel that has these tags.
/// The model may read its own files, and those in the folders `allow_files`.
#[pyfunction]
#[pyo3(signature = (path, tags=None, *, allow_files=None))]
pub fn load(
    py: Python<'_>,
    path: PathBuf,
    tags: Option<Names>,
    allow_files: Option<Folders>,
) -> PyResult<Model> {
    let options = LoadOptions::default().allow_files(allow_files.unwrap_or_default().0);
    let options = tags.iter().fold(options, |options, tags| options.tags(&tags.strs()));
    detached(py, || anabranch::Model::load_with(path, &options)).map(Model::from)
}

/// One path, or any iterable of them. They are absolute, so they mean the same to a worker.
#[derive(Default, IntoPyObject)]
pub struct Folders(pub Vec<PathBuf>);

impl FromPyObject<'_, '_> for Folders {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        // Taken letter by letter, one path would allow "/".
        let paths: Vec<PathBuf> = match value.extract() {
            Ok(path) => vec![path],
            Err(_) => value.try_iter()?.map(|path| path?.extract()).collect::<PyResult<_>>()?,
        };
        Ok(Self(paths.into_iter().map(|it| std::path::absolute(&it).unwrap_or(it)).collect()))
    }
}

/// One name, or any iterable of them.
#[derive(Default)]
pub struct Names {
    pub names: Vec<String>,
    pub is_single: bool,
}

impl Names {
    pub fn strs(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }
}

impl FromPyObject<'_, '_> for Names {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<pyo3::types::PyString>() {
            return Ok(Self { names: vec![value.extract()?], is_single: true });
        }
        let names = value.try_iter()?.map(|name| name?.extract()).collect::<PyResult<_>>()?;
        Ok(Self { names, is_single: false })
    }
}

impl From<anabranch::Model> for Model {
    fn from(model: anabranch::Model) -> Self {
        Self(Mutex::new(model))
    }
}

pub fn part(inputs: Option<Names>, outputs: Option<Names>) -> SaveOptions {
    let options = inputs.iter().fold(SaveOptions::default(), |all, it| all.inputs(&it.strs()));
    outputs.iter().fold(options, |all, it| all.outputs(&it.strs()))
}

type Rewrite = fn(&anabranch::Model, Option<&[&str]>) -> anabranch::Result<anabranch::Model>;

impl Model {
    /// Only code that has released the GIL may hold this for long.
    fn lock(&self) -> MutexGuard<'_, anabranch::Model> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshot(&self) -> anabranch::Model {
        self.lock().clone()
    }

    fn rewritten(&self, py: Python<'_>, keep: Option<Names>, rewrite: Rewrite) -> PyResult<Self> {
        let keep = keep.as_ref().map(Names::strs);
        detached(py, || rewrite(&self.snapshot(), keep.as_deref())).map(Self::from)
    }
}

type Tensors = BTreeMap<String, (String, Option<&'static str>, Option<Vec<Option<usize>>>)>;

fn describe(tensors: BTreeMap<String, TensorInfo>) -> Tensors {
    let describe = |info: TensorInfo| {
        (info.name, info.dtype.map(|dtype| dtype.name()), info.shape.dims().map(Vec::from))
    };
    tensors.into_iter().map(|(key, info)| (key, describe(info))).collect()
}

#[pymethods]
impl Model {
    /// Writes ONNX if `path` ends in .onnx, a binary graph if in .pb, text if in .pbtxt, and else a
    /// SavedModel folder. `inputs` and `outputs` name those of an ONNX file; by default they are the
    /// signature's.
    #[pyo3(signature = (path, inputs=None, outputs=None))]
    fn save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        inputs: Option<Names>,
        outputs: Option<Names>,
    ) -> PyResult<()> {
        detached(py, || self.snapshot().save_with(path, &part(inputs, outputs)))
    }

    /// Adds the gradient of the sum of `ys` by each of `xs`, and gives the names to fetch. `seeds`
    /// name a weight for each of `ys`, and `checkpoints` bounds the states that a loop holds.
    #[pyo3(signature = (ys, xs, checkpoints=None, *, seeds=None))]
    fn add_gradients(
        &self,
        py: Python<'_>,
        ys: Names,
        xs: Names,
        checkpoints: Option<i64>,
        seeds: Option<Names>,
    ) -> PyResult<Vec<String>> {
        let options = GradientOptions::default().seeds(&seeds.unwrap_or_default().strs());
        let limit = checkpoints.map(|states| usize::try_from(states).unwrap_or(0));
        let options = limit.into_iter().fold(options, GradientOptions::checkpoints);
        detached(py, || self.lock().add_gradients_with(&ys.strs(), &xs.strs(), &options))
    }

    /// A model with If, While and Case in place of Switch and Merge. Given `keep`, those names
    /// survive and what they do not need is dropped.
    #[pyo3(signature = (keep=None))]
    fn functionalize(&self, py: Python<'_>, keep: Option<Names>) -> PyResult<Self> {
        self.rewritten(py, keep, anabranch::Model::functionalize)
    }

    /// A model with Switch, Merge and frames in place of If, While and Case.
    #[pyo3(signature = (keep=None))]
    fn lower(&self, py: Python<'_>, keep: Option<Names>) -> PyResult<Self> {
        self.rewritten(py, keep, anabranch::Model::lower)
    }

    /// A model with calls inlined, constants folded, equal nodes merged and dead code removed.
    #[pyo3(signature = (keep=None))]
    fn optimize(&self, py: Python<'_>, keep: Option<Names>) -> PyResult<Self> {
        self.rewritten(py, keep, anabranch::Model::optimize)
    }

    /// A model with constants in place of the variables that nothing kept writes.
    #[pyo3(signature = (keep=None))]
    fn freeze(&self, py: Python<'_>, keep: Option<Names>) -> PyResult<Self> {
        self.rewritten(py, keep, anabranch::Model::freeze)
    }

    /// For each signature, its "inputs" and "outputs": (tensor name, dtype, shape) by key.
    #[getter]
    fn signatures(&self) -> BTreeMap<String, BTreeMap<&'static str, Tensors>> {
        let signatures = self.snapshot().signatures().into_iter().map(|(name, info)| {
            (name, [("inputs", describe(info.inputs)), ("outputs", describe(info.outputs))].into())
        });
        signatures.collect()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Vec<u8>,))> {
        if let Some(onnx) = self.snapshot().onnx() {
            let bytes = detached(py, || onnx.to_bytes())?;
            return Ok((py.get_type::<Self>().getattr("_from_onnx")?, (bytes,)));
        }
        let archive = detached(py, || self.snapshot().tensorflow("pickle")?.0.to_archive())?;
        Ok((py.get_type::<Self>().getattr("_from_archive")?, (archive,)))
    }

    #[staticmethod]
    fn _from_archive(py: Python<'_>, archive: &[u8]) -> PyResult<Self> {
        let stored = detached(py, || StoredModel::from_archive(archive))?;
        Ok(anabranch::Model::of(TensorFlow(stored)).into())
    }

    #[staticmethod]
    fn _from_onnx(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        Ok(anabranch::Model::of(detached(py, || Onnx::from_bytes(bytes))?).into())
    }

    fn __repr__(&self) -> String {
        format!("<anabranch.{:?}>", self.snapshot())
    }
}
