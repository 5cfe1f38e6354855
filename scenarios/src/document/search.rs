//! `search`: the settings that `size` and `sweep` vary.

use serde::{Deserialize, Serialize};
use servesim_sim::{Error, Result};

use super::Document;
use crate::spec::tree::{Node, Origin, Value, same_name};

const AUTO: &str = "auto";
const EXAMPLE: &str = "write dotted keys with lists of values, as in `search: {engine.max_num_seqs: [64, 256]}`";

/// One key of `search`, and the values to try for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub key: String,
    pub values: Vec<serde_json::Value>,
}

impl Document {
    /// Whether `search` is `auto`, or has `auto: true`.
    pub fn searches_automatically(&self) -> bool {
        self.get("search").is_some_and(|search| search == AUTO) || self.get("search.auto") == Some(true.into())
    }

    /// The node that `--set KEY=` writes. The keys of `search` are themselves dotted, so `search.engine.max_num_seqs`
    /// adds the one key `engine.max_num_seqs`, and not a section `engine`.
    pub(super) fn node_to_set(&mut self, key: &str, origin: &Origin) -> &mut Node {
        let Some((section, axis)) = key.split_once('.').filter(|(section, _)| same_name(section, "search")) else {
            return self.root.make(key, origin);
        };
        let is_only_auto = self.get(section).is_some_and(|search| search == AUTO);
        let search = self.root.make_child(section, origin);
        if is_only_auto {
            search.make_child(AUTO, origin).value = Value::Bool(true);
        }
        let is_new = std::ptr::eq(search.nearest(axis).0, search);
        if is_new { search.make_child(axis, origin) } else { search.make(axis, origin) }
    }

    /// The keys of `search` in the order written. Two keys that set the same thing are an error. A single value counts
    /// as a list of one.
    pub fn search(&self) -> Result<Vec<Axis>> {
        let (search, true) = self.root.nearest("search") else { return Ok(Vec::new()) };
        if !matches!(search.value, Value::Map(_) | Value::Null) && !self.searches_automatically() {
            return Err(self.locate(Error::new("the value must be `auto` or a mapping").key("search").remedy(EXAMPLE)));
        }
        let is_taken_away = |node: &Node| matches!(node.value, Value::Null) && !node.is_blank();
        let is_switch = |key: &str, node: &Node| same_name(key, AUTO) && node.value.to_json().is_boolean();
        let entries: Vec<_> =
            search.entries().iter().filter(|(key, node)| !is_taken_away(node) && !is_switch(key, node)).collect();
        // Locate by node and not by key, because a second spelling of a key would be looked up as the first.
        let blame = |(key, node): &(String, Node), error: Error| self.place(error.key(format!("search.{key}")), node);
        if let Some((outer, inner)) = overlap(entries.iter().map(|(key, _)| self.root.names(key.trim()))) {
            let (earlier, later) = (outer.min(inner), outer.max(inner));
            let extent = if later == outer { "" } else { "all or part of " };
            let error = Error::new(format!("`{}` would undo {extent}`{}`", entries[later].0, entries[earlier].0));
            let remedy = "name each setting once, and search either a section or keys within it";
            return Err(blame(entries[later], error.remedy(remedy)));
        }
        let axis = |entry: &(String, Node)| {
            let values = match entry.1.value.to_json() {
                serde_json::Value::Array(values) => values,
                serde_json::Value::Object(_) | serde_json::Value::Null => Vec::new(),
                value => vec![value],
            };
            if values.is_empty() {
                return Err(blame(entry, Error::new("this key has no list of values to try").remedy(EXAMPLE)));
            }
            Ok(Axis { key: entry.0.clone(), values })
        };
        entries.into_iter().map(axis).collect()
    }
}

/// The positions of two keys, of which the second is the same setting as the first or lies within it.
fn overlap(keys: impl Iterator<Item = Vec<String>>) -> Option<(usize, usize)> {
    let mut keys: Vec<_> = keys.zip(0_usize..).collect();
    // Sorted, a section comes straight before a key within it.
    keys.sort_unstable();
    keys.array_windows().find(|[outer, inner]| inner.0.starts_with(&outer.0)).map(|[outer, inner]| (outer.1, inner.1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn search_after(yaml: &str, setting: &str) -> Option<serde_json::Value> {
        let mut document = Document::parse(yaml, "test.yaml").unwrap();
        document.set(setting).unwrap();
        document.search().unwrap();
        document.get("search")
    }

    #[test]
    fn a_setting_adds_one_dotted_key_and_keeps_the_others() {
        let added = |yaml| search_after(yaml, "search.engine.max_num_seqs=[64,128]").unwrap();
        assert_eq!(added("seed: 1"), json!({"engine.max_num_seqs": [64, 128]}));
        assert_eq!(added("search: {engine.max_num_seqs: [1]}"), json!({"engine.max_num_seqs": [64, 128]}));
        assert_eq!(added("search: {seed: [1]}"), json!({"seed": [1], "engine.max_num_seqs": [64, 128]}));
        assert_eq!(added("search: auto"), json!({"auto": true, "engine.max_num_seqs": [64, 128]}));
        assert_eq!(search_after("search: {a.b: [1, 2]}", "search.a.b.1=3"), Some(json!({"a.b": [1, 3]})));
    }
}
