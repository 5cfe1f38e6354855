//! A folder shows one report at a time. Writers take turns, and a replaced report moves to previous/.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use servesim_sim::files::{self, Identity};
use servesim_sim::{Error, Result};

use super::kind::{DATA_FILES, FileKind, PAGE};

const PREVIOUS: &str = "previous";
/// servesim locks the folder for a few renames only, so a longer wait means that another program has the lock.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Keeps other writers out until it is dropped. The lock is on the folder itself, so it leaves no file and ends with
/// the process. Some cluster file systems have no locks, and sweeps must work there too.
pub(super) fn lock(folder: &Path) -> Result<Option<File>> {
    let (Ok(handle), start) = (File::open(folder), Instant::now()) else { return Ok(None) };
    while let Err(TryLockError::WouldBlock) = handle.try_lock() {
        if start.elapsed() > LONGEST_WAIT {
            let error = Error::new("another program keeps this folder locked").file(folder);
            return Err(error.remedy("wait for that program to end, or choose another --out"));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(Some(handle))
}

/// The files of an earlier report that must move before a report with these `names` is written, its page included.
pub(super) fn displaced(folder: &Path, names: &[&str]) -> Vec<&'static str> {
    let others = DATA_FILES.iter().filter(|(_, name, kind)| !names.contains(name) && kind.is_at(&folder.join(name)));
    let mut displaced: Vec<_> = others.map(|(_, name, _)| *name).collect();
    if (!displaced.is_empty() || !names.contains(&PAGE)) && FileKind::Page.is_at(&folder.join(PAGE)) {
        displaced.push(PAGE);
    }
    displaced
}

pub(super) fn place_of(folder: &Path, name: &str) -> PathBuf {
    folder.join(PREVIOUS).join(name)
}

/// Moves all of these files, or none if one would replace a file of the user's.
pub(super) fn set_aside(folder: &Path, names: &[&str]) -> Result<()> {
    names.iter().try_for_each(|name| FileKind::of_report_file(name).check_own(&place_of(folder, name)))?;
    for name in names {
        files::create_folder(&folder.join(PREVIOUS))?;
        let place = place_of(folder, name);
        match fs::rename(folder.join(name), &place) {
            // A shard on another machine may have been first.
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(files::write_error(&place, cause)),
            _ => {}
        }
    }
    Ok(())
}

/// Moves the folder's report to previous/, whichever command wrote it.
pub fn retire(folder: &Path) -> Result<()> {
    let _lock = lock(folder)?;
    let report = displaced(folder, &[]);
    files::commit_together(Vec::new(), || set_aside(folder, &report))
}

/// The logs in the folder other than `own`. They are never moved, because the user chose their names and may rely on
/// them.
pub fn other_logs(folder: &Path, own: &[&Path]) -> Vec<PathBuf> {
    let own: Vec<_> = own.iter().map(|path| Identity::of(path)).collect();
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_other = |path: &PathBuf| !own.contains(&Identity::of(path)) && FileKind::Log.is_at(path);
    let mut logs: Vec<_> = visible.map(|entry| entry.path()).filter(is_other).collect();
    logs.sort();
    logs
}
