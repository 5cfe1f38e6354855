//! The flags that vLLM makes of a `--config` file.

use std::path::Path;

use serde_json::Value;
use servesim_sim::Result;

use super::flags::Flag;
use super::names::{SWITCHES, is_in};
use crate::import::flag_file::{self, word};

/// The flags, and the keys whose `false` vLLM drops.
///
/// vLLM passes on a `false` only if the parser at hand has `--no-` and the key as written. The module's parser has.
/// That of `vllm serve` reads the file before it hands over to `serve`, and so has no such flag.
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
