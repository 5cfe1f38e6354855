//! The mapping from a CSV file's columns, or a JSON file's keys, to fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_sim::{Error, Result};

use super::fields::Field;
use super::names::Name;
use super::paths::{Path, Role};

/// Which CSV column or dotted JSON path contains each field, and how values are written. Fields that are left out are
/// recognised by name. `none` in place of a name ignores that field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    /// The column of arrival times, as numbers or dates; `none` reads the lengths only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
    /// The column of prompt lengths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<String>,
    /// The column of output lengths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<String>,
    /// The column that names each row's conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The column of pauses after the session's previous turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<String>,
    /// The column of priorities; lower goes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<String>,
    /// The column of prompt block ids, such as `[0, 1, 2]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash_ids: Option<String>,
    /// The column of measured times to the first token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft: Option<String>,
    /// The column of measured times to the last token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub e2e: Option<String>,
    /// The column of prompt tokens that the real server found in its cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<String>,
    /// The column that names each row's model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The unit of timestamps that are numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_unit: Option<TimeUnit>,
    /// The unit of `delay`, `ttft` and `e2e`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_unit: Option<TimeUnit>,
    /// How to read a date such as 01/02/2024.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1.234 or 1,234.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal_mark: Option<DecimalMark>,
}

impl Columns {
    /// The fields for which the mapping names a column.
    pub(super) fn named(&self) -> impl Iterator<Item = (Field, &str)> {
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

    pub(super) fn of(&self, field: Field) -> Option<&str> {
        self.named().find(|(named, _)| *named == field).map(|(_, name)| name)
    }

    /// Whether the mapping overrides this built-in path, by naming its field or by using its name.
    pub(super) fn replaces(&self, path: &Path) -> bool {
        let Role::Is(field) = path.role else { return false };
        self.named().any(|(named, name)| named == field || Name::new(name).letters() == path.letters)
    }

    /// Refuses a key that changed nothing in how the file was read.
    pub(super) fn check_effect(&self, usage: Usage, reads: impl Fn(Field) -> bool) -> Result<()> {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TimeUnit {
    /// Days, as a spreadsheet stores its dates.
    #[serde(rename = "days")]
    Days,
    #[serde(rename = "s")]
    Seconds,
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "ns")]
    Nanoseconds,
}

/// The order of day, month and year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// The decimal mark. The other mark may separate thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}
