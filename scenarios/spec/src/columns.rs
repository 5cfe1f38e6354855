//! How a trace is to be read: `columns` and `where`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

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

/// For each field, the value or the list of values that a row must have to be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Filter(#[schemars(with = "BTreeMap<String, Value>")] pub BTreeMap<String, Vec<String>>);

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let misfit = || D::Error::custom("each field takes a value or a list of values; write it as in {model: chat}");
        let text = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(misfit()),
        };
        let entry = |(key, value): (String, Value)| match value {
            Value::Array(values) if !values.is_empty() => Ok((key, values.iter().map(text).collect::<Result<_, _>>()?)),
            value => Ok((key, vec![text(&value)?])),
        };
        BTreeMap::deserialize(deserializer)?.into_iter().map(entry).collect::<Result<_, _>>().map(Self)
    }
}
