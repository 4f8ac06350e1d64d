//! `MetaGraphDef`: a graph with its tags, signatures, assets, saver and collections. What only
//! TensorFlow's Python reads is carried along for as long as it still describes the graph.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_files::wire::{self, Writer};
use anabranch_graph::{DataType, Module, split_tensor_name};
use anabranch_tensor::{Result, Shape};

use super::saver::Saver;
use super::{SignatureDef, TensorInfo};
use crate::proto::{GraphDef, decode_signature, encode_graph};
use crate::{Asset, StoredModel, checkpoint};

/// The signature, or else the collections, that name the init op.
const INIT_SIGNATURE: &str = "__saved_model_init_op";
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];
const ASSETS_COLLECTION: &str = "saved_model_assets";

/// The parts of a model that matter only for saving it again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub saver: Option<Saver>,
    /// What the saver's restore op reads.
    pub checkpoint: checkpoint::Tensors,
    /// The checkpoint's prefix, if the restore op does more than set variables and so has to run.
    pub restore_from: Option<PathBuf>,
    /// What it was loaded from.
    pub files: Vec<PathBuf>,
    /// Where the assets and that checkpoint are, if the model came from an archive.
    pub unpacked: Option<Arc<tempfile::TempDir>>,
    pub object_graph: Option<Arc<[u8]>>,
    pub keras_metadata: Option<Arc<[u8]>>,
    pub collections: BTreeMap<String, Vec<u8>>,
    /// The fields of the `MetaInfoDef` other than the tags.
    info: Vec<u8>,
    unknown: Vec<u8>,
}

pub(super) fn tags(meta_graph: &[u8]) -> Result<Vec<String>> {
    let tags = wire::all_at(wire::bytes_at(meta_graph, 1)?, 4)?;
    Ok(tags.into_iter().map(|tag| String::from_utf8_lossy(tag).into()).collect())
}

/// Reads a model whose variables have no values yet, and whose assets have no paths.
pub(crate) fn decode_meta_graph(message: &[u8]) -> Result<StoredModel> {
    let mut model = StoredModel { tags: tags(message)?, ..StoredModel::default() };
    let (extras, mut assets) = (&mut model.extras, vec![]);
    for field in wire::fields(message) {
        let field = field?;
        match field.number {
            1 => extras.info = without(field.bytes()?, 4),
            2 => {}
            3 => extras.saver = Saver::decode(field.bytes()?)?,
            4 => {
                let (key, collection) = wire::entry(field.bytes()?)?;
                extras.collections.insert(key.into(), collection.into());
            }
            5 => {
                let (key, signature) = wire::entry(field.bytes()?)?;
                model.signatures.insert(key.into(), SignatureDef::decode(signature)?);
            }
            6 => assets.push(field.bytes()?),
            7 => extras.object_graph = Some(field.bytes()?.into()),
            _ => extras.unknown.extend(field.raw),
        }
    }

    let listed = extras.collections.remove(ASSETS_COLLECTION).unwrap_or_default();
    if assets.is_empty() {
        let wrapped = wire::all_at(wire::bytes_at(&listed, 5)?, 1)?;
        assets = wrapped.into_iter().map(|any| wire::bytes_at(any, 2)).collect::<Result<_>>()?;
    }
    model.assets = assets.into_iter().map(decode_asset).collect::<Result<_>>()?;

    let signature = model.signatures.remove(INIT_SIGNATURE);
    model.init_op = signature.and_then(|def| Some(def.tensors().next()?.to_owned()));
    for collection in INIT_COLLECTIONS.iter().filter_map(|key| extras.collections.remove(*key)) {
        let name = wire::str_at(wire::bytes_at(&collection, 1)?, 1)?;
        if model.init_op.is_none() && !name.is_empty() {
            model.init_op = Some(split_tensor_name(name).0.into());
        }
    }

    let mut graph = GraphDef::decode(wire::bytes_at(message, 2)?)?;
    for op in wire::all_at(wire::bytes_at(&extras.info, 2)?, 1)? {
        graph.library.declare_op(decode_signature(op)?);
    }
    model.module = graph.into_module()?;
    Ok(model)
}

fn without(message: &[u8], number: u64) -> Vec<u8> {
    let others = wire::fields(message).flatten().filter(|field| field.number != number);
    others.map(|field| field.raw).collect::<Vec<_>>().concat()
}

fn decode_asset(message: &[u8]) -> Result<Asset> {
    let tensor = wire::str_at(wire::bytes_at(message, 1)?, 1)?.into();
    let name = wire::str_at(message, 2)?;
    Ok(Asset { tensor, name: name.into(), path: name.into() })
}

pub(crate) fn encode_meta_graph(model: &StoredModel) -> Result<Vec<u8>> {
    let (extras, mut w) = (&model.extras, Writer::default());
    w.message(1, |w| {
        w.raw(&extras.info);
        match &model.tags[..] {
            [] => w.bytes(4, "serve"),
            tags => tags.iter().for_each(|tag| w.bytes(4, tag)),
        }
    });
    w.bytes(2, encode_graph(&model.module)?);
    extras.saver.iter().for_each(|saver| w.message(3, |w| saver.encode(w)));
    extras.collections.iter().for_each(|(key, collection)| w.entry(4, key, |w| w.raw(collection)));
    if let Some(name) = model.init_op.clone() {
        let op = TensorInfo { name, dtype: DataType(0), shape: Shape::UNKNOWN };
        let signature = SignatureDef::new([].into(), [(INIT_SIGNATURE.into(), op)].into());
        w.entry(5, INIT_SIGNATURE, |w| w.raw(&signature.encoded));
    }
    model.signatures.iter().for_each(|(key, def)| w.entry(5, key, |w| w.raw(&def.encoded)));
    for asset in &model.assets {
        w.message(6, |w| {
            w.message(1, |w| w.bytes(1, &asset.tensor));
            w.bytes(2, &asset.name);
        });
    }
    extras.object_graph.iter().for_each(|objects| w.bytes(7, objects));
    w.raw(&extras.unknown);
    anabranch_files::check_graph_size(w.0.len() as u64)?;
    Ok(w.0)
}

impl Extras {
    /// What still holds of a rewritten graph. `assets` are those of the original.
    pub fn after_rewrite(&self, module: &Module, assets: &[Asset]) -> Self {
        let exists = |name: &str| module.graph.find(split_tensor_name(name).0).is_some();
        let collections = (self.collections.iter()).filter_map(|(key, it)| {
            Some((key.clone(), filter_collection(key, it, &exists).ok()??))
        });
        let object_graph = self.object_graph.clone().filter(|objects| {
            assets.iter().all(|asset| exists(&asset.tensor))
                && describes(objects, module).unwrap_or(false)
        });
        let saver = self.saver.clone().filter(|it| exists(&it.filename) && exists(&it.restore));
        Self { collections: collections.collect(), object_graph, saver, ..self.clone() }
    }
}

/// A collection without the nodes and variables that are gone. Other serialized objects, such as
/// the records of control flow, are dropped, since a rewrite may have made them false.
fn filter_collection(
    key: &str,
    collection: &[u8],
    exists: &dyn Fn(&str) -> bool,
) -> Result<Option<Vec<u8>>> {
    let Some(list) = wire::fields(collection).next().transpose()? else { return Ok(None) };
    let names = |item| match list.number {
        1 => vec![str::from_utf8(item).unwrap_or("")],
        // A variable, its initializer, its snapshot and its initial value.
        _ => [1, 2, 3, 6].map(|number| wire::str_at(item, number).unwrap_or("")).into(),
    };
    match list.number {
        2 if !key.ends_with("variables") && key != "global_step" => Ok(None),
        1 | 2 => {
            let mut items = wire::all_at(list.bytes()?, 1)?;
            items.retain(|item| names(item).into_iter().all(|it| it.is_empty() || exists(it)));
            let list = |w: &mut Writer| {
                w.message(list.number, |w| items.iter().for_each(|it| w.bytes(1, it)))
            };
            Ok((!items.is_empty()).then(|| Writer::build(list)))
        }
        _ => Ok(Some(collection.into())),
    }
}

/// Whether the module has every function and constant that a `SavedObjectGraph` refers to.
fn describes(object_graph: &[u8], module: &Module) -> Result<bool> {
    let mut all_present = true;
    for entry in wire::all_at(object_graph, 2)? {
        all_present &= module.library.contains(wire::entry(entry)?.0);
    }
    for object in wire::all_at(object_graph, 1)? {
        let constant = wire::str_at(wire::bytes_at(object, 9)?, 1)?;
        all_present &= constant.is_empty() || module.graph.find(constant).is_some();
    }
    Ok(all_present)
}
