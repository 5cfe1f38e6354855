//! What is compared: a scenario and its `variants`, the values of `--vary`, or several files.

use std::str::FromStr;
use std::sync::Arc;

use servesim_scenarios::{Document, Scenario};
use servesim_sim::{Error, Result};

/// What the scenario itself is called beside its variants.
const BASELINE: &str = "baseline";

/// At least two entrants, with different names. The first is the baseline.
pub struct Lineup {
    pub(super) varied: Vec<String>,
    pub(super) entrants: Vec<Entrant>,
}

pub(super) struct Entrant {
    pub name: String,
    pub label: String,
    pub scenario: Arc<Scenario>,
}

/// `key=a,b,c`. Each value is YAML, as it was typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vary {
    key: String,
    values: Vec<String>,
}

/// An entrant before it is checked. Its name and label have one part for each thing that varies.
#[derive(Clone)]
struct Unresolved {
    name: Vec<String>,
    label: Vec<String>,
    document: Document,
}

impl Lineup {
    pub const MOST: usize = 256;

    /// Every file with every combination of the values. One file with nothing to vary stands beside its `variants`.
    pub fn new(documents: Vec<Document>, varies: &[Vary]) -> Result<Self> {
        let mut unresolved = match (documents.as_slice(), varies) {
            ([document], []) => own_variants(document)?,
            ([document], _) => vec![Unresolved { name: Vec::new(), label: Vec::new(), document: document.clone() }],
            _ => documents.into_iter().map(Unresolved::of_file).collect(),
        };
        check_count(varies.iter().fold(unresolved.len(), |count, vary| count.saturating_mul(vary.values.len())))?;
        for (position, vary) in varies.iter().enumerate() {
            if varies[..position].iter().any(|earlier| earlier.key == vary.key) {
                return Err(Error::new(format!("`{}` is varied twice", vary.key)).remedy("give its values in one list"));
            }
            let combined =
                unresolved.iter().flat_map(|variant| vary.values.iter().map(|value| variant.with(&vary.key, value)));
            unresolved = combined.collect::<Result<_>>()?;
        }

        let mut entrants: Vec<Entrant> = Vec::new();
        for variant in unresolved {
            let (name, label) = (variant.name.join(", "), variant.label.join(", "));
            if entrants.iter().any(|entrant| entrant.name == name) {
                return Err(Error::new(format!("`{name}` is given twice")).remedy("give each file and value once"));
            }
            entrants.push(Entrant { name, label, scenario: Arc::new(variant.document.resolve()?) });
        }
        if entrants.len() < 2 {
            let remedy = "add `variants` to the scenario, name a second file, or try --vary cluster.replicas=2,4";
            let error =
                Error::new("there is nothing to compare this scenario with").file(entrants[0].scenario.document.path());
            return Err(error.remedy(remedy));
        }
        Ok(Self { varied: varies.iter().map(|vary| vary.key.clone()).collect(), entrants })
    }
}

fn check_count(count: usize) -> Result<()> {
    if count > Lineup::MOST {
        let error = Error::new(format!("there are more than {} variants", Lineup::MOST));
        return Err(error.remedy("keep fewer, or list the values under `search` and use `servesim sweep`"));
    }
    Ok(())
}

/// Each variant is a copy of the whole document, so they are counted before any is made.
pub(crate) fn variants_of(document: &Document) -> Result<Vec<(String, Document)>> {
    let count = document.get("variants").and_then(|all| Some(all.as_object()?.len())).unwrap_or(0);
    check_count(count).map_err(|error| document.locate(error.key("variants")))?;
    document.variants()
}

/// The scenario itself comes first, unless a variant called `baseline` takes its place.
fn own_variants(document: &Document) -> Result<Vec<Unresolved>> {
    let mut variants = variants_of(document)?;
    let baseline = match variants.iter().position(|(name, _)| name == BASELINE) {
        Some(position) => variants.remove(position),
        None => (BASELINE.to_owned(), document.clone()),
    };
    let variant = |(name, document): (String, _)| Unresolved { name: vec![name.clone()], label: vec![name], document };
    Ok([baseline].into_iter().chain(variants).map(variant).collect())
}

impl Unresolved {
    fn of_file(document: Document) -> Self {
        let name = vec![document.path().display().to_string()];
        Self { label: name.clone(), name, document }
    }

    fn with(&self, key: &str, value: &str) -> Result<Self> {
        let (mut variant, setting) = (self.clone(), format!("{key}={value}"));
        variant.document.set(&setting)?;
        variant.name.push(setting);
        variant.label.push(value.to_owned());
        Ok(variant)
    }
}

impl FromStr for Vary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = |problem: &str| Error::new(problem).remedy("write it as in cluster.replicas=2,4,8");
        let (key, list) = text
            .split_once('=')
            .filter(|(key, _)| !key.trim().is_empty())
            .ok_or_else(|| malformed("--vary needs a key and its values"))?;
        let values: Vec<_> = split(list).into_iter().map(|value| value.trim().to_owned()).collect();
        if values.iter().any(String::is_empty) {
            return Err(malformed("a value is empty; null stands for a setting's default"));
        }
        Ok(Self { key: key.trim().to_owned(), values })
    }
}

/// Cuts at the commas outside brackets and quotes. Each piece keeps its spelling, for it becomes a name.
fn split(list: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut previous) = (0_usize, None, ',');
    let mut is_cut = |character: char| {
        match (quote, character) {
            (Some(open), _) if character == open && (open, previous) != ('"', '\\') => quote = None,
            // As in YAML, a quote opens only where a value starts.
            (None, '"' | '\'') if ",:[{'".contains(previous) => quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if character != ' ' {
            previous = character;
        }
        character == ',' && depth == 0 && quote.is_none()
    };
    list.split(&mut is_cut).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_a_value_do_not_cut_it() {
        let values = |text: &str| text.parse::<Vary>().unwrap().values;
        assert_eq!(values("k=1, 2 ,3"), ["1", "2", "3"]);
        assert_eq!(values("k={a: {b: 1, c: [2, 3]}},[],x=y"), ["{a: {b: 1, c: [2, 3]}}", "[]", "x=y"]);
        assert_eq!(values(r#"k="a,]\",b", 'c'',d',it's,e"#), [r#""a,]\",b""#, "'c'',d'", "it's", "e"]);
    }

    #[test]
    fn a_missing_key_or_value_is_refused() {
        for text in ["k", "=1,2", "k=", "k=1,,2", "k=1,"] {
            assert!(text.parse::<Vary>().is_err(), "{text}");
        }
    }
}
