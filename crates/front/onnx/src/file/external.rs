//! The files beside a model that hold its large tensors.

use std::path::{Component, Path, PathBuf};

use anabranch_files::{Access, Mapped, resolve};
use anabranch_tensor::{Result, bail};
use indexmap::IndexMap;

/// By default there are none, as for a model that came from no file.
#[derive(Default)]
pub struct External {
    /// The model's file, and the folders that the user has granted.
    origin: Option<(PathBuf, Vec<PathBuf>)>,
    opened: IndexMap<PathBuf, Mapped>,
}

impl External {
    pub fn beside(model: &Path, allowed: &[PathBuf]) -> Self {
        Self { origin: Some((model.into(), allowed.into())), opened: IndexMap::new() }
    }

    pub fn open(&mut self, location: &str) -> Result<&Mapped> {
        let Some((model, allowed)) = &self.origin else {
            bail!(NotFound, "its data is in '{location}', but the model came from no folder")
        };
        let folder = model.parent().unwrap_or(model);
        let path = folder.join(location);
        if !self.opened.contains_key(&path) {
            let own = match is_visibly_inside(&path, folder) {
                true => Access::of_folder(folder)?,
                false => Access::of_file(model)?,
            };
            let mapped = Mapped::open(&own.asked_by("loading").reading(allowed)?, &path)?;
            self.opened.insert(path.clone(), mapped);
        }
        Ok(&self.opened[&path])
    }

    pub fn files(self) -> impl Iterator<Item = PathBuf> {
        self.opened.into_keys()
    }
}

/// Data may lie in a subfolder, but a model in the user's home gets nothing that is hidden there.
fn is_visibly_inside(path: &Path, folder: &Path) -> bool {
    let (Ok(path), Ok(folder)) = (resolve(path), resolve(folder)) else { return false };
    let is_visible = |part: Component| !part.as_os_str().as_encoded_bytes().starts_with(b".");
    path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(is_visible))
}
