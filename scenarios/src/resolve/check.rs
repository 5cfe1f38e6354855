//! The checks that many settings share. Each error names a dotted key.

use std::fmt::Display;
use std::ops::RangeInclusive;

use servesim_sim::{Error, ErrorKind, Result};

pub fn within<T: PartialOrd + Display + Copy>(key: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    let remedy = format!("use a value from {} to {}", range.start(), range.end());
    Err(Error::new(format!("{value} is out of range")).key(key).remedy(remedy))
}

/// The same for a setting that may be left out.
pub fn maybe_within<T: PartialOrd + Display + Copy>(
    key: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    value.map(|value| within(key, value, range)).transpose()
}

pub fn require(is_valid: bool, key: &str, problem: impl Into<String>, remedy: impl Into<String>) -> Result<()> {
    if is_valid { Ok(()) } else { Err(Error::new(problem).key(key).remedy(remedy)) }
}

/// Refuses the first setting under `prefix` whose flag is true. `reason` says why that setting has no effect.
pub fn unused(prefix: &str, settings: &[(&str, bool)], reason: &str) -> Result<()> {
    settings.iter().try_for_each(|(name, given)| {
        require(!given, &format!("{prefix}{name}"), format!("this setting has no effect {reason}"), "remove it")
            .map_err(|error| error.of_kind(ErrorKind::NoEffect))
    })
}
