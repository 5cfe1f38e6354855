//! The Hugging Face cache on this machine, found as `huggingface_hub` finds it. Nothing here uses a network.

use std::env;
use std::path::{Path, PathBuf};

use regex_lite::{Captures, Regex};

use crate::files;

const LONGEST_REFERENCE: u64 = 256;

/// Whether `word` is valid as one part of a repository's name, or as a revision. Such a word cannot escape a folder or
/// a URL.
pub fn is_plain(word: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=96).contains(&word.len()) && word.chars().all(is_allowed) && !word.starts_with(['.', '-'])
}

/// `owner--name`, if it has the form `owner/name`.
pub fn folder_name(repository: &str) -> Option<String> {
    let (owner, name) = repository.split_once('/')?;
    (is_plain(owner) && is_plain(name)).then(|| format!("{owner}--{name}"))
}

/// The config.json of a branch, a tag or a commit, if the cache has it.
pub fn config_file(repository: &str, revision: &str) -> Option<PathBuf> {
    let cache = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    let folder = cache.or_else(|| Some(home()?.join("hub")))?.join(format!("models--{}", folder_name(repository)?));
    let commit = files::read_text(&folder.join("refs").join(revision), LONGEST_REFERENCE);
    let commit = Some(commit.as_deref().map_or(revision, str::trim)).filter(|commit| is_plain(commit))?;
    Some(folder.join("snapshots").join(commit).join("config.json")).filter(|config| config.is_file())
}

/// Where `hf auth login` keeps its token.
pub fn token_file() -> Option<PathBuf> {
    variable("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))
}

fn home() -> Option<PathBuf> {
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// With `~` and other variables expanded.
fn variable(name: &str) -> Option<PathBuf> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    let inner = |found: &Captures| env::var(found[1].trim_matches(['{', '}'])).unwrap_or_else(|_| found[0].to_owned());
    let text = Regex::new(r"\$(\w+|\{\w+\})").expect("it is well formed").replace_all(&text, inner);
    let path = Path::new(&*text);
    path.strip_prefix("~").map_or_else(|_| Some(path.to_owned()), |rest| Some(env::home_dir()?.join(rest)))
}
