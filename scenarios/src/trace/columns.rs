//! The mapping from a CSV file's columns, or a JSON file's keys, to fields.

use servesim_sim::{Error, Result};

use super::fields::Field;
use super::names::Name;
use super::paths::{Path, Role};
pub use crate::spec::{Columns, DateOrder, DecimalMark, TimeUnit};

/// What a user's [`Columns`] mean for the reader's fields.
pub(super) trait Mapping {
    /// The fields for which the mapping names a column.
    fn named(&self) -> impl Iterator<Item = (Field, &str)>;

    fn of(&self, field: Field) -> Option<&str> {
        self.named().find(|(named, _)| *named == field).map(|(_, name)| name)
    }

    /// Whether the mapping overrides this built-in path, by naming its field or by using its name.
    fn replaces(&self, path: &Path) -> bool {
        let Role::Is(field) = path.role else { return false };
        self.named().any(|(named, name)| named == field || Name::new(name).letters() == path.letters)
    }

    /// Refuses a key that changed nothing in how the file was read.
    fn check_effect(&self, usage: Usage, reads: impl Fn(Field) -> bool) -> Result<()>;
}

impl Mapping for Columns {
    fn named(&self) -> impl Iterator<Item = (Field, &str)> {
        [
            (Field::Timestamp, &self.timestamp),
            (Field::InputTokens, &self.input_tokens),
            (Field::OutputTokens, &self.output_tokens),
            (Field::Session, &self.session),
            (Field::Delay, &self.delay),
            (Field::Priority, &self.priority),
            (Field::HashIds, &self.hash_ids),
            (Field::Ttft, &self.ttft),
            (Field::E2e, &self.e2e),
            (Field::CachedTokens, &self.cached_tokens),
            (Field::Model, &self.model),
        ]
        .into_iter()
        .filter_map(|(field, name)| Some((field, name.as_deref()?)))
    }

    fn check_effect(&self, usage: Usage, reads: impl Fn(Field) -> bool) -> Result<()> {
        let (has_arrivals, dated) = (reads(Field::Timestamp), usage.dated);
        let lacks = |field, partner| self.of(field).is_some_and(|name| !is_none(name)) && !reads(partner);
        let keys = [
            (
                "time_unit",
                self.time_unit.is_some() && (!has_arrivals || dated == Some(true)),
                "no timestamp is a number",
            ),
            (
                "date_order",
                self.date_order.is_some() && (!has_arrivals || dated == Some(false)),
                "no timestamp is a date",
            ),
            (
                "duration_unit",
                self.duration_unit.is_some() && !usage.lacks_duration_unit,
                "no `delay`, `ttft` or `e2e` column is without a unit in its name",
            ),
            ("decimal_mark", self.decimal_mark.is_some() && usage.is_json, "JSON always uses a decimal point"),
            ("ttft", lacks(Field::Ttft, Field::E2e), "a measured request needs `e2e` too"),
            ("e2e", lacks(Field::E2e, Field::Ttft), "a measured request needs `ttft` too"),
        ];
        keys.into_iter().find(|(_, has_no_effect, _)| *has_no_effect).map_or(Ok(()), |(key, _, reason)| {
            Err(Error::new(format!("`{key}` under `columns` has no effect: {reason}")).remedy("remove this option"))
        })
    }
}

/// What a file has shown of its spelling.
pub(super) struct Usage {
    /// Whether the timestamps are dates, once one has been read.
    pub dated: Option<bool>,
    pub lacks_duration_unit: bool,
    pub is_json: bool,
}

pub(super) fn is_none(name: &str) -> bool {
    name.eq_ignore_ascii_case("none")
}

/// A remedy that says to set one key of the mapping. It lists all `choices`, because a wrong guess would misread the
/// file.
pub(super) fn mapping(key: &str, choices: &str) -> String {
    format!(
        "set `columns: {{{key}: {choices}}}` in the workload, or pass `--columns {key}={choices}` on the command line"
    )
}
