//! Turns a server's command into a scenario's settings, and lists the flags that the scenario leaves out.
//!
//! Only the values of modelled flags are kept. Any other value may be a secret, so only its flag's name is kept.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use servesim_sim::plan::{Catalog, EngineKind};
use servesim_sim::{Error, ErrorKind, Result};

use super::hub;
use super::shell::Invocation;
use crate::Pool;

/// A variable with one of these prefixes tunes the engine or its libraries, unless its name contains a harmless word.
const TUNING_VARIABLES: [&str; 10] =
    ["VLLM_", "SGLANG_", "SGL_", "NCCL_", "CUDA_", "TORCH", "PYTORCH_", "OMP_", "FLASHINFER_", "LMCACHE_"];
const HARMLESS_VARIABLES: [&str; 8] =
    ["API_KEY", "LOGGING", "_PORT", "HOST_IP", "USAGE_STATS", "VISIBLE_DEVICES", "DEVICE_ORDER", "_DEBUG"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Import {
    pub model: String,
    pub engine: Map<String, Value>,
    pub host_gib: Option<f64>,
    /// From vLLM's `--kv-transfer-config`.
    pub(super) offload_prompt_only: Option<bool>,
    /// Whether the command asks for the longest length that fits.
    pub(super) fits_length: bool,
    /// From vLLM's `--speculative-config` and the three flags that set its keys.
    pub(super) speculation: Map<String, Value>,
    /// The nodes of one replica.
    pub nodes: Option<u32>,
    pub(super) revision: Option<String>,
    /// Notes on what the scenario assumes beyond the command.
    pub(super) notes: Vec<String>,
    /// The reasons why vLLM would refuse the command.
    pub(super) refusals: Vec<String>,
    pub(super) unmodelled: Vec<String>,
    /// Unknown flags, each with the vLLM flag that may have been meant.
    pub(super) unknown: Vec<(String, Option<&'static str>)>,
    pub(super) ignored_by_vllm: Vec<String>,
    pub(super) harmless: Vec<String>,
    pub(super) config_files: Vec<PathBuf>,
}

impl Import {
    /// A model's path and `--config` are relative to the current folder, as they are for the server.
    pub fn parse(command: &str) -> Result<Self> {
        let invocation = Invocation::find(command)?;
        let mut import = match invocation.engine {
            EngineKind::Vllm => Self::of_vllm(&invocation)?,
            EngineKind::Sglang => Self::of_sglang(&invocation.arguments)?,
        };
        for name in invocation.environment {
            let tunes = TUNING_VARIABLES.iter().any(|start| name.starts_with(start))
                && !HARMLESS_VARIABLES.iter().any(|word| name.contains(word));
            list(if tunes { &mut import.unmodelled } else { &mut import.harmless }, name);
        }
        Ok(import)
    }

    pub fn kind(&self) -> EngineKind {
        if self.engine.contains_key("kind") { EngineKind::Sglang } else { EngineKind::Vllm }
    }

    /// Adds the remarks that depend on the model and the GPU.
    pub fn review(&mut self, pool: &Pool) {
        if self.kind() == EngineKind::Vllm {
            self.review_for_vllm(pool);
        }
        let filled = pool.plan.as_ref().map_or(1, |plan| plan.nodes());
        if let Some(nodes) = self.nodes.filter(|nodes| *nodes != filled) {
            list(&mut self.unmodelled, format!("--nnodes {nodes} (a replica is simulated on {filled})"));
        }
    }

    /// The files that the command may name. They need not exist.
    pub fn files(&self) -> Vec<PathBuf> {
        let model = Path::new(&self.model);
        [self.config_files.clone(), vec![model.to_owned(), model.join("config.json")]].concat()
    }

    /// Why vLLM would refuse the command, and what the scenario leaves out, in a sentence for each kind. They quote
    /// the command, so they may have control characters.
    pub fn remarks(&self) -> Vec<String> {
        let guess = |meant: &Option<&str>| meant.map(|name| format!(" (--{name}?)")).unwrap_or_default();
        let unknown = self.unknown.iter().map(|(spelling, meant)| format!("{spelling}{}", guess(meant))).collect();
        let kinds = [
            ("NOT MODELLED, and may change performance", &self.unmodelled),
            ("Unknown to vLLM 0.33, and left out", &unknown),
            ("Ignored by vLLM, and left out", &self.ignored_by_vllm),
            ("Left out, with no effect on performance", &self.harmless),
        ];
        let listed = kinds.into_iter().filter(|(_, names)| !names.is_empty());
        let refusals = self.refusals.iter().map(|reason| format!("vLLM 0.33 would refuse this command: {reason}"));
        let lists = listed.map(|(kind, names)| format!("{kind}: {}", names.join(", ")));
        refusals.chain(self.notes.iter().cloned()).chain(lists).collect()
    }

    /// For the scenario's `not_modelled`. A flag that vLLM 0.33 lacks may matter in the version that it was meant for.
    pub fn not_modelled(&self) -> Vec<String> {
        self.unmodelled.iter().chain(self.unknown.iter().map(|(spelling, _)| spelling)).cloned().collect()
    }

    pub fn offloads_answers(&self) -> bool {
        self.offload_prompt_only == Some(false) && self.host_gib.is_some()
    }

    /// Saves the config files of a repository that the catalog lacks in a folder within `beside`, and names that as the
    /// model. It may use the network. A failure is only a remark, since the scenario then says what is missing.
    pub fn fetch_model(&mut self, beside: &Path) {
        if beside.join(&self.model).exists() || !Catalog::builtin().lacks_repository(&self.model) {
            return;
        }
        let note = match hub::save(&self.model, self.revision.as_deref().unwrap_or("main"), beside) {
            Ok((folder, note)) => {
                self.model = folder;
                note
            }
            Err(error) => format!("The config files of {} were not fetched: {}", self.model, error.problem()),
        };
        self.notes.push(note);
    }

    /// Drops the flag that caused `error`, if the real engine accepts it although it has no use here. True if one was
    /// dropped.
    pub fn drop_flag(&mut self, error: &Error) -> bool {
        let Some(key) = error.blamed_key().and_then(|key| key.strip_prefix("engine.")) else { return false };
        let flag = format!("--{}", key.replace('_', "-"));
        let has_no_effect = error.kind() == ErrorKind::NoEffect;
        match key {
            _ if !self.engine.contains_key(key) => return false,
            "disable_hybrid_kv_cache_manager"
            | "gdn_prefill_backend"
            | "dp_sync_interval"
            | "swa_full_tokens_ratio"
            | "enable_dp_attention"
            | "max_mamba_cache_size"
            | "mamba_full_memory_ratio"
            | "mamba_ssm_dtype"
                if has_no_effect =>
            {
                self.notes.push(format!("{flag} is left out: {}", error.problem()));
            }
            "api_server_count" | "prefill_schedule_interval" | "enable_mixed_chunk" => list(&mut self.unmodelled, flag),
            _ => return false,
        }
        self.engine.shift_remove(key).is_some()
    }

    pub(super) fn set(&mut self, flag: &str, value: Value) {
        self.engine.insert(flag.replace('-', "_"), value);
    }

    pub(super) fn unset(&mut self, flag: &str) {
        self.engine.shift_remove(&flag.replace('-', "_"));
    }
}

pub(super) fn list<T: PartialEq>(names: &mut Vec<T>, name: T) {
    if !names.contains(&name) {
        names.push(name);
    }
}

/// A scenario's paths start from its own folder, which need not be the current one.
pub(super) fn located(model: &str) -> String {
    Path::new(model).canonicalize().map_or(model.to_owned(), |path| path.display().to_string())
}

/// The mean tokens from a step with `drafts` draft tokens, if each is accepted with `chance` once all before it are.
pub(super) fn typical_acceptance(drafts: u64, chance: f64) -> f64 {
    ((0..drafts).fold(1.0, |length, _| 1.0 + chance * length) * 10.0).round() / 10.0
}

/// A typical `chance` for a trained drafter. It is a round guess.
pub(super) const TYPICAL_DRAFTER: f64 = 0.7;
