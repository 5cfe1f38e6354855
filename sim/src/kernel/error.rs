//! Errors, which have a location and a remedy, and warnings, which come with a result.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Bad input, or a file that cannot be read or written. A broken invariant is an assertion instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

/// Lets code recognise some errors without matching their text, so that any message can be reworded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ErrorKind {
    /// The user asked to stop.
    Interrupted,
    /// A key that the file's schema lacks.
    UnknownKey,
    /// A model, a GPU or another name that is neither in the catalog nor a file.
    UnknownName,
    /// A setting that the others leave without effect.
    NoEffect,
    /// A trace has only lengths, and its workload gives no rate or concurrency.
    NoArrivalTimes,
    /// More requests are waiting than a run can keep in memory.
    Swamped,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    problem: String,
    remedy: Option<String>,
    file: Option<PathBuf>,
    line: Option<u64>,
    key: Option<String>,
}

impl Error {
    pub fn new(problem: impl Into<String>) -> Self {
        Self(Box::new(Details { problem: problem.into(), ..Details::default() }))
    }

    /// A failed file operation. `action` is a verb: "read", "write".
    pub fn io(action: &str, path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("cannot {action} this path: {cause}")).file(path)
    }

    pub fn interrupted() -> Self {
        Self::new("interrupted").of_kind(ErrorKind::Interrupted)
    }

    pub fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.0.file = Some(path.as_ref().to_owned());
        self
    }

    /// Lines count from 1.
    pub fn line(mut self, line: u64) -> Self {
        self.0.line = Some(line);
        self
    }

    /// Names the dotted scenario key that has the problem. The scenario's loader turns it into a file and a line.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.0.key = Some(key.into());
        self
    }

    /// Names the part of a file that has the problem, such as `request 7`, where a line number is not enough.
    pub fn within(mut self, part: impl fmt::Display) -> Self {
        self.0.problem = format!("{part}: {}", self.0.problem);
        self
    }

    /// Applies `reword` to the key, the problem and the remedy.
    pub fn reworded(mut self, reword: impl Fn(&str) -> String) -> Self {
        let Details { problem, remedy, key, .. } = &mut *self.0;
        [problem].into_iter().chain(remedy).chain(key).for_each(|text| *text = reword(text));
        self
    }

    pub fn blamed_key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    pub fn blamed_file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    pub fn problem(&self) -> &str {
        &self.0.problem
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { problem, remedy, file, line, key, .. } = &*self.0;
        match (file, line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        if let Some(key) = key {
            write!(f, "{key}: ")?;
        }
        f.write_str(problem)?;
        remedy.iter().try_for_each(|remedy| write!(f, "\n  help: {remedy}"))
    }
}

impl std::error::Error for Error {}

/// Something that a reader must know before trusting a result. Programs should match its code, not its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub code: String,
    pub message: String,
}

impl Warning {
    pub fn new(code: &str, message: String) -> Self {
        Self { code: code.to_owned(), message }
    }
}

/// The candidate that `name` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = name.chars().take(100).collect::<String>().to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&name, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
