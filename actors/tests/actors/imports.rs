//! The crate's modules import each other one way only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Records each module's imports of its siblings, for `folder` and every folder in it.
fn imports(folder: &Path, path: &[String], found: &mut BTreeMap<Vec<String>, BTreeSet<Vec<String>>>) {
    let entries: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    for entry in entries {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let own = [path, &[name.to_owned()]].concat();
        if entry.is_dir() {
            imports(&entry, &own, found);
        } else if entry.extension().is_some_and(|extension| extension == "rs") {
            for line in std::fs::read_to_string(&entry).unwrap().lines() {
                let (from, rest) = match (line.strip_prefix("use crate::"), line.strip_prefix("use super::")) {
                    (Some(rest), _) => (&path[..0], rest),
                    (_, Some(rest)) => (path, rest),
                    _ => continue,
                };
                let target: Vec<_> = from
                    .iter()
                    .cloned()
                    .chain(rest.split([':', ';']).filter(|part| !part.is_empty()).map(str::to_owned))
                    .collect();
                let depth = own.iter().zip(&target).take_while(|(a, b)| a == b).count().min(own.len() - 1);
                found.entry(own[..=depth].to_vec()).or_default().insert(target[..=depth].to_vec());
            }
        }
    }
}

#[test]
fn no_module_imports_itself_through_others_and_the_protocol_imports_none() {
    let mut left = BTreeMap::new();
    imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut left);
    assert!(left[&vec!["world".to_owned()]].contains(&vec!["protocol".to_owned()]));
    assert_eq!(left.get(&vec!["protocol".to_owned()]), None);
    let is_leaf =
        |left: &BTreeMap<_, _>, imported: &BTreeSet<_>| imported.iter().all(|other| !left.contains_key(other));
    while let Some((leaf, _)) = left.iter().find(|(_, imported)| is_leaf(&left, imported)) {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "these modules are in an import cycle, or import one that is: {left:?}");
}
