//! The answer of a search, as a scenario file.
//!
//! The file's first line has a checksum of the rest. A file that the user has edited is the user's, and is never
//! replaced.

use std::path::Path;

use servesim_scenarios::Document;
use servesim_scenarios::spec::yaml;
use servesim_sim::{Fingerprint, Result};

use super::Trial;
use crate::study::{grid, relocate};

/// The text of `document` with the settings that the search chose for `best`, for a file in `folder`.
///
/// `search` and `variants` are left out, because they describe other fleets.
pub fn scenario(document: &Document, best: &Trial, folder: &Path) -> Result<String> {
    let scenario = grid::apply(&best.choice, document)?.with("search", ())?.with("variants", ())?.resolve()?;
    let mut failure = None;
    let settings = relocate::settings(&scenario, |written, _| {
        let moved = written.is_relative().then(|| relocate::path_from(folder, &document.folder().join(written)))?;
        moved.map_err(|error| failure = Some(error)).ok()
    });
    let body = yaml::write(&settings);
    failure.map_or_else(|| Ok(format!("{}\n{body}", heading(&body))), Err)
}

/// Whether [`scenario`] wrote this text. Git may have changed its line ends.
pub fn is_unedited(text: &str) -> bool {
    text.replace("\r\n", "\n").split_once('\n').is_some_and(|(first, body)| first == heading(body))
}

fn heading(body: &str) -> String {
    let checksum = Fingerprint::of(body).to_string();
    format!(
        "# The fleet that `servesim size` chose. If you edit this file, `size` will not replace it. Checksum {checksum:.8}"
    )
}
