//! Everything that a model's files hold, whichever format they have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anabranch_files::{Access, has_extension, write_atomically};
use anabranch_front::Initializer;
use anabranch_graph::{Module, split_tensor_name};
use anabranch_tensor::{Result, Tensor, bail, ensure};

use crate::saved_model::{self, Extras, variable_name};
use crate::{SignatureDef, proto, text};

/// A graph, with whatever a SavedModel or a `.meta` file adds to it.
#[derive(Clone, Debug, Default)]
pub struct StoredModel {
    pub module: Module,
    /// The value that each variable starts with, by its [`variable_name`].
    pub variables: BTreeMap<String, Tensor>,
    pub signatures: BTreeMap<String, SignatureDef>,
    /// The node that sets up tables and the like, once the variables have their values.
    pub init_op: Option<String>,
    pub assets: Vec<Asset>,
    pub tags: Vec<String>,
    /// The files that it may read, by where it was loaded from and what was granted then.
    pub access: Access,
    pub(crate) extras: Extras,
}

/// A file that the graph reads, such as a vocabulary.
#[derive(Clone, Debug)]
pub struct Asset {
    /// The tensor that is fed the file's path during initialisation.
    pub tensor: String,
    /// The path within the `assets` folder.
    pub name: String,
    pub path: PathBuf,
}

impl From<Module> for StoredModel {
    fn from(module: Module) -> Self {
        Self { module, ..Self::default() }
    }
}

impl StoredModel {
    /// The runs that a session makes, in order, after it has set the variables.
    pub fn initializers(&self) -> Vec<Initializer> {
        let feed = |tensor: &String, path: &Path| {
            (tensor.clone(), Tensor::scalar(path.as_os_str().as_encoded_bytes().to_vec()))
        };
        let assets = || self.assets.iter().map(|asset| feed(&asset.tensor, &asset.path));
        let restore = self.extras.saver.iter().zip(&self.extras.restore_from);
        let restore = restore.map(|(saver, prefix)| Initializer {
            target: saver.restore.clone(),
            feeds: assets().chain([feed(&saver.filename, prefix)]).collect(),
        });
        let init = (self.init_op.iter())
            .map(|target| Initializer { target: target.clone(), feeds: assets().collect() });
        restore.chain(init).collect()
    }

    /// The nodes and tensors that a rewrite must keep for the initializers to run.
    pub fn initializer_names(&self) -> Vec<String> {
        let names = |run: Initializer| run.feeds.into_iter().map(|feed| feed.0).chain([run.target]);
        self.initializers().into_iter().flat_map(names).collect()
    }

    /// This model around a rewritten graph, without what refers to nodes that are gone.
    pub fn with_module(&self, module: Module) -> Self {
        let exists = |name: &str| module.graph.find(split_tensor_name(name).0).is_some();
        let signatures = self.signatures.iter().filter(|(_, def)| def.tensors().all(exists));
        Self {
            variables: live_variables(&module, &self.variables),
            signatures: signatures.map(|(name, def)| (name.clone(), def.clone())).collect(),
            init_op: self.init_op.clone().filter(|name| exists(name)),
            assets: self.assets.iter().filter(|asset| exists(&asset.tensor)).cloned().collect(),
            tags: self.tags.clone(),
            access: self.access.clone(),
            extras: self.extras.after_rewrite(&module, &self.assets),
            module,
        }
    }

    /// The files that it was loaded from, and its assets, which may be folders.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.extras.files.iter().chain(self.assets.iter().map(|asset| &asset.path))
    }

    /// Each file and folder of `asset`, and its place in a copy at `place`. `step` is what wants them.
    pub(crate) fn asset_tree(
        &self,
        asset: &Asset,
        place: &Path,
        step: &str,
    ) -> Result<Vec<[PathBuf; 2]>> {
        let tree = self.access.asked_by(step).tree(&asset.path);
        let tree =
            tree.map_err(|error| error.note("assets are granted when the model is loaded"))?;
        let depth = asset.path.iter().count();
        let placed = |path: PathBuf| {
            let copy = place.iter().chain(path.iter().skip(depth)).collect();
            [path, copy]
        };
        Ok(tree.into_iter().map(placed).collect())
    }

    /// The binary `MetaGraphDef`.
    pub fn to_meta_graph(&self) -> Result<Vec<u8>> {
        saved_model::encode_meta_graph(self)
    }

    /// Writes a binary graph if `path` ends in `.pb`, text if in `.pbtxt`, and else a SavedModel.
    pub fn save(&self, path: &Path) -> Result<()> {
        let as_text = has_extension(path, "pbtxt");
        if !as_text && !has_extension(path, "pb") {
            return saved_model::save(self, path);
        }
        let encode = || {
            ensure!(
                path.file_stem().is_none_or(|stem| stem != "saved_model"),
                "this name is for the file inside a SavedModel; give the folder, or another name"
            );
            let variables = live_variables(&self.module, &self.variables);
            if let Some(name) = variables.keys().next() {
                bail!(
                    FailedPrecondition,
                    "a graph file cannot hold the values of variables such as '{name}'; \
                     freeze the model first, or save it to a folder as a SavedModel"
                );
            }
            let binary = proto::encode_graph(&self.module)?;
            Ok(if as_text { text::from_binary("GraphDef", &binary)?.into() } else { binary })
        };
        write_atomically(path, &encode().map_err(|error| error.about(path.display()))?)
    }
}

/// Those of `variables` that the main graph has a node for.
pub(crate) fn live_variables(
    module: &Module,
    variables: &BTreeMap<String, Tensor>,
) -> BTreeMap<String, Tensor> {
    let names = module.graph.nodes().iter().filter_map(variable_name);
    names.filter_map(|name| Some((name.to_owned(), variables.get(name)?.clone()))).collect()
}
