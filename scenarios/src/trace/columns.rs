//! The mapping that says what the columns of a CSV file hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which columns of a CSV file hold what, and how their values are spelled. What is left out is recognised from the
/// header, as it is without a mapping.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TimeUnit {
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
