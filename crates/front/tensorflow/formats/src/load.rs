//! Finds out from its contents what kind of model a path holds, and reads it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anabranch_files::{Access, has_extension, io_error, read_message, wire};
use anabranch_tensor::{Result, bail, ensure, err};

use crate::proto::GraphDef;
use crate::saved_model::{self, FILE_NAMES};
use crate::{StoredModel, checkpoint, sniff, text};

impl StoredModel {
    /// Reads a graph file, a `.meta` file with the checkpoint beside it, or a SavedModel. `tags`
    /// choose among a SavedModel's graphs; without them, it is the only one, or else `serve`.
    pub fn load(path: &Path, tags: Option<&[&str]>) -> Result<Self> {
        Self::load_allowing(path, tags, &[])
    }

    /// Like [`load`](Self::load), for a model that may also read in the `allowed` folders.
    pub fn load_allowing(path: &Path, tags: Option<&[&str]>, allowed: &[PathBuf]) -> Result<Self> {
        let granted = |access: Access| access.asked_by("loading").reading(allowed);
        if path.is_dir() {
            let (file, access) = (find_saved_model(path)?, granted(Access::of_folder(path)?)?);
            access.check_read(&file)?;
            return saved_model::load(&file, tags, access);
        }
        let bytes = read_message(path)?;
        let is_named_so =
            path.file_name().is_some_and(|name| FILE_NAMES.iter().any(|it| name == *it));
        if is_named_so && !is_graph(&bytes) {
            let folder = path.parent().unwrap_or(path);
            return saved_model::load(path, tags, granted(Access::of_folder(folder)?)?);
        }
        let mut model = Self::decode(&bytes).map_err(|error| error.about(path.display()))?;
        model.access = granted(Access::of_file(path)?)?;
        model.extras.files.push(path.into());
        if has_extension(path, "meta") {
            model.restore_if_present(&path.with_extension(""))?;
        }
        Ok(model)
    }

    /// Reads a `GraphDef` or a `MetaGraphDef`, binary or text.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if let Some(error) = sniff::by_signature(bytes).or_else(|| sniff::by_fields(bytes)) {
            return Err(error);
        }
        let model = match is_meta_graph(bytes) {
            true => saved_model::decode_meta_graph(&binary("MetaGraphDef", bytes)?)?,
            false => GraphDef::decode(&binary("GraphDef", bytes)?)?.into_module()?.into(),
        };
        let is_empty = model.module.graph.is_empty() && model.module.library.is_empty();
        ensure!(!is_empty, "the graph is empty: it has no nodes");
        Ok(model)
    }

    fn restore_if_present(&mut self, prefix: &Path) -> Result<()> {
        let has_shard = checkpoint::shard_path(prefix, 0, 1).exists();
        if checkpoint::index_path(prefix).exists() || has_shard {
            return saved_model::restore(self, prefix);
        }
        ensure!(
            !prefix.is_file(),
            Unimplemented,
            "{}: checkpoints in one file (before TensorFlow 0.12) are not supported; \
             restore it in TensorFlow and save it again",
            prefix.display()
        );
        Ok(())
    }
}

/// The binary form of a message named `name`, from either form.
pub(crate) fn binary<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    Ok(if text::is_text(bytes) { text::to_binary(name, bytes)?.into() } else { bytes.into() })
}

/// Whether a file is a `GraphDef`, given that it is that or a `SavedModel`.
fn is_graph(bytes: &[u8]) -> bool {
    match text::is_text(bytes) {
        true => ["node", "library", "versions"].contains(&text::first_field(bytes)),
        false => bytes.starts_with(b"\n"),
    }
}

/// Whether a file is a `MetaGraphDef`, given that it is that or a `GraphDef`.
fn is_meta_graph(bytes: &[u8]) -> bool {
    if text::is_text(bytes) {
        return ["meta_info_def", "graph_def"].contains(&text::first_field(bytes));
    }
    fn first(message: &[u8], number: u64) -> Option<&[u8]> {
        wire::fields(message).flatten().find(|field| field.number == number)?.bytes().ok()
    }
    // Field 2 is a graph of nodes or a library of functions, and of those only a node has a field 2.
    first(bytes, 2).and_then(|graph| first(first(graph, 1)?, 2)).is_some()
}

pub(crate) fn find_saved_model(folder: &Path) -> Result<PathBuf> {
    let file_in =
        |folder: &Path| FILE_NAMES.iter().map(|it| folder.join(it)).find(|it| it.exists());
    if let Some(file) = file_in(folder) {
        return Ok(file);
    }
    let entries = folder.read_dir().map_err(|error| io_error(folder, error))?;
    let is_model = |path: &PathBuf| {
        ["pb", "pbtxt", "meta"].iter().any(|it| has_extension(path, it)) || file_in(path).is_some()
    };
    let error = err!(NotFound, "{}: the folder has no saved_model.pb", folder.display());
    match entries.flatten().map(|entry| entry.path()).filter(is_model).max() {
        Some(near) => bail!(NotFound, "{error}; did you mean {}?", near.display()),
        None => Err(error),
    }
}
