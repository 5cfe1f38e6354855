//! The mapping that says what the columns of a CSV file hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::Field;

/// Which columns of a CSV file hold what, and how their values are spelled. What is left out is recognised from the
/// header, as it is without a mapping. `none` in place of a column's name leaves that column unread.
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
        ]
        .into_iter()
        .filter_map(|(field, name)| Some((field, name.as_deref()?)))
    }
}

/// The remedy of setting one key of the mapping. It offers all the `choices`, since a wrong one misreads the file.
pub(super) fn mapping(key: &str, choices: &str) -> String {
    format!(
        "set `columns: {{{key}: {choices}}}` in the workload, or give `inspect` the flag `--columns {key}={choices}`"
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TimeUnit {
    /// As a spreadsheet stores its dates.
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

/// What stands before a number's fraction. The other mark may group its thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}
