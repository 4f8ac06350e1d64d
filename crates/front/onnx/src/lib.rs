//! An ONNX model as a front, and any model written as ONNX.
//!
//! `file` reads and writes the `graph`. `import` traces it into the IR with the shapes of the actual
//! feeds, calling a formula of `ops` for each node. `write` goes the other way.

mod attrs;
mod elements;
mod file;
mod gradients;
mod graph;
mod import;
mod ops;
mod plan;
mod summary;
mod write;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_files::{read_message, write_atomically};
use anabranch_front::summary::Summary;
use anabranch_front::{Endpoint, Frontend, Request, Source, Subnormals};
use anabranch_tensor::Result;

use file::External;
use graph::{Model, ValueType};

/// A graph with its functions and weights.
#[derive(Clone)]
pub struct Onnx {
    model: Arc<Model>,
    files: Vec<PathBuf>,
}

impl Onnx {
    /// External data may lie in the model's folder, or in the `allowed` ones.
    pub fn load(path: &Path, allowed: &[PathBuf]) -> Result<Self> {
        let mut external = External::beside(path, allowed);
        let model = file::decode(&read_message(path)?, &mut external);
        let model = model.map_err(|error| error.about(path.display()))?.into();
        Ok(Self { model, files: external.files().chain([path.into()]).collect() })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gives, or a file without external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        file::decode(bytes, &mut External::default()).map(Self::of)
    }

    /// The model as it stands. Added gradients are nodes that only this crate knows.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        file::encode(&self.model)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_atomically(path, &self.to_bytes()?)
    }

    fn of(model: Model) -> Self {
        Self { model: Arc::new(model), files: vec![] }
    }

    fn endpoint(&self, name: &str, declared: Option<&ValueType>) -> Endpoint {
        let stored = self.model.graph.initializers.get(name).filter(|it| it.narrow.is_none());
        let own = stored.map(|it| ValueType::of(it.tensor.dtype(), &it.tensor.shape()));
        let ty = declared.or(own.as_ref()).unwrap_or(&ValueType::Unknown);
        let is_optional = stored.is_some() || matches!(ty, ValueType::Optional(_));
        let (dtype, type_name, shape) = (ty.dtype(), ty.name(), ty.shape());
        Endpoint { name: name.into(), dtype, type_name, shape, is_optional }
    }
}

impl Frontend for Onnx {
    fn kind(&self) -> &'static str {
        "an ONNX model"
    }

    fn subnormals(&self) -> Subnormals {
        Subnormals::Kept
    }

    fn inputs(&self) -> Vec<Endpoint> {
        self.model.graph.inputs.iter().map(|it| self.endpoint(&it.name, Some(&it.ty))).collect()
    }

    fn outputs(&self) -> Vec<Endpoint> {
        self.model.graph.outputs.iter().map(|it| self.endpoint(&it.name, Some(&it.ty))).collect()
    }

    fn tensor(&self, name: &str) -> Option<Endpoint> {
        let graph = &self.model.graph;
        graph.defines(name).then(|| self.endpoint(name, graph.declared(name)))
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.clone()
    }

    fn prepare(&self, request: &Request) -> Result<Box<dyn Source>> {
        Ok(Box::new(plan::Run::new(self, request)?))
    }

    fn summary(&self) -> Result<Summary> {
        Ok(summary::summary(&self.model))
    }
}

impl fmt::Debug for Onnx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("nodes", &self.model.graph.nodes.len())
            .field("functions", &self.model.functions.len())
            .field("opsets", &self.model.opsets)
            .finish()
    }
}
