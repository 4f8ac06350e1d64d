//! A TensorFlow model as a front, and what only such a model can do: the rewrites of its graph.

mod draw;
mod evaluator;
mod gradients;
mod interface;
mod names;
mod outline;
mod rewrite;
mod source;
mod summary;
mod write;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anabranch_files::Access;
pub use anabranch_formats as formats;
use anabranch_formats::{StoredModel, variable_name};
use anabranch_front::picture::{Picture, Style};
use anabranch_front::summary::Summary;
use anabranch_front::{
    Endpoint, Frontend, Initializer, Request, Resources, Signature, Source, Subnormals,
};
pub use anabranch_graph as graph;
use anabranch_ops::resource_name;
use anabranch_tensor::Result;

pub use evaluator::OpEvaluator;
pub use interface::{is_placeholder, stated_shape};

/// A graph with its functions, signatures, assets and the values that its variables start with.
#[derive(Clone)]
pub struct TensorFlow(pub StoredModel);

impl TensorFlow {
    /// Writes it as [`StoredModel::save`] does, with its added gradients as TensorFlow's own ops.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.with_gradients_exported()?.0.save(path)
    }
}

impl Frontend for TensorFlow {
    fn kind(&self) -> &'static str {
        "a TensorFlow model"
    }

    fn subnormals(&self) -> Subnormals {
        anabranch_ops::SUBNORMALS
    }

    fn inputs(&self) -> Vec<Endpoint> {
        let module = &self.0.module;
        let placeholders = module.graph.iter().filter(|(_, node)| is_placeholder(node));
        placeholders.map(|(id, _)| interface::endpoint(module, id.out(0))).collect()
    }

    fn outputs(&self) -> Vec<Endpoint> {
        let module = &self.0.module;
        module.default_outputs().into_iter().map(|it| interface::endpoint(module, it)).collect()
    }

    fn tensor(&self, name: &str) -> Option<Endpoint> {
        Some(interface::endpoint(&self.0.module, self.0.module.graph.find_port(name)?))
    }

    fn signatures(&self) -> BTreeMap<String, Signature> {
        let all = self.0.signatures.iter();
        all.map(|(name, def)| (name.clone(), interface::signature(&self.0.module, def))).collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        self.0.files().cloned().collect()
    }

    fn access(&self) -> Access {
        self.0.access.clone()
    }

    fn initialize(&self, resources: &Resources) -> Result<Vec<Initializer>> {
        for node in self.0.module.graph.nodes() {
            if let Some(value) = variable_name(node).and_then(|name| self.0.variables.get(name)) {
                resources.variable(&resource_name(node)?).write(value.clone().into())?;
            }
        }
        Ok(self.0.initializers())
    }

    fn prepare(&self, request: &Request) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::Run::new(&self.0.module, request)?))
    }

    fn summary(&self) -> Result<Summary> {
        summary::summary(&self.0)
    }

    fn picture(&self, style: &Style) -> Result<Picture> {
        Ok(draw::picture(&self.0.module, style))
    }
}

impl fmt::Debug for TensorFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("nodes", &self.0.module.graph.len())
            .field("functions", &self.0.module.library.len())
            .field("variables", &self.0.variables.len())
            .field("signatures", &self.0.signatures.keys())
            .finish()
    }
}
