//! vLLM's arguments as flags with their values, in the many spellings that its parser takes.

use std::path::Path;

use serde_json::Value;
use servesim_sim::{Error, Result, files};

use super::names::{HARMLESS, MODELLED, SHORT, UNMODELLED};

const CONFIG_LIMIT: u64 = 1 << 16;
const SECRETS: [&str; 2] = ["api-key", "hf-token"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    /// As it was typed, without any value.
    pub spelling: String,
    /// In full, without its dashes. Empty for a flag that vLLM lacks.
    pub name: &'static str,
    /// False if the spelling turns a switch off.
    pub on: bool,
    pub values: Vec<String>,
}

pub fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

pub fn all_names() -> impl Iterator<Item = &'static str> {
    [MODELLED, HARMLESS, UNMODELLED].into_iter().flat_map(str::split_whitespace)
}

/// In the order that they take effect: the config file's, then the command's own. The model becomes `--model`.
pub fn parse(arguments: &[String]) -> Result<Vec<Flag>> {
    let mut flags: Vec<Flag> = Vec::new();
    for argument in arguments {
        match (Flag::read(argument), flags.last_mut()) {
            // A key may start with a dash, and must not be listed as an unknown flag.
            (Some(Flag { name: "", .. }), Some(last)) if SECRETS.contains(&last.name) && last.values.is_empty() => {
                last.values.push(argument.clone());
            }
            (Some(flag), _) => flags.push(flag),
            (None, Some(last)) => last.values.push(argument.clone()),
            (None, None) => flags.push(Flag { values: vec![argument.clone()], ..Flag::spelled("--model") }),
        }
    }
    let (configs, own): (Vec<_>, Vec<_>) = flags.into_iter().partition(|flag| flag.name == "config");
    let from_files = configs.iter().map(|config| read_config(Path::new(config.value()?)));
    Ok(from_files.collect::<Result<Vec<_>>>()?.into_iter().flatten().chain(own).collect())
}

impl Flag {
    /// None for a value, which a negative number is too.
    fn read(argument: &str) -> Option<Self> {
        if !argument.strip_prefix('-')?.starts_with(|c: char| c == '-' || c.is_ascii_alphabetic()) {
            return None;
        }
        let (spelling, value) =
            argument.split_once(['=', ' ']).map_or((argument, None), |(flag, value)| (flag, Some(value)));
        Some(Self { values: value.map(str::to_owned).into_iter().collect(), ..Self::spelled(spelling) })
    }

    fn spelled(spelling: &str) -> Self {
        // After a dot comes a key inside the flag's JSON.
        let stem = spelling.split('.').next().unwrap_or(spelling);
        let found = match stem.strip_prefix("--") {
            Some(long) => long_name(&long.replace('_', "-")),
            None if stem.starts_with("-O") => Some(("optimization-level", true)),
            None => SHORT.iter().find(|(short, _)| *short == &stem[1..]).map(|(_, long)| (*long, true)),
        };
        let (name, on) = found.unwrap_or(("", true));
        Self { spelling: stem.to_owned(), name, on, values: Vec::new() }
    }

    /// The one value that it takes.
    pub fn value(&self) -> Result<&str> {
        match &self.values[..] {
            [value] if value.contains('$') => {
                Err(self.misread("holds a shell variable", "write its value in its place"))
            }
            [value] if self.on => Ok(value),
            _ => {
                Err(self
                    .misread("takes exactly one value", "check what follows it; the model goes straight after `serve`"))
            }
        }
    }

    pub fn misread(&self, problem: &str, remedy: &str) -> Error {
        Error::new(format!("`{}` {problem}", self.spelling)).remedy(remedy)
    }
}

/// vLLM pairs `--enable-x` with `--disable-x`, negates with `--no-`, and takes any start that only one flag has.
fn long_name(given: &str) -> Option<(&'static str, bool)> {
    let exact = |wanted: &str| all_names().find(|name| *name == wanted);
    let opposite = [("no-", ""), ("disable-", "enable-"), ("enable-", "disable-")]
        .into_iter()
        .find_map(|(prefix, instead)| exact(&format!("{instead}{}", given.strip_prefix(prefix)?)));
    let shortened = || match all_names().filter(|name| name.starts_with(given)).collect::<Vec<_>>()[..] {
        [only] => Some((only, true)),
        _ => None,
    };
    exact(given).map(|name| (name, true)).or(opposite.map(|name| (name, false))).or_else(shortened)
}

fn read_config(path: &Path) -> Result<Vec<Flag>> {
    let settings: serde_json::Map<String, Value> = serde_saphyr::from_str(&files::read_text(path, CONFIG_LIMIT)?)
        .map_err(|cause| {
            let error = Error::new("it is not a YAML mapping of vLLM's flags").file(path);
            let error = error.remedy("write `flag: value` lines, as in `tensor-parallel-size: 2`");
            cause.location().into_iter().fold(error, |error, place| error.line(place.line()))
        })?;
    let flag = |(key, value): (String, Value)| {
        let flag = Flag::spelled(&format!("--{key}"));
        match value {
            Value::Null => None,
            // vLLM passes on a `false` only if it can put `no-` before the key.
            Value::Bool(false) if key.starts_with("no-") => None,
            Value::Bool(on) => Some(Flag { on: on == flag.on, ..flag }),
            Value::String(text) => Some(Flag { values: vec![text], ..flag }),
            other => Some(Flag { values: vec![other.to_string()], ..flag }),
        }
    };
    Ok(settings.into_iter().filter_map(flag).collect())
}

/// A whole number, where `32k` is 32,000 and `32K` is 32,768. Only the lower case takes a fraction.
pub fn whole_number(text: &str) -> Option<u64> {
    let power = |units: &str| text.chars().last().and_then(|last| units.find(last)).map(|place| place as u32 + 1);
    let digits = || &text[..text.len() - 1];
    match (power("kmgt"), power("KMGT")) {
        (Some(power), _) => {
            let number = digits().parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0)?;
            Some((number * 1000u64.pow(power) as f64) as u64)
        }
        (_, Some(power)) => digits().parse::<u64>().ok()?.checked_mul(1024u64.pow(power)),
        _ => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_vllm_reads_them() {
        let read = ["8192", "32k", "32K", "25.6k", "1M", "1.5K", "k", "-1"].map(whole_number);
        assert_eq!(read, [Some(8192), Some(32_000), Some(32_768), Some(25_600), Some(1 << 20), None, None, None]);
    }

    #[test]
    fn every_spelling_finds_its_flag() {
        let spellings = [
            ("-tp", "tensor-parallel-size", true),
            ("--tensor_parallel", "tensor-parallel-size", true),
            ("--no-enable-prefix-caching", "enable-prefix-caching", false),
            ("--disable-prefix-caching", "enable-prefix-caching", false),
            ("--disable-log-requests", "enable-log-requests", false),
            ("-cc.mode", "compilation-config", true),
            ("-O3", "optimization-level", true),
            ("--max-num", "", true),
        ];
        for (spelling, name, on) in spellings {
            let flag = Flag::spelled(spelling);
            assert_eq!((flag.name, flag.on), (name, on), "{spelling}");
        }
        assert!(SHORT.iter().all(|(_, long)| all_names().any(|name| name == *long)));
    }
}
