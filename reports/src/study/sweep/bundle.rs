//! One cell, packed for a machine that shares no disk with this one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;
use servesim_scenarios::Scenario;

use crate::study::relocate;

/// A sweep of `scenario`, beside copies of `files`, writes one cell, under the same file name as `result`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Bundle {
    /// Where the cell's file belongs on this machine.
    pub result: String,
    /// The text of a scenario file.
    pub scenario: String,
    /// Each path in `scenario`, which is relative and has no `..`, and where that file is on this machine.
    pub files: BTreeMap<String, String>,
}

impl Bundle {
    pub(super) fn of(scenario: &Scenario, result: &Path) -> Self {
        let moved = new_places(scenario.files());
        let mut settings = relocate::settings(scenario, |_, file| Some(moved[file].clone()));
        if let Some(config) = &scenario.cached_model {
            settings["model"] = json!(moved[config]);
        }
        settings["search"] = json!({"seed": [scenario.seed]});
        Self {
            result: result.display().to_string(),
            scenario: settings.to_string(),
            files: moved.into_iter().map(|(path, place)| (place, path.display().to_string())).collect(),
        }
    }
}

/// Files of one folder stay together, because a model's config.json is read with what lies beside it.
fn new_places(files: Vec<PathBuf>) -> BTreeMap<PathBuf, String> {
    let place = |path: &PathBuf| {
        let folder = files.iter().take_while(|other| other.parent() != path.parent()).count();
        (path.clone(), format!("inputs/{folder}/{}", path.file_name().unwrap_or_default().display()))
    };
    files.iter().map(place).collect()
}
