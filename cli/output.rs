//! Results go to standard output; everything else goes to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use servesim_reports::text;
use servesim_scenarios::Scenario;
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

pub fn note_report(folder: &Path) {
    note(format_args!("Wrote the report to {}", folder.join("report.html").display()));
}

/// Refuses output files that are one of the scenario's inputs, or each other.
pub fn check_destinations<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, scenario: &Scenario) -> Result<()> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let mut taken: Vec<_> =
        scenario.files().iter().map(PathBuf::as_path).chain([scenario.document.path()]).map(real).collect();
    for path in paths.into_iter().filter(|path| path.is_file() || !path.exists()) {
        if taken.contains(&real(path)) {
            let error = Error::new("writing here would replace an input, or another output").file(path);
            return Err(error.remedy("choose another name"));
        }
        taken.push(real(path));
    }
    Ok(())
}
