//! SavedModel folders: `saved_model.pb`, a checkpoint under `variables`, and files under `assets`.

mod functions;
mod gradients;
mod meta_graph;
mod objects;
mod restore;
mod saver;
mod signature;

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anabranch_files::wire::{self, Writer};
use anabranch_files::{Access, io_error, read_message, update_folder};
use anabranch_tensor::{Result, ensure, err};

pub(crate) use self::meta_graph::{Extras, decode_meta_graph, encode_meta_graph};
pub use self::restore::variable_name;
pub(crate) use self::restore::{restore, stored_types};
pub use self::signature::{SignatureDef, TensorInfo};
use crate::{StoredModel, checkpoint, load, sniff};

pub(crate) const FILE_NAMES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const CHECKPOINT: &str = "variables/variables";
const KERAS_METADATA: &str = "keras_metadata.pb";

/// What belongs to the model in a folder, so must not outlive it, apart from its assets.
fn own_files(folder: &Path) -> Vec<PathBuf> {
    let names = FILE_NAMES.into_iter().chain(["fingerprint.pb", KERAS_METADATA]);
    let checkpoint = checkpoint::files(&folder.join(CHECKPOINT));
    let checkpoint = checkpoint.iter().flat_map(|file| file.strip_prefix(folder));
    names.map(Path::new).chain(checkpoint).map(PathBuf::from).collect()
}

/// Reads the SavedModel whose graphs are in `file`.
pub(crate) fn load(file: &Path, tags: Option<&[&str]>, access: Access) -> Result<StoredModel> {
    let bytes = read_message(file)?;
    let decode = || match sniff::by_signature(&bytes) {
        Some(error) => Err(error),
        None => decode_meta_graph(choose(&load::binary("SavedModel", &bytes)?, tags)?),
    };
    let mut model = decode().map_err(|error| error.about(file.display()))?;

    // Sessions open assets later, perhaps from another working directory.
    let mut folder = std::path::absolute(file).map_err(|error| io_error(file, error))?;
    folder.pop();
    model.access = access;
    model.extras.files = own_files(&folder).iter().map(|name| folder.join(name)).collect();
    model.extras.files.retain(|file| file.exists());
    for asset in &mut model.assets {
        asset.path = folder.join("assets").join(&asset.name);
    }
    let prefix = folder.join(CHECKPOINT);
    if checkpoint::index_path(&prefix).exists() || restore::expects_checkpoint(&model) {
        restore(&mut model, &prefix)?;
    }
    let keras_metadata = folder.join(KERAS_METADATA);
    if keras_metadata.exists() {
        model.extras.keras_metadata = Some(model.access.read(&keras_metadata)?.into());
    }
    functions::add_signatures(&mut model).map_err(|error| error.about(file.display()))?;
    gradients::bind(&mut model).map_err(|error| error.about(file.display()))?;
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
        false => Cow::Owned(saver::rebuild(model)?),
    };
    let meta_graph = encode_meta_graph(&model).map_err(|error| error.about(&shown))?;
    let saved_model = Writer::build(|w| {
        w.int(1, 1);
        w.bytes(2, meta_graph);
    });
    let assets = assets_to_copy(&model, folder)?;
    update_folder(folder, &own_files(folder), FILE_NAMES[0], |folder| {
        anabranch_files::write_atomically(&folder.join(FILE_NAMES[0]), &saved_model)?;
        if model.extras.saver.is_some() {
            checkpoint::write(
                &folder.join(CHECKPOINT),
                &model.extras.checkpoint,
                &stored_types(&model)?,
            )?;
        }
        if let (Some(bytes), Some(_)) = (&model.extras.keras_metadata, &model.extras.object_graph) {
            anabranch_files::write_atomically(&folder.join(KERAS_METADATA), bytes)?;
        }
        assets.iter().try_for_each(|[from, place]| copy(from, &folder.join(place)))
    })
}

/// Each file and folder among the assets, and its place within `folder`.
fn assets_to_copy(model: &StoredModel, folder: &Path) -> Result<Vec<[PathBuf; 2]>> {
    let (shown, mut copies) = (folder.display(), vec![]);
    let replaced = LazyCell::new(|| asset_names(folder).unwrap_or_default());
    for asset in &model.assets {
        let name = Path::new(&asset.name);
        let is_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "{shown}: asset '{}' is outside the assets folder", asset.name);
        for [from, place] in model.asset_tree(asset, &Path::new("assets").join(name), "saving")? {
            let there = folder.join(&place);
            ensure!(
                !there.is_file()
                    || replaced
                        .iter()
                        .any(|name| place.starts_with(Path::new("assets").join(name)))
                    || fs::read(&there).ok() == fs::read(&from).ok(),
                AlreadyExists,
                "{}: an asset would replace this file, which is not the old model's",
                there.display()
            );
            copies.push([from, place]);
        }
    }
    Ok(copies)
}

/// The assets of every graph of the SavedModel in `folder`.
fn asset_names(folder: &Path) -> Result<Vec<String>> {
    let bytes = read_message(&load::find_saved_model(folder)?)?;
    let (saved_model, mut names) = (load::binary("SavedModel", &bytes)?, vec![]);
    for graph in wire::all_at(&saved_model, 2)? {
        names.extend(decode_meta_graph(graph)?.assets.into_iter().map(|asset| asset.name));
    }
    Ok(names)
}

/// Copies a file, or makes an empty folder for a folder. Two assets may name the same one.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let folder = to.parent().filter(|_| !from.is_dir()).unwrap_or(to);
    fs::create_dir_all(folder).map_err(|error| io_error(to, error))?;
    if !to.exists() {
        fs::copy(from, to).map_err(|error| io_error(from, error))?;
    }
    Ok(())
}
