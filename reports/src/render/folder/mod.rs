//! Writes a report's files together, and never over a file of the user's.

mod contents;
mod guard;
mod kind;
mod previous;

use std::io::{self, Write};
use std::path::Path;

pub use contents::{write_comparison, write_run, write_sizing, write_sweep};
pub use guard::Destinations;
pub use kind::{CHOSEN, FileKind, ReportKind};
pub use previous::{other_logs, retire};
use servesim_sim::Result;
use servesim_sim::files::{self, AtomicFile};

/// What writes one file.
type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Makes these files the folder's report. Another command's report moves to previous/.
///
/// Writes every file before it replaces any, so that a full disk leaves the earlier report whole.
fn publish(folder: &Path, contents: &[(&str, Contents)], mut staged: Vec<AtomicFile>) -> Result<()> {
    files::create_folder(folder)?;
    for (name, contents) in contents {
        let mut file = AtomicFile::replacing(&folder.join(name))?;
        contents(&mut file).map_err(|cause| files::write_error(file.path(), cause))?;
        staged.push(file);
    }
    staged.iter_mut().try_for_each(AtomicFile::sync)?;

    let names: Vec<_> = contents.iter().map(|(name, _)| *name).collect();
    let _lock = previous::lock(folder)?;
    // The folder was checked before the run, and may have changed since.
    names.iter().try_for_each(|name| FileKind::of_report_file(name).check_own(&folder.join(name)))?;
    let displaced = previous::displaced(folder, &names);
    files::commit_together(staged, || previous::set_aside(folder, &displaced))
}
