//! One cell, packed for a machine that shares no disk with this one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use servesim_scenarios::{Document, Scenario};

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
        let (document, moved) = (&scenario.document, new_places(scenario.files()));
        let mut settings = document.to_json();
        if let Some(config) = &scenario.cached_model {
            settings["model"] = json!(moved[config]);
        }
        repoint(&mut settings, document.folder(), &moved);
        drop_nulls(&mut settings);
        // The bundle states the cell's own replica counts, so the events need their replica numbers under those counts.
        let events = settings.as_object_mut().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case("events"));
        events.into_iter().for_each(|(_, events)| *events = json!(scenario.spec.events));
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

/// A setting removes a bound by making it null, but in a file a null bound is a blank one.
fn drop_nulls(settings: &mut Value) {
    if let Some(entries) = settings.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
        entries.values_mut().for_each(drop_nulls);
    }
}

fn repoint(settings: &mut Value, folder: &Path, moved: &BTreeMap<PathBuf, String>) {
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        let is_path = Document::is_path_key(key);
        let values = match value {
            Value::Array(paths) if is_path => &mut paths[..],
            value => std::slice::from_mut(value),
        };
        for value in values {
            let path = value.as_str().filter(|_| is_path).map(|path| folder.join(path));
            match path.and_then(|path| moved.get(&path).or_else(|| moved.get(&path.join("config.json")))) {
                Some(place) => *value = place.as_str().into(),
                None => repoint(value, folder, moved),
            }
        }
    }
}
