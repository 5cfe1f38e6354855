//! Files that are written beside their destination, and renamed over it when they are whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{place, write_error};
use crate::Result;

/// Every file that this process has staged, and has neither committed nor removed.
static STAGED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn staged_files() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    STAGED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every file that is still being written, for a process about to exit: later writes block for good. A commit
/// that is under way ends first.
pub fn abandon_writes() {
    let staged = staged_files();
    staged.iter().for_each(|path| drop(fs::remove_file(path)));
    std::mem::forget(staged);
}

/// Calls `make_room` and commits the files, in one step that [`abandon_writes`] cannot cut in two.
pub fn commit_together(mut files: Vec<AtomicFile>, make_room: impl FnOnce() -> Result<()>) -> Result<()> {
    files.iter_mut().try_for_each(AtomicFile::sync)?;
    let mut staged = staged_files();
    make_room()?;
    for file in &mut files {
        if let Some(Staging { partial, destination }) = &file.staging {
            fs::rename(partial, destination).map_err(|cause| write_error(&file.path, cause))?;
            staged.remove(partial);
            file.staging = None;
        }
    }
    Ok(())
}

/// A file that appears whole when it is committed. Dropped, it leaves nothing behind.
pub struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<File>,
    /// None for a stream, which a rename would destroy.
    staging: Option<Staging>,
}

struct Staging {
    partial: PathBuf,
    /// The path after symbolic links are resolved, so that the rename does not replace a link.
    destination: PathBuf,
}

impl AtomicFile {
    /// What goes to a [stream](super::is_stream) is appended as it is written.
    pub fn create(path: &Path) -> Result<Self> {
        if !place::is_stream(path) {
            return Self::replacing(path);
        }
        let stream = place::open_stream(path).map_err(|cause| write_error(path, cause))?;
        Ok(Self { path: path.to_owned(), writer: BufWriter::new(stream), staging: None })
    }

    /// Like [`create`](Self::create), for a path that is known not to be a stream.
    pub fn replacing(path: &Path) -> Result<Self> {
        let destination = place::real_path(path)?;
        Self::stage(path, destination).map_err(|cause| write_error(path, cause))
    }

    /// `path` is the name that errors show.
    pub(super) fn stage(path: &Path, destination: PathBuf) -> io::Result<Self> {
        let mut staged = staged_files();
        let folder = destination.parent().unwrap_or(&destination);
        let made = tempfile::Builder::new().prefix(".partial-").make_in(folder, |name| File::create_new(name))?;
        let (file, partial) = made.keep()?;
        staged.insert(partial.clone());
        let writer = BufWriter::with_capacity(1 << 16, file);
        Ok(Self { path: path.to_owned(), writer, staging: Some(Staging { partial, destination }) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts what was written on the disk, which is the slow part of a commit and the one that finds the disk full.
    pub fn sync(&mut self) -> Result<()> {
        let flushed = self.writer.flush();
        let synced = flushed.and_then(|()| self.staging.iter().try_for_each(|_| self.writer.get_ref().sync_data()));
        synced.map_err(|cause| write_error(&self.path, cause))
    }

    pub fn commit(self) -> Result<()> {
        commit_together(vec![self], || Ok(()))
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(Staging { partial, .. }) = &self.staging {
            let mut staged = staged_files();
            // The error that led here is the one to report.
            let _ = fs::remove_file(partial);
            staged.remove(partial);
        }
    }
}

impl Write for AtomicFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::files::{read, read_text, write};

    #[test]
    fn an_abandoned_write_leaves_the_old_file_and_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, "old").unwrap();
        AtomicFile::create(&path).unwrap().write_all(b"new").unwrap();
        assert!(commit_together(vec![AtomicFile::create(&path).unwrap()], || Err(Error::new("no room"))).is_err());
        assert_eq!(read_text(&path, 3).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert!(read(&path, 2).is_err());
    }
}
