//! What a variant changes, as it is written.

use serde_json::{Map, Value};
use servesim_scenarios::Document;

use crate::study::Settings;

/// The settings in which `own` differs from the baseline, by dotted key. Null for a setting that `own` lacks.
pub(super) fn between(baseline: &Document, own: &Document) -> Settings {
    let [baseline, own] = [baseline, own].map(|document| {
        let mut settings = document.to_json();
        settings.as_object_mut().into_iter().for_each(|all| all.retain(|key, _| key != "variants" && key != "search"));
        settings
    });
    let mut changes = Settings::new();
    collect("", &baseline, &own, &mut changes);
    changes
}

fn collect(key: &str, old: &Value, new: &Value, changes: &mut Settings) {
    let none = Map::new();
    let (old_entries, new_entries) = match (old, new) {
        _ if old == new => return,
        (Value::Object(old), Value::Object(new)) => (old, new),
        (Value::Null, Value::Object(new)) if !new.is_empty() => (&none, new),
        _ => return drop(changes.insert(key.to_owned(), new.clone())),
    };
    for name in new_entries.keys().chain(old_entries.keys().filter(|name| !new_entries.contains_key(*name))) {
        let [old, new] = [old_entries, new_entries].map(|entries| entries.get(name).unwrap_or(&Value::Null));
        collect(&if key.is_empty() { name.clone() } else { format!("{key}.{name}") }, old, new, changes);
    }
}
