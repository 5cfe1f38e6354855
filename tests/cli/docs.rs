//! The documentation stays true: its scenarios run, its links lead somewhere, and it names every key.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::Folder;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [root.to_owned(), root.join("docs")].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let pages = files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn page(name: &str) -> String {
    pages().into_iter().find(|(path, _)| path.ends_with(name)).unwrap().1
}

#[test]
fn every_whole_scenario_runs() {
    let mut scenarios = 0;
    for (path, text) in pages() {
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let has = |block: &str, keys: &[&str]| block.lines().any(|line| keys.iter().any(|key| line.starts_with(key)));
        for block in blocks.filter(|block| has(block, &["workloads:"]) && has(block, &["model:", "timing:"])) {
            let folder = Folder::with_scenario(block);
            folder.write(
                "trace.jsonl",
                r#"{"timestamp": 0, "input_length": 600, "output_length": 9, "hash_ids": [0, 1]}"#,
            );
            let done = folder.call(&["run", "scenario.yaml"]);
            assert_eq!(done.status, Some(0), "{}:\n{block}\n{}", path.display(), done.stderr);
            scenarios += 1;
        }
    }
    assert!(scenarios >= 3);
}

#[test]
fn the_readme_shows_what_its_command_prints() {
    let printed = Folder::new().succeed(&["run", concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/chat.yaml")]);
    assert!(page("README.md").contains(&printed), "README.md should show:\n{printed}");
}

/// The anchors that GitHub gives a page's headings. A repeated heading gets a number.
fn anchors(text: &str) -> Vec<String> {
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let mut anchors = Vec::new();
    for heading in prose.filter(|line| line.starts_with('#')) {
        let mut name = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        name.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        let mut spellings = [name.clone()].into_iter().chain((1..).map(|number| format!("{name}-{number}")));
        anchors.extend(spellings.find(|anchor| !anchors.contains(anchor)));
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (path, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has = |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).iter().any(|own| own == anchor);
            if !(target.exists() && anchor.is_none_or(has)) {
                broken.push(format!("{} links to {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_key_of_the_schema_is_documented() {
    fn keys(schema: &Value) -> Vec<&String> {
        let own =
            schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|properties| properties.keys());
        let children =
            schema.as_object().into_iter().flat_map(|map| map.values()).chain(schema.as_array().into_iter().flatten());
        own.chain(children.flat_map(keys)).collect()
    }
    let schema: Value = serde_json::from_str(&Folder::new().succeed(&["schema"])).unwrap();
    let manual = [
        "scenario.md",
        "policies.md",
        "routers.md",
        "autoscaling.md",
        "traces.md",
        "plan.md",
        "layouts.md",
        "sglang.md",
    ]
    .map(page)
    .concat();
    let words: Vec<_> = manual.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let is_named = |key: &&String| words.contains(&key.as_str()) || manual.contains(&format!("`{key}`"));
    let (all, missing) = (keys(&schema).len(), keys(&schema).into_iter().filter(|key| !is_named(key)));
    assert_eq!((all > 100, missing.collect::<Vec<_>>()), (true, Vec::new()));
}

#[test]
fn completions_know_the_commands() {
    assert!(Folder::new().succeed(&["completions", "bash"]).contains("calibrate"));
}
