//! SavedModel folders: `saved_model.pb`, a checkpoint under `variables`, and files under `assets`.

mod meta_graph;
mod restore;
mod saver;
mod signature;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Component, Path};

use anabranch_tensor::{Result, ensure, err};

pub(crate) use self::meta_graph::{Extras, decode_meta_graph, encode_meta_graph};
pub(crate) use self::restore::restore;
pub use self::restore::variable_name;
pub use self::signature::{SignatureDef, TensorInfo};
use crate::files::{self, io_error, read_message};
use crate::wire::{self, Writer};
use crate::{StoredModel, checkpoint, load, sniff};

pub(crate) const FILE_NAMES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const CHECKPOINT: &str = "variables/variables";
const KERAS_METADATA: &str = "keras_metadata.pb";
/// What belongs to the model in a folder, so must not outlive it.
const OWN_ENTRIES: [&str; 6] =
    [FILE_NAMES[0], FILE_NAMES[1], "variables", "assets", "fingerprint.pb", KERAS_METADATA];

/// Reads the SavedModel whose graphs are in `file`.
pub(crate) fn load(file: &Path, tags: Option<&[&str]>) -> Result<StoredModel> {
    let bytes = read_message(file)?;
    let decode = || match sniff::by_signature(&bytes) {
        Some(error) => Err(error),
        None => decode_meta_graph(choose(&load::binary("SavedModel", &bytes)?, tags)?),
    };
    let mut model = decode().map_err(|error| error.about(file.display()))?;

    // Sessions open assets later, perhaps from another working directory.
    let mut folder = std::path::absolute(file).map_err(|error| io_error(file, error))?;
    folder.pop();
    for asset in &mut model.assets {
        asset.path = folder.join("assets").join(&asset.name);
    }
    let prefix = folder.join(CHECKPOINT);
    if checkpoint::index_path(&prefix).exists() || restore::expects_checkpoint(&model) {
        restore(&mut model, &prefix)?;
    }
    model.extras.keras_metadata = std::fs::read(folder.join(KERAS_METADATA)).ok().map(Into::into);
    Ok(model)
}

/// The `MetaGraphDef` with exactly these tags.
fn choose<'a>(saved_model: &'a [u8], wanted: Option<&[&str]>) -> Result<&'a [u8]> {
    let graphs = wire::all_at(saved_model, 2)?;
    ensure!(!graphs.is_empty(), DataLoss, "the file is truncated, or is not a SavedModel");
    if let (&[only], None) = (&graphs[..], wanted) {
        return Ok(only);
    }
    let wanted: BTreeSet<_> =
        wanted.unwrap_or(&["serve"]).iter().map(|&it| it.to_owned()).collect();
    let offered = graphs.iter().map(|graph| Ok(meta_graph::tags(graph)?.into_iter().collect()));
    let offered: Vec<BTreeSet<_>> = offered.collect::<Result<_>>()?;
    let position = offered.iter().position(|tags| *tags == wanted);
    let missing =
        || err!(NotFound, "no graph has the tags {wanted:?}; the choices are {offered:?}");
    Ok(graphs[position.ok_or_else(missing)?])
}

pub(crate) fn save(model: &StoredModel, folder: &Path) -> Result<()> {
    let is_replaceable = !folder.exists()
        || FILE_NAMES.iter().any(|name| folder.join(name).exists())
        || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let shown = folder.display();
    ensure!(is_replaceable, AlreadyExists, "{shown}: this exists and is not a SavedModel's folder");

    let model = match saver::is_intact(model) {
        true => Cow::Borrowed(model),
        false => Cow::Owned(saver::rebuild(model)),
    };
    let meta_graph = encode_meta_graph(&model).map_err(|error| error.about(&shown))?;
    let saved_model = Writer::build(|w| {
        w.int(1, 1);
        w.bytes(2, meta_graph);
    });
    files::replace_folder(folder, &OWN_ENTRIES, |folder| {
        files::write_atomically(&folder.join(FILE_NAMES[0]), &saved_model)?;
        if model.extras.saver.is_some() {
            checkpoint::write(&folder.join(CHECKPOINT), &model.extras.checkpoint)?;
        }
        if let (Some(bytes), Some(_)) = (&model.extras.keras_metadata, &model.extras.object_graph) {
            files::write_atomically(&folder.join(KERAS_METADATA), bytes)?;
        }
        for asset in &model.assets {
            let name = Path::new(&asset.name);
            let is_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, "{shown}: asset '{}' is outside the assets folder", asset.name);
            let copy = folder.join("assets").join(name);
            if !copy.exists() {
                files::copy_tree(&asset.path, &copy)?;
            }
        }
        Ok(())
    })
}
