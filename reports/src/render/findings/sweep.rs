//! The words that a sweep's tables share.

use super::run::coded_warnings;
use crate::Summary;

/// Blank if there is none.
pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The codes of a run's warnings, and whether it is near saturation.
pub fn cautions(run: &Summary) -> String {
    let mut codes: Vec<_> = coded_warnings(run).map(|(code, _)| code).collect();
    codes.dedup();
    codes.join(" ")
}
