//! Writing files and folders whole or not at all. What is replaced keeps its permissions and owner.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anabranch_tensor::{Result, ensure};

use crate::{io_error, resolve};

/// Replaces the file at `path`, or the one that it links to. After a failure, what was there is
/// still there.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file() && !old.is_dir()) {
            return fs::write(path, bytes); // A pipe or device is written to, never replaced.
        }
        let target = resolve(path)?;
        let staging = staging_folder(target.parent().unwrap_or(&target))?;
        let staged = staging.path().join("new");
        let mut file = File::create(&staged)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        old.map_or(Ok(()), |old| inherit(&staged, &old))?;
        fs::rename(staged, target)
    };
    write().map_err(|error| io_error(path, error))
}

/// Puts the files that `fill` writes into the folder at `path`, and takes the `outdated` ones out.
/// All else stays untouched. After a failure, what was there is still there.
///
/// The first of `outdated` leaves first and `last` arrives last, so that a reader who starts from
/// those never meets a mix of old and new.
pub fn update_folder(
    path: &Path,
    outdated: &[PathBuf],
    last: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let failed = |error| io_error(path, error);
    let target = resolve(path).map_err(failed)?;
    let place = target.parent().filter(|_| !target.exists()).unwrap_or(&target);
    let staging = staging_folder(place).map_err(failed)?;
    let new = staging.path().join("new");
    fs::create_dir(&new).map_err(failed)?;
    fill(&new)?;
    if !target.exists() {
        return fs::rename(&new, &target).map_err(failed);
    }

    // Two savers take turns, on file systems that have locks.
    let _alone = File::open(&target).and_then(|folder| folder.lock().map(|()| folder));
    let mut arriving = arrivals(&new, &target, Path::new("")).map_err(failed)?;
    arriving.sort_by_key(|name| name == Path::new(last));
    let mut leaving = outdated.to_vec();
    leaving.extend(arriving.iter().filter(|name| !outdated.contains(name)).cloned());
    leaving.retain(|name| target.join(name).symlink_metadata().is_ok());
    for name in &leaving {
        check_replaceable(&target, name)?;
    }
    for name in arriving.iter().filter(|name| new.join(name).is_file()) {
        // A checkpoint's shards change their names with their number.
        let siblings = outdated.iter().filter(|old| old.parent() == name.parent());
        let old = [name].into_iter().chain(siblings).find_map(|it| target.join(it).metadata().ok());
        old.map_or(Ok(()), |old| inherit(&new.join(name), &old)).map_err(failed)?;
    }

    let old = staging.path().join("old");
    for name in &leaving {
        old.join(name).parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
    }
    let out = leaving.iter().map(|name| [target.join(name), old.join(name)]);
    let moves: Vec<_> =
        out.chain(arriving.iter().map(|it| [new.join(it), target.join(it)])).collect();
    for (done, [from, to]) in moves.iter().enumerate() {
        let Err(error) = fs::rename(from, to) else { continue };
        if moves[..done].iter().rev().try_for_each(|[from, to]| fs::rename(to, from)).is_ok() {
            return Err(failed(error));
        }
        let kept = staging.keep().join("old");
        return Err(failed(error).note(format!("the previous files are in {}", kept.display())));
    }
    Ok(())
}

/// The entries under `within` to move from `new` to `target`. A folder that both have is merged.
fn arrivals(new: &Path, target: &Path, within: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = vec![];
    for entry in new.join(within).read_dir()? {
        let name = within.join(entry?.file_name());
        let there = target.join(&name);
        if !new.join(&name).is_dir() || there.symlink_metadata().is_err() {
            names.push(name);
        } else if there.is_dir() && !there.is_symlink() {
            names.extend(arrivals(new, target, &name)?);
        } else {
            let cause = format!("'{}' in it is a link or a file, not a folder", name.display());
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, cause));
        }
    }
    Ok(names)
}

/// A folder may hold the user's files, and a link on the way may lead to another model's.
fn check_replaceable(folder: &Path, name: &Path) -> Result<()> {
    let path = folder.join(name);
    let is_folder = path.symlink_metadata().is_ok_and(|it| it.is_dir());
    let is_elsewhere = name.ancestors().skip(1).any(|part| folder.join(part).is_symlink());
    ensure!(
        !is_folder && !is_elsewhere,
        AlreadyExists,
        "{}: this is a folder, or lies behind a link, so it is not replaced",
        path.display()
    );
    Ok(())
}

/// An empty, private folder in `parent`, from which a rename to there is atomic.
fn staging_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
    fs::create_dir_all(parent)?;
    private_folder(".anabranch-", parent)
}

/// A temporary folder that only this user can look into.
pub fn private_folder(prefix: &str, parent: &Path) -> io::Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix(prefix).tempdir_in(parent)
}

/// Gives the file at `path` the permissions of `old`, and its owner and group where we may.
#[cfg(unix)]
fn inherit(path: &Path, old: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    // What the old group was allowed must not pass to another.
    let kept = if chown(path, None, Some(old.gid())).is_ok() { 0o777 } else { 0o707 };
    fs::set_permissions(path, PermissionsExt::from_mode(old.mode() & kept))?;
    chown(path, Some(old.uid()), None).ok();
    Ok(())
}

#[cfg(not(unix))]
fn inherit(path: &Path, old: &Metadata) -> io::Result<()> {
    fs::set_permissions(path, old.permissions())
}
