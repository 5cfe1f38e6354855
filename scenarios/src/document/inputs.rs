//! The files that a scenario names anywhere, found without resolving it.

use std::path::{Path, PathBuf};

use super::Document;
use crate::spec::tree::{Node, Value, same_name};

const PATH_KEYS: [&str; 7] = ["model", "catalog", "plan", "calibration", "trace", "csv", "file"];

impl Document {
    /// The scenario file and every file that it may name, including in `variants`, in `search`, and in settings that
    /// were overridden since. The files need not exist.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files =
            [std::slice::from_ref(&self.path), &self.first_files, &named(&self.root, self.folder())].concat();
        files.sort();
        files.dedup();
        files
    }

    /// Whether the value of a key, dotted or plain and at whatever depth, may be a path.
    pub fn is_path_key(key: &str) -> bool {
        PATH_KEYS.iter().any(|known| same_name(known, last_name(key)))
    }
}

fn last_name(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key).trim()
}

pub(super) fn named(root: &Node, folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    collect("", root, folder, &mut files);
    files
}

fn collect(key: &str, node: &Node, folder: &Path, files: &mut Vec<PathBuf>) {
    match &node.value {
        Value::Map(entries) => entries.iter().for_each(|(key, entry)| collect(key, entry, folder, files)),
        Value::List(items) => items.iter().for_each(|item| collect(key, item, folder, files)),
        Value::Text(path) if same_name(last_name(key), "model") => {
            let path = folder.join(path);
            let config = if path.is_dir() { path.join("config.json") } else { path };
            if config.is_file() {
                files.extend([config.with_file_name("hf_quant_config.json"), config]);
            }
        }
        Value::Text(path) if Document::is_path_key(key) => files.push(folder.join(path)),
        _ => {}
    }
}
