//! The YAML file of flags that vLLM and SGLang take with `--config`.

use std::path::Path;

use serde_json::{Map, Value};
use servesim_sim::{Error, Result, files};

use crate::spec::yaml;

const LIMIT_BYTES: u64 = 1 << 16;

pub fn read(path: &Path) -> Result<Map<String, Value>> {
    let line = match yaml::read(&files::read_text(path, LIMIT_BYTES)?) {
        Ok(Value::Object(flags)) => return Ok(flags),
        Ok(Value::Null) => return Ok(Map::new()),
        Ok(_) => Some(1),
        Err(line) => line,
    };
    let error = Error::new("the config file is not a YAML mapping of flags").file(path);
    let error = error.remedy("write `flag: value` lines, as in `tensor-parallel-size: 2`");
    Err(line.into_iter().fold(error, Error::line))
}

/// A YAML value as the text that a program gets for it on its command line.
pub fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
