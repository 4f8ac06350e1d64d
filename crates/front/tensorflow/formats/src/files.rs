//! Reading files within a size limit, and writing files and folders whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anabranch_tensor::{Code, Error, Result, ensure, memory};

/// Protocol buffers' own limit on one message.
const MAX_GRAPH_BYTES: u64 = 2 << 30;

/// An error that names `path`, with the status code that TensorFlow gives for this failure.
pub fn io_error(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::*;
    let code = match error.kind() {
        NotFound => Code::NotFound,
        PermissionDenied | ReadOnlyFilesystem => Code::PermissionDenied,
        AlreadyExists | DirectoryNotEmpty => Code::AlreadyExists,
        StorageFull | QuotaExceeded | OutOfMemory => Code::ResourceExhausted,
        UnexpectedEof => Code::DataLoss,
        InvalidData | InvalidInput => Code::InvalidArgument,
        IsADirectory | NotADirectory => Code::FailedPrecondition,
        _ => Code::Unknown,
    };
    Error::new(code, error.to_string()).about(path.display())
}

pub(crate) fn check_graph_size(bytes: u64) -> Result<()> {
    ensure!(bytes < MAX_GRAPH_BYTES, ResourceExhausted, "a graph file must be under 2 GiB");
    Ok(())
}

/// The contents of a file that holds one message.
pub(crate) fn read_message(path: &Path) -> Result<Vec<u8>> {
    let (failed, refused) = (|e| io_error(path, e), |e: Error| e.about(path.display()));
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    check_graph_size(size).map_err(refused)?;
    let mut bytes = memory::with_capacity(size as usize + 1).map_err(refused)?;
    // A pipe has no size to check beforehand.
    file.take(MAX_GRAPH_BYTES).read_to_end(&mut bytes).map_err(failed)?;
    check_graph_size(bytes.len() as u64).map_err(refused)?;
    Ok(bytes)
}

/// Whether the name of `path` ends in this extension, in either case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// An empty folder beside `path`, from which a rename to `path` is atomic.
fn staging_folder(path: &Path) -> io::Result<tempfile::TempDir> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    fs::create_dir_all(parent)?;
    tempfile::Builder::new().prefix(".anabranch-").tempdir_in(parent)
}

/// Replaces the file at `path`. After a failure, what was there is still there.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        if fs::metadata(&target).is_ok_and(|meta| !meta.is_file() && !meta.is_dir()) {
            return fs::write(path, bytes); // A pipe or device is written to, never replaced.
        }
        let staging = staging_folder(&target)?;
        let staged = staging.path().join("new");
        let mut file = File::create(&staged)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(staged, target)
    };
    write().map_err(|error| io_error(path, error))
}

/// Replaces the folder at `path` with the one that `fill` writes, keeping its entries that are not
/// among the `replaced` names. After a failure, what was there is still there.
pub(crate) fn replace_folder(
    path: &Path,
    replaced: &[&str],
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let failed = |error| io_error(path, error);
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let staging = staging_folder(&target).map_err(failed)?;
    let (new, old) = (staging.path().join("new"), staging.path().join("old"));
    fs::create_dir(&new).map_err(failed)?;
    fill(&new)?;
    if target.exists() {
        for entry in target.read_dir().map_err(failed)? {
            let name = entry.map_err(failed)?.file_name();
            if !replaced.iter().any(|replaced| name == *replaced) {
                copy_tree(&target.join(&name), &new.join(&name))?;
            }
        }
        fs::rename(&target, &old).map_err(failed)?;
    }
    fs::rename(&new, &target).map_err(|error| {
        if old.exists() && fs::rename(&old, &target).is_err() {
            let kept = staging.keep().join("old");
            return failed(error).note(format!("the previous contents are in {}", kept.display()));
        }
        failed(error)
    })
}

/// Copies a file, or a folder with all that it holds.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let failed = |error| io_error(from, error);
    to.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| io_error(to, error))?;
    if !from.is_dir() {
        return fs::copy(from, to).map(drop).map_err(failed);
    }
    fs::create_dir_all(to).map_err(|error| io_error(to, error))?;
    from.read_dir().map_err(failed)?.try_for_each(|entry| {
        let name = entry.map_err(failed)?.file_name();
        copy_tree(&from.join(&name), &to.join(&name))
    })
}
