//! A `vllm serve` command as a scenario's settings, and a list of all that it says besides.
//!
//! Only the values of modelled flags are kept. Any other may be a secret, so of those only the name is.

use std::path::Path;

use serde_json::{Map, Value, json};
use servesim_scenarios::spec::EngineSpec;
use servesim_sim::{Error, Result, nearest};

use super::flags::{self, Flag, all_names, is_in, whole_number};
use super::names::{HARMLESS, UNMODELLED};
use super::shell::Invocation;
use crate::text::printable;

/// Variables that start so tune vLLM or a library beneath it, unless they hold one of the words after.
const TUNING_VARIABLES: [&str; 8] = ["VLLM_", "NCCL_", "CUDA_", "TORCH", "PYTORCH_", "OMP_", "FLASHINFER_", "LMCACHE_"];
const HARMLESS_VARIABLES: [&str; 8] =
    ["API_KEY", "LOGGING", "_PORT", "HOST_IP", "USAGE_STATS", "VISIBLE_DEVICES", "DEVICE_ORDER", "_DEBUG"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Import {
    pub(super) model: String,
    pub(super) engine: Map<String, Value>,
    pub(super) data_parallel_size: Option<u64>,
    pub(super) host_gib: Option<f64>,
    unmodelled: Vec<String>,
    unknown: Vec<String>,
    harmless: Vec<String>,
}

impl Import {
    /// A model's path and `--config` are relative to the current folder, as they are for vLLM.
    pub fn parse(command: &str) -> Result<Self> {
        let Invocation { environment, arguments } = Invocation::find(command)?;
        let mut import = Self::default();
        flags::parse(&arguments)?.iter().try_for_each(|flag| import.take(flag))?;
        if import.model.is_empty() {
            return Err(Error::new("the command names no model").remedy("put it straight after `vllm serve`"));
        }
        for name in environment {
            let tunes = TUNING_VARIABLES.iter().any(|start| name.starts_with(start))
                && !HARMLESS_VARIABLES.iter().any(|word| name.contains(word));
            list(if tunes { &mut import.unmodelled } else { &mut import.harmless }, name);
        }
        Ok(import)
    }

    /// What the scenario leaves out, in a sentence for each kind.
    pub fn remarks(&self) -> Vec<String> {
        let kinds = [
            ("NOT MODELLED, and may change performance", &self.unmodelled),
            ("Unknown to vLLM 0.33, and left out", &self.unknown),
            ("Left out, with no effect on performance", &self.harmless),
        ];
        let listed = kinds.into_iter().filter(|(_, names)| !names.is_empty());
        listed.map(|(kind, names)| printable(&format!("{kind}: {}", names.join(", ")))).collect()
    }

    fn take(&mut self, flag: &Flag) -> Result<()> {
        let spelling = flag.spelling.clone();
        let count = || {
            whole_number(flag.value()?)
                .ok_or_else(|| flag.misread("takes a whole number", "write one, as in 8192, 8k or 8K"))
        };
        let number = || {
            let number = flag.value()?.parse::<f64>().ok().filter(|number| number.is_finite());
            number.ok_or_else(|| flag.misread("takes a number", "write one, as in 0.9"))
        };
        match flag.name {
            "" => {
                let meant = nearest(spelling.trim_start_matches('-'), all_names());
                list(&mut self.unknown, spelling + &meant.map(|name| format!(" (--{name}?)")).unwrap_or_default());
            }
            name if is_in(HARMLESS, name) => list(&mut self.harmless, spelling),
            name if is_in(UNMODELLED, name) => list(&mut self.unmodelled, spelling),
            "model" => self.model = located(flag.value()?),
            "config" => return Err(flag.misread("is in a config file", "put the two files together")),
            "data-parallel-size" => self.data_parallel_size = Some(count()?),
            "kv-offloading-size" => self.host_gib = Some(number()?),
            // Both ask for the longest that fits, which is what a scenario gets by saying nothing.
            "max-model-len" if ["auto", "-1"].contains(&flag.value()?.to_lowercase().as_str()) => {
                self.engine.shift_remove("max_model_len");
            }
            "pipeline-parallel-size" if count()? > 1 => list(&mut self.unmodelled, format!("{spelling} {}", count()?)),
            "quantization" if flag.value()? == "None" => drop(self.engine.shift_remove("quantization")),
            "dtype" | "quantization" | "kv-cache-dtype" | "scheduling-policy" => self.choose(flag)?,
            "gpu-memory-utilization" | "device-memory-utilization" => {
                self.set("gpu-memory-utilization", json!(number()?))
            }
            "watermark" => self.set(flag.name, json!(number()?)),
            "enable-prefix-caching" | "enable-chunked-prefill" | "async-scheduling" | "scheduler-reserve-full-isl" => {
                if !flag.values.is_empty() {
                    let remedy = "turn it off with --no-; the model goes straight after `serve`";
                    return Err(flag.misread("takes no value", remedy));
                }
                self.set(flag.name, json!(flag.on));
            }
            name => self.set(name, json!(count()?)),
        }
        Ok(())
    }

    /// vLLM has choices that a scenario lacks.
    fn choose(&mut self, flag: &Flag) -> Result<()> {
        let (key, choice) = (flag.name.replace('-', "_"), flag.value()?);
        if serde_json::from_value::<EngineSpec>(json!({&key: choice})).is_ok() {
            self.set(flag.name, json!(choice));
        } else {
            self.engine.shift_remove(&key);
            list(&mut self.unmodelled, format!("{} {choice}", flag.spelling));
        }
        Ok(())
    }

    fn set(&mut self, flag: &str, value: Value) {
        self.engine.insert(flag.replace('-', "_"), value);
    }
}

fn list(names: &mut Vec<String>, name: String) {
    if !names.contains(&name) {
        names.push(name);
    }
}

/// A scenario's paths start from its own folder, which need not be the current one.
fn located(model: &str) -> String {
    Path::new(model).canonicalize().map_or(model.to_owned(), |path| path.display().to_string())
}
