//! A whole model as one message, to hand to another process. Unlike saving, this changes nothing in
//! the graph, and the files that a session opens travel inside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anabranch_files::wire::{self, Writer};
use anabranch_files::{Access, io_error, private_folder, write_atomically};
use anabranch_graph::TensorAttr;
use anabranch_tensor::{Result, Tensor, ensure, err};

use crate::proto::{decode_tensor, encode_tensor};
use crate::saved_model::{decode_meta_graph, encode_meta_graph};
use crate::{StoredModel, checkpoint};

const META_GRAPH: u64 = 1;
/// Each holds a tensor, and the variables and the checkpoint's keys that have it as their value.
const VALUES: u64 = 2;
const TAGS: u64 = 3;
const KERAS_METADATA: u64 = 4;
const MUST_RESTORE: u64 = 5;
/// Each holds a path, which starts with its asset's position, and that file's contents.
const FILES: u64 = 6;

impl StoredModel {
    /// What [`from_archive`](Self::from_archive) reads. Users keep it in pickles, so fields may
    /// be added but never changed.
    pub fn to_archive(&self) -> Result<Vec<u8>> {
        let mut w = Writer::default();
        w.bytes(META_GRAPH, encode_meta_graph(self)?);
        for (tensor, names) in self.distinct_values() {
            w.message(VALUES, |w| {
                w.message(1, |w| encode_tensor(&TensorAttr::Dense(tensor.clone()), w));
                names.iter().for_each(|(number, name)| w.bytes(*number, name));
            });
        }
        self.tags.iter().for_each(|tag| w.bytes(TAGS, tag));
        self.extras.keras_metadata.iter().for_each(|bytes| w.bytes(KERAS_METADATA, bytes));
        w.int(MUST_RESTORE, self.extras.restore_from.is_some().into());
        for (position, asset) in self.assets.iter().enumerate() {
            if asset.path.exists() {
                let tree =
                    self.asset_tree(asset, &asset_place(position, &asset.name), "pickling")?;
                for [path, place] in tree.iter().filter(|[path, _]| !path.is_dir()) {
                    pack(path, place, &mut w)?;
                }
            }
        }
        Ok(w.0)
    }

    /// Any files go to a temporary folder, which lasts as long as the model and its clones.
    pub fn from_archive(archive: &[u8]) -> Result<Self> {
        let mut model = decode_meta_graph(wire::bytes_at(archive, META_GRAPH)?)?;
        for value in wire::all_at(archive, VALUES)? {
            let tensor = decode_tensor(wire::bytes_at(value, 1)?)?.to_tensor()?;
            for (number, map) in [(2, &mut model.variables), (3, &mut model.extras.checkpoint)] {
                map.extend(strings(value, number)?.into_iter().map(|name| (name, tensor.clone())));
            }
        }
        model.tags = strings(archive, TAGS)?;
        model.extras.keras_metadata = wire::all_at(archive, KERAS_METADATA)?.pop().map(Into::into);

        let files = wire::all_at(archive, FILES)?;
        let must_restore = wire::int_at(archive, MUST_RESTORE)? != 0;
        if files.is_empty() && !must_restore {
            return Ok(model);
        }
        let folder = private_folder("anabranch-", &std::env::temp_dir());
        let folder = folder.map_err(|error| io_error(&std::env::temp_dir(), error))?;
        for file in files {
            let place = Path::new(wire::str_at(file, 1)?);
            let is_inside = place.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, DataLoss, "'{}' is outside the model's folder", place.display());
            write_atomically(&folder.path().join(place), wire::bytes_at(file, 2)?)?;
        }
        for (position, asset) in model.assets.iter_mut().enumerate() {
            asset.path = folder.path().join(asset_place(position, &asset.name));
        }
        if must_restore {
            let prefix = folder.path().join("variables");
            checkpoint::write(
                &prefix,
                &model.extras.checkpoint,
                &crate::saved_model::stored_types(&model)?,
            )?;
            model.extras.restore_from = Some(prefix);
        }
        model.access = Access::of_folder(folder.path())?;
        model.extras.unpacked = Some(Arc::new(folder));
        Ok(model)
    }

    /// A variable mostly shares its elements with the checkpoint, and then they are written once.
    fn distinct_values(&self) -> Vec<(&Tensor, Vec<(u64, &String)>)> {
        let variables = self.variables.iter().map(|entry| (2, entry));
        let stored = self.extras.checkpoint.iter().map(|entry| (3, entry));
        let (mut values, mut positions) = (vec![], BTreeMap::new());
        for (number, (name, tensor)) in variables.chain(stored) {
            let address = tensor.bytes().map_or(std::ptr::from_ref(tensor).cast(), <[u8]>::as_ptr);
            let key = (address, tensor.dtype().name(), tensor.dims());
            let position = *positions.entry(key).or_insert(values.len());
            if position == values.len() {
                values.push((tensor, vec![]));
            }
            values[position].1.push((number, name));
        }
        values
    }
}

fn strings(message: &[u8], number: u64) -> Result<Vec<String>> {
    Ok(wire::all_at(message, number)?.iter().map(|it| String::from_utf8_lossy(it).into()).collect())
}

fn asset_place(position: usize, name: &str) -> PathBuf {
    Path::new(&position.to_string()).join(Path::new(name).file_name().unwrap_or("asset".as_ref()))
}

fn pack(path: &Path, place: &Path, w: &mut Writer) -> Result<()> {
    let place = place.to_str().ok_or_else(|| err!("{}: the name is not UTF-8", path.display()))?;
    let contents = fs::read(path).map_err(|error| io_error(path, error))?;
    w.message(FILES, |w| {
        w.bytes(1, place);
        w.bytes(2, contents);
    });
    Ok(())
}
