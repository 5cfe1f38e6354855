//! Finds the scenarios in files and folders. Hidden entries, and links to folders, are not followed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use servesim_scenarios::Document;
use servesim_sim::{Error, Result, files};

use super::file::path_beside;
use crate::render::folder::{CHOSEN, FileKind};

/// As large as a scenario may be.
const SIZE_LIMIT: u64 = 4 << 20;

/// At least one scenario, each once, in the order of the paths and then of their names.
#[derive(Default)]
pub struct Found {
    pub(super) scenarios: Vec<PathBuf>,
    pub(super) skipped: Vec<PathBuf>,
}

impl Found {
    /// A file that is named is a scenario, and a folder must contain one.
    pub fn under(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for path in paths {
            if path == Path::new("-") {
                return Err(Error::new("a scenario on standard input cannot have a snapshot")
                    .remedy("name the scenario's file"));
            }
            let before = found.scenarios.len();
            if path.is_dir() {
                found.walk(path)?;
            } else {
                found.scenarios.push(path.clone());
            }
            if found.scenarios.len() == before {
                let remedy = "name a folder with .yaml or .yml files that have `workloads`, or name the files";
                return Err(Error::new("there is no scenario in this folder").file(path).remedy(remedy));
            }
        }
        found.scenarios = distinct(found.scenarios)?;
        Ok(found)
    }

    /// The snapshots that an update may write, and the files that it reads.
    pub fn outputs_and_inputs(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (mut outputs, mut inputs) = (Vec::new(), self.scenarios.clone());
        // One that cannot be read gets no snapshot, and its error comes with the results.
        for document in self.scenarios.iter().filter_map(|path| Document::load(path).ok()) {
            outputs.push(path_beside(document.path()));
            inputs.extend(document.files());
        }
        (outputs, inputs)
    }

    fn walk(&mut self, folder: &Path) -> Result<()> {
        let unreadable = |cause| Error::io("read", folder, cause).remedy("check its permissions");
        let mut entries: Vec<_> = fs::read_dir(folder).and_then(Iterator::collect).map_err(unreadable)?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            let path = entry.path();
            if entry.file_type().map_err(unreadable)?.is_dir() {
                self.walk(&path)?;
            } else if is_yaml(&path) && !is_only_a_report(&path) {
                if is_scenario(&path) { &mut self.scenarios } else { &mut self.skipped }.push(path);
            }
        }
        Ok(())
    }
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

/// The scenario in a report of `size` must not fail a check of the folders around it, unless it was given a snapshot.
fn is_only_a_report(path: &Path) -> bool {
    path.ends_with(CHOSEN) && FileKind::Chosen.is_at(path) && !path_beside(path).exists()
}

/// A scenario that is broken must fail, and not be passed over as some other tool's file.
fn is_scenario(path: &Path) -> bool {
    let has_workloads = |text: String| match Document::parse(&text, path) {
        Ok(document) => document.get("workloads").is_some(),
        Err(_) => text.lines().any(|line| line.to_lowercase().starts_with("workloads:")),
    };
    path_beside(path).exists() || (path.is_file() && files::read_text(path, SIZE_LIMIT).is_ok_and(has_workloads))
}

/// Drops a scenario that was reached twice, and refuses two that would overwrite each other's snapshot.
fn distinct(scenarios: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let (mut owners, mut kept) = (BTreeMap::<PathBuf, PathBuf>::new(), Vec::new());
    for path in scenarios {
        // Only the folder is resolved: a link to a scenario has a snapshot of its own, beside the link.
        let folder = std::path::absolute(&path).ok().and_then(|whole| whole.parent()?.canonicalize().ok());
        let real = folder.zip(path.file_name()).map_or_else(|| path.clone(), |(folder, name)| folder.join(name));
        match owners.insert(path_beside(&real), real.clone()) {
            None => kept.push(path),
            Some(owner) if owner == real => {}
            Some(owner) => {
                let error = Error::new(format!("this scenario would share its snapshot with {}", owner.display()));
                return Err(error.file(path).remedy("rename one of them"));
            }
        }
    }
    Ok(kept)
}
