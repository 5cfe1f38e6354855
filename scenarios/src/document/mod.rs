//! A scenario as it was written, before it is checked: the place to apply `--set`, variants and searches.

mod inputs;
mod search;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use search::Axis;
use serde::de::{Deserialize, DeserializeOwned};
use servesim_sim::{Bytes, Error, Result, files};

use crate::Scenario;
use crate::spec::Spec;
use crate::spec::tree::{Node, Origin, Value, same_name};

const SIZE_LIMIT: u64 = 4 << 20;
/// The most parts in a dotted key. Real keys have fewer than 8.
const DEEPEST_KEY: usize = 32;

#[derive(Clone, Debug)]
pub struct Document {
    path: PathBuf,
    root: Node,
    /// The files that the scenario came from or named, before any setting was changed.
    first_files: Arc<[PathBuf]>,
    /// `replicas` and `prefill_replicas` at the time the events were written. The events' replica numbers refer to
    /// these.
    event_fleet: [u32; 2],
}

impl Document {
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&files::read_text(path.as_ref(), SIZE_LIMIT)?, path)
    }

    pub fn from_stdin() -> Result<Self> {
        let (name, mut text) = (Path::new("<stdin>"), String::new());
        let read = io::stdin().take(SIZE_LIMIT + 1).read_to_string(&mut text);
        if read.map_err(|cause| Error::io("read", name, cause))? as u64 > SIZE_LIMIT {
            let error = Error::new(format!("the input is larger than the limit of {}", Bytes(SIZE_LIMIT)));
            return Err(error.file(name).remedy("check that this is a scenario"));
        }
        let mut document = Self::parse(&text, name)?;
        // The shell may have connected a file, which is then an input like any other.
        document.first_files = document.first_files.iter().cloned().chain(["/dev/stdin".into()]).collect();
        Ok(document)
    }

    /// `path` is named in errors, and the scenario's own paths are relative to it. It need not exist.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let root = Node::parse(text).map_err(|error| error.file(&path))?;
        if !matches!(root.value, Value::Map(_)) {
            let error = Error::new("the file contains no settings").file(&path).line(1);
            return Err(error.remedy("write `key: value` lines; `servesim init FILE` writes a scenario to start from"));
        }
        let first_files = inputs::named(&root, path.parent().unwrap_or(Path::new(""))).into();
        let mut document = Self { path, root, first_files, event_fleet: [0; 2] };
        document.note_event_fleet();
        Ok(document)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that the scenario's paths start from.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Applies `dotted.key=value`, where the value is YAML. `null` takes a setting away.
    pub fn set(&mut self, setting: &str) -> Result<()> {
        let parts = setting.split_once('=').filter(|(key, text)| !key.trim().is_empty() && !text.trim().is_empty());
        let Some((key, text)) = parts else {
            let error = Error::new(format!("the setting `{setting}` needs a key and a value"));
            return Err(error.remedy("write it as in cluster.replicas=8"));
        };
        self.assign(key.trim(), text)
    }

    /// A copy with one setting changed.
    pub fn with(&self, key: &str, value: impl Into<serde_json::Value>) -> Result<Self> {
        let mut changed = self.clone();
        changed.assign_json(key, value.into())?;
        Ok(changed)
    }

    fn assign_json(&mut self, key: &str, value: serde_json::Value) -> Result<()> {
        let origin = Origin::Setting(format!("{key}={value}").into());
        self.put(key, Node::from_json(value, &origin))
    }

    fn assign(&mut self, key: &str, yaml: &str) -> Result<()> {
        let setting = format!("{key}={yaml}");
        let malformed = |error: Error| {
            Error::new(format!("the setting `{setting}` cannot be read: {}", error.problem()))
                .remedy("check the value's brackets and quotes")
        };
        let mut value = Node::parse(yaml).map_err(malformed)?;
        value.set_origin(&Origin::Setting(setting.into()));
        self.put(key, value)
    }

    fn put(&mut self, key: &str, value: Node) -> Result<()> {
        let origin = value.origin.clone();
        *self.node_to_set(check_key_depth(key)?, &origin) = value;
        if numbers_replicas(key) {
            self.note_event_fleet();
        }
        Ok(())
    }

    pub(crate) fn event_fleet(&self) -> [u32; 2] {
        self.event_fleet
    }

    fn note_event_fleet(&mut self) {
        let count = |key| match self.root.nearest(key) {
            (node, true) => u32::deserialize(&node.value).ok(),
            _ => None,
        };
        self.event_fleet = [count("cluster.replicas").unwrap_or(1), count("cluster.prefill_replicas").unwrap_or(0)];
    }

    /// What is written at a dotted key.
    pub fn get(&self, key: &str) -> Option<serde_json::Value> {
        let (node, found) = self.root.nearest(key);
        found.then(|| node.value.to_json()).filter(|value| !value.is_null())
    }

    /// Everything that is written, with its paths as they are.
    pub fn to_json(&self) -> serde_json::Value {
        self.root.value.to_json()
    }

    /// Each variant's name, and the scenario with that variant's changes applied.
    pub fn variants(&self) -> Result<Vec<(String, Self)>> {
        let variant = |(name, changes): &(String, Node)| {
            let mut variant = self.clone();
            if !matches!(changes.value, Value::Map(_) | Value::Null) {
                let error = Error::new("a variant must be a mapping of the settings that it changes");
                return Err(self
                    .locate(error.key(format!("variants.{name}")).remedy("write it as in {cluster: {replicas: 4}}")));
            }
            check_depth(changes).map_err(|error| self.locate(error.key(format!("variants.{name}"))))?;
            if !changes.entries().is_empty() {
                variant.root.merge(changes);
            }
            if changes.entries().iter().any(|(key, _)| numbers_replicas(key)) {
                variant.note_event_fleet();
            }
            Ok((name.clone(), variant))
        };
        self.section("variants").iter().map(variant).collect()
    }

    /// Refuses an SLO limit without a value, and a faulty `search`. A command that replaces those sections would miss
    /// both.
    pub fn check(&self) -> Result<()> {
        let own = self.section("workloads").iter().map(|(name, own)| (format!("workloads.{name}.slo"), own));
        for (key, holder) in [("slo".to_owned(), &self.root)].into_iter().chain(own) {
            let (slo, true) = holder.nearest("slo") else { continue };
            if let Some(bound) = slo.first_blank() {
                let error = Error::new("this bound has no value").key(format!("{key}.{bound}"));
                return Err(self.locate(error.remedy("add a value, as in `ttft_p99: 2s`, or delete the key")));
            }
        }
        self.search().map(drop)
    }

    /// Checks every setting, and compiles the plan.
    pub fn resolve(&self) -> Result<Scenario> {
        self.check()?;
        Scenario::resolve(self).map_err(|error| self.locate(error))
    }

    /// Adds the file and line of the error's key, unless the error already names a file.
    pub fn locate(&self, error: Error) -> Error {
        if error.blamed_file().is_some() {
            return error;
        }
        let node = error.blamed_key().map_or(&self.root, |key| self.root.nearest(key).0);
        self.place(error, node)
    }

    fn place(&self, error: Error, node: &Node) -> Error {
        match &node.origin {
            Origin::Line(line) | Origin::Variant(line) => error.file(&self.path).line(*line),
            Origin::Setting(setting) => error.file(format!("{} with {setting}", self.path.display())),
        }
    }

    /// Reads the settings as they are written, checking only their names and types.
    pub fn spec(&self) -> Result<Spec> {
        Spec::read(&self.root.value).map_err(|error| self.locate(error))
    }

    /// The same for a file that is not a scenario.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.root.value).map_err(|error| self.locate(error.into_error()))
    }

    fn section(&self, key: &str) -> &[(String, Node)] {
        match self.root.nearest(key) {
            (node, true) => node.entries(),
            _ => &[],
        }
    }
}

/// Whether a dotted key writes the events, one of them, or the replica that one names.
fn numbers_replicas(key: &str) -> bool {
    let mut names = key.split('.');
    names.next().is_some_and(|first| same_name(first, "events"))
        && names.nth(1).is_none_or(|verb| same_name(verb, "fail") || same_name(verb, "recover"))
}

fn check_key_depth(key: &str) -> Result<&str> {
    if key.split('.').count() > DEEPEST_KEY {
        return Err(Error::new(format!("a dotted key has more than {DEEPEST_KEY} parts")).remedy("check the key"));
    }
    Ok(key)
}

fn check_depth(changes: &Node) -> Result<()> {
    changes.entries().iter().try_for_each(|(key, change)| check_key_depth(key).and_then(|_| check_depth(change)))
}
