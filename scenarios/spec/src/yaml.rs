//! The YAML that is not a scenario: users' catalogs, manifests and flag files, and the configs that servesim writes.

use std::path::Path;

use serde_json::Value;
use servesim_sim::Result;
use servesim_sim::plan::Catalog;

/// The line at which a text stops being valid YAML, if that is known.
pub type Fault = Option<u64>;

pub fn read(text: &str) -> Result<Value, Fault> {
    serde_saphyr::from_str(text).map_err(line_of)
}

/// For a text with any number of documents.
pub fn read_all(text: &str) -> Result<Vec<Value>, Fault> {
    serde_saphyr::from_multiple(text).map_err(line_of)
}

pub fn write(value: &Value) -> String {
    serde_saphyr::to_string(value).expect("JSON is valid YAML")
}

/// [`Catalog::with_file`], whose reader is large, and is compiled in the crate that calls it.
pub fn read_catalog(path: &Path) -> Result<Catalog> {
    Catalog::with_file(path)
}

fn line_of(cause: serde_saphyr::Error) -> Fault {
    cause.location().map(|place| place.line())
}
