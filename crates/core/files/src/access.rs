//! The files that a model may touch. Every path that comes from a model, whether an op's operand, an
//! asset's name or a link in its folder, is checked here, with links and `..` resolved.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anabranch_tensor::{Error, Result, ensure, err, memory};

use crate::{io_error, resolve};

const VARIABLE: &str = "ANABRANCH_ALLOW_FILES";

/// By default, only what [`VARIABLE`] lists.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// What a refusal blames: an op, or a step such as "loading".
    asker: String,
    home: Home,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

/// What a model reads with no grant.
#[derive(Clone, Debug, Default)]
enum Home {
    /// It came from no file.
    #[default]
    Nowhere,
    /// All of a folder that holds just the model.
    Folder(PathBuf),
    /// A graph file may lie anywhere, even in the user's home. So of this folder it gets only the
    /// visible files, and of the folders in it only `assets`.
    Shared(PathBuf),
}

impl Home {
    fn holds(&self, real: &Path) -> bool {
        let is_inside = match self {
            Self::Nowhere => false,
            Self::Folder(folder) => real.starts_with(folder),
            Self::Shared(folder) => {
                let is_visible =
                    real.file_name().is_some_and(|it| it.as_encoded_bytes()[0] != b'.');
                (real.parent() == Some(folder) && is_visible && !real.is_dir())
                    || real.starts_with(folder.join("assets"))
            }
        };
        // A pipe would block for ever, and a device is not the model's.
        is_inside && !real.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }
}

impl Access {
    /// That of a model that has `folder` to itself.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        Ok(Self { home: Home::Folder(real_path(folder)?), ..Self::default() })
    }

    /// That of a model in one file.
    pub fn of_file(file: &Path) -> Result<Self> {
        let real = real_path(file)?;
        let folder = real.parent().filter(|_| real.is_file());
        Ok(Self {
            home: folder.map_or(Home::Nowhere, |it| Home::Shared(it.into())),
            ..Self::default()
        })
    }

    /// Also allows reading in `folders`.
    pub fn reading(mut self, folders: &[PathBuf]) -> Result<Self> {
        self.readable.extend(real_folders(folders)?);
        Ok(self)
    }

    /// Also allows reading and writing in `folders`.
    pub fn writing(mut self, folders: &[PathBuf]) -> Result<Self> {
        self.writable.extend(real_folders(folders)?);
        Ok(self)
    }

    /// The same, with refusals in the name of `asker`.
    #[must_use]
    pub fn asked_by(&self, asker: &str) -> Self {
        Self { asker: asker.into(), ..self.clone() }
    }

    pub fn check_read(&self, path: &Path) -> Result<()> {
        let real = real_path(path)?;
        let is_granted = || self.readable.iter().any(|folder| real.starts_with(folder));
        if self.home.holds(&real) || is_granted() || self.may_write(&real) {
            return Ok(());
        }
        Err(self.refusal("read", path, &real, "by default a model reads only its own files"))
    }

    pub fn check_write(&self, path: &Path) -> Result<()> {
        let real = real_path(path)?;
        if self.may_write(&real) {
            return Ok(());
        }
        Err(self.refusal("write", path, &real, "by default a model writes no files"))
    }

    pub fn open(&self, path: &Path) -> Result<File> {
        self.check_read(path)?;
        File::open(path).map_err(|error| io_error(path, error))
    }

    /// A file's contents, if they fit in the memory budget.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let (failed, refused) = (|e| io_error(path, e), |e: Error| e.about(path.display()));
        let file = self.open(path)?;
        let size = file.metadata().map_err(failed)?.len();
        let mut bytes = memory::with_capacity(size as usize).map_err(refused)?;
        // A pipe has no size to check beforehand.
        file.take(memory::budget() as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
        memory::ensure_room(bytes.len()).map_err(refused)?;
        Ok(bytes)
    }

    /// `path` and all that is under it, each of which may be read. A folder comes before its entries.
    pub fn tree(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let (mut found, mut pending, mut folders) = (vec![], vec![path.to_owned()], vec![]);
        while let Some(path) = pending.pop() {
            self.check_read(&path)?;
            if path.is_dir() {
                let real = real_path(&path)?;
                ensure!(!folders.contains(&real), "{}: links lead to this twice", path.display());
                folders.push(real);
                let entries =
                    path.read_dir().and_then(|all| all.map(|it| Ok(it?.path())).collect());
                let mut entries: Vec<_> = entries.map_err(|error| io_error(&path, error))?;
                entries.sort_by(|a, b| b.cmp(a));
                pending.extend(entries);
            }
            found.push(path);
        }
        Ok(found)
    }

    fn may_write(&self, real: &Path) -> bool {
        let listed = std::env::var_os(VARIABLE).unwrap_or_default();
        let listed = std::env::split_paths(&listed).filter(|it| !it.as_os_str().is_empty());
        let mut folders = self.writable.iter().cloned().chain(listed.flat_map(|it| resolve(&it)));
        folders.any(|folder| real.starts_with(folder))
    }

    fn refusal(&self, verb: &str, path: &Path, real: &Path, rule: &str) -> Error {
        let folder = real.parent().filter(|_| !real.is_dir()).unwrap_or(real).display();
        let detour =
            if real == path { String::new() } else { format!(", which is {}", real.display()) };
        err!(
            PermissionDenied,
            "{} may not {verb} {}{detour}: {rule}. If you trust it, grant the folder {folder} \
             with allow_files, --allow-files or {VARIABLE}",
            self.asker,
            path.display()
        )
    }
}

fn real_path(path: &Path) -> Result<PathBuf> {
    resolve(path).map_err(|error| io_error(path, error))
}

fn real_folders(folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let has_empty = folders.iter().any(|folder| folder.as_os_str().is_empty());
    ensure!(!has_empty, "an empty path names no folder to allow; the current one is '.'");
    folders.iter().map(|folder| real_path(folder)).collect()
}
