//! SGLang's enumerated flags, and the settings that an SGLang engine runs with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_sim::plan::{DraftMethod, EngineKind, Parallelism};

use super::{EngineSettings, EngineSpec, Fitted, SpeculativeConfig};

/// The order of the queue. SGLang's other policies are not modelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SchedulePolicy {
    #[default]
    Fcfs,
    /// The longest prefix match first.
    Lpm,
}

/// SGLang's other algorithms are not modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum SpeculativeAlgorithm {
    Eagle,
    Eagle3,
    /// The same as EAGLE.
    Nextn,
}

/// With SGLang's names and meanings: where a flag is a sum over all attention ranks, so is the field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SglangSettings {
    pub kind: EngineKind,
    pub tp_size: u32,
    /// The copies of the whole model in a replica.
    pub dp_size: u32,
    pub attn_dp_size: u32,
    pub ep_size: u32,
    pub page_size: u32,
    /// None without a model.
    pub mem_fraction_static: Option<f64>,
    pub max_total_tokens: u32,
    /// At most the KV pool's size.
    pub context_length: u32,
    pub max_running_requests: u32,
    pub chunked_prefill_size: i32,
    pub max_prefill_tokens: u32,
    pub schedule_policy: SchedulePolicy,
    pub schedule_conservativeness: f64,
    pub enable_mixed_chunk: bool,
    pub disable_radix_cache: bool,
    pub disable_overlap_schedule: bool,
    /// Each rank's pool for sliding layers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swa_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_mamba_cache_size: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speculative_algorithm: Option<SpeculativeAlgorithm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speculative_draft_model_path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speculative_num_steps: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speculative_acceptance_length: Option<f64>,
    pub language_model_only: bool,
}

impl SpeculativeAlgorithm {
    pub fn config(self, drafter: Option<String>, steps: u32, acceptance_length: Option<f64>) -> SpeculativeConfig {
        SpeculativeConfig {
            method: match (self, &drafter) {
                (Self::Eagle3, _) => DraftMethod::Eagle3,
                (_, Some(_)) => DraftMethod::Eagle,
                (_, None) => DraftMethod::Mtp,
            },
            num_speculative_tokens: steps,
            model: drafter,
            synthetic_acceptance_length: acceptance_length,
            synthetic_acceptance_rates: None,
            disable_lookahead_block_hashes: false,
            prompt_lookup_max: None,
            prompt_lookup_min: None,
        }
    }
}

impl From<SglangSettings> for EngineSettings {
    fn from(own: SglangSettings) -> Self {
        let (ranks, chunk) = (own.attn_dp_size.max(1), u32::try_from(own.chunked_prefill_size).ok());
        let speculation = own.speculative_algorithm.zip(own.speculative_num_steps).map(|(algorithm, steps)| {
            algorithm.config(own.speculative_draft_model_path.clone(), steps, own.speculative_acceptance_length)
        });
        let spec = EngineSpec {
            gpu_memory_utilization: own.mem_fraction_static,
            enable_prefix_caching: Some(!own.disable_radix_cache),
            enable_chunked_prefill: Some(chunk.is_some()),
            async_scheduling: Some(!own.disable_overlap_schedule),
            api_server_count: Some(1),
            speculative_config: speculation,
            ..EngineSpec::default()
        };
        let fitted = Fitted {
            parallelism: Parallelism {
                tensor: own.tp_size / ranks,
                data: own.dp_size.saturating_mul(ranks),
                pipeline: 1,
                expert: own.ep_size > 1,
            },
            language_model_only: own.language_model_only,
            block_size: own.page_size,
            num_gpu_blocks: (own.max_total_tokens / own.page_size.max(1)).saturating_add(1),
            max_model_len: own.context_length,
            max_num_seqs: own.max_running_requests / ranks,
            max_num_batched_tokens: chunk.map_or(own.max_prefill_tokens, |chunk| chunk / ranks),
        };
        Self { sglang: Some(own), ..Self::new(&spec, fitted) }
    }
}
