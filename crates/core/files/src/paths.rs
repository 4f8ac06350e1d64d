//! Paths, their errors, and reading files within a size limit.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anabranch_tensor::{Code, Error, Result, ensure, memory};

/// Linux's own limit on the links in one path.
const MAX_LINKS: usize = 40;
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

pub fn check_graph_size(bytes: u64) -> Result<()> {
    ensure!(bytes < MAX_GRAPH_BYTES, ResourceExhausted, "a graph file must be under 2 GiB");
    Ok(())
}

/// The contents of a file that holds one message.
pub fn read_message(path: &Path) -> Result<Vec<u8>> {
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

/// The absolute path with no link and no `..` in it. Unlike `fs::canonicalize`, this also tells
/// where a file that does not exist would be made.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    fn follow(real: &mut PathBuf, path: &Path, links: &mut usize) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = real.pop(),
                _ => real.push(part),
            }
            let target = match fs::read_link(&real) {
                Ok(target) => target,
                // A path that is too long to examine may still hold a link.
                Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return Err(error),
                Err(_) => continue,
            };
            *links += 1;
            if *links > MAX_LINKS {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "its links form a loop"));
            }
            real.pop();
            follow(real, &target, links)?;
        }
        Ok(())
    }
    let mut real = if path.is_absolute() { PathBuf::new() } else { std::env::current_dir()? };
    follow(&mut real, path, &mut 0).map(|()| real)
}
