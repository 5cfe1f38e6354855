//! Small input files, read under a size limit, and output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Reads a whole file, refusing one above `limit` bytes without reading the rest.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::io("read", path, cause).remedy("check the path and its permissions"))?;
    if bytes.len() as u64 > limit {
        let problem = format!("larger than the limit of {}", crate::Bytes(limit));
        return Err(Error::new(problem).file(path).remedy("check that this is the file you meant"));
    }
    Ok(bytes)
}

/// Reads a whole text file: UTF-8, or what its byte-order mark says.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path, limit)?).0.into_owned())
}

/// Replaces `path` with `contents` in one step.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.write_all(contents.as_ref()).map_err(|cause| write_error(path, cause))?;
    file.commit()
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| write_error(path, cause))
}

pub fn write_error(path: &Path, cause: io::Error) -> Error {
    Error::io("write", path, cause).remedy("check that the folder exists, is writable and has room")
}

/// A file written beside its destination and renamed over it by `commit`. Dropped, it leaves nothing behind.
pub struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<File>,
    /// None where the destination is a pipe or a device, which a rename would destroy.
    staged: Option<tempfile::TempPath>,
}

impl AtomicFile {
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|cause| write_error(path, cause))
    }

    fn open(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            let writer = BufWriter::new(File::options().write(true).open(path)?);
            return Ok(Self { path: path.to_owned(), writer, staged: None });
        }
        // Through any link, so that the link survives.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let staged: NamedTempFile =
            tempfile::Builder::new().prefix(".partial-").make_in(folder, |name| File::create_new(name))?;
        let (file, staged) = staged.into_parts();
        Ok(Self { path, writer: BufWriter::with_capacity(1 << 16, file), staged: Some(staged) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn commit(mut self) -> Result<()> {
        let mut finish = || {
            self.writer.flush()?;
            if let Some(staged) = self.staged.take() {
                self.writer.get_ref().sync_data()?;
                staged.persist(&self.path)?;
            }
            Ok(())
        };
        finish().map_err(|cause| write_error(&self.path, cause))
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

    #[test]
    fn an_abandoned_write_leaves_the_old_file_and_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, "old").unwrap();
        AtomicFile::create(&path).unwrap().write_all(b"new").unwrap();
        assert_eq!(read_text(&path, 3).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert!(read(&path, 2).is_err());
    }
}
