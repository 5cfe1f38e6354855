//! The YAML file of flags that vLLM and SGLang take with `--config`.

use std::path::Path;

use serde_json::{Map, Value};
use servesim_sim::{Error, Result, files};

const LIMIT_BYTES: u64 = 1 << 16;

pub fn read(path: &Path) -> Result<Map<String, Value>> {
    serde_saphyr::from_str(&files::read_text(path, LIMIT_BYTES)?).map_err(|cause| {
        let error = Error::new("the config file is not a YAML mapping of flags").file(path);
        let error = error.remedy("write `flag: value` lines, as in `tensor-parallel-size: 2`");
        cause.location().into_iter().fold(error, |error, place| error.line(place.line()))
    })
}

/// A YAML value as the text that a program gets for it on its command line.
pub fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
