//! Small input files, read under a size limit, and output files that appear whole or not at all.

mod atomic;
mod place;
pub mod wording;
pub mod yaml;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

pub use atomic::{AtomicFile, abandon_writes, commit_together};
pub use place::{Identity, check_writable, is_stream, real_path};

use crate::{Error, Result};

/// Reads a whole file, refusing one above `limit` bytes without reading the rest.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::io("read", path, cause).remedy("check the path and its permissions"))?;
    if bytes.len() as u64 > limit {
        let problem = format!("the file is larger than the limit of {}", crate::Bytes(limit));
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
    Error::io("write", path, cause)
        .remedy("check that the folder exists and is writable, and that the disk has free space")
}
