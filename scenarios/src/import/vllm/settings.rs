//! What each flag of a `vllm serve` command makes of an [`Import`].

use serde_json::{Value, json};
use servesim_sim::{Error, Result, nearest};

use super::arguments::Arguments;
use super::flags::Flag;
use super::names::{HARMLESS, all_names, engine_syntax, is_in};
use super::{refusals, speculation};
use crate::Pool;
use crate::import::server::{Import, list, located};
use crate::import::shell::Invocation;
use crate::spec::{EngineSpec, Syntax, human_readable_int};

impl Import {
    pub(in crate::import) fn of_vllm(invocation: &Invocation) -> Result<Self> {
        let Arguments { flags, ignored, refusals, config_files } = Arguments::parse(invocation)?;
        let mut import = Self { refusals, config_files, ignored_by_vllm: ignored, ..Self::default() };
        flags.iter().try_for_each(|flag| import.take(flag))?;
        if import.model.is_empty() {
            let remedy = "put the model straight after `vllm serve`, or in a file given as `--config FILE` (with \
                a space, not `=`)";
            return Err(Error::new("the command names no model").remedy(remedy));
        }
        import.speculate();
        // vLLM gives each rank a host cache of this size.
        let ranks = import.engine.get("data_parallel_size").and_then(Value::as_f64).unwrap_or(1.0);
        import.host_gib = import.host_gib.map(|size| size * ranks);
        refusals::of_flags(&flags).into_iter().for_each(|reason| list(&mut import.refusals, reason));
        Ok(import)
    }

    /// Adds the refusals that depend on the model and the GPU.
    pub(in crate::import) fn review_for_vllm(&mut self, pool: &Pool) {
        let too_long = refusals::of_length(pool, self.unmodelled.is_empty()).filter(|_| !self.fits_length);
        let reasons = too_long.into_iter().chain(refusals::of_deployment(pool));
        reasons.for_each(|reason| list(&mut self.refusals, reason));
    }

    fn take(&mut self, flag: &Flag) -> Result<()> {
        let spelling = flag.spelling.clone();
        let count = || {
            human_readable_int(flag.value()?)
                .ok_or_else(|| flag.refused("takes a whole number", "write it as in 8192, 8k or 8K"))
        };
        let number = || {
            let number = flag.value()?.parse::<f64>().ok().filter(|number| number.is_finite());
            number.ok_or_else(|| flag.refused("takes a number", "write it as in 0.9"))
        };
        if flag.surplus.iter().any(|word| word.contains('$')) {
            list(&mut self.unmodelled, format!("a shell variable after {spelling}"));
        }
        match flag.name {
            "" => {
                let meant = nearest(spelling.trim_start_matches('-'), all_names());
                list(&mut self.unknown, (spelling, meant));
            }
            "override-generation-config" => self.cap_answers(flag),
            "kv-transfer-config" => self.connect(flag),
            // A folder's generation_config.json may cap answers.
            "generation-config" if flag.values == ["auto"] || flag.values == ["vllm"] => {
                list(&mut self.harmless, spelling)
            }
            "generation-config" => list(&mut self.unmodelled, spelling),
            "model" => self.model = located(flag.value()?),
            "config" => return Err(flag.error("cannot be used inside a config file", "merge the two files")),
            "speculative-config" => match flag.object() {
                Some(config) => self.speculation.extend(config),
                None if flag.values == ["None"] => {}
                None => list(&mut self.unmodelled, spelling),
            },
            "spec-method" => self.speculation.extend([("method".into(), flag.value()?.into())]),
            "spec-model" => self.speculation.extend([("model".into(), flag.value()?.into())]),
            "spec-tokens" => self.speculation.extend([("num_speculative_tokens".into(), count()?.into())]),
            "all2all-backend" if flag.values == ["allgather_reducescatter"] => list(&mut self.harmless, spelling),
            "nnodes" => self.nodes = flag.values.first().and_then(|nodes| nodes.parse().ok()),
            "revision" => {
                self.revision = flag.values.first().cloned();
                list(&mut self.harmless, spelling);
            }
            "kv-offloading-size" if flag.value()? == "None" => self.host_gib = None,
            "kv-offloading-size" => self.host_gib = Some(number()?).filter(|size| *size != 0.0),
            // Both ask for the longest that fits, which is what a scenario gets by saying nothing.
            "max-model-len" if ["auto", "-1"].contains(&flag.value()?.to_lowercase().as_str()) => {
                self.fits_length = true;
                self.unset(flag.name);
            }
            "quantization" | "num-gpu-blocks-override" | "kv-cache-memory-bytes" if flag.value()? == "None" => {
                self.unset(flag.name)
            }
            // `None` means one block, whose size depends on the model.
            "prefix-cache-retention-interval" if flag.value()? == "None" => {
                self.unset(flag.name);
                list(&mut self.unmodelled, format!("{spelling} None"));
            }
            "device-memory-utilization" => self.set("gpu-memory-utilization", json!(number()?)),
            name => match engine_syntax(name) {
                Some(Syntax::Count) => self.set(name, json!(count()?)),
                Some(Syntax::Number) => self.set(name, json!(number()?)),
                Some(Syntax::Choice) => self.choose(flag)?,
                Some(Syntax::Switch) if !flag.values.is_empty() || flag.has_stray_word() => {
                    return Err(flag.refused(
                        "takes no value",
                        "remove the value. To turn the flag off, start its name with --no-",
                    ));
                }
                Some(Syntax::Switch) => self.set(name, json!(flag.on)),
                None if is_in(HARMLESS, name) => list(&mut self.harmless, spelling),
                // An object is modelled only through an arm above, which picks the keys that matter.
                Some(Syntax::Object) | None => list(&mut self.unmodelled, spelling),
            },
        }
        Ok(())
    }

    fn speculate(&mut self) {
        if self.speculation.is_empty() {
            return;
        }
        let reading = speculation::read(std::mem::take(&mut self.speculation), &self.model, located);
        self.engine.extend(reading.config.map(|config| ("speculative_config".to_owned(), config)));
        self.unmodelled.extend(reading.unmodelled);
        self.harmless.extend(reading.harmless);
        self.notes.extend(reading.note);
    }

    /// vLLM has choices that a scenario lacks.
    fn choose(&mut self, flag: &Flag) -> Result<()> {
        let (key, choice) = (flag.name.replace('-', "_"), flag.value()?);
        if serde_json::from_value::<EngineSpec>(json!({&key: choice})).is_ok() {
            self.set(flag.name, json!(choice));
        } else {
            self.unset(flag.name);
            list(&mut self.unmodelled, format!("{} {choice}", flag.spelling));
        }
        Ok(())
    }

    /// Of the sampling parameters, only `max_new_tokens` changes the load.
    fn cap_answers(&mut self, flag: &Flag) {
        self.unset(flag.name);
        match flag.object().as_ref().map(|config| config.get("max_new_tokens").unwrap_or(&Value::Null)) {
            Some(Value::Null) => list(&mut self.harmless, flag.spelling.clone()),
            Some(cap) if cap.is_u64() => self.set(flag.name, json!({"max_new_tokens": cap})),
            _ => list(&mut self.unmodelled, flag.spelling.clone()),
        }
    }

    /// Of all that a connector can be told, a scenario has only `offload_prompt_only`.
    fn connect(&mut self, flag: &Flag) {
        let config = flag.object().map_or(Value::Null, Value::Object);
        self.offload_prompt_only = config["kv_connector_extra_config"]["offload_prompt_only"].as_bool();
        if config != json!({"kv_connector_extra_config": {"offload_prompt_only": self.offload_prompt_only}}) {
            list(&mut self.unmodelled, flag.spelling.clone());
        }
    }
}
