//! Reads files that TensorFlow wrote (see `scripts/make_fixtures.py`), and damaged ones.

mod bad_files;
mod graphs;
mod saved_models;

use std::path::{Path, PathBuf};

use anabranch_formats::StoredModel;
use anabranch_formats::proto::encode_graph;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../tests/fixtures").join(name)
}

fn load(name: &str) -> StoredModel {
    StoredModel::load(&fixture(name), None).unwrap()
}

fn binary(model: &StoredModel) -> Vec<u8> {
    encode_graph(&model.module).unwrap()
}

/// The model after it has been saved under `name` and read again.
fn reloaded(model: &StoredModel, folder: &Path, name: &str) -> StoredModel {
    model.save(&folder.join(name)).unwrap();
    StoredModel::load(&folder.join(name), None).unwrap()
}
