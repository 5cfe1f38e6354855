//! A family says how a config.json spells its model's layers. The built-in ones are in `sim/data/families.yaml`.
//!
//! A config gives sizes, but only the modelling code says whether an MLP has a gate or what a missing key means. So a
//! `model_type` that no family lists is refused, not guessed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::formula::{Formula, Term};
use super::modules::Projection;
use crate::nearest;
use crate::plan::bounded::Name;

/// The family that every other descends from. It has a formula for every size, and so names the sizes that exist.
pub const ROOT: &str = "decoder";
const MAX_ANCESTORS: usize = 16;

/// As a catalog file writes it. What it leaves out comes from the family that it is `like`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FamilyEntry {
    /// Its `model_type`.
    pub name: Name,
    #[serde(default)]
    pub aliases: BTreeSet<Name>,
    #[serde(default)]
    like: Option<Name>,
    /// What a key means when the file does not have it.
    #[serde(default)]
    defaults: Map<String, Value>,
    /// Keys that the file must have, because the library's default is one model's figure.
    #[serde(default)]
    requires: Option<Vec<Name>>,
    /// Keys and `layer_types` that would give away another kind of layer, but mean nothing here.
    #[serde(default)]
    ignores: BTreeSet<Name>,
    #[serde(default)]
    sizes: BTreeMap<Name, Formula>,
    /// What comes before a layer's number in the checkpoint's names.
    #[serde(default)]
    layer_prefixes: Option<Vec<Name>>,
    /// What comes after it, for the first module of each matrix.
    #[serde(default)]
    modules: BTreeMap<Projection, Vec<Name>>,
}

/// An entry with its ancestors.
pub struct Family<'a> {
    pub name: &'a Name,
    /// The nearest first.
    line: Vec<&'a FamilyEntry>,
    sizes: BTreeMap<&'a str, &'a Term>,
}

impl FamilyEntry {
    pub fn model_types(&self) -> impl Iterator<Item = &Name> {
        [&self.name].into_iter().chain(&self.aliases)
    }

    /// For a built-in entry: gives up the names that a user's families take, but keeps its built-in parent.
    pub fn give_way(&mut self, is_taken: impl Fn(&Name) -> bool) {
        self.aliases.retain(|alias| !is_taken(alias));
        for name in [&mut self.name].into_iter().chain(&mut self.like).filter(|name| &***name != ROOT && is_taken(name))
        {
            *name = Name::new(format!("built-in {name}"));
        }
    }
}

impl<'a> Family<'a> {
    /// The language half of a multimodal model has `_text` after its family's name.
    pub fn of_type(all: &'a [FamilyEntry], model_type: &str) -> Option<Self> {
        let named = |wanted: &str| Self::first(all, |name| name.eq_ignore_ascii_case(wanted));
        named(model_type).or_else(|| named(model_type.strip_suffix("_text")?))
    }

    /// `Qwen3MoeForCausalLM` is of the family `qwen3_moe`.
    pub fn of_class(all: &'a [FamilyEntry], class: &str) -> Option<Self> {
        let stem = class.strip_suffix("ForCausalLM")?.replace('_', "");
        Self::first(all, |name| name.replace('_', "").eq_ignore_ascii_case(&stem))
    }

    fn first(all: &'a [FamilyEntry], test: impl Fn(&str) -> bool) -> Option<Self> {
        all.iter().find_map(|entry| {
            let name = entry.model_types().find(|name| &***name != ROOT && test(name))?;
            Some(Self { name, ..Self::of(all, entry).expect("a valid catalog's families have their ancestors") })
        })
    }

    /// The error's text includes its remedy.
    pub fn of(all: &'a [FamilyEntry], entry: &'a FamilyEntry) -> Result<Self, String> {
        let mut line = vec![entry];
        while let Some(child) = line.last().filter(|child| &*child.name != ROOT) {
            let wanted = child.like.as_deref().unwrap_or(ROOT);
            let parent = all.iter().find(|other| other.model_types().any(|name| &**name == wanted));
            line.push(parent.ok_or_else(|| format!("there is no family `{wanted}` for it to be `like`; define it"))?);
            if line.len() > MAX_ANCESTORS {
                return Err(format!("`like` leads in a circle, or over {MAX_ANCESTORS} deep; name a plainer family"));
            }
        }
        let formulas = line.iter().rev().flat_map(|entry| &entry.sizes);
        let sizes = formulas.map(|(name, formula)| (&**name, &formula.term)).collect();
        Ok(Self { name: &entry.name, line, sizes })
    }

    /// Every size that it sets or refers to must be one of the root's.
    pub fn check(&self) -> Result<(), String> {
        let root = &self.line[self.line.len() - 1].sizes;
        let known = || root.keys().map(|name| &**name);
        let is_unknown = |name: &str| !known().any(|other| other == name);
        for (name, formula) in &self.line[0].sizes {
            if is_unknown(name) {
                let guess = nearest(name, known()).map_or(String::new(), |near| format!("did you mean `{near}`? "));
                return Err(format!("there is no size `{name}`; {guess}docs/families.md lists them"));
            }
            if formula.term.any(&|term| matches!(term, Term::Size(other) if is_unknown(other))) {
                return Err(format!("`{name}` has a `$` before a name that is not a size; a config's keys have none"));
            }
        }
        Ok(())
    }

    pub fn formula(&self, size: &str) -> &'a Term {
        self.sizes[size]
    }

    pub fn default(&self, key: &str) -> Option<&'a Value> {
        self.line.iter().find_map(|entry| entry.defaults.get(key))
    }

    pub fn requires(&self) -> &'a [Name] {
        self.line.iter().find_map(|entry| entry.requires.as_deref()).unwrap_or_default()
    }

    pub fn ignores(&self, key: &str) -> bool {
        self.line.iter().flat_map(|entry| &entry.ignores).any(|name| &**name == key)
    }

    /// Whether `test` is true for any part of any of the family's formulas.
    pub fn uses(&self, test: impl Fn(&Term) -> bool) -> bool {
        self.sizes.values().any(|term| term.any(&test))
    }

    pub fn layer_prefixes(&self) -> &'a [Name] {
        self.line.iter().find_map(|entry| entry.layer_prefixes.as_deref()).unwrap_or_default()
    }

    pub fn modules(&self, projection: Projection) -> &'a [Name] {
        self.line.iter().find_map(|entry| entry.modules.get(&projection)).map_or(&[], Vec::as_slice)
    }
}
