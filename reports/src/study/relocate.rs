//! Rewrites a scenario's settings and paths for a file in another folder.

use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};
use servesim_scenarios::{Document, Scenario};
use servesim_sim::{Error, Result, files};

/// The scenario as a file would state it, after every `--set`.
///
/// `place` gets each path as it is written, and the file that the path names. It returns the new path, if there is one.
pub(super) fn settings(scenario: &Scenario, mut place: impl FnMut(&Path, &Path) -> Option<String>) -> Value {
    let (mut settings, files) = (scenario.document.to_json(), scenario.files());
    repoint(&mut settings, &mut |written| {
        let path = scenario.document.folder().join(written);
        // A model may be named by its folder.
        let file = [path.clone(), path.join("config.json")].into_iter().find(|file| files.contains(file))?;
        place(written, &file)
    });
    drop_nulls(&mut settings);
    // The new file states the changed replica counts, so the events need their replica numbers under those counts.
    let events = settings.as_object_mut().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case("events"));
    if let Some((_, events)) = events {
        *events = json!(scenario.spec.events);
        events.as_array_mut().into_iter().flatten().for_each(drop_nulls);
    }
    settings
}

/// How a scenario in `folder` names `path`. Both start from the working directory, and `folder` need not exist yet.
pub(super) fn path_from(folder: &Path, path: &Path) -> Result<String> {
    // `..` starts from where a linked folder really is. A link to the file itself is kept, as its target may change.
    let real = |folder: &Path| files::real_path(&Path::new(".").join(folder));
    let from = real(folder)?;
    let to = match path.parent().zip(path.file_name()) {
        Some((parent, name)) => real(parent)?.join(name),
        None => real(path)?,
    };
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let relative: PathBuf = up.chain(to.components().skip(shared)).collect();
    as_text(if relative.as_os_str().is_empty() { Path::new(".") } else { &relative })
}

pub(super) fn as_text(path: &Path) -> Result<String> {
    let error = || Error::new("a scenario cannot name this path, because it is not UTF-8").file(path);
    path.to_str().map(String::from).ok_or_else(|| error().remedy("rename the file or its folder"))
}

/// A setting removes a bound by making it null, but in a file a null bound is a blank one.
pub(super) fn drop_nulls(settings: &mut Value) {
    if let Some(entries) = settings.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
        entries.values_mut().for_each(drop_nulls);
    }
}

fn repoint(settings: &mut Value, place: &mut impl FnMut(&Path) -> Option<String>) {
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        let is_path = Document::is_path_key(key);
        let values = match value {
            Value::Array(paths) if is_path => &mut paths[..],
            value => std::slice::from_mut(value),
        };
        for value in values {
            match value.as_str().filter(|_| is_path).and_then(|path| place(Path::new(path))) {
                Some(path) => *value = path.into(),
                None => repoint(value, place),
            }
        }
    }
}
