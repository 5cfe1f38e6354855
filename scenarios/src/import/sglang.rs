//! What each flag of an `sglang serve` or `sglang.launch_server` command makes of an [`Import`], as of SGLang 1.0.1.

use std::path::Path;

use serde_json::{Value, json};
use servesim_sim::plan::Drafting;
use servesim_sim::{Error, Result};

use super::flag_file;
use super::server::{Import, TYPICAL_DRAFTER, list, located, typical_acceptance};
use crate::spec::{EngineSpec, SHARED, Syntax, human_readable_int};

const ACCEPTANCE: &str = "speculative_acceptance_length";

/// Other names for a flag, with underscores for dashes as everywhere here.
const ALIASES: [(&str, &str); 8] = [
    ("model", "model_path"),
    ("tensor_parallel_size", "tp_size"),
    ("data_parallel_size", "dp_size"),
    ("pipeline_parallel_size", "pp_size"),
    ("expert_parallel_size", "ep_size"),
    ("ep", "ep_size"),
    ("attention_data_parallel_size", "attn_dp_size"),
    ("speculative_draft_model", "speculative_draft_model_path"),
];
/// Flags that are read, but are not keys of `engine`.
const OTHERS: [&str; 5] = ["model_path", "config", "nnodes", "revision", "moe_a2a_backend"];

/// Addresses, credentials, logging, loading and the shape of answers. A `*` stands for any ending.
const HARMLESS: &str = "\
    admin_api_key api_key base_gpu_id bucket_* chat_template completion_template crash_dump_folder decode_log_interval
    default_chat_template_kwargs dist_init_addr dist_timeout download_dir enable_cache_report enable_metrics*
    enable_mfu_metrics enable_p2p_check enable_request_time_stats_logging enable_ssl_refresh export_metrics_*
    extra_metric_labels fastapi_root_path file_storage_path generation_tokens_buckets gpu_id_step grpc_port
    hf_chat_template_name host load_format log_* model_checksum model_loader_extra_config nccl_init_addr nccl_port
    node_rank otlp_* port prompt_tokens_buckets random_seed reasoning_parser sampling_defaults served_model_name
    show_time_cost skip_server_warmup sleep_on_idle soft_watchdog_timeout speculative_draft_load_format
    speculative_draft_model_revision ssl_* stream_response_default_include_usage tokenizer_metrics_* tokenizer_mode
    tokenizer_path tool_call_parser tool_server trust_remote_code trust_request_chat_template uvicorn_* warmups
    watchdog_timeout weight_loader_* weight_version";
/// The value of these flags may start with a dash, and must never be listed as if it were a flag.
const SECRETS: [&str; 3] = ["--api-key", "--admin-api-key", "--ssl-keyfile-password"];

struct Flag {
    /// As it was typed, without any value.
    spelling: String,
    values: Vec<String>,
}

impl Flag {
    /// The full name, for a flag that is read. SGLang accepts any prefix that only one flag has.
    fn name(&self) -> String {
        let given = self.spelling.trim_start_matches('-').replace('-', "_");
        let keys = EngineSpec::SGLANG_FLAGS.iter().map(|(key, _)| *key).filter(|key| *key != ACCEPTANCE);
        let own = keys.chain(SHARED).chain(OTHERS).map(|name| (name, name));
        let starting: Vec<_> = ALIASES.into_iter().chain(own).filter(|(name, _)| name.starts_with(&given)).collect();
        let main = |name| ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, main)| *main);
        let only = starting.first().filter(|(first, _)| starting.iter().all(|(other, _)| main(*other) == main(*first)));
        starting.iter().find(|(name, _)| *name == given).or(only).map_or(given.clone(), |(_, name)| (*name).to_owned())
    }

    /// The flag's one value. A shell variable after that value may expand to more flags, so it is not counted.
    fn value(&self) -> Result<&str> {
        match &self.values[..] {
            [value, ..] if value.contains('$') => {
                Err(self.error("contains a shell variable", "replace the variable with its value"))
            }
            [value, rest @ ..] if rest.iter().all(|word| word.contains('$')) => Ok(value),
            _ => Err(self.error("takes exactly one value", "check the words after the flag")),
        }
    }

    fn error(&self, problem: &str, remedy: &str) -> Error {
        Error::new(format!("`{}` {problem}", self.spelling)).remedy(remedy)
    }
}

impl Import {
    pub(super) fn of_sglang(arguments: &[String]) -> Result<Self> {
        let (mut import, own) = (Self::default(), group(arguments));
        import.set("kind", json!("sglang"));
        for config in own.iter().filter(|flag| flag.name() == "config") {
            let path = Path::new(config.value()?);
            import.config_files.push(path.into());
            read_config(path)?.iter().try_for_each(|flag| import.take_of_sglang(flag))?;
        }
        own.iter().filter(|flag| flag.name() != "config").try_for_each(|flag| import.take_of_sglang(flag))?;
        if import.model.is_empty() {
            return Err(Error::new("the command names no model").remedy("add `--model-path MODEL`"));
        }
        // Any backend for exchanging tokens gives each GPU whole experts.
        if own.iter().rfind(|flag| flag.name() == "moe_a2a_backend").is_some_and(|flag| flag.values != ["none"]) {
            import.engine.extend(import.engine.get("tp_size").map(|gpus| ("ep_size".to_owned(), gpus.clone())));
        }
        import.settle_drafts();
        Ok(import)
    }

    fn take_of_sglang(&mut self, flag: &Flag) -> Result<()> {
        let (name, spelling) = (flag.name(), flag.spelling.clone());
        let flags =
            EngineSpec::SGLANG_FLAGS.iter().chain(EngineSpec::FLAGS.iter().filter(|(key, _)| SHARED.contains(key)));
        let syntax =
            flags.filter(|(key, _)| *key != ACCEPTANCE).find(|(key, _)| *key == name).map(|(_, syntax)| *syntax);
        let is_switch = syntax == Some(Syntax::Switch);
        if flag.values.iter().skip(usize::from(!is_switch)).any(|word| word.contains('$')) {
            list(&mut self.unmodelled, format!("a shell variable after {spelling}"));
        }
        match (name.as_str(), syntax) {
            ("model_path", _) => self.model = located(flag.value()?),
            ("speculative_draft_model_path", _) => self.set(&name, json!(located(flag.value()?))),
            ("nnodes", _) => self.nodes = flag.values.first().and_then(|nodes| nodes.parse().ok()),
            ("revision", _) => {
                self.revision = flag.values.first().cloned();
                list(&mut self.harmless, spelling);
            }
            (_, Some(Syntax::Switch)) if flag.values.iter().all(|word| word.contains('$')) => {
                self.set(&name, json!(true))
            }
            (_, Some(Syntax::Switch)) => return Err(flag.error("takes no value", "remove the value")),
            (_, Some(Syntax::Count | Syntax::Number)) => {
                let text = flag.value()?;
                let number = human_readable_int(text).map(Value::from).or(text.parse().ok().map(Value::Number));
                self.set(&name, number.ok_or_else(|| flag.error("takes a number", "correct the value"))?);
            }
            (_, Some(_)) => {
                let choice = flag.value()?;
                let choice = if name == "speculative_algorithm" { choice.to_uppercase() } else { choice.to_owned() };
                if serde_json::from_value::<EngineSpec>(json!({&name: choice})).is_ok() {
                    self.set(&name, json!(choice));
                } else {
                    self.unset(&name);
                    list(&mut self.unmodelled, format!("{spelling} {choice}"));
                }
            }
            _ => {
                let names_it =
                    |known: &str| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start));
                let is_harmless = HARMLESS.split_whitespace().any(names_it);
                list(if is_harmless { &mut self.harmless } else { &mut self.unmodelled }, spelling);
            }
        }
        Ok(())
    }

    /// Keeps speculation only where it is a chain of drafts, and guesses its acceptance.
    fn settle_drafts(&mut self) {
        let count = |key: &str| self.engine.get(key).and_then(Value::as_u64);
        let (steps, branches) = (count("speculative_num_steps"), count("speculative_eagle_topk"));
        let has_own_drafter = self.engine.contains_key("speculative_draft_model_path");
        // For a Llama, SGLang's default is a tree.
        let is_tree =
            branches > Some(1) || (steps.is_none() && has_own_drafter && self.model.to_lowercase().contains("llama"));
        if is_tree || !self.engine.contains_key("speculative_algorithm") {
            self.unmodelled.extend(is_tree.then(|| "speculative decoding with a tree of drafts".into()));
            return self.engine.retain(|key, _| !key.starts_with("speculative_"));
        }
        let steps = steps.unwrap_or(3);
        let length = typical_acceptance(steps.min(Drafting::MOST_TOKENS.into()), TYPICAL_DRAFTER);
        // SGLang sets it for a chain, whatever it is told.
        self.unset("speculative_num_draft_tokens");
        self.set("speculative_num_steps", json!(steps));
        self.set(ACCEPTANCE, json!(length));
        self.notes.push(format!(
            "`{ACCEPTANCE}: {length}` is A GUESS, a typical value. The gain from speculative decoding depends on \
             it: replace it with the \"accept len\" from your server's log"
        ));
    }
}

/// `sglang serve` takes the model as its first word too.
fn group(arguments: &[String]) -> Vec<Flag> {
    let mut flags: Vec<Flag> = Vec::new();
    for word in arguments {
        let is_secret = flags.last().is_some_and(|last| SECRETS.contains(&&*last.spelling) && last.values.is_empty());
        match (flags.last_mut(), word.split_once(['=', ' '])) {
            (_, Some((spelling, value))) if word.starts_with("--") && !is_secret => {
                flags.push(Flag { spelling: spelling.into(), values: vec![value.into()] });
            }
            _ if word.starts_with("--") && !is_secret => {
                flags.push(Flag { spelling: word.clone(), values: Vec::new() })
            }
            (Some(last), _) => last.values.push(word.clone()),
            (None, _) => flags.push(Flag { spelling: "--model-path".into(), values: vec![word.clone()] }),
        }
    }
    flags
}

/// A switch that is false is left out, as SGLang leaves it.
fn read_config(path: &Path) -> Result<Vec<Flag>> {
    let settings = flag_file::read(path)?;
    let flags = settings.into_iter().filter_map(|(key, value)| {
        let values = match value {
            Value::Null | Value::Bool(false) => return None,
            Value::Bool(true) => Vec::new(),
            other => vec![flag_file::word(&other)],
        };
        Some(Flag { spelling: format!("--{key}"), values })
    });
    Ok(flags.collect())
}
