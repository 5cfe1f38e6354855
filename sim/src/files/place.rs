//! Where a path leads, however it is spelled, and whether a file can be written there.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use super::{AtomicFile, write_error};
use crate::Result;

/// As on Linux.
const MOST_LINKS: u32 = 40;

/// Equal for every name of one file: through symbolic links, hard links and mounts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity(#[cfg(unix)] (u64, u64), #[cfg(not(unix))] PathBuf);

#[cfg(unix)]
impl Identity {
    /// None if nothing is there.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from_metadata)
    }

    fn from_metadata(found: fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self((found.dev(), found.ino()))
    }
}

#[cfg(not(unix))]
impl Identity {
    /// None if nothing is there.
    pub fn of(path: &Path) -> Option<Self> {
        path.canonicalize().ok().map(Self)
    }
}

/// The absolute path with no link and no `..` in it. Unlike a canonical path, it need not exist.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).and_then(|whole| follow(&whole, &mut 0)).map_err(|cause| write_error(path, cause))
}

fn follow(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if let Ok(target) = fs::read_link(&real) {
            *links += 1;
            if *links > MOST_LINKS {
                return Err(io::Error::other("its symbolic links form a loop"));
            }
            real.pop();
            real = follow(&real.join(target), links)?;
        }
    }
    Ok(real)
}

/// Whether it is a pipe, a device, or a file that the shell opened for this process, as with `>> log`.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/fd", "/proc/self/fd"].iter().any(|folder| path.starts_with(folder));
    let is_special = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
    is_descriptor || is_special || standard_stream(path).is_some()
}

pub(super) fn open_stream(path: &Path) -> io::Result<File> {
    standard_stream(path).map_or_else(|| File::options().append(true).open(path), Ok)
}

/// Standard output or error, if the path leads there. The copy shares its position, where a second opening would not.
#[cfg(unix)]
fn standard_stream(path: &Path) -> Option<File> {
    use std::os::fd::AsFd;
    let wanted = Identity::of(path)?;
    let copies = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_wanted = |file: &File| file.metadata().is_ok_and(|found| Identity::from_metadata(found) == wanted);
    copies.into_iter().flatten().map(File::from).find(is_wanted)
}

#[cfg(not(unix))]
fn standard_stream(_: &Path) -> Option<File> {
    None
}

/// Finds out whether files can be made in a folder, or the folder itself if it is missing, and leaves nothing behind.
pub fn check_writable(folder: &Path) -> Result<()> {
    let real = real_path(folder)?;
    let is_missing = |path: &&Path| path.metadata().is_err_and(|cause| cause.kind() == ErrorKind::NotFound);
    let existing = real.ancestors().find(|path| !is_missing(path)).unwrap_or(&real);
    // Permission bits do not show read-only mounts or access lists, so try to create a file.
    AtomicFile::stage(folder, existing.join("probe")).map(drop).map_err(|cause| write_error(folder, cause))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_to_files_that_are_yet_to_be_made() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(folder.join("a/b")).unwrap();
        for (target, link) in [("a/b", "deep"), ("deep/../new", "dangling"), ("none/../circle", "circle")] {
            symlink(target, folder.join(link)).unwrap();
        }
        assert_eq!(real_path(&folder.join("none/../dangling")), Ok(folder.join("a/new")));
        assert!(real_path(&folder.join("circle")).is_err());
    }
}
