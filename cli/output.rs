//! Results go to standard output; everything else goes to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use servesim_reports::render::folder::{Destinations, ReportKind, other_logs};
use servesim_reports::text;

use servesim_sim::{Error, Result};

/// Prints a result as JSON, or as the text that `render` makes of it.
pub fn show<T: Serialize>(json: bool, result: &T, render: impl FnOnce(&T) -> String) -> Result<()> {
    print(&if json { text::json(result) } else { render(result) })
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write the result: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn note(message: impl Display) {
    // With standard error closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{message}");
}

/// `logs` are the logs that were written with the report.
pub fn note_report(folder: &Path, logs: &[&Path]) {
    note(format_args!("Wrote the report to {}", folder.join("report.html").display()));
    note_other_logs(folder, logs);
}

pub fn note_other_logs(folder: &Path, own: &[&Path]) {
    for log in other_logs(folder, own) {
        note(format_args!("warning: {} is a log of another run, and not part of this report", log.display()));
    }
}

/// Refuses a folder that cannot be written, or where the report would replace a user's file.
pub fn check_folder(out: Option<&Path>, report: ReportKind, inputs: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    out.map_or(Ok(()), |out| Destinations::default().report(out, report)?.check(inputs))
}
