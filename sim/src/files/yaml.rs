//! Reads YAML under size limits. Errors are reworded, because the parser's own messages name its options and Rust
//! types.

use serde::de::DeserializeOwned;
use serde_saphyr::Error as Fault;
use serde_saphyr::budget::BudgetBreach;

use super::wording::{misfit, unknown};
use crate::{Error, ErrorKind, Result};

const SYNTAX: &str = "indent with spaces, close brackets and quotes, and quote text that has `: ` or `#` in it";

/// `most_values` counts keys too, and an anchor's values again for each alias. Errors have a line and no file.
pub fn parse<T: DeserializeOwned>(text: &str, most_values: usize) -> Result<T> {
    // Many aliases of one anchor are ordinary. It is the size after expansion that shows an alias bomb.
    let budget = serde_saphyr::budget! {
        max_nodes: most_values,
        max_events: 2 * most_values,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { budget: budget }).map_err(|fault| {
        let line = fault.location().map(|place| place.line());
        line.into_iter().fold(explain(fault.original_error()), Error::line)
    })
}

fn explain(fault: &Fault) -> Error {
    let say = |problem: &str, remedy: &str| Error::new(problem).remedy(remedy);
    let too_deep = || say("the YAML is nested too deeply", "check the brackets and the indentation");
    match fault {
        Fault::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Fault::ExternalMessage { msg, .. } if msg.contains("recursion limit") => too_deep(),
        Fault::Budget { breach: BudgetBreach::Documents { .. }, .. } | Fault::MultipleDocuments { .. } => {
            say("the file contains more than one YAML document", "keep one, and delete the `---` after it")
        }
        Fault::Budget { .. }
        | Fault::AliasReplayLimitExceeded { .. }
        | Fault::AliasExpansionLimitExceeded { .. }
        | Fault::AliasReplayStackDepthExceeded { .. } => say(
            "the YAML is too large once its aliases are expanded",
            "use fewer values, and fewer aliases within anchors",
        ),
        Fault::DuplicateMappingKey { key, .. } => {
            say(&format!("the key `{}` is given twice", key.as_deref().unwrap_or("?")), "give each key once")
        }
        Fault::UnknownAnchor { .. } => say("this alias has no anchor", "write `&name` before the first `*name`"),
        Fault::RecursiveReferencesRequireWeakTypes { .. } => {
            say("this alias is inside its own anchor", "move the alias out of the anchor")
        }
        Fault::MergeValueNotMapOrSeqOfMaps { .. } => {
            say("`<<` takes a mapping, or a list of mappings", "write it as in `<<: *name`")
        }
        Fault::NonFiniteFloat { value, .. } => say(&format!("`{value}` is not finite"), "write a finite number"),
        Fault::FloatUnderflow { value, .. } => say(&format!("`{value}` is too small"), "write 0, or a larger number"),
        Fault::NullIntoString { .. } => {
            say("a key or a text value is blank", "fill it in. If you mean the word `null`, put it in quotes")
        }
        Fault::UnsupportedTag { .. }
        | Fault::RoboticsTagDisabled { .. }
        | Fault::TaggedStructFieldName { .. }
        | Fault::TaggedEnumMismatch { .. }
        | Fault::TaggedScalarCannotDeserializeIntoString { .. }
        | Fault::InvalidBinaryBase64 { .. }
        | Fault::BinaryNotUtf8 { .. } => say("this value does not fit its `!` tag", "leave the tag out"),
        Fault::SerdeUnknownField { field, expected, .. } => {
            unknown("key", field, expected).of_kind(ErrorKind::UnknownKey)
        }
        Fault::SerdeUnknownVariant { variant, expected, .. } => unknown("choice", variant, expected),
        Fault::SerdeMissingField { field, .. } => say(&format!("`{field}` is missing"), "add this key"),
        Fault::SerdeInvalidType { unexpected, .. } if unexpected.ends_with("128") => {
            say("this number has too many digits", "write a smaller one, or put it in quotes if it is a name")
        }
        Fault::SerdeInvalidType { unexpected, expected, .. }
        | Fault::SerdeInvalidValue { unexpected, expected, .. } => misfit(unexpected, expected),
        Fault::SerdeInvalidLength { len, expected, .. } => misfit(&format!("a list of {len}"), expected),
        Fault::InvalidScalar { ty: expected, .. } | Fault::Unexpected { expected, .. } => {
            misfit("this value", expected)
        }
        // From servesim's own types. What follows a semicolon is the remedy.
        Fault::Message { msg, .. } => {
            let (problem, remedy) = msg.rsplit_once("; ").unwrap_or((msg, "correct this value"));
            say(problem, remedy)
        }
        // From the scanner, which speaks only of YAML.
        Fault::ExternalMessage { msg, .. } => say(&format!("not valid YAML: {msg}"), SYNTAX),
        Fault::Eof { .. } => say("the YAML ends too early", SYNTAX),
        _ => say("this value is not valid here", SYNTAX),
    }
}
