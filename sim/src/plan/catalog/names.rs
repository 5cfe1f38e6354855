//! Finds a GPU or a model by the name that people use for it.
//!
//! Case, punctuation, vendors and the suffixes of a fine-tune don't count. Anything else does: a name that only
//! comes close is suggested, never taken.

use std::collections::BTreeSet;

use super::entries::{Device, Model};
use crate::plan::bounded::Name;
use crate::{Error, Result, nearest};

/// Words that say nothing of size or speed.
const IGNORED: [&str; 10] = ["nvidia", "amd", "geforce", "instinct", "tesla", "meta", "instruct", "chat", "base", "hf"];

pub trait Named {
    const KIND: &str;

    fn names(&self) -> (&Name, &BTreeSet<Name>);

    /// Every name that it answers to, as `key` reduces them.
    fn keys(&self) -> BTreeSet<String> {
        let (name, aliases) = self.names();
        aliases.iter().chain([name]).map(|name| key(name)).collect()
    }
}

impl Named for Device {
    const KIND: &str = "GPU";

    fn names(&self) -> (&Name, &BTreeSet<Name>) {
        (&self.name, &self.aliases)
    }
}

impl Named for Model {
    const KIND: &str = "model";

    fn names(&self) -> (&Name, &BTreeSet<Name>) {
        (&self.name, &self.aliases)
    }
}

pub fn key(name: &str) -> String {
    name.to_lowercase().split(|c: char| !c.is_alphanumeric()).filter(|word| !IGNORED.contains(word)).collect()
}

/// `otherwise` says what to do about one that the catalog lacks.
pub fn find<'a, T: Named>(entries: &'a [T], name: &str, otherwise: &str) -> Result<&'a T> {
    let wanted = key(name);
    if let Some(entry) = entries.iter().find(|entry| entry.keys().contains(&wanted)) {
        return Ok(entry);
    }
    // A repository's name without its owner, where only one entry has it.
    let is_repository = |alias: &Name| alias.split_once('/').is_some_and(|(_, repository)| key(repository) == wanted);
    let mut owners = entries.iter().filter(|entry| entry.names().1.iter().any(is_repository));
    if let (Some(entry), None) = (owners.next(), owners.next()) {
        return Ok(entry);
    }
    let known: Vec<(String, &str)> =
        entries.iter().flat_map(|entry| entry.keys().into_iter().map(|key| (key, &**entry.names().0))).collect();
    let names_where = |test: &dyn Fn(&str) -> bool| -> Vec<&str> {
        let names: BTreeSet<&str> = known.iter().filter(|(key, _)| test(key)).map(|(_, name)| *name).collect();
        names.into_iter().collect()
    };
    let mut close = names_where(&|key| !wanted.is_empty() && key.starts_with(&wanted));
    if close.is_empty() {
        let nearest = nearest(&wanted, known.iter().map(|(key, _)| key.as_str()));
        close = names_where(&|key| Some(key) == nearest);
    }
    let question = if close.is_empty() { String::new() } else { format!("did you mean {}? ", close.join(" or ")) };
    let all = names_where(&|_| true).join(", ");
    Err(Error::new(format!("the catalog has no {} called `{name}`", T::KIND))
        .of_kind(crate::ErrorKind::UnknownName)
        .remedy(format!("{question}The catalog has {all}. For any other, {otherwise}")))
}
