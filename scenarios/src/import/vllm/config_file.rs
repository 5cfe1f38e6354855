//! The flags that vLLM makes of a `--config` file.

use std::path::Path;

use serde_json::Value;
use servesim_sim::Result;

use super::flags::Flag;
use super::names::{SWITCHES, is_in};
use crate::import::flag_file::{self, word};

/// The flags, and the keys whose `false` vLLM drops.
///
/// vLLM keeps a `false` only if the parser that reads the file has a flag `--no-KEY`. The parser of `python -m` has
/// such flags. `vllm serve` reads the file in its top-level parser, which has none.
pub fn read(path: &Path, is_module: bool) -> Result<(Vec<Flag>, Vec<String>)> {
    let settings = flag_file::read(path)?;

    let (mut flags, mut dropped) = (Vec::new(), Vec::new());
    for (key, value) in settings {
        let flag = Flag::spelled(&format!("--{key}"));
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Bool(true) => flags.push(flag),
            Value::Bool(false) if is_module && is_in(SWITCHES, &key) => flags.push(Flag { on: false, ..flag }),
            Value::Bool(false) => dropped.push(key),
            Value::Array(items) => flags.push(Flag { values: items.iter().map(word).collect(), ..flag }),
            other => flags.push(Flag { values: vec![word(&other)], ..flag }),
        }
    }
    Ok((flags, dropped))
}
