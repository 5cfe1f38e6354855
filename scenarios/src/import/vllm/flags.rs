//! One of vLLM's flags with its values, in the many spellings that its parser takes.

use serde_json::{Map, Value};
use servesim_sim::{Error, Result};

use super::names::{LISTS, ONE_WAY_SWITCHES, SHORT, SWITCHES, all_names, is_in};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    /// As it was typed, without any key or value.
    pub spelling: String,
    /// In full, without its dashes. Empty for a flag that vLLM lacks.
    pub name: &'static str,
    /// False if the spelling turns a switch off.
    pub on: bool,
    /// The path inside the flag's JSON, as in `--flag.outer.inner`.
    pub keys: Vec<String>,
    pub values: Vec<String>,
    /// The words after it that are neither its values nor the model.
    pub surplus: Vec<String>,
    /// Whether its value follows an `=`, after which it takes no other.
    pub is_joined: bool,
}

impl Flag {
    /// None if the argument is a value and not a flag. A negative number is a value.
    pub fn read(argument: &str) -> Option<Self> {
        if !argument.strip_prefix('-')?.starts_with(|c: char| c == '-' || c.is_ascii_alphabetic()) {
            return None;
        }
        let (spelling, value) =
            argument.split_once(['=', ' ']).map_or((argument, None), |(flag, value)| (flag, Some(value)));
        let value = value.or(spelling.strip_prefix("-O").filter(|level| !level.is_empty() && !level.starts_with('.')));
        let values = value.map(str::to_owned).into_iter().collect();
        Some(Self { values, is_joined: value.is_some(), ..Self::spelled(spelling) })
    }

    pub fn spelled(spelling: &str) -> Self {
        let mut parts = spelling.split('.').map(str::to_owned);
        let stem = parts.next().unwrap_or_default();
        let found = match stem.strip_prefix("--") {
            Some(long) => long_name(&long.replace('_', "-")),
            None if stem.starts_with("-O") => Some(("optimization-level", true)),
            None => SHORT.iter().find(|(short, _)| *short == &stem[1..]).map(|(_, long)| (*long, true)),
        };
        let (name, on) = found.unwrap_or(("", true));
        let (values, surplus) = Default::default();
        Self { spelling: stem, name, on, keys: parts.collect(), values, surplus, is_joined: false }
    }

    pub fn is_switch(&self) -> bool {
        is_in(SWITCHES, self.name) || is_in(ONE_WAY_SWITCHES, self.name)
    }

    /// Whether the next word is one of this flag's values. An unknown flag takes all words up to the next flag.
    pub fn takes_more(&self) -> bool {
        let takes_several = self.name.is_empty() || is_in(LISTS, self.name);
        !self.is_joined && !self.is_switch() && (takes_several || self.values.is_empty())
    }

    /// Whether a word follows that belongs to no flag. A shell variable does not count, since it may expand to flags.
    pub fn has_stray_word(&self) -> bool {
        self.surplus.iter().any(|word| !word.contains('$'))
    }

    /// The one value that it takes.
    pub fn value(&self) -> Result<&str> {
        match &self.values[..] {
            [value] if value.contains('$') => {
                Err(self.error("contains a shell variable", "replace the variable with its value"))
            }
            [value] if !self.has_stray_word() => Ok(value),
            _ => Err(self.refused("takes exactly one value", "check the words after the flag")),
        }
    }

    /// Its value, if that is a JSON object.
    pub fn object(&self) -> Option<Map<String, Value>> {
        serde_json::from_str(self.values.first()?).ok()
    }

    pub fn error(&self, problem: &str, remedy: &str) -> Error {
        Error::new(format!("`{}` {problem}", self.spelling)).remedy(remedy)
    }

    pub fn refused(&self, problem: &str, remedy: &str) -> Error {
        self.error(&format!("{problem}, so vLLM would refuse this command"), remedy)
    }
}

/// vLLM accepts any prefix that only one spelling has.
fn long_name(given: &str) -> Option<(&'static str, bool)> {
    let starting: Vec<_> = long_spellings().filter(|(spelling, ..)| spelling.starts_with(given)).collect();
    let exact = starting.iter().find(|(spelling, ..)| spelling == given);
    exact.or(starting.first().filter(|_| starting.len() == 1)).map(|(_, name, on)| (*name, *on))
}

/// Every spelling, with its flag and whether it turns the flag on. A switch is turned off by `no-`, or by swapping
/// `enable-` and `disable-`.
fn long_spellings() -> impl Iterator<Item = (String, &'static str, bool)> {
    let opposites = SWITCHES.split_whitespace().flat_map(|name| {
        let pairs = [("", "no-"), ("enable-", "disable-"), ("disable-", "enable-")].into_iter();
        pairs.filter_map(move |(own, other)| Some((format!("{other}{}", name.strip_prefix(own)?), name, false)))
    });
    all_names().map(|name| (name.to_owned(), name, true)).chain(opposites)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_finds_its_flag() {
        let spellings = [
            ("-tp", "tensor-parallel-size", true),
            ("--tensor_parallel", "tensor-parallel-size", true),
            ("--kv-cache-memory", "kv-cache-memory-bytes", true),
            ("--no-enable-prefix-caching", "enable-prefix-caching", false),
            ("--no-enable-prefix", "enable-prefix-caching", false),
            ("--disable-prefix-caching", "enable-prefix-caching", false),
            ("--disable-log-requests", "enable-log-requests", false),
            ("-cc.mode", "compilation-config", true),
            ("-O3", "optimization-level", true),
            ("--max-num", "", true),
            ("--no-port", "", true),
            ("--no-headless", "", true),
        ];
        for (spelling, name, on) in spellings {
            let flag = Flag::spelled(spelling);
            assert_eq!((flag.name, flag.on), (name, on), "{spelling}");
        }
    }

    #[test]
    fn every_list_holds_only_known_flags() {
        let listed = [SWITCHES, ONE_WAY_SWITCHES, LISTS].into_iter().flat_map(str::split_whitespace);
        for name in listed.chain(SHORT.map(|(_, long)| long)) {
            assert_eq!(all_names().filter(|known| *known == name).count(), 1, "{name}");
        }
    }
}
